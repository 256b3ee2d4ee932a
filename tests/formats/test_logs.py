"""Conversations as frameworks and coding agents save them."""

import json

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage

from pytest_agenteval import Session, load_sessions
from pytest_agenteval.formats.loading import load_cases
from pytest_agenteval.hooks import PluginRegistry


def load_session(document, directory):
    path = directory / "log.json"
    path.write_text(json.dumps(document))
    (session,) = load_sessions(path)
    return session


def summarize_turns(session):
    return [(turn.input, [call.name for call in turn.tool_calls], turn.response) for turn in session.turns]


def build_log_entry(role, content, *, message_id=None, output_tokens=None, **fields):
    message = {"role": role, "content": content}
    if message_id:
        message |= {"id": message_id, "usage": {"input_tokens": 100, "output_tokens": output_tokens}}
    return {"parentUuid": None, "type": role, "message": message, **fields}


def build_call_entry(name, **fields):
    return build_log_entry(
        "assistant", [{"type": "tool_use", "id": name, "name": name, "input": {}}], **fields
    )


def build_result_entry(name, **fields):
    return build_log_entry("user", [{"type": "tool_result", "tool_use_id": name, "content": "ok"}], **fields)


def test_claude_log_starts_turns_only_at_typed_text(tmp_path):
    entries = [
        build_log_entry("user", "<command-name>/model</command-name>\n<command-args></command-args>"),
        build_log_entry("user", "<local-command-stdout>Set model</local-command-stdout>"),
        build_log_entry("user", ["<system-reminder>Be brief.</system-reminder>", "Fix the build."]),
        build_call_entry("Task"),
        build_log_entry("user", "Search the logs.", isSidechain=True),
        build_call_entry("Grep", isSidechain=True),
        build_result_entry("Grep", isSidechain=True),
        build_log_entry("assistant", "No match.", isSidechain=True),
        build_result_entry("Task"),
        build_log_entry("user", "This session is being continued.", isCompactSummary=True),
        build_log_entry("user", "<task-notification>Finished</task-notification>"),
        build_log_entry("assistant", "Fixed."),
        build_log_entry("user", "[Request interrupted by user]"),
        build_log_entry(
            "user",
            "<command-message>review</command-message>\n<command-name>/review</command-name>\n"
            "<command-args>main</command-args>",
        ),
        build_log_entry("assistant", "Approved."),
    ]
    session = load_session(entries, tmp_path)
    assert summarize_turns(session) == [
        ("Fix the build.", ["Task"], "Fixed."),
        ("/review main", [], "Approved."),
    ]
    assert [call.name for call in session.turns[0].subagent_tool_calls] == ["Grep"]


def test_message_logged_in_parts_counts_full_usage_once(tmp_path):
    entries = [
        build_log_entry("user", "Read both."),
        build_call_entry("Read", message_id="msg_1", output_tokens=2),
        build_result_entry("Read"),
        build_call_entry("Grep", message_id="msg_1", output_tokens=40),
        build_result_entry("Grep"),
        build_log_entry("assistant", ["Done."], message_id="msg_2", output_tokens=5),
    ]
    (turn,) = load_session(entries, tmp_path).turns
    assert [(usage.input_tokens, usage.output_tokens) for usage in turn.usage] == [(100, 40), (100, 5)]


def test_saved_adk_session_loads_without_partial_events(tmp_path):
    def build_event(role, part, **fields):
        return {
            "author": "user" if role == "user" else "desk",
            "content": {"role": role, "parts": [part]},
            **fields,
        }

    events = [
        build_event("user", {"text": "Cancel it."}),
        {"author": "desk", "actions": {"state_delta": {"step": 1}}},
        build_event("model", {"function_call": {"name": "cancel", "args": {}}}),
        build_event("user", {"function_response": {"name": "cancel", "response": {"status": "success"}}}),
        build_event("model", {"text": "Canc"}, partial=True),
        build_event("model", {"text": "Cancelled."}),
    ]
    session = load_session({"id": "s1", "app_name": "desk", "events": events}, tmp_path)
    assert (session.id, summarize_turns(session)) == ("s1", [("Cancel it.", ["cancel"], "Cancelled.")])


def test_langchain_call_chunks_are_one_call():
    def build_chunk(arguments, name=None, call_id=None):
        return AIMessageChunk(
            "", tool_call_chunks=[{"name": name, "args": arguments, "id": call_id, "index": 0}]
        )

    chunks = [build_chunk("", "tides", "a"), build_chunk('{"port": "Br'), build_chunk('est"}')]
    session = Session.from_messages([HumanMessage("Tide?"), *chunks, ToolMessage("12:00", tool_call_id="a")])
    assert [(call.name, call.arguments, call.result) for call in session.tool_calls] == [
        ("tides", {"port": "Brest"}, "12:00")
    ]


def test_langchain_structured_output_tool_is_response():
    messages = [
        HumanMessage("Tide?"),
        AIMessage("Here it is.", tool_calls=[{"name": "Tide", "args": {"hour": 12}, "id": "a"}]),
        ToolMessage("Returning structured response: {'hour': 12}", tool_call_id="a"),
    ]
    assert summarize_turns(Session.from_messages(messages)) == [("Tide?", [], '{"hour": 12}')]


def test_deepeval_turns_as_json_text_are_decoded(tmp_path):
    golden = {
        "scenario": "Refund",
        "expected_outcome": "Refunded",
        "turns": json.dumps([{"role": "user", "content": "Hi"}]),
    }
    path = tmp_path / "goldens.json"
    path.write_text(json.dumps([golden]))
    (case,) = load_cases(path, PluginRegistry().hook)
    assert [turn.input for turn in case.turns] == ["Hi"]
