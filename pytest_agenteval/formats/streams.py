"""Assemble the events of a known streaming protocol into messages, and verify that the stream is complete."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..model.base import to_text
from .adk_events import extract_adk_messages, is_adk_event_list
from .chunks import ChunkedMessage
from .message_parsing import is_message

type _Events = list[dict[str, Any]]

DONE_EVENT = frozendict(type="[DONE]")
"""Represents the `[DONE]` line, with which OpenAI and the Vercel AI SDK end a stream."""


class StreamError(Exception):
    """A stream reported a failure, or ended before its protocol's last event."""


class StreamContent(NamedTuple):
    messages: list[Any]
    has_all_calls: bool = False
    """Whether the stream would show any tool call. A server may also forward only the model's last text."""


def assemble_stream(events: _Events) -> StreamContent | None:
    """Return the messages in `events`, or None if their protocol is unknown. Raise `StreamError`."""
    if is_adk_event_list(events):
        return _assemble_adk(events)
    for event in events:
        assemble = _select_assembler(event)
        if assemble:
            return assemble(events)
    return None


def _select_assembler(event: dict[str, Any]) -> Callable[[_Events], StreamContent] | None:
    """Return the function that assembles the protocol that `event` identifies, if any."""
    match event:
        case {"choices": [{"delta": dict()}, *_]}:
            return _assemble_chat_completions
        case {
            "type": "response.created"
            | "response.output_text.delta"
            | "response.completed"
            | "response.failed"
        }:
            return _assemble_responses
        case {"type": "message_start", "message": dict()}:
            return _assemble_anthropic
        case {"messageStart": dict()} | {"event": {"messageStart": dict()}}:
            return _assemble_converse
        case {"type": "RUN_STARTED"}:
            return _assemble_ag_ui
        case {"type": "start-step" | "text-start" | "tool-input-available"}:
            return _assemble_vercel
    return None


def _build_truncation_error(last_event_name: str) -> StreamError:
    return StreamError(f"the stream ended without {last_event_name}, so the reply is incomplete")


def _require_last_event(events: _Events, start_type: str, end_type: str) -> None:
    """Raise `StreamError` unless an event of `end_type` follows the last event of `start_type`."""
    boundary_types = [event["type"] for event in events if event.get("type") in (start_type, end_type)]
    if boundary_types[-1:] != [end_type]:
        raise _build_truncation_error(f"a `{end_type}` event")


def _assemble_chat_completions(events: _Events) -> StreamContent:
    message = ChunkedMessage()
    is_finished = False
    for event in events:
        is_finished |= event == DONE_EVENT
        for choice in (event.get("choices") or [])[:1]:
            delta = choice.get("delta") or {}
            text = delta.get("content") or delta.get("refusal")
            if text:
                message.add_text(text)
                is_finished = False
            for call in delta.get("tool_calls") or []:
                function = call.get("function") or {}
                message.add_call_fragment(
                    call.get("index"), call.get("id"), function.get("name"), function.get("arguments")
                )
                is_finished = False
            if choice.get("finish_reason") == "error":
                raise StreamError("the stream ended with the `finish_reason` 'error'")
            is_finished |= bool(choice.get("finish_reason"))
    if not is_finished:
        raise _build_truncation_error("a `finish_reason` or `[DONE]`")
    return StreamContent([message.build_message()])


def _assemble_responses(events: _Events) -> StreamContent:
    items: list[Any] = []
    message = ChunkedMessage()
    for event in events:
        match event.get("type"):
            case "response.output_text.delta":
                message.add_text(event["delta"])
            case "response.output_item.done" if "role" not in event["item"]:
                message.add_block(event["item"])
            case "response.completed":
                response = event.get("response") or {}
                items += response.get("output") or [message.build_message()]
                message = ChunkedMessage()
            case "response.failed" | "response.incomplete" as event_type:
                response = event.get("response") or {}
                reason = response.get("error") or response.get("incomplete_details")
                raise StreamError(f"the stream ended with `{event_type}`: {to_text(reason)}")
    _require_last_event(events, "response.created", "response.completed")
    return StreamContent(items)


