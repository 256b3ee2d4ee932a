"""Detects images, and replaces those encoded as text, which no evaluator can read and which cost tokens."""

import re
from collections.abc import Mapping
from typing import Any

from .structured import is_record

_MIN_ENCODED_LENGTH = 100
# A data URI, or the signature of PNG, JPEG, GIF or WebP in either base64 alphabet.
_ENCODED_IMAGE = re.compile(
    r"(?:data:image/[\w.+-]+;base64,|iVBORw0KGgo|/9j/|_9j_|R0lGOD|UklGR)"
    rf"[\w+/-]{{{_MIN_ENCODED_LENGTH},}}=*",
    re.ASCII,
)
_IMAGE_REFERENCE = re.compile(r"\A\s*data:image/\S+\s*\Z|\[DEEPEVAL:IMAGE:")
_IMAGE_BLOCK_TYPES = ("image", "image_url", "input_image", "image_file", "image-url")
_IMAGE_SOURCE_KEYS = frozenset(
    {"source", "data", "base64", "url", "image", "image_url", "image_file", "file_id"}
)
_MEDIA_TYPE_KEYS = ("mime_type", "mimeType", "media_type", "mediaType")
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
_IMAGE_CLASS_NAMES = ("Image", "ImageUrl", "BinaryImage", "MLLMImage")


def has_image(value: Any) -> bool:
    """Return whether `value` contains an image: encoded, as bytes, or as a provider's content block."""
    if isinstance(value, str):
        is_encoded = len(value) > _MIN_ENCODED_LENGTH and _ENCODED_IMAGE.search(value)
        return bool(is_encoded or _IMAGE_REFERENCE.search(value))
    if isinstance(value, bytes):
        return value.startswith(_IMAGE_SIGNATURES)
    if isinstance(value, list | tuple):
        return any(map(has_image, value))
    if any(cls.__name__ in _IMAGE_CLASS_NAMES for cls in type(value).__mro__):
        return True
    if is_record(value):
        value = getattr(value, "__dict__", {})
    return isinstance(value, Mapping) and (_is_image_block(value) or any(map(has_image, value.values())))


def _is_image_block(block: Mapping[Any, Any]) -> bool:
    if block.get("type") in _IMAGE_BLOCK_TYPES and not _IMAGE_SOURCE_KEYS.isdisjoint(block):
        return True
    bedrock_image = block.get("image")
    if isinstance(bedrock_image, Mapping) and "source" in bedrock_image:
        return True
    has_source = not _IMAGE_SOURCE_KEYS.isdisjoint(block) or "file_uri" in block or "fileUri" in block
    return has_source and any(str(block.get(key)).startswith("image/") for key in _MEDIA_TYPE_KEYS)


def replace_encoded_images(value: Any) -> Any:
    """Return JSON-like `value` with `[image]` in place of each base64 image in its strings."""
    if isinstance(value, str):
        return _ENCODED_IMAGE.sub("[image]", value) if len(value) > _MIN_ENCODED_LENGTH else value
    if type(value) is dict:
        return {key: replace_encoded_images(item) for key, item in value.items()}
    if type(value) is list:
        return [replace_encoded_images(item) for item in value]
    return value
