"""The `agenteval` fixture and its `Chat` object."""

import pytest

FIXTURE_TESTS = """
    import itertools, threading
    import pytest
    from pytest_agenteval import Case, evaluator

    @evaluator
    def is_polite(turn):
        return "RUDE" not in turn.response

    pytestmark = pytest.mark.agenteval({is_polite: True})
    exact_match = pytest.mark.agenteval({"Check.ExactMatch": True})
    uppercase_agent = str.upper

    @exact_match
    def test_markers_are_merged(agenteval):
        chat = agenteval.chat(uppercase_agent)
        assert chat.say("hi", expected_response="HI").response == "HI"
        assert {r.dimension for r in agenteval.check(chat.session)} == {"is_polite", "Check.ExactMatch"}

    @exact_match
    def test_all_violations_are_listed(agenteval):
        chat = agenteval.chat(uppercase_agent)
        chat.say("rude", expected_response="sorry")
        agenteval.check(chat.session)

    @exact_match
    def test_without_check(agenteval):
        agenteval.chat(uppercase_agent).say("hi", expected_response="bye")

    def test_turn_after_check(agenteval):
        chat = agenteval.chat(uppercase_agent)
        chat.say("hi")
        agenteval.check(chat.session)
        chat.say("rude")

    def test_checks_one_chat_of_two(agenteval):
        first = agenteval.chat(uppercase_agent)
        second = agenteval.chat(uppercase_agent)
        first.say("hi")
        second.say("rude")
        agenteval.check(first.session)

    def test_unused_expectation(agenteval):
        agenteval.check(Case(scenario_id="inline", input="hi", expected_response="bye").run(uppercase_agent))

    def test_evaluates_nothing(agenteval):
        pass

    def hanging_agent(message):
        threading.Event().wait()

    def test_say_times_out(agenteval):
        agenteval.chat(hanging_agent).say("hi")

    def test_run_times_out(agenteval):
        return Case(scenario_id="inline", input="hi").run(hanging_agent)

    @pytest.fixture
    def fixture_values():
        return []

    trial_inputs = iter(["hi", "rude", "hi"])

    @pytest.mark.agenteval(trials=3)
    def test_trials(agenteval, fixture_values):
        fixture_values.append(1)
        assert fixture_values == [1]
        agenteval.chat(uppercase_agent).say(next(trial_inputs))

    replies = iter(["hi"])

    @pytest.mark.agenteval(trials=2)
    def test_raises_in_second_trial(agenteval):
        agenteval.chat(lambda message: [*replies][0]).say("hi")
"""


@pytest.mark.usefixtures("with_and_without_xdist")
def test_fixture_evaluates_every_turn_and_reports_each_failure(project):
    project.configure("timeout = 1")
    project.write("test_it.py", FIXTURE_TESTS)
    run = project.run()
    failures = {name: message for name, message in run.junit_failures.items() if name.startswith("test_")}
    expected = {
        "test_all_violations_are_listed": "is_polite, Check.ExactMatch failed",
        "test_without_check": "Check.ExactMatch failed",
        "test_turn_after_check": "is_polite failed",
        "test_checks_one_chat_of_two": "is_polite failed",
        "test_unused_expectation": "no evaluator in its stack reads `expected_response`",
        "test_evaluates_nothing": "evaluated nothing",
        "test_say_times_out": "the agent timed out",
        "test_run_times_out": "the agent timed out",
        "test_trials": "is_polite failed",
        "test_raises_in_second_trial": "IndexError",
    }
    assert failures.keys() == expected.keys(), run
    for name, expected_text in expected.items():
        assert expected_text in failures[name]
    assert run.get_outcomes()["test_trials"] == ["passed", "failed"]
    assert run.get_outcomes()["test_raises_in_second_trial"] == ["passed", "error"]


EVENT_LOOP_TESTS = """
    import asyncio
    import pytest, pytest_asyncio
    from pytest_agenteval import Case, tool

    pytestmark = pytest.mark.agenteval(["Check.ExactMatch", "Builtin.TrajectoryExactOrderMatch"])
    EXPECTED = {"expected_response": "HI", "expected_trajectory": ["fetch_uppercase"]}
    CASE = Case(scenario_id="one", input="hi", **EXPECTED)

    class Client:
        '''Like a connection, it runs a task on the loop that created it and fails on any other loop.'''

        def __init__(self):
            self.loop = asyncio.get_running_loop()
            self.jobs = asyncio.Queue()
            self.worker = self.loop.create_task(self.process_jobs())

        async def process_jobs(self):
            while True:
                message, future = await self.jobs.get()
                future.set_result(fetch_uppercase(message))

        async def __call__(self, message):
            assert asyncio.get_running_loop() is self.loop
            future = self.loop.create_future()
            await self.jobs.put((message, future))
            return await future

    @tool
    def fetch_uppercase(message):
        return message.upper()

    async def open_client():
        client = Client()
        yield client
        client.worker.cancel()

    @pytest_asyncio.fixture
    async def asyncio_client():
        return Client()

    @pytest.fixture
    async def anyio_client():
        return Client()

    @pytest.fixture
    def anyio_backend():
        return "asyncio"

    def test_plain(agenteval):
        agenteval.chat().say("hi", **EXPECTED)

    @pytest.mark.asyncio
    async def test_sync_calls_inside_a_loop(agenteval):
        agenteval.chat().say("hi", **EXPECTED)

    @pytest.mark.asyncio
    async def test_factory_client_runs_on_background_loop(agenteval):
        await agenteval.chat().asay("hi", **EXPECTED)

    @pytest.mark.asyncio
    async def test_asyncio_say(agenteval, asyncio_client):
        await agenteval.chat(asyncio_client).asay("hi", **EXPECTED)

    @pytest.mark.asyncio
    async def test_asyncio_run(agenteval, asyncio_client):
        agenteval.check(await CASE.arun(asyncio_client))

    @pytest.mark.anyio
    async def test_anyio_say(agenteval, anyio_client):
        await agenteval.chat(anyio_client).asay("hi", **EXPECTED)

    @pytest.mark.anyio
    async def test_anyio_run(agenteval, anyio_client):
        return await CASE.arun(anyio_client)

    @pytest.mark.asyncio
    async def test_timeout_without_patching_asyncio(agenteval, asyncio_client):
        with pytest.raises(TimeoutError, match="the agent timed out"):
            await agenteval.chat(lambda message: asyncio.Event().wait()).asay("hi")
        with pytest.raises(RuntimeError, match="already running"):
            asyncio.get_running_loop().run_until_complete(asyncio.Future())
        return await CASE.arun(asyncio_client)
"""


def test_async_agent_passes_in_sync_asyncio_and_anyio_tests(project):
    project.configure('agent_factory = "test_loops:open_client"\ntimeout = 2')
    project.write("test_loops.py", EVENT_LOOP_TESTS)
    run = project.run("-p", "pytest_asyncio.plugin", "-p", "anyio.pytest_plugin")
    assert run.status == 0, run
    assert list(run.get_outcomes().values()) == [["passed", "passed"]] * 8
