"""Connects the MCP servers of an OpenAI Agents SDK agent for as long as any conversation uses them."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...runtime.event_loop import enter_async_context


@dataclass(slots=True)
class _Connection:
    exit_stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    reference_count: int = 0


_connections: dict[int, _Connection] = {}
"""Keyed by the `id` of the server."""
_connections_lock = threading.Lock()


@contextlib.contextmanager
def connect_server(server: Any) -> Iterator[bool]:
    """Keep `server` connected in the block. Yield False, and do nothing, if the user manages it."""
    with _connections_lock:
        connection = _connections.get(id(server))
        # A custom server class has no `session`, so its connection state is unknown.
        if connection is None and getattr(server, "session", True) is None:
            connection = _Connection()
            connection.exit_stack.enter_context(enter_async_context(server))
            _connections[id(server)] = connection
        if connection:
            connection.reference_count += 1
    if connection is None:
        yield False
        return
    try:
        yield True
    finally:
        with _connections_lock:
            connection.reference_count -= 1
            if connection.reference_count == 0:
                del _connections[id(server)]
                connection.exit_stack.close()
