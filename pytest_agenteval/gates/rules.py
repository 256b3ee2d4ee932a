"""Converting a stack's entry for a dimension to a rule."""

from typing import Any

from ..model.base import compute_digest
from ..model.errors import InputError, format_suggestion
from ..model.gate import Gate, Metric, Rule
from ..model.operators import is_number


def parse_gate(raw_spec: Any, direction: str | None, location: str) -> Gate:
    """Return the gate for `true`, a bare threshold, a label or a table."""
    if isinstance(raw_spec, Gate):
        return raw_spec
    if raw_spec is True:
        return Gate()
    if isinstance(raw_spec, str):
        return Gate(labels=[raw_spec])
    if is_number(raw_spec):
        if direction is None:
            raise InputError(
                f"{location}: threshold {raw_spec:g} is ambiguous because the metric has no `direction`. "
                "Set `min`, `max` or `labels`."
            )
        raw_spec = {"min" if direction == "higher" else "max": raw_spec}
    if not isinstance(raw_spec, dict):
        raise InputError(
            f"{location}: write true, a threshold or a table such as {{ min = 1 }}; not {raw_spec!r}."
        )
    return Gate.parse(raw_spec, location)


def build_rule(gate: Gate, metric: Metric, location: str, **rule_fields: Any) -> Rule:
    """Bind `gate` to `metric` and fill in the default threshold. `rule_fields` are `Rule`'s other fields."""
    _validate_gate_against_scale(gate, metric, location)
    direction = metric.direction
    if (gate.min is None) != (gate.max is None):
        direction = "higher" if gate.max is None else "lower"
    if gate.mean is not None and direction is None:
        raise InputError(f"{location}: `mean` needs a direction. Add `min` or `max`.")
    has_suite_bound = gate.mean is not None or (metric.quantity and gate.tolerance is not None)
    has_rate = gate.pass_rate is not None or gate.case_pass_rate is not None
    if not gate.has_threshold and (has_rate or not has_suite_bound):
        if metric.threshold is None:
            example = "min = ... or max = ..."
            if metric.is_categorical:
                example = f'labels = ["{metric.scale[0].label}"]'
            raise InputError(f"{location}: has no default threshold. Give one: {{ {example} }}.")
        gate = gate.replace(**{"min" if direction == "higher" else "max": metric.threshold})
    gate_fields = gate.model_dump(exclude_defaults=True)
    rule_id = compute_digest([rule_fields["stack"], rule_fields["dimension"], gate_fields], length=8)
    return Rule(id=rule_id, metric=metric, direction=direction or "higher", **rule_fields, **dict(gate))


def _validate_gate_against_scale(gate: Gate, metric: Metric, location: str) -> None:
    """Raise `InputError` for a label or bound of `gate` that is not on the scale of `metric`."""
    labels = [point.label for point in metric.scale]
    for label in gate.labels:
        if labels and label.casefold() not in map(str.casefold, labels):
            raise InputError(
                f"{location}: {label!r} is not on this scale. {format_suggestion(label, labels)}"
            )
    for key in ("min", "max", "mean"):
        bound = getattr(gate, key)
        if bound is None:
            continue
        if metric.is_categorical:
            raise InputError(
                f"{location}: this scale has no numbers. Use `labels`, from: {', '.join(labels)}."
            )
        if not metric.is_in_range(bound):
            is_bounded = None not in (metric.low, metric.high)
            scale_range = f"{metric.low:g} to {metric.high:g}" if is_bounded else "its scale"
            raise InputError(f"{location}: {key} = {bound:g} is outside {scale_range}.")
