"""Runs the shell steps of the workflow that `agenteval init` writes, with a fake `gh`."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

# Responds to each read with response.json, and logs the arguments of each write.
_FAKE_GH_SCRIPT = """\
#!/bin/sh
case "$*" in
  *--silent*) echo "$*" >> "$RUNNER_TEMP/writes" ;;
  *) cat "$RUNNER_TEMP/response.json" ;;
esac
"""


class Runner:
    def __init__(self, project, temp_directory):
        if not all(map(shutil.which, ("bash", "jq", "git"))):
            pytest.skip("needs bash, jq and git on PATH, as a GitHub runner has")
        self.project = project
        self.temp_directory = temp_directory
        (temp_directory / "gh").write_text(_FAKE_GH_SCRIPT)
        (temp_directory / "gh").chmod(0o755)

    @property
    def workflow(self):
        return yaml.safe_load((self.project.directory / ".github/workflows/agenteval.yml").read_bytes())

    def find_step(self, name_prefix):
        steps = (step for job in self.workflow["jobs"].values() for step in job["steps"])
        return next(step for step in steps if step.get("name", "").startswith(name_prefix))

    def run(self, name_prefix, api_pages=(), **env):
        """Run the step whose name starts with `name_prefix`. The GitHub API responds with `api_pages`."""
        (self.temp_directory / "response.json").write_text("".join(map(json.dumps, api_pages)))
        (self.temp_directory / "writes").write_text("")
        env = {
            "PATH": os.pathsep.join(
                [str(self.temp_directory), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "PYTEST_PLUGINS": "pytest_agenteval.plugin",
            "RUNNER_TEMP": str(self.temp_directory),
            "GITHUB_OUTPUT": str(self.temp_directory / "output"),
            "GITHUB_PATH": str(self.temp_directory / "path"),
            "GITHUB_STEP_SUMMARY": str(self.temp_directory / "step.md"),
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_RUN_ID": "5",
            **env,
        }
        return self.project.run_command(["bash", "-e", "-c", self.find_step(name_prefix)["run"]], env=env)

    def read(self, name):
        return (self.temp_directory / name).read_text("utf-8")


@pytest.fixture
def runner(project, tmp_path_factory):
    """A workflow runner in an empty git repository."""
    runner = Runner(project, tmp_path_factory.mktemp("runner"))
    (project.directory / "pyproject.toml").unlink()
    run_git(project, "init", "-b", "main")
    return runner


def run_git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    result = project.run_command(["git", *identity, *arguments], env={"GIT_CONFIG_GLOBAL": os.devnull})
    assert result.status == 0, result
