"""`monitor --once` repeats a verdict only for the same input and options."""

import pytest

from harness.traffic import build_turn_spans, format_otlp_line
from pytest_agenteval.monitor.state import RUN_FINISHED_KEY, StateStore


def format_sessions(prefix, count=20):
    return "".join(format_otlp_line(build_turn_spans(f"{prefix}{index}")) for index in range(count))


@pytest.mark.parametrize("arguments", [["--sample", "100"], ["--service", "billing"]])
def test_verdict_is_not_repeated_for_other_options(monitor, arguments):
    monitor.append_lines(format_sessions("s"))
    assert monitor.run_once("--sample", "50") == 0
    assert monitor.run_once("--sample", "50", *arguments) == 1
    assert "other input or options" in monitor.output
    assert "passed" not in monitor.output
    assert monitor.run_once("--sample", "50") == 0


@pytest.mark.parametrize("name", ["traces.json", "other.json"])
@pytest.mark.parametrize("content", ["", format_sessions("monday")], ids=["empty", "already-read"])
def test_verdict_is_not_repeated_for_other_input(monitor, name, content):
    for prefix in ("monday", "tuesday"):
        monitor.trace_path.write_text(format_sessions(prefix))
        assert monitor.run_once() == 0
    monitor.project.write(name, content)
    for _ in range(2):
        assert monitor.run_cli(name, "--once", "--sample", "100") == 1
        assert "passed" not in monitor.output


def test_verdict_is_repeated_after_rotation(monitor):
    monitor.append_lines(format_sessions("s"))
    assert monitor.run_once() == 0
    monitor.trace_path.rename("traces.json.1")
    monitor.trace_path.touch()
    assert monitor.run_once() == 0


def test_totals_of_unfinished_run_do_not_count_for_other_file(monitor):
    monitor.append_lines(format_sessions("s"))
    assert monitor.run_once() == 0
    state = StateStore(monitor.output_directory)
    with state.open_transaction():
        state.put(RUN_FINISHED_KEY, False)
    state.close()
    monitor.project.write("other.json", format_sessions("other", 2))
    assert monitor.run_cli("other.json", "--once", "--sample", "100") == 0
    assert "2 of 2" in monitor.output


def test_invalid_duration_is_reported_without_function_name(monitor, capsys):
    with pytest.raises(SystemExit, match="4"):
        monitor.run_once("--idle", "abc")
    assert "--idle: must be a number, not 'abc'" in capsys.readouterr().err
