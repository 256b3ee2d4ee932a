"""Reading of events and query results from CloudWatch Logs."""

import heapq
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ..config import Config
from ..model.errors import CannotScore
from .account import LOGS_SERVICE, Account, NotFound

MAX_QUERY_ROWS = 100_000

type LogEvent = tuple[str, int, str]
"""The event's id, its timestamp in epoch milliseconds, and its message."""


class TooManyRows(CannotScore):
    """A query matched more rows than CloudWatch Logs returns."""


def iter_log_events(config: Config, log_groups: Sequence[str], since_ms: int) -> Iterator[LogEvent]:
    """Yield the events in `log_groups` from `since_ms` on, oldest first, fetching one page at a time.

    Raise `Unavailable` if a retry may succeed, and `StopRun` or `InputError` if it will not.
    """
    start_ms = max(since_ms, 0)
    event_streams = [
        iter_group_events(Account.from_config(config), log_group, startTime=start_ms)
        for log_group in log_groups
    ]
    return heapq.merge(*event_streams, key=lambda event: event[1])


def iter_group_events(account: Account, log_group: str, **filters: Any) -> Iterator[LogEvent]:
    """Yield the events in `log_group` that match `filters`, which are parameters of FilterLogEvents."""
    events = account.iter_items(LOGS_SERVICE, "FilterLogEvents", "events", logGroupName=log_group, **filters)
    try:
        for event in events:
            yield event["eventId"], event["timestamp"], event["message"]
    except NotFound:
        raise _build_missing_group_error([log_group]) from None


def run_query(
    account: Account, log_groups: Sequence[str], query: str, start_time: float, end_time: float
) -> list[dict[str, str]]:
    """Return all rows of a Logs Insights `query`, never a partial result. Times are in epoch seconds."""
    try:
        response = account.call_operation(
            LOGS_SERVICE,
            "StartQuery",
            logGroupNames=list(log_groups),
            queryString=query,
            limit=MAX_QUERY_ROWS,
            startTime=max(0, int(start_time)),
            endTime=int(end_time) + 1,
        )
    except NotFound as error:
        missing_groups = [log_group for log_group in log_groups if log_group in str(error)]
        raise _build_missing_group_error(missing_groups or log_groups) from None
    query_id = response["queryId"]
    first_page = _wait_for_query(account, query_id)
    rows = first_page["results"]
    if next_token := first_page.get("nextToken"):
        rows += account.iter_items(
            LOGS_SERVICE, "GetQueryResults", "results", queryId=query_id, nextToken=next_token
        )
    if len(rows) >= MAX_QUERY_ROWS:
        raise TooManyRows(
            f"CloudWatch Logs returns at most {MAX_QUERY_ROWS:,} rows. Use a shorter time range."
        )
    return [{cell["field"]: cell["value"] for cell in row} for row in rows]


def _wait_for_query(account: Account, query_id: str) -> Any:
    """Return the first page of results once the query completes. Raise `CannotScore` if it fails."""
    max_delay = account.settings.poll_interval
    delay = min(0.25, max_delay)
    while True:
        page = account.call_operation(LOGS_SERVICE, "GetQueryResults", queryId=query_id)
        status = page["status"]
        if status == "Complete":
            return page
        if status not in ("Scheduled", "Running"):
            raise CannotScore(f"the CloudWatch Logs query ended as {status}. Use a shorter time range.")
        time.sleep(delay)
        delay = min(2 * delay, max_delay)


def _build_missing_group_error(log_groups: Sequence[str]) -> NotFound:
    fix = "Turn on Transaction Search in CloudWatch" if "aws/spans" in log_groups else "Check its name"
    return NotFound(f"the log group {' or '.join(log_groups)} does not exist. {fix}, and check the region.")
