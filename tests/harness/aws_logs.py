"""Fake CloudWatch Logs."""

# Requests are dispatched by the operation and parameter names of the AWS API.
# ruff: noqa: N802, N803

import itertools
import json
import re
import time

from harness.aws_protocol import ServiceError

_QUOTED_STRING = r'"(?:[^"\\]|\\.)*"'


class Logs:
    def __init__(self):
        self.groups = {}
        """The events of each log group, by group name."""
        self.page_size = 50
        self.query_page_size = 10_000
        self.final_query_status = "Complete"
        self.ignores_filters = False
        """Whether queries also return other sessions' rows, as moto does."""
        self.delayed_batches = []
        """Lists of (group, message). One list arrives after each query for sessions."""
        self._queries = {}
        self._delayed_streams = {}
        self._ids = itertools.count(1)

    def put(self, group, *messages, timestamp=None, stream="default"):
        """Append text or JSON `messages` to `group`, creating it. `timestamp` is in milliseconds."""
        now = int(time.time() * 1000)
        self.groups.setdefault(group, []).extend(
            {
                "eventId": f"{next(self._ids):056}",
                "timestamp": now if timestamp is None else timestamp,
                "ingestionTime": now,
                "logStreamName": stream,
                "message": message if isinstance(message, str) else json.dumps(message),
            }
            for message in messages
        )

    def put_delayed(self, messages, stream):
        """Make `stream` missing on the first read, half complete on the second and complete on the third."""
        self._delayed_streams[stream] = [None, messages[: len(messages) // 2], messages[len(messages) // 2 :]]

    def _list_events(self, group, start, end):
        if group not in self.groups:
            raise ServiceError("ResourceNotFound", "The specified log group does not exist.")
        events = [event for event in self.groups[group] if start <= event["timestamp"] <= end]
        return sorted(events, key=lambda event: (event["timestamp"], event["eventId"]))

    def FilterLogEvents(self, logGroupName, startTime=0, endTime=2**62, logStreamNames=None, nextToken=None):
        pending_batches = self._delayed_streams.get(logStreamNames[0]) if logStreamNames else None
        if nextToken is None and pending_batches:
            batch = pending_batches.pop(0)
            if batch is None:
                raise ServiceError("ResourceNotFound", "The specified log stream does not exist.")
            self.put(logGroupName, *batch, stream=logStreamNames[0])
        events = self._list_events(logGroupName, startTime, endTime)
        if nextToken is None:  # AWS may send an empty page that is not the last
            return {"events": [], "nextToken": json.dumps([-1, ""])}
        cursor = json.loads(nextToken)
        events = [
            event
            for event in events
            if [event["timestamp"], event["eventId"]] > cursor
            and (logStreamNames is None or event["logStreamName"] in logStreamNames)
        ]
        page = events[: self.page_size]
        if len(page) == len(events):
            return {"events": page}
        return {"events": page, "nextToken": json.dumps([page[-1]["timestamp"], page[-1]["eventId"]])}

    def list_documents(self, groups, start=0, end=2**62):
        """Return (timestamp, parsed message) for the JSON events of `groups`, oldest first."""
        events = [event for group in groups for event in self._list_events(group, start, end)]
        events.sort(key=lambda event: event["timestamp"])
        return [
            (event["timestamp"], json.loads(event["message"]))
            for event in events
            if event["message"].startswith("{")
        ]

    def _run_query(self, query, messages):
        """Return the result rows. Reject any `query` but the product's three, and invalid quoting.

        No field is discovered, as for an event with more than 200 fields: only `parse` extracts one.
        """
        rows = [{"@message": message} for message in messages]
        for pattern in re.findall(r"parse @message /(.+?)/ \|", query):
            for row in rows:
                if match := re.search(pattern.replace("(?<", "(?P<"), row["@message"]):
                    row.update(match.groupdict())
        for pattern in re.findall(r"@message like /(.+?)/", query):
            rows = [row for row in rows if re.search(pattern, row["@message"])]
        session_filter = rf"filter parsedSession in (\[{_QUOTED_STRING}(, {_QUOTED_STRING})*\]) \|"
        if match := re.search(session_filter, query):
            return [
                row
                for row in rows
                if self.ignores_filters or row.get("parsedSession") in json.loads(match[1])
            ]
        if "filter not ispresent(parsedSession) and (" in query:
            trace_ids = [json.loads(text) for text in re.findall(rf"@message like ({_QUOTED_STRING})", query)]
            return [
                row
                for row in rows
                if "parsedSession" not in row and any(trace_id in row["@message"] for trace_id in trace_ids)
            ]
        if match := re.search(rf"parsedService = ({_QUOTED_STRING}) \| stats .* by parsedSession \|", query):
            service_rows = [row for row in reversed(rows) if row.get("parsedService") == json.loads(match[1])]
            session_ids = dict.fromkeys(row.get("parsedSession") for row in service_rows)
            return [{"parsedSession": session_id} for session_id in session_ids if session_id]
        raise ServiceError("MalformedQuery", query)

    def StartQuery(self, logGroupNames, startTime, endTime, queryString, limit=10_000):
        timestamped_documents = self.list_documents(logGroupNames, startTime * 1000, endTime * 1000)
        rows = self._run_query(queryString, [json.dumps(document) for _, document in timestamped_documents])
        cells = [[{"field": key, "value": value} for key, value in row.items()] for row in rows[:limit]]
        query_id = str(next(self._ids))
        self._queries[query_id] = (cells, ["Scheduled", "Running"])
        if self.delayed_batches and "not ispresent" not in queryString:
            for group, message in self.delayed_batches.pop(0):
                self.put(group, message)
        return {"queryId": query_id}

    def GetQueryResults(self, queryId, nextToken="0"):
        rows, pending_statuses = self._queries[queryId]
        if pending_statuses or self.final_query_status != "Complete":
            return {
                "status": pending_statuses.pop(0) if pending_statuses else self.final_query_status,
                "results": rows[:1],
            }
        end = int(nextToken) + self.query_page_size
        pagination = {"nextToken": str(end)} if end < len(rows) else {}
        return {"status": "Complete", "results": rows[int(nextToken) : end], **pagination}


def get_session_id(document):
    return document.get("attributes", {}).get("session.id")


def get_service_name(document):
    return document.get("resource", {}).get("attributes", {}).get("service.name")
