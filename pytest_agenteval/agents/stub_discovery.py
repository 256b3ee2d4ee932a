"""Finds out, before an agent runs, which of its tools a stub can name."""

from collections.abc import Collection
from types import FunctionType, ModuleType

from ..model.errors import InputError
from .frameworks import Adapter, is_framework_agent
from .frameworks.stub_hooks import STUBBED_PACKAGES
from .stub_names import StubNameValidator
from .tool_discovery import discover_tools, is_in_packages, iter_reachable_objects

# The tools of these classes are known only while the agent runs.
_DYNAMIC_SOURCE_CLASSES = frozenset(
    {
        "agents.mcp.server.MCPServer",
        "google.adk.tools.base_toolset.BaseToolset",
        "langchain.mcp.adapter.MCPAdapter",
        "langchain_mcp_adapters.client.MultiServerMCPClient",
        "strands.tools.mcp.mcp_client.MCPClient",
        "pydantic_ai.toolsets.abstract.AbstractToolset",
    }
)
_STATIC_TOOLSET_CLASSES = frozenset(
    {"pydantic_ai.toolsets.function.FunctionToolset", "pydantic_ai._output.OutputToolset"}
)


def create_name_validator(names: Collection[str], agent: object, *, is_remote: bool) -> StubNameValidator:
    """Raise `InputError` for a name that `agent` lacks, unless it gets further tools while it runs."""
    root = agent.agent if isinstance(agent, Adapter) else agent
    tools = discover_tools(root)
    framework_names = set(tools.framework_names)
    if isinstance(agent, Adapter):
        framework_names.update(agent.tool_specs)
    reachable_objects = list(iter_reachable_objects(root))
    agent_count = sum(map(is_framework_agent, reachable_objects))
    validator = StubNameValidator(
        names,
        tools.decorated_names | tools.sibling_names,
        framework_names,
        is_single_agent=isinstance(agent, Adapter) and agent_count == 1,
    )
    unknown_names = validator.list_unknown_names()
    if not unknown_names:
        return validator
    if is_remote:
        raise InputError(
            f"stubs.{unknown_names[0]}: the agent is remote, so its tools cannot be stubbed. "
            "Run the agent in this process, or remove `stubs`."
        )
    builds_agent = agent_count == 0 and any(map(_is_framework_code, reachable_objects))
    if not builds_agent and not any(map(_is_dynamic_source, reachable_objects)):
        raise InputError(validator.describe_unknown_name(unknown_names[0]))
    return validator


def _is_framework_code(value: object) -> bool:
    """Return whether `value` is a module, class or function of a supported framework."""
    if type(value) is ModuleType:
        return is_in_packages(value.__name__, STUBBED_PACKAGES)
    is_definition = issubclass(type(value), type | FunctionType)
    return is_definition and is_in_packages(str(value.__module__), STUBBED_PACKAGES)


def _is_dynamic_source(value: object) -> bool:
    """Return whether `value` is an MCP client or a toolset, or the class of one."""
    value_class: type = value if issubclass(type(value), type) else type(value)  # type: ignore[assignment]
    class_names = {f"{base.__module__}.{base.__name__}" for base in value_class.__mro__}
    return bool(class_names & _DYNAMIC_SOURCE_CLASSES) and not class_names & _STATIC_TOOLSET_CLASSES
