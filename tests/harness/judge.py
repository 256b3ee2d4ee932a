"""A loopback judge for the OpenAI, Anthropic and Bedrock protocols. It tests integration, not accuracy."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class HttpResponse:
    """A raw HTTP response that a script can return."""

    status: int
    body: object = "no"
    headers: dict = field(default_factory=dict)


@dataclass
class TruncatedResponse:
    """A response that reached the output token limit."""

    text: str


@dataclass
class JudgeRequest:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """The system prompt and all the messages."""
        return "\n".join(_iter_strings([self.body.get("system"), self.body["messages"]]))

    @property
    def prompt(self):
        """The first user message, which contains the content to evaluate."""
        user_messages = [message for message in self.body["messages"] if message["role"] == "user"]
        return "\n".join(_iter_strings(user_messages[0]))

    @property
    def tool_schema(self):
        if tools := self.body.get("tools"):
            return tools[0]["input_schema"]
        tools = self.body.get("toolConfig", {}).get("tools")
        return tools and tools[0]["toolSpec"]["inputSchema"]["json"]

    @property
    def schema(self):
        body = self.body
        if "response_format" in body:
            return body["response_format"]["json_schema"]["schema"]
        if "output_config" in body:
            return body["output_config"]["format"]["schema"]
        if "outputConfig" in body:
            return json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
        return self.tool_schema

    def build_response(self, choice=0):
        """Return an instance of the schema with each enum at index `choice`: 0 is best, -1 is worst."""
        return _build_instance(self.schema, choice) if self.schema else "Plain text."


def _iter_strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iter_strings(item)
    elif isinstance(value, dict):
        yield from _iter_strings([value.get("content"), value.get("text")])


def _build_instance(schema, choice):
    if "enum" in schema:
        return schema["enum"][choice]
    if "properties" in schema:
        return {
            key: _build_instance(property_schema, choice)
            for key, property_schema in schema["properties"].items()
        }
    return "Because."


class ScriptedJudge:
    """A fake judge server.

    Set `script` to a function that maps a `JudgeRequest` to text, JSON data, `TruncatedResponse` or
    `HttpResponse`.
    """

    def __init__(self):
        self.script = JudgeRequest.build_response
        self.latency = 0
        self.requests = []
        self.in_flight = 0
        self.max_in_flight = 0
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.judge = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def environment(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
        }

    def set_responses(self, *responses):
        """Respond with `responses` in order, repeating the last. A callable is called with the request."""
        queue = list(responses)

        def pop_response(request):
            response = queue.pop(0) if len(queue) > 1 else queue[0]
            return response(request) if callable(response) else response

        self.script = pop_response

    def fail_on(self, text):
        """Respond with the worst labels if the prompt contains `text`, and otherwise with the best."""
        self.script = lambda request: request.build_response(-1 if text in request.prompt else 0)

    def handle_request(self, request):
        with self._lock:
            self.requests.append(request)
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            response = self.script(request)
            if isinstance(response, HttpResponse):
                return response
            time.sleep(self.latency)
            return HttpResponse(200, _build_response_body(request, response))
        finally:
            with self._lock:
                self.in_flight -= 1

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _build_response_body(request, response):
    """Wrap a script's `response` in the format of the provider that `request.path` identifies."""
    is_truncated = isinstance(response, TruncatedResponse)
    is_tool_call = request.tool_schema and isinstance(response, dict)
    if is_truncated:
        text = response.text
        stop_reason = "max_tokens"
    else:
        text = response if isinstance(response, str) else json.dumps(response)
        stop_reason = "tool_use" if is_tool_call else "end_turn"
    if request.path.endswith("/converse"):
        tool_use = {"toolUseId": "1", "name": "verdict", "input": response}
        block = {"toolUse": tool_use} if is_tool_call else {"text": text}
        reasoning_block = {"reasoningContent": {"reasoningText": {"text": "Hmm."}}}
        return {
            "output": {"message": {"role": "assistant", "content": [reasoning_block, block]}},
            "stopReason": stop_reason,
            "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
            "metrics": {"latencyMs": 1},
        }
    if request.path.endswith("/messages"):
        block = {"type": "tool_use", "input": response} if is_tool_call else {"type": "text", "text": text}
        return {
            "content": [block],
            "stop_reason": stop_reason,
            "usage": {"input_tokens": 100, "output_tokens": 10},
        }
    return {
        "choices": [{"message": {"content": text}, "finish_reason": "length" if is_truncated else "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Ignore the error, because tests close connections deliberately."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.judge.handle_request(JudgeRequest(self.path, headers, body))
        payload = {"message": response.body} if isinstance(response.body, str) else response.body
        data = json.dumps(payload).encode()
        self.send_response(response.status)
        for name, value in {**response.headers, "content-length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
