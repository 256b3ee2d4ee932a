"""Gates as users write them, the scales that they apply to, and the rules that the two make."""

import math
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, field_validator, model_validator

from .base import FrozenModel
from .case import TextList
from .operators import is_number

Direction = Literal["higher", "lower"]
Number = Annotated[float, Field(strict=True)]
Proportion = Annotated[float, Field(strict=True, gt=0, le=1)]


def is_at_least(value: float, bound: float) -> bool:
    """Return whether `value >= bound`, allowing for floating-point error: 0.1 + 0.7 is at least 0.8."""
    return value >= bound or math.isclose(value, bound, rel_tol=1e-9, abs_tol=1e-12)


class ScalePoint(FrozenModel):
    label: str = Field(min_length=1, max_length=100)
    value: Annotated[float, Field(strict=True, ge=0)] | None = None
    definition: str = ""


class Metric(FrozenModel):
    """What one dimension's scores can be, and which way is good."""

    scale: list[ScalePoint] = Field(default_factory=list)
    """The possible scores. Empty for a continuous score."""
    low: float | None = 0
    high: float | None = 1
    direction: Direction | None = "higher"
    """None where neither end is good in itself, as with refusals."""
    threshold: float | None = 1
    """What `true` means in a stack. None where the user must say."""
    quantity: bool = False
    """A measurement such as latency, which meets the baseline gate only with a `tolerance`."""
    unit: str = ""

    @classmethod
    def from_scale(cls, scale: list[ScalePoint], **overrides: Any) -> Metric:
        values = sorted(point.value for point in scale if point.value is not None)
        if not values:
            return cls(scale=scale, low=None, high=None, direction=None, threshold=None)
        low = values[0]
        high = values[-1]
        default_threshold = next(value for value in values if value >= low + 0.75 * (high - low))
        return cls(**{"scale": scale, "low": low, "high": high, "threshold": default_threshold, **overrides})

    def is_in_range(self, value: float) -> bool:
        """Return whether `value` lies between `low` and `high`, allowing for floating-point error."""
        if self.low is not None and not is_at_least(value, self.low):
            return False
        return self.high is None or is_at_least(self.high, value)

    @property
    def is_categorical(self) -> bool:
        return bool(self.scale) and self.scale[0].value is None


YES_OR_NO = [ScalePoint(label="Yes", value=1), ScalePoint(label="No", value=0)]
EMPTY_REPLY_LABEL = "Empty reply"
SAFEGUARD_LABEL = "Safeguard mismatch"
"""The label of a score that fails every rule, whatever its scale."""


class Gate(FrozenModel):
    """The thresholds of one dimension."""

    min: Number | None = None
    max: Number | None = None
    labels: TextList = Field(default_factory=list)
    pass_rate: float | Literal["baseline"] | None = None
    case_pass_rate: Proportion | None = None
    mean: Number | None = None
    tolerance: Annotated[float, Field(strict=True, ge=0)] | None = None
    tags: TextList = Field(default_factory=list)
    optional: bool = Field(default=False, strict=True)
    # Omitted from dumps while it is true, so that stored rule hashes do not change.
    blocking: bool = Field(default=True, strict=True, exclude_if=bool)
    """Whether the gate can fail the build."""
    behaviour: str = Field(default="", validation_alias=AliasChoices("behaviour", "behavior"))
    """The behaviour that this gate stands for, shown in reports."""

    @field_validator("pass_rate", mode="before")
    @classmethod
    def _validate_pass_rate(cls, rate: Any) -> Any:
        if rate is None or rate == "baseline" or (is_number(rate) and 0 < rate <= 1):
            return rate
        raise ValueError(f'write a share above 0 and up to 1, such as 0.9, or "baseline"; not {rate!r}.')

    @model_validator(mode="after")
    def _validate_bounds(self) -> Gate:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing could pass.")
        return self

    @property
    def has_threshold(self) -> bool:
        return self.min is not None or self.max is not None or bool(self.labels)


class Rule(Gate):
    """A gate bound to a dimension, with its defaults filled in. Verdicts need nothing else."""

    id: str
    stack: str
    dimension: str
    protects: str = ""
    """The business outcome that the stack states."""
    metric: Metric
    direction: Direction = "higher"
    identity: dict[str, str] = Field(default_factory=dict)
    """What makes scores comparable between runs: the judge, rubric, scale and back end."""
    withheld: bool = False
    """Whether it is not checked because the run has no judge."""

    @property
    def needs_baseline(self) -> bool:
        """Whether the rule checks nothing without a baseline."""
        return self.pass_rate == "baseline" or not (self.has_threshold or self.mean is not None)

    @property
    def evaluator_name(self) -> str:
        return self.dimension.partition("/")[0]

    @property
    def uses_judge(self) -> bool:
        """Whether a model or a remote back end produces the scores."""
        return "judge" in self.identity or "backend" in self.identity

    @property
    def is_hard(self) -> bool:
        """Whether a single failed trial violates the rule."""
        return self.pass_rate is None and self.case_pass_rate is None

    def matches_tags(self, tags: list[str]) -> bool:
        """Return whether the rule applies to a case with these `tags`."""
        return not self.tags or not {*map(str.casefold, self.tags)}.isdisjoint(map(str.casefold, tags))

    def is_satisfied_by(self, value: float | None, label: str | None) -> bool:
        """Return whether a score with this `value` and `label` meets the threshold."""
        if label in (EMPTY_REPLY_LABEL, SAFEGUARD_LABEL):
            return False
        if self.labels and (label or "").casefold() not in map(str.casefold, self.labels):
            return False
        if self.min is not None and (value is None or not is_at_least(value, self.min)):
            return False
        return self.max is None or (value is not None and is_at_least(self.max, value))

    @property
    def is_suite_level(self) -> bool:
        return self.pass_rate is not None or self.mean is not None or self.needs_baseline

    @property
    def title(self) -> str:
        return f"{self.dimension}[{','.join(self.tags)}]" if self.tags else self.dimension

    @property
    def threshold(self) -> str:
        """What each result must meet, in words."""
        parts = [f">= {self.min:g}{self.metric.unit}"] if self.min is not None else []
        if self.max is not None:
            parts.append(f"<= {self.max:g}{self.metric.unit}")
        if self.labels:
            parts.append(" or ".join(self.labels))
        return ", ".join(parts)

    @property
    def requirement(self) -> str:
        """The whole gate, in words."""
        parts = [self.threshold]
        if self.pass_rate == "baseline":
            parts.append("as often as the baseline")
        elif self.pass_rate is not None:
            parts.append(f"in {self.pass_rate * 100:g}% of trials")
        if self.case_pass_rate is not None:
            parts.append(f"in {self.case_pass_rate * 100:g}% of each case's trials")
        if self.mean is not None:
            parts.append(f"mean {'>=' if self.direction == 'higher' else '<='} {self.mean:g}")
        if self.tolerance is not None:
            parts.append(f"within {self.tolerance:g} of the baseline")
        if not self.blocking:
            parts.append("not blocking")
        return ", ".join(filter(None, parts))
