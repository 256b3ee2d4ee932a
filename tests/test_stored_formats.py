"""Files written by a release must load in every later release. Never regenerate the files in stored/."""

import shutil

import pytest

from harness.data import REPOSITORY


@pytest.fixture(params=sorted((REPOSITORY / "tests/stored").iterdir()), ids=lambda path: path.name)
def stored_files(request, project):
    shutil.copytree(request.param, project.directory, dirs_exist_ok=True)


@pytest.mark.usefixtures("stored_files")
def test_stored_golden_file_baseline_and_judge_responses_still_match(project):
    run = project.run("--agenteval-verdicts=replay")
    assert run.status == 0, run
    assert [gate["comparison"]["paired"] for gate in run.report["gates"]] == [1, 1, 1]
    assert project.run_cli("compare", "saved-report.json", "report.json").status == 0


@pytest.mark.usefixtures("stored_files")
def test_stored_sessions_have_unchanged_outcomes(project):
    run = project.run_cli("evaluate", "sessions", "--verdicts=replay", "--json=report.json")
    assert (run.status, run.get_outcomes()) == (0, {"refund": ["passed"] * 3})
