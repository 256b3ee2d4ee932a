"""The definition of an LLM judge, validated against AgentCore's rules so that it can be deployed there."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..model.base import FrozenModel
from ..model.errors import format_suggestion
from ..model.gate import Direction, Metric, ScalePoint
from ..model.result import Level
from .evidence import PLACEHOLDERS_BY_LEVEL, SECTION_RENDERERS

PLACEHOLDER_PATTERN = re.compile(r"\{([A-Za-z_]\w*)\}")
NAME_PATTERN = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,47}")
NAME_RULE = "a name is a letter and then up to 47 letters, digits or underscores"
# Also matches a placeholder that is misspelled with spaces or hyphens.
_BRACED_TEXT_PATTERN = re.compile(r"\{([\w -]+)\}")
_MAX_DIMENSIONS = 50
_MAX_DESCRIPTION_LENGTH = 200
_MAX_DIMENSION_INSTRUCTIONS_LENGTH = 4000


def _validate_description(description: str) -> str:
    if len(description) > _MAX_DESCRIPTION_LENGTH:
        raise ValueError(
            f"has {len(description)} characters, but the maximum is {_MAX_DESCRIPTION_LENGTH}. Shorten it."
        )
    return description


def _validate_scale(scale: list[ScalePoint]) -> list[ScalePoint]:
    """Require two or more points with unique labels, and either no values or at least two distinct ones."""
    labels = {point.label.strip().casefold() for point in scale}
    if len(scale) < 2 or len(labels) < len(scale):
        raise ValueError("a scale needs two or more points, each with its own label.")
    values = {point.value for point in scale}
    if None in values and len(values) > 1:
        raise ValueError("only some points have a `value`. Set it on all points of the scale, or on none.")
    if None not in values and len(values) == 1:
        raise ValueError(
            f"every point has `value` = {scale[0].value:g}, so no score could fail. Use different values."
        )
    return scale


def _parse_direction(direction: object) -> object:
    """Convert "neither" to None, because TOML has no null."""
    return None if direction == "neither" else direction


Description = Annotated[str, AfterValidator(_validate_description)]
Scale = Annotated[list[ScalePoint], AfterValidator(_validate_scale)]
OptionalDirection = Annotated[Direction | None, BeforeValidator(_parse_direction)]


class _Criterion(FrozenModel):
    """The fields that `Rubric` and `Dimension` share."""

    instructions: str = Field(min_length=1)
    scale: Scale | None = None
    direction: OptionalDirection = "higher"
    threshold: float | None = None
    """The threshold of a gate set to `true`. Defaults to the lowest point in the scale's top quarter."""
    safety: bool = False
    """Whether only the best score passes by default, and greetings and unfinished turns are scored."""

    @model_validator(mode="after")
    def _validate_threshold(self) -> Self:
        if self.threshold is None:
            return self
        values = [point.value for point in self.scale or () if point.value is not None]
        if not values or not min(values) <= self.threshold <= max(values):
            raise ValueError(f"`threshold` = {self.threshold:g} is not within the values of its `scale`.")
        if self.direction is None:
            raise ValueError("`threshold` needs a `direction`: higher or lower.")
        return self


class Dimension(_Criterion):
    """One criterion of a multi-dimension judge."""

    scale: Scale

    @model_validator(mode="before")
    @classmethod
    def _reject_request_keys(cls, raw_fields: Any) -> Any:
        for key in ("level", "judge", "model"):
            if isinstance(raw_fields, dict) and key in raw_fields:
                raise ValueError(
                    "an evaluator's dimensions share one request, and so one level and one judge. "
                    f"Remove `{key}`, or define this dimension as a separate evaluator."
                )
        return raw_fields

    @property
    def metric(self) -> Metric:
        """The metric of `scale`, with this dimension's direction and its explicit or default threshold."""
        metric = Metric.from_scale(self.scale)
        if metric.is_categorical:
            return metric
        threshold = self.threshold
        if threshold is None and self.direction == "higher":
            threshold = metric.high if self.safety else metric.threshold
        elif threshold is None and self.direction == "lower":
            threshold = metric.low
        return metric.replace(direction=self.direction, threshold=threshold)


class Rubric(_Criterion):
    """The definition of an LLM judge, from the configuration or a rubric file."""

    level: Level
    dimensions: dict[str, Dimension] = Field(default_factory=dict)
    description: Description = ""
    judge: str | None = None

    @model_validator(mode="after")
    def _validate_dimensions(self) -> Self:
        has_scale = self.scale is not None
        if has_scale == bool(self.dimensions):
            raise ValueError("set either `scale`, for one dimension, or `dimensions`.")
        if len(self.dimensions) > _MAX_DIMENSIONS:
            raise ValueError(
                f"`dimensions` has {len(self.dimensions)} entries, but the maximum is {_MAX_DIMENSIONS}. "
                "Split the evaluator."
            )
        for name, dimension in self.dimensions.items():
            if not NAME_PATTERN.fullmatch(name):
                raise ValueError(f"rename the dimension {name!r}: {NAME_RULE}.")
            if len(dimension.instructions) > _MAX_DIMENSION_INSTRUCTIONS_LENGTH:
                raise ValueError(
                    f"`instructions` of {name!r} has {len(dimension.instructions)} characters, "
                    f"but the maximum is {_MAX_DIMENSION_INSTRUCTIONS_LENGTH}. Shorten it."
                )
        per_dimension_keys = self.model_fields_set & {"direction", "safety"}
        if self.dimensions and per_dimension_keys:
            raise ValueError(f"set `{min(per_dimension_keys)}` on each dimension that it applies to.")
        return self

    @model_validator(mode="after")
    def _validate_placeholders(self) -> Self:
        allowed_names = PLACEHOLDERS_BY_LEVEL[self.level]
        for braced_text in _BRACED_TEXT_PATTERN.findall(self._all_instructions):
            normalized_name = re.sub(r"[ -]+", "_", braced_text.strip())
            is_placeholder = normalized_name in SECTION_RENDERERS or braced_text in self.placeholders
            if is_placeholder and braced_text not in allowed_names:
                suggestion = format_suggestion(normalized_name, allowed_names)
                raise ValueError(
                    f"{{{braced_text}}} is not a placeholder at {self.level} level. {suggestion}"
                )
        if not self.placeholders:
            choices = ", ".join(f"{{{name}}}" for name in allowed_names)
            raise ValueError(f"`instructions` has no placeholder. Use at least one of: {choices}.")
        return self

    @property
    def _all_instructions(self) -> str:
        return "\n".join(criterion.instructions for criterion in (self, *self.dimensions.values()))

    @property
    def placeholders(self) -> list[str]:
        """The sorted names of the placeholders in the instructions of the rubric and its dimensions."""
        return sorted(set(PLACEHOLDER_PATTERN.findall(self._all_instructions)))

    @property
    def parts(self) -> dict[str, Dimension]:
        """`dimensions`, or the rubric itself as a single dimension with the key ""."""
        if self.dimensions:
            return self.dimensions
        fields = {name: getattr(self, name) for name in Dimension.model_fields}
        return {"": Dimension(**fields)}
