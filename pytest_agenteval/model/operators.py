"""The syntax of the operators in an expected value, such as `{$gt: 0}`."""

import datetime
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

lazy import regex

from .errors import format_suggestion

COMPARISON_OPERATORS = ("$gt", "$gte", "$lt", "$lte")
# Earlier releases compared the keys of the other operators as argument names.
ORIGINAL_OPERATORS = ("$any", "$regex", "$approx")
OPERATORS = (
    *ORIGINAL_OPERATORS,
    "$in",
    "$contains",
    *COMPARISON_OPERATORS,
    "$not",
    "$exists",
    "$from",
    "$literal",
)
_OPERATOR_SET = frozenset(OPERATORS)
_TOLERANCE_KEYS = ("$abs", "$rel")
_OPERATOR_KEY_PATTERN = re.compile(r"\$[A-Za-z]")
_ESCAPED_KEY_PATTERN = re.compile(r"\$\$+[A-Za-z]")
_REFERENCE_PATTERN = re.compile(r"(.+?)\.(result|arguments)((?:\.[^.]+)*)")
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")


class Reference(NamedTuple):
    """The operand of `$from`."""

    tool: str
    field: str
    """Either "result" or "arguments"."""
    keys: tuple[str, ...]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def has_operator(value: object) -> bool:
    """Return whether `value` is a mapping with an operator key, such as "$regex"."""
    return isinstance(value, Mapping) and not _OPERATOR_SET.isdisjoint(value)


def escape_key(key: str) -> str:
    """Return the key that an expected value uses for the actual key `key`: "$$gte" for "$gte"."""
    needs_escape = _OPERATOR_KEY_PATTERN.match(key) or _ESCAPED_KEY_PATTERN.match(key)
    return f"${key}" if needs_escape else key


def get_argument_name(key: Any) -> Any:
    """Return the actual key that `key` in an expected value refers to."""
    is_escaped = isinstance(key, str) and key.startswith("$$") and _ESCAPED_KEY_PATTERN.match(key)
    return key[1:] if is_escaped else key


@functools.lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Return the compiled `pattern`, whose searches accept a timeout. Raise `ValueError` if it is invalid."""
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None


def parse_reference(text: object) -> Reference:
    """Parse the operand of `$from`. Raise `ValueError` if it is invalid."""
    match = _REFERENCE_PATTERN.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError(
            f"$from {text!r} is not a path. Write TOOL.result.KEY or TOOL.arguments.KEY, "
            "as in {$from: get_order.result.id}."
        )
    return Reference(match[1], match[2], tuple(match[3].split(".")[1:]))


def parse_date(value: object) -> datetime.date | None:
    """Return `value` as a date or a datetime, if it is one or is ISO 8601 text. Otherwise return None."""
    if isinstance(value, datetime.date):
        return value
    if not isinstance(value, str) or not _ISO_DATE_PATTERN.match(value):
        return None
    date_type = datetime.date if _ISO_DATE_PATTERN.fullmatch(value) else datetime.datetime
    try:
        return date_type.fromisoformat(value)
    except ValueError:
        return None


def iter_operator_mappings(value: object) -> Iterator[Mapping[Any, Any]]:
    """Yield each mapping in `value`, outside `$literal`, that has a key written like an operator."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_operator_mappings(item)
    elif isinstance(value, Mapping):
        if any(_OPERATOR_KEY_PATTERN.match(str(key)) for key in value):
            yield value
        for key, item in value.items():
            if key != "$literal":
                yield from iter_operator_mappings(item)


def iter_references(value: object) -> Iterator[Reference]:
    """Yield the operand of each `$from` in the expected `value`."""
    for mapping in iter_operator_mappings(value):
        if "$from" in mapping:
            yield parse_reference(mapping["$from"])


def validate_operators(value: object, *, allows_references: bool = False) -> None:
    """Raise `ValueError` for an unknown or malformed operator, or for `$from` unless `allows_references`."""
    for mapping in iter_operator_mappings(value):
        validate_operator_mapping(mapping)
        if "$from" in mapping and not allows_references:
            raise ValueError("$from is available only in `expected_trajectory` and `rules`. Write the value.")


def validate_operator_mapping(mapping: Mapping[Any, Any]) -> None:
    """Raise `ValueError` unless each key of `mapping` is an operator with a valid operand."""
    operator = next((key for key in mapping if key in _OPERATOR_SET), None)
    valid_keys = (*OPERATORS, *_TOLERANCE_KEYS) if "$approx" in mapping else OPERATORS
    for key, operand in mapping.items():
        if key in valid_keys:
            _validate_operand(key, operand)
        elif operator is not None:
            raise ValueError(
                f"{key!r} cannot stand beside {operator}. {format_suggestion(str(key), valid_keys)}"
            )
        elif _OPERATOR_KEY_PATTERN.match(str(key)):
            raise ValueError(
                f"unknown operator {key!r}. Use one of {', '.join(OPERATORS)}, "
                f"or write '${key}' for a key named {key!r}."
            )


def _validate_operand(operator: str, operand: Any) -> None:
    match operator:
        case "$any" if operand is not True:
            raise ValueError("write {$any: true}.")
        case "$approx" | "$abs" | "$rel" if not is_number(operand):
            raise ValueError("$approx takes numbers, as in {$approx: 40, $abs: 0.5}.")
        case "$regex" if not isinstance(operand, str):
            raise ValueError(f"$regex {operand!r} is not a regular expression. Write it as a string.")
        case "$regex":
            compile_pattern(operand)
        case "$in" if not isinstance(operand, list | tuple) or not operand:
            raise ValueError(f"$in takes a list that is not empty, as in {{$in: [a, b]}}, not {operand!r}.")
        case "$contains" if operand in ("", {}):
            raise ValueError("an empty $contains matches anything. Set it to text, or to an item.")
        case "$exists" if not isinstance(operand, bool):
            raise ValueError(f"$exists takes true or false, not {operand!r}.")
        case "$from":
            parse_reference(operand)
        case "$gt" | "$gte" | "$lt" | "$lte" if not _is_bound(operand):
            raise ValueError(f"{operator} takes a number, an ISO 8601 date or a $from, not {operand!r}.")


def _is_bound(operand: object) -> bool:
    """Return whether `operand` is valid for a comparison operator."""
    if isinstance(operand, Mapping):
        return operand.keys() == {"$from"}
    return is_number(operand) or parse_date(operand) is not None
