"""The `@tool` decorator, which records an agent's calls to Python functions."""

import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any, cast, overload

from ..model.timing import NEVER
from ..runtime.exceptions import format_exception_message
from ..runtime.signatures import get_signature
from .attribution import find_call_recorder, has_active_recorders, has_active_stubs, start_stub_call
from .child_calls import append_call, get_parent_log_path, validate_not_stubbed

# Lazy, so that production code does not import pydantic.
lazy from .appending import append_to_value
lazy from .snapshots import snapshot_argument, snapshot_result
lazy from .stubs import StubCall

TOOL_NAME_ATTRIBUTE = "__agenteval_tool__"
DECLARED_TOOLS_KEY = "declared_tools"
"""The key in `Session.metadata` for the names of all the agent's tools, if they are known."""
tool_module_names: set[str] = set()
"""The modules that define a `@tool`."""

# Frameworks raise these through a tool to suspend it for approval, or to transfer control.
_PAUSE_EXCEPTIONS = frozenset(
    {
        ("langgraph", "GraphInterrupt"),
        ("pydantic_ai", "ApprovalRequired"),
        ("pydantic_ai", "CallDeferred"),
        ("strands", "InterruptException"),
    }
)
_HANDOFF_EXCEPTION = ("langgraph", "GraphBubbleUp")


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](*, name: str | None = None) -> Callable[[F], F]: ...
def tool[F: Callable[..., Any]](
    function: F | None = None, /, *, name: str | None = None
) -> F | Callable[[F], F]:
    """Record calls to `function` while an agent is being evaluated. Only a case's stubs change it."""
    if function is None:
        return functools.partial(tool, name=name)
    if isinstance(function, staticmethod | classmethod):
        decorated = tool(name=name)(function.__func__)
        return cast(F, type(function)(decorated))
    tool_name = name or function.__name__
    tool_module_names.add(function.__module__)
    wrapper = functools.wraps(function)(_create_wrapper(function, tool_name))
    setattr(wrapper, TOOL_NAME_ATTRIBUTE, tool_name)
    return cast(F, wrapper)


def _create_wrapper(function: Callable[..., Any], tool_name: str) -> Callable[..., Any]:
    """Return a recording wrapper of the same kind as `function`, since frameworks dispatch on the kind."""
    # Not read at decoration time, when evaluating annotations would resolve the user's lazy imports.
    get_parameter_names = functools.cache(lambda: _list_positional_parameters(function))
    record_call = functools.partial(_record_call, get_parameter_names, tool_name)
    invoke = functools.partial(call_with_stubs, function, tool_name)

    def call_function(*args: Any, **kwargs: Any) -> Any:
        with record_call(args, kwargs) as call:
            return _record_result(call, invoke(args, kwargs))

    async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
        with record_call(args, kwargs) as call:
            return _record_result(call, await invoke(args, kwargs))

    def call_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with record_call(args, kwargs) as call, contextlib.closing(invoke(args, kwargs)) as generator:
            return (yield from _record_result(call, generator))

    async def call_async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with record_call(args, kwargs) as call:
            async with contextlib.aclosing(invoke(args, kwargs)) as stream:
                async for item in stream:
                    if call is not None:
                        call.setdefault("result", []).append(snapshot_result(item))
                    yield item

    if inspect.isasyncgenfunction(function):
        return call_async_generator
    if inspect.isgeneratorfunction(function):
        return call_generator
    if inspect.iscoroutinefunction(function):
        return call_coroutine
    return call_function


