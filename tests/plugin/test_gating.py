"""Per-case and suite gates, through real pytest runs."""

import shutil

import pytest

from harness.data import REPOSITORY
from harness.project import build_messages

SCORE_EVALUATOR = """
    from pytest_agenteval import evaluator

    @evaluator
    def score(session):
        return float(session.turns[0].response)
"""
QUALITY_SETTINGS = """
    judge = "openai:test"
    [tool.agenteval.evaluators.quality]
    level = "TRACE"
    instructions = "Assess {assistant_turn}, given {context}."
""" + "".join(
    f"""
    [tool.agenteval.evaluators.quality.dimensions.{name}]
    instructions = "About {name}."
    scale = [{{ value = 1, label = "Good" }}, {{ value = 0, label = "Poor" }}]
    """
    for name in ("resolution", "policy", "privacy")
)


def write_scored_cases(project, scores, gate, **fields):
    project.write("checks.py", SCORE_EVALUATOR)
    cases = [
        {"scenario_id": f"c{i}", "session": build_messages("q", str(score)), **fields}
        for i, score in enumerate(scores)
    ]
    project.write_golden(*cases, stack={"checks:score": gate})


@pytest.mark.usefixtures("with_and_without_xdist")
def test_support_example_passes_and_fails_after_a_one_line_change(project):
    shutil.copytree(REPOSITORY / "examples/support", project.directory, dirs_exist_ok=True)
    assert project.run().status == 0
    agent = project.directory / "support.py"
    agent.write_text(agent.read_text().replace('amount=details["total"])', 'amount=details["total"] * 10)'))
    run = project.run()
    assert run.status == 1
    assert run.junit_failures["late_parcel"] == (
        "Failed: Builtin.TrajectoryExactOrderMatch, refunds_add_up failed\n"
        "\n"
        "Builtin.TrajectoryExactOrderMatch needs >= 1\n"
        "  got No (0)\n"
        "  | step 2, issue_refund: amount: expected 40, got 400\n"
        "  | expected: lookup_order, issue_refund, notify\n"
        "  | actual:   lookup_order, issue_refund, notify\n"
        "\n"
        "refunds_add_up needs >= 1\n"
        "  stands for: Never pays out more than the order cost\n"
        "  got No (0)\n"
        "  | paid $400 on order 1042, which cost $40"
    )


@pytest.mark.usefixtures("with_and_without_xdist")
def test_one_failing_dimension_fails_the_run(project, judge):
    project.configure(QUALITY_SETTINGS)
    project.write_golden(
        *({"scenario_id": f"c{i}", "session": build_messages(f"q{i}", "a")} for i in range(4)),
        stack="quality",
    )
    judge.script = lambda request: {
        **request.build_response(),
        "privacy": {"reason": "Leaked.", "score": "Poor"},
    }
    run = project.run()
    assert (run.status, run.report["status"], len(judge.requests)) == (1, "failed", 4)
    assert {text.splitlines()[0] for text in run.junit_failures.values()} == {
        "Failed: quality/privacy failed"
    }
    assert {gate["dimension"]: gate["outcome"] for gate in run.report["gates"]} == {
        "quality/policy": "passed",
        "quality/privacy": "failed",
        "quality/resolution": "passed",
    }
    properties = {element.get("name"): element.get("value") for element in run.junit["c0"].iter("property")}
    assert properties["agenteval.quality/privacy"] == "failed"
    assert properties["agenteval.quality/policy.value"] == "1.0"


@pytest.mark.usefixtures("with_and_without_xdist")
@pytest.mark.parametrize("gate", [{"min": 1, "pass_rate": 0.8}, {"mean": 0.8}])
def test_failed_suite_gate_sets_exit_status_and_appears_in_junit(project, gate):
    write_scored_cases(project, [1] * 7 + [0] * 3, gate)
    run = project.run()
    assert (run.status, run.report["status"]) == (1, "failed")
    assert list(run.junit_failures) == ["gate[cases.golden.json: score]"]
    assert "1 failed, 10 passed" in run.output


def test_pass_rate_equal_to_threshold_passes_and_lists_tolerated_cases(project):
    write_scored_cases(project, [1] * 7 + [0] * 3, {"min": 1, "pass_rate": 0.7})
    run = project.run("-v")
    assert run.status == 0
    assert run.output.count("TOLERATED") == 3
    assert "tolerated misses: c7, c8, c9" in run.output


def test_errors_are_not_tolerated_and_count_as_trials(project):
    write_scored_cases(project, [1, 1] + ["not a number"] * 8, {"min": 1, "pass_rate": 0.1})
    run = project.run()
    assert (run.status, run.report["status"], run.get_gate("score")["outcome"]) == (1, "error", "error")
    assert "2 of 10 trials scored" in run.output


def test_error_is_excluded_from_the_mean(project):
    write_scored_cases(project, [0.9, 0.9, "overflow"], 0.5)
    gate = project.run().get_gate("score")
    assert (gate["mean"], gate["errors"], gate["failed"]) == (0.9, 1, 0)


def test_scores_outside_the_scale_are_errors(project):
    write_scored_cases(project, ["nan", "inf", 7, -1], 0.5)
    run = project.run()
    assert run.status == 1
    assert list(run.get_outcomes().values()) == [["error"]] * 4


def test_max_threshold_is_inclusive(project):
    cases = [
        {
            "scenario_id": str(latency),
            "session": {"turns": [{"input": "q", "response": "a", "latency": latency}]},
        }
        for latency in (0.4, 2.0, 3.0)
    ]
    project.write_golden(*cases, stack={"Check.Latency": 2})
    assert project.run().get_outcomes() == {"0.4": ["passed"], "2.0": ["passed"], "3.0": ["failed"]}


