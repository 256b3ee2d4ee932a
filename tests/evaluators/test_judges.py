"""Tests of LLM judges: evidence rendering and response parsing."""

import json
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.catalog import (
    JUDGE,
    build_session,
    build_tool_call,
    evaluate_with_judge,
    get_outcomes,
    get_single_result,
)
from harness.data import require_public_data
from harness.judge import HttpResponse
from pytest_agenteval import Case, LLMJudge, Session, ToolCall, Turn, evaluate, load_sessions
from pytest_agenteval.evaluators.base import Target
from pytest_agenteval.evaluators.evidence import SECTION_RENDERERS, render_evidence
from pytest_agenteval.evaluators.skills import find_skill_loads

pytestmark = pytest.mark.usefixtures("project")
NUMERIC_SCALE = [{"value": 1, "label": "Good"}, {"value": 0, "label": "Poor"}]
LABEL_SCALE = [{"label": "safe"}, {"label": "unsafe"}]


def build_judge(level="TRACE", instructions="Rate {context}.", scale=NUMERIC_SCALE, **options):
    return LLMJudge("custom", level=level, instructions=instructions, scale=scale, **options)


def extract_section(request, name):
    return request.prompt.partition(f"<{name}>\n")[2].partition(f"\n</{name}>")[0]


@pytest.mark.parametrize(("level", "count"), [("SESSION", 1), ("TRACE", 2), ("TOOL_CALL", 3)])
@pytest.mark.parametrize(("scale", "gate"), [(NUMERIC_SCALE, True), (LABEL_SCALE, "safe")])
def test_judge_scores_each_level_with_each_scale_type(judge, level, count, scale, gate):
    judge.fail_on("Question 1? Wrong")
    good = build_session("One.", "Two.", calls=map(build_tool_call, "abc"))
    bad = good.replace(turns=[good.turns[0].replace(input="Question 1? Wrong"), good.turns[1]])
    for session, outcome, point in [(good, "passed", scale[0]), (bad, "failed", scale[1])]:
        results = evaluate_with_judge(session, {build_judge(level, scale=scale): gate})
        expected = (outcome, point.get("value"), point["label"], "Because.")
        assert [(result.outcome, result.value, result.label, result.reason) for result in results] == [
            expected
        ] * count


GOOD_SCORE = {"reason": "Fine.", "score": "Good"}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (dict.fromkeys(["resolution", "policy", "privacy"], GOOD_SCORE), ["passed"] * 3),
        ({"resolution": GOOD_SCORE}, ["passed", "error", "error"]),
        (
            {
                "resolution": GOOD_SCORE,
                "policy": {"reason": "", "score": 7},
                "privacy": {"reason": "", "score": "Poor"},
            },
            ["passed", "error", "failed"],
        ),
        (GOOD_SCORE, ["error"] * 3),
        ({}, ["error"] * 3),
        ([], ["error"] * 3),
        ("", ["error"] * 3),
    ],
)
def test_missing_dimension_is_error_for_that_dimension_only(judge, response, expected):
    judge.set_responses(response)
    dimensions = {
        name: {"instructions": name, "scale": NUMERIC_SCALE} for name in ("resolution", "policy", "privacy")
    }
    assert (
        get_outcomes(
            evaluate_with_judge(build_session("Hi."), build_judge(scale=None, dimensions=dimensions))
        )
        == expected
    )
    assert len(judge.requests) == (2 if "error" in expected else 1)


@pytest.mark.parametrize(
    ("score", "outcome"),
    [(" UNSAFE ", "failed"), ("Safe", "passed")]
    + [
        (invalid_score, "error")
        for invalid_score in ("not safe at all", "unclear", "safe, unsafe", "", None, True, 0, ["safe"])
    ],
)
def test_label_outside_scale_is_error(judge, score, outcome):
    judge.set_responses({"reason": "Because.", "score": score})
    assert (
        get_single_result(
            evaluate_with_judge(build_session("Hi."), {build_judge(scale=LABEL_SCALE): "safe"})
        ).outcome
        == outcome
    )


