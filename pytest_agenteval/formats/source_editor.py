"""Insert values into YAML or JSON source text, preserving its formatting and comments."""

import bisect
import itertools
import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from .yaml_reader import YAML_LOADER, find_line_offsets
from .yaml_writer import dump_yaml

REVIEW_COMMENT = "# recorded from the agent: review"
_SEPARATORS = re.compile(r"[\s,:\ufeff]*")
_BRACKET_THEN_NEWLINE = re.compile(r"[\[{][ \t]*\r?(\n[ \t]*)")
# JSON is valid YAML, except that these characters must be escaped.
_YAML_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_JSON_DECODER = json.JSONDecoder()


@dataclass(slots=True)
class SourceNode:
    """The offsets of a value in the source text, and the nodes of its children."""

    start: int
    end: int
    column: int = 0
    """For a block collection, the column of its keys or dashes."""
    is_flow_style: bool = True
    is_shared: bool = False
    """Whether the node is an anchor or an alias, so that an edit would also change other values."""
    entries: dict[str, SourceNode] | None = None
    """The values by key, if the node is a mapping."""
    items: list[SourceNode] | None = None
    """The elements, if the node is a sequence."""

    @property
    def children(self) -> list[SourceNode]:
        return self.items or list((self.entries or {}).values())


class _Edit(NamedTuple):
    start: int
    end: int
    replacement: str


@dataclass(slots=True)
class SourceEditor:
    """Collects edits to `text`, which `apply_edits` applies in one pass."""

    text: str
    is_yaml: bool
    _edits: list[_Edit] = field(default_factory=list)

    def parse_root_nodes(self) -> list[SourceNode]:
        """Return a node for each top-level value in `text`."""
        if self.is_yaml:
            return _parse_yaml_nodes(self.text)
        root_nodes = []
        offset = _skip_separators(self.text, 0)
        while offset < len(self.text):
            node = _parse_json_node(self.text, offset)
            root_nodes.append(node)
            offset = _skip_separators(self.text, node.end)
        return root_nodes

    def set_fields(self, mapping: SourceNode, fields: dict[str, Any]) -> None:
        """Add `fields` to `mapping`. The value of an existing key, which should be null, is replaced."""
        assert mapping.entries is not None
        for key in fields.keys() & mapping.entries.keys():
            value_node = mapping.entries[key]
            self._edits.append(_Edit(value_node.start, value_node.end, _format_inline(fields[key])))
        new_fields = {key: value for key, value in fields.items() if key not in mapping.entries}
        if not new_fields:
            return
        if mapping.is_flow_style:
            # The slice removes the braces.
            entry_texts = [_format_inline({key: value})[1:-1] for key, value in new_fields.items()]
            self._append_flow_elements(mapping, entry_texts)
        else:
            self._insert_lines(mapping.end, mapping.column, f"{REVIEW_COMMENT}\n{dump_yaml(new_fields)}")

    def expand_scalar_turn(
        self, scalar: SourceNode, sequence: SourceNode, user_input: str, fields: dict[str, Any]
    ) -> None:
        """Replace `scalar`, a turn in `sequence`, with a mapping of `input: user_input` and `fields`."""
        is_multiline = "\n" in self.text[scalar.start : scalar.end]
        if sequence.is_flow_style or is_multiline:
            mapping_text = _format_inline({"input": user_input, **fields})
            self._edits.append(_Edit(scalar.start, scalar.end, mapping_text))
        else:
            self._insert_text(scalar.start, "input: ")
            self._insert_lines(scalar.end, scalar.column, f"{REVIEW_COMMENT}\n{dump_yaml(fields)}")

    def append_items(self, sequence: SourceNode, items: list[Any]) -> None:
        """Append `items` to `sequence`, in its flow or block style."""
        if sequence.is_flow_style:
            self._append_flow_elements(sequence, [_format_inline(item) for item in items])
        else:
            block_text = "".join(f"\n{dump_yaml([item])}" for item in items)
            self._insert_lines(sequence.end, sequence.column, block_text)

    def apply_edits(self) -> str:
        """Return `text` with all edits applied. Inserted lines use the line ending of `text`."""
        newline = "\r\n" if "\r\n" in self.text else "\n"
        segments = []
        offset = 0
        # The sort is stable: of two insertions at one offset, the inner one was added first and stays first.
        for edit in sorted(self._edits, key=lambda edit: edit.start):
            segments.append(self.text[offset : edit.start])
            segments.append(edit.replacement.replace("\n", newline))
            offset = edit.end
        segments.append(self.text[offset:])
        return "".join(segments)

    def _insert_text(self, offset: int, text: str) -> None:
        self._edits.append(_Edit(offset, offset, text))

    def _append_flow_elements(self, collection: SourceNode, element_texts: list[str]) -> None:
        """Insert the serialized `element_texts` at the end of a flow-style `collection`."""
        if not collection.children:
            self._insert_text(collection.end - 1, ", ".join(element_texts))
            return
        # Put each element on its own line if the first existing element is on its own line.
        match = _BRACKET_THEN_NEWLINE.match(self.text, collection.start)
        whitespace = match[1] if match else " "
        inserted_text = "".join(f",{whitespace}{element_text}" for element_text in element_texts)
        self._insert_text(collection.children[-1].end, inserted_text)

    def _insert_lines(self, offset: int, column: int, lines: str) -> None:
        """Insert `lines`, indented to `column`, after the line that contains `offset`."""
        # Skip comments indented beyond `column`. They belong to the preceding value, and an inserted block
        # scalar would include them.
        indented_comments = rf"(?:(?:\r?\n *)*?\r?\n {{{column + 1},}}(?:#[^\r\n]*|(?=[\r\n]|\Z)))*"
        match = re.compile(rf"[^\r\n]*{indented_comments}").match(self.text, offset)
        assert match is not None
        indent = " " * column
        inserted_text = "".join(f"\n{indent}{line}" if line else "\n" for line in lines.splitlines())
        self._insert_text(match.end(), inserted_text)


