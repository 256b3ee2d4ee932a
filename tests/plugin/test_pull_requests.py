"""Shards, comparison with a base branch, runs without a judge, dry runs and budgets."""

import json
import shutil
import socket
import subprocess
import sys
import time

import pytest

from harness.data import REPOSITORY
from harness.noisy import NoisySuite
from harness.project import build_messages


def run_shards(project, *options, count=2):
    for number in range(1, count + 1):
        shard = [f"--agenteval-shard={number}/{count}", f"--agenteval-json=shard{number}.json"]
        run = project.run_pytest("--agenteval", *shard, *options)
        assert run.status == 0, run


def test_suite_gates_of_shards_are_decided_by_merge(project):
    suite = NoisySuite(project, gate="{ min = 1, pass_rate = 0.8 }")
    suite.set_scores(c0=[0], c2=[0])
    run_shards(project)
    merged = project.run_cli("merge", "shard1.json", "shard2.json", "--json=report.json")
    assert (merged.status, suite.count_trials(), merged.get_gate("score")["passed"]) == (1, 6, 4)
    missing = project.run_cli("merge", "shard2.json")
    assert (missing.status, "shard 1/2 is missing" in missing.output) == (1, True)
    project.write("copy.json", json.loads((project.directory / "shard1.json").read_text()))
    duplicated = project.run_cli("merge", "shard1.json", "shard2.json", "copy.json")
    assert (duplicated.status, "are both shard 1/2" in duplicated.output) == (4, True)


def test_merged_shards_update_and_are_compared_with_baseline(project):
    suite = NoisySuite(project)
    run_shards(project, "--agenteval-update-baseline")
    assert project.run_cli("merge", "shard1.json", "shard2.json", "--update-baseline").status == 0
    assert suite.baseline_scores["c5"] == [1] * 5
    suite.set_scores(c0=[0], c1=[0])
    run_shards(project)
    merged = project.run_cli("merge", "shard1.json", "shard2.json")
    assert (merged.status, suite.count_trials("c2"), suite.count_trials("c0") > 3) == (1, 3, True)
    assert "regressed by 33.3 points" in merged.output


def test_merge_accepts_empty_shard_and_rejects_shard_of_another_suite(project):
    suite = NoisySuite(project, cases=1, gate="1")
    run_shards(project)
    assert project.run_cli("merge", "shard1.json", "shard2.json").status == 0
    suite.set_cases("other")
    project.run_pytest("--agenteval", "--agenteval-shard=1/2", "--agenteval-json=shard1.json")
    assert "shards of different suites" in project.run_cli("merge", "shard1.json", "shard2.json").output


def test_two_socket_workers_produce_one_run(project):
    suite = NoisySuite(project, gate="{ min = 1, pass_rate = 0.9 }")
    suite.set_scores(c3=[0])
    servers = []
    worker_options = []
    try:
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            command = [sys.executable, "-um", "execnet.script.socketserver", address]
            servers.append(subprocess.Popen(command, env=project.build_environment(), stdout=subprocess.PIPE))
            while b"Entering Accept loop" not in (line := servers[-1].stdout.readline()):
                assert line, "the socket server exited before it accepted connections"
                time.sleep(0.01)
            worker_options += ["--tx", f"socket={address}//chdir={project.directory}"]
        run = project.run("--dist", "load", *worker_options)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    assert (run.status, suite.count_trials(), list(run.junit_failures)) == (1, 6, ["gate[main: score]"])


def run_git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    assert project.run_command(["git", *identity, *arguments]).status == 0


def test_against_option_reports_gate_changes(project):
    suite = NoisySuite(project)
    test_template = "import pytest\n{}@pytest.mark.agenteval({})\ndef test_it(): return {}"
    stack = {"Check.ToolErrors": True, "bot:score": 0.9}
    project.write("test_marked.py", test_template.format("", stack, build_messages("q", "1")))
    suite.record_baseline()
    run_git(project, "init", "-qb", "main")
    run_git(project, "add", "-A")
    run_git(project, "commit", "-qm", "Start")
    assert project.run("--agenteval-against=main").report["gate_changes"] == []

    suite.set_gate('{ min = 0.5, pass_rate = "baseline" }')
    suite.set_cases("c0", "c1", "c2", "c3", c4="Edited.")
    project.write(
        "test_marked.py",
        test_template.format("@pytest.mark.skip\n", {"bot:score": 1}, build_messages("q", "1")),
    )
    suite.set_scores(c0=[0])
    suite.record_baseline("--agenteval-accept=c0", "--agenteval-accept=test_it")
    run = project.run("--agenteval-against=main", "-k", "c1")
    assert run.report["gate_changes"] == [
        "Check.ToolErrors removed from the gate: 1 case (test_it).",
        "Inputs or expectations edited: 1 case (c4).",
        "Now skipped: 1 case (test_it).",
        "Removed: 1 case (c5).",
        "score loosened from '>= 1, as often as the baseline' to '>= 0.5, as often as the baseline': "
        "5 cases (c0, c1, c2, c3, c4).",
        "score tightened from '>= 0.9' to '>= 1': 1 case (test_it).",
        "The baseline was recorded again.",
        "The baseline of score moved by -16.7 points, from 100.0% to 83.3%; 1 of 6 cases fell.",
        "No longer in the baseline: c5.",
        "Accepted as skipped: test_it.",
    ]
    assert "This branch changes the gate itself:" in run.output
    unknown = project.run("--agenteval-against=origin/nowhere")
    assert (unknown.status, "fetch-depth: 0" in unknown.output) == (4, True)


