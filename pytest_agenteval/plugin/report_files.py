"""The report files that pytest's options request."""

import argparse
from pathlib import Path

from ..engine.report_files import ReportFile, invalidate_report_files
from ..formats.saved_run import get_sessions_path
from .options import REPORT_OPTIONS


def is_running_trials(option: argparse.Namespace) -> bool:
    """Return whether the parsed options request a run, and not only a listing."""
    return not (option.collectonly or option.setuponly or option.agenteval_dry_run or option.help)


def get_report_paths(option: argparse.Namespace, invocation_directory: Path) -> dict[str, Path]:
    """Return the requested paths by format. That of "sessions" is a directory."""
    requested_paths = {kind: getattr(option, f"agenteval_{kind}") for kind in REPORT_OPTIONS}
    return {kind: invocation_directory / path for kind, path in requested_paths.items() if path}


def list_report_files(paths: dict[str, Path], shard: tuple[int, int] | None = None) -> list[ReportFile]:
    """Return the files that a run of `shard` writes for the `paths` from `get_report_paths`."""
    return [
        ReportFile(
            kind, get_sessions_path(path, shard) if kind == "sessions" else path, f"--agenteval-{kind}"
        )
        for kind, path in paths.items()
    ]


def invalidate_reports(option: argparse.Namespace, invocation_directory: Path) -> None:
    """Mark the earlier reports at the requested paths as incomplete, if `option` requests a run."""
    if is_running_trials(option):
        invalidate_report_files(list_report_files(get_report_paths(option, invocation_directory)))
