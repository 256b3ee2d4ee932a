"""The base class of all model values, and JSON and hashing helpers."""

import dataclasses
import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from .errors import InputError, format_suggestion
lazy from ..privacy.credentials import create_credential_masker

type KeyPath = Sequence[str | int]

_MAX_REPORTED_ERRORS = 10


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, data: object, location: str | Callable[[KeyPath], str]) -> Self:
        """Validate `data`, or raise `InputError` with `location` (or its result for a key path) as prefix."""
        try:
            return cls.model_validate(data)
        except ValidationError as validation_error:
            messages = []
            for error in validation_error.errors()[:_MAX_REPORTED_ERRORS]:
                prefix = location if isinstance(location, str) else location(error["loc"])
                messages.append(f"{prefix}: {_describe_validation_error(cls, error)}")
            raise InputError("\n".join(messages)) from None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced, without validation."""
        return self.model_copy(update=changes)


def _describe_validation_error(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    *parent_keys, key = error["loc"] or [""]
    if error["type"] == "extra_forbidden":
        known_keys = _find_nested_model(model, parent_keys).model_fields
        return f"{_format_key_path(parent_keys)}unknown key {key!r}. {format_suggestion(key, known_keys)}"
    if error["type"] == "missing":
        return f"{_format_key_path(parent_keys)}{key!r} is missing. Add it."
    prefix = _format_key_path(error["loc"])
    if error["type"] == "value_error":
        return f"{prefix}{error['ctx']['error']}"
    return f"{prefix}{error['msg']}, not {truncate_text(repr(error['input']), 60)}."


def _format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` as a message prefix, such as "turns[0].input: "."""
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path)
    return f"{text.lstrip('.')}: " if text else ""


def _find_nested_model(model: type[BaseModel], key_path: KeyPath) -> type[BaseModel]:
    """Return the model class that validates the value at `key_path` within `model`."""
    for key in key_path:
        if field := model.model_fields.get(str(key)):
            model = next(_iter_annotated_models(field.annotation), model)
    return model


def _iter_annotated_models(annotation: object) -> Iterator[type[BaseModel]]:
    """Yield the pydantic model classes that occur in a type annotation."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_annotated_models(argument)


def truncate_lines(lines: Sequence[str], max_count: int) -> list[str]:
    """Return the first `max_count` lines, followed by a line that counts the omitted ones."""
    if len(lines) <= max_count:
        return list(lines)
    return [*lines[:max_count], f"and {len(lines) - max_count} more"]


def truncate_text(text: str, limit: int) -> str:
    """Return at most `limit` characters of `text`, for a message."""
    if len(text) > limit:
        # Reports mask credentials too, but they cannot recognize a truncated one.
        text = create_credential_masker()(text)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def describe_object(value: object) -> object:
    """Return a stable text for an object that has no JSON form."""
    # The default repr contains a memory address, which differs between runs.
    if type(value).__repr__ is object.__repr__ or callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return repr(value)


def to_jsonable(value: object, fallback: Callable[[Any], object] = describe_object) -> Any:
    """Return a deep copy of `value` as plain JSON data, and leave every iterator in it unconsumed.

    `fallback` converts an object that has no JSON form.
    """
    match value:
        case None | str() | bool() | int() if type(value).__module__ == "builtins":
            return value
        case dict():
            return {str(key): to_jsonable(item, fallback) for key, item in value.items()}
        case list() | tuple():
            return [to_jsonable(item, fallback) for item in value]
        case set() | frozenset():
            return sorted((to_jsonable(item, fallback) for item in value), key=repr)
        case Iterator():
            return describe_object(type(value))
    if _has_iterator(value, set()):  # pydantic would exhaust it
        return to_jsonable(_get_members(value), fallback)
    return to_jsonable_python(value, fallback=fallback, inf_nan_mode="strings", bytes_mode="base64")


def _get_members(value: Any) -> dict[Any, Any] | list[Any]:
    """Return the fields or items that pydantic would serialize for `value`."""
    if isinstance(value, BaseModel):
        return {**vars(value), **(value.__pydantic_extra__ or {})}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict | frozendict):
        return dict(value)
    return list(value) if isinstance(value, list | tuple | set | frozenset | deque) else []


def _has_iterator(value: object, visited_ids: set[int]) -> bool:
    if isinstance(value, str | int | float | None) or id(value) in visited_ids:
        return False
    if isinstance(value, Iterator):
        return True
    visited_ids.add(id(value))
    members = _get_members(value)
    items = members.values() if isinstance(members, dict) else members
    return any(_has_iterator(item, visited_ids) for item in items)


def get_value_at_path(value: Any, path: str) -> Any:
    """Return the value at the dotted `path` of keys and list indexes, or None if there is none."""
    for key in path.split("."):
        try:
            value = value[int(key) if isinstance(value, list) else key]
        except LookupError, TypeError, ValueError:
            return None
    return value


def to_text(value: object) -> str:
    """Return a string unchanged, and any other value as JSON text."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=to_jsonable)


_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=to_jsonable)


def compute_digest(value: object, length: int = 12) -> str:
    """Return the first `length` hexadecimal digits of a stable hash of JSON-like data."""
    return hashlib.sha256(_CANONICAL_ENCODER.encode(value).encode()).hexdigest()[:length]
