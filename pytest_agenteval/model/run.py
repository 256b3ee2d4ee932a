"""A finished run and its verdicts, which is all that a report reads."""

from collections import Counter
from typing import Literal

from pydantic import Field

from .base import FrozenModel
from .gate import Rule
from .result import CaseResult, JudgeUsage
from .selection import Selection

Interval = tuple[float, float]
Status = Literal["passed", "failed", "error", "incomplete"]
FindingKind = Literal[
    # A gate was not evaluated.
    "no_judge",
    "run_incomplete",
    "decided_by_merge",
    "no_case_selected",
    # A gate failed on its own thresholds.
    "trial_errors",
    "no_tagged_case",
    "no_applicable_case",
    "all_cases_skipped",
    "pass_rate_too_low",
    "mean_out_of_bounds",
    "mean_undefined",
    "violated",
    "violated_in_additional_trial",
    # A gate failed against the baseline.
    "no_baseline",
    "new_dimension",
    "incomparable",
    "baseline_never_passes",
    "regressed",
    "broken",
    "new_case_failed",
    "new_case_uncompared",
    "case_never_passes",
    "nothing_to_judge",
    # Cases of the baseline were not scored.
    "deleted",
    "uncollected",
    "dropped",
    "skipped",
    "xfailed",
    "dimension_removed",
    # The run as a whole.
    "trials_missing",
    "additional_trials_not_run",
    "test_failed_in_additional_trial",
]


class Finding(FrozenModel):
    """One reason why a gate or a run did not pass."""

    kind: FindingKind
    cases: list[str] = Field(default_factory=list)
    """Case ids."""
    dimensions: list[str] = Field(default_factory=list)
    message: str = ""
    """The finding as a sentence, with the command that resolves it. The reports package fills it in."""


class CaseChange(FrozenModel):
    """One case's pass rate or mean score in the baseline and in the candidate."""

    case: str
    baseline: float
    candidate: float
    baseline_trials: int
    candidate_trials: int


class IdentityChange(FrozenModel):
    """A difference in what produces a dimension's scores, such as its judge."""

    key: str
    baseline: str | None
    candidate: str | None


class Comparison(FrozenModel):
    """One dimension compared with the baseline. Lists of cases hold their ids."""

    outcome: Literal["regressed", "improved", "unchanged", "error"]
    summary: str = ""
    """The comparison as a sentence. The reports package fills it in."""
    measure: Literal["pass_rate", "mean"] = "pass_rate"
    paired: int = 0
    baseline: float | None = None
    candidate: float | None = None
    baseline_interval: Interval | None = None
    candidate_interval: Interval | None = None
    p_value: float | None = None
    detectable_drop: float | None = None
    """The smallest suite-wide drop that this comparison would usually detect."""
    suite_dropped: bool = False
    """Whether the dimension as a whole regressed, as opposed to single cases."""
    within_tolerance: bool = False
    """Whether a significant drop was smaller than the gate's `tolerance`."""
    undecided: bool = False
    """Whether a drop was neither confirmed nor dismissed by the last round."""
    identity_changes: list[IdentityChange] = Field(default_factory=list)
    evaluator_revised: bool = False
    """Whether a release changed how the evaluator scores after the baseline was recorded."""
    response_model_change: IdentityChange | None = None
    """Set if the judge's model name resolved to other models than it did for the baseline."""
    worse: list[CaseChange] = Field(default_factory=list)
    """Largest drop first."""
    better: list[CaseChange] = Field(default_factory=list)
    broken: list[str] = Field(default_factory=list)
    """Reliable in the baseline, and now failing too often for chance."""
    unconfirmed: list[str] = Field(default_factory=list)
    """Now failing or unscored, with too little evidence to distinguish that from noise."""
    unprotected: list[str] = Field(default_factory=list)
    """Too flaky in the baseline for a break in that case alone to be detected."""
    new: list[str] = Field(default_factory=list)
    edited: list[str] = Field(default_factory=list)
    removed: list[str] = Field(default_factory=list)


