"""Convert an exchange, which is a model request and optionally its response, to a session."""

from collections.abc import Iterator
from typing import Any

from ..model.errors import InputError
from ..model.session import Session
from .content_blocks import extract_text
from .events import Event
from .message_parsing import is_message, parse_messages
from .transcript import build_session
from .usage import extract_usage

_MESSAGES_KEYS = ("messages", "contents", "input")
_SYSTEM_PROMPT_KEYS = ("system", "system_prompt", "instructions", "systemInstruction", "system_instruction")
_RESPONSE_KEYS = ("choices", "candidates", "output")


def is_exchange(document: Any) -> bool:
    """Return whether `document` is a model request, or has one under `request`."""
    if not isinstance(document, dict):
        return False
    request = document.get("request")
    if isinstance(request, dict):
        return any(key in request for key in _MESSAGES_KEYS)
    if isinstance(document.get("messages"), list) or isinstance(document.get("contents"), list):
        return True
    input_items = document.get("input")
    return isinstance(input_items, list) and any(map(is_message, input_items))


def convert_exchange_to_session(document: dict[str, Any]) -> Session:
    """Return a session with the messages, system prompt and tools of the exchange in `document`."""
    request = document["request"] if isinstance(document.get("request"), dict) else document
    if request.get("previous_response_id"):
        raise InputError(
            "the request has a `previous_response_id`, so the previous messages are missing. "
            "Save the conversation's items as one list."
        )
    try:
        messages = next(request[key] for key in _MESSAGES_KEYS if key in request)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        events = [*_iter_system_events(request), *parse_messages(messages)]
        # A log may store the fields of the request and of the response in one mapping.
        is_flat = request is document and "response" not in document
        if is_flat and any(key in document for key in _RESPONSE_KEYS):
            events += _parse_response(document, request)
        elif not is_flat and document["response"] is not None:
            events += _parse_response(document["response"], request)
        tool_config = request.get("toolConfig") or {}
        tools = list(_iter_tool_specs(tool_config.get("tools") or request.get("tools")))
        tools += _iter_tool_specs(request.get("functions"))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"not a valid model request and response ({error!r}).") from None
    raw_id = document.get("session_id") or document.get("id")
    session_id = str(raw_id) if isinstance(raw_id, str | int) else None
    return build_session(events, tools=tools, id=session_id)


def _iter_system_events(request: dict[str, Any]) -> Iterator[Event]:
    """Yield an event for each system prompt that `request` has outside its messages."""
    for key in _SYSTEM_PROMPT_KEYS:
        if prompt := request.get(key):
            content = prompt["parts"] if isinstance(prompt, dict) else prompt
            yield Event("system", extract_text(content))


def _parse_response(response: Any, request: dict[str, Any]) -> list[Event]:
    """Return the events in `response`. `request` provides the model name if `response` has none."""
    if isinstance(response, str):
        return [Event("say", response)]
    if isinstance(response, list):
        return parse_messages(response)
    if response.get("error"):
        raise InputError(f"the response is an error, so there is no output to score: {response['error']}")
    choices = response.get("choices") or response.get("candidates")
    if choices:
        if len(choices) > 1:
            raise InputError(f"the response has {len(choices)} choices. Keep the one shown to the user.")
        messages = [choices[0].get("message") or choices[0]["content"]]
    elif is_message(response):
        return parse_messages([response])
    else:
        output = response["output"]
        if isinstance(output, str):
            output = {"role": "assistant", "content": output}
        messages = output if isinstance(output, list) else [output.get("message", output)]
    events = parse_messages(messages)
    requested_model = request.get("modelId") or request.get("model")
    if usage := extract_usage({"modelId": requested_model, **response}):
        events.append(Event("usage", usage))
    return events


def _iter_tool_specs(tools: Any) -> Iterator[dict[str, Any]]:
    """Yield the name, description and parameter schema of each of `tools`, in any provider's format."""
    for tool in tools or []:
        if isinstance(tool, str):
            yield {"name": tool}
            continue
        declarations = tool.get("functionDeclarations") or tool.get("function_declarations")
        if declarations:
            yield from _iter_tool_specs(declarations)
            continue
        spec = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
        schema = spec.get("parameters") or spec.get("input_schema") or spec.get("inputSchema")
        name = spec.get("name") or spec.get("type")
        if name:
            yield {
                "name": name,
                "description": spec.get("description") or "",
                "parameters": schema.get("json", schema) if schema else None,
            }
