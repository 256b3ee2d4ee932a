"""An on-disk buffer that keeps spans until their session ends.

Many conventions set the session id on only one span of a trace, which may arrive last. An unsampled trace
is therefore discarded only once it is idle or its root span has arrived.
"""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from operator import attrgetter

from ..formats.spans.conventions import find_session_id_candidate
from ..formats.spans.span import Event, Span
from .state import StateStore

MAX_SESSION_BYTES = 256 * 2**20
_SECONDS_PER_DAY = 24 * 3600
_get_span_fields = attrgetter(*(field.name for field in fields(Span)))
# `traces.claim` is the trace's best session id candidate, as JSON. `judged` lists the scored traces.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS traces (
        id TEXT PRIMARY KEY, session TEXT, claim TEXT, sampled INTEGER, discarded INTEGER, arrived REAL
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS traces_by_age ON traces (sampled, arrived);
    CREATE INDEX IF NOT EXISTS traces_by_session ON traces (session, arrived) WHERE sampled;
    CREATE TABLE IF NOT EXISTS spans (trace TEXT, content TEXT);
    CREATE INDEX IF NOT EXISTS spans_by_trace ON spans (trace);
    CREATE TABLE IF NOT EXISTS judged (trace TEXT PRIMARY KEY, session TEXT, at REAL) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS judged_by_session ON judged (session);
    CREATE INDEX IF NOT EXISTS judged_by_age ON judged (at);
"""


def is_sampled(session_id: str, percentage: float) -> bool:
    """Sample by a hash of `session_id`. This is deterministic, and a larger sample includes a smaller."""
    digest = hashlib.sha256(session_id.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) < percentage / 100 * 2**64


def _escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which JSON allows and SQLite rejects."""
    return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True, slots=True)
class EndedSession:
    """A sampled session whose idle timeout has expired."""

    id: str
    trace_ids: list[str]
    is_resumed: bool
    """Whether earlier turns were scored after a previous idle timeout."""
    error: str | None
    """Why the session cannot be scored."""


