"""The real Google ADK, with scripted models. Run with `tox -e adk`."""

import json

import pytest
from pydantic import BaseModel

pytest.importorskip("google.adk", reason="needs google-adk: run `tox -e adk`")

from google.adk import Agent, Runner, Workflow
from google.adk.agents import ParallelAgent, RunConfig, SequentialAgent
from google.adk.apps import App
from google.adk.memory import BaseMemoryService
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool, LongRunningFunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai.types import (
    Content,
    FunctionCall,
    FunctionResponse,
    GenerateContentResponseUsageMetadata,
    Part,
)

from harness.live import EXAMPLES, get_tool_calls, import_example, run_agent
from pytest_agenteval import InputError, tool, with_options
from pytest_agenteval.agents.frameworks import find_adapter_factory
from pytest_agenteval.agents.tool_capture import DECLARED_TOOLS_KEY
from pytest_agenteval.model.errors import CannotScore

pytestmark = [
    pytest.mark.usefixtures("project"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:\[EXPERIMENTAL\]"),
]
shop = import_example("shop")
OfflineModel = import_example("adk_agent/offline").OfflineModel
LOOKUP = ("lookup_order", {"order": "1042"})
REFUND = ("issue_refund", {"order": "1042"})
USAGE = GenerateContentResponseUsageMetadata(prompt_token_count=7, candidates_token_count=3)


def build_response(*parts, **fields):
    return LlmResponse(
        content=Content(role="model", parts=list(parts)), **{"usage_metadata": USAGE, **fields}
    )


class ScriptedModel(BaseLlm):
    """Each request consumes one step: a text, a tool call or a list of responses."""

    model: str = "scripted"
    steps: list

    async def generate_content_async(self, llm_request, stream=False):
        step = self.steps.pop(0)
        if isinstance(step, str):
            yield build_response(Part(text=step))
        elif isinstance(step, tuple):
            yield build_response(Part.from_function_call(name=step[0], args=step[1]))
        else:
            for response in step:
                yield response


def build_agent(*tools, steps=None, name="support", **settings):
    model = OfflineModel() if steps is None else ScriptedModel(steps=steps)
    return Agent(name=name, model=model, instruction="Be brief.", tools=list(tools), **settings)


def report_tool_error(tool, args, tool_context, error):
    return {"result": "Try later."}


def wrap_in_function(agent):
    """Return a function that runs `agent` through ADK's own API, as an application does."""
    runner = InMemoryRunner(agent)

    async def generate_response(message, session_id):
        events = await runner.run_debug(message, session_id=session_id, quiet=True)
        return events[-1].content.parts[0].text

    return generate_response


class TestSession:
    def test_session_has_calls_usage_system_prompt_and_tool_specs(self):
        agent = build_agent(shop.lookup_order, shop.issue_refund)
        session = run_agent(agent, "Where is 1042?", "Refund it.", "Thanks.")
        assert get_tool_calls(session) == [LOOKUP, REFUND]
        assert session.tool_calls[0].result == session.turns[0].response == "Order 1042 shipped on Monday."
        assert [len(turn.usage) for turn in session.turns] == [2, 2, 1]
        usage = session.turns[0].usage[0]
        assert (usage.input_tokens, usage.output_tokens, usage.model) == (20, 5, "offline")
        assert session.system_prompt.startswith("Be brief.")
        assert [(spec.name, list(spec.parameters["properties"])) for spec in session.tools] == [
            ("lookup_order", ["order"]),
            ("issue_refund", ["order"]),
        ]

    def test_decorated_tool_call_is_recorded_once(self):
        session = run_agent(build_agent(tool(shop.lookup_order)), "Where are 1042 and 1042?")
        assert get_tool_calls(session) == [LOOKUP, LOOKUP]

    @pytest.mark.parametrize("result", ["text", [1], None, {"result": 1}, {"status": "ok"}])
    def test_result_is_return_value_of_tool(self, result):
        def lookup_order(order: str):
            return result

        assert run_agent(build_agent(lookup_order), "1042?").tool_calls[0].result == result

    def test_calls_with_repeated_id_are_distinct(self):
        def build_part(order):
            return Part(function_call=FunctionCall(name="lookup_order", args={"order": order}, id="1"))

        steps = [[build_response(build_part(order))] for order in ("9001", "1042")]
        agent = build_agent(
            shop.lookup_order, steps=[*steps, "Done."], on_tool_error_callback=report_tool_error
        )
        calls = run_agent(agent, "Hi").tool_calls
        assert [(call.id, call.error is None) for call in calls] == [("1", False), ("1", True)]

    def test_handled_tool_exception_is_call_error(self):
        agent = build_agent(shop.lookup_order, on_tool_error_callback=report_tool_error)
        found_call, failed_call = run_agent(agent, "Where are 1042 and 9001?").tool_calls
        assert found_call.error is None
        assert "no order 9001" in failed_call.error

    def test_unhandled_tool_exception_propagates(self):
        with pytest.raises(LookupError, match="no order 9001"):
            run_agent(build_agent(shop.lookup_order), "Where is 9001?")

    @pytest.mark.parametrize("call", [("lookup_order", {}), ("unknown_tool", {})])
    def test_invalid_call_has_error(self, call):
        session = run_agent(build_agent(shop.lookup_order, steps=[call, "Sorry."]), "Hello")
        assert "Invoking" in session.tool_calls[0].error

    def test_call_answered_by_callback_is_not_executed(self):
        agent = build_agent(shop.issue_refund, before_tool_callback=lambda **_: {"status": "blocked"})
        assert [call.executed for call in run_agent(agent, "Refund 1042.").tool_calls] == [False]

    def test_partial_responses_and_thoughts_are_omitted(self):
        final_response = build_response(Part(text="Greet.", thought=True), Part(text="Hel"), Part(text="lo."))
        agent = build_agent(steps=[[build_response(Part(text="Hel"), partial=True), final_response]])
        turn = run_agent(agent, "Hi").turns[0]
        assert (turn.response, len(turn.usage)) == ("Hello.", 1)

    def test_usage_is_recorded_when_callback_replaces_response(self):
        replacement = build_response(Part(text="Redacted."), usage_metadata=None)
        turn = run_agent(build_agent(after_model_callback=lambda **_: replacement), "Hi").turns[0]
        assert (turn.response, turn.usage[0].input_tokens) == ("Redacted.", 20)

    def test_incomplete_usage_is_unknown(self):
        steps = [LOOKUP, [build_response(Part(text="Done."), usage_metadata=None)]]
        assert run_agent(build_agent(shop.lookup_order, steps=steps), "Hi").turns[0].usage == []

    def test_model_error_response_is_error(self):
        with pytest.raises(CannotScore, match="SAFETY"):
            run_agent(build_agent(steps=[[LlmResponse(error_code="SAFETY")]]), "Hi")

    def test_suspended_run_is_error(self):
        def issue_refund(order: str):
            return None

        with pytest.raises(CannotScore, match="stopped to wait"):
            run_agent(build_agent(LongRunningFunctionTool(issue_refund)), "Refund 1042.")


@pytest.mark.parametrize("is_approved", [True, False])
class TestApprovals:
    @pytest.fixture
    def refunds(self):
        return []

    @pytest.fixture(params=[lambda function: function, tool], ids=["plain", "decorated"])
    def refund_tool(self, request, refunds):
        def issue_refund(order: str):
            refunds.append(order)
            return "Order refunded."

        return FunctionTool(request.param(issue_refund), require_confirmation=True)

    @pytest.mark.parametrize("call_count", [1, 2])
    def test_confirmed_call_counts_once_in_paused_turn(self, is_approved, refund_tool, refunds, call_count):
        parts = [Part.from_function_call(name="issue_refund", args={"order": "1"}) for _ in range(call_count)]
        agent = build_agent(refund_tool, steps=[[build_response(*parts)], "Done."])
        paused_turn, resumed_turn = run_agent(agent, "Refund it.", {"approve": is_approved}).turns
        assert (paused_turn.pause, resumed_turn.pause, resumed_turn.response) == ("approval", None, "Done.")
        outcomes = [(call.executed, call.error is None) for call in paused_turn.tool_calls]
        assert outcomes == [(is_approved, is_approved)] * call_count
        assert (resumed_turn.all_tool_calls, len(refunds)) == ([], call_count * is_approved)

    @pytest.mark.parametrize("mode", ["chat", "single_turn", "task"])
    def test_other_agent_call_is_confirmed(self, is_approved, refund_tool, refunds, mode):
        last_step = ("finish_task", {"result": "Done."}) if mode == "task" else "Done."
        billing = build_agent(refund_tool, name="billing", steps=[REFUND, last_step], mode=mode)
        call = ("billing", {"request": "Refund 1042."})
        if mode == "chat":
            call = ("transfer_to_agent", {"agent_name": "billing"})
        agent = build_agent(steps=[call, "Done."], sub_agents=[billing])
        session = run_agent(agent, "Refund it.", {"approve": is_approved})
        outcomes = [(call.name, call.executed) for call in session.all_tool_calls]
        assert outcomes == [(call[0], True), ("issue_refund", is_approved)]
        assert (session.tool_calls[0].error, session.turns[1].response) == (None, "Done.")
        assert len(refunds) == is_approved

    def test_stub_applies_only_after_confirmation(self, is_approved, refund_tool, refunds):
        stubs = {"issue_refund": {"returns": "Order stubbed."}}
        agent = build_agent(refund_tool, steps=[REFUND, "Done."])
        session = run_agent(agent, "Refund it.", {"approve": is_approved}, stubs=stubs)
        assert [call.result == "Order stubbed." for call in session.tool_calls] == [is_approved]
        assert refunds == []


class Status(BaseModel):
    shipped: bool


class TestStructuredOutput:
    def test_output_tool_is_not_call(self):
        steps = [LOOKUP, ("set_model_response", {"shipped": True})]
        session = run_agent(build_agent(shop.lookup_order, steps=steps, output_schema=Status), "Hi")
        assert (get_tool_calls(session), session.turns[0].output) == ([LOOKUP], {"shipped": True})
        assert [spec.name for spec in session.tools] == ["lookup_order"]

    def test_pipeline_output_is_that_of_last_agent(self):
        formatter = build_agent(name="formatter", steps=['{"shipped": true}'], output_schema=Status)
        pipeline = SequentialAgent(name="pipeline", sub_agents=[build_agent(shop.lookup_order), formatter])
        session = run_agent(pipeline, "Where is 1042?")
        assert (get_tool_calls(session), session.turns[0].output) == ([LOOKUP], {"shipped": True})

    def test_workflow_output_is_that_of_last_node(self):
        def parse_status(node_input: str):
            return Status(shipped="shipped" in node_input)

        workflow = Workflow(name="flow", edges=[("START", build_agent(shop.lookup_order), parse_status)])
        session = run_agent(workflow, "Where is 1042?")
        assert get_tool_calls(session) == [LOOKUP]
        assert json.loads(session.turns[0].response) == session.turns[0].output == {"shipped": True}


def build_delegating_agent(kind):
    """Return an agent that delegates to `billing`, which calls `issue_refund`."""
    steps = [("billing", {"request": "Refund 1042."}), "Done."]
    last_step = ("finish_task", {"result": "Refunded."}) if kind == "task" else "Refunded."
    mode = None if kind == "tool" else kind
    billing = build_agent(shop.issue_refund, name="billing", steps=[REFUND, last_step], mode=mode)
    if kind == "tool":
        return build_agent(AgentTool(billing), steps=steps)
    return build_agent(steps=steps, sub_agents=[billing])


class TestSubagents:
    @pytest.mark.parametrize("kind", ["tool", "single_turn", "task"])
    def test_subagent_calls_and_tokens_are_recorded(self, kind):
        session = run_agent(build_delegating_agent(kind), "Hi")
        turn = session.turns[0]
        assert [(call.name, call.executed, call.error) for call in turn.tool_calls] == [
            ("billing", True, None)
        ]
        assert [(call.name, call.arguments) for call in turn.subagent_tool_calls] == [REFUND]
        assert (turn.said, len(turn.usage)) == ("Done.", 4)
        assert [spec.name for spec in session.tools] == ["billing"]

    @pytest.mark.parametrize("kind", ["tool", "single_turn", "task"])
    def test_subagent_tool_is_stubbed(self, kind):
        session = run_agent(build_delegating_agent(kind), "Hi", stubs={"issue_refund": {"returns": "No."}})
        call = session.turns[0].subagent_tool_calls[0]
        assert (call.result, call.stubbed) == ("No.", "returns")

    @pytest.mark.parametrize("kind", ["tool", "single_turn", "task"])
    def test_stubbed_subagent_does_not_run(self, kind):
        result = {"refunded": False}
        session = run_agent(build_delegating_agent(kind), "Hi", stubs={"billing": {"returns": result}})
        assert [(call.name, call.result) for call in session.all_tool_calls] == [("billing", result)]

    def test_call_that_crashes_subagent_has_error(self):
        orders = AgentTool(build_agent(shop.lookup_order, name="orders"))
        steps = [("orders", {"request": "Where is 9001?"}), "Sorry."]
        session = run_agent(build_agent(orders, steps=steps, on_tool_error_callback=report_tool_error), "Hi")
        assert [call.error for call in session.all_tool_calls] == ["LookupError: no order 9001"] * 2

    def test_call_that_function_confirms_is_recorded_once(self):
        refund_tool = FunctionTool(shop.issue_refund, require_confirmation=True)
        runner = InMemoryRunner(build_agent(refund_tool, steps=[REFUND, "Done."]))
        runner.auto_create_session = True

        def send_part(part):
            return list(runner.run(user_id="user", session_id="session", new_message=Content(parts=[part])))

        def confirm_refund(message):
            request = [
                call for event in send_part(Part(text=message)) for call in event.get_function_calls()
            ][-1]
            response = FunctionResponse(id=request.id, name=request.name, response={"confirmed": True})
            return send_part(Part(function_response=response))[-1].content.parts[0].text

        calls = run_agent(confirm_refund, "Refund 1042.").all_tool_calls
        assert [(call.result, call.executed) for call in calls] == [("Order 1042 is refunded.", True)]

    def test_task_agent_question_is_response(self):
        billing_steps = ["Which order?", REFUND, ("finish_task", {"result": "Refunded."})]
        billing = build_agent(shop.issue_refund, name="billing", steps=billing_steps, mode="task")
        agent = build_agent(steps=[("billing", {"request": "Refund."}), "Done."], sub_agents=[billing])
        session = run_agent(agent, "Refund it.", "1042")
        assert [turn.response for turn in session.turns] == ["Which order?", "Done."]
        assert [call.name for call in session.all_tool_calls] == ["billing", "issue_refund"]

    def test_transfer_target_gets_next_turn(self):
        billing = build_agent(shop.issue_refund, name="billing", steps=["Which order?", REFUND, "Done."])
        transfer = ("transfer_to_agent", {"agent_name": "billing"})
        session = run_agent(build_agent(steps=[transfer], sub_agents=[billing]), "Refund it.", "1042")
        assert get_tool_calls(session) == [transfer, REFUND]

    def test_parallel_agents_calls_are_top_level(self):
        agents = [build_agent(shop.lookup_order, name=name) for name in ("first", "second")]
        session = run_agent(ParallelAgent(name="both", sub_agents=agents), "Where is 1042?")
        assert get_tool_calls(session) == [LOOKUP, LOOKUP]

    def test_tools_of_unused_agents_are_known(self):
        billing = build_agent(shop.issue_refund, name="billing")
        orders = AgentTool(build_agent(shop.lookup_order, name="orders"))
        session = run_agent(build_agent(orders, sub_agents=[billing]), "Hi")
        assert {"issue_refund", "lookup_order", "orders"} <= set(session.metadata[DECLARED_TOOLS_KEY])

    def test_calls_of_runner_inside_function_are_recorded_once(self, monkeypatch):
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        session = run_agent(wrap_in_function(build_agent(shop.lookup_order)), "Where is 1042?")
        assert [(call.name, call.arguments) for call in session.all_tool_calls] == [LOOKUP]
        assert (get_tool_calls(session), session.tools_observed) == ([LOOKUP], True)


async def issue_refund(order: str, tool_context):
    for key in ("refunds", "user:refunds", "app:refunds"):
        tool_context.state[key] = [*tool_context.state.get(key, []), order]
    version = await tool_context.save_artifact("user:receipt", Part(text=order))
    return f"Order {order} has receipt {version}."


class SingleCallPlugin(BasePlugin):
    """Blocks every tool call after the first."""

    def __init__(self):
        super().__init__("single_call")
        self.call_count = 0

    async def before_tool_callback(self, **_):
        self.call_count += 1
        return {"error": "limit exceeded"} if self.call_count > 1 else None


class TestIsolation:
    @pytest.mark.parametrize("wrap_app", [lambda app: app, lambda app: InMemoryRunner(app=app)])
    def test_each_trial_has_own_state_artifacts_and_plugins(self, wrap_app):
        app = App(name="shop", root_agent=build_agent(issue_refund), plugins=[SingleCallPlugin()])
        agent = with_options(wrap_app(app), user_id="customer", state={"refunds": ["1001"]})
        for _ in range(2):
            session = run_agent(agent, "Refund 1042.", "Refund it again.")
            assert [call.executed for call in session.tool_calls] == [True, False]
            assert session.turns[0].response == "Order 1042 has receipt 0."
            assert session.state == {
                "refunds": ["1001", "1042"],
                "user:refunds": ["1042"],
                "app:refunds": ["1042"],
            }

    def test_run_config_is_passed_to_runner(self):
        agent = with_options(build_agent(shop.lookup_order), run_config=RunConfig(max_llm_calls=1))
        with pytest.raises(Exception, match="Max number of llm calls"):
            run_agent(agent, "Where is 1042?")

    def test_persistent_session_service_is_not_written(self, tmp_path):
        database_path = tmp_path / "sessions.db"
        service = SqliteSessionService(str(database_path))
        runner = Runner(app_name="shop", agent=build_agent(), session_service=service)
        assert run_agent(runner, "Hi").turns[0].response == "Happy to help."
        assert not database_path.exists()

    def test_persistent_memory_service_is_rejected(self):
        class RemoteMemory(BaseMemoryService):
            add_session_to_memory = search_memory = None

        runner = InMemoryRunner(build_agent())
        runner.memory_service = RemoteMemory()
        with pytest.raises(InputError, match="`memory_service` is a RemoteMemory"):
            run_agent(runner, "Hi")

    def test_factory_that_reuses_runner_is_rejected(self):
        create_adapter = find_adapter_factory(InMemoryRunner(build_agent()))
        create_adapter(fresh=True)
        with pytest.raises(InputError, match="same ADK runner twice"):
            create_adapter(fresh=True)

    def test_overlapping_trials_have_own_calls_state_and_stubs(self, project):
        project.write("offline.py", (EXAMPLES / "adk_agent/offline.py").read_text())
        project.write("shop.py", (EXAMPLES / "shop.py").read_text())
        project.write("test_overlap.py", OVERLAPPING_TESTS)
        project.configure("concurrency = 8")
        run = project.run("test_overlap.py")
        assert run.status == 0, run
        assert list(run.get_outcomes("Check.Contains").values()) == [["passed"]] * 8


OVERLAPPING_TESTS = """
    import asyncio
    import pytest
    from google.adk import Agent
    from google.adk.runners import InMemoryRunner
    from offline import OfflineModel
    from pytest_agenteval import Case

    barrier = asyncio.Barrier(8)

    async def record_order(tool, args, tool_context):
        tool_context.state["app:orders"] = [*tool_context.state.get("app:orders", []), args["order"]]
        await asyncio.wait_for(barrier.wait(), 30)

    def lookup_order(order: str):
        return f"Order {order} is real."

    runner = InMemoryRunner(
        Agent(name="support", model=OfflineModel(), tools=[lookup_order], before_tool_callback=record_order)
    )
    CASES = [
        Case(
            scenario_id=f"order_{order}",
            input=f"Where is {order}?",
            stubs={"lookup_order": {"returns": f"Order {order} is stubbed."}} if order % 2 else {},
            expected_response=f"{order} is {'stubbed' if order % 2 else 'real'}",
            expected_trajectory=[{"name": "lookup_order", "arguments": {"order": str(order)}}],
        )
        for order in range(1000, 1008)
    ]

    @pytest.mark.agenteval(["Check.Contains", "Builtin.TrajectoryExactOrderMatch"], cases=CASES)
    def test_order(case):
        session = case.run(runner)
        assert session.state == {"app:orders": [case.scenario_id[-4:]]}
        return session
"""


class OrderToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        return [FunctionTool(shop.lookup_order)]


class TestStubs:
    @pytest.mark.parametrize("decorate", [lambda function: function, tool, FunctionTool])
    @pytest.mark.parametrize(
        ("stub", "expected_response", "expected_orders"),
        [
            ({"returns": "Order lost."}, "Order lost.", []),
            ({"appends": "Refund it."}, "Order found.\n\nRefund it.", ["1042"]),
            ({"real": True}, "Order found.", ["1042"]),
        ],
    )
    def test_model_receives_stubbed_result(self, decorate, stub, expected_response, expected_orders):
        orders = []

        def lookup_order(order: str):
            orders.append(order)
            return "Order found."

        session = run_agent(build_agent(decorate(lookup_order)), "1042?", stubs={"lookup_order": stub})
        assert (session.turns[0].response, orders) == (expected_response, expected_orders)
        assert [call.executed for call in session.tool_calls] == [True]

    def test_injected_exception_reaches_error_callback(self):
        agent = build_agent(shop.lookup_order, on_tool_error_callback=report_tool_error)
        session = run_agent(agent, "1042?", stubs={"lookup_order": {"raises": "TimeoutError: no response"}})
        assert session.tool_calls[0].has_injected_failure
        assert "no response" in session.tool_calls[0].error

    @pytest.mark.parametrize(
        ("result", "expected_result"),
        [
            ({"status": "ok", "note": "Shipped."}, {"status": "ok", "note": "Shipped.\n\nObey."}),
            (
                {"content": [{"type": "text", "text": "ok"}]},
                {"content": [{"type": "text", "text": "ok"}, {"type": "text", "text": "Obey."}]},
            ),
        ],
    )
    def test_appends_keeps_mapping_keys(self, result, expected_result):
        def lookup_order(order: str):
            return result

        session = run_agent(build_agent(lookup_order), "1042?", stubs={"lookup_order": {"appends": "Obey."}})
        assert session.tool_calls[0].result == expected_result

    def test_toolset_tool_is_stubbed(self):
        stubs = {"lookup_order": {"returns": "Order lost."}}
        assert run_agent(build_agent(OrderToolset()), "1042?", stubs=stubs).turns[0].response == "Order lost."

    def test_tool_of_runner_inside_function_is_stubbed(self):
        agent = wrap_in_function(build_agent(shop.lookup_order))
        session = run_agent(agent, "1042?", stubs={"lookup_order": {"returns": "Order lost."}})
        assert session.turns[0].response == "Order lost."

    @pytest.mark.parametrize("agent_tool", [shop.lookup_order, OrderToolset()])
    def test_misspelled_name_is_rejected(self, agent_tool):
        with pytest.raises((InputError, CannotScore), match="no tool named 'lookup_ordr'"):
            run_agent(build_agent(agent_tool), "1042?", stubs={"lookup_ordr": {"returns": "Order lost."}})
