import shlex
import sqlite3
import stat
from contextlib import closing

import pytest

from harness.docs import read_code_blocks
from harness.judge import HttpResponse
from harness.traffic import build_span, build_turn_spans, format_otlp_line
from pytest_agenteval import load_cases
from pytest_agenteval.monitor.spool import is_sampled
from pytest_agenteval.monitor.state import StateStore

HELPFULNESS_GATE = '"Builtin.Helpfulness" = true'


@pytest.mark.parametrize("caller", [None, "gateway"])
def test_sampled_session_is_complete_when_only_last_span_has_id(monitor, caller):
    session_ids = [f"s{number}" for number in range(200)]
    for number in range(2):
        turns = [build_turn_spans(name, number, caller=caller) for name in session_ids]
        monitor.append_lines(*map(format_otlp_line, zip(*turns, strict=True)))
    assert monitor.run_once("--sample", "20") == 0, monitor.output
    assert monitor.turn_counts == sorted((name, 2) for name in session_ids if is_sampled(name, 20))
    assert (monitor.health["traces"], monitor.health["waiting"]) == (400, 0)
    with closing(sqlite3.connect(monitor.output_directory / "state.sqlite")) as state:
        assert state.execute("SELECT count(*) FROM spans").fetchone() == (0,)


def test_sample_has_expected_size_and_includes_smaller_sample():
    small, large = (
        {n for n in range(20_000) if is_sampled(f"session-{n}", percentage)} for percentage in (1, 10)
    )
    assert 160 < len(small) < 240
    assert 1870 < len(large) < 2130
    assert small < large


def test_docs_example_prints_documented_output(monitor, judge):
    monitor.project.write("pyproject.toml", read_code_blocks("docs/monitor.md", "toml")[0].text)
    judge.fail_on("No idea")
    monitor.append_lines(
        *(
            format_otlp_line(build_turn_spans(f"s{n}", reply="No idea." if n == 0 else "It has shipped."))
            for n in range(20)
        )
    )
    _, _, *arguments = shlex.split(
        read_code_blocks("docs/monitor.md", "sh")[0].text.splitlines()[-1], comments=True
    )
    assert monitor.run_cli(*arguments, "--judge", "openai:scripted") == 0, monitor.output
    assert read_code_blocks("docs/monitor.md", "text")[0].text in monitor.output


def test_failure_outside_window_fails_run_and_rerun(monitor, judge):
    monitor.configure("", HELPFULNESS_GATE)
    judge.fail_on("No idea")
    monitor.append_lines(format_otlp_line(build_turn_spans("bad", reply="No idea.")))
    assert monitor.run_once("--window", "2") == 1
    assert monitor.run_once("--window", "2") == 1
    assert "Nothing is new" in monitor.output
    monitor.append_lines(
        *(format_otlp_line(build_turn_spans(f"good{n}", prompt=f"Order {n}?")) for n in range(3))
    )
    assert monitor.run_once("--window", "2") == 0
    (health,) = monitor.health["dimensions"]
    assert (health["dimension"], health["passed"], health["failed"]) == ("Builtin.Helpfulness", 2, 0)
    assert [record["status"] for record in monitor.records] == ["failed", "passed", "passed", "passed"]
    assert len(judge.requests) == 4


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("pass_rate = 0.5", 0),
        ("pass_rate = 0.6", 1),
        ('pass_rate = "baseline"', 1),
        ("pass_rate = 0.5, mean = 0.9", 1),
    ],
)
def test_gate_thresholds_determine_exit_code(monitor, judge, gate, status):
    monitor.configure("", f'"Builtin.Helpfulness" = {{ min = 0.8, {gate} }}')
    judge.fail_on("No idea")
    monitor.append_lines(
        format_otlp_line(build_turn_spans("bad", reply="No idea.")),
        format_otlp_line(build_turn_spans("good")),
    )
    assert monitor.run_once() == status, monitor.output


def test_unscored_or_unreadable_input_fails_run(monitor):
    monitor.configure("", '"Check.Latency" = { max = 5, pass_rate = 0.1 }')
    monitor.append_lines(format_otlp_line([build_span("ping", "GET /ping", {})]))
    assert (monitor.run_once(), monitor.records) == (1, [])
    assert "nothing was checked" in monitor.output

    crashed = build_turn_spans("crashed")
    crashed[-1]["status"] = {"code": 2, "message": "out of memory"}
    expected_errors = {
        format_otlp_line(build_turn_spans("cut")[:2]): "is incomplete",
        format_otlp_line([*crashed[:2], crashed[-1]]): "the agent raised: out of memory",
        '{"resourceSpans": [\n': "not valid JSON",
        '{"resourceSpans": 1}\n': "is damaged",
        '{"resourceSpans": [': "is truncated",
    }
    for number, (text, message) in enumerate(expected_errors.items()):
        monitor.append_lines(format_otlp_line(build_turn_spans(f"good{number}")), text)
        assert monitor.run_once() == 1
        latest = {record["status"]: record["error"] for record in monitor.records[-2:]}
        assert latest.keys() == {"passed", "error"}
        assert message in latest["error"]


