"""Default retries of transient errors, against real SDKs and a loopback server."""

import functools
import json
import socket
import time
import urllib.request
from http.server import BaseHTTPRequestHandler

import pytest

from harness.live import run_agent
from harness.loopback import start_server
from pytest_agenteval.agents.sse import EndpointError
from pytest_agenteval.agents.transient_errors import get_retry_after, is_connection_error, is_overload_error
from pytest_agenteval.cli import main
from pytest_agenteval.runtime.deadline import Deadline

DROP = None
"""In place of a status: close the connection without a response."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(self.rfile.read(int(self.headers["content-length"])))
        status = server.statuses.pop(0) if server.statuses else 200
        if status is DROP:
            return
        self.send_response(status)
        self.send_header("Retry-After", server.retry_after)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps("ok" if status == 200 else {"error": {"code": server.error_code}}).encode()
        )

    def log_message(self, *args):
        pass


@pytest.fixture
def server(project):
    with start_server(Handler) as server:
        server.statuses = []
        server.retry_after = "0"
        server.error_code = "unspecified"
        yield server


@pytest.fixture
def delays(monkeypatch):
    """The seconds of each wait before a retry, which is skipped."""
    recorded_delays = []
    monkeypatch.setattr(Deadline, "sleep", lambda _, seconds: recorded_delays.append(seconds))
    return recorded_delays


def call_openai(url):
    with pytest.importorskip("openai").OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
        client.chat.completions.create(model="test", messages=[])


def call_bedrock(url):
    config = pytest.importorskip("botocore.config").Config(retries={"total_max_attempts": 1})
    client = pytest.importorskip("boto3").client("bedrock-runtime", endpoint_url=url, config=config)
    client.converse(modelId="test", messages=[])


def call_http_library(name, url):
    pytest.importorskip(name).post(url, json={}).raise_for_status()


def call_urllib(url):
    urllib.request.urlopen(url, b"{}")


def capture_error(function, url):
    try:
        function(url)
    except Exception as error:
        return error
    pytest.fail("the request succeeded")


@pytest.mark.parametrize(
    "call",
    [
        call_openai,
        call_bedrock,
        call_urllib,
        *(functools.partial(call_http_library, name) for name in ("httpx", "requests")),
    ],
)
def test_sdk_errors_are_classified(server, call):
    server.retry_after = "7"
    server.statuses = [429, 503, 400, DROP]
    errors = [capture_error(call, server.url) for _ in range(4)]
    assert list(map(is_overload_error, errors)) == [True, True, False, False]
    assert list(map(is_connection_error, errors)) == [False, False, False, True]
    wrapper = RuntimeError("the model failed")
    wrapper.__cause__ = errors[0]
    assert (is_overload_error(wrapper), get_retry_after(wrapper)) == (True, 7)


def test_exhausted_credit_is_not_transient(server):
    server.statuses = [429]
    server.error_code = "insufficient_quota"
    assert not is_overload_error(capture_error(call_openai, server.url))


AGENT_MODULE = """
import collections
from pytest_agenteval import tool

attempts = collections.Counter()

@tool
def refund(): pass

@tool
def delete_account(): pass

def agent(message):
    attempts[message] += 1
    if attempts[message] > 1 and message != "always" or message == "hello":
        return "ok"
    if message == "tool":
        refund()
    if message == "forbidden":
        delete_account()
    raise ValueError("bug") if message == "bug" else ConnectionResetError("dropped")

def create_agent():
    return agent
"""


@pytest.mark.parametrize(
    ("settings", "restarts_after_side_effect"),
    [
        ('agent = "bot:agent"', False),
        ('agent_factory = "bot:create_agent"', True),
        ('agent = "bot:agent"\nretry_on = "ConnectionError"', True),
    ],
)
def test_trial_restarts_only_without_side_effect_or_by_request(
    project, capsys, settings, restarts_after_side_effect
):
    project.write("bot.py", AGENT_MODULE)
    project.configure(f'{settings}\nallow_shared_state = true\nstack = "Check.ForbiddenTools"')
    turns = {name: [name] for name in ("first", "tool", "forbidden", "bug", "always")} | {
        "later": ["hello", "later"]
    }
    project.write_golden(
        *(
            {"scenario_id": name, "turns": turns[name], "forbidden_tools": ["delete_account"]}
            for name in turns
        )
    )
    run = project.run("--agenteval-sessions=runs")
    expected_outcomes = {name: ["error"] for name in turns} | {"first": ["passed"]}
    if restarts_after_side_effect:
        expected_outcomes |= {"tool": ["passed"], "later": ["passed"], "forbidden": ["failed"]}
    assert run.get_outcomes() == expected_outcomes, run
    assert "The agent was retried" in run.output
    assert "retry_on" not in run.junit_failures["bug"]
    if restarts_after_side_effect:
        assert "before a retry, turn 1 called delete_account" in run.junit_failures["forbidden"]
        assert main(["evaluate", "runs"]) == 1
        assert "failed in an attempt that was not saved" in capsys.readouterr().out
    else:
        assert 'add "ConnectionResetError" to `retry_on`' in run.junit_failures["tool"]


FRAMEWORK_MODULE = """
import os

