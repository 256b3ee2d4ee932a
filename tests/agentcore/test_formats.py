"""The formats written for AWS: spans, datasets and Lambda responses."""

import json

import pytest
from bedrock_agentcore.evaluation.custom_code_based_evaluators import EvaluatorOutput
from bedrock_agentcore.evaluation.runner.dataset_providers import FileDatasetProvider
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.data import require_public_data
from pytest_agenteval import Case, Session, ToolCall, Turn, evaluator
from pytest_agenteval.agentcore.telemetry import parse_complete_session
from pytest_agenteval.agentcore.transcript import Transcript

TEXTS = st.text(min_size=1, max_size=20).map(lambda text: f"<{text}>")
TOOL_CALLS = st.builds(
    ToolCall, name=TEXTS, arguments=st.dictionaries(TEXTS, TEXTS | st.integers(), max_size=2), result=TEXTS
)
TURNS = st.builds(Turn, input=TEXTS, response=TEXTS, tool_calls=st.lists(TOOL_CALLS, max_size=3))
SESSION = Session(
    turns=[
        Turn(
            input="Pay 40.",
            response="Paid.",
            tool_calls=[ToolCall(name=name, result="ok") for name in ("look", "pay")],
        ),
        Turn(input="Thanks.", response="Bye.", latency=2.5),
    ]
)


def extract_conversation(session):
    return [
        (turn.input, turn.response, [(call.name, call.arguments, call.result) for call in turn.tool_calls])
        for turn in session.turns
    ]


@settings(max_examples=40)
@given(st.lists(TURNS, min_size=1, max_size=4))
def test_session_round_trips_through_spans(turns):
    session = Session(turns=turns)
    assert extract_conversation(
        parse_complete_session(json.loads(json.dumps(Transcript(session).spans)))
    ) == extract_conversation(session)


def build_event(level, turn_index=None, call_index=None, **references):
    transcript = Transcript(SESSION, is_code_based=True)
    target = None if turn_index is None else {"traceIds": [transcript.compute_trace_id(turn_index)]}
    if call_index is not None:
        target["spanIds"] = [transcript.compute_span_id(turn_index, call_index)]
    return {
        "schemaVersion": "1.0",
        "evaluationLevel": level,
        "evaluationInput": {"sessionSpans": transcript.spans},
        "evaluationReferenceInputs": transcript.build_references(
            Case(scenario_id="c", **references), references
        ),
        "evaluationTarget": target,
    }


@pytest.mark.parametrize(
    ("function", "event", "expected_reply"),
    [
        (lambda session: len(session.turns) == 2, build_event("SESSION"), {"label": "Yes", "value": 1}),
        (
            lambda turn: (turn.latency, "s"),
            build_event("TRACE", 1),
            {"label": "2.5", "value": 2.5, "explanation": "s"},
        ),
        (lambda tool_call: tool_call.name, build_event("TOOL_CALL", 0, 1), {"label": "pay"}),
        (
            lambda expected_response: expected_response,
            build_event("TRACE", 1, expected_response="X"),
            {"label": "X"},
        ),
        (
            lambda case: case.assertions[0] + case.expected_trajectory[0].name,
            build_event("SESSION", assertions=["a"], expected_trajectory=["b"]),
            {"label": "ab"},
        ),
    ],
)
def test_evaluator_called_as_lambda_handler_returns_score(function, event, expected_reply):
    response = evaluator(function)(event, None)
    assert response == expected_reply
    assert EvaluatorOutput(**response).label == expected_reply["label"]


@pytest.mark.parametrize(
    ("function", "event", "expected_message"),
    [
        (lambda session: 1 / 0, build_event("SESSION"), "division by zero"),
        (lambda session: None, build_event("SESSION"), "returned None"),
        (lambda session: float("nan"), build_event("SESSION"), "nan"),
        (lambda session: {"a": True}, build_event("SESSION"), "returns one score"),
        (lambda turn: True, build_event("SESSION"), "has level TRACE"),
        (lambda turn: True, build_event("TRACE", 7), "specifies 0 targets"),
        (lambda expected_response: True, build_event("TRACE", 1), "none was sent"),
        (
            lambda session: True,
            {**build_event("SESSION"), "evaluationInput": {"sessionSpans": []}},
            "no span",
        ),
    ],
)
def test_lambda_handler_failure_returns_error_response(function, event, expected_message):
    response = evaluator(function)(event, None)
    assert response.keys() == {"errorCode", "errorMessage"}
    assert expected_message in response["errorMessage"]


