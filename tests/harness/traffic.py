"""Synthetic traffic, as spans in CloudWatch's flat format and as a Collector's OTLP JSON lines."""

import hashlib
import json

START_TIME_NS = 1_790_000_000 * 10**9


def _build_hex_id(*keys, digits=16):
    return hashlib.sha256(repr(keys).encode()).hexdigest()[:digits]


def build_span(trace, name, attributes, *, parent=None, at=(0, 1), **extra_fields):
    """Return a span with ids hashed from `trace`, `name` and `parent`. `at` is (start, end) in seconds."""
    return {
        "traceId": _build_hex_id(trace, digits=32),
        "spanId": _build_hex_id(trace, name),
        **({"parentSpanId": _build_hex_id(trace, parent)} if parent else {}),
        "name": name,
        "startTimeUnixNano": START_TIME_NS + round(at[0] * 1000) * 10**6,
        "endTimeUnixNano": START_TIME_NS + round(at[1] * 1000) * 10**6,
        "attributes": attributes,
        **extra_fields,
    }


def build_message(role, *parts):
    return {
        "role": role,
        "parts": [{"type": "text", "content": part} if isinstance(part, str) else part for part in parts],
    }


def build_chat_attributes(inputs, output, **extra_fields):
    """Return the attributes of a model span."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps([output]),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        **extra_fields,
    }


def build_turn_spans(session, number=0, *, prompt="Where is order A1?", reply="It has shipped.", caller=None):
    """Return the spans of a turn with one tool call, in export order. Only the last has the session id.

    `caller` names that span's parent, which is in another process.
    """
    trace = (session, number)
    start_seconds = number * 10
    user_message = build_message("user", prompt)
    call = {"type": "tool_call", "id": "c1", "name": "lookup_order", "arguments": {"order": "A1"}}
    tool_message = build_message("tool", {"type": "tool_call_response", "id": "c1", "response": "shipped"})
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "lookup_order",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.tool.call.arguments": '{"order": "A1"}',
        "gen_ai.tool.call.result": "shipped",
    }
    child_attributes = {
        "ask": build_chat_attributes([user_message], build_message("assistant", call)),
        "tool": tool,
        "answer": build_chat_attributes(
            [user_message, build_message("assistant", call), tool_message], build_message("assistant", reply)
        ),
    }
    agent = {"gen_ai.operation.name": "invoke_agent", "session.id": session}
    return [
        *(
            build_span(
                trace, name, attributes, parent="agent", at=(start_seconds + index, start_seconds + index + 1)
            )
            for index, (name, attributes) in enumerate(child_attributes.items())
        ),
        build_span(trace, "agent", agent, parent=caller, at=(start_seconds, start_seconds + 3)),
    ]


def _build_key_values(attributes):
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]


def build_otlp_request(spans, service="support"):
    otlp_spans = [
        {
            **span,
            "attributes": _build_key_values(span["attributes"]),
            "startTimeUnixNano": str(span["startTimeUnixNano"]),
            "endTimeUnixNano": str(span["endTimeUnixNano"]),
        }
        for span in spans
    ]
    resource = {"attributes": _build_key_values({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {}, "spans": otlp_spans}]}]}


def format_otlp_line(spans, service="support"):
    return json.dumps(build_otlp_request(spans, service)) + "\n"
