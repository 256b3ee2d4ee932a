"""Recognition of rate limits, overloads and dropped connections, without importing any SDK."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..judges.protocol import parse_retry_after

MAX_RETRY_AFTER_SECONDS = 120
_OVERLOAD_STATUSES = frozenset({429, 502, 503, 529})
# AWS's error codes, and the error types that arrive inside a stream whose HTTP status is 200.
_OVERLOAD_CODE_PATTERN = re.compile(
    r"throttl|too_?many_?requests|service_?unavailable|model_?not_?ready|overloaded|rate_?limit",
    re.IGNORECASE,
)
_HTTPX_CLASS_NAMES = frozenset({"NetworkError", "RemoteProtocolError", "ConnectTimeout"})
# Top-level package -> the base classes of its exceptions for a failed or dropped connection. OpenAI's and
# Anthropic's SDKs, and the frameworks, raise theirs from one of these.
_CONNECTION_CLASS_NAMES = frozendict(
    builtins={"ConnectionError"},
    http={"IncompleteRead"},
    httpx=_HTTPX_CLASS_NAMES,
    httpx2=_HTTPX_CLASS_NAMES,
    requests={"ConnectionError", "ChunkedEncodingError"},
    urllib3={"ProtocolError", "NewConnectionError"},
    aiohttp={"ClientOSError", "ServerDisconnectedError", "ClientPayloadError"},
    botocore={"ConnectionError", "ConnectionClosedError", "ResponseStreamingError"},
)
_MAX_CAUSE_DEPTH = 10


def is_overload_error(error: BaseException) -> bool:
    """Return whether `error` or one of its causes reports a rate limit or an overloaded provider."""
    causes = list(_iter_causes(error))
    # OpenAI also answers 429 when the account has no credit, which no retry fixes.
    if any(_get_error_code(cause) == "insufficient_quota" for cause in causes):
        return False
    return any(
        get_http_status(cause) in _OVERLOAD_STATUSES
        or _OVERLOAD_CODE_PATTERN.search(_get_error_code(cause))
        or type(cause).__name__ == "ModelThrottledException"  # Strands
        for cause in causes
    )


def is_connection_error(error: BaseException) -> bool:
    """Return whether `error` or one of its causes reports a failed or dropped connection."""
    for cause in _iter_causes(error):
        for base in type(cause).__mro__:
            if base.__name__ in _CONNECTION_CLASS_NAMES.get(base.__module__.partition(".")[0], ()):
                return True
        # Only the subclass `APITimeoutError` is excluded: a slow response may be the agent's regression.
        if type(cause).__name__ == "APIConnectionError":
            return True
    return False


def get_http_status(error: BaseException | None) -> int | None:
    """Return the HTTP status that an SDK's `error` carries, or None."""
    for key_path in (
        "status_code",
        "status",
        "code",
        "response.status_code",
        "response.ResponseMetadata.HTTPStatusCode",
    ):
        status = _get_nested_value(error, key_path)
        if isinstance(status, int):
            return status
    return None


def get_retry_after(error: BaseException | None) -> float | None:
    """Return the seconds in the `Retry-After` header of `error` or one of its causes, or None."""
    for cause in _iter_causes(error):
        for key_path in ("headers", "response.headers", "response.ResponseMetadata.HTTPHeaders"):
            header_value = _get_nested_value(cause, f"{key_path}.retry-after")
            if isinstance(header_value, str):
                return parse_retry_after(header_value)
    return None


def _get_error_code(error: BaseException) -> str:
    for key_path in ("response.Error.Code", "body.code", "body.error.type"):
        code = _get_nested_value(error, key_path)
        if isinstance(code, str):
            return code
    return ""


def _get_nested_value(value: Any, key_path: str) -> Any:
    """Follow the dotted `key_path` through mapping keys and attributes. Return None if one is missing."""
    for key in key_path.split("."):
        is_mapping = isinstance(value, Mapping) or hasattr(value, "get_all")  # urllib's headers
        value = value.get(key) if is_mapping else getattr(value, key, None)
    return value


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its explicit causes. An exception in a handler is a separate fault."""
    for _ in range(_MAX_CAUSE_DEPTH):
        if not isinstance(error, BaseException):
            return
        yield error
        error = error.__cause__ or getattr(error, "reason", None)  # `URLError` keeps its cause there
