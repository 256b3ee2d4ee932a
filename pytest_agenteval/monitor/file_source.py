"""A span source that follows a JSON Lines file across log rotation.

A file is identified by its first line. Unlike its inode, that is preserved by copying and compression.
"""

import contextlib
import functools
import gzip
import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from ..model.errors import InputError
from .source import BATCH_BYTES, SpanBatch
from .state import RUN_FINISHED_KEY, StateStore

MAX_LINE_BYTES = 128 * 2**20
_MAX_TAIL_BYTES = 4096
_LOGROTATE_SUFFIX = r"[-.]\d[\dT_.:-]*"


class _Position(NamedTuple):
    """How much of a file was read. The tail is the end of the last line read. Stored as a JSON array."""

    byte_offset: int = 0
    line_count: int = 0
    tail_size: int = 0
    tail_checksum: int = 0

    def advance(self, line: bytes) -> _Position:
        """Return the position after `line`."""
        tail = line[-_MAX_TAIL_BYTES:]
        line_count = self.line_count + line.endswith(b"\n")
        return _Position(self.byte_offset + len(line), line_count, len(tail), zlib.crc32(tail))


def find_rotated_files(path: Path) -> list[Path]:
    """Return the copies of `path` that the OpenTelemetry Collector or logrotate made, oldest first."""
    collector_name = rf"{re.escape(path.stem)}-\d{{4}}-\d\d-\d\dT[\d.-]+(-[a-z]+)?{re.escape(path.suffix)}"
    name_pattern = re.compile(rf"({collector_name}|{re.escape(path.name)}{_LOGROTATE_SUFFIX})(\.gz)?")
    matches = []
    for sibling in path.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if name_pattern.fullmatch(sibling.name):
                matches.append((sibling.stat().st_mtime_ns, sibling))
    return [rotated_path for _, rotated_path in sorted(matches)]


class FileSource:
    """Reads the active file at `path` and its rotated copies, keeping the read positions in `state`."""

    poll_interval = 1.0
    is_finite = True

    def __init__(self, path: Path, state: StateStore) -> None:
        self.input_id: str | None = None
        self._path = path
        self._state = state
        self._active_file_state_key = f"live file {path.absolute()}"
        self._active_file: IO[bytes] | None = None
        self._rotated_signatures: set[tuple[int, int, int]] = set()
        self._seen_file_keys: set[str] = set()

    def read_batches(self, *, is_final: bool) -> Iterator[SpanBatch]:
        """Yield the unread lines of the previously active file, the rotated files and the active file."""
        previous_file = self._active_file
        # Open before listing the rotated files, so that a rotation between the two steps loses no data.
        self._active_file = _open_if_exists(self._path)
        if previous_file:  # It may have been deleted, or moved to a path that the listing does not match.
            with previous_file:
                active_file = self._active_file
                if not active_file or not os.path.sameopenfile(previous_file.fileno(), active_file.fileno()):
                    yield from self._read_file(previous_file, self._path, is_final=False)
        yield from self._read_rotated_files(is_final)
        if self._active_file:
            yield from self._read_file(self._active_file, self._path, is_final=is_final, is_active=True)

    def _read_rotated_files(self, is_final: bool) -> Iterator[SpanBatch]:
        """Read each rotated file whose inode, size or modification time changed since the last call."""
        signatures = set()
        for path in find_rotated_files(self._path):
            if file := _open_if_exists(path):
                with file:
                    status = os.fstat(file.fileno())
                    signature = (status.st_ino, status.st_size, status.st_mtime_ns)
                    signatures.add(signature)
                    if signature not in self._rotated_signatures:
                        yield from self._read_file(file, path, is_final=is_final)
        self._rotated_signatures = signatures

    def _read_file(
        self, file: IO[bytes], path: Path, *, is_final: bool, is_active: bool = False
    ) -> Iterator[SpanBatch]:
        """Yield the unread batches of `file`, decompressing it if `path` ends in .gz."""
        file.seek(0)
        try:
            with gzip.open(file) if path.suffix == ".gz" else contextlib.nullcontext(file) as stream:
                yield from self._read_stream(stream, path, is_final, is_active)  # type: ignore[arg-type]
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            is_being_compressed = isinstance(error, EOFError) and not is_final
            if not is_being_compressed:
                yield SpanBatch(errors=[f"{path}: {error}."])

    def _read_stream(
        self, file: IO[bytes], path: Path, is_final: bool, is_active: bool
    ) -> Iterator[SpanBatch]:
        """Identify the uncompressed `file` by its first line, and yield batches from its stored position."""
        file_key = _compute_file_key(file, path, is_final)
        if file_key is None:
            return
        self._seen_file_keys.add(file_key)
        if is_active and file_key != self._state.get(self._active_file_state_key):
            yield self._handle_rotation(file_key)
        position_key, position = self._seek_to_stored_position(file, file_key)
        self.input_id = position_key
        batch = SpanBatch()
        for line in _iter_lines(file):
            location = f"{path}, line {position.line_count + 1}"
            if not _is_complete_line(line):
                if is_final:
                    batch.errors.append(f"{location}: the line is truncated.")
                break
            _add_line(batch, line, location)
            position = position.advance(line)
            if batch.byte_count >= BATCH_BYTES:
                batch.commit_position = functools.partial(self._state.put, position_key, position)
                yield batch
                batch = SpanBatch()
        if batch.byte_count or batch.errors:
            batch.commit_position = functools.partial(self._state.put, position_key, position)
            yield batch

    def _seek_to_stored_position(self, file: IO[bytes], file_key: str) -> tuple[str, _Position]:
        """Seek to the stored position of `file`, and return its state key and that position.

        Files with the same first line are distinguished by the tail checksum, and get "+" suffixes.
        """
        position_key = file_key
        while True:
            position = _Position(*self._state.get(position_key, ()))
            file.seek(position.byte_offset - position.tail_size)
            if zlib.crc32(file.read(position.tail_size)) == position.tail_checksum:
                return position_key, position
            position_key += "+"

    def _handle_rotation(self, file_key: str) -> SpanBatch:
        """Return a batch that stores `file_key` as the active file, with an error if the old one is lost."""
        batch = SpanBatch(
            commit_position=functools.partial(self._state.put, self._active_file_state_key, file_key)
        )
        previous_key = self._state.get(self._active_file_state_key)
        if (
            previous_key
            and previous_key not in self._seen_file_keys
            and not self._state.get(RUN_FINISHED_KEY)
        ):
            batch.errors.append(
                f"{self._path}: was replaced while the monitor was stopped, and its directory has no "
                "rotated copy. Any lines appended to the old file are lost."
            )
        self._seen_file_keys = {file_key}
        return batch

    def close(self) -> None:
        if self._active_file:
            self._active_file.close()


