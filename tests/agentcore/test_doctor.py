"""`agenteval doctor`, against the scripted judge and the fake AWS."""

import pytest

from harness.aws_runtime import ARN
from harness.judge import HttpResponse

AGENTS = """
import time
from pytest_agenteval import Turn, ToolCall

def observed(message):
    return Turn(response="Found it.", tool_calls=[ToolCall(name="look")])

def unobserved(message):
    return "Hello."

def silent(message):
    return ""

def crashing(message):
    raise KeyError("no database")

def hanging(message):
    time.sleep(60)
"""


def test_doctor_sends_one_request_to_each_judge_in_every_run(project, judge, cli, monkeypatch):
    monkeypatch.setenv("GATEWAY", judge.url)
    project.configure("""
        judge = "house"
        verdicts = "replay"
        verdict_store = "verdicts"
        simulator = "anthropic:user"
        judges.house = { model = "openai:llama", base_url = "${GATEWAY}/v1" }
        evaluators.helpful = { base = "Builtin.Helpfulness", judge = "openai:other" }
    """)
    for _ in range(2):
        run_result = cli("doctor")
        assert run_result.status == 0, run_result
    assert len(judge.requests) == 6
    assert f"returned a valid label at {judge.url}/v1/chat/completions" in run_result.output
    assert "skipped  agent" in run_result.output
    assert not (project.directory / "verdicts").exists()


def test_doctor_reports_every_failing_judge(project, judge, cli):
    project.configure("""
        judges.unset = { model = "openai:m", api_key = "${UNSET_KEY}" }
        judges.rejected.model = "openai:m"
        judges.invalid.model = "anthropic:m"
        judges.working.model = "openai:m"
    """)
    rejection = HttpResponse(401, {"error": "bad key dummy-openai-key"})
    judge.set_responses(rejection, "prose", "prose", {"label": "Yes"})
    run_result = cli("doctor")
    assert run_result.status == 1
    for expected_text in ("UNSET_KEY", "Check OPENAI_API_KEY", "two invalid", "ok       judge working"):
        assert expected_text in run_result.output, run_result
    assert "3 checks failed" in run_result.output
    assert "dummy-openai-key" not in run_result.output


@pytest.mark.parametrize(
    ("name", "stack", "expected_status", "expected_text"),
    [
        ("observed", "Builtin.TrajectoryInOrderMatch", 0, "ok       tool calls: observed look."),
        ("unobserved", "Check.Contains", 0, "warning  tool calls:"),
        ("unobserved", "Builtin.TrajectoryInOrderMatch", 1, "@pytest_agenteval.tool"),
        ("observed", "Builtin.Helpfulness", 1, "needs a judge"),
        ("observed", "Check.Contans", 1, "FAILED   configuration"),
        ("silent", "Check.Contains", 1, "gave no reply"),
        ("crashing", "Check.Contains", 1, "no database"),
        ("hanging", "Check.Contains", 1, "timed out"),
        ("absent", "Check.Contains", 1, "FAILED   agent"),
    ],
)
def test_doctor_reports_agent_status(project, cli, name, stack, expected_status, expected_text):
    module_name = f"doctor_{project.directory.name}"
    project.write(f"{module_name}.py", AGENTS)
    timeout = 0.2 if name == "hanging" else 60
    project.configure(f'agent = "{module_name}:{name}"\nstack = "{stack}"\ntimeout = {timeout}')
    run_result = cli("doctor")
    assert run_result.status == expected_status, run_result
    assert expected_text in run_result.output, run_result


def test_doctor_checks_agentcore_backend_and_runtime(aws, configure, cli):
    configure(f'agent = "{ARN}"\nbackend = "agentcore"\nstack = "Builtin.Helpfulness"')
    run_result = cli("doctor", "--message", "Where is it?")
    assert run_result.status == 0, run_result
    assert "You said: Where is it?" in run_result.output
    aws.inject_error("Evaluate", "AccessDenied")
    run_result = cli("doctor")
    assert run_result.status == 1
    assert "Allow bedrock-agentcore:Evaluate" in run_result.output


def test_doctor_without_agent_or_judge_is_usage_error(cli):
    assert cli("doctor").status == 4
