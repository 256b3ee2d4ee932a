"""Removes the reasoning that some models write at the start of their text."""

import re

# An unclosed element means that the model stopped before it answered.
_LEADING_REASONING = re.compile(r"(\s*<think>.*?(</think>\s*|\Z))+", re.DOTALL)


def strip_reasoning(text: str) -> str:
    """Return `text` without its leading `<think>` elements."""
    match = _LEADING_REASONING.match(text)
    return text[match.end() :] if match else text
