import json
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.catalog import build_session, build_tool_call, get_outcomes, get_single_result
from pytest_agenteval import InputError, ToolCall, evaluate
from pytest_agenteval.evaluators import patterns
from pytest_agenteval.model.text import decode_text

pytestmark = pytest.mark.usefixtures("project")
EXACT = "Builtin.TrajectoryExactOrderMatch"
ANY_ORDER = "Builtin.TrajectoryAnyOrderMatch"
SLOW_PATTERN = "^(a|aa)+$"
SLOW_TEXT = "a" * 80 + "!"


def configure_check(project, base, options):
    project.configure(f'[tool.agenteval.evaluators.custom]\nbase = "Check.{base}"\n{options}')


def configure_schema(project, schema):
    project.write("schema.json", schema)
    configure_check(project, "JsonSchema", 'schema = "schema.json"')


def evaluate_outcome(response, stack, **references):
    return get_single_result(evaluate(build_session(response), stack, **references)).outcome


@pytest.mark.parametrize(
    ("phrase", "matching_texts", "other_texts"),
    [
        (
            "$40",
            ["$40.", "$40.00", "US$40, today", "**$40**", "$400, no, $40", "$40,00"],
            ["$400", "$40.50", "$40,000", "$40.000", "$40.005", "$40k", "-$40"],
        ),
        ("1042", ["#1042", "ORD-1042", "1042,1043", "1041,1042"], ["10420", "A1042", "0.1042", "-1042"]),
        ("500", ["100-500"], ["1,500", "2.500"]),
        ("1.2", ["version 1.2."], ["1.2.0", "1.25"]),
        ("It is 40.", ["It is 40. Bye."], ["It is 40.50"]),
        ("eligible", ["_eligible_", "\u2714\ufe0feligible"], ["ineligible", "not_eligible"]),
        ("can", ["I can."], ["I can\u2019t", "cannot"]),
        ("Ada", ["Ada's order", "Ada様"], ["Adam"]),
        ("возврат", ["Ваш возврат."], ["невозврат"]),
        ("कम", ["यह कम है"], ["कमी"]),
        ("退款", ["您的退款已处理"], []),
        ("40", ["共40元", "40บาท"], ["共400元"]),
        ("환불", ["환불이 완료"], []),
        ("Refunded", [json.dumps({"text": "Hello.\nRefunded."})], []),
        ('"a\\nb"}', [json.dumps({"text": "a\nb"})], []),
    ],
)
def test_contains_matches_whole_words_and_numbers(phrase, matching_texts, other_texts):
    outcomes = {
        text: evaluate_outcome(text, "Check.Contains", expected_response=phrase)
        for text in [*matching_texts, *other_texts]
    }
    assert outcomes == dict.fromkeys(matching_texts, "passed") | dict.fromkeys(other_texts, "failed")


def test_partial_word_failure_names_substring_option(project):
    results = evaluate(build_session("ineligible"), "Check.Contains", expected_response="eligible")
    assert "`substring = true`" in get_single_result(results).reason
    configure_check(project, "Contains", "substring = true")
    assert evaluate_outcome("ineligible", "custom", expected_response="eligible") == "passed"


EQUIVALENT_TEXTS = [
    ("caf\u00e9", "cafe\u0301"),
    ("can't", "can\u2019t"),
    ('say "no"', "say \u201cno\u201d"),
    (json.dumps({"a": "退款 😀"}), json.dumps({"a": "退款 😀"}, ensure_ascii=False)),
]


@pytest.mark.parametrize(
    ("expected", "actual"), [*EQUIVALENT_TEXTS, *(pair[::-1] for pair in EQUIVALENT_TEXTS)]
)
def test_equivalent_texts_match_in_replies_and_arguments(expected, actual):
    session = build_session(actual, calls=[build_tool_call("send", text=actual), build_tool_call("send")])
    results = evaluate(
        session,
        ["Check.ExactMatch", "Check.Contains", ANY_ORDER],
        expected_response=expected,
        expected_trajectory=["send", {"name": "send", "arguments": {"text": expected}}],
    )
    assert get_outcomes(results) == ["passed"] * 3


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("can't", "can\u2019t"),
        ("can\u2019t", "can't"),
        ("caf\u00e9", "cafe\u0301"),
        ("cafe\u0301", "caf\u00e9"),
        (r"\u2019", "can\u2019t"),
        ("[\u2018-\u201d]|caf\u00e9", "cafe\u0301"),
        ("保证", json.dumps({"text": "我保证"})),
        (r"\bguarantee", json.dumps({"text": "I\nguarantee"})),
    ],
)
def test_patterns_match_equivalent_text(project, pattern, text):
    configure_check(project, "Regex", f"absent = true\npattern = {json.dumps(pattern)}")
    session = build_session(text, calls=[ToolCall(name="send", arguments={"text": text}, preamble="Wait.")])
    steps = [{"name": "send", "arguments": {"text": {"$regex": pattern}}}]
    results = evaluate(session, ["custom", ANY_ORDER], expected_trajectory=steps)
    assert get_outcomes(results) == ["failed", "passed"]


