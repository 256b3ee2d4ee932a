"""Atomic file writes: a killed process or a full disk never leaves a partial file."""

import contextlib
import os
import stat
import sys
from pathlib import Path
lazy import tempfile

lazy import filelock

lazy from ..model.base import compute_digest


def create_file_lock(path: Path) -> filelock.BaseFileLock:
    """Return the lock that serializes the updates of `path` by different processes."""
    return filelock.FileLock(
        Path(tempfile.gettempdir(), f"agenteval-{compute_digest(str(path.resolve()))}.lock")
    )


def find_standard_stream(path: Path) -> int | None:
    """Return 1 or 2 if `path` is the file behind standard output or error, as /dev/stdout is. Else None."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def write_atomically(path: Path, text: str, *, durable: bool = True) -> None:
    """Replace the content of `path` with `text` in UTF-8. With `durable`, also call `fsync`."""
    content = text.encode("utf-8", "backslashreplace")
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = None
    if mode is None:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
    elif descriptor := find_standard_stream(path):  # it may be redirected to a file with other output
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(content)
        return
    elif stat.S_ISREG(mode):
        path = path.resolve()  # replace a symlink's target, not the symlink
    else:  # a special file such as a named pipe must not be replaced
        path.write_bytes(content)
        return
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(stat.S_IMODE(mode))
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
