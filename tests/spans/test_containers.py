import base64
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.docs import read_code_blocks
from harness.project import build_messages
from harness.traffic import build_otlp_request, build_turn_spans, format_otlp_line
from pytest_agenteval import load_sessions
from pytest_agenteval.formats.spans import containers
from pytest_agenteval.formats.spans.containers import read_spans
from pytest_agenteval.formats.spans.sessions import build_sessions
from pytest_agenteval.model.errors import InputError

SPANS = [*build_turn_spans("s1", 0), *build_turn_spans("s1", 1, prompt="Où est 注文 B2?")]
ID_KEYS = ("traceId", "spanId", "parentSpanId")


def read_sessions(document):
    return build_sessions(read_spans(document))


def encode_ids_as_base64(span):
    return span | {key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in ID_KEYS if key in span}


def convert_to_jaeger(span):
    return {
        "traceID": span["traceId"],
        "spanID": span["spanId"],
        "operationName": span["name"],
        "references": [{"spanID": span["parentSpanId"]}] if "parentSpanId" in span else None,
        "startTime": span["startTimeUnixNano"] // 1000,
        "duration": (span["endTimeUnixNano"] - span["startTimeUnixNano"]) // 1000,
        "tags": [{"key": key, "value": value} for key, value in span["attributes"].items()],
    }


