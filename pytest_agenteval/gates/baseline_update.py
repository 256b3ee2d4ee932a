"""Recording a run's scores in the baseline."""

from collections.abc import Collection, Mapping

from ..model.base import compute_digest
from ..model.errors import InputError
from ..model.gate import Rule
from ..model.result import CaseResult
from ..model.run import Finding, FindingKind, Run, Verdict
from ..model.suite import GateOptions, Suite
from .baseline import Baseline, BaselineCase, has_scores
from .comparison import is_compared_with_baseline
from .measure import encode_usable_trials
from .pairing import RESPONSE_MODEL_KEY, is_comparable, match_baseline_ids
from .requirements import SKIP_KINDS, Reconciliation, list_all_cases, reconcile_with_baseline

_REFUSAL_KINDS: frozenset[FindingKind] = frozenset(
    {"regressed", "broken", "case_never_passes", "incomparable"}
)


def list_refusals(run: Run) -> list[tuple[Verdict, Finding]]:
    """Return the findings that prevent recording `run` until the user accepts them."""
    return [
        (verdict, finding)
        for verdict in run.gates
        for finding in verdict.findings
        if verdict.blocking and finding.kind in _REFUSAL_KINDS
    ]


def update_baseline(baseline: Baseline, suite: Suite, run: Run) -> Baseline:
    """Return `baseline` with the scores of `run`. Only deleted cases and accepted changes lose scores."""
    options = suite.options
    rules = suite.rules | run.rules
    cases = list_all_cases(suite, run.cases)
    baseline_ids = match_baseline_ids(cases, baseline, suite.selection)
    reconciliation = reconcile_with_baseline(suite, cases, rules, baseline, baseline_ids)
    recorded_rules = _get_recorded_rules(run)
    stale_dimensions = {
        name
        for name, rule in recorded_rules.items()
        if is_compared_with_baseline(rule) and not is_comparable(rule, baseline)
    }
    current_ids = {baseline_id: case_id for case_id, baseline_id in baseline_ids.items()}
    names = {case.id: case.name for case in cases}
    entries = {}
    for baseline_id, entry in baseline.cases.items():
        case_id = current_ids.get(baseline_id, baseline_id)
        is_accepted = any(
            options.is_case_accepted(key, names.get(case_id, "")) for key in (case_id, baseline_id)
        )
        retained = _apply_removals(baseline_id, entry, reconciliation, options, is_accepted=is_accepted)
        if retained:
            entries[case_id] = _remove_dimensions(retained, stale_dimensions)

    unconfirmed = {
        (case_id, verdict.dimension)
        for verdict in run.gates
        for case_id in (verdict.comparison.unconfirmed if verdict.comparison else ())
    }
    new_entries: dict[str, BaselineCase] = {}
    for case in run.cases:
        if case.is_gated and (
            recorded := _record_case(case, entries.get(case.id), rules, options, unconfirmed)
        ):
            (entries if case.id in entries else new_entries)[case.id] = recorded
    entries = _insert_entries(entries, new_entries)
    identities = dict(baseline.dimensions)
    retains_scores = run.partial or options.mode != "update"
    for name, rule in recorded_rules.items():
        old_identity = identities.get(name, {}) if retains_scores and name not in stale_dimensions else {}
        identities[name] = _add_response_models(rule, run, old_identity)
    used_dimensions = {name for entry in entries.values() for name in entry.scores}
    return Baseline(
        dimensions={name: identities[name] for name in used_dimensions & identities.keys()}, cases=entries
    )


def _add_response_models(rule: Rule, run: Run, old_identity: Mapping[str, str]) -> dict[str, str]:
    """Return the rule's identity with the models that answered in `run`, and those of `old_identity`."""
    models = run.get_response_models(rule.evaluator_name)
    if old_models := old_identity.get(RESPONSE_MODEL_KEY):
        models.update(old_models.split(", "))
    return rule.identity | {RESPONSE_MODEL_KEY: ", ".join(sorted(models))} if models else rule.identity


