"""Converts an agent's return value, or a deployed agent's HTTP response body, to a `Turn`."""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from ..formats.adk_events import extract_adk_messages, is_adk_event_list
from ..formats.content_blocks import convert_to_dict
from ..formats.message_parsing import get_event_kind, is_message, parse_messages
from ..formats.messages import extract_current_turn
from ..formats.streams import DONE_EVENT, StreamError, assemble_stream
from ..formats.usage import extract_usage
from ..model.base import get_value_at_path, to_jsonable, to_text, truncate_text
from ..model.errors import CannotScore
from ..model.session import ToolCall, Turn, Usage
from .snapshots import get_attributes
from .sse import EndpointError, read_events
from .structured_output import extract_output, is_structured_output

# Dotted paths, in order of precedence: to a complete reply in a stream event, to one in a JSON document,
# and to one chunk of a streamed reply.
_EVENT_REPLY_PATHS = (
    "messages",
    "response",
    "result",
    "output",
    "reply",
    "answer",
    "completion",
    "choices.0.message",
)
_DOCUMENT_REPLY_PATHS = (*_EVENT_REPLY_PATHS, "message", "content", "text")
# Beside `error`, a `message` describes the error.
_REPLY_PATHS_BESIDE_ERROR = (*_EVENT_REPLY_PATHS, "content", "text")
_CHUNK_PATHS = (
    "event.contentBlockDelta.delta.text",
    "contentBlockDelta.delta.text",
    "delta.text",
    "delta",
    "data",
    "token",
    "chunk",
    "content",
    "text",
)
_INTERNAL_EVENT_KEYWORDS = ("tool", "reasoning", "thinking", "function", "status", "state")
_CONTROL_EVENT_NAMES = ("done", "end", "close", "ping")
_REPLY_PATH_HINT = 'Set `reply` to the path of the reply field, as in reply = "data.answer".'
_UNKNOWN_PROTOCOL_MESSAGE = f"the stream is in an unknown protocol. {_REPLY_PATH_HINT}"
# The lines of the Vercel AI SDK's former data stream protocol, which is served as plain text.
_VERCEL_DATA_STREAM = re.compile(r'([0-9a-k]:["{\[].*\n)+')
# AgentCore Runtime sends the `repr` of a Strands event that is not JSON-serializable.
_STRANDS_EVENT_REPR = re.compile(r"\{'(\w+)': ")
_MAX_FIELD_LIST_LENGTH = 200

_recent_last_messages: deque[object] = deque(maxlen=64)
"""The last message of each message list that an agent recently returned."""


class _StreamEvent(NamedTuple):
    name: str
    data: str
    value: Any
    """The result of `_decode_event(data)`."""


class _Chunk(NamedTuple):
    event_kind: str
    text: str


def convert_to_turn(reply: Any, user_input: str, previous_turns: Sequence[Turn]) -> Turn:
    """Convert an agent's return value to a turn. Set `tool_calls` only if `reply` reports its calls."""
    if isinstance(reply, Turn):
        return _copy_turn(reply, user_input)
    if reply is None or isinstance(reply, str):
        return Turn(input=user_input, response=reply)
    if _is_reply_tuple(reply):
        return Turn(input=user_input, response=reply[0], output=extract_output(reply, reply[0]))
    if isinstance(reply, list | tuple):
        return _convert_messages_to_turn(reply, user_input, previous_turns)
    fields = convert_to_dict(reply) if isinstance(reply, Mapping) or hasattr(reply, "__dict__") else {}
    if _is_reply_message(fields):
        # A single final message omits the preceding tool calls and their token usage.
        turn = extract_current_turn([reply], user_input, [])
        return turn if turn.tool_calls else mark_tool_calls_unreported(turn)
    if is_dataclass(type(reply)):
        fields = get_attributes(reply)  # It may have slots.
    return _convert_fields_to_turn(reply, fields, user_input, previous_turns)


