"""The three `Builtin.Trajectory*` matchers."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, override

from ..judges.manager import Judge, JudgeManager
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.evidence import Alignment, TrajectoryEvidence
from ..model.operators import iter_references, validate_operators
from ..model.session import Session, ToolCall
from ..model.trajectory import Step, flatten_steps
from .base import Score, Target
from .call_history import CallHistory
from .matching import matches_any_order, matches_exact_order, matches_in_order
from .step_selection import select_closest_steps
from .tool_names import (
    ToolsEvaluator,
    collect_expected_tool_names,
    describe_misspelling,
    iter_expected_trajectories,
)
from .trajectory_diff import align_steps, describe_mismatch

type Order = Literal["ExactOrder", "InOrder", "AnyOrder"]
# From the most to the least strict.
_PREDICATE_BY_ORDER = frozendict(
    ExactOrder=matches_exact_order, InOrder=matches_in_order, AnyOrder=matches_any_order
)
_DESCRIPTION_BY_ORDER = frozendict(
    ExactOrder="The expected tool calls, in order, and no others.",
    InOrder="The expected tool calls, in order; others may come between.",
    AnyOrder="The expected tool calls, in any order; others are allowed.",
)


class TrajectoryMatch(ToolsEvaluator):
    """Compares a session's tool calls with each `expected_trajectory` of the case."""

    needs = frozenset({"expected_trajectory"})

    def __init__(self, order: Order) -> None:
        self.order = order
        self.name = f"Builtin.Trajectory{order}Match"
        self.description = _DESCRIPTION_BY_ORDER[order]

    @property
    def covers_whole_session(self) -> bool:
        """Whether a call of a tool in `tools` fails wherever no `expected_trajectory` accounts for it."""
        return self.order == "ExactOrder" and bool(self.options.tools)

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        tool_filter = self.resolve_tool_filter(target)
        matches_trajectory = _PREDICATE_BY_ORDER[self.order]
        reasons = []
        alignments = []
        trajectories = self._list_trajectories(target)
        session = target.session
        if any(_has_reference(steps) for _, steps in trajectories):
            session = CallHistory(session).session
        for turn_index, steps in trajectories:
            calls = _select_calls(session, turn_index, tool_filter)
            if tool_filter:
                steps = _filter_steps(steps, tool_filter)
            if matches_trajectory(steps, calls):
                continue
            is_exact = self.order == "ExactOrder"
            closest_steps = select_closest_steps(steps, calls, keeps_optional=is_exact)
            rows = align_steps(
                closest_steps, calls, ordered=self.order != "AnyOrder", extras_allowed=not is_exact
            )
            alignments.append(Alignment(turn=turn_index, steps=rows))
            prefix = "" if turn_index is None else f"turn {turn_index + 1}: "
            explanation = describe_mismatch(closest_steps, calls, rows, declared_steps=steps)
            reasons.append(prefix + explanation + _suggest_matcher(steps, calls))
        if alignments:
            evidence = TrajectoryEvidence(kind="trajectory", alignments=alignments)
            return [dataclasses.replace(Score.from_bool(False, "\n".join(reasons)), evidence=evidence)]
        if self.covers_whole_session and "expected_trajectory" not in target.case.references:
            # A pass would raise the pass rate of the cases that do expect calls.
            return [Score(reason="the case has no `expected_trajectory`", applicable=False)]
        return [Score.from_bool(True)]

    def _list_trajectories(self, target: Target) -> list[tuple[int | None, list[Step]]]:
        """Return each trajectory to compare, with its turn index, which is None for the whole session."""
        trajectories = list(iter_expected_trajectories(target.case))
        if self.covers_whole_session and target.case.expected_trajectory is None:
            covered_indexes = {turn_index for turn_index, _ in trajectories}
            turn_indexes = range(len(target.session.turns))
            trajectories += [(index, []) for index in turn_indexes if index not in covered_indexes]
        return trajectories

    @override
    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        for case in cases:
            _validate_operator_keys(case)
        if not self.options.tools:
            return
        # A misspelled name would filter the tool out of both steps and calls, so it would never be checked.
        expected_names = collect_expected_tool_names(cases)
        if message := describe_misspelling(self.options.tools, expected_names, self.options.known_tools):
            raise InputError(f"{panel.config.format_location('evaluators', self.name)}: tools: {message}")


def _select_calls(session: Session, turn_index: int | None, tool_filter: list[str] | None) -> list[ToolCall]:
    """Return the calls of a turn or of the session. Only `tool_filter` selects those of sub-agents."""
    if turn_index is not None and turn_index >= len(session.turns):
        raise CannotScore(
            f"turn {turn_index + 1} has an `expected_trajectory`, but the session ends before it."
        )
    owner = session if turn_index is None else session.turns[turn_index]
    if tool_filter:
        return [call for call in owner.all_tool_calls if call.name in tool_filter]
    return owner.tool_calls


def _has_reference(steps: Iterable[Step]) -> bool:
    return any(iter_references([step.expected_values for step in flatten_steps(steps)]))


def _suggest_matcher(steps: Sequence[Step], calls: Sequence[ToolCall]) -> str:
    """Return a line that names the strictest matcher that would pass, or "" if none would."""
    for order, matches_trajectory in _PREDICATE_BY_ORDER.items():
        with contextlib.suppress(CannotScore):
            if matches_trajectory(steps, calls):
                return f"\nBuiltin.Trajectory{order}Match would accept this."
    return ""


def _validate_operator_keys(case: Case) -> None:
    """Raise `InputError` for an unknown operator. `Step` accepts one, so that stored runs still load."""
    for _, steps in iter_expected_trajectories(case):
        for step in flatten_steps(steps):
            try:
                validate_operators(step.expected_values, allows_references=True)
            except ValueError as error:
                raise InputError(f"{case.location}: expected_trajectory: {step.name}: {error}") from None


def _filter_steps(steps: Iterable[Step], tool_names: Collection[str]) -> list[Step]:
    """Return the `steps` whose tool is in `tool_names`, filtering groups and alternatives recursively."""
    filtered_steps = []
    for step in steps:
        if step.name in tool_names:
            filtered_steps.append(step)
        elif members := _filter_steps(step.any_order or (), tool_names):
            filtered_steps.append(step.replace(any_order=members))
        alternatives = [_filter_steps(alternative, tool_names) for alternative in step.alternatives]
        if any(alternatives):
            # An alternative without these tools is matched by no call at all.
            is_optional = step.optional or not all(alternatives)
            filtered_steps.append(step.replace(any_of=list(filter(None, alternatives)), optional=is_optional))
    return filtered_steps


MATCHERS = (TrajectoryMatch("ExactOrder"), TrajectoryMatch("InOrder"), TrajectoryMatch("AnyOrder"))
