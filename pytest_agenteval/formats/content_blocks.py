"""Parse the content blocks of any provider's message: text, media, tool calls and tool results."""

import re
from collections.abc import Mapping
from typing import Any

from ..model.base import to_jsonable, to_text
from .events import Event

type _CallsById = dict[str | None, Event]

_TEXT_BLOCK_TYPES = ("text", "input_text", "output_text", "citationsContent", "guardContent")
_MEDIA_BLOCK_TYPES = (
    *("image", "image_url", "input_image", "computer_screenshot", "audio", "input_audio", "video"),
    *("document", "file", "input_file", "blob", "uri", "inline_data", "inlineData", "file_data", "fileData"),
)
# Types of block or item that are not shown to the user and that call no tool.
_HIDDEN_BLOCK_TYPES = {
    *("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoningContent", "thought"),
    *("text_reasoning", "cachePoint", "compaction", "compaction_trigger", "configuration_update"),
    *("additional_tools", "mcp_list_tools", "mcp_approval_response", "step-start", "remove", "usage"),
}
# Converse and Gemini use a block's type as a key, and nest its fields under that key.
_BLOCK_TYPE_KEYS = (
    *("toolUse", "toolResult", "function_call", "functionCall", "function_response", "functionResponse"),
    *("executable_code", "executableCode", "citationsContent", "guardContent", "tool_call"),
)
_BLOCK_METADATA_KEYS = ("thought", "thoughtSignature", "thought_signature", "index")
_CALL_TYPE = re.compile(
    r"(.*[_-])?(tool_use|call)|toolUse|functionCall|function|custom|executable_?[cC]ode|mcp_approval_request"
)
_CLIENT_CALL_TYPE = re.compile(
    r"|(invalid_|custom_)?(tool|function)[_-]?(use|call)|function|custom", re.IGNORECASE
)
_RESULT_TYPE = re.compile(
    r".*(tool[_-]?[rR]esult|call_output|call_response|function_?[rR]esponse|function_result|search_output)"
)
_POSSIBLE_CALL_TYPE = re.compile(r"tool|call|function|invo[ck]|action|exec", re.IGNORECASE)
_CALL_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId")
_ID_KEYS = (*_CALL_ID_KEYS, "id")
_NAME_KEYS = ("name", "toolName", "tool_name", "tool.name")
_ARGUMENT_KEYS = (
    *("arguments", "args", "input", "parameters", "action", "operation"),
    *("tool_kwargs", "tool.args", "server_tool_call"),
)
_RESULT_KEYS = (
    *("content", "output", "response", "result", "results", "outputs", "tools"),
    "server_tool_call_response",
)
_NON_ARGUMENT_KEYS = {"type", "status", "error", *_ID_KEYS, *_RESULT_KEYS}
_RESULT_METADATA_KEYS = {
    *(*_ID_KEYS, *_NAME_KEYS, "type", "role", "status", "error", "is_error", "isError", "builtin"),
    *("cache_control", "execution", "exception"),
}


def convert_to_dict(value: Any) -> dict[str, Any]:
    """Return the items of a mapping or the attributes of an object. Raise `TypeError` for other values."""
    if isinstance(value, dict):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__dict__"):
        extra_fields = getattr(value, "model_extra", None) or {}
        return {**vars(value), **extra_fields}
    raise TypeError(f"expected a mapping, not {type(value).__name__}")


def extract_text(content: Any) -> str:
    """Return the text in `content`, which is a string or a list of content blocks."""
    return content if isinstance(content, str) else parse_content(content, [], "system", {})


def is_tool_block_type(block_type: object) -> bool:
    """Return whether `block_type` denotes a tool call or a tool result."""
    return bool(_CALL_TYPE.fullmatch(str(block_type)) or _RESULT_TYPE.fullmatch(str(block_type)))


def is_content_block_list(value: Any) -> bool:
    """Return whether `value` is a non-empty list of only blocks whose `type`, or only key, is known."""
    return isinstance(value, list) and bool(value) and all(map(_is_content_block, value))


def _is_content_block(value: Any) -> bool:
    if not isinstance(value, dict) or ("type" not in value and len(value) != 1):
        return False
    block_type = str(value.get("type", next(iter(value))))
    if block_type in (*_TEXT_BLOCK_TYPES, *_MEDIA_BLOCK_TYPES, *_HIDDEN_BLOCK_TYPES, "json", "refusal"):
        return True
    # An agent's JSON output may have a `type` such as "phone_call".
    return is_tool_block_type(block_type) and bool(re.search("tool|function.", block_type))


