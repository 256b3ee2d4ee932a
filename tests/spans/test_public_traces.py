"""Third-party traces, compared with references that were extracted without this package."""

import json

import pytest

from harness.data import require_public_data
from pytest_agenteval import load_sessions
from pytest_agenteval.formats.spans.containers import read_spans
from pytest_agenteval.formats.spans.sessions import build_sessions
from pytest_agenteval.formats.spans.span import IncompleteTrace
from pytest_agenteval.model.errors import InputError

# The reference has the model's prompt and last text, and the tool span's raw input. These frameworks wrap
# the user input, the response or the tool arguments, and the reader unwraps them.
WRAPPED_INPUT = {
    "agent-prism/rag_earnings_agent.json": "what was meta's revenue in Q4 2023",
    "strands-evals/smolagents_live_spans.json": "What is the population of Tokyo?",
}
WRAPPED_REPLY = {"strands-evals/smolagents_live_spans.json"}


def unwrap_arguments(arguments):
    if "tool_string" in arguments:
        return json.loads(arguments["tool_string"].partition("Action Input:")[2])
    if "sanitize_inputs_outputs" in arguments:
        return arguments["kwargs"] or {"answer": arguments["args"][0]}
    return arguments


def test_public_traces_match_reference_sessions():
    trace_directory = require_public_data("traces")
    references = json.loads((trace_directory / "expected.json").read_bytes())
    assert len(references) == 14
    for name, reference in references.items():
        sessions = load_sessions(trace_directory / name)
        turns = [turn for session in sessions for turn in session.turns]
        if reference["session_ids"]:
            assert [session.id for session in sessions] == reference["session_ids"], name
        for turn, expected in zip(turns, reference["turns"], strict=True):
            assert turn.input, name
            assert turn.response, name
            if name in WRAPPED_INPUT:
                assert turn.input == WRAPPED_INPUT[name]
                assert turn.input in expected["user_input"]
            else:
                assert expected["user_input"] in (None, turn.input), name
            if name in WRAPPED_REPLY:
                assert f'final_answer("{turn.response}")' in expected["last_model_text"]
            else:
                assert expected["last_model_text"] in (None, turn.response), name
            calls = [(call["name"], unwrap_arguments(call["arguments"])) for call in expected["tool_calls"]]
            assert [(call.name, call.arguments) for call in turn.tool_calls] == calls, name


def get_cloudwatch_paths(*names):
    return [require_public_data(f"agentcore/cloudwatch/raw_otel_{name}.json") for name in names]


def test_strands_split_telemetry_yields_one_session():
    (session,) = load_sessions(get_cloudwatch_paths("strands_openai_spans", "strands_openai_runtime_logs"))
    first_turn, second_turn = session.turns
    assert session.id == "cfd84bec-fec8-47a5-8a28-73b9aa5ee6c6"
    assert (first_turn.input, first_turn.response) == ("Hello", "Hello! How can I assist you today?\n")
    assert not first_turn.tool_calls
    (call,) = second_turn.tool_calls
    assert (call.name, call.preamble, bool(call.error)) == ("code_interpreter", "", True)
    assert session.system_prompt.startswith("You are a helpful assistant")


@pytest.mark.parametrize("extra_files", [[], ["langchain_tool_runtime_logs"]])
def test_langchain_split_telemetry_yields_one_session(extra_files):
    (session,) = load_sessions(
        get_cloudwatch_paths("langchain_spans", "langchain_runtime_logs", *extra_files)
    )
    assert session.id == "383c4a9d-5682-4186-a125-e226f9f6c141"
    assert [turn.input for turn in session.turns] == [
        "Hello",
        "Hello, find everything about me from my memory ",
    ]
    assert session.turns[1].response.startswith("I apologize, but")
    assert not session.tool_calls
    assert [len(turn.usage) for turn in session.turns] == [1, 1]
    assert len(session.metadata.get("traces_without_spans", [])) == len(extra_files)


@pytest.mark.parametrize(
    ("name", "message"),
    [("strands_openai_spans", "is incomplete"), ("langchain_tool_runtime_logs", "holds no spans")],
)
def test_split_telemetry_without_spans_or_logs_is_rejected(name, message):
    (path,) = get_cloudwatch_paths(name)
    with pytest.raises(IncompleteTrace, match=message):
        build_sessions(read_spans(json.loads(path.read_bytes())))
    with pytest.raises(InputError, match=f"{path.name}.*{message}"):
        load_sessions(path)


@pytest.mark.parametrize(
    ("name", "tools", "arguments", "prompt", "response"),
    [
        ("claude_adot", ["Agent", "Agent", "Bash", "Bash"], None, "What is 42 * 7, and how", "Here are"),
        (
            "openai_agents_genai_adot",
            ["multiply_numbers"],
            {"a": 42, "b": 7},
            "What is 42",
            "The product of 42",
        ),
        ("openai_agents_openinference_adot", ["multiply_numbers"], {"a": 42, "b": 7}, "What", "The product"),
        ("pydantic_ai_live", ["get_weather"], {"city": "Seattle"}, "What's the weather", "The current"),
        ("adk_live", ["calculator"], {"expression": "15 * 37"}, "What is 15", "15 multiplied by 37 is 555."),
    ],
)
def test_framework_trace_yields_expected_turn(name, tools, arguments, prompt, response):
    (session,) = load_sessions(require_public_data(f"agentcore/frameworks/{name}_spans.json"))
    (turn,) = session.turns
    assert [call.name for call in turn.tool_calls] == tools
    assert arguments in (None, turn.tool_calls[0].arguments)
    assert turn.input.startswith(prompt)
    assert turn.response.startswith(response)


@pytest.mark.parametrize("name", ["unified", "split", "unified_latest_semconv"])
def test_strands_telemetry_modes_yield_same_session(name):
    (session,) = load_sessions(require_public_data(f"agentcore/strands-scripted/{name}.json"))
    assert session.id == "support-refund-00000000-0000-4000-8000-000000000001"
    assert [(turn.input, turn.response) for turn in session.turns] == [
        ("Where is order A1?", "Order A1 was delivered and cost $40.\n"),
        ("Please refund it.", "The refund failed; I have not refunded you.\n"),
        ("Thanks.", "You are welcome.\n"),
    ]
    tools = [[(call.name, bool(call.error)) for call in turn.tool_calls] for turn in session.turns]
    second_turn_calls = [("skills", False), ("lookup_order", False), ("issue_refund", True)]
    assert tools == [[("lookup_order", False)], second_turn_calls, []]
    assert [sum(usage.input_tokens for usage in turn.usage) for turn in session.turns] == [20, 40, 10]
