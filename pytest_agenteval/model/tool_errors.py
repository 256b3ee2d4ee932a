"""Decides whether a tool call failed, for every source of calls."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from .base import to_text

_ERROR_FLAG_KEYS = ("isError", "is_error")
_ERROR_KEYS = ("error", "errors", "error_message", "errorMessage")
_FAILURE_KEYS = frozenset({*_ERROR_FLAG_KEYS, *_ERROR_KEYS})
_ERROR_DETAIL_KEYS = frozenset(
    {
        *_ERROR_KEYS,
        *("message", "detail", "details", "reason", "hint", "type", "error_type", "errorType"),
        *("code", "error_code", "errorCode", "status", "status_code", "statusCode"),
    }
)
_ERROR_LINE_PATTERN = re.compile(r"Error: [^\n]+\n?")


def find_tool_error(result: Any, error: str | None = None) -> str | None:
    """Return the error message of a call, or None if it succeeded.

    `error` is the exception or failure that the call's source reported. Without one, `result` decides: it
    has MCP's `isError`, has `status: "error"`, or contains only an error.
    """
    if error is not None:
        return error
    if isinstance(result, str):
        if _ERROR_LINE_PATTERN.fullmatch(result):
            return result
        result = _decode_error_candidate(result)
    if not isinstance(result, dict | frozendict):
        return None
    if result.get("status") == "error":
        return _format_error(result)
    if _FAILURE_KEYS.isdisjoint(result):
        return None
    has_error_flag = any(result.get(key) is True for key in _ERROR_FLAG_KEYS)
    if has_error_flag or _is_only_error(result):
        return _format_error(result)
    return None


def _decode_error_candidate(text: str) -> Any:
    """Return the JSON object in `text` if it may describe an error, else None."""
    if "rror" in text and text.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _is_only_error(result: Mapping[Any, Any]) -> bool:
    """Return whether `result` has an error and no data, unlike a log record or a partial result."""
    if not any(_is_error_value(result.get(key)) for key in _ERROR_KEYS):
        return False
    if result.get("success") is False or result.get("ok") is False:
        return True
    return all(key in _ERROR_DETAIL_KEYS or value is None for key, value in result.items())


def _is_error_value(value: Any) -> bool:
    # A number under `error` or `errors` is a measurement or a count.
    return isinstance(value, str | bool | list | Mapping) and bool(value)


def _format_error(result: Mapping[Any, Any]) -> str:
    """Return the message of an MCP result or of a single-key error, else all of `result` as JSON."""
    content = result.get("content")
    if isinstance(content, list):
        texts = [block.get("text") for block in content if isinstance(block, Mapping)]
        if any(texts):
            return "\n".join(map(str, filter(None, texts)))
    if result.keys() == {"error"} and isinstance(result["error"], str):
        return result["error"]
    return to_text(result)
