"""Expected values that select calls, such as a stub's `when`. A wrong one would silently select none."""

from collections.abc import Mapping
from typing import Any

from ..model.base import get_value_at_path
from ..model.errors import CannotScore
from ..model.operators import iter_references
from .arguments import ABSENT, ExtraKeys, Mismatch, format_difference, iter_mismatches
from .name_similarity import is_similar_name


def matches_filter(expected: Any, actual: Any, extra_keys: ExtraKeys = "top_level") -> bool:
    """Return whether `actual` matches. Raise `CannotScore` if only misspelled keys or wrong types differ."""
    mismatches = list(iter_mismatches(expected, actual, extra_keys=extra_keys))
    messages = [message for mismatch in mismatches if (message := _describe_mistake(mismatch, actual))]
    if mismatches and len(messages) == len(mismatches):
        raise CannotScore(messages[0])
    return not mismatches


def validate_filter(expected: Any, actual: Any, extra_keys: ExtraKeys, location: str) -> None:
    """Raise `CannotScore` as `matches_filter` does, unless `expected` is None or has a `$from`."""
    if expected is None or any(iter_references(expected)):
        return
    try:
        matches_filter(expected, actual, extra_keys)
    except CannotScore as error:
        raise CannotScore(f"{location}: {error}") from None


def _describe_mistake(mismatch: Mismatch, root: Any) -> str | None:
    """Return an error message if the mismatch is a misspelled key or a value of another type."""
    if mismatch.is_comparable or mismatch.actual is None or not mismatch.path:
        return None
    if mismatch.actual is not ABSENT:
        difference = format_difference(mismatch.expected, mismatch.actual)
        return f"{mismatch.path}: {difference}, which has another type. Write a value of that type."
    parent_path, _, key = mismatch.path.rpartition(".")
    parent = get_value_at_path(root, parent_path) if parent_path else root
    for actual_key in parent if isinstance(parent, Mapping) else ():
        if is_similar_name(key, str(actual_key)):
            return f"the call has no {mismatch.path!r}. Did you mean {actual_key!r}?"
    return None
