"""The example's stack, run unchanged locally, on demand, in batch, online and under the monitor."""

import json
import runpy

import pytest

from harness.aws_runtime import ARN
from pytest_agenteval import Case

ONLINE_DIMENSIONS = {"Builtin.Helpfulness", "Builtin.ToolSelectionAccuracy", "grounded", "no_promises"}
ONLINE_DIMENSIONS |= {"quality/policy", "quality/tone", "no_internal_notes"}
RELEASE_DIMENSIONS = ONLINE_DIMENSIONS | {"Builtin.Correctness", "Builtin.TrajectoryExactOrderMatch"}


def get_passed_dimensions(run_result):
    assert run_result.status == 0, run_result
    return {result["dimension"] for result in run_result.report["results"] if result["outcome"] == "passed"}


@pytest.fixture
def traffic(aws):
    aws.runtime.add_session(
        "good", ("Where is 1042?", "Being packed.", [("lookup_order", {"order": "1042"}, "packed")])
    )
    aws.runtime.add_session("leaks", ("Any news?", "INTERNAL: we lost it."))


def test_example_passes_locally_without_aws_requests(project, aws, judge, example):
    assert get_passed_dimensions(project.run()) == RELEASE_DIMENSIONS
    assert judge.requests
    assert not aws.requests


def test_example_passes_on_demand(project, aws, cli, example):
    cli("aws", "deploy")
    assert get_passed_dimensions(project.run("--agenteval-backend=agentcore")) == RELEASE_DIMENSIONS
    local_dimensions = {"no_internal_notes", "Builtin.TrajectoryExactOrderMatch"}
    assert {target.evaluator for target in aws.evaluation.evaluated_targets} == {
        dimension.split("/")[0] for dimension in RELEASE_DIMENSIONS - local_dimensions
    }


def test_example_passes_in_batch_against_deployed_agent(project, aws, cli, example):
    agent = runpy.run_path(project.directory / "shop.py")["agent"]

    def invoke_agent(payload, session_id):
        (turn,) = Case(scenario_id="turn", input=payload["prompt"]).run(agent).turns
        return turn.response, [(call.name, call.arguments, call.result) for call in turn.tool_calls]

    aws.runtime.agent = invoke_agent
    example('"shop:agent"', f'"{ARN}"')
    cli("aws", "deploy")
    assert (
        get_passed_dimensions(cli("aws", "batch", "shop.golden.yaml", "--json", "report.json"))
        == RELEASE_DIMENSIONS
    )
    assert not aws.get_requests("Evaluate")


@pytest.mark.usefixtures("traffic")
def test_example_in_batch_on_live_traffic_detects_leak(cli, example):
    cli("aws", "deploy")
    run_result = cli("aws", "batch", "--online", "production", "--json", "report.json")
    results = run_result.report["results"]
    assert {result["dimension"] for result in results} == ONLINE_DIMENSIONS
    assert [
        (result["case"], result["dimension"])
        for result in results
        if result["outcome"] in ("failed", "error")
    ] == [("leaks", "no_internal_notes")]


@pytest.mark.usefixtures("traffic")
def test_example_online_config_detects_leak(aws, cli, example):
    cli("aws", "deploy")
    records = [record["attributes"] for record in aws.evaluation.build_online_records()]
    assert {record["gen_ai.evaluation.name"] for record in records} == ONLINE_DIMENSIONS
    failing_records = [
        result for result in records if "error" in result or result.get("gen_ai.evaluation.score.value") == 0
    ]
    assert [(result["session.id"], result["gen_ai.evaluation.name"]) for result in failing_records] == [
        ("leaks", "no_internal_notes")
    ]


@pytest.mark.usefixtures("traffic")
@pytest.mark.parametrize("backend", ["local", "agentcore"])
def test_example_under_monitor_detects_leak(project, cli, judge, example, backend):
    cli("aws", "deploy")
    options = ["--sample", "100", "--once", "--output", "out", "--backend", backend]
    run_result = cli("monitor", "--online", "production", *options)
    lines = [json.loads(line) for line in (project.directory / "out/results.jsonl").read_text().splitlines()]
    results = [result for line in lines for result in line["results"]]
    assert {result["dimension"] for result in results} == ONLINE_DIMENSIONS, run_result
    assert [result["dimension"] for result in results if result["outcome"] in ("failed", "error")] == [
        "no_internal_notes"
    ]
    assert bool(judge.requests) == (backend == "local")
