"""Checks that the baseline requires, and the commands that failure messages offer."""

import json
import subprocess

import pytest

from harness.noisy import NoisySuite
from harness.project import build_messages

GATE_ITEM = "gate[main: score]"
MARKER_HOOK = (
    "import pytest\ndef pytest_collection_modifyitems(items):\n    items[0].add_marker(pytest.mark.{})"
)
TOOL_AGENT = """
    import json, pathlib
    from pytest_agenteval import Turn

    def make(case):
        path = pathlib.Path(f"runs.{case.scenario_id}")
        with path.open("a") as log:
            log.write("x")
        idle_counts = json.loads(pathlib.Path("idle.json").read_text())
        is_idle = len(path.read_text()) <= idle_counts.get(case.scenario_id, 0)
        return lambda text: Turn(response="ok", tool_calls=[] if is_idle else [{"name": "find"}])

    def is_fine(tool_call): return True
"""


@pytest.fixture
def suite(project):
    noisy_suite = NoisySuite(project)
    noisy_suite.set_cases(**{f"c{i}": f"Question {i}." for i in range(6)})
    noisy_suite.record_baseline()
    return noisy_suite


def assert_offered_command_resolves(project, run, **options):
    assert run.status == 1, run
    recording_run = project.run_offered_command(run, **options)
    assert recording_run.status == 0, recording_run
    final_run = project.run(**options)
    assert final_run.status == 0, final_run
    return final_run


@pytest.mark.parametrize(
    ("conftest", "cause"),
    [
        (MARKER_HOOK.format("skip"), "skipped"),
        (MARKER_HOOK.format("xfail"), "expected to fail"),
        ("import pytest\ndef pytest_runtest_setup(item): item.name == 'c0' and pytest.skip()", "skipped"),
        ("def pytest_collection_modifyitems(items): del items[0]", "deselected by a hook"),
    ],
    ids=["skip", "xfail", "runtime skip", "hook"],
)
def test_unscored_baseline_case_fails_until_accepted_and_keeps_its_scores(project, suite, conftest, cause):
    project.write("conftest.py", conftest)
    suite.set_scores(c0=[0])
    run = project.run()
    assert f"being {cause}: " in run.junit_failures["required"]
    assert "1 unscored baseline case" in run.output
    assert_offered_command_resolves(project, run)
    assert suite.baseline_scores["c0"] == [1] * 5


@pytest.mark.usefixtures("with_and_without_xdist")
def test_deleted_case_is_removed_by_fill_without_agent_or_key(project, suite):
    suite.set_cases(**{f"c{i}": f"Question {i}." for i in range(5)})
    run = project.run()
    assert "no longer in the test files" in run.junit_failures["required"]
    agent_source = (project.directory / "bot.py").read_text()
    project.write("bot.py", agent_source.replace("def make", "def renamed"))
    assert project.run_offered_command(run).status == 0
    assert list(suite.baseline_scores) == [f"c{i}" for i in range(5)]


@pytest.mark.parametrize("change", ["deleted", "ignored", "skips itself"])
def test_lost_module_keeps_its_scores_until_accepted(project, change):
    suite = NoisySuite(project, cases=1)
    source = (
        f"import pytest\n@pytest.mark.agenteval('main')\ndef test_it(): return {build_messages('q', '1')}"
    )
    module = project.write("test_more.py", source)
    suite.record_baseline()
    if change == "deleted":
        module.unlink()
    elif change == "ignored":
        project.write("conftest.py", "collect_ignore = ['test_more.py']")
    else:
        project.write("test_more.py", source.replace("\n", "\npytest.importorskip('absent')\n", 1))
    assert project.run("--agenteval-fill-baseline").status == 1
    assert "test_it" in suite.baseline_scores
    assert_offered_command_resolves(project, project.run())
    assert ("test_it" in suite.baseline_scores) == (change == "skips itself")


