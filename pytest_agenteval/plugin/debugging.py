"""Making the debugger usable: after a failing trial, and at a `breakpoint()` on a background thread."""

import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import pytest

from ..model.case import Case
from ..model.result import Result
from ..model.session import Session
from ..runtime.deadline import Deadline
from . import pytest_internals
from .output_routing import is_background_trial, stop_routing_output

_POLL_INTERVAL_SECONDS = 0.05


def raise_with_trial_in_scope(
    failure: BaseException, case: Case, session: Session | None, results: Sequence[Result]
) -> NoReturn:
    """Raise `failure` from a frame that `--pdb` stops in."""
    raise failure  # `case`, `session` and `results` belong to the failing trial


class DebuggerCoordinator:
    """Parks the main thread while a background trial is in the debugger.

    Otherwise pytest would continue with other tests, and capture the debugger's input and output.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._turn_lock = threading.Lock()
        self._is_requested = threading.Event()
        self._is_main_thread_parked = threading.Event()
        self._debugger: Any = None

    def pytest_sessionstart(self) -> None:
        # The debugging plugin has replaced `pdb.set_trace` by now, and restores the original at the end.
        if self._config.pluginmanager.has_plugin("debugging"):
            sys.modules["pdb"].set_trace = self._set_trace  # type: ignore[attr-defined]

    def _set_trace(self, *args: Any, **kwargs: Any) -> None:
        Deadline.are_suspended = True
        if is_background_trial():
            stop_routing_output()
            self._turn_lock.acquire()
            self._is_requested.set()
            self._is_main_thread_parked.wait()
        pytest_internals.start_debugger(sys._getframe(1), *args, **kwargs)

    def pytest_enter_pdb(self, pdb: Any) -> None:
        self._debugger = pdb

    def pytest_leave_pdb(self) -> None:
        if self._is_requested.is_set():
            self._is_requested.clear()
            self._is_main_thread_parked.clear()
            self._turn_lock.release()

    def pytest_unconfigure(self) -> None:
        Deadline.are_suspended = False

    def wait_for_debugger(self) -> None:
        """On the main thread, block for as long as a background trial uses the debugger."""
        while self._is_requested.is_set():
            self._is_main_thread_parked.set()
            if getattr(self._debugger, "quitting", False):
                pytest.exit("Quitting debugger")
            time.sleep(_POLL_INTERVAL_SECONDS)
