"""Copies the part of an agent's state that `expected_state` reads."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..agents.snapshots import get_attributes, snapshot_result
from ..model.case import Case
from ..model.errors import CannotScore, format_suggestion
from ..model.operators import get_argument_name, has_operator
from ..model.session import Session
from ..model.structured import READ_EXISTENCE, READ_VALUE, StateSelection, StateSnapshot, is_record
from ..runtime.exceptions import describe_exception

_ABSENT = sentinel("_ABSENT")
_UNREAD_VALUE = "[not read]"


def add_state_snapshot(session: Session, case: Case) -> Session:
    """Return `session` with a snapshot of the state that `case` reads. Call it before the teardown."""
    if case.expected_state is None or session.state_snapshot is not None:
        return session
    selection = _build_selection(case.expected_state)
    try:
        value = _read_value(_get_root(session.state), selection)
        snapshot = StateSnapshot(selection=selection, value=value)
    except CannotScore as error:
        snapshot = StateSnapshot(selection=selection, error=str(error))
    except Exception as error:  # a property or a mapping of the user's may raise anything
        reason = f"reading the agent's `state` raised {describe_exception(error)}"
        snapshot = StateSnapshot(selection=selection, error=reason)
    return session.replace(state_snapshot=snapshot)


def get_state_value(session: Session, case: Case) -> Any:
    """Return the state that `case` reads, as JSON data. Raise `CannotScore` if a part is unavailable."""
    snapshot = add_state_snapshot(session, case).state_snapshot
    assert snapshot is not None
    if snapshot.error:
        raise CannotScore(snapshot.error)
    _validate_saved(_build_selection(case.expected_state), snapshot.selection, "state")
    return snapshot.value


def _build_selection(expected: Any) -> StateSelection:
    if not isinstance(expected, dict) or not expected:
        return READ_VALUE
    if expected in ({"$exists": True}, {"$any": True}):
        return READ_EXISTENCE
    if has_operator(expected):
        return READ_VALUE
    return {get_argument_name(key): _build_selection(item) for key, item in expected.items()}


def _validate_saved(required: StateSelection | None, saved: StateSelection | None, path: str) -> None:
    """Raise `CannotScore` unless `saved` covers `required`. An unsaved key is not a missing one."""
    if saved is READ_VALUE or (saved is not None and required is READ_EXISTENCE):
        return
    if not isinstance(required, dict) or not isinstance(saved, dict):
        raise CannotScore(
            f"`expected_state` reads {path}, which the saved session does not contain. Run the agent again."
        )
    for key, selection in required.items():
        _validate_saved(selection, saved.get(key), f"{path}.{key}")


def _get_root(state: Any) -> Any:
    """Return the mapping, object or directory that `state` stands for."""
    if state is None:
        raise CannotScore(
            "the case has `expected_state`, but the agent has no state. Set its `state` attribute to a "
            "mapping, an object or a directory, or give a recorded `session` a `state`."
        )
    if type(state).__module__.startswith("strands."):
        return state.get()
    if isinstance(state, str | os.PathLike):
        if not os.path.isdir(state):
            raise CannotScore(f"the agent's `state` is {os.fspath(state)!r}, which is not a directory.")
        return Path(state)
    return state


def _read_value(value: Any, selection: StateSelection) -> Any:
    """Return a JSON copy of the `selection` of `value`."""
    if selection is READ_EXISTENCE:
        return _UNREAD_VALUE
    if isinstance(value, Path) and value.is_dir():
        return _read_directory(value, selection)
    if not isinstance(selection, dict) or _has_no_keys(value):
        return snapshot_result(value)
    members = {key: _get_member(value, key) for key in selection}
    return {key: _read_value(item, selection[key]) for key, item in members.items() if item is not _ABSENT}


def _has_no_keys(value: object) -> bool:
    is_named_tuple = hasattr(type(value), "_fields")
    return not is_named_tuple and isinstance(value, str | bytes | int | float | list | tuple | set | None)


def _get_member(value: Any, key: str) -> Any:
    """Return the item of a mapping or a database row, or the attribute of another object."""
    if isinstance(value, Mapping) and key in value:
        return value[key]
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):
        names = value.keys()
        return next((value[name] for name in names if str(name) == key), _ABSENT)
    member = getattr(value, key, _ABSENT)
    if member is _ABSENT and not is_record(value):
        # An object such as a connection holds data that no attribute shows, so this is not a missing key.
        public_names = [name for name in get_attributes(value) if not name.startswith("_")]
        suggestion = format_suggestion(key, public_names) if public_names else ""
        raise CannotScore(
            f"`expected_state` reads {key!r} of a {type(value).__name__}, which has no such attribute. "
            f"{suggestion or 'Make `state` a property that returns a mapping.'}"
        )
    return member


def _read_directory(directory: Path, selection: StateSelection) -> dict[str, Any]:
    """Return the text of the selected files in `directory`, by relative path."""
    if not isinstance(selection, dict):
        files = sorted(path for path in directory.rglob("*") if path.is_file())
        selection = {path.relative_to(directory).as_posix(): READ_VALUE for path in files}
    entries = {}
    for name, entry_selection in selection.items():
        path = directory / name
        # The agent may have created a link to a file that must not appear in a report.
        if not path.resolve().is_relative_to(directory.resolve()):
            raise CannotScore(f"`expected_state` reads {name!r}, which leads out of the state's directory.")
        if path.is_file() and entry_selection is not READ_EXISTENCE:
            entries[name] = path.read_text("utf-8", errors="replace")
        elif path.exists():
            entries[name] = _read_value(path, entry_selection)
    return entries
