"""Detects that the configured agent, which all trials share, remembers a conversation."""

import dataclasses
import enum
import functools
import re
from collections import deque
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from ..model.base import truncate_text
from ..model.errors import CannotScore
from .snapshots import get_attributes

type _Path = tuple[object, ...]

_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_INTEGER = sentinel("_INTEGER")
_ABSENT = sentinel("_ABSENT")


class SharedStateMonitor:
    """Compares the plain data of one agent before and after each of its conversations."""

    def __init__(self, agent: object) -> None:
        self._agent = agent
        self.session_ids: set[str] = set()

    def create_snapshot(self) -> dict[_Path, object]:
        """Return each text, flag and sequence length in the agent's plain data, keyed by its path."""
        leaves: dict[_Path, object] = {}
        for name, value in _get_agent_variables(self._agent).items():
            self._collect_leaves(value, (name,), leaves, set())
        return leaves

    def validate_unchanged(self, snapshot: dict[_Path, object]) -> None:
        """Raise `CannotScore` if the agent's plain data differs from `snapshot`."""
        current = self.create_snapshot()
        if current == snapshot:
            return
        changed_names = {
            str(path[0])
            for path in snapshot.keys() | current.keys()
            if _is_change(snapshot.get(path, _ABSENT), current.get(path, _ABSENT))
        }
        if changed_names:
            names = truncate_text(", ".join(f"`{name}`" for name in sorted(changed_names)), 200)
            raise CannotScore(
                f"the trial changed {names} of the object in `agent`, which all trials share, so a case "
                "could pass on what an earlier one said. Set `agent_factory` to create an agent for each "
                "trial, or set `allow_shared_state = true`."
            )

    def _collect_leaves(
        self, value: Any, path: _Path, leaves: dict[_Path, object], ancestors: set[int]
    ) -> None:
        if value is None or isinstance(value, str | bytes | bool | enum.Enum):
            if not (isinstance(value, str) and value in self.session_ids):
                leaves[path] = value
        elif isinstance(value, int):
            leaves[path] = _INTEGER
        elif id(value) not in ancestors:
            if isinstance(value, list | tuple | deque) and value:
                leaves[path] = len(value)  # its items may be objects that are not compared
            ancestors.add(id(value))
            for key, item in _list_members(value):
                if self.session_ids.isdisjoint(_find_uuids(key)):
                    self._collect_leaves(item, (*path, key), leaves, ancestors)
            ancestors.remove(id(value))


def _is_change(before: object, after: object) -> bool:
    """Return whether a leaf changed, other than by creating a counter or an object such as a client."""
    if _ABSENT in (before, after):
        return not {before, after} <= {_ABSENT, None, _INTEGER}
    return before != after


def _find_uuids(key: object) -> list[str]:
    return [] if isinstance(key, int) else _UUID_PATTERN.findall(str(key))


def _list_members(value: Any) -> Iterable[tuple[object, Any]]:
    """Return the keys and items of a container, dataclass or pydantic model. Other objects have none."""
    if isinstance(value, dict | frozendict):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return enumerate(list(value))
    if isinstance(value, set | frozenset):
        return [(item, True) for item in list(value) if isinstance(item, str | int | tuple)]
    is_record = isinstance(value, BaseModel | SimpleNamespace) or dataclasses.is_dataclass(type(value))
    return _get_instance_variables(value).items() if is_record else ()


def _get_instance_variables(value: object) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return {**vars(value), **(value.__pydantic_extra__ or {}), **(value.__pydantic_private__ or {})}
    return dict(vars(value)) if hasattr(value, "__dict__") else get_attributes(value)


def _get_agent_variables(agent: Any) -> Mapping[str, Any]:
    """Return the attributes of an object or of a method's owner, or the variables bound to a function."""
    if isinstance(agent, MethodType):
        return _get_agent_variables(agent.__self__)
    if isinstance(agent, functools.partial):
        arguments = {f"args[{index}]": value for index, value in enumerate(agent.args)}
        return {**_get_agent_variables(agent.func), **arguments, **agent.keywords}
    if isinstance(agent, FunctionType):
        cells = zip(agent.__code__.co_freevars, agent.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        defaults = {"__defaults__": agent.__defaults__, **(agent.__kwdefaults__ or {})}
        wrapped = _get_agent_variables(agent.__wrapped__) if hasattr(agent, "__wrapped__") else closure
        return {**wrapped, **defaults, **vars(agent)}
    agent_class = agent if isinstance(agent, type) else type(agent)
    class_variables = {
        name: value
        for base in reversed(agent_class.__mro__)
        for name, value in vars(base).items()
        if not name.startswith("__")
    }
    return class_variables if agent is agent_class else {**class_variables, **_get_instance_variables(agent)}
