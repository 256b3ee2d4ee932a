"""Additional rounds, pytest's hooks and fixtures, and debugging, through real pytest runs."""

import json
import sys

import pytest

from harness.noisy import NoisySuite

LOGGING_FIXTURE = """
    import os, pytest

    @pytest.fixture(scope="session", autouse=True)
    def backend():
        with open("fixture.log", "a") as log:
            log.write(f"setup {os.getpid()}\\n")
        yield
        with open("fixture.log", "a") as log:
            log.write(f"teardown {os.getpid()}\\n")
"""
BARRIER_AGENT = """
    import threading
    barrier = threading.Barrier(2, timeout=20)

    def make():
        return lambda text: f"{barrier.wait()} {text}"
"""


def write_echo_cases(project, *names, **fields):
    cases = ({"scenario_id": name, "input": name, "expected_response": name, **fields} for name in names)
    project.write_golden(*cases, stack="Check.Contains")


@pytest.fixture
def suite(project):
    noisy_suite = NoisySuite(project)
    noisy_suite.record_baseline()
    return noisy_suite


@pytest.mark.usefixtures("with_and_without_xdist")
def test_additional_rounds_reuse_the_process_and_its_session_fixtures(project, suite):
    project.write("conftest.py", LOGGING_FIXTURE)
    suite.set_scores(c2=[0])
    run = project.run()
    events = [line.split() for line in (project.directory / "fixture.log").read_text().splitlines()]
    process_ids = {process_id for _, process_id in events}
    assert (run.status, suite.count_trials("c2") > 2, len(run.junit)) == (1, True, 7)
    assert len(process_ids) == (2 if project.xdist_arguments else 1)
    assert sorted(events) == sorted([phase, key] for phase in ("setup", "teardown") for key in process_ids)


def test_additional_rounds_test_the_agent_that_a_driver_script_configured(project, suite):
    project.write(
        "driver.py",
        """
        import sys, pytest, bot
        make = bot.make
        bot.make = lambda case: (lambda text: "0") if case.scenario_id == "c1" else make(case)
        sys.exit(pytest.main(["-p", "agenteval", "--agenteval"]))
        """,
    )
    run = project.run_command([sys.executable, "driver.py"])
    assert (run.status, "c1 (5/5 to 0/" in run.output) == (1, True)


@pytest.mark.parametrize("mode", ["loadgroup", "loadfile", "worksteal"])
def test_additional_trials_run_in_the_worker_that_ran_the_case(project, suite, mode):
    project.write(
        "conftest.py",
        """
        import os, pytest

        def pytest_itemcollected(item):
            item.add_marker(pytest.mark.xdist_group("even" if item.name[-1] in "024" else "odd"))

        @pytest.fixture(autouse=True)
        def log_worker(request):
            open(f"worker.{request.node.name}.{os.environ['PYTEST_XDIST_WORKER']}", "w").close()
        """,
    )
    suite.set_scores(c1=[0, 0, 1], c2=[0, 0, 1])
    assert project.run("-n", "2", "--dist", mode).status in (0, 1)
    workers = dict(path.name.split(".")[1:] for path in project.directory.glob("worker.*"))
    assert (len(list(project.directory.glob("worker.*"))), suite.count_trials("c1") > 2) == (6, True)
    assert mode == "worksteal" or workers["c0"] == workers["c2"] == workers["c4"]


def test_additional_trials_ask_only_the_judges_in_doubt(project, judge):
    suite = NoisySuite(project)
    project.configure(
        """
        agent_factory = "bot:make"
        judge = "openai:test"
        stack = { "bot:score" = { min = 1, pass_rate = "baseline" }, "Builtin.Helpfulness" = true }
        """
    )
    suite.record_baseline()
    suite.set_scores(c2=[0])
    judge.requests.clear()
    run = project.run("--agenteval-verdicts=refresh")
    assert (run.status, suite.count_trials("c2") > 2) == (1, True)
    assert (run.get_gate("Builtin.Helpfulness")["outcome"], len(judge.requests)) == ("passed", 2)


@pytest.mark.usefixtures("with_and_without_xdist")
@pytest.mark.parametrize(
    ("scope", "action", "failed_test"),
    [
        ("function", "yield; assert not is_additional(request)", "teardown"),
        ("session", "yield; assert False", "teardown"),
        ("function", "yield is_additional(request) and pytest.skip('no')", "complete"),
    ],
)
def test_fixture_fault_in_additional_round_fails_the_run(project, suite, scope, action, failed_test):
    project.write(
        "conftest.py",
        f"""
        import pytest
        names = []

        def is_additional(request):
            names.append(request.node.name)
            return names.count(request.node.name) > 1

        @pytest.fixture(scope="{scope}", autouse=True)
        def faulty(request):
            {action}
        """,
    )
    suite.set_scores(c2=[0, 1])
    run = project.run()
    assert (run.status, list(run.junit_failures)) == (1, [failed_test]), run
    assert run.report["status"] != "passed"


