"""Match tool calls to expected steps. The result is exact: a complete matching is found if one exists."""

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from ..model.errors import CannotScore
from ..model.session import ToolCall
from ..model.trajectory import Step, find_retried_calls, flatten_steps, select_required_steps
from .bipartite import BipartiteMatcher, Matching, Slot, build_step_key
from .step_comparison import matches_step
from .step_index import StepIndex

_MAX_SEARCH_COST = 200_000
"""The total number of slots in the groups that one search may try to match."""
_MAX_DIRECT_COMPARISONS = 4
_INITIAL_WINDOW = 4


class _Group(NamedTuple):
    """Expected calls whose order is free."""

    required: list[Slot]
    optional: list[Slot]
    choices: list[list[list[Step]]]
    """The alternatives of each step that is a choice between several calls, and so is not a slot."""

    def add_steps(self, steps: Sequence[Step], *, keeps_optional: bool) -> _Group:
        """Return a copy that also has `steps`. Optional ones matter only where other calls are forbidden."""
        group = _Group(list(self.required), list(self.optional), list(self.choices))
        pending_steps = list(reversed(steps))
        while pending_steps:
            step = pending_steps.pop()
            if step.optional and not keeps_optional:
                continue
            if slot := _convert_to_slot(step):
                slots = group.optional if step.optional else group.required
                slots.append(slot)
            elif step.optional:
                group.choices.append([[], [step.replace(optional=False)]])
            elif step.any_order:
                pending_steps += reversed(step.any_order)
            else:
                group.choices.append(step.alternatives)
        return group


_EMPTY_GROUP = _Group([], [], [])


def _convert_to_slot(step: Step) -> Slot | None:
    """Return the steps of which one call has to match one, or None if `step` is not exactly one call."""
    if step.name:
        return [step]
    for first_step, *other_steps in step.alternatives:
        if other_steps or first_step.optional or first_step.name is None:
            return None
    return [alternative[0] for alternative in step.alternatives] or None


def _match_slots(slots: Sequence[Slot], calls: Sequence[ToolCall], indexes: range) -> Matching:
    """Add the `calls` at `indexes` until all `slots` are matched, and return the matching."""
    matcher = BipartiteMatcher(slots)
    for index in indexes:
        if matcher.is_complete:
            break
        matcher.add_call(index, calls[index])
    return matcher.get_matching()


def _find_slots_end(slots: Sequence[Slot], calls: Sequence[ToolCall], indexes: range) -> int | None:
    """Return the end of the shortest prefix of `indexes` that has a call for each slot, or None."""
    if len(slots) == 1:
        matching_ends = (
            index + 1 for index in indexes for step in slots[0] if matches_step(step, calls[index])
        )
        return next(matching_ends, None)
    matching = _match_slots(slots, calls, indexes)
    if len(matching) < len(slots):
        return None
    return max(matching.values(), default=indexes.start - 1) + 1


class _CallFinder:
    """Finds the calls that match a step, among many, and compares no pair twice."""

    def __init__(self, steps: Sequence[Step], calls: Sequence[ToolCall], indexes: range) -> None:
        self._calls = calls
        steps_by_key = {build_step_key(step): step for step in flatten_steps(steps)}
        self._untested_indexes: dict[Hashable, set[int]] = {key: set() for key in steps_by_key}
        self._matching_indexes: defaultdict[Hashable, set[int]] = defaultdict(set)
        candidate_sets = list(self._untested_indexes.values())
        step_index = StepIndex(list(steps_by_key.values()))
        for index in indexes:
            for candidate in step_index.iter_candidates(calls[index]):
                candidate_sets[candidate].add(index)

    def select_matching_indexes(self, step: Step, indexes: set[int]) -> set[int]:
        key = build_step_key(step)
        for index in indexes & self._untested_indexes[key]:
            self._untested_indexes[key].remove(index)
            if matches_step(step, self._calls[index]):
                self._matching_indexes[key].add(index)
        return indexes & self._matching_indexes[key]

    def has_matching_call(self, step: Step) -> bool:
        key = build_step_key(step)
        untested_indexes = self._untested_indexes[key]
        while untested_indexes and not self._matching_indexes[key]:
            self.select_matching_indexes(step, {next(iter(untested_indexes))})
        return bool(self._matching_indexes[key])