@pytest.mark.parametrize(
    "options",
    [
        ["-k", "c1"],
        ["-m", "not slow"],
        ["--deselect", "cases.golden.json::c0"],
        ["--ignore=more.golden.json"],
        ["cases.golden.json::c1"],
        ["more.golden.json"],
        ["--agenteval-stack=Check.PII"],
    ],
    ids=" ".join,
)
def test_command_line_selection_makes_a_passing_partial_run(project, options):
    suite = NoisySuite(project, cases=2)
    project.write_golden({"scenario_id": "other", "input": "Hi."}, name="more")
    project.write(
        "conftest.py", "def pytest_itemcollected(item): item.name == 'c0' and item.add_marker('slow')"
    )
    suite.record_baseline("-o", "markers=slow")
    original_scores = suite.baseline_scores
    run = project.run(*options, "-o", "markers=slow")
    assert (run.status, run.report["partial"]) == (0, True), run
    suite.record_baseline(*options, "-o", "markers=slow")
    assert suite.baseline_scores == original_scores


def test_narrowed_runs_recognize_the_cases_of_a_moved_file(project, suite):
    (project.directory / "cases.golden.json").rename("moved.golden.json")
    run = project.run("-k", "c1")
    assert (run.status, run.report["deselected_count"]) == (0, 5)
    suite.set_scores(c1=[0])
    assert "c1 (5/5 to 0/" in project.run("moved.golden.json::c1").output
    assert project.run("--agenteval-fill-baseline", "moved.golden.json").status == 0
    assert sorted(json.loads(suite.baseline.read_text())["cases"]) == [
        f"moved.golden.json::c{i}" for i in range(6)
    ]


def test_fill_ends_an_accepted_skip_once_the_case_runs_again(project, suite):
    project.write("conftest.py", MARKER_HOOK.format("skip"))
    assert project.run("--agenteval-fill-baseline", "--agenteval-accept=c0").status == 0
    assert "skip_accepted" in suite.baseline.read_text()
    project.write("conftest.py", "")
    assert project.run("--agenteval-fill-baseline").status == 0
    assert "skip_accepted" not in suite.baseline.read_text()


def test_total_failure_offers_no_command_and_cannot_replace_the_baseline(project, suite):
    suite.set_scores([0])
    assert "--agenteval-accept" not in project.run().output
    assert project.run("--agenteval-update-baseline", "--agenteval-accept=all").status == 1
    assert suite.baseline_scores["c0"] == [1] * 5


def test_fully_skipped_suite_says_to_omit_the_flag(project, suite):
    project.write("conftest.py", "import pytest\ndef pytest_runtest_setup(item): pytest.skip('no key')")
    run = project.run()
    assert (run.status, "omit --agenteval in it" in run.output) == (1, True)


def test_removed_dimension_fails_until_accepted_and_new_hard_dimension_passes(project, suite):
    settings = 'agent_factory = "bot:make"\nstack = {{ "Check.PII" = true, "bot:score" = {} }}'
    project.configure(settings.format('{ min = 1, pass_rate = "baseline" }'))
    assert project.run().status == 0
    project.configure(settings.format("false"))
    assert_offered_command_resolves(project, project.run())
    assert list(json.loads(suite.baseline.read_text())["dimensions"]) == ["Check.PII"]


def test_new_baseline_dimension_is_filled_without_changing_other_scores(project, suite):
    stack = '"Check.PII" = { pass_rate = "baseline" }, "bot:score" = { min = 1, pass_rate = "baseline" }'
    project.configure(f'agent_factory = "bot:make"\nstack = {{ {stack} }}')
    run = project.run()
    suite.set_scores([0])
    assert project.run_offered_command(run).status == 0
    assert suite.baseline_scores["c0"] == [1] * 5
    suite.set_scores()
    assert project.run().status == 0


@pytest.mark.parametrize(
    ("scores", "status", "trial_count"), [([1], 0, 1), ([0, 1], 0, 5), ([0, 1, 0, 1], 1, 5), ([0], 1, 5)]
)
def test_new_case_that_fails_once_must_pass_four_of_five(project, suite, scores, status, trial_count):
    suite.set_cases(**{f"c{i}": f"Question {i}." for i in range(7)})
    suite.set_scores(c6=scores)
    run = project.run()
    assert (run.status, suite.count_trials("c6")) == (status, trial_count)
    if status:
        final_run = assert_offered_command_resolves(project, run)
        assert ("1 known failure" in final_run.output) == (scores == [0])


