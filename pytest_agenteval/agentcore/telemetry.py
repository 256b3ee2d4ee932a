"""Queries for the spans that a deployed agent wrote to CloudWatch Logs."""

import itertools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..formats.spans.containers import read_spans
from ..formats.spans.sessions import build_sessions
from ..formats.spans.span import IncompleteTrace
from ..judges.protocol import Unavailable
from ..model.errors import CannotScore
from ..model.session import Session
from .account import Account
from .logs import TooManyRows, run_query
from .transcript import Document

# The maximum lifetime of a runtime session. A query that starts this much earlier includes its first span.
MAX_SESSION_SECONDS = 8 * 3600
# This many ids of the maximum length fit the query limit of 10,000 characters.
_MAX_SESSIONS_PER_QUERY = 30
_MAX_TRACES_PER_QUERY = 150
_CLOCK_SKEW_SECONDS = 300
SHARED_SPAN_GROUP = "aws/spans"
# Logs Insights discovers at most 200 fields of an event, and a span that lists its messages has more.
# So queries use only `@message`. A parsed value still has its JSON escapes.
_PARSE_SESSION_ID = r'parse @message /"session\.id":\s*"(?<parsedSession>([^"\\]|\\.)*)"/'
_PARSE_SERVICE_NAME = r'parse @message /"service\.name":\s*"(?<parsedService>[^"]*)"/'


@dataclass(frozen=True, slots=True)
class Telemetry:
    """The spans of the service `service_name` in `log_groups`. All times are in epoch seconds."""

    account: Account
    log_groups: Sequence[str]
    service_name: str | None = None

    def list_session_ids(self, start_time: float, end_time: float) -> list[str]:
        """Return the ids of the sessions that were active in the time range, the most recent first."""
        commands = [
            _PARSE_SESSION_ID,
            _PARSE_SERVICE_NAME,
            "filter ispresent(parsedSession)",
            # Every service in the account writes to `aws/spans`.
            f"filter parsedService = {_format_query_literal(self.service_name)}",
            "stats max(@timestamp) as seen by parsedSession",
            "sort seen desc",
        ]
        rows = run_query(self.account, self.log_groups, " | ".join(commands), start_time, end_time)
        session_ids = [json.loads(f'"{row["parsedSession"]}"') for row in rows]
        return list(dict.fromkeys(session_ids))

    def fetch_documents(
        self, session_ids: Sequence[str], start_time: float
    ) -> Iterator[tuple[str, list[Document]]]:
        """Yield each session's id with its spans and event records, fetched in batches to limit memory."""
        for batch in itertools.batched(session_ids, _MAX_SESSIONS_PER_QUERY, strict=False):
            yield from self._fetch_session_batch(batch, start_time).items()

    def _fetch_session_batch(
        self, session_ids: Sequence[str], start_time: float
    ) -> dict[str, list[Document]]:
        """Return the spans and event records of `session_ids`, by session id."""
        documents_by_session: dict[str, list[Document]] = {session_id: [] for session_id in session_ids}
        session_ids_by_trace: defaultdict[str, set[str]] = defaultdict(set)
        for document in self._query_documents(_format_session_filter, session_ids, start_time):
            session_id = _get_session_id(document)
            if session_id in documents_by_session:
                documents_by_session[session_id].append(document)
                session_ids_by_trace[document["traceId"]].add(session_id)
        # A tool span or a content record may have no session id. It belongs to the session of its trace.
        for trace_ids in itertools.batched(list(session_ids_by_trace), _MAX_TRACES_PER_QUERY, strict=False):
            for document in self._query_documents(_format_trace_filter, trace_ids, start_time):
                if _get_session_id(document) is not None:
                    continue
                for session_id in session_ids_by_trace.get(document["traceId"], ()):
                    documents_by_session[session_id].append(document)
        return documents_by_session

    def _query_documents(
        self, format_filter: Callable[[Sequence[str]], str], ids: Sequence[str], start_time: float
    ) -> list[Document]:
        """Return the spans and event records that match the condition `format_filter(ids)`.

        If the query exceeds the row limit, query each half of `ids` separately.
        """
        commands = [
            "fields @message",
            _PARSE_SESSION_ID,
            f"filter {format_filter(ids)}",
            """filter @message like /"scope":/ and @message like /"spanId":/""",
            "sort @timestamp asc",
        ]
        end_time = time.time() + _CLOCK_SKEW_SECONDS
        try:
            rows = run_query(self.account, self.log_groups, " | ".join(commands), start_time, end_time)
        except TooManyRows:
            middle_index = len(ids) // 2
            if middle_index == 0:
                raise
            first_half = self._query_documents(format_filter, ids[:middle_index], start_time)
            second_half = self._query_documents(format_filter, ids[middle_index:], start_time)
            return first_half + second_half
        return _parse_documents([row["@message"] for row in rows])

    def wait_for_session(self, session_id: str, turn_count: int, start_time: float) -> Session:
        """Poll until the session has `turn_count` turns and one more poll finds no new document; return it.

        Raise `CannotScore` after `ingestion_timeout` seconds, or if the session has too many turns.
        """
        settings = self.account.settings
        deadline = time.monotonic() + settings.ingestion_timeout
        previous_document_count = None
        while True:
            try:
                documents = self._fetch_session_batch([session_id], start_time - _CLOCK_SKEW_SECONDS)[
                    session_id
                ]
                session = parse_complete_session(documents)
            except Unavailable:  # Concurrent trials can exceed the query concurrency limit.
                if time.monotonic() > deadline:
                    raise
                time.sleep(settings.poll_interval)
                continue
            except IncompleteTrace as error:
                incomplete_reason = str(error)
            else:
                traced_count = len(session.turns)
                if traced_count > turn_count:
                    raise CannotScore(
                        f"{turn_count} turns were sent, but CloudWatch Logs has {traced_count} traces, "
                        "so tool calls cannot be assigned to turns. Emit one trace per invocation."
                    )
                if traced_count == turn_count and len(documents) == previous_document_count:
                    return session
                incomplete_reason = (
                    f"{traced_count} of {turn_count} turns had arrived; more spans may be pending."
                )
            if time.monotonic() > deadline:
                raise CannotScore(
                    f"the spans of session {session_id} were incomplete in {', '.join(self.log_groups)} "
                    f"after {settings.ingestion_timeout:g} s: {incomplete_reason} Check that the agent "
                    "is instrumented and that Transaction Search samples every span, or increase "
                    "`ingestion_timeout`."
                )
            previous_document_count = len(documents)
            time.sleep(settings.poll_interval)


