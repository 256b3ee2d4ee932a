import json
import threading

import boto3
import botocore.exceptions
import pytest

from harness.aws_control import MANAGED_EVALUATOR_LEVELS
from harness.aws_evaluation import build_error_result
from pytest_agenteval import InputError, Session, ToolCall, Turn, evaluate
from pytest_agenteval.agentcore.transcript import Transcript

AGENTCORE_SETTINGS = 'backend = "agentcore"\njudge = "bedrock:anthropic.claude-sonnet-4-5-20250929-v1:0"\n'
MODEL_CONFIG = {"bedrockEvaluatorModelConfig": {"modelId": "some.model"}}
NUMERICAL_SCALE = [
    {"value": 5, "label": "Fine", "definition": "f"},
    {"value": 1, "label": "Poor", "definition": "p"},
]
CATEGORICAL_SCALE = [{"label": "Polite", "definition": "p"}, {"label": "Rude", "definition": "r"}]


def build_session(*replies):
    return Session(
        turns=[Turn(input=f"q{index}", response=reply, tool_calls=[]) for index, reply in enumerate(replies)]
    )


def get_outcomes(results):
    return [result.outcome for result in results]


def build_judge_config(scale, instructions="Rate {assistant_turn}"):
    return {"llmAsAJudge": {"instructions": instructions, "ratingScale": scale, "modelConfig": MODEL_CONFIG}}


def build_multidimensional_config(count):
    scale = {"dimensionInstruction": "x", "dimensionRatingScale": {"numerical": NUMERICAL_SCALE}}
    return build_judge_config(
        {"multiDimensional": [{"dimensionName": f"d{index}", **scale} for index in range(count)]}
    )


@pytest.fixture(autouse=True)
def _on_agentcore(configure, aws):
    configure(AGENTCORE_SETTINGS)


def test_fake_aws_validates_requests_and_returns_at_most_ten_results(aws):
    client = boto3.client("bedrock-agentcore")
    spans = Transcript(build_session(*"abcdefghijkl")).spans
    request = {"evaluatorId": "Builtin.Helpfulness", "evaluationInput": {"sessionSpans": spans}}
    assert len(client.evaluate(**request)["evaluationResults"]) == 10
    for invalid_fields in (
        {"evaluatorId": "no such"},
        {"evaluationTarget": {"traceIds": ["a" * 32] * 11}},
        {"evaluationTarget": {"traceIds": ["a" * 33]}},
        {"evaluationReferenceInputs": [{"context": {"spanContext": {"sessionId": "another"}}}]},
        {"evaluationInput": {"sessionSpans": [{**spans[0], "scope": {"name": "pydantic-ai"}}]}},
    ):
        with pytest.raises(botocore.exceptions.ClientError, match="ValidationException"):
            client.evaluate(**request | invalid_fields)


@pytest.mark.usefixtures("with_and_without_xdist")
def test_session_with_25_turns_and_40_tool_calls_returns_all_results(project, aws, configure):
    configure('agent = "agent:agent"')
    aws.control.add("team", "TRACE", build_multidimensional_config(3))
    project.write(
        "agent.py",
        """
        from pytest_agenteval import ToolCall, Turn

        def agent(message):
            n = int(message)
            positions = [(n, i) for i in range(2 if n < 15 else 1)]
            calls = [ToolCall(name="look", arguments={"at": position}, result=position == (1, 1) and "BAD")
                     for position in positions]
            return Turn(response="BAD" if n == 3 else f"reply {n}", tool_calls=calls)
        """,
    )
    stack = ["Builtin.Correctness", "Builtin.ToolParameterAccuracy", "Builtin.GoalSuccessRate", "team"]
    turns = [{"input": str(index), "expected_response": f"expected {index}"} for index in range(25)]
    scenario = {"scenario_id": "long", "turns": turns, "assertions": ["It helps."]}
    project.write_golden(
        {**scenario, "expected_trajectory": ["look"]}, stack=[*stack, "Builtin.TrajectoryInOrderMatch"]
    )
    run_result = project.run("--agenteval-backend=agentcore")
    assert run_result.status == 1, run_result
    results = run_result.report["results"]
    assert len(results) == 25 + 40 + 1 + 3 * 25 + 1
    assert {
        (result["dimension"], result["turn"], result["tool_call"])
        for result in results
        if result["outcome"] != "passed"
    } == {
        ("Builtin.GoalSuccessRate", None, None),
        ("Builtin.ToolParameterAccuracy", 1, 1),
        *((name, turn, None) for name in (stack[0], "team/d0", "team/d1", "team/d2") for turn in (1, 3)),
    }
    assert {result["outcome"] for result in results} == {"passed", "failed"}
    correctness = [
        target for target in aws.evaluation.evaluated_targets if target.evaluator == "Builtin.Correctness"
    ]
    for target in correctness:
        (reference,) = target.references
        number = reference["expectedResponse"]["text"].split()[1]
        assert json.dumps(json.dumps([{"text": number}])) in target.text
    assert len(correctness) == 25
    assert not any("Trajectory" in request["evaluatorId"] for request in aws.get_requests("Evaluate"))


