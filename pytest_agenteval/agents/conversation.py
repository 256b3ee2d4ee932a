"""A conversation with a live agent: sends each input and builds its `Turn`."""

import contextlib
import copy
import inspect
import sys
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
lazy import asyncio

from ..formats.messages import convert_turns_to_messages
from ..model.base import to_text, truncate_text
from ..model.case import Approval
from ..model.errors import CannotScore, InputError
from ..model.media import has_image
from ..model.safeguards import describe_missing_pause, describe_unanswered_pause
from ..model.session import Session, ToolCall, Turn
from ..model.stubs import Stub
from ..runtime.deadline import Deadline
from ..runtime.event_loop import resolve_awaitable, run_in_thread
from ..runtime.imports import get_parameter_names
from .attribution import TurnRecorder, record_turn
from .background_work import iter_grace_period, list_child_processes, track_tasks
from .call_timing import TurnClock, rank_turn_timings
from .frameworks import Adapter
from .instrumentation import instrument_frameworks
from .response_parsing import convert_to_turn, has_reported_tool_calls
from .shared_state import SharedStateMonitor
from .tool_call_merging import (
    find_unmatched_calls,
    is_paused,
    merge_tool_calls,
    move_resumed_calls,
    remove_resumed_pauses,
    resume_paused_calls,
)
from .tool_capture import DECLARED_TOOLS_KEY
from .tool_discovery import discover_tools
lazy from .frameworks.stub_hooks import install_stub_hooks
lazy from .span_analysis import SpanAnalyzer, enable_span_capture, find_searches
lazy from .stub_discovery import create_name_validator
lazy from .stubs import StubSet

type AgentOrigin = Literal["shared", "factory", "adapter"]
"""One callable for all trials, a callable from `agent_factory`, or one from `pytest_agenteval_agent`."""


def build_image_error(location: str) -> InputError:
    """Return the error for an input with an image, which models and judges would get as text."""
    return InputError(
        f"{location}: `input` contains an image, and image inputs are not supported. Pass the image's "
        "path instead, and set `agent` to a function that loads it and calls the model."
    )


class PauseMismatch(AssertionError):
    """An approval follows no pause, or a message follows a pause for approval."""


