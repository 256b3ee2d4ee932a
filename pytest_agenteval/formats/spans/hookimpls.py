"""The hook implementation that reads sessions from traces."""

from pathlib import Path
from typing import Any

from ...model.session import Session


def pytest_agenteval_read_sessions(document: Any, path: Path) -> list[Session] | None:
    """Return the sessions in `document`, or None if it is not a trace."""
    # Module-level lazy imports would be resolved when pluggy scans this module's attributes.
    from .containers import read_spans

    spans = read_spans(document)
    if spans is None:
        return None
    from .sessions import build_sessions

    return build_sessions(spans)