def _iter_feasible_groups(
    steps: Sequence[Step], calls: Sequence[ToolCall], indexes: range, *, keeps_optional: bool = False
) -> Iterator[tuple[_Group, int]]:
    """Yield each way to make the choices in `steps` whose required slots have calls, and its earliest end."""
    root_group = _EMPTY_GROUP.add_steps(steps, keeps_optional=keeps_optional)
    if root_group.choices:
        finder = _CallFinder(steps, calls, indexes)
        choices = [
            [
                option
                for option in options
                if all(map(finder.has_matching_call, select_required_steps(option)))
            ]
            for options in root_group.choices
        ]
        # A choice without any alternative ends the search, so it is made first.
        root_group = root_group._replace(choices=sorted(choices, key=len))
    pending_groups = [root_group]
    has_backtracked = False
    cost = 0
    while pending_groups:
        group = pending_groups.pop()
        # The first alternatives usually fit, so partial groups are tested only after a complete one was.
        if has_backtracked or not group.choices:
            has_backtracked = True
            cost += len(group.required) + 1
            if cost > _MAX_SEARCH_COST:
                raise CannotScore(
                    "`expected_trajectory` has too many combinations of `any_of` lists and optional groups "
                    "to try in any order. Use fewer, or match them in order."
                )
            end_index = _find_slots_end(group.required, calls, indexes)
            if end_index is None:
                continue
            if not group.choices:
                yield group, end_index
                continue
        alternatives, *other_choices = group.choices
        remainder = group._replace(choices=other_choices)
        for alternative in reversed(alternatives):
            pending_groups.append(remainder.add_steps(alternative, keeps_optional=keeps_optional))


def matches_any_order(steps: Sequence[Step], calls: Sequence[ToolCall]) -> bool:
    """Return whether a subset of `calls` matches `steps`. Empty `steps` require empty `calls`."""
    if not steps:
        return not calls
    return any(_iter_feasible_groups(steps, calls, range(len(calls))))


def matches_in_order(steps: Sequence[Step], calls: Sequence[ToolCall]) -> bool:
    """Return whether a subsequence of `calls` matches `steps`. Empty `steps` require empty `calls`."""
    if not steps:
        return not calls
    return _find_earliest_end(steps, calls, range(len(calls))) is not None


def _find_earliest_end(steps: Sequence[Step], calls: Sequence[ToolCall], indexes: range) -> int | None:
    """Return the end of the shortest prefix of `indexes` whose calls contain `steps` in order, or None."""
    # Greedy matching is optimal: the earliest match leaves the most calls for the later steps.
    for step in steps:
        if step.optional:
            continue
        if slot := _convert_to_slot(step):
            end_index = _find_slots_end([slot], calls, indexes)
        elif step.any_order:
            end_index = min((end for _, end in _iter_feasible_groups([step], calls, indexes)), default=None)
        else:
            end_index = _find_earliest_alternative_end(step, calls, indexes)
        if end_index is None:
            return None
        indexes = range(end_index, indexes.stop)
    return indexes.start


def _find_earliest_alternative_end(step: Step, calls: Sequence[ToolCall], indexes: range) -> int | None:
    # The window doubles, so that an alternative without calls does not scan the rest of the session.
    window_size = _INITIAL_WINDOW
    while True:
        window = indexes[:window_size]
        ends = (_find_earliest_end(alternative, calls, window) for alternative in step.alternatives)
        end_index = min((end for end in ends if end is not None), default=None)
        if end_index is not None or window_size >= len(indexes):
            return end_index
        window_size *= 2


def matches_exact_order(steps: Sequence[Step], calls: Sequence[ToolCall]) -> bool:
    """Return whether `calls` match `steps` in order, with no extra call but failures that were retried."""
    matcher = _ExactMatcher(steps, calls)
    return len(calls) in matcher.find_ends(steps, matcher.skip_retried_calls({0}))


