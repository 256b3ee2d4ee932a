import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data import require_public_data
from harness.files import capture_input_error, load_session_files, write_file
from harness.project import build_messages
from pytest_agenteval import Session
from pytest_agenteval.formats.exchanges import convert_exchange_to_session
from pytest_agenteval.formats.messages import extract_current_turn

ORDER = {"order": "7"}
ORDER_JSON = json.dumps(ORDER)


def build_user_message(content):
    return {"role": "user", "content": content}


def build_assistant_message(content, **extra_fields):
    return {"role": "assistant", "content": content, **extra_fields}


def build_tool_use(name, call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def build_tool_result(call_id, content, **extra_fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **extra_fields}


def build_function_call(name, call_id):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": ORDER_JSON}}


def build_langchain_messages():
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

    calls = [{"name": "lookup", "args": ORDER, "id": "a"}, {"name": "refund", "args": ORDER, "id": "b"}]
    blocks = [
        {"type": "text", "text": "Checking."},
        build_tool_use("lookup", "a"),
        build_tool_use("refund", "b"),
    ]
    return [
        SystemMessage("Be kind."),
        HumanMessage("Refund 7"),
        AIMessage(blocks, tool_calls=calls),
        ToolMessage("closed", tool_call_id="b", status="error", id="message-1"),
        ToolMessage("found", tool_call_id="a"),
        AIMessage("Sorry."),
    ]


def serialize_langchain_messages(serializer_name):
    from langchain_core.load import dumpd
    from langchain_core.messages import message_to_dict

    serialize = {"dumpd": dumpd, "dict": message_to_dict, "model": lambda message: message.model_dump()}[
        serializer_name
    ]
    return [serialize(message) for message in build_langchain_messages()]


def build_chat_objects():
    from openai.types.chat import ChatCompletionMessage

    return [
        ChatCompletionMessage(**message) if message["role"] == "assistant" else message
        for message in MESSAGE_BUILDERS["chat"]()
    ]


def build_responses_objects():
    from openai.types.responses import ResponseFunctionToolCall

    items = MESSAGE_BUILDERS["responses"]()
    return [
        ResponseFunctionToolCall(**item) if item.get("type") == "function_call" else item for item in items
    ]


SYSTEM_MESSAGE = {"role": "system", "content": "Be kind."}
MESSAGE_BUILDERS = {
    "chat": lambda: [
        SYSTEM_MESSAGE,
        build_user_message("Refund 7"),
        build_assistant_message(
            "Checking.", tool_calls=[build_function_call("lookup", "a"), build_function_call("refund", "b")]
        ),
        {"role": "tool", "tool_call_id": "b", "content": "closed"},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "found"}]},
        build_assistant_message("Sorry."),
    ],
    "legacy": lambda: [
        SYSTEM_MESSAGE,
        build_user_message("Refund 7"),
        build_assistant_message("Checking.", function_call={"name": "lookup", "arguments": ORDER_JSON}),
        {"role": "function", "name": "lookup", "content": "found"},
        build_assistant_message(None, function_call={"name": "refund", "arguments": ORDER_JSON}),
        {"role": "function", "name": "refund", "content": "closed"},
        build_assistant_message("Sorry."),
    ],
    "responses": lambda: [
        {"role": "developer", "content": "Be kind."},
        build_user_message([{"type": "input_text", "text": "Refund 7"}]),
        {"type": "reasoning", "id": "r", "summary": []},
        build_assistant_message([{"type": "output_text", "text": "Checking."}], type="message"),
        {"type": "function_call", "id": "fc1", "call_id": "a", "name": "lookup", "arguments": ORDER_JSON},
        {"type": "function_call", "id": "fc2", "call_id": "b", "name": "refund", "arguments": ORDER_JSON},
        {"type": "function_call_output", "call_id": "b", "output": "closed"},
        {"type": "function_call_output", "call_id": "a", "output": "found"},
        build_assistant_message([{"type": "refusal", "refusal": "Sorry."}]),
    ],
    "anthropic": lambda: [
        SYSTEM_MESSAGE,
        build_user_message("Refund 7"),
        build_assistant_message(
            [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "text", "text": "Checking."},
                build_tool_use("lookup", "a", **ORDER),
                build_tool_use("refund", "b", **ORDER),
            ]
        ),
        build_user_message(
            [
                build_tool_result("a", "found"),
                build_tool_result("b", [{"type": "text", "text": "closed"}], is_error=True),
            ]
        ),
        build_assistant_message([{"type": "text", "text": "Sorry."}]),
    ],
    "converse": lambda: [
        SYSTEM_MESSAGE,
        build_user_message([{"text": "Refund 7"}, {"cachePoint": {"type": "default"}}]),
        build_assistant_message(
            [
                {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
                {"text": "Checking."},
                {"toolUse": {"toolUseId": "a", "name": "lookup", "input": ORDER}},
                {"toolUse": {"toolUseId": "b", "name": "refund", "input": ORDER}},
            ]
        ),
        build_user_message(
            [
                {"toolResult": {"toolUseId": "a", "content": [{"text": "found"}]}},
                {"toolResult": {"toolUseId": "b", "content": [{"text": "closed"}], "status": "error"}},
            ]
        ),
        build_assistant_message([{"text": "Sorry."}]),
    ],
    "langchain": build_langchain_messages,
    "langchain dumpd": lambda: serialize_langchain_messages("dumpd"),
    "langchain dict": lambda: serialize_langchain_messages("dict"),
    "langchain model": lambda: serialize_langchain_messages("model"),
    "chat objects": build_chat_objects,
    "responses objects": build_responses_objects,
}


