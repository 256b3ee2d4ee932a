"""Fake AgentCore Runtime. Its agent writes Strands spans, with their content in a separate log group."""

# Requests are dispatched by the operation and parameter names of the AWS API.
# ruff: noqa: N802, N803

import json
import os
import time

from harness.aws_protocol import RawResponse, ServiceError

ARN = "arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/support-AbCdE12345"
SPAN_LOG_GROUP = "aws/spans"
CONTENT_LOG_GROUP = "/aws/bedrock-agentcore/runtimes/support-AbCdE12345-DEFAULT"
SERVICE = "support.DEFAULT"


def build_turn_documents(session_id, prompt, reply, calls=(), service=SERVICE):
    """Return the (log group, document) pairs of one turn. A call is (name, arguments, result)."""
    trace_id = os.urandom(16).hex()
    root_span_id = os.urandom(8).hex()
    now = time.time_ns()

    def build_span_and_record(span_id, start, end, attributes, input_message, output_content, **extra):
        common = {
            "traceId": trace_id,
            "spanId": span_id,
            "scope": {"name": "strands.telemetry.tracer"},
            "resource": {"attributes": {"service.name": service}},
        }
        session_attributes = {"session.id": session_id}
        span = {
            "name": attributes["gen_ai.operation.name"],
            "startTimeUnixNano": start,
            "endTimeUnixNano": end,
        }
        body = {
            "input": {"messages": [input_message]},
            "output": {"messages": [{"role": "assistant", "content": output_content}]},
        }
        record = {
            "timeUnixNano": end,
            "attributes": {**session_attributes, "event.name": "strands.telemetry.tracer"},
            "body": body,
        }
        return [
            (SPAN_LOG_GROUP, {**common, **span, **extra, "attributes": session_attributes | attributes}),
            (CONTENT_LOG_GROUP, common | record),
        ]

    input_message = {"role": "user", "content": {"content": json.dumps([{"text": prompt}])}}
    output_content = {"message": f"{reply}\n", "finish_reason": "end_turn"}
    documents = build_span_and_record(
        root_span_id,
        now,
        now + 9000,
        {"gen_ai.operation.name": "invoke_agent"},
        input_message,
        output_content,
    )
    for number, (name, arguments, result) in enumerate(calls, start=1):
        call_id = f"tooluse_{number}"
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
        }
        input_message = {
            "role": "tool",
            "content": {"content": json.dumps(arguments), "role": "tool", "id": call_id},
        }
        output_content = {"message": json.dumps([{"text": result}]), "id": call_id}
        start = now + 10 * number
        documents += build_span_and_record(
            os.urandom(8).hex(),
            start,
            start + 5,
            attributes,
            input_message,
            output_content,
            parentSpanId=root_span_id,
        )
    return documents


class Runtime:
    def __init__(self, logs):
        self.agent = lambda payload, session_id: (f"You said: {payload['prompt']}", [])
        """Maps (payload, session id) to (response text, tool calls)."""
        self.streams = False
        self.deliver = self.put
        """Called with each turn's documents."""
        self._logs = logs
        for group in (SPAN_LOG_GROUP, CONTENT_LOG_GROUP):
            logs.put(group)

    def put(self, documents, timestamp=None):
        for group, document in documents:
            self._logs.put(group, document, timestamp=timestamp)

    def add_session(self, session_id, *turns, timestamp=None, service=SERVICE):
        """Log a session of production traffic. A turn is (prompt, reply) or (prompt, reply, calls)."""
        for turn in turns:
            self.put(build_turn_documents(session_id, *turn, service=service), timestamp)

    def InvokeAgentRuntime(self, agentRuntimeArn, runtimeSessionId, payload, qualifier="DEFAULT", **headers):
        if (agentRuntimeArn, qualifier) != (ARN, "DEFAULT"):
            raise ServiceError("ResourceNotFound", "no such endpoint")
        payload = json.loads(payload)
        reply, calls = self.agent(payload, runtimeSessionId)
        self.deliver(build_turn_documents(runtimeSessionId, str(next(iter(payload.values()))), reply, calls))
        if not self.streams:
            return RawResponse(json.dumps({"result": reply}).encode())
        frames = [f"data: {json.dumps(reply[offset : offset + 3])}\n\n" for offset in range(0, len(reply), 3)]
        return RawResponse("".join(frames).encode(), "text/event-stream")

    def StopRuntimeSession(self, **request):
        return {}
