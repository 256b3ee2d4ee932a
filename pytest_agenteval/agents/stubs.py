"""Applies a case's stubs to the tool calls of one conversation, whichever framework makes them."""

import contextlib
import copy
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ..model.base import to_text, truncate_text
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.session import Session, ToolCall, Turn
from ..model.stubs import STUBBED_TOOLS_KEY, Stub
from ..model.tool_errors import find_tool_error
from ..runtime.exceptions import format_exception_message
from ..runtime.imports import import_reference
from .snapshots import snapshot_argument, snapshot_result
from .stub_names import StubNameValidator
from .tool_call_merging import mark_stubbed_calls
lazy from ..evaluators.call_filters import matches_filter

type Appender = Callable[[Any, str], Any]
"""Returns a copy of a tool's result with a text added."""

_DEFAULT_ERROR_MESSAGE = "the tool call failed"
_running_tool_name: ContextVar[str | None] = ContextVar("agenteval_running_tool", default=None)
"""A framework's tool may wrap a `@tool` function of the same name. Only the outer one consults the stubs."""


def create_exception(raises: Any, root: Path, location: str) -> Exception:
    """Return the exception for a stub's `raises`. Raise `InputError` if it cannot be imported or built."""
    if isinstance(raises, Exception):
        return raises.with_traceback(None)
    error_class = raises
    message = ""
    if isinstance(raises, str):
        reference, _, message = raises.partition(": ")
        if reference.isidentifier():
            reference = f"builtins:{reference}"
        error_class = import_reference(reference, root, location)
    if not (isinstance(error_class, type) and issubclass(error_class, Exception)):
        raise InputError(
            f"{location}: {raises!r} is not a subclass of Exception. Name one, such as TimeoutError."
        )
    try:
        return error_class(message or _DEFAULT_ERROR_MESSAGE)
    except Exception as error:
        raise InputError(
            f"{location}: {error_class.__name__} cannot be built from a message alone ({error}). "
            "Name a subclass that can, or pass an instance in Python."
        ) from None


def validate_stub_exceptions(case: Case, root: Path) -> None:
    """Raise `InputError` unless each `raises` of `case` names an exception that can be built."""
    for name, stubs in case.stubs.items():
        for stub in stubs:
            if stub.action == "raises":
                create_exception(stub.raises, root, f"{case.location}: stubs.{name}.raises")


@dataclass(slots=True, eq=False)
class StubCall:
    """One call to a tool that has stubs."""

    stub_set: StubSet
    call: ToolCall
    """Its `stubbed` field is set once the stub has taken effect."""
    stub: Stub

    @property
    def runs_real_tool(self) -> bool:
        return self.stub.action in ("appends", "real")

    def create_result(self) -> Any:
        """Return the value of `returns`, or raise the exception of `raises`."""
        if self.stub.action == "returns":
            self.call = self.call.replace(stubbed="returns", result=snapshot_result(self.stub.returns))
            # The agent may mutate the value, which all trials share. A client or a lock has no copy.
            with contextlib.suppress(TypeError, copy.Error):
                return copy.deepcopy(self.stub.returns)
            return self.stub.returns
        error = create_exception(self.stub.raises, self.stub_set.root, "stubs")
        self.call = self.call.replace(stubbed="raises", error=format_exception_message(error))
        self.stub_set.injected_errors.append(error)
        raise error

    def complete_result(self, result: Any, append_text: Appender) -> Any:
        """Return the real tool's `result`, with the text of `appends` if the stub has one."""
        if self.stub.action != "appends":
            return result
        try:
            extended_result = append_text(result, self.stub.appends)
        except TypeError as error:
            self.stub_set.fail(f"stubs.{self.call.name}: `appends` cannot be applied: {error}")
        # The added text must not disguise a real failure.
        self.call = self.call.replace(stubbed="appends", error=find_tool_error(snapshot_result(result)))
        return extended_result

    @contextlib.contextmanager
    def enter_real_tool(self) -> Iterator[None]:
        with _running_tool_name.set(self.call.name):
            yield

    def run(self, run_real_tool: Callable[[], Any], append_text: Appender) -> Any:
        if not self.runs_real_tool:
            return self.create_result()
        with self.enter_real_tool():
            return self.complete_result(run_real_tool(), append_text)

    async def run_async(self, run_real_tool: Callable[[], Awaitable[Any]], append_text: Appender) -> Any:
        if not self.runs_real_tool:
            return self.create_result()
        with self.enter_real_tool():
            return self.complete_result(await run_real_tool(), append_text)


