"""JSON copies of a tool's arguments and result. Creating one never changes the original."""

import functools
from typing import Any

from ..model.base import describe_object, to_jsonable

_MAX_OBJECT_DEPTH = 3


def snapshot_argument(value: object) -> Any:
    """Return a JSON copy of `value`. A plain object, often a client or a context, becomes its class name."""
    return _create_snapshot(value, object_depth=0)


def snapshot_result(value: object) -> Any:
    """Return a JSON copy of `value`, with the content of database rows and plain objects."""
    return _create_snapshot(value, _MAX_OBJECT_DEPTH)


def _create_snapshot(value: object, object_depth: int) -> Any:
    try:
        return to_jsonable(value, functools.partial(_convert_object, object_depth=object_depth))
    except Exception:  # such as a reference cycle; the tool must still run
        return type(value).__qualname__


def _convert_object(value: Any, object_depth: int) -> Any:
    """Return the fields of an object that has no JSON form, down to `object_depth` nested objects."""
    fields = _get_public_fields(value) if object_depth else {}
    if not fields:
        return describe_object(value)
    return {str(name): _create_snapshot(item, object_depth - 1) for name, item in fields.items()}


def _get_public_fields(value: Any) -> dict[Any, Any]:
    """Return the columns of a row, or the public attributes of an object that has no `__repr__`."""
    value_type: Any = type(value)
    if hasattr(value_type, "_asdict"):
        return dict(value._asdict())
    if hasattr(value_type, "keys") and hasattr(value_type, "__getitem__"):
        return dict(value)
    if callable(value) or value_type.__repr__ is not object.__repr__:
        return {}
    return {name: item for name, item in get_attributes(value).items() if not name.startswith("_")}


def get_attributes(value: object) -> dict[str, Any]:
    """Return the instance attributes and slots of `value`, without running its properties."""
    # Not the class's own `__getstate__`, which may omit attributes.
    state: Any = object.__getstate__(value)
    attribute_dicts = state if isinstance(state, tuple) else [state]
    return {name: item for attributes in attribute_dicts for name, item in dict(attributes or {}).items()}