def test_worker_crash_in_additional_round_makes_the_run_incomplete(project, suite):
    project.write(
        "conftest.py",
        """
        import os
        def pytest_runtest_call(item):
            if hasattr(item, "has_run"):
                os._exit(1)
            item.has_run = True
        """,
    )
    suite.set_scores(c2=[0, 1])
    run = project.run("-n", "2")
    assert (run.status, run.report["status"]) == (1, "incomplete")
    assert "went down in an additional round" in run.junit_failures["complete"]


def test_worker_crash_in_initial_round_does_not_hang_idle_workers(project, suite):
    project.write(
        "conftest.py", "import os\ndef pytest_runtest_call(item): item.name == 'c5' and os._exit(1)"
    )
    run = project.run("-n", "2", timeout=60)
    assert (run.status, run.report["status"]) == (1, "incomplete")


def test_additional_round_gives_a_test_class_a_new_instance(project):
    suite = NoisySuite(project, cases=1)
    project.write(
        "test_it.py",
        """
        import bot, pytest
        from pytest_agenteval import Case

        class TestIt:
            @pytest.mark.agenteval(cases=[Case(scenario_id="own", input="q")], trials=1)
            def test_it(self, case, agenteval, subtests):
                with subtests.test():
                    assert not vars(self)
                self.has_run = True
                agenteval.check(case.run(bot.make(case)))
        """,
    )
    suite.record_baseline()
    suite.set_scores(c0=[0, 1], own=[0, 1])
    run = project.run("-n", "2")
    assert (run.status, suite.count_trials("own") > 1) == (0, True), run


@pytest.mark.usefixtures("with_and_without_xdist")
def test_plugin_hooks_run_before_the_agent_and_are_named(project):
    project.configure('agent = "bot:agent"\nconcurrency = 4')
    project.write(
        "bot.py", "import os\ndef agent(text): open(f'ran-{text}', 'x').close(); return os.environ['NAME']"
    )
    project.write("conftest.py", "pytest_plugins = ['guard']")
    project.write(
        "guard.py",
        """
        import os, pytest

        def pytest_runtest_setup(item):
            if item.name == "c":
                pytest.skip("destructive")

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(item):
            os.environ["NAME"] = item.name
            return (yield)
        """,
    )
    write_echo_cases(project, "a", "b", "c", "d")
    run = project.run()
    assert (run.status, (project.directory / "ran-c").exists()) == (0, False)
    assert "because of the plugin 'guard'" in run.output