def _open_if_exists(path: Path) -> IO[bytes] | None:
    try:
        return path.open("rb")
    except FileNotFoundError:
        return None


def _iter_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Iterate over the lines of `file`, splitting any that exceed `MAX_LINE_BYTES`."""
    return iter(functools.partial(file.readline, MAX_LINE_BYTES), b"")


def _compute_file_key(file: IO[bytes], path: Path, is_final: bool) -> str | None:
    """Return a state key from the first non-blank line, or None if that is absent or still being written.

    Raise `InputError` if the file is a multi-line JSON document.
    """
    first_line = next((line for line in _iter_lines(file) if line.strip()), b"")
    content = first_line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    if content in (b"{", b"[") and first_line.endswith(b"\n"):
        raise InputError(f"{path}: is not JSON Lines. For one JSON document, use `agenteval evaluate`.")
    if not first_line or not (is_final or _is_complete_line(first_line)):
        return None
    return f"file {hashlib.sha256(first_line.strip()).hexdigest()[:32]}"


def _is_complete_line(line: bytes) -> bool:
    """Return False if `line` may still be being written: it has no newline and is not valid JSON."""
    if line.endswith(b"\n") or len(line) == MAX_LINE_BYTES or not line.strip():
        return True
    try:
        json.loads(line)
    except ValueError, RecursionError:
        return False
    return True


def _add_line(batch: SpanBatch, line: bytes, location: str) -> None:
    """Parse `line`, and add its spans or an error to `batch`."""
    batch.byte_count += len(line)
    if len(line) == MAX_LINE_BYTES:
        batch.errors.append(f"{location}: is longer than {MAX_LINE_BYTES >> 20} MB. Export smaller batches.")
    elif line.strip():
        try:
            document = json.loads(line)
        except (ValueError, RecursionError) as error:
            batch.errors.append(f"{location}: not valid JSON ({error}). The exporter's format must be json.")
        else:
            batch.add_document(document, location)
