"""The monitor's persistent state. It is one SQLite file, so the process can be killed at any time."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..model.errors import CannotScore, InputError

FORMAT_VERSION = 1
RESULTS_FILE_NAME = "results.jsonl"
RUN_FINISHED_KEY = "over"
"""Its value is true from the end of a --once run until new data arrives."""
_SCHEMA = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = FAST;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    INSERT OR IGNORE INTO notes VALUES ('format', '{FORMAT_VERSION}');
    COMMIT;
"""


class StateStore:
    """The exclusively locked database in `directory`: a key-value table, and an outbox for results."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / "state.sqlite"
        directory.mkdir(parents=True, exist_ok=True)
        self._path.touch(mode=0o600)  # It contains users' conversations.
        self.database = sqlite3.connect(self._path, timeout=0)
        try:
            self.database.executescript(_SCHEMA)
            version = self.get("format")
        except sqlite3.Error as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"{directory}: another monitor is using it. Choose another --output."
                ) from None
            raise InputError(
                f"{self._path}: cannot be used ({error}). Delete it to reset the monitor."
            ) from None
        if version != FORMAT_VERSION:
            self.close()
            raise InputError(f"{self._path}: is in format {version}. Upgrade pytest-agenteval.")
        with self._translate_errors():
            self._flush_outbox()

    def get(self, key: str, default: Any = None) -> Any:
        """Return the JSON-decoded value of `key`, or `default` if it is absent."""
        row = self.database.execute("SELECT value FROM notes WHERE name = ?", [key]).fetchone()
        return default if row is None else json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        """Store `value` as JSON under `key`, in the current transaction."""
        self.database.execute("REPLACE INTO notes VALUES (?, ?)", [key, json.dumps(value)])

    @contextmanager
    def open_transaction(self) -> Iterator[list[dict[str, Any]]]:
        """Run a transaction. Records appended to the yielded list reach results.jsonl exactly once."""
        records: list[dict[str, Any]] = []
        with self._translate_errors():
            with self.database:
                yield records
                if records:
                    self._write_outbox(records)
            if records:
                self._flush_outbox()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert `sqlite3.Error` to `CannotScore`."""
        try:
            yield
        except sqlite3.Error as error:
            raise CannotScore(f"{self._path}: cannot be written: {error}.") from None

    def _write_outbox(self, records: Iterable[dict[str, Any]]) -> None:
        """Store `records` as JSON Lines, with the offset in results.jsonl at which they will be appended."""
        results_path = self.directory / RESULTS_FILE_NAME
        offset = results_path.stat().st_size if results_path.exists() else 0
        text = "".join(json.dumps({"format": FORMAT_VERSION, **record}) + "\n" for record in records)
        self.put("outbox", [offset, text])

    def _flush_outbox(self) -> None:
        """Append the outbox to results.jsonl, skipping any prefix that a killed process already wrote."""
        outbox = self.get("outbox")
        if not outbox:
            return
        offset, text = outbox
        content = text.encode()
        with (self.directory / RESULTS_FILE_NAME).open("a+b") as results_file:
            results_file.seek(offset)
            existing_content = results_file.read(len(content))
            results_file.write(content.removeprefix(existing_content))
            results_file.flush()
            os.fsync(results_file.fileno())
        with self.database:
            self.put("outbox", None)

    def release_disk_space(self) -> None:
        """Run VACUUM, which frees the disk space of deleted spans."""
        with self._translate_errors():
            self.database.execute("VACUUM")

    def close(self) -> None:
        self.database.close()
