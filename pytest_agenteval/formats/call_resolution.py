"""Reduce the tool requests in messages to the real calls."""

import contextlib
import itertools
import json
import re
from typing import Any

from ..model.base import to_text
from .events import Event

ADK_OUTPUT_TOOL = "set_model_response"
# Pydantic AI appends the type's name if an agent has several output types.
_OUTPUT_TOOL_NAME = re.compile(
    rf"final_answer|final_output|final_result(_([A-Z]\w*|int|float|bool|str|list|dict))?|{ADK_OUTPUT_TOOL}"
)
# The results with which LangChain, Pydantic AI and Strands answer the tool that carries structured output.
_OUTPUT_ACKNOWLEDGEMENT = re.compile(
    r"Returning structured response: |Final result processed\.$|Successfully validated \S+ structured output$"
)


def is_output_tool(tool_name: str) -> bool:
    """Return whether frameworks use `tool_name` for the tool through which a model returns its response."""
    return bool(_OUTPUT_TOOL_NAME.fullmatch(tool_name))


def is_output_acknowledgement(result: Any) -> bool:
    """Return whether `result` is a framework's answer to the tool that carries structured output."""
    return isinstance(result, str) and bool(_OUTPUT_ACKNOWLEDGEMENT.match(result))


def format_output_arguments(arguments: Any) -> str | None:
    """Return the response that the `arguments` of an output tool contain, or None if they are None."""
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if isinstance(arguments, dict) and arguments.keys() == {"answer"}:
        return to_text(arguments["answer"])
    return None if arguments is None else to_text(arguments)


def resolve_calls(events: list[Event]) -> list[Event]:
    """Remove the approval requests that a call carried out, and convert calls of an output tool to text."""
    resolved_events: list[Event | None] = list(events)
    pending_indices: dict[str | None, int] = {}
    output_indices = []
    for index, event in enumerate(events):
        if event.kind == "call":
            if event.approval_id and event.approval_id in pending_indices:
                resolved_events[pending_indices.pop(event.approval_id)] = None
            pending_indices[event.id] = index
        elif event.kind in ("result", "hosted_result") and event.id in pending_indices:
            call_index = pending_indices.pop(event.id)
            if is_output_acknowledgement(event.value) or events[call_index].name == ADK_OUTPUT_TOOL:
                resolved_events[index] = None
                output_indices.append(call_index)
    # An application's own tool with such a name has a result.
    output_indices += [
        index for index in pending_indices.values() if is_output_tool(events[index].name or "")
    ]
    for index in output_indices:
        _replace_output_call(resolved_events, index, events[index])
    return [event for event in resolved_events if event]


def _replace_output_call(events: list[Event | None], index: int, call: Event) -> None:
    """Make the arguments of `call`, at `index`, the whole response, unless the agent responds after it."""
    later_kinds = (event.kind for event in itertools.islice(events, index + 1, None) if event)
    next_kind = next((kind for kind in later_kinds if kind in ("say", "user")), None)
    events[index] = None if next_kind == "say" else Event("say", format_output_arguments(call.value) or "")
    previous_event = events[index - 1] if index else None
    if previous_event and previous_event.kind == "say":
        events[index - 1] = None
