"""Deciding each rule's own thresholds over the whole suite, without the baseline."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from ..model.gate import Rule, is_at_least
from ..model.result import CaseResult, Trial
from ..model.run import Finding, FindingKind, Run, Verdict
from . import rates
from .tool_names import has_unknown_tool_error
from .violations import compute_trial_mean, compute_trial_outcome, find_violations, meets_pass_rate


def group_cases_by_rule(run: Run) -> dict[str, list[CaseResult]]:
    """Return the gated cases of each rule, by rule id."""
    cases_by_rule: dict[str, list[CaseResult]] = {rule_id: [] for rule_id in run.rules}
    for case in run.cases:
        if case.is_gated:
            for rule_id in case.rules:
                cases_by_rule[rule_id].append(case)
    return cases_by_rule


def compute_verdicts(
    run: Run, excused_rule_ids: Collection[str] = (), *, checks_suite_thresholds: bool = True
) -> list[Verdict]:
    """Return a verdict for every rule of `run`. Rules in `excused_rule_ids` may have scored nothing."""
    cases_by_rule = group_cases_by_rule(run)
    excused_ids = {*excused_rule_ids, *_find_excused_rules(run, cases_by_rule)}
    verdicts = []
    for rule in sorted(run.rules.values(), key=lambda rule: (rule.stack, rule.title, rule.id)):
        cases = cases_by_rule[rule.id]
        counts = _count_outcomes(rule, cases)
        verdicts.append(
            _decide_rule(
                rule,
                counts,
                cases,
                run,
                is_excused=rule.id in excused_ids,
                checks_suite_thresholds=checks_suite_thresholds,
            )
        )
    return verdicts


def _find_excused_rules(run: Run, cases_by_rule: dict[str, list[CaseResult]]) -> set[str]:
    """Return the ids of the rules whose lack of scores needs no failure of its own."""
    scored_dimensions = {run.rules[rule_id].dimension for rule_id, cases in cases_by_rule.items() if cases}
    excused_ids = set()
    for case in run.cases:
        if case.status == "failed":
            excused_ids.update(case.rules)
        elif not case.is_gated:
            excused_ids.update(
                rule_id
                for rule_id in case.rules
                if not cases_by_rule[rule_id]
                and (case.status == "xfailed" or run.rules[rule_id].dimension in scored_dimensions)
            )
    return excused_ids


def _count_outcomes(rule: Rule, cases: Sequence[CaseResult]) -> Verdict:
    """Return a passing verdict with the rule's counts and rates. Additional trials add only their errors."""
    totals: Counter[str] = Counter()
    counts_by_case: dict[str, tuple[int, int]] = {}
    means: list[float] = []
    evaluator_name = rule.evaluator_name
    for case in cases:
        outcomes = []
        for trial in case.trials:
            outcome = compute_trial_outcome(rule, trial)
            if not trial.is_scored_by(evaluator_name) or (trial.confirming and outcome != "error"):
                continue
            outcomes.append(outcome)
            totals[outcome] += 1
            mean = compute_trial_mean(rule, trial)
            if outcome != "error" and mean is not None:
                means.append(mean)
        pass_count = outcomes.count("passed")
        if scored_count := pass_count + outcomes.count("failed"):
            counts_by_case[case.id] = (pass_count, scored_count)
    verdict = Verdict(
        rule=rule.id,
        stack=rule.stack,
        dimension=rule.dimension,
        outcome="passed",
        blocking=rule.blocking,
        own_test=rule.is_suite_level,
        trials=totals.total(),
        passed=totals["passed"],
        failed=totals["failed"],
        errors=totals["error"],
        not_applicable=totals["not_applicable"],
        mean=math.fsum(means) / len(means) if means else None,
        missed=[case_id for case_id, (passed, scored) in counts_by_case.items() if passed < scored],
        flaky=[case_id for case_id, (passed, scored) in counts_by_case.items() if 0 < passed < scored],
    )
    if not counts_by_case:
        return verdict
    counts = list(counts_by_case.values())
    return verdict.replace(
        pass_rate=verdict.passed / verdict.scored,
        interval=rates.compute_rate_interval(counts),
        pass_hat_k=rates.compute_pass_hat_k(counts),
        pass_at_k=rates.compute_pass_at_k(counts),
    )


