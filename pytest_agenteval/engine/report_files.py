"""Checking and invalidating the requested report files before a run, for pytest and for the commands."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model.errors import InputError
from ..model.golden_suffixes import GOLDEN_SUFFIXES
from ..model.run import Run
from ..reports.json_report import render_json
from ..runtime.files import find_standard_stream, write_atomically

UNFINISHED_REASON = "the run did not get as far as judging its gates"
_TEXT_PLACEHOLDER = f"Incomplete: {UNFINISHED_REASON}.\n"
_HEADER_BYTES = 4096
_JSON_HEADER = r'\{\s*"format":\s*\d+,\s*"status":\s*"\w+",\s*'


class _FileKind(NamedTuple):
    description: str
    header_pattern: str
    """Matches the start of such a file from any release, so a pattern may only gain alternatives."""


_FILE_KINDS = frozendict(
    json=_FileKind("a JSON report", _JSON_HEADER + '"gates":'),
    calibration=_FileKind("a calibration report", _JSON_HEADER + '"problems":'),
    markdown=_FileKind(
        "a Markdown report",
        r"## \S+ agenteval: \w+\s|(> \[!WARNING\]\s+> )?\*\*This branch changes the gate itself",
    ),
    html=_FileKind("an HTML report", r'<!doctype html>.*<meta name="generator" content="pytest-agenteval,'),
    sessions=_FileKind("a saved run", r'\{"format": "agenteval-sessions"'),
    dataset=_FileKind(
        "an exported dataset",
        r'\{\n "scenarios": \[\n  \{\n   "scenario_id": '
        r'|\{"scenario_id": "[^\n]*?", ("turns": \[\{"input": |"input": [^\n]*"actor_profile": )',
    ),
)


class ReportFile(NamedTuple):
    kind: str
    """A key of `_FILE_KINDS`."""
    path: Path
    option: str
    """The command-line option that requested the file."""


def validate_report_files(
    reports: Sequence[ReportFile], baseline_name: str, input_paths: Sequence[Path] = ()
) -> None:
    """Raise `InputError` if writing one of `reports` would replace anything but an earlier such report."""
    options_by_path: dict[str, str] = {}
    for report in reports:
        if find_standard_stream(report.path) or report.path.is_char_device() or report.path.is_fifo():
            continue
        problem = _find_problem(report, baseline_name, input_paths)
        first_option = options_by_path.setdefault(os.path.realpath(report.path), report.option)
        if first_option != report.option:
            problem = f"is also the path of {first_option}"
        if problem:
            raise InputError(f"{report.option}: {report.path} {problem}. Pass another path.")


def _find_problem(report: ReportFile, baseline_name: str, input_paths: Sequence[Path]) -> str | None:
    """Return why `report.path` must not be written, or None if it may be."""
    path = report.path
    if _is_input(path, input_paths):
        return "is an input of this command"
    if path.name == baseline_name or path.name.lower().endswith(GOLDEN_SUFFIXES):
        return "has a name that is reserved for the baseline or for golden files"
    if path.is_dir():
        return "is a directory"
    if parent_file := next((parent for parent in path.parents if parent.is_file()), None):
        return f"cannot be created, because {parent_file} is a file"
    if path.is_file() and path.stat().st_size and not _has_report_header(report):
        return f"exists and is not {_FILE_KINDS[report.kind].description}, so it was not overwritten"
    return None


def _is_input(path: Path, input_paths: Sequence[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in input_paths)


def _has_report_header(report: ReportFile) -> bool:
    """Return whether the regular file `report.path` starts like a report of its kind, or a placeholder."""
    try:
        with report.path.open("rb") as file:
            header = file.read(_HEADER_BYTES).decode(errors="replace").lstrip()
    except OSError:
        return False
    pattern = _FILE_KINDS[report.kind].header_pattern
    return header == _TEXT_PLACEHOLDER or re.match(pattern, header, re.DOTALL) is not None


def invalidate_report_files(reports: Iterable[ReportFile], input_paths: Sequence[Path] = ()) -> None:
    """Replace each earlier report with a placeholder, so that a refused or killed run leaves no pass."""
    for report in reports:
        if not report.path.is_file() or find_standard_stream(report.path):
            continue
        if _is_input(report.path, input_paths) or not _has_report_header(report):
            continue
        if placeholder := _render_placeholder(report.kind):
            with contextlib.suppress(OSError):  # reported when the real report is written
                write_atomically(report.path, placeholder)


def _render_placeholder(kind: str) -> str | None:
    """Return the content that marks a report as incomplete, or None for a file that has no status."""
    match kind:
        case "json":
            return render_json(Run(incomplete=[UNFINISHED_REASON]))
        case "calibration":
            return json.dumps({"format": 1, "status": "error", "problems": [UNFINISHED_REASON]}) + "\n"
        case "markdown" | "html":
            return _TEXT_PLACEHOLDER
    return None
