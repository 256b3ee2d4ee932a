"""Extraction of spans from export formats: OTLP, Jaeger, Tempo, SDK dumps and CloudWatch records."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ...model.base import truncate_text
from ...model.errors import InputError
from ..content_blocks import get_first_value
from .field_parsing import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    infer_nanoseconds_per_unit,
    parse_any_value,
    parse_attributes,
    parse_id,
    parse_required_id,
    parse_timestamp,
)
from .span import CONTENT_RECORD_EVENT, PARSE_ERRORS, Event, IncompleteTrace, Span

MAX_SPANS = 1_000_000
_MAX_DETECTION_DEPTH = 6

_OTLP_RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_OTLP_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
_TRACE_WRAPPER_KEYS = ("spans", "sessionSpans", "raw_otel_json", "@message")
# Other formats use these keys too, so only their values can identify a trace.
_GENERIC_WRAPPER_KEYS = ("data", "trace", "traces", "result", "results", "events", "message", "value")
_WRAPPER_KEYS = (*_TRACE_WRAPPER_KEYS, *_GENERIC_WRAPPER_KEYS)
_TRACE_ID_KEYS = ("traceId", "trace_id")
_SPAN_ID_KEYS = ("spanId", "span_id", "spanID")
_PARENT_KEYS = ("parentSpanId", "parent_span_id", "parentId", "parent_id", "parent")
_UNITLESS_START_KEYS = ("start_time", "startTime")
_START_KEYS = ("startTimeUnixNano", "start_time_unix_nano", *_UNITLESS_START_KEYS)
_END_KEYS = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
# Keys that occur only in traces.
_TRACE_KEYS = frozenset((*_OTLP_RESOURCE_KEYS, "spanID", "sessionSpans", "raw_otel_json"))
_DROPPED_COUNT_KEYS = ("droppedAttributesCount", "dropped_attributes_count", "dropped_attributes")
_DEFAULT_ATTRIBUTE_COUNT_LIMIT = 128
_INCOMPLETE_QUERY_STATUSES = ("Scheduled", "Running", "Failed", "Cancelled", "Timeout")


def read_spans(document: Any) -> list[Span] | None:
    """Return the spans in a parsed file or a list of parsed files, or None if `document` is not a trace."""
    if not contains_spans(document):
        return None
    return merge_span_fragments(read_span_fragments(document))


def read_span_fragments(document: Any) -> list[Span]:
    """Return the spans and message log records in `document`, unmerged. Ignore other logs and metrics."""
    try:
        fragments = list(islice(_iter_fragments(document), MAX_SPANS + 1))
    except InputError:
        raise
    except PARSE_ERRORS as error:
        raise InputError(f"the trace is damaged ({error!r}). Export it again.") from None
    if len(fragments) > MAX_SPANS:
        raise InputError(f"contains more than {MAX_SPANS:,} spans. Split it, or use `agenteval monitor`.")
    return fragments


def merge_span_fragments(fragments: Iterable[Span]) -> list[Span]:
    """Deduplicate spans, and merge the attributes and events of each log record into its span."""
    spans: dict[tuple[str, str], Span] = {}
    records_by_span: dict[tuple[str, str], dict[tuple[int, str], Span]] = {}
    for fragment in fragments:
        span_key = (fragment.trace_id, fragment.span_id)
        if fragment.record_only:
            record_key = (fragment.start, repr(fragment.events))
            records_by_span.setdefault(span_key, {})[record_key] = fragment
        else:
            spans.setdefault(span_key, fragment)
    for span_key, unique_records in records_by_span.items():
        records = sorted(unique_records.values(), key=lambda record: record.start)
        span = spans.get(span_key) or records.pop(0)
        attributes = {key: value for source in (*records, span) for key, value in source.attributes.items()}
        events = [event for source in (span, *records) for event in source.events]
        spans[span_key] = replace(span, attributes=attributes, events=events)
    return list(spans.values())


def contains_spans(value: Any, depth: int = 0) -> bool:
    """Return whether the parsed JSON `value` is in a trace format. `depth` is the recursion depth."""
    if isinstance(value, str):
        return depth > 0 and _is_serialized_span(value)
    if depth > _MAX_DETECTION_DEPTH:
        return False
    if isinstance(value, list):
        is_message_list = value and isinstance(value[0], dict) and "role" in value[0]
        return not is_message_list and any(contains_spans(item, depth + 1) for item in value)
    if not isinstance(value, dict) or "role" in value or "turns" in value or "messages" in value:
        return False
    is_log_record = "body" in value and "spanId" in value
    if not _TRACE_KEYS.isdisjoint(value) or _has_span_fields(value) or is_log_record:
        return True
    if _is_keyed_by_session(value):
        return True
    return any(contains_spans(value[key], depth + 1) for key in _WRAPPER_KEYS if key in value)


def _is_keyed_by_session(item: dict[str, Any]) -> bool:
    """Return whether `item` maps session ids to lists of spans."""
    if not item.keys().isdisjoint(_WRAPPER_KEYS):
        return False
    if not all(isinstance(spans, list) for spans in item.values()):
        return False
    return any(isinstance(span, dict) and _has_span_fields(span) for spans in item.values() for span in spans)


def _is_serialized_span(text: str) -> bool:
    """Return whether `text` appears to be a JSON object with a span id, without parsing it."""
    return text.lstrip().startswith("{") and ('"spanId"' in text or '"span_id"' in text)


def _is_sdk_span(item: dict[str, Any]) -> bool:
    """Return whether `item` has its ids under `context`, as in the Python SDK's `to_json` output."""
    return isinstance(item.get("context"), dict) and "span_id" in item["context"]


