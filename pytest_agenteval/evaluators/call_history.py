"""The order of a session's tool calls, and the values of earlier calls that `$from` refers to."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from ..model.base import to_jsonable
from ..model.operators import parse_reference
from ..model.session import Session, ToolCall
from ..model.timing import complete_timings
from ..model.trajectory import get_call_state
from .arguments import ABSENT, convert_to_hashable
from .tool_results import decode_result

type Position = tuple[int, int]
"""A turn index and a time within that turn."""


class LinkedCall(ToolCall):
    """A call that can resolve `$from` against the calls whose results had arrived when it was requested."""

    resolve_reference: Callable[[str, Any], Iterator[Any]]


class CallEntry(NamedTuple):
    call: LinkedCall
    turn_index: int
    call_index: int
    """An index into the turn's `all_tool_calls`."""
    requested: Position
    returned: Position


class _ReferencedValues:
    """The values at one `$from` path, each with the position at which it arrived."""

    def __init__(self, items: Iterable[tuple[Position, Any]]) -> None:
        self._items = sorted(items, key=itemgetter(0))
        self._first_by_value = {
            convert_to_hashable(to_jsonable(item[1])): item for item in reversed(self._items)
        }
        self._first_by_type = {type(item[1]): item for item in reversed(self._items)}

    def iter_before(self, position: Position, searched_value: Any) -> Iterator[Any]:
        """Yield the earlier values, latest first. With `searched_value`, omit all but one of each type."""
        if searched_value is ABSENT:
            end_index = bisect.bisect_left(self._items, position, key=itemgetter(0))
            return (self._items[index][1] for index in reversed(range(end_index)))
        equal_item = self._first_by_value.get(convert_to_hashable(to_jsonable(searched_value)))
        items = filter(None, [equal_item, *self._first_by_type.values()])
        return (value for arrival, value in items if arrival < position)


class CallHistory:
    def __init__(self, session: Session) -> None:
        self._entries_by_name: defaultdict[str, list[CallEntry]] = defaultdict(list)
        self._values_by_reference: dict[str, _ReferencedValues] = {}
        turns = []
        for turn_index, turn in enumerate(session.turns):
            calls = self._add_turn(turn_index, turn.all_tool_calls)
            turns.append(turn.replace_all_tool_calls(calls))
        self.session = session.replace(turns=turns)
        """A copy of the session in which every call is a `LinkedCall`."""

    def _add_turn(self, turn_index: int, calls: Sequence[ToolCall]) -> list[LinkedCall]:
        linked_calls = []
        timings = complete_timings([call.timing for call in calls])
        for call_index, (call, timing) in enumerate(zip(calls, timings, strict=True)):
            requested = (turn_index, timing[0])
            resolver = functools.partial(self._iter_earlier_values, requested)
            linked_call = LinkedCall.model_construct(**vars(call), resolve_reference=resolver)
            entry = CallEntry(linked_call, turn_index, call_index, requested, (turn_index, timing[1]))
            self._entries_by_name[call.name].append(entry)
            linked_calls.append(linked_call)
        return linked_calls

    def list_entries(self, tool_name: str) -> list[CallEntry]:
        """Return the calls of `tool_name`, in the order in which they were requested."""
        return sorted(self._entries_by_name.get(tool_name, ()), key=attrgetter("requested"))

    def _iter_earlier_values(self, position: Position, path: str, searched_value: Any) -> Iterator[Any]:
        """Yield the values at `path` in the successful calls that returned before `position`."""
        if path not in self._values_by_reference:
            self._values_by_reference[path] = _ReferencedValues(self._iter_values(path))
        return self._values_by_reference[path].iter_before(position, searched_value)

    def _iter_values(self, path: str) -> Iterator[tuple[Position, Any]]:
        reference = parse_reference(path)
        for entry in self.list_entries(reference.tool):
            call = entry.call
            if get_call_state(call) != "succeeded":
                continue
            root = decode_result(call.result) if reference.field == "result" else call.arguments
            for value in _iter_path_values(root, reference.keys):
                yield entry.returned, value


def _iter_path_values(value: Any, keys: Sequence[str]) -> Iterator[Any]:
    """Yield the values at `keys`. A key that is not an index applies to each item of a list."""
    if not keys:
        yield value
    if isinstance(value, list | tuple):
        if keys and keys[0].isdecimal():
            value = value[int(keys[0]) :][:1]
            keys = keys[1:]
        for item in value:
            yield from _iter_path_values(item, keys)
    elif keys and isinstance(value, Mapping) and keys[0] in value:
        yield from _iter_path_values(value[keys[0]], keys[1:])
