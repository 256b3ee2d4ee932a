"""The real frameworks, with scripted models."""

import asyncio
import operator
import subprocess
import sys
import threading
from typing import Annotated, TypedDict

import agents
import pydantic_ai
import pytest
import strands
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import BeforeToolCallEvent
from strands.session import FileSessionManager
from strands.tools import ToolProvider

from harness.frameworks import MODELS, build_agent, build_strands_agent, shop
from harness.live import get_tool_calls, run_agent
from pytest_agenteval import InputError, Session, tool
from pytest_agenteval.agents.frameworks import find_adapter_factory, with_options

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
LOOKUP = ("lookup_order", {"order": "1042"})
REFUND = ("issue_refund", {"order": "1042"})


@pytest.fixture
def set_model_calls(monkeypatch):
    """A function that makes the model request `tool_calls`, and then respond "Done."."""
    return lambda *tool_calls: monkeypatch.setattr(
        shop, "decide", lambda _, results: "Done." if results else list(tool_calls)
    )


@pytest.mark.parametrize("framework", MODELS)
class TestEveryFramework:
    def test_session_has_usage_system_prompt_and_tool_specs(self, framework):
        session = run_agent(
            build_agent(framework, shop.lookup_order, shop.issue_refund), "Where is 1042?", "Thanks."
        )
        assert [
            [(usage.input_tokens, usage.output_tokens) for usage in turn.usage] for turn in session.turns
        ] == [
            [(20, 5), (20, 5)],
            [(20, 5)],
        ]
        assert session.system_prompt == "Be brief."
        assert [
            (spec.name, spec.description, list(spec.parameters["properties"])) for spec in session.tools
        ] == [
            ("lookup_order", "Say where an order is.", ["order"]),
            ("issue_refund", "Pay an order's price back.", ["order"]),
        ]

    def test_history_is_isolated_per_conversation(self, framework):
        agent = build_agent(framework, shop.lookup_order, shop.issue_refund)
        assert get_tool_calls(run_agent(agent, "Where is 1042?", "Refund it.")) == [LOOKUP, REFUND]
        second = run_agent(agent, "Refund it.")
        assert (get_tool_calls(second), second.tools_observed) == ([], True)

    def test_decorated_tool_call_is_recorded_once(self, framework):
        session = run_agent(build_agent(framework, tool(shop.lookup_order)), "Where are 1042 and 1042?")
        assert get_tool_calls(session) == [LOOKUP, LOOKUP]

    def test_model_exception_propagates_unchanged(self, framework, monkeypatch):
        monkeypatch.setattr(shop, "decide", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_agent(build_agent(framework), "Hello")


def test_user_package_named_agents_imports_no_framework(project):
    project.write("agents/__init__.py", "")
    project.write("agents/run.py", "class Agent:\n    def __call__(self, message): return 'mine'")
    code = """if True:
        import sys, agents.run
        from pytest_agenteval import Case
        print(Case(scenario_id="c", input="hi").run(agents.run.Agent()).turns[0].response)
        print({"strands", "langgraph", "langchain_core", "pydantic_ai", "opentelemetry"} & {*sys.modules})
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "mine\nset()\n"


def test_with_options_rejects_function():
    with pytest.raises(InputError, match=r"use functools\.partial"):
        with_options(str, deps=1)


class SingleCallHook:
    """A stateful hook that cancels every tool call after the first."""

    def __init__(self):
        self.tool_names = []
        self.lock = threading.Lock()

    def register_hooks(self, registry):
        registry.add_callback(BeforeToolCallEvent, self.count_call)

    def count_call(self, event):
        with self.lock:
            self.tool_names.append(event.tool_use["name"])
            event.cancel_tool = len(self.tool_names) > 1 and "one is enough"


class TestStrands:
    def test_each_copy_has_original_hooks_messages_and_state(self):
        @strands.tool(context=True)
        def issue_refund(order: str, tool_context) -> str:
            state = tool_context.agent.state
            state.set("refunds", [*state.get("refunds"), order])
            return "Order refunded."

        initial_messages = [
            {"role": role, "content": [{"text": "About 1042."}]} for role in ("user", "assistant")
        ]
        agent = build_strands_agent(
            issue_refund, hooks=[SingleCallHook()], state={"refunds": []}, messages=initial_messages
        )
        for _ in range(2):
            session = run_agent(agent, "Refund it.", "Refund it again.")
            assert [call.error for call in session.tool_calls] == [None, "one is enough"]
            assert session.state.get("refunds") == ["1042"]
        assert (len(agent.messages), agent.state.get("refunds")) == (2, [])

    def test_calls_are_recorded_when_sliding_window_trims_them(self):
        manager = SlidingWindowConversationManager(window_size=2)
        agent = build_strands_agent(strands.tool(shop.lookup_order), conversation_manager=manager)
        assert get_tool_calls(run_agent(agent, "1042?", "Hello", "1042?")) == [LOOKUP, LOOKUP]

    def test_agent_used_as_tool_is_copied(self, monkeypatch):
        def choose_model_step(user_inputs, results):
            if results:
                return results[0]
            if user_inputs[-1] == "go":
                return [("inner", {"input": "x"})]
            return f"{len(user_inputs)} so far"

        monkeypatch.setattr(shop, "decide", choose_model_step)
        agent = build_strands_agent(build_strands_agent(name="inner").as_tool(preserve_context=True))
        for _ in range(2):
            assert [turn.response.strip() for turn in run_agent(agent, "go", "go").turns] == [
                "1 so far",
                "2 so far",
            ]

    def test_copy_cleanup_leaves_original_tool_provider_open(self):
        class Provider(ToolProvider):
            closed = False

            async def load_tools(self, **_):
                return [strands.tool(shop.lookup_order)]

            def add_consumer(self, *_):
                pass

            def remove_consumer(self, *_):
                Provider.closed = True

        agent = build_strands_agent(Provider())
        find_adapter_factory(agent)().agent.cleanup()
        assert not Provider.closed
        assert get_tool_calls(run_agent(agent, "1042?")) == [LOOKUP]

    def test_session_manager_requires_factory(self, tmp_path, wrap_factory):
        agent = build_strands_agent(session_manager=FileSessionManager("one", str(tmp_path)))
        with pytest.raises(InputError, match="Build it in an `agent_factory`"):
            run_agent(agent, "Hello")
        assert run_agent(wrap_factory(lambda: agent), "Hello").turns[0].response == "Happy to help."
        with pytest.raises(InputError, match="the same Strands agent twice"):
            run_agent(wrap_factory(lambda: agent), "Hello")

    def test_structured_output_is_response_not_tool_call(self, set_model_calls):
        set_model_calls(("Status", {"late": True}))
        session = run_agent(build_strands_agent(structured_output_model=Status), "Is it late?")
        assert (session.turns[0].response, get_tool_calls(session)) == ('{"late":true}', [])


class Status(BaseModel):
    late: bool


def build_graph(*nodes, state=MessagesState, **settings):
    return StateGraph(state).add_sequence(nodes).add_edge("__start__", nodes[0].__name__).compile(**settings)


class TestLangGraph:
    def test_user_checkpointer_and_store_are_not_modified(self):
        class State(MessagesState):
            turns: Annotated[int, operator.add]

        def count_turn(state, store):
            store.put(("inputs",), state["messages"][-1].text, {})
            return {
                "turns": 1,
                "messages": [AIMessage(" ".join(item.key for item in store.search(("inputs",))))],
            }

        saver = InMemorySaver()
        store = InMemoryStore()
        store.put(("inputs",), "seed", {})
        graph = build_graph(count_turn, state=State, checkpointer=saver, store=store)
        for first_input in "ab":
            session = run_agent(graph, first_input, "z")
            assert [turn.response for turn in session.turns] == [
                f"seed {first_input}",
                f"seed {first_input} z",
            ]
            assert session.state["turns"] == 2
        assert (list(saver.list(None)), len(store.search(("inputs",)))) == ([], 1)

    def test_graph_without_tools_leaves_tools_unobserved(self):
        def generate_reply(state):
            return {"messages": [AIMessage(shop.issue_refund("1042"))]}

        assert not run_agent(build_graph(generate_reply), "Hello").tools_observed

    def test_calls_without_messages_are_recorded(self):
        inner = build_agent("langgraph", shop.lookup_order)

        def invoke_subgraph(state):
            langchain_tool(shop.issue_refund).invoke({"order": "1042"})
            return {"messages": inner.invoke(state)["messages"][-1:]}

        session = run_agent(build_graph(invoke_subgraph), "1042?")
        assert (get_tool_calls(session), len(session.turns[0].usage)) == ([REFUND, LOOKUP], 2)

    def test_reply_removed_by_later_node_is_excluded(self):
        def generate_draft(state):
            return {"messages": [AIMessage("rude")]}

        def replace_draft(state):
            return {"messages": [RemoveMessage(state["messages"][-1].id), AIMessage("polite")]}

        assert run_agent(build_graph(generate_draft, replace_draft), "Hello").turns[0].said == "polite"

    @pytest.mark.parametrize("saver", [None, InMemorySaver()])
    def test_identical_messages_without_ids_are_distinguished(self, saver):
        class State(TypedDict):
            messages: Annotated[list, operator.add]

        def generate_reply(state):
            return {"messages": [("assistant", "same")]}

        session = run_agent(build_graph(generate_reply, state=State, checkpointer=saver), "a", "b")
        assert ([turn.response for turn in session.turns], len(session.state["messages"])) == (
            ["same"] * 2,
            4,
        )

    def test_next_input_resumes_interrupt(self):
        def issue_refund(order: str) -> str:
            """Refund, if the user confirms."""
            return f"Order refunded: {interrupt('Are you sure?')}"

        graph = create_agent(MODELS["langgraph"](), [issue_refund], checkpointer=InMemorySaver())
        session = run_agent(graph, "Refund 1042.", "yes", "Thanks.")
        assert [turn.response for turn in session.turns] == [
            "Are you sure?",
            "Order refunded: yes",
            "Happy to help.",
        ]
        assert [[call.result for call in turn.tool_calls] for turn in session.turns] == [
            ["Order refunded: yes"],
            [],
            [],
        ]
        assert get_tool_calls(run_agent(graph, "Refund 1042.")) == [REFUND]

    def test_graph_without_messages_accepts_only_mapping(self):
        class State(TypedDict):
            n: int

        def compute_product(state, config):
            return {"n": state["n"] * config["configurable"]["by"]}

        graph = with_options(build_graph(compute_product, state=State), config={"configurable": {"by": 2}})
        assert run_agent(graph, {"input": {"n": 4}}).turns[0].response == '{"n": 8}'
        with pytest.raises(InputError, match="has no `messages`"):
            run_agent(graph, "Hello")


class TestOpenAIAgents:
    def test_tool_error_is_recorded_with_custom_error_function(self):
        lookup = agents.function_tool(shop.lookup_order, failure_error_function=lambda *_: "Try later.")
        agent = agents.Agent("Support", model=MODELS["openai"](), tools=[lookup])
        assert [call.error for call in run_agent(agent, "1042, 9001?").tool_calls] == [
            None,
            "LookupError: no order 9001",
        ]
        assert asyncio.run(agents.Runner.run(agent, "9001?")).final_output == "I can't find the other."

    def test_handoff_persists_across_turns_but_not_cases(self, monkeypatch):
        original_decide = shop.decide

        def choose_model_step(user_inputs, results):
            if user_inputs == ["Hi"] and not results:
                return [("transfer_to_billing", {})]
            return original_decide(user_inputs, results)

        monkeypatch.setattr(shop, "decide", choose_model_step)
        billing = agents.Agent(
            "billing", model=MODELS["openai"](), tools=[agents.function_tool(shop.issue_refund)]
        )
        triage = agents.Agent("triage", model=MODELS["openai"](), handoffs=[billing])
        for _ in range(2):
            assert get_tool_calls(run_agent(triage, "Hi", "Refund 1042.")) == [
                ("transfer_to_billing", {}),
                REFUND,
            ]


@tool(name="issue_refund")
def record_refund(context: pydantic_ai.RunContext[list], order: str) -> str:
    context.deps.append(order)
    return "Order refunded."


REFUND_AGENT = pydantic_ai.Agent(
    MODELS["pydantic"](), deps_type=list, tools=[pydantic_ai.Tool(record_refund, name="issue_refund")]
)
AGENT_WITH_DEPS = with_options(REFUND_AGENT, deps=[])
AGENT_WITH_LOCK = with_options(REFUND_AGENT, deps=threading.Lock())


@pytest.fixture
def function_agent():
    return with_options(REFUND_AGENT, deps=[])


@pytest.fixture(scope="module")
def module_agent():
    return with_options(REFUND_AGENT, deps=[])


class TestPydanticAI:
    def test_deps_of_module_level_agent_are_copied_per_trial(self):
        sessions = [run_agent(AGENT_WITH_DEPS, "Refund 1042.") for _ in range(2)]
        assert [(session.state, get_tool_calls(session)) for session in sessions] == [
            (["1042"], [REFUND])
        ] * 2
        with pytest.raises(InputError, match=r"Call with_options\(\) in an `agent_factory`"):
            run_agent(AGENT_WITH_LOCK, "Hello")

    def test_deps_from_test_body_are_not_copied(self):
        orders = []
        run_agent(with_options(REFUND_AGENT, deps=orders), "Refund 1042.")
        assert orders == ["1042"]

    def test_deps_are_copied_only_for_fixture_that_tests_share(self, function_agent, module_agent):
        for agent in (function_agent, module_agent):
            run_agent(agent, "Refund 1042.")
        assert (function_agent.options["deps"], module_agent.options["deps"]) == (["1042"], [])

    def test_structured_output_is_response_not_tool_call(self, set_model_calls):
        set_model_calls(("final_result", {"late": True}))
        session = run_agent(pydantic_ai.Agent(MODELS["pydantic"](), output_type=Status), "Is it late?")
        assert (session.turns[0].response, get_tool_calls(session)) == ('{"late": true}', [])


def test_tools_of_handoff_targets_are_declared():
    billing = agents.Agent(
        name="Billing", tools=[agents.function_tool(lambda: "", name_override="issue_refund")]
    )
    triage = agents.Agent(name="Triage", handoffs=[agents.handoff(billing)])
    billing.handoffs.append(triage)
    session = find_adapter_factory(triage)().finish(Session(turns=[]))
    assert session.metadata == {"declared_tools": ["issue_refund"]}
