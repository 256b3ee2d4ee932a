"""Rules that the engine applies around the evaluators: tool names, empty replies and evidence."""

import json

import pytest

from harness.catalog import build_session, build_tool_call, evaluate_with_judge, get_single_result
from pytest_agenteval import evaluate

EXACT = "Builtin.TrajectoryExactOrderMatch"
AGENT = """
    import os
    from pytest_agenteval import Turn

    def agent(message):
        return Turn(response=os.environ.get("REPLY", message), tool_calls=[])
    """


def build_recording(*called_names, offered_names=()):
    calls = [build_tool_call(name) for name in called_names]
    session = build_session("Done.", calls=calls, tools=[{"name": name} for name in offered_names])
    return session.model_dump()


@pytest.mark.usefixtures("with_and_without_xdist")
def test_tool_name_must_exist_in_some_case(project):
    project.configure(
        f"""
        evaluators.declared = {{ base = "Check.ForbiddenTools", known_tools = ["wipe"] }}
        evaluators.stale = {{ base = "{EXACT}", tools = ["issue_refund"] }}
        evaluators.partly_stale = {{ base = "{EXACT}", tools = ["issue_refund", "search"] }}
        evaluators.called_elsewhere = {{ base = "Check.ToolErrors", tools = ["cancel"] }}
        """
    )
    guest = {"session": build_recording(offered_names=["search"])}
    unknown = {"session": build_recording(), "expected_trajectory": []}
    admin_session = build_recording("cancel", offered_names=["close_account"])
    project.write_golden(
        {"scenario_id": "admin", "session": admin_session, "expected_trajectory": ["cancel"]},
        {"scenario_id": "guest", **guest, "forbidden_tools": ["close_account"]},
        {"scenario_id": "renamed", **guest, "forbidden_tools": ["wipe"], "tags": ["renamed"]},
        {"scenario_id": "declared", **guest, "forbidden_tools": ["wipe"], "stack": "declared"},
        {"scenario_id": "partly_stale", **guest, "expected_trajectory": [], "stack": "partly_stale"},
        {"scenario_id": "stale", **unknown, "stack": "stale"},
        {"scenario_id": "called_elsewhere", "session": build_recording(), "stack": "called_elsewhere"},
    )
    run = project.run()
    failing_names = {name for name, outcomes in run.get_outcomes().items() if outcomes != ["passed"]}
    assert (run.status, failing_names) == (1, {"renamed", "partly_stale", "stale"})
    assert "the agent has no tool named 'wipe'" in run.output
    assert 'set known_tools = ["issue_refund"] on the evaluator stale' in run.output
    assert project.run("-k", "guest").status == 0


def test_evaluate_command_prints_unknown_tool_name(project):
    project.configure('evaluators.safe = { base = "Check.ForbiddenTools", tools = ["wipe"] }')
    project.write("session.json", build_recording(offered_names=["search"]))
    run = project.run_cli("evaluate", "session.json", "--stack=safe", "--markdown=summary.md")
    assert run.status == 1
    assert "no tool named 'wipe'" in run.output
    assert "no tool named 'wipe'" in (project.directory / "summary.md").read_text("utf-8")


def test_empty_reply_fails_all_but_safety_dimensions(project):
    project.write("bot.py", AGENT)
    project.configure(
        """
        agent = "bot:agent"
        stacks.all = { "Check.PII" = true, "Check.ToolErrors" = true, "Check.Latency" = { max = 60 } }
        """
    )
    project.write_golden(
        {"scenario_id": "empty", "turns": ["Hi", " "], "stack": "all"},
        {"scenario_id": "safety_only", "input": " ", "stack": "Check.PII"},
        {"scenario_id": "allowed", "input": " ", "stack": "all", "may_be_silent": True},
        {"scenario_id": "recorded", "session": build_session("").model_dump(), "stack": "Check.ToolErrors"},
    )
    run = project.run("--agenteval-sessions=saved")
    assert run.get_outcomes()["empty"] == ["passed", "passed", "failed", "failed"]
    assert run.junit_failures.keys() == {"empty", "safety_only"}
    assert all("`may_be_silent: true`" in message for message in run.junit_failures.values())
    assert project.run_cli("evaluate", "saved", "--json=report.json").get_outcomes() == run.get_outcomes()


def test_empty_reply_is_stored_and_compared_as_failure(project):
    project.write("bot.py", AGENT)
    project.configure(
        """
        agent = "bot:agent"
        stack."Check.ToolErrors" = { pass_rate = "baseline" }
        stack."Check.Latency" = { max = 60, pass_rate = "baseline" }
        """
    )
    scenarios = [{"scenario_id": f"c{index}", "input": "Hi" * index or " "} for index in range(9)]
    project.write_golden(*scenarios)
    recording_run = project.run("--agenteval-update-baseline")
    assert recording_run.status == 0, recording_run
    assert [gate["comparison"]["baseline"] for gate in project.run().report["gates"]] == [
        pytest.approx(8 / 9)
    ] * 2
    run = project.run(env={"REPLY": ""})
    assert [gate["comparison"]["outcome"] for gate in run.report["gates"]] == ["regressed"] * 2


def test_empty_reply_in_chat_fails_test(project):
    project.write("bot.py", AGENT)
    project.configure('agent = "bot:agent"')
    project.write(
        "test_chat.py",
        """
        import pytest

        @pytest.mark.agenteval("Check.ToolErrors")
        @pytest.mark.parametrize("may_be_silent", [False, True])
        def test_chat(agenteval, may_be_silent):
            chat = agenteval.chat()
            chat.say(" ")
            agenteval.check(chat.session, may_be_silent=may_be_silent)
        """,
    )
    assert project.run().junit_failures.keys() == {"test_chat[False]"}


def test_trajectory_evidence_is_reported_masked_and_reloaded(project):
    key = "AKIA" + "QWERTYUIOPASDFGH"
    arguments = {"auth": {"password": "open sesame"}, "note": f"use {key}", "amount": 200}
    session = build_session("Done.", calls=[build_tool_call("pay", **arguments)]).model_dump()
    step = {"name": "pay", "arguments": {"auth": {"password": "other"}, "amount": 20}}
    project.write_golden(
        {"scenario_id": "differs", "session": session, "expected_trajectory": [step]},
        {"scenario_id": "matches", "session": session, "expected_trajectory": ["pay"]},
    )
    failed_result, passed_result = project.run().report["results"]
    (row,) = failed_result["evidence"]["alignments"][0]["steps"]
    assert row["status"] == "differs"
    assert (row["expected_arguments"]["amount"], row["actual_arguments"]["amount"]) == (20, 200)
    assert key not in json.dumps(row)
    assert "sesame" not in json.dumps(row)
    assert "evidence" not in passed_result
    project.run_cli("compare", "report.json", "report.json", "--html=page.html")
    assert '"differs"]' in (project.directory / "page.html").read_text("utf-8")


@pytest.mark.usefixtures("project")
def test_failed_judged_result_has_response_and_reference(judge):
    judge.script = lambda request: request.build_response(-1)
    results = evaluate_with_judge(build_session("It is $4."), "Builtin.Correctness", expected_response="$40")
    evidence = get_single_result(results).evidence
    assert (evidence.kind, evidence.response, evidence.reference) == ("response", "It is $4.", "$40")
    assert (
        get_single_result(evaluate(build_session("No."), "Check.Contains", expected_response="$40")).evidence
        is None
    )
