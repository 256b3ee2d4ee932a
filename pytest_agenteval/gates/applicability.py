"""Detecting baseline cases that no longer give a dimension anything to judge."""

from dataclasses import dataclass, field

from .pairing import Pairing
from .permutation import compute_p_value
from .sequential_test import (
    MAX_CONFIRMING_TRIALS,
    MAX_ROUNDS,
    Pair,
    choose_next_count,
    count_failures_to_confirm,
    is_reliable,
)

_SUITE_ALPHA = 0.001


@dataclass(slots=True)
class ApplicabilityResult:
    lost: list[str] = field(default_factory=list)
    """Cases that are unscored beyond chance."""
    unconfirmed: list[str] = field(default_factory=list)
    """Unscored cases to which the dimension often did not apply in the baseline either."""
    required_counts: dict[str, int] = field(default_factory=dict)


def check_applicability(pairing: Pairing, case_alpha: float) -> ApplicabilityResult:
    """Decide, for each paired case without a candidate score, whether that is noise.

    The case runs until it is scored once, or has gone unscored too often for chance at level `case_alpha`.
    Fewer trials suffice if the dimension applies significantly less often over the whole suite.
    """
    result = ApplicabilityResult()
    unscored_pairs = [pair for pair in pairing.pairs if not any(pair.candidate)]
    if not unscored_pairs:
        return result
    indicators = [_list_indicators(pair, pairing.baseline_trial_counts[pair.case]) for pair in pairing.pairs]
    is_suite_wide = compute_p_value(indicators, bounded=True) <= _SUITE_ALPHA
    for pair in unscored_pairs:
        baseline_counts = (len(pair.baseline), pairing.baseline_trial_counts[pair.case])
        was_reliable = is_reliable(*baseline_counts)
        required_count = MAX_ROUNDS
        if was_reliable and not is_suite_wide:
            required_count = count_failures_to_confirm(*baseline_counts, case_alpha) or MAX_CONFIRMING_TRIALS
        if pair.is_confirmable and len(pair.candidate) < required_count:
            result.required_counts[pair.case] = choose_next_count(len(pair.candidate), required_count)
            result.unconfirmed.append(pair.case)
        elif was_reliable or is_suite_wide:
            result.lost.append(pair.case)
        else:
            result.unconfirmed.append(pair.case)
    return result


def _list_indicators(pair: Pair, baseline_trial_count: int) -> tuple[list[float], list[float]]:
    """Return 1 for each scored trial and 0 for each other, in the baseline and in the initial round."""
    baseline = [float(index < len(pair.baseline)) for index in range(baseline_trial_count)]
    candidate = [float(observation is not None) for observation in pair.candidate[: pair.initial_count]]
    return baseline, candidate
