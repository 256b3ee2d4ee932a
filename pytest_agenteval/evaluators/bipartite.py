"""A maximum matching between expected calls and actual calls, regardless of their order."""

import json
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..model.session import ToolCall
from ..model.trajectory import Step
from .step_comparison import matches_step
from .step_index import StepIndex

type Slot = Sequence[Step]
"""One expected call, which may match any of these single-call steps."""
type Matching = dict[int, int]
"""Maps the index of a slot to the index of its call."""


class _Move(NamedTuple):
    """An edge of an augmenting path: a call, and the bucket that it leaves (None for a new call)."""

    call_index: int
    source_bucket: int | None


class BipartiteMatcher:
    """Maintains a maximum matching between slots and calls as calls are added.

    Identical slots share a bucket, whose capacity is their count. A call is compared only with the buckets
    that `StepIndex` returns, so a long session takes approximately linear time.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        indexes_by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, slot in enumerate(slots):
            indexes_by_key[tuple(map(build_step_key, slot))].append(index)
        self._slot_indexes_by_bucket = list(indexes_by_key.values())
        self._call_indexes_by_bucket: list[set[int]] = [set() for _ in indexes_by_key]
        self._bucket_steps = [
            (bucket, step)
            for bucket, indexes in enumerate(self._slot_indexes_by_bucket)
            for step in slots[indexes[0]]
        ]
        self._step_index = StepIndex([step for _, step in self._bucket_steps])
        self._calls: dict[int, ToolCall] = {}
        self._matching_buckets_cache: dict[int, list[int]] = {}
        self._exhausted_buckets: set[int] = set()
        """Full buckets from which no augmenting path exists. Adding calls cannot create one."""
        self._unmatched_slot_count = len(slots)

    @property
    def is_complete(self) -> bool:
        """Whether every slot has a call."""
        return self._unmatched_slot_count == 0

    def get_matching(self) -> Matching:
        """Return the current matching. Identical slots receive their calls in ascending order."""
        matching: Matching = {}
        buckets = zip(self._slot_indexes_by_bucket, self._call_indexes_by_bucket, strict=True)
        for slot_indexes, call_indexes in buckets:
            matching.update(zip(slot_indexes, sorted(call_indexes), strict=False))
        return matching

    def add_call(self, call_index: int, call: ToolCall) -> bool:
        """Add `call` to the matching, reassigning earlier calls where necessary. Return whether it fits."""
        self._calls[call_index] = call
        for bucket, step in self._iter_candidates(call):
            if self._has_capacity(bucket) and matches_step(step, call):
                self._apply_path(bucket, {bucket: _Move(call_index, None)})
                return True
        return self._search_augmenting_path(call_index)

    def _iter_candidates(self, call: ToolCall) -> Iterator[tuple[int, Step]]:
        return map(self._bucket_steps.__getitem__, self._step_index.iter_candidates(call))

    def _search_augmenting_path(self, call_index: int) -> bool:
        """Search breadth-first for reassignments that free a bucket for the call, and apply them."""
        move_by_bucket: dict[int, _Move] = {}
        full_buckets: deque[int] = deque()
        for move in self._iter_moves(call_index, full_buckets):
            for bucket in self._find_matching_buckets(move.call_index):
                if bucket in move_by_bucket or bucket in self._exhausted_buckets:
                    continue
                move_by_bucket[bucket] = move
                if self._has_capacity(bucket):
                    self._apply_path(bucket, move_by_bucket)
                    return True
                full_buckets.append(bucket)
        self._exhausted_buckets.update(move_by_bucket)
        return False

    def _has_capacity(self, bucket: int) -> bool:
        """Return whether `bucket` has fewer calls than slots."""
        return len(self._call_indexes_by_bucket[bucket]) < len(self._slot_indexes_by_bucket[bucket])

    def _find_matching_buckets(self, call_index: int) -> list[int]:
        """Return the buckets with a step that matches the call at `call_index`."""
        if call_index not in self._matching_buckets_cache:
            call = self._calls[call_index]
            self._matching_buckets_cache[call_index] = [
                bucket for bucket, step in self._iter_candidates(call) if matches_step(step, call)
            ]
        return self._matching_buckets_cache[call_index]

    def _iter_moves(self, new_call_index: int, full_buckets: deque[int]) -> Iterator[_Move]:
        """Yield a move for the new call, then for each call in `full_buckets`, which the caller extends."""
        yield _Move(new_call_index, None)
        while full_buckets:
            bucket = full_buckets.popleft()
            for call_index in self._call_indexes_by_bucket[bucket]:
                yield _Move(call_index, bucket)

    def _apply_path(self, free_bucket: int, move_by_bucket: Mapping[int, _Move]) -> None:
        """Apply the moves of the augmenting path that ends at `free_bucket`, from last to first."""
        self._unmatched_slot_count -= 1
        bucket: int | None = free_bucket
        while bucket is not None:
            move = move_by_bucket[bucket]
            self._call_indexes_by_bucket[bucket].add(move.call_index)
            if move.source_bucket is not None:
                self._call_indexes_by_bucket[move.source_bucket].remove(move.call_index)
            bucket = move.source_bucket


def build_step_key(step: Step) -> Hashable:
    """Return a key that is equal only for steps that match the same calls."""
    try:
        return json.dumps(
            [step.name, step.state, step.arguments, step.arguments_include, step.result_includes]
        )
    except TypeError, ValueError:  # An argument is not JSON, and may define its own `__eq__`.
        return id(step)