class StubSet:
    """The stubs of one conversation, and the calls that they have received."""

    def __init__(self, stubs: Mapping[str, Sequence[Stub]], names: StubNameValidator, root: Path) -> None:
        self.stubs = stubs
        self.root = root
        self.error: str | None = None
        """Why the trial fails, even if the agent handled the exception that reported it."""
        self.injected_errors: list[Exception] = []
        self._names = names
        self._calls: list[StubCall] = []
        self._use_counts: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    @property
    def has_injected_failure(self) -> bool:
        return any(entry.call.has_injected_failure for entry in self._calls)

    def fail(self, message: str) -> NoReturn:
        self.error = self.error or message
        raise CannotScore(self.error)

    def raise_if_failed(self) -> None:
        if self.error:
            self.fail(self.error)

    def record_offered_tools(self, names: Sequence[str], *, is_model_request: bool = True) -> None:
        """Fail the trial if the tools that the agent has show that a stub's name is wrong."""
        if message := self._names.add_offered_names(names, is_model_request=is_model_request):
            self.fail(message)

    def start_call(self, name: str, arguments: Any, call_id: str | None) -> StubCall | None:
        """Return the call with its stub, or None if the tool has none. Fail the trial if no stub matches."""
        self.raise_if_failed()
        self.record_offered_tools([name], is_model_request=False)
        if name not in self.stubs or _running_tool_name.get() == name:
            return None
        call = ToolCall(name=name, arguments=snapshot_argument(arguments), id=call_id)
        try:
            matching_indexes = [
                index
                for index, stub in enumerate(self.stubs[name])
                if not stub.when or matches_filter(stub.when, call.arguments)
            ]
        except CannotScore as error:
            self.fail(f"stubs.{name}: {error}")
        if not matching_indexes:
            actual_arguments = truncate_text(to_text(call.arguments), 200)
            conditions = " or ".join(to_text(stub.when) for stub in self.stubs[name])
            self.fail(
                f"stubs.{name}: no `when` matches the arguments {actual_arguments}, "
                f"so the real tool did not run. Expected {truncate_text(conditions, 300)}. If the call is "
                "correct, add a stub for it, or end the list with { real: true }."
            )
        with self._lock:
            stub_call = StubCall(self, call, self._select_stub(name, matching_indexes))
            self._calls.append(stub_call)
        return stub_call

    def _select_stub(self, name: str, matching_indexes: list[int]) -> Stub:
        """Return the first matching stub that has not reached its `times`, else one for the real tool."""
        for index in matching_indexes:
            stub = self.stubs[name][index]
            if stub.times is None or self._use_counts[name, index] < stub.times:
                self._use_counts[name, index] += 1
                return stub
        return Stub(real=True)

    def mark_turns(self, turns: Sequence[Turn]) -> list[Turn]:
        """Return all `turns` of the conversation, with `stubbed` set on the calls that a stub changed."""
        all_calls = [call for turn in turns for call in turn.all_tool_calls]
        marked_calls = iter(mark_stubbed_calls(all_calls, [entry.call for entry in self._calls]))
        return [
            turn.replace(
                tool_calls=[next(marked_calls) for _ in turn.tool_calls],
                subagent_tool_calls=[next(marked_calls) for _ in turn.subagent_tool_calls],
            )
            for turn in turns
        ]

    def mark_session(self, session: Session) -> Session:
        metadata = {**session.metadata, STUBBED_TOOLS_KEY: sorted(self.stubs)}
        return session.replace(turns=self.mark_turns(session.turns), metadata=metadata)

    def verify_applied(self, session: Session) -> None:
        """Raise `CannotScore` if the finished `session` had no such tool, or never triggered a fault."""
        self.raise_if_failed()
        if message := self._names.describe_unresolved_name():
            self.fail(message)
        for name, stubs in self.stubs.items():
            for index, stub in enumerate(stubs):
                is_triggered = any(
                    entry.stub is stub and entry.call.name == name and entry.call.stubbed
                    for entry in self._calls
                )
                if stub.is_fault and not is_triggered:
                    calls = ", ".join(
                        f"{call.name}({to_text(call.arguments)})" for call in session.all_tool_calls
                    )
                    self.fail(
                        f"stubs.{name}[{index}]: `{stub.action}` was never triggered, so the fault was not "
                        f"tested. The agent called {truncate_text(calls, 300) or 'no tool'}. "
                        "Change the input so that the agent reaches this stub, or remove it."
                    )
