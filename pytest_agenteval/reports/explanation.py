"""Converting a run's findings to sentences, each with the command or edit that resolves it."""

from collections.abc import Iterator, Sequence

from ..gates.tool_names import list_unreferenced_tools
from ..gates.violations import compute_trial_outcome
from ..model.gate import Rule
from ..model.run import INCOMPLETE_KINDS, Finding, Run, Verdict
from ..model.suite import Suite
from .commands import Commands
from .comparison_text import format_case_changes, summarize_comparison
from .formatting import format_count, format_name_list
from .remedies import Remedies

_FIXED_MESSAGES = frozendict(
    no_judge="the run has no judge",
    run_incomplete="the run is incomplete",
    decided_by_merge="left to `agenteval merge`",
    no_case_selected="no case that counts was scored on it",
    no_applicable_case=(
        "scored nothing: it was not applicable to any case. Add a case for it, or drop the gate"
    ),
    mean_undefined="its results hold no numbers to take a mean of",
)
_THRESHOLD_FAILURE_KINDS = (
    "violated",
    "violated_in_additional_trial",
    "pass_rate_too_low",
    "mean_out_of_bounds",
)
_UNSCORED_CAUSES = frozendict(
    deleted=("no longer in the test files", "To remove them from the baseline"),
    uncollected=("in a file that was not collected", "If it was removed on purpose"),
    dropped=("deselected by a hook", "To accept that"),
    skipped=("skipped", "To accept the skip"),
    xfailed=("expected to fail", "To accept the xfail"),
)


def explain_run(run: Run, suite: Suite, commands: Commands) -> Run:
    """Return `run` with the message of every finding, the summary of every comparison, and its notes."""
    explainer = _Explainer(run, suite, commands)
    findings = [finding.replace(message=explainer.explain_run_finding(finding)) for finding in run.findings]
    incomplete = [finding.message for finding in findings if finding.kind in INCOMPLETE_KINDS]
    return run.replace(
        gates=[explainer.explain_verdict(verdict) for verdict in run.gates],
        findings=findings,
        incomplete=[*run.incomplete, *incomplete],
        notes=list(
            dict.fromkeys([*run.notes, *(_iter_notes(run) if suite.options.mode != "compare" else ())])
        ),
    )


def format_refusal(run: Run, suite: Suite, baseline_name: str, commands: Commands) -> str:
    """Return the note for a recording that was refused."""
    command = Remedies(run, suite, commands).format_refusal_command()
    return (
        f"{baseline_name} was not written, because it would absorb the failures "
        f"above. To accept them: {command}"
    )


