"""Deciding a run from its rounds: which trials it still needs, and its final verdicts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..model.result import CaseResult
from ..model.run import Finding, Run, Verdict
from ..model.suite import RoundResult, Suite, TrialRequest, TrialRequests
from .baseline import Baseline
from .baseline_update import list_refusals, update_baseline
from .comparison import add_findings, compare_with_baseline, has_no_passing_trial
from .pairing import match_baseline_ids
from .requirements import Reconciliation, list_all_cases, reconcile_with_baseline
from .rounds import combine_rounds
from .tool_names import apply_tool_name_errors
from .verdicts import compute_verdicts


class _Decision(NamedTuple):
    run: Run
    required_counts: Mapping[str, Mapping[str, int]]
    """By case id and rule id, how many more trials the baseline gate needs."""


def plan_additional_trials(
    suite: Suite, rounds: Sequence[RoundResult], baseline: Baseline | None
) -> TrialRequests:
    """Return the trials that the baseline gate needs next, which are none once the run is decided."""
    if not can_request_additional_trials(suite, baseline):
        return {}
    run, required_counts = _decide(suite, rounds, baseline)
    # After an error the build fails whatever more trials show. A recording still stores the other trials.
    if run.status == "error" and not suite.options.is_recording:
        return {}
    requests = {}
    for case in run.cases:
        counts = required_counts.get(case.id)
        if counts and all(trial.test_failure is None for trial in case.trials):
            requests[case.id] = _build_additional_request(case, counts, run)
    return requests


def can_request_additional_trials(suite: Suite, baseline: Baseline | None) -> bool:
    options = suite.options
    uses_baseline = baseline is not None and options.mode != "inspect"
    return uses_baseline and options.allows_additional_trials and any(case.live for case in suite.cases)


def _build_additional_request(case: CaseResult, counts: Mapping[str, int], run: Run) -> TrialRequest:
    """Return the next trials of `case`, without the judges whose dimensions are not in doubt."""
    first_number = max(trial.number for trial in case.trials) + 1
    rules = [run.rules[rule_id] for rule_id in case.rules]
    omitted = {rule.evaluator_name for rule in rules if rule.uses_judge}
    omitted -= {run.rules[rule_id].evaluator_name for rule_id in counts}
    omitted.update(case.trials[0].omitted)
    return TrialRequest(
        tuple(range(first_number, first_number + max(counts.values()))), tuple(sorted(omitted))
    )


def build_run(suite: Suite, rounds: Sequence[RoundResult], baseline: Baseline | None) -> Run:
    """Return the final run, with a verdict for every rule and a finding for every unperformed check."""
    run, required_counts = _decide(suite, rounds, baseline)
    findings = list(run.findings)
    if required_counts and (suite.options.is_recording or run.status == "passed"):
        findings.append(Finding(kind="additional_trials_not_run", cases=sorted(required_counts)))
    if withheld := sorted({rule.dimension for rule in run.rules.values() if rule.withheld and rule.blocking}):
        findings.append(Finding(kind="no_judge", dimensions=withheld))
    return run.replace(findings=findings, suite=suite.compute_digest(), mode=suite.options.mode)


def _decide(suite: Suite, rounds: Sequence[RoundResult], baseline: Baseline | None) -> _Decision:
    options = suite.options
    selection = suite.selection
    if options.mode == "fill":
        selection = selection.replace(omits_cases=True)
    run = combine_rounds(suite, rounds).replace(
        selection=selection,
        partial=selection.omits_cases or selection.omits_checks,
        deselected_count=len(selection.deselected),
        waived=selection.dropped,
    )
    if not (selection.omits_cases or selection.is_shard):  # An omitted case may have any tool.
        run = run.replace(cases=apply_tool_name_errors(run.cases, run.rules))
    if run.status == "incomplete" or options.mode == "inspect":
        return _Decision(run.replace(gates=compute_verdicts(run)), {})
    if baseline is None:
        run = run.replace(gates=compute_verdicts(run))
        gates = [_decide_without_baseline(verdict, suite, run) for verdict in run.gates]
        return _Decision(run.replace(gates=gates), {})

    all_cases = list_all_cases(suite, run.cases)
    baseline_ids = match_baseline_ids(all_cases, baseline, selection)
    reconciliation = Reconciliation()
    if not selection.is_shard:
        reconciliation = reconcile_with_baseline(
            suite, all_cases, suite.rules | run.rules, baseline, baseline_ids
        )
        run = _apply_reconciliation(run, suite, reconciliation)
    run = _apply_thresholds(run, suite, _find_rules_of_unscored_cases(run, baseline_ids, reconciliation))
    comparison = compare_with_baseline(suite, run, baseline, baseline_ids)
    gates = [
        _add_removed_cases(verdict, baseline, reconciliation) for verdict in comparison.verdicts.values()
    ]
    run = run.replace(gates=gates)
    if options.is_recording:
        run = run.replace(gates=[_check_recorded_scores(verdict, suite, run, baseline) for verdict in gates])
    return _Decision(run, comparison.required_counts)


def _decide_without_baseline(verdict: Verdict, suite: Suite, run: Run) -> Verdict:
    if suite.options.is_recording:
        return _check_recorded_scores(verdict, suite, run, Baseline())
    if verdict.outcome == "passed" and run.rules[verdict.rule].needs_baseline:
        return add_findings(verdict, [Finding(kind="no_baseline")])
    return verdict


def _apply_reconciliation(run: Run, suite: Suite, reconciliation: Reconciliation) -> Run:
    """Return `run` with the baseline's unperformed checks: as findings, as waived, or as deselected."""
    selection = run.selection
    failing_ids = reconciliation.unscored.keys() - reconciliation.waived
    absent_waived_ids = {
        case_id
        for case_id in reconciliation.waived
        if reconciliation.unscored[case_id] in ("skipped", "dropped")
    }
    absent_waived_ids -= {case.id for case in suite.cases}
    return run.replace(
        findings=[*run.findings, *reconciliation.list_findings(suite.options)],
        selection=selection.replace(omits_cases=selection.omits_cases or bool(reconciliation.deselected)),
        partial=run.partial or bool(reconciliation.deselected) or reconciliation.has_deselected_dimensions,
        deselected_count=len({*selection.deselected, *reconciliation.deselected}),
        waived=sorted({*run.waived, *absent_waived_ids} - failing_ids),
    )


