"""The trials of one case, running in the background."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from ..runtime.deadline import Deadline
from ..runtime.thread_pool import DaemonThreadPool
from .pending_trial import PendingTrial

_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class TrialTask:
    """One trial that is ready to run, on any thread."""

    run: Callable[[bool], PendingTrial]
    """Takes whether it runs on the calling thread, which a timeout must then interrupt."""
    deadline: Deadline


class CaseJob:
    def __init__(self, tasks: Iterable[TrialTask], pool: DaemonThreadPool) -> None:
        """Submit `tasks` to `pool`."""
        self._tasks = list(tasks)
        self._futures = [pool.submit(functools.partial(task.run, False)) for task in self._tasks]

    def wait(self, on_poll: Callable[[], object]) -> list[PendingTrial]:
        """Wait for the agent and its judges, calling `on_poll` periodically."""
        _wait_for_futures(self._futures, on_poll)
        trials = [future.result() for future in self._futures]
        _wait_for_futures([future for trial in trials for future in trial.futures], on_poll)
        return trials

    def cancel(self) -> None:
        """Discard the trials that have not started, and stop running agents before their next turn."""
        for task in self._tasks:
            task.deadline.cancel()
        for future in self._futures:
            if not future.cancel():
                future.add_done_callback(_cancel_judging)

    def wait_for_cancellation(self, expiry_time: float) -> None:
        """After `cancel`, wait for running agents until `expiry_time` on the monotonic clock."""
        running_futures = [future for future in self._futures if not future.done()]
        wait(running_futures, max(0, expiry_time - time.monotonic()))


def _wait_for_futures(futures: Sequence[Future[Any]], on_poll: Callable[[], object]) -> None:
    for future in futures:
        while not future.done() and not wait([future], _POLL_INTERVAL_SECONDS).done:
            on_poll()


def _cancel_judging(trial_future: Future[PendingTrial]) -> None:
    if trial_future.exception() is None:
        for future in trial_future.result().futures:
            future.cancel()
