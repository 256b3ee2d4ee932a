"""The baseline gate's statistical rule: alpha allocation, stopping rules and the confirmation of cases.

One false-alarm budget covers every dimension, round and case, by the union bound. The rule has no state
and draws no random numbers, so the same scores always give the same result.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from ..model.gate import is_at_least
from .permutation import compute_p_value, is_constant

ALPHA = 0.05
MAX_ROUNDS = 5
MAX_CONFIRMING_TRIALS = 40
MIN_BASELINE_PASS_RATE = 0.8
"""A case with a lower pass rate in the baseline is not tested individually."""
_CASE_ALPHA_FRACTION = 0.2
_EARLY_ROUND_ALPHA_FRACTION = 0.025
# The test stops without a regression once its p-value exceeds the entry for its round.
_FUTILITY_P_VALUES = (0.3, 0.22, 0.14, 0.08)


class Observation(NamedTuple):
    """One trial on one dimension."""

    score: float
    """Higher is better."""
    passed: bool


@dataclass(frozen=True, slots=True)
class Pair:
    """One case's observations on one dimension."""

    case: str
    baseline: Sequence[Observation]
    candidate: Sequence[Observation | None]
    """By trial. None where the dimension did not apply."""
    initial_count: int
    """The number of candidate trials in the initial round."""
    is_extendable: bool
    """Whether the suite-wide test can request additional trials."""
    is_confirmable: bool
    """Whether additional trials can confirm that this case broke."""
    is_edited: bool = False

    def count_trials(self, round_number: int) -> int:
        """Return the number of candidate trials that the suite-wide test reads in that round."""
        return max(self.initial_count, round_number) if self.is_extendable else self.initial_count

    def get_scores(self, round_number: int) -> tuple[list[float], list[float]]:
        """Return the baseline scores, and the candidate scores that count in that round."""
        candidate = self.candidate[: self.count_trials(round_number)]
        return (
            [observation.score for observation in self.baseline],
            [observation.score for observation in candidate if observation],
        )


@dataclass(frozen=True, slots=True)
class Series:
    """One dimension's paired cases."""

    pairs: Sequence[Pair]
    bounded: bool = True
    tolerance: float = 0
    """On the scale of the scores."""


class AlphaLevels(NamedTuple):
    dimension: float
    """The significance level of one dimension's suite-wide test, over all its rounds."""
    case: float
    """The significance level of one case on one dimension."""


@dataclass(slots=True)
class SequentialResult:
    round_number: int = 1
    p_value: float = 1
    final_alpha: float = ALPHA
    """The significance level of the last round."""
    suite_dropped: bool = False
    is_undecided: bool = False
    """Whether a drop was neither confirmed nor dismissed by the last round."""
    broken: list[str] = field(default_factory=list)
    unconfirmed: list[str] = field(default_factory=list)
    unprotected: list[str] = field(default_factory=list)
    required_counts: dict[str, int] = field(default_factory=dict)
    """The number of trials that each of these cases must reach before the result is final."""

    @property
    def regressed(self) -> bool:
        return self.suite_dropped or bool(self.broken)


def allocate_alpha(dimensions: Sequence[Series], min_pair_count: int = 1) -> AlphaLevels:
    """Divide `ALPHA` among the dimensions and their cases, of which there are at least `min_pair_count`."""
    pairs = [pair for series in dimensions for pair in series.pairs]
    case_alpha = ALPHA * _CASE_ALPHA_FRACTION / max(len(pairs), min_pair_count, 1)
    suite_alpha = ALPHA
    if any(_can_confirm_break(pair, case_alpha) for pair in pairs):
        suite_alpha *= 1 - _CASE_ALPHA_FRACTION
    # A dimension whose trials all have the same score cannot raise an alarm, so it needs no budget.
    varying_count = sum(
        any(not is_constant(*pair.get_scores(1)) for pair in series.pairs) for series in dimensions
    )
    return AlphaLevels(suite_alpha / max(varying_count, 1), case_alpha)


def run_sequential_test(series: Series, levels: AlphaLevels) -> SequentialResult:
    """Test one dimension for a suite-wide drop, and then for broken cases."""
    result = _test_suite(series, levels.dimension)
    if not result.required_counts:
        find_broken_cases(series, levels.case, result)
    return result