def assert_reply(turn):
    assert turn.response == "Bye.", "wrong reply"


@pytest.mark.parametrize(
    ("options", "expected_rating"),
    [
        ({}, {"label": "No", "value": 0}),
        ({"scale": (1, 5)}, {"label": "1", "value": 1}),
        ({"scale": (0, 5), "direction": "lower"}, {"label": "5", "value": 5}),
        ({"scale": (0, None)}, {"errorCode": "AssertionError"}),
    ],
)
def test_lambda_handler_failed_assert_gives_worst_score_of_bounded_scale(options, expected_rating):
    response = evaluator(**options)(assert_reply)(build_event("TRACE", 0), None)
    assert response.items() >= expected_rating.items()
    assert "wrong reply" in json.dumps(response)


@pytest.mark.parametrize(("scale", "value"), [((1, 5), 6), (["good", "bad"], "fine")])
def test_lambda_handler_off_scale_score_is_error(scale, value):
    response = evaluator(scale=scale)(lambda session: value)(build_event("SESSION"), None)
    assert "the scale" in response["errorMessage"]


def test_lambda_handler_rejects_possibly_truncated_spans():
    event = build_event("SESSION")
    event["evaluationInput"]["sessionSpans"][0]["attributes"]["padding"] = "x" * 5_900_000
    assert "may have truncated it" in evaluator(lambda session: True)(event, None)["errorMessage"]


def test_lambda_handler_parses_real_strands_spans():
    spans = json.loads(require_public_data("agentcore/strands-scripted/split.json").read_bytes())
    event = {"evaluationLevel": "SESSION", "evaluationInput": {"sessionSpans": spans}}
    assert evaluator(lambda session: bool(session.tool_calls))(event, None)["label"] == "Yes"
    assert evaluator(lambda session: len(session.turns[0].usage))(event, None)["value"] > 0


@pytest.mark.parametrize("name", ["dataset.json", "dataset.jsonl"])
def test_exported_dataset_loads_in_sdk_and_omitted_expectations_are_reported(project, cli, name):
    turns = [{"input": "a", "expected_trajectory": ["x"]}, {"input": {"b": 1}, "expected_trajectory": ["y"]}]
    project.write_golden(
        {"scenario_id": "short", "input": "Grüß dich", "expected_response": "Hi", "assertions": "Greets."},
        {"scenario_id": "rich", "turns": ["a"], "expected_trajectory": [{"name": "x", "arguments": {}}]},
        {"scenario_id": "by_turn", "turns": turns, "forbidden_tools": ["z"]},
        {"scenario_id": "quiet", "turns": ["a"], "expected_trajectory": []},
        {
            "scenario_id": "recorded",
            "session": SESSION.model_dump(),
            "turns": [{"expected_response": "Paid."}],
        },
        {
            "scenario_id": "simulated",
            "input": "Hi",
            "actor_profile": {"context": "c", "goal": "g"},
            "max_turns": 3,
        },
    )
    run_result = cli("aws", "export", "cases.golden.json", "-o", name)
    single_turn, with_arguments, by_turn, empty_trajectory, recorded, simulated = (
        FileDatasetProvider(name).get_dataset().scenarios
    )
    assert single_turn.turns[0].input == "Grüß dich"
    assert single_turn.turns[0].expected_response == "Hi"
    assert single_turn.assertions == ["Greets."]
    assert with_arguments.expected_trajectory == ["x"]
    assert by_turn.expected_trajectory == ["x", "y"]
    assert empty_trajectory.expected_trajectory is None
    assert [(turn.input, turn.expected_response) for turn in recorded.turns] == [
        ("Pay 40.", "Paid."),
        ("Thanks.", None),
    ]
    assert simulated.actor_profile.goal == "g"
    assert simulated.max_turns == 3
    assert [line.partition("cannot hold ")[2] for line in run_result.output.splitlines()] == [
        "expected arguments.",
        "a turn's own `expected_trajectory`, `forbidden_tools`.",
        "an empty `expected_trajectory`.",
    ]


def test_export_rejects_overwriting_input_and_unknown_keys(project, cli):
    original_text = project.write_golden({"scenario_id": "a", "input": "q", "tags": ["kept"]}).read_text()
    assert cli("aws", "export", "cases.golden.json", "-o", "cases.golden.json").status == 4
    assert (project.directory / "cases.golden.json").read_text() == original_text
    project.write_golden({"scenario_id": "a", "input": "q", "expected_trajectroy": ["x"]})
    assert "Did you mean 'expected_trajectory'?" in cli("aws", "export", "cases.golden.json").output
