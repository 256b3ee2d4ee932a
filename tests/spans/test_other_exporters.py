"""Traces from manual instrumentation and from less common exporters."""

import json

import pytest

from harness.traffic import (
    START_TIME_NS,
    build_chat_attributes,
    build_message,
    build_otlp_request,
    build_span,
    build_turn_spans,
)
from pytest_agenteval.formats.spans.containers import read_spans
from pytest_agenteval.formats.spans.sessions import build_sessions
from pytest_agenteval.formats.spans.span import IncompleteTrace

USER_MESSAGE = build_message("user", "Hi")
ASSISTANT_MESSAGE = build_message("assistant", "Hello")
REFUND_CALL = {"type": "tool_call", "id": "c1", "name": "refund", "arguments": {"sum": 40}}


def read_sessions(document):
    return build_sessions(read_spans(document))


def read_single_turn(document):
    (session,) = read_sessions(document)
    (turn,) = session.turns
    return turn


def build_agent_attributes(prompt="Hi", response="Hello", **extra_attributes):
    messages = {
        "gen_ai.input.messages": json.dumps([build_message("user", prompt)]),
        "gen_ai.output.messages": json.dumps([build_message("assistant", response)]),
    }
    return {"gen_ai.operation.name": "invoke_agent", **messages, **extra_attributes}


def build_flat_dump(start, end):
    return [
        {
            "trace_id": 7,
            "span_id": 9,
            "start_time": start,
            "end_time": end,
            "attributes": build_agent_attributes(),
        }
    ]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (1790000000.25, 1790000002.75),
        ("1790000000.25", "1790000002.75"),
        (1790000000000, 1790000002500),
        (1790000000000000, 1790000002500000),
        (1.79e18, 1.7900000025e18),
        ([1790000000, 0], [1790000002, 5 * 10**8]),
        (10**9, 35 * 10**8),
        ("2026-09-21 10:00:00", "2026-09-21T12:00:02.500000000+02:00"),
    ],
)
def test_timestamps_in_any_unit_yield_same_latency(start, end):
    assert read_single_turn(build_flat_dump(start, end)).latency == pytest.approx(2.5)


@pytest.mark.parametrize(("start", "end"), [(START_TIME_NS, 0), (0, 0), (0, START_TIME_NS)])
def test_span_with_unset_timestamp_has_no_latency(start, end):
    assert read_single_turn(build_flat_dump(start, end)).latency is None


@pytest.mark.parametrize(
    ("name", "tool_attributes"),
    [
        ("call", {"gen_ai.operation.name": "tool_call", "gen_ai.tool.name": "refund"}),
        ("call", {"openinference.span.kind": "UNKNOWN", "tool.name": "refund"}),
        ("call", {"tool.name": "refund"}),
        ("execute_tool refund", {}),
        (
            "execute_tool refund",
            {"openinference.span.kind": "CHAIN", "gen_ai.operation.name": "execute_tool"},
        ),
    ],
)
def test_span_with_any_tool_indicator_is_tool_call(name, tool_attributes):
    tool_span = build_span(
        "t", name, {**tool_attributes, "input.value": '{"sum": 40}', "output.value": "ok"}, parent="agent"
    )
    (tool_call,) = read_single_turn(
        [build_span("t", "agent", build_agent_attributes()), tool_span]
    ).tool_calls
    assert (tool_call.name, tool_call.arguments) == ("refund", {"sum": 40})


def test_tool_calls_in_agent_output_exclude_previous_turns():
    result = build_message("tool", {"type": "tool_call_response", "id": "c1", "response": "paid"})
    previous_turn = [
        build_message("user", "Before"),
        build_message("assistant", REFUND_CALL | {"id": "c0"}),
        build_message("assistant", "Done"),
    ]
    state = [
        *previous_turn,
        USER_MESSAGE,
        build_message("assistant", "One moment.", REFUND_CALL),
        result,
        ASSISTANT_MESSAGE,
    ]
    turn = read_single_turn(
        [build_span("t", "agent", build_agent_attributes() | {"gen_ai.output.messages": json.dumps(state)})]
    )
    assert [(call.name, call.result, call.preamble) for call in turn.tool_calls] == [
        ("refund", "paid", "One moment.")
    ]
    assert turn.response == "Hello"


def build_sibling_spans(*attribute_sets):
    children = [
        build_span("t", f"run {index}", attributes, parent="socket", at=(index, index + 1))
        for index, attributes in enumerate(attribute_sets)
    ]
    return [build_span("t", "socket", {}, at=(0, 9)), *children]


def summarize_sessions(sessions):
    return [[(turn.input, turn.response) for turn in session.turns] for session in sessions]


def test_two_agent_invocations_in_one_trace_are_two_turns():
    attributes = {"gen_ai.agent.name": "shop", "session.id": "s"}
    sessions = read_sessions(
        build_sibling_spans(
            build_agent_attributes("a", "leak", **attributes),
            build_agent_attributes("b", "fine", **attributes),
        )
    )
    assert summarize_sessions(sessions) == [[("a", "leak"), ("b", "fine")]]


def test_sessions_in_one_trace_are_separated():
    first_attributes, second_attributes = (
        {"gen_ai.agent.name": "shop", "session.id": session_id} for session_id in ("s1", "s2")
    )
    sessions = read_sessions(
        build_sibling_spans(
            build_agent_attributes("a", "leak", **first_attributes),
            build_agent_attributes("a", "fine", **second_attributes),
        )
    )
    assert [session.id for session in sessions] == ["s1", "s2"]
    assert summarize_sessions(sessions) == [[("a", "leak")], [("a", "fine")]]


