"""Location of messages in span content, and their grouping. `message_parsing` parses each message."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from ...model.base import to_text
from ..content_blocks import has_result_blocks, is_content_block_list, is_tool_block_type, unwrap_result
from ..events import Event
from ..message_parsing import CONTENT_KEYS, build_message_error, get_event_kind, parse_message, unwrap_message
from .span import PARSE_ERRORS

_ROLES_BY_EVENT_KIND = frozendict(system="system", user="user", say="assistant", result="tool")
# Keys that distinguish an item of the Responses API from an application's value with a similar `type`.
_ITEM_KEYS = frozenset(("id", "call_id", "toolCallId", "tool_use_id", "arguments", "args", "input"))
_NO_CONTENT = frozendict.fromkeys((*CONTENT_KEYS, "refusal"))
_TEXT_EVENT_KINDS = ("system", "user", "synthetic", "say")
# The keys under which a request, a response or a graph state stores its messages.
_MESSAGE_KEYS = ("messages", "contents", "choices", "generations", "new_message", "message")
# The keys under which a function's arguments or return value store the text, if there are no messages.
_TEXT_KEYS_BY_ROLE = frozendict(
    user=("inputs", "input", "prompt", "question", "query", "task", "user_input", "args", "kwargs"),
    assistant=("outputs", "final_output", "output", "answer", "response", "reply", "raw", "result"),
)
REDACTION_MARKERS = ("__REDACTED__", "[REDACTED]", "<elided>")


class ToolRequest(NamedTuple):
    """A tool call that a model requested."""

    id: str | None
    name: str
    arguments: Any
    executed: bool = True
    approval_id: str | None = None


class ToolResponse(NamedTuple):
    """The result of a tool call, as recorded in a message."""

    id: str | None
    result: Any
    failed: bool


class TextSource(Enum):
    """The origin of a message's text, from most to least reliable."""

    MESSAGE = auto()
    FIELD = auto()
    """A field of a larger value, selected by its name."""
    RAW_PAYLOAD = auto()
    """A whole serialized value in which no message or text field was recognized."""


@dataclass(slots=True)
class Message:
    role: str
    text: str | None = None
    """None if no text was recorded, as opposed to an empty text."""
    tool_requests: list[ToolRequest] = field(default_factory=list)
    tool_responses: list[ToolResponse] = field(default_factory=list)
    text_source: TextSource = TextSource.MESSAGE
    final_text: str | None = None
    """The text that follows a call of a tool that the provider ran. `text` precedes the call."""
    ends_with_hosted_call: bool = False

    @property
    def response_text(self) -> str | None:
        """The text that ends an assistant message, or None if the message ends with a tool call."""
        return self.final_text if self.tool_requests else self.text

    @property
    def has_content(self) -> bool:
        return self.text is not None or bool(self.tool_requests or self.tool_responses)


def is_user_message(message: Message) -> bool:
    """Return whether `message` is text from the user. Some providers send tool results in the user role."""
    return message.role == "user" and message.text is not None and not message.tool_responses


def find_last_message_with_content(messages: list[Message]) -> Message | None:
    return next((message for message in reversed(messages) if message.has_content), None)


def get_first_recorded(mapping: Mapping[str, Any], keys: Iterable[str]) -> Any:
    """Return the first value under `keys` that is neither None nor a redaction marker, or else None."""
    for key in keys:
        value = mapping.get(key)
        if value is not None and value not in REDACTION_MARKERS:
            return value
    return None


