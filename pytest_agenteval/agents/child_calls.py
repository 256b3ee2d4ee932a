"""A log file through which child processes report their `@tool` calls to the evaluating process."""

import atexit
import contextlib
import os
from collections.abc import Collection
from typing import Any
lazy import json
lazy import tempfile
lazy from pathlib import Path

lazy from ..runtime.files import write_atomically

_PATH_VARIABLE = "AGENTEVAL_CHILD_CALL_LOG"
_STUBBED_NAMES_SUFFIX = ".stubs"


class ChildCallLog:
    """The reading end. Child processes find the file through an inherited environment variable."""

    def __init__(self) -> None:
        self._descriptor, self._path = tempfile.mkstemp(prefix="agenteval-calls-", suffix=".jsonl")
        self._partial_line = b""
        self._running_calls: dict[tuple[int, int], dict[str, Any]] = {}
        os.environ[_PATH_VARIABLE] = f"{os.getpid()}:{self._path}"
        atexit.register(self._remove_file, os.getpid())

    def read_new_calls(self) -> list[tuple[int, dict[str, Any]]]:
        """Return the process id and fields of each new call. The fields are updated when the call ends."""
        data = self._partial_line
        while chunk := os.read(self._descriptor, 1 << 14):
            data += chunk
        *lines, self._partial_line = data.split(b"\n")
        new_calls = []
        for line in lines:
            process_id, call_id, fields = json.loads(line)
            running_call = self._running_calls.pop((process_id, call_id), None)
            if running_call is None:
                self._running_calls[process_id, call_id] = fields
                new_calls.append((process_id, fields))
            else:
                running_call.update(fields)
        return new_calls

    def write_stubbed_names(self, names: Collection[str]) -> None:
        """Make child processes refuse to run the tools in `names`, to which they cannot apply stubs."""
        path = Path(self._path + _STUBBED_NAMES_SUFFIX)
        if names:
            write_atomically(path, json.dumps(list(names)), durable=False)
        else:
            path.unlink(missing_ok=True)

    def _remove_file(self, owner_id: int) -> None:
        if os.getpid() == owner_id:  # a forked child inherits the exit handlers
            os.close(self._descriptor)
            with contextlib.suppress(OSError):
                os.unlink(self._path)


def get_parent_log_path() -> str | None:
    """Return the log of the evaluating process that started this one, or None if there is none."""
    owner_id, _, path = os.environ.get(_PATH_VARIABLE, "").partition(":")
    return path if path and owner_id != str(os.getpid()) else None


def format_child_stub_error(tool_name: str) -> str:
    return (
        f"stubs.{tool_name}: the tool was called in a child process, where a stub cannot be applied, so it "
        "did not run. Call it in the agent's own process, or remove the stub."
    )


def validate_not_stubbed(log_path: str, tool_name: str) -> None:
    """Raise `RuntimeError` if a running turn of the evaluating process has a stub for `tool_name`."""
    with contextlib.suppress(FileNotFoundError), open(log_path + _STUBBED_NAMES_SUFFIX, "rb") as file:
        if tool_name in json.load(file):
            raise RuntimeError(format_child_stub_error(tool_name))


def append_call(path: str, call: dict[str, Any]) -> None:
    """Append the current fields of `call` to the log. Call it once as the tool starts and once as it ends."""
    line = json.dumps([os.getpid(), id(call), call]) + "\n"
    # The log no longer exists once the evaluating process has exited.
    with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", 0) as log:
        log.write(line.encode())
