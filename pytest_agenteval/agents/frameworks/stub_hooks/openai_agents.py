"""Applies stubs to the function tools and MCP tools of the OpenAI Agents SDK, inside their guardrails."""

import copy
import dataclasses
import functools
from typing import Any

from agents.run_internal import tool_execution

from ...appending import append_to_content
from ...attribution import start_stub_call
from ...stubs import StubCall


def install_hook() -> None:
    invoke_tool = tool_execution._invoke_function_tool_with_metadata

    @functools.wraps(invoke_tool)
    async def invoke_stubbed_tool(*, function_tool: Any, **options: Any) -> Any:
        call_id = options["context"].tool_call_id
        stub_call = start_stub_call(function_tool.name, options["arguments"], call_id)
        if stub_call is None:
            return await invoke_tool(function_tool=function_tool, **options)
        if not stub_call.runs_real_tool:
            return await invoke_tool(function_tool=_replace_function(function_tool, stub_call), **options)
        with stub_call.enter_real_tool():
            result = await invoke_tool(function_tool=function_tool, **options)
        if result.is_sdk_generated_error:
            return result
        return dataclasses.replace(result, output=stub_call.complete_result(result.output, append_to_content))

    tool_execution._invoke_function_tool_with_metadata = invoke_stubbed_tool


def _replace_function(tool: Any, stub_call: StubCall) -> Any:
    """Return a copy of `tool` that runs the stub, and that still has its `failure_error_function`."""

    async def create_result(context: Any, arguments: str) -> Any:
        return stub_call.create_result()

    stubbed_tool = copy.copy(tool)
    stubbed_tool.on_invoke_tool = create_result
    # An MCP tool with an approval policy has one more wrapper.
    invoker = getattr(tool.on_invoke_tool, "_invoke", tool.on_invoke_tool)
    if hasattr(invoker, "_invoke_tool_impl"):
        stubbed_invoker = copy.copy(invoker)
        stubbed_invoker._invoke_tool_impl = create_result
        stubbed_tool.on_invoke_tool = stubbed_invoker
    return stubbed_tool
