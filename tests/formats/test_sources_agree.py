"""The same messages give the same turn from a file, a span and a stream."""

import base64
import json

import pytest

from harness.traffic import build_span
from pytest_agenteval import InputError, load_sessions
from pytest_agenteval.agents.response_parsing import convert_to_turn, parse_response_body

USER_MESSAGE = {"role": "user", "content": "Hi"}
REPLY_MESSAGE = {"role": "assistant", "content": "Done."}
ARGUMENTS = {"order": "7"}
PNG_TEXT = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256))).decode()
TOOL_USE = {"type": "tool_use", "id": "a", "name": "look", "input": ARGUMENTS}
APPROVAL_REQUEST = {"type": "mcp_approval_request", "id": "r", "name": "look", "arguments": ARGUMENTS}
MCP_CALL = {"type": "mcp_call", "id": "a", "name": "look", "arguments": ARGUMENTS, "output": "ok"}


def build_message(role, *blocks):
    return {"role": role, "content": list(blocks)}


def build_anthropic_responses(**result_fields):
    result = {"type": "tool_result", "tool_use_id": "a", **result_fields}
    return [[build_message("assistant", TOOL_USE)], [build_message("user", result)], [REPLY_MESSAGE]]


def build_expected_call(**fields):
    call = {"name": "look", "arguments": ARGUMENTS, "result": "ok", "error": None, "preamble": ""}
    return call | {"executed": True} | fields


# The messages alternate between a model's output and the tool results that it then receives.
CONVERSATIONS = {
    "openai": (
        [
            [
                {
                    "role": "assistant",
                    "content": "Wait.",
                    "tool_calls": [{"id": "a", "function": {"name": "look", "arguments": '{"order": "7"}'}}],
                }
            ],
            [{"role": "tool", "tool_call_id": "a", "content": "ok"}],
            [REPLY_MESSAGE],
        ],
        [build_expected_call(preamble="Wait.")],
    ),
    "anthropic-error": (
        build_anthropic_responses(content="locked", is_error=True),
        [build_expected_call(result=None, error="locked")],
    ),
    "anthropic-image": (
        build_anthropic_responses(
            content=[
                {"type": "text", "text": "ok"},
                {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
            ]
        ),
        [build_expected_call(result="ok\n[image]")],
    ),
    "image-in-json-result": (
        build_anthropic_responses(content=json.dumps({"screenshot": PNG_TEXT})),
        [build_expected_call(result='{"screenshot": "[image]"}')],
    ),
    "anthropic-server-tool": (
        [
            [
                build_message(
                    "assistant",
                    {"type": "text", "text": "Wait."},
                    TOOL_USE | {"type": "mcp_tool_use"},
                    {"type": "mcp_tool_result", "tool_use_id": "a", "content": "ok"},
                    {"type": "text", "text": "Done."},
                )
            ]
        ],
        [build_expected_call(preamble="Wait.")],
    ),
    "converse-json": (
        [
            [build_message("assistant", {"toolUse": {"toolUseId": "a", "name": "look", "input": ARGUMENTS}})],
            [build_message("user", {"toolResult": {"toolUseId": "a", "content": [{"json": {"days": 2}}]}})],
            [REPLY_MESSAGE],
        ],
        [build_expected_call(result={"days": 2})],
    ),
    "gemini-error": (
        [
            [{"role": "model", "parts": [{"functionCall": {"id": "a", "name": "look", "args": ARGUMENTS}}]}],
            [{"role": "user", "parts": [{"functionResponse": {"id": "a", "response": {"error": "locked"}}}]}],
            [{"role": "model", "parts": [{"text": "Hmm.", "thought": True}, {"text": "Done."}]}],
        ],
        [build_expected_call(result=None, error='{"error": "locked"}')],
    ),
    "mcp-approved": (
        [[APPROVAL_REQUEST, MCP_CALL | {"approval_request_id": "r"}, REPLY_MESSAGE]],
        [build_expected_call()],
    ),
    "mcp-not-approved": (
        [[APPROVAL_REQUEST, REPLY_MESSAGE]],
        [build_expected_call(result=None, executed=False)],
    ),
    "inline-reasoning": ([[{"role": "assistant", "content": "<think>Not yet.</think>\n\nDone."}]], []),
    "output-tool": (
        [[build_message("assistant", TOOL_USE | {"name": "final_answer", "input": {"answer": "Done."}})]],
        [],
    ),
}


def load_turn(document, directory):
    path = directory / "recording.json"
    path.write_text(json.dumps(document))
    (session,) = load_sessions(path)
    (turn,) = session.turns
    return turn


def read_from_file(message_groups, directory):
    return load_turn([USER_MESSAGE, *[*group for group in message_groups]], directory)


def read_from_spans(message_groups, directory):
    spans = [build_span("trace", "agent", {"gen_ai.operation.name": "invoke_agent"}, at=(0, 9))]
    history = [USER_MESSAGE]
    for index, messages in enumerate(message_groups):
        if index % 2 == 0:
            attributes = {
                "gen_ai.input.messages": json.dumps(history),
                "gen_ai.output.messages": json.dumps(messages),
            }
            spans.append(
                build_span("trace", f"chat {index}", attributes, parent="agent", at=(index, index + 1))
            )
        history += messages
    return load_turn(spans, directory)


def read_from_stream(message_groups, directory):
    event = {"messages": [*group for group in message_groups]}
    reply = parse_response_body(f"data: {json.dumps(event)}\n\n".encode(), "text/event-stream")
    return convert_to_turn(reply, "Hi", [])


with_each_source = pytest.mark.parametrize("read_turn", [read_from_file, read_from_spans, read_from_stream])


@with_each_source
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_messages_give_same_turn_from_each_source(name, read_turn, tmp_path):
    message_groups, expected_calls = CONVERSATIONS[name]
    turn = read_turn(message_groups, tmp_path)
    calls = [{field: getattr(call, field) for field in build_expected_call()} for call in turn.tool_calls]
    assert (turn.input, calls, turn.response) == ("Hi", expected_calls, "Done.")


@with_each_source
@pytest.mark.parametrize(
    ("message_groups", "expected_message"),
    [
        ([[build_message("assistant", TOOL_USE | {"type": "invocation"}, "Done.")]], "may be a tool call"),
        (build_anthropic_responses(payload="ok"), "has 'payload' but no `content`"),
    ],
)
def test_unknown_tool_block_is_refused_by_each_source(message_groups, expected_message, read_turn, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        read_turn(message_groups, tmp_path)
