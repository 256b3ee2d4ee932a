"""Find a phrase in a text without matching a part of a word or of a number."""

import re

from ..model.operators import compile_pattern

# These scripts have no spaces between words, or attach particles to a word, so any position is a boundary.
_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED_CHARACTERS = "".join(rf"\p{{Script={script}}}" for script in _UNSPACED_SCRIPTS) + "\u30fc"
_WORD_CHARACTER = rf"(?![{_UNSPACED_CHARACTERS}])[\p{{L}}\p{{N}}\p{{M}}]"
# In each alternative, NUL marks a position that is inside a word or a number.
_INTERIOR_PATTERN = "|".join(
    [
        rf"(?![\ufe0e\ufe0f]){_WORD_CHARACTER}_*\x00_*{_WORD_CHARACTER}",
        r"\d(?:\x00\.|\.\x00)\d",  # 40.50
        r"\d(?:\x00,|,\x00)\d{1,3}(?!\d)",  # 40,000 and 40,50, but not the list 1042,1043
        r"(?:^|[\s(\p{Sc}])[-\u2212]\x00\p{Sc}?\d",  # -40, but not ORD-40
        r"(?i:n\x00't\b)",  # can't
    ]
)
_CONTEXT_LENGTH = 8
_TRAILING_INTEGER_PATTERN = re.compile(r"(?<![\d.,])\d+(?:[.,]\d{3})*\Z")
_ZERO_FRACTION_PATTERN = re.compile(r"[.,]00?(?!\d)")


def has_whole_phrase(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text` between boundaries of words and numbers. 40.00 equals 40."""
    ends_with_integer = _TRAILING_INTEGER_PATTERN.search(phrase) is not None
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        zero_fraction = _ZERO_FRACTION_PATTERN.match(text, end)
        if ends_with_integer and zero_fraction:
            end = zero_fraction.end()
        if _is_boundary(text, start) and _is_boundary(text, end):
            return True
        start = text.find(phrase, start + 1)
    return False


def _is_boundary(text: str, index: int) -> bool:
    """Return whether splitting `text` at `index` leaves every word and number whole."""
    preceding_text = text[max(index - _CONTEXT_LENGTH, 0) : index]
    following_text = text[index : index + _CONTEXT_LENGTH]
    return compile_pattern(_INTERIOR_PATTERN).search(f"{preceding_text}\0{following_text}") is None
