"""Structured output, and the part of an agent's state that a case reads."""

from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from .base import FrozenModel, to_jsonable

type StateSelection = bool | dict[str, StateSelection]
"""What is read of a value: `READ_VALUE`, `READ_EXISTENCE`, or a selection for each of some keys."""
# Not strings, which reports would mask under a key such as `password`.
READ_VALUE = True
READ_EXISTENCE = False


class StateSnapshot(FrozenModel):
    """The part of an agent's state that `expected_state` reads, as JSON data."""

    selection: StateSelection
    value: Any = None
    error: str | None = None
    """Why the state could not be read."""


def is_record(value: object) -> bool:
    """Return whether `value` is an instance of a pydantic model or of a dataclass."""
    return isinstance(value, BaseModel) or is_dataclass(type(value))


def parse_json_reply(response: str | None) -> Any:
    """Return the object or array that `response` encodes as JSON, or None if it encodes neither."""
    if not response or not response.lstrip().startswith(("{", "[")):
        return None
    try:
        return to_jsonable(from_json(response.encode(), allow_inf_nan=False))
    except ValueError:
        return None