def decode_json(value: Any) -> Any:
    """Parse `value` if it is the JSON text of an object or array. Return any other value unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def decode_content_blocks(value: Any) -> Any:
    """Parse `value` if it is the JSON text of content blocks. Return any other value unchanged.

    Other JSON stays text, because a user or an agent may have written it.
    """
    decoded_value = decode_json(value)
    return decoded_value if is_content_block_list(decoded_value) else value


def unflatten_attributes(attributes: Mapping[str, Any], prefix: str) -> list[Any]:
    """Rebuild the list that is flattened into indexed attributes such as `{prefix}0.role`."""
    root: dict[str, Any] = {}
    for key, value in attributes.items():
        if not key.startswith(prefix):
            continue
        key_path = key.removeprefix(prefix)
        if not key_path[:1].isdigit():
            continue
        *parent_keys, leaf_key = key_path.split(".")
        node = root
        for parent_key in parent_keys:
            if not isinstance(node.get(parent_key), dict):
                node[parent_key] = {}
            node = node[parent_key]
        node.setdefault(leaf_key, value)
    return list(_convert_indexed_dicts_to_lists(root)) if root else []


def _convert_indexed_dicts_to_lists(node: Any) -> Any:
    """Recursively replace each dict whose keys are all digits with a list in index order."""
    if not isinstance(node, dict):
        return node
    if node and all(key.isdigit() for key in node):
        return [_convert_indexed_dicts_to_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _convert_indexed_dicts_to_lists(value) for key, value in node.items()}


def parse_messages(value: Any, default_role: str) -> list[Message]:
    """Return the messages in a message list, a model request, a model response or a graph state."""
    if isinstance(value, list):
        return _parse_message_list(value, default_role)
    if not isinstance(value, dict):
        return []
    message = _try_parse_message(value, default_role)
    if message:
        return [message]
    for key in _MESSAGE_KEYS:
        if key in value:
            return _parse_text_or_messages(value[key], default_role)
    content = value.get("content")
    return parse_messages(content, default_role) if isinstance(content, dict) else []


def _parse_message_list(items: list[Any], default_role: str) -> list[Message]:
    """Return the messages in `items`. A `[role, content]` pair is a single message."""
    if len(items) == 2 and isinstance(items[0], str) and (role := _normalize_role(items[0])):
        return [build_message(role, {"content": items[1]})]
    return [message for item in items for message in _parse_text_or_messages(item, default_role)]


def _parse_text_or_messages(value: Any, default_role: str) -> list[Message]:
    """Return a string `value` as one message, and pass any other value to `parse_messages`."""
    if isinstance(value, str):
        return [Message(default_role, value)]
    return parse_messages(value, default_role)


def _normalize_role(role: object) -> str | None:
    """Return "system", "user", "assistant" or "tool" for a provider's `role`, or None if it is unknown."""
    return _ROLES_BY_EVENT_KIND.get(get_event_kind(str(role)) or "")


def _try_parse_message(fields: dict[str, Any], default_role: str) -> Message | None:
    """Return the message that `fields` represents, or None if it is not a single message."""
    message_type = fields.get("type")
    if (message_type == "constructor" and "kwargs" in fields) or _normalize_role(message_type):
        fields = unwrap_message(fields)
    elif "role" not in fields and is_tool_block_type(message_type) and _ITEM_KEYS & fields.keys():
        message = build_message("assistant", {"content": [fields]})
        message.role = "assistant" if message.tool_requests else "tool"
        return message
    role = _normalize_role(fields.get("role") or fields.get("type"))
    if role is None and "role" not in fields and "parts" not in fields and "tool_calls" not in fields:
        return None
    return build_message(role or default_role, fields)


def build_message(role: str, fields: Mapping[str, Any]) -> Message:
    """Parse the message object `fields`, of which the instrumentation may have omitted any content."""
    content = _remove_unrecorded_blocks(get_first_recorded(fields, (*CONTENT_KEYS, "refusal")))
    raw_calls = decode_json(get_first_recorded(fields, ["tool_calls"])) or []
    try:
        calls = [raw_call.get("tool_call", raw_call) for raw_call in raw_calls]
        # A tool span records its own call in a message with the role "tool".
        is_call = bool(calls) or _has_call_block(content)
        events = parse_message(
            {
                **fields,
                "role": "assistant" if is_call else role,
                **_NO_CONTENT,
                "content": content,
                "tool_calls": calls,
            }
        )
    except PARSE_ERRORS as error:
        raise build_message_error("a message in a span", dict(fields), error) from None
    message = _group_events(role, events)
    if not message.text and not _has_text(content):
        message.text = None
    if role == "tool" and content is None:
        message.tool_responses = []
    return message


