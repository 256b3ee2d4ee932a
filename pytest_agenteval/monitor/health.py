"""Per-dimension statistics, over a rolling window of sessions and over the whole run."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..gates.rates import compute_rate_interval
from ..gates.violations import compute_trial_mean, compute_trial_outcome, meets_pass_rate
from ..model.base import compute_digest
from ..model.gate import Rule
from ..model.result import Outcome, Trial
from ..model.run import Verdict


@dataclass(slots=True)
class _OutcomeCounts:
    """The field names are keys in the state database."""

    passed: int = 0
    failed: int = 0
    error: int = 0
    not_applicable: int = 0
    total: float = 0
    """The sum of the numeric scores."""
    valued: int = 0
    """The number of scores in `total`."""

    def add(self, outcome: Outcome, score: float | None) -> None:
        setattr(self, outcome, getattr(self, outcome) + 1)
        if score is not None and outcome != "error":
            self.total += score
            self.valued += 1


@dataclass(slots=True)
class _DimensionStatistics:
    rule: Rule
    recent_results: deque[tuple[Outcome, float | None]]
    run_counts: _OutcomeCounts = field(default_factory=_OutcomeCounts)


class HealthTracker:
    def __init__(self, rules: Sequence[Rule], window_size: int, snapshot: dict[str, Any] | None) -> None:
        """Restore `snapshot`, from `serialize`, unless the gates or judges in `rules` have changed."""
        self.window_size = window_size
        self._rules_digest = compute_digest(
            [rule.model_dump(exclude={"identity": {"revision"}}) for rule in rules]
        )
        self._statistics: dict[str, _DimensionStatistics] = {}
        if snapshot and snapshot["stack"] == self._rules_digest:
            for entry in snapshot["dimensions"]:
                rule = Rule.model_validate(entry["rule"])
                recent_results = deque(entry["recent"], window_size)
                run_counts = _OutcomeCounts(**entry["whole"])
                self._statistics[rule.id] = _DimensionStatistics(rule, recent_results, run_counts)

    def serialize(self) -> dict[str, Any]:
        """Return a JSON-serializable snapshot of the statistics."""
        dimensions = [
            {
                "rule": statistics.rule.model_dump(),
                "recent": list(statistics.recent_results),
                "whole": asdict(statistics.run_counts),
            }
            for statistics in self._statistics.values()
        ]
        return {"stack": self._rules_digest, "dimensions": dimensions}

    def add_trial(self, rules: Iterable[Rule], trial: Trial) -> None:
        """Add the outcome and mean score of `trial` under each of `rules`."""
        for rule in rules:
            if rule.id not in self._statistics:
                self._statistics[rule.id] = _DimensionStatistics(rule, deque(maxlen=self.window_size))
            statistics = self._statistics[rule.id]
            outcome = compute_trial_outcome(rule, trial)
            score = compute_trial_mean(rule, trial)
            statistics.recent_results.append((outcome, score))
            statistics.run_counts.add(outcome, score)

    def reset_run_counts(self) -> None:
        """Clear the counts of the run, and keep the rolling window."""
        for statistics in self._statistics.values():
            statistics.run_counts = _OutcomeCounts()

    def compute_window_verdicts(self) -> list[tuple[Rule, Verdict]]:
        """Return each rule with its verdict over the last `window_size` sessions."""
        verdicts = []
        for statistics in self._statistics.values():
            counts = _OutcomeCounts()
            for outcome, score in statistics.recent_results:
                counts.add(outcome, score)
            verdicts.append((statistics.rule, _compute_verdict(statistics.rule, counts)))
        return verdicts

    def compute_run_verdicts(self) -> list[tuple[Rule, Verdict]]:
        """Return each rule that has results in the current run, with its verdict over that run."""
        return [
            (statistics.rule, _compute_verdict(statistics.rule, statistics.run_counts))
            for statistics in self._statistics.values()
            if statistics.run_counts != _OutcomeCounts()
        ]


def _compute_verdict(rule: Rule, counts: _OutcomeCounts) -> Verdict:
    """Apply the `pass_rate` and `mean` thresholds of `rule` to `counts`."""
    scored_count = counts.passed + counts.failed
    mean = counts.total / counts.valued if counts.valued else None
    # Live traffic has no baseline or repeated trials, so only a numeric `pass_rate` tolerates a failure.
    min_pass_rate = rule.pass_rate if isinstance(rule.pass_rate, float) else 1
    outcome: Literal["passed", "failed", "error", "not_evaluated"]
    if counts.error:
        outcome = "error"
    elif not scored_count:
        outcome = "not_evaluated"
    elif meets_pass_rate(counts.passed, scored_count, min_pass_rate) and _meets_mean_threshold(rule, mean):
        outcome = "passed"
    else:
        outcome = "failed"
    samples = [(1, 1)] * counts.passed + [(0, 1)] * counts.failed
    return Verdict(
        rule=rule.id,
        stack=rule.stack,
        dimension=rule.dimension,
        outcome=outcome,
        trials=scored_count + counts.error + counts.not_applicable,
        passed=counts.passed,
        failed=counts.failed,
        errors=counts.error,
        not_applicable=counts.not_applicable,
        pass_rate=counts.passed / scored_count if scored_count else None,
        interval=compute_rate_interval(samples) if scored_count else None,
        mean=mean,
    )


def _meets_mean_threshold(rule: Rule, mean: float | None) -> bool:
    """Return whether `mean` is at least as good as `rule.mean`, or `rule` has no such threshold."""
    if rule.mean is None:
        return True
    sign = 1 if rule.direction == "higher" else -1
    return mean is not None and sign * (mean - rule.mean) >= -1e-9
