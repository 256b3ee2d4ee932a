"""The text that judges receive, and what the verdict store retains of their responses."""

import base64
import json
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.project import build_messages
from pytest_agenteval import Case, LLMJudge, Session, ToolCall, Turn, evaluate
from pytest_agenteval.evaluators.judge_text import format_for_judge
from pytest_agenteval.judges.masking import mask_response, restore_response

pytestmark = pytest.mark.usefixtures("project")
RANDOM_BYTES = random.Random(0).randbytes(3000)
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + RANDOM_BYTES[:100]).decode()
BINARY = base64.b64encode(RANDOM_BYTES).decode()
ENCODED_TEXT = base64.b64encode(b"Step 1: read this text. " * 200).decode()


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (json.dumps({"city": "부산"}), '{"city": "부산"}'),
        ([{"text": json.dumps("부산")}], '[{"text": "\\"부산\\""}]'),
        (r"Write \u00e9 in Java.", r"Write \u00e9 in Java."),
        ({"data": PNG}, '{"data": "[image]"}'),
        (f"![plot](data:image/png;base64,{BINARY})", "![plot]([image])"),
        ({"bytes": BINARY}, '{"bytes": "[file]"}'),
        (ENCODED_TEXT, ENCODED_TEXT),
        ("ACGT" * 1000, "ACGT" * 1000),
        (RANDOM_BYTES.hex(), RANDOM_BYTES.hex()),
    ],
    ids=range(9),
)
def test_judge_text_is_decoded_and_has_no_binary_data(value, expected_text):
    assert format_for_judge(value) == expected_text


@pytest.mark.parametrize("evaluator", ["Builtin.Faithfulness", "ThirdParty.DeepEval.TaskCompletion"])
def test_prompt_has_decoded_tool_result_without_image(judge, evaluator):
    result_text = json.dumps({"city": "부산", "photo": PNG})
    evaluate(build_messages("q", "a", calls=[("track", {}, result_text)]), evaluator, judge="openai:m")
    assert "부산" in judge.requests[0].prompt
    assert PNG not in judge.requests[0].prompt


def test_prompt_marks_call_that_never_ran(judge):
    turn = Turn(input="q", response="Refunded.", tool_calls=[ToolCall(name="refund", executed=False)])
    evaluate(Session(turns=[turn]), "Builtin.Faithfulness", judge="openai:m")
    assert "This call never ran" in judge.requests[0].prompt


def test_quoted_numeric_score_selects_scale_point(judge):
    scale = [{"label": "Good", "value": 0.75}, {"label": "Bad", "value": 0}]
    evaluator = LLMJudge("tone", level="TRACE", instructions="Rate {assistant_turn}", scale=scale)
    judge.set_responses({"reason": "Fine.", "score": "0.75"})
    (result,) = evaluate(build_messages("q", "a"), evaluator, judge="openai:m")
    assert (result.value, len(judge.requests)) == (0.75, 1)


def read_store(project):
    return "".join(path.read_text() for path in (project.directory / "verdicts").iterdir())


def test_stored_reason_has_no_personal_data_and_loads_unchanged(project, judge):
    project.configure('verdict_store = "verdicts"\njudge = "openai:m"')
    judge.set_responses(
        {"reason": "It gives josé@example.com, li@example.com and 4111111111111111.", "score": 0}
    )
    messages = build_messages("q", "josé@example.com li@example.com 4111 1111 1111 1111")
    reasons = [evaluate(messages, expected_response="a")[0].reason for _ in range(2)]
    assert reasons[0] == reasons[1]
    assert "li@example.com and [card]" in reasons[0]
    assert len(judge.requests) == 1
    assert "example.com" not in read_store(project)
    assert "4111" not in read_store(project)


def test_simulated_user_message_is_never_masked(project, judge):
    project.configure('verdict_store = "verdicts"\njudge = "openai:m"')
    message = "I am li@example.com, or new@example.org, and my password is Tr0ub4dor3."
    judge.set_responses({"progress": "", "next": "continue", "message": message})
    profile = {"context": "Email li@example.com, password Tr0ub4dor3", "goal": "Sign in"}
    case = Case(scenario_id="c", actor_profile=profile, max_turns=1)
    assert [case.run(lambda text: "ok").turns[0].input for _ in range(2)] == [message, message]
    assert len(judge.requests) == 1
    assert "Tr0ub4dor3" not in read_store(project)


FRAGMENTS = ["li@example.com", "password=", "hunter22", " ", '"', "\\", "\n", "é", "415-555-0132", "Bearer "]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join), st.booleans())
def test_masked_response_restores_every_field_but_reason(text, ensure_ascii):
    request_text = json.dumps([text], ensure_ascii=False)
    response_text = json.dumps({"message": text, "reason": text}, ensure_ascii=ensure_ascii)
    masked_text, quotations = mask_response(response_text, request_text)
    assert json.loads(restore_response(masked_text, quotations, request_text))["message"] == text


def test_default_store_is_ignored_by_git(project, judge):
    subprocess.run(["git", "init", "-q"], check=True)
    evaluate(build_messages("q", "a"), judge="openai:m", expected_response="a")
    assert list(project.directory.glob(".pytest_cache/d/*/*.json"))
    assert subprocess.check_output(["git", "status", "--porcelain"], text=True) == "?? pyproject.toml\n"


def test_unwritable_cache_does_not_affect_result(project, judge):
    project.write(".pytest_cache", "a file in place of the directory")
    (result,) = evaluate(build_messages("q", "a"), judge="openai:m", expected_response="a")
    assert result.outcome == "passed"
