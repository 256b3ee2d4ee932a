"""Decides whether one name of a tool or an argument is a misspelling of another."""

import difflib
import re

_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
# The server prefix that MCP clients and gateways add to a tool name.
_NAMESPACE_PATTERN = re.compile(r".*(?:__|[./:])")
_MIN_TYPO_SIMILARITY = 0.8


def is_similar_name(first_name: str, second_name: str) -> bool:
    """Return whether two names differ only in case style, a server prefix or a typo in one word.

    Opposites such as `get` and `set`, or `lock` and `unlock`, are not similar.
    """
    first_words = _split_words(first_name)
    second_words = _split_words(second_name)
    if "".join(first_words) in ("".join(second_words), _normalize_unqualified_name(second_name)):
        return True
    if _normalize_unqualified_name(first_name) == "".join(second_words):
        return True
    if len(first_words) != len(second_words):
        return False
    word_pairs = zip(first_words, second_words, strict=True)
    differing_pairs = [(first, second) for first, second in word_pairs if first != second]
    return len(differing_pairs) == 1 and _is_typo(*differing_pairs[0])


def _normalize_unqualified_name(name: str) -> str:
    """Return `name` case-folded, without its server prefix and word separators."""
    return "".join(_split_words(_NAMESPACE_PATTERN.sub("", name)))


def _is_typo(first_word: str, second_word: str) -> bool:
    """Return whether one word is probably a misspelling of the other."""
    if first_word.isdigit() or second_word.isdigit():
        return False
    if first_word[0] != second_word[0]:
        # Opposites differ in their prefix, so accept only an edit to the first letter of a long word.
        is_long = max(len(first_word), len(second_word)) > 4
        return is_long and (first_word[1:] in (second_word, second_word[1:]) or first_word == second_word[1:])
    is_transposition = sorted(first_word) == sorted(second_word)
    similarity = difflib.SequenceMatcher(None, first_word, second_word).ratio()
    return is_transposition or similarity >= _MIN_TYPO_SIMILARITY


def _split_words(name: str) -> list[str]:
    """Split a snake_case, kebab-case or camelCase `name` into case-folded words."""
    return [word.casefold() for word in _WORD_PATTERN.findall(name)]