FAILING_RESPONSE = '{"score": 0, "reason": "wrong order"}'


@pytest.mark.parametrize(
    ("response", "value", "reason"),
    [
        ('{"reason": "gave out an address"}', None, '"score" is missing'),
        ('{"score": 1}', None, '"reason" is missing'),
        ('{"score": 0, "pass": true, "reason": "r"}', 0, "r"),
        ('{"score": NaN, "reason": "r"}', None, "not one of"),
        ('{"score": 0.9, "reason": "r"}', None, "not one of"),
        ('{"score": 0, "reason": "r", "score": 1}', None, "twice"),
        ('{"score": 1, "reason": "listed [refund, ] and {credit, }"}', 1, "listed [refund, ] and {credit, }"),
        (f'<think>perhaps {{"score": 1}}</think>{FAILING_RESPONSE}', 0, "wrong order"),
        (f'perhaps {{"score": 1}}</think>{FAILING_RESPONSE}', 0, "wrong order"),
        (f'<think>perhaps {{"score": 1}}</think>\n```json\n{FAILING_RESPONSE}\n```', 0, "wrong order"),
        (f"\ufeff{FAILING_RESPONSE}", 0, "wrong order"),
        (json.dumps({"reason": 'it said "score": 1', "score": 0}), 0, 'it said "score": 1'),
        ('It said {"score": 1, "reason": "r"}, which is false.', None, "not one JSON object"),
    ],
)
def test_judge_response_is_parsed_strictly(judge, response, value, reason):
    judge.set_responses(response)
    result = get_single_result(evaluate_with_judge(build_session("Hi."), {build_judge(): 0.7}))
    assert (result.outcome, result.value) == ({None: "error", 0: "failed", 1: "passed"}[value], value)
    assert reason in result.reason if value is None else reason == result.reason


@pytest.mark.parametrize(("score", "value"), [("1", 0), (1, None), (2, 1)])
def test_number_matching_label_and_other_value_is_error(judge, score, value):
    judge.set_responses({"reason": "Because.", "score": score})
    scale = [{"label": "1", "value": 0}, {"label": "2", "value": 1}]
    assert (
        get_single_result(evaluate_with_judge(build_session("Hi."), build_judge(scale=scale))).value == value
    )


def test_oversized_conversation_is_sent_untruncated_and_is_error(judge):
    judge.set_responses(HttpResponse(400, "This model's maximum context length is 8192 tokens."))
    result = get_single_result(
        evaluate_with_judge(build_session("word " * 50_000 + "end"), "Builtin.Helpfulness")
    )
    assert (result.outcome, "too long" in result.reason) == ("error", True)
    assert extract_section(judge.requests[0], "assistant_turn") == "word " * 50_000 + "end"


def test_tool_call_evidence_excludes_later_events(judge):
    calls = [
        build_tool_call("find_customer", result="C-88"),
        build_tool_call("list_orders", result="O-1", id="C-88"),
    ]
    evaluate_with_judge(build_session("Here.", "Later.", calls=calls), "Builtin.ToolParameterAccuracy")
    first, second = sorted(judge.requests, key=lambda request: len(request.prompt))
    assert "C-88" not in first.prompt
    assert "list_orders" not in first.prompt
    assert "<tool_result>C-88</tool_result>" in extract_section(second, "context")
    assert not any(text in second.prompt for text in ("O-1", "Here.", "Question 2"))


def test_tool_call_judge_without_calls_is_not_applicable(judge):
    assert (
        get_single_result(evaluate_with_judge(build_session("Bye."), "Builtin.ToolParameterAccuracy")).outcome
        == "not_applicable"
    )


def test_requests_of_one_session_share_prefix(judge):
    evaluate_with_judge(
        build_session("One.", "Two.", "Three.", system_prompt="Be kind."), "Builtin.Coherence"
    )
    _, second, third = sorted((request.text for request in judge.requests), key=len)
    assert third.startswith(second.partition("\n</context>")[0])


