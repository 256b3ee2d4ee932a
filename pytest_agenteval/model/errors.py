"""The public exceptions, and helpers for their messages."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

_MAX_LISTED = 20


class InputError(ValueError):
    """Invalid configuration, case or file. The message names the location and the fix."""


class CannotScore(Exception):
    """An evaluator could not score. It becomes an `error` result, which is neither a pass nor a zero."""


class NotMeasured(CannotScore):
    """The session lacks a measurement. Under `optional = true` the result is not applicable."""


class StopRun(CannotScore):
    """Every later evaluation would fail the same way, so the run must stop."""


class EvaluationFailed(AssertionError):
    """A case violated a gate, or could not be scored, on at least one dimension."""

    results: Sequence[Any] = ()
    """The `Result` objects of all the case's trials."""


def raise_input_errors(messages: Iterable[str]) -> None:
    """Raise one `InputError` that lists the distinct `messages`, unless there are none."""
    distinct_messages = list(dict.fromkeys(messages))
    if not distinct_messages:
        return
    lines = distinct_messages[:_MAX_LISTED]
    if len(distinct_messages) > _MAX_LISTED:
        lines.append(f"and {len(distinct_messages) - _MAX_LISTED} more.")
    raise InputError("\n".join(lines))


def find_closest_match(word: object, choices: Iterable[str]) -> str | None:
    """Return the choice of which `word` is probably a misspelling, or None."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    key = str(word).casefold()
    matches = [name for name in choices_by_key if name.endswith(f".{key}")]
    matches = matches or difflib.get_close_matches(key, choices_by_key, n=1, cutoff=0.7)
    return choices_by_key[matches[0]] if matches else None


def format_suggestion(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to the misspelled `word`, or lists the choices."""
    names = list(dict.fromkeys(choices))
    closest_match = find_closest_match(word, names)
    if closest_match is not None:
        return f"Did you mean {closest_match!r}?"
    names.sort()
    if not names:
        return "None is defined."
    ellipsis = ", ..." if len(names) > _MAX_LISTED else ""
    return f"Choose from: {', '.join(names[:_MAX_LISTED])}{ellipsis}."
