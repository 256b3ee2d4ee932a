"""Shared benchmark helpers: tool installation, temporary projects and process timing."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from jobs.work import CRITERIA, MESSAGES, TRAJECTORY
from judge import SimulatedJudge

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
PACKAGES = {
    "pytest-agenteval": [str(BENCHMARKS_DIRECTORY.parent)],
    "with-plugins": [str(BENCHMARKS_DIRECTORY.parent), "pytest-asyncio", "pytest-cov"],
    "pytest": ["pytest"],
    "pydantic-evals": ["pydantic-evals", "pydantic-ai-slim[openai]"],
    "deepeval": ["deepeval", "pytest-xdist"],
}
OFFLINE_VARIABLES = {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "AWS_EC2_METADATA_DISABLED": "true"}
DUMMY_CREDENTIALS = {
    "OPENAI_API_KEY": "dummy",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
}


@dataclass
class Timing:
    wall_seconds: float
    cpu_seconds: float
    megabytes: float
    status: int
    output: str
    requests: int

    def __str__(self):
        request_text = f", {self.requests} requests" if self.requests else ""
        return (
            f"{self.wall_seconds:.2f} s, CPU {self.cpu_seconds:.2f} s, {self.megabytes:.0f} MB{request_text}"
        )


class Bench:
    def __init__(self, venv_directory, temp_directory, repeats):
        self.venv_directory = venv_directory
        self.temp_directory = temp_directory
        self.repeats = repeats
        self.judge = SimulatedJudge()
        self.missed_targets = []
        self._installed = set()

    def get_executable(self, tool, name="python"):
        """Return the path of executable `name` in the virtual environment of `tool`, installing it if needed.

        pytest-agenteval is reinstalled once per benchmark run, so that the current source is measured.
        """
        directory = self.venv_directory / tool
        includes_source = str(BENCHMARKS_DIRECTORY.parent) in PACKAGES[tool]
        if tool not in self._installed and (includes_source or not (directory / "installed").exists()):
            if not directory.exists():
                subprocess.run([sys.executable, "-m", "venv", directory], check=True)
            install = [directory / "bin/python", "-m", "pip", "install", "-q", *PACKAGES[tool]]
            subprocess.run(install, check=True, env=self._build_environment(), stderr=subprocess.DEVNULL)
            (directory / "installed").touch()
        self._installed.add(tool)
        return str(directory / "bin" / name)

    def _build_environment(self, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "PYTHON", "PYTEST_", "GITHUB_"))
        }
        url = self.judge.url
        endpoints = {
            "JUDGE_URL": url,
            "OPENAI_BASE_URL": f"{url}/v1",
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": "us-east-1",
        }
        return {
            **inherited,
            **OFFLINE_VARIABLES,
            **DUMMY_CREDENTIALS,
            **endpoints,
            **{name: str(value) for name, value in variables.items()},
        }

    def start(self, command, directory, output=subprocess.DEVNULL, **variables):
        options = {"stdout": output, "stderr": subprocess.STDOUT, "start_new_session": True}
        return subprocess.Popen(command, cwd=directory, env=self._build_environment(**variables), **options)

    def measure_once(self, command, directory, **variables):
        with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("w+") as result_file:
            initial_request_count = self.judge.requests
            self.start(
                [sys.executable, "-S", BENCHMARKS_DIRECTORY / "timer.py", result_file.name, *command],
                directory,
                output,
                **variables,
            ).wait()
            output.seek(0)
            return Timing(*json.load(result_file), output.read(), self.judge.requests - initial_request_count)

    def measure_median(self, command, directory, *, setup=None, repeats=None, status=0, **variables):
        """Return the timing with the median wall time. Each repeat clears the cache, then calls `setup`."""
        timings = []
        for _ in range(repeats or self.repeats):
            shutil.rmtree(directory / ".pytest_cache", ignore_errors=True)
            if setup:
                setup()
            timing = self.measure_once(command, directory, **variables)
            timings.append(timing)
            if timing.status != status:
                raise SystemExit(
                    f"{command} exited with {timing.status}, not {status}:\n{timing.output[-3000:]}"
                )
        return sorted(timings, key=lambda timing: timing.wall_seconds)[len(timings) // 2]

    def build_pytest_command(self, *options):
        return [self.get_executable("pytest-agenteval", "pytest"), "-q", "--agenteval", *options]

    def build_cli_command(self, *arguments):
        return [self.get_executable("pytest-agenteval", "agenteval"), *arguments]

    def create_project(self, files):
        directory = Path(tempfile.mkdtemp(dir=self.temp_directory))
        shutil.copytree(BENCHMARKS_DIRECTORY / "jobs", directory, dirs_exist_ok=True)
        for name, text in {"pyproject.toml": format_pyproject(""), **files}.items():
            (directory / name).write_text(text, encoding="utf-8")
        return directory

    def print_result(self, label, result):
        print(f"  {label:<58} {result}", flush=True)

    def check_target(self, label, result, is_met):
        self.print_result(label, f"{result}  [{'met' if is_met else 'MISSED'}]")
        if not is_met:
            self.missed_targets.append(label)


def format_pyproject(text):
    return f"[tool.pytest.ini_options]\npythonpath = ['.']\n[tool.agenteval]\n{text}\n"


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def build_judged_suite(
    concurrency=8, judge_concurrency=16, extra="", judge="openai:gpt-4.1", case_count=None
):
    """Return the project files, by name, that run the workload of jobs/work.py."""
    scale = '[{ value = 1, label = "Met" }, { value = 0, label = "Missed" }]'
    lines = [f'agent = "work:agent"\njudge = "{judge}"\nstack = "quality"\n{extra}']
    lines += [
        f"concurrency = {concurrency}\njudge_concurrency = {judge_concurrency}",
        "[tool.agenteval.evaluators.quality]",
    ]
    lines += ['level = "TRACE"\ninstructions = "Assess {assistant_turn}, given {context}."']
    lines += [
        f'dimensions.{n} = {{ instructions = "{text}", scale = {scale} }}' for n, text in CRITERIA.items()
    ]
    rows = ({"scenario_id": f"case_{n}", "input": text} for n, text in enumerate(MESSAGES[:case_count]))
    return {
        "pyproject.toml": format_pyproject("\n".join(lines)),
        "lamps.golden.jsonl": format_json_lines(rows),
    }


def build_recorded_turn(number, result="ok"):
    calls = [{"name": name, "arguments": {"order": number}, "result": result} for name in TRAJECTORY]
    return {"input": f"Refund order {number}.", "response": "Done.", "tool_calls": calls}


def build_trajectory_cases(count):
    """Return `count` recorded cases with five tool calls each."""
    return [
        {
            "scenario_id": f"case_{n}",
            "session": {"turns": [build_recorded_turn(n)]},
            "expected_trajectory": TRAJECTORY,
        }
        for n in range(count)
    ]
