"""Parse the messages of any provider or framework into events, whether from a file, a span or a stream."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..model.base import truncate_text
from ..model.errors import InputError
from ..model.reasoning import strip_reasoning
from .call_resolution import resolve_calls
from .chunks import ChunkedMessage
from .content_blocks import (
    build_call_event,
    build_result_event,
    convert_to_dict,
    get_first_value,
    get_id,
    has_result_blocks,
    parse_block,
    parse_content,
)
from .events import Event
from .injected_text import remove_injected_text
from .usage import extract_usage

CONTENT_KEYS = ("content", "parts", "contents", "blocks")
_EVENT_KIND_BY_ROLE = frozendict(
    {
        **dict.fromkeys(("system", "developer"), "system"),
        **dict.fromkeys(("user", "human"), "user"),
        **dict.fromkeys(("assistant", "ai", "model"), "say"),
        **dict.fromkeys(("tool", "function"), "result"),
    }
)
_POSSIBLE_CALLS_KEY = re.compile(r"(tool|function)s?.?(call|use|invocation|request)", re.IGNORECASE)
_STANDARD_MESSAGE_KEYS = {
    *("role", "content", "type", "id", "name", "refusal", "function_call"),
    *("tool_calls", "toolCalls", "invalid_tool_calls", "tool_call_chunks"),
}
_MESSAGE_METADATA_KEYS = {"annotations", "usage", "model", "status", "reasoning", "reasoning_content"}
_PARSE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def parse_messages(messages: Iterable[Any]) -> list[Event]:
    """Return the events in `messages`. Raise `InputError` for a message in an unknown format."""
    events: list[Event] = []
    for message_number, fields in _iter_complete_messages(messages):
        try:
            events += parse_message(fields)
        except _PARSE_ERRORS as error:
            raise build_message_error(f"message {message_number}", fields, error) from None
    return resolve_calls(events)


def _iter_complete_messages(messages: Iterable[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the 1-based number and the fields of each message, with consecutive chunks merged into one."""
    chunked_message = None
    message_number = 0
    for message_number, message in enumerate(messages, start=1):
        try:
            fields = unwrap_message(message)
            if str(fields.get("type")).lower() in ("aimessagechunk", "aichunk"):
                chunked_message = chunked_message or ChunkedMessage()
                chunked_message.add_langchain_chunk(fields)
                continue
        except _PARSE_ERRORS as error:
            raise build_message_error(f"message {message_number}", message, error) from None
        if chunked_message:
            yield message_number - 1, chunked_message.build_message()
            chunked_message = None
        yield message_number, fields
    if chunked_message:
        yield message_number, chunked_message.build_message()


def build_message_error(location: str, message: Any, error: Exception) -> InputError:
    """Return the error for a `message` at `location` for which parsing raised `error`."""
    reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
    excerpt = truncate_text(repr(message), 120)
    return InputError(f"{location} cannot be read ({reason}): {excerpt}")


def is_message(item: object) -> bool:
    """Return whether `item` is a dict that represents a message or an item of the Responses API."""
    if not isinstance(item, dict):
        return False
    if "role" in item:
        return True
    item_type = item.get("type")
    return isinstance(item_type, str) and item_type in (*_EVENT_KIND_BY_ROLE, "constructor", "function_call")


def get_event_kind(role: str) -> str | None:
    """Return the event kind for a role or a LangChain message type, or None if `role` is neither."""
    event_kind = _EVENT_KIND_BY_ROLE.get(role)
    return event_kind or _EVENT_KIND_BY_ROLE.get(role.lower().removesuffix("chunk").removesuffix("message"))


def unwrap_message(message: Any) -> dict[str, Any]:
    """Return the fields of `message`, which may be a `(role, content)` pair or a serialization wrapper."""
    if isinstance(message, tuple | list) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    fields = convert_to_dict(message)
    if "role" in fields:
        return fields
    if fields.get("type") == "constructor":  # LangChain's dumpd
        class_name = fields["id"][-1]
        return {"type": class_name.replace("Message", "").lower(), **fields["kwargs"]}
    for key in ("data", "message"):  # LangChain's messages_to_dict, and Claude's logs
        if isinstance(fields.get(key), dict):
            return {**fields, **fields[key]}
    return fields