class Verdict(FrozenModel):
    """One rule's outcome over the suite. Counts are of trials, and lists of cases hold their ids."""

    rule: str
    stack: str
    dimension: str
    outcome: Literal["passed", "failed", "error", "not_evaluated"]
    blocking: bool = True
    findings: list[Finding] = Field(default_factory=list)
    reason: str = ""
    """The messages of `findings`, joined."""
    own_test: bool = False
    """Whether the suite decided it, so that it is reported as a separate test."""
    trials: int = 0
    passed: int = 0
    failed: int = 0
    errors: int = 0
    not_applicable: int = 0
    pass_rate: float | None = None
    """`passed` divided by `scored`."""
    interval: Interval | None = None
    """95%, with cases as clusters."""
    mean: float | None = None
    pass_hat_k: dict[int, float] = Field(default_factory=dict)
    pass_at_k: dict[int, float] = Field(default_factory=dict)
    missed: list[str] = Field(default_factory=list)
    flaky: list[str] = Field(default_factory=list)
    known_failures: list[str] = Field(default_factory=list)
    """Cases that pass no trial, in the baseline or now, under `pass_rate = "baseline"`."""
    comparison: Comparison | None = None

    @property
    def scored(self) -> int:
        return self.passed + self.failed

    @property
    def fails_build(self) -> bool:
        return self.blocking and self.outcome in ("failed", "error")


class Run(FrozenModel):
    cases: list[CaseResult] = Field(default_factory=list)
    rules: dict[str, Rule] = Field(default_factory=dict)
    gates: list[Verdict] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    """Failures that belong to no single gate, such as baseline cases that were not scored."""
    selection: Selection = Field(default_factory=Selection)
    partial: bool = False
    """Whether the command line left out any required check."""
    deselected_count: int = 0
    """The number of cases that the command line is known to have left out."""
    waived: list[str] = Field(default_factory=list)
    """Cases that were not collected or selected, where the baseline accepts that or has no scores."""
    incomplete: list[str] = Field(default_factory=list)
    """Why the run did not finish, in sentences."""
    other_failures: int = 0
    """The number of tests that failed although every gate passed."""
    gate_changes: list[str] = Field(default_factory=list)
    """What this branch changed in the gate itself. Reports show these first."""
    notes: list[str] = Field(default_factory=list)
    spend: list[JudgeUsage] = Field(default_factory=list)
    """Totals for each evaluator and model."""
    suite: str = ""
    """A hash of the cases and their rules, which all shards of one run share."""
    mode: str | None = None
    """What the run did with the baseline; see `GateOptions.mode`."""
    commit: str | None = None
    """The git commit that a shard ran on."""

    @property
    def status(self) -> Status:
        """The run's status. It is derived here and stored nowhere, so no step can leave it stale."""
        if self.incomplete or any(finding.kind in INCOMPLETE_KINDS for finding in self.findings):
            return "incomplete"
        outcomes = {gate.outcome for gate in self.gates if gate.blocking} | {
            case.status for case in self.cases
        }
        if "error" in outcomes:
            return "error"
        if "failed" in outcomes or self.findings or self.other_failures:
            return "failed"
        return "passed"

    def get_response_models(self, evaluator_name: str) -> set[str]:
        """Return the models that answered the evaluator's judge requests, according to the provider."""
        entries = [usage for usage in self.spend if usage.evaluator == evaluator_name]
        return {name for usage in entries for name in usage.response_models}

    def get_display_names(self) -> dict[str, str]:
        """Return each case's scenario id, or its full id where several share one, keyed by case id."""
        name_counts = Counter(case.name for case in self.cases)
        return {case.id: case.name if name_counts[case.name] == 1 else case.id for case in self.cases}


UNSCORED_KINDS: frozenset[FindingKind] = frozenset(
    {"deleted", "uncollected", "dropped", "skipped", "xfailed", "dimension_removed"}
)
INCOMPLETE_KINDS: frozenset[FindingKind] = frozenset(
    {"trials_missing", "additional_trials_not_run", "no_judge"}
)
