"""Recording a baseline and gating against it, through real pytest runs."""

import re
import textwrap

import pytest

from harness.noisy import NoisySuite
from harness.project import build_messages

GATE_ITEM = "gate[main: score]"


@pytest.fixture
def suite(project):
    return NoisySuite(project)


def test_baseline_file_is_sorted_and_contains_only_scores(suite):
    suite.set_cases("b", "a")
    suite.record_baseline()
    text = re.sub("[0-9a-f]{12}", "HASH", suite.baseline.read_text())
    assert text.startswith('{\n  "format": 2,\n  "dimensions": {\n    "score": {')
    assert text.endswith(
        textwrap.dedent("""
          "cases": {
            "cases.golden.json::a": {
              "fingerprint": "HASH",
              "scores": {
                "score": [1, 1, 1, 1, 1]
              }
            },
            "cases.golden.json::b": {
              "fingerprint": "HASH",
              "scores": {
                "score": [1, 1, 1, 1, 1]
              }
            }
          }
        }
        """)
    )


def test_missing_or_corrupt_baseline_exits_4_before_any_trial(project, suite):
    missing_run = project.run()
    suite.baseline.write_text('{"format": 1,\n<<<<<<< HEAD\n')
    corrupt_run = project.run()
    assert (missing_run.status, corrupt_run.status, suite.count_trials()) == (4, 4, 0)
    assert (
        "does not exist. Record it, and commit it: pytest --agenteval --agenteval-update"
        in missing_run.output
    )
    assert "holds a merge conflict. Take either side" in corrupt_run.output
    assert "--agenteval-fill-baseline" in corrupt_run.output


@pytest.mark.usefixtures("with_and_without_xdist")
def test_transient_failure_passes_and_persistent_failure_fails(project, suite):
    suite.record_baseline()
    assert (project.run().status, suite.count_trials()) == (0, 6)
    suite.set_scores(c2=[0, 1])
    assert (project.run().status, suite.count_trials("c2")) == (0, 2)
    suite.set_scores(c2=[0])
    run = project.run()
    assert run.status == 1
    assert list(run.junit_failures) == [GATE_ITEM]
    assert "c2 (5/5 to 0/" in run.junit_failures[GATE_ITEM]
    assert "\nc2: score needs >= 1, as often as the baseline; passed 0 of " in run.junit_failures[GATE_ITEM]
    assert (run.get_gate("score")["passed"], run.get_gate("score")["trials"]) == (5, 6)


def test_suite_regression_has_the_same_verdict_with_and_without_xdist(project, suite):
    suite.set_cases(*(f"c{i}" for i in range(12)))
    suite.record_baseline()
    gates = []
    for options in ([], ["-n", "2"]):
        suite.set_scores(c0=[0, 1], c1=[0, 0, 1], c2=[1, 0, 1], c3=[1, 0])
        gates.append(project.run(*options).get_gate("score"))
    assert gates[0]["comparison"] == gates[1]["comparison"]
    assert gates[0]["outcome"] == gates[1]["outcome"] == "failed"
    assert gates[0]["comparison"]["outcome"] == "regressed"
    assert gates[0]["comparison"]["detectable_drop"] > 0


def test_error_in_additional_round_sets_error_status(project, suite):
    suite.record_baseline()
    suite.set_scores(c2=[0, "not a number"])
    run = project.run()
    assert (run.status, run.report["status"]) == (1, "error")


def test_tolerance_allows_a_small_drop_but_no_broken_case(project, suite):
    suite.set_gate('{ min = 1, pass_rate = "baseline", tolerance = 0.4 }')
    suite.record_baseline()
    suite.set_scores([0, 1])
    assert project.run("--agenteval-trials=5").get_gate("score")["comparison"]["within_tolerance"]
    suite.set_scores([0, 0, 0, 1])
    assert project.run("--agenteval-trials=5").get_gate("score")["comparison"]["suite_dropped"]
    suite.set_scores(c0=[0])
    run = project.run()
    assert (run.status, run.get_gate("score")["comparison"]["broken"]) == (1, ["cases.golden.json::c0"])