class _ExactMatcher:
    """Tracks every call index at which the steps so far can end."""

    def __init__(self, steps: Sequence[Step], calls: Sequence[ToolCall]) -> None:
        self._steps = steps
        self._calls = calls
        self._retried_indexes = frozenset(find_retried_calls(calls))

    @functools.cached_property
    def _finder(self) -> _CallFinder:
        return _CallFinder(self._steps, self._calls, range(len(self._calls)))

    def find_ends(self, steps: Sequence[Step], start_indexes: set[int]) -> set[int]:
        """Return each `end` for which `calls[start:end]` matches `steps` for one of `start_indexes`."""
        for step in steps:
            end_indexes: set[int] = set()
            if step.name:
                end_indexes.update(index + 1 for index in self._select_matching_indexes(step, start_indexes))
            elif step.any_order:
                for start_index in start_indexes:
                    end_indexes.update(self._iter_group_ends(step.any_order, start_index))
            for alternative in step.alternatives:
                end_indexes |= self.find_ends(alternative, start_indexes)
            if step.optional:
                end_indexes |= start_indexes
            start_indexes = self.skip_retried_calls(end_indexes)
        return start_indexes

    def skip_retried_calls(self, indexes: set[int]) -> set[int]:
        """Add to `indexes` those that are reached by skipping retried calls, and return the set."""
        for index in indexes & self._retried_indexes:
            next_index = index + 1
            while next_index - 1 in self._retried_indexes and next_index not in indexes:
                indexes.add(next_index)
                next_index += 1
        return indexes

    def _select_matching_indexes(self, step: Step, indexes: set[int]) -> Collection[int]:
        if len(indexes) > _MAX_DIRECT_COMPARISONS:
            return self._finder.select_matching_indexes(step, indexes)
        return [index for index in indexes - {len(self._calls)} if matches_step(step, self._calls[index])]

    def _iter_group_ends(self, steps: Sequence[Step], start_index: int) -> Iterator[int]:
        """Yield each `end` for which `calls[start_index:end]` are the calls of `steps` and retried ones."""
        # No matching reaches beyond the calls that all alternatives together would cover.
        all_slots = [[step] for step in flatten_steps(steps)]
        stop_index = self._find_covered_end(all_slots, range(start_index, len(self._calls)))
        indexes = range(start_index, stop_index)
        for group, min_end in _iter_feasible_groups(steps, self._calls, indexes, keeps_optional=True):
            # If one matching covers the required slots and another covers the calls, then a single matching
            # covers both (the Mendelsohn-Dulmage theorem).
            max_end = self._find_covered_end([*group.required, *group.optional], indexes)
            yield from range(min_end, max_end + 1)

    def _find_covered_end(self, slots: Sequence[Slot], indexes: range) -> int:
        """Return the end of the longest prefix of `indexes` in which each call has a slot or was retried."""
        matcher = BipartiteMatcher(slots)
        for index in indexes:
            if index not in self._retried_indexes and not matcher.add_call(index, self._calls[index]):
                return index
        return indexes.stop


def find_unordered_matching(steps: Sequence[Step], calls: Sequence[ToolCall]) -> Matching:
    """Return a maximum matching of the single-call `steps` to `calls`, ignoring order."""
    return _match_slots([[step] for step in steps], calls, range(len(calls)))


def find_ordered_matching(steps: Sequence[Step], calls: Sequence[ToolCall]) -> Matching:
    """Match `steps`, which have no choices, to `calls` in order, up to the first step without a call."""
    matching: Matching = {}
    start_index = 0
    for step in steps:
        offset = len(matching)
        slots = [[member] for member in flatten_steps([step])]
        group_matching = _match_slots(slots, calls, range(start_index, len(calls)))
        for member_index, call_index in group_matching.items():
            matching[offset + member_index] = call_index
        if len(group_matching) < len(slots):
            break
        start_index = max(group_matching.values()) + 1
    return matching
