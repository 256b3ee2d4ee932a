import gzip
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from harness.aws import aws  # noqa: F401
from harness.traffic import START_TIME_NS, build_turn_spans, format_otlp_line
from pytest_agenteval.engine.project import Project
from pytest_agenteval.judges.protocol import Unavailable
from pytest_agenteval.monitor import file_source, log_source
from pytest_agenteval.monitor.file_source import FileSource
from pytest_agenteval.monitor.loop import Monitor, MonitorSettings
from pytest_agenteval.monitor.scoring import SessionScorer
from pytest_agenteval.monitor.spool import is_sampled
from pytest_agenteval.monitor.state import StateStore

IDLE_TIMEOUT = 100


@contextmanager
def open_monitor(monitor, percentage=100):
    """Yield a function that runs one iteration of the monitor with the clock fixed at its argument."""
    scorer = SessionScorer(Project.from_cwd(), "live", "test", monitor.output_directory / "verdicts")
    with (
        closing(StateStore(monitor.output_directory)) as state,
        closing(FileSource(monitor.trace_path, state)) as source,
    ):
        loop = Monitor(
            source,
            scorer,
            state,
            MonitorSettings(percentage, IDLE_TIMEOUT, window_size=10, source_name=str(monitor.trace_path)),
            print,
        )
        yield lambda now: loop.run_iteration(lambda: now)
    scorer.runner.close()


def test_idle_session_is_scored_exactly_once(monitor):
    with open_monitor(monitor) as run_iteration:
        monitor.append_lines(
            format_otlp_line(build_turn_spans("a", 0)), format_otlp_line(build_turn_spans("b", 0))
        )
        run_iteration(0)
        monitor.append_lines(format_otlp_line(build_turn_spans("a", 1)))
        run_iteration(99)
        assert (monitor.turn_counts, monitor.health["waiting"]) == ([], 2)
        run_iteration(100)
        assert monitor.turn_counts == [("b", 1)]
        run_iteration(199)
        assert monitor.turn_counts == [("a", 2), ("b", 1)]
        monitor.append_lines(
            format_otlp_line(build_turn_spans("a", 1)), format_otlp_line(build_turn_spans("b", 1))
        )  # a duplicate trace, and a resumed session
        run_iteration(200)
        run_iteration(300)
    assert [(record["session"], record["resumed"]) for record in monitor.records] == [
        ("b", False),
        ("a", False),
        ("b", True),
    ]


def test_restart_reads_backlog_before_detecting_idle_sessions(monitor):
    monitor.append_lines(format_otlp_line(build_turn_spans("a", 0)))
    with open_monitor(monitor) as run_iteration:
        run_iteration(0)
    monitor.append_lines(format_otlp_line(build_turn_spans("a", 1)))
    with open_monitor(monitor) as run_iteration:
        run_iteration(5000)
        run_iteration(5000 + IDLE_TIMEOUT)
    assert monitor.turn_counts == [("a", 2)]


def test_never_idle_session_is_scored_after_one_day(monitor):
    with open_monitor(monitor) as run_iteration:
        monitor.append_lines(format_otlp_line(build_turn_spans("a", 0)))
        run_iteration(0)
        monitor.append_lines(format_otlp_line(build_turn_spans("a", 1)))
        run_iteration(25 * 3600)
    assert monitor.turn_counts == [("a", 1)]


def test_session_with_discarded_trace_is_an_error(monitor):
    sampled_id = next(f"s{n}" for n in range(99) if is_sampled(f"s{n}", 50))
    unsampled_id = next(f"s{n}" for n in range(99) if not is_sampled(f"s{n}", 50))
    *child_spans, root = build_turn_spans(unsampled_id)
    root["attributes"]["gen_ai.conversation.id"] = root["attributes"].pop("session.id")
    late_span = child_spans[0] | {"spanId": "1234", "attributes": {"session.id": sampled_id}}
    with open_monitor(monitor, percentage=50) as run_iteration:
        for now, spans in enumerate([[*child_spans, root], [late_span], build_turn_spans(sampled_id, 1)]):
            monitor.append_lines(format_otlp_line(spans))
            run_iteration(now)
        run_iteration(500)
    assert [(record["session"], record["status"]) for record in monitor.records] == [(sampled_id, "error")]


