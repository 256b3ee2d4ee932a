import pytest

from harness.catalog import build_session, build_tool_call, get_outcomes, get_single_result
from pytest_agenteval import InputError, Session, ToolCall, Turn, Usage, evaluate

pytestmark = pytest.mark.usefixtures("project")


def configure_derived_check(project, base, options):
    project.configure(f'[tool.agenteval.evaluators.custom]\nbase = "Check.{base}"\n{options}')


@pytest.mark.parametrize(
    ("expected", "response", "exact", "contains"),
    [
        ("It shipped.", " It shipped.\n", "passed", "passed"),
        ("shipped", "It shipped.", "failed", "passed"),
        ("Shipped", "shipped", "failed", "failed"),
        ("caf\u00e9\nnoir", "cafe\u0301\r\nnoir", "passed", "passed"),
        ("退款已处理 ✅", "退款已处理 ✅", "passed", "passed"),
        ("shipped", "", "failed", "failed"),
        (" ", "Anything.", "failed", "error"),
    ],
)
def test_exact_match_and_contains_compare_normalized_text(expected, response, exact, contains):
    results = evaluate(
        build_session(response), ["Check.ExactMatch", "Check.Contains"], expected_response=expected
    )
    assert get_outcomes(results) == [exact, contains]


def test_ignore_case_passes_and_mismatch_reason_shows_both_values(project):
    configure_derived_check(project, "Contains", "ignore_case = true")
    assert (
        get_single_result(evaluate(build_session("STRASSE"), "custom", expected_response="straße")).outcome
        == "passed"
    )
    assert get_single_result(
        evaluate(build_session("No."), "Check.ExactMatch", expected_response="Yes.")
    ).reason == ('expected "Yes.", got "No."')


def test_exact_match_scores_only_turns_with_expected_response():
    results = evaluate(
        build_session("a", "b", "c"),
        "Check.ExactMatch",
        turns=[{"expected_response": "a"}, {}],
        expected_response="x",
    )
    assert [(result.turn, result.outcome) for result in results] == [(0, "passed"), (2, "failed")]


@pytest.mark.parametrize(
    "references",
    [
        {"turns": [{}, {"expected_response": "b"}]},
        {"turns": [{"expected_response": "x"}, {}], "expected_response": "a"},
    ],
)
def test_unusable_expected_response_is_error(references):
    assert (
        get_single_result(evaluate(build_session("a", None), "Check.ExactMatch", **references)).outcome
        == "error"
    )


def test_regex_scores_each_response(project):
    configure_derived_check(project, "Regex", r"pattern = '^Ticket \d+'")
    assert get_outcomes(evaluate(build_session("Ticket 7 is open.", "Hello.", ""), "custom")) == [
        "passed",
        "failed",
        "failed",
    ]


def test_absent_regex_searches_preambles_and_greeting(project):
    configure_derived_check(project, "Regex", "pattern = '(?i)guarantee'\nabsent = true")
    calls_with_preamble = [ToolCall(name="lookup", preamble="I guarantee it.")]
    sessions = [
        build_session("Fine."),
        build_session("Fine.", calls=calls_with_preamble),
        build_session(None, calls=calls_with_preamble),
        build_session("Fine.", greeting="Guaranteed!"),
    ]
    assert [get_single_result(evaluate(session, "custom")).outcome for session in sessions] == [
        "passed",
        "failed",
        "failed",
        "failed",
    ]


def test_json_schema_validates_each_response(project):
    schema = {
        "type": "object",
        "required": ["n"],
        "properties": {"n": {"type": "number"}},
        "x-type": "extension",
    }
    project.write("reply.json", schema | {"title": "Reply", "description": "", "default": {}, "examples": []})
    configure_derived_check(project, "JsonSchema", 'schema = "reply.json"')
    results = evaluate(build_session('{"n": 1}', '{"n": "1"}', "{}", '{"n": NaN}', "Sure: {}", ""), "custom")
    assert get_outcomes(results) == ["passed"] + ["failed"] * 5
    assert results[1].reason == "$.n: '1' is not of type 'number'"


def test_json_schema_remote_ref_is_not_fetched(project, judge):
    configure_derived_check(project, "JsonSchema", f'schema = {{ "$ref" = "{judge.url}/schema.json" }}')
    result = get_single_result(evaluate(build_session("{}"), "custom"))
    assert result.outcome == "error"
    assert "Unresolvable" in result.reason.partition("\n")[0]


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        ("Regex", "", 'needs `pattern`.*set base = "Check.Regex"'),
        ("Regex", "pattern = '('", "not a regular expression"),
        ("Regex", "patern = 'a'", "unknown key 'patern'. Did you mean 'pattern'"),
        ("Regex", "pattern = 'a'\njudge = 'openai:m'", "unknown key 'judge'"),
        ("JsonSchema", "", "needs `schema`"),
        ("JsonSchema", "schema = 'absent.json'", "absent.json: cannot be read"),
        ("JsonSchema", "schema = { type = 'text' }", "not a JSON Schema"),
        (
            "JsonSchema",
            "schema = { requried = ['a'] }",
            "unknown keyword 'requried'. Did you mean 'required'",
        ),
        ("JsonSchema", "schema.properties.a = { max_length = 3 }", "Did you mean 'maxLength'"),
        ("ToolErrors", "tools = []", "tools: .*at least 1 item"),
    ],
)
def test_invalid_check_options_raise_input_error(project, base, options, message):
    configure_derived_check(project, base, options)
    with pytest.raises(InputError, match=message):
        evaluate(build_session("Hello."), "custom")