def _convert_fields_to_turn(
    value: object, fields: dict[str, Any], user_input: str, previous_turns: Sequence[Turn]
) -> Turn:
    """Convert `value`, a mapping or an object with `fields`, to a turn with its reply and its output."""
    messages = fields.get("messages")
    has_history = isinstance(messages, list) and not any(isinstance(item, str) for item in messages)
    is_structured = is_structured_output(value)
    if not has_history and not is_structured:
        _raise_reported_error(fields)
        raise CannotScore(
            f"the agent returned {type(value).__name__}. Return text, the turn's new messages, a Turn, "
            "or its output as a mapping, a pydantic model or a dataclass."
        )
    reply = messages if has_history else _get_output_reply(value, fields)
    turn = convert_to_turn(_attach_tool_calls(reply, fields), user_input, previous_turns)
    if not turn.response:
        _raise_reported_error(fields)
    if is_structured:
        turn = turn.replace(output=extract_output(value, turn.response, has_history=has_history))
    usage = extract_usage(fields)
    if usage and not turn.usage:
        return turn.replace(usage=[Usage(**usage)])
    return turn


def _get_output_reply(value: object, fields: dict[str, Any]) -> Any:
    """Return the text or messages under the reply key of `fields` or, without one, `value` as JSON."""
    paths = _REPLY_PATHS_BESIDE_ERROR if fields.get("error") else _DOCUMENT_REPLY_PATHS
    reply = _find_reply({key: item for key, item in fields.items() if key not in ("role", "type")}, paths)
    items = reply if isinstance(reply, list) else [reply]
    if isinstance(reply, str) or any(map(_is_reply_message, items)):
        return reply
    _raise_reported_error(fields)
    reply_key = next((path for path in paths if path in fields), None)
    if not fields or (reply_key and fields[reply_key] is None):
        return ""  # As JSON, {"result": null} would not count as an empty reply.
    return to_text(extract_output(value, None))


def _is_reply_tuple(value: object) -> bool:
    """Return whether `value` is a tuple such as `(answer, sources)`, and not a `(role, text)` message."""
    if not isinstance(value, tuple) or not value:
        return False
    return isinstance(value[0], str) and get_event_kind(value[0]) is None


def _is_reply_message(fields: Any) -> bool:
    """Return whether `fields` is a chat message, and not an output that has a `role` or `type` key."""
    if not is_message(fields):
        return False
    event_kind = get_event_kind(str(fields.get("role") or fields.get("type")))
    if event_kind is None:
        return "role" not in fields
    return event_kind == "say" or "content" in fields


def has_reported_tool_calls(turn: Turn) -> bool:
    """Return whether `turn.tool_calls` was set explicitly, even to an empty list."""
    return "tool_calls" in turn.model_fields_set


def mark_tool_calls_unreported(turn: Turn) -> Turn:
    """Return a turn with only the input, reply and usage of `turn`, so that `tool_calls` is unset."""
    return Turn(input=turn.input, response=turn.response, output=turn.output, usage=turn.usage)


def parse_response_body(body: bytes, content_type: str, reply_path: str | None = None) -> Any:
    """Parse `body` to what a callable agent would return: text, messages or a `Turn`.

    `reply_path` is a dotted path into the JSON body or into each event. By default, common paths are tried.
    """
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "text/event-stream" or body.startswith((b"data: {", b'data: "')):
        return _parse_stream(list(read_events(body.splitlines())), reply_path)
    if media_type == "application/x-ndjson":
        return _parse_stream(
            [("", line.decode(errors="replace")) for line in body.splitlines() if line], reply_path
        )
    text = body.decode("utf-8-sig", "replace")
    if media_type == "text/plain" and reply_path is None:
        if _VERCEL_DATA_STREAM.fullmatch(text):
            raise CannotScore(
                "the response is in the data stream protocol of Vercel AI SDK 4, which is not supported. "
                "Serve a UI message stream, or JSON with the reply at the path `reply`."
            )
        return text
    try:
        document = json.loads(text)
    except ValueError, RecursionError:
        raise EndpointError(f"the response ({media_type or 'no content type'}) is not JSON: {text}") from None
    _raise_reported_error(document)
    if reply_path is None and is_adk_event_list(document):
        return extract_adk_messages(document)
    reply = _find_reply(document) if reply_path is None else _get_reply_at_path(document, reply_path)
    has_unknown_role = reply_path is None and isinstance(reply, dict) and not _is_reply_message(reply)
    if reply is None or has_unknown_role:
        problem = "no reply" if reply_path is None else f"no value at {reply_path!r}"
        raise CannotScore(
            f"the agent's response has {problem}. {_REPLY_PATH_HINT} "
            f"Its fields: {_format_field_names([document])}"
        )
    reply = _attach_tool_calls(reply, document)
    turn = Turn(response=reply) if isinstance(reply, str) else reply
    if not isinstance(turn, Turn) or not isinstance(document, dict):
        return reply
    if reply_path is not None and turn.output is not None:
        return turn
    return turn.replace(output=extract_output(document, turn.response))


