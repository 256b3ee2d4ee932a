"""Applies stubs to Google ADK tools, inside the agent's callbacks, plugins and confirmation requests."""

import functools
from collections.abc import Callable
from typing import Any

from google.adk.flows.llm_flows.tools import _caller
from google.adk.tools.agent_tool import _TaskAgentTool
from google.adk.workflow import _llm_agent_wrapper

from ....formats.call_resolution import ADK_OUTPUT_TOOL
from ...appending import append_to_content, append_to_value
from ...attribution import start_stub_call


def install_hook() -> None:
    call_tool = _caller._call_tool_async
    dispatch_task = _llm_agent_wrapper._dispatch_task_fc

    @functools.wraps(call_tool)
    async def call_stubbed_tool(tool: Any, args: dict[str, Any], tool_context: Any) -> Any:
        run_real_tool = functools.partial(call_tool, tool, args, tool_context)
        # The tool of a task agent defers its response to `dispatch_task`, which runs that agent.
        if tool.name == ADK_OUTPUT_TOOL or isinstance(tool, _TaskAgentTool):
            return await run_real_tool()
        return await _apply_stubs(tool.name, args, tool_context.function_call_id, run_real_tool)

    @functools.wraps(dispatch_task)
    async def dispatch_stubbed_task(parent_agent: Any, call: Any, context: Any) -> Any:
        run_real_task = functools.partial(dispatch_task, parent_agent, call, context)
        return await _apply_stubs(call.name, call.args, call.id, run_real_task)

    _caller._call_tool_async = call_stubbed_tool
    _llm_agent_wrapper._dispatch_task_fc = dispatch_stubbed_task


async def _apply_stubs(name: str, arguments: Any, call_id: str, run_real_tool: Callable[[], Any]) -> Any:
    stub_call = start_stub_call(name, arguments, call_id)
    if stub_call is None:
        return await run_real_tool()
    return await stub_call.run_async(run_real_tool, _append_text)


def _append_text(result: Any, text: str) -> Any:
    """A mapping keeps its keys, because the agent's `after_tool_callback` may read them."""
    if not isinstance(result, dict):
        return append_to_content(result, text)
    if isinstance(result.get("content"), list):  # an MCP result
        return {**result, "content": append_to_content(result["content"], text)}
    return append_to_value(result, text)