def _has_span_fields(item: dict[str, Any]) -> bool:
    """Return whether `item` has at least two of a span id, a start time and an end time.

    Two suffice, so that a span with a missing field raises an error instead of being skipped.
    """
    has_id = get_first_value(item, _SPAN_ID_KEYS) is not None or _is_sdk_span(item)
    has_start = get_first_value(item, _START_KEYS) is not None
    has_end = get_first_value(item, _END_KEYS) is not None
    if has_id:
        return has_start or has_end
    return has_start and has_end and "attributes" in item


def _iter_fragments(value: Any, *, require_spans: bool = False) -> Iterator[Span]:
    """Yield the spans and log records in `value`. With `require_spans`, other values raise `TypeError`."""
    if isinstance(value, str) and _is_serialized_span(value):
        value = json.loads(value)
    if isinstance(value, list):
        for item in value:
            yield from _iter_fragments(item, require_spans=require_spans)
    elif isinstance(value, dict):
        yield from _iter_object_fragments(value, require_spans=require_spans)
    elif require_spans:
        raise _build_type_error("a span", value)


def _iter_object_fragments(item: dict[str, Any], *, require_spans: bool) -> Iterator[Span]:
    """Detect the export format of the JSON object `item`, and yield its spans and log records."""
    if "processes" in item and "spans" in item:
        yield from _iter_jaeger_spans(item)
    elif "spanID" in item or "operationName" in item:
        yield _parse_jaeger_span(item, item.get("process"))
    elif (resource_groups := get_first_value(item, _OTLP_RESOURCE_KEYS)) is not None:
        yield from _iter_otlp_fragments(resource_groups)
    elif "spans" in item:
        yield from _iter_fragments(item["spans"], require_spans=True)
    elif _has_span_fields(item):
        yield _parse_span(item, _get_scope_name(item), _parse_resource_attributes(item))
    elif "body" in item:
        yield from _parse_log_record(item, _parse_resource_attributes(item))
    elif require_spans:
        raise _build_type_error("a span", item)
    else:
        yield from _iter_wrapped_fragments(item)


def _iter_wrapped_fragments(wrapper: dict[str, Any]) -> Iterator[Span]:
    """Yield the fragments under the known keys or session ids of `wrapper`. Reject an incomplete query."""
    if "results" in wrapper and wrapper.get("status") in _INCOMPLETE_QUERY_STATUSES:
        raise IncompleteTrace(
            f"the Logs Insights query was {wrapper['status']}, so rows may be missing. Run it again."
        )
    if _is_keyed_by_session(wrapper):
        for session_id, raw_spans in wrapper.items():
            for fragment in _iter_fragments(raw_spans):
                fragment.attributes.setdefault("session.id", session_id)
                yield fragment
    for key in _WRAPPER_KEYS:
        if key in wrapper:
            yield from _iter_fragments(wrapper[key])


def _build_type_error(expected_type: str, actual_value: Any) -> TypeError:
    return TypeError(f"expected {expected_type}, got {truncate_text(repr(actual_value), 40)}")


