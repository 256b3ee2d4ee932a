"""Cases that the installed frameworks do not produce, on synthetic spans."""

import json

import pytest

from harness.traffic import build_chat_attributes, build_message, build_span, build_turn_spans
from pytest_agenteval.formats.spans.containers import read_spans
from pytest_agenteval.formats.spans.sessions import build_sessions
from pytest_agenteval.formats.spans.span import IncompleteTrace
from pytest_agenteval.model.errors import InputError

AGENT_ATTRIBUTES = {"gen_ai.operation.name": "invoke_agent"}
USER_MESSAGE = build_message("user", "Hi")
ASSISTANT_MESSAGE = build_message("assistant", "Hello")


def read_sessions(*spans):
    return build_sessions(read_spans(list(spans)))


def read_single_turn(*spans):
    (session,) = read_sessions(*spans)
    (turn,) = session.turns
    return turn


def build_tool_attributes(name, arguments="{}", result="ok"):
    content = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **content}


def build_tool_request(name, call_id, **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


@pytest.mark.parametrize(
    "attributes",
    [
        build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE),
        build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE) | {"gen_ai.operation.name": "Responses"},
        build_chat_attributes(
            [USER_MESSAGE], build_message("assistant", {"type": "reasoning", "content": "Hmm."}, "Hello")
        ),
        {
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": "Hi",
            "gen_ai.completion.0.content": "Hello",
        },
        {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps({"messages": [{"role": "user", "content": "Hi"}]}),
            "output.value": json.dumps({"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}),
        },
        {"openinference.span.kind": "CHAIN", "input.value": '{"question": "Hi"}', "output.value": "Hello"},
        {
            "traceloop.span.kind": "workflow",
            "traceloop.entity.input": '{"args": ["Hi"], "kwargs": {}}',
            "traceloop.entity.output": '"Hello"',
        },
        {"ai.operationId": "ai.streamText", "ai.prompt": '{"prompt": "Hi"}', "ai.response.text": "Hello"},
        {
            "gcp.vertex.agent.llm_request": '{"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}',
            "gcp.vertex.agent.llm_response": json.dumps(
                {
                    "content": {
                        "role": "model",
                        "parts": [{"text": "Hmm.", "thought": True}, {"text": "Hello"}],
                    }
                }
            ),
        },
        {"agentcore.invocation.user_prompt": "Hi", "agentcore.invocation.agent_response": "Hello"},
    ],
)
def test_every_convention_yields_input_and_response(attributes):
    turn = read_single_turn(build_span("t", "only", attributes))
    assert (turn.input, turn.response) == ("Hi", "Hello")


@pytest.mark.parametrize(
    "text", ["[]", "[1, 2]", '{"answer": 1}', '[{"name": "a"}]', "null", "{oops", "user"]
)
def test_json_like_message_text_is_preserved(text):
    events = [
        {"name": "gen_ai.user.message", "attributes": {"content": json.dumps([{"text": text}])}},
        {"name": "gen_ai.choice", "attributes": {"message": text, "finish_reason": "end_turn"}},
    ]
    flattened_attributes = {"gen_ai.prompt.0.content": text, "gen_ai.completion.0.content": text}
    content_record = build_span("t", "record", {}) | {
        "spanId": build_span("t", "agent", {})["spanId"],
        "startTimeUnixNano": None,
        "endTimeUnixNano": None,
        "body": {
            "input": {"messages": [{"role": "user", "content": {"content": json.dumps([{"text": text}])}}]},
            "output": {"messages": [{"role": "assistant", "content": {"message": text}}]},
        },
    }
    for spans in (
        build_turn_spans("s", prompt=text, reply=text),
        [build_span("t", "agent", AGENT_ATTRIBUTES, events=events)],
        [build_span("t", "agent", AGENT_ATTRIBUTES), content_record],
        [build_span("t", "model", flattened_attributes)],
    ):
        turn = read_single_turn(*spans)
        assert (turn.input, turn.response) == (text, text)


def test_recorded_empty_response_is_accepted():
    assert read_single_turn(*build_turn_spans("s", reply="")).response == ""


@pytest.mark.parametrize(
    "output",
    [
        None,
        json.dumps([{"role": "assistant", "parts": [{"type": "text"}]}]),
        json.dumps([ASSISTANT_MESSAGE])[:-9],
    ],
    ids=["absent", "redacted", "truncated"],
)
def test_unrecorded_response_is_incomplete(output):
    with pytest.raises(IncompleteTrace, match="holds no reply"):
        read_sessions(
            build_span(
                "t",
                "model",
                build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE) | {"gen_ai.output.messages": output},
            )
        )


