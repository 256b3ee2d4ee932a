"""Estimating the smallest drop that a suite can detect."""

import math
from collections import Counter
from statistics import NormalDist

lazy import numpy as np

from .sequential_test import MAX_ROUNDS, Pair, Series

POWER = 0.8


def estimate_detectable_drop(series: Series, alpha: float) -> float | None:
    """Return the drop in the mean that a test at level `alpha` detects with 80% power, or None if none is."""
    # Pass-or-fail cases have only a few distinct rows, however large the suite is.
    row_counts = Counter(map(_summarize_pair, series.pairs))
    log_shuffle_count = math.fsum(
        count * math.log(math.comb(old + new, new)) for (*_, old, new), count in row_counts.items()
    )
    if log_shuffle_count < -math.log(alpha):
        return None  # even the most extreme outcome would not be significant
    means, variances, baseline_counts, candidate_counts = np.array(list(row_counts)).T
    weights = np.array(list(row_counts.values()))
    total_counts = baseline_counts + candidate_counts
    variance_factors = weights * (1 / baseline_counts + 1 / candidate_counts)
    required_z = NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(POWER)
    if not series.bounded:
        standard_error = math.sqrt(variances @ variance_factors)
        return max(series.tolerance, required_z * standard_error / len(series.pairs))
    # The drop is modeled as a new fault that gives a fraction of all trials the worst score.
    fractions = np.geomspace(0.0005, 1, 120)[:, np.newaxis]
    candidate_variances = (1 - fractions) * (variances + fractions * means**2)
    within = (baseline_counts * variances + candidate_counts * candidate_variances) / total_counts
    between = (
        baseline_counts * candidate_counts / (total_counts * (total_counts - 1)) * (fractions * means) ** 2
    )
    total_drops = fractions[:, 0] * (means @ weights)
    detectable_drops = total_drops[total_drops > required_z * np.sqrt((within + between) @ variance_factors)]
    if detectable_drops.size:
        return max(series.tolerance, float(detectable_drops[0]) / len(series.pairs))
    return float(means @ weights) / len(series.pairs) or None


def _summarize_pair(pair: Pair) -> tuple[float, float, int, int]:
    """Return the baseline mean, the variance, and the trial counts of both sides in the last round."""
    baseline, candidate = pair.get_scores(1)
    # With a single baseline trial, the candidate's trials are the only other evidence of the variance.
    sample = baseline if len(baseline) > 1 else [*baseline, *candidate]
    sample_mean = math.fsum(sample) / len(sample)
    variance = math.fsum((score - sample_mean) ** 2 for score in sample) / max(len(sample) - 1, 1)
    return math.fsum(baseline) / len(baseline), variance, len(baseline), pair.count_trials(MAX_ROUNDS)
