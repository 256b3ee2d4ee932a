"""A temporary project in which pytest and the `agenteval` command run as subprocesses."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from harness.fork_server import can_fork, run_forked

_MODULES = {"pytest": "pytest", "agenteval": "pytest_agenteval"}


@dataclass
class RunResult:
    status: int
    """The exit status."""
    output: str
    """Standard output, then standard error."""
    directory: Path

    @cached_property
    def report(self):
        """The parsed report.json. NaN and Infinity raise `ValueError`."""

        def reject_constant(constant):
            raise ValueError(f"report.json contains {constant}, which is not valid JSON")

        return json.loads((self.directory / "report.json").read_bytes(), parse_constant=reject_constant)

    def get_outcomes(self, dimension=None):
        """Return the list of result outcomes by case name, optionally for one `dimension`."""
        outcomes = {}
        for result in self.report["results"]:
            if dimension in (None, result["dimension"]):
                outcomes.setdefault(result["case"], []).append(result["outcome"])
        return outcomes

    def get_gate(self, dimension):
        """Return the report's only verdict for `dimension`."""
        (gate,) = (gate for gate in self.report["gates"] if gate["dimension"] == dimension)
        return gate

    @cached_property
    def junit(self):
        """The `testcase` elements of junit.xml, by name."""
        tree = ElementTree.parse(self.directory / "junit.xml")
        return {testcase.get("name"): testcase for testcase in tree.iter("testcase")}

    @property
    def junit_failures(self):
        """The failure or error message of each unsuccessful test, by name."""
        messages = {}
        for name, testcase in self.junit.items():
            elements = testcase.findall("failure") + testcase.findall("error")
            if elements:
                messages[name] = elements[0].get("message")
        return messages

    @property
    def summary(self):
        """The output without pytest's short test summary, which truncates messages."""
        return self.output.partition("= short test summary info =")[0]

    def __repr__(self):
        return f"exit status {self.status}\n{self.output}"


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.xdist_arguments = []
        """Added to every pytest command."""
        self.configure("")

    def write(self, name, content):
        """Write `content` to the file `name` and return its path. Text is dedented; other values are JSON."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content)
        path.write_text(text, encoding="utf-8")
        return path

    def configure(self, settings):
        """Replace pyproject.toml, with `settings` after the `[tool.agenteval]` header."""
        self.write(
            "pyproject.toml", f"[tool.pytest.ini_options]\n[tool.agenteval]\n{textwrap.dedent(settings)}"
        )

    def write_golden(self, *scenarios, name="cases", **top_level_fields):
        return self.write(f"{name}.golden.json", {**top_level_fields, "scenarios": scenarios})

    def build_pytest_command(self, *args):
        # Load only the plugins that a test names, because the others add a second to each run.
        plugins = ["-p", "agenteval"]
        if {"-n", "--dist"} & {*args, *self.xdist_arguments}:
            plugins += ["-p", "xdist"]
        return [sys.executable, "-m", "pytest", *plugins, *self.xdist_arguments, *map(str, args)]

    def run_pytest(self, *args, **options):
        """Run pytest without adding `--agenteval`."""
        return self.run_command(self.build_pytest_command(*args), **options)

    def run(self, *args, **options):
        """Run `pytest --agenteval`, writing report.json and junit.xml."""
        result = self.run_pytest(
            "--agenteval", "--agenteval-json=report.json", "--junitxml=junit.xml", *args, **options
        )
        # Fill the cached properties before another run overwrites the files.
        if (self.directory / "report.json").exists():
            _ = result.report
            if (self.directory / "junit.xml").exists():
                _ = result.junit
        return result

    def run_cli(self, *args, **options):
        """Run the `agenteval` command."""
        return self.run_command([sys.executable, "-m", "pytest_agenteval", *map(str, args)], **options)

    def run_offered_command(self, run, **options):
        """Run the last command that the summary of `run` offers for recording the baseline."""
        commands = re.findall(r": ((?:pytest|agenteval) [\w -]*?-baseline\b.*)", run.summary)
        assert commands, run
        program, *arguments = shlex.split(commands[-1])
        return self.run_command([sys.executable, "-m", _MODULES[program], *arguments], **options)

    def build_environment(self, **overrides):
        return {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200", **overrides}

    def run_command(self, command, *, env=None, stdin="", timeout=180, preload=True):
        """Run `command`. Pass `preload=False` if the test depends on a new interpreter."""
        environment = self.build_environment(**env or {})
        options = {"cwd": self.directory, "env": environment, "input": stdin, "timeout": timeout}
        if preload and can_fork(command, environment):
            process = run_forked(command, **options)
        else:
            process = subprocess.run(
                command, capture_output=True, encoding="utf-8", errors="replace", **options
            )
        return RunResult(process.returncode, process.stdout + process.stderr, self.directory)


def build_messages(*texts, calls=()):
    """Return OpenAI messages for alternating user and assistant `texts`.

    `calls` precede the first response. Each is a name, (name, arguments) or (name, arguments, result).
    """
    roles = ("user", "assistant")
    messages = [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]
    tool_messages = []
    for index, call in enumerate(calls):
        fields = (call,) if isinstance(call, str) else call
        defaults = (None, {}, "ok")[len(fields) :]
        name, arguments, result = (*fields, *defaults)
        call_id = f"c{index}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        tool_messages.append({"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]})
        tool_messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return [*messages[:1], *tool_messages, *messages[1:]]
