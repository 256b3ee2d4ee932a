"""Attribution of tool calls and spans to turns, while several cases run concurrently."""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from .child_calls import ChildCallLog, format_child_stub_error
lazy from ..model.errors import CannotScore

if TYPE_CHECKING:
    from ..model.documents import Search
    from ..model.session import Turn
    from .stubs import StubCall, StubSet


class SubagentRun(Protocol):
    """A run of a framework's agent, other than the agent under evaluation."""

    def build_turn(self) -> Turn:
        """Return a turn with the run's tool calls and token usage."""


class BackgroundJob(NamedTuple):
    handle: object
    """A thread, future, task or process id."""
    code: object
    """An object that references what the job executes."""
    is_running: Callable[[], bool]


class UnattributedSpan(NamedTuple):
    """A span whose thread's context does not identify a turn."""

    span: Any
    is_unambiguous: bool
    """Whether exactly one turn could have started the span."""


class TurnRecorder:
    """The tool calls and spans of one turn, in start order."""

    def __init__(self, label: str, *, is_local: bool, stubs: StubSet | None = None) -> None:
        """`label` names the turn in errors. `is_local` is false for an agent behind an endpoint."""
        self.label = label
        self.is_local = is_local
        self.stubs = stubs
        self.trial = get_current_trial()
        self.jobs: list[BackgroundJob] = []
        self.subagent_runs: dict[object, SubagentRun] = {}
        self.ambiguous_run_keys: set[object] = set()
        """The keys in `subagent_runs` of the runs that another case may have started."""
        self.calls: list[dict[str, Any]] = []
        self.framework_calls: list[dict[str, Any]] = []
        """The calls that a framework started. They order the sources, and remain if the turn raises."""
        self.completed_turn: Turn | None = None
        self.resend_count = 0
        self.resend_seconds = 0.0
        """The time lost to requests that a remote agent did not process."""
        self.searches: list[Search] = []
        """The searches of LangChain retrievers."""
        self.spans: list[Any] = []
        self.span_ids: set[int] = set()
        self.unattributed_spans: list[UnattributedSpan] = []
        self.ambiguous_tool_name: str | None = None
        """A tool that was called during this turn, but possibly by another case."""
        self.is_active = True


_current_recorder: ContextVar[TurnRecorder | None] = ContextVar("agenteval_recorder", default=None)
_current_trial: ContextVar[TrialRecorder | None] = ContextVar("agenteval_trial", default=None)
_job_turn: ContextVar[TurnRecorder | None] = ContextVar("agenteval_job_turn", default=None)
"""The turn that scheduled the running pool job or timer."""
_active_recorders: list[TurnRecorder] = []
_turns_by_surviving_job: dict[object, TurnRecorder] = {}
"""Keyed by the `BackgroundJob.handle` of each job that outlived its turn."""
_late_calls: list[tuple[str, TurnRecorder]] = []
_child_call_logs: list[ChildCallLog] = []
_child_call_lock = threading.RLock()


def _reset_after_fork() -> None:
    global _child_call_lock
    _child_call_lock = threading.RLock()
    _active_recorders.clear()
    _child_call_logs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class TrialRecorder:
    """The recorded turns of one trial.

    It is separate from `TrialContext`, which owns it, because `@tool` must stay cheap to import.
    """

    def __init__(self) -> None:
        self.turns: list[TurnRecorder] = []
        self.is_active = False
        self.error: str | None = None
        """An error that was raised inside the agent, and that fails the trial even if the agent caught it."""

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Attribute calls in the block only to this trial's turns.

        A call between turns, such as a factory's call to seed its test data, is attributed to no turn.
        """
        self.is_active = True
        token = _current_trial.set(self)
        try:
            yield
        finally:
            self.is_active = False
            _current_trial.reset(token)


@contextlib.contextmanager
def record_turn(
    label: str = "", *, is_local: bool = True, stubs: StubSet | None = None
) -> Iterator[TurnRecorder]:
    """Yield a recorder that receives the tool calls and spans of the block, and applies `stubs` to them."""
    recorder = TurnRecorder(label, is_local=is_local, stubs=stubs)
    token = _current_recorder.set(recorder)
    with _child_call_lock:
        read_child_calls()
        _active_recorders.append(recorder)
        if stubs:
            _publish_stubbed_names()
    if recorder.trial:
        recorder.trial.turns.append(recorder)
    try:
        yield recorder
    except Exception:
        if stubs:  # the agent's exception may be a consequence of the stubs' error
            stubs.raise_if_failed()
        raise
    finally:
        with _child_call_lock:
            read_child_calls()
            recorder.is_active = False
            _active_recorders.remove(recorder)
            if stubs:
                _publish_stubbed_names()
        _current_recorder.reset(token)
    if stubs:
        stubs.raise_if_failed()


def _publish_stubbed_names() -> None:
    names = {name for turn in _active_recorders if turn.stubs for name in turn.stubs.stubs}
    for log in _child_call_logs:
        log.write_stubbed_names(names)


def get_current_trial() -> TrialRecorder | None:
    trial = _current_trial.get()
    return trial if trial and trial.is_active else None


def get_current_turn(context: Context | None = None) -> TurnRecorder | None:
    """Return the active turn of `context`, by default of the current context."""
    recorder = _current_recorder.get() if context is None else context.get(_current_recorder)
    return recorder if recorder and recorder.is_active else None


def record_framework_call(name: str, arguments: Any) -> None:
    """Record in the current turn, if there is one, that a framework is starting the tool `name`."""
    if turn := get_current_turn():
        start_time = time.perf_counter_ns()
        turn.framework_calls.append(
            {"name": name, "arguments": arguments, "timing": (start_time, start_time)}
        )


def bind_to_turn(function: Callable[..., Any], turn: TurnRecorder) -> Callable[..., Any]:
    """Return a function whose calls belong to `turn` on any thread. No other context variable is copied."""
    return functools.partial(_call_in_turn, turn, function)


def _call_in_turn(turn: TurnRecorder, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _current_recorder.set(turn), _job_turn.set(turn), _current_trial.set(turn.trial):
        return function(*args, **kwargs)


def get_context_recorders() -> list[TurnRecorder] | None:
    """Return the active recorders of the current context, or None if it has no active turn or trial."""
    if recorder := get_current_turn():
        return [recorder]
    # A thread or task that the factory or an earlier turn started belongs to the same trial.
    if trial := get_current_trial():
        return [turn for turn in trial.turns if turn.is_active]
    # Unlike a thread or a task, a pool job or a timer does not go on to serve other cases.
    return [] if _job_turn.get() else None


def find_call_recorder(tool_name: str) -> TurnRecorder | None:
    """Return the turn of a `@tool` call. If the call is ambiguous or late, record that and return None."""
    return _select_recorder(tool_name, *_find_calling_turns())


def _find_stub_turns() -> list[TurnRecorder]:
    """Return the turns that the caller may belong to. A late call still gets the stubs of its turn."""
    recorders, finished_turn = _find_calling_turns()
    return [finished_turn] if finished_turn else recorders


def start_stub_call(name: str, arguments: Any, call_id: str | None = None) -> StubCall | None:
    """Return the calling turn's stub for a tool call, or None if the tool must run as usual."""
    turns = _find_stub_turns()
    if len(turns) == 1:
        stubs = turns[0].stubs
        return stubs.start_call(name, arguments, call_id) if stubs else None
    if not any(turn.stubs and name in turn.stubs.stubs for turn in turns):
        return None
    for turn in turns:
        turn.ambiguous_tool_name = name
    raise CannotScore(f"{name} has a stub, and the call cannot be attributed to one case, so it did not run.")


