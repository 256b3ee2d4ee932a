"""Concurrency limits, judge failures and the verdict store, in pytest subprocesses."""

import json
import os
import random
import re
import signal
import subprocess
import time

import pytest

from harness.judge import HttpResponse
from harness.project import build_messages
from pytest_agenteval import evaluate


def write_judged_cases(project, case_count, settings=""):
    project.configure(f'judge = "openai:test"\nverdict_store = "verdicts"\n{settings}')
    project.write_golden(
        *(
            {
                "scenario_id": f"c{index}",
                "session": build_messages(f"q{index}", "a"),
                "expected_response": "a",
            }
            for index in range(case_count)
        )
    )


@pytest.mark.usefixtures("with_and_without_xdist")
@pytest.mark.parametrize("concurrency", [1, 5])
def test_concurrent_requests_respect_limit_and_second_run_uses_store(project, judge, concurrency):
    write_judged_cases(project, 4 * concurrency + 2, f"judge_concurrency = {concurrency}")
    judge.latency = 0.15
    first_run = project.run()
    assert (first_run.status, len(judge.requests)) == (0, 4 * concurrency + 2)
    assert (concurrency + 1) // 2 <= judge.max_in_flight <= concurrency
    second_run = project.run()
    assert (second_run.report["results"], len(judge.requests)) == (
        first_run.report["results"],
        4 * concurrency + 2,
    )


def test_identical_requests_share_one_response(project, judge):
    write_judged_cases(project, 0)
    project.write_golden(
        *(
            {"scenario_id": f"c{index}", "session": build_messages("q", "a"), "expected_response": "a"}
            for index in range(8)
        )
    )
    judge.latency = 0.1
    assert (project.run().status, len(judge.requests)) == (0, 1)


@pytest.mark.usefixtures("with_and_without_xdist")
def test_run_with_throttling_and_server_errors_scores_every_case(project, judge):
    write_judged_cases(project, 40)
    random_generator = random.Random(1)

    def respond(request):
        if judge.in_flight > 4:
            return HttpResponse(429)
        if random_generator.random() < 0.3:
            return HttpResponse(500)
        return request.build_response()

    judge.latency = 0.03
    judge.script = respond
    run = project.run()
    assert (run.status, run.get_gate("Builtin.Correctness")["passed"]) == (0, 40)


@pytest.mark.usefixtures("with_and_without_xdist")
def test_invalid_api_key_stops_run(project, judge):
    write_judged_cases(project, 300)
    judge.set_responses(HttpResponse(401, "Bad key"))
    run = project.run()
    assert run.status != 0
    assert run.report["status"] == "incomplete"
    assert len(judge.requests) <= 16
    assert "Check OPENAI_API_KEY" in run.output


def test_unreachable_judge_stops_run(project):
    write_judged_cases(project, 300)
    run = project.run()
    assert (run.status, run.report["status"], len(run.report["results"])) == (1, "incomplete", 1)
    assert "is unavailable: cannot reach 127.0.0.1:9" in run.output


def test_truncated_store_entry_fails_replay_and_is_replaced_in_live_run(project, judge):
    write_judged_cases(project, 3)
    project.run()
    entry = next((project.directory / "verdicts").iterdir())
    entry.write_bytes(entry.read_bytes()[:60])
    replay_run = project.run("--agenteval-verdicts=replay")
    assert sorted(replay_run.get_outcomes().values()) == [["error"], ["passed"], ["passed"]]
    assert f"{entry.name} in verdicts is damaged" in replay_run.output
    live_run = project.run()
    assert (live_run.status, len(judge.requests)) == (0, 4)
    assert f"Warning: the stored verdict {entry.name}" in live_run.output
    assert project.run("--agenteval-verdicts=replay").status == 0


@pytest.mark.usefixtures("with_and_without_xdist")
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_is_incomplete_and_its_responses_are_reused(project, judge, stop_signal):
    write_judged_cases(project, 30, "judge_concurrency = 2")
    assert project.run("-k", "c29", "--agenteval-update-baseline").status == 0
    baseline = (project.directory / "agenteval-baseline.json").read_bytes()
    judge.latency = 0.1
    store_directory = project.directory / "verdicts"
    options = ["--agenteval-json=report.json", "--agenteval-update-baseline"]
    process = subprocess.Popen(
        project.build_pytest_command("--agenteval", *options),
        env=project.build_environment(),
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    while len(list(store_directory.glob("*.json"))) < 6 and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, stop_signal)
    assert process.wait(60) != 0
    assert '"status": "incomplete"' in (project.directory / "report.json").read_text()
    assert (project.directory / "agenteval-baseline.json").read_bytes() == baseline
    judge.latency = 0
    stored_count = len(list(store_directory.glob("*.json")))
    (usage,) = project.run().report["spend"]
    assert (usage["reused"], usage["requests"]) == (stored_count, 30 - stored_count)


def test_report_write_error_fails_run(project, judge):
    write_judged_cases(project, 1)
    run = project.run_pytest("--agenteval", "--agenteval-json=/dev/full")
    assert run.status == 1
    assert "a report was not written" in run.output


def test_regression_report_names_changed_response_model(project, judge):
    def set_model_and_label(model, label):
        content = json.dumps({"reason": "Because.", "score": label})
        judge.set_responses(
            HttpResponse(200, {"model": model, "choices": [{"message": {"content": content}}]})
        )

    write_judged_cases(project, 20, 'stack = { "Builtin.Correctness" = { pass_rate = "baseline" } }')
    set_model_and_label("test-2026", "Correct")
    project.run()  # The recording must get the model from the verdict store.
    assert project.run("--agenteval-update-baseline").status == 0
    assert '"response model": "test-2026"' in (project.directory / "agenteval-baseline.json").read_text()
    set_model_and_label("test-2027", "Correct")
    assert project.run("--agenteval-verdicts=refresh").status == 0
    set_model_and_label("test-2027", "Incorrect")
    run = project.run("--agenteval-verdicts=refresh")
    assert (run.status, "changed from test-2026 to test-2027" in run.output) == (1, True)


def test_session_above_token_limit_sends_no_request(project, judge):
    messages = build_messages(*["Where is my order? It should have arrived on Monday."] * 200)
    stack = ["Builtin.Helpfulness", "Check.PII"]
    project.configure('judge = "openai:test"\njudge_session_tokens = 100_000')
    results = evaluate(messages, stack)
    (error,) = (result for result in results if result.outcome != "passed")
    assert (error.outcome, len(results), judge.requests) == ("error", 101, [])
    estimate = int(re.search(r"about ([\d,]+) tokens", error.reason)[1].replace(",", ""))
    project.configure(f'judge = "openai:test"\njudge_session_tokens = {estimate}')
    assert {result.outcome for result in evaluate(messages, stack)} == {"passed"}
    assert sum(len(request.text) for request in judge.requests) / 4 == pytest.approx(estimate, rel=0.05)
