"""The types of `expected_structured_output` and `expected_state`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from .base import to_jsonable, truncate_text
from .operators import validate_operators
from .structured import is_record


def _convert_to_json_containers(value: Any) -> Any:
    """Return `value` with string keys, and with records as mappings. Keep other objects, such as matchers."""
    if is_record(value):
        return to_jsonable(value)
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_containers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_containers(item) for item in value]
    return value


def _parse_expected_value(value: Any) -> Any:
    """Return `value` as a mapping or a list. Raise `ValueError` for another type or an invalid operator."""
    expected = _convert_to_json_containers(value)
    if not isinstance(expected, dict | list):
        excerpt = truncate_text(repr(value), 60)
        raise ValueError(f'must be a mapping such as {{"status": "refunded"}}, or a list, not {excerpt}.')
    validate_operators(expected)
    return expected


ExpectedValue = Annotated[dict[str, Any] | list[Any], BeforeValidator(_parse_expected_value)]