@pytest.mark.parametrize(("name", "prompt"), [("editor", "b"), ("shop", "a"), ("shop", "Improve: draft")])
def test_pipeline_or_retry_is_one_turn(name, prompt):
    first_attributes, second_attributes = ({"gen_ai.agent.name": agent_name} for agent_name in ("shop", name))
    assert summarize_sessions(
        read_sessions(
            build_sibling_spans(
                build_agent_attributes("a", "draft", **first_attributes),
                build_agent_attributes(prompt, "final", **second_attributes),
            )
        )
    ) == [[("a", "final")]]


@pytest.mark.parametrize(
    "attributes",
    [
        build_chat_attributes([build_message("user")], build_message("assistant")),
        {"openinference.span.kind": "AGENT", "input.value": "", "output.value": ""},
    ],
)
def test_trace_with_only_empty_content_is_incomplete(attributes):
    with pytest.raises(IncompleteTrace, match="content capture"):
        read_sessions([build_span("t", "run", attributes)])


@pytest.mark.parametrize("attributes", [{"session.id": "lost"}, {}])
def test_trace_with_only_content_records_is_incomplete(attributes):
    body = {"input": {"messages": [{"role": "user", "content": "Hi"}]}}
    record = {"traceId": "ab" * 16, "spanId": "cd" * 8, "attributes": attributes, "body": body}
    with pytest.raises(IncompleteTrace, match="ab" * 16):
        read_sessions([*build_turn_spans("whole"), record])


@pytest.mark.parametrize(
    "events",
    [
        {
            "gen_ai.content.prompt": {"gen_ai.prompt": '[{"role": "user", "content": "Hi"}]'},
            "gen_ai.content.completion": {"gen_ai.completion": '[{"role": "assistant", "content": "Hello"}]'},
        },
        {"gen_ai.content.prompt": {"gen_ai.prompt": "Hi"}, "done": {"gen_ai.completion": "Hello"}},
        {
            "gen_ai.user.message": {"gen_ai.event.content": '{"role": "user", "content": "Hi"}'},
            "gen_ai.choice": {"gen_ai.event.content": '{"index": 0, "message": {"content": "Hello"}}'},
        },
        {
            "gen_ai.user.message": {"content": "Hi"},
            "gen_ai.choice": {"message": '{"content": "Hello", "role": "assistant"}'},
        },
    ],
)
def test_legacy_genai_events_are_parsed(events):
    raw_events = [{"name": name, "attributes": attributes} for name, attributes in events.items()]
    turn = read_single_turn([build_span("t", "chat", {"gen_ai.operation.name": "chat"}, events=raw_events)])
    assert (turn.input, turn.response) == ("Hi", "Hello")


def test_token_count_as_decimal_string_is_parsed():
    document = build_otlp_request(
        [
            build_span(
                "t",
                "chat",
                build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE)
                | {"gen_ai.usage.input_tokens": "12.0"},
            )
        ]
    )
    assert read_single_turn(document).usage[0].input_tokens == 12


def test_jaeger_span_inherits_process_session_id_and_ignores_links():
    def build_tags(attributes):
        return [{"key": key, "type": "string", "value": value} for key, value in attributes.items()]

    def build_jaeger_span(span_id, attributes, *references):
        times = {"startTime": START_TIME_NS // 1000, "duration": 5}
        fields = {"traceID": "a1", "spanID": span_id, "operationName": "run", "processID": "p1", **times}
        return fields | {"tags": build_tags(attributes), "references": list(references)}

    link = {"refType": "FOLLOWS_FROM", "traceID": "b2", "spanID": "f"}
    child_of = {"refType": "CHILD_OF", "traceID": "a1", "spanID": "1"}
    spans = [
        build_jaeger_span("1", build_agent_attributes(), link),
        build_jaeger_span("2", build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE), link, child_of),
    ]
    process = {"serviceName": "shop", "tags": build_tags({"session.id": "s"})}
    document = {"data": [{"traceID": "a1", "spans": spans, "processes": {"p1": process}}]}
    assert [(span.parent_id, span.service) for span in read_spans(document)] == [
        (None, "shop"),
        ("1", "shop"),
    ]
    assert [session.id for session in read_sessions(document)] == ["s"]


def test_camel_case_spans_are_parsed_alongside_other_spans():
    def convert_to_camel_case(span):
        return {key.replace("UnixNano", "").replace("parentSpanId", "parentId"): span[key] for key in span}

    assert read_sessions(
        [*build_turn_spans("a"), *map(convert_to_camel_case, build_turn_spans("b"))]
    ) == read_sessions([*build_turn_spans("a"), *build_turn_spans("b")])


@pytest.mark.parametrize(
    ("status_fields", "attributes", "expected_error"),
    [
        ({"status_code": "ERROR", "status_message": "boom"}, {}, "boom"),
        ({"status": "error"}, {}, "failed"),
        ({}, {"error.type": "Timeout"}, "Timeout"),
        ({"status": "OK"}, {}, None),
    ],
)
def test_tool_error_is_detected_in_every_status_format(status_fields, attributes, expected_error):
    spans = build_turn_spans("s")
    spans[1] |= {**status_fields, "attributes": spans[1]["attributes"] | attributes}
    assert [call.error for call in read_single_turn(spans).tool_calls] == [expected_error]


def test_incomplete_logs_insights_query_is_rejected():
    rows = [[{"field": "@message", "value": json.dumps(span)}] for span in build_turn_spans("s")]
    assert read_sessions({"results": rows, "status": "Complete"})
    with pytest.raises(IncompleteTrace, match="was Running"):
        read_sessions({"results": rows, "status": "Running"})
