import json

import pytest

from pytest_agenteval.cli import main


class MonitorHarness:
    """A project with a trace file, and helpers that run `agenteval monitor` in this process."""

    def __init__(self, project, capsys):
        self.project = project
        self._capsys = capsys
        self.trace_path = project.directory / "traces.json"
        self.output_directory = project.directory / "agenteval-monitor"
        self.output = ""
        self.configure("")

    def configure(self, extra_toml, stack='"Check.Latency" = { max = 5 }'):
        self.project.configure(
            f'judge = "openai:scripted"\nstack = "live"\n[tool.agenteval.stacks.live]\n{stack}\n{extra_toml}'
        )

    def append_lines(self, *lines):
        with self.trace_path.open("a") as file:
            file.writelines(lines)

    def run_cli(self, *arguments):
        """Return the exit code, and store stdout and stderr in `output`."""
        exit_code = main(["monitor", *arguments])
        self.output = "".join(self._capsys.readouterr())
        return exit_code

    def run_once(self, *arguments):
        return self.run_cli("traces.json", "--once", "--sample", "100", *arguments)

    @property
    def records(self):
        path = self.output_directory / "results.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def turn_counts(self):
        """The id and turn count of each scored session, sorted by id."""
        return sorted((record["session"], len(record["traces"])) for record in self.records)

    @property
    def health(self):
        return json.loads((self.output_directory / "health.json").read_text())


@pytest.fixture
def monitor(project, capsys):
    return MonitorHarness(project, capsys)
