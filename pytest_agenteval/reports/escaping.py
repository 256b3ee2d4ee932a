"""Escaping, truncation and personal data masking of untrusted text for GitHub Markdown.

GitHub detects mentions, issue references and URLs after it has parsed the Markdown, so backslash escapes
do not disable them. Only code is exempt, so every token that is not a plain word becomes a code span.
"""

import html
import itertools
import re

from ..privacy.personal import mask_personal_data
from .formatting import escape_control_characters

_TRUNCATION_MARKER = "[…]"
_MAX_PERSONAL_VALUE_LENGTH = 200
_ELLIPSIS = re.compile(r"\.{3,}|…")
_NUMBER_GROUP = re.compile(r"\S*\d\S*|[A-Z]{4}")  # One group of a space-separated number, such as an IBAN.
_MAX_NUMBER_GROUPS = 9
# The remainder of a value that was elided in the middle, as pytest does.
_VALUE_SUFFIX = re.compile(rf"(?:[\w@.+()-]*[\w@]\S*|\)(?= \d))?(?: (?:{_NUMBER_GROUP.pattern})(?!\S))*")
_PLAIN_WORD = re.compile(r"[(\"']*[$+−]?[^\W_]+(?:['’,./^_-][^\W_]+)*%?[)\"'.,;:!?]*")
_AUTOLINK = re.compile(r"www\.|[a-z]-\d|[0-9a-f]{7}", re.I)  # URLs, issue keys and commit hashes.
_PLAIN_SYMBOLS = frozenset({"=", ">=", "<=", "->", "→", "&"})
_TOKEN = re.compile(r"(?<!\S)`[^`]+`[.,;:]?(?!\S)|\S+")


def sanitize_text(text: str, max_length: int) -> str:
    """Mask personal data in `text`, escape control characters, and truncate it to about `max_length`."""
    # Mask before truncating, and scan past `max_length` to match a value that crosses it.
    scan_length = max_length + _MAX_PERSONAL_VALUE_LENGTH
    if len(text) > scan_length:
        text = f"{text[:scan_length]}..."
    text = mask_personal_data(text)
    text = _remove_truncated_values(text)
    text = escape_control_characters(text)
    text = re.sub("`{11,}", "`" * 10, text)  # GitHub's parser limits the length of the enclosing fence.
    return text if len(text) <= max_length else text[:max_length] + _TRUNCATION_MARKER


def _remove_truncated_values(text: str) -> str:
    """Remove each value that an ellipsis interrupts, since masking cannot match a partial value."""
    output, *segments = _ELLIPSIS.split(text)
    for segment in segments:
        words = re.split(r"(?<=\s)", output)
        value_prefix = words.pop()
        for _ in range(_MAX_NUMBER_GROUPS):
            if words and _NUMBER_GROUP.fullmatch(words[-1].rstrip(" ")):
                value_prefix = words.pop()
        output = "".join(words)
        if value_prefix:
            output += _TRUNCATION_MARKER + _VALUE_SUFFIX.sub("", segment, count=1)
        else:
            output += "..." + segment
    return output


def format_inline_code(text: str, max_length: int = 120) -> str:
    """Sanitize `text` and return it as a single-line code span."""
    return _wrap_in_code_span(_sanitize_line(text, max_length))


def format_inline_text(text: str, max_length: int = 600) -> str:
    """Sanitize `text` and return it on one line, with code spans around tokens that could be markup."""
    tokens = _TOKEN.findall(_sanitize_line(text, max_length))
    parts = []
    # At the start of a line, "1." would open a list. ">=" would open a block quote, but is HTML-escaped.
    if tokens and re.fullmatch(r"\d+[.)]", tokens[0]):
        parts.append(_wrap_in_code_span(tokens.pop(0)))
    for kind, group in itertools.groupby(tokens, _classify_token):
        phrase = " ".join(group)
        if kind == "plain":
            # A bare "$" would start TeX math.
            parts.append(html.escape(phrase, quote=False).replace("$", "<span>$</span>"))
        elif kind == "code_span":
            parts.append(phrase)
        else:
            parts.append(_wrap_in_code_span(phrase))
    return " ".join(parts)


def format_code_block(text: str, max_length: int) -> str:
    """Sanitize `text` and return it as a fenced code block, preserving line breaks."""
    text = sanitize_text(text, max_length)
    fence = _build_fence(text, min_length=3)
    return f"{fence}text\n{text}\n{fence}"


def _sanitize_line(text: str, max_length: int) -> str:
    """Sanitize `text` and collapse each run of whitespace to one space."""
    return " ".join(sanitize_text(text, max_length).split())


def _classify_token(token: str) -> str:
    """Return "plain" for safe text, "code_span" for an existing code span, and otherwise "markup"."""
    if token in _PLAIN_SYMBOLS or (_PLAIN_WORD.fullmatch(token) and not _AUTOLINK.search(token)):
        return "plain"
    return "code_span" if re.fullmatch(r"`[^`]+`[.,;:]?", token) else "markup"


def _wrap_in_code_span(text: str) -> str:
    fence = _build_fence(text, min_length=1)
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _build_fence(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than the longest backtick sequence in `text`."""
    longest_sequence = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest_sequence + 1)
