"""Real gpt-4o and Claude conversations from tau-bench and tau2-bench, through pytest."""

import itertools
import runpy
import shutil

import pytest

from harness.data import REPOSITORY, require_public_data

make_suite = runpy.run_path(REPOSITORY / "examples/tau_bench/make_suite.py")["main"]
WRITE_TOOL_OPTIONS = ["--compare", "writes", "--orders", "exact", "--by-task"]


def write_suite(project, dataset_name, *options):
    make_suite([str(require_public_data(dataset_name)), str(project.directory), *map(str, options)])


@pytest.mark.usefixtures("with_and_without_xdist")
@pytest.mark.parametrize(
    ("compare", "match_counts"),
    [("names", [9, 53, 53]), ("arguments", [8, 34, 34]), ("writes", [52, 55, 55])],
)
def test_trajectory_match_counts_on_tau_bench(project, compare, match_counts):
    write_suite(project, "tau-bench-airline/gpt-4o-airline.json", "--compare", compare)
    run = project.run("--tb=no")
    gates = [run.get_gate(dimension) for dimension in ("exact", "in_order", "any_order")]
    assert [(gate["passed"], gate["trials"], gate["errors"]) for gate in gates] == [
        (count, 120, 0) for count in match_counts
    ]


def test_no_split_of_one_models_trials_is_a_regression(project):
    singles = [((a,), (b,)) for a, b in itertools.permutations(range(4), 2)]
    pairs = [(pair, tuple({*range(4)} - {*pair})) for pair in itertools.combinations(range(4), 2)]
    splits = singles + pairs
    baseline = project.directory / "agenteval-baseline.json"
    statuses = []
    recorded_trials = None
    for baseline_trials, candidate_trials in splits:
        if baseline_trials != recorded_trials:
            write_suite(
                project,
                "tau-bench-airline/gpt-4o-airline.json",
                *WRITE_TOOL_OPTIONS,
                "--trials",
                *baseline_trials,
            )
            baseline.unlink(missing_ok=True)
            assert project.run("--agenteval-update-baseline").status == 0
            recorded_trials = baseline_trials
        write_suite(
            project,
            "tau-bench-airline/gpt-4o-airline.json",
            *WRITE_TOOL_OPTIONS,
            "--trials",
            *candidate_trials,
        )
        run = project.run()
        statuses.append((run.status, run.get_gate("exact")["comparison"]["paired"]))
    assert statuses == [(0, 30)] * 18


def test_weaker_model_is_a_regression(project):
    write_suite(project, "tau2-airline/claude-opus-4-6.json", *WRITE_TOOL_OPTIONS)
    assert project.run("--agenteval-update-baseline").get_gate("exact")["passed"] == 25
    shutil.copy("report.json", "opus.json")
    write_suite(project, "tau2-airline/gpt-4o.json", *WRITE_TOOL_OPTIONS)
    run = project.run()
    message = run.junit_failures["gate[airline: exact]"]
    worse = run.get_gate("exact")["comparison"]["worse"]
    assert run.status == 1
    assert message.startswith(
        "exact failed: regressed by 23.3 points, from 83.3% to 60.0% on 30 paired cases"
    )
    assert len(worse) >= 7
    assert all(change["case"].partition("::")[2] in message for change in worse[:8])
    assert project.run_cli("compare", "opus.json", "report.json").status == 1
    assert project.run_cli("compare", "report.json", "opus.json").status == 0


def test_pass_hat_k_and_pass_at_k_of_recorded_reward(project):
    write_suite(project, "tau-bench-airline/gpt-4o-airline.json", *WRITE_TOOL_OPTIONS, "--reward")
    gate = project.run("--agenteval-update-baseline").get_gate("reward")
    assert [round(value, 4) for value in gate["pass_hat_k"].values()] == [0.4417, 0.2944, 0.2333, 0.2]
    assert [round(value, 4) for value in gate["pass_at_k"].values()] == [0.4417, 0.5889, 0.675, 0.7333]
    assert len(gate["flaky"]) == 16
