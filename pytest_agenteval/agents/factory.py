"""`AgentFactory`: creates and closes the agent of each trial."""

import contextlib
import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pluggy import HookRelay

from ..config import Config
from ..model.case import Case
from ..model.errors import InputError
from ..runtime.event_loop import enter_async_context, resolve_awaitable
from ..runtime.imports import get_parameter_names, import_reference
from ..runtime.signatures import cache_by_parameters, get_signature
from .conversation import AgentOrigin, Conversation
from .shared_state import SharedStateMonitor

_state_monitors: dict[int, SharedStateMonitor] = {}
"""Keyed by the `id` of the object in the `agent` setting, which fixtures and tests also pass directly."""


@dataclass(frozen=True, slots=True)
class AgentFactory:
    function: Callable[..., Any]
    """Returns or yields an agent."""
    hook: HookRelay
    config: Config
    origin: AgentOrigin = "factory"
    state_monitor: SharedStateMonitor | None = None
    """Set for the callable in the `agent` setting, unless `allow_shared_state` is."""

    @property
    def shared_agent(self) -> object:
        """The callable that all trials share, or None if each trial gets its own."""
        return self.function() if self.origin == "shared" else None

    @classmethod
    def from_agent(cls, agent: object, hook: HookRelay, config: Config) -> AgentFactory:
        """Return a factory for `agent`: a callable, an object that an adapter supports, or a factory."""
        if isinstance(agent, AgentFactory):
            return agent
        if adapter_factory := hook.pytest_agenteval_agent(agent=agent, config=config):
            return cls(adapter_factory, hook, config, "adapter")
        _validate_agent(agent)
        state_monitor = None if config.allow_shared_state else _state_monitors.get(id(agent))
        return cls(lambda: agent, hook, config, "shared", state_monitor)

    @classmethod
    def from_config(cls, hook: HookRelay, config: Config) -> AgentFactory | None:
        """Return a factory for the `agent_factory` or `agent` setting, or None if neither is set."""
        if config.agent_factory:
            location = f"{config.format_location()}: agent_factory"
            function = import_reference(config.agent_factory, config.root, location)
            if not callable(function) or not _can_bind_arguments(function, (), ("case", "tmp_path")):
                raise InputError(
                    f"{location}: {config.agent_factory} must be a class or a function with no required "
                    "parameter other than `case` and `tmp_path`. For an agent instance, set `agent`."
                )
            return cls(function, hook, config)
        if config.agent is None:
            return None
        agent = config.agent
        location = f"{config.format_location()}: agent"
        if isinstance(agent, str) and not agent.startswith(("http://", "https://", "arn:")):
            agent = import_reference(agent, config.root, location)
        _state_monitors.setdefault(id(agent), SharedStateMonitor(agent))
        try:
            return cls.from_agent(agent, hook, config)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None

    @contextlib.contextmanager
    def open_conversation(self, case: Case | None) -> Iterator[Conversation]:
        """Yield a conversation with a new agent. Run the factory's teardown on exit, even after an error."""
        if self.origin == "shared":
            yield Conversation(self.function(), "shared", state_monitor=self.state_monitor)
            return
        with contextlib.ExitStack() as exit_stack:
            agent, uses_background_loop = _call_factory(self.function, exit_stack, case=case)
            origin: AgentOrigin = self.origin
            if origin == "factory":
                if adapter_factory := self.hook.pytest_agenteval_agent(agent=agent, config=self.config):
                    agent = _call_factory(adapter_factory, exit_stack, case=case, fresh=True).agent
                    origin = "adapter"
                elif not callable(agent):
                    raise InputError(
                        f"`agent_factory` returned {type(agent).__name__}. It must return or yield an agent."
                    )
                else:
                    _validate_agent(agent)
            yield Conversation(agent, origin, uses_background_loop=uses_background_loop)


def _validate_agent(agent: object) -> None:
    """Raise `InputError` unless `agent` is a callable, other than a class, that accepts a user message."""
    if isinstance(agent, dict):
        raise InputError("a table that describes an agent needs `url` or `arn`.")
    optional_names = ("history", "session_id")
    if callable(agent) and not isinstance(agent, type) and _can_bind_arguments(agent, ("",), optional_names):
        return
    # Not `repr(agent)`, which may contain a password.
    name = getattr(agent, "__qualname__", f"this {type(agent).__name__}")
    raise InputError(
        f"{name} is not an agent. Pass a callable that accepts the user's message and, optionally, "
        "`history` and `session_id`. For a class or a function that builds an agent, set `agent_factory`."
    )


@cache_by_parameters
def _can_bind_arguments(
    function: Callable[..., Any], args: tuple[str, ...], optional_names: tuple[str, ...]
) -> bool:
    """Return whether `function` is callable with `args` and those of `optional_names` that it declares."""
    parameters = get_parameter_names(function)
    kwargs = {name: None for name in optional_names if name in parameters}
    try:
        # A decorator such as `mock.patch` may supply arguments that the wrapped function declares.
        get_signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # some built-in callables have no signature
        pass
    return True


class _CreatedAgent(NamedTuple):
    agent: Any
    uses_background_loop: bool


def _call_factory(
    function: Callable[..., Any], exit_stack: contextlib.ExitStack, **optional_arguments: Any
) -> _CreatedAgent:
    """Call `function` with the `optional_arguments` that it declares, and push its teardown on `exit_stack`.

    It may return an agent, an awaitable, or a sync or async generator or context manager. If it declares
    `tmp_path`, it gets a new directory, which is removed after its teardown.
    """
    parameters = get_parameter_names(function)
    if "tmp_path" in parameters:
        directory = tempfile.TemporaryDirectory(prefix="agenteval-", ignore_cleanup_errors=True)
        optional_arguments["tmp_path"] = Path(exit_stack.enter_context(directory)).resolve()
    result = function(**{name: value for name, value in optional_arguments.items() if name in parameters})
    manager = result
    if inspect.isgenerator(result):
        manager = contextlib.contextmanager(lambda: result)()
    elif inspect.isasyncgen(result):
        manager = contextlib.asynccontextmanager(lambda: result)()
    elif inspect.isawaitable(result):
        manager = resolve_awaitable(result)
    uses_background_loop = inspect.isawaitable(result)
    if isinstance(manager, AbstractAsyncContextManager) and not isinstance(manager, AbstractContextManager):
        manager = enter_async_context(manager)
        uses_background_loop = True
    if not isinstance(manager, AbstractContextManager):
        return _CreatedAgent(manager, uses_background_loop)
    agent = manager.__enter__()
    # As in a pytest fixture, the code after `yield` always runs and cannot suppress an exception.
    exit_stack.callback(manager.__exit__, None, None, None)
    return _CreatedAgent(agent, uses_background_loop)
