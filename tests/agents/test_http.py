"""`HttpAgent` against a loopback server, and the parsing of response bodies."""

import json
from http.server import BaseHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.live import get_tool_calls, run_agent
from harness.loopback import start_server
from pytest_agenteval import InputError
from pytest_agenteval.agents import http
from pytest_agenteval.agents.response_parsing import (
    convert_to_turn,
    has_reported_tool_calls,
    parse_response_body,
)
from pytest_agenteval.agents.sse import EndpointError, read_events
from pytest_agenteval.model.errors import CannotScore

JSON_CONTENT_TYPE = "application/json"
SSE_CONTENT_TYPE = "text/event-stream; charset=utf-8"
SECRET = "s3cr3t/value+0123"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append((self.path, self.headers, body))
        self.send_response(server.status)
        self.send_header("content-type", server.content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in server.chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if server.ending == "complete":
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection = server.ending != "open"

    def log_message(self, *args):
        pass


@pytest.fixture
def server(project):
    with start_server(Handler) as server:
        server.status = 200
        server.content_type = JSON_CONTENT_TYPE
        server.chunks = [b'"Hello."']
        server.ending = "complete"
        yield server


def encode_events(*events):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events).encode()


def build_assistant_message(text):
    return {"role": "assistant", "content": [{"text": text}]}


def test_default_body_has_prompt_and_session_id_per_conversation(server):
    first = run_agent(server.url, "a", {"input": {"q": 1}})
    second = run_agent(server.url, "c")
    assert [body for _, _, body in server.requests] == [
        {"prompt": "a", "session_id": first.id},
        {"q": 1, "session_id": first.id},
        {"prompt": "c", "session_id": second.id},
    ]
    assert first.id != second.id
    assert (first.turns[0].response, first.tools_observed) == ("Hello.", False)


def test_placeholders_in_user_input_are_not_substituted(server, monkeypatch):
    monkeypatch.setenv("TOKEN", f"{SECRET}\n")
    endpoint = {
        "url": server.url + "/threads/{session_id}",
        "headers": {"Authorization": "Bearer ${TOKEN}", "X-Session": "{session_id}"},
        "body": {"q": "Q: {input}", "all": "{messages}", "stream": False},
    }
    text = '${TOKEN} {session_id} "\\1" \u2028 \ud83d'
    session = run_agent(endpoint, "first", text)
    path, headers, body = server.requests[1]
    assert (path, headers["x-session"]) == (f"/threads/{session.id}", session.id)
    assert headers["authorization"] == f"Bearer {SECRET}"
    assert (body["q"], body["stream"]) == (f"Q: {text}", False)
    assert [message["content"] for message in body["all"]] == ["first", "Hello.", text]


@pytest.mark.parametrize(
    ("endpoint", "expected_message"),
    [
        ({"headers": {"X-Key": "${UNSET_NAME}"}}, "UNSET_NAME is not set"),
        ({"headers": {"X-Key": "{TOKEN}"}}, r"written \$\{NAME\}"),
        ({"headers": {"X-Key": "{input}"}}, "is not a valid placeholder"),
        ({"headers": {"X-Key": f"{SECRET}\r\nX: y"}}, "contains a line break"),
        ({"headers": f"Authorization: {SECRET}"}, "`headers` must be a table"),
        ({"header": {"X-Key": SECRET}}, "Did you mean 'headers'"),
        ({"body": {"q": "{inptu}"}}, "Did you mean 'input'"),
        ({"body": {"q": "fixed"}}, "never sends the user's message"),
        ({"url": f"ftp://me:{SECRET}@127.0.0.1"}, "must start with http"),
        ({"url": f"http://me:{SECRET}@127.0.0.1:port"}, "must start with http"),
    ],
)
def test_invalid_endpoint_is_rejected_without_leaking_secrets(server, endpoint, expected_message):
    with pytest.raises(InputError, match=expected_message) as exception_info:
        run_agent({"url": server.url, **endpoint}, "Hello")
    assert SECRET not in str(exception_info.value)
    assert not server.requests


