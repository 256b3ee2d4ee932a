"""A parser for server-sent events."""

import itertools
from collections.abc import Iterable, Iterator


class EndpointError(RuntimeError):
    """A deployed agent returned an error or a malformed response."""


def read_events(lines: Iterable[str | bytes]) -> Iterator[tuple[str, str]]:
    """Yield the name and data of each event. Raise `EndpointError` for an event named `error`.

    Split bytes into `lines`, not text: `str.splitlines` also splits at characters that are valid in data.
    """
    event_name = ""
    data_lines: list[str] = []
    for raw_line in itertools.chain(lines, [""]):
        line = raw_line if isinstance(raw_line, str) else raw_line.decode("utf-8-sig", "replace")
        line = line.rstrip("\r\n")
        field, _, value = line.partition(":")
        if field == "data":
            data_lines.append(value.removeprefix(" "))
        elif field == "event":
            event_name = value.strip()
        elif not line:
            if event_name == "error":
                raise EndpointError(f"the stream ended in an error: {' '.join(data_lines)}")
            if data_lines:
                yield event_name, "\n".join(data_lines)
            event_name = ""
            data_lines = []