@pytest.mark.parametrize("message_format", MESSAGE_BUILDERS)
def test_every_message_format_parses_to_same_session(message_format):
    session = Session.from_messages(MESSAGE_BUILDERS[message_format]())
    (turn,) = session.turns
    assert (session.system_prompt, turn.input, turn.response) == ("Be kind.", "Refund 7", "Sorry.")
    assert session.tools_observed
    has_error_flag = message_format.startswith(("anthropic", "converse", "langchain"))
    assert [
        (call.name, call.arguments, call.result, call.error, call.preamble) for call in turn.tool_calls
    ] == [
        ("lookup", ORDER, "found", None, "Checking."),
        ("refund", ORDER, *((None, "closed") if has_error_flag else ("closed", None)), ""),
    ]
    assert extract_current_turn(MESSAGE_BUILDERS[message_format](), "Refund 7", []) == turn
    assert extract_current_turn(MESSAGE_BUILDERS[message_format]()[2:], "Refund 7", []) == turn


def test_provider_hosted_tools_parse_as_calls():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}}
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    session = Session.from_messages(
        [
            ("human", "Go"),
            build_assistant_message(
                [search, {"type": "web_search_tool_result", "tool_use_id": "s", "content": failure}]
            ),
            {"type": "web_search_call", "id": "w", "action": {"query": "y"}, "status": "completed"},
            {"type": "code_interpreter_call", "id": "c", "code": "1", "outputs": [{"logs": "1"}]},
            {"type": "mcp_call", "id": "m", "name": "drop", "arguments": "{}", "error": "denied"},
            {"type": "custom_tool_call", "call_id": "k", "name": "sql", "input": "select 1"},
            {"type": "custom_tool_call_output", "call_id": "k", "output": "1"},
            {
                "type": "ai",
                "content": "",
                "invalid_tool_calls": [{"name": "pay", "args": "{oops", "id": "i"}],
            },
        ]
    )
    assert [(call.name, call.arguments, bool(call.error)) for call in session.tool_calls] == [
        ("web_search", {"query": "x"}, True),
        ("web_search", {"query": "y"}, False),
        ("code_interpreter", {"code": "1"}, False),
        ("drop", {}, True),
        ("sql", "select 1", False),
        ("pay", "{oops", False),
    ]


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [
        (build_assistant_message([{"type": "tool-invocation", "toolInvocation": {}}]), "may be a tool call"),
        (build_assistant_message([{"type": "novel", "name": "pay", "input": {}}]), "may be a tool call"),
        (build_assistant_message([{"novel": {"name": "pay", "input": {}}}]), "may be a tool call"),
        (
            build_assistant_message([{"text": "Paying.", "novel": {"name": "pay", "input": {}}}]),
            "may be a tool call",
        ),
        (build_assistant_message([{"name": "pay", "input": {}}]), "may be a tool call"),
        (build_assistant_message("ok", toolInvocations=[{"toolName": "pay"}]), "may contain tool calls"),
        (build_assistant_message("ok", tool_calls=[{"id": "a"}]), "has no name"),
        ({"type": "novel"}, "unknown type"),
        ({"role": "asistant", "content": "ok"}, "unknown role"),
        ({"role": "assistant", "text": "ok"}, "the key 'content' is missing"),
        ({"role": "tool", "tool_call_id": "x", "content": "ok"}, "not in any previous message"),
        ("ok", "expected a mapping"),
    ],
)
def test_unknown_message_format_raises_input_error(message, expected_message):
    assert expected_message in capture_input_error(Session.from_messages, [build_user_message("Go"), message])