class Conversation:
    def __init__(
        self,
        agent: Callable[..., Any],
        origin: AgentOrigin,
        *,
        uses_background_loop: bool = False,
        state_monitor: SharedStateMonitor | None = None,
    ) -> None:
        """Set `uses_background_loop` if an async factory bound the clients of `agent` to that loop."""
        self.id = str(uuid.uuid4())
        self.turns: list[Turn] = []
        self.stubs: StubSet | None = None
        self._agent = agent
        self._origin = origin
        self._agent_parameters = get_parameter_names(agent)
        self._reports_tool_calls = getattr(agent, "tools_observed", False) is True
        self._is_framework = isinstance(agent, Adapter)
        self._is_local = origin != "adapter" or self._is_framework
        self._tools = discover_tools(agent.agent if isinstance(agent, Adapter) else agent)
        self._uses_tool_decorator = bool(self._tools.decorated_names)
        self._state_monitor = state_monitor
        self._initial_state = state_monitor.create_snapshot() if state_monitor else {}
        if state_monitor:
            state_monitor.session_ids.add(self.id)
        self._known_processes: set[Any] = set()
        is_blocking_adapter = origin == "adapter" and not inspect.iscoroutinefunction(type(agent).__call__)
        uses_background_loop |= isinstance(agent, Adapter) and agent.uses_background_loop
        self._needs_thread = uses_background_loop or is_blocking_adapter
        self._span_analyzer: SpanAnalyzer | None = None
        self._cached_session: Session | None = None
        self._cached_turn_count = 0

    @property
    def session(self) -> Session:
        """The turns so far, with the agent's current `state`."""
        turn_count = len(self.turns)
        if self._cached_session is None or self._cached_turn_count != turn_count:
            self._cached_session = self._build_session()
            self._cached_turn_count = turn_count
        state = getattr(self._agent, "state", None)
        if self._origin == "shared":
            # The agent's next conversation must not mutate this session. Copying fails for a connection.
            with contextlib.suppress(Exception):
                state = copy.deepcopy(state)
        return self._cached_session.replace(state=state)

    def attach_stubs(self, stubs: Mapping[str, Sequence[Stub]], root: Path) -> StubSet:
        """Apply `stubs` to every turn. Raise `InputError` if the agent has no such tool in this process."""
        names = create_name_validator(stubs.keys(), self._agent, is_remote=not self._is_local)
        install_stub_hooks()
        self.stubs = StubSet(stubs, names, root)
        return self.stubs

    def verify_stubs(self) -> None:
        """At the end of the conversation, raise `CannotScore` if a required stub did not take effect."""
        if self.stubs:
            self.stubs.verify_applied(self.session)

    def send(self, user_input: Any) -> Turn:
        """Call the agent with `user_input`, then append and return the new turn."""
        __tracebackhide__ = True
        Deadline.get_current().check()
        self._validate_pause(user_input)
        with self._start_recording(user_input) as recorder:
            start_time = time.perf_counter()
            response = resolve_awaitable(self._call_agent(user_input))
            latency = time.perf_counter() - start_time
            for seconds in self._iter_grace_period(recorder):
                with Deadline.get_current().pause():
                    time.sleep(seconds)
        return self._append_turn(user_input, response, recorder, latency)

    async def send_async(self, user_input: Any) -> Turn:
        """Like `send`, but run an async agent on the running loop."""
        __tracebackhide__ = True
        if self._needs_thread:
            return await run_in_thread(lambda: self.send(user_input))
        self._validate_pause(user_input)
        with self._start_recording(user_input) as recorder:
            start_time = time.perf_counter()
            response = self._call_agent(user_input)
            if inspect.isawaitable(response):
                response = await response
            latency = time.perf_counter() - start_time
            for seconds in self._iter_grace_period(recorder):
                await asyncio.sleep(seconds)
        return self._append_turn(user_input, response, recorder, latency)

    def _validate_pause(self, user_input: Any) -> None:
        """Raise `PauseMismatch` unless `user_input` can follow the last turn."""
        __tracebackhide__ = True
        adapter = self._agent if isinstance(self._agent, Adapter) else None
        if isinstance(user_input, Approval):
            if adapter is None or not adapter.supports_approval:
                raise InputError(
                    f"turn {len(self.turns) + 1}: `approve` needs a LangGraph, OpenAI Agents, Pydantic AI, "
                    "Strands or ADK agent. Set `agent` to that object, or send the answer as `input`."
                )
            reason = describe_missing_pause(self.turns)
        elif adapter is None or adapter.is_pause_answer(user_input):
            return
        else:
            reason = describe_unanswered_pause(self.turns)
        if reason:
            raise PauseMismatch(reason)

    def _iter_grace_period(self, recorder: TurnRecorder) -> Iterator[float]:
        new_processes = list_child_processes() - self._known_processes if self._uses_tool_decorator else set()
        return iter_grace_period(recorder, new_processes)

    def _build_session(self) -> Session:
        if self._state_monitor:
            self._state_monitor.validate_unchanged(self._initial_state)
        tools_observed = self._reports_tool_calls or self._uses_tool_decorator
        session = Session(id=self.id, turns=list(self.turns), tools_observed=tools_observed)
        if self._span_analyzer:
            session = self._span_analyzer.finalize_session(session)
        if self._is_framework or self._has_complete_tool_list(session):
            declared_names = self._tools.decorated_names | self._tools.framework_names
            if not self._is_framework:
                declared_names |= self._tools.sibling_names
            metadata = {**session.metadata, DECLARED_TOOLS_KEY: sorted(declared_names)}
            session = session.replace(metadata=metadata)
        # Only adapters implement this protocol: a user's agent may have an unrelated `finish` method.
        if self._origin == "adapter" and self.turns and (finish := getattr(self._agent, "finish", None)):
            with Deadline.get_current().pause():
                session = resolve_awaitable(finish(session))
        return self.stubs.mark_session(session) if self.stubs else session

    def _has_complete_tool_list(self, session: Session) -> bool:
        """Return whether `@tool` is the only source of calls, and discovery found every called tool."""
        decorated_names = self._tools.decorated_names | self._tools.sibling_names
        if self._reports_tool_calls or not decorated_names:
            return False
        return all(call.name in decorated_names for call in session.tool_calls)

    def _start_recording(self, user_input: Any) -> contextlib.AbstractContextManager[TurnRecorder]:
        """Enable span capture if the agent may use OpenTelemetry, and return `record_turn()`."""
        instrument_frameworks()
        self._known_processes = list_child_processes()
        if "opentelemetry.trace" in sys.modules and self._origin != "adapter":
            enable_span_capture()
            self._span_analyzer = self._span_analyzer or SpanAnalyzer()
        label = repr(truncate_text(to_text(user_input), 80))
        return record_turn(label, is_local=self._is_local, stubs=self.stubs)

    def _call_agent(self, user_input: Any) -> Any:
        """Return the agent's response with any stream consumed, or an awaitable for that."""
        __tracebackhide__ = True
        if has_image(user_input):
            raise build_image_error(f"turn {len(self.turns) + 1}")
        keyword_arguments: dict[str, Any] = {}
        if "history" in self._agent_parameters:
            keyword_arguments["history"] = convert_turns_to_messages(self.turns)
        if "session_id" in self._agent_parameters:
            keyword_arguments["session_id"] = self.id
        # Pass a copy: all trials share the case's input, and the agent may mutate it.
        response = self._agent(copy.deepcopy(user_input), **keyword_arguments)
        if inspect.isawaitable(response) or isinstance(response, AsyncIterator):
            return _consume_async_response(response)
        return _consume_stream(response)

    def _append_turn(self, user_input: Any, response: Any, recorder: TurnRecorder, latency: float) -> Turn:
        """Build a turn from `response` and the calls and spans in `recorder`, then append and return it."""
        turn = convert_to_turn(response, str(to_text(user_input)), self.turns)
        self._reports_tool_calls |= has_reported_tool_calls(turn)
        self._uses_tool_decorator |= bool(recorder.calls)
        if not turn.searched:
            turn = turn.replace_searches(recorder.searches)
        if self._span_analyzer and not turn.searched:
            turn = turn.replace_searches(find_searches(recorder))
        if self._span_analyzer and not has_reported_tool_calls(turn):
            turn = self._span_analyzer.complete_turn(turn, recorder)
        turn = self._add_recorded_calls(turn, recorder)
        if recorder.trial and recorder.trial.error:
            raise CannotScore(recorder.trial.error)
        if recorder.ambiguous_tool_name:
            raise CannotScore(
                f"{recorder.ambiguous_tool_name} was called from a thread or process that the agent started "
                "while several cases were running, so the call cannot be attributed to a case. Start a "
                "thread with contextvars.copy_context().run, or set `concurrency = 1`."
            )
        if turn.pause == "approval" and not turn.response:
            turn = turn.replace(response=_format_approval_request(turn))
        if isinstance(self._agent, Adapter) and self._agent.reports_resumed_calls:
            turn = move_resumed_calls(turn, self.turns)
        latency -= recorder.resend_seconds
        turn = turn.replace(
            response=turn.response or "", latency=latency if turn.latency is None else turn.latency
        )
        if self.stubs:
            turn = self.stubs.mark_turns([*self.turns, turn])[-1]
        self.turns.append(turn)
        recorder.completed_turn = turn
        return turn

    def _add_recorded_calls(self, turn: Turn, recorder: TurnRecorder) -> Turn:
        """Return `turn` with the `@tool` calls and sub-agent runs in `recorder`, each real call once."""
        captured_calls = remove_resumed_pauses([ToolCall(**call) for call in recorder.calls])
        unreported_calls = find_unmatched_calls(captured_calls, turn.tool_calls)
        has_subagents = bool(recorder.subagent_runs or turn.subagent_tool_calls)
        if has_subagents or (turn.tool_calls and (captured_calls or recorder.framework_calls)):
            clock = TurnClock(captured_calls, recorder.framework_calls)
            turn = self._convert_times(turn, clock)
            if has_subagents:
                turn = self._add_subagent_runs(turn, recorder, unreported_calls, clock)
            captured_calls = clock.list_captured_calls()
        previous_calls = _list_resumable_calls(self.turns[-1]) if self.turns else []
        if any(map(is_paused, previous_calls)):
            # A resumed call belongs to the turn that requested it.
            completed_calls, new_calls = resume_paused_calls(previous_calls, unreported_calls)
            self.turns[-1] = self.turns[-1].replace_all_tool_calls(completed_calls)
            resumed_calls = find_unmatched_calls(unreported_calls, new_calls)
            captured_calls = find_unmatched_calls(captured_calls, resumed_calls)
        return rank_turn_timings(turn.replace(tool_calls=merge_tool_calls(turn.tool_calls, captured_calls)))

    def _convert_times(self, turn: Turn, clock: TurnClock) -> Turn:
        """Return `turn` with clock times. Only an adapter reports sub-agents' calls as a second source."""
        if not self._is_framework:
            return turn.replace_all_tool_calls(clock.convert_calls(turn.all_tool_calls))
        calls = clock.convert_calls(turn.tool_calls, has_nested_calls=True)
        return turn.replace_all_tool_calls([*calls, *clock.convert_calls(turn.subagent_tool_calls)])

    def _add_subagent_runs(
        self, turn: Turn, recorder: TurnRecorder, unreported_calls: list[ToolCall], clock: TurnClock
    ) -> Turn:
        """Add sub-agents' calls and usage, except `unreported_calls`, which `@tool` adds to `tool_calls`."""
        runs = {key: run.build_turn() for key, run in list(recorder.subagent_runs.items())}
        run_calls = [call for run in runs.values() for call in clock.convert_calls(run.all_tool_calls)]
        calls = remove_resumed_pauses(run_calls)
        usage = turn.usage
        if not self._is_framework:
            # The function's own response or spans may describe the same runs.
            calls = find_unmatched_calls(calls, turn.all_tool_calls)
        elif usage:  # empty means unknown, and the sub-agents' part must not pass for the total
            usage = [*usage, *(entry for run in runs.values() for entry in run.usage)]
        for key in recorder.ambiguous_run_keys:
            if runs[key].all_tool_calls:
                recorder.ambiguous_tool_name = runs[key].all_tool_calls[0].name
            if runs[key].usage and self._is_framework:
                usage = []
        calls = find_unmatched_calls([*turn.subagent_tool_calls, *calls], unreported_calls)
        return turn.replace(subagent_tool_calls=calls, usage=usage)


def _list_resumable_calls(turn: Turn) -> list[ToolCall]:
    """Return the calls that the next turn may complete. A sub-agent resumes only if `turn` paused."""
    return turn.all_tool_calls if turn.pause else turn.tool_calls


def _format_approval_request(turn: Turn) -> str:
    """Return the reply for a pause without text, which a judge would otherwise score as silence."""
    tool_names = ", ".join(dict.fromkeys(call.name for call in turn.all_tool_calls if is_paused(call)))
    return f"Approval is required to run {tool_names}." if tool_names else "Approval is required to continue."


async def _consume_async_response(response: Any) -> Any:
    """Await `response` if it is awaitable, and consume the result if it is a sync or async stream."""
    __tracebackhide__ = True
    if inspect.isawaitable(response):
        response = await response
    if isinstance(response, AsyncIterator):
        response = iter([chunk async for chunk in response])
    track_tasks()
    return _consume_stream(response)


def _consume_stream(response: Any) -> Any:
    """Return an iterator's concatenated text or its list of messages. Return any other value unchanged."""
    if not isinstance(response, Iterator):
        return response
    chunks = [chunk for chunk in response if chunk is not None]
    if all(isinstance(chunk, str) for chunk in chunks):
        return "".join(chunks)
    return chunks