class _Explainer:
    def __init__(self, run: Run, suite: Suite, commands: Commands) -> None:
        self._run = run
        self._suite = suite
        self._names = run.get_display_names()
        self._remedies = Remedies(run, suite, commands)

    def explain_verdict(self, verdict: Verdict) -> Verdict:
        rule = self._run.rules[verdict.rule]
        if comparison := verdict.comparison:
            summary = summarize_comparison(comparison, rule, self._names)
            if comparison.outcome == "improved" and self._suite.options.mode == "gate":
                summary += f". To protect the gain: {self._remedies.format_update_command()}"
            verdict = verdict.replace(comparison=comparison.replace(summary=summary))
        findings = [
            finding.replace(message=self._explain_gate_finding(finding, verdict, rule))
            for finding in verdict.findings
        ]
        reasons = []
        for finding in findings:
            reasons.append(finding.message)
            if finding.kind == "regressed" and verdict.comparison:
                worse = format_case_changes(verdict.comparison.worse, verdict.comparison, self._names)
                reasons.append(f"Worse: {worse}")
        return verdict.replace(findings=findings, reason="\n".join(reasons))

    def _explain_gate_finding(self, finding: Finding, verdict: Verdict, rule: Rule) -> str:
        if finding.kind in _FIXED_MESSAGES:
            return _FIXED_MESSAGES[finding.kind]
        return self._explain_threshold_finding(finding, verdict, rule) or self._explain_baseline_finding(
            finding, verdict
        )

    def _explain_threshold_finding(self, finding: Finding, verdict: Verdict, rule: Rule) -> str | None:
        """Return the message for a finding on the rule's own thresholds, or None for any other."""
        match finding.kind:
            case "trial_errors":
                return (
                    f"{verdict.scored} of {verdict.scored + verdict.errors} trials "
                    "scored; the rest could not be judged"
                )
            case "no_tagged_case":
                return (
                    f"scored nothing: no case has the tag {' or '.join(rule.tags)}. Add a "
                    "case for it, or drop the gate"
                )
            case "all_cases_skipped":
                remedy = "Add a case for it, or drop the gate"
                if not any(case.is_gated for case in self._run.cases):
                    remedy = "If this job cannot run evaluations, omit --agenteval in it"
                return f"scored nothing: every case that it covers was skipped. {remedy}"
            case "pass_rate_too_low":
                counts = f"{verdict.passed} of {verdict.scored} trials passed ({verdict.pass_rate:.1%})"
                return f"{counts}, and {float(rule.pass_rate or 0) * 100:g}% must"
            case "mean_out_of_bounds":
                side = "below" if rule.direction == "higher" else "above"
                return f"the mean of {verdict.scored} trials is {verdict.mean:.4g}, {side} {rule.mean:g}"
            case "violated":
                return f"missed by {self._format_cases(finding.cases)}"
            case "violated_in_additional_trial":
                return f"missed in a confirming trial by {self._format_cases(finding.cases)}"
        return None

    def _explain_baseline_finding(self, finding: Finding, verdict: Verdict) -> str:
        remedies = self._remedies
        cases = self._format_cases(finding.cases)
        match finding.kind:
            case "regressed" | "broken" | "incomparable":
                assert verdict.comparison is not None
                if self._suite.options.is_recording or not self._can_be_accepted(verdict):
                    return verdict.comparison.summary  # a recording's refusal gives the command
                return self._append_remedy(
                    verdict.comparison.summary, "If that is intended", remedies.format_refusal_command()
                )
            case "no_baseline":
                return self._append_remedy(
                    "there is no baseline", "Record it, and commit it", remedies.format_update_command()
                )
            case "new_dimension":
                return self._append_remedy(
                    "it is not in the baseline", "To add it", remedies.format_fill_command(finding)
                )
            case "new_case_uncompared":
                problem = f"not in the baseline, and so not checked: {cases}"
                return self._append_remedy(problem, "To add them", remedies.format_fill_command(finding))
            case "new_case_failed":
                never_passing_ids = [
                    case_id for case_id in finding.cases if not self._has_passed(case_id, verdict)
                ]
                problem = f"not in the baseline, and passed fewer than 4 of 5 trials: {cases}"
                command = remedies.format_fill_command(finding, never_passing_ids)
                return self._append_remedy(problem, "To add them as they are", command)
            case "case_never_passes":
                return f"would enter the baseline without a passing trial: {cases}"
            case "nothing_to_judge":
                count = len(finding.cases)
                problem = f"{count} of the baseline's cases now give it nothing to judge ({cases})"
                return self._append_remedy(
                    problem, "If that is intended", remedies.format_fill_command(finding, finding.cases)
                )
        problem = "nothing passes it in the baseline, so this gate could never fail"
        if not verdict.blocking:
            return problem
        return (
            f"{problem}. Set `blocking = false`, or fix the agent and record again: "
            f"{remedies.format_update_command()}"
        )

    def explain_run_finding(self, finding: Finding) -> str:
        cases = self._format_cases(finding.cases)
        count = format_count(len(finding.cases), "case")
        match finding.kind:
            case "trials_missing":
                case_count = len(self._suite.shard_cases)
                return (
                    f"{len(finding.cases)} of {case_count} cases did not run all their "
                    f"trials, such as {finding.cases[0]}"
                )
            case "additional_trials_not_run":
                return f"the baseline gate needs additional trials that this run cannot make, for {cases}"
            case "no_judge":
                return f"not checked, since the run has no judge: {', '.join(finding.dimensions)}"
            case "test_failed_in_additional_trial":
                return (
                    "In an additional trial, the test itself failed: "
                    f"{self._format_test_failures(finding.cases)}"
                )
            case "dimension_removed":
                problem = (
                    f"The baseline scores {count} on {finding.dimensions[0]}, which no "
                    f"longer gates them ({cases})"
                )
                return self._append_remedy(
                    problem, "To remove those scores", self._remedies.format_fill_command(finding)
                )
        cause, remedy = _UNSCORED_CAUSES[finding.kind]
        problem = f"{count} of the baseline {'was' if len(finding.cases) == 1 else 'were'} not scored"
        if self._suite.options.mode == "compare":
            return f"{problem}: {cases}"
        if (
            finding.kind == "skipped"
            and not any(case.is_gated for case in self._run.cases)
            and not self._suite.options.is_recording
        ):
            return (
                f"{problem}, because every case was skipped. If this job cannot run "
                "evaluations, omit --agenteval in it"
            )
        command = self._remedies.format_fill_command(
            finding, [] if finding.kind == "deleted" else finding.cases
        )
        return self._append_remedy(f"{problem}, being {cause}: {cases}", remedy, command)

    def _can_be_accepted(self, verdict: Verdict) -> bool:
        """Return whether the gate fails the build, and would pass once the baseline has the new scores."""
        has_own_failure = any(finding.kind in _THRESHOLD_FAILURE_KINDS for finding in verdict.findings)
        is_baseline_only = self._run.rules[verdict.rule].pass_rate == "baseline"
        never_passes = is_baseline_only and not verdict.passed and not self._run.partial
        return verdict.blocking and not has_own_failure and not never_passes

    def _append_remedy(self, problem: str, purpose: str, command: str) -> str:
        """Return `problem` followed by `command`, unless two reports are compared and no baseline exists."""
        return problem if self._suite.options.mode == "compare" else f"{problem}. {purpose}: {command}"

    def _format_cases(self, case_ids: Sequence[str]) -> str:
        return format_name_list([self._names.get(case_id, case_id) for case_id in case_ids])

    def _format_test_failures(self, case_ids: Sequence[str]) -> str:
        failures = [
            f"{case.id} ({trial.test_failure.partition('\n')[0]})"
            for case in self._run.cases
            for trial in case.trials
            if case.id in case_ids and trial.test_failure is not None
        ]
        return format_name_list(failures)

    def _has_passed(self, case_id: str, verdict: Verdict) -> bool:
        """Return whether any trial of the case passed the dimension of `verdict`."""
        rule = self._run.rules[verdict.rule]
        trials = next(case.trials for case in self._run.cases if case.id == case_id)
        return any(compute_trial_outcome(rule, trial) == "passed" for trial in trials)


