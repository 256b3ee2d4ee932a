"""The request and result of a tool span, and the tool definitions in a span, for each convention."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any

from ...model.base import to_jsonable, to_text
from ...model.session import ToolSpec
from .content import (
    REDACTION_MARKERS,
    ToolRequest,
    decode_json,
    get_first_recorded,
    parse_messages,
    unflatten_attributes,
    unwrap_tool_result,
)
from .conventions import TOOL_NAME_KEYS, SpanKind, get_error_message
from .span import Span
from .span_messages import (
    INPUT,
    OUTPUT,
    Direction,
    get_adk_request_config,
    iter_content_record_messages,
    unquote_payload,
)

_CALL_ID_KEYS = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
_ARGUMENT_KEYS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.args",
    "tool_arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "gcp.vertex.agent.tool_call_args",
    *INPUT.payload_keys,
)
_RESULT_KEYS = (
    "gen_ai.tool.call.result",
    "gen_ai.output",
    "tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "gcp.vertex.agent.tool_response",
    *OUTPUT.payload_keys,
)
_ADK_CONTENT_KEYS = ("gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response")
_DEFINITION_LIST_KEYS = ("gen_ai.tool.definitions", "ai.prompt.tools", "gen_ai.agent.tools")
_MAX_LITERAL_CHARACTERS = 100_000


def get_tool_name(span: Span) -> str:
    """Return the tool name in the attributes of `span`, or else derive it from the span's name."""
    tool_name = get_first_recorded(span.attributes, TOOL_NAME_KEYS)
    return str(tool_name or span.name.removeprefix("execute_tool ").removesuffix(".tool"))


def extract_tool_request(span: Span) -> ToolRequest:
    """Return the call that a tool span executed. Its `arguments` is None if they were not recorded."""
    arguments = _get_content_attribute(span, _ARGUMENT_KEYS)
    if arguments is None:
        arguments = _find_tool_content(span, INPUT, event_name="gen_ai.tool.message", event_key="content")
    call_id = get_first_recorded(span.attributes, _CALL_ID_KEYS)
    return ToolRequest(
        id=None if call_id is None else str(call_id),
        name=get_tool_name(span),
        arguments=_unwrap_arguments(arguments, span),
    )


def _get_content_attribute(span: Span, keys: tuple[str, ...]) -> Any:
    """Return the first recorded attribute of `keys`. Without content capture, ADK writes empty objects."""
    if all(span.attributes.get(key) == "{}" for key in _ADK_CONTENT_KEYS):
        keys = tuple(key for key in keys if key not in _ADK_CONTENT_KEYS)
    return get_first_recorded(span.attributes, keys)


def has_redacted_content(span: Span) -> bool:
    """Return whether any attribute of `span` or of its events is a redaction marker."""
    return any(
        value in REDACTION_MARKERS for attributes in span.attribute_sets for value in attributes.values()
    )


def _find_tool_content(span: Span, direction: Direction, *, event_name: str, event_key: str) -> Any:
    """Return a tool span's arguments (`INPUT`) or result (`OUTPUT`), or None if they were not recorded.

    Search its GenAI messages, then `event_key` of the event named `event_name`, then its content records.
    """
    for attributes in span.attribute_sets:
        message_list = get_first_recorded(attributes, direction.message_list_keys[:1])
        for message in parse_messages(decode_json(message_list), "tool"):
            if direction is INPUT and message.tool_requests:
                return message.tool_requests[0].arguments
            if direction is OUTPUT and message.tool_responses:
                return message.tool_responses[0].result
    event_values = (
        get_first_recorded(fields, [event_key]) for name, fields in span.events if name == event_name
    )
    record_values = (content for _, content in iter_content_record_messages(span, direction))
    return next(event_values, None) or next(record_values, None)


def _unwrap_arguments(recorded_arguments: Any, span: Span) -> Any:
    """Return the arguments as the model passed them, without the wrapper that an instrumentation added."""
    match decode_json(recorded_arguments):
        case {"input_str": text, **other_fields}:
            return other_fields.get("inputs") or parse_dict_literal(text)
        case {"args": list(positional_arguments), "kwargs": dict(keyword_arguments)}:
            parameter_names = _get_parameter_names(span)
            if len(positional_arguments) <= len(parameter_names):
                return dict(zip(parameter_names, positional_arguments, strict=False)) | keyword_arguments
        case {"kwargs": dict(keyword_arguments), **other_fields} if not other_fields:  # LlamaIndex
            if "tool.parameters" in span.attributes and "kwargs" not in _get_parameter_names(span):
                return keyword_arguments
        case {"tool_string": _, "calling": str(call_repr)}:
            _, _, arguments_repr = call_repr.partition(" arguments=")
            return parse_dict_literal(arguments_repr)
        case str(text):
            return parse_dict_literal(text)
    return recorded_arguments


