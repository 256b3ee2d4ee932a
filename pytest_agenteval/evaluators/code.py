"""The `@evaluator` decorator, which makes an evaluator from a Python function."""

import dataclasses
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, get_args, overload, override

from ..agents.tool_discovery import collect_referenced_names
from ..config import Config
from ..judges.manager import Judge
from ..model.base import truncate_text
from ..model.case import REFERENCE_FIELDS
from ..model.errors import CannotScore, InputError, format_suggestion
from ..model.gate import Direction, Gate, Metric, Rule
from ..model.operators import is_number
from ..model.result import Level
from ..model.session import Turn
from ..runtime.event_loop import resolve_awaitable
from ..runtime.exceptions import iter_leaf_exceptions
from ..runtime.imports import get_named_parameters
from .assertions import convert_assertion_to_score, get_pytest_failure_types, is_assert_only
from .base import Score, Target
from .internals import InternalEvaluator
from .rubric import Dimension
lazy from ..agentcore.handler import handle_event

# The attributes of `Target` that a function can receive by parameter name.
_PARAMETERS_BY_LEVEL: Mapping[str, tuple[str, ...]] = frozendict(
    SESSION=("session", "case"),
    TRACE=("session", "case", "turn", "expected_response"),
    TOOL_CALL=("session", "case", "turn", "tool_call"),
)
type Scale = tuple[float | None, float | None] | Sequence[str] | Sequence[Mapping[str, Any]]


class _UnobservedToolCallsError(Exception):
    """The user's function read `tool_calls` of an `_UnobservedTurn`."""


class _UnobservedTurn(Turn):
    """A turn whose `tool_calls` raises on access, because an empty list would mean that none was made."""

    @override
    def __getattribute__(self, name: str) -> Any:
        if name == "tool_calls":
            raise _UnobservedToolCallsError
        return super().__getattribute__(name)

    @property
    @override
    def said(self) -> str:
        # `Turn.said` reads `tool_calls`, so compute it on a plain `Turn`.
        return Turn.model_construct(**dict(self)).said


class CodeEvaluator(InternalEvaluator):
    """An evaluator that calls `function` for each target and converts its return value to scores."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        level: Level | None = None,
        name: str | None = None,
        dimensions: Sequence[str] = (),
        scale: Scale | None = None,
        direction: Direction = "higher",
        needs: Iterable[str] = (),
        version: str | int = "",
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        if not callable(function):
            raise InputError(f"@evaluator takes keyword options, such as level=..., but got {function!r}.")
        source_function = function.func if isinstance(function, functools.partial) else function
        self.function = function
        self._source_function = source_function
        self.name = name or str(getattr(source_function, "__name__", type(source_function).__name__))
        self.description = (inspect.getdoc(source_function) or "").partition("\n")[0]
        self.version = str(version)
        location = f"@evaluator {self.name}"

        parameters = get_named_parameters(function)
        self.level = level or _infer_level(parameters)
        self._parameter_names = _select_parameter_names(parameters, self.level, location)
        self.needs = _collect_required_references(needs, self._parameter_names, location)
        self.reads = _find_accessed_references(source_function)

        self._has_explicit_scale = scale is not None
        self._metric = _build_metric(scale, direction, location)
        dimension_names = [dimensions] if isinstance(dimensions, str) else dimensions
        self.allows_undeclared_parts = not dimension_names
        self.parts = dict.fromkeys(dimension_names or [""], self._metric)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function, or act as an AWS Lambda handler if the arguments are `(event, context)`."""
        if len(args) == 2 and isinstance(args[0], dict) and "evaluationInput" in args[0]:
            return handle_event(self, args[0])
        return self.function(*args, **kwargs)

    @override
    def get_metric(self, part: str, gate: Gate) -> Metric | None:
        if part not in self.parts and not self.allows_undeclared_parts:
            return None
        if self._has_explicit_scale:
            return self._metric
        bounds = [bound for bound in (gate.min, gate.max, gate.mean) if bound is not None]
        # A `max`, or a bound outside [0, 1], implies a count or a measurement.
        if gate.max is not None or not all(0 <= bound <= 1 for bound in bounds):
            return self._metric.replace(low=None, high=None, threshold=None, quantity=True)
        return self._metric

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        return_value = self._call_function(target)
        if return_value is None and self._is_assert_only:
            return_value = True
        if not isinstance(return_value, Mapping):
            return [_convert_to_score(return_value, "")]
        for key in return_value:
            if not isinstance(key, str) or not key:
                raise CannotScore(f"it returned the key {key!r}. A dimension name must be a non-empty str.")
            if not self.allows_undeclared_parts and key not in self.parts:
                raise CannotScore(f"it returned the undeclared dimension {key!r}. Add it to `dimensions`.")
        return [_convert_to_score(value, part) for part, value in return_value.items()]

    def _call_function(self, target: Target) -> Any:
        """Return the function's result for `target`. Raise `CannotScore` if it reads unobserved calls."""
        if not target.session.tools_observed:
            turns = [_UnobservedTurn.model_construct(**dict(turn)) for turn in target.session.turns]
            target = dataclasses.replace(target, session=target.session.replace(turns=turns))
        arguments = {name: getattr(target, name) for name in self._parameter_names}
        try:
            return resolve_awaitable(self.function(**arguments))
        except (_UnobservedToolCallsError, ExceptionGroup) as error:
            if any(isinstance(leaf, _UnobservedToolCallsError) for leaf in iter_leaf_exceptions(error)):
                target.require_tools()
            raise
        except get_pytest_failure_types() as failure:
            raise AssertionError(str(failure)).with_traceback(failure.__traceback__) from None

    @functools.cached_property
    def _is_assert_only(self) -> bool:
        return not self._has_explicit_scale and is_assert_only(self._source_function)

    @override
    def convert_error_to_score(
        self, error: BaseException, rules: Mapping[str, Sequence[Rule]]
    ) -> Score | None:
        if not isinstance(error, AssertionError):
            return None
        # An assertion cannot be attributed to one of several dimensions.
        if len(self.parts) > 1 or rules.keys() != self.parts.keys():
            return None
        (part,) = rules
        return convert_assertion_to_score(error, rules[part], part)

    @override
    def identity(self, config: Config) -> dict[str, str]:
        identity = super().identity(config)
        if self.version:
            identity["version"] = self.version
        return identity


