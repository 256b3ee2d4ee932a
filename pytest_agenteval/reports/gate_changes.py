"""Sentences that tell a reviewer how a branch changed the suite and the baseline."""

from collections.abc import Iterable

from ..gates.baseline import Baseline
from ..gates.diff import LevelChange, SuiteChange, diff_baseline_levels, diff_suites
from ..model.gate import Rule
from ..model.suite import Suite
from .comparison_text import format_identity_changes
from .formatting import format_count, format_name_list

_MAX_NAMED_CASES = 8
_CHANGE_TEMPLATES = frozendict(
    removed="Removed",
    skipped="Now skipped",
    xfailed="Now expected to fail",
    edited="Inputs or expectations edited",
    metadata="Metadata edited",
    recorded="Now judged from a recording, not a live agent",
    trial_count="Trials changed from {old} to {new}",
    dimension_removed="{dimension} removed from the gate",
    loosened="{dimension} loosened from '{old}' to '{new}'",
    tightened="{dimension} tightened from '{old}' to '{new}'",
    identity="{dimension}: its {identity}",
    source="{dimension}: its source code changed",
)


def describe_suite_changes(old: Suite, new: Suite) -> list[str]:
    """Return one sentence for each change, with tightened gates last."""
    sentences = [
        (
            change.kind == "tightened",
            f"{_format_change(change)}: {format_count(len(names), 'case')} "
            f"({format_name_list(names, _MAX_NAMED_CASES)}).",
        )
        for change, names in diff_suites(old, new).items()
    ]
    return [sentence for _, sentence in sorted(sentences)]


def _format_change(change: SuiteChange) -> str:
    identity = format_identity_changes(change.identity_changes)
    return _CHANGE_TEMPLATES[change.kind].format(**change._asdict(), identity=identity)


def describe_baseline_changes(old: Baseline | None, new: Baseline | None, rules: Iterable[Rule]) -> list[str]:
    """Return sentences on how far each dimension of the baseline moved, and on what it no longer requires."""
    if old is None or new is None:
        if old is new:
            return []
        return ["The baseline was recorded for the first time." if new else "The baseline was deleted."]
    if (old.cases, old.dimensions) == (new.cases, new.dimensions):
        return []
    sentences = ["The baseline was recorded again."]
    sentences += map(_format_level_change, diff_baseline_levels(old, new, rules))
    skipped_ids = [
        case_id
        for case_id, case in new.cases.items()
        if case.skip_accepted and not (case_id in old.cases and old.cases[case_id].skip_accepted)
    ]
    removed_ids = old.cases.keys() - new.cases.keys()
    for heading, case_ids in (
        ("No longer in the baseline", removed_ids),
        ("Accepted as skipped", skipped_ids),
    ):
        if names := [case_id.partition("::")[2] for case_id in sorted(case_ids)]:
            sentences.append(f"{heading}: {format_name_list(names, _MAX_NAMED_CASES)}.")
    return sentences


def _format_level_change(change: LevelChange) -> str:
    rule = change.measure.rule
    difference = change.new - change.old
    movement = f"{difference:+.3g}{rule.metric.unit}, from {change.old:.4g} to {change.new:.4g}"
    if change.measure.kind == "pass_rate":
        movement = f"{difference * 100:+.1f} points, from {change.old:.1%} to {change.new:.1%}"
    return (
        f"The baseline of {rule.dimension} moved by {movement}; {change.fallen_count} "
        f"of {change.case_count} cases fell."
    )
