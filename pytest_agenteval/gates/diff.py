"""The differences between two versions of a suite, or of a baseline."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Literal, NamedTuple

from ..model.gate import Rule
from ..model.run import IdentityChange
from ..model.suite import CaseSpec, Suite
from .baseline import Baseline
from .measure import Measure
from .pairing import find_identity_changes, match_renamed_cases


class SuiteChange(NamedTuple):
    kind: Literal[
        "removed",
        "skipped",
        "xfailed",
        "edited",
        "metadata",
        "recorded",
        "trial_count",
        "dimension_removed",
        "loosened",
        "tightened",
        "identity",
        "source",
    ]
    dimension: str = ""
    old: str = ""
    new: str = ""
    identity_changes: tuple[IdentityChange, ...] = ()


class LevelChange(NamedTuple):
    """How one dimension's level moved between two baselines, over the cases that both hold."""

    measure: Measure
    old: float
    new: float
    fallen_count: int
    case_count: int


def diff_suites(old_suite: Suite, new_suite: Suite) -> dict[SuiteChange, list[str]]:
    """Return the names of the cases that each change affects. Additions are omitted."""
    new_cases = {case.id: case for case in new_suite.cases}
    old_ids = {case.id for case in old_suite.cases}
    absent_fingerprints = {case.id: case.fingerprint for case in old_suite.cases if case.id not in new_cases}
    added_cases = [case for case in new_suite.cases if case.id not in old_ids and case.fingerprint]
    for new_id, old_id in match_renamed_cases(absent_fingerprints, added_cases).items():
        new_cases[old_id] = new_cases[new_id]
    names_by_change: defaultdict[SuiteChange, list[str]] = defaultdict(list)
    for old in old_suite.cases:
        new = new_cases.get(old.id)
        changes = [SuiteChange("removed")]
        if new:
            changes = [
                *_diff_case(old, new, old_suite, new_suite),
                *_diff_rules(old, new, old_suite, new_suite),
            ]
        for change in dict.fromkeys(changes):
            names_by_change[change].append(old.name)
    return names_by_change


def _diff_case(old: CaseSpec, new: CaseSpec, old_suite: Suite, new_suite: Suite) -> Iterator[SuiteChange]:
    if old.status == "passed" and new.status != "passed":
        yield SuiteChange("skipped" if new.status == "skipped" else "xfailed")
    if old.fingerprint != new.fingerprint:
        yield SuiteChange("edited")
    if old.metadata_digest != new.metadata_digest:
        yield SuiteChange("metadata")
    if old.live and not new.live:
        yield SuiteChange("recorded")
    old_count = old.trial_count or old_suite.options.default_trial_count or 1
    new_count = new.trial_count or new_suite.options.default_trial_count or 1
    if old_count != new_count:
        yield SuiteChange("trial_count", old=str(old_count), new=str(new_count))


def _diff_rules(old: CaseSpec, new: CaseSpec, old_suite: Suite, new_suite: Suite) -> Iterator[SuiteChange]:
    new_rules = [new_suite.rules[rule_id] for rule_id in new.rules]
    for old_rule in (old_suite.rules[rule_id] for rule_id in old.rules):
        dimension = old_rule.dimension
        successors = [rule for rule in new_rules if rule.dimension == dimension]
        if not successors:
            yield SuiteChange("dimension_removed", dimension)
            continue
        new_rule = successors[0]
        if all(_get_requirement(rule) != _get_requirement(old_rule) for rule in successors):
            kind: Literal["loosened", "tightened"] = (
                "loosened" if _is_looser(new_rule, old_rule) else "tightened"
            )
            yield SuiteChange(kind, dimension, _get_requirement(old_rule), _get_requirement(new_rule))
        if identity_changes := find_identity_changes(old_rule.identity, new_rule.identity):
            yield SuiteChange("identity", dimension, identity_changes=tuple(identity_changes))
        name = old_rule.evaluator_name
        if old_suite.source_digests.get(name) != new_suite.source_digests.get(name):
            yield SuiteChange("source", name)


def _get_requirement(rule: Rule) -> str:
    return rule.requirement + (", optional" if rule.optional else "")


def _is_looser(new: Rule, old: Rule) -> bool:
    """Return whether anything that fails under `old` could pass under `new`."""
    new_labels = {label.casefold() for label in new.labels}
    old_labels = {label.casefold() for label in old.labels}
    allows_more_labels = bool(old_labels) and not (new_labels and new_labels <= old_labels)
    replaces_baseline_gate = old.pass_rate == "baseline" and new.pass_rate not in ("baseline", None, 1)
    bounds = zip(_list_strictness_values(new), _list_strictness_values(old), strict=True)
    return (
        allows_more_labels
        or replaces_baseline_gate
        or any(new_bound < old_bound for new_bound, old_bound in bounds)
    )


def _list_strictness_values(rule: Rule) -> list[float]:
    """Return the rule's settings as numbers, in each of which a higher value is stricter."""
    sign = 1 if rule.direction == "higher" else -1
    case_pass_rate = rule.case_pass_rate or float(rule.pass_rate is None)
    default_tolerance = math.inf if rule.metric.quantity else 0
    return [
        -math.inf if rule.min is None else rule.min,
        -math.inf if rule.max is None else -rule.max,
        -math.inf if rule.mean is None else sign * rule.mean,
        case_pass_rate,
        max(case_pass_rate, rule.pass_rate if isinstance(rule.pass_rate, float) else 0),
        -(default_tolerance if rule.tolerance is None else rule.tolerance),
        not rule.optional,
        rule.blocking,
    ]


def diff_baseline_levels(old: Baseline, new: Baseline, rules: Iterable[Rule]) -> Iterator[LevelChange]:
    """Yield a change for each dimension on which a case's mean score differs under its last rule."""
    measures = {rule.dimension: Measure.from_rule(rule) for rule in rules}
    common_ids = sorted(old.cases.keys() & new.cases.keys())
    for dimension, measure in sorted(measures.items()):
        means = []
        for case_id in common_ids:
            old_trials = measure.convert_stored_trials(old.cases[case_id].scores.get(dimension, []))
            new_trials = measure.convert_stored_trials(new.cases[case_id].scores.get(dimension, []))
            if old_trials and new_trials:
                means.append(
                    (fmean(trial.score for trial in old_trials), fmean(trial.score for trial in new_trials))
                )
        if any(old_mean != new_mean for old_mean, new_mean in means):
            old_level, new_level = (measure.to_metric_scale(fmean(side)) for side in zip(*means, strict=True))
            fallen_count = sum(new_mean < old_mean for old_mean, new_mean in means)
            yield LevelChange(measure, old_level, new_level, fallen_count, len(means))
