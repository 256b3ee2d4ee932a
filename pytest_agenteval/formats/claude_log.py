"""Convert a Claude Code log to a session."""

import itertools
from typing import Any

from ..model.session import Session
from .events import Event
from .message_parsing import parse_messages
from .transcript import build_session


def is_claude_log(entries: list[Any]) -> bool:
    return any(isinstance(entry, dict) and "parentUuid" in entry for entry in entries)


def convert_claude_log_to_session(entries: list[Any]) -> Session:
    """Return the session in `entries`. A sidechain beside the main conversation is a sub-agent's."""
    messages = _merge_message_parts(_select_messages(entries))
    has_main_conversation = not all(map(_is_sidechain, messages))
    events: list[Event] = []
    for is_sidechain, group in itertools.groupby(messages, key=_is_sidechain):
        is_subagent = is_sidechain and has_main_conversation
        events += [event._replace(is_subagent=is_subagent) for event in parse_messages(group)]
    return build_session(events)


def _is_sidechain(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(entry.get("isSidechain"))


def _select_messages(entries: list[Any]) -> list[Any]:
    """Return `entries` without summaries, other metadata, and the commands that never reach the model."""
    messages: list[Any] = []
    for entry in entries:
        if not isinstance(entry, dict):
            messages.append(entry)  # the parser reports it
        elif "<local-command-std" in _get_text(entry)[:30]:
            if messages and "<command-name>" in _get_text(messages[-1]):
                messages.pop()
        elif entry.get("type") in ("user", "assistant") and not entry.get("isCompactSummary"):
            messages.append(entry)
    return messages


def _get_text(entry: Any) -> str:
    """Return the content of `entry` if it is a string, else an empty string."""
    match entry:
        case {"message": {"content": str(text)}} | {"content": str(text)}:
            return text
    return ""


def _merge_message_parts(entries: list[Any]) -> list[Any]:
    """Merge the entries that share a message id. Tool results may lie between them."""
    merged_entries = []
    messages_by_id: dict[str, dict[str, Any]] = {}
    for entry in entries:
        match entry:
            case {"message": {"id": str(message_id), "content": list(blocks)} as part}:
                message = messages_by_id.get(message_id)
                if message is None:
                    messages_by_id[message_id] = {**part, "content": list(blocks)}
                    merged_entries.append({**entry, "message": messages_by_id[message_id]})
                else:
                    message["content"] += blocks
                    # An early part has the output token count at the time when it was logged.
                    message["usage"] = max(message.get("usage"), part.get("usage"), key=_get_output_tokens)
            case _:
                merged_entries.append(entry)
    return merged_entries


def _get_output_tokens(usage: Any) -> int:
    match usage:
        case {"output_tokens": int(token_count)}:
            return token_count
    return -1
