"""The figures of one dimension's comparison: both levels, their intervals, and each case's change."""

import dataclasses
from collections.abc import Sequence
from statistics import fmean

from ..model.run import CaseChange, Comparison, Interval
from . import rates
from .measure import Measure
from .pairing import Pairing
from .permutation import compute_p_value
from .power import estimate_detectable_drop
from .sequential_test import ALPHA, Pair, SequentialResult

_MIN_CHANGE = 1e-9


def build_comparison(pairing: Pairing, result: SequentialResult) -> Comparison:
    """Return the comparison for a dimension whose sequential test gave `result`."""
    measure = pairing.measure
    comparison = Comparison(
        outcome="regressed" if result.regressed else "unchanged",
        measure=measure.kind,
        new=list(pairing.new_cases),
        edited=[pair.case for pair in pairing.pairs if pair.is_edited],
        broken=result.broken,
        unconfirmed=result.unconfirmed,
        unprotected=result.unprotected,
    )
    pairs = [pair for pair in pairing.pairs if pair.get_scores(result.round_number)[1]]
    if not pairs:
        return comparison
    baseline_scores, candidate_scores = zip(
        *(pair.get_scores(result.round_number) for pair in pairs), strict=True
    )
    baseline, baseline_interval = _compute_level(baseline_scores, measure)
    candidate, candidate_interval = _compute_level(candidate_scores, measure)
    worse, better = _list_case_changes(pairs, result, measure)
    series = dataclasses.replace(pairing.series, pairs=pairs)
    detectable_drop = estimate_detectable_drop(series, result.final_alpha)
    is_improved = not (result.regressed or result.is_undecided) and _is_improved(pairs, result, measure)
    return comparison.replace(
        outcome="improved" if is_improved else comparison.outcome,
        paired=len(pairs),
        baseline=baseline,
        candidate=candidate,
        baseline_interval=baseline_interval,
        candidate_interval=candidate_interval,
        p_value=result.p_value,
        detectable_drop=detectable_drop and detectable_drop * abs(measure.unit),
        suite_dropped=result.suite_dropped,
        within_tolerance=not result.suite_dropped and result.p_value <= result.final_alpha,
        undecided=result.is_undecided and not result.regressed,
        worse=worse,
        better=better,
    )


def _compute_level(cases: Sequence[Sequence[float]], measure: Measure) -> tuple[float, Interval | None]:
    """Return the mean over equally weighted cases, on the metric's scale, and its 95% interval."""
    means = [measure.to_metric_scale(fmean(scores)) for scores in cases]
    trial_count = min(map(len, cases))
    clusters = [(mean * trial_count, trial_count) for mean in means]
    if measure.kind == "pass_rate":
        return fmean(means), rates.compute_rate_interval(clusters)
    return fmean(means), rates.compute_mean_interval(clusters)


def _list_case_changes(
    pairs: Sequence[Pair], result: SequentialResult, measure: Measure
) -> tuple[list[CaseChange], list[CaseChange]]:
    """Return the cases that got worse and those that got better: broken ones first, then by size."""
    broken_ids = set(result.broken)
    gains_and_changes = []
    for pair in pairs:
        baseline, candidate = pair.get_scores(result.round_number)
        if pair.case in broken_ids:  # the confirming trials are the evidence
            candidate = [observation.score for observation in pair.candidate if observation]
        gain = fmean(candidate) - fmean(baseline)
        if abs(gain) > _MIN_CHANGE:
            change = CaseChange(
                case=pair.case,
                baseline=measure.to_metric_scale(fmean(baseline)),
                candidate=measure.to_metric_scale(fmean(candidate)),
                baseline_trials=len(baseline),
                candidate_trials=len(candidate),
            )
            gains_and_changes.append((gain, change))
    gains_and_changes.sort(key=lambda entry: (entry[1].case not in broken_ids, -abs(entry[0]), entry[1].case))
    worse = [change for gain, change in gains_and_changes if gain < 0]
    better = [change for gain, change in gains_and_changes if gain > 0]
    return worse, better


def _is_improved(pairs: Sequence[Pair], result: SequentialResult, measure: Measure) -> bool:
    """Return whether the unedited cases improved beyond noise.

    A small suite cannot show that, so it suffices that one case beat all its baseline trials and none fell.
    """
    scores = [pair.get_scores(result.round_number) for pair in pairs if not pair.is_edited]
    gains = [fmean(candidate) - fmean(baseline) for baseline, candidate in scores]
    if sum(gains) <= _MIN_CHANGE:
        return False
    if min(gains) > -_MIN_CHANGE and any(min(candidate) > max(baseline) for baseline, candidate in scores):
        return True
    inverted = [
        ([1 - score for score in baseline], [1 - score for score in candidate])
        for baseline, candidate in scores
    ]
    return compute_p_value(inverted, bounded=measure.bounded) <= ALPHA / 2
