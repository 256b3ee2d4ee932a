"""The concurrency limit, retries and circuit breaker for requests to a remote service."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from time import monotonic

lazy import tenacity

from ..model.errors import CannotScore, StopRun
from .protocol import OverBudget, Throttled, TimedOut, Unavailable

_MAX_FAILED_ATTEMPTS = 12
_MAX_TIMEOUTS = 3
_MAX_BACKOFF_SECONDS = 4
# The circuit opens after this many consecutive failures, if they lasted longer than the grace period.
_MAX_CONSECUTIVE_FAILURES = 6
_INITIAL_GRACE_SECONDS = 3
_GRACE_SECONDS_AFTER_SUCCESS = 15


class ConcurrencyLimiter:
    """An adaptive limit on concurrent requests. Throttling lowers it, and each success raises it.

    `acquire_shared_slot` returns a context manager that enforces a limit across processes.
    """

    def __init__(
        self,
        max_concurrency: int,
        acquire_shared_slot: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self._max_concurrency = max_concurrency
        self._current_limit = float(max_concurrency)
        self._active_count = 0
        self._condition = threading.Condition()
        self._acquire_shared_slot = acquire_shared_slot

    @contextlib.contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Block until a request may start, and adjust the limit according to the `with` block's outcome."""
        with self._condition:
            self._condition.wait_for(lambda: self._active_count < int(self._current_limit))
            self._active_count += 1
        try:
            with self._acquire_shared_slot():
                yield
        except Throttled:
            with self._condition:
                self._current_limit = max(1, min(self._current_limit, self._active_count - 1))
            raise
        else:
            with self._condition:
                increased_limit = self._current_limit + 0.5 / self._current_limit
                self._current_limit = min(self._max_concurrency, increased_limit)
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify(2)


class CircuitBreaker:
    """Retries requests to one service. Once the circuit is open, every call raises `StopRun` immediately."""

    def __init__(self, service_name: str, limiter: ConcurrencyLimiter, timeout: float) -> None:
        self._service_name = service_name
        self._limiter = limiter
        self._timeout = timeout
        self._lock = threading.Lock()
        self._opened = threading.Event()
        self._open_reason = ""
        self._has_succeeded = False
        self._failure_count = 0
        self._timeout_count = 0
        self._first_failure_time = 0.0

    def call_with_retries[T](self, send_request: Callable[[], T]) -> T:
        """Return `send_request()`, retrying on `Unavailable`. Raise `CannotScore` at the retry limit."""
        # Throttled attempts are limited by elapsed time only.
        counted_errors: list[Unavailable] = []

        def should_stop(retry_state: tenacity.RetryCallState) -> bool:
            last_error = _get_last_error(retry_state)
            if not isinstance(last_error, Throttled):
                counted_errors.append(last_error)
            timeout_count = sum(isinstance(error, TimedOut) for error in counted_errors)
            elapsed_seconds = retry_state.seconds_since_start or 0
            return (
                len(counted_errors) >= _MAX_FAILED_ATTEMPTS
                or timeout_count >= _MAX_TIMEOUTS
                or elapsed_seconds > 5 * self._timeout
            )

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=should_stop,
            wait=self._compute_retry_delay,
            sleep=self._sleep,
        )
        try:
            return retrying(lambda: self._run_attempt(send_request))
        except tenacity.RetryError as retry_error:
            attempt = retry_error.last_attempt
            raise CannotScore(
                f"{self._service_name} failed {attempt.attempt_number} times: {attempt.exception()}"
            ) from None

    def open_circuit(self, reason: str) -> None:
        """Make waiting and future calls raise `StopRun(reason)`. Only the first `reason` is retained."""
        if not self._opened.is_set():
            self._open_reason = reason
            self._opened.set()

    def _sleep(self, seconds: float) -> None:
        """Wait for `seconds`, or until the circuit opens."""
        self._opened.wait(seconds)

    def _compute_retry_delay(self, retry_state: tenacity.RetryCallState) -> float:
        """Return the seconds before the next attempt: `Retry-After` or exponential backoff, with jitter."""
        exponential_delay = 0.1 * 2.0 ** min(retry_state.attempt_number, 10)
        jitter_factor = random.SystemRandom().uniform(0.5, 1)
        backoff = min(exponential_delay, _MAX_BACKOFF_SECONDS) * jitter_factor
        retry_after = _get_last_error(retry_state).retry_after
        if retry_after is None:
            return backoff
        return min(retry_after, self._timeout) + backoff / 4

    def _run_attempt[T](self, send_request: Callable[[], T]) -> T:
        """Call `send_request` once within the concurrency limit, and open the circuit on a fatal error."""
        try:
            with self._limiter.acquire_slot():
                if self._opened.is_set():
                    raise StopRun
                result = send_request()
        except Unavailable as error:
            should_open = self._record_failure(error)
            if not should_open:
                raise
            self.open_circuit(f"{self._service_name} is unavailable: {error}")
        except OverBudget:
            raise
        except StopRun as error:
            self.open_circuit(f"{self._service_name} rejected the request: {error}")
        except CannotScore as error:
            raise CannotScore(f"{self._service_name} returned no verdict: {error}") from None
        else:
            self._record_success()
            return result
        raise StopRun(self._open_reason)

    def _record_success(self) -> None:
        """Reset the counts of consecutive failures and timeouts."""
        with self._lock:
            self._has_succeeded = True
            self._failure_count = 0
            self._timeout_count = 0

    def _record_failure(self, error: Unavailable) -> bool:
        """Count `error` as a consecutive failure, and return whether the circuit should open."""
        with self._lock:
            if not self._failure_count:
                self._first_failure_time = monotonic()
            self._failure_count += 1
            if isinstance(error, TimedOut):
                self._timeout_count += 1
            failing_seconds = monotonic() - self._first_failure_time
            if isinstance(error, Throttled) or error.retry_after:
                return failing_seconds + (error.retry_after or 0) > self._timeout
            grace_seconds = _GRACE_SECONDS_AFTER_SUCCESS if self._has_succeeded else _INITIAL_GRACE_SECONDS
            is_grace_expired = failing_seconds > grace_seconds
            if self._timeout_count >= _MAX_TIMEOUTS and (is_grace_expired or not self._has_succeeded):
                return True
            return self._failure_count >= _MAX_CONSECUTIVE_FAILURES and is_grace_expired


def _get_last_error(retry_state: tenacity.RetryCallState) -> Unavailable:
    """Return the exception that the most recent attempt raised."""
    error = retry_state.outcome and retry_state.outcome.exception()
    assert isinstance(error, Unavailable)
    return error