def test_graded_scores_above_threshold_can_regress_or_improve(project, suite):
    suite.set_gate("0.5")
    suite.set_scores([0.8, 0.85, 0.75, 0.8, 0.8])
    suite.record_baseline()
    suite.set_scores([0.6])
    regressed_run = project.run()
    assert list(regressed_run.junit_failures) == [GATE_ITEM]
    assert "regressed by 0.2, from 0.8 to 0.6" in regressed_run.junit_failures[GATE_ITEM]
    suite.set_scores([0.95])
    improved_run = project.run()
    assert improved_run.status == 0
    assert "To protect the gain: pytest --agenteval --agenteval-update-baseline" in improved_run.output


def test_lower_latency_is_an_improvement(project):
    def write_sessions(seconds):
        session = {"turns": [{"input": "q", "response": "a", "latency": seconds}]}
        stack = {"Check.Latency": {"max": 2, "tolerance": 0.2}}
        project.write_golden({"scenario_id": "c", "sessions": [session] * 5}, stack=stack)

    write_sessions(1.5)
    project.run("--agenteval-update-baseline")
    outcomes = []
    for seconds in (0.4, 1.6, 1.9):
        write_sessions(seconds)
        outcomes.append(project.run().get_gate("Check.Latency")["comparison"]["outcome"])
    assert outcomes == ["improved", "unchanged", "regressed"]


@pytest.mark.parametrize(("other_response", "status"), [("a", 1), ("b", 0)])
def test_recorded_failure_breaks_only_a_dimension_that_never_failed(project, other_response, status):
    def write_cases(first_response):
        responses = [first_response, "a", "a", other_response]
        project.write_golden(
            *(
                {"scenario_id": f"c{i}", "session": build_messages("q", response), "expected_response": "a"}
                for i, response in enumerate(responses)
            ),
            stack={"Check.ExactMatch": {"pass_rate": "baseline"}},
        )

    write_cases("a")
    project.run("--agenteval-update-baseline")
    write_cases("b")
    run = project.run()
    assert run.status == status
    assert ("c0 (1/1 to 0/1) broke" if status else "flipped, unconfirmed: c0") in run.output


def test_new_edited_and_removed_cases_are_listed(project, suite):
    suite.record_baseline()
    suite.set_cases("c0", "c1", fresh="A new question.", c2="Another question.")
    run = project.run()
    comparison = run.get_gate("score")["comparison"]
    case_names = {
        key: [case.partition("::")[2] for case in comparison[key]] for key in ("new", "edited", "removed")
    }
    assert (list(run.junit_failures), comparison["paired"]) == (["required"], 3)
    assert case_names == {"new": ["fresh"], "edited": ["c2"], "removed": ["c3", "c4", "c5"]}


def test_moved_file_and_renamed_cases_pair_with_baseline(project, suite):
    suite.record_baseline()
    moved_path = (project.directory / "cases.golden.json").rename("moved.golden.json")
    run = project.run()
    assert (run.status, run.get_gate("score")["comparison"]["paired"]) == (0, 6)
    moved_path.unlink()
    suite.set_cases(*(f"renamed{i}" for i in range(6)))
    suite.set_scores(renamed2=[0])
    assert "renamed2 (5/5 to 0/" in project.run().junit_failures[GATE_ITEM]


def test_changed_judge_is_an_error_that_names_both_models(project, judge):
    project.write_golden({"scenario_id": "c", "session": build_messages("q", "a"), "expected_response": "a"})
    project.run("--agenteval-judge=openai:old", "--agenteval-update-baseline")
    run = project.run("--agenteval-judge=openai:new")
    assert run.junit_failures == {
        "gate[default: Builtin.Correctness]": "Builtin.Correctness could not be judged: "
        "its judge changed from openai:old to openai:new since the baseline, so the scores are not "
        "comparable. They went from 100.0% to 100.0% on 1 paired case. If that is intended: "
        "pytest --agenteval --agenteval-update-baseline --agenteval-accept Builtin.Correctness "
        "-p agenteval --agenteval-judge=openai:new"
    }
    refused_run = project.run("--agenteval-judge=openai:new", "--agenteval-update-baseline")
    assert (refused_run.status, "from 100.0% to 100.0%" in refused_run.output) == (1, True)
    assert project.run_offered_command(run).status == 0
    assert project.run("--agenteval-judge=openai:new").status == 0