def test_edited_cases_meet_the_same_tests_and_their_gains_offset_nothing(project):
    suite = NoisySuite(project, cases=12)
    gaining_names = [f"c{i}" for i in range(6, 12)]
    suite.set_scores(**{name: [0] for name in gaining_names})
    suite.record_baseline()
    for unedited_count in (0, 6):
        names = [f"c{i}" for i in range(12)]
        suite.set_cases(*names[:unedited_count], **dict.fromkeys(names[unedited_count:], "Hello?"))
        suite.set_scores([0, 1, 0], **{name: [1] for name in gaining_names})
        comparison = project.run().get_gate("score")["comparison"]
        assert (comparison["outcome"], len(comparison["edited"])) == ("regressed", 12 - unedited_count)


def test_case_with_nothing_to_judge_is_confirmed_and_then_fails(project):
    project.configure('agent_factory = "bot:make"\nstack = "bot:is_fine"')
    project.write("bot.py", TOOL_AGENT)
    project.write("idle.json", {})
    project.write_golden(*({"scenario_id": f"c{i}", "input": f"q{i}"} for i in range(3)))
    assert project.run("--agenteval-update-baseline").status == 0
    project.write("idle.json", {"c1": 7})
    assert project.run().status == 0
    project.write("idle.json", {"c1": 1000})
    run = project.run()
    assert "now give it nothing to judge (c1)" in run.output
    assert project.run("--agenteval-update-baseline").status == 1
    assert_offered_command_resolves(project, project.run())


@pytest.mark.usefixtures("with_and_without_xdist")
@pytest.mark.parametrize("scores", [{"c2": [0]}, {"c0": [0, 1, 0], "c1": [0, 1, 0], "c2": [0, 1, 0]}])
def test_recording_refuses_a_regression_and_its_command_reuses_the_trials(project, suite, scores):
    original_content = suite.baseline.read_bytes()
    suite.set_scores(**scores)
    run = project.run("--agenteval-update-baseline")
    trial_count = suite.count_trials()
    assert (run.status, suite.baseline.read_bytes()) == (1, original_content)
    accepting_run = project.run_offered_command(run)
    assert (accepting_run.status, suite.count_trials()) == (0, trial_count), accepting_run
    assert (len(suite.baseline_scores["c2"]), sum(suite.baseline_scores["c2"]) <= 1) == (5, True)


@pytest.mark.parametrize("change", ["file", "environment"])
def test_refused_trials_are_not_reused_after_a_change(project, suite, change):
    suite.set_scores(c2=[0])
    project.write("prompt.txt", "Be brief.")
    run = project.run("--agenteval-update-baseline")
    trial_count = suite.count_trials()
    if change == "file":
        project.write("prompt.txt", "Be very brief.")
    assert (
        project.run_offered_command(run, env={"MODEL": "new"} if change == "environment" else {}).status == 0
    )
    assert suite.count_trials() == trial_count + 30


def test_unknown_accepted_name_is_rejected_before_any_trial(project, suite):
    run = project.run("--agenteval-update-baseline", "--agenteval-accept=scor")
    assert (run.status, "Did you mean 'score'?" in run.output, suite.count_trials()) == (4, True, 0)
    assert project.run("--agenteval-accept=score").status == 4
    project.write_golden({"scenario_id": "c0", "input": "Hi."}, name="more")
    assert "names several cases" in project.run("--agenteval-fill-baseline", "--agenteval-accept=c0").output


def test_recording_refuses_a_new_case_that_never_passes(project, suite):
    suite.set_cases(**{f"c{i}": f"Question {i}." for i in range(7)})
    suite.set_scores(c6=[0])
    for option in ("update", "extend", "fill"):
        run = project.run(f"--agenteval-{option}-baseline")
        assert (run.status, "c6" in suite.baseline_scores) == (1, False)
    assert project.run_offered_command(run).status == 0
    assert suite.baseline_scores["c6"] == [0] * 5


