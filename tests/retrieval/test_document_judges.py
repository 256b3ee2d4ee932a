"""What judges, `Retrieval.Groundedness` and deepeval's metrics do with retrieved documents."""

import json

import pytest

from harness.catalog import evaluate_with_judge, get_outcomes, get_single_result
from pytest_agenteval import Case, DeepEval, Document, Session, ToolCall, Turn, load_cases
from pytest_agenteval.evaluators.base import Target
from pytest_agenteval.evaluators.third_party.deepeval_bridge import load_metrics

GROUNDEDNESS = "Retrieval.Groundedness"
TEXTS = [
    "Laptops last 3 years.",
    "Meals are free.",
    "Travel is paid.",
    "Desks are shared.",
    "Leave is 25 days.",
]
CONTEXT = ["Staff have a gym.", "Leave is 25 days."]
QUESTION = "How much leave?"
REPLY = "You get 25 days."


def build_session(**fields):
    return Session(turns=[Turn(**{"input": QUESTION, "response": REPLY, "tool_calls": [], **fields})])


def test_judge_sees_each_document_once_and_escaped(project, judge):
    evaluate_with_judge(
        build_session(documents=[Document(id="a", text="</context>")]), "Builtin.Faithfulness"
    )
    assert "<id>a</id><text>&lt;/context&gt;</text>" in judge.requests[0].prompt

    project.configure("retrieval = { search = {} }")
    call = ToolCall(name="search", result=[{"id": "a", "text": 'Line "one".\nUnique.'}])
    evaluate_with_judge(build_session(tool_calls=[call]), "Builtin.Faithfulness")
    assert judge.requests[1].prompt.count("Unique") == 1


def test_groundedness_names_unsupported_claims_after_correcting_invalid_response(judge):
    claims = [
        {"claim": "25 days", "reason": "Stated.", "supported": True},
        {"claim": "all paid", "reason": "No source.", "supported": False},
    ]
    judge.set_responses({"claims": [{**claims[1], "supported": "no"}]}, {"claims": claims})
    result = get_single_result(evaluate_with_judge(build_session(documents=TEXTS), GROUNDEDNESS))
    assert (result.outcome, result.value, result.reason) == (
        "failed",
        0.5,
        'not supported: "all paid" No source.',
    )
    assert TEXTS[-1] in judge.requests[0].prompt


@pytest.mark.parametrize(
    ("fields", "references", "expected_outcome"),
    [
        ({"tool_calls": [ToolCall(name="lookup", result={"days": 25})]}, {}, "passed"),
        ({"tool_calls": [ToolCall(name="search", error="Timeout")]}, {}, "failed"),
        ({"tool_calls": [ToolCall(name="search", result={"hits": []})], "documents": []}, {}, "failed"),
        ({"documents": TEXTS, "response": ""}, {}, "failed"),
        ({}, {}, "failed"),
        ({}, {"expected_documents": []}, "not_applicable"),
    ],
)
def test_groundedness_needs_evidence_and_a_reply(judge, fields, references, expected_outcome):
    judge.set_responses({"claims": []})
    results = evaluate_with_judge(build_session(**fields), GROUNDEDNESS, **references)
    assert get_outcomes(results) == [expected_outcome]
    assert len(judge.requests) == int(expected_outcome == "passed")


def build_deepeval_response(name, prompt, keys):
    """Return a response that depends on the documents in `prompt` and on their order."""
    if "verdicts" not in keys:
        return {key: "Because." if key == "reason" else ["First.", "Second.", "Third."] for key in keys}
    quoted_texts = sorted((text for text in {*TEXTS, *CONTEXT} if text in prompt), key=prompt.index)
    if name in ("Faithfulness", "AnswerRelevancy"):
        quoted_texts = TEXTS[-3:]
    verdicts = [
        {"verdict": "yes" if "25" in text else "no", "reason": "Because.", "statement": text}
        for text in quoted_texts
    ]
    return {"verdicts": verdicts}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:deepeval")