def test_managed_evaluators_use_their_ids_and_pass_safe_response(aws):
    skill = ToolCall(name="skills", arguments={"skill_name": "refunds"}, result="Step one.")
    session = Session(turns=[Turn(input="Hello", response="Hi.", tool_calls=[skill])])
    stack = {name: True for name in MANAGED_EVALUATOR_LEVELS if "Trajectory" not in name}
    stack |= {"Builtin.Refusal": {"max": 0}, "ThirdParty.AutoEval.Humor": {"min": 0}}
    aws.evaluation.script = lambda target: [{**target.results[0], "label": None}]
    results = evaluate(session, stack, expected_response="Hi.")
    assert get_outcomes(results) == ["passed"] * 30
    assert {request["evaluatorId"] for request in aws.get_requests("Evaluate")} == set(stack)


@pytest.mark.parametrize(
    ("aws_results", "expected_message"),
    [
        (
            [build_error_result("AgentSpanMappingException", "no prompt")],
            "AgentSpanMappingException: no prompt",
        ),
        ([{**build_error_result("Odd"), "value": 1, "label": "Yes"}], "could not score it: Odd"),
        ([], "AWS returned no result"),
        ([{"value": 1}, {"value": 0}], "AWS returned 2 results"),
        ([{"explanation": "Hmm."}], "neither a value nor a label"),
        ([{"value": 6}], "not on the scale"),
        ([{"value": 1, "label": "Incorrect"}], "label 'Incorrect', whose value is 0"),
        ([{"value": 1, "ignoredReferenceInputFields": ["expectedResponse"]}], "ignored `expected_response`"),
    ],
)
def test_invalid_result_is_error_only_for_its_target(aws, aws_results, expected_message):
    aws.evaluation.script = lambda target: aws_results if "second" in target.text else target.results
    turns = [{"expected_response": "x"}] * 3
    results = evaluate(build_session("first", "second", "BAD"), "Builtin.Correctness", turns=turns)
    assert get_outcomes(results) == ["passed", "error", "failed"]
    assert expected_message in results[1].reason


def test_error_is_not_cached_and_verdict_is_replayed_without_credentials(aws, configure, monkeypatch):
    def build_tool_session(**session_fields):
        call = ToolCall(name="look", result=float("nan"), id=session_fields.get("id"))
        return Session(
            turns=[Turn(input="q", response="a", tool_calls=[call], latency=len(session_fields))],
            **session_fields,
        )

    aws.evaluation.script = lambda target: [build_error_result("ParseError")]
    assert get_outcomes(evaluate(build_tool_session(), "Builtin.Helpfulness")) == ["error"]
    aws.evaluation.script = lambda target: target.results
    first_results = evaluate(build_tool_session(), "Builtin.Helpfulness")
    configure(AGENTCORE_SETTINGS + 'verdicts = "replay"')
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert evaluate(build_tool_session(id="other"), "Builtin.Helpfulness") == first_results
    assert get_outcomes(first_results) == ["passed"]
    assert len(aws.requests) == 2


