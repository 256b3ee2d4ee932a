"""The `Check.Output` and `Check.State` evaluators."""

from collections.abc import Iterable
from typing import Any, override

from ..judges.manager import Judge
from ..model.base import to_jsonable, truncate_lines
from ..model.case import Case
from ..model.errors import CannotScore
from ..model.evidence import ValueEvidence
from ..model.operators import has_operator
from ..model.session import Session
from .arguments import describe_differences, format_value, iter_mismatches, split_mismatches
from .base import Evaluator, Score, Target
from .internals import InternalEvaluator
from .state import get_state_value

_MAX_REPORTED_PATHS = 10


class Output(InternalEvaluator):
    name = "Check.Output"
    level = "TRACE"
    description = "The structured output has the values in `expected_structured_output`."
    needs = frozenset({"expected_structured_output"})

    @override
    def select_targets(self, session: Session, case: Case) -> list[Target]:
        last_index = len(session.turns) - 1
        indexes = [
            index for index, turn in enumerate(case.turns) if turn.expected_structured_output is not None
        ]
        if case.expected_structured_output is not None:
            if last_index in indexes:
                raise CannotScore(
                    "`expected_structured_output` is set on both the case and the session's last turn. "
                    "Remove one."
                )
            indexes.append(last_index)
        return [Target(session, case, index) for index in indexes]

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        expected = _get_expected_output(target)
        if target.turn.output is not None:
            return [_score_value(expected, target.turn.output, "output")]
        reason = (
            f"output: expected {format_value(expected)}, but the agent returned no structured output, and "
            f"its reply is not a JSON object or array: {format_value(target.turn.response or '')}"
        )
        evidence = ValueEvidence(kind="value", expected={"output": to_jsonable(expected)}, actual={})
        return [Score(0.0, "No", reason, evidence=evidence)]


class State(Evaluator):
    name = "Check.State"
    description = "The agent's final state has the values in `expected_state`."
    needs = frozenset({"expected_state"})

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        actual = get_state_value(target.session, target.case)
        return [_score_value(target.case.expected_state, actual, "state")]


def _get_expected_output(target: Target) -> Any:
    """Return the `expected_structured_output` of the target's turn, or else that of the case."""
    assert target.turn_index is not None
    case = target.case
    if target.turn_index < len(case.turns):
        turn_expectation = case.turns[target.turn_index].expected_structured_output
        if turn_expectation is not None:
            return turn_expectation
    return case.expected_structured_output


def _score_value(expected: Any, actual: Any, root_name: str) -> Score:
    """Return "Yes" if `actual` matches `expected`, else "No" with each path that differs."""
    expected = _require_empty_mappings(expected)
    mismatches = iter_mismatches({root_name: expected}, {root_name: actual}, extra_keys="nested")
    expected_by_path, actual_by_path = split_mismatches(mismatches, root_name)
    lines = list(describe_differences(expected_by_path, actual_by_path))
    if not lines:
        return Score.from_bool(True)
    reason = "\n".join(truncate_lines(lines, _MAX_REPORTED_PATHS))
    evidence = ValueEvidence(kind="value", expected=expected_by_path, actual=actual_by_path)
    return Score(0.0, "No", reason, evidence=evidence)


def _require_empty_mappings(expected: Any) -> Any:
    """Return `expected` with each `{}` as a literal. With unlisted keys allowed, it would check nothing."""
    if isinstance(expected, list):
        return [_require_empty_mappings(item) for item in expected]
    if not isinstance(expected, dict) or has_operator(expected):
        return expected
    return {key: _require_empty_mappings(item) for key, item in expected.items()} or {"$literal": {}}


OUTPUT_CHECK = Output()
STATE_CHECK = State()
