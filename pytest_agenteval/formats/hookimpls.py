"""Hook implementations that read the built-in formats and save a run's sessions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..model.case import Case
from ..model.run import Run
from ..model.session import Session
from .cases import read_cases
from .saved_run import save_sessions
from .sessions import read_transcripts


def pytest_agenteval_read_sessions(document: Any, path: Path) -> list[Session] | None:
    return read_transcripts(document, path)


def pytest_agenteval_read_cases(document: Any, path: Path) -> list[Case]:
    return read_cases(document, path)


def pytest_agenteval_report(run: Run, paths: Mapping[str, Path]) -> None:
    if "sessions" in paths:
        save_sessions(run, paths["sessions"])
