"""Reconciling configured tool names with the tools of all trials, which may differ between cases."""

from collections.abc import Collection, Mapping, Sequence

from ..model.gate import Rule
from ..model.result import CaseResult, Trial
from .violations import compute_case_status, find_violations


def apply_tool_name_errors(cases: Sequence[CaseResult], rules: Mapping[str, Rule]) -> list[CaseResult]:
    """Return `cases` with an error in place of each result that depends on a tool that no trial has."""
    records = [trial.tool_names for case in cases for trial in case.trials if trial.tool_names]
    if not any(record.unresolved for record in records):
        return list(cases)
    existing_names = {name for record in records for name in record.names}
    updated_cases = []
    for case in cases:
        trials = [_mark_unknown_tools(trial, existing_names) for trial in case.trials]
        status = case.status
        if case.is_gated and trials != case.trials:
            violations = find_violations([rules[rule_id] for rule_id in case.rules], trials)
            if compute_case_status(violations, trials) == "error":
                status = "error"
        updated_cases.append(case.replace(trials=trials, status=status))
    return updated_cases


def has_unknown_tool_error(case: CaseResult, dimension: str) -> bool:
    """Return whether `apply_tool_name_errors` gave `case` an error on `dimension`."""
    return any(
        (result.dimension, result.reason) == (entry.dimension, entry.reason)
        for trial in case.trials
        if trial.tool_names
        for entry in trial.tool_names.unresolved
        if entry.dimension == dimension
        for result in trial.results
    )


def list_unreferenced_tools(cases: Sequence[CaseResult]) -> list[str]:
    """Return the agent's known tools that none of `cases` expects, forbids or stubs."""
    records = [trial.tool_names for case in cases for trial in case.trials if trial.tool_names]
    known_names = {name for record in records for name in record.names}
    return sorted(known_names.difference(*(record.referenced for record in records)))


def apply_single_trial_errors(trial: Trial) -> Trial:
    """Return `trial`, which has no suite, with errors for the names that its complete tool list lacks."""
    if trial.tool_names is None or not trial.tool_names.is_complete:
        return trial
    return _mark_unknown_tools(trial, trial.tool_names.names)


def _mark_unknown_tools(trial: Trial, existing_names: Collection[str]) -> Trial:
    """Return `trial` with an error for each dimension whose tool names are not among `existing_names`."""
    reason_by_dimension = {
        entry.dimension: entry.reason
        for entry in (trial.tool_names.unresolved if trial.tool_names else [])
        if not any(name in existing_names for name in entry.names)
    }
    results = [
        result.replace(outcome="error", value=None, label=None, reason=reason_by_dimension[result.dimension])
        if result.dimension in reason_by_dimension and result.outcome in ("passed", "not_applicable")
        else result
        for result in trial.results
    ]
    return trial.replace(results=results)