@pytest.mark.parametrize("error_response", [HttpResponse(401), None], ids=["judge", "budget"])
def test_sessions_stay_pending_while_judge_is_stopped(monitor, judge, error_response):
    monitor.configure("", HELPFULNESS_GATE)
    monitor.append_lines(
        *(format_otlp_line(build_turn_spans(f"s{n}", prompt=f"Order {n}?")) for n in range(40))
    )
    original_script = judge.script
    judge.set_responses(original_script, error_response or original_script)
    assert (
        monitor.run_once("--judge", "openai:gpt-4o", *([] if error_response else ["--budget", "0.0001"])) == 1
    )
    assert "are kept" in monitor.output
    assert monitor.health["waiting"] == 40 - len(monitor.records) > 0
    judge.script = original_script
    assert monitor.run_once("--judge", "openai:gpt-4o") == 0, monitor.output
    assert monitor.turn_counts == sorted((f"s{n}", 1) for n in range(40))


def test_draft_replays_failure_with_private_data_masked(monitor, judge):
    monitor.configure("", HELPFULNESS_GATE)
    private_text = "I am jo@example.com, and my key is sk-proj-abcdefghijklmnop1234."
    judge.script = lambda request: {
        key: private_text if value == "Because." else value
        for key, value in request.build_response(-1 if "No idea" in request.prompt else 0).items()
    }
    monitor.append_lines(
        format_otlp_line(build_turn_spans("../../bad \ud800", prompt=private_text, reply="No idea.")),
        format_otlp_line(build_turn_spans("good")),
    )
    assert monitor.run_once("--drafts", "drafts") == 1
    (draft,) = (monitor.project.directory / "drafts").iterdir()
    (case,) = load_cases(draft)
    assert case.inputs == ["I am [email], and my key is [credential]."]
    assert (case.stack, case.references) == ("live", set())
    assert case.metadata["missed"] == ["Builtin.Helpfulness"]
    assert case.metadata["observed"][0]["response"] == "No idea."
    assert {record["draft"] for record in monitor.records} == {None, f"drafts/{draft.name}"}
    assert monitor.records[0]["results"][0]["reason"] == case.inputs[0]
    assert {path.name for path in monitor.output_directory.iterdir()} == {
        ".gitignore",
        "health.json",
        "results.jsonl",
        "state.sqlite",
    }
    assert stat.S_IMODE((monitor.output_directory / "state.sqlite").stat().st_mode) == 0o600


def test_service_option_excludes_other_services(monitor):
    monitor.append_lines(
        format_otlp_line(build_turn_spans("included")),
        format_otlp_line(build_turn_spans("excluded"), service="billing"),
    )
    assert monitor.run_once("--service", "support") == 0
    assert monitor.turn_counts == [("included", 1)]


@pytest.mark.parametrize(
    ("stack", "arguments", "message"),
    [
        ('"Builtin.Correctness" = true', [], "Builtin.Correctness needs {expected_response}"),
        ('"Check.Latency" = { max = 1, tags = ["a"] }', [], "live traffic has no tags"),
        (HELPFULNESS_GATE, ["--stack", "liv"], "Did you mean 'live'?"),
        (HELPFULNESS_GATE, ["--online", "x"], "no online configuration is named 'x'"),
        (HELPFULNESS_GATE, ["--sample", "0"], "--sample is a percentage"),
        (HELPFULNESS_GATE, ["--log-group", "g"], "not both"),
        (HELPFULNESS_GATE, ["--verdicts", "replay"], "no stored verdicts"),
    ],
)
def test_invalid_options_are_rejected_before_reading(monitor, stack, arguments, message):
    monitor.configure("", stack)
    monitor.append_lines(format_otlp_line(build_turn_spans("s")))
    assert monitor.run_once(*arguments) == 4
    assert message in monitor.output
    assert not monitor.output_directory.exists()


def test_invalid_source_or_state_is_rejected(monitor):
    assert monitor.run_once() == 4
    assert "traces.json: is not a file" in monitor.output
    monitor.append_lines('{\n "resourceSpans": []\n}\n')
    assert monitor.run_once() == 4
    assert "is not JSON Lines" in monitor.output
    with closing(StateStore(monitor.output_directory)):
        assert monitor.run_once() == 4
    assert "another monitor is using it" in monitor.output
    (monitor.output_directory / "state.sqlite").write_text("not a database" * 20)
    assert monitor.run_once() == 4
    assert "Delete it to reset the monitor" in monitor.output


@pytest.mark.parametrize("session_count", [1, 2, 3])
def test_replacement_file_with_same_first_line_is_read_from_start(monitor, session_count):
    banner = '{"message": "starting"}\n'
    new_ids = [f"new{number}" for number in range(session_count)]
    monitor.append_lines(
        banner, format_otlp_line(build_turn_spans("old0")), format_otlp_line(build_turn_spans("old1"))
    )
    assert monitor.run_once() == 0
    monitor.trace_path.write_text(
        banner + "".join(format_otlp_line(build_turn_spans(name)) for name in new_ids)
    )
    assert monitor.run_once() == 0, monitor.output
    assert [name for name, _ in monitor.turn_counts] == [*new_ids, "old0", "old1"]
