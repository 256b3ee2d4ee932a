"""Stubs in golden files, marked tests and chats."""

AGENT = """
from pathlib import Path
from pytest_agenteval import tool

class RateLimitError(Exception):
    status_code = 429

@tool
def charge_card(order):
    return "charged"

def reply(message):
    with Path(f"{message}.log").open("a") as log:
        log.write("x")
    if message == "hello":
        return "Hello."
    if message == "unhandled":
        return charge_card(1)
    try:
        return charge_card(1)
    except TimeoutError:
        pass
    if message == "replaced":
        raise ConnectionError("gave up")
    if message == "throttled" and Path("throttled.log").read_text() == "x":
        raise RateLimitError("slow down")
    return charge_card(1)
"""


def test_golden_file_stubs_gate_and_injected_failure_is_not_retried(project):
    project.write("shop.py", AGENT)
    project.configure('agent = "shop:reply"\nretry_on = ["Exception"]')
    project.write(
        "shop.golden.yaml",
        """
        x-stubs: &timeout
          charge_card: { raises: TimeoutError, times: 1 }
        stack: { Check.ToolErrors: true }
        scenarios:
          - { scenario_id: handled, input: handled, stubs: *timeout }
          - { scenario_id: throttled, input: throttled, stubs: *timeout }
          - { scenario_id: replaced, input: replaced, stubs: *timeout }
          - { scenario_id: untriggered, input: hello, stubs: *timeout }
          - scenario_id: unhandled
            input: unhandled
            stubs: { charge_card: { raises: shop.RateLimitError } }
        """,
    )
    run = project.run()
    outcomes = run.get_outcomes()
    assert [name for name in outcomes if outcomes[name] == ["passed"]] == ["handled", "throttled"], run
    assert run.status == 1
    assert "`raises` was never triggered" in run.output
    attempt_counts = {path.stem: len(path.read_text()) for path in project.directory.glob("*.log")}
    assert attempt_counts == {"handled": 1, "throttled": 2, "replaced": 1, "hello": 1, "unhandled": 1}


def test_saved_sessions_keep_stubs(project):
    project.write("shop.py", AGENT)
    project.configure('agent = "shop:reply"')
    stubs = {"charge_card": {"raises": "TimeoutError", "times": 1}}
    project.write_golden({"scenario_id": "a", "input": "a", "stubs": stubs}, stack={"Check.ToolErrors": True})
    run = project.run("--agenteval-sessions=saved")
    assert run.status == 0, run
    run = project.run_cli("evaluate", "saved")
    assert run.status == 0, run


def test_report_shows_stub_and_judge_request_does_not(project, judge):
    project.write("shop.py", AGENT)
    project.configure('agent = "shop:reply"\njudge = "openai:test"')
    stubs = {"charge_card": {"raises": "TimeoutError", "times": 1}}
    stack = {"Builtin.GoalSuccessRate": True, "Check.ForbiddenTools": True}
    project.write_golden(
        {"scenario_id": "a", "input": "a", "stubs": stubs, "forbidden_tools": ["charge_card"]}, stack=stack
    )
    run = project.run("-vv")
    assert "[stub: raises] failed: TimeoutError" in run.output
    assert "TimeoutError" in str(judge.requests)
    assert "stub" not in str(judge.requests)


def test_python_tests_apply_and_verify_stubs(project):
    project.write("shop.py", AGENT)
    project.configure('agent = "shop:reply"')
    project.write(
        "test_shop.py",
        """
        import pytest
        from pytest_agenteval import Case, Session, Turn
        from shop import reply

        STUBS = {"charge_card": {"raises": TimeoutError, "times": 1}}
        CASES = [Case(scenario_id="a", input="pay", stubs=STUBS)]
        STACK = {"Check.ToolErrors": True}

        @pytest.mark.agenteval(STACK, cases=CASES)
        def test_marked(case):
            session = case.run(reply)
            assert [call.stubbed for call in session.tool_calls] == ["raises", None]
            return session

        @pytest.mark.agenteval(STACK, cases=CASES)
        def test_bypassed(case):
            return Session(turns=[Turn(input="pay", response="charged", tool_calls=[])])

        def test_chat(agenteval):
            chat = agenteval.chat(stubs=STUBS)
            chat.say("hello")
            agenteval.check(chat.session, STACK)
            assert chat.say("pay").tool_calls[0].stubbed == "raises"
            agenteval.check(chat.session, STACK)

        def test_untriggered_chat(agenteval):
            chat = agenteval.chat(stubs=STUBS)
            chat.say("hello")
            agenteval.check(chat.session, STACK)
        """,
    )
    run = project.run()
    assert run.status == 1
    failures = {name: message for name, message in run.junit_failures.items() if name.startswith("test_")}
    assert failures.keys() == {"test_bypassed[a]", "test_untriggered_chat"}, run
    assert "produced without this stub" in run.output
    assert "never triggered" in failures["test_untriggered_chat"]


def test_child_process_does_not_run_stubbed_tool(project):
    project.write(
        "shop.py",
        """
        import multiprocessing
        from pathlib import Path
        from pytest_agenteval import tool

        @tool
        def charge_card():
            Path("charged").touch()

        def reply(message):
            process = multiprocessing.get_context("spawn").Process(target=charge_card)
            process.start()
            process.join()
            return "Done."
        """,
    )
    project.configure('agent = "shop:reply"')
    stubs = {"charge_card": {"returns": 1}}
    project.write_golden({"scenario_id": "a", "input": "a", "stubs": stubs}, stack={"Check.ToolErrors": True})
    run = project.run()
    assert run.status == 1
    assert "called in a child process" in run.output
    assert not (project.directory / "charged").exists()