def _assemble_anthropic(events: _Events) -> StreamContent:
    _require_last_event(events, "message_start", "message_stop")
    messages: list[ChunkedMessage] = []
    for event in events:
        match event:
            case {"type": "message_start"}:
                messages.append(ChunkedMessage())
            case {"content_block": {"type": "tool_use" | "server_tool_use" | "mcp_tool_use"} as call}:
                messages[-1].add_call_fragment(event["index"], call["id"], call["name"], call.get("input"))
            case {"delta": {"partial_json": str(arguments)}}:
                messages[-1].add_call_fragment(event["index"], arguments=arguments)
            case {"delta": {"text": str(text)}} | {"content_block": {"text": str(text)}}:
                messages[-1].add_text(text)
            case {"content_block": dict(block)}:
                messages[-1].add_block(block)
    return StreamContent([message.build_message() for message in messages])


def _assemble_converse(events: _Events) -> StreamContent:
    """Assemble Bedrock's ConverseStream, or a Strands stream, which has its events under `event`."""
    messages: list[ChunkedMessage] = []
    complete_messages = []
    is_finished = False
    is_strands = any(isinstance(event.get("event"), dict) for event in events)
    for event in events:
        match event.get("event", event):
            case {"messageStart": _}:
                messages.append(ChunkedMessage())
                is_finished = False
            case {"messageStop": dict(stop)}:
                # After a tool request, an agent calls its model again or reports a result.
                is_finished = not is_strands or stop.get("stopReason") != "tool_use"
            case {"message": dict(message)} if is_message(message):
                complete_messages.append(message)
                is_finished = not any(
                    "toolUse" in block or "toolResult" in block for block in message["content"]
                )
            case {"result": _}:
                is_finished = True
            case content_event if messages:
                _add_converse_content(messages[-1], content_event)
    if not is_finished:
        raise _build_truncation_error("the `messageStop` event of a final reply")
    return StreamContent(
        complete_messages or [message.build_message() for message in messages], has_all_calls=is_strands
    )


def _add_converse_content(message: ChunkedMessage, event: Any) -> None:
    match event:
        case {"contentBlockStart": {"start": {"toolUse": dict(call)}}}:
            message.add_call_fragment(None, call["toolUseId"], call["name"])
        case {"contentBlockDelta": {"delta": {"toolUse": dict(call)}}}:
            message.add_call_fragment(None, arguments=call.get("input"))
        case {"contentBlockDelta": {"delta": {"text": str(text)}}}:
            message.add_text(text)
        case {"metadata": {"usage": dict()} as metadata}:
            message.add_usage(metadata)


def _assemble_ag_ui(events: _Events) -> StreamContent:
    _require_last_event(events, "RUN_STARTED", "RUN_FINISHED")
    message = ChunkedMessage()
    call_id = None
    for event in events:
        match event.get("type"):
            case "TEXT_MESSAGE_START":
                message.start_text_block()
            case "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK":
                message.add_text(event.get("delta") or "")
            case "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK":
                call_id = event.get("toolCallId") or call_id
                message.add_call_fragment(call_id, call_id, event.get("toolCallName"), event.get("delta"))
            case "TOOL_CALL_RESULT":
                message.add_block({**event, "type": "tool_result"})
    return StreamContent([message.build_message()])


def _assemble_vercel(events: _Events) -> StreamContent:
    if not any(event.get("type") == "finish" or event == DONE_EVENT for event in events):
        raise _build_truncation_error("a `finish` event")
    message = ChunkedMessage()
    for event in events:
        match event.get("type"):
            case "text-start":
                message.start_text_block()
            case "text-delta":
                message.add_text(event["delta"])
            case "tool-input-available":
                message.add_block({**event, "type": "tool_call"})
            case "tool-input-error":
                message.add_block({**event, "type": "invalid_tool_call"})
            case "tool-output-available" if not event.get("preliminary"):
                message.add_block({**event, "type": "tool_result"})
            case "tool-output-error" | "tool-output-denied" as event_type:
                error = event.get("errorText") or event_type
                message.add_block({**event, "type": "tool_result", "error": error})
            case "abort":
                raise StreamError("the stream ended with an `abort` event")
    return StreamContent([message.build_message()])


def _assemble_adk(events: _Events) -> StreamContent:
    if events[-1].get("partial"):
        raise _build_truncation_error("an event that is not `partial`")
    return StreamContent(extract_adk_messages(events), has_all_calls=True)
