"""The order in which the tool calls of a turn were requested and returned their results."""

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

type Timing = tuple[int, int]
"""The times of a call's request and of its result. Only their order within a turn has a meaning."""

NEVER = sys.maxsize
"""The time of a result that has not arrived."""


def rank_timings(intervals: Sequence[tuple[Any, Any]]) -> Sequence[Timing | None]:
    """Replace each time by its rank, or each interval by None if they follow one another in list order."""
    if all(previous[1] <= following[0] for previous, following in pairwise(intervals)):
        return [None] * len(intervals)
    # Equal times are ranked in list order.
    times = [time for interval in intervals for time in interval]
    ranks = [0] * len(times)
    for rank, index in enumerate(sorted(range(len(times)), key=times.__getitem__)):
        ranks[index] = rank
    return list(zip(ranks[::2], ranks[1::2], strict=True))


def complete_timings(timings: Sequence[Timing | None]) -> list[Timing]:
    """Return `timings`, with each None replaced by an interval that follows all the intervals before it."""
    completed = []
    last_time = -1
    for timing in timings:
        interval = timing or (last_time + 1, last_time + 2)
        completed.append(interval)
        last_time = max(last_time, interval[1])
    return completed
