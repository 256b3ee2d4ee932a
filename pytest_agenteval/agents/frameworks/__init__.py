"""Adapters for agent frameworks. A framework is imported only after the user passes one of its agents."""

import copy
import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from ...model.errors import CannotScore, InputError
from ...model.session import Session, ToolSpec
from ..attribution import get_current_trial
from ..tool_capture import DECLARED_TOOLS_KEY

# The adapter module's name, and the module and name of a base class that it adapts.
_AGENT_BASE_CLASSES = (
    ("strands", "strands.agent.agent", "Agent"),
    ("langgraph", "langgraph.pregel", "Pregel"),
    ("openai_agents", "agents.run", "Agent"),
    ("pydantic_ai", "pydantic_ai.agent.abstract", "AbstractAgent"),
    ("adk", "google.adk.workflow._base_node", "BaseNode"),
    ("adk", "google.adk.apps.app", "App"),
    ("adk", "google.adk.runners", "Runner"),
)
_STATEFUL_OPTION_NAMES = ("deps", "context", "invocation_state", "state")


@dataclass(frozen=True, slots=True)
class AgentWithOptions:
    agent: object
    options: Mapping[str, Any]
    is_test_owned: bool = False
    """Whether the options belong to one test, whose assertions must see the original objects."""


def with_options(agent: object, **options: Any) -> AgentWithOptions:
    """Bind arguments, such as `deps`, `context` or `config`, to every run of a framework's agent."""
    if not is_framework_agent(agent):
        raise InputError(
            f"with_options() takes a Strands, LangGraph, OpenAI Agents, Pydantic AI or ADK agent, not "
            f"{type(agent).__name__}. For a function, use functools.partial."
        )
    return AgentWithOptions(agent, options, _is_called_by_test())


def _is_called_by_test() -> bool:
    """Return whether the caller is a test body or a function-scoped fixture, not code that tests share."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        function_name = frame.f_code.co_name
        if function_name == "<module>":
            return False
        if function_name == "pytest_fixture_setup" and "request" in frame.f_locals:
            return bool(frame.f_locals["request"].scope == "function")
        if function_name == "pytest_runtest_call":
            return True
    return get_current_trial() is not None  # a test body on a trial's thread


class Adapter:
    """One conversation with a framework's agent."""

    tools_observed: ClassVar[bool] = True
    supports_approval: ClassVar[bool] = False
    """Whether the adapter sets `Turn.pause`, and accepts an `Approval` as the next input."""
    reports_resumed_calls: ClassVar[bool] = True
    """Whether the turn that resumes a call reports it again, under the same id."""
    uses_background_loop = False
    """Whether the adapter has connections that are bound to the background loop."""

    def __init__(self, agent: Any, options: dict[str, Any], *, fresh: bool) -> None:
        """`fresh` means that `agent_factory` created `agent` for this conversation only."""
        self.agent = agent
        self.options = options
        self.system_prompt: str | None = None
        self.tool_specs: dict[str, ToolSpec] = {}
        self.handoff_tool_names: set[str] = set()
        """The tools of the agents that are reachable through handoffs."""

    @staticmethod
    def instrument_subagents() -> None:
        """Make the framework report each run that no adapter started to `find_subagent_run`."""
        raise NotImplementedError

    @property
    def state(self) -> Any:
        for name in _STATEFUL_OPTION_NAMES:
            if name in self.options:
                return self.options[name]
        return None

    def is_pause_answer(self, user_input: Any) -> bool:
        """Return whether `user_input` answers a pause for approval in the framework's own format."""
        return False

    def record_tool_spec(self, name: str, description: str | None, parameters: dict[str, Any] | None) -> None:
        self.tool_specs[name] = ToolSpec(name=name, description=description or "", parameters=parameters)

    def finish(self, session: Session) -> Session:
        """Return `session` with the recorded system prompt, tool specs and declared tool names."""
        discovered_names = session.metadata.get(DECLARED_TOOLS_KEY, ())
        declared_tool_names = sorted({*discovered_names, *self.tool_specs, *self.handoff_tool_names})
        return session.replace(
            system_prompt=self.system_prompt,
            tools=list(self.tool_specs.values()),
            metadata={**session.metadata, DECLARED_TOOLS_KEY: declared_tool_names},
        )


def create_approval_error() -> CannotScore:
    """Return the error for an agent that suspended its run until an approval or an external result."""
    return CannotScore(
        "the agent stopped to wait for approval or for an external result. Set `agent` to a function "
        "that runs the agent and resumes it, as your application does."
    )


def find_adapter_factory(agent: object) -> Callable[..., Any] | None:
    """Return a function that creates an adapter for `agent`, or None if no supported framework defines it."""
    options: Mapping[str, Any] = {}
    is_test_owned = False
    if isinstance(agent, AgentWithOptions):
        is_test_owned = agent.is_test_owned
        options = agent.options
        agent = agent.agent
    module_name = _find_adapter_module_name(agent)
    if module_name is None:
        return None
    adapter_class = _import_adapter_class(module_name)

    def create_adapter(fresh: bool = False) -> Any:
        trial_options = dict(options) if fresh or is_test_owned else _copy_options(options)
        return adapter_class(agent, trial_options, fresh=fresh)

    return create_adapter


def list_imported_adapters() -> list[type[Adapter]]:
    """Return the adapter class of each framework that is already imported."""
    return [_import_adapter_class(module_name) for module_name in dict(_iter_imported_base_classes())]


def is_framework_agent(value: object) -> bool:
    return _find_adapter_module_name(value) is not None


def is_openai_agents_imported() -> bool:
    # Many projects have their own package named `agents`.
    return hasattr(sys.modules.get("agents"), "RunHooks")


def _import_adapter_class(module_name: str) -> type[Adapter]:
    try:
        return cast(type[Adapter], importlib.import_module(f"{__name__}.{module_name}").ADAPTER_CLASS)
    except ImportError as error:
        raise InputError(
            f"the {module_name} adapter does not support the installed version of its framework ({error}). "
            "Upgrade the framework and pytest-agenteval to their latest releases."
        ) from None


def _find_adapter_module_name(agent: object) -> str | None:
    """Return the name of the submodule that adapts `agent`, or None. Import no framework."""
    for adapter_module_name, base_class in _iter_imported_base_classes():
        if base_class in type(agent).__mro__:
            return adapter_module_name
    return None


def _iter_imported_base_classes() -> Iterator[tuple[str, type]]:
    """Yield the adapter module name and agent base class of each framework that is already imported."""
    for adapter_module_name, framework_module_name, class_name in _AGENT_BASE_CLASSES:
        if adapter_module_name == "openai_agents" and not is_openai_agents_imported():
            continue
        base_class = getattr(sys.modules.get(framework_module_name), class_name, None)
        if isinstance(base_class, type):
            yield adapter_module_name, base_class


def _copy_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `options` in which the stateful values are deep copies."""
    try:
        return {
            name: copy.deepcopy(value) if name in _STATEFUL_OPTION_NAMES else value
            for name, value in options.items()
        }
    except (TypeError, copy.Error) as error:
        raise InputError(
            f"each trial needs its own copy of the options passed to with_options(), but they cannot be "
            f"copied ({error}). Call with_options() in an `agent_factory`."
        ) from None
