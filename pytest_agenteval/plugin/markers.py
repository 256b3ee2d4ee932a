"""Reading `@pytest.mark.agenteval`."""

import functools
import glob
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pytest

from ..engine.project import Project
from ..engine.stacks import Stack
from ..formats.loading import load_cases, validate_unique_ids
from ..model.case import Case
from ..model.errors import InputError, format_suggestion
from ..runtime.event_loop import resolve_awaitable
from ..runtime.signatures import get_signature
from .assertion_rewriting import register_evaluator_modules

_PARAMETER_SET_TYPE = type(pytest.param())
_MARKER_KEYS = ("stack", "cases", "trials")


@dataclass(frozen=True, slots=True)
class Marks:
    """The combined markers of a test, its class and its module."""

    stacks: list[Stack]
    """With the closest marker's last."""
    trial_count: int | None


def read_marks(item: pytest.Item, project: Project) -> Marks:
    """Return the stacks and trial count that the markers of `item` give, or raise `InputError`."""
    location = item.nodeid.partition("[")[0]
    stacks = []
    trial_count = None
    for node in item.listchain():
        # A node lists its decorators from the innermost, which is the closest.
        for mark in reversed([mark for mark in node.own_markers if mark.name == "agenteval"]):
            if unknown_keys := sorted(mark.kwargs.keys() - {*_MARKER_KEYS}):
                suggestion = format_suggestion(unknown_keys[0], _MARKER_KEYS)
                raise InputError(f"{location}: the marker has no argument {unknown_keys[0]!r}. {suggestion}")
            trial_count = mark.kwargs.get("trials", trial_count)
            for spec in (*mark.args, mark.kwargs.get("stack")):
                if spec is not None:
                    register_evaluator_modules(spec)
                    stacks.append(
                        project.stacks.resolve(spec, project.get_relative_path(item.path), location)
                    )
    if trial_count is not None and (type(trial_count) is not int or trial_count < 1):
        raise InputError(f"{location}: `trials` must be a whole number from 1 up, not {trial_count!r}.")
    return Marks(stacks, trial_count)


def add_case_markers(item: pytest.Item, case: Case) -> None:
    """Add pytest's markers for the `skip` and `xfail` of `case` to `item`."""
    if case.skip:
        item.add_marker(pytest.mark.skip(reason=case.skip))
    if case.xfail:
        item.add_marker(pytest.mark.xfail(reason=case.xfail))


def get_marked_cases(marks: Iterable[pytest.Mark]) -> Any:
    """Return the `cases` argument of the first of `marks` that has one, or None."""
    return next((mark.kwargs["cases"] for mark in marks if mark.kwargs.get("cases") is not None), None)


def load_marked_cases(sources: Any, node: pytest.Item, project: Project) -> list[Any]:
    """Return a `pytest.param` for each case in `sources`, which is a marker's `cases` argument."""
    if isinstance(sources, str | PathLike | Case | dict) or not isinstance(sources, Iterable):
        sources = [sources]
    parameters = []
    for source in sources:
        parameter = source if isinstance(source, _PARAMETER_SET_TYPE) else pytest.param(source)
        for case in _iter_source_cases(parameter.values[0], node, project):
            parameters.append((case, parameter.marks))
    if not parameters:
        raise InputError(f"{node.nodeid}: `cases` is empty, so nothing would be checked.")
    validate_unique_ids(case for case, _ in parameters)
    return [pytest.param(case, marks=marks, id=case.scenario_id) for case, marks in parameters]


def _iter_source_cases(source: Any, node: pytest.Item, project: Project) -> Iterator[Case]:
    """Yield the cases of a `Case`, a mapping, or a path or glob relative to the test or the configuration."""
    if not isinstance(source, str | PathLike):
        yield source if isinstance(source, Case) else Case.parse(source, f"{node.nodeid}: cases")
        return
    directories = dict.fromkeys([node.path.parent, project.config.root])
    for directory in directories:
        names = [str(source)]
        if not (directory / source).is_file():
            names = sorted(glob.glob(str(source), root_dir=directory, recursive=True))
        for name in names:
            yield from load_cases(Path(directory, name), project.hook)
        if names:
            return
    raise InputError(
        f"{node.nodeid}: no file matches {str(source)!r} in {' or '.join(map(str, directories))}."
    )


def build_sync_wrapper(collector: pytest.Module | pytest.Class, function: Any) -> Any:
    """Return a sync test that runs an async test with `cases` on our event loop, where cases can overlap.

    The result is None if an async plugin must keep the test, since its fixtures may need that plugin's loop.
    """
    if not inspect.iscoroutinefunction(function):
        return None
    marks = [*getattr(function, "pytestmark", ()), *collector.iter_markers()]
    has_cases = get_marked_cases(mark for mark in marks if mark.name == "agenteval") is not None
    if not has_cases or any(mark.name in ("asyncio", "anyio") for mark in marks):
        return None
    has_fixtures = bool(get_signature(function).parameters.keys() - {"self", "case"})
    if has_fixtures and _is_async_plugin_in_auto_mode(collector.config):
        return None

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return resolve_awaitable(function(*args, **kwargs))

    return wrapper


def _is_async_plugin_in_auto_mode(config: pytest.Config) -> bool:
    for name in ("asyncio_mode", "anyio_mode"):
        try:
            if (config.getoption(name, None) or config.getini(name)) == "auto":
                return True
        except ValueError:  # that plugin is not installed
            continue
    return False
