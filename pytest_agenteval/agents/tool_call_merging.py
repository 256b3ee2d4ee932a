"""Merges the tool calls that an agent reported with those that were captured while it ran."""

import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence

from ..model.base import compute_digest
from ..model.session import ToolCall, Turn

type _MatchKey = Callable[[ToolCall], object]


def merge_tool_calls(reported: list[ToolCall], captured: list[ToolCall]) -> list[ToolCall]:
    """Return the `reported` calls, with the errors, missing results and additional calls of `captured`.

    The order is that of `reported`, unless its calls are a strict subset of `captured` by name.
    """
    if not reported or not captured:
        return reported or captured
    uses_captured_order = Counter(call.name for call in reported) < Counter(call.name for call in captured)
    if uses_captured_order:
        calls = list(captured)
        matches, unmatched = match_calls(captured, reported)
    else:
        calls = list(reported)
        matches, unmatched = match_calls(reported, captured)
    for index, match in matches.items():
        if uses_captured_order:
            calls[index] = _merge_pair(reported=match, captured=calls[index])
        else:
            calls[index] = _merge_pair(reported=calls[index], captured=match)
    return [*calls, *unmatched]


def find_unmatched_calls(calls: list[ToolCall], known_calls: list[ToolCall]) -> list[ToolCall]:
    """Return the `calls` that are not another record of one of `known_calls`."""
    if not calls or not known_calls:
        return calls
    return match_calls(known_calls, calls)[1]


def is_paused(call: ToolCall) -> bool:
    """Return whether `call` awaits approval, so that it may still run."""
    return not call.executed and call.error is None


def remove_resumed_pauses(calls: list[ToolCall]) -> list[ToolCall]:
    """Return `calls` without each paused call that a later call resumed."""
    retained_calls: list[ToolCall] = []
    paused_calls: list[ToolCall] = []
    for call in calls:
        matches = match_calls([call], paused_calls)[0] if paused_calls else {}
        # Parallel calls to one tool pause separately, so only an equal call repeats a pause.
        if matches and (call.executed or matches[0].arguments == call.arguments):
            paused_calls.remove(matches[0])
            retained_calls.remove(matches[0])
        retained_calls.append(call)
        if is_paused(call):
            paused_calls.append(call)
    return retained_calls


def resume_paused_calls(
    previous_calls: list[ToolCall], new_calls: list[ToolCall]
) -> tuple[list[ToolCall], list[ToolCall]]:
    """Complete the paused calls of the previous turn. Return its calls, and the remaining `new_calls`."""
    paused_indexes = [index for index, call in enumerate(previous_calls) if is_paused(call)]
    matches, remaining_calls = match_calls([previous_calls[index] for index in paused_indexes], new_calls)
    completed_calls = list(previous_calls)
    for match_index, match in matches.items():
        index = paused_indexes[match_index]
        paused_call = previous_calls[index]
        # The approver may have edited the arguments. Those that a framework injects are not the model's.
        arguments = match.arguments
        if isinstance(arguments, dict) and isinstance(paused_call.arguments, dict):
            arguments = {name: arguments.get(name, value) for name, value in paused_call.arguments.items()}
        completed_calls[index] = _merge_pair(
            reported=paused_call.replace(arguments=arguments), captured=match
        )
    return completed_calls, remaining_calls


def move_resumed_calls(turn: Turn, previous_turns: list[Turn]) -> Turn:
    """Return `turn` without the calls that paused turns requested. Complete those in `previous_turns`."""
    start_index = len(previous_turns)
    while start_index and previous_turns[start_index - 1].pause:
        start_index -= 1
    if start_index == len(previous_turns):
        return turn
    own_calls = list(turn.tool_calls)
    subagent_calls = list(turn.subagent_tool_calls)
    for index, paused_turn in enumerate(previous_turns[start_index:], start_index):
        previous_turns[index] = paused_turn.replace(
            tool_calls=[_complete_call(call, own_calls) for call in paused_turn.tool_calls],
            subagent_tool_calls=[
                _complete_call(call, subagent_calls) for call in paused_turn.subagent_tool_calls
            ],
        )
    return turn.replace(tool_calls=own_calls, subagent_tool_calls=subagent_calls)


def _complete_call(call: ToolCall, resumed_calls: list[ToolCall]) -> ToolCall:
    """Return `call` with the outcome of its record in `resumed_calls`, and remove that record."""
    for index, resumed in enumerate(resumed_calls):
        if call.id and (resumed.id, resumed.name) == (call.id, call.name):
            del resumed_calls[index]
            if call.result is not None or call.error is not None:
                return call
            executed = call.executed or resumed.executed
            return call.replace(result=resumed.result, error=resumed.error, executed=executed)
    return call


def mark_stubbed_calls(calls: list[ToolCall], stub_calls: list[ToolCall]) -> list[ToolCall]:
    """Return `calls` with the `stubbed` field, and any unreported error, of their match in `stub_calls`."""
    matches, _ = match_calls(calls, stub_calls, _STUB_MATCH_KEYS)
    marked_calls = [call.replace(stubbed=None) for call in calls]
    for index, match in matches.items():
        marked_calls[index] = calls[index].replace(
            stubbed=match.stubbed, error=calls[index].error or match.error
        )
    return marked_calls


def match_calls(
    calls: list[ToolCall], candidates: list[ToolCall], first_keys: Sequence[_MatchKey] = ()
) -> tuple[dict[int, ToolCall], list[ToolCall]]:
    """Return the matching candidate for each index in `calls` that has one, and the unmatched candidates."""
    matches: dict[int, ToolCall] = {}
    unmatched = dict(enumerate(candidates))
    # Match on name and arguments first, so that a name-only match cannot take an exact match's candidate.
    for get_key in (*first_keys, *_MATCH_KEYS):
        indexes_by_key: defaultdict[object, deque[int]] = defaultdict(deque)
        for candidate_index, candidate in unmatched.items():
            indexes_by_key[get_key(candidate)].append(candidate_index)
        for index, call in enumerate(calls):
            if index in matches:
                continue
            candidate_indexes = indexes_by_key[get_key(call)]
            if candidate_indexes:
                matches[index] = unmatched.pop(candidate_indexes.popleft())
    return matches, list(unmatched.values())


def _merge_pair(*, reported: ToolCall, captured: ToolCall) -> ToolCall:
    """Return `reported` with the error of `captured`, and with its result if `reported` has none."""
    result = captured.result if reported.result is None else reported.result
    executed = captured.executed or reported.result is not None
    return reported.replace(error=captured.error or reported.error, result=result, executed=executed)


def _hash_name_and_arguments(call: ToolCall) -> str:
    return compute_digest([call.name, call.arguments])


_MATCH_KEYS: tuple[_MatchKey, ...] = (
    _hash_name_and_arguments,
    operator.attrgetter("name", "executed"),
    operator.attrgetter("name"),
)
# A call may have no id, or the id of another call. Equal parallel calls then differ only in their outcome.
_STUB_MATCH_KEYS: tuple[_MatchKey, ...] = (
    lambda call: (call.id, _hash_name_and_arguments(call), call.error is None),
    lambda call: (call.id, _hash_name_and_arguments(call)),
    lambda call: (call.id or id(call), call.name),
)