def test_environment_variable_is_required_and_masked_in_output(project, server, judge):
    project.configure(f"""
        judge = "openai:test"
        agent = {{ url = "{server.url}", headers = {{ Authorization = "Bearer ${{SHOP_PIN}}" }} }}
    """)
    project.write_golden({"scenario_id": "one", "input": "Hi", "expected_response": "Hello."})
    run = project.run()
    assert (run.status, server.requests, judge.requests) == (4, [], [])
    assert "agent: the environment variable SHOP_PIN is not set" in run.output

    project.write("test_it.py", "def test_it(agenteval): agenteval.chat().say('Hi')")
    server.status = 401
    server.chunks = [json.dumps({"refused": SECRET}).replace("/", "\\/").encode()]
    run = project.run("--showlocals", "--full-trace", env={"SHOP_PIN": SECRET})
    assert (run.status, len(server.requests), judge.requests) == (1, 2, [])
    assert (
        'the agent raised EndpointError: HTTP 401: {"refused": "[credential]"}' in run.junit_failures["one"]
    )
    assert (
        "value+0123"
        not in run.output + json.dumps(run.report) + (project.directory / "junit.xml").read_text()
    )


def test_secret_split_across_events_is_masked_in_reply(server, monkeypatch):
    monkeypatch.setenv("PIN", SECRET)
    monkeypatch.setenv("TENANT", "northwind")
    server.content_type = SSE_CONTENT_TYPE
    server.chunks = [encode_events("northwind uses ", SECRET[:5], SECRET[5:])]
    endpoint = {"url": server.url, "headers": {"Authorization": "Bearer ${PIN}", "X-Tenant": "${TENANT}"}}
    assert run_agent(endpoint, "Hi").turns[0].response == "northwind uses [credential]"


def test_stream_with_split_characters_ends_at_done_event(server):
    body = encode_events("Grüße", " 你好") + b"data: [DONE]\n\n"
    server.content_type = SSE_CONTENT_TYPE
    server.chunks = [bytes([byte]) for byte in body]
    server.ending = "open"
    assert run_agent(server.url, "Hi").turns[0].response == "Grüße 你好"


@pytest.mark.parametrize(
    ("settings", "error", "expected_message"),
    [
        (
            {"ending": "truncated", "content_type": SSE_CONTENT_TYPE, "chunks": [encode_events("Half")]},
            ConnectionError,
            "no complete response",
        ),
        ({"status": 500}, EndpointError, "HTTP 500"),
        ({"status": 307}, EndpointError, "redirects are not followed"),
        ({"content_type": "text/html", "chunks": [b"<h1>Sign in</h1>"]}, EndpointError, "is not JSON"),
        ({"chunks": [b" " * 3000]}, EndpointError, "longer than"),
    ],
)
def test_invalid_response_raises_without_retry(server, monkeypatch, settings, error, expected_message):
    monkeypatch.setattr(http, "MAX_RESPONSE_BYTES", 2000)
    vars(server).update(settings)
    with pytest.raises(error, match=expected_message):
        run_agent(server.url, "Hi")
    assert len(server.requests) == 1


def test_tool_calls_are_parsed_from_strands_stream(server):
    tool_use = {"toolUse": {"toolUseId": "1", "name": "lookup", "input": {"order": "7"}}}
    result = {"toolResult": {"toolUseId": "1", "status": "error", "content": [{"text": "gone"}]}}
    events = [
        {"event": {"messageStart": {"role": "assistant"}}},
        "{'data': 'Sorry.', 'agent': <Agent>}",
        {"message": {"role": "assistant", "content": [tool_use]}},
        {"message": {"role": "user", "content": [result]}},
        {"message": build_assistant_message("Sorry.")},
    ]
    server.content_type = SSE_CONTENT_TYPE
    server.chunks = [encode_events(*events)]
    session = run_agent(server.url, "Hi")
    assert (get_tool_calls(session), session.tool_calls[0].error) == ([("lookup", {"order": "7"})], "gone")
    assert session.turns[0].response == "Sorry."


def parse_turn(body, reply_path=None):
    """Parse `body` to a turn: bytes as an event stream, any other value as a JSON_CONTENT_TYPE document."""
    content_type = SSE_CONTENT_TYPE
    if not isinstance(body, bytes):
        content_type = JSON_CONTENT_TYPE
        body = json.dumps(body).encode()
    return convert_to_turn(parse_response_body(body, content_type, reply_path), "Hi", [])