def _infer_level(parameter_names: Collection[str]) -> Level:
    """Return the coarsest level that provides `parameter_names`."""
    if "tool_call" in parameter_names:
        return "TOOL_CALL"
    if "turn" in parameter_names or "expected_response" in parameter_names:
        return "TRACE"
    return "SESSION"


def _select_parameter_names(
    parameters: Mapping[str, inspect.Parameter], level: Level, location: str
) -> list[str]:
    """Return the `parameters` that `level` provides. Raise `InputError` if any other has no default."""
    if level not in _PARAMETERS_BY_LEVEL:
        raise InputError(f"{location}: unknown level {level!r}. {format_suggestion(level, get_args(Level))}")
    available_names = _PARAMETERS_BY_LEVEL[level]
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in available_names:
            raise InputError(
                f"{location}: unknown parameter {name!r} at {level} level. "
                f"Choose from: {', '.join(available_names)}."
            )
    return [name for name in available_names if name in parameters]


def _collect_required_references(
    needs: Iterable[str], parameter_names: Iterable[str], location: str
) -> frozenset[str]:
    """Return `needs` plus the `parameter_names` that are reference fields. Reject an unknown field."""
    declared_fields = frozenset([needs] if isinstance(needs, str) else needs)
    if unknown_fields := declared_fields.difference(REFERENCE_FIELDS):
        field = min(unknown_fields)
        suggestion = format_suggestion(field, REFERENCE_FIELDS)
        raise InputError(f"{location}: unknown reference {field!r} in `needs`. {suggestion}")
    return declared_fields.union(name for name in parameter_names if name in REFERENCE_FIELDS)


def _find_accessed_references(function: Callable[..., Any]) -> frozenset[str]:
    """Return the reference fields whose names occur in the code object of `function`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return frozenset()
    return frozenset(collect_referenced_names(code)).intersection(REFERENCE_FIELDS)


def _build_metric(scale: Any, direction: Direction, location: str) -> Metric:
    """Return the metric for `scale`: None for 0 to 1, a `(low, high)` pair, or a list of labels or points."""
    if direction not in get_args(Direction):
        suggestion = format_suggestion(direction, get_args(Direction))
        raise InputError(f"{location}: unknown direction {direction!r}. {suggestion}")
    if scale is None:
        scale = (0, 1)
    is_range = len(scale) == 2 and all(bound is None or is_number(bound) for bound in scale)
    if not is_range:
        points = [{"label": point} if isinstance(point, str) else point for point in scale]
        dimension_fields = {"instructions": location, "scale": points, "direction": direction}
        return Dimension.parse(dimension_fields, location).metric
    low, high = (None if bound in (math.inf, -math.inf) else bound for bound in scale)
    best_value = high if direction == "higher" else low
    is_bounded = low is not None and high is not None
    metric_fields = {
        "low": low,
        "high": high,
        "threshold": best_value if is_bounded else None,
        "quantity": not is_bounded,
        "direction": direction,
    }
    return Metric.parse(metric_fields, location)


def _convert_to_score(value: Any, part: str) -> Score:
    """Convert a bool, number, label or `(score, reason)` to a score. Any other `value` is an error score."""
    reason = ""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
        value, reason = value
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool):
        return Score(float(value), "Yes" if value else "No", reason, part)
    if isinstance(value, numbers.Real | Decimal):
        return Score(float(value), None, reason, part)
    if isinstance(value, str):
        return Score(None, value, reason, part)
    value_text = truncate_text(repr(value), 80)
    message = f"it returned {value_text}. Return a bool, number, label or (score, reason)."
    return Score(reason=message, part=part, error=True)


@overload
def evaluator(function: Callable[..., Any], /) -> CodeEvaluator: ...
@overload
def evaluator(
    *,
    level: Level | None = None,
    name: str | None = None,
    dimensions: Sequence[str] = (),
    scale: Scale | None = None,
    direction: Direction = "higher",
    needs: Iterable[str] = (),
    version: str | int = "",
) -> Callable[[Callable[..., Any]], CodeEvaluator]: ...
def evaluator(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make an evaluator from a function with parameters named `session`, `case`, `turn` or `tool_call`.

    The function returns a bool, a number, a label, `(score, reason)`, or a mapping from dimension names to
    those. Alternatively, it returns nothing and uses `assert`, like a test.
    """
    if function is None:
        return functools.partial(CodeEvaluator, **options)
    return CodeEvaluator(function, **options)
