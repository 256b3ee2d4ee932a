"""The interface of the monitor's span sources."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..formats.spans.containers import read_span_fragments
from ..formats.spans.span import Span
from ..model.errors import InputError

BATCH_BYTES = 2**21


@dataclass(slots=True)
class SpanBatch:
    spans: list[Span] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One message, with its location, for each input that could not be read."""
    byte_count: int = 0
    commit_position: Callable[[], None] = lambda: None
    """Advances the source's stored position past this batch. Called in the transaction that stores it."""

    def add_document(self, document: Any, location: str) -> None:
        """Add the spans in `document`, or an error prefixed with `location` if it is invalid."""
        try:
            self.spans += read_span_fragments(document)
        except InputError as error:
            self.errors.append(f"{location}: {error}")


class SpanSource(Protocol):
    poll_interval: float
    """Seconds between calls to `read_batches`."""
    is_finite: bool
    """Whether the end of the data is the end of the traffic: true for a file, false for a log group."""
    input_id: str | None
    """Identifies the content of the newest file that was read. None if there is none."""

    def read_batches(self, *, is_final: bool) -> Iterator[SpanBatch]:
        """Yield all data after the stored position. `is_final` means that no more will be written."""

    def close(self) -> None: ...