def convert_to_sdk_json(span):
    def format_time(key):
        return datetime.fromtimestamp(span[key] / 1e9, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    return {
        "name": span["name"],
        "context": {"trace_id": f"0x{span['traceId']}", "span_id": f"0x{span['spanId']}"},
        "parent_id": f"0x{span['parentSpanId']}" if "parentSpanId" in span else None,
        "start_time": format_time("startTimeUnixNano"),
        "end_time": format_time("endTimeUnixNano"),
        "attributes": span["attributes"],
    }


def build_otlp_with_content_in_logs():
    spans = []
    records = []
    for span in SPANS:
        content = {key: value for key, value in span["attributes"].items() if key.endswith(".messages")}
        spans.append(
            span
            | {"attributes": {key: value for key, value in span["attributes"].items() if key not in content}}
        )
        pairs = [{"key": key, "value": {"stringValue": value}} for key, value in content.items()]
        event = {"eventName": "gen_ai.client.inference.operation.details", "attributes": pairs}
        records.append({"traceId": span["traceId"], "spanId": span["spanId"], **event})
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    return [logs, build_otlp_request(spans), logs]


UNRELATED_LOGS = [
    "Started.",
    {"level": "INFO", "message": "ready"},
    {"body": "a log line", "spanId": "1", "traceId": "2"},
]
TEMPO_BATCHES = [{"instrumentationLibrarySpans": build_otlp_request(SPANS)["resourceSpans"][0]["scopeSpans"]}]
CONTAINERS = {
    "otlp": build_otlp_request(SPANS),
    "otlp lines, with metrics": [
        build_otlp_request(SPANS[:3]),
        {"resourceMetrics": []},
        build_otlp_request(SPANS[3:]),
    ],
    "otlp with base64 ids": build_otlp_request(map(encode_ids_as_base64, SPANS)),
    "otlp logs": build_otlp_with_content_in_logs(),
    "tempo": {"batches": TEMPO_BATCHES},
    "tempo v2": {"trace": build_otlp_request(SPANS)},
    "jaeger": {"data": [{"traceID": "1", "spans": [convert_to_jaeger(span) for span in SPANS]}]},
    "jaeger v3": {"result": build_otlp_request(SPANS)},
    "sdk": [convert_to_sdk_json(span) for span in SPANS],
    "sdk texts": [json.dumps(convert_to_sdk_json(span), indent=4) for span in SPANS],
    "wrapped": {"session_id": "s1", "spans": SPANS},
    "cloudwatch": [{"timestamp": "", "raw_otel_json": item} for item in [*UNRELATED_LOGS, *SPANS]],
    "filter-log-events": {"events": [{"message": json.dumps(item)} for item in [*UNRELATED_LOGS, *SPANS]]},
    "insights": {"results": [[{"field": "@message", "value": json.dumps(span)}] for span in SPANS]},
    "insights export": [{"@timestamp": "", "@message": span} for span in SPANS],
    "several files": [
        [build_otlp_request(SPANS[:2])],
        SPANS[2:5],
        {"spans": [convert_to_sdk_json(span) for span in SPANS[4:]]},
    ],
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_export_format_yields_same_session(name):
    (session,) = read_sessions(CONTAINERS[name])
    assert [session] == read_sessions(SPANS)
    assert [(turn.input, turn.response, turn.latency) for turn in session.turns] == [
        ("Where is order A1?", "It has shipped.", 3),
        ("Où est 注文 B2?", "It has shipped.", 3),
    ]
    assert (session.id, session.turns[0].trace_id) == ("s1", SPANS[0]["traceId"])
    assert session.tool_calls[0].id == SPANS[1]["spanId"]


@pytest.mark.parametrize(
    "document",
    [
        None,
        "text",
        [],
        {},
        build_messages("Hi", "Hello", calls=[("find", {}, json.dumps(SPANS[0]))]),
        [build_messages("Hi", "Hello")],
        {"turns": [{"input": "Hi", "trace_id": "1"}]},
        {"messages": build_messages("Hi", "Hello"), "span_id": "1"},
        {"request": {}, "response": {}, "trace_id": "1", "span_id": "2"},
        [{"type": "human", "data": {"content": "Hi"}}],
        {"format": 1, "results": [{"case": "a"}]},
    ],
)
def test_read_spans_on_other_formats_returns_none(document):
    assert read_spans(document) is None


@pytest.mark.parametrize("key", ["traceId", "spanId", "startTimeUnixNano", "endTimeUnixNano"])
def test_span_with_missing_field_is_rejected(key):
    malformed_span = {name: value for name, value in SPANS[1].items() if name != key}
    with pytest.raises(InputError, match="span 'tool' is damaged"):
        read_sessions([SPANS[0], malformed_span, *SPANS[2:]])


def test_truncated_log_message_is_rejected():
    with pytest.raises(InputError, match="damaged"):
        read_sessions([*map(json.dumps, SPANS[:-1]), json.dumps(SPANS[-1])[:-20]])


def test_span_count_above_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(containers, "MAX_SPANS", len(SPANS))
    assert read_sessions(SPANS)
    with pytest.raises(InputError, match="more than 8 spans"):
        read_sessions([SPANS, build_turn_spans("s2")])


TRACE_KEYS = st.sampled_from(
    [
        "resourceSpans",
        "scopeSpans",
        "spans",
        "spanId",
        "spanID",
        "traceId",
        "context",
        "span_id",
        "attributes",
        "body",
        "input",
        "messages",
        "data",
        "events",
        "startTimeUnixNano",
        "endTimeUnixNano",
        "key",
        "value",
        "status",
        "scope",
        "resource",
    ]
)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(TRACE_KEYS, children, max_size=5),
    max_leaves=12,
)


@given(JSON_VALUES, TRACE_KEYS)
def test_arbitrary_document_raises_only_input_error(value, key):
    for document in (value, [SPANS[0] | {key: value}, *SPANS[1:]]):
        try:
            spans = read_spans(document)
            assert spans is None or build_sessions(spans)
        except InputError:
            pass


def test_load_sessions_reads_collector_windows_and_console_files(project):
    contents_by_name = {
        "collector.json": "".join(format_otlp_line([span]) for span in SPANS),
        "windows.jsonl": "\ufeff"
        + "".join(format_otlp_line([span]) + "\n" for span in SPANS).replace("\n", "\r\n"),
        "console.txt": "".join(json.dumps(convert_to_sdk_json(span), indent=4) + "\n" for span in SPANS),
    }
    for name, text in contents_by_name.items():
        (project.directory / name).write_bytes(text.encode())
        assert load_sessions(name) == read_sessions(SPANS), name


def test_documented_golden_file_passes(project, with_and_without_xdist):
    project.write("traces/spans.json", SPANS[:5])
    project.write("traces/runtime-logs.json", SPANS[5:])
    project.write("traces/4711.jsonl", format_otlp_line(SPANS[:4]))
    project.write("recorded.golden.yaml", read_code_blocks("docs/traces.md", "yaml")[0].text)
    run = project.run()
    assert run.status == 0, run
    assert run.get_outcomes() == {"one_file": ["passed"], "split_telemetry": ["passed"]}