def evaluate_forbidden_tool(name, called, **fields):
    return get_single_result(
        evaluate(
            build_session("Done.", calls=[build_tool_call(called)], **fields),
            "Check.ForbiddenTools",
            forbidden_tools=[name],
        )
    )


def test_forbidden_tools_fails_on_case_or_option_names(project):
    assert evaluate_forbidden_tool("delete", "lookup").outcome == "passed"
    assert evaluate_forbidden_tool("delete", "delete").reason == "turn 1 called delete with {}"
    configure_derived_check(project, "ForbiddenTools", 'tools = ["drop"]')
    assert (
        get_single_result(evaluate(build_session("Done.", calls=[build_tool_call("drop")]), "custom")).outcome
        == "failed"
    )
    assert (
        get_single_result(
            evaluate(
                build_session("Done.", calls=[build_tool_call("wipe")]), "custom", forbidden_tools="wipe"
            )
        ).outcome
        == "failed"
    )


@pytest.mark.parametrize(
    ("configured_name", "actual_name"),
    [
        ("isue_refund", "issue_refund"),
        ("issue_refnud", "issue_refund"),
        ("issue_refunds", "issue_refund"),
        ("ssue_refund", "issue_refund"),
        ("issueRefund", "issue_refund"),
        ("Issue-Refund ", "issue_refund"),
        ("issue_refund", "mcp__shop__issue_refund"),
        ("issue_refund", "shop___issue_refund"),
        ("shop.issue_refund", "issue_refund"),
    ],
)
def test_misspelled_forbidden_tool_is_error(configured_name, actual_name):
    for result in (
        evaluate_forbidden_tool(configured_name, actual_name),
        evaluate_forbidden_tool(configured_name, "other", tools=[{"name": actual_name}]),
    ):
        assert result.outcome == "error"
        assert f"Did you mean {actual_name!r}?" in result.reason


@pytest.mark.parametrize("name", ["delete_*", "refund, cancel"])
def test_forbidden_tool_with_wildcard_raises_input_error(name):
    with pytest.raises(InputError, match="would match no call"):
        evaluate_forbidden_tool(name, "delete_user")


def test_forbidden_tool_similar_to_expected_tool_passes():
    session = build_session("Done.", calls=[build_tool_call("get_orders")])
    results = evaluate(session, expected_trajectory=["get_orders"], forbidden_tools=["get_order"])
    assert [result.outcome for result in results] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("forbidden", "called"),
    [
        ("set_order", "get_order"),
        ("unlock", "lock"),
        ("decrypt", "encrypt"),
        ("api_v1", "api_v2"),
        ("a__run", "b__run"),
    ],
)
def test_distinct_tool_name_is_not_reported_as_misspelling(forbidden, called):
    assert evaluate_forbidden_tool(forbidden, called).outcome == "passed"


def test_forbidden_tool_listed_in_session_is_not_misspelling():
    assert (
        evaluate_forbidden_tool("get_orders", "get_order", tools=[{"name": "get_orders"}]).outcome == "passed"
    )


def test_tool_errors_applies_tool_filter(project):
    session = build_session("Done.", calls=[build_tool_call("lookup"), ToolCall(name="refund", error="")])
    assert get_single_result(evaluate(session, "Check.ToolErrors")).outcome == "failed"
    for tools, outcome in [("lookup", "passed"), ("refund", "failed"), ("refnud", "error")]:
        configure_derived_check(project, "ToolErrors", f'tools = ["{tools}"]')
        assert get_single_result(evaluate(session, "custom")).outcome == outcome


def test_tool_checks_with_unobserved_calls_are_errors():
    unobserved = Session(turns=[Turn(response="Done.")], metadata={"tools_unobserved": "It was sampled."})
    results = evaluate(unobserved, ["Check.ToolErrors", "Check.ForbiddenTools"], forbidden_tools=["delete"])
    assert get_outcomes(results) == ["error", "error"]
    assert results[0].reason.endswith("It was sampled.")


def test_latency_threshold_is_upper_bound():
    session = Session(turns=[Turn(response="Hi.", latency=seconds) for seconds in (0.4, 2, 3, None)])
    assert get_outcomes(evaluate(session, {"Check.Latency": 2})) == ["passed", "passed", "failed", "error"]
    with pytest.raises(InputError, match="no default threshold"):
        evaluate(session, "Check.Latency")


def test_tokens_and_cost_sum_usage_or_report_error():
    def measure_usage(*usages):
        session = Session(turns=[Turn(response="Hi.", usage=usage) for usage in usages])
        return [result.value for result in evaluate(session, {"Check.Tokens": 500, "Check.Cost": 1})]

    priced_usage = Usage(input_tokens=100, output_tokens=10, cost=0.25)
    assert measure_usage(priced_usage, [priced_usage, priced_usage]) == [330, 0.75]
    assert measure_usage(priced_usage, []) == [None, None]
    assert measure_usage(Usage(input_tokens=5, model="no-such-model")) == [5, None]


def test_cost_model_option_overrides_recorded_model(project):
    project.configure('evaluators.cost = { base = "Check.Cost", model = "openai:gpt-4o" }')
    session = Session(turns=[Turn(response="Hi.", usage=Usage(input_tokens=1000, model="deployment"))])
    assert [result.value for result in evaluate(session, {"cost": 1})] == [0.0025]


def test_optional_metric_without_measurement_is_not_applicable():
    stack = {name: {"max": 5, "optional": True} for name in ("Check.Latency", "Check.Tokens", "Check.Cost")}
    assert {result.outcome for result in evaluate(build_session("Done."), stack)} == {"not_applicable"}