def _iter_notes(run: Run) -> Iterator[str]:
    if run.selection.is_shard:
        return  # the merge reports these for all the shards
    trials = [trial for case in run.cases for trial in case.trials]
    if rerun_names := [case.name for case in run.cases if case.reruns]:
        count = format_count(len(rerun_names), "rerun case")
        yield (
            f"Only the last attempt counts for {count}, which lifts the rates: "
            f"{format_name_list(rerun_names)}."
        )
    if retry_count := sum(trial.retries for trial in trials):
        yield (
            f"The agent was retried {format_count(retry_count, 'time')} after a rate limit, an overload, "
            "a failed connection or an exception in `retry_on`."
        )
    if additional_count := sum(trial.confirming for trial in trials):
        count = format_count(additional_count, "additional trial")
        yield f"The baseline gate ran {count}, which only its own figures include."
    # A case that was left out, or whose agent crashed, may refer to any tool.
    is_complete = not run.selection.omits_cases and not any(trial.error for trial in trials)
    if is_complete and (tool_names := list_unreferenced_tools(run.cases)):
        yield f"No case that ran expects, forbids or stubs these tools: {', '.join(tool_names)}."
    if skipped_files := run.selection.skipped_files:
        yield f"Skipped during collection, with any cases in them: {format_name_list(skipped_files)}."
