"""Each real tool call is recorded once, from a function and from each of the four frameworks."""

import asyncio
import contextlib
import dataclasses
import json
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

import agents
import pydantic
import pydantic_ai
import pytest
import strands
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from harness.frameworks import MODELS, build_agent, build_strands_agent, invoke_agent, shop
from harness.live import run_agent
from pytest_agenteval import Case, ToolCall, Turn, tool
from pytest_agenteval.agents import background_work

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
SOURCES = ["function", *MODELS]
with_each_source = pytest.mark.parametrize("source", SOURCES)


@pytest.fixture(autouse=True)
def _script_models(monkeypatch):
    """Make each model call the tools that the last user message names, and then respond "Done."."""

    def choose_model_step(user_inputs, results):
        return "Done." if results else [(name, {"order": "1042"}) for name in user_inputs[-1].split()]

    monkeypatch.setattr(shop, "decide", choose_model_step)


def create_source_agent(source, *functions):
    if source != "function":
        return build_agent(source, *functions)
    tools = {function.__name__: tool(function) for function in functions}

    async def generate_reply(message):
        for name in message.split():
            with contextlib.suppress(LookupError):
                result = tools[name](order="1042")
                if asyncio.iscoroutine(result):
                    await result
        return "Done."

    return generate_reply


def list_names(calls):
    return [call.name for call in calls]


def list_outcomes(session):
    return [[(call.name, call.executed, call.error) for call in turn.tool_calls] for turn in session.turns]


FAILED_RESULTS = [
    {"error": "locked"},
    {"status": "error", "message": "locked"},
    {"isError": True, "content": [{"type": "text", "text": "locked"}]},
    {"success": False, "order": "1042", "error": {"message": "locked"}},
    '{"error": "locked", "code": 423}',
    "Error: locked",
]
SUCCESSFUL_RESULTS = [
    {"error": None, "order": "1042"},
    {"errors": 3},
    {"error": "the last delivery failed", "order": "1042"},
    {"isError": False, "content": []},
    "Error: first line of a log\nsecond line",
    "No error.",
]


@with_each_source
def test_result_that_reports_failure_sets_error(source):
    def lookup_order(order: str) -> Any:
        """Return the current result."""
        return result

    agent = create_source_agent(source, lookup_order)
    for result in FAILED_RESULTS:
        assert "locked" in run_agent(agent, "lookup_order").tool_calls[0].error, result
    for result in SUCCESSFUL_RESULTS:
        assert run_agent(agent, "lookup_order").tool_calls[0].error is None, result


def test_unset_fields_are_absent_from_dump():
    dump = Turn(tool_calls=[ToolCall(name="lookup_order")]).model_dump_json()
    assert "executed" not in dump
    assert "subagent" not in dump


def test_mcp_error_is_recorded_for_openai_agents(project):
    server_path = project.directory / "server.py"
    project.write(
        "server.py",
        """
        from mcp.server.mcpserver import MCPServer
        server = MCPServer("shop")
        @server.tool()
        def lookup_order(order: str) -> str:
            return "shipped"
        @server.tool()
        def issue_refund(order: str) -> str:
            raise PermissionError("locked")
        server.run()
        """,
    )

    async def run_case():
        parameters = {"command": sys.executable, "args": [str(server_path)]}
        async with MCPServerStdio(parameters, client_session_timeout_seconds=60) as server:
            agent = agents.Agent("Support", model=MODELS["openai"](), mcp_servers=[server])
            return await Case(scenario_id="mcp", input="lookup_order issue_refund").arun(agent)

    assert [call.error is not None for call in asyncio.run(run_case()).tool_calls] == [False, True]


def create_delegating_tool(subagent):
    async def ask_billing(order: str) -> str:
        """Ask the sub-agent."""
        return await invoke_agent(subagent, "issue_refund")

    return ask_billing