def test_offered_overlap_ignore_setting_restores_the_overlap(project):
    project.write("bot.py", BARRIER_AGENT)
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def set_environment(monkeypatch):
            monkeypatch.setenv("STAGE", "test")

        def pytest_runtest_setup(item): ...
        """,
    )
    write_echo_cases(project, "a", "b")
    project.configure('agent = "builtins:ascii"')
    (note,) = project.run().report["notes"]
    setting = 'overlap_ignore = ["set_environment", "conftest.py"]'
    assert setting in note
    assert "with -n" in note
    project.configure(f'agent_factory = "bot:make"\n{setting}')
    run = project.run()
    assert (run.status, run.report["notes"]) == (0, [])


def test_known_plugins_keep_the_overlap(project):
    project.configure('agent_factory = "bot:make"')
    project.write("bot.py", BARRIER_AGENT)
    write_echo_cases(project, "a", "b")
    run = project.run_command(
        [sys.executable, "-m", "pytest", "--agenteval", "--cov=bot", "--timeout=100", "--reruns=1"],
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""},
    )
    assert (run.status, "one at a time" in run.output) == (0, False), run


@pytest.mark.parametrize("definition", ["def", "async def"])
def test_chat_uses_the_agent_fixture(project, definition):
    project.configure('agent = "builtins:ascii"')
    say = "await agenteval.chat().asay" if definition == "async def" else "agenteval.chat().say"
    project.write(
        "test_it.py",
        f"""
        import pytest

        @pytest.fixture
        {definition} agenteval_agent():
            return lambda text: "sandbox"

        @pytest.mark.agenteval("Check.ExactMatch")
        {definition} test_it(agenteval):
            {say}("hi", expected_response="sandbox")
        """,
    )
    assert project.run("-p", "asyncio", "--asyncio-mode=auto").get_outcomes() == {"test_it": ["passed"]}


def test_async_agent_fixture_for_golden_file_is_rejected_with_alternative(project):
    project.write("conftest.py", "import pytest\n@pytest.fixture\nasync def agenteval_agent(): yield ascii")
    write_echo_cases(project, "a")
    run = project.run("-p", "asyncio", "--asyncio-mode=auto")
    assert (run.status, "async `agent_factory`" in run.output) == (4, True)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_timeout_names_the_agent_or_the_evaluator(project, concurrency):
    project.configure(f'agent = "bot:agent"\nstack = "bot:check"\ntimeout = 0.5\nconcurrency = {concurrency}')
    project.write(
        "bot.py",
        """
        import time
        def agent(text): return time.sleep(9 * (text == "agent")) or text
        def check(turn): return time.sleep(9) or True
        """,
    )
    project.write_golden(*({"scenario_id": name, "input": name} for name in ("agent", "evaluator")))
    failures = project.run().junit_failures
    assert "the agent timed out" in failures["agent"]
    assert "the evaluator check timed out" in failures["evaluator"]


def test_garbage_collector_state_is_unchanged_while_user_code_runs(project):
    project.configure('agent = "bot:agent"')
    check = "import gc\nassert gc.isenabled() and gc.get_freeze_count() < 1000\n"
    project.write("bot.py", f"{check}def agent(text): return exec({check!r}) or text")
    project.write("test_imported.py", check)
    write_echo_cases(project, "a", "b")
    assert project.run(preload=False).status == 0


def test_pdb_opens_on_tolerated_trial_and_no_additional_trial_runs(project, suite):
    suite.set_scores(c2=[0])
    commands = "p 'reply', session.turns[0].response, results[0].outcome, case.scenario_id\ncontinue\n"
    run = project.run("--pdb", stdin=commands)
    assert "('reply', '0', 'failed', 'c2')" in run.output
    assert (run.status, suite.count_trials()) == (1, 6)


@pytest.mark.parametrize("options", [[], ["--pdb"]])
def test_breakpoint_in_agent_and_evaluator_is_usable_and_suspends_the_timeout(project, options):
    project.configure('agent_factory = "bot:make"\nstack = "bot:check"\ntimeout = 1')
    project.write(
        "bot.py",
        """
        def make():
            def agent(text):
                if text == "c":
                    breakpoint()
                return text
            return agent

        def check(turn):
            if turn.input == "c":
                breakpoint()
            return True
        """,
    )
    project.write_golden(*({"scenario_id": name, "input": name} for name in "abcd"))
    commands = "p text * 3\np __import__('time').sleep(1.3)\ncontinue\np turn.input * 4\ncontinue\n"
    run = project.run(*options, stdin=commands, timeout=60)
    assert (run.status, "'ccc'" in run.output, "'cccc'" in run.output) == (0, True, True), run


def test_quitting_the_debugger_ends_the_run(project):
    project.configure('agent = "bot:agent"')
    project.write("bot.py", "def agent(text):\n    breakpoint()\n    return text")
    write_echo_cases(project, "a", "b")
    run = project.run(stdin="quit\n", timeout=60)
    assert (run.status, run.report["status"]) == (2, "incomplete"), run


def test_verbose_failure_shows_conversation_and_json_report_does_not(project):
    project.configure('agent = "bot:agent"')
    project.write(
        "bot.py",
        """
        from pytest_agenteval import tool
        @tool
        def find_order(number): return "lost"
        def agent(text): return find_order(7) and "Sorry."
        """,
    )
    write_echo_cases(project, "where")
    run = project.run("-vv")
    assert '| user: where\n  | tool: find_order({"number": 7}) -> lost\n  | agent: Sorry.' in run.output
    assert "find_order({" not in json.dumps(run.report)
    assert "lost" not in json.dumps(run.report["results"])
    assert "| user: where" not in project.run().output


def test_evaluator_assert_shows_values_and_test_assert_is_no_dimension_error(project):
    project.configure('agent = "bot:agent"')
    project.write(
        "bot.py", "def agent(text): return text\ndef check(turn): assert [turn.response] == ['it-1']"
    )
    project.write_golden({"scenario_id": "golden", "input": "it-2"}, stack="bot:check")
    project.write(
        "test_it.py",
        """
        import pytest
        from pytest_agenteval import Case
        pytestmark = pytest.mark.agenteval("Check.Contains")

        @pytest.mark.agenteval(cases=[Case(scenario_id="own", input="a", expected_response="a")])
        def test_returning(case):
            session = case.run(lambda text: text)
            assert len(session.turns) == 2
            return session

        def test_interactive(agenteval):
            assert agenteval.chat().say("a", expected_response="a").response == "b"
        """,
    )
    run = project.run()
    failures = run.junit_failures
    assert "assert ['it-2'] == ['it-1']" in failures.pop("golden")
    assert {name: message.partition("\n")[0] for name, message in failures.items()} == {
        "test_returning[own]": "AssertionError: assert 1 == 2",
        "test_interactive": "AssertionError: assert 'a' == 'b'",
    }
    assert (run.report["status"], run.get_gate("Check.Contains")["errors"]) == ("failed", 0)


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("pytest.ini", "[pytest]\npythonpath = src"),
        ("pytest.toml", '[pytest]\npythonpath = ["src"]'),
        ("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["src"]\n[tool.agenteval]'),
    ],
)
def test_command_honours_pythonpath_and_its_stack_may_leave_expectations_unread(project, filename, content):
    project.write(filename, content)
    project.write("src/checks.py", "def is_short(turn): return len(turn.response) < 5")
    session = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    project.write_golden({"scenario_id": "c", "session": session, "expected_response": "other"})
    run = project.run_cli("evaluate", "cases.golden.json", "--stack=checks:is_short")
    assert (run.status, "a partial run" in run.output) == (0, True), run
