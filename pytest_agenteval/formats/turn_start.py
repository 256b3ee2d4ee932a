"""Find the start of the current turn in the messages that a live agent returned."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..model.session import ToolCall, Turn
from .events import Event


def find_turn_start(events: list[Event], user_input: str, previous_turns: Sequence[Turn] | None) -> int:
    """Return the index in `events` at which the turn for `user_input` starts.

    `previous_turns` is None if the previous turns are unknown.
    """
    user_indices = [index for index, event in enumerate(events) if event.kind == "user"]
    # A history starts with a user message or a greeting. New messages may start with a tool call.
    is_history = bool(user_indices) and not any(event.kind == "call" for event in events[: user_indices[0]])
    input_indices = _find_user_messages(events, user_indices, user_input, allow_substring=is_history)
    if previous_turns is None:
        if input_indices:
            return input_indices[-1]
        return user_indices[-1] if user_indices[:1] == [0] else 0
    if not previous_turns:
        return input_indices[0] if input_indices and is_history else 0
    last_turn = previous_turns[-1]
    last_input_indices = _find_user_messages(events, user_indices, last_turn.input, allow_substring=True)
    if last_turn_end := _find_last_occurrence_end(last_turn, events, last_input_indices):
        return last_turn_end
    if input_indices:
        # The history is truncated or rewritten. The user's message precedes the first new call.
        first_new_call_index = _find_first_new_call(events, previous_turns)
        start_indices = [
            index
            for index in input_indices
            if index < first_new_call_index and _can_start_turn(events, index, last_turn)
        ]
        if start_indices:
            return start_indices[-1]
        if is_history:
            return input_indices[0]
    # The agent rewrote or omitted the user's messages. The index -1 searches from the first event.
    fallback_indices = [-1] if last_turn.tool_calls else []
    return _find_last_occurrence_end(last_turn, events, user_indices if is_history else fallback_indices) or 0


def _find_first_new_call(events: list[Event], previous_turns: Sequence[Turn]) -> int:
    """Return the index of the first call in `events` that is not in `previous_turns`, or `len(events)`."""
    previous_calls = [call for turn in previous_turns for call in turn.tool_calls]
    for index, event in enumerate(events):
        if event.kind != "call":
            continue
        event_call = ToolCall(name=event.name or "", arguments=event.value)
        is_previous_call = any(
            call.name == event_call.name
            and call.id in (None, event.id)
            and call.arguments == event_call.arguments
            for call in previous_calls
        )
        if not is_previous_call:
            return index
    return len(events)


def _can_start_turn(events: list[Event], index: int, last_turn: Turn) -> bool:
    """Return whether the user message `events[index]` can be the start of a turn.

    The agent generated one that directly follows a tool result, unless `last_turn` has no response.
    """
    preceding_kind = next((event.kind for event in reversed(events[:index]) if event.kind != "usage"), None)
    return preceding_kind != "result" or not last_turn.response


def _find_user_messages(
    events: list[Event], user_indices: list[int], text: str, *, allow_substring: bool
) -> list[int]:
    """Return the `user_indices` whose event equals `text`.

    If there are none and `allow_substring` is set, return those that contain `text`. This supports agents
    that wrap the input in a prompt template.
    """
    text = text.strip()
    exact_indices = [index for index in user_indices if events[index].value.strip() == text]
    if exact_indices or not allow_substring:
        return exact_indices
    return [index for index in user_indices if text in events[index].value]


def _find_last_occurrence_end(turn: Turn, events: list[Event], input_indices: Iterable[int]) -> int | None:
    """Return the index after the last occurrence of `turn` that follows one of `input_indices`, or None.

    An occurrence is ignored unless model output or a user message follows it.
    """
    output_indices = (index for index, event in enumerate(events) if event.kind in ("say", "call"))
    last_output_index = max(output_indices, default=0)
    for input_index in sorted(input_indices, reverse=True):
        end_index = _match_turn(turn, events, input_index + 1)
        if end_index is None:
            continue
        if end_index <= last_output_index or any(event.kind == "user" for event in events[end_index:]):
            return end_index
    return None


def _match_turn(turn: Turn, events: list[Event], start_index: int) -> int | None:
    """Match the calls and response of `turn` at `events[start_index]`. Return the end index, or None."""
    # Calls that only `@tool` captured are not in the messages, so some may remain unmatched.
    unmatched_calls = Counter(call.name for call in turn.tool_calls)
    call_ids = {call.id for call in turn.tool_calls}
    response = (turn.response or "").strip()
    assistant_texts: list[str] = []
    end_index = None if response or turn.tool_calls else start_index
    for index in range(start_index, len(events)):
        event = events[index]
        if event.kind == "call":
            tool_name = event.name or ""
            has_matching_id = None in call_ids or event.id in call_ids
            if not unmatched_calls[tool_name] or not has_matching_id:
                break
            unmatched_calls[tool_name] -= 1
            assistant_texts = []
            end_index = None if response else index + 1
        elif event.kind == "say":
            assistant_texts += filter(None, [event.value])
            if "\n\n".join(assistant_texts).strip() == response:
                end_index = index + 1
            elif end_index is not None and not unmatched_calls.total():
                break
        elif event.kind == "user":
            if end_index is not None and (assistant_texts or not unmatched_calls.total()):
                break
        elif end_index == index:
            end_index += 1
    return end_index
