"""Timeouts for code that may never return."""

import contextlib
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextvars import ContextVar
from typing import Any, ClassVar

from .thread_pool import BACKGROUND_POOL

_MAX_POLL_INTERVAL_SECONDS = 0.25
_WATCHDOG_INTERVAL_SECONDS = 0.05
_MAX_STACK_FRAMES = 4
# Not SIGALRM, which pytest-timeout uses.
_INTERRUPT_SIGNAL = getattr(signal, "SIGUSR2", None)
_current_deadline: ContextVar[Deadline | None] = ContextVar("agenteval_deadline", default=None)


class DeadlineExceeded(BaseException):
    """A timeout. It is not an `Exception`, so that an agent's own retry loop does not catch it."""

    stack = ""
    """The formatted stack of the timed-out call, if it ran on another thread."""


def format_timeout_message(seconds: float) -> str:
    return f"no result after {seconds:g} s. If it needs longer, raise `timeout`."


class Deadline:
    """A timeout of `seconds` that `run` starts, and that can be paused or cancelled."""

    are_suspended: ClassVar[bool] = False
    """Set once a debugger has started, because a stopped thread can block any trial."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self.paused_seconds = 0.0
        self._expiry_time = math.inf
        self._is_cancelled = False

    @staticmethod
    def get_current() -> Deadline:
        """Return the deadline of the enclosing `run` call, or one that never expires."""
        return _current_deadline.get() or Deadline()

    @property
    def remaining_seconds(self) -> float:
        if self._is_cancelled:
            return 0
        if self.are_suspended:
            return math.inf
        return max(0, self._expiry_time - time.monotonic())

    @property
    def is_expired(self) -> bool:
        """Whether the timeout has elapsed or the deadline was cancelled."""
        return self.remaining_seconds == 0

    @property
    def poll_interval(self) -> float:
        """The seconds to block before the next check. Another thread may pause or cancel the deadline."""
        return min(self.remaining_seconds, _MAX_POLL_INTERVAL_SECONDS)

    def cancel(self) -> None:
        """Expire the deadline immediately."""
        self._is_cancelled = True

    def check(self) -> None:
        """Raise `DeadlineExceeded` if the deadline has expired."""
        if self.is_expired:
            raise self._create_error()

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the block from the timeout, for a delay that the agent does not cause."""
        remaining_seconds = self.remaining_seconds
        self._expiry_time = math.inf
        start_time = time.monotonic()
        try:
            yield
        finally:
            self._expiry_time = time.monotonic() + remaining_seconds
            self.paused_seconds += time.monotonic() - start_time

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, which the timeout excludes. Return early if the deadline is cancelled."""
        end_time = time.monotonic() + seconds
        with self.pause():
            while not self._is_cancelled and time.monotonic() < end_time:
                time.sleep(max(0, min(end_time - time.monotonic(), _MAX_POLL_INTERVAL_SECONDS)))

    def run[T](self, function: Callable[[], T], *, on_current_thread: bool) -> T:
        """Start the timeout and return `function()`, or raise `DeadlineExceeded`.

        Unless `on_current_thread` is set, `function` runs on a daemon thread that is abandoned on timeout.
        """
        self._expiry_time = time.monotonic() + self.seconds
        self.check()
        token = _current_deadline.set(self)
        try:
            if on_current_thread:
                return self._run_on_current_thread(function)
            return self._run_on_background_thread(function)
        finally:
            _current_deadline.reset(token)

    def _create_error(self) -> DeadlineExceeded:
        return DeadlineExceeded(format_timeout_message(self.seconds))

    def _run_on_background_thread[T](self, function: Callable[[], T]) -> T:
        thread_id = 0

        def record_thread_and_call() -> T:
            nonlocal thread_id
            thread_id = threading.get_ident()
            return function()

        future = BACKGROUND_POOL.submit(record_thread_and_call)
        while not wait([future], self.poll_interval).done:
            if not self._is_cancelled and self.is_expired:
                error = self._create_error()
                if frame := sys._current_frames().get(thread_id):
                    error.stack = "".join(traceback.format_stack(frame, limit=_MAX_STACK_FRAMES))
                raise error
            if self._is_cancelled:
                # The caller of `cancel` waits for this return to know that the fixtures are no longer in use.
                wait([future], self.seconds)
                raise self._create_error()
        return future.result()

    def _run_on_current_thread[T](self, function: Callable[[], T]) -> T:
        if _INTERRUPT_SIGNAL is None or threading.current_thread() is not threading.main_thread():
            result = function()
        else:
            _WATCHDOG.add_deadline(self)
            try:
                result = function()
            finally:
                _WATCHDOG.remove_deadline(self)
        self.check()
        return result


class _MainThreadWatchdog:
    """Raises `DeadlineExceeded` in the main thread, from a signal handler, when one of its deadlines expires.

    One polling thread serves all deadlines, so that a trial does not pay for starting its own.
    """

    def __init__(self) -> None:
        self._deadlines: list[Deadline] = []
        self._signaled: Deadline | None = None
        self._previous_handler: Any = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._was_used_since_poll = False

    def add_deadline(self, deadline: Deadline) -> None:
        assert _INTERRUPT_SIGNAL is not None
        if not self._deadlines:
            self._previous_handler = signal.signal(_INTERRUPT_SIGNAL, self._handle_signal)
        with self._lock:
            self._deadlines.append(deadline)
            self._was_used_since_poll = True
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._poll, name="agenteval-watchdog", daemon=True)
                self._thread.start()

    def remove_deadline(self, deadline: Deadline) -> None:
        assert _INTERRUPT_SIGNAL is not None
        self._deadlines.remove(deadline)
        if not self._deadlines:
            with self._lock:  # no signal may be sent once the handler is gone
                signal.signal(_INTERRUPT_SIGNAL, self._previous_handler)

    def _handle_signal(self, *_: object) -> None:
        if self._signaled in self._deadlines:
            self._signaled.check()

    def _poll(self) -> None:
        assert _INTERRUPT_SIGNAL is not None
        while True:
            time.sleep(_WATCHDOG_INTERVAL_SECONDS)
            with self._lock:
                deadlines = list(self._deadlines)
                if not deadlines and not self._was_used_since_poll:
                    self._thread = None
                    return
                self._was_used_since_poll = False
                expired = next((deadline for deadline in deadlines if deadline.is_expired), None)
                if expired and expired is not self._signaled:
                    self._signaled = expired
                    signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT_SIGNAL)


_WATCHDOG = _MainThreadWatchdog()
