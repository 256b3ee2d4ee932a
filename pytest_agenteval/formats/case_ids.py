"""Generate ids for cases that have none."""

import re
from collections import Counter

from ..model.base import compute_digest

_MAX_SLUG_WORDS = 6
_MAX_SLUG_LENGTH = 40
# A run of characters other than whitespace and ASCII punctuation.
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~]+")


class CaseIdGenerator:
    """Derives a case's id from its first input, so that adding other cases does not change the id."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def generate_id(self, text: str) -> str:
        """Return the slug and digest of `text`, with a numeric suffix if `text` was passed before."""
        base_id = f"{make_slug(text)}_{compute_digest(text, 6)}"
        self._counts[base_id] += 1
        count = self._counts[base_id]
        return base_id if count == 1 else f"{base_id}_{count}"


def make_slug(text: str) -> str:
    """Return the first words of `text`, case-folded and joined by underscores, or "case" if it has none."""
    words = _WORD.findall(text[:200].casefold())
    joined_words = "_".join(words[:_MAX_SLUG_WORDS])
    printable_text = "".join(filter(str.isprintable, joined_words))
    return printable_text[:_MAX_SLUG_LENGTH] or "case"
