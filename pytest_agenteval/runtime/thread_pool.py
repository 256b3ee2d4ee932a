"""A thread pool that never delays interpreter exit."""

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

type _Task = tuple[Future[Any], contextvars.Context, Callable[[], Any]]


class DaemonThreadPool:
    """Runs functions in submission order, in the submitter's context, on up to `max_threads` daemon threads.

    `ThreadPoolExecutor` joins its threads at exit, so one hung agent would block Ctrl-C.
    """

    def __init__(self, name: str, max_threads: int | None = None) -> None:
        self._thread_name = f"agenteval-{name}"
        self._max_threads = max_threads
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread_count = 0
        self._unfinished_count = 0

    def submit[T](self, function: Callable[[], T]) -> Future[T]:
        """Enqueue `function`, and start a thread if none is idle and `max_threads` allows it."""
        future: Future[T] = Future()
        self._tasks.put((future, contextvars.copy_context(), function))
        with self._lock:
            self._unfinished_count += 1
            all_threads_busy = self._unfinished_count > self._thread_count
            needs_thread = all_threads_busy and self._thread_count != self._max_threads
            if needs_thread:
                self._thread_count += 1
        if needs_thread:
            threading.Thread(target=self._process_tasks, name=self._thread_name, daemon=True).start()
        return future

    def close(self) -> None:
        """Make each thread exit after the queued tasks, without waiting for it."""
        with self._lock:
            thread_count = self._thread_count
            self._thread_count = 0
        for _ in range(thread_count):
            self._tasks.put(None)

    def _process_tasks(self) -> None:
        while task := self._tasks.get():
            future, context, function = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(context.run(function))
                except BaseException as error:
                    future.set_exception(error)
            del task, future, context, function  # an idle thread must not keep them alive
            with self._lock:
                self._unfinished_count -= 1


BACKGROUND_POOL = DaemonThreadPool("background")
