"""Failure messages for cases and suite-level gates."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..gates.violations import Violation, compute_result_outcome, find_violations
from ..model.base import to_text
from ..model.gate import Rule
from ..model.result import Result, Trial
from ..model.run import Run, Verdict
from ..privacy.credentials import create_credential_masker
from .formatting import escape_control_characters, format_score
from .redaction import redact_session

_MAX_RESULTS = 5
_MAX_CASES = 3


def format_failure_message(
    violations: Sequence[Violation], trials: Sequence[Trial], *, is_verbose: bool = False
) -> str:
    """Return a case's failure message: one line for pytest's short summary, then the details.

    `is_verbose` appends the conversation of the first failing trial.
    """
    trial_errors = list(dict.fromkeys(trial.error for trial in trials if trial.error))
    lines = [_format_headline(violations, trial_errors)]
    for error in trial_errors[:_MAX_RESULTS]:
        _, newline, details = error.partition("\n")
        if newline:
            lines += ["", *quote_lines(details)]
    for violation in violations:
        lines += _format_violation(violation, trials)
    if is_verbose:
        lines += _format_failing_conversation(violations, trials)
    mask_credentials = create_credential_masker()
    return escape_control_characters(mask_credentials("\n".join(lines)))


def _format_headline(violations: Sequence[Violation], trial_errors: Sequence[str]) -> str:
    """Return one line with the failed dimensions, the first trial error and the unscored dimensions."""
    failed = dict.fromkeys(violation.rule.dimension for violation in violations if violation.failed)
    unscored = dict.fromkeys(violation.rule.dimension for violation in violations if violation.errors)
    parts = []
    if failed:
        parts.append(f"{', '.join(failed)} failed")
    if trial_errors:
        parts.append(trial_errors[0].partition("\n")[0])
    if unscored:
        parts.append(f"{', '.join(unscored)} could not be judged")
    return "; ".join(parts)


def _format_failing_conversation(violations: Sequence[Violation], trials: Sequence[Trial]) -> list[str]:
    """Return lines with the inputs, tool calls and responses of the first trial that has a violation."""
    rules = [violation.rule for violation in violations]
    trial = next((trial for trial in trials if trial.session and find_violations(rules, [trial])), None)
    if trial is None or trial.session is None:
        return []
    lines = []
    for turn in redact_session(trial.session).turns:
        lines.append(f"user: {turn.input}")
        for call in turn.tool_calls:
            if call.preamble:
                lines.append(f"agent: {call.preamble}")
            outcome = f"failed: {call.error}" if call.error else f"-> {to_text(call.result)}"
            if call.stubbed:
                outcome = f"[stub: {call.stubbed}] {outcome}"
            lines.append(f"tool: {call.name}({to_text(call.arguments)}) {outcome}")
        lines.append(f"agent: {turn.response or ''}")
    return ["", f"conversation of trial {trial.number}", *quote_lines("\n".join(lines))]


def format_verdict_violations(verdict: Verdict, run: Run, *, is_verbose: bool = False) -> str:
    """Describe the violations of the first few cases that caused the suite-level `verdict` to fail.

    The items of those cases passed, so no other failure message has these details.
    """
    rule = run.rules[verdict.rule]
    if error_message := _format_additional_trial_error(rule, run):
        return error_message
    worse_changes = verdict.comparison.worse if verdict.comparison else []
    finding_ids = [case_id for finding in verdict.findings for case_id in finding.cases]
    worse_ids = [change.case for change in worse_changes]
    case_ids = list(dict.fromkeys([*finding_ids, *worse_ids, *verdict.missed]))[:_MAX_CASES]
    # These errors were found after the items of their cases had passed.
    late_error_ids = {
        case_id for finding in verdict.findings if finding.kind == "trial_errors" for case_id in finding.cases
    }
    passing_cases = {
        case.id: case
        for case in run.cases
        if case.status in ("passed", "tolerated") or case.id in late_error_ids
    }
    lines: list[str] = []
    for case_id in case_ids:
        if case := passing_cases.get(case_id):
            for violation in find_violations([rule], case.trials):
                lines += _format_violation(violation, case.trials, prefix=f"{case.name}: ")
                if is_verbose:
                    lines += _format_failing_conversation([violation], case.trials)
    return "".join(f"\n{line}" for line in lines)


def _format_additional_trial_error(rule: Rule, run: Run) -> str | None:
    """Describe the first case that has additional trials and a scoring error under `rule`, if any.

    The case's item had already passed when those trials ran.
    """
    for case in run.cases:
        if rule.id in case.rules and case.trials and case.trials[-1].confirming:
            errors = [violation for violation in find_violations([rule], case.trials) if violation.errors]
            if errors:
                return (
                    f"\n\n{case.name}, in an additional trial: {format_failure_message(errors, case.trials)}"
                )
    return None


def _format_violation(violation: Violation, trials: Sequence[Trial], prefix: str = "") -> Iterator[str]:
    """Yield lines with the violated requirement, then each distinct failing result and its reason."""
    rule = violation.rule
    trial_numbers_by_result = _group_failing_results(rule, trials)
    if not trial_numbers_by_result:
        return
    has_multiple_trials = len(trials) > 1
    pass_count = f"; passed {violation.passed} of {len(trials)} trials" if has_multiple_trials else ""
    yield ""
    yield f"{prefix}{rule.title} needs {rule.requirement}{pass_count}"
    if rule.behaviour:
        yield f"  stands for: {rule.behaviour}"
    for result, trial_numbers in islice(trial_numbers_by_result.items(), _MAX_RESULTS):
        trial_label = _format_trial_numbers(trial_numbers) if has_multiple_trials else ""
        location = "; ".join(filter(None, [trial_label, result.target_label]))
        actual = "error" if result.outcome == "error" else f"got {format_score(result, rule)}"
        yield f"  {location}: {actual}" if location else f"  {actual}"
        yield from quote_lines(result.reason)
    if len(trial_numbers_by_result) > _MAX_RESULTS:
        yield f"  and {len(trial_numbers_by_result) - _MAX_RESULTS} more"


def _group_failing_results(rule: Rule, trials: Sequence[Trial]) -> dict[Result, list[int]]:
    """Map each distinct failed or errored result of `rule` to its trial numbers. Skip trials that raised."""
    trial_numbers_by_result: dict[Result, list[int]] = {}
    for trial in trials:
        if trial.error:
            continue
        for result in trial.results:
            if result.dimension != rule.dimension:
                continue
            if compute_result_outcome(rule, result) in ("failed", "error"):
                trial_numbers_by_result.setdefault(result, []).append(trial.number)
    return trial_numbers_by_result


def _format_trial_numbers(trial_numbers: Sequence[int]) -> str:
    noun = "trials" if len(trial_numbers) > 1 else "trial"
    return f"{noun} {', '.join(map(str, trial_numbers))}"


def quote_lines(text: str) -> list[str]:
    """Prefix each line with "  | ", so that agent output is not parsed as report text or a CI command."""
    return [f"  | {line}" for line in text.splitlines()]
