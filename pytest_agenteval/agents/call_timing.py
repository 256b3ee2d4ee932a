"""Puts the calls of a live turn in one order of time, whichever sources reported them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..model.session import ToolCall, Turn
from ..model.timing import NEVER, Timing, complete_timings, rank_timings
from .tool_call_merging import match_calls


class TurnClock:
    """Converts the times of each source to the process clock, by the calls that were observed directly."""

    def __init__(self, captured_calls: list[ToolCall], framework_calls: Sequence[dict[str, Any]]) -> None:
        self._captured_calls = captured_calls
        self._unclaimed_captures = captured_calls
        self._unclaimed_starts = [ToolCall(**fields) for fields in framework_calls]
        self._timings_by_capture_id: dict[int, Timing] = {}
        self._last_time = 0

    def list_captured_calls(self) -> list[ToolCall]:
        """Return the `@tool` calls, each with the time at which a model requested it if one did."""
        timings = self._timings_by_capture_id
        return [
            call.replace(timing=timings[id(call)]) if id(call) in timings else call
            for call in self._captured_calls
        ]

    def convert_calls(self, calls: list[ToolCall], *, has_nested_calls: bool = False) -> list[ToolCall]:
        """Return the `calls` of one source with clock times.

        With `has_nested_calls`, a call whose end was not observed lasts until the source's next request.
        """
        captures, self._unclaimed_captures = match_calls(calls, self._unclaimed_captures)
        starts, self._unclaimed_starts = match_calls(calls, self._unclaimed_starts)
        observed = {index: call.timing for index, call in (starts | captures).items() if call.timing}
        timings: dict[int, Timing] = {}
        unfinished_indexes: list[int] = []
        for batch, earlier_indexes in _iter_batches(calls):
            start_times = [observed[index][0] for index in batch if index in observed]
            request_time = min(start_times, default=self._last_time + 1)
            for index in earlier_indexes:
                if index in unfinished_indexes:
                    unfinished_indexes.remove(index)
                    timings[index] = (timings[index][0], max(timings[index][1], request_time - 1))
            for index in batch:
                _, end_time = observed.get(index, (request_time, request_time))
                timings[index] = (request_time, end_time + 1 if index not in captures else end_time)
                self._last_time = max(
                    self._last_time, timings[index][1] if end_time < NEVER else request_time
                )
                if has_nested_calls and index in starts and index not in captures:
                    unfinished_indexes.append(index)
        for index in unfinished_indexes:
            timings[index] = (timings[index][0], NEVER)
        for index, capture in captures.items():
            self._timings_by_capture_id[id(capture)] = timings[index]
        return [call.replace(timing=timings[index]) for index, call in enumerate(calls)]


def _iter_batches(calls: Sequence[ToolCall]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the indexes of calls that were requested together, and of those that returned just before."""
    events = []
    for index, (request_time, result_time) in enumerate(complete_timings([call.timing for call in calls])):
        events += [(request_time, index, False), (result_time, index, True)]
    returned_indexes: list[int] = []
    for is_result, group in groupby(sorted(events), key=itemgetter(2)):
        indexes = [index for _, index, _ in group]
        if is_result:
            returned_indexes = indexes
        else:
            yield indexes, returned_indexes


def rank_turn_timings(turn: Turn) -> Turn:
    """Return `turn` with ranks in place of clock times, and with no times if its calls are sequential."""
    calls = turn.all_tool_calls
    if not any(call.timing for call in calls):
        return turn
    timings = rank_timings(complete_timings([call.timing for call in calls]))
    return turn.replace_all_tool_calls(
        [call.replace(timing=timing) for call, timing in zip(calls, timings, strict=True)]
    )