def _test_suite(series: Series, alpha: float) -> SequentialResult:
    """Test for a suite-wide drop round by round, until there is a decision or trials are missing."""
    first_round = min((pair.initial_count for pair in series.pairs if pair.is_extendable), default=MAX_ROUNDS)
    early_rounds = range(max(first_round, 1), MAX_ROUNDS)
    result = SequentialResult(final_alpha=alpha * (1 - _EARLY_ROUND_ALPHA_FRACTION * len(early_rounds)))
    for round_number in (*early_rounds, MAX_ROUNDS):
        result.required_counts = {
            pair.case: pair.count_trials(round_number)
            for pair in series.pairs
            if len(pair.candidate) < pair.count_trials(round_number)
        }
        if result.required_counts:
            break
        result.round_number = round_number
        result.p_value = _compute_series_p_value(series, round_number)
        drop = _compute_mean_drop(series, round_number)
        exceeds_tolerance = drop > series.tolerance + 1e-9
        if round_number == MAX_ROUNDS:
            result.suite_dropped = exceeds_tolerance and result.p_value <= result.final_alpha
            was_in_doubt = bool(early_rounds) or result.p_value <= _FUTILITY_P_VALUES[-1]
            result.is_undecided = exceeds_tolerance and was_in_doubt and not result.suite_dropped
            break
        result.suite_dropped = exceeds_tolerance and result.p_value <= alpha * _EARLY_ROUND_ALPHA_FRACTION
        is_well_within_tolerance = series.tolerance > 0 and drop <= series.tolerance / 2
        is_futile = result.p_value > _FUTILITY_P_VALUES[round_number - 1]
        if result.suite_dropped or is_well_within_tolerance or is_futile:
            break
    return result


def _compute_series_p_value(series: Series, round_number: int) -> float:
    """Return the p-value of a drop in that round. Improvements in edited cases count as no change."""
    unedited = [pair.get_scores(round_number) for pair in series.pairs if not pair.is_edited]
    edited = [pair.get_scores(round_number) for pair in series.pairs if pair.is_edited]
    p_value = compute_p_value(unedited, bounded=series.bounded)
    if not edited:
        return p_value
    # Even a capped improvement widens the null distribution, so the unedited cases also decide alone.
    return min(p_value, compute_p_value(unedited, bounded=series.bounded, capped_cases=edited))


def _compute_mean_drop(series: Series, round_number: int) -> float:
    """Return the mean over cases of baseline minus candidate, without improvements in edited cases."""
    drops = []
    for pair in series.pairs:
        baseline, candidate = pair.get_scores(round_number)
        if candidate:
            drop = fmean(baseline) - fmean(candidate)
            drops.append(max(drop, 0) if pair.is_edited else drop)
    return math.fsum(drops) / max(len(drops), 1)


def find_broken_cases(series: Series, alpha: float, result: SequentialResult) -> None:
    """Add to `result` the reliable cases that now fail: as broken, as unconfirmed, or as needing trials.

    Such a case runs until it passes once, or has failed too often for chance at level `alpha`.
    """
    for pair in series.pairs:
        pass_count = sum(observation.passed for observation in pair.baseline)
        required_count = count_failures_to_confirm(pass_count, len(pair.baseline), alpha)
        if pass_count and required_count is None and (pass_count < len(pair.baseline) or pair.is_confirmable):
            result.unprotected.append(pair.case)
        candidate = [observation for observation in pair.candidate if observation]
        has_passed = any(observation.passed for observation in candidate[:required_count])
        if not candidate or has_passed or not is_reliable(pass_count, len(pair.baseline)):
            continue
        if required_count and len(candidate) >= required_count:
            result.broken.append(pair.case)
        elif not result.suite_dropped:
            result.unconfirmed.append(pair.case)
            if required_count and pair.is_confirmable and len(pair.candidate) < required_count:
                result.required_counts[pair.case] = choose_next_count(len(pair.candidate), required_count)


def is_reliable(pass_count: int, trial_count: int) -> bool:
    """Return whether a case with this baseline is tested individually."""
    return pass_count > 0 and is_at_least(pass_count, MIN_BASELINE_PASS_RATE * trial_count)


def choose_next_count(trial_count: int, max_count: int) -> int:
    """Return the trial count after the next round. Rounds start small, because most cases pass at once."""
    if trial_count < 4:
        return min(max_count, 2 if trial_count == 1 else 4)
    return min(max_count, 3 * trial_count)


def _can_confirm_break(pair: Pair, alpha: float) -> bool:
    """Return whether some scores would make the case broken."""
    required_count = count_failures_to_confirm(len(pair.baseline), len(pair.baseline), alpha)
    return required_count is not None and (pair.is_confirmable or pair.initial_count >= required_count)


@functools.cache
def count_failures_to_confirm(pass_count: int, trial_count: int, alpha: float) -> int | None:
    """Return how many consecutive failures are significant after this baseline, at any true pass rate.

    The result is None for an unreliable baseline, or if it would exceed `MAX_CONFIRMING_TRIALS`.
    """
    if not is_reliable(pass_count, trial_count):
        return None
    reliable_outcome_count = sum(is_reliable(count, trial_count) for count in range(trial_count + 1))
    for new_failure_count in range(1, MAX_CONFIRMING_TRIALS + 1):
        failure_count = trial_count - pass_count + new_failure_count
        likeliest_rate = pass_count / (pass_count + failure_count)
        likelihood = likeliest_rate**pass_count * (1 - likeliest_rate) ** failure_count
        if math.comb(trial_count, pass_count) * likelihood <= alpha / reliable_outcome_count:
            return new_failure_count
    return None