def parse_message(message: dict[str, Any]) -> list[Event]:
    """Return the events of one unwrapped `message`."""
    events: list[Event] = []
    # The last operand raises KeyError if the message has neither key.
    role = message.get("role") or message.get("type") or message["role"]
    event_kind = get_event_kind(role)
    content = get_first_value(message, CONTENT_KEYS)
    if event_kind is None:
        if message.get("role"):
            raise ValueError(f"unknown role {role!r}")
        if parse_block(message, events, "say", {}) is not None:
            raise ValueError(f"unknown type {role!r}")
    elif event_kind == "say":
        _parse_assistant_message(message, content, events)
    elif event_kind == "result" and not has_result_blocks(content):
        # LlamaIndex keeps the call id in `additional_kwargs`.
        fields = {**(message.get("additional_kwargs") or {}), **message}
        if content is not None:
            fields["content"] = content
        events.append(build_result_event(fields, is_hosted=False))
    else:
        _parse_input_message(message, content, event_kind, events)
    return events


def _parse_input_message(message: dict[str, Any], content: Any, event_kind: str, events: list[Event]) -> None:
    """Append to `events` the text and tool results in the `content` of a system, user or tool `message`."""
    if content is None and "content" not in message:
        raise KeyError("content")
    text = content if isinstance(content, str) else parse_content(content, events, event_kind, {})
    if event_kind == "system":
        events.append(Event("system", text))
    elif text or not events:
        typed_text = remove_injected_text(text)
        if typed_text is None or message.get("isMeta"):
            events.append(Event("synthetic", text))
        else:
            events.append(Event("user", typed_text))


def _parse_assistant_message(message: dict[str, Any], content: Any, events: list[Event]) -> None:
    """Append to `events` the text, tool calls and usage of an assistant `message` with `content`."""
    extra_keys = message.keys() - _STANDARD_MESSAGE_KEYS
    calls = _parse_listed_calls(message, extra_keys)
    if isinstance(content, str):
        text = content
    else:
        # LangChain reports a call both as a content block and in `tool_calls`.
        text = parse_content(content, events, "say", {call.id: call for call in calls})
        appended_object_ids = set(map(id, events))
        calls = [call for call in calls if id(call) not in appended_object_ids]
    text = text or message.get("refusal") or (message.get("audio") or {}).get("transcript") or ""
    if not isinstance(text, str):
        raise TypeError(f"the response must be text, not {type(text).__name__}")
    text = strip_reasoning(text)
    if text or not (calls or events):
        if content is None and not text and "content" not in message and extra_keys - _MESSAGE_METADATA_KEYS:
            raise KeyError("content")
        events.append(Event("say", text))
    events += calls
    usage = extract_usage(message) if extra_keys else None
    if usage:
        events.append(Event("usage", usage, id=get_id(message)))


def _parse_listed_calls(message: dict[str, Any], extra_keys: set[str]) -> list[Event]:
    """Return the calls under `tool_calls` or `function_call` in `message`.

    Raise `ValueError` if one of the nonstandard `extra_keys` appears to contain tool calls.
    """
    for key in extra_keys:
        if isinstance(message[key], list | dict) and message[key] and _POSSIBLE_CALLS_KEY.search(key):
            raise ValueError(f"{key!r} may contain tool calls in an unknown format. Use `tool_calls`")
    for fields in (message, message.get("additional_kwargs") or {}):
        valid_calls = fields.get("tool_calls") or fields.get("toolCalls") or []
        invalid_calls = fields.get("invalid_tool_calls") or []
        calls = [build_call_event(convert_to_dict(call), "") for call in valid_calls]
        calls += [build_call_event(convert_to_dict(call), "invalid_tool_call") for call in invalid_calls]
        if calls:
            return calls
        if fields.get("function_call"):
            return [build_call_event(convert_to_dict(fields["function_call"]), "")]
    return []
