"""The operations on an evaluator that are not public API, with their defaults."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, override

from ..config import Config
from ..judges.manager import Judge
from ..model.base import FrozenModel
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.gate import Gate, Metric, Rule
from ..model.session import Session
from .base import Evaluator, Score, Target, get_origin


class _JudgeOption(FrozenModel):
    judge: str | None


class Internals:
    """The default operations on `evaluator`. A subclass of `InternalEvaluator` can override them."""

    allows_undeclared_parts = False
    """Whether `score` may return parts that are not in `parts`."""
    batch_size = 1
    """The maximum number of targets, all of one session, in a call to `score_many`."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._adapted_evaluator = evaluator

    @property
    def _evaluator(self) -> Evaluator:
        return self._adapted_evaluator

    @property
    def is_slow(self) -> bool:
        """Whether scoring waits for a model, and is therefore scheduled with the judge requests."""
        return self._evaluator.uses_judge

    def score_many(self, targets: Sequence[Target], judge: Judge) -> Sequence[Iterable[Score]]:
        """Return the scores of each of `targets`, in the same order."""
        return [self._evaluator.score(target, judge) for target in targets]

    def convert_error_to_score(
        self, error: BaseException, rules: Mapping[str, Sequence[Rule]]
    ) -> Score | None:
        """Return the failing score equivalent to an `error` from `score`, or None to report an error."""
        return None

    def get_needs(self, case: Case) -> frozenset[str]:
        """Return the reference fields that `case` must have, which may depend on those that it has."""
        return self._evaluator.needs

    def select_targets(self, session: Session, case: Case) -> list[Target]:
        """Return the targets to score at `level`: the session, its turns or its tool calls."""
        if self._evaluator.needs_tools or self._evaluator.level == "TOOL_CALL":
            Target(session, case).require_tools()
        if self._evaluator.level == "SESSION":
            return [Target(session, case)]
        if self._evaluator.level == "TOOL_CALL":
            return [
                Target(session, case, turn_index, call_index)
                for turn_index, turn in enumerate(session.turns)
                for call_index in range(len(turn.tool_calls))
            ]
        turn_targets = [Target(session, case, turn_index) for turn_index in range(len(session.turns))]
        if "expected_response" in self._evaluator.needs:
            return [turn_targets[index] for index in _find_turns_with_expected_response(session, case)]
        targets_with_output = [
            target
            for target in turn_targets
            if target.turn.response is not None or (self._evaluator.safety and target.everything_said)
        ]
        if not targets_with_output and not session.tool_calls:
            raise CannotScore("the session has no response to score.")
        return targets_with_output

    @property
    def default_parts(self) -> list[str]:
        """The parts that are gated when a stack names the evaluator without a part."""
        return list(self._evaluator.parts)

    def get_metric(self, part: str, gate: Gate) -> Metric | None:
        """Return the metric of `part` under `gate`, or None if there is no such part."""
        return self._evaluator.parts.get(part)

    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Evaluator:
        """Return a copy named `name` with `options` overridden. Validation errors cite `location`."""
        return _copy_with_options(self._evaluator, name, options, location)

    @property
    def is_customized(self) -> bool:
        """Whether it differs from its origin in more than `name`, `description` and `judge`."""
        origin = get_origin(self._evaluator)
        return bool(self._evaluator.options.model_dump() != origin.options.model_dump())


class InternalEvaluator(Evaluator, Internals):
    """Base class of this package's evaluators that use or override a member of `Internals`."""

    def __init__(self) -> None:
        """Take no `evaluator`: an instance is its own `Internals`, also after it is copied."""

    @property
    @override
    def _evaluator(self) -> Evaluator:
        return self

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        return _copy_with_options(self, name, options, location)

    def build_missing_option_error(self, option: str, config: Config) -> InputError:
        """Return the error that `prepare` raises when the required `option` is not set."""
        location = config.format_location("evaluators", "NAME")
        return InputError(
            f"{self.name} needs `{option}`. In {location}, set "
            f'base = "{get_origin(self).name}" and `{option}`, then use NAME in the stack.'
        )


def get_internals(evaluator: Evaluator) -> Internals:
    """Return the internal operations of `evaluator`, which are the defaults for a plain `Evaluator`."""
    return evaluator if isinstance(evaluator, InternalEvaluator) else Internals(evaluator)


def copy_with_name[E: Evaluator](evaluator: E, name: str) -> E:
    """Return a shallow copy named `name` whose `base` is `evaluator`."""
    derived = copy.copy(evaluator)
    derived.name = name
    derived.base = evaluator
    return derived


def _copy_with_options[E: Evaluator](evaluator: E, name: str, options: Mapping[str, Any], location: str) -> E:
    derived = copy_with_name(evaluator, name)
    overrides = dict(options)
    if evaluator.uses_judge:
        judge_option = {"judge": overrides.pop("judge", evaluator.judge)}
        derived.judge = _JudgeOption.parse(judge_option, location).judge
    inherited = {
        field.alias or key: getattr(evaluator.options, key)
        for key, field in type(evaluator.options).model_fields.items()
        if key in evaluator.options.model_fields_set
    }
    derived.options = evaluator.options.parse(inherited | overrides, location)
    return derived


def _find_turns_with_expected_response(session: Session, case: Case) -> list[int]:
    """Return the indexes of the turns with an expected response. Raise `CannotScore` if one is unusable."""
    expected_by_index = case.get_expected_responses(session)
    for index in expected_by_index:
        if index >= len(session.turns) or session.turns[index].response is None:
            raise CannotScore(
                f"turn {index + 1} has an `expected_response`, but the agent did not respond. "
                "If the reference is for an earlier reply, set it on that entry of `turns`."
            )
    declared_responses = [case.expected_response, *(turn.expected_response for turn in case.turns)]
    declared_count = sum(response is not None for response in declared_responses)
    if declared_count > len(expected_by_index):
        raise CannotScore(
            "`expected_response` is set on both the case and the session's last turn. Remove one."
        )
    return sorted(expected_by_index)