@pytest.mark.parametrize(
    ("body", "reply_path"),
    [
        ({"response": "Pay 40", "message": "success"}, None),
        ({"result": build_assistant_message("Pay 40")}, None),
        ({"output": {"message": build_assistant_message("Pay 40")}}, None),
        ({"choices": [{"message": {"role": "assistant", "content": "Pay 40"}}]}, None),
        ({"data": [{"text": "Pay 40"}], "message": "ok"}, "data.0.text"),
        (encode_events("Pay", " 40"), None),
        (b": ping\r\n\r\nevent: token\r\ndata: Pay \r\n\r\ndata:40\r\n\r\n", None),
        (
            encode_events(
                *({"choices": [{"delta": d}]} for d in ({"content": "Pay"}, {"content": " 40"}, {}))
            )
            + b"data: [DONE]\n\n",
            None,
        ),
        (
            encode_events(
                {"type": "reasoning-delta", "delta": "Hm"}, {"type": "text-delta", "delta": "Pay 40"}
            ),
            None,
        ),
        (
            encode_events(
                {"type": "TOOL_CALL_ARGS", "delta": "{"}, {"type": "TEXT_MESSAGE_CONTENT", "delta": "Pay 40"}
            ),
            None,
        ),
        (encode_events({"token": "Pay"}, {"token": " 40"}, {"response": "Pay 40"}), None),
        (encode_events({"answer": "Pay"}, {"answer": " 40"}), "answer"),
        (encode_events({"message": build_assistant_message("Pay 40")}), None),
    ],
)
def test_reply_without_tool_calls_leaves_them_unreported(body, reply_path):
    turn = parse_turn(body, reply_path)
    assert (turn.response, has_reported_tool_calls(turn)) == ("Pay 40", False)


@pytest.mark.parametrize(
    "raw_calls",
    [["pay"], [{"name": "pay"}], [{"id": "1", "function": {"name": "pay", "arguments": "{}"}}], []],
)
def test_top_level_tool_calls_are_attached_to_reply(raw_calls):
    turn = parse_turn({"answer": "Paid.", "tool_calls": raw_calls})
    assert (turn.response, has_reported_tool_calls(turn)) == ("Paid.", True)
    assert [call.name for call in turn.tool_calls] == ["pay"] * len(raw_calls)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"error": "boom", "message": "Sorry"}, EndpointError),
        (encode_events("Half", {"error": "boom", "message": "An error occurred"}), EndpointError),
        (b"data: Half\n\nevent: error\ndata: boom\n\n", EndpointError),
        (b": ping\n\n", EndpointError),
        ({"result": {"amount": 40}, "message": "ok"}, CannotScore),
        ({"result": None, "message": "ok"}, CannotScore),
        (encode_events({"answer": "Pay"}, {"answer": " 40"}), CannotScore),
        (encode_events({"progress": 1}), CannotScore),
        (None, CannotScore),
    ],
)
def test_error_or_ambiguous_response_raises(body, error):
    with pytest.raises(error):
        parse_turn(body)


@given(
    st.lists(st.text("data: \n\u2028\x0b\x85\ufeffé")),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_events_round_trip_through_sse_encoding(events, newline):
    encoded_stream = "".join(
        "".join(f"data: {line}{newline}" for line in event.split("\n")) + newline for event in events
    )
    assert [data for _, data in read_events(encoded_stream.encode().splitlines())] == events


KEYS = st.sampled_from(
    ["response", "message", "messages", "role", "content", "type", "delta", "tool_calls", "choices"]
)
LEAVES = st.none() | st.integers() | st.sampled_from(["", "assistant", "text"])


@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
    )
)
def test_arbitrary_json_yields_turn_or_known_error(document):
    for body in (document, encode_events(document, document)):
        try:
            turn = parse_turn(body)
        except CannotScore, InputError, EndpointError:
            continue
        assert turn.input == "Hi"


@pytest.mark.parametrize("chunk", ['{"content": "%s"}', "%s"])
def test_tool_event_is_excluded_from_reply(chunk):
    events = [("token", chunk % "Hi"), ("tool_result", chunk % "shipped"), ("done", "done")]
    body = "".join(f"event: {name}\ndata: {data}\n\n" for name, data in events)
    assert parse_response_body(body.encode(), "text/event-stream") == "Hi"


def test_message_with_unknown_role_is_refused():
    body = {"jsonrpc": "2.0", "result": {"role": "agent", "parts": [{"kind": "text", "text": "Refunded."}]}}
    with pytest.raises(CannotScore, match="has no reply"):
        parse_response_body(json.dumps(body).encode(), "application/json")
