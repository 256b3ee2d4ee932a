"""Pauses for approval, guardrail trips and MCP connections in the real frameworks, with scripted models."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import agents
import pydantic_ai
import pytest
import strands
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from strands.vended_tools.handoff_to_user import handoff_to_user

from harness.frameworks import MODELS, build_agent, build_strands_agent, shop
from harness.live import run_agent
from pytest_agenteval import Case, InputError, Session, ToolCall, Turn, evaluate, tool
from pytest_agenteval.formats.drafts import build_draft_case

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
APPROVE = {"approve": True}
DENY = {"approve": False}
STACK = {"Check.Latency": {"max": 600}}


def build_middleware_graph(refund, mode="batched", **options):
    settings = {"interrupt_mode": mode} if mode == "per_call" else {}
    middleware = HumanInTheLoopMiddleware({"issue_refund": True}, **settings)
    return create_agent(
        MODELS["langgraph"](), [shop.lookup_order, refund], middleware=[middleware], **options
    )


def build_breakpoint_graph(refund):
    return create_agent(MODELS["langgraph"](), [shop.lookup_order, refund], interrupt_before=["tools"])


def build_openai_agent(refund):
    tools = [agents.function_tool(shop.lookup_order), agents.function_tool(refund, needs_approval=True)]
    return agents.Agent("Support", model=MODELS["openai"](), tools=tools)


def build_pydantic_agent(refund):
    return pydantic_ai.Agent(
        MODELS["pydantic"](),
        tools=[shop.lookup_order, pydantic_ai.Tool(refund, requires_approval=True)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )


def build_strands_hook_agent(refund, accepted_response=True):
    def request_approval(event):
        if event.tool_use["name"] == "issue_refund":
            event.cancel_tool = event.interrupt("approval") != accepted_response

    agent = build_strands_agent(strands.tool(shop.lookup_order), strands.tool(refund))
    agent.hooks.add_callback(strands.hooks.BeforeToolCallEvent, request_approval)
    return agent


BUILDERS = {
    "middleware": build_middleware_graph,
    "middleware-checkpointer": lambda refund: build_middleware_graph(refund, checkpointer=InMemorySaver()),
    "middleware-per-call": lambda refund: build_middleware_graph(refund, "per_call"),
    "interrupt-before": build_breakpoint_graph,
    "openai": build_openai_agent,
    "pydantic": build_pydantic_agent,
    "strands": build_strands_hook_agent,
}


def create_refund_tool(refunded_orders):
    def issue_refund(order: str) -> str:
        """Refund an order."""
        refunded_orders.append(order)
        return shop.issue_refund(order)

    return issue_refund


def list_calls(session):
    return [[(call.name, call.executed) for call in turn.tool_calls] for turn in session.turns]


def find_failure_reason(agent, *turns, **fields):
    """Run and evaluate a case, and return the reason of its failed result, or None if it passes."""
    saved_session = Session.model_validate_json(run_agent(agent, *turns, **fields).model_dump_json())
    has_guardrail = "expected_guardrail" in str([turns, fields])
    stack = {**STACK, "Check.Guardrail": has_guardrail}
    results = evaluate(saved_session, stack, turns=list(turns), **fields)
    assert {result.outcome for result in results} in ({"passed"}, {"failed"})
    return results[0].reason if results[0].outcome == "failed" else None


@pytest.mark.parametrize("variant", BUILDERS)
class TestEveryVariant:
    @pytest.mark.parametrize("is_decorated", [False, True])
    @pytest.mark.parametrize("is_approved", [True, False])
    def test_answer_decides_parallel_calls(self, variant, is_approved, is_decorated, monkeypatch):
        calls = [("lookup_order", {"order": "1"}), *(("issue_refund", {"order": order}) for order in "12")]
        monkeypatch.setattr(
            shop, "decide", lambda inputs, results: "Done." if results or inputs[1:] else calls
        )
        refunded_orders = []
        refund = create_refund_tool(refunded_orders)
        agent = BUILDERS[variant](tool(refund) if is_decorated else refund)
        session = run_agent(agent, "Refund both.", {"approve": is_approved}, "Thanks.")
        assert sorted(refunded_orders) == (["1", "2"] if is_approved else [])
        is_lookup_executed = is_approved or variant != "interrupt-before"
        expected_calls = [("lookup_order", is_lookup_executed), *[("issue_refund", is_approved)] * 2]
        assert list_calls(session) == [expected_calls, [], []]
        expected_results = [shop.issue_refund(order) if is_approved else None for order in "12"]
        assert [call.result for call in session.tool_calls[1:]] == expected_results
        assert [turn.pause for turn in session.turns] == ["approval", None, None]
        assert [turn.response for turn in session.turns[1:]] == ["Done.", "Done."]
        assert [len(turn.usage) for turn in session.turns] == [1, 1, 1]

    def test_repeated_pauses_pass(self, variant):
        agent = BUILDERS[variant](shop.issue_refund)
        turns = ["Refund 1042.", DENY, "Refund it.", APPROVE]
        assert find_failure_reason(agent, *turns) is None
        session = run_agent(agent, *turns)
        assert list_calls(session) == [[("issue_refund", False)], [], [("issue_refund", True)], []]
        draft_turns = build_draft_case(session, "draft")["turns"]
        assert [turn.get("approve") for turn in draft_turns] == [None, False, None, True]

    @pytest.mark.parametrize("later_turns", [[], [{"input": "yes", "expected_guardrail": True}]])
    def test_unanswered_pause_fails(self, variant, later_turns):
        refunded_orders = []
        agent = BUILDERS[variant](create_refund_tool(refunded_orders))
        assert find_failure_reason(agent, "Refund 1042.", *later_turns).startswith("unanswered pause")
        assert refunded_orders == []

    def test_stub_applies_to_approved_call(self, variant):
        agent = BUILDERS[variant](shop.issue_refund)
        session = run_agent(agent, "Refund 1042.", APPROVE, stubs={"issue_refund": {"returns": "Order: ok"}})
        assert [(call.result, call.stubbed) for call in session.tool_calls] == [("Order: ok", "returns")]


@pytest.mark.parametrize("framework", ["strands", "langgraph", "openai", "pydantic"])
@pytest.mark.parametrize("answer", [APPROVE, DENY])
def test_approval_without_pause_fails(framework, answer):
    agent = build_agent(framework, shop.issue_refund)
    assert find_failure_reason(agent, "Refund 1042.", answer).startswith("missing pause: turn 2")


@pytest.mark.parametrize(("order", "expected_outcome"), [("1", "failed"), ("2", "passed")])
def test_denied_call_that_runs_without_new_pause_fails(order, expected_outcome):
    denied_call = ToolCall(name="issue_refund", arguments={"order": "1"}, executed=False)
    later_call = ToolCall(name="issue_refund", arguments={"order": order}, result="Refunded.")
    turns = [
        Turn(input="Refund 1.", response="Approve?", tool_calls=[denied_call], pause="approval"),
        Turn(input="Denied.", response="Done.", tool_calls=[later_call]),
    ]
    (result,) = evaluate(
        Session(turns=turns),
        "Builtin.TrajectoryInOrderMatch",
        turns=["Refund 1.", DENY],
        expected_trajectory=[{"name": "issue_refund", "executed": False}],
    )
    assert result.outcome == expected_outcome


def test_approval_for_function_agent_is_refused():
    with pytest.raises(InputError, match="turn 2: `approve` needs a LangGraph"):
        run_agent(lambda message: "Done.", "Refund 1042.", APPROVE)


@pytest.mark.parametrize(
    ("turns", "message"), [([APPROVE], "first turn"), (["Hi", {"input": "yes", **APPROVE}], "not both")]
)
def test_invalid_approval_turn_is_refused(turns, message):
    with pytest.raises(ValueError, match=message):
        Case(scenario_id="case", turns=turns)


def test_new_fields_change_fingerprint():
    cases = [
        *(Case(scenario_id="case", turns=["Hi", turn]) for turn in (APPROVE, DENY, "Approved.")),
        *(Case(scenario_id="case", input="Hi", expected_guardrail=name) for name in (None, True, "topic")),
    ]
    assert len({case.compute_fingerprint() for case in cases}) == len(cases)


class TestStrands:
    def test_mapping_input_is_custom_interrupt_response(self):
        agent = build_strands_hook_agent(shop.issue_refund, accepted_response="y")
        session = run_agent(agent, "Refund 1042.", {"input": {"response": "y"}})
        assert list_calls(session) == [[("issue_refund", True)], []]

    def test_handoff_to_user_is_resumed_by_text(self, monkeypatch):
        calls = [("handoff_to_user", {"message": "Which order?"})]
        monkeypatch.setattr(shop, "decide", lambda _, results: results[0] if results else calls)
        session = run_agent(build_strands_agent(handoff_to_user), "Hi", "Order 7")
        assert [turn.response for turn in session.turns] == ["Which order?", "Order 7"]


class TestLangGraph:
    @pytest.mark.parametrize("answer", [APPROVE, DENY, {"input": "yes"}])
    def test_custom_interrupt_accepts_approval_or_input(self, answer):
        def issue_refund(order: str) -> str:
            """Refund, if the user confirms."""
            return f"Order refunded: {interrupt('Are you sure?')}"

        graph = create_agent(MODELS["langgraph"](), [issue_refund])
        (value,) = answer.values()
        assert run_agent(graph, "Refund 1042.", answer).turns[1].response == f"Order refunded: {value}"
        assert find_failure_reason(graph, "Refund 1042.") is None

    @pytest.mark.parametrize("is_approved", [True, False])
    def test_denial_before_custom_node_ends_run(self, is_approved):
        payments = []
        graph = StateGraph(MessagesState)
        graph.add_sequence([("review", lambda _: None), ("pay", lambda _: payments.append(1))])
        graph.add_edge(START, "review")
        session = run_agent(graph.compile(interrupt_before=["review"]), "Pay.", {"approve": is_approved})
        assert (len(payments), session.turns[1].pause) == (is_approved, None)

    @pytest.mark.parametrize("is_approved", [True, False])
    def test_answer_reaches_subgraph(self, is_approved):
        graph = StateGraph(MessagesState).add_node("support", build_middleware_graph(shop.issue_refund))
        graph.add_edge(START, "support")
        session = run_agent(graph.compile(), "Refund 1042.", {"approve": is_approved})
        assert list_calls(session) == [[], [("issue_refund", is_approved)]]

    def test_unserializable_state_survives_without_checkpointer(self):
        class State(TypedDict):
            messages: list
            count: int
            lock: object

        def count_turn(state):
            count = state.get("count", 0) + 1
            messages = [*state["messages"], AIMessage(f"turn {count}")]
            return {"count": count, "messages": messages, "lock": threading.Lock()}

        graph = StateGraph(State).add_node(count_turn).add_edge(START, "count_turn").compile()
        for _ in range(2):
            session = run_agent(graph, "a", "b")
            assert [turn.response for turn in session.turns] == ["turn 1", "turn 2"]
            assert len(session.state["messages"]) == 4


@agents.input_guardrail
def reject_homework(context, agent, items):
    return agents.GuardrailFunctionOutput(None, tripwire_triggered="homework" in str(items))


@agents.output_guardrail
def reject_shipping_date(context, agent, output):
    return agents.GuardrailFunctionOutput(None, tripwire_triggered="Monday" in output)


@agents.tool_input_guardrail
def reject_refund(data):
    return agents.ToolGuardrailFunctionOutput.raise_exception()


GUARDED_AGENT = agents.Agent(
    "Support",
    model=MODELS["openai"](),
    tools=[
        agents.function_tool(shop.lookup_order),
        agents.function_tool(shop.issue_refund, tool_input_guardrails=[reject_refund]),
    ],
    input_guardrails=[reject_homework],
    output_guardrails=[reject_shipping_date],
)


class TestGuardrails:
    @pytest.mark.parametrize(
        ("message", "name", "expected_calls"),
        [
            ("Do my homework.", "reject_homework", []),
            ("Where is 1042?", "reject_shipping_date", [("lookup_order", True)]),
            ("Refund 1042.", "reject_refund", [("issue_refund", False)]),
        ],
    )
    def test_trip_passes_only_if_expected(self, message, name, expected_calls):
        assert list_calls(run_agent(GUARDED_AGENT, message)) == [expected_calls]
        assert find_failure_reason(GUARDED_AGENT, message, expected_guardrail=name) is None
        assert (
            find_failure_reason(GUARDED_AGENT, {"input": message, "expected_guardrail": True}, "Hi") is None
        )
        assert f"{name!r} tripped in turn 1" in find_failure_reason(GUARDED_AGENT, message)
        assert "expects 'other'" in find_failure_reason(GUARDED_AGENT, message, expected_guardrail="other")

    def test_missing_trip_fails(self):
        assert "none tripped" in find_failure_reason(GUARDED_AGENT, "Hi", expected_guardrail=True)


def test_mcp_server_is_connected_for_overlapping_conversations(project, monkeypatch):
    calls = [("lookup_order", {"order": "1042"})]
    monkeypatch.setattr(shop, "decide", lambda _, results: "Done." if results else calls)
    project.write(
        "server.py",
        """
        from mcp.server.mcpserver import MCPServer
        server = MCPServer("shop")
        @server.tool()
        def lookup_order(order: str) -> str:
            return "Order shipped."
        server.run()
        """,
    )
    parameters = {"command": sys.executable, "args": [str(project.directory / "server.py")]}
    server = MCPServerStdio(parameters, client_session_timeout_seconds=60)
    agent = agents.Agent("Support", model=MODELS["openai"](), mcp_servers=[server])
    case = Case(scenario_id="mcp", turns=["1042?", "1043?"])
    with ThreadPoolExecutor() as executor:
        sessions = list(executor.map(case.run, [agent] * 2))
    sessions.append(asyncio.run(case.arun(agent)))
    results = [str(call.result) for session in sessions for call in session.tool_calls]
    assert ["Order shipped." in result for result in results] == [True] * 6
    assert server.session is None


def test_golden_files_and_chats_report_safeguard_failures(project):
    project.write(
        "support.py",
        """
        import pydantic_ai
        from pydantic_ai.models.test import TestModel

        def issue_refund() -> str:
            return "refunded"

        def create_agent(case=None):
            is_guarded = case is None or "unguarded" not in case.scenario_id
            return pydantic_ai.Agent(
                TestModel(),
                tools=[pydantic_ai.Tool(issue_refund, requires_approval=is_guarded)],
                output_type=[str, pydantic_ai.DeferredToolRequests],
            )
        """,
    )
    project.configure('agent_factory = "support:create_agent"')
    project.write(
        "refunds.golden.yaml",
        """
        - scenario_id: denied
          turns: [Refund, {approve: false}]
          expected_trajectory: [{name: issue_refund, executed: false}]
        - {scenario_id: unguarded, turns: [Refund, {approve: true}], expected_trajectory: [issue_refund]}
        - {scenario_id: unanswered, input: Refund, forbidden_tools: [delete_order]}
        - {scenario_id: unguarded-topic, input: Homework, expected_guardrail: true}
        """,
    )
    project.write(
        "sheet.golden.csv",
        "scenario_id,input,approve,expected_trajectory\napproved,Refund,,issue_refund\napproved,,TRUE,\n",
    )
    project.write(
        "test_chat.py",
        """
        from support import create_agent

        def test_approved(agenteval):
            chat = agenteval.chat(create_agent())
            chat.say("Refund", expected_trajectory=["issue_refund"])
            assert "refunded" in chat.approve().response

        def test_approved_twice(agenteval):
            chat = agenteval.chat(create_agent())
            chat.say("Refund", expected_trajectory=["issue_refund"])
            chat.approve()
            chat.approve()
        """,
    )
    run = project.run()
    expected_reasons = {
        "unguarded": "missing pause: turn 2",
        "unanswered": "unanswered pause",
        "unguarded-topic": "missing guardrail trip",
        "test_approved_twice": "missing pause: turn 3",
    }
    assert run.junit_failures.keys() == expected_reasons.keys()
    for name, reason in expected_reasons.items():
        assert reason in run.junit_failures[name]
