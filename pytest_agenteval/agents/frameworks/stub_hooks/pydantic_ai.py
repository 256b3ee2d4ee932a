"""Applies stubs to the tools of every Pydantic AI toolset, inside the agent's hooks and retries."""

import copy
import functools
from types import SimpleNamespace
from typing import Any

from pydantic_ai import ToolReturn
from pydantic_ai.tool_manager import ToolManager

from ...appending import append_to_content
from ...attribution import start_stub_call


def install_hook() -> None:
    execute = ToolManager._raw_execute

    @functools.wraps(execute)
    async def execute_stubbed(manager: Any, validated: Any, **options: Any) -> Any:
        call = validated.call
        stub_call = None
        if validated.tool.tool_def.kind != "output":
            stub_call = start_stub_call(call.tool_name, call.args, call.tool_call_id)
        if stub_call is None:
            return await execute(manager, validated, **options)

        async def call_tool(*args: Any) -> Any:
            return await stub_call.run_async(lambda: manager.toolset.call_tool(*args), _append_text)

        # Parallel calls share the manager, so only a copy may have another toolset.
        stubbed_manager = copy.copy(manager)
        stubbed_manager.toolset = SimpleNamespace(call_tool=call_tool)
        return await execute(stubbed_manager, validated, **options)

    ToolManager._raw_execute = execute_stubbed


def _append_text(result: Any, text: str) -> Any:
    if not isinstance(result, ToolReturn):
        return append_to_content(result, text)
    extended_result = copy.copy(result)
    extended_result.return_value = append_to_content(result.return_value, text)
    return extended_result