def _copy_turn(turn: Turn, user_input: str) -> Turn:
    """Copy `turn` with `user_input` as its input, since the agent may mutate its contents later."""
    calls = [
        call.replace(arguments=to_jsonable(call.arguments), result=to_jsonable(call.result))
        for call in turn.tool_calls
    ]
    copied_turn = turn.replace(input=user_input, usage=list(turn.usage), documents=list(turn.documents))
    if calls or has_reported_tool_calls(turn):
        return copied_turn.replace(tool_calls=calls)
    return copied_turn


def _convert_messages_to_turn(
    messages: Sequence[Any], user_input: str, previous_turns: Sequence[Turn]
) -> Turn:
    if not messages:
        return Turn(input=user_input)
    turn = extract_current_turn(messages, user_input, previous_turns)
    if not previous_turns:
        trial_messages = _drop_previous_trials(messages, user_input)
        if trial_messages is not messages:
            turn = extract_current_turn(trial_messages, user_input, previous_turns)
    _recent_last_messages.append(messages[-1])
    return turn


def _drop_previous_trials(messages: Sequence[Any], user_input: str) -> Sequence[Any]:
    """Return the messages of the current trial, from an agent that shares one history among all trials.

    Raise `CannotScore` if `user_input` is repeated and the start of the trial cannot be determined.
    """
    input_indexes = [index for index, message in enumerate(messages) if _is_user_input(message, user_input)]
    if len(input_indexes) < 2:
        return messages
    last_index = input_indexes[-1]
    are_consecutive = last_index - input_indexes[0] < len(input_indexes)
    if are_consecutive:
        return messages
    if any(messages[last_index - 1] is message for message in list(_recent_last_messages)):
        return messages[last_index:]
    raise CannotScore(
        "the agent's messages contain the first user message more than once, so some may belong to another "
        "trial. Return only the turn's new messages, or create an agent per trial with `agent_factory`."
    )


def _is_user_input(message: Any, user_input: str) -> bool:
    return any(event.kind == "user" and event.value == user_input for event in parse_messages([message]))


def _attach_tool_calls(reply: Any, document: Any) -> Any:
    """Combine a text `reply` with the `tool_calls` list of `document`, if it has one."""
    raw_calls = get_value_at_path(document, "tool_calls")
    if not isinstance(reply, str) or not isinstance(raw_calls, list):
        return reply
    calls = [{"name": call} if isinstance(call, str) else call for call in raw_calls]
    if all(isinstance(call, dict) and call.keys() <= ToolCall.model_fields.keys() for call in calls):
        return Turn.parse({"response": reply, "tool_calls": calls}, "the agent's response")
    return [{"role": "assistant", "tool_calls": calls}, {"role": "assistant", "content": reply}]


def _is_reply(value: Any) -> bool:
    """Return whether `value` is text, a message, or a list that contains a message."""
    if isinstance(value, str):
        return True
    items = value if isinstance(value, list) else [value]
    return any(map(is_message, items))


def _get_reply_at_path(document: Any, path: str) -> Any:
    """Return the value at `path`, converted to text unless it is None or already a reply."""
    value = get_value_at_path(document, path)
    if value is None or _is_reply(value):
        return value
    return to_text(value)


