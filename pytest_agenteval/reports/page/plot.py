"""The geometry of one dimension's interval plot. Positions are percentages of the axis length."""

from typing import NamedTuple

from ...model.gate import Rule
from ...model.run import Interval, Verdict
from ..formatting import format_number


class Marker(NamedTuple):
    """One plotted estimate, with the positions of its value and confidence interval."""

    name: str
    value_label: str
    position: float
    interval: Interval | None
    accessible_label: str


class Plot(NamedTuple):
    title: str
    markers: list[Marker]
    ticks: list[tuple[float, str]]
    """The position and label of each axis tick."""
    threshold_position: float | None
    """The position of the gate's suite-level threshold."""


class _Estimate(NamedTuple):
    name: str
    value: float
    interval: Interval | None


class _Axis(NamedTuple):
    low: float
    high: float
    is_rate: bool
    unit: str

    def compute_position(self, value: float) -> float:
        """Return the position of `value`, clamped to the range 0 to 100."""
        fraction = (value - self.low) / (self.high - self.low)
        return round(100 * min(1, max(0, fraction)), 2)

    def format_value(self, value: float) -> str:
        """Format `value` as a percentage on a pass rate axis, and otherwise with the unit."""
        if self.is_rate:
            return f"{round(value * 100, 1):g}%"
        return f"{format_number(value)}{self.unit}"


def build_plot(verdict: Verdict, rule: Rule) -> Plot | None:
    """Plot the pass rate or mean of `verdict` and of its baseline. Return None if nothing was scored."""
    comparison = verdict.comparison
    if comparison and comparison.baseline is not None and comparison.candidate is not None:
        is_rate = comparison.measure == "pass_rate"
        estimates = [
            _Estimate("Baseline", comparison.baseline, comparison.baseline_interval),
            _Estimate("This run", comparison.candidate, comparison.candidate_interval),
        ]
    elif verdict.mean is not None and not rule.has_threshold:
        is_rate = False
        estimates = [_Estimate("This run", verdict.mean, None)]
    elif verdict.pass_rate is not None:
        is_rate = True
        estimates = [_Estimate("This run", verdict.pass_rate, verdict.interval)]
    else:
        return None

    if is_rate:
        title = "Pass rate"
        threshold = None if rule.pass_rate == "baseline" else rule.pass_rate
        axis = _Axis(0.0, 1.0, is_rate=True, unit="")
    else:
        title = f"Mean, {rule.direction} is better"
        threshold = rule.mean
        axis = _build_mean_axis(rule, estimates)
    markers = [_build_marker(estimate, axis) for estimate in estimates]
    tick_values = (axis.low, (axis.low + axis.high) / 2, axis.high)
    ticks = [(axis.compute_position(value), axis.format_value(value)) for value in tick_values]
    threshold_position = None if threshold is None else axis.compute_position(threshold)
    return Plot(title, markers, ticks, threshold_position)


def _build_mean_axis(rule: Rule, estimates: list[_Estimate]) -> _Axis:
    """Span the metric's full range, so that a small change looks small. Fit an unbounded end to the data."""
    values = [value for estimate in estimates for value in (estimate.value, *(estimate.interval or ()))]
    if rule.mean is not None:
        values.append(rule.mean)
    low = min(0, *values) if rule.metric.low is None else rule.metric.low
    high = float(f"{max(values) * 1.15:.2g}") if rule.metric.high is None else rule.metric.high
    return _Axis(low, high if high > low else low + 1, is_rate=False, unit=rule.metric.unit)


def _build_marker(estimate: _Estimate, axis: _Axis) -> Marker:
    value_label = axis.format_value(estimate.value)
    accessible_label = f"{estimate.name}: {value_label}"
    interval = None
    if estimate.interval:
        low, high = estimate.interval
        interval = (axis.compute_position(low), axis.compute_position(high))
        accessible_label += f", 95% interval {axis.format_value(low)} to {axis.format_value(high)}"
    return Marker(
        estimate.name, value_label, axis.compute_position(estimate.value), interval, accessible_label
    )