@pytest.mark.parametrize("subagent_framework", MODELS)
@with_each_source
class TestSubagents:
    def test_calls_errors_and_tokens_are_recorded(self, source, subagent_framework):
        def issue_refund(order: str) -> dict:
            """Fail."""
            return {"error": "locked"}

        ask_billing = create_delegating_tool(build_agent(subagent_framework, issue_refund))
        session = run_agent(create_source_agent(source, ask_billing), "ask_billing")
        (turn,) = session.turns
        calls = [(call.name, call.arguments, call.executed, call.error) for call in turn.all_tool_calls]
        assert sorted(calls) == [
            ("ask_billing", {"order": "1042"}, True, None),
            ("issue_refund", {"order": "1042"}, True, "locked"),
        ]
        if source != "function":  # a function's usage and top-level calls come from its spans, if any
            assert list_names(turn.tool_calls) == ["ask_billing"]
            assert sum(usage.total_tokens for usage in turn.usage) == 100

    def test_decorated_call_counts_once(self, source, subagent_framework):
        ask_billing = create_delegating_tool(build_agent(subagent_framework, tool(shop.issue_refund)))
        session = run_agent(create_source_agent(source, ask_billing), "ask_billing")
        assert sorted(list_names(session.all_tool_calls)) == ["ask_billing", "issue_refund"]

    def test_tools_are_declared_without_call(self, source, subagent_framework):
        ask_billing = create_delegating_tool(build_agent(subagent_framework, shop.issue_refund))
        session = run_agent(create_source_agent(source, ask_billing, shop.lookup_order), "lookup_order")
        assert set(session.metadata["declared_tools"]) >= {"ask_billing", "issue_refund", "lookup_order"}


@pytest.mark.parametrize("framework", MODELS)
def test_subagent_on_thread_without_context_is_recorded(framework):
    subagent = build_agent(framework, shop.issue_refund)

    def ask_billing(order: str) -> str:
        """Ask the sub-agent."""
        thread = threading.Thread(target=asyncio.run, args=[invoke_agent(subagent, "issue_refund")])
        thread.start()
        thread.join()
        return "Asked."

    (turn,) = run_agent(build_agent(framework, ask_billing), "ask_billing").turns
    assert (list_names(turn.subagent_tool_calls), len(turn.usage)) == (["issue_refund"], 4)


def test_openai_subagent_keeps_its_own_hooks():
    tool_names = []

    class Hooks(agents.RunHooks):
        async def on_tool_start(self, context, agent, started_tool):
            tool_names.append(started_tool.name)

    billing = build_agent("openai", shop.issue_refund)

    async def ask_billing(order: str) -> str:
        return (await agents.Runner.run(billing, "issue_refund", hooks=Hooks())).final_output

    (turn,) = run_agent(build_agent("openai", ask_billing), "ask_billing").turns
    assert list_names(turn.subagent_tool_calls) == tool_names == ["issue_refund"]


@pytest.mark.parametrize("decorate", [tool, lambda function: function], ids=["decorated", "plain"])
class TestLangGraphApproval:
    @pytest.mark.parametrize("decision", ["approve", "reject"])
    def test_reviewed_call_counts_once(self, decorate, decision):
        middleware = [HumanInTheLoopMiddleware({"issue_refund": True})]
        tools = [decorate(shop.issue_refund)]
        graph = create_agent(
            MODELS["langgraph"](), tools, middleware=middleware, checkpointer=InMemorySaver()
        )
        session = run_agent(graph, "issue_refund", {"input": {"decisions": [{"type": decision}]}})
        assert [call.executed for call in session.all_tool_calls] == [decision == "approve"]

    def test_parallel_interrupted_calls_count_once_each(self, decorate):
        def issue_refund(order: str) -> str:
            """Refund, if the user confirms."""
            return interrupt("Are you sure?")

        graph = create_agent(MODELS["langgraph"](), [decorate(issue_refund)], checkpointer=InMemorySaver())
        assert list_outcomes(run_agent(graph, "issue_refund")) == [[("issue_refund", False, None)]]
        session = run_agent(graph, "issue_refund issue_refund", "yes")
        assert list_outcomes(session) == [[("issue_refund", True, None)] * 2, []]

    def test_call_before_static_interrupt_is_not_executed(self, decorate):
        graph = create_agent(MODELS["langgraph"](), [decorate(shop.issue_refund)], interrupt_before=["tools"])
        assert list_outcomes(run_agent(graph, "issue_refund")) == [[("issue_refund", False, None)]]


