"""Sentences that describe a dimension's comparison with the baseline."""

from collections.abc import Mapping, Sequence

from ..model.gate import Rule
from ..model.run import CaseChange, Comparison, IdentityChange
from .formatting import format_count, format_name_list

_MAX_NAMED_CASES = 8
_HASHED_IDENTITY_KEYS = ("rubric", "scale", "options")


def format_identity_changes(changes: Sequence[IdentityChange]) -> str:
    """Return text such as "judge changed from A to B and rubric changed"."""
    phrases = []
    for change in changes:
        values = f" from {change.baseline or 'none'} to {change.candidate or 'none'}"
        phrases.append(f"{change.key} changed{'' if change.key in _HASHED_IDENTITY_KEYS else values}")
    return " and ".join(phrases)


def format_levels(comparison: Comparison, rule: Rule) -> str:
    """Return "from BASELINE to CANDIDATE"."""
    levels = (comparison.baseline or 0, comparison.candidate or 0)
    if comparison.measure == "pass_rate":
        return "from {:.1%} to {:.1%}".format(*levels)
    return "from {0:.4g}{unit} to {1:.4g}{unit}".format(*levels, unit=rule.metric.unit)


def format_case_changes(
    changes: Sequence[CaseChange], comparison: Comparison, names: Mapping[str, str]
) -> str:
    """Return a list such as "late (5/5 to 0/10), lost (4/5 to 1/5)"."""
    entries = []
    for change in changes:
        sides = ((change.baseline, change.baseline_trials), (change.candidate, change.candidate_trials))
        if comparison.measure == "pass_rate":
            values = [f"{round(rate * trial_count)}/{trial_count}" for rate, trial_count in sides]
        else:
            values = [f"{mean:.3g}" for mean, _ in sides]
        entries.append(f"{names[change.case]} ({' to '.join(values)})")
    return format_name_list(entries, _MAX_NAMED_CASES)


def summarize_comparison(comparison: Comparison, rule: Rule, names: Mapping[str, str]) -> str:
    """Return the comparison's outcome and figures as a sentence without a final period."""
    has_levels = comparison.baseline is not None and comparison.candidate is not None
    levels = f"{format_levels(comparison, rule)} on {format_count(comparison.paired, 'paired case')}"
    if comparison.identity_changes:
        cause = f"its {format_identity_changes(comparison.identity_changes)} since the baseline"
        return f"{cause}, so the scores are not comparable. They went {levels}" if has_levels else cause
    if not has_levels:
        return "no case of this run was compared with the baseline"
    if comparison.outcome == "regressed":
        return _summarize_regression(comparison, rule, names, levels)
    if comparison.outcome == "improved":
        return f"improved by {_format_level_difference(comparison, rule)}, {levels}"
    if comparison.undecided and not comparison.within_tolerance:
        return f"fell {levels}, which the last round could not tell from noise (p = {comparison.p_value:.2g})"
    if comparison.detectable_drop is None:
        return f"went {levels}. These are too few trials to detect any suite-wide drop"
    outcome = "within tolerance" if comparison.within_tolerance else "no drop beyond noise"
    detectable_drop = _format_amount(comparison.detectable_drop, comparison, rule)
    return f"{outcome}, {levels}. This suite can detect a drop of about {detectable_drop}"


def _summarize_regression(comparison: Comparison, rule: Rule, names: Mapping[str, str], levels: str) -> str:
    edited_ids = set(comparison.edited)
    if not comparison.suite_dropped:
        broken = [change for change in comparison.worse if change.case in comparison.broken]
        summary = (
            f"regressed: {format_case_changes(broken, comparison, names)} broke. The suite went {levels}"
        )
    elif any(change.case in edited_ids for change in comparison.better):
        summary = (
            f"regressed (p = {comparison.p_value:.2g}). It went {levels}, but "
            "gains in edited cases do not count"
        )
    else:
        summary = (
            f"regressed by {_format_level_difference(comparison, rule)}, {levels} "
            f"(p = {comparison.p_value:.2g})"
        )
    if change := comparison.response_model_change:
        summary += f". The judge's model changed from {change.baseline} to {change.candidate}"
    if comparison.evaluator_revised:
        summary += ". This release changed how the evaluator scores, which may be the cause"
    return summary


def _format_level_difference(comparison: Comparison, rule: Rule) -> str:
    return _format_amount(abs((comparison.candidate or 0) - (comparison.baseline or 0)), comparison, rule)


def _format_amount(amount: float, comparison: Comparison, rule: Rule) -> str:
    return (
        f"{amount * 100:.1f} points"
        if comparison.measure == "pass_rate"
        else f"{amount:.3g}{rule.metric.unit}"
    )