def _require_list(value: Any) -> list[Any]:
    """Return `value`. Raise `TypeError` if it is not a list."""
    if not isinstance(value, list):
        raise _build_type_error("a list", value)
    return value


def _iter_otlp_fragments(resource_groups: Any) -> Iterator[Span]:
    """Yield the spans and log records in the `resourceSpans` or `resourceLogs` list of an OTLP request."""
    for resource_group in _require_list(resource_groups):
        resource_attributes = _parse_resource_attributes(resource_group)
        for scope_group in _require_list(get_first_value(resource_group, _OTLP_SCOPE_KEYS, [])):
            scope_name = _get_scope_name(scope_group)
            for raw_span in _require_list(scope_group.get("spans", [])):
                yield _parse_span(raw_span, scope_name, resource_attributes)
            raw_records = get_first_value(scope_group, ("logRecords", "log_records"), [])
            for raw_record in _require_list(raw_records):
                body = parse_any_value(raw_record.get("body") or {})
                yield from _parse_log_record({**raw_record, "body": body}, resource_attributes)


def _get_scope_name(item: dict[str, Any]) -> str:
    """Return the name of the instrumentation scope of `item`, or an empty string."""
    scope = get_first_value(item, ("scope", "instrumentation_scope", "instrumentationLibrary"), {})
    return str(scope.get("name") or "")


def _parse_resource_attributes(item: dict[str, Any]) -> dict[str, Any]:
    resource = item.get("resource") or {}
    return parse_attributes(resource.get("attributes"))


