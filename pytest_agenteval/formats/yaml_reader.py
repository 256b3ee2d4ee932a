"""Parse YAML with minimal type conversion: only JSON-style numbers, booleans and nulls are not strings."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..model.base import truncate_text
from ..model.errors import InputError
from .limits import MAX_NESTING_DEPTH, NESTING_ERROR_MESSAGE
from .line_numbers import LocatedDict

MAX_ALIASED_VALUES = 5_000_000
"""The number of values that aliases may add to a file. Every 100 characters of text count as one value."""
NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][-+]?[0-9]+)?)?")
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = frozendict(
    {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
)
# Under these keys even `1.50` and `true` are strings, unless the key is inside free-form data.
_PROSE_KEYS = {"input", "expected_response", "assertions", "content", "response", "goal", "context"}
_TEXT_KEYS = {*_PROSE_KEYS, "scenario_id", "scenario_description", "tags", "forbidden_tools", "labels"}
_FREE_FORM_KEYS = {
    "stubs",
    "expected_structured_output",
    "expected_state",
    "output",
    "state",
    "arguments",
    "arguments_include",
    "result_includes",
    "metadata",
    "result",
}
# A blank value for one of these keys would silently disable a check.
_BLANK_VALUE_HINTS = frozendict(
    {
        "expected_trajectory": "Write `[]` if no tool may be called, or remove the key.",
        "expected_documents": "Write `[]` if no retrieval is needed, or remove the key.",
        "arguments": "Write `{}` if the call has no arguments, or remove the key to allow any.",
        **dict.fromkeys(
            (
                "expected_response",
                "expected_structured_output",
                "expected_state",
                "expected_guardrail",
                "assertions",
                "forbidden_tools",
                "arguments_include",
                "stubs",
                "result_includes",
                "rules",
                "after",
                "not_after",
                "at_most",
                "session",
                "sessions",
            ),
            "Set a value or remove the key.",
        ),
    }
)
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_COMMENT = re.compile(r"([ \t]+)(#(.*))")
# A match before or after ` # `, respectively, indicates that the `#` is part of the sentence.
_INCOMPLETE_SENTENCE_END = re.compile(r"\b(the|an?|my|your|our|their|[Pp]ress|[Dd]ial)$")
_SERIAL_NUMBER = re.compile(r" [A-Z]*-?\d{3}")


def parse_yaml(text: str, path: Path) -> Any:
    """Return the data in `text`, read from `path`. Raise `InputError` for invalid or ambiguous YAML."""
    try:
        return _DocumentBuilder(text, path).build_document()
    except yaml.reader.ReaderError as error:
        offset = max(0, text.find(chr(error.character)))
        line = len(_LINE_BREAK.findall(text, 0, offset)) + 1
        raise InputError(
            f"{path}, line {line}: YAML does not allow the character U+{error.character:04X}. Remove it."
        ) from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise InputError(f"{path}: {NESTING_ERROR_MESSAGE}.") from None
        mark = error.problem_mark
        if error.context_mark and "quoted" in str(error.context):
            mark = error.context_mark
        line_index = mark.line if mark else 0
        hint = _get_syntax_hint(_LINE_BREAK.split(text), line_index)
        raise InputError(f"{path}, line {line_index + 1}: not valid YAML: {error.problem}. {hint}") from None


def _get_syntax_hint(lines: list[str], line_index: int) -> str:
    """Return the most likely fix for a syntax error in `lines[line_index]`."""
    if line_index < len(lines) and re.match(r" *\t", lines[line_index]):
        return "Indent with spaces, not tabs."
    if any("\xa0" in line for line in lines[max(0, line_index - 1) : line_index + 1]):
        return "This line or the previous one contains a no-break space. Replace it with a regular space."
    return "Check the indentation, and quote text that contains `: ` or starts with a symbol."


def find_line_offsets(text: str) -> list[int]:
    """Return the start offset of each line in `text`, using YAML's definition of a line break."""
    return [0, *(match.end() for match in _LINE_BREAK.finditer(text))]


class _AnchoredValue(NamedTuple):
    value: Any
    value_count: int
    """The number of values that each alias adds."""
    height: int
    """The number of nesting levels that each alias adds."""


