"""Convert between providers' message lists and sessions or turns."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..model.base import to_text
from ..model.session import Session, Turn
from .events import Event
from .message_parsing import parse_messages
from .transcript import build_session
from .turn_start import find_turn_start


def convert_messages_to_session(messages: Iterable[Any]) -> Session:
    """Return the session that `messages`, in any supported provider's format, represent."""
    return build_session(parse_messages(messages))


def extract_current_turn(
    messages: Iterable[Any], user_input: str, previous_turns: Sequence[Turn] | None = None
) -> Turn:
    """Return the turn for `user_input` from a live agent's `messages`: its new messages or the full history.

    Without `previous_turns`, a history that omits the current user message is indistinguishable from new
    messages.
    """
    events = [event for event in parse_messages(messages) if event.kind != "system"]
    start_index = find_turn_start(events, user_input, previous_turns)
    # Within the turn, the agent generated every message that has the user role.
    turn_events = [
        event._replace(kind="synthetic") if event.kind == "user" else event for event in events[start_index:]
    ]
    return build_session([Event("user", user_input), *turn_events]).turns[0]


def convert_turns_to_messages(turns: Iterable[Turn]) -> list[dict[str, Any]]:
    """Return `turns` as OpenAI chat messages, including tool calls and their results."""
    messages: list[dict[str, Any]] = []
    for turn in turns:
        messages.append({"role": "user", "content": turn.input})
        for call in turn.tool_calls:
            call_id = call.id or f"call_{len(messages)}"
            function = {"name": call.name, "arguments": to_text(call.arguments)}
            request = {"id": call_id, "type": "function", "function": function}
            messages.append({"role": "assistant", "content": call.preamble or None, "tool_calls": [request]})
            result_text = to_text(call.error or call.result)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result_text})
        if turn.response is not None:
            messages.append({"role": "assistant", "content": turn.response})
    return messages