def _get_recorded_rules(run: Run) -> dict[str, Rule]:
    """Return one rule for each dimension on which `run` has a trial without an error."""
    rules: dict[str, Rule] = {}
    for verdict in run.gates:
        rule = run.rules[verdict.rule]
        if (
            verdict.trials > verdict.errors
            and rules.setdefault(rule.dimension, rule).identity != rule.identity
        ):
            raise InputError(f"two different evaluators are named {rule.dimension!r}. Rename one.")
    return rules


def _apply_removals(
    baseline_id: str,
    entry: BaselineCase,
    reconciliation: Reconciliation,
    options: GateOptions,
    *,
    is_accepted: bool,
) -> BaselineCase | None:
    """Return `entry` without what was deleted or accepted as lost, or None to remove the whole case."""
    kind = reconciliation.unscored.get(baseline_id)
    if kind == "deleted" or (kind == "uncollected" and is_accepted):
        return None
    if kind in SKIP_KINDS and is_accepted:
        return entry.replace(skip_accepted=True)
    removed_dimensions = reconciliation.removed_dimensions.get(baseline_id, [])
    return _remove_dimensions(
        entry, [name for name in removed_dimensions if is_accepted or options.is_dimension_accepted(name)]
    )


def _remove_dimensions(entry: BaselineCase, dimensions: Collection[str]) -> BaselineCase:
    if not dimensions:
        return entry
    return entry.replace(
        scores={name: trials for name, trials in entry.scores.items() if name not in dimensions},
        lost_trials={name: count for name, count in entry.lost_trials.items() if name not in dimensions},
    )


def _record_case(
    case: CaseResult,
    entry: BaselineCase | None,
    rules: Mapping[str, Rule],
    options: GateOptions,
    unconfirmed: Collection[tuple[str, str]],
) -> BaselineCase | None:
    """Return `entry` with the case's trials, or None if no trial could be stored."""
    # Additional trials depend on how earlier ones went, so they would bias the baseline.
    trials = case.initial_trials
    entry = entry or BaselineCase(fingerprint=case.fingerprint, scores={})
    appends = bool(trials) and trials[0].number > 1 and entry.fingerprint == case.fingerprint
    appends = appends and not options.is_case_named(case.id, case.name)
    scores = dict(entry.scores)
    lost_trials = dict(entry.lost_trials)
    is_changed = False
    for dimension, rule in {rules[rule_id].dimension: rules[rule_id] for rule_id in case.rules}.items():
        new_trials = encode_usable_trials(trials, rule)
        old_trials = scores.get(dimension, [])
        if not new_trials or rule.withheld or rule.evaluator_name in case.waived:
            continue
        is_accepted = options.is_dimension_accepted(dimension) or options.is_case_accepted(case.id, case.name)
        loses_scores = has_scores(old_trials) and not has_scores(new_trials)
        # An error prevents the additional trials that would show whether the case broke.
        may_hide_break = case.status == "error" and (case.id, dimension) in unconfirmed
        if (loses_scores or may_hide_break) and not is_accepted:
            continue
        old_lost_count = lost_trials.pop(dimension, 0)
        lost_count = len(trials) - len(new_trials)
        if not appends:
            old_trials = []
        elif options.mode == "extend":
            lost_count += old_lost_count
        elif old_trials:
            new_trials = new_trials[:old_lost_count]
            lost_count = old_lost_count - len(new_trials)
        scores[dimension] = [*old_trials, *new_trials]
        if lost_count:
            lost_trials[dimension] = lost_count
        is_changed = True
    return (
        BaselineCase(fingerprint=case.fingerprint, scores=scores, lost_trials=lost_trials)
        if is_changed
        else None
    )


def _insert_entries(
    entries: dict[str, BaselineCase], new_entries: dict[str, BaselineCase]
) -> dict[str, BaselineCase]:
    """Return `entries` with `new_entries` inserted as one sorted block, at an index derived from their ids.

    In sorted order, two branches that each add cases would usually insert at the same line and conflict.
    """
    items = list(entries.items())
    index = int(compute_digest(sorted(new_entries)), 16) % (len(items) + 1)
    return dict([*items[:index], *sorted(new_entries.items()), *items[index:]])
