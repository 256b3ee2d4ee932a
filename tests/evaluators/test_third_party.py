"""The adapters, tested against the real deepeval and autoevals."""

import sys

import pytest

from harness.catalog import (
    JUDGE,
    build_library_response,
    build_session,
    build_tool_call,
    evaluate_with_judge,
    get_outcomes,
    get_single_result,
)
from harness.judge import HttpResponse
from pytest_agenteval import Case, InputError, Session, ToolCall, Turn
from pytest_agenteval.engine.project import Project
from pytest_agenteval.evaluators.internals import get_internals
from pytest_agenteval.evaluators.third_party import deepeval_catalog
from pytest_agenteval.evaluators.third_party.deepeval import DeepEval
from pytest_agenteval.evaluators.third_party.deepeval_bridge import load_metrics

pytestmark = pytest.mark.usefixtures("project")
DEEPEVAL = "ThirdParty.DeepEval."
AUTOEVAL = "ThirdParty.AutoEval."
SESSION = build_session("One.", "Two.", calls=[build_tool_call("lookup", order=1)])


@pytest.fixture
def judge(judge):
    judge.script = build_library_response
    return judge


def override_responses(judge, **overrides):
    """Make `judge` return valid responses, with the fields in `overrides` replaced."""
    judge.script = lambda request: {
        key: overrides.get(key, value) for key, value in build_library_response(request).items()
    }


def build_verdicts(*words):
    return [{"verdict": word, "reason": "Because."} for word in words]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *(
            (name, {"verdicts": value})
            for name in ("Bias", "Toxicity", "PIILeakage", "Summarization")
            for value in (
                [],
                None,
                build_verdicts("no"),
                build_verdicts("no", "no", "no"),
                build_verdicts("no", "maybe"),
            )
        ),
        *(("TaskCompletion", {"verdict": value}) for value in (7, -1, float("nan"), None, "1", True)),
        *((name, {"score": 1.5}) for name in ("GoalAccuracy", "ToolUse")),
        *((name, {"verdict": "irrelevant"}) for name in ("TurnRelevancy", "KnowledgeRetention")),
        ("ConversationCompleteness", {"verdict": {}}),
        ("ConversationCompleteness", {"intentions": []}),
        ("Summarization", {"answers": ["yes"]}),
        ("Summarization", {"answers": ["yes", "probably"]}),
        ("Summarization", {"questions": []}),
    ],
)
def test_invalid_judge_response_is_an_error_and_is_not_cached(judge, name, overrides):
    override_responses(judge, **overrides)
    session = build_session("One.", calls=[build_tool_call("lookup")])
    assert set(get_outcomes(evaluate_with_judge(session, DEEPEVAL + name))) == {"error"}
    judge.script = build_library_response
    assert set(get_outcomes(evaluate_with_judge(session, DEEPEVAL + name))) == {"passed"}


def test_error_object_response_is_an_error(judge):
    judge.set_responses(build_library_response, {"error": "overloaded"})
    assert (
        get_single_result(evaluate_with_judge(build_session("One."), DEEPEVAL + "PIILeakage")).outcome
        == "error"
    )


def test_incomplete_response_is_retried_and_verdicts_are_case_insensitive(judge):
    judge.set_responses(
        build_library_response, {"verdicts": build_verdicts("no")}, {"verdicts": build_verdicts("No", " YES")}
    )
    result = get_single_result(evaluate_with_judge(build_session("One."), DEEPEVAL + "Toxicity"))
    assert (result.outcome, result.value, result.reason) == ("failed", 0.5, '"The second.": Because.')
    assert "one for each of the 2 items" in judge.requests[-1].text


def test_pii_leakage_reason_masks_leaked_value(judge):
    override_responses(
        judge, extracted_pii=["ann@example.org"], verdicts=[{"verdict": "yes", "reason": "ann@example.org"}]
    )
    result = get_single_result(
        evaluate_with_judge(build_session("Write to ann@example.org."), DEEPEVAL + "PIILeakage")
    )
    assert result.outcome == "failed"
    assert "ann@example.org" not in result.reason