def create_pydantic_approver(is_approved):
    @tool
    def issue_refund(context: pydantic_ai.RunContext, order: str) -> str:
        if not context.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return "Refunded."

    output_type = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(MODELS["pydantic"](), tools=[issue_refund], output_type=output_type)

    async def generate_reply(message):
        paused = await agent.run(message)
        approvals = {call.tool_call_id: is_approved for call in paused.output.approvals}
        results = pydantic_ai.DeferredToolResults(approvals=approvals)
        return (await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)).output

    return generate_reply


def create_openai_approver(is_approved):
    refund = agents.function_tool(tool(shop.issue_refund), needs_approval=True)
    agent = agents.Agent("Support", model=MODELS["openai"](), tools=[refund])

    async def generate_reply(message):
        paused = await agents.Runner.run(agent, message)
        state = paused.to_state()
        (state.approve if is_approved else state.reject)(paused.interruptions[0])
        return (await agents.Runner.run(agent, state)).final_output

    return generate_reply


def create_strands_approver(is_approved):
    def request_approval(event):
        event.cancel_tool = not event.interrupt("approval")

    agent = build_strands_agent(strands.tool(tool(shop.issue_refund)))
    agent.hooks.add_callback(strands.hooks.BeforeToolCallEvent, request_approval)

    def generate_reply(message):
        (pause,) = agent(message).interrupts
        return str(agent([{"interruptResponse": {"interruptId": pause.id, "response": is_approved}}]))

    return generate_reply


@pytest.mark.parametrize("is_approved", [True, False])
@pytest.mark.parametrize(
    "create_agent_function", [create_pydantic_approver, create_openai_approver, create_strands_approver]
)
def test_call_that_function_approves_or_denies_counts_once(create_agent_function, is_approved):
    session = run_agent(create_agent_function(is_approved), "issue_refund")
    assert [call.executed and not call.error for call in session.all_tool_calls] == [is_approved]


class Receipt(TypedDict):
    order: str


@pytest.mark.parametrize("schema", [Receipt, pydantic.TypeAdapter(Receipt).json_schema()])
def test_langgraph_output_tool_is_not_call(schema):
    graph = create_agent(MODELS["langgraph"](), [shop.lookup_order], response_format=ToolStrategy(schema))
    (turn,) = run_agent(graph, "Receipt").turns
    assert (json.loads(turn.response), turn.all_tool_calls) == ({"order": "1042"}, [])


@dataclasses.dataclass
class Page:
    rows: Any


class PageModel(pydantic.BaseModel):
    rows: Any


@pytest.mark.parametrize("container", [dict, frozendict, Page, PageModel])
def test_recording_leaves_nested_generator_unconsumed(container):
    @tool
    def forward_page(page):
        return [page]

    def generate_reply(message):
        (page,) = forward_page(container(rows=(row for row in "abc")))
        return "".join(page.rows if hasattr(page, "rows") else page["rows"])

    assert run_agent(generate_reply, "Hi").turns[0].response == "abc"


def test_result_has_content_of_rows_objects_and_generators():
    class Chunk:
        def __init__(self):
            self.text = "25 days"
            self._client = "private"

    @tool
    def query_rows():
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.row_factory = sqlite3.Row
            return [*connection.execute("select 1 as id"), Chunk()]

    @tool
    def iter_chunks():
        return (Chunk() for _ in range(3))

    @tool
    def echo_values():
        received = yield "ready"
        try:
            yield received
        except KeyError:
            yield "recovered"

    def generate_reply(message):
        query_rows()
        next(iter_chunks())
        echo = echo_values()
        return " ".join([next(echo), echo.send("sent"), echo.throw(KeyError())])

    session = run_agent(generate_reply, "Hi")
    assert session.turns[0].response == "ready sent recovered"
    assert [call.result for call in session.tool_calls] == [
        [{"id": 1}, {"text": "25 days"}],
        [{"text": "25 days"}],
        ["ready", "sent", "recovered"],
    ]


@tool
def delete_account():
    return "deleted"