def has_active_stubs() -> bool:
    return any(turn.stubs for turn in _find_stub_turns())


def record_offered_tools(names: Iterable[str]) -> None:
    """Check the current turn's stubs, if it has any, against the tools of a model request."""
    turn = get_current_turn()
    if turn and turn.stubs:
        turn.stubs.record_offered_tools(list(names))


def _find_calling_turns() -> tuple[list[TurnRecorder], TurnRecorder | None]:
    """Return the active turns that the caller may belong to and, if there is none, its finished turn."""
    recorders = get_context_recorders()
    if recorders is None:
        recorders = get_candidate_recorders()
    finished_turn = None
    if not recorders:
        finished_turn = _current_recorder.get() or _turns_by_surviving_job.get(threading.current_thread())
    return recorders, finished_turn


def _select_recorder(
    tool_name: str, recorders: list[TurnRecorder], finished_turn: TurnRecorder | None
) -> TurnRecorder | None:
    if len(recorders) == 1:
        return recorders[0]
    for recorder in recorders:
        recorder.ambiguous_tool_name = tool_name
    if finished_turn and not recorders:
        _late_calls.append((tool_name, finished_turn))
    return None


def find_subagent_run[R: SubagentRun](key: object, create_run: Callable[[], R]) -> R | None:
    """Return the calling turn's sub-agent run for `key`, created if it is new, or None outside a turn."""
    recorders = get_context_recorders()
    if recorders is None:
        # Code in the context of a finished trial is an evaluator, and the main thread runs other tests.
        is_agent_thread = (
            not _current_trial.get() and threading.current_thread() is not threading.main_thread()
        )
        recorders = list(_active_recorders) if is_agent_thread else []
    if not recorders:
        return None
    if len(recorders) > 1:
        key = ("ambiguous", key, *recorders)
    run = recorders[0].subagent_runs.get(key) or create_run()
    for recorder in recorders:
        run = recorder.subagent_runs.setdefault(key, run)
        if len(recorders) > 1:
            recorder.ambiguous_run_keys.add(key)
    return cast(R, run)


def register_surviving_job(job: BackgroundJob, turn: TurnRecorder) -> None:
    """Treat a call that `job` makes outside every turn as a late call of `turn`."""
    _turns_by_surviving_job[job.handle] = turn


def take_late_calls() -> list[tuple[str, TurnRecorder]]:
    """Return, and forget, the tool name and turn of each call that was made after its turn ended."""
    late_calls = _late_calls[:]
    del _late_calls[: len(late_calls)]
    return late_calls


def open_child_call_log() -> None:
    """Make the processes that start from now on report their `@tool` calls."""
    _child_call_logs.append(ChildCallLog())


def read_child_calls() -> None:
    """Attribute the new calls of child processes. Call it before each change to the active recorders."""
    with _child_call_lock:
        for log in _child_call_logs:
            for process_id, call in log.read_new_calls():
                recorders = [recorder for recorder in _active_recorders if recorder.is_local]
                recorder = _select_recorder(call["name"], recorders, _turns_by_surviving_job.get(process_id))
                if recorder:
                    recorder.calls.append(call)
                    if recorder.stubs and call["name"] in recorder.stubs.stubs:
                        recorder.stubs.error = format_child_stub_error(call["name"])


def get_candidate_recorders() -> list[TurnRecorder]:
    """Return the active recorders that code outside any trial's context could belong to."""
    if threading.current_thread() is threading.main_thread() and not _is_in_asyncio_task():
        return []  # pytest is setting up a fixture while prefetched cases run
    return list(_active_recorders)


def has_active_recorders() -> bool:
    return bool(_active_recorders)


def _is_in_asyncio_task() -> bool:
    try:
        return "asyncio" in sys.modules and sys.modules["asyncio"].current_task() is not None
    except RuntimeError:  # no running loop
        return False