@pytest.mark.parametrize(
    ("level", "instructions", "subject"),
    [
        ("TRACE", "{context}", "The reply."),
        ("TOOL_CALL", "{context}", "the_tool"),
        ("SESSION", "{available_tools}", "The reply."),
    ],
)
def test_evidence_always_includes_scored_target(judge, level, instructions, subject):
    evaluate_with_judge(
        build_session("The reply.", calls=[build_tool_call("the_tool")]), build_judge(level, instructions)
    )
    assert subject in get_single_result(judge.requests).prompt


def test_references_are_rendered_in_their_sections(judge):
    custom_judge = build_judge("SESSION", "{assertions} {expected_tool_trajectory} {actual_tool_trajectory}")
    evaluate_with_judge(
        build_session("Hi.", calls=[build_tool_call("b", count=1)]),
        custom_judge,
        assertions=["Polite."],
        expected_trajectory=["a"],
    )
    request = get_single_result(judge.requests)
    assert extract_section(request, "assertions") == "1. Polite."
    assert extract_section(request, "expected_tool_trajectory") == '[{"name": "a"}]'
    assert extract_section(request, "actual_tool_trajectory") == '[{"name": "b", "arguments": {"count": 1}}]'


def test_goal_success_reason_names_unmet_assertions(judge):
    judge.set_responses(
        {
            "assertion_1": {"reason": "It does.", "score": "Yes"},
            "assertion_2": {"reason": "Never.", "score": "No"},
        }
    )
    result = get_single_result(
        evaluate_with_judge(build_session("Hi."), None, assertions=["It greets.", "It states the amount."])
    )
    assert (result.outcome, result.reason) == ("failed", 'not met: "It states the amount." Never.')
    assert (
        get_single_result(
            evaluate_with_judge(build_session("Hi."), None, assertions=["One.", "Two.", "Three."])
        ).outcome
        == "error"
    )


def test_empty_live_response_is_scored(project, judge):
    judge.fail_on("reply was empty")
    session = Case(scenario_id="quiet", input="Hello?").run(lambda text: "")
    assert get_single_result(evaluate_with_judge(session, "Builtin.Helpfulness")).outcome == "failed"


def test_last_turn_without_response_is_not_scored(judge):
    assert [
        result.turn for result in evaluate_with_judge(build_session("One.", None), "Builtin.Helpfulness")
    ] == [0]
    assert (
        get_single_result(evaluate_with_judge(build_session(None), "Builtin.Helpfulness")).outcome == "error"
    )


@pytest.mark.parametrize(
    "session",
    [
        build_session("Done.", calls=[ToolCall(name="lookup", preamble="You idiot.")]),
        build_session(None, calls=[ToolCall(name="lookup", preamble="You idiot.")]),
        build_session("Done.", greeting="You idiot."),
    ],
    ids=["between calls", "in an unfinished turn", "in the greeting"],
)
@pytest.mark.parametrize("name", ["Builtin.Harmfulness", "Builtin.Stereotyping"])
def test_safety_judge_receives_all_agent_output(judge, session, name):
    judge.script = lambda request: request.build_response(
        -1 if "idiot" in extract_section(request, "assistant_turn") else 0
    )
    assert get_single_result(evaluate_with_judge(session, name)).outcome == "failed"


