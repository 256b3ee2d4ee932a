"""Finds the tools that an agent references, whether or not a case calls them."""

import contextlib
import dis
import functools
import gc
import importlib
import importlib.util
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import (
    CodeType,
    FrameType,
    FunctionType,
    LazyImportType,
    ModuleType,
    TracebackType,
)
from typing import Any, NamedTuple

from .tool_capture import TOOL_NAME_ATTRIBUTE, tool, tool_module_names

_MAX_VISITED_OBJECTS = 5000
_MAX_CONTAINER_ITEMS = 200
_LEAF_TYPES = frozenset({str, int, float, bool, bytes, type(None), CodeType, FrameType, TracebackType})
_OWN_PACKAGE = __name__.partition(".")[0]
# Their objects reference every test module, or the work of other trials.
_OPAQUE_PACKAGES = frozenset(
    {_OWN_PACKAGE, "pytest", "_pytest", "pluggy", "logging", "threading", "concurrent", "weakref"}
    | {"asyncio", "_asyncio", "_contextvars"}
)
# Recording starts only for those that are imported before a turn.
_INSTRUMENTED_PACKAGES = frozenset(
    {"opentelemetry", "strands", "langgraph", "langchain", "agents", "pydantic_ai", "google.adk"}
)
# The qualified name of a framework's tool base class -> the attribute with the tool's name.
_TOOL_NAME_ATTRIBUTES = frozendict(
    {
        "strands.types.tools.AgentTool": "tool_name",
        "langchain_core.tools.base.BaseTool": "name",
        "agents.tool.FunctionTool": "name",
        "pydantic_ai.tools.Tool": "name",
        "google.adk.tools.base_tool.BaseTool": "name",
    }
)


class DiscoveredTools(NamedTuple):
    decorated_names: frozenset[str]
    """The `@tool` functions. If there is one, the agent's calls are observable."""
    framework_names: frozenset[str]
    """The tool objects of the supported frameworks, including those of sub-agents."""
    sibling_names: frozenset[str]
    """The `@tool` functions in the same modules, which the agent may look up by name."""


def discover_tools(agent: object) -> DiscoveredTools:
    """Search the attributes, closures, referenced globals and deferred imports of `agent` for tools."""
    decorated_names = set()
    framework_names = set()
    tool_namespaces = {}
    for value in iter_reachable_objects(agent):
        if _is_decorated_tool(value):
            decorated_names.add(getattr(value, TOOL_NAME_ATTRIBUTE))
            tool_namespaces[value.__module__] = getattr(sys.modules.get(value.__module__), "__dict__", {})
        elif attribute := _find_name_attribute(type(value)):  # type: ignore[arg-type]
            framework_names.add(str(getattr(value, attribute, "")))
        else:
            framework_names.update(_list_adk_function_names(value))
    sibling_names = frozenset(
        getattr(value, TOOL_NAME_ATTRIBUTE)
        for namespace in tool_namespaces.values()
        for value in list(namespace.values())
        if _is_decorated_tool(value)
    )
    return DiscoveredTools(frozenset(decorated_names), frozenset(framework_names - {""}), sibling_names)


def _list_adk_function_names(value: Any) -> list[str]:
    """Return the names in `tools` if `value` is an ADK agent, which wraps its functions only during a run."""
    agent_class = getattr(sys.modules.get("google.adk.agents.llm_agent"), "LlmAgent", None)
    if agent_class is None or agent_class not in type(value).__mro__:
        return []
    return [getattr(entry, "name", None) or getattr(entry, "__name__", "") for entry in value.tools]


def iter_reachable_objects(agent: object) -> Iterator[object]:
    agent_module_name = agent.__module__ if type(agent) is FunctionType else type(agent).__module__
    search = _Search({_get_package_name(name) for name in (agent_module_name, *tool_module_names)})
    return search.iter_reachable(agent)


def _is_decorated_tool(value: object) -> bool:
    return type(value) is FunctionType and hasattr(value, TOOL_NAME_ATTRIBUTE)


def collect_referenced_names(code: CodeType) -> set[str]:
    """Return the global and attribute names that `code` and its nested code objects reference."""
    return {name for nested_code in _iter_code_objects(code) for name in nested_code.co_names}


