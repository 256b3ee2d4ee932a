"""Agent factories, exceptions and timeouts, tested in pytest subprocesses."""

import pytest

from harness.project import build_messages

FACTORY_MODULE = """
    import asyncio, contextlib, itertools, pathlib
    import pytest
    from pytest_agenteval import evaluator

    class Agent:
        def __init__(self, case=None):
            self.state = {"open": True, "inputs": [], "case": case and case.scenario_id}
        def __call__(self, message):
            self.state["inputs"].append(message)
            if message == "crash":
                raise RuntimeError("crm down")
            return "Done."
        def close(self):
            self.state["open"] = False
            with open("closed", "a") as file:
                file.write("x")

    def generator(case):
        agent = Agent(case)
        yield agent
        agent.close()

    async def async_generator(case):
        agent = Agent(case)
        task = asyncio.current_task()
        yield agent
        assert asyncio.current_task() is task
        agent.close()

    async def coroutine(case):
        return Agent(case)

    FACTORY_KINDS = {
        "class": Agent,
        "coroutine": coroutine,
        "generator": generator,
        "async_generator": async_generator,
        "manager": contextlib.contextmanager(generator),
        "async_manager": contextlib.asynccontextmanager(async_generator),
    }

    def factory(case):
        return FACTORY_KINDS[case.scenario_id.partition("-")[0]](case)

    @evaluator
    def has_fresh_open_state(session, case):
        return session.state == {"open": True, "inputs": ["a", "b"], "case": case.scenario_id}
"""
FACTORY_KINDS = ["class", "coroutine", "generator", "async_generator", "manager", "async_manager"]


@pytest.mark.usefixtures("with_and_without_xdist")
def test_each_factory_kind_creates_agent_per_trial_and_closes_it_after_evaluation(project):
    project.write("factories.py", FACTORY_MODULE)
    project.configure('agent_factory = "factories:factory"\ntrials = 2')
    scripts = {"passing": ["a", "b"], "crash": ["crash"]}
    cases = [
        {"scenario_id": f"{kind}-{key}", "turns": turns}
        for kind in FACTORY_KINDS
        for key, turns in scripts.items()
    ]
    project.write_golden(*cases, stack=["factories:has_fresh_open_state"])
    run = project.run()
    assert run.get_outcomes() == {
        f"{kind}-{key}": [outcome] * 2
        for kind in FACTORY_KINDS
        for key, outcome in [("passing", "passed"), ("crash", "error")]
    }, run
    assert len((project.directory / "closed").read_text()) == 4 * 2 * 2


FAILING_AGENT_MODULE = """
    import asyncio, collections, sys, threading
    attempts = collections.Counter()

    async def respond_async(message):
        if message == "async_exit":
            sys.exit(0)
        if message == "async_hang":
            await asyncio.Event().wait()
        return "Fine."

    def agent(message, history):
        if message == "crash":
            raise ValueError("crm down")
        if message == "exit":
            sys.exit(0)
        if message == "hang":
            threading.Event().wait()
        attempts[message] += 1
        if message == "always_down" or (message == "flaky" and attempts[message] < 3):
            raise ConnectionResetError(f"attempt {attempts[message]}, after {len(history)} messages")
        return respond_async(message)
"""


@pytest.mark.parametrize("concurrency", [8, 1])
def test_agent_failure_affects_only_its_case_and_skips_judge(project, judge, concurrency):
    project.write("failing_agent.py", FAILING_AGENT_MODULE)
    project.configure(f"""
        agent = "failing_agent:agent"
        judge = "openai:test"
        timeout = 1.5
        retry_on = "ConnectionError"
        concurrency = {concurrency}
    """)
    names = ["before", "crash", "exit", "async_exit", "hang", "async_hang", "flaky", "always_down", "after"]
    project.write_golden(
        *({"scenario_id": name, "turns": ["Hi", name], "expected_response": "Fine."} for name in names)
    )
    run = project.run()
    passing = ["before", "flaky", "after"]
    assert run.status == 1
    assert run.get_outcomes() == {name: ["passed" if name in passing else "error"] for name in names}, run
    assert len(judge.requests) == len(passing)
    failures = run.junit_failures
    assert "the agent raised ValueError: crm down" in failures["crash"]
    assert 'failing_agent.py", line 13, in agent' in failures["crash"]
    assert "pytest_agenteval" not in failures["crash"]
    assert all("the agent raised SystemExit: 0" in failures[name] for name in ("exit", "async_exit"))
    assert all(
        "the agent timed out: no result after 1.5 s" in failures[name] for name in ("hang", "async_hang")
    )
    assert 'failing_agent.py", line 17, in agent' in failures["hang"]
    assert "attempt 3, after 2 messages" in failures["always_down"]


def test_tool_checks_error_when_tools_are_unobserved(project):
    project.write(
        "bot.py",
        """
        from pytest_agenteval import evaluator

        def agent(message):
            messages = MESSAGES
            return {"text": "No.", "message": messages[-1], "messages": messages}[message]

        @evaluator
        def has_no_calls(session):
            return not session.tool_calls

        @evaluator
        def accept_call(tool_call):
            return True
        """.replace("MESSAGES", repr(build_messages("messages", "No."))),
    )
    project.configure('agent = "bot:agent"')
    orders = [f"Builtin.Trajectory{order}OrderMatch" for order in ("Exact", "In", "Any")]
    checks = [*orders, "Check.ForbiddenTools", "Check.ToolErrors", "bot:has_no_calls", "bot:accept_call"]
    fields = {"expected_trajectory": [], "forbidden_tools": ["pay"]}
    project.write_golden(
        *({"scenario_id": name, "input": name, **fields} for name in ("text", "message", "messages")),
        stack=checks,
    )
    run = project.run()
    outcomes = run.get_outcomes()
    assert outcomes["text"] == outcomes["message"] == ["error"] * len(checks)
    assert set(outcomes["messages"]) == {"passed", "not_applicable"}
    assert run.status == 1
    assert "unobserved" in run.junit_failures["text"]


def test_shared_agent_conversations_are_serialized(project):
    project.write(
        "test_shared.py",
        """
        import time
        import pytest
        from pytest_agenteval import Case

        last_message = None

        def agent(message):
            global last_message
            previous = last_message
            last_message = message
            time.sleep(0.01)
            return previous or "Hello."

        CASES = [Case(scenario_id=name, turns=[name, "again"], expected_response=name) for name in "abcdefgh"]

        @pytest.mark.agenteval(["Check.ExactMatch"], cases=CASES, trials=2)
        def test_it(case):
            return case.run(agent)
        """,
    )
    run = project.run()
    assert (run.status, len(run.report["results"])) == (0, 16), run


def test_adapter_finish_is_excluded_from_timeout(project):
    project.write(
        "conftest.py",
        """
        import time
        from pytest_agenteval import ToolCall

        class DeployedAgent:
            def __call__(self, message):
                return "Done."
            def finish(self, session):
                time.sleep(1.2)
                turns = [turn.replace(tool_calls=[ToolCall(name=turn.input)]) for turn in session.turns]
                return session.replace(turns=turns, tools_observed=True)

        def pytest_agenteval_agent(agent):
            return DeployedAgent if agent == {"queue": "support"} else None
        """,
    )
    project.configure('agent = { queue = "support" }\ntimeout = 1')
    project.write_golden({"scenario_id": "one", "turns": ["a", "b"], "expected_trajectory": ["a", "b"]})
    assert project.run().get_outcomes() == {"one": ["passed"]}
