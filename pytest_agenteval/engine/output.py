"""Writing a finished run's baseline and reports."""

from collections.abc import Mapping
from pathlib import Path

from ..model.run import Run
from ..model.suite import Suite
from ..reports.commands import Commands
from ..reports.explanation import explain_run
from ..reports.redaction import redact_credentials
from .baseline_file import record_baseline
from .project import Project


def finalize_run(suite: Suite, run: Run, project: Project, commands: Commands) -> Run:
    """Record the baseline if the mode asks for it, and return `run` as the reports show it."""
    if suite.options.is_recording:
        run = record_baseline(suite, run, project, commands)
    return redact_credentials(explain_run(run, suite, commands))


def write_reports(run: Run, project: Project, paths: Mapping[str, Path]) -> None:
    """Write the report files in `paths`, which is keyed by format, and call other plugins' reports."""
    project.hook.pytest_agenteval_report(run=run, paths=paths)
