"""Routing what a background trial prints or logs to its own item, and not to the one that is running."""

import contextlib
import io
import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import pytest

type OutputBuffers = defaultdict[str, io.StringIO]
"""By report section: "stdout", "stderr" or "log"."""

_current_buffers: ContextVar[OutputBuffers | None] = ContextVar("agenteval_output", default=None)
_is_background_trial = ContextVar("agenteval_background_trial", default=False)


@contextlib.contextmanager
def route_output() -> Iterator[OutputBuffers]:
    """Yield the buffers that receive the output of all work that the block submits."""
    buffers: OutputBuffers = defaultdict(io.StringIO)
    with _current_buffers.set(buffers), _is_background_trial.set(True):
        yield buffers


def is_background_trial() -> bool:
    """Return whether the current context was started within `route_output`."""
    return _is_background_trial.get()


def stop_routing_output() -> None:
    """Let the current context write to the real streams."""
    _current_buffers.set(None)


class OutputRouter(logging.Handler):
    """Patches the stream objects, both pytest's and the real ones, and acts as a log handler.

    pytest swaps the streams and its log handlers at every phase, and background trials write at any time.
    """

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._config = config
        self._exit_stack = contextlib.ExitStack()
        self._is_installed = False

    def install(self) -> None:
        """Start routing. Call it while pytest is capturing."""
        if self._is_installed:
            return
        self._is_installed = True
        if self._config.getoption("capture", "no") != "no":
            for name in ("stdout", "stderr"):
                for stream in {getattr(sys, name), getattr(sys, f"__{name}__")}:
                    self._patch_stream(name, stream)
        if plugin := self._config.pluginmanager.get_plugin("logging-plugin"):
            self.setFormatter(plugin.formatter)
            self.setLevel(plugin.log_level or 0)
            plugin.report_handler.addFilter(lambda _: _current_buffers.get() is None)
            logging.getLogger().addHandler(self)
            self._exit_stack.callback(logging.getLogger().removeHandler, self)

    def remove(self) -> None:
        self._exit_stack.close()

    def _patch_stream(self, name: str, stream: Any) -> None:
        if not hasattr(stream, "__dict__") or "write" in vars(stream):
            return
        write_to_stream = stream.write

        def write(text: str) -> Any:
            buffers = _current_buffers.get()
            return write_to_stream(text) if buffers is None else buffers[name].write(text)

        stream.write = write
        self._exit_stack.callback(delattr, stream, "write")

    def emit(self, record: logging.LogRecord) -> None:
        buffers = _current_buffers.get()
        if buffers is not None:
            try:
                buffers["log"].write(self.format(record) + "\n")
            except Exception:
                self.handleError(record)