@pytest.mark.parametrize("content", [(None, None), ("__REDACTED__", "done")])
def test_tool_call_with_unrecorded_arguments_is_incomplete(content):
    with pytest.raises(IncompleteTrace, match="arguments of 'refund' were not recorded"):
        read_sessions(
            build_span(
                "t", "agent", build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE) | AGENT_ATTRIBUTES
            ),
            build_span("t", "tool", build_tool_attributes("refund", *content), parent="agent"),
        )


def test_truncated_json_attribute_is_named_in_error():
    with pytest.raises(IncompleteTrace, match=r"gen_ai\.input\.messages is not valid JSON"):
        read_sessions(
            build_span(
                "t",
                "model",
                build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE)
                | {"gen_ai.input.messages": json.dumps([USER_MESSAGE])[:30]},
            )
        )


def test_failed_agent_span_yields_empty_response():
    attributes = AGENT_ATTRIBUTES | {"gen_ai.input.messages": json.dumps([USER_MESSAGE])}
    (session,) = read_sessions(
        build_span("t", "agent", attributes, status={"code": 2, "message": "out of memory"})
    )
    assert session.turns[0].response == ""
    assert list(session.metadata["errors"].values()) == ["out of memory"]


def test_sub_agent_adds_tool_calls_and_usage_but_not_response_or_session_id():
    sub_agent_attributes = build_chat_attributes(
        [build_message("user", "Sum")],
        build_message("assistant", "42"),
        **{"gen_ai.conversation.id": "inner"},
    )
    (session,) = read_sessions(
        build_span("t", "agent", AGENT_ATTRIBUTES | {"gen_ai.conversation.id": "outer"}, at=(0, 9)),
        build_span(
            "t",
            "first",
            build_chat_attributes([USER_MESSAGE], build_message("assistant", build_tool_request("ask", "1"))),
            parent="agent",
            at=(0, 1),
        ),
        build_span("t", "ask", build_tool_attributes("ask"), parent="agent", at=(1, 8)),
        build_span("t", "add", build_tool_attributes("add"), parent="ask", at=(2, 3)),
        build_span(
            "t", "last", build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE), parent="agent", at=(4, 5)
        ),
        build_span("t", "inner", sub_agent_attributes, parent="ask", at=(6, 7)),
    )
    (turn,) = session.turns
    assert (session.id, turn.response, len(turn.usage)) == ("outer", "Hello", 3)
    assert [call.name for call in turn.tool_calls] == ["ask", "add"]


@pytest.mark.parametrize("parent", ["outer", "agent"])
def test_duplicate_instrumentation_spans_count_once(parent):
    turn = read_single_turn(
        build_span("t", "agent", AGENT_ATTRIBUTES, at=(0, 9)),
        build_span("t", "mcp client", build_tool_attributes("find"), parent="agent", at=(0, 2)),
        build_span("t", "mcp server", build_tool_attributes("find"), parent="mcp client", at=(1, 2)),
        build_span(
            "t",
            "outer",
            build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE),
            parent="agent",
            at=(3, 6),
            scope={"name": "framework"},
        ),
        build_span(
            "t",
            "inner",
            build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE),
            parent=parent,
            at=(4, 5),
            scope={"name": "botocore"},
        ),
    )
    assert (len(turn.usage), len(turn.tool_calls)) == (1, 1)


