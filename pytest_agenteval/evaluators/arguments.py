"""Compare an actual JSON value, such as a tool call's arguments, with an expected one that has operators.

A test of a value has three outcomes: True, False, or None if the value is missing or has the wrong type.
Only True is a match, and `$not` leaves None unchanged.
"""

import datetime
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from ..model.base import to_jsonable, to_text, truncate_text
from ..model.operators import get_argument_name, has_operator, is_number, parse_date
from ..model.text import normalize_text
from .patterns import has_match
lazy from ..privacy.credentials import create_credential_masker

type ExtraKeys = Literal["forbidden", "top_level", "nested"]
"""Where the actual value may have keys that the expected value does not list."""
type ReferenceResolver = Callable[[str, Any], Iterable[Any]]
"""Returns the values at a `$from` path. Given a value to search for, it may omit unequal ones."""

ABSENT = sentinel("ABSENT")
_DEFAULT_RELATIVE_TOLERANCE = 1e-6
_DEFAULT_ABSOLUTE_TOLERANCE = 1e-12
_MAX_VALUE_LENGTH = 160
_CONTEXT_LENGTH = 40
_DECIMAL_TEXT_PATTERN = re.compile(r"-?\d+\.\d+")
_COMPARISONS = frozendict({"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le})


class Mismatch(NamedTuple):
    """A path whose values differ. A value is `ABSENT` if only the other side has the key."""

    path: str
    expected: Any
    actual: Any
    is_comparable: bool = True
    """False if `actual` is missing or has the wrong type."""


def iter_mismatches(
    expected: Any,
    actual: Any,
    *,
    extra_keys: ExtraKeys = "forbidden",
    resolve_reference: ReferenceResolver | None = None,
) -> Iterator[Mismatch]:
    """Yield the differences between `actual` and `expected`, which has passed `validate_operators`."""
    comparer = _Comparer(resolve_reference, allows_nested_extra_keys=extra_keys == "nested")
    return comparer.iter_mismatches(expected, actual, "", allows_extra_keys=extra_keys != "forbidden")


def convert_to_hashable(value: Any) -> Hashable:
    """Return a hashable value that is equal for equal JSON values."""
    if isinstance(value, dict):
        return frozendict({key: convert_to_hashable(item) for key, item in value.items()})
    if isinstance(value, list):
        return tuple(map(convert_to_hashable, value))
    if isinstance(value, str):
        return normalize_text(value)
    return (is_number(value), value)  # `True == 1` in Python, but not in JSON.


@dataclass(frozen=True, slots=True)
class _Comparer:
    resolve_reference: ReferenceResolver | None = None
    allows_nested_extra_keys: bool = False
    is_literal: bool = False

    def iter_mismatches(
        self, expected: Any, actual: Any, path: str, *, allows_extra_keys: bool = False
    ) -> Iterator[Mismatch]:
        """Yield the mismatches at and below `path`."""
        if not self.is_literal and has_operator(expected):
            outcome = self._evaluate_operators(expected, actual)
            if not outcome:
                yield Mismatch(path, expected, actual, outcome is not None)
        elif isinstance(expected, Mapping) and isinstance(actual, Mapping):
            yield from self._iter_key_mismatches(expected, actual, path, allows_extra_keys)
        elif _is_array(expected) and _is_array(actual) and len(expected) == len(actual):
            for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
                yield from self.iter_mismatches(expected_item, actual_item, f"{path}[{index}]")
        else:
            outcome = _evaluate_equality(expected, actual)
            if not outcome:
                yield Mismatch(path, expected, actual, outcome is not None)

    def _iter_key_mismatches(
        self, expected: Mapping[Any, Any], actual: Mapping[Any, Any], path: str, allows_extra_keys: bool
    ) -> Iterator[Mismatch]:
        prefix = f"{path}." if path else ""
        if not self.is_literal:
            expected = {get_argument_name(key): value for key, value in expected.items()}
        for key, expected_value in expected.items():
            yield from self.iter_mismatches(expected_value, actual.get(key, ABSENT), f"{prefix}{key}")
        if not allows_extra_keys and not self.allows_nested_extra_keys:
            extra_keys = (key for key in actual if key not in expected)
            for key in extra_keys:
                yield Mismatch(f"{prefix}{key}", ABSENT, actual[key])

    def evaluate_value(self, expected: Any, actual: Any) -> bool | None:
        if isinstance(expected, str | int | float):
            return _evaluate_equality(expected, actual)
        return _combine_all(
            False if mismatch.is_comparable else None
            for mismatch in self.iter_mismatches(expected, actual, "")
        )

    def _evaluate_operators(self, operators: Mapping[str, Any], actual: Any) -> bool | None:
        return _combine_all(self._evaluate_operator(name, operators, actual) for name in operators)

    def _evaluate_operator(self, name: str, operators: Mapping[str, Any], actual: Any) -> bool | None:
        """Test `actual` with the operator `name`, one of the keys of `operators`."""
        operand = operators[name]
        match name:
            case "$exists":
                return bool(operand) == (actual is not ABSENT)
            case "$not":
                outcome = self.evaluate_value(operand, actual)
                return None if outcome is None else not outcome
            case "$in":
                return _combine_alternatives(self.evaluate_value(item, actual) for item in operand)
        return None if actual is ABSENT else self._evaluate_present_value(name, operators, actual)

    def _evaluate_present_value(self, name: str, operators: Mapping[str, Any], actual: Any) -> bool | None:
        operand = operators[name]
        match name:
            case "$any":
                return True
            case "$regex":
                is_scalar = isinstance(actual, str) or is_number(actual)
                return has_match(operand, to_text(actual)) if is_scalar else None
            case "$approx" | "$abs" | "$rel":
                if (number := _parse_number(actual)) is None:
                    return None
                return math.isclose(number, operators["$approx"], abs_tol=compute_tolerance(operators))
            case "$contains":
                return self._evaluate_containment(operand, actual)
            case "$literal":
                return _LITERAL_COMPARER.evaluate_value(operand, actual)
            case "$from":
                values = self._resolve_operand(operators, actual)
                return _combine_alternatives(
                    _LITERAL_COMPARER.evaluate_value(value, actual) for value in values
                )
        bounds = self._resolve_operand(operand)
        return _combine_alternatives(_evaluate_bound(name, bound, actual) for bound in bounds)

    def _resolve_operand(self, operand: Any, searched_value: Any = ABSENT) -> Iterable[Any]:
        """Return the values that `operand` refers to if it has `$from`, and otherwise `operand` itself."""
        if not isinstance(operand, Mapping):
            return [operand]
        assert self.resolve_reference is not None
        return self.resolve_reference(operand["$from"], searched_value)

    def _evaluate_containment(self, operand: Any, actual: Any) -> bool | None:
        if isinstance(actual, str) and isinstance(operand, str):
            return operand in actual or normalize_text(operand) in normalize_text(actual)
        if not _is_array(actual):
            return None
        # Under `$not`, an exact comparison would pass for every item that has one more key.
        item_comparer = _Comparer(self.resolve_reference, allows_nested_extra_keys=True)
        outcomes = {item_comparer.evaluate_value(operand, item) for item in actual}
        if True in outcomes:
            return True
        return None if None in outcomes else False


_LITERAL_COMPARER = _Comparer(is_literal=True)


def _combine_all(outcomes: Iterable[bool | None]) -> bool | None:
    """Return False if an outcome is False, otherwise None if one is None, and otherwise True."""
    combined: bool | None = True
    for outcome in outcomes:
        if outcome is False:
            return False
        combined = combined and outcome
    return combined


def _combine_alternatives(outcomes: Iterable[bool | None]) -> bool | None:
    """Return True if an outcome is True, otherwise False if one is False, and otherwise None."""
    combined = None
    for outcome in outcomes:
        if outcome:
            return True
        if outcome is False:
            combined = False
    return combined


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple)


def _evaluate_equality(expected: Any, actual: Any) -> bool | None:
    if actual is ABSENT:
        return None
    # `True == 1` in Python, but not in JSON.
    if isinstance(expected, int | float) and isinstance(expected, bool) != isinstance(actual, bool):
        return None
    if expected == actual:
        return True
    if isinstance(expected, str):
        return normalize_text(expected) == normalize_text(actual) if isinstance(actual, str) else None
    if type(expected).__module__ != "builtins":
        # Captured arguments are JSON, so an expected date or enum is compared in its JSON form.
        expected = to_jsonable(expected)
        if expected == actual:
            return True
    has_same_type = type(expected) is type(actual) or (is_number(expected) and is_number(actual))
    return False if has_same_type or expected is None else None


def _parse_number(value: Any) -> float | None:
    """Return `value` if it is a number or a `Decimal` in its JSON form, such as "40.00". NaN is neither."""
    if isinstance(value, str):
        return float(value) if _DECIMAL_TEXT_PATTERN.fullmatch(value) else None
    is_nan = isinstance(value, float) and math.isnan(value)
    return value if is_number(value) and not is_nan else None


def _evaluate_bound(name: str, bound: Any, actual: Any) -> bool | None:
    """Test a number or a date with the comparison operator `name`."""
    compare = _COMPARISONS[name]
    if (bound_number := _parse_number(bound)) is not None:
        number = _parse_number(actual)
        return None if number is None else compare(number, bound_number)
    bound_date: Any = parse_date(bound)
    actual_date: Any = parse_date(actual)
    if isinstance(actual_date, datetime.datetime) and not isinstance(bound_date, datetime.datetime):
        actual_date = actual_date.date()
    try:
        return bool(compare(actual_date, bound_date))
    except TypeError:  # One is not a date, or only one has a time or a time zone.
        return None


def compute_tolerance(approx: Mapping[str, float]) -> float:
    """Return the absolute tolerance of an `$approx` operator, from its `$abs` and `$rel` keys."""
    default_relative = 0 if "$abs" in approx else _DEFAULT_RELATIVE_TOLERANCE
    relative = approx.get("$rel", default_relative)
    absolute = approx.get("$abs", _DEFAULT_ABSOLUTE_TOLERANCE)
    return max(absolute, relative * abs(approx["$approx"]))


def split_mismatches(mismatches: Iterable[Mismatch], root_name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the expected and the actual JSON values of `mismatches` by path, without the absent ones."""
    expected_by_path = {}
    actual_by_path = {}
    for mismatch in mismatches:
        if mismatch.expected is not ABSENT:
            expected_by_path[mismatch.path or root_name] = to_jsonable(mismatch.expected)
        if mismatch.actual is not ABSENT:
            actual_by_path[mismatch.path or root_name] = to_jsonable(mismatch.actual)
    return expected_by_path, actual_by_path


def describe_differences(
    expected_by_path: Mapping[str, Any], actual_by_path: Mapping[str, Any], absent_text: str = "it is missing"
) -> Iterator[str]:
    """Yield "PATH: expected X, got Y" for each path in the result of `split_mismatches`."""
    for path in {**expected_by_path, **actual_by_path}:
        if path not in expected_by_path:
            yield f"{path}: not expected, got {format_value(actual_by_path[path])}"
        elif path not in actual_by_path:
            yield f"{path}: expected {format_value(expected_by_path[path])}, but {absent_text}"
        else:
            yield f"{path}: {format_difference(expected_by_path[path], actual_by_path[path])}"


def format_difference(expected: object, actual: object) -> str:
    """Return "expected X, got Y". Long values are shown around their first difference."""
    texts = [_encode_value(expected), _encode_value(actual)]
    if max(map(len, texts)) > _MAX_VALUE_LENGTH:
        # Reports mask credentials too, but they cannot recognize one whose start is omitted.
        texts = list(map(create_credential_masker(), texts))
        common_prefix = takewhile(bool, map(operator.eq, texts[0], texts[1], strict=False))
        start = sum(common_prefix) - _CONTEXT_LENGTH
        if start > 0:
            texts = [f"...{text[start:]}" for text in texts]
    expected_text, actual_text = (truncate_text(text, _MAX_VALUE_LENGTH) for text in texts)
    return f"expected {expected_text}, got {actual_text}"


def format_value(value: object) -> str:
    """Return `value` as JSON, truncated for a message."""
    return truncate_text(_encode_value(value), _MAX_VALUE_LENGTH)


def _encode_value(value: object) -> str:
    # `to_text` quotes a string only inside a container.
    return to_text([value])[1:-1]