def call_with_stubs(
    function: Callable[..., Any], tool_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Return `function(*args, **kwargs)`, or an object of the same kind from the calling turn's stub."""
    stub_call = None
    if has_active_stubs():
        arguments = _bind_arguments(_list_positional_parameters(function), args, kwargs)
        stub_call = start_stub_call(tool_name, arguments)
    if stub_call is None:
        return function(*args, **kwargs)
    run_real_tool = functools.partial(function, *args, **kwargs)
    if inspect.isasyncgenfunction(function):
        return _iter_stubbed_items_async(stub_call, run_real_tool)
    if inspect.isgeneratorfunction(function):
        return _iter_stubbed_items(stub_call, run_real_tool)
    if inspect.iscoroutinefunction(function):
        return stub_call.run_async(run_real_tool, append_to_value)
    return stub_call.run(run_real_tool, append_to_value)


def _iter_stubbed_items(stub_call: StubCall, run_real_tool: Callable[[], Any]) -> Generator[Any, Any, Any]:
    if stub_call.stub.action == "real":
        return (yield from run_real_tool())
    items = stub_call.run(lambda: list(run_real_tool()), append_to_value)
    yield from items if isinstance(items, list) else [items]
    return None


async def _iter_stubbed_items_async(
    stub_call: StubCall, run_real_tool: Callable[[], Any]
) -> AsyncIterator[Any]:
    async def collect_items() -> list[Any]:
        return [item async for item in run_real_tool()]

    items = await stub_call.run_async(collect_items, append_to_value)
    for item in items if isinstance(items, list) else [items]:
        yield item


@contextlib.contextmanager
def _record_call(
    get_parameter_names: Callable[[], list[str]],
    tool_name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Iterator[dict[str, Any] | None]:
    """Record a call and any exception of the block. Yield its fields, or None outside an evaluation."""
    log_path = None if has_active_recorders() else get_parent_log_path()
    recorder = None if log_path else find_call_recorder(tool_name)
    if recorder is None and log_path is None:
        yield None
        return
    arguments = _bind_arguments(get_parameter_names(), args, kwargs)
    call: dict[str, Any] = {
        "name": tool_name,
        "arguments": {name: snapshot_argument(value) for name, value in arguments.items()},
        "timing": (time.perf_counter_ns(), NEVER),
    }
    if recorder:
        recorder.calls.append(call)
    if log_path:
        append_call(log_path, call)
    try:
        if log_path:
            validate_not_stubbed(log_path, tool_name)
        yield call
    except BaseException as error:
        record_exception(call, error)
        raise
    finally:
        call["timing"] = (call["timing"][0], time.perf_counter_ns())
        if log_path:
            append_call(log_path, call)


def record_exception(call: dict[str, Any], error: BaseException) -> None:
    """Set the fields of a call that raised `error`, which may be a pause or a handoff, not a failure."""
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(error).__mro__}
    if classes & _PAUSE_EXCEPTIONS:
        call["executed"] = False
    elif _HANDOFF_EXCEPTION not in classes and not isinstance(error, GeneratorExit):
        call["error"] = format_exception_message(error)


def _record_result(call: dict[str, Any] | None, result: Any) -> Any:
    """Store `result` in `call` and return it. A generator's items are stored as the agent consumes them."""
    if call is None:
        return result
    if inspect.isgenerator(result):
        call["result"] = []
        return _record_items(call, result)
    call["result"] = snapshot_result(result)
    return result


def _record_items(call: dict[str, Any], generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Delegate to `generator`, and store its items in `call`, or its return value if it has one."""
    resume = functools.partial(generator.send, None)
    while True:
        try:
            item = resume()
        except StopIteration as stop:
            if stop.value is not None:
                call["result"] = snapshot_result(stop.value)
            return stop.value
        except BaseException as error:
            record_exception(call, error)
            raise
        call["result"].append(snapshot_result(item))
        try:
            resume = functools.partial(generator.send, (yield item))
        except GeneratorExit:  # not forwarded: the tool may return the same generator again
            raise
        except BaseException as error:
            resume = functools.partial(generator.throw, error)


def _list_positional_parameters(function: Callable[..., Any]) -> list[str]:
    positional_kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = get_signature(function).parameters
    return [name for name, parameter in parameters.items() if parameter.kind in positional_kinds]


def _bind_arguments(names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Map the parameter `names` to the passed arguments. Omit defaults, which the agent did not choose."""
    arguments = dict(zip(names, args, strict=False))
    if names and names[0] in ("self", "cls"):
        arguments.pop(names[0], None)
    if len(args) > len(names):
        arguments["args"] = args[len(names) :]
    return {**arguments, **kwargs}