def _select_session_attribute(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a dict with only the `session.id` entry of `attributes`, or an empty dict."""
    return {"session.id": attributes["session.id"]} if "session.id" in attributes else {}


def _parse_span(raw_span: dict[str, Any], scope_name: str, resource_attributes: dict[str, Any]) -> Span:
    """Convert an OTLP, SDK or CloudWatch span to a `Span`. Raise `InputError` if it is malformed."""
    try:
        context = raw_span.get("context") or raw_span
        parent = get_first_value(raw_span, _PARENT_KEYS)
        raw_parent_id = parent["span_id"] if isinstance(parent, dict) else parent
        nanoseconds_per_unit = infer_nanoseconds_per_unit(get_first_value(raw_span, _UNITLESS_START_KEYS))
        raw_events = get_first_value(raw_span, ("events", "span_events"), [])
        return Span(
            trace_id=parse_required_id(get_first_value(context, _TRACE_ID_KEYS), TRACE_ID_DIGITS),
            span_id=parse_required_id(get_first_value(context, _SPAN_ID_KEYS), SPAN_ID_DIGITS),
            parent_id=parse_id(raw_parent_id, SPAN_ID_DIGITS),
            name=str(raw_span.get("name", "")),
            start=parse_timestamp(get_first_value(raw_span, _START_KEYS), nanoseconds_per_unit),
            end=parse_timestamp(get_first_value(raw_span, _END_KEYS), nanoseconds_per_unit),
            attributes=_select_session_attribute(resource_attributes)
            | parse_attributes(raw_span.get("attributes")),
            events=[_parse_event(raw_event) for raw_event in _require_list(raw_events)],
            error=_parse_error_status(raw_span),
            scope=scope_name,
            service=resource_attributes.get("service.name"),
            has_dropped_attributes=_has_dropped_attributes(raw_span),
        )
    except PARSE_ERRORS as error:
        name = raw_span.get("name") if isinstance(raw_span, dict) else raw_span
        raise InputError(
            f"span {truncate_text(repr(name), 60)} is damaged ({error}). Export it again."
        ) from None


def _has_dropped_attributes(raw_span: dict[str, Any]) -> bool:
    dropped_count = get_first_value(raw_span, _DROPPED_COUNT_KEYS)
    if dropped_count is None and _is_sdk_span(raw_span):
        # `to_json` omits the count, so a span at the default limit is the only evidence.
        return len(raw_span.get("attributes") or ()) == _DEFAULT_ATTRIBUTE_COUNT_LIMIT
    return int(dropped_count or 0) > 0


def _parse_event(raw_event: dict[str, Any]) -> Event:
    name = get_first_value(raw_event, ("name", "event_name"), "")
    return Event(str(name), parse_attributes(raw_event.get("attributes")))


def _parse_error_status(raw_span: dict[str, Any]) -> str | None:
    """Return the status message of a failed span, which may be empty, or None if it did not fail."""
    # A flat dump has the status fields on the span itself.
    status = raw_span["status"] if isinstance(raw_span.get("status"), dict) else raw_span
    status_code = str(get_first_value(status, ("code", "status_code", "status"), "")).upper()
    if status_code == "2" or status_code.endswith("ERROR"):
        return str(get_first_value(status, ("message", "description", "status_message"), ""))
    return None


def _iter_jaeger_spans(raw_trace: dict[str, Any]) -> Iterator[Span]:
    """Yield the spans of a Jaeger trace, resolving each `processID` in its `processes` table."""
    processes = raw_trace["processes"] or {}
    for raw_span in _require_list(raw_trace["spans"]):
        yield _parse_jaeger_span(raw_span, processes.get(raw_span.get("processID")))


def _parse_jaeger_span(raw_span: dict[str, Any], process: dict[str, Any] | None) -> Span:
    """Convert a Jaeger span to a `Span`. `process` supplies the service name and a default session id."""
    process = process or {}
    process_tags = _parse_jaeger_tags(process.get("tags"))
    tags = _select_session_attribute(process_tags) | _parse_jaeger_tags(raw_span.get("tags"))
    # A reference to another trace is a link, not a parent.
    parent_ids = [
        reference["spanID"]
        for reference in raw_span.get("references") or []
        if reference.get("traceID") in (raw_span["traceID"], None)
    ]
    has_failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    logs = [_parse_jaeger_tags(log["fields"]) for log in raw_span.get("logs") or []]
    start = int(raw_span["startTime"]) * 1000
    return Span(
        trace_id=parse_required_id(raw_span["traceID"], TRACE_ID_DIGITS),
        span_id=parse_required_id(raw_span["spanID"], SPAN_ID_DIGITS),
        parent_id=parse_id(parent_ids[0] if parent_ids else raw_span.get("parentSpanID"), SPAN_ID_DIGITS),
        name=str(raw_span["operationName"]),
        start=start,
        end=start + int(raw_span["duration"]) * 1000,
        attributes=tags,
        events=[Event(str(fields.get("event", "")), fields) for fields in logs],
        error=str(tags.get("otel.status_description", "")) if has_failed else None,
        scope=str(get_first_value(tags, ("otel.scope.name", "otel.library.name"), "")),
        service=process.get("serviceName"),
        has_dropped_attributes=int(tags.get("otel.dropped_attributes_count", 0)) > 0,
    )


def _parse_jaeger_tags(tags: Any) -> dict[str, Any]:
    return {str(tag["key"]): tag["value"] for tag in tags or []}


def _parse_log_record(raw_record: dict[str, Any], resource_attributes: dict[str, Any]) -> Iterator[Span]:
    """Yield one `record_only` span if `raw_record` contains a span's messages, and otherwise nothing."""
    body = raw_record["body"]
    attributes = parse_attributes(raw_record.get("attributes"))
    event_name = str(
        get_first_value(raw_record, ("eventName", "event_name")) or attributes.get("event.name", "")
    )
    if event_name.startswith("gen_ai.evaluation."):
        return  # a score, which may refer to a span of any earlier export
    if event_name.startswith("gen_ai."):
        event = Event(event_name, attributes | body if isinstance(body, dict) else attributes)
    elif isinstance(body, dict) and (_has_messages(body.get("input")) or _has_messages(body.get("output"))):
        event = Event(CONTENT_RECORD_EVENT, body)
    else:
        return
    trace_id = parse_id(get_first_value(raw_record, _TRACE_ID_KEYS), TRACE_ID_DIGITS)
    span_id = parse_id(get_first_value(raw_record, _SPAN_ID_KEYS), SPAN_ID_DIGITS)
    if not (trace_id and span_id):
        return
    raw_timestamp = get_first_value(raw_record, ("timeUnixNano", "time_unix_nano", "timestamp"), 0)
    timestamp = parse_timestamp(raw_timestamp)
    yield Span(
        trace_id=trace_id,
        span_id=span_id,
        name=event_name,
        start=timestamp,
        end=timestamp,
        attributes=_select_session_attribute(resource_attributes | attributes),
        events=[event],
        record_only=True,
        service=resource_attributes.get("service.name"),
    )


def _has_messages(value: Any) -> bool:
    return isinstance(value, dict) and "messages" in value
