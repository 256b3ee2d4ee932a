"""The library's functions, for use with or without pytest."""

import contextlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from .config import load_config
from .engine.project import Project
from .engine.trial_runner import TrialRunner
from .evaluators.internals import get_internals
from .formats import loading
from .gates.tool_names import apply_single_trial_errors
from .model.case import Case
from .model.result import Result
from .model.session import Session

_cached_projects: list[Project] = []
"""The last project, if it can be reused."""


def _get_project(judge: str | None = None) -> Project:
    """Return the working directory's project, with `judge` in place of its own."""
    config = load_config(Path.cwd()).override(judge=judge)
    return next((project for project in _cached_projects if project.config == config), None) or Project(
        config
    )


def load_sessions(path: str | PathLike[str] | Sequence[str | PathLike[str]]) -> list[Session]:
    """Return the sessions in a file of any supported format, a directory, a glob or a list of files."""
    return loading.load_sessions(path, _get_project().hook)


def load_cases(path: str | PathLike[str]) -> list[Case]:
    """Return the cases in a file of any supported format."""
    return loading.load_cases(Path(path), _get_project().hook)


def evaluate(
    session: Session | list[Any], stack: Any = None, *, judge: str | None = None, **references: Any
) -> list[Result]:
    """Evaluate one session now. `references` are a case's fields, such as `expected_trajectory`.

    A violation or an evaluation error is returned as a result. Only bad input raises, as `InputError`.
    """
    project = _get_project(judge)
    case = Case.parse({"scenario_id": "evaluate", "stack": stack, **references}, "evaluate()")
    plan = project.get_plan(case)
    # Building a project takes longer than a quick check. One that calls a model may hold stale state.
    _cached_projects[:] = (
        [] if any(get_internals(evaluator).is_slow for evaluator in plan.evaluators) else [project]
    )
    with contextlib.closing(TrialRunner(project)) as runner:
        runner.prepare([(case, plan)])
        trial = runner.score_session(case, plan, loading.coerce_to_session(session)).finish()
    return apply_single_trial_errors(trial).results