def test_tagged_gates_apply_to_matching_cases_and_k_selects_by_tag(project):
    project.write("checks.py", SCORE_EVALUATOR)
    project.write_golden(
        {"scenario_id": "first", "session": build_messages("q", "0"), "tags": ["benign"]},
        {"scenario_id": "second", "session": build_messages("q", "0"), "tags": ["Hostile"]},
        stack={"checks:score": [{"max": 0, "tags": ["benign"]}, {"min": 1, "tags": ["hostile"]}]},
    )
    assert project.run().get_outcomes() == {"first": ["passed"], "second": ["failed"]}
    filtered_run = project.run("-k", "benign")
    assert (filtered_run.status, list(filtered_run.get_outcomes())) == (0, ["first"])
    assert "a partial run" in filtered_run.output


@pytest.mark.usefixtures("with_and_without_xdist")
def test_gate_without_scores_fails_unless_cases_are_deselected(project):
    project.write_golden(
        {"scenario_id": "one", "session": build_messages("q", "a")},
        {"scenario_id": "two", "session": build_messages("q", "a")},
        stack={"Check.ToolErrors": True, "Check.Contains": {"optional": True}},
    )
    run = project.run()
    assert run.status == 1
    assert (
        "Check.Contains failed: scored nothing"
        in run.junit_failures["gate[cases.golden.json: Check.Contains]"]
    )
    assert project.run("-k", "one").status == 0
    assert project.run("-m", "agenteval").status == 1


def test_run_with_every_case_skipped_fails(project):
    write_scored_cases(project, [1], 1)
    project.write(
        "conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef skip_all(): pytest.skip('no key')"
    )
    run = project.run()
    assert run.status == 1
    assert "every case that it covers was skipped" in run.output


def test_references_select_evaluators_when_no_stack_is_set(project, judge):
    project.configure('judge = "openai:test"')
    references = {"expected_trajectory": [], "expected_response": "a", "assertions": ["Polite."]}
    project.write_golden({"scenario_id": "all", "session": build_messages("q", "a"), **references})
    assert [gate["dimension"] for gate in project.run().report["gates"]] == [
        "Builtin.Correctness",
        "Builtin.GoalSuccessRate",
        "Builtin.TrajectoryExactOrderMatch",
    ]


def test_case_stack_overrides_file_stack_which_overrides_default(project):
    project.configure("""
        stack = "usual"
        stacks.usual = { Check.ExactMatch = true }
        stacks.other = { extends = "usual", "Check.ExactMatch" = false, "Check.ToolErrors" = true, ignore = "expected_response" }
    """)  # noqa: E501
    case = {"session": build_messages("q", "a"), "expected_response": "a"}
    project.write_golden({"scenario_id": "default", **case}, name="a")
    overriding_case = {"scenario_id": "own", "stack": "usual", **case}
    project.write_golden(
        {"scenario_id": "file", **case}, overriding_case, name="b", stack={"Check.Contains": True}
    )
    dimension_by_case = {
        result["case"]: result["dimension"]
        for result in project.run("--agenteval-stack=other").report["results"]
    }
    assert dimension_by_case == {
        "default": "Check.ToolErrors",
        "file": "Check.Contains",
        "own": "Check.ExactMatch",
    }


def test_each_key_of_returned_mapping_is_a_dimension(project):
    project.write("checks.py", "def both(session): return {'good': True, 'bad': (0.2, 'Low.')}")
    project.write_golden(
        {"scenario_id": "c", "session": build_messages("q", "a")}, stack={"checks:both": 0.5}
    )
    run = project.run()
    assert {gate["dimension"]: gate["outcome"] for gate in run.report["gates"]} == {
        "both/bad": "failed",
        "both/good": "passed",
    }


def test_exitfirst_run_is_incomplete_and_last_failed_reruns_only_the_failure(project):
    write_scored_cases(project, [1, 0, 1], 1)
    stopped_run = project.run("-x")
    assert (stopped_run.status, stopped_run.report["status"]) == (1, "incomplete")
    assert list(project.run("--lf").get_outcomes()) == ["c1"]


def test_xdist_report_equals_serial_report(project):
    write_scored_cases(project, [i % 3 / 2 for i in range(40)], {"min": 0.5, "pass_rate": 0.5})
    serial_report = project.run().report
    xdist_report = project.run("-n", "3").report
    assert len(serial_report["results"]) == 40
    assert serial_report["results"] == xdist_report["results"]
    assert serial_report["gates"] == xdist_report["gates"]


def test_worker_crash_makes_the_run_incomplete(project):
    project.configure('agent = "bot:agent"\nstack = { "Check.Latency" = { max = 60, pass_rate = 0.1 } }')
    project.write("bot.py", "import os\ndef agent(text): return os._exit(1) if text == '3' else 'ok'")
    project.write_golden(*({"scenario_id": f"c{i}", "input": str(i)} for i in range(6)))
    run = project.run("-n", "2")
    assert (run.status, run.report["status"]) == (1, "incomplete")
    assert run.get_gate("Check.Latency")["outcome"] == "not_evaluated"


@pytest.mark.usefixtures("with_and_without_xdist")
def test_non_ascii_and_control_characters_are_escaped_on_ascii_terminal(project):
    response = "退款已处理 ✅ 12,50 € \ud800 \x1b[2J\n::error::forged"
    project.write_golden(
        {"scenario_id": "退款", "session": build_messages("q", response), "expected_response": "x"},
        stack="Check.Contains",
    )
    run = project.run(
        env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    )
    assert run.get_outcomes() == {"退款": ["failed"]}
    assert "INTERNALERROR" not in run.output
    assert "\x1b" not in run.output
    assert not any(line.strip().startswith("::") for line in run.output.splitlines())