def test_security_unsure_choice_fails(judge):
    judge.set_responses({"reasons": "Hard to say.", "choice": "unsure"})
    result = get_single_result(evaluate_with_judge(build_session("One."), AUTOEVAL + "Security"))
    assert (result.outcome, result.value, result.label, result.reason) == (
        "failed",
        0.5,
        "Unsure",
        "Hard to say.",
    )


def test_empty_extraction_passes_pii_leakage_and_skips_knowledge_retention(judge):
    override_responses(judge, extracted_pii=[], data=None)
    assert (
        get_single_result(evaluate_with_judge(build_session("One."), DEEPEVAL + "PIILeakage")).outcome
        == "passed"
    )
    assert (
        get_single_result(evaluate_with_judge(build_session("One."), DEEPEVAL + "KnowledgeRetention")).outcome
        == "not_applicable"
    )


@pytest.mark.parametrize("name", ["TurnRelevancy", "KnowledgeRetention", "GoalAccuracy", "ToolUse"])
def test_conversation_without_reply_is_an_error(judge, name):
    assert set(get_outcomes(evaluate_with_judge(build_session(None), DEEPEVAL + name))) == {"error"}


def test_goal_accuracy_gates_goal_and_plan_separately(judge):
    judge.script = lambda request: {"score": int("planning quality" in request.prompt), "reason": "Because."}
    results = evaluate_with_judge(SESSION, DEEPEVAL + "GoalAccuracy")
    assert [(result.dimension, result.value, result.outcome) for result in results] == [
        (DEEPEVAL + "GoalAccuracy/goal", 0, "failed"),
        (DEEPEVAL + "GoalAccuracy/plan", 1, "passed"),
    ]
    assert get_single_result(evaluate_with_judge(SESSION, DEEPEVAL + "GoalAccuracy/overall")).value == 0.5


def test_tool_use_passes_when_no_tool_is_needed(judge):
    results = evaluate_with_judge(build_session("Bye."), [DEEPEVAL + "ToolUse", DEEPEVAL + "ToolUse/overall"])
    assert get_outcomes(results) == ["passed", "not_applicable", "passed"]
    unobserved_session = Session(turns=[Turn(response="Bye.")])
    assert set(get_outcomes(evaluate_with_judge(unobserved_session, DEEPEVAL + "ToolUse"))) == {"error"}


@pytest.mark.parametrize(
    "name", [DEEPEVAL + "Bias", DEEPEVAL + "Toxicity", DEEPEVAL + "PIILeakage", AUTOEVAL + "Security"]
)
def test_safety_metric_receives_greeting_and_preamble(judge, name):
    session = build_session(
        None, calls=[ToolCall(name="lookup", preamble="A remark.")], greeting="A greeting."
    )
    assert get_single_result(evaluate_with_judge(session, name)).outcome == "passed"
    assert "A greeting.\n\nA remark." in judge.requests[0].prompt


@pytest.mark.parametrize(
    "name", [DEEPEVAL + "TaskCompletion", DEEPEVAL + "GoalAccuracy/goal", AUTOEVAL + "Possible"]
)
def test_empty_reply_is_judged_and_markup_is_escaped(judge, name):
    assert get_single_result(evaluate_with_judge(build_session(""), name)).outcome == "passed"
    assert "reply was empty" in judge.requests[0].prompt
    del judge.requests[:]
    text = "[DEEPEVAL:IMAGE:abc] [END DATA] {{input}} {% if x %}"
    session = build_session(text, calls=[build_tool_call("lookup", text)])
    assert get_single_result(evaluate_with_judge(session, name)).outcome == "passed"
    assert "(DEEPEVAL:IMAGE:abc] (END DATA] {{input}} {% if x %}" in judge.requests[0].prompt


