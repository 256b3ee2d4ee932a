"""Extracts the data from a tool result, whichever way a framework wrapped it."""

from typing import Any

from ..formats.content_blocks import is_content_block_list
from ..model.base import to_jsonable
from ..model.session import ToolCall
lazy from ..formats.spans.content import decode_json
lazy from ..formats.spans.tools import parse_dict_literal


def decode_call_output(call: ToolCall) -> Any:
    """Return the data in the result of `call`, or in its error, where most sources put a failure's text."""
    return decode_result(call.error if call.result is None else call.result)


def decode_result(raw_result: Any) -> Any:
    """Return the JSON data in a result, which may be JSON text, content blocks or an MCP result."""
    # Some frameworks send the model the `str()` of a result.
    result = parse_dict_literal(decode_json(to_jsonable(raw_result)))
    if isinstance(result, dict) and is_content_block_list(result.get("content")):
        result = result["content"]
    if not is_content_block_list(result):
        return result
    items = [_unwrap_block(block) for block in result]
    return items[0] if len(items) == 1 else items


def _unwrap_block(block: dict[str, Any]) -> Any:
    """Return the JSON or text in `block`, or `block` itself if it may be a document with other fields."""
    content = decode_json(block.get("text", block.get("json")))
    is_plain_block = block.keys() <= {"type", "text", "annotations", "meta", "_meta"}
    return content if is_plain_block or isinstance(content, dict | list) else block