def has_result_blocks(content: Any) -> bool:
    """Return whether `content` is a list with at least one tool result block."""
    if not isinstance(content, list):
        return False
    return any(
        _RESULT_TYPE.fullmatch(str(type_or_key))
        for block in content
        if isinstance(block, dict)
        for type_or_key in (block.get("type"), *block)
    )


def parse_content(content: Any, events: list[Event], message_kind: str, listed_calls: _CallsById) -> str:
    """Append the tool calls and results in `content` to `events`, and return the remaining text.

    Assistant text that precedes a call becomes an event before that call. `message_kind` and `listed_calls`
    are passed to `parse_block`.
    """
    if content is None:
        return ""
    is_assistant = message_kind == "say"
    if is_assistant and isinstance(content, dict) and _POSSIBLE_CALL_TYPE.search(str(content.get("type"))):
        content = [content]
    if not isinstance(content, list | tuple):
        return to_text(content)
    texts: list[str] = []
    separator = "\n"
    for block in content:
        initial_count = len(events)
        fields = {"text": block} if isinstance(block, str) else convert_to_dict(block)
        if fields.get("citations") or "citationsContent" in fields:
            separator = ""  # citations split a sentence into blocks
        text = parse_block(fields, events, message_kind, listed_calls)
        if text:
            texts.append(text)
        elif texts and is_assistant and len(events) > initial_count and events[initial_count].kind == "call":
            events.insert(initial_count, Event("say", separator.join(texts)))
            texts = []
    return separator.join(texts)