def test_transcript_with_greeting_and_unanswered_turn_is_parsed():
    image_message = build_user_message([{"type": "text", "text": "This"}, {"type": "image", "source": {}}])
    session = Session.from_messages(
        [
            build_assistant_message("Hello"),
            image_message,
            build_assistant_message("Nice"),
            build_user_message("Bye"),
        ]
    )
    assert session.greeting == "Hello"
    assert [(turn.input, turn.response) for turn in session.turns] == [
        ("This\n[image]", "Nice"),
        ("Bye", None),
    ]


def test_skill_body_becomes_tool_result_without_new_turn():
    messages = [
        build_user_message("Read it"),
        build_assistant_message(
            [build_tool_use("Skill", "a", skill="pdf"), build_tool_use("Skill", "b", skill="csv")]
        ),
        build_user_message(
            [build_tool_result("a", "Launching skill: pdf"), build_tool_result("b", "Launching skill: csv")]
        ),
        build_user_message("Base directory for this skill: pdf"),
        build_user_message([{"type": "text", "text": "Base directory for this skill: csv"}]),
        build_assistant_message("Read."),
        build_user_message("Thanks"),
    ]
    first, second = Session.from_messages(messages).turns
    assert [call.result[-10:] for call in first.tool_calls] == ["skill: pdf", "skill: csv"]
    assert (first.response, second.input) == ("Read.", "Thanks")
    assert extract_current_turn(messages[1:-1], "Read it", []) == first


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 6}},
        {"input_tokens": 10, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 6}},
        {"input_tokens": 10, "output_tokens": 2, "input_token_details": {"cache_read": 6}},
        {"input_tokens": 4, "output_tokens": 2, "cache_read_input_tokens": 6},
        {"inputTokens": 4, "outputTokens": 2, "cacheReadInputTokens": 6},
    ],
)
def test_input_tokens_include_cached_tokens(usage):
    response = {"choices": [{"message": build_assistant_message("Hi")}], "usage": usage, "model": "m"}
    (parsed_usage,) = (
        convert_exchange_to_session({"request": {"input": "Hi"}, "response": response}).turns[0].usage
    )
    assert (parsed_usage.input_tokens, parsed_usage.output_tokens, parsed_usage.cache_read_tokens) == (
        10,
        2,
        6,
    )
    assert parsed_usage.model == "m"


def test_partial_turn_usage_is_discarded():
    user_message, call, result, response = build_messages("Go", "Done", calls=["lookup"])
    usage = {"usage": {"input_tokens": 5, "output_tokens": 1}}
    assert Session.from_messages([user_message, call, result, response | usage]).turns[0].usage == []
    assert (
        len(Session.from_messages([user_message, call | usage, result, response | usage]).turns[0].usage) == 2
    )


@pytest.mark.parametrize(
    "request_fields",
    [
        {"system": "Be kind.", "tools": [{"name": "t", "description": "d", "input_schema": {"a": 1}}]},
        {"instructions": "Be kind.", "tools": [{"name": "t", "description": "d", "parameters": {"a": 1}}]},
        {
            "system": "Be kind.",
            "tools": [{"function": {"name": "t", "description": "d", "parameters": {"a": 1}}}],
        },
        {
            "system": [{"text": "Be kind."}],
            "toolConfig": {
                "tools": [{"toolSpec": {"name": "t", "description": "d", "inputSchema": {"json": {"a": 1}}}}]
            },
        },
    ],
)
def test_exchange_provides_system_prompt_and_tools(request_fields):
    session = convert_exchange_to_session({"messages": build_messages("Hi", "Hello"), **request_fields})
    assert session.system_prompt == "Be kind."
    assert [dict(tool) for tool in session.tools] == [
        {"name": "t", "description": "d", "parameters": {"a": 1}}
    ]


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ({"request": {"input": "Hi"}, "response": {"error": {"message": "busy"}}}, "is an error"),
        ({"request": {"input": "Hi"}, "response": {"choices": [{}, {}]}}, "2 choices"),
        ({"request": {"input": "Hi", "previous_response_id": "r"}}, "previous messages are missing"),
        ({"request": {"input": "Hi"}, "response": {"what": 1}}, "not a valid model request and response"),
        ({"weather": "fine"}, "no session in a known format"),
        ([build_messages("a", "b"), {"weather": "fine"}], "session 2: is not a conversation"),
    ],
)
def test_incomplete_recording_raises_input_error(tmp_path, document, expected_message):
    message = capture_input_error(load_session_files, write_file(tmp_path / "r.json", json.dumps(document)))
    assert message.startswith(f"{tmp_path / 'r.json'}: ")
    assert expected_message in message


