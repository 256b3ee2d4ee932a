"""Resending a request that a remote agent did not process. A new trial would repeat earlier turns."""

import random
import time
from collections.abc import Callable

from ..runtime.deadline import Deadline
from .attribution import get_current_turn
from .transient_errors import MAX_RETRY_AFTER_SECONDS

UNPROCESSED_STATUSES = (429, 503)
_INITIAL_DELAY_SECONDS = 0.2
_MAX_DELAY_SECONDS = 8


class RequestNotProcessed(Exception):
    """The request did not reach the agent. `error` is raised in its place once no attempt is left."""

    def __init__(self, error: Exception, retry_after: float | None = None) -> None:
        self.error = error
        self.retry_after = retry_after or 0


def send_with_retries[T](send_request: Callable[[], T], max_attempts: int) -> T:
    """Return `send_request()`, with up to `max_attempts` calls while it raises `RequestNotProcessed`."""
    attempt_count = 0
    while True:
        attempt_count += 1
        start_time = time.perf_counter()
        try:
            return send_request()
        except RequestNotProcessed as rejection:
            if attempt_count == max_attempts or rejection.retry_after > MAX_RETRY_AFTER_SECONDS:
                raise rejection.error from None
            max_backoff = min(_INITIAL_DELAY_SECONDS * 2 ** (attempt_count - 1), _MAX_DELAY_SECONDS)
            delay = rejection.retry_after + random.uniform(max_backoff / 2, max_backoff)
        deadline = Deadline.get_current()
        deadline.sleep(delay)
        deadline.check()
        if turn := get_current_turn():
            turn.resend_count += 1
            turn.resend_seconds += time.perf_counter() - start_time
