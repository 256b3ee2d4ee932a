"""Report paths never replace other files, and an earlier pass never stands for a later run."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.project import build_messages
from pytest_agenteval import InputError
from pytest_agenteval.cli import main
from pytest_agenteval.engine.report_files import ReportFile, invalidate_report_files, validate_report_files
from pytest_agenteval.model.run import Run
from pytest_agenteval.reports.json_report import render_json
from pytest_agenteval.reports.markdown import render_markdown
from pytest_agenteval.reports.page import render_html

STORED_DIRECTORY = Path(__file__).parent.parent / "stored" / "format_1"
REPORT_OPTIONS = ["--json=r.json", "--markdown=r.md", "--html=r.html"]


@pytest.fixture(autouse=True)
def _configured(project):
    project.configure('agent = "bot:agent"\nstack = "Check.PII"')
    project.write("bot.py", 'def agent(message): return "ok"')
    project.write_golden(*({"scenario_id": name, "input": name} for name in "abcdef"))
    for name in ("1", "2"):
        project.write(f"logs/{name}.json", build_messages(f"question {name}", "ok"))


def read_files():
    return {
        path: path.read_bytes()
        for path in Path().glob("**/*.*")
        if "cache" not in str(path) and path.is_file()
    }


def assert_reports_are_incomplete():
    assert json.loads(Path("r.json").read_text())["status"] == "incomplete"
    assert Path("r.md").read_text().startswith("Incomplete")
    assert Path("r.html").read_text().startswith("Incomplete")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("evaluate --json logs/1.json logs/2.json", "is not a JSON report"),
        ("evaluate logs/1.json --json logs/1.json", "is an input"),
        ("evaluate logs --html bot.py", "is not an HTML report"),
        ("evaluate logs --markdown first.json", "is not a Markdown report"),
        ("evaluate logs --json agenteval-baseline.json", "reserved"),
        ("evaluate logs --json new.golden.json", "reserved"),
        ("evaluate logs/1.json --json logs", "is a directory"),
        ("evaluate logs --json bot.py/r.json", "bot.py is a file"),
        ("evaluate logs --json out --html out", "also the path of --json"),
        ("compare first.json second.json --json second.json", "is an input"),
        ("merge first.json --json first.json", "is an input"),
        ("calibrate Check.PII labels.csv --json logs/1.json", "is not a calibration report"),
        ("aws batch --json logs/1.json", "is not a JSON report"),
        ("aws export cases.golden.json -o logs/1.json", "is not an exported dataset"),
    ],
)
def test_command_refuses_path_of_other_file(capsys, command, expected_message):
    for name in ("first.json", "second.json"):
        assert main(["evaluate", "logs", "--json", name]) == 0
    original_files = read_files()
    assert main(command.split()) == 4
    assert expected_message in capsys.readouterr().err
    assert read_files() == original_files


@pytest.mark.parametrize("gate_changes", [[], ["a threshold was lowered"]])
@pytest.mark.parametrize(
    ("kind", "render"), [("json", render_json), ("markdown", render_markdown), ("html", render_html)]
)
def test_report_placeholder_and_empty_file_are_replaceable(kind, render, gate_changes):
    reports = [ReportFile(kind, Path("report"), "--option")]
    for text in ("", render(Run(gate_changes=gate_changes))):
        Path("report").write_text(text)
        validate_report_files(reports, "baseline.json")
    invalidate_report_files(reports)
    assert "did not get as far" in Path("report").read_text()
    validate_report_files(reports, "baseline.json")


def test_released_files_are_recognized_by_kind():
    sessions = ReportFile("sessions", STORED_DIRECTORY / "sessions" / "sessions.jsonl", "--sessions")
    validate_report_files(
        [ReportFile("json", STORED_DIRECTORY / "saved-report.json", "--json"), sessions], ""
    )
    with pytest.raises(InputError, match="is not a JSON report"):
        validate_report_files(
            [ReportFile("json", STORED_DIRECTORY / "agenteval-baseline.json", "--json")], ""
        )


@pytest.mark.parametrize("name", ["dataset.json", "dataset.jsonl"])
def test_export_replaces_earlier_export(name):
    assert [main(["aws", "export", "cases.golden.json", "-o", name]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", ["evaluate missing.json", "merge logs/1.json", "compare a.json b.json"])
def test_refused_command_invalidates_earlier_reports(command):
    assert main(["evaluate", "logs", *REPORT_OPTIONS]) == 0
    assert main([*command.split(), *REPORT_OPTIONS]) == 4
    assert_reports_are_incomplete()


def test_refused_calibration_invalidates_earlier_report(project):
    project.write("labels.csv", "input,response,expected_response,label\na,x,x,pass\nb,no,x,fail\n")
    statuses = []
    for name in ("labels.csv", "missing.csv", "labels.csv"):
        main(["calibrate", "Check.Contains", name, "--json=r.json"])
        statuses.append(json.loads(Path("r.json").read_text())["status"])
    assert statuses == ["passed", "error", "passed"]


def test_merge_keeps_shard_that_is_value_of_json_option(project):
    assert project.run_pytest("--agenteval", "--agenteval-shard=1/2", "--agenteval-json=1.json").status == 0
    original_files = read_files()
    assert main(["merge", "--json", "1.json", "2.json"]) == 4
    assert read_files() == original_files


@pytest.mark.parametrize("cause", ["conftest", "--unknown-option", "--agenteval-sessions=bot.py"])
def test_refused_pytest_run_invalidates_earlier_reports(project, cause):
    assert main(["evaluate", "logs", *REPORT_OPTIONS]) == 0
    if cause == "conftest":
        project.write("conftest.py", "import missing_module")
    options = [option.replace("--", "--agenteval-") for option in REPORT_OPTIONS]
    assert project.run_pytest("--agenteval", *options, cause).status == 4
    assert_reports_are_incomplete()
    assert "def agent" in Path("bot.py").read_text()


def test_pytest_refuses_path_of_test_module(project):
    path = project.write("test_a.py", "def test_sum(): pass")
    run = project.run_pytest("--agenteval", "--agenteval-html", "test_a.py")
    assert (run.status, path.read_text()) == (4, "def test_sum(): pass"), run


def test_report_to_redirected_stdout_keeps_other_output(project):
    path = project.write("build.log", "earlier step\n")
    command = project.build_pytest_command("--agenteval", "--agenteval-markdown=/dev/stdout")
    with path.open("a") as log_file:
        subprocess.run(command, stdout=log_file, env=project.build_environment(), check=True)
    text = path.read_text()
    assert text.startswith("earlier step")
    assert text.index("test session starts") < text.index("agenteval: passed") < text.rindex(" passed in ")


def test_run_without_trials_keeps_saved_sessions(project):
    assert project.run("--agenteval-sessions=runs").status == 0
    path = Path("runs/sessions.jsonl")
    original_text = path.read_text()
    project.write("broken/test_b.py", "import missing_module")
    for arguments in (["cases.golden.json", "-k", "misspelt"], ["missing.golden.yaml"], []):
        assert project.run("--agenteval-sessions=runs", *arguments).status != 0
        assert path.read_text() == original_text


@pytest.mark.parametrize("command", ["evaluate", "record"])
def test_file_in_directory_is_never_skipped_silently(project, capsys, command):
    for name in ("notes.txt", ".hidden.json", ".gitignore"):
        project.write(f"logs/{name}", "text")
    assert main([command, "logs"]) == 0
    output = capsys.readouterr().out
    assert [name in output for name in ("notes.txt", ".hidden.json", ".gitignore")] == [True, True, False]
    Path("logs/3.json.gz").write_bytes(gzip.compress(b"[]"))
    assert main([command, "logs"]) == 4
    assert "3.json.gz: is compressed" in capsys.readouterr().err


def run_without_write_override(project, command):
    """Run `command` so that file permissions apply, even to root."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    return project.run_command([*prefix, *command])


def test_unreadable_subdirectory_is_an_error(project):
    Path("logs/private").mkdir(mode=0)
    command = [project.build_pytest_command()[0], "-m", "pytest_agenteval", "evaluate", "logs"]
    run = run_without_write_override(project, command)
    Path("logs/private").rmdir()
    assert run.status == 4, run
    assert "private: cannot be read" in run.output


def test_read_only_checkout_runs(project, judge):
    project.configure('agent = "bot:agent"\njudge = "openai:test"\nstack = "Builtin.Helpfulness"')
    project.directory.chmod(0o555)
    run = run_without_write_override(project, project.build_pytest_command("--agenteval"))
    project.directory.chmod(0o755)
    assert run.status == 0, run
    assert judge.requests
    assert not Path(".pytest_cache").exists()
