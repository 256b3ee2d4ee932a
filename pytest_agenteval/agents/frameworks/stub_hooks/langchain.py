"""Applies stubs to LangChain tools, inside their argument validation, callbacks and error handling."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from ...appending import append_to_content
from ...attribution import has_active_stubs, start_stub_call
from ...stubs import StubCall


def install_hook() -> None:
    run = BaseTool.run
    run_async = BaseTool.arun

    @functools.wraps(run)
    def run_stubbed(tool: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        return run(_bind_stubs(tool, tool_input, options), tool_input, *args, **options)

    @functools.wraps(run_async)
    async def run_stubbed_async(tool: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        return await run_async(_bind_stubs(tool, tool_input, options), tool_input, *args, **options)

    BaseTool.run = run_stubbed
    BaseTool.arun = run_stubbed_async


def _bind_stubs(tool: Any, tool_input: Any, options: dict[str, Any]) -> Any:
    """Return a copy of `tool` that consults the stubs for one call. All trials share the original."""
    if not has_active_stubs():
        return tool
    if isinstance(tool_input, dict):
        arguments = tool._filter_injected_args(tool_input)
    else:
        arguments = {next(iter(tool.args), "input"): tool_input}
    start_call = functools.partial(start_stub_call, tool.name, arguments, options.get("tool_call_id"))
    has_artifact = tool.response_format == "content_and_artifact"
    append_text = _append_before_artifact if has_artifact else _append_text

    def format_response(stub_call: StubCall, result: Any) -> Any:
        return (result, None) if has_artifact and not stub_call.runs_real_tool else result

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        run_real_tool: Callable[[], Any] = functools.partial(tool._run, *args, **kwargs)
        stub_call = start_call()
        if stub_call is None:
            return run_real_tool()
        return format_response(stub_call, stub_call.run(run_real_tool, append_text))

    @functools.wraps(tool._arun)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        run_real_tool = functools.partial(tool._arun, *args, **kwargs)
        stub_call = start_call()
        if stub_call is None:
            return await run_real_tool()
        return format_response(stub_call, await stub_call.run_async(run_real_tool, append_text))

    stubbed_tool = tool.model_copy()
    vars(stubbed_tool).update(_run=run, _arun=run_async)
    return stubbed_tool


def _append_before_artifact(response: Any, text: str) -> Any:
    content, artifact = response
    return _append_text(content, text), artifact


def _append_text(result: Any, text: str) -> Any:
    """Append `text` to plain content, to a `ToolMessage`, or to the last message of a `Command`."""
    if isinstance(result, ToolMessage):
        return result.model_copy(update={"content": append_to_content(result.content, text)})
    if not type(result).__module__.startswith("langgraph."):
        return append_to_content(result, text)
    update = getattr(result, "update", None)
    messages = update.get("messages") if isinstance(update, dict) else None
    if not messages or not isinstance(messages[-1], ToolMessage):
        raise TypeError("the tool returned a `Command` that does not end in a `ToolMessage`. Use `returns`.")
    messages = [*messages[:-1], _append_text(messages[-1], text)]
    return dataclasses.replace(result, update={**result.update, "messages": messages})
