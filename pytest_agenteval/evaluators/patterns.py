"""Search with users' regular expressions, under a timeout.

`re` cannot be interrupted outside the main thread, so this uses `regex`, which accepts the same syntax.
"""

from ..model.errors import CannotScore
from ..model.operators import compile_pattern
from ..model.text import normalize_text, normalize_unicode

SEARCH_TIMEOUT_SECONDS = 1.0


def has_exact_match(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches in `text` as it is. Raise `CannotScore` if the search times out."""
    try:
        # The timeout counts the CPU time of the process, so other threads must not run during the search.
        match = compile_pattern(pattern).search(text, timeout=SEARCH_TIMEOUT_SECONDS, concurrent=False)
    except TimeoutError:
        raise CannotScore(
            f"the regular expression {pattern} timed out after {SEARCH_TIMEOUT_SECONDS:g} s on a text of "
            f"{len(text)} characters. Remove nested or overlapping repetition, such as (a+)+ or (a|aa)+."
        ) from None
    return match is not None


def has_match(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches in `text`, either as both are written or with both normalized."""
    if has_exact_match(pattern, text):
        return True
    normalized_pattern = normalize_unicode(pattern)
    normalized_text = normalize_text(text)
    if normalized_pattern == pattern and normalized_text == text:
        return False
    try:
        return has_exact_match(normalized_pattern, normalized_text)
    except ValueError:  # Replacing the quotes at the ends of a character range can make it invalid.
        return has_exact_match(pattern, normalized_text)
