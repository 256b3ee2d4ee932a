"""Combining the rounds of a run, and reconciling their results with their requests."""

from collections.abc import Mapping, Sequence

from ..model.gate import Rule
from ..model.result import CaseResult, sum_judge_usage
from ..model.run import Finding, Run
from ..model.suite import RoundResult, Suite
from .violations import compute_case_status, find_violations


def combine_rounds(suite: Suite, rounds: Sequence[RoundResult]) -> Run:
    """Return a run, without verdicts, that holds the trials of all `rounds`."""
    rules = dict(suite.rules)
    for round_result in rounds:
        rules.update(round_result.rules)
    initial_round, *additional_rounds = rounds
    cases = {case.id: case for case in initial_round.case_results}
    for round_result in additional_rounds:
        for case in round_result.case_results:
            cases[case.id] = _append_additional_trials(cases[case.id], case, rules)
    _restore_required_rules(suite, cases, rules)
    ordered_cases = sorted(cases.values(), key=lambda case: case.id)

    findings = []
    missing_ids = _list_missing_cases(initial_round, allows_skips=True)
    for round_result in additional_rounds:
        missing_ids += _list_missing_cases(round_result, allows_skips=False)
    if missing_ids:
        findings.append(Finding(kind="trials_missing", cases=missing_ids))
    late_failure_ids = [
        case.id
        for case in ordered_cases
        if any(trial.confirming and trial.test_failure is not None for trial in case.trials)
    ]
    if late_failure_ids:
        findings.append(Finding(kind="test_failed_in_additional_trial", cases=late_failure_ids))
    return Run(
        cases=ordered_cases,
        rules=_select_effective_rules(rules, ordered_cases),
        findings=findings,
        selection=suite.selection,
        incomplete=list(dict.fromkeys(reason for result in rounds for reason in result.incomplete_reasons)),
        notes=list(dict.fromkeys(note for result in rounds for note in result.notes)),
        spend=sum_judge_usage(
            usage for case in ordered_cases for trial in case.trials for usage in trial.spend
        ),
    )


def _append_additional_trials(
    case: CaseResult, additional: CaseResult, rules: Mapping[str, Rule]
) -> CaseResult:
    """Return `case` with the trials of an additional round. Only an error in them changes its status."""
    new_trials = [trial.replace(confirming=True) for trial in additional.trials]
    violations = find_violations([rules[rule_id] for rule_id in case.rules], new_trials)
    has_error = compute_case_status(violations, new_trials) == "error"
    return case.replace(trials=[*case.trials, *new_trials], status="error" if has_error else case.status)


def _restore_required_rules(suite: Suite, cases: dict[str, CaseResult], rules: Mapping[str, Rule]) -> None:
    """Add to each case any rule that the suite requires and its result omits, so that it becomes an error."""
    for spec in suite.cases:
        case = cases.get(spec.id)
        if case is None or spec.is_interactive or tuple(case.rules) == spec.rules:
            continue
        evaluator_names = {rules[rule_id].evaluator_name for rule_id in case.rules}
        missing_ids = [
            rule_id for rule_id in spec.rules if rules[rule_id].evaluator_name not in evaluator_names
        ]
        cases[spec.id] = case.replace(rules=[*case.rules, *missing_ids])


def _list_missing_cases(round_result: RoundResult, *, allows_skips: bool) -> list[str]:
    """Return the ids of the cases for which a trial that the round requested did not arrive."""
    cases = {case.id: case for case in round_result.case_results}
    missing_ids = []
    for case_id, request in round_result.requests.items():
        case = cases.get(case_id)
        if case is None:
            missing_ids.append(case_id)
            continue
        was_skipped = allows_skips and not case.is_gated
        # A test stops at the first trial that fails it.
        has_stopped = bool(case.trials) and case.status in ("failed", "error", "xfailed")
        numbers = {trial.number for trial in case.trials}
        if not (was_skipped or has_stopped or numbers.issuperset(request.numbers)):
            missing_ids.append(case_id)
    return missing_ids


def _select_effective_rules(rules: Mapping[str, Rule], cases: Sequence[CaseResult]) -> dict[str, Rule]:
    """Return `rules` without the unused whole-evaluator rules that were expanded into one for each part."""
    used_ids = {rule_id for case in cases for rule_id in case.rules}
    expanded = {(rule.stack, rule.evaluator_name) for rule in rules.values() if "/" in rule.dimension}
    return {
        rule_id: rule
        for rule_id, rule in sorted(rules.items())
        if rule_id in used_ids or (rule.stack, rule.dimension) not in expanded
    }
