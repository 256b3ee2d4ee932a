"""Prefetching, and compatibility with pytest's features and with other plugins."""

import json
import sys

import pytest

from harness.project import build_messages

# The barrier releases only when four trials run concurrently.
BARRIER_AGENT = """
    import logging, threading
    barrier = threading.Barrier(4, timeout=20)

    def make():
        def agent(text):
            barrier.wait()
            print(f"printed {text}")
            logging.warning("logged %s", text)
            return text
        return agent
"""
RECORDING_AGENT = """
    import pathlib, threading
    def agent(text):
        pathlib.Path(f"ran-{text}").touch(exist_ok=False)
        return f"{text} on {threading.current_thread().name}"
"""
CASES = "CASES = [dict(scenario_id=f'c{i}', input=f'c{i}', expected_response=f'c{i}') for i in range(6)]"


def write_echo_cases(project, count, name="cases", first_index=0):
    cases = (
        {"scenario_id": f"c{i}", "input": f"c{i}", "expected_response": f"c{i}"}
        for i in range(first_index, first_index + count)
    )
    project.write_golden(*cases, stack="Check.Contains", name=name)


def list_executed_cases(project):
    return sorted(path.name.removeprefix("ran-") for path in project.directory.glob("ran-*"))


def test_run_without_flag_skips_evaluations_and_has_no_side_effects(project):
    project.write(".env", "LEAKED=1")
    project.write("broken.golden.yaml", "[")
    project.write(
        "test_it.py",
        """
        import os, sys, pytest

        @pytest.mark.agenteval("support", cases="missing.jsonl")
        def test_marked(case): ...

        def test_fixture(agenteval): ...

        def test_plain():
            heavy = {"pydantic", "boto3", "yaml", "urllib3", "deepeval", "numpy", "opentelemetry", "jinja2"}
            assert not heavy & {*sys.modules}
            assert "LEAKED" not in os.environ
        """,
    )
    project.write("conftest.py", "import socket\nsocket.socket.connect = None")
    original_paths = set(project.directory.rglob("*"))
    run = project.run_pytest("-rs", "-p", "no:cacheprovider", env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert "1 passed, 3 skipped" in run.output
    assert "run it with --agenteval" in run.output
    assert set(project.directory.rglob("*")) == original_paths


def test_run_without_flag_imports_no_third_party_package(project):
    project.write(
        "test_it.py",
        """
        import json, pathlib, sys

        def test_plain():
            pathlib.Path("modules.json").write_text(json.dumps(list(sys.modules)))
        """,
    )

    def list_imported_modules(*options):
        assert project.run_command([sys.executable, "-m", "pytest", *options], preload=False).status == 0
        return set(json.loads((project.directory / "modules.json").read_text()))

    # The project disables plugin autoloading, so only the first run loads the plugin.
    added_modules = list_imported_modules("-p", "agenteval") - list_imported_modules()
    assert "pytest_agenteval.plugin" in added_modules
    added_packages = {name.partition(".")[0] for name in added_modules}
    assert added_packages - sys.stdlib_module_names == {"pytest_agenteval"}


def test_agents_run_concurrently_across_files_with_output_captured_per_item(project):
    project.configure('agent_factory = "bot:make"\nconcurrency = 4')
    project.write("bot.py", BARRIER_AGENT)
    for index in range(4):
        write_echo_cases(project, 1, name=f"file{index}", first_index=index)
    run = project.run("-o", "junit_logging=all")
    assert run.status == 0
    for name, testcase in run.junit.items():
        captured = testcase.find("system-out").text
        assert (captured.count("printed"), captured.count("logged")) == (1, 1)
        assert f"printed {name}" in captured
        assert f"logged {name}" in captured


def test_agents_run_concurrently_within_each_worker(project):
    project.configure('agent_factory = "bot:make"\nconcurrency = 8')
    project.write("bot.py", BARRIER_AGENT)
    write_echo_cases(project, 8)
    assert project.run("-n", "2").status == 0


@pytest.mark.parametrize("definition", ["def", "async def"])
def test_marked_functions_run_concurrently(project, definition):
    project.write("bot.py", BARRIER_AGENT)
    body = "await case.arun(make())" if "async" in definition else "case.run(make())"
    project.write(
        "test_it.py",
        f"""
        import pytest
        from bot import make
        {CASES}

        @pytest.mark.agenteval("Check.Contains", cases=CASES[:4])
        {definition} test_it(case):
            return {body}
        """,
    )
    assert project.run("-p", "asyncio", "--asyncio-mode=auto").status == 0


@pytest.mark.usefixtures("with_and_without_xdist")
def test_shared_agent_runs_one_trial_at_a_time(project):
    project.configure('agent = "bot:agent"')
    project.write(
        "bot.py",
        """
        import threading, time
        lock = threading.Lock()
        def agent(text):
            assert lock.acquire(blocking=False)
            time.sleep(0.02)
            lock.release()
            return text
        """,
    )
    write_echo_cases(project, 6)
    project.write(
        "test_it.py",
        f"import pytest, bot\n{CASES}\n@pytest.mark.agenteval('Check.Contains', cases=CASES)\n"
        "def test_it(case): return case.run(bot.agent)",
    )
    assert project.run().status == 0


@pytest.mark.parametrize("options", [["-n", "2"], ["-n", "2", "--dist", "worksteal"], ["-k", "c1 or c4"]])
def test_only_selected_cases_run_and_each_runs_once(project, options):
    project.configure('agent = "bot:agent"\nconcurrency = 8')
    project.write("bot.py", RECORDING_AGENT)
    write_echo_cases(project, 10)
    assert project.run(*options).status == 0
    assert len(list_executed_cases(project)) == (2 if "-k" in options else 10)


def test_concurrency_1_runs_agent_on_main_thread(project):
    project.configure('agent = "bot:agent"\nconcurrency = 1')
    project.write("bot.py", RECORDING_AGENT)
    project.write_golden(
        {"scenario_id": "c", "input": "c", "expected_response": "MainThread"}, stack="Check.Contains"
    )
    assert project.run().status == 0


def test_function_fixtures_are_set_up_for_each_trial(project):
    project.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture
        def agenteval_agent(request, monkeypatch, tmp_path):
            monkeypatch.setenv("ITEM_NAME", request.node.name)
            def agent(text):
                (tmp_path / "used").touch(exist_ok=False)
                return os.environ["ITEM_NAME"]
            return agent
        """,
    )
    write_echo_cases(project, 3)
    run = project.run("--agenteval-trials=3")
    assert (run.status, run.get_gate("Check.Contains")["passed"]) == (0, 9)
    assert "ran one at a time" in run.output


def test_module_fixture_is_not_used_by_another_parameter_or_after_teardown(project):
    project.write(
        "test_it.py",
        f"""
        import time, pytest
        {CASES}

        @pytest.fixture(scope="module", params=["a", "b"])
        def resource(request):
            state = dict(name=request.param, open=True)
            yield state
            state["open"] = False

        @pytest.mark.agenteval("Check.Contains", cases=CASES)
        def test_it(case, resource):
            time.sleep(0.01 if case.scenario_id == "c0" else 0.1)
            open(f"ran-{{resource['name']}}-{{case.scenario_id}}-{{resource['open']}}", "x")
            return case.run(lambda text: "wrong" if text == "c0" else text)
        """,
    )
    project.run()
    assert list_executed_cases(project) == [f"{name}-c{i}-True" for name in "ab" for i in range(6)]
    for path in project.directory.glob("ran-*"):
        path.unlink()
    project.run("-x")
    assert all(name.startswith("a-") and name.endswith("True") for name in list_executed_cases(project))


@pytest.mark.usefixtures("with_and_without_xdist")
def test_skip_and_xfail_keep_their_pytest_semantics(project):
    project.write("bot.py", RECORDING_AGENT)
    project.write(
        "test_it.py",
        """
        import pytest, bot
        from pytest_agenteval import Case

        def param(name, expected, *marks):
            return pytest.param(Case(scenario_id=name, input=name, expected_response=expected), marks=marks)

        @pytest.mark.agenteval("Check.Contains")
        @pytest.mark.parametrize("case", [
            param("passes", "passes"),
            param("skipped", "no", pytest.mark.skipif(True, reason="no")),
            param("known_failure", "other", pytest.mark.xfail(raises=AssertionError, strict=True)),
            param("skips_itself", "no"),
        ])
        def test_it(case):
            if case.scenario_id == "skips_itself":
                pytest.skip("later")
            return case.run(bot.agent)
        """,
    )
    run = project.run()
    assert (run.status, list_executed_cases(project)) == (0, ["known_failure", "passes"])
    assert "1 passed, 2 skipped, 1 xfailed" in run.output


def test_markers_merge_and_the_closest_takes_precedence(project):
    project.write(
        "test_it.py",
        f"""
        import pytest
        pytestmark = pytest.mark.agenteval({{"Check.ExactMatch": True, "Check.ToolErrors": True}})

        @pytest.mark.agenteval({{"Check.Contains": True}})
        class TestIt:
            @pytest.mark.agenteval({{"Check.ExactMatch": False}})
            def test_it(self, agenteval):
                results = agenteval.check({build_messages("q", "a b c")}, expected_response="b")
                assert [result.dimension for result in results] == ["Check.ToolErrors", "Check.Contains"]

        def test_expects_a_violation(agenteval):
            with pytest.raises(AssertionError, match="Check.ExactMatch failed"):
                agenteval.check({build_messages("q", "a b c")}, expected_response="b")

        def test_checks_nothing(): ...
        """,
    )
    failures = project.run().junit_failures
    assert list(failures) == ["test_checks_nothing"]
    assert "evaluated nothing" in failures["test_checks_nothing"]


@pytest.mark.usefixtures("with_and_without_xdist")
def test_run_with_other_plugins_and_warnings_as_errors_passes(project, judge):
    project.configure('agent_factory = "bot:make"\njudge = "openai:test"')
    project.write("bot.py", "def make():\n    async def agent(text): return text\n    return agent")
    project.write_golden(
        *({"scenario_id": f"c{i}", "input": f"q{i}", "expected_response": "a"} for i in range(6))
    )
    plugin_names = ["asyncio", "anyio", "pytest_cov", "timeout", "randomly", "rerunfailures", "deepeval"]
    options = [
        "--cov=bot",
        "--timeout=120",
        "--reruns=1",
        "-o",
        "asyncio_default_fixture_loop_scope=function",
    ]
    deepeval_filters = [
        "-Wignore:'asyncio.iscoroutinefunction' is deprecated:DeprecationWarning",
        "-Wignore:'return' in a 'finally' block:SyntaxWarning",  # when pytest rewrites its assertions
    ]
    run = project.run(
        *(f"-p{name}" for name in plugin_names), *options, "-Werror", *deepeval_filters, preload=False
    )
    assert (run.status, run.get_gate("Builtin.Correctness")["passed"]) == (0, 6), run


def test_long_run_prints_progress(project):
    project.configure('agent = "bot:agent"')
    project.write("bot.py", "import time\ndef agent(text): return time.sleep(0.2) or text")
    project.write(
        "conftest.py", "from pytest_agenteval.plugin import progress\nprogress.INTERVAL_SECONDS = 0.02"
    )
    write_echo_cases(project, 2)
    assert "agenteval: 1 of 2 cases done, 0 failed, after" in project.run().output