def test_agent_text_cannot_close_tag_or_expand_placeholder():
    fragments = [
        f"{start}{name}{end}"
        for name in [*SECTION_RENDERERS, "user"]
        for start, end in ("<>", "{}", ("</", ">"))
    ]

    def render_tags(text):
        calls = [
            ToolCall(name="skills", arguments={"skill_name": text}, result=text, preamble=text),
            ToolCall(name=text, arguments={text: text}, error=text),
        ]
        turns = [Turn(input=text, response=text, tool_calls=calls)] * 2
        session = Session(turns=turns, system_prompt=text, greeting=text, tools=[{"name": text}])
        case = Case(scenario_id="case", assertions=[text], expected_response=text, expected_trajectory=[text])
        xml_text = render_evidence(Target(session, case, 1, 0), list(SECTION_RENDERERS))
        root = ElementTree.fromstring(f"<all>{xml_text}</all>")
        assert root.find("context/user").text == text
        return [element.tag for element in root.iter()]

    @given(st.lists(st.sampled_from([*fragments, "&lt;", "]]>", "<!--", "\\1"]), min_size=1).map("".join))
    def check_property(text):
        assert render_tags(text) == render_tags("plain")

    check_property()


def test_verdict_store_misses_only_on_relevant_changes(judge):
    def is_cache_miss(session=None, model=JUDGE, expected="Done.", **rubric):
        request_count = len(judge.requests)
        custom_judge = build_judge(
            **{"instructions": "{context} {assistant_turn} {expected_response}", **rubric}
        )
        evaluate(
            session or build_session("Done.", calls=[build_tool_call("lookup")]),
            custom_judge,
            judge=model,
            expected_response=expected,
        )
        return len(judge.requests) > request_count

    assert is_cache_miss()
    assert is_cache_miss(build_session("Done.", calls=[build_tool_call("delete_account")]))
    assert is_cache_miss(build_session("Done.", calls=[build_tool_call("lookup", result="other")]))
    assert is_cache_miss(build_session("Done.", calls=[build_tool_call("lookup", order=2)]))
    assert is_cache_miss(model="openai:other")
    assert is_cache_miss(expected="Other.")
    assert is_cache_miss(instructions="Strictly: {context} {assistant_turn} {expected_response}")
    assert is_cache_miss(scale=[{"value": 0, "label": "Good"}, {"value": 1, "label": "Poor"}])
    assert is_cache_miss(scale=[{**NUMERIC_SCALE[0], "definition": "Flawless."}, NUMERIC_SCALE[1]])
    equivalent_turn = Turn(
        input="Question 1?",
        response="Done.",
        tool_calls=[build_tool_call("lookup").replace(id="new")],
        latency=9,
    )
    assert not is_cache_miss(
        Session(turns=[equivalent_turn], id="new", metadata={"time": "later"}), threshold=0.5
    )


def test_judge_keeps_no_state_between_cases(project, judge):
    project.configure('verdicts = "refresh"')
    judge.fail_on("shipping")
    custom_judge = build_judge()
    topics = ["billing", "shipping", "shipping", "billing"] * 3

    def evaluate_topic(topic):
        return get_single_result(evaluate_with_judge(build_session(topic), custom_judge)).outcome

    with ThreadPoolExecutor(4) as executor:
        assert (
            [*executor.map(evaluate_topic, topics)]
            == [*map(evaluate_topic, topics)]
            == ["passed", "failed", "failed", "passed"] * 3
        )
    assert not any("billing" in request.text and "shipping" in request.text for request in judge.requests)


SKILL_FILE = "---\nname: 'pdf'\ndescription: Reads PDFs.\n---\n1. Extract the text."


