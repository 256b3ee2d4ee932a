import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import files
from harness.files import capture_input_error, load_case_fields, load_case_file, write_file
from harness.project import build_messages
from pytest_agenteval import Case, Session
from pytest_agenteval.cli import main
from pytest_agenteval.evaluators.matching import matches_exact_order
from pytest_agenteval.formats.record import build_draft_case, fill_expectations, write_drafts

RECORDABLE_FIELDS = ("expected_response", "expected_trajectory")
SESSION = Session.from_messages(
    build_messages("Hi", "Hello", "Bye", "no", calls=[("lookup", {"order": "007"})])
)
STEPS = [{"name": "lookup", "arguments": {"order": "007"}}]
SUFFIXES = ["yaml", "json", "jsonl", "csv"]


def fill_file(path, text, session=SESSION, requested_fields=RECORDABLE_FIELDS):
    """Write `text` to `path` and fill its cases from `session`. Return the summary and the new text."""
    scenario_ids = [case.scenario_id for case in load_case_file(path, text)]
    summary_lines = fill_expectations(
        path, dict.fromkeys(scenario_ids, session), dict.fromkeys(scenario_ids, requested_fields)
    )
    return summary_lines, path.read_bytes().decode()


ORIGINAL_YAML = """\
# Our cases: 退款 ✅
scenarios:
-   scenario_id: block   # keep me
    turns:
    -   input: >
            Hi

    # about the second
    -   input: Bye
        expected_response: 00420
-   {scenario_id: flow, turns: [Hi, {input: Bye},], expected_trajectory: []}

-   scenario_id: bare
    turns:
      - Hi  # short
      - Bye"""
FILLED_YAML = """\
# Our cases: 退款 ✅
scenarios:
-   scenario_id: block   # keep me
    turns:
    -   input: >
            Hi
        # recorded from the agent: review
        expected_response: Hello

    # about the second
    -   input: Bye
        expected_response: 00420
    # recorded from the agent: review
    expected_trajectory:
      - {name: lookup, arguments: {order: '007'}}
-   {scenario_id: flow, turns: [{"input": "Hi", "expected_response": "Hello"}, \
{input: Bye, "expected_response": "no"},], expected_trajectory: []}

-   scenario_id: bare
    turns:
      - input: Hi  # short
        # recorded from the agent: review
        expected_response: Hello
      - input: Bye
        # recorded from the agent: review
        expected_response: 'no'
    # recorded from the agent: review
    expected_trajectory:
      - {name: lookup, arguments: {order: '007'}}"""


