"""Request scores from a judge, and validate its response against the scales."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..judges.manager import Judge
from ..judges.protocol import Request
from ..judges.response_parsing import InvalidAnswer, parse_json_response
from ..model.base import truncate_text
from ..model.errors import CannotScore
from ..model.gate import Metric, ScalePoint
from ..model.operators import is_number
from .base import Score

type Scales = Mapping[str, Sequence[ScalePoint]]
"""The scale of each part. A single part named "" is requested at the top level of the response."""


def build_object_schema(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of an object that has all of `properties` and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def build_response_schema(scales: Scales) -> dict[str, Any]:
    """Return the JSON Schema of a judge response with a reason and then a label for each part.

    It uses only keywords that every provider's strict mode accepts.
    """
    part_schemas = {}
    for part, scale in scales.items():
        score_schema = {"type": "string", "enum": [point.label for point in scale]}
        part_schemas[part] = build_object_schema({"reason": {"type": "string"}, "score": score_schema})
    return part_schemas.get("") or build_object_schema(part_schemas)


def request_scores(judge: Judge, system_prompt: str, evidence: str, scales: Scales) -> list[Score]:
    """Return the judge's score for each part. A missing or invalid part gives an error for that part only."""
    request = Request(system_prompt, evidence, build_response_schema(scales))
    try:
        return judge.ask(request, lambda response_text: _parse_scores(response_text, scales))
    except InvalidAnswer as error:
        valid_scores = {score.part: score for score in error.partial or ()}
        return [valid_scores.get(part) or Score(reason=str(error), part=part, error=True) for part in scales]


def _parse_scores(response_text: str, scales: Scales) -> list[Score]:
    """Return a score for every part, or raise `InvalidAnswer` with the valid scores in `partial`."""
    response = parse_json_response(response_text)
    if not isinstance(response, dict):
        raise InvalidAnswer(f"the reply is not a JSON object: {truncate_text(response_text, 200)!r}")
    scores = []
    error_messages = []
    for part, scale in scales.items():
        entry = response.get(part) if part else response
        try:
            scores.append(_parse_score(entry, part, scale))
        except InvalidAnswer as error:
            error_messages.append(f"{part}: {error}" if part else str(error))
    if error_messages:
        combined_error = InvalidAnswer("; ".join(error_messages))
        combined_error.partial = scores
        raise combined_error
    return scores


def _parse_score(entry: Any, part: str, scale: Sequence[ScalePoint]) -> Score:
    """Convert a `{"reason": ..., "score": ...}` object to a score on `scale`, or raise `InvalidAnswer`."""
    # These messages are sent to the judge in a correction request.
    if not isinstance(entry, dict) or entry.get("score") is None:
        raise InvalidAnswer('"score" is missing')
    raw_score = entry["score"]
    point_with_numeric_label = find_scale_point(scale, str(raw_score)) if is_number(raw_score) else None
    point = find_scale_point(scale, raw_score) or point_with_numeric_label
    if point is None and isinstance(raw_score, str):
        with contextlib.suppress(ValueError):
            point = find_scale_point(scale, float(raw_score))
    if point is None:
        labels = ", ".join(point.label for point in scale)
        raise InvalidAnswer(f"the score {truncate_text(repr(raw_score), 80)} is not one of: {labels}")
    if point_with_numeric_label not in (None, point):
        raise InvalidAnswer(
            f"the score {raw_score} is one point's label and another's value. Quote the label"
        )
    reason = entry.get("reason")
    if not isinstance(reason, str):
        raise InvalidAnswer('"reason" is missing')
    return Score(point.value, point.label, reason, part)


def find_scale_point(scale: Sequence[ScalePoint], label_or_value: object) -> ScalePoint | None:
    """Return the point of `scale` with this label (case-insensitive) or numeric value, or None."""
    if isinstance(label_or_value, str):
        label = label_or_value.strip().casefold()
        return next((point for point in scale if point.label.strip().casefold() == label), None)
    if is_number(label_or_value):
        return next((point for point in scale if point.value == label_or_value), None)
    return None


def resolve_score(score: Score, metric: Metric, *, needs_number: bool) -> tuple[float | None, str | None]:
    """Return the value and label of `score` on the metric's scale, or raise `CannotScore`."""
    value = score.value
    label = score.label
    if metric.scale and None in (value, label):
        point = find_scale_point(metric.scale, label or value)
        if point is None:
            labels = ", ".join(point.label for point in metric.scale)
            raise CannotScore(f"{label or value!r} is not on the scale: {labels}.")
        return point.value, point.label
    if value is None:
        if needs_number or label is None:
            raise CannotScore(f"the gate needs a number, and the score is {label!r}. Gate it with `labels`.")
    elif not math.isfinite(value):
        raise CannotScore(f"the score is {value}, which is not a finite number.")
    elif not metric.is_in_range(value):
        raise CannotScore(f"the score {value:g} is outside the scale, {metric.low} to {metric.high}.")
    return value, label
