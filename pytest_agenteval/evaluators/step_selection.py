"""Choose the alternatives and optional steps that are closest to the calls, to explain a failure."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from ..model.session import ToolCall
from ..model.trajectory import Step, flatten_steps
from .matching import find_unordered_matching
from .step_comparison import matches_step

_MAX_CANDIDATES = 20


def select_closest_steps(
    steps: Sequence[Step], calls: Sequence[ToolCall], *, keeps_optional: bool
) -> list[Step]:
    """Return one of the trajectories that `steps` allow, with no `any_of` and no optional step."""
    fixed_steps = [step for step in steps if step.name and not step.optional]
    used_indexes = set(find_unordered_matching(fixed_steps, calls).values())
    free_calls = [call for index, call in enumerate(calls) if index not in used_indexes]
    return _StepSelector(free_calls, keeps_optional).select_steps(steps, is_top_level=True)


class _StepSelector:
    def __init__(self, free_calls: Sequence[ToolCall], keeps_optional: bool) -> None:
        self._keeps_optional = keeps_optional
        self._free_calls_by_name: defaultdict[str | None, list[ToolCall]] = defaultdict(list)
        for call in free_calls:
            self._free_calls_by_name[call.name].append(call)

    def select_steps(self, steps: Sequence[Step], *, is_top_level: bool = False) -> list[Step]:
        selected_steps: list[Step] = []
        for step in steps:
            if step.optional and not (self._keeps_optional and self._score_steps([step])):
                continue
            if step.any_of:
                selected_steps += self.select_steps(max(step.any_of, key=self._score_steps))
            elif step.any_order:
                if members := self.select_steps(step.any_order):
                    selected_steps.append(Step.model_construct(any_order=members))
            else:
                selected_steps.append(step.replace(optional=False))
                if step.optional or not is_top_level:
                    self._remove_free_call(step)
        return selected_steps

    def _score_steps(self, steps: Sequence[Step]) -> float:
        """Return the mean rating of `steps`: 2 if a free call matches, 1 if one has the name, else 0."""
        ratings = [
            bool(self._free_calls_by_name[step.name]) + (self._find_call_index(step) is not None)
            for step in flatten_steps(steps)
        ]
        return sum(ratings) / len(ratings)

    def _find_call_index(self, step: Step) -> int | None:
        candidates = islice(self._free_calls_by_name[step.name], _MAX_CANDIDATES)
        return next((index for index, call in enumerate(candidates) if matches_step(step, call)), None)

    def _remove_free_call(self, step: Step) -> None:
        if free_calls := self._free_calls_by_name[step.name]:
            del free_calls[self._find_call_index(step) or 0]
