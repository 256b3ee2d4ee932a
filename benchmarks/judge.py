"""A loopback judge with configurable latency and faults. It supports timing, not accuracy measurement."""

import asyncio
import json
import random
import threading
from dataclasses import dataclass

# deepeval's G-Eval describes this schema in its prompt and not in the request.
G_EVAL_SCHEMA = {"type": "object", "properties": {"reason": {"type": "string"}, "score": {"type": "integer"}}}


@dataclass
class Behaviour:
    latency: float = 0.5
    long_tail: bool = False
    throttle_above: int | None = None
    errors: float = 0
    reply: str = "valid"
    """One of valid, prose, truncated, hung and unauthorised."""


def build_instance(schema, root):
    """Return a value that satisfies `schema`, resolving references against `root`."""
    if "$ref" in schema:
        return build_instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if choices := schema.get("enum"):
        return choices[0]
    if "anyOf" in schema:
        return build_instance(schema["anyOf"][0], root)
    match schema.get("type"):
        case "object":
            return {
                key: build_instance(property_schema, root)
                for key, property_schema in schema.get("properties", {}).items()
            }
        case "array":
            return [build_instance(schema.get("items", {}), root)]
        case "boolean":
            return True
        case "number" | "integer":
            return schema.get("maximum", 10)
    return "A simulated reason."


def build_response_body(path, request, response_kind):
    tool = (request.get("tools") or [{}])[0].get("function")
    if path.endswith("/converse"):
        schema = json.loads(request["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    elif tool:
        schema = tool["parameters"]
    else:
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema", G_EVAL_SCHEMA)
    text = json.dumps(build_instance(schema, schema))
    text = {"prose": "All good, I think.", "truncated": text[:20]}.get(response_kind, text)
    if path.endswith("/converse"):
        return {
            "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
            "stopReason": "max_tokens" if response_kind == "truncated" else "end_turn",
            "usage": {"inputTokens": 300, "outputTokens": 60, "totalTokens": 360},
            "metrics": {"latencyMs": 1},
        }
    message = {"role": "assistant", "content": None if tool else text}
    if tool:
        call = {"name": tool["name"], "arguments": text}
        message["tool_calls"] = [{"id": "call", "type": "function", "function": call}]
    finish_reason = "tool_calls" if tool else "stop"
    if response_kind == "truncated":
        finish_reason = "length"
    return {
        "id": "simulated",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 300, "completion_tokens": 60, "total_tokens": 360},
    }


class SimulatedJudge:
    def __init__(self):
        self.configure()
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def configure(self, **behaviour):
        self.behaviour = Behaviour(**behaviour)
        self._rng = random.Random(0)
        self.requests = 0
        self._in_flight = set()

    async def _serve(self, reader, writer):
        try:
            while request_line := await reader.readline():
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = int(head.partition("content-length:")[2].split()[0])
                request = json.loads(await reader.readexactly(length))
                status, body = await self._handle_request(request_line.split()[1].decode(), request)
                data = json.dumps(body)
                extra = "retry-after: 1\r\n" if status == 429 else ""
                head = f"HTTP/1.1 {status} -\r\ncontent-type: application/json\r\n{extra}"
                writer.write(f"{head}content-length: {len(data)}\r\n\r\n{data}".encode())
        except ConnectionError, asyncio.IncompleteReadError:
            pass
        writer.close()

    async def _handle_request(self, path, request):
        behaviour = self.behaviour
        in_flight = self._in_flight
        request_token = object()
        self.requests += 1
        if behaviour.reply == "unauthorised":
            return 401, {"error": {"message": "Bad key."}}
        if behaviour.throttle_above and len(in_flight) >= behaviour.throttle_above:
            return 429, {"error": {"message": "Slow down."}}
        # A log-normal distribution with the same mean, whose slowest 1% take six times as long.
        latency_factor = self._rng.lognormvariate(-0.5, 1) if behaviour.long_tail else 1
        should_fail = self._rng.random() < behaviour.errors
        in_flight.add(request_token)
        await asyncio.sleep(3600 if behaviour.reply == "hung" else behaviour.latency * latency_factor)
        in_flight.remove(request_token)
        if should_fail:
            return 500, {"error": {"message": "Internal error."}}
        return 200, build_response_body(path, request, behaviour.reply)
