"""Statistics for the agreement between a judge's outcomes and the labels."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

lazy import numpy

from ..model.gate import Direction
from ..model.run import Interval

_POSTERIOR_SAMPLE_COUNT = 20_000


class ConfusionMatrix(NamedTuple):
    """The number of outcomes for each combination of label and outcome."""

    true_passes: int
    false_passes: int
    false_fails: int
    true_fails: int

    @classmethod
    def from_outcomes(cls, outcomes: Iterable[tuple[bool, bool]]) -> Self:
        """Count `outcomes`, which are pairs of (should pass, did pass)."""
        counts = Counter(outcomes)
        return cls(counts[True, True], counts[False, True], counts[True, False], counts[False, False])

    @property
    def accuracy(self) -> float:
        return (self.true_passes + self.true_fails) / sum(self)

    @property
    def kappa(self) -> float:
        """Cohen's kappa. The labels must include both pass and fail."""
        return float(_compute_kappa(*self))

    @property
    def false_pass_rate(self) -> float:
        return self.false_passes / (self.false_passes + self.true_fails)

    @property
    def false_fail_rate(self) -> float:
        return self.false_fails / (self.false_fails + self.true_passes)


def _compute_kappa(true_passes: Any, false_passes: Any, false_fails: Any, true_fails: Any) -> Any:
    """Return Cohen's kappa. The arguments may be numbers or NumPy arrays."""
    judged_passes = true_passes + false_passes
    judged_fails = false_fails + true_fails
    labelled_passes = true_passes + false_fails
    labelled_fails = false_passes + true_fails
    chance_disagreement = judged_passes * labelled_fails + labelled_passes * judged_fails
    return 2 * (true_passes * true_fails - false_passes * false_fails) / chance_disagreement


def compute_kappa_interval(matrix: ConfusionMatrix, example_count: int) -> Interval:
    """Return the central 95% interval of kappa's posterior under Jeffreys' prior, by seeded sampling.

    Unlike a bootstrap or asymptotic interval, it has a nonzero width when ten examples all agree. Repeats of
    an example are not independent, so `matrix` is scaled to a total of `example_count`.
    """
    concentrations = numpy.array(matrix) * example_count / sum(matrix) + 0.5
    samples = numpy.random.default_rng(0).dirichlet(concentrations, _POSTERIOR_SAMPLE_COUNT)
    low, high = numpy.quantile(_compute_kappa(*samples.T), [0.025, 0.975])
    return min(float(low), matrix.kappa), max(float(high), matrix.kappa)


def find_best_threshold(
    scores: Sequence[tuple[bool, float]], direction: Direction, *, continuous: bool
) -> tuple[float, ConfusionMatrix]:
    """Return the strictest threshold that maximizes kappa, and its confusion matrix.

    `scores` are pairs of (should pass, score). If `continuous`, the threshold may be between two scores.
    """
    sign = 1 if direction == "higher" else -1
    ranked_scores = sorted(((sign * score, should_pass) for should_pass, score in scores), reverse=True)
    label_counts = Counter(should_pass for should_pass, _ in scores)
    pass_counts = Counter[bool]()
    thresholds = []
    matrices = []
    for score, group in itertools.groupby(ranked_scores, key=lambda pair: pair[0]):
        pass_counts.update(should_pass for _, should_pass in group)
        fail_counts = label_counts - pass_counts
        thresholds.append(score)
        matrices.append(
            ConfusionMatrix(pass_counts[True], pass_counts[False], fail_counts[True], fail_counts[False])
        )
    best_index = max(range(len(matrices)), key=lambda index: matrices[index].kappa)
    threshold = thresholds[best_index]
    if continuous and best_index + 1 < len(thresholds):
        threshold = _round_midpoint(thresholds[best_index + 1], threshold)
    # Adding 0.0 converts -0.0 to 0.0.
    return sign * threshold + 0.0, matrices[best_index]


def _round_midpoint(low: float, high: float) -> float:
    """Return a number in (`low`, `high`] with few digits, near the midpoint for a margin on both sides."""
    midpoint = (low + high) / 2
    min_digits = math.ceil(-math.log10(high - low)) if high - low > 1e-300 else 300
    for digits in (min_digits, min_digits + 1):
        rounded = round(midpoint, digits)
        if low < rounded <= high:
            return rounded
    return high
