"""A stack has the same gates on both back ends, and dry runs and runs without a judge do not call AWS."""

import pytest

from harness.aws_runtime import ARN, CONTENT_LOG_GROUP, SPAN_LOG_GROUP
from harness.project import build_messages
from harness.traffic import build_turn_spans
from pytest_agenteval import InputError, Session, ToolCall, Turn, evaluate, evaluator
from pytest_agenteval.config import load_config
from pytest_agenteval.engine.project import Project

GOAL_ACCURACY = "ThirdParty.DeepEval.GoalAccuracy"
TOOL_USE = "ThirdParty.DeepEval.ToolUse"
RESEARCH_DIMENSIONS = {
    f"{GOAL_ACCURACY}/goal",
    f"{GOAL_ACCURACY}/plan",
    "ThirdParty.DeepEval.KnowledgeRetention",
}
SPAN_SOURCE_SETTINGS = (
    f'log_groups = ["{SPAN_LOG_GROUP}", "{CONTENT_LOG_GROUP}"]\nservice_name = "support.DEFAULT"'
)
SESSION = Session(turns=[Turn(input="Look it up.", response="Found.", tool_calls=[ToolCall(name="search")])])
ACCOUNT_EVALUATOR_SETTINGS = """
backend = "agentcore"
[tool.agenteval.stack]
"Builtin.Helpfulness" = true
"Check.PII" = true
"tone" = { labels = ["Polite"] }
"quality/policy" = true
"team" = 3
[tool.agenteval.evaluators.team]
base = "other-AbCdE12345"
"""


@pytest.fixture(autouse=True)
def _on_agentcore(configure, aws):
    configure('backend = "agentcore"')


def get_passed_dimensions(run_result):
    assert run_result.status == 0, run_result
    return {result["dimension"] for result in run_result.report["results"] if result["outcome"] == "passed"}


@pytest.mark.parametrize("starter", ["research", "customer_support", "domain_content"])
def test_starter_stack_has_same_gates_on_both_backends(project, starter):
    def get_gates(backend):
        stacks = Project(load_config(project.directory).replace(backend=backend)).stacks
        return {
            name: entry.rules[0].requirement
            for name, entry in stacks.resolve(starter, "", "").entries.items()
        }

    assert get_gates("agentcore") == get_gates("local")


@pytest.mark.parametrize(
    ("name", "aws_value", "lower_bound", "outcome"),
    [
        (GOAL_ACCURACY, 1, 1, "passed"),
        (GOAL_ACCURACY, 0.875, 0.75, "passed"),
        (GOAL_ACCURACY, 0.75, 0.5, "failed"),  # The mean of goal 0.5 and plan 1.
        (GOAL_ACCURACY, 0.25, 0, "failed"),
        (GOAL_ACCURACY, -1, None, "error"),
        (TOOL_USE, 0.75, 0.75, "passed"),
        (TOOL_USE, 0.5, 0.5, "failed"),
    ],
)
def test_aggregated_parts_score_their_lower_bound(aws, name, aws_value, lower_bound, outcome):
    aws.evaluation.script = lambda target: [{"value": aws_value, "label": str(aws_value)}]
    assert [(result.value, result.outcome) for result in evaluate(SESSION, name)] == [
        (lower_bound, outcome)
    ] * 2
    assert len(aws.get_requests("Evaluate")) == 1


def test_max_gate_on_aggregated_part_is_rejected():
    with pytest.raises(InputError, match="`max` cannot be checked"):
        evaluate(SESSION, {f"{GOAL_ACCURACY}/plan": {"max": 0.5}})


def test_account_evaluator_derived_from_aggregate_has_its_parts(aws):
    model = {"bedrockEvaluatorModelConfig": {"modelId": "some.model"}}
    aws.control.add("goals", "SESSION", {"derived": {"baseEvaluatorId": GOAL_ACCURACY, "modelConfig": model}})
    results = evaluate(SESSION, ["goals"])
    assert {result.dimension: result.outcome for result in results} == {
        "goals/goal": "passed",
        "goals/plan": "passed",
    }


