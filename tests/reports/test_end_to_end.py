"""End-to-end tests that run pytest and check every report format."""

# ruff: noqa: F811

import json
import re

from harness.data import REPOSITORY
from harness.docs import read_code_blocks
from harness.runs import build_mixed_run
from harness.workflow import run_git, runner  # noqa: F401
from pytest_agenteval.reports.json_report import render_json

AGENT = """
    import os

    def agent(message):
        return "Sure, done." if os.environ.get("CHANGED") else "Done, within the policy."
"""
CHECKS = """
    from pytest_agenteval import evaluator

    @evaluator(level="TRACE")
    def policy(turn):
        return "policy" in turn.response, "jane.doe@example.com was not told the policy"

    @evaluator(level="TRACE")
    def friendly(turn):
        return "Sure" in turn.response or turn.input.endswith("0.")
"""


def test_improvement_on_one_dimension_does_not_offset_regression_on_another(project, with_and_without_xdist):
    project.write("shop.py", AGENT)
    project.write("checks.py", CHECKS)
    project.configure("""
        agent = "shop:agent"
        [tool.agenteval.stack]
        "checks:policy" = { pass_rate = "baseline" }
        "checks:friendly" = { pass_rate = "baseline" }
    """)
    project.write_golden(*({"scenario_id": f"case_{n}", "input": f"Refund order {n}."} for n in range(8)))
    assert project.run("--agenteval-update-baseline").status == 0

    report_options = "--agenteval-markdown=summary.md", "--agenteval-html=report.html"
    step_summary_path = project.directory / "step.md"
    result = project.run(*report_options, env={"CHANGED": "1", "GITHUB_STEP_SUMMARY": str(step_summary_path)})
    assert result.status == 1, result
    assert list(result.junit_failures) == ["gate[default: policy]"]
    markdown = (project.directory / "summary.md").read_text("utf-8")
    page = (project.directory / "report.html").read_text("utf-8")
    assert markdown.startswith("## ❌ agenteval: failed\n\nRegressed: policy. Improved: friendly.")
    assert "100.0% → 0.0% (−100.0 points) | **regressed**" in markdown
    assert "12.5% → 100.0% (+87.5 points) | **improved**" in markdown
    assert "[email] was not told the policy" in markdown
    assert step_summary_path.read_text("utf-8") == markdown
    assert "<h1>agenteval: failed</h1>" in page
    assert re.findall(r'"dimension (\w+)">.*?<h3>(\w+)', page, re.S) == [
        ("failed", "policy"),
        ("passed", "friendly"),
    ]
    assert "Refund order 7." in page


def test_generated_workflow_fails_pull_request_with_regression(runner):
    project = runner.project
    init_result = project.run_cli("init")
    assert init_result.output == read_code_blocks("docs/ci.md", "text")[0].text
    assert project.run_pytest("--agenteval").status == 0
    run_git(project, "add", "-A")
    run_git(project, "commit", "-m", "Gate the agent")
    run_git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
    run_git(project, "switch", "-c", "generous")

    removed, added = (line[1:] for line in read_code_blocks("docs/ci.md", "diff")[0].text.splitlines())
    agent_path = project.directory / "placeholder_agent.py"
    agent_path.write_text(agent_path.read_text().replace(removed, added))
    pyproject_path = project.directory / "pyproject.toml"
    pyproject_path.write_text(
        pyproject_path.read_text().replace("\nwrites = {", "\nwrites = { pass_rate = 0.9,")
    )

    result = runner.run("Evaluate", BASE_BRANCH="main")
    assert result.status == 1, result
    summary = runner.read("summary.md")
    assert runner.read("step.md") == summary
    gate_changes, _, details = summary.partition("## ❌ agenteval: failed")
    assert "This branch changes the gate itself" in gate_changes
    assert "writes" in gate_changes
    assert "`keeps_a_delivered_order` (5 of 5 → 0 of" in details
    assert 'issue_refund(order="1077", amount=15): not expected' in details
    assert "Please refund order 1077." in runner.read("report.html")


def test_starter_gate_applies_to_replacement_agent(project):
    (project.directory / "pyproject.toml").unlink()
    project.run_cli("init")
    response = 'Turn(response="Done.", tool_calls=[ToolCall(name="book")] * 2)'
    project.write(
        "placeholder_agent.py", f"from pytest_agenteval import *\ndef agent(message): return {response}"
    )
    project.write("tests/agent.golden.yaml", "- {scenario_id: once, input: Hi, expected_trajectory: [book]}")
    assert project.run().get_outcomes("writes") == {"once": ["failed"]}


def test_fork_workflow_runs_only_checks_without_judge(runner, judge):
    project = runner.project
    project.run_cli("init", "--judge", "openai:m")
    assert project.run_pytest("--agenteval", "--agenteval-update-baseline").status == 0
    run_git(project, "add", "-A")
    run_git(project, "commit", "-m", "Gate the agent")
    run_git(project, "update-ref", "refs/remotes/origin/main", "HEAD")

    result = runner.run(
        "Evaluate a fork", BASE_BRANCH="main", OPENAI_API_KEY="", OPENAI_BASE_URL="http://127.0.0.1:9"
    )
    assert result.status == 1, result
    summary = runner.read("step.md")
    assert summary.startswith("## ⚠️ agenteval: incomplete\n\nNot checked: Builtin.GoalSuccessRate.")
    assert "| ✅ | `writes`" in summary
    assert "the run has no judge" in summary.partition("### Not checked")[2]


def test_docs_mention_every_json_report_key():
    page = (REPOSITORY / "docs/reports.md").read_text("utf-8")
    report = json.loads(render_json(build_mixed_run()))
    for key in (*report, *report["results"][0], *report["gates"][0]):
        assert f"`{key}`" in page