def test_parallel_calls_follow_request_order_and_include_rejected_call():
    model_output = build_message(
        "assistant",
        build_tool_request("a", "1"),
        build_tool_request("made_up", "2", x=1),
        build_tool_request("b", "3"),
    )
    turn = read_single_turn(
        build_span("t", "agent", AGENT_ATTRIBUTES, at=(0, 9)),
        build_span(
            "t", "first", build_chat_attributes([USER_MESSAGE], model_output), parent="agent", at=(0, 1)
        ),
        build_span("t", "b", build_tool_attributes("b"), parent="agent", at=(2, 4)),
        build_span("t", "a", build_tool_attributes("a"), parent="agent", at=(3, 4)),
        build_span(
            "t", "last", build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE), parent="agent", at=(5, 6)
        ),
    )
    assert [(call.name, call.arguments) for call in turn.tool_calls] == [
        ("a", {}),
        ("made_up", {"x": 1}),
        ("b", {}),
    ]


@pytest.mark.parametrize(
    ("recorded_input", "recorded_total", "expected_input"), [(100, 105, 100), (100, 185, 180), (10, None, 90)]
)
def test_input_tokens_include_cached_tokens(recorded_input, recorded_total, expected_input):
    counts = {"input_tokens": recorded_input, "total_tokens": recorded_total, "cache_read_input_tokens": 80}
    attributes = build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE) | {
        f"gen_ai.usage.{name}": value for name, value in counts.items()
    }
    assert read_single_turn(build_span("t", "model", attributes)).usage[0].input_tokens == expected_input


def test_turns_without_session_id_are_grouped_by_history():
    def build_model_span(name, start_seconds, history, response):
        return build_span(
            name,
            "model",
            build_chat_attributes(history, build_message("assistant", response)),
            at=(start_seconds, start_seconds + 1),
        )

    sessions = read_sessions(
        build_model_span("a1", 0, [USER_MESSAGE], "Hello"),
        build_model_span("b1", 1, [USER_MESSAGE], "Good day"),
        build_model_span("a2", 2, [USER_MESSAGE, ASSISTANT_MESSAGE, build_message("user", "Bye")], "Bye, A"),
        build_model_span(
            "b2",
            3,
            [USER_MESSAGE, build_message("assistant", "Good day"), build_message("user", "Bye")],
            "Bye, B",
        ),
        build_model_span("c1", 4, [USER_MESSAGE], "Hello"),
    )
    responses = [[turn.response for turn in session.turns] for session in sessions]
    assert responses == [["Hello", "Bye, A"], ["Good day", "Bye, B"], ["Hello"]]


def test_retry_within_one_invocation_is_not_new_turn():
    retry_attributes = build_chat_attributes(
        [USER_MESSAGE, ASSISTANT_MESSAGE, build_message("user", "Not valid. Try again.")],
        build_message("assistant", "Hello!"),
    )
    turn = read_single_turn(
        build_span("t", "agent", AGENT_ATTRIBUTES, at=(0, 9)),
        build_span(
            "t", "first", build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE), parent="agent", at=(0, 1)
        ),
        build_span("t", "again", retry_attributes, parent="agent", at=(2, 3)),
    )
    assert (turn.input, turn.response) == ("Hi", "Hello!")


def test_function_span_does_not_set_tools_observed():
    (session,) = read_sessions(
        build_span("t", "f", {"openinference.span.kind": "CHAIN", "input.value": "a", "output.value": "b"})
    )
    assert not session.tools_observed


def test_unrelated_span_is_not_turn():
    ping = build_span("ping", "GET /ping", {"session.id": "s"})
    assert len(read_sessions(ping, *build_turn_spans("s"))[0].turns) == 1
    with pytest.raises(IncompleteTrace, match="none of an agent"):
        read_sessions(ping)


def test_deep_trace_is_parsed_and_cyclic_trace_is_rejected():
    chain = [
        build_span("t", index + 1, {"openinference.span.kind": "CHAIN"}, parent=index)
        for index in range(3000)
    ]
    assert (
        read_single_turn(
            *chain,
            build_span("t", "model", build_chat_attributes([USER_MESSAGE], ASSISTANT_MESSAGE), parent=3000),
        ).response
        == "Hello"
    )
    with pytest.raises(InputError, match="its own ancestor"):
        read_sessions(
            build_span("t", "a", AGENT_ATTRIBUTES, parent="b"),
            build_span("t", "b", AGENT_ATTRIBUTES, parent="a"),
        )
