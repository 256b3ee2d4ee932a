"""The scope of a run: its configuration, its selected cases, and how unselected cases are reported."""

import json

import pytest

from harness.noisy import NoisySuite
from harness.project import build_messages

FIXTURE_TEST = f"""
    import os, pathlib, pytest
    if os.environ.get("NO_KEY"):
        pytest.skip("no key", allow_module_level=True)

    @pytest.mark.agenteval("Check.ExactMatch")
    def test_it(agenteval):
        agenteval.check({build_messages("q", "a")}, expected_response="a")
"""


@pytest.mark.usefixtures("with_and_without_xdist")
def test_subproject_configuration_is_used_or_the_run_is_rejected(project):
    project.write("inner/pyproject.toml", '[tool.agenteval]\nstack = "Check.ExactMatch"')
    project.configure('stack = "Check.Contains"')
    project.write_golden(
        {"scenario_id": "c", "session": build_messages("q", "ab"), "expected_response": "a"}, name="inner/c"
    )
    root_run = project.run()
    assert (root_run.status, "has a [tool.agenteval] of its own" in root_run.output) == (4, True)
    assert project.run("inner").get_gate("Check.ExactMatch")["failed"] == 1
    assert project.run("-o", "testpaths=inner").status == 1


def test_unused_tagged_gate_passes_for_one_file_and_fails_for_whole_suite(project):
    project.configure('stack = { "Check.ToolErrors" = [{ tags = ["a"] }, { tags = ["b"] }] }')
    for tag in "ab":
        project.write_golden(
            {"scenario_id": tag, "session": build_messages("q", "r"), "tags": [tag]}, name=tag
        )
    assert project.run("a.golden.json").status == 0
    (project.directory / "b.golden.json").unlink()
    assert project.run("a.golden.json").status == 1


def test_flag_in_addopts_allows_selecting_only_unit_tests(project):
    project.write("test_unit.py", "def test_unit(): pass")
    environment = {"PYTEST_ADDOPTS": "--agenteval"}
    selections = (["test_unit.py"], ["-k", "unit"], [])
    statuses = [project.run_pytest(*selection, env=environment).status for selection in selections]
    assert statuses == [0, 0, 4]


@pytest.mark.usefixtures("with_and_without_xdist")
def test_cases_deselected_by_hook_remain_in_baseline(project):
    suite = NoisySuite(project)
    suite.record_baseline()
    project.write("conftest.py", "def pytest_collection_modifyitems(items): del items[2:]")
    run = project.run("--agenteval-update-baseline")
    assert (run.status, "being deselected by a hook" in run.junit_failures["required"]) == (1, True)
    assert len(suite.baseline_scores) == 6


@pytest.mark.usefixtures("with_and_without_xdist")
def test_skipped_module_fails_its_gate_and_remains_in_baseline(project):
    suite = NoisySuite(project, cases=1)
    project.write("test_more.py", FIXTURE_TEST)
    suite.record_baseline()
    run = project.run(env={"NO_KEY": "1"})
    assert (run.status, "being skipped: test_more.py::test_it" in run.output) == (1, True)
    project.run("--agenteval-update-baseline", env={"NO_KEY": "1"})
    assert "test_more.py::test_it" in suite.baseline.read_text()


def test_subtests_are_not_counted_as_attempts(project):
    source = FIXTURE_TEST.replace("(agenteval):", "(agenteval, subtests):")
    project.write("test_it.py", source.replace("agenteval.check", "with subtests.test(): agenteval.check"))
    run = project.run()
    assert (run.status, run.get_outcomes(), run.report["notes"]) == (0, {"test_it": ["passed"]}, [])


def test_setup_hook_that_skips_runs_before_the_agent(project):
    suite = NoisySuite(project, gate="1")
    conftest = (
        "import pytest\ndef pytest_runtest_setup(item):\n    if item.name != 'c0': pytest.skip('destructive')"
    )
    project.write("conftest.py", conftest)
    assert (project.run().status, suite.count_trials()) == (0, 1)