def parse_complete_session(documents: Sequence[Document]) -> Session:
    """Return the session in `documents`. Raise `IncompleteTrace` unless they are exactly one full session."""
    spans = read_spans(list(documents))
    if not spans:
        raise IncompleteTrace("no span was found.")
    sessions = build_sessions(spans)
    if len(sessions) > 1:
        raise IncompleteTrace(f"its spans have {len(sessions)} different session ids.")
    if trace_ids := sessions[0].metadata.get("traces_without_spans"):
        raise IncompleteTrace(f"trace {trace_ids[0]} has content records, but its spans are missing.")
    return sessions[0]


def _format_session_filter(session_ids: Sequence[str]) -> str:
    """Return the condition that an event has one of `session_ids`, with or without Unicode escapes."""
    encoded_ids = {
        json.dumps(session_id, ensure_ascii=is_ascii)[1:-1]
        for session_id in session_ids
        for is_ascii in (True, False)
    }
    return f"parsedSession in {_format_query_literal(sorted(encoded_ids))}"


def _format_trace_filter(trace_ids: Sequence[str]) -> str:
    """Return the condition that an event has no session id, and contains one of `trace_ids`."""
    conditions = [f"@message like {_format_query_literal(trace_id)}" for trace_id in trace_ids]
    return f"not ispresent(parsedSession) and ({' or '.join(conditions)})"


def _parse_documents(messages: Sequence[str]) -> list[Document]:
    """Return the spans and event records among `messages`. Raise `CannotScore` if one is truncated."""
    try:
        # An application's own log line may quote a span.
        documents = [json.loads(message) for message in messages if message.startswith("{")]
    except ValueError:
        raise CannotScore("a span in CloudWatch Logs is truncated, so its session is incomplete.") from None
    return [
        document
        for document in documents
        if document.get("traceId") and document.get("spanId") and (document.get("scope") or {}).get("name")
    ]


def _get_session_id(document: Document) -> Any:
    return (document.get("attributes") or {}).get("session.id")


def _format_query_literal(value: object) -> str:
    """Return a string or list as a Logs Insights literal, which has the syntax and escapes of JSON."""
    return json.dumps(value, ensure_ascii=False)