def _find_reply(value: Any, paths: Iterable[str] = _DOCUMENT_REPLY_PATHS) -> Any:
    """Return `value` if it is a reply, else the reply nested at one of `paths`, or None."""
    if _is_reply(value):
        return value
    if not isinstance(value, dict):
        return None
    # Use only the first path whose key exists, so that a status in `message` never replaces a null result.
    for path in paths:
        if path.partition(".")[0] in value:
            return _find_reply(get_value_at_path(value, path))
    return None


def _raise_reported_error(value: Any) -> None:
    """Raise `EndpointError` if `value` is a JSON object that reports an error."""
    if not isinstance(value, dict):
        return
    if value.get("error") or value.get("force_stop") or value.get("type") in ("error", "RUN_ERROR"):
        raise EndpointError(f"the agent reported an error: {to_text(value)}")


def _can_contain_reply(event_name: str, data: str, reply_path: str | None) -> bool:
    """Return False for a control event such as `done`, and for an internal event without `reply_path`."""
    if data == "[DONE]":
        return False
    if event_name in _CONTROL_EVENT_NAMES and data.strip("[]").lower() in _CONTROL_EVENT_NAMES:
        return False
    return reply_path is not None or not _is_internal_event(event_name)


def _is_internal_event(event_type: object) -> bool:
    """Return whether `event_type` denotes content that the user does not see, such as reasoning."""
    return any(keyword in str(event_type).lower() for keyword in _INTERNAL_EVENT_KEYWORDS)


def _parse_stream(raw_events: list[tuple[str, str]], reply_path: str | None) -> Any:
    """Return the reply in a stream, given the name and data of each event."""
    protocol_events = []
    for event_name, data in raw_events:
        event = _decode_protocol_event(data)
        if event is None:
            continue
        protocol_events.append(event)
        # The agent may recover from the error of a tool.
        if "tool" not in f"{event_name} {event.get('type')}".lower():
            _raise_reported_error(event)
    try:
        content = assemble_stream(protocol_events)
    except StreamError as error:
        raise EndpointError(str(error)) from None
    except (LookupError, TypeError, AttributeError) as error:
        raise EndpointError(f"the stream has a malformed event ({error!r})") from None
    if content is None or reply_path is not None:
        reply_events = [
            (name, data) for name, data in raw_events if _can_contain_reply(name, data, reply_path)
        ]
        return _parse_application_events(reply_events, reply_path)
    if content.has_all_calls:
        return content.messages
    turn = extract_current_turn(content.messages, "", [])
    return content.messages if turn.tool_calls else turn.response or ""


def _decode_protocol_event(data: str) -> dict[str, Any] | None:
    """Return the JSON object that `data` encodes or stands for, or None if `data` is only text."""
    if data == "[DONE]":
        return dict(DONE_EVENT)
    event = _decode_event(data)
    if isinstance(event, str) and (match := _STRANDS_EVENT_REPR.match(event)):
        return {match[1]: event}
    return event if isinstance(event, dict) else None


def _parse_application_events(raw_events: list[tuple[str, str]], reply_path: str | None) -> Any:
    """Return the reply at `reply_path`, or at a common path, in an application's own events."""
    if not raw_events:
        raise EndpointError("the event stream ended without an event that contains a reply")
    events = [_StreamEvent(name, data, _decode_event(data)) for name, data in raw_events]
    if reply_path is not None:
        structured_values = [event.value for event in events if isinstance(event.value, dict | list)]
        return _collect_replies_at_path(structured_values, reply_path)
    if any(isinstance(event.value, list) for event in events):
        raise CannotScore(_UNKNOWN_PROTOCOL_MESSAGE)
    object_events = [event for event in events if isinstance(event.value, dict)]
    text_events = [event for event in events if not isinstance(event.value, dict)]
    if all(isinstance(event.value, str) for event in text_events):
        chunks = [_Chunk(event.name, event.value) for event in text_events]
        return _find_reply_in_events(object_events, chunks)
    # A plain-text stream, in which a token may be valid JSON by coincidence.
    if any(_find_chunk(event) or _find_reply(event.value) for event in object_events):
        raise CannotScore(_UNKNOWN_PROTOCOL_MESSAGE)
    return _join_chunks([_Chunk(event.name, event.data) for event in text_events])


