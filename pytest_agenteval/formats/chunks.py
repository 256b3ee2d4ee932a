"""Assemble an assistant message from the pieces in which it was streamed."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from ..model.base import to_text
from .content_blocks import convert_to_dict
from .usage import extract_usage


class ChunkedMessage:
    """An assistant message that receives text and tool calls piece by piece."""

    def __init__(self) -> None:
        self._blocks: list[dict[str, Any]] = []
        self._calls_by_key: dict[Hashable, dict[str, Any]] = {}
        self._token_counts: Counter[str] = Counter()
        self._model: str | None = None

    def add_text(self, text: str) -> None:
        if not self._blocks or self._blocks[-1].get("type") != "text":
            self.start_text_block()
        self._blocks[-1]["text"] += text

    def start_text_block(self) -> None:
        self._blocks.append({"type": "text", "text": ""})

    def add_block(self, block: dict[str, Any]) -> None:
        """Add a content block that arrived in one piece."""
        self._blocks.append(block)

    def add_call_fragment(
        self, key: Hashable, call_id: str | None = None, name: str | None = None, arguments: Any = None
    ) -> None:
        """Extend the call that `key` identifies. Another `call_id` under the same `key` starts a new call."""
        call = self._calls_by_key.get(key)
        if call is None or (call_id and call["id"] and call_id != call["id"]):
            call = {"type": "tool_call", "id": None, "name": None, "arguments": ""}
            self._calls_by_key[key] = call
            self._blocks.append(call)
        call["id"] = call["id"] or call_id
        call["name"] = call["name"] or name
        if arguments:
            call["arguments"] += to_text(arguments)

    def add_langchain_chunk(self, chunk: dict[str, Any]) -> None:
        """Add the fields of an `AIMessageChunk`."""
        fragments = chunk.get("tool_call_chunks") or chunk.get("tool_calls") or []
        content = chunk["content"]
        for block in [content] if isinstance(content, str) else content:
            if isinstance(block, str):
                self.add_text(block)
            elif block.get("type") == "text":
                self.add_text(block.get("text", ""))
            elif not fragments:  # otherwise the block repeats a fragment
                self.add_block(block)
        for fragment in map(convert_to_dict, fragments):
            self.add_call_fragment(
                fragment.get("index"), fragment.get("id"), fragment.get("name"), fragment.get("args")
            )
        self.add_usage(chunk)

    def add_usage(self, chunk: dict[str, Any]) -> None:
        """Add the token counts in `chunk`, which reports only its own tokens."""
        usage = extract_usage(chunk)
        if usage:
            self._model = usage.pop("model") or self._model
            self._token_counts.update(usage)

    def build_message(self) -> dict[str, Any]:
        """Return the message in a format that `parse_message` reads."""
        message: dict[str, Any] = {"role": "assistant", "content": self._blocks}
        if self._token_counts:
            counts = self._token_counts
            cache_counts = {
                "cache_read": counts["cache_read_tokens"],
                "cache_creation": counts["cache_write_tokens"],
            }
            message["usage"] = {**counts, "input_token_details": cache_counts}
            message["model"] = self._model
        return message