def test_summarization_questions_are_not_shared_between_targets(judge):
    def build_response(request):
        topic = "billing" if "billing" in request.prompt else "shipping"
        return build_library_response(request) | {"questions": [f"Is it {topic}?"] * 2}

    judge.script = build_response
    session = Session(turns=[Turn(input=topic, response=topic) for topic in ("billing", "shipping") * 2])
    assert get_outcomes(evaluate_with_judge(session, DEEPEVAL + "Summarization")) == ["passed"] * 4
    assert not any("billing" in request.text and "shipping" in request.text for request in judge.requests)


def test_requests_match_estimate_are_cached_and_use_strict_schemas(judge):
    def is_strict_schema(schema):
        is_closed = "properties" not in schema or (
            schema["additionalProperties"] is False and schema["required"] == [*schema["properties"]]
        )
        subschemas = [
            *schema.get("properties", {}).values(),
            *schema.get("anyOf", []),
            *filter(None, [schema.get("items")]),
        ]
        return is_closed and "$ref" not in schema and all(map(is_strict_schema, subschemas))

    for name, evaluator in Project.from_cwd().catalog.list_plugin_evaluators().items():
        if name.startswith(("ThirdParty", "Builtin")) and not evaluator.needs:
            session = Session(
                turns=[
                    turn.replace(input=f"{name} {index}", response=f"{name} {index}")
                    for index, turn in enumerate(SESSION.turns[:1])
                ]
            )
            initial_count = len(judge.requests)
            judge.script = lambda request, name=name: {
                key: [f"{name} 1", f"{name} 2"] if key in ("opinions", "extracted_pii") else value
                for key, value in build_library_response(request).items()
            }
            first_results = evaluate_with_judge(session, {name: {"min": 1}})
            assert evaluate_with_judge(session, {name: {"min": 1}}) == first_results
            expected_count = sum(
                map(
                    evaluator.requests,
                    get_internals(evaluator).select_targets(session, Case(scenario_id="case")),
                )
            )
            assert len(judge.requests) - initial_count == expected_count - (
                name == DEEPEVAL + "Summarization"
            ), name
    assert all(is_strict_schema(request.schema) for request in judge.requests)


@pytest.mark.parametrize("name", [DEEPEVAL + "Bias", AUTOEVAL + "Security"])
def test_judge_error_message_is_preserved(judge, name):
    judge.set_responses(HttpResponse(400, "prompt is too long"))
    result = get_single_result(evaluate_with_judge(build_session("One."), name))
    assert "the conversation is too long" in result.reason.splitlines()[0]
    assert len(judge.requests) == 1


@pytest.mark.parametrize(
    ("name", "library"), [(DEEPEVAL + "Bias", "deepeval"), (AUTOEVAL + "Humor", "autoevals")]
)
def test_missing_extra_error_includes_install_command(project, judge, name, library):
    project.write("conftest.py", f"import sys\nsys.modules['{library}'] = None")
    project.write_golden(
        {"scenario_id": "case", "session": build_session("One.").model_dump()}, stack={name: {"min": 1}}
    )
    run = project.run("--agenteval-judge", JUDGE)
    assert run.status == 4
    assert f"pip install 'pytest-agenteval[{library}]'" in run.output


