"""A one-sided permutation test that shuffles trials between baseline and candidate within each case."""

import bisect
import functools
import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray

# Scores become integer points up to this, so that the distribution of their total is an exact convolution.
_MAX_POINTS = 48
# With more non-constant cases than this, the total is approximately normal.
_MAX_EXACT_STRATA = 300
# With fewer trials on both sides together, a case's pass rate is too uncertain to serve as its weight.
_MIN_TRIALS_FOR_WEIGHT = 6

type Scores = Sequence[float]


class _Stratum(NamedTuple):
    """One case: the points of all its trials, of which the candidate draws `draw_count`."""

    points: tuple[int, ...]
    draw_count: int
    cap: int | None
    """The most that the candidate's points can count for."""


def is_constant(baseline: Scores, candidate: Scores) -> bool:
    return len({*baseline, *candidate}) <= 1


def compute_p_value(
    cases: Iterable[tuple[Scores, Scores]],
    *,
    bounded: bool,
    capped_cases: Iterable[tuple[Scores, Scores]] = (),
) -> float:
    """Return the probability of a candidate this low if nothing changed. Higher scores are better.

    Each case is its baseline scores and its candidate scores. `bounded` scores run from 0 to 1; others are
    compared by rank, so that one outlier decides nothing. In `capped_cases` an improvement counts as no
    change. The cap applies to every shuffle too, so the test stays exact.
    """
    observed_total = 0
    strata = []
    for group, is_capped in ((cases, False), (capped_cases, True)):
        for baseline, candidate in group:
            if not candidate or is_constant(baseline, candidate):
                continue
            convert_to_points = _compute_weighted_points if bounded else _compute_rank_points
            points = convert_to_points([*baseline, *candidate])
            candidate_total = sum(points[len(baseline) :])
            cap = math.ceil(sum(points) * len(candidate) / len(points)) if is_capped else None
            observed_total += candidate_total if cap is None else min(candidate_total, cap)
            strata.append(_Stratum(tuple(sorted(points)), len(candidate), cap))
    if not strata:
        return 1.0
    if len(strata) > _MAX_EXACT_STRATA:
        return _estimate_p_value(strata, observed_total)
    distribution = np.ones(1)
    # A fixed order makes the floating-point result independent of the order of the cases.
    for stratum in sorted(strata, key=repr):
        distribution = np.convolve(distribution, _compute_sum_distribution(stratum))
    return min(1.0, float(distribution[: observed_total + 1].sum()))


def _compute_weighted_points(scores: Scores) -> list[int]:
    """Convert scores to points, with more weight for a case that mostly passes.

    A new fault shows most clearly in such cases. The weight depends only on the pooled trials, which no
    shuffle changes, so the test stays exact.
    """
    reliability = math.fsum(scores) / len(scores) if len(scores) >= _MIN_TRIALS_FOR_WEIGHT else 0.5
    weight = _MAX_POINTS * 0.2 / (1.2 - reliability)
    min_score = min(scores)
    points = [round((score - min_score) * weight) for score in scores]
    # A small but consistent change must not be rounded to zero.
    return points if any(points) else [int(score > min_score) for score in scores]


def _compute_rank_points(scores: Scores) -> list[int]:
    """Convert scores to twice their mid-ranks, which are integers."""
    ordered = sorted(scores)
    return [bisect.bisect_left(ordered, score) + bisect.bisect_right(ordered, score) for score in scores]


@functools.lru_cache(maxsize=4096)
def _compute_sum_distribution(stratum: _Stratum) -> NDArray[np.float64]:
    """Return the probability of each total of the stratum's points, drawn without replacement."""
    points, draw_count, cap = stratum
    size = sum(points[-draw_count:]) + 1
    subset_counts = np.zeros((draw_count + 1, size))
    subset_counts[0, 0] = 1
    for point in points:
        subset_counts[1:, point:] += subset_counts[:-1, : size - point].copy()
    distribution = np.asarray(subset_counts[draw_count] / subset_counts[draw_count].sum())
    if cap is None:
        return distribution
    return np.append(distribution[:cap], distribution[cap:].sum())


@functools.lru_cache(maxsize=4096)
def _compute_moments(stratum: _Stratum) -> tuple[float, float]:
    """Return the mean and variance of the stratum's total."""
    distribution = _compute_sum_distribution(stratum)
    totals = np.arange(len(distribution))
    mean = float(distribution @ totals)
    return mean, float(distribution @ (totals - mean) ** 2)


def _estimate_p_value(strata: Sequence[_Stratum], observed_total: int) -> float:
    """Return the p-value by a normal approximation with a continuity correction."""
    means, variances = zip(*map(_compute_moments, strata), strict=True)
    return NormalDist(math.fsum(means), math.sqrt(math.fsum(variances))).cdf(observed_total + 0.5)