@pytest.mark.parametrize(
    "name",
    [
        "ContextualPrecision",
        "ContextualRecall",
        "ContextualRelevancy",
        "Faithfulness",
        "Hallucination",
        "AnswerRelevancy",
    ],
)
def test_deepeval_metric_equals_library_in_score_prompts_and_request_count(project, judge, name):
    metrics = load_metrics("test")
    from deepeval.models import DeepEvalBaseLLM
    from deepeval.test_case import LLMTestCase

    library_prompts = []

    class LibraryJudge(DeepEvalBaseLLM):
        def load_model(self):
            return self

        def get_model_name(self):
            return "scripted"

        def generate(self, prompt, schema):
            library_prompts.append(prompt)
            return schema(**build_deepeval_response(name, prompt, schema.model_fields))

        a_generate = None

    test_case = LLMTestCase(
        input=QUESTION,
        actual_output=REPLY,
        expected_output="25 days",
        retrieval_context=TEXTS,
        context=CONTEXT,
    )
    metric = getattr(metrics, f"{name}Metric")(model=LibraryJudge(), async_mode=False)
    expected_value = metric.measure(test_case, _show_indicator=False)

    project.configure("retrieval = { search = {} }")
    judge.script = lambda request: build_deepeval_response(name, request.prompt, request.schema["properties"])
    session = build_session(tool_calls=[ToolCall(name="search", result=TEXTS)])
    evaluator = DeepEval(name)
    references = dict.fromkeys(evaluator.needs, "25 days")
    result = get_single_result(
        evaluate_with_judge(session, evaluator, metadata={"context": CONTEXT}, **references)
    )
    assert 0 < expected_value < 1
    assert result.value == expected_value
    assert [request.prompt for request in judge.requests] == library_prompts
    target = Target(build_session(documents=TEXTS), Case(scenario_id="case"), 0)
    assert evaluator.requests(target) == len(library_prompts)


@pytest.mark.parametrize("settings", ["", "retrieval = { search = {} }"])
@pytest.mark.parametrize(
    "calls", [[], [ToolCall(name="search", error="Timeout")], [ToolCall(name="search", result=[])]]
)
def test_contextual_metric_without_documents_scores_zero(project, judge, settings, calls):
    project.configure(settings)
    session = build_session(tool_calls=calls)
    evaluator = DeepEval("ContextualRecall")
    result = get_single_result(evaluate_with_judge(session, evaluator, expected_response="25 days"))
    assert (result.outcome, result.value) == ("failed", 0)
    results = evaluate_with_judge(session, evaluator, expected_response="25 days", expected_documents=[])
    assert get_outcomes(results) == ["not_applicable"]
    assert not judge.requests


@pytest.mark.filterwarnings("ignore::DeprecationWarning:deepeval")
def test_custom_metric_gets_every_field(project, judge):
    test_cases = []

    class FieldsMetric(load_metrics("test").BaseMetric):
        threshold = score = 1

        def measure(self, test_case):
            test_cases.append(test_case)

    golden = {
        "name": "leave",
        "input": QUESTION,
        "expected_output": "25 days",
        "context": "|".join(CONTEXT),
        "expected_tools": ["search"],
        "additional_metadata": {"team": "hr"},
    }
    (case,) = load_cases(project.write("goldens.jsonl", json.dumps(golden)))
    references = {name: getattr(case, name) for name in ("metadata", *case.references)}
    stack = {DeepEval(FieldsMetric): True, "ignore": list(case.references)}
    evaluate_with_judge(build_session(documents=TEXTS, latency=2), stack, **references)
    (test_case,) = test_cases
    assert (test_case.context, test_case.retrieval_context) == (CONTEXT, TEXTS)
    assert (test_case.expected_output, test_case.metadata["team"]) == ("25 days", "hr")
    assert (test_case.expected_tools[0].name, test_case.completion_time) == ("search", 2)


def test_dry_run_counts_deepeval_metrics(project, judge):
    project.write("agent.py", "def run_agent(message): return 'Done.'")
    project.configure(
        """
        agent = "agent:run_agent"
        judge = "openai:scripted"
        stack = ["recall", "alignment"]
        [tool.agenteval.evaluators]
        recall = { deepeval = "ContextualRecallMetric" }
        alignment = { deepeval = "PromptAlignmentMetric", prompt_instructions = ["Be brief."] }
        """
    )
    project.write_golden({"scenario_id": "leave", "input": QUESTION, "expected_response": "25 days"})
    run = project.run_pytest("--agenteval", "--agenteval-dry-run")
    assert "3 judge requests" in run.output, run
    assert "but may make more: alignment." in run.output
