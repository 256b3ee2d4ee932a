"""Deciding one case: the outcome of its results and trials, and its status."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..model.gate import Rule, is_at_least
from ..model.result import CaseStatus, Outcome, Result, Trial

_OUTCOMES_BY_SEVERITY: tuple[Outcome, ...] = ("error", "failed", "passed")


def compute_result_outcome(rule: Rule, result: Result) -> Outcome:
    """Return the outcome of `result` under this one rule, where a dimension may have several."""
    if result.outcome in ("error", "not_applicable"):
        return result.outcome
    return "passed" if rule.is_satisfied_by(result.value, result.label) else "failed"


def get_worst_outcome(outcomes: Iterable[Outcome]) -> Outcome:
    distinct_outcomes = set(outcomes)
    for outcome in _OUTCOMES_BY_SEVERITY:
        if outcome in distinct_outcomes:
            return outcome
    return "not_applicable"


def compute_trial_outcome(rule: Rule, trial: Trial) -> Outcome:
    """Return the worst outcome of the trial's results under `rule`. A missing result is an error."""
    outcomes = [
        compute_result_outcome(rule, result) for result in trial.results if result.dimension == rule.dimension
    ]
    if not outcomes:
        return "error" if trial.is_scored_by(rule.evaluator_name) else "not_applicable"
    return outcomes[0] if len(outcomes) == 1 else get_worst_outcome(outcomes)


def compute_trial_mean(rule: Rule, trial: Trial) -> float | None:
    """Return the mean of the trial's numeric scores on the rule's dimension, or None if it has none."""
    values = [
        result.value
        for result in trial.results
        if result.dimension == rule.dimension and result.value is not None
    ]
    return sum(values) / len(values) if values else None


def meets_pass_rate(pass_count: float, trial_count: float, pass_rate: float) -> bool:
    return is_at_least(pass_count, pass_rate * trial_count)


@dataclass(frozen=True, slots=True)
class Violation:
    """A rule that at least one trial of a case did not satisfy, with the counts of its trials."""

    rule: Rule
    passed: int
    failed: int
    errors: int

    @property
    def is_within_rate(self) -> bool:
        """Whether the rule's `pass_rate` or `case_pass_rate` allows it. No rate allows an error."""
        if self.errors:
            return False
        if self.rule.case_pass_rate is not None:
            return meets_pass_rate(self.passed, self.passed + self.failed, self.rule.case_pass_rate)
        return self.rule.pass_rate is not None

    @property
    def is_tolerated(self) -> bool:
        """Whether the case's test passes despite it."""
        return self.is_within_rate or not self.rule.blocking


def find_violations(rules: Iterable[Rule], trials: Sequence[Trial]) -> list[Violation]:
    violations = []
    for rule in rules:
        outcomes = [compute_trial_outcome(rule, trial) for trial in trials]
        if "failed" in outcomes or "error" in outcomes:
            violation = Violation(
                rule, outcomes.count("passed"), outcomes.count("failed"), outcomes.count("error")
            )
            violations.append(violation)
    return violations


def compute_case_status(violations: Sequence[Violation], trials: Sequence[Trial]) -> CaseStatus:
    """Return the status of a case that ran `trials`, which gave `violations`."""
    fatal_violations = [violation for violation in violations if not violation.is_tolerated]
    if any(trial.error for trial in trials) or any(violation.errors for violation in fatal_violations):
        return "error"
    if fatal_violations or any(trial.test_failure is not None for trial in trials):
        return "failed"
    return "tolerated" if violations else "passed"
