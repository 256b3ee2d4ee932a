"""`--agenteval-dry-run`: counting the calls that a run would make."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

import pytest

from ..evaluators.internals import get_internals
from ..evaluators.retrieval.tool_results import add_tool_documents
from ..model.base import to_text
from ..model.case import Case
from ..model.errors import CannotScore
from ..model.session import Session, ToolCall, Turn
from ..model.trajectory import flatten_steps
from ..reports.formatting import escape_control_characters, format_count
from ..reports.terminal import format_columns
from . import pytest_internals
from .state import ITEM_STATE, ItemState, PluginState


class DryRun:
    def __init__(self, state: PluginState) -> None:
        self._state = state
        self._lines: list[str] = []
        self._estimated_names: set[str] = set()
        """The evaluators whose number of requests is unknown."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        item_states = [
            item.stash[ITEM_STATE]
            for item in session.items
            if ITEM_STATE in item.stash and not pytest_internals.is_skipped_by_marker(item)
        ]
        self._lines = list(self._describe_calls(item_states))
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("agenteval")
        for line in self._lines:
            terminalreporter.write_line(escape_control_characters(line))

    def _describe_calls(self, item_states: Sequence[ItemState]) -> Iterator[str]:
        """Yield the lines of the summary."""
        request_counts: Counter[tuple[str, str]] = Counter()
        retrieval_settings = self._state.project.config.retrieval
        trial_count = 0
        turn_count = 0
        for item_state in item_states:
            if item_state.case is None:
                continue
            sessions = item_state.recordings
            if item_state.is_live:
                sessions = [_build_expected_session(item_state.case)] * len(item_state.request.numbers)
                trial_count += len(sessions)
                turn_count += sum(len(session.turns) for session in sessions)
            sessions = [add_tool_documents(session, retrieval_settings) for session in sessions]
            request_counts += self._count_judge_requests(item_state, sessions)
        if rows := [[name, judge, f"{count:,}"] for (name, judge), count in sorted(request_counts.items())]:
            yield from format_columns([["evaluator", "judge", "requests"], *rows])
        yield (
            f"{format_count(len(item_states), 'case')}: {format_count(trial_count, 'agent run')} of "
            f"{format_count(turn_count, 'turn')}, and "
            f"{format_count(request_counts.total(), 'judge request')}, "
            "less any that the verdict store holds."
        )
        if trial_count:
            yield (
                "This assumes that agents make the expected tool calls, and that "
                "simulated users use every turn."
            )
        if self._estimated_names:
            names = ", ".join(sorted(self._estimated_names))
            yield f"Counted as one request for each turn or session, but may make more: {names}."
        if unplanned_count := sum(item_state.plan is None for item_state in item_states):
            yield (
                f"Not counted: {format_count(unplanned_count, 'test')} whose calls "
                "are known only once they run."
            )
        if self._state.baseline and trial_count:
            yield "On a sign of a drop, the baseline gate runs additional trials."
        yield "This was a dry run: nothing was run or checked."

    def _count_judge_requests(
        self, item_state: ItemState, sessions: Sequence[Session]
    ) -> Counter[tuple[str, str]]:
        """Return the number of requests that scoring `sessions` takes, by evaluator and judge."""
        assert item_state.case is not None
        assert item_state.plan is not None
        config = self._state.project.config
        request_counts: Counter[tuple[str, str]] = Counter()
        for check in item_state.plan.checks:
            evaluator = check.evaluator
            if (
                check.skip_reason
                or not get_internals(evaluator).is_slow
                or evaluator.name in item_state.request.omitted
            ):
                continue
            backend = evaluator.backend or config.backend
            judge = (evaluator.judge or config.judge or "no judge is set") if backend == "local" else backend
            for session in sessions:
                with contextlib.suppress(CannotScore):
                    targets = get_internals(evaluator).select_targets(session, item_state.case)
                    for target in targets:
                        count = evaluator.requests(target)
                        if count is None:
                            self._estimated_names.add(evaluator.name)
                        request_counts[evaluator.name, judge] += 1 if count is None else count
        return request_counts


def _build_expected_session(case: Case) -> Session:
    """Return the session of an agent that does exactly what `case` expects."""
    simulated_turn_count = case.max_turns - len(case.inputs) if case.actor_profile else 0
    inputs = [*case.inputs, *[""] * simulated_turn_count] or [""]
    steps = case.expected_trajectory or [
        step for turn in case.turns for step in turn.expected_trajectory or []
    ]
    calls = [ToolCall(name=str(step.name)) for step in flatten_steps(steps)]
    turns = [Turn(input=to_text(user_input), response="...", tool_calls=[]) for user_input in inputs]
    return Session(turns=[turns[0].replace(tool_calls=calls), *turns[1:]])
