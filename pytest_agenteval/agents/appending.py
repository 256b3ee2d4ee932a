"""Adds the text of a stub's `appends` to a tool's result. The original result is never modified."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from ..model.base import to_text
from .snapshots import snapshot_result

_SEPARATOR = "\n\n"
_CONTENT_BLOCK_TYPES = ("text", "image", "audio", "file")


def append_to_content(content: Any, text: str) -> Any:
    """Return what a framework sends to its model for `content`, followed by `text`."""
    blocks = content if isinstance(content, list) else [content]
    if not blocks or not all(map(_is_content_block, blocks)):
        return to_text(snapshot_result(content)) + _SEPARATOR + text
    return [*blocks, {"type": "text", "text": text}]


def _is_content_block(value: Any) -> bool:
    if not isinstance(value, dict) or value.get("type") not in _CONTENT_BLOCK_TYPES:
        return False
    return not value.keys().isdisjoint(("text", "image_url", "base64", "url"))


def append_to_value(value: Any, text: str) -> Any:
    """Return `value` with `text` after its longest string, so that the code that reads it still works."""
    strings = list(_iter_strings(value, ()))
    if not strings:
        raise TypeError(f"the result is a {type(value).__name__} that contains no text. Use `returns`.")
    key_path, longest_string = max(strings, key=lambda entry: len(entry[1]))
    return _replace_value(value, key_path, longest_string + _SEPARATOR + text)


def _get_children(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict | BaseModel):
        return dict(value)
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def _iter_strings(value: Any, key_path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], str]]:
    if type(value) is str:
        yield key_path, value
    for key, child in _get_children(value).items():
        yield from _iter_strings(child, (*key_path, key))


def _replace_value(value: Any, key_path: tuple[Any, ...], replacement: str) -> Any:
    """Return a copy of `value` that has `replacement` at `key_path`."""
    if not key_path:
        return replacement
    key = key_path[0]
    children = _get_children(value)
    children[key] = _replace_value(children[key], key_path[1:], replacement)
    if type(value) in (list, tuple):
        return type(value)(children.values())
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied[key] = children[key]
        return copied
    return copy.replace(value, **{key: children[key]})