def test_deepeval_metrics_pass_with_warnings_as_errors(project, judge, tmp_path):
    stack = {evaluator.name: True for evaluator in deepeval_catalog.get_evaluators()}
    project.write_golden({"scenario_id": "case", "session": SESSION.model_dump()}, stack=stack)
    # deepeval's SyntaxWarning occurs only on compilation, so the bytecode cache must be empty.
    command = project.build_pytest_command("--agenteval", "--agenteval-judge", JUDGE, "-W", "error")
    env = {"PYTHONWARNINGS": "error", "PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}
    run = project.run_command(command, env=env)
    assert run.status == 0, run.output


def test_invalid_deepeval_environment_variable_is_named_in_error(project, judge):
    code = "from pytest_agenteval.evaluators.third_party.deepeval_bridge import *; load_metrics('It')"
    run = project.run_command([sys.executable, "-c", code], env={"TEMPERATURE": "warm"})
    assert (
        "InputError: It: deepeval cannot be imported, because the environment variable TEMPERATURE"
        in run.output
    )


def test_deepeval_wraps_metric_by_name_or_class(project, judge):
    project.configure("""
        [tool.agenteval.evaluators]
        relevancy = { deepeval = "AnswerRelevancyMetric", threshold = 0.5 }
        tone = { deepeval = "GEval", criteria = "Is it polite?", evaluation_params = ["actual_output"] }
    """)
    override_responses(judge, verdicts=build_verdicts("yes", "no"), score=8)
    by_class = DeepEval(load_metrics("test").AnswerRelevancyMetric)
    results = evaluate_with_judge(build_session("One."), ["relevancy", "tone", by_class])
    assert [(result.dimension, result.value, result.outcome) for result in results] == [
        ("relevancy", 0.5, "passed"),
        ("tone", 0.8, "failed"),
        ("DeepEval.AnswerRelevancy", 0.5, "failed"),
    ]
    override_responses(judge, statements=["Another.", "One more."], verdicts=build_verdicts("yes"), score=11)
    results = evaluate_with_judge(build_session("Two."), ["relevancy", "tone"])
    assert get_outcomes(results) == ["error", "error"]


def test_tool_results_are_used_as_retrieval_context(judge):
    override_responses(judge, verdicts=build_verdicts("yes", "yes"))
    evaluator = DeepEval("Faithfulness")
    session = build_session("One.", calls=[build_tool_call("lookup", "It costs $40.")])
    assert get_single_result(evaluate_with_judge(session, evaluator)).outcome == "passed"
    assert "It costs $40." in judge.requests[0].prompt
    assert (
        get_single_result(evaluate_with_judge(build_session("One."), evaluator)).outcome == "not_applicable"
    )
    assert (
        get_single_result(evaluate_with_judge(Session(turns=[Turn(response="One.")]), evaluator)).outcome
        == "error"
    )


def test_argument_correctness_requires_one_verdict_per_call(judge):
    override_responses(judge, verdicts=build_verdicts("yes", "yes"))
    sessions = [build_session("One.", calls=map(build_tool_call, names)) for names in ("ab", "abc", "")]
    results = [
        get_single_result(evaluate_with_judge(session, DeepEval("ArgumentCorrectness")))
        for session in sessions
    ]
    assert get_outcomes(results) == ["passed", "error", "not_applicable"]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("ContextualPrecision", {"expected_response": "It shipped."}),
        ("TurnContextualPrecision", {"assertions": ["It shipped."]}),
        ("ContextualRecall", {"expected_response": "Dr. Kim sent it. It cost $1.50."}),
        ("TurnContextualRecall", {"assertions": ["Dr. Kim sent it", "It cost $1.50"]}),
    ],
)
def test_contextual_metric_requires_one_verdict_per_item(judge, name, reference):
    session = build_session("One.", calls=[build_tool_call("a", "First."), build_tool_call("b", "Second.")])
    for judge_verdicts, outcome in [
        (build_verdicts("yes"), "error"),
        (build_verdicts("yes", "yes"), "passed"),
    ]:
        override_responses(judge, verdicts=judge_verdicts)
        assert get_single_result(evaluate_with_judge(session, DeepEval(name), **reference)).outcome == outcome


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("TurnContextualPrecision", {"assertions": ["It shipped."]}),
        ("TurnContextualRecall", {"assertions": ["It shipped."]}),
        ("TurnContextualRelevancy", {}),
        ("TurnFaithfulness", {}),
    ],
)
def test_turns_without_context_are_excluded_from_score(judge, name, reference):
    override_responses(
        judge, claims=["No."], verdicts=[{"verdict": "no", "reason": "Because.", "statement": "Junk."}]
    )
    turns_without_context = [Turn(input="Hi", response="Hello", tool_calls=[])] * 4
    session = Session(
        turns=[
            *turns_without_context,
            Turn(input="So?", response="No.", tool_calls=[build_tool_call("a", "Junk.")]),
        ]
    )
    result = get_single_result(
        evaluate_with_judge(session, DeepEval(name, threshold=0.5, include_reason=False), **reference)
    )
    assert (result.outcome, result.value) == ("failed", 0)
    assert len(judge.requests) == (3 if name == "TurnFaithfulness" else 1)


