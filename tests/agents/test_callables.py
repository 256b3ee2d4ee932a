"""Agents that are Python callables: their arguments, return values and tools."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.live import get_tool_calls, run_agent
from harness.project import build_messages
from pytest_agenteval import Case, InputError, ToolCall, Turn, tool
from pytest_agenteval.agents.factory import AgentFactory
from pytest_agenteval.agents.tool_call_merging import merge_tool_calls
from pytest_agenteval.agents.tool_discovery import discover_tools
from pytest_agenteval.config import Config
from pytest_agenteval.model.errors import CannotScore

pytestmark = pytest.mark.usefixtures("project")


@tool
def lookup_order(order, detail="brief"):
    if order == "lost":
        raise LookupError("no such order")
    return {"order": order}


async def get_reply_async(message):
    return "Hello."


def stream_reply(message):
    yield from ("Hel", None, "lo.")


async def stream_reply_async(message):
    for chunk in ("Hel", "lo."):
        yield chunk


async def open_reply_stream(message):
    return stream_reply_async(message)


@pytest.mark.parametrize(
    "agent",
    [
        lambda message: "Hello.",
        get_reply_async,
        stream_reply,
        stream_reply_async,
        open_reply_stream,
        lambda message: Turn(response="Hello."),
        lambda message: {"role": "assistant", "content": "Hello."},
        lambda message: SimpleNamespace(type="ai", content="Hello."),
        lambda message: {"result": "Hello."},
    ],
)
def test_reply_without_tool_calls_leaves_tools_unobserved(agent):
    session = run_agent(agent, "Hi")
    assert [(turn.input, turn.response) for turn in session.turns] == [("Hi", "Hello.")]
    assert not session.tools_observed


@pytest.mark.parametrize("empty_reply", [None, "", []])
def test_empty_reply_becomes_empty_response(empty_reply):
    session = run_agent(lambda message: empty_reply, "Hi")
    assert (session.turns[0].response, session.tools_observed) == ("", False)


@pytest.mark.parametrize("reply", [7, object()])
def test_unsupported_reply_type_raises_cannot_score(reply):
    with pytest.raises(CannotScore, match="Return text, the turn's new messages, a Turn"):
        run_agent(lambda message: reply, "Hi")


def test_history_and_session_id_are_passed_when_declared():
    received = []

    def generate_reply(message, history, session_id):
        received.append((session_id, [(item["role"], item["content"]) for item in history]))
        history.clear()
        return message.upper()

    first = run_agent(generate_reply, "a", "b", "c")
    second = run_agent(generate_reply, "d")
    full_history = [("user", "a"), ("assistant", "A"), ("user", "b"), ("assistant", "B")]
    assert received == [
        (first.id, []),
        (first.id, full_history[:2]),
        (first.id, full_history),
        (second.id, []),
    ]
    assert first.id != second.id


@pytest.mark.parametrize("wrap", [list, lambda messages: {"messages": messages}])
def test_history_shared_between_cases_is_split_into_turns(wrap):
    shared_history = []

    def generate_reply(message):
        shared_history.extend(
            build_messages(
                message, f"reply {len(shared_history)}", calls=[("lookup_order", {"n": len(shared_history)})]
            )
        )
        return wrap(shared_history)

    sessions = [run_agent(generate_reply, "same", "same"), run_agent(generate_reply, "same", "same")]
    assert [get_tool_calls(session) for session in sessions] == [
        [("lookup_order", {"n": 0}), ("lookup_order", {"n": 4})],
        [("lookup_order", {"n": 8}), ("lookup_order", {"n": 12})],
    ]
    assert len(shared_history) == 16


def test_copied_history_with_repeated_input_raises_cannot_score():
    with pytest.raises(CannotScore, match="some may belong to another trial"):
        run_agent(
            lambda message: [
                *build_messages(message, "Paid.", calls=["pay"]),
                *build_messages(message, "No."),
            ],
            "Pay me.",
        )


def test_agent_mutations_do_not_affect_case_or_previous_session():
    class Agent:
        def __init__(self):
            self.state = {"paid": []}

        def __call__(self, payload):
            self.state["paid"].append(payload.pop("amount"))
            return Turn(response="ok", tool_calls=[ToolCall(name="pay", arguments=self.state)])

        def finish(self, session):
            raise AssertionError("`finish` must be called only on an adapter")

    agent = Agent()
    case = Case(scenario_id="pay", input={"amount": 5})
    first = case.run(agent)
    second = case.run(agent)
    assert (first.state, get_tool_calls(first)) == ({"paid": [5]}, [("pay", {"paid": [5]})])
    assert (second.turns[0].input, case.input) == ('{"amount": 5}', {"amount": 5})


@pytest.mark.parametrize(
    "invalid_agent", [lambda: str, dict, lambda a, b: "", lambda history: "", "text", {"uri": "x"}]
)
def test_agent_that_cannot_accept_message_is_rejected(invalid_agent):
    with pytest.raises(InputError, match=r"is not an agent|needs `url` or `arn`"):
        run_agent(invalid_agent, "Hi")


@pytest.mark.parametrize("name", ["os:sep", "html:escape"])
def test_factory_with_invalid_signature_is_rejected(name):
    with pytest.raises(InputError, match="no required parameter other than `case`"):
        AgentFactory.from_config(None, Config(agent_factory=name))


class TestTools:
    def test_calls_record_passed_arguments_results_and_errors(self):
        class Shop:
            @tool(name="pay")
            async def refund(self, items):
                items.append("changed")

        async def generate_reply(message):
            lookup_order("7")
            await Shop().refund(["book"])
            with contextlib.suppress(LookupError):
                await asyncio.to_thread(lookup_order, "lost", detail="full")

        assert [
            (call.name, call.arguments, call.result, call.error)
            for call in run_agent(generate_reply, "Hi").tool_calls
        ] == [
            ("lookup_order", {"order": "7"}, {"order": "7"}, None),
            ("pay", {"items": ["book"]}, None, None),
            ("lookup_order", {"order": "lost", "detail": "full"}, None, "LookupError: no such order"),
        ]

    def test_cyclic_argument_is_recorded_as_type_name(self):
        cyclic_list = []
        cyclic_list.append(cyclic_list)
        assert get_tool_calls(run_agent(lambda message: lookup_order("7", cyclic_list) and "ok", "Hi")) == [
            ("lookup_order", {"order": "7", "detail": "list"})
        ]

    def test_reachable_but_uncalled_tool_sets_tools_observed(self):
        session = run_agent(lambda message: lookup_order("7") if message == "lookup_order" else "No.", "Hi")
        assert (session.tools_observed, get_tool_calls(session)) == (True, [])

    def test_tool_discovery_ignores_pytest_objects(self, request):
        logger = logging.getLogger()
        assert not discover_tools(lambda message: (request, logger)).decorated_names

    @pytest.mark.parametrize("started_by", ["the factory", "the first turn", "the test"])
    def test_calls_from_long_lived_thread_are_recorded(self, wrap_factory, started_by):
        jobs = queue.SimpleQueue()
        results = queue.SimpleQueue()

        def process_jobs():
            while order := jobs.get():
                results.put(lookup_order(order))

        def start_worker_if(phase):
            if phase == started_by:
                threading.Thread(target=contextvars.copy_context().run, args=[process_jobs]).start()

        def generate_reply(message):
            start_worker_if({"1": "the first turn"}.get(message))
            jobs.put(message)
            return str(results.get())

        def create_agent():
            lookup_order("seed")
            start_worker_if("the factory")
            return generate_reply

        start_worker_if("the test")
        try:
            session = run_agent(wrap_factory(create_agent), "1", "2")
        finally:
            jobs.put(None)
        assert [[call.arguments["order"] for call in turn.tool_calls] for turn in session.turns] == [
            ["1"],
            ["2"],
        ]

    @pytest.mark.parametrize("copies_context", [True, False])
    def test_call_from_thread_is_attributed_only_with_copied_context(self, copies_context):
        barrier = threading.Barrier(2)

        def run_one_case(order):
            def generate_reply(message):
                run = contextvars.copy_context().run if copies_context else lambda call, *args: call(*args)
                thread = threading.Thread(target=run, args=[lookup_order, message])
                barrier.wait(30)
                thread.start()
                thread.join()
                barrier.wait(30)

            return run_agent(generate_reply, order)

        with ThreadPoolExecutor() as pool:
            sessions = {order: pool.submit(run_one_case, order) for order in "12"}
        for order, session in sessions.items():
            if copies_context:
                assert get_tool_calls(session.result()) == [("lookup_order", {"order": order})]
            else:
                assert "cannot be attributed to a case" in str(session.exception())


TOOL_CALL_LISTS = st.lists(
    st.builds(ToolCall, name=st.sampled_from("ab"), arguments=st.sampled_from([{}, {"n": 1}])), max_size=6
)


@given(TOOL_CALL_LISTS, TOOL_CALL_LISTS)
def test_merge_tool_calls_neither_drops_nor_duplicates_calls(reported, captured):
    merged = merge_tool_calls(reported, captured)
    for name in "ab":
        counts = [sum(call.name == name for call in call_list) for call_list in (reported, captured, merged)]
        assert counts[2] == max(counts[:2])
    assert all(merged.count(call) >= reported.count(call) for call in reported)
    assert merge_tool_calls(reported, reported[::-1]) == reported


def test_tool_decorator_preserves_generators_and_static_methods():
    class Shop:
        @tool
        @staticmethod
        def iter_pages(count):
            yield from range(count)

    @tool
    async def track_order(order):
        yield "looking"
        raise KeyError(order)

    async def generate_reply(message):
        next(Shop().iter_pages(3))
        try:
            return "".join([chunk async for chunk in track_order(message)])
        except KeyError:
            return "Not found."

    assert inspect.isasyncgenfunction(track_order)
    calls = Case(scenario_id="streams", input="7").run(generate_reply).tool_calls
    assert [(call.name, call.result, call.error) for call in calls] == [
        ("iter_pages", [0], None),
        ("track_order", ["looking"], "KeyError: '7'"),
    ]
