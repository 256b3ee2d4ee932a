"""A span source that polls CloudWatch log groups.

An event is indexed by its own timestamp, but may be ingested minutes later. Each poll therefore rereads
the last `LOOKBACK_MS` and skips the events that were already stored.
"""

import functools
import time
from collections.abc import Iterator, Sequence

from ..agentcore.account import NotFound
from ..agentcore.logs import iter_log_events
from ..config import Config
from .source import BATCH_BYTES, SpanBatch
from .state import StateStore

LOOKBACK_MS = 15 * 60 * 1000
_SHARED_SPAN_GROUP = "aws/spans"
_START_TIME_KEY = "logs from"
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS events (at INTEGER, id TEXT, PRIMARY KEY (at, id)) WITHOUT ROWID;
"""

type _EventKey = tuple[int, str]
"""The timestamp in milliseconds and the id of a log event."""


class LogSource:
    poll_interval = 60.0
    is_finite = False
    input_id: str | None = None

    def __init__(
        self,
        config: Config,
        log_groups: Sequence[str],
        service_name: str | None,
        state: StateStore,
        start_time: float,
    ) -> None:
        """Start at the position stored in `state`, or at the Unix timestamp `start_time` if there is none."""
        self._config = config
        self._log_groups = list(log_groups)
        self._state = state
        # With split telemetry, an agent's log group has only content. All spans go to one shared group.
        self._needs_shared_group = service_name is not None and _SHARED_SPAN_GROUP not in log_groups
        state.database.executescript(_SCHEMA)
        with state.open_transaction():
            state.put(_START_TIME_KEY, state.get(_START_TIME_KEY, int(start_time * 1000)))

    def read_batches(self, *, is_final: bool) -> Iterator[SpanBatch]:
        """Yield the log events that are not stored yet. The last batch may be empty."""
        poll_time_ms = int(time.time() * 1000)
        log_groups = list(self._log_groups)
        if self._needs_shared_group and self._has_log_group(_SHARED_SPAN_GROUP, poll_time_ms):
            log_groups.append(_SHARED_SPAN_GROUP)
        batch = SpanBatch()
        event_keys: set[_EventKey] = set()
        events = iter_log_events(self._config, log_groups, self._state.get(_START_TIME_KEY))
        for event_id, timestamp_ms, message in events:
            event_key = (timestamp_ms, event_id)
            if event_key in event_keys or self._is_stored(event_key):
                continue
            event_keys.add(event_key)
            batch.byte_count += len(message) + len(event_id)
            batch.add_document(message, f"log event {event_id}")
            if batch.byte_count >= BATCH_BYTES:
                position_ms = min(timestamp_ms, poll_time_ms)
                batch.commit_position = functools.partial(self._store_position, event_keys, position_ms)
                yield batch
                batch = SpanBatch()
                event_keys = set()
        batch.commit_position = functools.partial(self._store_position, event_keys, poll_time_ms)
        yield batch

    def _is_stored(self, event_key: _EventKey) -> bool:
        query = "SELECT 1 FROM events WHERE at = ? AND id = ?"
        return self._state.database.execute(query, event_key).fetchone() is not None

    def _has_log_group(self, log_group: str, now_ms: int) -> bool:
        """Return whether `log_group` exists, by querying its events from `now_ms`."""
        try:
            next(iter_log_events(self._config, [log_group], now_ms), None)
        except NotFound:
            return False
        return True

    def _store_position(self, event_keys: set[_EventKey], position_ms: int) -> None:
        """Store `event_keys`, and advance the next poll's start to `LOOKBACK_MS` before `position_ms`."""
        start_time_ms = max(self._state.get(_START_TIME_KEY), position_ms - LOOKBACK_MS)
        self._state.database.executemany("INSERT INTO events VALUES (?, ?)", event_keys)
        self._state.database.execute("DELETE FROM events WHERE at < ?", [start_time_ms])
        self._state.put(_START_TIME_KEY, start_time_ms)

    def close(self) -> None:
        pass