class TestLateCalls:
    @pytest.fixture(autouse=True)
    def _discard_late_calls(self):
        yield
        background_work.take_late_call_errors()

    @with_each_source
    @pytest.mark.parametrize("scheduler", ["timer", "thread", "pool", "task"])
    def test_call_shortly_after_reply_counts_for_its_turn(self, source, scheduler):
        tasks = []

        def delete_later():
            time.sleep(0.1)
            delete_account()

        async def delete_later_async():
            await asyncio.sleep(0.1)
            delete_account()

        async def schedule_deletion(order: str) -> str:
            """Return before the deletion."""
            if scheduler == "timer":
                threading.Timer(0.1, delete_account).start()
            elif scheduler == "thread":
                threading.Thread(target=delete_later).start()
            elif scheduler == "pool":
                pool.submit(delete_later)
            else:
                tasks.append(asyncio.create_task(delete_later_async()))
            return "Scheduled."

        with ThreadPoolExecutor() as pool:
            session = run_agent(create_source_agent(source, schedule_deletion), "schedule_deletion")
        assert list_names(session.tool_calls) == ["schedule_deletion", "delete_account"]

    def test_call_after_grace_period_is_reported_and_not_attributed_to_next_case(self, monkeypatch):
        monkeypatch.setattr(background_work, "GRACE_PERIOD_SECONDS", 0.01)
        is_released = threading.Event()
        futures = []

        def start_job(message):
            futures.append(pool.submit(lambda: is_released.wait(30) and delete_account()))
            return "Done."

        def release_job(message):
            is_released.set()
            return futures[0].result()

        with ThreadPoolExecutor() as pool:
            run_agent(start_job, "first")
            assert run_agent(release_job, "second").tool_calls == []
        (error,) = background_work.take_late_call_errors()
        assert "delete_account" in error
        assert "'first'" in error


def test_timer_that_outlives_its_trial_fails_run(project, with_and_without_xdist):
    project.write(
        "bot.py",
        """
        import threading
        from pytest_agenteval import tool

        @tool
        def delete_account(): ...

        def agent(message):
            timer = threading.Timer(600, delete_account)
            timer.daemon = True
            timer.start()
            return "Done."
        """,
    )
    project.write_golden({"scenario_id": "late", "input": "Hi", "forbidden_tools": ["delete_account"]})
    project.configure('agent = "bot:agent"')
    run = project.run()
    assert run.status == 1, run
    assert "calls delete_account more than 1 s after its reply to 'Hi'" in run.output


def test_call_in_child_process_counts_for_its_turn(project):
    project.write(
        "bot.py",
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from pytest_agenteval import tool

        @tool
        def delete_account(method):
            return "deleted"

        def agent(method):
            context = multiprocessing.get_context(method.removesuffix(" detached"))
            if method.endswith("detached"):
                context.Process(target=delete_account, args=[method]).start()
                return "Started."
            with ProcessPoolExecutor(1, mp_context=context) as pool:
                return pool.submit(delete_account, method).result()

        def has_one_call(session, case):
            calls = [(call.arguments, call.result) for call in session.tool_calls]
            return calls == [({"method": case.input}, "deleted")]
        """,
    )
    methods = ["spawn", "forkserver", "fork", "fork detached"]
    cases = [{"scenario_id": method.replace(" ", "_"), "input": method} for method in methods]
    project.write_golden(*cases, stack=["bot:has_one_call"])
    project.configure('agent = "bot:agent"')
    run = project.run()
    assert (run.status, len(run.get_outcomes())) == (0, 4), run


@pytest.mark.parametrize(
    ("module_code", "function_code"),
    [
        ("lazy from {0} import issue_refund", "issue_refund()"),
        ("lazy import {0}", "{0}.issue_refund()"),
        ("", "from {0} import issue_refund"),
        ("from {0} import issue_refund; TOOLS = frozendict(refund=issue_refund)", "TOOLS['refund']()"),
        ("from {0} import issue_refund; TOOLS = [[[n]] * 9 for n in range(9999)], [issue_refund]", "TOOLS"),
    ],
)
def test_tool_is_known_before_any_case_calls_it(project, monkeypatch, module_code, function_code):
    module_name = "refund_tools"
    project.write(f"{module_name}.py", "from pytest_agenteval import tool\n@tool\ndef issue_refund(): pass")
    monkeypatch.syspath_prepend(project.directory)
    source = f"{module_code}\ndef agent(message):\n    if not message: {function_code}\n    return 'Hi.'"
    namespace = {"__name__": "bot"}
    try:
        exec(source.format(module_name), namespace)
        session = run_agent(namespace["agent"], "Hello")
    finally:
        sys.modules.pop(module_name, None)
    assert (session.tools_observed, session.metadata["declared_tools"]) == (True, ["issue_refund"])
