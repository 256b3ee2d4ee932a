"""The interface of a judge client: its request, its reply and its exceptions."""

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..model.base import truncate_text
from ..model.errors import CannotScore, StopRun
from ..model.session import Usage

type Role = Literal["user", "assistant"]


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    """The system prompt. Many requests share it, so providers can cache it."""
    prompt: str
    schema: Mapping[str, Any] | None = None
    """The JSON Schema of the response, or None for plain text."""
    follow_up: tuple[tuple[Role, str], ...] = ()
    """The role and text of each message after `prompt`."""

    @property
    def messages(self) -> list[tuple[Role, str]]:
        return [("user", self.prompt), *self.follow_up]


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    usage: Usage = field(default_factory=Usage)
    """Its `model` is the model that answered, if the provider reports one."""
    cut_short: str | None = None
    """The stop reason if the model did not finish its response. `text` is then never parsed."""
    refusal: str | None = None
    """The provider's explanation if the model or a filter refused. `text` is then never parsed."""


class JudgeClient(Protocol):
    """A client may also have a `close` method, and an `endpoint` string that stored verdicts must match."""

    def complete(self, request: Request) -> Reply:
        """Send `request` once. Must be thread-safe. The caller handles retries, limits and caching."""


class Unavailable(CannotScore):
    """A transient error: the request may be retried."""

    retry_after: float | None = None
    """The delay in seconds that the server requested before a retry."""


class Throttled(Unavailable):
    """A rate limit was exceeded: the request may be retried with lower concurrency."""


class TimedOut(Unavailable):
    """No response arrived within `judge_timeout`."""


class OverBudget(StopRun):
    """The run's total cost has reached `budget`."""


class Rejected(CannotScore):
    """A permanent error for this request: retrying it unchanged cannot succeed."""


_CONTEXT_LIMIT_PATTERN = re.compile(
    r"context.(length|window|size|limit)|too long|too many (input )?tokens|(input|prompt).(is )?too.large",
    re.I,
)
_REQUEST_SIZE_PATTERN = re.compile(r"(request|payload|body|entity).(is )?too.large", re.I)
_MODERATION_PATTERN = re.compile(r"moderation|flagged|content.(filter|policy|management)", re.I)
# Not "billing" or "quota": Gemini has both in the message of a per-minute limit.
_CREDIT_PATTERN = re.compile(
    r"insufficient.(quota|credit|balance|funds)|credit balance|billing_(hard_limit|not_active|error)"
    r"|specified (\w+ )?API usage limits",
    re.I,
)
_INVALID_KEY_PATTERN = re.compile(
    r"api.key.(is )?(not valid|invalid|expired)|(invalid|incorrect).(x-)?api.key|valid api key", re.I
)


def build_http_error(status: int, message: str, headers: Mapping[str, str], access_hint: str) -> CannotScore:
    """Return the exception for an HTTP error response. Its type determines whether to retry or stop the run.

    `message` takes precedence over `status`, because providers use the same status for different causes.
    `access_hint` is appended to the message of an authentication or permission error.
    """
    summary = f"HTTP {status}: {truncate_text(message.strip(), 400)}"
    if _CREDIT_PATTERN.search(message) or status == 402:
        return StopRun(f"{summary}. Add credit to the account, or use another judge.")
    if status in (400, 403) and _MODERATION_PATTERN.search(message):
        return CannotScore(f"the provider's moderation blocked this conversation. {summary}")
    if status in (401, 403) or (status == 400 and _INVALID_KEY_PATTERN.search(message)):
        return StopRun(f"{summary}. {access_hint}")
    if status == 404 or status < 400:
        return StopRun(f"{summary}. Check the judge's model name and base URL.")
    if status == 413 or _REQUEST_SIZE_PATTERN.search(message):
        return CannotScore(f"the request exceeds the provider's limit, and is never truncated. {summary}")
    if status in (408, 409, 424, 429) or status >= 500:
        error_class = Throttled if status in (429, 529) else Unavailable
        error = error_class(summary)
        error.retry_after = parse_retry_after(headers.get("retry-after", ""))
        return error
    if _CONTEXT_LIMIT_PATTERN.search(message):
        return CannotScore(
            f"the conversation is too long for the context window, and is never truncated. {summary}"
        )
    return Rejected(summary)


def parse_retry_after(header_value: str) -> float | None:
    """Return the delay in seconds of a `Retry-After` value (a number or a date), or None if it is invalid."""
    with contextlib.suppress(ValueError):
        return max(0, float(header_value))
    with contextlib.suppress(ValueError):
        retry_time = email.utils.parsedate_to_datetime(header_value)
        return max(0, retry_time.timestamp() - time.time())
    return None
