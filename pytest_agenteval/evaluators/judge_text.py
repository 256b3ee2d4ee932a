"""Conversion of a recorded value to the text that a judge reads."""

import base64
import codecs
import re

from ..model.base import to_jsonable, to_text
from ..model.text import decode_text

_BASE64_PATTERN = re.compile(
    r"(?:data:[\w.+/-]{1,100};base64,|(?<![\w+/-]))(?P<data>(?:[\w+/-]|\\/){64,}+)=*", re.ASCII
)
# The first bytes of a PNG, JPEG, GIF and WebP file, in the standard and the URL-safe alphabet.
_IMAGE_PREFIX_PATTERN = re.compile(r"iVBORw0KGg|(?:\\?/|_)9j(?:\\?/|_)|R0lGOD|UklGR.{6}XRUJQ")
# A shorter value without an image's prefix may be a token or a signature, which a judge must compare.
_MIN_BINARY_CHARACTERS = 2000
_SAMPLE_CHARACTERS = 256
_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def format_for_judge(value: object) -> str:
    r"""Return `value` as text without `\uXXXX` escapes, and with a placeholder for each encoded file."""
    text = to_text(value)
    if isinstance(value, str):
        text = decode_text(text)
    elif "\\\\u" in text:
        text = to_text(_decode_strings(to_jsonable(value)))
    return _BASE64_PATTERN.sub(_replace_binary_data, text)


def _decode_strings(data: object) -> object:
    """Apply `decode_text` to every string in JSON `data`, such as the text part of an MCP result."""
    if isinstance(data, dict):
        return {key: _decode_strings(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_decode_strings(item) for item in data]
    return decode_text(data) if isinstance(data, str) else data


def _replace_binary_data(match: re.Match[str]) -> str:
    """Return "[image]" or "[file]" if `match` encodes binary data. Encoded text stays: it may be harmful."""
    data = match["data"]
    if match[0].startswith("data:image/") or _IMAGE_PREFIX_PATTERN.match(data):
        return "[image]"
    if len(data) < _MIN_BINARY_CHARACTERS:
        return match[0]
    sample = data.replace("\\", "")[:_SAMPLE_CHARACTERS]
    has_base64_alphabet = all(re.search(pattern, data) for pattern in ("[a-z]", "[A-Z]", "[0-9]"))
    try:
        codecs.getincrementaldecoder("utf-8")().decode(base64.b64decode(sample.translate(_STANDARD_ALPHABET)))
    except UnicodeDecodeError:
        return "[file]" if has_base64_alphabet else match[0]
    return match[0]