class Spool:
    def __init__(self, state: StateStore, sampling_percentage: float, idle_timeout: float) -> None:
        """Create the tables in `state`, and resample the stored traces if `sampling_percentage` changed."""
        self._database = state.database
        self._sampling_percentage = sampling_percentage
        self._idle_timeout = idle_timeout
        self._database.executescript(_SCHEMA)
        with state.open_transaction():
            if state.get("percentage") != sampling_percentage:
                self._database.create_function("is_sampled", 2, is_sampled)
                self._database.execute(
                    "UPDATE traces SET sampled = is_sampled(session, ?)", [sampling_percentage]
                )
                state.put("percentage", sampling_percentage)

    def add_spans(self, spans: Iterable[Span], now: float) -> int:
        """Store `spans` with the arrival time `now`, and return the number of new traces."""
        spans_by_trace: dict[str, list[Span]] = {}
        for span in spans:
            spans_by_trace.setdefault(span.trace_id, []).append(span)
        new_trace_count = 0
        for trace_id, trace_spans in spans_by_trace.items():
            new_trace_count += self._add_trace_spans(_escape_surrogates(trace_id), trace_spans, now)
        return new_trace_count

    def _add_trace_spans(self, trace_id: str, spans: list[Span], now: float) -> bool:
        """Store or discard `spans` and update the session id of their trace. Return whether it is new."""
        execute = self._database.execute
        stored_row = execute("SELECT claim, discarded FROM traces WHERE id = ?", [trace_id]).fetchone()
        if not stored_row and execute("SELECT 1 FROM judged WHERE trace = ?", [trace_id]).fetchone():
            return False  # A duplicate: exporters retry when a response is lost.
        stored_candidate, was_discarded = stored_row or ("null", False)
        candidates = [*map(find_session_id_candidate, spans), tuple(json.loads(stored_candidate) or ())]
        best_candidate = min(filter(None, candidates), default=None)
        session_id = _escape_surrogates(best_candidate[-1]) if best_candidate else trace_id
        is_in_sample = is_sampled(session_id, self._sampling_percentage)
        is_closed = best_candidate and any(span.parent_id is None and not span.record_only for span in spans)
        is_discarded = bool(was_discarded or (is_closed and not is_in_sample))
        row = [trace_id, session_id, json.dumps(best_candidate), is_in_sample, is_discarded, now]
        execute("REPLACE INTO traces VALUES (?, ?, ?, ?, ?, ?)", row)
        if not is_discarded:
            content = json.dumps([_get_span_fields(span) for span in spans])
            execute("INSERT INTO spans VALUES (?, ?)", [trace_id, content])
        elif stored_row:
            execute("DELETE FROM spans WHERE trace = ?", [trace_id])
        return not stored_row

    def prune_unsampled_traces(self, now: float) -> None:
        """Delete the unsampled traces that are idle at `now`."""
        idle_traces = "traces WHERE sampled = 0 AND arrived <= ?"
        parameters = [now - self._idle_timeout]
        self._database.execute(f"DELETE FROM spans WHERE trace IN (SELECT id FROM {idle_traces})", parameters)
        self._database.execute(f"DELETE FROM {idle_traces}", parameters)

    def prune_scored_traces(self, now: float) -> None:
        """Delete the deduplication entries that are older than the idle timeout plus one day."""
        cutoff = now - self._idle_timeout - _SECONDS_PER_DAY
        self._database.execute("DELETE FROM judged WHERE at < ?", [cutoff])

    def find_ended_sessions(
        self, now: float, batch_size: int, excluded_ids: Collection[str] = ()
    ) -> list[EndedSession]:
        """Return about `batch_size` sampled sessions that are idle at `now`, oldest first.

        A session that is never idle is returned once a day, with the traces that are idle.
        """
        cutoff = now - self._idle_timeout
        rows = self._database.execute(
            """SELECT DISTINCT session FROM traces AS this WHERE sampled = 1 AND arrived <= :cutoff AND (
                arrived <= :cutoff - :day OR NOT EXISTS (
                    SELECT 1 FROM traces WHERE sampled AND session = this.session AND arrived > :cutoff))
            ORDER BY arrived LIMIT :max_count""",
            {"cutoff": cutoff, "day": _SECONDS_PER_DAY, "max_count": batch_size + len(excluded_ids)},
        ).fetchall()
        return [
            self._load_ended_session(session_id, cutoff)
            for (session_id,) in rows
            if session_id not in excluded_ids
        ]

    def _load_ended_session(self, session_id: str, cutoff: float) -> EndedSession:
        """Return the session with those of its traces whose last span arrived by `cutoff`."""
        rows = self._database.execute(
            """SELECT id, discarded, (SELECT total(length(content)) FROM spans WHERE trace = id)
            FROM traces INDEXED BY traces_by_session WHERE sampled AND session = ? AND arrived <= ?""",
            [session_id, cutoff],
        ).fetchall()
        trace_ids = [trace_id for trace_id, _, _ in rows]
        discarded_id = next((trace_id for trace_id, is_discarded, _ in rows if is_discarded), None)
        error = None
        if discarded_id:
            error = f"trace {discarded_id} is incomplete: it was not sampled when its first spans arrived."
        elif sum(size for _, _, size in rows) > MAX_SESSION_BYTES:
            error = f"its spans exceed {MAX_SESSION_BYTES >> 20} MB. Use one session id per conversation."
        scored_row = self._database.execute("SELECT 1 FROM judged WHERE session = ?", [session_id]).fetchone()
        return EndedSession(session_id, trace_ids, is_resumed=bool(scored_row), error=error)

    def load_spans(self, session: EndedSession) -> list[Span]:
        """Return the stored spans of `session`, in order of arrival within each trace."""
        query = "SELECT content FROM spans WHERE trace = ? ORDER BY rowid"
        spans = []
        for trace_id in session.trace_ids:
            for (content,) in self._database.execute(query, [trace_id]):
                spans += [Span(*field_values) for field_values in json.loads(content)]
        for span in spans:
            span.events = [Event(*event) for event in span.events]
        return spans

    def remove_session(self, session: EndedSession, now: float, *, was_scored: bool) -> None:
        """Delete the traces of `session`. If `was_scored`, keep their ids to detect duplicates."""
        for trace_id in session.trace_ids:
            self._database.execute("DELETE FROM spans WHERE trace = ?", [trace_id])
            self._database.execute("DELETE FROM traces WHERE id = ?", [trace_id])
            if was_scored:
                self._database.execute("REPLACE INTO judged VALUES (?, ?, ?)", [trace_id, session.id, now])

    def count_pending_sessions(self) -> int:
        """Return the number of sampled sessions that have not been scored yet."""
        query = "SELECT count(DISTINCT session) FROM traces WHERE sampled"
        return int(self._database.execute(query).fetchone()[0])
