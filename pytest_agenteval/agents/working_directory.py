"""Refuses a change of the working directory, which all threads share, while trials overlap."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..model.errors import CannotScore
from ..runtime.deadline import Deadline
from .attribution import TrialRecorder, get_current_trial

_ADVICE = (
    "All trials share one working directory. Use absolute paths, such as the `tmp_path` parameter of "
    "`agent_factory`, or set `concurrency = 1`."
)


class _RunningTrial(NamedTuple):
    recorder: TrialRecorder
    deadline: Deadline

    def overlaps(self, other: TrialRecorder) -> bool:
        # A trial that timed out may never finish.
        return self.recorder is not other and self.recorder.is_active and not self.deadline.is_expired


_lock = threading.RLock()
_running_trials: list[_RunningTrial] = []
_original_directories: dict[TrialRecorder, tuple[_RunningTrial, str]] = {}
"""Each trial that has left its working directory, with that directory."""


@contextlib.contextmanager
def guard_working_directory(recorder: TrialRecorder) -> Iterator[None]:
    """Run the block only in the original working directory, and undo a change that the block makes."""
    trial = _RunningTrial(recorder, Deadline.get_current())
    with _lock:
        if any(owner.overlaps(recorder) for owner, _ in _original_directories.values()):
            raise CannotScore(f"another trial changed the working directory to {os.getcwd()}. {_ADVICE}")
        was_changed = recorder in _original_directories
        _running_trials.append(trial)
    try:
        yield
    finally:
        with _lock:
            if not was_changed and recorder in _original_directories:
                os.chdir(_original_directories[recorder][1])
            _running_trials.remove(trial)


def audit_directory_change(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that raises `CannotScore` before `os.chdir` takes effect in an overlapping trial."""
    if event != "os.chdir":
        return
    recorder = get_current_trial()
    if recorder is None:
        return
    (path,) = arguments
    with _lock:
        if recorder in _original_directories and _is_same_directory(path, _original_directories[recorder][1]):
            del _original_directories[recorder]
        elif _is_same_directory(path, os.curdir):
            return
        elif any(trial.overlaps(recorder) for trial in _running_trials):
            # Stored too, since the agent may catch the exception.
            recorder.error = f"the trial changed the working directory to {path} while others ran. {_ADVICE}"
            raise CannotScore(recorder.error)
        elif recorder not in _original_directories:
            with contextlib.suppress(FileNotFoundError):  # the working directory was deleted
                trial = _RunningTrial(recorder, Deadline.get_current())
                _original_directories[recorder] = (trial, os.getcwd())


def _is_same_directory(path: Any, other_path: str) -> bool:
    try:
        return os.path.samefile(path, other_path)
    except OSError:
        return False