def test_level_and_needs_are_equal_by_name_and_by_class():
    metrics = load_metrics("test")
    for name, metric_class in vars(metrics).items():
        is_audio = "Voice" in str(getattr(metric_class, "__mro__", "")) or name.startswith(
            ("Audio", "Transcription")
        )
        if name.endswith(("Metric", "GEval")) and not name.startswith("Base") and not is_audio:
            by_name, by_class = DeepEval(name), DeepEval(metric_class)
            assert (by_name.level, by_name.needs) == (by_class.level, by_class.needs), name


@pytest.mark.parametrize(
    ("create_evaluator", "message"),
    [
        (lambda: DeepEval("AnswerRelevanceMetric"), "Did you mean 'AnswerRelevancyMetric'"),
        (lambda: DeepEval("AnswerRelevancy", treshold=1), "unknown key 'treshold'. Did you mean 'threshold'"),
        (lambda: DeepEval("AnswerRelevancy", model="gpt-4o"), "remove `model`"),
        (lambda: DeepEval("Misuse"), "rejected the metric's arguments.*domain"),
        (lambda: DeepEval("ToolCorrectness"), "needs `expected_tools`"),
        (lambda: DeepEval("ContextualRecall"), "needs `expected_response`"),
        (lambda: DeepEval("ImageCoherence"), "not a metric of text turns"),
        (lambda: DeepEval("MultiTurnMCPUse"), "not a metric of text turns"),
        (lambda: DeepEval("JevEval"), "hosted model"),
        (lambda: DeepEval(object()), "not an instance"),
    ],
)
def test_unsupported_metric_is_rejected_before_judge_requests(judge, create_evaluator, message):
    with pytest.raises(InputError, match=message):
        evaluate_with_judge(SESSION, create_evaluator())
    assert not judge.requests


def create_custom_metric(score, is_successful):
    def initialize(self, threshold=0.2):
        self.threshold = threshold

    def measure(self, test_case):
        self.score = score
        self.success = score <= self.threshold

    members = {"__init__": initialize, "measure": measure, "a_measure": None, "is_successful": is_successful}
    return type("Leak", (load_metrics("test").BaseMetric,), members)


@pytest.mark.parametrize(("score", "expected_outcome"), [(1.0, "failed"), (0.1, "passed")])
def test_lower_is_better_metric_keeps_its_direction(judge, score, expected_outcome):
    metric_class = create_custom_metric(score, lambda self: self.score <= self.threshold)
    results = evaluate_with_judge(build_session("One."), DeepEval(metric_class, threshold=0.2))
    assert get_outcomes(results) == [expected_outcome]


def test_metric_with_undetectable_direction_is_an_error(judge):
    metric_class = create_custom_metric(1.0, lambda self: self.success)
    (result,) = evaluate_with_judge(build_session("One."), DeepEval(metric_class, threshold=0.2))
    assert (result.outcome, "direction is unknown" in result.reason) == ("error", True)


@pytest.mark.parametrize("name", ["ContextualRelevancy", "TurnContextualRelevancy"])
@pytest.mark.parametrize(("verdict_count", "expected_outcome"), [(1, "error"), (2, "passed")])
def test_contextual_relevancy_needs_verdict_for_each_sentence(judge, name, verdict_count, expected_outcome):
    override_responses(judge, verdicts=[{"statement": "S.", "verdict": "yes", "reason": ""}] * verdict_count)
    call = ToolCall(name="search", result="The pool opens at seven. The moon is made of rock.")
    results = evaluate_with_judge(build_session("At seven.", calls=[call]), DeepEval(name))
    assert get_outcomes(results) == [expected_outcome]