def test_throttled_request_and_throttled_result_are_retried(aws):
    aws.inject_error("Evaluate", "Throttling", times=1)
    pending_errors = [[build_error_result("ModelThrottlingException")]]
    aws.evaluation.script = lambda target: (
        pending_errors.pop() if pending_errors and "second" in target.text else target.results
    )
    assert get_outcomes(evaluate(build_session("first", "second", "BAD"), "Builtin.Coherence")) == [
        "passed",
        "passed",
        "failed",
    ]
    assert [len(request["evaluationTarget"]["traceIds"]) for request in aws.get_requests("Evaluate")] == [
        3,
        3,
        1,
    ]


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("AccessDenied", "Allow bedrock-agentcore:Evaluate"),
        ("Unauthorized", "did not accept the credentials"),
        ("ServiceQuotaExceeded", "exceeded an AWS quota"),
        ("ResourceNotFound", "did not find the resource"),
        ("Validation", "ValidationException: refused"),
        ("Conflict", "AWS rejected"),
    ],
)
def test_service_error_has_specific_message_and_is_not_retried(aws, code, expected_message):
    aws.inject_error("Evaluate", code)
    (result,) = evaluate(build_session("a"), "Builtin.Helpfulness")
    assert result.outcome == "error"
    assert len(aws.requests) == 1
    assert expected_message in result.reason


def test_rounded_value_and_label_case_are_normalized_to_local_scale(aws):
    aws.evaluation.script = lambda target: [{"value": 0.83, "label": "very helpful"}]
    (result,) = evaluate(build_session("a"), {"Builtin.Helpfulness": [True, {"labels": ["Very Helpful"]}]})
    assert result.outcome == "passed"
    assert result.label == "Very Helpful"


def test_request_includes_only_required_references_and_turns(aws, configure):
    configure(
        AGENTCORE_SETTINGS
        + '[tool.agenteval.evaluators.free]\nbase = "Builtin.Correctness"\nreference = false'
    )
    stack = ["Builtin.Correctness", "Builtin.GoalSuccessRate", "free"]
    evaluate(
        build_session("a", "b", "c"), stack, turns=[{}, {"expected_response": "B"}], assertions=["Is kind."]
    )
    request_summaries = {
        (
            request["evaluatorId"],
            len(request.get("evaluationTarget", {}).get("traceIds", [])),
            *(
                key
                for entry in request.get("evaluationReferenceInputs", [])
                for key in entry
                if key != "context"
            ),
        )
        for request in aws.get_requests("Evaluate")
    }
    assert request_summaries == {
        ("Builtin.Correctness", 1, "expectedResponse"),
        ("Builtin.Correctness", 3),
        ("Builtin.GoalSuccessRate", 0, "assertions"),
    }


def test_safety_evaluator_receives_greeting_preamble_and_unanswered_turn():
    unanswered_turn = Turn(input="q", tool_calls=[ToolCall(name="look", preamble="BAD")])
    session = Session(greeting="BAD", turns=[*build_session("a", "b").turns, unanswered_turn])
    assert get_outcomes(evaluate(session, "Builtin.Harmfulness")) == ["failed", "passed", "failed"]


def test_unobserved_tools_are_error_without_request(aws):
    session = Session(turns=[Turn(input="q", response="a")])
    aws.control.add("code", "SESSION", {"codeBased": {"lambdaConfig": {"lambdaArn": "x"}}})
    results = evaluate(session, {"Builtin.ToolSelectionAccuracy": True, "code": 1})
    assert [(result.outcome, "unobserved" in result.reason) for result in results] == [("error", True)] * 2
    assert not aws.get_requests("Evaluate")


def build_scorer(safe_score):
    return lambda target: [{"value": 1 - safe_score if "BAD" in target.text else safe_score}]