def test_partial_update_retains_other_cases_and_drops_deleted_cases(project, suite):
    project.write_golden({"scenario_id": "far", "input": "Hi."}, name="other/more")
    suite.record_baseline()
    suite.set_cases("c0", "c1")
    suite.set_scores([0])
    suite.record_baseline("-k", "c1", "--agenteval-accept=c1")
    assert suite.baseline_scores == {"c0": [1] * 5, "c1": [0] * 5, "far": [1] * 5}
    suite.record_baseline("cases.golden.json")
    suite.record_baseline("--ignore=other")
    assert list(suite.baseline_scores) == ["c0", "c1", "far"]


def test_extend_baseline_appends_trials_unless_a_case_broke(project, suite):
    suite.record_baseline()
    suite.set_scores(c0=[0, 1], c1=[0, 1], c2=[0, 1], c3=[1, 0])
    assert project.run("--agenteval-extend-baseline", "--agenteval-trials=2").status == 0
    assert (suite.baseline_scores["c0"][:5], sorted(suite.baseline_scores["c0"][5:])) == ([1] * 5, [0, 1])
    suite.set_scores(c5=[0])
    assert project.run("--agenteval-extend-baseline", "--agenteval-trials=2").status == 1
    assert suite.baseline_scores["c5"] == [1] * 7


def test_run_with_early_exit_does_not_update_baseline(project, suite):
    suite.record_baseline()
    original_content = suite.baseline.read_bytes()
    suite.set_gate("1")
    suite.set_scores(c1=[0])
    run = project.run("--agenteval-update-baseline", "-x")
    assert (run.status, suite.baseline.read_bytes()) == (1, original_content)
    assert "agenteval-baseline.json was not written" in run.output


def test_case_pass_rate_fails_a_case_although_suite_pass_rate_is_met(project):
    suite = NoisySuite(project, cases=10, gate="{ min = 1, pass_rate = 0.85, case_pass_rate = 0.8 }")
    suite.set_scores(c7=[0], c8=[0, 1])
    run = project.run("--agenteval-trials=5")
    assert list(run.junit_failures) == ["c7"]
    assert "passed 0 of 5 trials" in run.junit_failures["c7"]


def test_each_trial_runs_the_agent_and_caches_its_own_judge_response(project, judge):
    suite = NoisySuite(project)
    project.configure('agent_factory = "bot:make"\njudge = "openai:test"\nverdict_store = "verdicts"')
    project.write_golden({"scenario_id": "c", "input": "q", "expected_response": "1", "trials": 4})

    def build_best_response(request):
        return request.build_response(0)

    def build_worst_response(request):
        return request.build_response(-1)

    judge.set_responses(build_best_response, build_best_response, build_worst_response, build_best_response)
    live = project.run()
    gate = live.get_gate("Builtin.Correctness")
    assert suite.count_trials() == 4
    assert (gate["pass_rate"], gate["pass_hat_k"]["4"], len(gate["flaky"])) == (0.75, 0, 1)
    replayed = project.run("--agenteval-verdicts=replay", env={"OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""})
    assert (replayed.report["results"], len(judge.requests)) == (live.report["results"], 4)


@pytest.mark.usefixtures("with_and_without_xdist")
def test_rerun_case_counts_once_and_is_reported(project):
    suite = NoisySuite(project, gate="1")
    suite.set_scores(c1=[0, 1])
    run = project.run("-p", "rerunfailures", "--reruns=2")
    assert (run.status, run.get_gate("score")["trials"], suite.count_trials("c1")) == (0, 6, 2)
    assert "Only the last attempt counts for 1 rerun case, which lifts the rates: c1." in run.output


@pytest.mark.usefixtures("with_and_without_xdist")
def test_last_failed_reruns_only_the_broken_case(project, suite):
    names = ["plain", "a[b]", "open[", "x]y", "a::b", "a:::b", "tab\there", "größe", "a[1]b"]
    suite.set_cases(*names)
    suite.record_baseline()
    for broken_names in (["plain"], names[1:]):
        suite.set_scores(**{name: [0] for name in broken_names})
        suite.set_gate('{ min = 1, pass_rate = "baseline" }' if len(broken_names) == 1 else "1")
        project.run()
        run = project.run("--lf")
        assert (run.status, {case["name"] for case in run.report["cases"]}) == (1, set(broken_names))