def test_first_baseline_lists_known_failures_and_needs_one_pass(project):
    suite = NoisySuite(project, cases=2)
    suite.set_scores([0])
    for options in (["--agenteval-update-baseline"], []):
        run = project.run(*options)
        assert (run.report["status"], "this gate could never fail" in run.output) == ("error", True)
    suite.set_scores(c1=[0])
    assert "known failures: c1" in suite.record_baseline().output


def test_errored_trial_costs_only_itself_and_fill_replaces_it(project):
    suite = NoisySuite(project)
    suite.set_scores(c1=[1, "not a number", 1])
    run = project.run("--agenteval-update-baseline")
    assert (run.status, suite.baseline_scores["c1"], len(suite.baseline_scores)) == (1, [1] * 4, 6)
    assert "could not convert string to float" in run.output
    suite.set_scores()
    assert project.run_offered_command(run).status == 0
    assert (suite.baseline_scores["c1"], suite.count_trials()) == ([1] * 5, 1)
    assert "is unchanged" in project.run("--agenteval-fill-baseline").output


def test_non_blocking_gate_is_reported_and_neither_fails_nor_runs_more_trials(project, suite):
    suite.set_gate('{ min = 1, pass_rate = "baseline", blocking = false }')
    suite.set_scores([0])
    run = project.run("--agenteval-markdown=summary.md")
    gate = run.get_gate("score")
    assert (run.status, suite.count_trials(), gate["outcome"], gate["failed"]) == (0, 6, "failed", 6)
    assert "1 non-blocking gate" in run.output
    assert "Regressed (not blocking): score." in (project.directory / "summary.md").read_text()
    project.write("script.json", "not JSON, so that the factory raises")
    assert project.run().status == 1


def test_undecided_drop_leads_the_headline_with_both_rates(project, suite):
    suite.set_scores(c0=[0, 1], c1=[0, 1], c2=[0, 1], c3=[1, 1, 0, 1])
    run = project.run("--agenteval-markdown=summary.md", "--agenteval-trials=5")
    sentence = "Undecided drop: score, from 100.0% to 86.7%."
    assert (run.status, sentence in run.output) == (0, True), run
    assert sentence in (project.directory / "summary.md").read_text()


def test_threshold_allows_for_floating_point_error(project):
    suite = NoisySuite(project, cases=1, gate="0.8")
    suite.set_scores([0.1 + 0.7])
    assert project.run().status == 0


def test_concurrent_updates_lose_no_case(project):
    suite = NoisySuite(project, cases=4, gate="1")
    project.write(
        "conftest.py",
        """
        import glob, os, time, pytest

        @pytest.fixture(scope="session", autouse=True)
        def wait_for_other_process():
            yield
            open(f"done.{os.getpid()}", "w").close()
            while len(glob.glob("done.*")) < 2:
                time.sleep(0.001)
        """,
    )
    command = project.build_pytest_command("--agenteval", "--agenteval-update-baseline", "-k")
    processes = [
        subprocess.Popen([*command, names], env=project.build_environment(), stdout=subprocess.DEVNULL)
        for names in ("c0 or c1", "c2 or c3")
    ]
    assert [process.wait(60) for process in processes] == [0, 0]
    assert sorted(suite.baseline_scores) == ["c0", "c1", "c2", "c3"]


def test_two_branches_that_fill_new_cases_merge_without_conflict(project):
    suite = NoisySuite(project, cases=30)
    suite.record_baseline()
    base = suite.baseline.read_text()
    project.write("base.json", base)
    for name in ("left", "right"):
        suite.baseline.write_text(base)
        golden_path = project.write_golden({"scenario_id": name, "input": name}, name=name)
        assert project.run("--agenteval-fill-baseline").status == 0
        suite.baseline.rename(f"{name}.json")
        golden_path.unlink()
    merge = project.run_command(["git", "merge-file", "--stdout", "left.json", "base.json", "right.json"])
    assert (merge.status, len(json.loads(merge.output)["cases"])) == (0, 32)


def run_shards(project, *options, numbers=(1, 2)):
    for number in numbers:
        project.run_pytest(
            "--agenteval", f"--agenteval-shard={number}/2", f"--agenteval-json={number}.json", *options
        )


