import runpy
import shutil
import sys

import pytest

from harness import aws as fake_aws
from harness.data import REPOSITORY
from harness.project import RunResult
from pytest_agenteval.cli import main

aws = fake_aws.aws
FAST_POLLING_SETTINGS = "\n[tool.agenteval.aws]\npoll_interval = 0.001\ningestion_timeout = 2\n"


@pytest.fixture
def configure(project):
    """Return `project.configure` with a minimal `poll_interval`. `aws` adds keys to the `aws` table."""
    return lambda settings="", aws="": project.configure(f"{settings}{FAST_POLLING_SETTINGS}{aws}")


@pytest.fixture
def cli(project, capsys):
    """Return a function that runs the `agenteval` command in this process."""

    def run_cli(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return RunResult(status, "".join(capsys.readouterr()), project.directory)

    return run_cli


@pytest.fixture
def example(project, aws, monkeypatch):
    """Copy the example and register its Lambda function. Yield a function that edits its settings."""
    shutil.copytree(REPOSITORY / "examples" / "agentcore", project.directory, dirs_exist_ok=True)
    settings = project.directory / "pyproject.toml"
    settings.write_text(settings.read_text() + FAST_POLLING_SETTINGS)
    handler = runpy.run_path(project.directory / "checks.py")["no_internal_notes"]
    aws.evaluation.lambdas["arn:aws:lambda:us-east-1:123456789012:function:no-internal-notes"] = handler
    monkeypatch.setattr(sys, "path", list(sys.path))

    def replace_setting(old, new):
        assert old in settings.read_text()
        settings.write_text(settings.read_text().replace(old, new))

    yield replace_setting
    for module in ("checks", "shop"):
        sys.modules.pop(module, None)