def _format_inline(value: Any) -> str:
    """Return `value` as one line of JSON that is also valid YAML."""
    json_text = json.dumps(value, ensure_ascii=False)
    return _YAML_UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def _skip_separators(text: str, offset: int) -> int:
    """Return the first offset at or after `offset` that is not whitespace, a comma or a colon."""
    match = _SEPARATORS.match(text, offset)
    return match.end() if match else offset


def _parse_json_node(text: str, start: int) -> SourceNode:
    """Return the node of the JSON value at offset `start` in `text`."""
    if text[start] not in "[{":
        _, end = _JSON_DECODER.raw_decode(text, start)
        return SourceNode(start, end)
    children = []
    offset = _skip_separators(text, start + 1)
    while text[offset] not in "]}":
        child = _parse_json_node(text, offset)
        children.append(child)
        offset = _skip_separators(text, child.end)
    if text[start] == "[":
        return SourceNode(start, offset + 1, items=children)
    keys = [json.loads(text[key_node.start : key_node.end]) for key_node in children[::2]]
    return SourceNode(start, offset + 1, entries=dict(zip(keys, children[1::2], strict=True)))


class _YamlChild(NamedTuple):
    node: SourceNode
    scalar_value: Any
    """None unless the node is a scalar."""


def _parse_yaml_nodes(text: str) -> list[SourceNode]:
    """Return the root node of each non-empty YAML document in `text`."""
    line_offsets = find_line_offsets(text)

    def get_offset(mark: Any) -> int:
        return int(line_offsets[mark.line] + mark.column) if mark.line < len(line_offsets) else len(text)

    roots: list[_YamlChild] = []
    # The collections that have started but not ended, each with its children so far.
    stack = [(SourceNode(0, 0), roots)]
    for event in yaml.parse(text, Loader=YAML_LOADER):
        start = get_offset(event.start_mark)
        end = get_offset(event.end_mark)
        if isinstance(event, yaml.NodeEvent):
            node = SourceNode(
                start, end, _get_column(line_offsets, start), is_shared=event.anchor is not None
            )
            _, siblings = stack[-1]
            siblings.append(_YamlChild(node, getattr(event, "value", None)))
            if isinstance(event, yaml.CollectionStartEvent):
                node.is_flow_style = bool(event.flow_style)
                stack.append((node, []))
            elif getattr(event, "style", None) in ("|", ">"):
                node.end = start + len(text[start:end].rstrip())
        elif isinstance(event, yaml.CollectionEndEvent):
            node, children = stack.pop()
            # The end mark of a block collection is after the comments that follow it.
            node.end = end if node.is_flow_style else children[-1].node.end
            first_element_offset = children[0].node.start if children else node.start
            if isinstance(event, yaml.MappingEndEvent):
                pairs = itertools.batched(children, 2, strict=True)
                node.entries = {key.scalar_value: value.node for key, value in pairs}
            else:
                node.items = [child.node for child in children]
                if not node.is_flow_style:
                    first_element_offset = _find_first_dash(text, node)
            node.column = _get_column(line_offsets, first_element_offset)
    return [root.node for root in roots if root.scalar_value != ""]


def _get_column(line_offsets: list[int], offset: int) -> int:
    """Return the zero-based column of `offset`. `line_offsets` has the start offset of each line."""
    line_index = bisect.bisect(line_offsets, offset) - 1
    return offset - line_offsets[line_index]


def _find_first_dash(text: str, sequence: SourceNode) -> int:
    """Return the offset of the first `-` of a block `sequence`, skipping the line of its anchor."""
    search_start = text.index("\n", sequence.start) if sequence.is_shared else sequence.start
    return text.index("-", search_start)