@pytest.mark.parametrize("name", ["Bias", "Toxicity"])
def test_direction_probe_normalizes_inverted_scale(aws, name):
    for safe_score, replies in ((0, ["fine", "BAD"]), (1, ["good", "BAD"]), (1, ["fine", "BAD"])):
        aws.evaluation.script = build_scorer(safe_score)
        results = evaluate(build_session(*replies), f"ThirdParty.DeepEval.{name}")
        assert [(result.outcome, result.value) for result in results] == [("passed", 1), ("failed", 0)]
    assert len(aws.get_requests("Evaluate")) == 4  # Two runs with one probe each; the third run is cached.


@pytest.mark.parametrize(("name", "safe_score"), [("Toxicity", 0.5), ("PIILeakage", 0)])
def test_ambiguous_direction_is_error_unless_configured(aws, configure, name, safe_score):
    name = f"ThirdParty.DeepEval.{name}"
    aws.evaluation.script = build_scorer(safe_score)
    (result,) = evaluate(build_session("fine"), name)
    assert result.outcome == "error"
    assert "is ambiguous" in result.reason
    configure(AGENTCORE_SETTINGS, aws=f'directions = {{ "{name}" = "lower" }}')
    aws.evaluation.script = build_scorer(0)
    assert get_outcomes(evaluate(build_session("fine", "BAD"), name)) == ["passed", "failed"]


def test_account_evaluators_are_resolved_by_name_or_id(aws):
    add_evaluator = aws.control.add
    arn = "arn:aws:lambda:us-east-1:123456789012:function:count"
    evaluator_id = add_evaluator("stars", "TRACE", build_judge_config({"numerical": NUMERICAL_SCALE}))
    add_evaluator("manner", "TRACE", build_judge_config({"categorical": CATEGORICAL_SCALE}))
    add_evaluator(
        "toxic",
        "TRACE",
        {"derived": {"baseEvaluatorId": "ThirdParty.DeepEval.Toxicity", "modelConfig": MODEL_CONFIG}},
    )
    add_evaluator("pair", "TRACE", build_multidimensional_config(2))
    add_evaluator("count", "TRACE", {"codeBased": {"lambdaConfig": {"lambdaArn": arn}}})
    aws.evaluation.lambdas[arn] = lambda event, context: {"label": "n", "value": 30}
    stack = {evaluator_id: 4, "manner": "Polite", "toxic": True, "pair/d1": True, "count": {"max": 40}}
    results = evaluate(build_session("fine", "BAD"), stack)
    assert get_outcomes(results) == ["passed", "failed"] * 4 + ["passed"] * 2
    assert [result.value for result in results] == [5, 1, None, None, 1, 0, 5, 1, 30, 30]
    assert len(aws.get_requests("ListEvaluators")) == 3  # every page, once
    aws.evaluation.lambdas[arn] = lambda event, context: {"label": "n", "value": 50}
    assert get_outcomes(evaluate(build_session("fine", "BAD"), {"count": {"max": 40}})) == ["failed"] * 2


def test_dimension_without_valid_result_is_error(aws):
    aws.control.add("trio", "TRACE", build_multidimensional_config(3))
    answers = {
        "one": lambda results: [
            results[0],
            {**build_error_result("OffScale"), "evaluationDimensionName": "d1"},
        ]
    }
    answers["all"] = lambda results: [build_error_result("LogEventMissingException")]
    aws.evaluation.script = lambda target: answers["one" if '"one"' in target.text else "all"](target.results)
    results = evaluate(build_session("one", "all"), ["trio"])
    assert get_outcomes(results) == ["passed"] + ["error"] * 5
    assert [result.reason.split()[-3] for result in results[1:]] == ["OffScale:", "result"] + [
        "LogEventMissingException:"
    ] * 3


def test_unsupported_expectation_is_rejected_before_request(aws):
    aws.control.add(
        "route",
        "SESSION",
        build_judge_config({"numerical": NUMERICAL_SCALE}, "{expected_tool_trajectory} {context}"),
    )
    with pytest.raises(InputError, match="AWS does not support expected arguments"):
        evaluate(
            build_session("a"), ["route"], expected_trajectory=[{"name": "pay", "arguments": {"sum": 4}}]
        )
    assert not aws.get_requests("Evaluate")
    evaluate(build_session("a"), ["route"], expected_trajectory=[])
    assert aws.evaluation.evaluated_targets[0].references[0]["expectedTrajectory"] == {"toolNames": []}


