"""The span type to which every export format is converted, and the errors for unusable traces."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...model.errors import InputError

CAPTURE_HINT = "Turn on content capture or, for AgentCore's split telemetry, add the runtime's log records."
DROPPED_ATTRIBUTES_HINT = "A span has dropped attributes. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
UNOBSERVED_REASON_KEY = "tools_unobserved"
"""The key in `Session.metadata` for the reason why the spans may omit tool calls."""
CONTENT_RECORD_EVENT = "content record"
"""The name of the event for the `input` and `output` that AgentCore exports separately from a span."""
PARSE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)
"""The exceptions that parsing a value of an unexpected type or structure can raise."""


class IncompleteTrace(InputError):
    """Spans or message content are missing, so the agent's actions are unknown."""


class NoAgentSpans(IncompleteTrace):
    """All spans are unrelated to an agent, as those of HTTP requests are."""


class Event(NamedTuple):
    name: str
    attributes: dict[str, Any]


@dataclass(slots=True)
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    start: int = 0
    """Nanoseconds since the Unix epoch, as is `end`."""
    end: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    error: str | None = None
    """The status message of a failed span, which may be empty. None if the span did not fail."""
    scope: str = ""
    record_only: bool = False
    """True for a log record that has not been merged with its span."""
    service: str | None = None
    has_dropped_attributes: bool = False
    """Whether the span exceeded the attribute count limit, so that `attributes` is incomplete."""

    @property
    def attribute_sets(self) -> list[dict[str, Any]]:
        """The span's attributes, followed by those of each event."""
        return [self.attributes, *(event.attributes for event in self.events)]