def _unwrap_block(block: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the type and the fields of a content `block`. Without `type`, infer the type from its keys."""
    block_type = block.get("type") or block.get("block_type")
    if block_type == "non_standard":
        return _unwrap_block(convert_to_dict(block["value"]))
    if block_type:
        return str(block_type), block
    if block.get("thought") is True:
        return "thought", block
    for key in _BLOCK_TYPE_KEYS:
        if block.get(key) is not None:
            return key, convert_to_dict(block[key])
    keys = [key for key, value in block.items() if value is not None and key not in _BLOCK_METADATA_KEYS]
    if len(keys) > 1 and "text" in keys:
        keys = [key for key in keys if key != "text" and _has_arguments({key: block[key]})] or ["text"]
    if len(keys) > 1 and not _has_arguments(block) and not isinstance(block[keys[0]], dict):
        raise KeyError("type")
    return next(iter(keys), "thought"), block


def parse_block(
    block: dict[str, Any], events: list[Event], message_kind: str, listed_calls: _CallsById
) -> str | None:
    """Append the tool call or result in `block` to `events`. Return its visible text, or None.

    `message_kind` is the event kind of the enclosing message. If `listed_calls` has a call with the block's
    id, that call is removed from it and appended instead.
    """
    block_type, fields = _unwrap_block(block)
    if block_type in _TEXT_BLOCK_TYPES:
        text = fields["text"] if "text" in fields else fields["content"]
        if isinstance(text, dict):
            text = text.get("text", text.get("value"))
        return extract_text(text)
    if block_type in ("refusal", "json"):
        return to_text(fields[block_type] if block_type in fields else fields["content"])
    if block_type in _HIDDEN_BLOCK_TYPES:
        return None
    if _RESULT_TYPE.fullmatch(block_type):
        is_hosted = message_kind == "say" and not block_type.endswith("call_output")
        events.append(build_result_event(fields, is_hosted=is_hosted))
        return None
    if _CALL_TYPE.fullmatch(block_type):
        call = build_call_event(fields, block_type)
        events.append(listed_calls.pop(call.id, call))
        if block_type == "image_generation_call" and fields.get("result"):
            fields = {**fields, "result": "[image]"}
        if any(fields.get(key) for key in (*_RESULT_KEYS, "error")) or fields.get("status") == "failed":
            events.append(build_result_event(fields, is_hosted=True))
        return None
    return _format_unknown_block(block_type, fields, message_kind)


def _format_unknown_block(block_type: str, fields: dict[str, Any], message_kind: str) -> str | None:
    """Return a placeholder such as `[image]`. Raise `ValueError` if the block may be part of a tool call."""
    if message_kind == "say" and (_POSSIBLE_CALL_TYPE.search(block_type) or _has_arguments(fields)):
        if block_type.lower().endswith("result"):
            return None
        raise ValueError(f"a block of the unknown type {block_type!r} may be a tool call")
    if any(key in fields for key in _CALL_ID_KEYS):
        raise ValueError(f"a block of the unknown type {block_type!r} has a tool call id")
    return f"[{block_type}]"


def _has_arguments(fields: dict[str, Any]) -> bool:
    """Return whether `fields`, or a dict directly inside it, has a key that tool calls use for arguments."""
    mappings = (fields, *(value for value in fields.values() if isinstance(value, dict)))
    return any(key in mapping for mapping in mappings for key in (*_ARGUMENT_KEYS, "code"))


def get_first_value(fields: Mapping[str, Any], keys: tuple[str, ...], default: Any = None) -> Any:
    """Return the first value of `keys` in `fields` that is not None, or else `default`."""
    for key in keys:
        value = fields.get(key)
        if value is not None:
            return value
    return default


def get_id(fields: dict[str, Any]) -> str | None:
    """Return the tool call id in `fields`, or else its `id`. Return None if the value is absent or empty."""
    raw_id = get_first_value(fields, _ID_KEYS)
    return None if raw_id is None or raw_id == "" else str(raw_id)


def build_call_event(fields: dict[str, Any], block_type: str) -> Event:
    """Return the event for the tool call in `fields`. `block_type` is empty if the call is not a block."""
    nested_fields = fields.get("function") or fields.get("custom")
    body = convert_to_dict(nested_fields) if nested_fields else fields
    name = get_first_value(body, _NAME_KEYS)
    arguments = get_first_value(body, _ARGUMENT_KEYS)
    if not name and block_type and not re.search("tool|function|custom", block_type):
        # A provider-hosted tool, such as web_search_call, is named after its block type.
        name = block_type.removesuffix("_call")
        if arguments is None:
            arguments = {key: value for key, value in body.items() if key not in _NON_ARGUMENT_KEYS}
    elif block_type == "tool_search_call":
        name = "tool_search"
    if not name or not isinstance(name, str):
        raise ValueError("a tool call has no name")
    return Event(
        "call",
        to_jsonable(arguments),
        name,
        get_id(fields),
        is_hosted=bool(fields.get("builtin")) or not _CLIENT_CALL_TYPE.fullmatch(block_type),
        executed=block_type not in ("mcp_approval_request", "invalid_tool_call"),
        approval_id=fields.get("approval_request_id"),
    )


def build_result_event(fields: dict[str, Any], *, is_hosted: bool) -> Event:
    """Return the event for the tool result in `fields`. `is_hosted` means that the provider ran the tool."""
    value = get_first_value(fields, _RESULT_KEYS)
    if not isinstance(value, str):
        value = unwrap_result(to_jsonable(value))
    error = fields.get("error") or fields.get("exception")
    failed = bool(error or fields.get("is_error") or fields.get("isError"))
    failed = failed or fields.get("status") in ("error", "failed")
    if isinstance(value, dict):
        # Gemini reports a failure under `error`, and Anthropic's hosted tools in the result's `type`.
        failed |= bool("response" in fields and "type" not in fields and value.get("error"))
        failed |= is_hosted and str(value.get("type")).endswith("_error")
        # The Vercel AI SDK reports one in the `type` of `output`.
        failed |= value.get("type") in ("error-text", "error-json", "execution-denied")
    if failed and not value and error is not True:
        value = to_jsonable(error)
    if not failed and fields.keys().isdisjoint(_RESULT_KEYS):
        unknown_keys = [key for key in fields if fields[key] and key not in _RESULT_METADATA_KEYS]
        if unknown_keys:
            raise ValueError(f"a tool result has {unknown_keys[0]!r} but no `content`. Rename the key")
    # The `id` of a LangChain function message identifies the message, not the call.
    call_id = None if fields.get("type") == "function" else get_id(fields)
    tool_name = get_first_value(fields, _NAME_KEYS)
    return Event("hosted_result" if is_hosted else "result", value, tool_name, call_id, failed)


def unwrap_result(value: Any) -> Any:
    """Return the content of a single JSON block or of a list of text and media blocks, or else `value`."""
    if not isinstance(value, list) or not value or not all(isinstance(block, dict) for block in value):
        return value
    if len(value) == 1 and value[0].keys() == {"json"}:
        return value[0]["json"]
    texts = [_format_result_block(block) for block in value]
    return value if None in texts else "\n".join(map(str, texts))


def _format_result_block(block: dict[str, Any]) -> str | None:
    """Return the text of a text block or the placeholder of a media block. Return None for other data."""
    block_type = str(block.get("type", next(iter(block)) if len(block) == 1 else ""))
    if block_type.endswith("text"):
        text = get_first_value(block, ("text", "content"))
        return text if isinstance(text, str) else None
    # A tool's own records, such as the entries of a directory, may have a `type` like "file".
    payload = get_first_value(block, (block_type, "source", "data", "base64", "image_url", "file_data"))
    is_media = block_type in _MEDIA_BLOCK_TYPES and isinstance(payload, dict | str)
    if is_media and re.search(r"base64|'bytes'|'mime_?[tT]ype'", repr(block)):
        return f"[{block_type}]"
    return None