def _get_parameter_names(span: Span) -> list[str]:
    schema = decode_json(span.attributes.get("tool.parameters"))
    return list(schema.get("properties", schema)) if isinstance(schema, dict) else []


def parse_dict_literal(value: Any) -> Any:
    """Parse `value` if it is the `str()` of a dict or a list of dicts. Return other values unchanged."""
    if isinstance(value, str) and value.startswith(("{'", "[{'")) and len(value) < _MAX_LITERAL_CHARACTERS:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return to_jsonable(ast.literal_eval(value))
    return value


def extract_tool_outcome(span: Span) -> tuple[Any, str | None]:
    """Return `(result, None)` for a tool span that succeeded, or `(None, error_message)` if it failed."""
    recorded_result = unquote_payload(_get_content_attribute(span, _RESULT_KEYS), span, OUTPUT)
    if recorded_result is None:
        recorded_result = _find_tool_content(span, OUTPUT, event_name="gen_ai.choice", event_key="message")
    result, is_error_result = _unwrap_recorded_result(recorded_result)
    has_failed = is_error_result or span.attributes.get("gen_ai.tool.status") == "error"
    if has_failed and result:
        return None, to_text(result)
    error_message = get_error_message(span)
    if error_message or has_failed:
        return None, error_message or "failed"
    return result, None


def _unwrap_recorded_result(result: Any) -> tuple[Any, bool]:
    """Return `result` without its framework's wrappers, and whether a wrapper marks it as an error."""
    is_error = False
    decoded_result = decode_json(result)
    if isinstance(decoded_result, dict) and decoded_result.keys() == {"output", "kwargs"}:
        decoded_result = decoded_result["output"]
        result = decoded_result
    if isinstance(decoded_result, dict) and decoded_result.keys() >= {"blocks", "raw_input"}:  # LlamaIndex
        result = decoded_result["blocks"]
        is_error = decoded_result.get("is_error") is True
    if isinstance(decoded_result, dict) and decoded_result.get("type") in ("tool", "constructor"):
        for message in parse_messages(decoded_result, "tool"):
            for response in message.tool_responses:
                result = response.result
                is_error = is_error or response.failed
    result, has_error_block = unwrap_tool_result(result)
    return result, is_error or has_error_block


def iter_tool_specs(span: Span, kind: SpanKind) -> Iterator[ToolSpec]:
    """Yield the spec of the tool that a tool span executed, or of each tool that another span offered."""
    definitions = (
        [_get_executed_tool_definition(span)] if kind is SpanKind.TOOL else _list_offered_tools(span)
    )
    for definition in map(decode_json, definitions):
        if isinstance(definition, dict):
            fields = definition.get("function") or definition
        else:
            fields = {"name": definition}
        name = fields.get("name")
        if not isinstance(name, str):
            continue
        schema = decode_json(get_first_recorded(fields, ("parameters", "inputSchema", "input_schema")))
        parameters = schema.get("json", schema) if isinstance(schema, dict) else None
        yield ToolSpec(name=name, description=str(fields.get("description") or ""), parameters=parameters)


def _get_executed_tool_definition(span: Span) -> dict[str, Any]:
    """Return the name, description and parameter schema in the attributes of a tool span."""
    return {
        "name": get_first_recorded(span.attributes, TOOL_NAME_KEYS),
        "description": get_first_recorded(span.attributes, ("gen_ai.tool.description", "tool.description")),
        "parameters": span.attributes.get("gen_ai.tool.json_schema"),
    }


def _list_offered_tools(span: Span) -> list[Any]:
    """Return the raw definitions or names of the tools that an agent or model span lists as available."""
    definitions: list[Any] = []
    definition_list = decode_json(get_first_recorded(span.attributes, _DEFINITION_LIST_KEYS))
    if isinstance(definition_list, list):
        definitions.extend(definition_list)
    for item in unflatten_attributes(span.attributes, "llm.tools."):
        definitions.append(item.get("tool", {}).get("json_schema"))
    definitions.extend(unflatten_attributes(span.attributes, "llm.request.functions."))
    for adk_tool in get_adk_request_config(span).get("tools") or []:
        definitions.extend(adk_tool.get("function_declarations") or [])
    return definitions