def _join_chunks(chunks: list[_Chunk]) -> str:
    """Concatenate `chunks`. Raise `CannotScore` if they are not all pieces of one reply."""
    event_kinds = {chunk.event_kind for chunk in chunks if chunk.text and chunk.event_kind}
    serialized_event_count = sum(bool(_STRANDS_EVENT_REPR.match(chunk.text)) for chunk in chunks)
    if len(event_kinds) > 1 or serialized_event_count > 1:
        raise CannotScore(_UNKNOWN_PROTOCOL_MESSAGE)
    return "".join(chunk.text for chunk in chunks)


def _collect_replies_at_path(events: list[Any], reply_path: str) -> Any:
    """Return the concatenated text, or the messages, that `events` have at `reply_path`."""
    values = [_get_reply_at_path(event, reply_path) for event in events]
    replies = [value for value in values if value is not None]
    if not replies:
        raise CannotScore(
            f"no event has a value at `reply` = {reply_path!r}. Their fields: {_format_field_names(events)}"
        )
    if all(isinstance(reply, str) for reply in replies):
        return "".join(replies)
    return _select_messages(replies)


def _find_reply_in_events(object_events: list[_StreamEvent], string_chunks: list[_Chunk]) -> Any:
    """Return the events' messages, else their last complete reply, else their concatenated chunks."""
    visible_events = [event for event in object_events if not _is_internal_event(event.value.get("type"))]
    events = [event.value for event in visible_events]
    messages = [
        event["message"]
        for event in events
        if get_value_at_path(event, "message.content") and is_message(event["message"])
    ]
    if messages:
        return _select_messages(messages)
    candidates = [_find_reply(event, _EVENT_REPLY_PATHS) for event in events if not is_message(event)]
    replies = [reply for reply in candidates if reply]
    texts = [reply for reply in replies if isinstance(reply, str)]
    if any(not text.startswith(previous_text) for previous_text, text in itertools.pairwise(texts)):
        raise CannotScore(f"several events contain a reply or a chunk of one. {_REPLY_PATH_HINT}")
    if replies:
        return replies[-1]
    chunks = [chunk for chunk in map(_find_chunk, visible_events) if chunk is not None]
    if chunks or string_chunks:
        return _join_chunks(chunks or string_chunks)
    field_names = _format_field_names([event.value for event in object_events])
    raise CannotScore(f"no event contains a reply. {_REPLY_PATH_HINT} Their fields: {field_names}")


def _find_chunk(event: _StreamEvent) -> _Chunk | None:
    """Return the first string at one of `_CHUNK_PATHS` in `event`, or None."""
    for path in _CHUNK_PATHS:
        text = get_value_at_path(event.value, path)
        if isinstance(text, str):
            return _Chunk(f"{event.name} {event.value.get('type')} {path}", text)
    return None


def _select_messages(replies: list[Any]) -> Any:
    """Return the last message list in `replies`, else its only item, else `replies` itself."""
    message_lists = [reply for reply in replies if isinstance(reply, list)]
    if message_lists:
        return message_lists[-1]
    return replies[0] if len(replies) == 1 else replies


def _decode_event(payload: str) -> Any:
    """Return the JSON string, object or list of objects that `payload` encodes, else None."""
    try:
        value = json.loads(payload)
    except ValueError, RecursionError:
        return None
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return value
    return value if isinstance(value, str | dict) else None


def _format_field_names(documents: list[Any]) -> str:
    """Return the distinct top-level keys of `documents`. Omit the values, which may be secrets."""
    names = dict.fromkeys(key for document in documents if isinstance(document, dict) for key in document)
    return truncate_text(", ".join(names), _MAX_FIELD_LIST_LENGTH) or "none"