def test_xfailed_case_is_excluded_from_pass_rate(project):
    suite = NoisySuite(project, gate="{ min = 1, pass_rate = 1 }")
    conftest = """
        import pytest
        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.xfail(strict=True))
    """
    project.write("conftest.py", conftest)
    suite.set_scores(c0=[0])
    run = project.run()
    assert (run.status, run.get_gate("score")["trials"], "1 xfailed" in run.output) == (0, 5, True)


def test_last_failed_reruns_all_cases_of_a_failed_gate(project):
    suite = NoisySuite(project, gate="{ min = 1, pass_rate = 0.9 }")
    suite.set_scores(c0=["not a number"], c1=[0], c2=[0])
    project.run()
    suite.set_scores(c1=[0], c2=[0])
    assert (project.run("--lf").status, suite.count_trials()) == (1, 6)


def test_rejected_or_aborted_run_leaves_no_passing_report(project):
    suite = NoisySuite(project, gate="1")
    assert project.run().status == 0
    project.configure("jugde = 'x'")
    assert project.run().report["status"] == "incomplete"
    suite.set_gate("1")
    project.write("test_quits.py", "import pytest\ndef test_quits(): pytest.exit('enough', returncode=0)")
    run = project.run("test_quits.py", "cases.golden.json")
    assert (run.status, list(run.junit_failures)) == (1, ["complete"])


def test_report_path_equal_to_baseline_is_rejected(project):
    suite = NoisySuite(project)
    suite.record_baseline()
    assert project.run_pytest("--agenteval", "--agenteval-json=agenteval-baseline.json").status == 4
    assert len(suite.baseline_scores) == 6


def test_failed_unit_test_in_shard_fails_the_merge(project):
    NoisySuite(project, gate="1")
    project.write("test_unit.py", "def test_unit(): assert False")
    project.run_pytest("--agenteval", "--agenteval-shard=1/1", "--agenteval-json=shard.json")
    assert project.run_cli("merge", "shard.json").status == 1


def test_failures_in_additional_round_are_reported(project):
    suite = NoisySuite(project)
    project.write(
        "test_own.py",
        """
        import bot, pytest
        from pytest_agenteval import Case

        @pytest.mark.agenteval(cases=[Case(scenario_id="own", input="q")])
        def test_it(case, agenteval):
            session = case.run(bot.make(case))
            agenteval.check(session)
            assert session.turns[0].response != "1.0"
        """,
    )
    suite.record_baseline()
    suite.set_scores(own=[0, 1.0])
    run = project.run("--log-file=own.log", "--sw")
    assert (
        "In an additional trial, the test itself failed: test_own.py::test_it[own]"
        in run.junit_failures["required"]
    )
    suite.set_scores(c1=[0], c2=[1, "not a number"])
    assert "c2, in an additional trial" in project.run().junit_failures["gate[main: score]"]


def test_baseline_cases_that_are_no_longer_scored_are_listed(project):
    project.write("checks.py", "def fine(tool_call): return True")

    def write_cases(*call_counts):
        cases = (
            {"scenario_id": f"c{i}", "session": build_messages("q", "a", calls=["t"] * call_count)}
            for i, call_count in enumerate(call_counts)
        )
        project.write_golden(*cases, stack="checks:fine")

    write_cases(1, 1)
    project.run("--agenteval-update-baseline")
    write_cases(1, 0)
    assert "1 of the baseline's cases now give it nothing to judge (c1)" in project.run().output


def test_param_marks_apply_to_a_case(project):
    cases = [{"scenario_id": name, "input": name, "expected_response": "good"} for name in ("good", "bad")]
    project.write(
        "test_it.py",
        f"""
        import pytest
        good, bad = {json.dumps(cases)}

        @pytest.mark.agenteval("Check.Contains", cases=[good, pytest.param(bad, marks=pytest.mark.xfail)])
        def test_it(case):
            return case.run(lambda text: text)
        """,
    )
    assert "1 passed, 1 xfailed" in project.run().output
