import json
import sys

import pytest

from harness.data import require_public_data
from harness.files import capture_input_error, load_session_files, write_file
from harness.project import RunResult, build_messages
from pytest_agenteval import Case, Session
from pytest_agenteval.cli import main
from pytest_agenteval.formats.loading import load_recordings
from pytest_agenteval.hooks import PluginRegistry

TRAJECTORY = "Builtin.TrajectoryExactOrderMatch"
STACK_CONFIG = """
[tool.agenteval.evaluators.polite]
base = "Check.Regex"
pattern = "please"
[tool.agenteval.stacks.politeness]
polite = true
ignore = ["expected_trajectory"]
"""


@pytest.fixture
def evaluate(project, capsys, monkeypatch):
    """Return a function that runs the `evaluate` command in this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_evaluate(*args):
        status = main(["evaluate", *map(str, args), "--json", "report.json"])
        return RunResult(status, "".join(capsys.readouterr()), project.directory)

    return run_evaluate


def test_evaluate_files_directories_and_patterns_returns_pytest_exit_status(project, evaluate):
    project.configure(STACK_CONFIG)
    project.write("logs/good.json", build_messages("Hi", "Wait, please"))
    lines = [
        {"id": "s1", "messages": build_messages("Hi", "please")},
        {"messages": build_messages("Hi", "No")},
    ]
    project.write("logs/deep/day.jsonl", "\n".join(map(json.dumps, lines)))
    assert evaluate("logs/g*.json", "--stack", "politeness").status == 0
    run = evaluate("logs", "logs/good.json", "--stack", "politeness")
    assert (run.status, run.get_outcomes()) == (
        1,
        {"good": ["passed"], "s1": ["passed"], "day_2": ["failed"]},
    )
    assert "FAILED logs/deep/day.jsonl::day_2: polite failed" in run.output
    for args, expected_message in [
        (["logs"], "has nothing to check"),
        (["logs", "--stack", "politness"], "Did you mean 'politeness'?"),
        (["logs/*.yaml", "--stack", "politeness"], "No such file"),
        ([project.write_golden({"scenario_id": "a", "input": "Hi"})], "runs no agent"),
    ]:
        run = evaluate(*args)
        assert (run.status, expected_message in run.output) == (4, True), run


def test_evaluate_golden_file_matches_pytest_report(project, evaluate):
    path = project.write_golden(
        {
            "scenario_id": "a",
            "session": build_messages("Hi", "Ok", calls=["x"]),
            "expected_trajectory": ["x"],
        },
        {"scenario_id": "b", "sessions": [build_messages("Hi", "Ok")] * 2, "expected_trajectory": ["x"]},
        stack={TRAJECTORY: {"pass_rate": "baseline"}},
    )
    assert evaluate(path).status == 4
    assert evaluate(path, "--update-baseline").status == 0
    cli_report = evaluate(path).report
    pytest_report = project.run().report
    assert [cli_report[key] for key in ("status", "results", "gates")] == [
        pytest_report[key] for key in ("status", "results", "gates")
    ]


def test_evaluate_scores_concurrently_and_reports_judge_failure_as_error(project, evaluate, judge):
    project.configure('judge = "openai:m"\njudge_concurrency = 4')
    for number in range(8):
        project.write(f"logs/{number}.json", build_messages(f"Question {number}", "Answer"))
    judge.latency = 0.2
    judge.script = lambda request: "gibberish" if "Question 3" in request.prompt else request.build_response()
    run = evaluate("logs", "--stack", "Builtin.Helpfulness")
    assert (run.status, run.report["status"], run.get_outcomes()["3"], run.get_outcomes()["4"]) == (
        1,
        "error",
        ["error"],
        ["passed"],
    )
    assert 1 < judge.max_in_flight <= 4


def test_evaluate_matches_sessions_to_cases_by_id_or_user_input(project, evaluate):
    project.write("cases.csv", "scenario_id,input,expected_trajectory\nlate,Where?,lookup\nbye,Bye,[]")
    project.write("logs/1.json", build_messages("Where?", "There", calls=["lookup"]))
    project.write("logs/late.json", build_messages("Where is it?", "There"))
    run = evaluate("logs", "--cases", "cases.csv")
    assert (run.status, "case 'bye': has no session" in run.output) == (4, True)
    project.write("logs/2.json", {"session_id": f"bye-{'0' * 36}", "messages": build_messages("Ciao", "Bye")})
    assert evaluate("logs", "--cases", "cases.csv").get_outcomes() == {
        "late": ["passed", "failed"],
        "bye": ["passed"],
    }
    project.write("logs/3.json", build_messages("Other", "Bye"))
    assert 'its user messages ["Other"]' in evaluate("logs", "--cases", "cases.csv").output


AGENT_SOURCE = """
from pytest_agenteval import tool

