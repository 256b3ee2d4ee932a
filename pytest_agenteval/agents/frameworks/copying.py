"""Copies a framework object that has no copy method, with all of its settings."""

import collections
import copy
import threading
import weakref
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from ..snapshots import get_attributes

_SYNCHRONIZATION_FACTORIES: frozendict[type, Callable[[], object]] = frozendict(
    {
        type(threading.Lock()): threading.Lock,
        type(threading.RLock()): threading.RLock,
        threading.Event: threading.Event,
    }
)
_SCALAR_TYPES = (str, int, float, bool, bytes)
_MAPPING_TYPES = (
    dict,
    collections.defaultdict,
    collections.OrderedDict,
    collections.Counter,
    weakref.WeakKeyDictionary,
)
_COLLECTION_TYPES = (list, set, collections.deque)


class SelectiveCopier:
    """Like `copy.deepcopy`, but shares each object for which `should_copy` is false, such as a client."""

    def __init__(self, should_copy: Callable[[Any], bool]) -> None:
        self._should_copy = should_copy
        self._memo: dict[int, tuple[Any, Any]] = {}
        """Maps an `id` to the original, which keeps that `id` in use, and its copy."""

    @property
    def copies(self) -> list[Any]:
        return [copied for _, copied in self._memo.values()]

    def copy_value(self, value: Any) -> Any:
        """Return a recursive copy of `value`. Locks and events are replaced with new ones."""
        value_type = type(value)
        if value is None or value_type in _SCALAR_TYPES:
            return value
        if id(value) in self._memo:
            _, copied = self._memo[id(value)]
            return copied
        if value_type in _SYNCHRONIZATION_FACTORIES:
            return self._register_copy(value, _SYNCHRONIZATION_FACTORIES[value_type]())
        if value_type in _MAPPING_TYPES:
            return self._copy_mapping(value)
        if value_type in _COLLECTION_TYPES:
            return self._copy_collection(value)
        if value_type is tuple:
            return tuple(map(self.copy_value, value))
        if value_type is MethodType:
            return MethodType(value.__func__, self.copy_value(value.__self__))
        if value_type is weakref.ref:
            target = value()
            return value if target is None else weakref.ref(self.copy_value(target))
        return self._copy_object(value) if self._should_copy(value) else value

    def _register_copy(self, original: Any, copied: Any) -> Any:
        self._memo[id(original)] = (original, copied)
        return copied

    def _copy_mapping(self, mapping: Any) -> Any:
        copied = self._register_copy(mapping, copy.copy(mapping))
        items = [(self.copy_value(key), self.copy_value(item)) for key, item in list(mapping.items())]
        copied.clear()
        for key, item in items:
            copied[key] = item
        return copied

    def _copy_collection(self, collection: Any) -> Any:
        copied = self._register_copy(collection, copy.copy(collection))
        copied.clear()
        items = [self.copy_value(item) for item in list(collection)]
        if isinstance(copied, set):
            copied.update(items)
        else:
            copied.extend(items)
        return copied

    def _copy_object(self, value: Any) -> Any:
        """Copy a function, or an instance with its `__dict__` and slots."""
        if type(value) is FunctionType:
            return self._copy_closure(value)
        copied = self._register_copy(value, object.__new__(type(value)))
        for name, item in get_attributes(value).items():
            object.__setattr__(copied, name, self.copy_value(item))
        return copied

    def _copy_closure(self, function: Any) -> Any:
        """Copy `function` with its closure variables, so that a callback modifies the copied objects."""
        if not function.__closure__:
            return function
        cells = tuple(CellType() for _ in function.__closure__)
        copied = FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
        )
        copied.__kwdefaults__ = function.__kwdefaults__
        if function.__annotate__ is None:
            copied.__annotations__ = function.__annotations__
        else:  # reading `__annotations__` would raise NameError for a TYPE_CHECKING import
            copied.__annotate__ = function.__annotate__
        self._register_copy(function, copied)
        vars(copied).update(vars(function))
        empty_cell = CellType()
        for cell, original_cell in zip(cells, function.__closure__, strict=True):
            if original_cell != empty_cell:
                cell.cell_contents = self.copy_value(original_cell.cell_contents)
        return copied