def _has_call_block(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(block, dict) and block.get("type") == "tool_call" for block in content
    )


def _has_text(content: Any) -> bool:
    """Return whether `content` records text, even if empty, as opposed to only reasoning or tool blocks."""
    if not isinstance(content, list):
        return content is not None
    return not content or any(
        isinstance(block, str) or "" in (block.get("text"), block.get("content")) for block in content
    )


def _remove_unrecorded_blocks(content: Any) -> Any:
    """Return `content` without the text blocks whose text is omitted or redacted; None if none remains."""
    if isinstance(content, dict):
        content = [content] if is_content_block_list([content]) else content
    if not isinstance(content, list) or not content:
        return content
    blocks = []
    for block in content:
        if isinstance(block, dict):
            # OpenInference nests each block under `message_content`.
            block = block.get("message_content", block)
            is_text = str(block.get("type")).endswith("text") or block.keys() == {"text"}
            if is_text and get_first_recorded(block, ("text", "content")) is None:
                continue
        blocks.append(block)
    return blocks or None


def _group_events(role: str, events: list[Event]) -> Message:
    """Return the message that consists of `events`. Redacted arguments and results become None."""
    message = Message(role)
    texts = []
    final_texts: list[str] = []
    follows_hosted_call = False
    for event in events:
        value = None if event.value in REDACTION_MARKERS else event.value
        if event.kind == "call":
            request = ToolRequest(event.id, event.name or "", value, event.executed, event.approval_id)
            message.tool_requests.append(request)
            follows_hosted_call = event.is_hosted
            texts += final_texts
            final_texts = []
        elif event.kind in ("result", "hosted_result"):
            message.tool_responses.append(ToolResponse(event.id, value, event.failed))
        elif event.kind in _TEXT_EVENT_KINDS and follows_hosted_call:
            final_texts.append(event.value)
        elif event.kind in _TEXT_EVENT_KINDS:
            texts.append(event.value)
    message.text = "\n".join(texts) if texts else None
    message.ends_with_hosted_call = follows_hosted_call
    message.final_text = "\n".join(final_texts) if final_texts else None
    return message


def unwrap_tool_result(result: Any) -> tuple[Any, bool]:
    """Return the value inside `result` if it is a list of content blocks, and whether it is an error."""
    blocks = decode_json(result)
    if not is_content_block_list(blocks):
        return result, False
    if has_result_blocks(blocks):
        response = build_message("tool", {"content": blocks}).tool_responses[0]
        return response.result, response.failed
    return unwrap_result(blocks), False


def parse_payload_messages(payload: Any, role: str) -> list[Message]:
    """Return the messages in a function's arguments or return value, or else its text as one message."""
    value = decode_json(payload)
    if isinstance(value, str):
        # JSON that an attribute length limit has truncated is not message text.
        is_truncated_json = value.startswith(('{"', '[{"'))
        if is_truncated_json:
            return []
        # A LlamaIndex workflow records the `repr` of its last event.
        text_source = TextSource.RAW_PAYLOAD if value.startswith("StopEvent(") else TextSource.MESSAGE
        return [Message(role, value, text_source=text_source)]
    messages = _find_payload_messages(value, role)
    return messages or [Message(role, to_text(payload), text_source=TextSource.RAW_PAYLOAD)]


def _find_payload_messages(value: Any, role: str) -> list[Message]:
    """Search `value` recursively for messages, or for a string under one of the usual keys for `role`."""
    if isinstance(value, str):
        return [Message(role, value, text_source=TextSource.FIELD)] if value else []
    if isinstance(value, list):
        if all(isinstance(item, dict) for item in value) and (messages := parse_messages(value, role)):
            return messages
        return _find_payload_messages(value[0], role) if len(value) == 1 else []
    if not isinstance(value, dict):
        return []
    if role == "assistant" and value.get("structured_response") is not None:
        return [*parse_messages(value, role), Message(role, to_text(value["structured_response"]))]
    if messages := parse_messages(value, role):
        return messages
    for key in _TEXT_KEYS_BY_ROLE[role]:
        if messages := _find_payload_messages(decode_json(value.get(key)), role):
            return messages
    return []