def _find_rules_of_unscored_cases(
    run: Run, baseline_ids: Mapping[str, str], reconciliation: Reconciliation
) -> set[str]:
    """Return the rules of skipped baseline cases, for which the reconciliation already accounts."""
    if not any(case.is_gated for case in run.cases):
        return set()  # a run that checks nothing at all must fail, even if every skip is accepted
    return {
        rule_id
        for case in run.cases
        if baseline_ids.get(case.id) in reconciliation.unscored
        for rule_id in case.rules
    }


def _apply_thresholds(run: Run, suite: Suite, excused_rule_ids: set[str]) -> Run:
    """Return `run` with the verdicts on its rules' own thresholds, as far as the mode applies them."""
    is_fill = suite.options.mode == "fill"
    # The few cases that a fill runs say nothing about the suite's `pass_rate` or `mean`.
    gates = compute_verdicts(run, excused_rule_ids, checks_suite_thresholds=not is_fill)
    if is_fill:
        return run.replace(gates=[verdict for verdict in gates if verdict.trials])
    if suite.options.mode == "compare":
        return run.replace(
            cases=[
                case.replace(status="tolerated") if case.status == "failed" else case for case in run.cases
            ],
            gates=[gate.replace(outcome="passed", findings=[]) if gate.scored else gate for gate in gates],
        )
    return run.replace(gates=gates)


def _add_removed_cases(verdict: Verdict, baseline: Baseline, reconciliation: Reconciliation) -> Verdict:
    if verdict.comparison is None:
        return verdict
    removed_ids = [
        case_id
        for case_id, kind in sorted(reconciliation.unscored.items())
        if kind in ("deleted", "uncollected") and verdict.dimension in baseline.cases[case_id].scores
    ]
    return verdict.replace(comparison=verdict.comparison.replace(removed=removed_ids))


def _check_recorded_scores(verdict: Verdict, suite: Suite, run: Run, baseline: Baseline) -> Verdict:
    """List the known failures that a recording stores, and reject a baseline that could never fail."""
    rule = run.rules[verdict.rule]
    if rule.pass_rate != "baseline" or not verdict.scored or suite.selection.is_shard:
        return verdict
    if suite.options.mode != "extend" and not list_refusals(run):
        verdict = verdict.replace(known_failures=sorted({*verdict.missed} - {*verdict.flaky}))
    if not verdict.passed and has_no_passing_trial(rule, update_baseline(baseline, suite, run)):
        return add_findings(verdict, [Finding(kind="baseline_never_passes")])
    return verdict
