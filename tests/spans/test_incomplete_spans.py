"""Spans with dropped attributes, paused calls, and other libraries' wrappers."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    InstrumentationSettings,
    RunContext,
)
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from harness.traffic import build_chat_attributes, build_span, build_turn_spans
from pytest_agenteval import evaluate
from pytest_agenteval.formats.spans.containers import read_spans
from pytest_agenteval.formats.spans.sessions import build_sessions
from pytest_agenteval.formats.spans.span import IncompleteTrace

ROOT_ATTRIBUTES = {"openinference.span.kind": "AGENT", "input.value": "Cancel it", "output.value": "Done."}


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


def read_session(document):
    (session,) = build_sessions(read_spans(document))
    return session


def read_exported_session(exporter):
    return read_session([json.loads(span.to_json()) for span in exporter.get_finished_spans()])


def record_long_conversation(provider, *, has_complete_attributes):
    messages = [{"role": ("user", "assistant")[index % 2], "content": f"text {index}"} for index in range(71)]
    with provider.get_tracer("test").start_as_current_span("chat") as span:
        span.set_attribute("output.value", json.dumps({"role": "assistant", "content": "Done."}))
        if has_complete_attributes:
            span.set_attribute("input.value", json.dumps({"messages": messages}))
        # The SDK drops the attributes of the latest messages.
        for index, message in enumerate(messages):
            span.set_attributes(
                {f"llm.input_messages.{index}.message.{key}": message[key] for key in message}
            )


def test_span_with_dropped_attributes_uses_complete_attribute(provider, exporter):
    record_long_conversation(provider, has_complete_attributes=True)
    assert read_exported_session(exporter).turns[0].input == "text 70"


def test_span_with_dropped_user_message_is_refused(provider, exporter):
    record_long_conversation(provider, has_complete_attributes=False)
    with pytest.raises(IncompleteTrace, match=r"no user message.*OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"):
        read_exported_session(exporter)


def test_dropped_model_output_is_error_only_for_affected_dimensions():
    model_attributes = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 9}
    session = read_session(
        [
            build_span("trace", "agent", ROOT_ATTRIBUTES, at=(0, 9)),
            build_span("trace", "chat", model_attributes, parent="agent", droppedAttributesCount=7),
        ]
    )
    results = evaluate(
        session,
        ["Check.ForbiddenTools", "Check.Contains"],
        forbidden_tools=["refund"],
        expected_response="Done",
    )
    assert {result.dimension: result.outcome for result in results} == {
        "Check.ForbiddenTools": "error",
        "Check.Contains": "passed",
    }
    assert session.turns[0].usage == []


def test_call_that_pauses_for_approval_counts_once(provider, exporter):
    def drain_tank(context: RunContext, tank: int):
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "drained"

    def generate_response(messages, _):
        return ModelResponse(
            [ToolCallPart("drain_tank", {"tank": 4}, "a") if len(messages) == 1 else TextPart("Empty.")]
        )

    instrumentation = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    agent = Agent(
        FunctionModel(generate_response),
        tools=[drain_tank],
        output_type=[str, DeferredToolRequests],
        capabilities=[instrumentation],
    )
    history = agent.run_sync("Drain it.").all_messages()
    assert [call.executed for call in read_exported_session(exporter).tool_calls] == [False]

    agent.run_sync(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"a": True}))
    (turn,) = read_exported_session(exporter).turns
    assert [(call.executed, call.result) for call in turn.tool_calls] == [(True, "drained")]
    assert (turn.input, turn.response) == ("Drain it.", "Empty.")


def build_tool_trace(tool_attributes):
    return [
        build_span("trace", "agent", ROOT_ATTRIBUTES, at=(0, 9)),
        build_span("trace", "tool", {"tool.name": "lookup", **tool_attributes}, parent="agent"),
    ]


def test_llamaindex_tool_span_has_real_arguments_and_error():
    attributes = {
        "tool.parameters": json.dumps({"properties": {"order": {}}}),
        "input.value": json.dumps({"kwargs": {"order": "1"}}),
        "output.value": json.dumps({"blocks": [{"text": "locked"}], "raw_input": {}, "is_error": True}),
    }
    (call,) = read_session(build_tool_trace(attributes)).tool_calls
    assert (call.arguments, call.error) == ({"order": "1"}, "locked")


def test_adk_tool_span_without_content_capture_is_refused():
    attributes = {"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": "{}"}
    with pytest.raises(IncompleteTrace, match="the arguments of 'lookup' were not recorded"):
        read_session(build_tool_trace(attributes))


def test_langchain_output_tool_in_spans_is_not_call():
    request = {"role": "assistant", "tool_calls": [{"id": "a", "name": "Tide", "args": {"hour": 12}}]}
    result = {"role": "tool", "tool_call_id": "a", "content": "Returning structured response: hour=12"}
    state = {"messages": [request, result], "structured_response": {"hour": 12}}
    session = read_session(
        [
            build_span("trace", "agent", ROOT_ATTRIBUTES | {"output.value": json.dumps(state)}, at=(0, 9)),
            build_span("trace", "chat", build_chat_attributes([], request), parent="agent"),
        ]
    )
    assert (session.tool_calls, session.turns[0].response) == ([], '{"hour": 12}')


@pytest.mark.parametrize(
    "pause_fields",
    [
        {"attributes": {"gen_ai.system": "strands-agents", "gen_ai.event.end_time": "12:00"}},
        {
            "events": [
                {"name": "exception", "attributes": {"exception.type": "langgraph.errors.GraphInterrupt"}}
            ]
        },
    ],
)
def test_interrupted_tool_span_and_its_resumption_are_one_call(pause_fields):
    root_span, paused_span = build_tool_trace({"input.value": "{}", **pause_fields.get("attributes", {})})
    paused_span["events"] = pause_fields.get("events", [])
    assert [call.executed for call in read_session([root_span, paused_span]).tool_calls] == [False]

    attributes = {"tool.name": "lookup", "input.value": "{}", "output.value": "ok"}
    resumed_span = build_span("trace", "resumed", attributes, parent="agent", at=(2, 3))
    assert [call.result for call in read_session([root_span, paused_span, resumed_span]).tool_calls] == ["ok"]


def test_spans_keyed_by_session_id_load():
    document = {name: [build_span(name, "agent", ROOT_ATTRIBUTES)] for name in ("first", "second")}
    assert [session.id for session in build_sessions(read_spans(document))] == ["first", "second"]


def test_evaluation_event_of_another_trace_is_ignored():
    event = {"eventName": "gen_ai.evaluation.result", "traceId": "cd" * 16, "spanId": "aa" * 8, "body": None}
    assert len(read_session([*build_turn_spans("session"), event]).turns) == 1
