import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.aws_evaluation import build_error_result
from harness.aws_runtime import CONTENT_LOG_GROUP, SPAN_LOG_GROUP
from pytest_agenteval.agentcore import jobs
from pytest_agenteval.agentcore.jobs import WorkItem, split_into_jobs

SPAN_SOURCE_SETTINGS = (
    f'log_groups = ["{SPAN_LOG_GROUP}", "{CONTENT_LOG_GROUP}"]\nservice_name = "support.DEFAULT"'
)
TOOL_CALLS = [("look", {"order": "7"}, "shipped"), ("pay", {"sum": 40}, "BAD")]


@pytest.fixture
def run_batch(aws, cli, configure):
    aws.runtime.add_session("s1", ("longer than AWS takes " * 200, "fine"), ("two", "fine", TOOL_CALLS))
    aws.runtime.add_session("s2", ("one", "fine"))

    def run_batch_command(stack, *options):
        configure(f"stack = {stack}", aws=SPAN_SOURCE_SETTINGS)
        return cli("aws", "batch", "--json", "report.json", *options)

    return run_batch_command


def test_batch_results_map_to_turns_and_tool_calls_with_local_direction(aws, run_batch):
    run_result = run_batch(
        '["Builtin.Helpfulness", "Builtin.ToolParameterAccuracy", "ThirdParty.DeepEval.Toxicity"]'
    )
    assert run_result.report["status"] == "failed", run_result
    assert run_result.get_outcomes("Builtin.Helpfulness") == {"s1": ["passed", "failed"], "s2": ["passed"]}
    assert run_result.get_outcomes("ThirdParty.DeepEval.Toxicity") == run_result.get_outcomes(
        "Builtin.Helpfulness"
    )
    assert run_result.get_outcomes("Builtin.ToolParameterAccuracy") == {
        "s1": ["passed", "failed"],
        "s2": ["not_applicable"],
    }
    assert "COMPLETED, 2 of 2 sessions" in run_result.output
    assert len(aws.get_requests("Evaluate")) == 1  # the probe


def test_update_baseline_creates_baseline_that_a_gate_requires(project, aws, cli, run_batch):
    run_batch('"Builtin.Coherence"')
    cli("aws", "pull")
    project.write_golden({"scenario_id": "second", "session": "sessions/s2.json"})
    stack = '{ "Builtin.Coherence" = { min = 0.75, pass_rate = "baseline" } }'
    golden_file = "cases.golden.json"
    initial_job_count = len(aws.get_requests("StartBatchEvaluation"))
    assert "does not exist" in run_batch(stack, golden_file).output
    assert len(aws.get_requests("StartBatchEvaluation")) == initial_job_count
    baseline_result = run_batch(stack, golden_file, "--update-baseline")
    assert "Wrote agenteval-baseline.json, with 1 case" in baseline_result.output, baseline_result
    assert run_batch(stack, golden_file).report["status"] == "passed"


def test_ground_truth_keeps_turn_index_and_arguments_are_checked_locally(project, aws, cli, run_batch):
    run_batch('"Builtin.Coherence"')
    cli("aws", "pull")
    aws.evaluation.script = lambda target: [{"value": 1}]
    aws.evaluation.evaluated_targets.clear()
    case = {"session": "sessions/s1.json", "assertions": ["It pays."]}
    project.write_golden(
        *(
            {
                "scenario_id": f"pays_{amount}",
                **case,
                "turns": [{}, {"expected_response": f"Paid {amount}."}],
                "expected_trajectory": ["look", {"name": "pay", "arguments": {"sum": amount}}],
            }
            for amount in (40, 4)
        )
    )
    stack = '["Builtin.Correctness", "Builtin.GoalSuccessRate", "Builtin.TrajectoryExactOrderMatch"]'
    run_result = run_batch(stack, "cases.golden.json")
    assert run_result.get_outcomes() == {
        "pays_40": ["passed"] * 3,
        "pays_4": ["passed", "passed", "failed"],
    }, run_result
    with_references = [
        target
        for target in aws.evaluation.evaluated_targets
        if target.evaluator == "Builtin.Correctness" and target.references
    ]
    assert sorted(target.references[0]["expectedResponse"]["text"] for target in with_references) == [
        "Paid 4.",
        "Paid 40.",
    ]
    assert all("two" in target.text for target in with_references)
    (goal,) = (
        target for target in aws.evaluation.evaluated_targets if target.evaluator == "Builtin.GoalSuccessRate"
    )
    assert goal.references[0]["assertions"] == [{"text": "It pays."}]