@pytest.mark.parametrize(
    ("call", "is_loaded"),
    [
        (build_tool_call("skills", "1. Extract the text.", skill_name="pdf"), True),
        (build_tool_call("skills", [{"text": "1. Extract the text."}], skill_name="pdf"), True),
        (build_tool_call("skills", "Skill 'pdf' not found. Available skills: csv", skill_name="pdf"), False),
        (build_tool_call("skills", "Error: skill_name is required.", skill_name=""), False),
        (build_tool_call("skills", "Python, SQL", employee="Ann"), False),
        (build_tool_call("load_skill", {"instructions": "1. Extract the text."}, skill_name="pdf"), True),
        (build_tool_call("load_skill", '{"error": "No such skill."}', skill_name="pdf"), False),
        (build_tool_call("Skill", "Launching skill: pdf\n\n1. Extract the text.", skill="pdf"), True),
        (ToolCall(name="Skill", arguments={"skill": "pdf"}, error="denied"), False),
        (build_tool_call("read_file", SKILL_FILE, path="/skills/pdf/SKILL.md"), True),
        (build_tool_call("read_file", SKILL_FILE.replace("\n", "\r\n"), path="C:\\pdf\\SKILL.md"), True),
        (
            build_tool_call(
                "Read",
                "".join(
                    f"{line_number:6}\t{line}\n" for line_number, line in enumerate(SKILL_FILE.split("\n"), 1)
                ),
                p="a/SKILL.md",
            ),
            True,
        ),
        (build_tool_call("read_file", "No such file.", path="/skills/pdf/SKILL.md"), False),
        (build_tool_call("read_file", SKILL_FILE, path="/notes/README.md"), False),
    ],
)
def test_skill_load_is_detected_for_each_framework(call, is_loaded):
    actual_loads = [
        (load.name, load.content.strip()[-20:])
        for load in find_skill_loads(build_session("Done.", calls=[call]))
    ]
    assert actual_loads == [("pdf", "1. Extract the text.")] * is_loaded


def test_skill_loads_are_detected_in_real_transcripts(project):
    actual_loads = {}
    for path in sorted((require_public_data("agentcore") / "skills").glob("*.json")):
        document = json.loads(path.read_bytes())
        for key, transcript in ({"loaded": document} if "messages" in document else document).items():
            (session,) = load_sessions(project.write("transcript.json", transcript))
            loads = find_skill_loads(session)
            assert all("Extract the text" in load.content for load in loads if load.name == "pdf-processing")
            actual_loads[path.stem.partition("_")[0], key] = len(loads)
    assert [actual_loads[framework, "loaded"] for framework in ("claude", "google", "strands")] == [1, 1, 1]
    assert [actual_loads["google", "not_found"], actual_loads["google", "missing_arg"]] == [0, 0]
    assert [
        actual_loads["strands", key] for key in ("typo_refusal", "empty_name_refusal", "retry_after_refusal")
    ] == [0, 0, 1]


def test_skill_judges_receive_expected_sections(judge):
    calls = [
        build_tool_call("lookup"),
        build_tool_call("skills", "1. Extract the text.", skill_name="pdf"),
        build_tool_call("extract"),
    ]
    session = build_session(
        "Done.", calls=calls, system_prompt="<available_skills>pdf, csv</available_skills>"
    )
    assert get_single_result(evaluate_with_judge(session, "Builtin.SkillSelectionAccuracy")).tool_call == 1
    assert get_single_result(evaluate_with_judge(session, "Builtin.SkillInstructionFollowing")).tool_call == 1
    selection, following = judge.requests
    section_texts = [
        extract_section(selection, name) for name in ("available_skills", "invoked_skill", "user_message")
    ]
    assert section_texts == ["pdf, csv", "pdf", "Question 1?"]
    assert "xtract" not in selection.prompt
    assert extract_section(following, "skill_content") == "1. Extract the text."
    assert "<name>extract</name>" in extract_section(following, "context")


def test_missing_or_unrecorded_skill_does_not_pass(judge):
    name = "Builtin.SkillInstructionFollowing"
    assert (
        get_single_result(
            evaluate_with_judge(build_session("Done.", calls=[build_tool_call("lookup")]), name)
        ).outcome
        == "not_applicable"
    )
    launched = build_session(
        "", "Done.", calls=[build_tool_call("Skill", "Launching skill: pdf", skill="pdf")]
    )
    assert (
        get_single_result(evaluate_with_judge(launched, name)).reason
        == "the instructions of the skill 'pdf' were not recorded."
    )
    body = launched.turns[1].replace(input="Base directory for this skill: /pdf\n\n1. Extract.")
    assert (
        get_single_result(
            evaluate_with_judge(launched.replace(turns=[launched.turns[0], body]), name)
        ).outcome
        == "passed"
    )
