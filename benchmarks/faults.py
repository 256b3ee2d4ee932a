"""The behaviour of a run when its judge or its own processes fail."""

import json
import os
import signal
import time

from bench import build_judged_suite

XDIST_MODES = {"": [], ", -n 2": ["-n", "2"]}
REPORT_OPTION = "--agenteval-json=report.json"
# A limit on file size makes every write fail part of the way through, as a full disk does.
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
"""
KILL_WORKER = """
import os
def pytest_runtest_call(item):
    if item.name == "case_40":
        os.kill(os.getpid(), 9)
"""
KILL_IN_WRITE = """
import os
os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
"""


def read_outcomes(directory):
    return [result["outcome"] for result in json.loads((directory / "report.json").read_text())["results"]]


def measure_judge_faults(bench):
    """A judge that fails, on 200 cases of three dimensions"""
    recoverable_faults = {"throttles above 4": {"throttle_above": 4}, "30% HTTP 500": {"errors": 0.3}}
    for name, behaviour in recoverable_faults.items():
        for mode, options in XDIST_MODES.items():
            bench.judge.configure(**behaviour)
            directory = bench.create_project(build_judged_suite())
            timing = bench.measure_once(bench.build_pytest_command(REPORT_OPTION, *options), directory)
            passed_count = read_outcomes(directory).count("passed")
            bench.check_target(
                f"{name}{mode}: all scored", f"{passed_count} of 600 in {timing}", passed_count == 600
            )
        bench.judge.configure(**behaviour)
        peer = bench.measure_once(
            [bench.get_executable("pydantic-evals"), "with_pydantic_evals.py"], directory
        )
        bench.print_result(f"{name}, pydantic-evals", f"{peer.output.split()[-1]} of 600 in {peer}")
    for reply, max_seconds in {
        "prose": 30,
        "truncated": 30,
        "hung": 15,
        "unauthorised": 5,
        "unreachable": 10,
    }.items():
        for mode, options in XDIST_MODES.items():
            bench.judge.configure(reply=reply)
            directory = bench.create_project(build_judged_suite(extra="judge_timeout = 2"))
            variables = {"OPENAI_BASE_URL": "http://127.0.0.1:9"} if reply == "unreachable" else {}
            timing = bench.measure_once(
                bench.build_pytest_command(REPORT_OPTION, *options), directory, **variables
            )
            is_met = (
                timing.status != 0
                and set(read_outcomes(directory)) == {"error"}
                and timing.wall_seconds < max_seconds
            )
            bench.check_target(f"{reply}{mode}: only errors, within {max_seconds} s", timing, is_met)


def measure_process_faults(bench):
    """A run that is stopped while it records a baseline, on 80 cases"""
    for mode, options in XDIST_MODES.items():
        command = bench.build_pytest_command(
            REPORT_OPTION, "--agenteval-update-baseline", "--agenteval-trials=1", *options
        )
        faults = {"Ctrl-C": signal.SIGINT, "kill -9": signal.SIGKILL, "kill -9 in a write": KILL_IN_WRITE}
        faults |= {"a full disk": FULL_DISK, **({"a killed worker": KILL_WORKER} if options else {})}
        for name, fault in faults.items():
            bench.judge.configure()
            directory = bench.create_project(
                build_judged_suite(case_count=80, extra='verdict_store = "verdicts"')
            )
            bench.measure_once([*command, "-k", "case_7", "-n", "0"], directory)
            original_contents = {
                path: path.read_bytes()
                for path in (*directory.glob("*baseline*"), *directory.glob("*.jsonl"))
            }
            (directory / "report.json").unlink()
            status = _run_with_fault(fault, bench, command, directory)
            is_intact = all(path.read_bytes() == content for path, content in original_contents.items())
            report = directory / "report.json"
            is_reported_as_failed = status != 0 and (
                not report.exists() or '"status": "incomplete"' in report.read_text()
            )
            cached_count = len(list((directory / "verdicts").glob("*.json")))
            rerun = bench.measure_once(command, directory)
            is_met = (
                is_reported_as_failed
                and is_intact
                and (rerun.status, rerun.requests) == (0, 80 - cached_count)
            )
            bench.check_target(
                f"{name}{mode}: fails, files intact", f"exit {status}, {cached_count} verdicts reused", is_met
            )


def _run_with_fault(fault, bench, command, directory):
    """Run `command` and return its exit status. `fault` is a signal to send, or conftest.py source."""
    if isinstance(fault, str):
        (directory / "conftest.py").write_text(fault)
    process = bench.start(command, directory)
    if not isinstance(fault, str):
        while len(list((directory / "verdicts").glob("*.json"))) < 30 and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, fault)
    status = process.wait(120)
    (directory / "conftest.py").unlink(missing_ok=True)
    return status