@pytest.mark.parametrize("encode_text", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_fill_yaml_preserves_comments_formatting_and_existing_values(tmp_path, encode_text):
    summary_lines, text = fill_file(tmp_path / "a.yaml", encode_text(ORIGINAL_YAML))
    assert text == encode_text(FILLED_YAML)
    assert summary_lines[0] == "block: expected_response of turn 1, expected_trajectory"
    assert fill_file(tmp_path / "a.yaml", text) == ([], text)


def test_fill_json_preserves_formatting_and_replaces_null(tmp_path):
    original_text = '[{\n\t"scenario_id": "a",\n\t"expected_response": null,\n\t"input": "\\u9000"\n}]'
    expected_text = original_text.replace("null", '"no"').replace(
        "\n}", f',\n\t"expected_trajectory": {json.dumps(STEPS)}\n}}'
    )
    assert fill_file(tmp_path / "a.json", original_text)[1] == expected_text


def test_fill_csv_adds_column_and_escapes_formula(tmp_path):
    session = Session.from_messages(build_messages("Hi", "=1+1", "Bye", "no"))
    original_text = (
        "\ufeffOur cases\r\nScenario ID;Input;Expected response;Notes\r\na;Hi;;x\r\n\r\n;Bye;00420"
    )
    assert fill_file(tmp_path / "a.csv", original_text, session)[1] == (
        "\ufeffOur cases\r\nScenario ID;Input;Expected response;Notes;expected_trajectory\r\n"
        "a;Hi;'=1+1;x;[]\r\n\r\n;Bye;00420;;[]"
    )
    assert load_case_file(tmp_path / "a.csv")[0].turns[0].expected_response == "=1+1"


def test_fill_adds_only_requested_and_observed_fields(tmp_path):
    path = tmp_path / "a.jsonl"
    text = '{"scenario_id": "a", "input": "Hi"}\n'
    assert fill_file(path, text, requested_fields=["expected_trajectory"])[0] == ["a: expected_trajectory"]
    assert fill_file(path, text, SESSION.replace(tools_observed=False))[0] == ["a: expected_response"]


def test_fill_leaves_aliased_turns_unchanged(tmp_path):
    text = "- scenario_id: a\n  turns: &both [Hi, Bye]\n- scenario_id: b\n  turns: *both\n"
    fill_file(tmp_path / "a.yaml", text)
    for case in load_case_fields(tmp_path / "a.yaml"):
        assert (case["turns"], case["expected_response"]) == ([{"input": "Hi"}, {"input": "Bye"}], "no")


def test_fill_affecting_another_case_leaves_file_unchanged(tmp_path):
    text = "- &a\n  scenario_id: a\n  input: Hi\n- <<: *a\n  scenario_id: b\n"
    path = write_file(tmp_path / "a.yaml", text)
    assert "was not modified" in capture_input_error(
        fill_expectations, path, {"a": SESSION}, {"a": RECORDABLE_FIELDS}
    )
    assert path.read_text() == text


def test_fill_adk_file_raises_read_only_error(tmp_path):
    assert "read-only" in capture_input_error(fill_file, tmp_path / "a.json", '[{"query": "Hi"}]')


def test_draft_case_contains_no_credentials():
    key = "AKIA" + "QWERTYUIOPASDFGH"
    calls = [("login", {"password": "open sesame", "note": f"use {key}", "user": "al"})]
    session = Session.from_messages(build_messages(f"My key is {key}", f"Got {key}", calls=calls))
    (turn,) = build_draft_case(session, "a")["turns"]
    assert key not in json.dumps(turn)
    wildcard = {"$any": True}
    assert turn["expected_trajectory"][0]["arguments"] == {
        "password": wildcard,
        "note": wildcard,
        "user": "al",
    }


UNFILLED_FILES = {
    "yaml": "- scenario_id: a\n  turns:\n    - Hi\n    - input: Bye\n\n           # end\n            \n"
    "- {scenario_id: b, input: Hi}\n",
    "json": '{"scenarios": [{"scenario_id": "a", "turns": ["Hi", {"input": "Bye"}]}, {"scenario_id": "b"}]}',
    "jsonl": '{"scenario_id": "a", "turns": ["Hi", {"input": "Bye"}]}\n{"scenario_id": "b"}\n',
    "csv": "scenario_id,input,session\na,Hi\na,Bye\nb,,s.json\n",
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=40)
@given(session=files.sessions)
def test_fill_round_trips_arbitrary_sessions(tmp_path_factory, suffix, session):
    path = tmp_path_factory.getbasetemp() / f"filled.{suffix}"
    fill_file(path, UNFILLED_FILES[suffix], session)
    first_case, second_case = load_case_file(path)
    draft_turn = build_draft_case(session, "a")["turns"][0]
    assert first_case.turns[0].expected_response == draft_turn.get("expected_response")
    if session.tools_observed:
        assert matches_exact_order(second_case.expected_trajectory, session.tool_calls)
        assert None not in [step.arguments for step in second_case.expected_trajectory]


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=30)
@given(sessions=st.lists(files.sessions, min_size=2, max_size=2))
def test_write_drafts_creates_appends_and_round_trips(tmp_path_factory, suffix, sessions):
    path = tmp_path_factory.getbasetemp() / f"drafts.{suffix}"
    path.unlink(missing_ok=True)
    drafts = [build_draft_case(session, f"case {number}") for number, session in enumerate(sessions)]
    if suffix == "csv":
        for draft in drafts:
            for turn in draft["turns"]:
                turn["input"] = "Hi"  # an `input` cell cannot be blank
    for draft in drafts:
        write_drafts(path, [draft])
    assert load_case_fields(path) == [Case(**draft).model_dump(exclude_defaults=True) for draft in drafts]
    assert "duplicate id" in capture_input_error(write_drafts, path, drafts[:1])


AGENT_SOURCE = """
from pytest_agenteval import tool

@tool
def lookup(order):
    return "shipped"

def agent(text):
    if text == "crash":
        raise RuntimeError("down")
    return f"Order #{text} is {lookup(text)}" if text.isdigit() else "Which order?"
"""


def test_recorded_chat_passes_until_agent_changes(project):
    project.write("bot.py", AGENT_SOURCE)
    project.configure(
        'agent = "bot:agent"\nstack = ["Check.ExactMatch", "Builtin.TrajectoryExactOrderMatch"]'
    )
    record_run = project.run_cli("record", stdin="Where is it?\n\n007\n/new\n12\ncrash\n")
    assert record_run.status == 1, record_run
    assert 'tool: lookup {"order": "007"}' in record_run.output
    assert "RuntimeError: down" in record_run.output
    assert [case.inputs for case in load_case_file(project.directory / "recorded.golden.yaml")] == [
        ["Where is it?", "007"],
        ["12"],
    ]
    assert project.run().status == 0
    project.write("bot.py", AGENT_SOURCE.replace("lookup(text)", "lookup(int(text))"))
    assert list(project.run().junit_failures) == ["where_is_it", "12"]


def test_record_command_appends_sessions_to_golden_file(project, capsys):
    project.write("logs/monday.json", build_messages("Hi", "Hello", "Thanks", calls=["greet"]))
    path = project.write(
        "a.golden.yaml", "stack: s  # ours\nscenarios:\n- scenario_id: monday\n  input: Hi\n"
    )
    original_text = path.read_text()
    assert main(["record", "logs", "-o", str(path)]) == 0
    assert path.read_text().startswith(original_text)
    assert [(case.scenario_id, case.inputs) for case in load_case_file(path)] == [
        ("monday", ["Hi"]),
        ("monday_2", ["Hi"]),
    ]
    assert main(["record", "logs", "-o", str(path), "--id", "monday"]) == 4
    assert main(["record"]) == 4
    assert "no agent to talk to" in capsys.readouterr().err