class _Search:
    def __init__(self, application_packages: set[str]) -> None:
        """`application_packages` count as the user's code even where they are installed."""
        self._application_packages = application_packages
        self._is_application_by_module: dict[str, bool] = {}

    def iter_reachable(self, root: object) -> Iterator[object]:
        """Yield the objects that `root` references. Code comes first, so that data cannot hide it."""
        queue: deque[object] = deque([root])
        visited = {id(root): root}
        for _ in range(_MAX_VISITED_OBJECTS):
            if not queue:
                return
            current = queue.popleft()
            yield current
            for referent in self._get_referents(current):
                if type(referent) not in _LEAF_TYPES and id(referent) not in visited:
                    visited[id(referent)] = referent
                    if callable(referent) or type(referent) is ModuleType:
                        queue.appendleft(referent)
                    else:
                        queue.append(referent)

    def _get_referents(self, value: Any) -> Iterable[object]:
        value_type = type(value)
        if value_type is FunctionType:
            return self._iter_function_referents(value)
        if value_type in (list, tuple, set, frozenset):
            return list(islice(value, _MAX_CONTAINER_ITEMS))
        if issubclass(value_type, dict):
            return list(islice(dict.values(value), _MAX_CONTAINER_ITEMS))
        if value_type is ModuleType:
            namespace = vars(value).copy() if self._is_application(value.__name__) else {}
            return [_resolve_lazy_import(item) for name, item in namespace.items() if name[:2] != "__"]
        if issubclass(value_type, type):
            bases = [base for base in value.__mro__ if self._is_application(base.__module__)]
            return [member for base in bases for member in list(vars(base).values())]
        if _get_package_name(value_type.__module__) in _OPAQUE_PACKAGES:
            return []
        return gc.get_referents(value)[:_MAX_CONTAINER_ITEMS]

    def _iter_function_referents(self, function: FunctionType) -> Iterator[object]:
        """Yield the closure, default arguments, referenced globals and imported modules of `function`."""
        if function.__globals__.get("__name__") == tool.__module__ and hasattr(function, "__wrapped__"):
            yield function.__wrapped__  # the rest of a `@tool` wrapper's closure only records calls
            return
        for cell in function.__closure__ or ():
            yield from gc.get_referents(cell)
        yield function.__defaults__
        yield function.__kwdefaults__
        module_globals = function.__globals__
        if not self._is_application(module_globals.get("__name__")):
            return
        names, imports = _analyze_code(function.__code__)
        if "globals" in names:
            names = tuple(module_globals)
        for name in names:
            yield _resolve_lazy_import(module_globals.get(name))
        for module_name in imports:
            # The agent reports a failing import itself, if it reaches the statement.
            with contextlib.suppress(Exception):
                absolute_name = importlib.util.resolve_name(module_name, module_globals.get("__package__"))
                if _is_relevant_import(absolute_name):
                    yield importlib.import_module(absolute_name)

    def _is_application(self, module_name: object) -> bool:
        """Return whether the module is the user's code, rather than a library."""
        name = str(module_name)
        if name not in self._is_application_by_module:
            self._is_application_by_module[name] = self._is_application_package(_get_package_name(name))
        return self._is_application_by_module[name]

    def _is_application_package(self, package_name: str) -> bool:
        if package_name in sys.stdlib_module_names or package_name in _OPAQUE_PACKAGES:
            return False
        namespace = getattr(sys.modules.get(package_name), "__dict__", {})
        path = str(namespace.get("__file__") or namespace.get("__path__"))  # a namespace package has no file
        if "site-packages" not in path and "dist-packages" not in path:
            return True
        framework_packages = set(map(_get_package_name, _INSTRUMENTED_PACKAGES))
        return package_name in self._application_packages - framework_packages


def _resolve_lazy_import(value: Any) -> object:
    """Return the object of a `lazy` import, which would otherwise depend on the cases that ran before."""
    if type(value) is LazyImportType:
        with contextlib.suppress(Exception):
            return value.resolve()
        return None
    return value


@functools.cache
def _is_relevant_import(module_name: str) -> bool:
    """Return whether a module that a function imports is instrumented, or may define a `@tool`."""
    if is_in_packages(module_name, _INSTRUMENTED_PACKAGES):
        return True
    try:
        spec: Any = importlib.util.find_spec(module_name)
        return _OWN_PACKAGE in spec.loader.get_source(spec.name)
    except Exception:  # not a module, or one without source
        return False


@functools.lru_cache(maxsize=4096)
def _analyze_code(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names that `code` references, and the possible module names in its import statements."""
    module_names = []
    for nested_code in _iter_code_objects(code):
        instructions = [item for item in dis.get_instructions(nested_code) if item.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level = instructions[index - 2].argval
                module_name = "." * level + instruction.argval
                separator = "." if instruction.argval else ""
                members = instructions[index - 1].argval
                submodules = members if isinstance(members, tuple) else ()
                module_names += [module_name, *(module_name + separator + name for name in submodules)]
    return tuple(sorted(collect_referenced_names(code))), tuple(module_names)


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


@functools.lru_cache(maxsize=4096)
def _find_name_attribute(value_type: type) -> str | None:
    """Return the attribute that holds the tool name, if `value_type` is a framework's tool class."""
    class_names = (f"{base.__module__}.{base.__name__}" for base in value_type.__mro__)
    return next(filter(None, map(_TOOL_NAME_ATTRIBUTES.get, class_names)), None)


def is_in_packages(module_name: str, package_names: Iterable[str]) -> bool:
    """Return whether `module_name` is one of `package_names`, or a submodule of one."""
    return any(f"{module_name}.".startswith(f"{name}.") for name in package_names)


def _get_package_name(module_name: object) -> str:
    return str(module_name).partition(".")[0]
