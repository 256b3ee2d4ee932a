"""Normalization of the ids, timestamps and attributes that span exporters encode in different ways."""

import base64
from datetime import UTC, datetime, timedelta
from typing import Any

TRACE_ID_DIGITS = 32
SPAN_ID_DIGITS = 16
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_attributes(raw_attributes: Any) -> dict[str, Any]:
    """Convert an OTLP list of key-value pairs, a mapping or None to a dict."""
    if raw_attributes is None:
        return {}
    if isinstance(raw_attributes, list):
        return {str(pair["key"]): parse_any_value(pair.get("value") or {}) for pair in raw_attributes}
    return {str(key): value for key, value in raw_attributes.items()}


def parse_any_value(any_value: dict[str, Any]) -> Any:
    """Convert an OTLP `AnyValue`, such as `{"intValue": "1"}`, to a Python value. An empty one is None."""
    for value_type, value in any_value.items():
        match value_type:
            case "intValue" | "int_value":
                return int(value)
            case "arrayValue" | "array_value":
                return [parse_any_value(item) for item in value.get("values", [])]
            case "kvlistValue" | "kvlist_value":
                return parse_attributes(value.get("values", []))
        return value
    return None


def parse_id(raw_id: Any, digit_count: int) -> str | None:
    """Convert a hexadecimal, base64 or integer id to lowercase hexadecimal; None if it is missing or zero.

    An integer is padded to `digit_count` digits. OpenTelemetry defines zero as the invalid id.
    """
    if not raw_id:
        return None
    if isinstance(raw_id, int):
        return f"{raw_id:0{digit_count}x}"
    is_base64 = raw_id.endswith("=")
    hex_id: str = base64.b64decode(raw_id).hex() if is_base64 else raw_id.lower().removeprefix("0x")
    return hex_id if hex_id.strip("0") else None


def parse_required_id(raw_id: Any, digit_count: int) -> str:
    """Return `parse_id(raw_id, digit_count)`. Raise `ValueError` if the id is missing or zero."""
    hex_id = parse_id(raw_id, digit_count)
    if hex_id is None:
        raise ValueError("its trace id or span id is missing")
    return hex_id


def infer_nanoseconds_per_unit(timestamp: Any) -> int:
    """Return the factor that converts a numeric `timestamp` of unknown unit to nanoseconds, by default 1.

    At most one of seconds, milliseconds and microseconds yields a date between 2017 and 2096.
    """
    if timestamp is None or isinstance(timestamp, list) or _is_iso_timestamp(timestamp):
        return 1
    for factor in (10**9, 10**6, 10**3):
        if 1.5e18 < float(timestamp) * factor < 4e18:
            return factor
    return 1


def _is_iso_timestamp(timestamp: Any) -> bool:
    return isinstance(timestamp, str) and ":" in timestamp


def parse_timestamp(timestamp: Any, nanoseconds_per_unit: int = 1) -> int:
    """Convert a number, ISO 8601 text or `[seconds, nanoseconds]` to nanoseconds since the Unix epoch."""
    if timestamp is None:
        raise ValueError("its start time or end time is missing")
    if isinstance(timestamp, list):  # The JavaScript SDK's HrTime.
        seconds, nanoseconds = timestamp
        return int(seconds) * 10**9 + int(nanoseconds)
    if _is_iso_timestamp(timestamp):
        parsed_time = datetime.fromisoformat(timestamp)
        aware_time = parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC)
        microseconds = (aware_time - _EPOCH) // timedelta(microseconds=1)
        return microseconds * 1000
    if str(timestamp).isdigit():
        return int(timestamp) * nanoseconds_per_unit
    return int(float(timestamp) * nanoseconds_per_unit)
