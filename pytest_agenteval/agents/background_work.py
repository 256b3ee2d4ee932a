"""Tracks the threads, pool jobs, tasks and processes of a turn, which may call a `@tool` after the reply."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
lazy import asyncio

from .attribution import (
    BackgroundJob,
    TurnRecorder,
    bind_to_turn,
    get_current_turn,
    read_child_calls,
    register_surviving_job,
    take_late_calls,
)
from .tool_discovery import discover_tools

GRACE_PERIOD_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.005
_pending_timers: list[tuple[threading.Timer, frozenset[str], TurnRecorder]] = []


def track_threads() -> None:
    """Wrap `Thread.start` and `ThreadPoolExecutor.submit`. Outside a turn, the wrappers only delegate."""
    for thread_class in (threading.Thread, threading.Timer):
        # OpenTelemetry's threading instrumentation gives `Timer` a `start` of its own.
        if "start" in vars(thread_class):
            thread_class.start = _wrap_start(thread_class.start)  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = _wrap_submit(ThreadPoolExecutor.submit)  # type: ignore[method-assign]


def _wrap_start(start_thread: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(start_thread)
    def start(thread: threading.Thread) -> None:
        if turn := get_current_turn():
            # `run` deletes the target from the thread's attributes, so copy them first.
            turn.jobs.append(BackgroundJob(thread, [type(thread), dict(vars(thread))], thread.is_alive))
            # Any other thread may be a worker that serves several cases.
            if isinstance(thread, threading.Timer):
                thread.function = bind_to_turn(thread.function, turn)
        start_thread(thread)

    return start


def _wrap_submit(submit_job: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    @functools.wraps(submit_job)
    def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        turn = get_current_turn()
        # A subclass may pickle the function for another interpreter.
        if turn is None or type(pool).__module__ == "concurrent.futures.interpreter":
            return submit_job(pool, function, *args, **kwargs)
        future = submit_job(pool, bind_to_turn(function, turn), *args, **kwargs)
        turn.jobs.append(BackgroundJob(future, [function, args, kwargs], lambda: not future.done()))
        return future

    return submit


def track_tasks() -> None:
    """Add the unfinished tasks that the current turn created on the running loop to its jobs."""
    turn = get_current_turn()
    if turn is None:
        return
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        if get_current_turn(task.get_context()) is turn:
            turn.jobs.append(BackgroundJob(task, task.get_coro(), functools.partial(_is_pending, task)))


def _is_pending(task: asyncio.Task[Any]) -> bool:
    return not task.done()


def list_child_processes() -> set[Any]:
    """Return the live children that `multiprocessing` started."""
    module = sys.modules.get("multiprocessing.process")
    return set(module.active_children()) if hasattr(module, "active_children") else set()  # type: ignore[union-attr]


def iter_grace_period(turn: TurnRecorder, new_processes: set[Any]) -> Iterator[float]:
    """Yield the seconds to sleep, until the work that can call a `@tool` ends or the grace period does."""
    jobs = [job for job in turn.jobs if job.is_running() and discover_tools(job.code).decorated_names]
    jobs += [BackgroundJob(process.pid, None, _get_liveness_check(process)) for process in new_processes]
    turn.jobs.clear()
    expiry_time = time.monotonic() + GRACE_PERIOD_SECONDS
    while (jobs := [job for job in jobs if job.is_running()]) and time.monotonic() < expiry_time:
        yield POLL_INTERVAL_SECONDS
    for job in jobs:
        register_surviving_job(job, turn)
        if isinstance(job.handle, threading.Timer):
            _pending_timers.append((job.handle, discover_tools(job.code).decorated_names, turn))


def _get_liveness_check(process: Any) -> Callable[[], bool]:
    # Not `process.is_alive`, which raises once the agent has closed the process.
    return lambda: process in list_child_processes()


def take_late_call_errors() -> list[str]:
    """Return, and forget, an error for each `@tool` that ran or is scheduled to run after its turn ended."""
    read_child_calls()
    late_calls = take_late_calls()
    for entry in list(_pending_timers):
        timer, tool_names, turn = entry
        if turn.trial and turn.trial.is_active:
            continue  # a later turn may still cancel the timer
        _pending_timers.remove(entry)
        if not timer.finished.is_set():
            late_calls.append((" or ".join(sorted(tool_names)), turn))
    errors = [
        f"the agent calls {tool_name} more than {GRACE_PERIOD_SECONDS:g} s after its reply to "
        f"{turn.label}, so no evaluator saw the call. Make the agent wait for it before replying."
        for tool_name, turn in late_calls
    ]
    return list(dict.fromkeys(errors))
