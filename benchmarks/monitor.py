"""Time and memory of `agenteval monitor`, and the integrity of its results after SIGKILL.

    python benchmarks/monitor.py [--sessions 100000] [--remote-parents]

The traffic is synthetic and the stack needs no model, so this measures the monitor alone.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness.traffic import build_turn_spans, format_otlp_line
from pytest_agenteval.monitor.spool import is_sampled

SAMPLE_PERCENTAGE = 1
TURN_COUNT = 2
CONCURRENT_SESSIONS = 50
CONFIGURATION = """
[tool.agenteval.stacks.live]
"Check.Latency" = { max = 5 }
"""


def write_traffic(path, session_count, caller):
    """Write interleaved sessions. Each trace spans several lines, and only its last has the session id."""
    with path.open("w") as file:
        for first_index in range(0, session_count, CONCURRENT_SESSIONS):
            for number in range(TURN_COUNT):
                turns = [
                    build_turn_spans(f"s{n}", number, caller=caller)
                    for n in range(first_index, first_index + CONCURRENT_SESSIONS)
                ]
                file.writelines(format_otlp_line(spans) for spans in zip(*turns, strict=True))


def start_monitor(directory, output):
    options = ["--once", "--stack", "live", "--sample", str(SAMPLE_PERCENTAGE), "--output", output]
    command = [sys.executable, "-m", "pytest_agenteval", "monitor", "traces.jsonl", *options]
    return subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)


def verify_results(results, session_count):
    """Return whether the `results` file has exactly one complete record per sampled session."""
    records = [json.loads(text) for text in results.read_text().splitlines()]
    record_counts = Counter(record["session"] for record in records)
    expected_ids = {f"s{n}" for n in range(session_count) if is_sampled(f"s{n}", SAMPLE_PERCENTAGE)}
    partial_count = sum(
        len(record["traces"]) != TURN_COUNT or record["status"] != "passed" for record in records
    )
    faults = {
        "lost": len(expected_ids - record_counts.keys()),
        "repeated": record_counts.total() - len(record_counts),
        "partial": partial_count,
    }
    print(f"  {len(record_counts):,} judged of {len(expected_ids):,} in the sample;", faults)
    return not any(faults.values()) and record_counts.keys() == expected_ids


def measure_run(directory, session_count):
    start_time = time.monotonic()
    _, status, usage = os.wait4(start_monitor(directory, f"whole-{session_count}").pid, 0)
    seconds = time.monotonic() - start_time
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    file_megabytes = (directory / "traces.jsonl").stat().st_size / 2**20
    print(
        f"{session_count:,} sessions, {file_megabytes:.0f} MB: {seconds:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, peak {megabytes:.0f} MB"
    )
    return seconds, verify_results(
        directory / f"whole-{session_count}" / "results.jsonl", session_count
    ) and status == 0


def verify_recovery_after_kills(directory, session_count, seconds):
    """Kill and restart the monitor at random times while it reads, then whenever its results file grows."""
    results = directory / "killed" / "results.jsonl"
    rng = random.Random(0)
    kill_counts = Counter()

    def get_results_size():
        return results.stat().st_size if results.exists() else 0

    while True:
        initial_size = get_results_size()
        process = start_monitor(directory, "killed")
        deadline = time.monotonic() + 2 + rng.uniform(0, seconds / 3)
        while process.poll() is None and time.monotonic() < deadline and get_results_size() == initial_size:
            time.sleep(0.002)
        if process.poll() is not None:
            break
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.wait()
        kill_counts["judging" if get_results_size() else "reading"] += 1
    print(f"kills: {kill_counts['reading']} while reading and {kill_counts['judging']} while judging:")
    return verify_results(results, session_count) and process.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000, help="a multiple of 500")
    parser.add_argument(
        "--remote-parents", action="store_true", help="no trace has its root, as on AgentCore"
    )
    arguments = parser.parse_args()
    checks = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "pyproject.toml").write_text(CONFIGURATION)
        for session_count in (arguments.sessions // 10, arguments.sessions):
            write_traffic(
                directory / "traces.jsonl", session_count, "gateway" if arguments.remote_parents else None
            )
            seconds, is_complete = measure_run(directory, session_count)
            checks.append(is_complete)
        checks.append(verify_recovery_after_kills(directory, arguments.sessions, seconds))
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