def rotate_by_rename(path, number):
    path.rename(path.with_name(f"traces-2026-01-01T00-00-{number:02}.000-size.json"))


def rotate_by_copy_and_truncate(path, number):
    shutil.copy(path, f"{path}.{number}")
    path.write_bytes(b"")


def rotate_by_compression(path, number):
    path.with_name(f"{path.name}-202601{number:02}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize("seed", range(4))
def test_rotations_restarts_and_partial_lines_process_each_trace_once(monitor, monkeypatch, seed):
    monkeypatch.setattr(file_source, "BATCH_BYTES", 3000)
    rng = random.Random(seed)
    lines = [
        format_otlp_line([span])
        for number in range(2)
        for name in "abcdef"
        for span in build_turn_spans(name, number)
    ]
    while lines:
        with open_monitor(monitor) as run_iteration:
            for _ in range(min(len(lines), 8)):
                text = lines.pop(0)
                split_index = rng.choice([0, len(text) - 1, rng.randrange(len(text))])
                for chunk in (text[:split_index], text[split_index:]):
                    monitor.append_lines(chunk)
                    if rng.random() < 0.3:
                        run_iteration(0)
                if rng.random() < 0.25:
                    rng.choice([rotate_by_rename, rotate_by_copy_and_truncate, rotate_by_compression])(
                        monitor.trace_path, len(lines)
                    )
    assert monitor.run_once() == 0, monitor.output
    assert monitor.turn_counts == [(name, 2) for name in "abcdef"]
    assert monitor.health["traces"] == 12


def test_deleted_file_is_read_to_end_or_reported(monitor):
    monitor.append_lines(format_otlp_line(build_turn_spans("a")))
    with open_monitor(monitor) as run_iteration:
        run_iteration(0)
        monitor.append_lines(format_otlp_line(build_turn_spans("b")))
        monitor.trace_path.unlink()
        monitor.append_lines(format_otlp_line(build_turn_spans("c")))
        run_iteration(0)
        run_iteration(IDLE_TIMEOUT)
    assert monitor.turn_counts == [("a", 1), ("b", 1), ("c", 1)]
    monitor.trace_path.write_text(format_otlp_line(build_turn_spans("d")))
    assert monitor.run_once() == 1
    assert "no rotated copy" in monitor.output


@pytest.mark.parametrize("written_length", [0, 25, None])
def test_interrupted_result_write_is_completed_on_restart(monitor, monkeypatch, written_length):
    records = [{"session": "a"}, {"session": "b"}]
    with closing(StateStore(monitor.output_directory)) as state, monkeypatch.context() as patch:
        with state.open_transaction() as pending_records:
            pending_records.append({"session": "earlier"})
        patch.setattr(StateStore, "_flush_outbox", lambda self: None)
        with state.open_transaction() as pending_records:
            pending_records += records
        with (monitor.output_directory / "results.jsonl").open("a") as results:
            results.write(state.get("outbox")[1][:written_length])
    StateStore(monitor.output_directory).close()
    assert [record["session"] for record in monitor.records] == ["earlier", "a", "b"]


def test_repeatedly_killed_process_scores_each_session_once(monitor):
    session_ids = [f"s{number}" for number in range(300)]
    results = monitor.output_directory / "results.jsonl"
    command = [
        sys.executable,
        "-m",
        "pytest_agenteval",
        "monitor",
        "traces.json",
        "--sample=100",
        "--idle=0.1",
    ]
    for round_index in range(3):
        monitor.append_lines(
            *(
                format_otlp_line(build_turn_spans(name, 0) + build_turn_spans(name, 1))
                for name in session_ids[round_index::3]
            )
        )
        initial_size = results.stat().st_size if round_index else 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not (
                    results.exists() and results.stat().st_size > initial_size
                ):
                    time.sleep(0.001)
                assert process.poll() is None
            finally:
                process.kill()
        rotate_by_rename(monitor.trace_path, round_index)
    assert monitor.run_once() == 0, monitor.output
    assert monitor.turn_counts == sorted((name, 2) for name in session_ids)
    assert monitor.health["sessions"] == 300


ONLINE_CONFIG = """
[tool.agenteval.online.production]
sampling_percentage = 100
log_groups = ["/agent"]
service_name = "support.DEFAULT"
"""


def split_telemetry(spans, service="support.DEFAULT"):
    """Return `spans` without their message attributes, and log records that contain those attributes."""
    resource = {"resource": {"attributes": {"service.name": service}}}
    details = {"attributes": {"event.name": "gen_ai.client.inference.operation.details"}}
    stripped_spans = []
    records = []
    for span in spans:
        content = {key: value for key, value in span["attributes"].items() if key.endswith(".messages")}
        other_attributes = {key: value for key, value in span["attributes"].items() if key not in content}
        stripped_spans.append(span | resource | {"attributes": other_attributes})
        records.append(
            {"traceId": span["traceId"], "spanId": span["spanId"], "body": content} | details | resource
        )
    return stripped_spans, records


def test_log_source_reads_split_telemetry_and_late_events(monitor, aws, monkeypatch):  # noqa: F811
    monkeypatch.setattr(log_source, "BATCH_BYTES", 2000)
    monitor.configure(ONLINE_CONFIG)
    monitor.output_directory /= "production"
    aws.logs.page_size = 5
    now = int(time.time() * 1000)

    def put_session(name, minutes_ago, service="support.DEFAULT"):
        for group, items in zip(
            ["aws/spans", "/agent"], split_telemetry(build_turn_spans(name, caller="x"), service), strict=True
        ):
            aws.logs.put(group, "Started.", *items, timestamp=now - minutes_ago * 60_000)

    put_session("too old", 61)
    put_session("a", 50)
    put_session("b", 0)
    put_session("other service", 0, "billing.DEFAULT")
    assert monitor.run_cli("--online", "production", "--once") == 0, monitor.output
    put_session("late", 10)
    assert monitor.run_cli("--online", "production", "--once") == 0, monitor.output
    assert monitor.turn_counts == [("a", 1), ("b", 1), ("late", 1)]


def test_once_defers_partially_ingested_session(monitor, aws):  # noqa: F811
    recent_spans = [
        span | {"endTimeUnixNano": span["endTimeUnixNano"] - START_TIME_NS + time.time_ns()}
        for span in build_turn_spans("b")
    ]
    spans, records = split_telemetry(recent_spans)
    aws.logs.put("/agent", *build_turn_spans("a"), *spans)
    arguments = ["--log-group", "/agent", "--sample", "100", "--once"]
    monitor.configure("", '"Check.Latency" = { max = 1e10 }')
    assert monitor.run_cli(*arguments) == 0
    assert "left for the next run: 1 session" in monitor.output
    aws.logs.put("/agent", *records)
    assert monitor.run_cli(*arguments) == 0
    assert monitor.turn_counts == [("a", 1), ("b", 1)]


def test_shared_log_group_is_optional_and_named_group_is_required(monitor, aws):  # noqa: F811
    aws.logs.put("/agent", *build_turn_spans("a"))
    options = ["--once", "--sample", "100", "--service", "support.DEFAULT", "--log-group"]
    assert monitor.run_cli(*options, "/agent") == 0, monitor.output
    assert monitor.run_cli(*options, "/agnet") == 1
    assert "/agnet" in monitor.output
    aws.inject_error("FilterLogEvents", "AccessDenied")
    assert monitor.run_cli(*options, "/agent") != 0
    assert "logs:FilterLogEvents" in monitor.output


def test_unavailable_source_is_retried(monitor, monkeypatch):
    errors = iter([Unavailable("throttled"), KeyboardInterrupt()])

    def read_batches(self, *, is_final):
        raise next(errors)

    monkeypatch.setattr(FileSource, "read_batches", read_batches)
    monitor.append_lines("")
    assert monitor.run_cli("traces.json", "--idle", "0") == 2
    assert "will try again: throttled" in monitor.output
