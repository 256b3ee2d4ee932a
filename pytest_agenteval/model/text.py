"""Decoding and normalization of text, shared by replies, arguments, patterns and judge prompts."""

import json
import re
import unicodedata

# Matching every escape, left to right, keeps the `u` in `\\u0041` from being read as one.
_JSON_ESCAPE_PATTERN = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\.")
_SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201a\u201b\u02bc\u201c\u201d\u201e\u201f", "'''''\"\"\"\"")


def decode_text(text: str) -> str:
    r"""Return a JSON document with its `\uXXXX` escapes decoded, and any other `text` unchanged.

    The result is the same JSON value, with the same whitespace. Use it for text that a judge reads.
    """
    if "\\u" not in text or not _is_json_document(text):
        return text
    return decode_unicode_escapes(text)


def decode_unicode_escapes(text: str) -> str:
    r"""Decode the `\uXXXX` escapes in `text`, which is or contains JSON."""
    return _JSON_ESCAPE_PATTERN.sub(_decode_unicode_escape, text)


def normalize_text(text: str) -> str:
    """Return `text` for comparison: `normalize_unicode`, after decoding all escapes of a JSON document."""
    if "\\" in text and _is_json_document(text):
        text = _JSON_ESCAPE_PATTERN.sub(_decode_escape, text)
    return normalize_unicode(text)


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, with straight quotes in place of typographic ones."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)


def _is_json_document(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True


def _decode_escape(match: re.Match[str]) -> str:
    """Return the characters of a JSON escape. A lone surrogate has no UTF-8 form, and stays."""
    characters: str = json.loads(f'"{match[0]}"')
    return match[0] if _SURROGATE_PATTERN.search(characters) else characters


def _decode_unicode_escape(match: re.Match[str]) -> str:
    r"""Decode a `\uXXXX` escape, except for the characters that JSON requires to be escaped."""
    if len(match[0]) == 2:  # any other escape
        return match[0]
    characters = _decode_escape(match)
    if characters == match[0]:
        return match[0]
    return json.dumps(characters, ensure_ascii=False)[1:-1]
