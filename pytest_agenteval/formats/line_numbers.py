"""Source line numbers of parsed data."""

from typing import Any

from ..model.base import KeyPath


class LocatedDict(dict[str, Any]):
    """A dict with the number of the source `line` on which it starts."""

    __slots__ = ("line",)
    line: int


def find_line_number(data: object, location: KeyPath) -> int | None:
    """Return the line of the innermost `LocatedDict` along the key path `location` in `data`, or None."""
    line = getattr(data, "line", None)
    for key in location:
        try:
            data = data[key]  # type: ignore[index]
        except LookupError, TypeError:
            break
        line = getattr(data, "line", line)
    return line