def _decide_rule(
    rule: Rule,
    verdict: Verdict,
    cases: Sequence[CaseResult],
    run: Run,
    *,
    is_excused: bool,
    checks_suite_thresholds: bool,
) -> Verdict:
    """Return `verdict`, which holds the rule's counts, with its outcome and findings."""
    if rule.withheld:
        return _mark_not_evaluated(verdict, "no_judge")
    is_unfinished = bool(run.incomplete) or any(finding.kind == "trials_missing" for finding in run.findings)
    is_deferred = is_unfinished or run.selection.is_shard
    if verdict.errors:
        # An unknown tool name becomes an error only after the tests of its cases have passed.
        unreported_ids = [case.id for case in cases if has_unknown_tool_error(case, rule.dimension)]
        own_test = (verdict.own_test or (rule.blocking and bool(unreported_ids))) and not is_deferred
        finding = Finding(kind="trial_errors", cases=unreported_ids)
        return verdict.replace(outcome="error", findings=[finding], own_test=own_test)
    missed_ids = set(verdict.missed)
    violating_ids = [
        case.id for case in cases if case.id in missed_ids and not _is_within_rate(rule, case.initial_trials)
    ]
    if is_deferred and not violating_ids and (rule.is_suite_level or is_unfinished or not verdict.scored):
        return _mark_not_evaluated(verdict, "run_incomplete" if is_unfinished else "decided_by_merge")
    if not verdict.scored:
        if run.selection.omits_cases or is_excused:
            return _mark_not_evaluated(verdict, "no_case_selected")
        finding = Finding(kind=_explain_unscored_rule(rule, cases, run))
        return verdict.replace(outcome="failed", findings=[finding], own_test=True)

    findings = _check_suite_thresholds(rule, verdict) if checks_suite_thresholds and not is_deferred else []
    # A hard gate also applies to additional trials.
    late_ids = [
        case.id
        for case in cases
        if rule.is_hard
        and case.id not in missed_ids
        and len(case.trials) > 1
        and not _is_within_rate(rule, case.trials)
    ]
    if late_ids:
        findings.append(Finding(kind="violated_in_additional_trial", cases=late_ids))
    # The violating cases fail their own tests, so they alone do not require a test for the gate.
    own_test = bool(findings)
    if violating_ids:
        findings.append(Finding(kind="violated", cases=violating_ids))
    return verdict.replace(outcome="failed", findings=findings, own_test=own_test) if findings else verdict


def _mark_not_evaluated(verdict: Verdict, kind: FindingKind) -> Verdict:
    return verdict.replace(outcome="not_evaluated", findings=[Finding(kind=kind)], own_test=False)


def _is_within_rate(rule: Rule, trials: Sequence[Trial]) -> bool:
    return all(violation.is_within_rate for violation in find_violations([rule], trials))


def _explain_unscored_rule(rule: Rule, gated_cases: Sequence[CaseResult], run: Run) -> FindingKind:
    """Return why a rule scored no trial."""
    if gated_cases:
        return "no_applicable_case"
    if rule.tags and not any(rule.id in case.rules for case in run.cases):
        return "no_tagged_case"
    return "all_cases_skipped"


def _check_suite_thresholds(rule: Rule, verdict: Verdict) -> list[Finding]:
    """Return a finding for each of `pass_rate` and `mean` that the suite does not meet."""
    findings = []
    if isinstance(rule.pass_rate, float) and not meets_pass_rate(
        verdict.passed, verdict.scored, rule.pass_rate
    ):
        findings.append(Finding(kind="pass_rate_too_low"))
    if rule.mean is not None:
        sign = 1 if rule.direction == "higher" else -1
        if verdict.mean is None:
            findings.append(Finding(kind="mean_undefined"))
        elif not is_at_least(sign * verdict.mean, sign * rule.mean):
            findings.append(Finding(kind="mean_out_of_bounds"))
    return findings
