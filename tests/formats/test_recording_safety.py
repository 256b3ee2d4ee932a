"""Recording loses no typed or finished work, and does not fill in a case that has changed."""

import signal
import tempfile
from pathlib import Path

import pytest

from harness.files import load_case_file
from harness.project import build_messages
from pytest_agenteval.cli import main

OUTPUT_PATH = Path("recorded.golden.yaml")


@pytest.fixture
def run_chat(project, monkeypatch):
    """Return a function that runs `agenteval record` on steps: messages, or functions to call in between."""
    project.configure('agent = "string:capwords"')

    def run_steps(steps, *arguments):
        remaining_steps = iter([*steps, "/quit"])

        def read_input(_):
            while callable(step := next(remaining_steps)):
                step()
            return step

        monkeypatch.setattr("builtins.input", read_input)
        return main(["record", *arguments])

    return run_steps


def read_inputs(path=OUTPUT_PATH):
    return {case.scenario_id: case.inputs for case in load_case_file(Path(path).absolute())}


@pytest.mark.parametrize("suffix", ["yaml", "json", "jsonl", "csv"])
def test_chat_is_saved_after_every_turn(run_chat, suffix):
    name = f"a.golden.{suffix}"
    snapshots = []

    def save_snapshot():
        snapshots.append(read_inputs(name))

    assert (
        run_chat(["one", save_snapshot, "two: [2]", save_snapshot, "/new", "one", "x", "y"], "-o", name) == 0
    )
    assert snapshots == [{"one": ["one"]}, {"one": ["one", "two: [2]"]}]
    assert read_inputs(name) == {"one": ["one", "two: [2]"], "one_2": ["one", "x", "y"]}


@pytest.mark.parametrize("name", ["single.golden.json", "pyproject.toml/a.golden.yaml"])
def test_unusable_output_is_refused_before_first_prompt(project, run_chat, name):
    project.write("single.golden.json", {"scenario_id": "a", "input": "hi"})
    assert run_chat([lambda: pytest.fail("prompted")], "-o", name) == 4


def test_edits_during_chat_are_preserved(project, run_chat):
    project.write("one.json", build_messages("other", "ok"))
    steps = ["one", lambda: main(["record", "one.json"]), "two"]
    assert run_chat(steps) == 0
    assert read_inputs() == {"one": ["one", "two"], "one_2": ["other"]}
    assert run_chat(["three", OUTPUT_PATH.unlink, "four"]) == 0
    assert read_inputs() == {"three": ["three", "four"]}


def test_chat_continues_in_temporary_file_if_output_becomes_invalid(project, run_chat, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.directory))
    assert run_chat(["one", lambda: OUTPUT_PATH.write_text("[unclosed"), "two", "three"]) == 0
    (path,) = project.directory.glob("agenteval-*/recorded.golden.yaml")
    assert read_inputs(path) == {"one": ["one", "two", "three"]}
    assert OUTPUT_PATH.read_text() == "[unclosed"


@pytest.mark.parametrize(
    ("statement", "status"), [("sys.exit(0)", 1), ("os.kill(os.getpid(), 15)", -signal.SIGTERM)]
)
def test_turns_survive_agent_that_changes_directory_and_exits(project, statement, status):
    project.configure('agent = "bot:agent"')
    project.write(
        "bot.py",
        f'import os, sys\ndef agent(text):\n os.chdir("..")\n if text == "end": {statement}\n return "ok"',
    )
    project.write("a/b/c/keep", "")
    project.directory /= "a/b/c"
    assert project.run_cli("record", stdin="one\ntwo\nend\n").status == status
    assert read_inputs(project.directory / OUTPUT_PATH) == {"one": ["one", "two"]}


def test_requested_id_gets_unused_suffixes(project):
    project.write(OUTPUT_PATH.name, "scenarios:\n- {scenario_id: same_3, input: x}\n")
    for index in range(4):
        project.write(f"logs/{index}.json", build_messages("Hi", "ok"))
    assert main(["record", "logs", "--id", "same"]) == 0
    assert list(read_inputs()) == ["same_3", "same", "same_2", "same_4", "same_5"]


def record_cases(project, statement_in_last_case):
    """Run --agenteval-record on three cases, and return the run and their expected responses."""
    project.configure('agent = "bot:agent"\nstack = "Check.Contains"')
    project.write(
        "bot.py",
        f"""
        import os, pathlib, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        path = pathlib.Path("cases.golden.json")
        def agent(message):
            if message == "last":
                {statement_in_last_case}
            return "ok"
        """,
    )
    inputs = {"a": "first", "b": "second", "c": "last"}
    path = project.write_golden(*({"scenario_id": name, "turns": [text]} for name, text in inputs.items()))
    run = project.run("--agenteval-record")
    return run, [case.turns[0].expected_response for case in load_case_file(path)]


def test_interrupted_recording_keeps_finished_cases(project):
    run, responses = record_cases(
        project, "time.sleep(1); os.kill(os.getpid(), signal.SIGINT); time.sleep(1)"
    )
    assert (run.status, responses) == (2, ["ok", "ok", None]), run


def test_case_edited_during_run_is_not_filled_in(project):
    run, responses = record_cases(project, "path.write_text(path.read_text().replace('second', 'edited'))")
    assert responses == ["ok", None, "ok"], run
    assert "Edited during the run" in run.output
