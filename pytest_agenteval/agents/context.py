"""`TrialContext`: the resources and the timeout of one trial."""

import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple
lazy import asyncio

from pluggy import HookRelay

from ..config import Config
from ..judges.manager import Judge
from ..model.case import ActorProfile, Case
from ..model.errors import InputError
from ..model.session import Session
from ..runtime.deadline import Deadline, DeadlineExceeded, format_timeout_message
from .attribution import TrialRecorder
from .conversation import AgentOrigin, Conversation
from .factory import AgentFactory
from .instrumentation import instrument_process
from .simulation import SimulatedUser
from .working_directory import guard_working_directory
lazy from .stubs import StubSet, validate_stub_exceptions


class TrialId(NamedTuple):
    case_id: str = ""
    """Empty outside a suite, as for a direct call to `Case.run`."""
    number: int = 1


class _LockOwner(NamedTuple):
    context: TrialContext
    deadline: Deadline


_current_context: ContextVar[TrialContext | None] = ContextVar("agenteval_trial_context", default=None)
_fixture_contexts: list[TrialContext] = []
"""The contexts of the running test. Its threads, and a loop that outlives it, lack its context variables."""
_lock_owners: dict[int, _LockOwner] = {}
"""Keyed by the `id` of the locked agent."""
_lock_released = threading.Condition()


@dataclass(slots=True, eq=False)
class TrialContext:
    """One attempt at a trial: its id, deadline, recorded calls, and the resources of its conversations."""

    config: Config
    hook: HookRelay
    simulator: Judge | None
    """The model that generates the messages of simulated users."""
    exit_stack: contextlib.ExitStack
    """Keeps agents and their state alive until the trial's code-based evaluators have run."""
    enforces_timeout: bool = False
    """Whether each `run_case` call needs its own deadline, because none covers the whole trial."""
    id: TrialId = field(default_factory=TrialId)
    deadline: Deadline = field(default_factory=Deadline)
    recorder: TrialRecorder = field(default_factory=TrialRecorder)
    """The tool calls and spans of each turn."""
    completed_cases: list[tuple[Case, Session]] = field(default_factory=list)
    agent_origins: set[AgentOrigin] = field(default_factory=set)
    """The `AgentFactory.origin` of each conversation."""
    stub_sets: list[StubSet] = field(default_factory=list)
    """One for each conversation whose case has stubs."""
    running_evaluator: str | None = None
    """The evaluator that is running within `deadline`, once the agent has finished."""

    def __post_init__(self) -> None:
        instrument_process()

    @contextlib.contextmanager
    def set_as_current(self) -> Iterator[None]:
        """Make `Case.run` use this context in the block."""
        token = _current_context.set(self)
        if self.enforces_timeout:
            _fixture_contexts.append(self)
        try:
            with self.recorder.activate():
                yield
        finally:
            _current_context.reset(token)
            if self in _fixture_contexts:
                _fixture_contexts.remove(self)

    @contextlib.contextmanager
    def activate(self) -> Iterator[TrialContext]:
        """Like `set_as_current`, and close `exit_stack` at the end of the block."""
        with self.set_as_current(), self.exit_stack:
            yield self

    def start_conversation(self, agent: object, case: Case | None) -> Conversation:
        """Start a conversation with any supported kind of `agent`. `exit_stack` closes it."""
        factory = AgentFactory.from_agent(agent, self.hook, self.config)
        self.agent_origins.add(factory.origin)
        if factory.shared_agent is not None and self.config.concurrency is None:
            self.exit_stack.enter_context(_lock_agent(factory.shared_agent, self))
        self.exit_stack.enter_context(guard_working_directory(self.recorder))
        conversation = self.exit_stack.enter_context(factory.open_conversation(case))
        if case and case.stubs:
            validate_stub_exceptions(case, self.config.root)
            try:
                self.stub_sets.append(conversation.attach_stubs(case.stubs, self.config.root))
            except InputError as error:
                raise InputError(f"{case.location}: {error}") from None
        return conversation

    def create_simulated_user(self, profile: ActorProfile, scenario: str = "") -> SimulatedUser:
        if self.simulator is None:
            raise InputError("a simulated user needs a model, but `TrialContext.simulator` is None.")
        return SimulatedUser(self.simulator, profile, scenario)

    def call_with_timeout[T](self, function: Callable[[], T], *, on_current_thread: bool = True) -> T:
        """Return `function()`. Raise `TimeoutError` after `config.timeout` seconds."""
        __tracebackhide__ = True
        try:
            return Deadline(self.config.timeout).run(function, on_current_thread=on_current_thread)
        except DeadlineExceeded as exceeded:
            error = TimeoutError(f"the agent timed out: {exceeded}")
            raise error.with_traceback(exceeded.__traceback__) from None

    async def wait_with_timeout[T](self, awaitable: Awaitable[T]) -> T:
        """Return the result of `awaitable`. Raise `TimeoutError` after `config.timeout` seconds."""
        __tracebackhide__ = True
        loop = asyncio.get_running_loop()
        expiry_time = loop.time() + self.config.timeout
        try:
            async with asyncio.timeout_at(expiry_time) as timeout:
                result = await awaitable
            # An agent that blocks the loop cannot be interrupted, so check the time afterwards.
            if loop.time() <= expiry_time:
                return result
        except TimeoutError:
            if not timeout.expired():
                raise
        raise TimeoutError(f"the agent timed out: {format_timeout_message(self.config.timeout)}")


def get_current_context() -> TrialContext | None:
    """Return the context that `Case.run` must use, or None outside a trial."""
    context = _current_context.get()
    if context is not None and not context.enforces_timeout:
        return context
    # A fixture's context in the variable may be stale: a long-lived task keeps an earlier test's value.
    return next(reversed(_fixture_contexts), None)


@contextlib.contextmanager
def _lock_agent(agent: object, context: TrialContext) -> Iterator[None]:
    """Give `context` exclusive use of a possibly stateful `agent`. The lock expires with its deadline."""
    agent_id = id(getattr(agent, "__self__", agent))
    new_owner = _LockOwner(context, Deadline.get_current())
    with _lock_released:
        # Do not pause the deadline while holding another agent lock: its expiry resolves a deadlock.
        owns_lock = any(owner.context is context for owner in _lock_owners.values())
        with contextlib.nullcontext() if owns_lock else new_owner.deadline.pause():
            _wait_for_lock(agent_id, context)
        _lock_owners[agent_id] = new_owner
    try:
        yield
    finally:
        with _lock_released:
            if _lock_owners.get(agent_id) is new_owner:
                del _lock_owners[agent_id]
            _lock_released.notify_all()


def _wait_for_lock(agent_id: int, context: TrialContext) -> None:
    """Block while another context owns an unexpired lock on the agent. The caller holds `_lock_released`."""
    while owner := _lock_owners.get(agent_id):
        if owner.context is context or owner.deadline.is_expired:
            return
        _lock_released.wait(owner.deadline.poll_interval)