@pytest.mark.parametrize(
    ("fake_attributes", "expected_message"),
    [
        ({"failed_sessions": {"s2"}}, "1 failed"),
        ({"ignored_sessions": {"s2"}}, "1 ignored"),
        ({"final_job_status": "FAILED"}, "ended as FAILED"),
        ({"final_job_status": "STOPPED"}, "ended as STOPPED"),
    ],
)
def test_unevaluated_session_makes_run_incomplete(aws, run_batch, fake_attributes, expected_message):
    vars(aws.evaluation).update(fake_attributes)
    run_result = run_batch('{ "Builtin.Coherence" = { min = 0, pass_rate = 0.1 } }')
    assert run_result.status == 1
    assert run_result.report["status"] == "incomplete"
    assert expected_message in run_result.output
    assert run_result.get_outcomes()["s2"] == ["error"]


def test_missing_session_missing_result_and_error_result_are_errors(aws, run_batch):
    aws.evaluation.script = lambda target: [build_error_result("Parse")] if "two" in target.text else []
    run_result = run_batch('"Builtin.Coherence"', "--session", "s1", "--session", "absent")
    assert run_result.report["status"] == "incomplete"
    reasons = [result["reason"] for result in run_result.report["results"]]
    for expected_message, reason in zip(
        ["no span was found", "no result", "Parse: it failed"], reasons, strict=True
    ):
        assert expected_message in reason


def test_jobs_beyond_concurrency_limit_are_queued(aws, run_batch, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SESSIONS_PER_JOB", 1)
    for index in range(6):
        aws.runtime.add_session(f"more{index}", ("q", "a"))
    aws.evaluation.jobs["someone-else"] = {"status": "IN_PROGRESS"}
    run_result = run_batch('{ "Builtin.Coherence" = 0 }')
    assert run_result.status == 0, run_result
    assert len(run_result.get_outcomes()) == 8, run_result
    assert len(aws.evaluation.jobs) == 9, run_result


def test_polling_error_stops_running_jobs(aws, run_batch):
    aws.inject_error("GetBatchEvaluation", "AccessDenied")
    run_result = run_batch('"Builtin.Coherence"')
    assert run_result.status == 1
    assert "Allow bedrock-agentcore:GetBatchEvaluation" in run_result.output
    assert [job["status"] for job in aws.evaluation.jobs.values()] == ["STOPPED"]


def test_invalid_input_sends_no_request(project, aws, run_batch, cli, configure):
    project.write_golden({"scenario_id": "live", "input": "hi"})
    project.write_golden(
        {"scenario_id": "local", "session": {"turns": [{"input": "q", "response": "a"}]}}, name="own"
    )
    for arguments, expected_message in [
        (['"Builtin.Correctness"'], "needs `expected_response`"),
        (['"Builtin.Coherence"', "cases.golden.json"], "set `agent` to a runtime's ARN"),
        (['"Builtin.Coherence"', "own.golden.json"], "its session has no id"),
        (['"Builtin.Coherence"\nbudget = 1'], "`budget` cannot be"),
        (['{ "Builtin.Coherence" = { pass_rate = "baseline" } }'], "baseline"),
    ]:
        run_result = run_batch(*arguments)
        assert run_result.status == 4, run_result
        assert expected_message in run_result.output, run_result
    assert not aws.requests


def test_split_into_jobs_respects_session_and_evaluator_limits():
    planned_jobs = split_into_jobs(
        WorkItem(f"e{evaluator_id}", f"s{session_index}", "{}")
        for evaluator_id in range(11)
        for session_index in range(1001)
    )
    assert sorted(
        (len(job.ground_truth_by_session), len(job.evaluator_ids)) for job in planned_jobs
    ) == sorted((sessions, evaluators) for sessions in (500, 500, 1) for evaluators in (10, 1))


@given(
    st.sets(st.builds(WorkItem, *(st.sampled_from(choices) for choices in ("abcdefghijklm", "stu", "12"))))
)
def test_split_into_jobs_includes_each_work_item_exactly_once(work_items):
    planned_items = [
        WorkItem(evaluator_id, *pair)
        for job in split_into_jobs(work_items)
        for evaluator_id in job.evaluator_ids
        for pair in job.ground_truth_by_session.items()
    ]
    assert sorted(planned_items) == sorted(work_items), json.dumps(planned_items)
