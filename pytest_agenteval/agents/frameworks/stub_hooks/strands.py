"""Applies stubs to Strands tools, inside the agent's hooks and middleware."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

from strands.tools.decorator import DecoratedFunctionTool
from strands.tools.executors import _executor
from strands.types._events import ToolResultEvent

from ....model.base import to_text
from ...appending import append_to_content
from ...attribution import has_active_stubs, start_stub_call
from ...stubs import StubCall
from ...tool_capture import call_with_stubs


def install_hook() -> None:
    run_tool = _executor._run_tool
    call_directly = DecoratedFunctionTool.__call__

    @functools.wraps(run_tool)
    def run_stubbed_tool(context: Any, *args: Any) -> Any:
        tool_use = context.tool_use
        stub_call = None
        if context.tool is not None and context.tool.tool_type != "structured_output":
            stub_call = start_stub_call(tool_use["name"], tool_use["input"], tool_use["toolUseId"])
        events = run_tool(context, *args)
        return events if stub_call is None else _iter_stubbed_events(stub_call, events)

    @functools.wraps(call_directly)
    def call_stubbed_function(tool: Any, *args: Any, **kwargs: Any) -> Any:
        if not has_active_stubs():
            return call_directly(tool, *args, **kwargs)
        return call_with_stubs(tool._tool_func, tool.tool_name, args, kwargs)

    _executor._run_tool = run_stubbed_tool
    DecoratedFunctionTool.__call__ = call_stubbed_function


async def _iter_stubbed_events(stub_call: StubCall, real_events: Any) -> AsyncIterator[Any]:
    """Yield the events of a call. `real_events` starts the real tool only when it is iterated."""
    if not stub_call.runs_real_tool:
        yield _build_result_event(stub_call)
        return
    # Collected first, because a context variable must not stay set across a `yield`.
    with stub_call.enter_real_tool():
        async with contextlib.aclosing(real_events):
            events = [event async for event in real_events]
    for event in events:
        if isinstance(event, ToolResultEvent) and event.tool_result["status"] == "success":
            content = event.tool_result["content"]
            result = content[0].get("text", content) if len(content) == 1 else content
            result = stub_call.complete_result(result, _append_text)
            content = [{"text": result}] if isinstance(result, str) else result
            yield ToolResultEvent({**event.tool_result, "content": content})
        else:
            yield event


def _append_text(result: Any, text: str) -> Any:
    return append_to_content(result, text) if isinstance(result, str) else [*result, {"text": text}]


def _build_result_event(stub_call: StubCall) -> Any:
    """Return the event that Strands builds for a function tool's return value or exception."""
    exception = None
    try:
        text = to_text(stub_call.create_result())
    except Exception as error:
        exception = error
        text = f"Error: {type(error).__name__} - {error}"
    status = "success" if exception is None else "error"
    result = {"toolUseId": stub_call.call.id, "status": status, "content": [{"text": text}]}
    return ToolResultEvent(result, exception=exception)