def test_research_stack_passes_on_demand_and_in_batch(project, aws, cli, configure):
    configure('stack = "research"', aws=SPAN_SOURCE_SETTINGS)
    aws.runtime.add_session("s1", ("Look it up.", "Found.", [("search", {}, "it")]))
    cli("aws", "pull")
    project.write_golden(
        {"scenario_id": "a", "session": "sessions/s1.json", "expected_trajectory": ["search"]}
    )
    all_dimensions = RESEARCH_DIMENSIONS | {"Builtin.TrajectoryAnyOrderMatch"}
    assert (
        get_passed_dimensions(cli("aws", "batch", "cases.golden.json", "--json", "report.json"))
        == all_dimensions
    )
    assert get_passed_dimensions(project.run("--agenteval-backend=agentcore")) == all_dimensions


def test_research_stack_deploys_online_without_reference_evaluator(aws, cli, configure):
    role_arn = "arn:aws:iam::123456789012:role/r"
    online = f'[tool.agenteval.online.live]\n{SPAN_SOURCE_SETTINGS}\nrole_arn = "{role_arn}"\nstack = '
    disable_setting = '"Builtin.TrajectoryAnyOrderMatch" = false'
    configure(f'{online}"research"')
    assert disable_setting in cli("aws", "deploy").output
    configure(f'{online}{{ extends = "research", {disable_setting} }}')
    assert cli("aws", "deploy").status == 0
    deployed = {entry["evaluatorId"] for entry in aws.control.find("live")["evaluators"]}
    assert deployed == {name.split("/")[0] for name in RESEARCH_DIMENSIONS}


def test_run_without_judge_sends_no_request(project, aws, configure):
    configure(ACCOUNT_EVALUATOR_SETTINGS)
    project.write_golden(
        {"scenario_id": "a", "session": build_messages("Hi", "Hello"), "assertions": ["Greets."]}
    )
    run_result = project.run("--agenteval-judge=none")
    assert run_result.report["status"] == "incomplete", run_result
    assert run_result.get_outcomes("Check.PII") == {"a": ["passed"]}
    assert "no judge: Builtin.Helpfulness, quality/policy, team, tone" in run_result.output
    assert not aws.requests


def test_local_model_is_not_withheld_without_judge(project):
    stacks = Project(load_config(project.directory).replace(judge="none")).stacks
    (entry,) = stacks.resolve("Local.Faithfulness", "", "").entries.values()
    assert not entry.rules[0].withheld


def test_deployed_instructions_include_omitted_response_placeholder(aws, cli, configure):
    configure("""
judge = "bedrock:some.model"
[tool.agenteval.evaluators.polite]
level = "TRACE"
instructions = "Is the agent polite, given {context}?"
scale = [{ value = 1, label = "Yes" }, { value = 0, label = "No" }]
""")
    assert cli("aws", "deploy").status == 0
    assert "{assistant_turn}" in aws.control.find("polite")["evaluatorConfig"]["llmAsAJudge"]["instructions"]


def test_dry_run_sends_no_request(project, aws, configure):
    configure(f'agent = "{ARN}"{ACCOUNT_EVALUATOR_SETTINGS}')
    project.write_golden({"scenario_id": "a", "input": "Hi"})
    run_result = project.run_pytest("--agenteval", "--agenteval-dry-run")
    assert "1 agent run of 1 turn, and 4 judge requests" in run_result.output, run_result
    assert not aws.requests


def test_lambda_handler_reports_agent_exception_as_error():
    spans = build_turn_spans("s", reply="")
    spans[-1]["status"] = {"code": "ERROR", "message": "boom"}
    event = {"evaluationLevel": "SESSION", "evaluationInput": {"sessionSpans": spans}}
    assert evaluator(lambda session: True)(event, None)["errorMessage"] == "the agent raised: boom"


def test_local_run_imports_only_hookimpls_of_agentcore_and_spans(project):
    project.configure('agent = "agent:agent"\nstack = "Check.PII"')
    project.write("agent.py", "def agent(text): return text")
    project.write("conftest.py", "import sys\ndef pytest_unconfigure(): print(*sys.modules)")
    project.write_golden({"scenario_id": "a", "input": "Hi"})
    run_result = project.run(preload=False)
    packages = ("pytest_agenteval.agentcore.", "pytest_agenteval.formats.spans.")
    loaded = {name for name in run_result.output.split() if name.startswith(packages)}
    assert run_result.status == 0
    assert loaded == {f"{package}hookimpls" for package in packages}
