"""A fake deployed agent. It stores each thread's messages, and lists its tool calls in its response."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import shop


class Service(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, token):
        super().__init__(("127.0.0.1", 0), Handler)
        self.token = token
        self.threads = {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            self.send_error(401)
            return
        user_inputs = self.server.threads.setdefault(request["thread"], [])
        user_inputs.append(request["question"])
        calls = []
        while isinstance(step := shop.decide(user_inputs, [call.get("result", "") for call in calls]), list):
            calls += [run_tool(*call) for call in step]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"answer": step, "tool_calls": calls}).encode())

    def log_message(self, *args):
        pass


def run_tool(name, arguments):
    try:
        return {"name": name, "arguments": arguments, "result": getattr(shop, name)(**arguments)}
    except LookupError as error:
        return {"name": name, "arguments": arguments, "error": str(error)}