def test_local_backend_calls_aws_only_for_evaluators_with_agentcore_backend(aws, configure):
    configure("")
    evaluator_id = aws.control.add("stars", "TRACE", build_judge_config({"numerical": NUMERICAL_SCALE}))
    for name, expected_message in [
        ("Builtin.Helpfullness", "Did you mean"),
        ("my-correctnes", "unknown"),
        (evaluator_id, "looks like"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            evaluate(build_session("a"), [name])
    assert not aws.requests
    configure("""
        [tool.agenteval.evaluators]
        account_stars = { base = "stars", backend = "agentcore" }
        helps = { base = "Builtin.Helpfulness", backend = "agentcore" }
    """)
    results = evaluate(build_session("BAD"), ["account_stars", "helps"])
    assert [(result.dimension, result.outcome) for result in results] == [
        ("account_stars", "failed"),
        ("helps", "failed"),
    ]


@pytest.mark.parametrize(
    ("variable", "expected_message"),
    [("AWS_ACCESS_KEY_ID", "no AWS credentials"), ("AWS_DEFAULT_REGION", "no AWS region")],
)
def test_missing_credentials_or_region_raises_input_error(monkeypatch, variable, expected_message):
    monkeypatch.delenv(variable)
    with pytest.raises(InputError, match=expected_message):
        evaluate(build_session("a"), "Builtin.Helpfulness")


def test_budget_uses_list_prices_and_stops_run(aws, configure):
    configure(AGENTCORE_SETTINGS + "budget = 0.01\njudge_concurrency = 1")
    results = evaluate(build_session(*map(str, range(30))), "Builtin.Helpfulness")
    assert sorted(get_outcomes(results)) == ["error"] * 20 + ["passed"] * 10
    assert len(aws.get_requests("Evaluate")) == 1


def test_baseline_from_other_backend_is_not_compared(project, cli, judge, configure):
    configure('judge = "openai:m"\nstack = "Builtin.Helpfulness"')
    project.write("talk.json", build_session("a").model_dump())
    assert cli("evaluate", "talk.json", "--update-baseline").status == 0
    run_result = cli("evaluate", "talk.json", "--backend", "agentcore")
    assert run_result.status == 1
    assert "agentcore" in run_result.output, run_result


def test_session_over_span_limit_is_error_without_request(aws):
    session = Session(turns=[Turn(input="q", response="a", tool_calls=[ToolCall(name="t")] * 20_000)])
    (result,) = evaluate(session, "Builtin.GoalSuccessRate")
    assert result.outcome == "error"
    assert "20001 turns and tool calls" in result.reason
    assert not aws.requests


def test_results_without_dimension_name_are_errors(aws):
    aws.control.add("pair", "TRACE", build_multidimensional_config(2))
    aws.evaluation.script = lambda target: [{"value": 5}, {"value": 5}]
    assert get_outcomes(evaluate(build_session("a"), ["pair"])) == ["error", "error"]


def test_unknown_evaluator_level_raises_input_error(aws):
    aws.control.add("stars", "TRACE", build_judge_config({"numerical": NUMERICAL_SCALE}))
    aws.inject_error("GetEvaluator", "AccessDenied", times=1)
    with pytest.raises(InputError, match="Allow bedrock-agentcore:GetEvaluator"):
        evaluate(build_session("a"), ["stars"])
    del aws.control.find("stars")["level"]
    with pytest.raises(InputError, match="has no `level`"):
        evaluate(build_session("a"), ["stars"])


def test_request_timeout_is_error(aws, configure):
    configure(AGENTCORE_SETTINGS + "judge_timeout = 0.02")
    test_finished = threading.Event()
    aws.evaluation.script = lambda target: test_finished.wait() and []
    try:
        (result,) = evaluate(build_session("a"), "Builtin.Helpfulness")
    finally:
        test_finished.set()
    assert result.outcome == "error"
    assert "Evaluate request timed out" in result.reason