def refund() -> str:
    "Refund the order."
    return "done"

url = os.environ["MODEL_URL"]
def create_client():
    import openai
    return openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)

def create_openai_agents():
    from agents import Agent, OpenAIChatCompletionsModel, function_tool
    return Agent("a", tools=[function_tool(refund)], model=OpenAIChatCompletionsModel("m", create_client()))

def create_pydantic_ai():
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    return Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=create_client())), tools=[refund])

def create_strands():
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel
    model = OpenAIModel(client_args={"base_url": url, "api_key": "unused", "max_retries": 0}, model_id="m")
    return Agent(model, tools=[tool(refund)], callback_handler=None)

def create_langgraph():
    from langchain_core.tools import tool
    from langgraph.graph import MessagesState, StateGraph
    async def respond(state):
        await tool(refund).ainvoke({})
        raise ConnectionResetError("dropped")
    return StateGraph(MessagesState).add_node(respond).set_entry_point("respond").compile()

agent = globals()["create_" + os.environ["FRAMEWORK"]]()
"""


class ToolThenDropHandler(Handler):
    """A chat completions endpoint that requests `refund`, and drops the request that has its result."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if request["messages"][-1]["role"] == "tool":
            return
        call = {"index": 0, "id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
        is_stream = request.get("stream")
        message = {"delta" if is_stream else "message": {"role": "assistant", "tool_calls": [call]}}
        choice = {"index": 0, "finish_reason": "tool_calls", **message}
        body = json.dumps(
            {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if is_stream else body).encode())


@pytest.mark.parametrize("framework", ["openai_agents", "pydantic_ai", "strands", "langgraph"])
def test_framework_tool_in_unfinished_turn_prevents_restart(project, server, framework):
    server.RequestHandlerClass = ToolThenDropHandler
    project.write("bot.py", FRAMEWORK_MODULE)
    project.configure('agent = "bot:agent"\nstack = "Check.PII"')
    project.write_golden({"scenario_id": "a", "input": "Hi"})
    run = project.run(env={"FRAMEWORK": framework, "MODEL_URL": server.url})
    assert "could repeat a side effect" in run.junit_failures.get("a", ""), run


def test_remote_request_is_resent_without_earlier_turns(server, delays):
    server.statuses = [200, 429, 503]
    server.retry_after = "5"
    assert len(run_agent(server.url, "one", "two").turns) == 2
    assert [json.loads(body)["prompt"] for body in server.requests] == ["one", "two", "two", "two"]
    assert [int(delay) for delay in delays] == [5, 5]


@pytest.mark.parametrize(("retry_after", "request_count"), [("0", 5), ("3600", 1)])
def test_remote_retries_are_limited(server, delays, retry_after, request_count):
    server.statuses = [429] * 10
    server.retry_after = retry_after
    with pytest.raises(EndpointError, match="HTTP 429"):
        run_agent(server.url, "Hi")
    assert (len(server.requests), len(delays)) == (request_count, request_count - 1)


@pytest.mark.usefixtures("project")
def test_refused_connection_is_retried(delays):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError):
            run_agent(f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}", "Hi")
    assert len(delays) == 4


def test_remote_wait_is_not_latency_and_dropped_request_is_not_repeated(project, server):
    server.statuses = [429, 200, DROP]
    server.retry_after = "2"
    project.configure(f"""
        agent = "{server.url}"
        timeout = 1.5
        concurrency = 1
        stack = "fast"
        stacks.fast."Check.Latency" = {{ max = 1 }}
    """)
    project.write_golden({"scenario_id": "throttled", "input": "a"}, {"scenario_id": "dropped", "input": "b"})
    start_time = time.monotonic()
    run = project.run()
    assert time.monotonic() - start_time > 2
    assert run.get_outcomes() == {"throttled": ["passed"], "dropped": ["error"]}, run
    assert len(server.requests) == 3
    assert "retried 1 time" in run.output
    assert "`retry_on`" in run.junit_failures["dropped"]
