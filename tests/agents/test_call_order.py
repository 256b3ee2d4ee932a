"""`after` and `not_after` see the real order of requests and results, from every source."""

import asyncio

import pytest

from harness.catalog import get_single_result
from harness.frameworks import MODELS, build_agent, invoke_agent, shop
from harness.live import run_agent
from harness.traffic import build_chat_attributes, build_message, build_span
from pytest_agenteval import Session, ToolCall, Turn, evaluate, load_sessions, tool

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def has_arrived(session, result_tool="verify", requested_tool="refund"):
    """Return whether `result_tool` had returned when `requested_tool` was requested, even in a saved copy."""
    assert {result_tool, requested_tool} <= {call.name for call in session.all_tool_calls}
    saved_session = Session.model_validate_json(session.model_dump_json())
    rules = [{"call": requested_tool, "after": result_tool}]
    result = get_single_result(evaluate(saved_session, "Check.Rules", rules=rules))
    assert result.outcome in ("passed", "failed"), result
    return result.outcome == "passed"


def verify(order: str) -> str:
    """Verify the customer."""
    return "verified"


def refund(order: str) -> str:
    """Refund the order."""
    return "refunded"


@pytest.fixture(autouse=True)
def _script_models(monkeypatch):
    """Make each model request the batches in the user message, such as "verify+refund delegate"."""

    def choose_next_batch(user_inputs, results):
        message = user_inputs[-1]
        batch = next(pending_batches.setdefault(message, iter(message.split())), None)
        return [(name, {"order": "1042"}) for name in batch.split("+")] if batch else "Done."

    pending_batches = {}
    monkeypatch.setattr(shop, "decide", choose_next_batch)


@pytest.mark.parametrize("framework", MODELS)
@pytest.mark.parametrize(
    ("decorate", "is_wrapped"),
    [(tool, False), (lambda function: function, False), (tool, True)],
    ids=["decorated", "plain", "inside_function"],
)
def test_parallel_batch_does_not_satisfy_after(framework, decorate, is_wrapped):
    agent = build_agent(framework, decorate(verify), decorate(refund))

    async def generate_reply(message):
        return await invoke_agent(build_agent(framework, decorate(verify), decorate(refund)), message)

    sequential_session = run_agent(generate_reply if is_wrapped else agent, "verify refund")
    assert has_arrived(sequential_session)
    assert "timing" not in sequential_session.model_dump_json()
    assert not has_arrived(run_agent(generate_reply if is_wrapped else agent, "verify+refund"))


@pytest.mark.parametrize("framework", MODELS)
@pytest.mark.parametrize("decorate", [tool, lambda function: function], ids=["decorated", "plain"])
def test_subagent_call_is_ordered_among_parent_calls(framework, decorate):
    subagent_messages = (f"refund{' ' * count}" for count in range(3))

    async def delegate(order: str) -> str:
        """Run the sub-agent."""
        return await invoke_agent(build_agent(framework, decorate(refund)), next(subagent_messages))

    agent = build_agent(framework, verify, delegate)
    assert has_arrived(run_agent(agent, "verify delegate"))
    assert not has_arrived(run_agent(agent, "verify+delegate"))
    session = run_agent(agent, "delegate verify")
    assert not has_arrived(session)
    assert has_arrived(session, "refund", "verify")


@pytest.mark.parametrize("is_reported", [False, True])
def test_overlapping_decorated_calls_do_not_satisfy_after(is_reported):
    @tool(name="verify")
    async def verify_slowly():
        await asyncio.sleep(0)

    async def generate_reply(message):
        task = asyncio.create_task(verify_slowly())
        await (task if message == "wait" else asyncio.sleep(0))
        tool(refund)("1042")
        await task
        calls = [ToolCall(name="verify"), ToolCall(name="refund", arguments={"order": "1042"})]
        return Turn(response="Done.", tool_calls=calls) if is_reported else "Done."

    assert has_arrived(run_agent(generate_reply, "wait"))
    assert not has_arrived(run_agent(generate_reply, "overlap"))


def build_request(*names):
    return {"role": "assistant", "tool_calls": [{"id": name, "function": {"name": name}} for name in names]}


def build_result(name):
    return {"role": "tool", "tool_call_id": name, "content": "ok"}


def test_one_assistant_message_is_one_batch():
    question = {"role": "user", "content": "Hi"}
    sequence = [build_request("verify"), build_result("verify"), build_request("refund")]
    assert has_arrived(Session.from_messages([question, *sequence]))
    batch = [build_request("verify", "refund"), build_result("verify"), build_result("refund")]
    session = Session.from_messages([question, *batch])
    assert not has_arrived(session)
    result = get_single_result(
        evaluate(session, "Check.Rules", rules=[{"call": "refund", "after": "verify"}])
    )
    assert "requested before the result of verify had arrived" in result.reason


@pytest.mark.parametrize(
    ("verify_times", "refund_times", "is_one_batch", "expected"),
    [
        ((1, 2), (2, 3), False, True),
        ((1, 1), (1.001, 1.001), False, True),
        ((1, 3), (2, 4), False, False),
        ((1, 2), (2, 3), True, False),
        ((1, 1), (1, 1), True, False),
    ],
)
def test_spans_are_ordered_by_time_and_batch(project, verify_times, refund_times, is_one_batch, expected):
    names = ["verify", "refund"]
    requests = [{"type": "tool_call", "id": name, "name": name, "arguments": {}} for name in names]
    output = build_message("assistant", "Wait.", *(requests if is_one_batch else []))
    spans = [
        build_span("trace", "agent", {"gen_ai.operation.name": "invoke_agent"}, at=(0, 5)),
        build_span(
            "trace", "chat", build_chat_attributes([build_message("user", "Hi")], output), parent="agent"
        ),
    ]
    reply = build_chat_attributes([build_message("user", "Hi")], build_message("assistant", "Done."))
    spans.append(build_span("trace", "reply", reply, parent="agent", at=(4, 5)))
    for name, times in zip(names, [verify_times, refund_times], strict=True):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": "{}",
            "gen_ai.tool.call.result": "ok",
        }
        spans.append(build_span("trace", name, attributes, parent="agent", at=times))
    (session,) = load_sessions(project.write("spans.json", spans))
    assert has_arrived(session) == expected