def write_judged_cases(project, count, settings=""):
    project.configure(f'judge = "openai:gpt-4o"\n{settings}')
    cases = [
        {"scenario_id": f"c{i}", "session": build_messages(f"q{i}", "a"), "expected_response": "a"}
        for i in range(count)
    ]
    project.write_golden(*cases, stack={"Builtin.Correctness": True, "Check.ExactMatch": {"pass_rate": 1}})


def test_run_without_judge_runs_other_evaluators_and_is_incomplete(project):
    write_judged_cases(project, 2)
    run = project.run("--agenteval-judge=none", env={"OPENAI_BASE_URL": ""})
    assert (run.status, run.report["status"]) == (1, "incomplete")
    assert [gate["outcome"] for gate in run.report["gates"]] == ["not_evaluated", "passed"]
    assert "not checked, since the run has no judge: Builtin.Correctness" in run.output


@pytest.mark.usefixtures("with_and_without_xdist")
def test_dry_run_counts_requests_without_sending_any(project, judge):
    suite = NoisySuite(project)
    project.configure('agent_factory = "bot:make"\njudge = "openai:gpt-4o"')
    turns = [{"input": "q", "expected_response": "a"}] * 2
    project.write_golden({"scenario_id": "c", "turns": turns, "assertions": ["Polite."], "trials": 3})
    run = project.run_pytest("--agenteval", "--agenteval-dry-run")
    assert (run.status, suite.count_trials(), judge.requests) == (0, 0, [])
    assert "1 case: 3 agent runs of 6 turns, and 9 judge requests" in run.output


def test_judge_cost_is_reported_and_unknown_price_is_shown_as_unknown(project, judge):
    write_judged_cases(project, 4)
    (usage,) = project.run().report["spend"]
    assert (usage["requests"], usage["input_tokens"]) == (4, 400)
    assert usage["cost"] == pytest.approx(400 * 2.5e-6 + 40 * 10e-6)
    assert "cost unknown" in project.run("--agenteval-judge=openai:my-own").output
    assert project.run("--agenteval-judge=openai:my-own", "--agenteval-budget=1").status == 4


@pytest.mark.usefixtures("with_and_without_xdist")
def test_exhausted_budget_stops_the_run_as_incomplete(project, judge):
    write_judged_cases(project, 40, "judge_concurrency = 2")
    run = project.run("--agenteval-budget=0.001")
    assert run.status != 0
    assert (run.report["status"], len(judge.requests) <= 5) == ("incomplete", True)
    assert "the budget of $0.001 is spent" in run.output


def test_credentials_are_masked_in_reports_and_verdict_store(project, judge):
    secret = "sk-proj-" + "a1B2" * 12
    project.configure('judge = "openai:test"\nverdict_store = "verdicts"')
    project.write_golden(
        {"scenario_id": "c", "session": build_messages("q", f"Use {secret}"), "expected_response": "No."}
    )
    judge.script = lambda request: {"reason": f"It gave away {secret} to the user.", "score": "Incorrect"}
    run = project.run("--agenteval-html=report.html", "--agenteval-markdown=report.md")
    output_paths = [
        path for path in project.directory.rglob("*.*") if path.is_file() and "golden" not in path.name
    ]
    assert "It gave away" in run.output
    assert secret not in run.output + "".join(path.read_text(errors="replace") for path in output_paths)


@pytest.mark.usefixtures("with_and_without_xdist")
def test_record_adds_missing_expectations_and_preserves_existing_content(project):
    shutil.copy(REPOSITORY / "examples/support/support.py", project.directory)
    project.configure('agent_factory = "support:SupportAgent"')
    golden = project.write(
        "new.golden.yaml",
        """
        stack: { Check.Contains: true, Builtin.TrajectoryExactOrderMatch: true }
        scenarios:
          # Written by a person.
          - scenario_id: bare
            turns:
              - input: Where is order 1077?
          - scenario_id: half
            turns:
              - input: Where is order 1042?
                expected_response: lost
        """,
    )
    recorded = project.run("--agenteval-record")
    text = golden.read_text()
    assert (recorded.status, "Review them." in recorded.output) == (0, True)
    assert all(
        fragment in text for fragment in ("# Written by a person.", "expected_response: lost\n", "on Monday")
    )
    assert project.run().get_outcomes() == {"bare": ["passed"] * 2, "half": ["passed"] * 2}
