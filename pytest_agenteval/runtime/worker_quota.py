"""Division of a concurrency limit among worker processes."""

import contextlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

lazy import filelock


@dataclass(frozen=True, slots=True)
class WorkerQuota:
    worker_index: int = 0
    worker_count: int = 1
    lock_directory: Path | None = None
    """The directory for lock files, which all workers share."""

    def divide_limit(self, limit: int) -> int:
        """Return this worker's part of `limit`, at least 1. The lowest indexes get the remainder."""
        quota, remainder = divmod(limit, self.worker_count)
        if self.worker_index < remainder:
            quota += 1
        return max(1, quota)

    def acquire_slot(self, name: str, limit: int) -> AbstractContextManager[object]:
        """Return a lock on one of the `limit` slots of `name`, or a no-op if each worker has its own slot."""
        if self.worker_count <= limit or self.lock_directory is None:
            return contextlib.nullcontext()
        slot_index = self.worker_index % limit
        return filelock.FileLock(self.lock_directory / f"{name}-{slot_index}.lock")