def test_shard_confirms_its_own_broken_case(project):
    suite = NoisySuite(project, cases=30)
    suite.set_scores([1, 0, 1, 0, 1], c0=[1])
    suite.record_baseline()
    suite.set_scores(c0=[0])
    run_shards(project)
    merged = project.run_cli("merge", "1.json", "2.json")
    assert "too few trials" in project.run_cli("merge", "1.json", "2.json", "--update-baseline").output
    assert (merged.status, "c0 (5/5 to 0/" in merged.output) == (1, True), merged


def test_merge_rejects_stale_shards_and_repeated_trials(project, suite):
    run_shards(project, "--agenteval-extend-baseline")
    assert [project.run_cli("merge", "1.json", "2.json", "--extend-baseline").status for _ in range(2)] == [
        0,
        4,
    ]
    assert suite.baseline_scores["c0"] == [1] * 10
    report = json.loads((project.directory / "1.json").read_text())
    project.write("other_commit.json", {**report, "commit": "0123abc"})
    assert "ran on commit" in project.run_cli("merge", "other_commit.json", "2.json").output
    run_shards(project, "--agenteval-stack=Check.PII", numbers=[1])
    assert "their cases or stacks differ" in project.run_cli("merge", "1.json", "2.json").output
    suite.set_cases(*(f"c{i}" for i in range(6)))
    run_shards(project, numbers=[1])
    assert "their cases or stacks differ" in project.run_cli("merge", "1.json", "2.json").output


def test_compare_fails_when_a_complete_run_lacks_a_case_or_dimension(project):
    suite = NoisySuite(project, gate="1")
    settings = 'agent_factory = "bot:make"\nstack = {{ "Check.PII" = {}, "bot:score" = 1 }}'
    project.configure(settings.format("true"))
    project.run_pytest("--agenteval", "--agenteval-json=a.json")
    project.run_pytest("--agenteval", "--agenteval-json=partial.json", "-k", "c1")
    project.configure(settings.format("false"))
    project.run_pytest("--agenteval", "--agenteval-json=fewer_dimensions.json")
    project.configure(settings.format("true"))
    suite.set_cases("c0")
    project.run_pytest("--agenteval", "--agenteval-json=fewer_cases.json")
    names = ("partial", "fewer_dimensions", "fewer_cases")
    assert [project.run_cli("compare", "a.json", f"{name}.json").status for name in names] == [0, 1, 1]


def test_pytest_neither_requires_nor_drops_cases_that_evaluate_recorded(project):
    suite = NoisySuite(project, cases=1, gate="1")
    project.write("logs/call.json", build_messages("q", "1"))
    project.write("logs/other.json", build_messages("r", "1"))
    assert project.run_cli("evaluate", "logs", "--update-baseline").status == 0
    suite.record_baseline()
    assert (project.run().report["partial"], sorted(suite.baseline_scores)) == (
        False,
        ["c0", "call", "other"],
    )
    (project.directory / "logs/other.json").unlink()
    run = project.run_cli("evaluate", "logs")
    assert (run.status, project.run_offered_command(run).status) == (1, 0)
    assert sorted(suite.baseline_scores) == ["c0", "call"]


def test_against_lists_blocking_metadata_trials_and_evaluator_source(project):
    suite = NoisySuite(project, gate="1")
    project.write_golden({"scenario_id": "c", "input": "q", "metadata": {"limit": 1}, "trials": 3})
    identity = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "Start"]):
        assert project.run_command([*identity, *arguments]).status == 0
    project.write_golden({"scenario_id": "c", "input": "q", "metadata": {"limit": 9}})
    suite.set_gate("{ min = 1, blocking = false }")
    source = (project.directory / "bot.py").read_text()
    project.write("bot.py", source.replace("float(session.turns[0].response)", "1.0"))
    assert project.run("--agenteval-against=main").report["gate_changes"] == [
        "Metadata edited: 1 case (c).",
        "Trials changed from 3 to 1: 1 case (c).",
        "score loosened from '>= 1' to '>= 1, not blocking': 1 case (c).",
        "score: its source code changed: 1 case (c).",
    ]