def test_decoding_preserves_json_value_and_other_text():
    @given(st.lists(st.text() | st.sampled_from(["\\u0041", "\ud800", '"'])))
    def check_property(texts):
        decoded = decode_text(json.dumps(texts))
        assert json.loads(decoded.encode()) == texts

    check_property()
    assert decode_text('["\\u00e9"]') == '["é"]'
    assert decode_text("Write \\u00e9.") == "Write \\u00e9."


@pytest.mark.parametrize(
    "schema",
    [
        None,
        {"additionalProperties": {"pattern": SLOW_PATTERN}},
        {"propertyNames": {"pattern": SLOW_PATTERN}},
        {"additionalProperties": False, "patternProperties": {SLOW_PATTERN: {}}},
        {"unevaluatedProperties": False, "allOf": [{"patternProperties": {SLOW_PATTERN: {}}}]},
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "additionalProperties": {"$ref": "#"},
            "pattern": SLOW_PATTERN,
        },
    ],
)
def test_slow_pattern_is_an_error_on_any_thread(project, monkeypatch, schema):
    monkeypatch.setattr(patterns, "SEARCH_TIMEOUT_SECONDS", 0.02)
    if schema:
        configure_schema(project, schema)
        session = build_session(json.dumps({SLOW_TEXT: SLOW_TEXT}))
    else:
        configure_check(project, "Regex", f"pattern = '{SLOW_PATTERN}'")
        session = build_session(SLOW_TEXT)
    session.turns[0].tool_calls.append(build_tool_call("send", text=SLOW_TEXT))
    steps = [{"name": "send", "arguments": {"text": {"$regex": SLOW_PATTERN}}}]
    start_time = time.monotonic()
    with ThreadPoolExecutor() as pool:
        results = pool.submit(evaluate, session, ["custom", EXACT], expected_trajectory=steps).result()
    assert get_outcomes(results) == ["error", "error"]
    assert all(f"{SLOW_PATTERN} timed out" in result.reason for result in results)
    assert time.monotonic() - start_time < 30


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
def test_property_patterns_agree_with_jsonschema(project, keyword):
    schema = {keyword: False, "patternProperties": {"^a": {"type": "integer"}, "a|z$": {"minimum": 1}}}
    configure_schema(project, schema)
    for instance in [{}, {"a.": 1}, {"a": "x"}, {"a": 0}, {"z": 1, "b": 1}, {"z": 1, "z\nb": 1}, {"": 1}]:
        errors = jsonschema.Draft202012Validator(schema).iter_errors(instance)
        result = get_single_result(evaluate(build_session(json.dumps(instance)), "custom"))
        assert result.reason == "\n".join(f"{error.json_path}: {error.message}" for error in errors)


@pytest.mark.parametrize("format_name", ["date", "date-time", "uri", "uuid", "duration", "phone"])
@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_schema_format_is_checked_or_refused(project, format_name, dialect):
    configure_schema(project, {**dialect, "items": {"format": format_name}})
    if format_name in jsonschema.FormatChecker().checkers:
        assert evaluate_outcome('["not valid"]', "custom") == "failed"
    else:
        with pytest.raises(InputError, match=f"the format '{format_name}' cannot be checked"):
            evaluate_outcome('["not valid"]', "custom")


def test_property_named_format_is_not_a_keyword(project):
    configure_schema(project, {"properties": {"format": {"const": {"format": "pdf"}}}})
    assert evaluate_outcome('{"format": {"format": "pdf"}}', "custom") == "passed"


def test_earlier_reply_does_not_satisfy_expected_response():
    session = build_session("Shall I start a refund?", None)
    result = get_single_result(evaluate(session, "Check.Contains", expected_response="refund"))
    assert result.outcome == "error"
    assert result.reason.startswith("turn 2 has an `expected_response`")
    results = evaluate(session, "Check.Contains", turns=[{"expected_response": "refund"}])
    assert get_outcomes(results) == ["passed"]
