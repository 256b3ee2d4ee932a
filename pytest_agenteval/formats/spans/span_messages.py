"""The input and output messages of a span, according to each semantic convention.

In each table of attribute keys, the first key that a span has takes precedence.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...model.base import to_text
from .content import (
    Message,
    build_message,
    decode_content_blocks,
    decode_json,
    get_first_recorded,
    parse_messages,
    parse_payload_messages,
    unflatten_attributes,
)
from .conventions import SpanKind
from .span import CONTENT_RECORD_EVENT, Span


class Direction(NamedTuple):
    """The attribute keys under which conventions record either a span's input or its output."""

    name: str
    default_role: str
    message_list_keys: tuple[str, ...]
    """Attributes that contain messages as JSON."""
    flattened_prefixes: tuple[str, ...]
    """Prefixes of indexed attributes, each of which contains one field of one message."""
    text_keys: tuple[str, ...]
    """Attributes that contain only the message text."""
    payload_keys: tuple[str, ...]
    """Attributes that contain a function's arguments or return value."""
    event_payload_key: str
    """The event attribute that contains such a payload."""


INPUT = Direction(
    name="input",
    default_role="user",
    message_list_keys=("gen_ai.input.messages", "ai.prompt.messages", "gcp.vertex.agent.llm_request"),
    flattened_prefixes=("llm.input_messages.", "gen_ai.prompt."),
    text_keys=("agentcore.invocation.user_prompt",),
    payload_keys=("input.value", "gen_ai.task.input", "traceloop.entity.input", "ai.prompt", "gen_ai.prompt"),
    event_payload_key="gen_ai.prompt",
)
OUTPUT = Direction(
    name="output",
    default_role="assistant",
    message_list_keys=("gen_ai.output.messages", "gcp.vertex.agent.llm_response"),
    flattened_prefixes=("llm.output_messages.", "gen_ai.completion."),
    text_keys=(
        "final_result",
        "ai.response.text",
        "ai.response.object",
        "gen_ai.output",
        "agentcore.invocation.agent_response",
    ),
    payload_keys=("output.value", "gen_ai.task.output", "traceloop.entity.output", "gen_ai.completion"),
    event_payload_key="gen_ai.completion",
)
_ROLES_BY_EVENT_NAME = frozendict(
    {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
)


def extract_messages(span: Span, direction: Direction, kind: SpanKind) -> list[Message]:
    """Return the input or output messages of `span`, or an empty list if their content was not recorded."""
    for messages in _iter_message_candidates(span, direction, kind):
        if any(message.has_content and message.role != "system" for message in messages):
            return messages
    return []


def find_invalid_json_attribute(span: Span) -> str | None:
    """Return the key of an attribute that should contain messages as JSON but cannot be parsed, if any."""
    for attributes in span.attribute_sets:
        for key in (*INPUT.message_list_keys, *OUTPUT.message_list_keys):
            if isinstance(decode_json(get_first_recorded(attributes, [key])), str):
                return key
    return None


def _iter_message_candidates(span: Span, direction: Direction, kind: SpanKind) -> Iterator[list[Message]]:
    """Yield the messages of `span` as parsed by each convention, in order of precedence."""
    attributes = span.attributes
    role = direction.default_role
    if any(key in attributes for key in direction.text_keys) or "ai.response.toolCalls" in attributes:
        yield [_parse_text_attribute(span, direction)]
    yield parse_messages(decode_json(get_first_recorded(attributes, direction.message_list_keys)), role)
    yield list(_iter_event_messages(span, direction))
    payload = unquote_payload(get_first_recorded(attributes, direction.payload_keys), span, direction)
    if kind is not SpanKind.MODEL and payload is not None:
        yield parse_payload_messages(payload, role)
    # If attributes were dropped, any field of any flattened message may be missing.
    for prefix in () if span.has_dropped_attributes else direction.flattened_prefixes:
        items = unflatten_attributes(attributes, prefix)
        yield [message for item in items for message in _parse_unflattened_message(item, role)]
    yield [
        message
        for record_role, content in iter_content_record_messages(span, direction)
        for message in _parse_content_record_message(record_role, content, role, kind)
    ]
    if kind is SpanKind.MODEL:
        yield parse_messages(decode_json(payload), role)


def unquote_payload(payload: Any, span: Span, direction: Direction) -> Any:
    """Decode `payload` if OpenLLMetry's decorators encoded it as a JSON string, or return it unchanged."""
    is_quoted = isinstance(payload, str) and payload.startswith('"')
    if is_quoted and f"traceloop.entity.{direction.name}" in span.attributes:
        with contextlib.suppress(ValueError):
            return json.loads(payload)
    return payload


def _parse_text_attribute(span: Span, direction: Direction) -> Message:
    """Build a message from the `text_keys` attribute of `span` and, for output, its tool calls attribute."""
    text = get_first_recorded(span.attributes, direction.text_keys)
    tool_calls = decode_json(span.attributes.get("ai.response.toolCalls")) if direction is OUTPUT else None
    if isinstance(text, str) and text.startswith('[{"tool.name"'):
        tool_calls = decode_json(text)
        text = None
    content = None if text is None else to_text(text)
    return build_message(direction.default_role, {"content": content, "tool_calls": tool_calls})


def _parse_unflattened_message(item: Any, default_role: str) -> list[Message]:
    """Return the messages in one `item` of the result of `unflatten_attributes`."""
    fields = {"role": default_role, **item.get("message", item)}
    if "content" in fields:
        fields["content"] = decode_content_blocks(fields["content"])
    return parse_messages(fields, default_role)


def _iter_event_messages(span: Span, direction: Direction) -> Iterator[Message]:
    """Yield the input or output messages that are recorded in the events of `span`."""
    for event in span.events:
        body = decode_json(event.attributes.get("gen_ai.event.content"))
        fields = body if isinstance(body, dict) else event.attributes
        message_list = get_first_recorded(fields, direction.message_list_keys)
        payload = get_first_recorded(fields, [direction.event_payload_key])
        if message_list is not None:
            yield from parse_messages(decode_json(message_list), direction.default_role)
        elif payload is not None:
            yield from parse_payload_messages(payload, direction.default_role)
        elif direction is INPUT and event.name in _ROLES_BY_EVENT_NAME:
            content = decode_content_blocks(fields.get("content"))
            yield build_message(_ROLES_BY_EVENT_NAME[event.name], fields | {"content": content})
        elif direction is OUTPUT and event.name == "gen_ai.choice":
            yield _parse_choice_event(fields)


def _parse_choice_event(event_fields: dict[str, Any]) -> Message:
    """Return the assistant message in a `gen_ai.choice` event."""
    raw_message = get_first_recorded(event_fields, ["message"])
    if isinstance(raw_message, dict):
        return build_message("assistant", raw_message)
    # The response text may itself be JSON, so a string is a message object only if it has the role.
    decoded_message = decode_json(raw_message)
    if isinstance(decoded_message, dict) and decoded_message.get("role") == "assistant":
        return build_message("assistant", decoded_message)
    return build_message("assistant", {"content": decode_content_blocks(raw_message)})


def iter_content_record_messages(span: Span, direction: Direction) -> Iterator[tuple[Any, Any]]:
    """Yield the role and raw content of each input or output message in the content records of `span`."""
    for event_name, body in span.events:
        if event_name != CONTENT_RECORD_EVENT:
            continue
        raw_messages = (body.get(direction.name) or {}).get("messages", [])
        if direction is OUTPUT:
            # `output` lists every assistant message, including those from the history.
            raw_messages = raw_messages[-1:]
        for raw_message in raw_messages:
            content = raw_message.get("content")
            if isinstance(content, dict):
                nested_content = get_first_recorded(content, ("content", "message"))
                if nested_content is not None:
                    content = nested_content
            yield raw_message.get("role"), content


def _parse_content_record_message(
    role: Any, raw_content: Any, default_role: str, kind: SpanKind
) -> list[Message]:
    """Return the messages in one entry of a content record, whose text may itself serialize messages."""
    content = decode_content_blocks(raw_content)
    if isinstance(content, str) and role != "system":
        nested_messages = [] if kind is SpanKind.MODEL else parse_payload_messages(content, default_role)
        items = decode_json(content)
        if isinstance(items, list) and all(isinstance(item, dict) and "parts" in item for item in items):
            nested_messages = parse_messages(items, default_role)
        if nested_messages and nested_messages != [Message(default_role, content)]:
            return nested_messages
    return parse_messages({"role": role, "content": content}, default_role)


def extract_system_prompt(span: Span, input_messages: Iterable[Message]) -> str | None:
    """Return the system prompt from the attributes of `span`, else `input_messages`, else its ADK request."""
    for attributes in span.attribute_sets:
        instructions = get_first_recorded(attributes, ["gen_ai.system_instructions"])
        if instructions is not None:
            return build_message("system", {"content": decode_content_blocks(instructions)}).text
    system_texts = [message.text for message in input_messages if message.role == "system" and message.text]
    if system_texts:
        return "\n\n".join(system_texts)
    adk_instruction = get_adk_request_config(span).get("system_instruction")
    return adk_instruction if isinstance(adk_instruction, str) else None


def get_adk_request_config(span: Span) -> dict[str, Any]:
    """Return the `config` of the model request in a Google ADK span, or an empty dict."""
    request = decode_json(span.attributes.get("gcp.vertex.agent.llm_request"))
    if not isinstance(request, dict):
        return {}
    return request.get("config") or {}
