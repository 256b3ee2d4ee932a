"""Streaming protocols: their calls, their last reply, and their failures."""

import json

import pytest

from pytest_agenteval.agents.response_parsing import convert_to_turn, parse_response_body
from pytest_agenteval.agents.sse import EndpointError
from pytest_agenteval.model.errors import CannotScore

ARGUMENT_PIECES = ('{"order"', ': "7"}')
REPLY_PIECES = ("It ", "shipped.")


def build_chat_chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def build_anthropic_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def build_strands_event(**event):
    return {"event": event}


def build_adk_event(*parts, **fields):
    return {"author": "desk", "content": {"role": "model", "parts": list(parts)}, **fields}


STREAMS = {
    "chat-completions": [
        build_chat_chunk(content="Wait."),
        build_chat_chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "look"}}]),
        *(
            build_chat_chunk(tool_calls=[{"index": 0, "function": {"arguments": piece}}])
            for piece in ARGUMENT_PIECES
        ),
        build_chat_chunk("tool_calls"),
        *(build_chat_chunk(content=piece) for piece in REPLY_PIECES),
        build_chat_chunk("stop"),
    ],
    "responses": [
        {"type": "response.created", "response": {"output": []}},
        {"type": "response.output_text.delta", "delta": "It shipped."},
        {
            "type": "response.completed",
            "response": {
                "output": [
                    {"role": "assistant", "content": "Wait."},
                    {"type": "mcp_call", "id": "a", "name": "look", "arguments": '{"order": "7"}'},
                    {"role": "assistant", "content": "It shipped."},
                ]
            },
        },
    ],
    "anthropic": [
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        build_anthropic_delta(0, text="Wait."),
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "tool_use", "id": "a", "name": "look", "input": {}},
        },
        *(build_anthropic_delta(1, partial_json=piece) for piece in ARGUMENT_PIECES),
        {"type": "message_stop"},
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        *(build_anthropic_delta(0, text=piece) for piece in REPLY_PIECES),
        {"type": "message_stop"},
    ],
    "strands": [
        build_strands_event(messageStart={"role": "assistant"}),
        build_strands_event(contentBlockDelta={"delta": {"text": "Wait."}}),
        build_strands_event(contentBlockStart={"start": {"toolUse": {"toolUseId": "a", "name": "look"}}}),
        *(
            build_strands_event(contentBlockDelta={"delta": {"toolUse": {"input": piece}}})
            for piece in ARGUMENT_PIECES
        ),
        build_strands_event(messageStop={"stopReason": "tool_use"}),
        build_strands_event(messageStart={"role": "assistant"}),
        *(build_strands_event(contentBlockDelta={"delta": {"text": piece}}) for piece in REPLY_PIECES),
        build_strands_event(messageStop={"stopReason": "end_turn"}),
    ],
    "ag-ui": [
        {"type": "RUN_STARTED"},
        {"type": "TEXT_MESSAGE_CONTENT", "delta": "Wait."},
        {"type": "TOOL_CALL_START", "toolCallId": "a", "toolCallName": "look"},
        *({"type": "TOOL_CALL_ARGS", "toolCallId": "a", "delta": piece} for piece in ARGUMENT_PIECES),
        {"type": "TOOL_CALL_RESULT", "toolCallId": "a", "messageId": "m", "content": "ok"},
        *({"type": "TEXT_MESSAGE_CONTENT", "delta": piece} for piece in REPLY_PIECES),
        {"type": "RUN_FINISHED"},
    ],
    "vercel": [
        {"type": "text-start"},
        {"type": "text-delta", "delta": "Wait."},
        {"type": "tool-input-available", "toolCallId": "a", "toolName": "look", "input": {"order": "7"}},
        {"type": "tool-output-available", "toolCallId": "a", "output": "ok"},
        *({"type": "text-delta", "delta": piece} for piece in REPLY_PIECES),
        {"type": "finish"},
    ],
    "adk": [
        build_adk_event({"text": "Wait."}, {"functionCall": {"name": "look", "args": {"order": "7"}}}),
        *(build_adk_event({"text": piece}, partial=True) for piece in REPLY_PIECES),
        build_adk_event({"text": "It shipped."}),
    ],
}


def parse_stream(events, reply_path=None):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return convert_to_turn(parse_response_body(body.encode(), "text/event-stream", reply_path), "Hi", [])


@pytest.mark.parametrize("protocol", STREAMS)
def test_stream_gives_each_call_once_and_last_reply(protocol):
    turn = parse_stream(STREAMS[protocol])
    calls = [(call.preamble, call.name, call.arguments) for call in turn.tool_calls]
    assert (calls, turn.response) == ([("Wait.", "look", {"order": "7"})], "It shipped.")


@pytest.mark.parametrize("reply_path", [None, "delta"])
@pytest.mark.parametrize("protocol", STREAMS)
def test_stream_without_last_event_is_error(protocol, reply_path):
    with pytest.raises(EndpointError, match="the reply is incomplete"):
        parse_stream(STREAMS[protocol][:-1], reply_path)


@pytest.mark.parametrize(
    "events",
    [
        [*STREAMS["responses"][:-1], {"type": "response.failed", "response": {"error": {"message": "boom"}}}],
        [{"data": "Half"}, {"force_stop": True, "force_stop_reason": "boom"}],
        [*STREAMS["ag-ui"][:-1], {"type": "RUN_ERROR", "message": "boom"}],
    ],
)
def test_failed_stream_reports_its_error(events):
    with pytest.raises(EndpointError, match="boom"):
        parse_stream(events)


@pytest.mark.parametrize(
    "events",
    [
        [{"run_id": "1"}, [{"type": "AIMessageChunk", "content": "Hi"}, {"node": "agent"}]],
        [{"type": "plan", "content": "Refund it."}, {"type": "token", "content": "Done."}],
        ["{'data': 'It ', 'agent': <Agent>}", "{'data': 'shipped.', 'agent': <Agent>}"],
    ],
)
def test_unknown_protocol_is_refused_with_advice(events):
    with pytest.raises(CannotScore, match=r"unknown protocol\. Set `reply`"):
        parse_stream(events)


@pytest.mark.parametrize("data_template", ["%s", '"%s"', '{"content": "%s"}'])
def test_differently_named_events_are_not_joined(data_template):
    body = "".join(f"event: {name}\ndata: {data_template % name}\n\n" for name in ("plan", "token"))
    with pytest.raises(CannotScore, match="unknown protocol"):
        parse_response_body(body.encode(), "text/event-stream")


@pytest.mark.parametrize(("token_count", "expected_counts"), [(9, [9]), (0, [])])
def test_strands_stream_reports_only_nonzero_usage(token_count, expected_counts):
    usage_event = build_strands_event(metadata={"usage": {"inputTokens": token_count, "outputTokens": 0}})
    turn = parse_stream([*STREAMS["strands"][-4:], usage_event])
    assert [usage.input_tokens for usage in turn.usage] == expected_counts


@pytest.mark.parametrize("fields", [{}, {"result": ""}, {"message": "Try later."}, {"messages": []}])
def test_returned_error_without_reply_is_error(fields):
    with pytest.raises(EndpointError, match="upstream 500"):
        convert_to_turn({"error": "upstream 500", **fields}, "Hi", [])


@pytest.mark.parametrize(
    "reply", ["<think>Tuesday?</think>\nThursday.", {"answer": "Thursday.", "error": None}]
)
def test_returned_reply_excludes_reasoning_and_empty_error(reply):
    assert convert_to_turn(reply, "Hi", []).response == "Thursday."
