"""Converting a dimension's trials to observations, in which a higher score is always better."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ..model.gate import Rule
from ..model.result import Trial
from .baseline import StoredTrial, decode_trial, encode_trial
from .sequential_test import Observation
from .violations import compute_trial_outcome


@dataclass(frozen=True, slots=True)
class Measure:
    """How one rule scores a trial. The rule's current threshold applies to baseline trials too."""

    rule: Rule
    kind: Literal["pass_rate", "mean"]
    bounded: bool
    zero: float = 0
    unit: float = 1
    """A score of 1 corresponds to `zero + unit` on the metric's scale."""
    _observations: dict[StoredTrial, Observation | None] = field(default_factory=dict, compare=False)
    """A cache for single scores, since most scales have few distinct ones."""

    @classmethod
    def from_rule(cls, rule: Rule) -> Measure:
        metric = rule.metric
        is_band = rule.min is not None and rule.max is not None
        requires_best_score = rule.mean is None and rule.min is not None and rule.min == metric.high
        is_binary = len(metric.scale) == 2 and rule.has_threshold
        if rule.labels or not rule.is_hard or is_band or requires_best_score or is_binary:
            return cls(rule, "pass_rate", bounded=True)
        if metric.low is None or metric.high is None or metric.low == metric.high:
            return cls(rule, "mean", bounded=False, unit=1 if rule.direction == "higher" else -1)
        if rule.direction == "higher":
            return cls(rule, "mean", bounded=True, zero=metric.low, unit=metric.high - metric.low)
        return cls(rule, "mean", bounded=True, zero=metric.high, unit=metric.low - metric.high)

    def to_observation(self, stored_trial: StoredTrial) -> Observation | None:
        """Return the observation for a stored trial, or None if the dimension did not apply to it."""
        if isinstance(stored_trial, list):
            return self._compute_observation(stored_trial)
        if stored_trial not in self._observations:
            self._observations[stored_trial] = self._compute_observation(stored_trial)
        return self._observations[stored_trial]

    def _compute_observation(self, stored_trial: StoredTrial) -> Observation | None:
        scores = list(decode_trial(stored_trial, self.rule.metric))
        if not scores:
            return None
        passed = all(self.rule.is_satisfied_by(value, label) for value, label in scores)
        values = [value for value, _ in scores if value is not None]
        if self.kind == "pass_rate" or not values:
            return Observation(float(passed), passed)
        score = (math.fsum(values) / len(values) - self.zero) / self.unit
        if not self.bounded:
            return Observation(score, passed)
        score = min(1, max(0, score))
        # Without a threshold, a trial fails if it is in the worse half of the scale.
        return Observation(score, passed if self.rule.has_threshold else score >= 0.5)

    def convert_stored_trials(self, stored_trials: Iterable[StoredTrial]) -> list[Observation]:
        """Return the observations of the stored trials to which the dimension applied."""
        return [observation for observation in map(self.to_observation, stored_trials) if observation]

    def convert_trials(self, trials: Iterable[Trial]) -> list[Observation | None]:
        """Return an entry for each usable trial: its observation, or None if the dimension did not apply."""
        return [self.to_observation(stored) for stored in encode_usable_trials(trials, self.rule)]

    def to_metric_scale(self, score: float) -> float:
        return self.zero + score * self.unit


def encode_usable_trials(trials: Iterable[Trial], rule: Rule) -> list[StoredTrial]:
    """Return the stored form of those `trials` that were scored on the rule's dimension without an error."""
    return [
        encode_trial(trial, rule)
        for trial in trials
        if trial.is_scored_by(rule.evaluator_name) and compute_trial_outcome(rule, trial) != "error"
    ]
