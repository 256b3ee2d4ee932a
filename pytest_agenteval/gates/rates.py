"""Pass rates and intervals over repeated trials. A case is given as (total score, trial count)."""

import math
from collections import Counter
from collections.abc import Sequence

from ..model.run import Interval

_Z_95 = 1.959964
_MAX_K = 10


def _compute_cluster_variance(cases: Sequence[tuple[float, int]], mean: float, trial_count: int) -> float:
    """Return the variance of `mean`, with each case's trials as one cluster."""
    squared_residuals = sum((total - mean * count) ** 2 for total, count in cases)
    return squared_residuals / trial_count**2 * len(cases) / (len(cases) - 1)


def compute_rate_interval(cases: Sequence[tuple[float, int]]) -> Interval:
    """Return Wilson's 95% interval at the effective sample size, since a case's trials are correlated."""
    trial_count = sum(count for _, count in cases)
    rate = sum(pass_count for pass_count, _ in cases) / trial_count
    size = float(len(cases))
    if len(cases) > 1 and 0 < rate < 1:
        variance = _compute_cluster_variance(cases, rate, trial_count)
        size = min(trial_count, max(size, rate * (1 - rate) / variance)) if variance else trial_count
    denominator = 1 + _Z_95**2 / size
    center = (rate + _Z_95**2 / (2 * size)) / denominator
    margin = _Z_95 * math.sqrt(rate * (1 - rate) / size + _Z_95**2 / (4 * size**2)) / denominator
    return max(0, min(rate, center - margin)), min(1, max(rate, center + margin))


def compute_mean_interval(cases: Sequence[tuple[float, int]]) -> Interval | None:
    """Return the normal 95% interval of the mean score with cases as clusters, or None for one case."""
    if len(cases) < 2:
        return None
    trial_count = sum(count for _, count in cases)
    mean = sum(total for total, _ in cases) / trial_count
    margin = _Z_95 * math.sqrt(_compute_cluster_variance(cases, mean, trial_count))
    return mean - margin, mean + margin


def compute_pass_hat_k(cases: Sequence[tuple[int, int]]) -> dict[int, float]:
    """Return the probability that k trials of a case all pass, for each k that every case has trials for."""
    frequencies = Counter(cases)
    max_k = min(_MAX_K, *(trial_count for _, trial_count in frequencies))
    probabilities = {}
    for k in range(1, max_k + 1):
        total = sum(
            frequency * math.comb(pass_count, k) / math.comb(trial_count, k)
            for (pass_count, trial_count), frequency in frequencies.items()
        )
        probabilities[k] = total / len(cases)
    return probabilities


def compute_pass_at_k(cases: Sequence[tuple[int, int]]) -> dict[int, float]:
    """Return the probability that at least one of k trials of a case passes."""
    failures = [(trial_count - pass_count, trial_count) for pass_count, trial_count in cases]
    return {k: 1 - probability for k, probability in compute_pass_hat_k(failures).items()}
