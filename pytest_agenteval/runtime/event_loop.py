"""Calls from synchronous code to asynchronous code, without patching asyncio."""

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any
lazy import asyncio

from .deadline import Deadline
from .thread_pool import BACKGROUND_POOL

_background_loops_lock = threading.Lock()
_background_loops: list[asyncio.AbstractEventLoop] = []
"""Indexed by nesting depth: code that runs on one loop blocks on the next."""
_preferred_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("agenteval_loop", default=None)


def resolve_awaitable(value: Any) -> Any:
    """Block until `value` completes and return its result. Return a non-awaitable `value` unchanged.

    The process shares one background loop, so that an agent's async client always runs on the same loop.
    """
    if not inspect.isawaitable(value):
        return value
    future: Future[Any] = Future()
    task = asyncio.run_coroutine_threadsafe(_copy_outcome(value, future), _select_loop())
    deadline = Deadline.get_current()
    try:
        while not wait([future], deadline.poll_interval).done:
            deadline.check()
    finally:
        if not future.done():
            task.cancel()
    return future.result()


def run_in_thread[T](function: Callable[[], T]) -> Awaitable[T]:
    """Start the blocking `function` on a daemon thread, and return an awaitable for its result."""
    return asyncio.wrap_future(BACKGROUND_POOL.submit(function))


@contextlib.contextmanager
def enter_async_context(manager: AbstractAsyncContextManager[Any]) -> Iterator[Any]:
    """Adapt `manager` to a `with` statement. One task enters and exits it, as task groups require."""
    entered: Future[Any] = Future()
    exit_requested: Future[None] = Future()
    exited: Future[Any] = Future()

    async def enter_and_wait() -> None:
        async with manager as value:
            entered.set_result(value)
            await asyncio.wrap_future(exit_requested)

    asyncio.run_coroutine_threadsafe(_copy_outcome(enter_and_wait(), exited), _select_loop())
    try:
        wait([entered, exited], return_when=FIRST_COMPLETED)
        # If `__aenter__` raised, `exited` has the exception.
        completed = entered if entered.done() else exited
        yield completed.result()
    finally:
        exit_requested.set_result(None)
    exited.result()


@contextlib.contextmanager
def use_running_loop() -> Iterator[None]:
    """Make `resolve_awaitable` use the running loop in threads that inherit the current context."""
    token = _preferred_loop.set(asyncio.get_running_loop())
    try:
        yield
    finally:
        _preferred_loop.reset(token)


async def _copy_outcome(awaitable: Awaitable[Any], future: Future[Any]) -> None:
    """Await `awaitable`, and set its result or exception on `future`."""
    try:
        future.set_result(await awaitable)
    except asyncio.CancelledError as cancellation:
        error = RuntimeError("the coroutine was cancelled")
        error.__cause__ = cancellation
        future.set_exception(error)
    except BaseException as error:  # SystemExit would otherwise stop the loop
        future.set_exception(error)


def _select_loop() -> asyncio.AbstractEventLoop:
    """Return a loop that runs on another thread, so that the caller can block on it without a deadlock."""
    try:
        running_loop = asyncio.get_running_loop()
    except RuntimeError:
        running_loop = None
    preferred_loop = _preferred_loop.get()
    if preferred_loop and preferred_loop is not running_loop:
        return preferred_loop
    with _background_loops_lock:
        depth = 0
        if running_loop in _background_loops:
            depth = _background_loops.index(running_loop) + 1
        if depth == len(_background_loops):
            _background_loops.append(_start_background_loop())
        return _background_loops[depth]


def _start_background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_BackgroundPoolExecutor())
    threading.Thread(target=_run_loop_forever, args=[loop], name="agenteval-loop", daemon=True).start()
    return loop


class _BackgroundPoolExecutor(ThreadPoolExecutor):
    """Replaces asyncio's default executor, which delays exit and whose thread limit queues sync tools."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return BACKGROUND_POOL.submit(lambda: function(*args, **kwargs))


def _run_loop_forever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # Restart the loop if a task that an agent started calls `sys.exit`.
        with contextlib.suppress(SystemExit):
            loop.run_forever()