action_lists = st.lists(st.sampled_from(["lookup", "refund", "self_prompt"]), max_size=3)
scripts = st.lists(
    st.tuples(
        st.sampled_from(["yes", "no", "yes please"]), action_lists, st.sampled_from(["Done.", "Sure?"])
    ),
    min_size=1,
    max_size=4,
)
RETURN_STYLES = {
    "new messages": lambda history, user_message, new_messages: new_messages,
    "input and new messages": lambda history, user_message, new_messages: [user_message, *new_messages],
    "full history": lambda history, user_message, new_messages: [
        SYSTEM_MESSAGE,
        *history,
        user_message,
        *new_messages,
    ],
    "history without input": lambda history, user_message, new_messages: [*history, *new_messages],
    "truncated history": lambda history, user_message, new_messages: [
        *history[-2:],
        user_message,
        *new_messages,
    ],
}


@pytest.mark.parametrize("return_style", RETURN_STYLES)
@given(script=scripts, reuse_call_ids=st.booleans(), template=st.sampled_from(["{}", "Customer says: {}"]))
def test_current_turn_contains_only_its_own_calls(return_style, script, reuse_call_ids, template):
    history = []
    previous_turns = []
    for number, (user_input, actions, response) in enumerate(script):
        new_messages = []
        expected_calls = []
        for index, name in enumerate(actions):
            call_id = f"c{index}" if reuse_call_ids else f"c{number}.{index}"
            if name != "self_prompt":
                new_messages += [
                    build_assistant_message([build_tool_use(name, call_id, turn=number)]),
                    build_user_message([build_tool_result(call_id, "ok")]),
                ]
                expected_calls.append((name, {"turn": number}))
            elif expected_calls:
                new_messages.append(build_user_message("Go on, say yes or no."))
        new_messages.append(build_assistant_message(response))
        user_message = build_user_message(template.format(user_input))
        turn = extract_current_turn(
            RETURN_STYLES[return_style](history, user_message, new_messages), user_input, previous_turns
        )
        assert [(call.name, call.arguments) for call in turn.tool_calls] == expected_calls
        assert (turn.input, turn.said) == (user_input, response)
        history += [user_message, *new_messages]
        previous_turns.append(turn)


def test_public_provider_transcripts_match_expected_sessions():
    data_directory = require_public_data("provider-transcripts")
    expected = json.loads((data_directory / "expected.json").read_bytes())
    assert len(expected) == 10
    for name, expected_session in expected.items():
        (session,) = load_session_files(data_directory / name)
        assert [turn.input for turn in session.turns] == expected_session["user_inputs"], name
        calls = [{"name": call.name, "arguments": call.arguments} for call in session.tool_calls]
        expected_calls = expected_session["tool_calls"]
        expected_response = expected_session["final_text"]
        # The reference lists the tool that carries structured output as a call.
        if expected_calls[-1]["name"] == "final_result":
            expected_response = json.dumps(expected_calls.pop()["arguments"])
        assert calls == expected_calls
        assert session.turns[-1].response == expected_response, name
        assert {call.name for call in session.tool_calls} <= {tool.name for tool in session.tools}


def test_public_skill_transcripts_have_expected_results():
    data_directory = require_public_data("agentcore") / "skills"
    (claude,) = load_session_files(data_directory / "claude_code_skill_tool.json")
    assert [[call.name for call in turn.tool_calls] for turn in claude.turns] == [["Skill"]]
    assert "# PDF Processing Skill" in claude.tool_calls[0].result

    def load_exchanges(name):
        exchanges = json.loads((data_directory / name).read_bytes())
        return {key: convert_exchange_to_session(exchange) for key, exchange in exchanges.items()}

    strands = load_exchanges("strands_agent_skills.json")
    assert {
        key: [call.result.startswith("# ") for call in session.tool_calls] for key, session in strands.items()
    } == {
        "loaded": [True],
        "typo_refusal": [False],
        "empty_name_refusal": [False],
        "retry_after_refusal": [False, True],
        "two_skills": [True, True],
        "repeated_load": [True, True],
    }
    assert all(
        "<available_skills>" in session.system_prompt and len(session.turns) == 1
        for session in strands.values()
    )
    adk = load_exchanges("google_adk_load_skill.json")
    assert {
        key: [(call.name, bool(call.error)) for call in session.tool_calls] for key, session in adk.items()
    } == {
        "loaded": [("load_skill", False)],
        "not_found": [("load_skill", True)],
        "missing_arg": [("load_skill", True)],
    }
