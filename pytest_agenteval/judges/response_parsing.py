"""Strict extraction of the JSON value in a judge response."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from ..model.base import truncate_text
from ..model.errors import CannotScore

_CODE_BLOCK_PATTERN = re.compile(
    r"^[ \t]*```(?:json)?[ \t]*\r?\n(.*?)^[ \t]*```|\A```(?:json)?(.*)```\Z", re.S | re.M | re.I
)
_REASONING_END_PATTERN = re.compile(r"</think(?:ing)?>")
_WHITESPACE = " \t\r\n\ufeff\u200b\u2060\xa0"


class InvalidAnswer(CannotScore):
    """A judge response that failed validation.

    The message is sent to the model in one correction request, so it is prompt text.
    """

    partial: Any = None
    """The valid part of the response, if any."""


def _build_object_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. Raise `InvalidAnswer` if a key is duplicated."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise InvalidAnswer("a key is given twice")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object_with_unique_keys, strict=False)


def parse_json_response(response_text: str) -> Any:
    """Parse the whole response as JSON, else the text after its reasoning, else its only code block.

    Raise `InvalidAnswer` if none is valid JSON. JSON embedded in prose is ignored, because the judge may be
    quoting the agent.
    """
    for candidate in _iter_json_candidates(response_text):
        with contextlib.suppress(ValueError, RecursionError):
            return _DECODER.decode(candidate.strip(_WHITESPACE))
    raise InvalidAnswer(f"the reply is not one JSON object: {truncate_text(response_text, 200)!r}")


def _iter_json_candidates(response_text: str) -> Iterator[str]:
    """Yield the substrings of `response_text` that may be its JSON value, in order of preference."""
    yield response_text
    suffixes = [response_text[match.end() :] for match in _REASONING_END_PATTERN.finditer(response_text)]
    yield from suffixes
    is_reasoning_unterminated = not suffixes and response_text.lstrip(_WHITESPACE).startswith("<think")
    if is_reasoning_unterminated:
        return
    final_text = suffixes[-1] if suffixes else response_text
    code_blocks = _CODE_BLOCK_PATTERN.findall(final_text.strip(_WHITESPACE))
    if len(code_blocks) == 1:
        yield "".join(code_blocks[0])