class _DocumentBuilder:
    """Builds data from parser events, so that no tag can construct an object."""

    def __init__(self, text: str, path: Path) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=YAML_LOADER)
        self._path = path
        # Only used to validate comments.
        self._lines = _LINE_BREAK.split(text) if "#" in text else []
        self._anchors: dict[str, _AnchoredValue] = {}
        self._unused_anchor_events: dict[str, Any] = {}
        self._value_count = 0
        self._aliased_value_count = 0
        self._max_depth = 0

    def build_document(self) -> Any:
        """Return the data of the only non-empty document, or None if there is no such document."""
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                data = self._build_node(next(self._events), "", is_free_form=False, depth=0)
                if data is not None:
                    documents.append(data)
                if len(documents) > 1:
                    raise self._create_error(event, "a second document starts here. Remove the `---`.")
        for name, event in self._unused_anchor_events.items():
            raise self._create_error(
                event, f"YAML reads `&{name}` as an anchor, not as text. Quote the text."
            )
        return documents[0] if documents else None

    def _create_error(self, event: Any, message: str) -> InputError:
        """Return an `InputError` with `message`, prefixed with the path and the line of `event`."""
        return InputError(f"{self._path}, line {event.start_mark.line + 1}: {message}")

    def _build_node(self, event: Any, key: str, is_free_form: bool, depth: int) -> Any:
        """Consume the node that starts with `event`, and return its value.

        `key` is the enclosing mapping key. It is empty inside free-form data, such as `metadata`.
        """
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._create_error(event, f"the tag {event.tag} is not supported. If it is text, quote it.")
        if depth > MAX_NESTING_DEPTH:
            raise self._create_error(event, f"{NESTING_ERROR_MESSAGE}.")
        initial_value_count = self._value_count
        outer_max_depth = self._max_depth
        self._value_count += 1
        self._max_depth = depth
        if isinstance(event, yaml.ScalarEvent):
            self._value_count += len(event.value) // 100
            value = self._parse_plain_scalar(event, key, is_free_form) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(event, key, is_free_form, depth + 1)
        elif key == "assertions":
            raise self._create_error(
                event, "YAML reads text that contains `: ` as a mapping. Quote the text."
            )
        else:
            value = self._build_mapping(event, is_free_form or key in _TEXT_KEYS, depth + 1)
        if event.anchor:
            value_count = self._value_count - initial_value_count
            self._anchors[event.anchor] = _AnchoredValue(value, value_count, height=self._max_depth - depth)
        if outer_max_depth > self._max_depth:
            self._max_depth = outer_max_depth
        return value

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        """Return the value of an alias `event`. Raise `InputError` if it exceeds the size or depth limit."""
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise self._create_error(
                event, f"*{event.anchor} has no preceding anchor. If it is text, quote it."
            )
        self._unused_anchor_events.pop(event.anchor, None)
        self._value_count += anchored.value_count
        self._aliased_value_count += anchored.value_count
        self._max_depth = max(self._max_depth, depth + anchored.height)
        if self._aliased_value_count > MAX_ALIASED_VALUES:
            raise self._create_error(
                event, f"aliases add more than the limit of {MAX_ALIASED_VALUES:,} values. Use fewer aliases."
            )
        if self._max_depth > MAX_NESTING_DEPTH:
            raise self._create_error(event, f"{NESTING_ERROR_MESSAGE}.")
        return anchored.value

    def _parse_plain_scalar(self, event: Any, key: str, is_free_form: bool) -> Any:
        """Return the value of an unquoted scalar. If `key` is in `_TEXT_KEYS`, it is a string or None."""
        text = event.value
        if key == "turns":
            key = "input"  # a scalar turn is shorthand for its `input`
        if self._lines and event.end_mark.line < len(self._lines):
            self._validate_trailing_comment(event, key, is_free_form)
        if event.anchor and key in _PROSE_KEYS:
            self._unused_anchor_events[event.anchor] = event
        if text in _NULLS:
            return None
        if key in _TEXT_KEYS or key == "expected_documents":  # an id such as 4.10 is not a number
            return text
        return json.loads(text) if NUMBER_PATTERN.fullmatch(text) else _BOOLEANS.get(text, text)

    def _validate_trailing_comment(self, event: Any, key: str, is_free_form: bool) -> None:
        """Raise `InputError` if a comment may be part of the scalar `event`, as in `Order #1042 is late`."""
        match = _COMMENT.match(self._lines[event.end_mark.line], event.end_mark.column)
        if not match:
            return
        whitespace, comment, comment_body = match.groups()
        has_no_space_after_hash = bool(comment_body[:1].strip())
        if key in _PROSE_KEYS:
            is_mid_sentence = (
                len(whitespace) == 1
                and not event.value.endswith((".", "?", "!"))
                and bool(_INCOMPLETE_SENTENCE_END.search(event.value) or _SERIAL_NUMBER.match(comment_body))
            )
            is_ambiguous = has_no_space_after_hash or is_mid_sentence
        else:
            is_ambiguous = has_no_space_after_hash and (is_free_form or key in _TEXT_KEYS)
        if is_ambiguous:
            raise self._create_error(
                event,
                f"YAML reads `{truncate_text(comment.rstrip(), 40)}` as a comment, which truncates the text. "
                "Quote the text, and leave only a real comment outside the quotes.",
            )

    def _build_sequence(self, start_event: Any, key: str, is_free_form: bool, depth: int) -> list[Any]:
        """Consume the sequence that starts with `start_event`, and return its items."""
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._build_node(event, key, is_free_form, depth))
            if start_event.flow_style and key == "assertions":
                self._validate_flow_assertion(event, items)
        return items

    def _validate_flow_assertion(self, event: Any, assertions: list[Any]) -> None:
        """Raise `InputError` if `event`, the last of `assertions`, appears to continue a sentence."""
        is_plain = isinstance(event, yaml.ScalarEvent) and event.implicit[0]
        if (
            is_plain
            and event.value[:1].islower()
            and len(assertions) > 1
            and str(assertions[0])[:1].isupper()
        ):
            raise self._create_error(
                event,
                f"within brackets a comma starts a new assertion, here {truncate_text(event.value, 40)!r}. "
                "Quote each assertion.",
            )

    def _build_mapping(self, start_event: Any, is_free_form: bool, depth: int) -> LocatedDict:
        """Consume the mapping that starts with `start_event`, and return it with `<<` merges applied."""
        mapping = LocatedDict()
        mapping.line = start_event.start_mark.line + 1
        merged_mappings = []
        while not isinstance(key_event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key_event, yaml.ScalarEvent):
                raise self._create_error(
                    key_event, "a key must be a string. Quote text that contains braces."
                )
            key = key_event.value
            value_event = next(self._events)
            if key in mapping:
                raise self._create_error(key_event, f"duplicate key {key!r}. Remove one occurrence.")
            is_value_free_form = is_free_form or key in _FREE_FORM_KEYS
            value = self._build_node(value_event, "" if is_free_form else key, is_value_free_form, depth)
            if value is None and getattr(value_event, "value", None) == "":
                self._validate_blank_value(key_event, start_event.flow_style, is_free_form)
            if key == "<<" and key_event.implicit[0]:
                merged_mappings += value if isinstance(value, list) else [value]
                if not all(isinstance(merged, dict) for merged in merged_mappings):
                    raise self._create_error(key_event, "`<<` merges mappings only.")
            else:
                mapping[key] = value
        for merged in merged_mappings:
            mapping.update({key: value for key, value in merged.items() if key not in mapping})
        return mapping

    def _validate_blank_value(self, key_event: Any, is_flow_style: bool, is_free_form: bool) -> None:
        """Raise `InputError` for a blank value in a flow mapping, or one that would disable a check."""
        key = key_event.value
        if is_flow_style:
            raise self._create_error(
                key_event, f"{key!r} has no value. Quote text that contains a comma or braces."
            )
        if not is_free_form and key in _BLANK_VALUE_HINTS:
            raise self._create_error(key_event, f"`{key}` is blank. {_BLANK_VALUE_HINTS[key]}")