@tool
def lookup():
    return "ok"

def agent(text):
    if text == "crash":
        raise RuntimeError("down")
    lookup()
    return text
"""


def test_saved_run_is_rescored_without_agent(project, with_and_without_xdist, evaluate):
    project.write("bot.py", AGENT_SOURCE)
    project.configure(f'agent = "bot:agent"\n{STACK_CONFIG}')
    case_specs = {"good": ("please", ["lookup"]), "bad": ("please", []), "crash": ("crash", [])}
    project.write_golden(
        *(
            {"scenario_id": name, "input": user_input, "expected_trajectory": trajectory}
            for name, (user_input, trajectory) in case_specs.items()
        )
    )
    project.write(
        "test_marked.py",
        """
        import pytest
        from pytest_agenteval import Case

        @pytest.mark.agenteval("politeness", cases=[Case(scenario_id="rude", input="No")])
        def test_marked(case, agenteval_agent):
            return case.run(agenteval_agent)
        """,
    )
    original_run = project.run("--agenteval-sessions=saved", "--agenteval-trials=2")
    (project.directory / "bot.py").unlink()
    rescored_run = evaluate("saved")
    expected = {"good": "passed", "bad": "failed", "crash": "error", "rude": "failed"}
    assert (
        rescored_run.get_outcomes()
        == original_run.get_outcomes()
        == {name: [outcome] * 2 for name, outcome in expected.items()}
    )
    assert rescored_run.report["gates"] == original_run.report["gates"]
    assert evaluate("saved", "--stack", "politeness").get_outcomes()["bad"] == ["passed", "passed"]
    path = project.directory / "saved/sessions.jsonl"
    assert "case 'crash' has no saved session" in capture_input_error(load_session_files, path)
    write_file(path, path.read_text().rsplit("\n", 2)[0])
    assert "contains 3 of the 4 cases" in evaluate("saved").output


def test_saved_fixture_checks_are_rescored(project, evaluate, with_and_without_xdist):
    project.write(
        "test_fixture_checks.py",
        """
        import pytest

        pytestmark = pytest.mark.agenteval("Check.Contains")

        def test_two_chats(agenteval):
            first = agenteval.chat(str.upper)
            second = agenteval.chat(lambda text: text)
            first.say("hi there", expected_response="HI")
            agenteval.check(first.session)
            second.say("Bye")
            agenteval.check(second.session, expected_response="Bye")

        def test_agent_raises(agenteval):
            chat = agenteval.chat(lambda text: {"Hi": "Hello"}[text])
            chat.say("Hi", expected_response="Hello")
            agenteval.check(chat.session)
            chat.say("Bye", expected_response="Goodbye")
        """,
    )
    original_run = project.run("--agenteval-sessions=saved", "--agenteval-trials=2")
    rescored_run = evaluate("saved")
    assert (
        rescored_run.get_outcomes()["test_two_chats"]
        == original_run.get_outcomes()["test_two_chats"]
        == ["passed"] * 4
    )
    assert rescored_run.get_outcomes()["test_agent_raises"] == ["passed", "error"]
    fingerprints = [
        {case["id"]: case["fingerprint"] for case in run.report["cases"]}
        for run in (original_run, rescored_run)
    ]
    assert fingerprints[0] == fingerprints[1]
    assert (
        evaluate("saved", "--stack", "Check.ExactMatch").get_outcomes()["test_two_chats"]
        == ["failed", "passed"] * 2
    )


def test_unsaved_or_masked_data_never_turns_failure_into_pass(project, evaluate):
    key = "AKIA" + "QWERTYUIOPASDFGH"
    project.write(
        "unsaved_checks.py",
        """
        from pytest_agenteval import evaluator

        @evaluator(level="SESSION")
        def has_no_state(session):
            return not session.state

        @evaluator(level="SESSION")
        def has_no_credential(session):
            return "AKIA" not in session.turns[0].response
        """,
    )
    project.write_golden(
        {
            "scenario_id": "state",
            "session": build_messages("Hi", "Ok"),
            "stack": "unsaved_checks:has_no_state",
        },
        {
            "scenario_id": "leak",
            "session": build_messages("Hi", key),
            "stack": "unsaved_checks:has_no_credential",
        },
    )
    project.write(
        "test_inline.py",
        """
        import pytest

        @pytest.mark.agenteval({"Check.ExactMatch": True})
        def test_fixture_checks(agenteval):
            chat = agenteval.chat(lambda text: text)
            chat.say("Hi", expected_response="Hello")
            agenteval.check(chat.session)
        """,
    )
    project.run("--agenteval-sessions=all")
    assert "Name a stack with --stack" in evaluate("all").output
    project.run("--agenteval-sessions=golden", "cases.golden.json")
    assert key not in (project.directory / "golden/sessions.jsonl").read_text()
    run = evaluate("golden")
    assert run.get_outcomes() == {"state": ["error"], "leak": ["error"]}
    assert "`state` is not saved" in run.output


def test_non_ascii_text_is_preserved_in_ascii_locale(project):
    text = "退款已处理 ✅ 12,50 €"
    ascii_environment = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "ascii",
    }
    project.write("bot.py", f"def agent(text): return {text!a}")
    project.configure('agent = "bot:agent"\nstack = "Check.ExactMatch"')
    project.write("log.json", build_messages(text, text))
    assert project.run_cli("record", "log.json", "--id", "same", env=ascii_environment).status == 0
    golden_path = project.directory / "recorded.golden.yaml"
    assert text in golden_path.read_text("utf-8")
    golden_path.write_bytes(golden_path.read_bytes().replace(b"expected_trajectory: []", b""))
    project.write_golden({"scenario_id": "其他", "input": "Hi", "expected_response": "不"})
    assert project.run("--agenteval-sessions=saved", env=ascii_environment).status == 1
    assert [session.turns[0].response for session in load_session_files(project.directory / "saved")] == [
        text,
        text,
    ]
    rescored_run = project.run_cli("evaluate", "saved", "--json", "report.json", env=ascii_environment)
    assert {result["case"]: result["value"] for result in rescored_run.report["results"]} == {
        "same": 1,
        "其他": 0,
    }
    assert (rescored_run.status, "Traceback" in rescored_run.output) == (1, False)


def test_unknown_format_among_trace_files_raises_error(project):
    project.write("logs/trace.json", {"resourceSpans": []})
    project.write("logs/chat.json", {"dialogue": ["Hi", "Hello"]})
    assert "chat.json: contains no session in a known format" in capture_input_error(
        load_session_files, "logs"
    )


def test_public_split_telemetry_loads_as_one_session():
    (session,) = load_session_files(
        require_public_data("agentcore") / "cloudwatch/raw_otel_strands_openai_*.json"
    )
    assert [[call.name for call in turn.tool_calls] for turn in session.turns] == [[], ["code_interpreter"]]


class FragmentReader:
    """A reader for a format in which one session spans two files."""

    def pytest_agenteval_read_sessions(self, document):
        if isinstance(document, list) and all("fragment" in part for part in document):
            return [Session.from_messages(build_messages(*(part["fragment"] for part in document)))]
        return None


@pytest.mark.parametrize("patterns", [["parts/1.json", "parts/2.json"], "parts", "parts/*.json", ["par*"]])
def test_load_recordings_combines_files_into_one_session(project, patterns):
    registry = PluginRegistry()
    registry.register_if_plugin(FragmentReader())
    project.write("parts/1.json", {"fragment": "Hi"})
    project.write("parts/2.json", {"fragment": "Hello"})
    (session,) = load_recordings(Case(scenario_id="a", session=patterns), project.directory, registry.hook)
    assert (session.turns[0].input, session.turns[0].response) == ("Hi", "Hello")
