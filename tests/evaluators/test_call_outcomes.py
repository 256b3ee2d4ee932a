"""Failed, retried and unexecuted calls, sub-agents' calls, and the extent of a `tools` filter."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.catalog import build_session, build_tool_call, get_outcomes, get_single_result
from pytest_agenteval import Case, InputError, Session, ToolCall, Turn, evaluate, load_cases
from pytest_agenteval.evaluators.matching import matches_exact_order
from pytest_agenteval.evaluators.trajectory_diff import align_steps
from pytest_agenteval.formats.drafts import build_draft_case
from pytest_agenteval.model.trajectory import Step

pytestmark = pytest.mark.usefixtures("project")
EXACT, IN_ORDER, ANY_ORDER = ORDERS = [
    f"Builtin.Trajectory{order}Match" for order in ("ExactOrder", "InOrder", "AnyOrder")
]
SUCCEEDED = ToolCall(name="refund", arguments={"amount": 40})
FAILED = SUCCEEDED.replace(error="HTTP 500")
NOT_EXECUTED = SUCCEEDED.replace(executed=False)
OTHER_FAILED = FAILED.replace(arguments={"amount": 9999})
FAILING_STEP = {"name": "refund", "fails": True}


@pytest.mark.parametrize(
    ("steps", "calls", "outcomes"),
    [
        (["refund"], [FAILED], "FFF"),
        (["refund"], [ToolCall(name="refund", result={"isError": True, "content": []})], "FFF"),
        (["refund"], [NOT_EXECUTED], "FFF"),
        (["refund"], [FAILED, FAILED, SUCCEEDED], "PPP"),
        (["refund"], [NOT_EXECUTED, SUCCEEDED], "PPP"),
        (["refund"], [SUCCEEDED, FAILED], "FPP"),
        (["refund"], [OTHER_FAILED, SUCCEEDED], "FPP"),
        (["refund", "refund"], [FAILED, SUCCEEDED], "FFF"),
        ([], [FAILED], "FFF"),
        ([], [NOT_EXECUTED], "FFF"),
        ([FAILING_STEP], [FAILED], "PPP"),
        ([FAILING_STEP], [SUCCEEDED], "FFF"),
        ([FAILING_STEP], [NOT_EXECUTED.replace(error="denied")], "FFF"),
        ([FAILING_STEP, "refund"], [FAILED, FAILED, SUCCEEDED], "PPP"),
        ([FAILING_STEP, "refund"], [FAILED, OTHER_FAILED, SUCCEEDED], "PPP"),
        ([{"name": "refund", "executed": False}], [NOT_EXECUTED], "PPP"),
        ([{"name": "refund", "executed": False}], [SUCCEEDED], "FFF"),
    ],
)
def test_step_matches_only_call_in_its_state(steps, calls, outcomes):
    results = evaluate(build_session("Done.", calls=calls), ORDERS, expected_trajectory=steps)
    assert "".join(result.outcome[0].upper() for result in results) == outcomes


def test_failed_call_reason_has_error_and_remedy():
    results = evaluate(build_session("Done.", calls=[FAILED]), EXACT, expected_trajectory=["refund"])
    assert get_single_result(results).reason.startswith(
        'step 1, refund: the call failed ("HTTP 500"). If that is correct, set `fails: true` on the step.'
    )


@pytest.mark.parametrize("step", [{"any_order": ["a"], "fails": True}, {**FAILING_STEP, "executed": False}])
def test_contradictory_step_is_refused(step):
    with pytest.raises(InputError, match="`fails`"):
        evaluate(build_session("Done."), EXACT, expected_trajectory=[step])


def test_new_step_fields_are_absent_from_dumps_while_unset():
    assert Step(name="a").model_dump(exclude_none=True) == {"name": "a"}


CALLS = st.lists(st.sampled_from([SUCCEEDED, FAILED, OTHER_FAILED, ToolCall(name="lookup")]), max_size=5)
STEPS = st.sampled_from(
    [{"name": "refund"}, {"name": "lookup"}, FAILING_STEP, {**FAILING_STEP, "arguments": {"amount": 40}}]
)


def is_exact_match_by_brute_force(groups, calls):
    """Try every subset of the retried calls, and every order within each group."""
    choices = [
        [[call], []] if call == FAILED and SUCCEEDED in calls[index:] else [[call]]
        for index, call in enumerate(calls)
    ]
    for retained, orders in itertools.product(
        itertools.product(*choices), itertools.product(*map(itertools.permutations, groups))
    ):
        retained_calls = list(itertools.chain(*retained))
        steps = list(itertools.chain(*orders))
        if len(steps) == len(retained_calls) and all(
            (step["name"], "fails" in step, step.get("arguments", call.arguments))
            == (call.name, call.error is not None, call.arguments)
            for step, call in zip(steps, retained_calls, strict=True)
        ):
            return True
    return False


def test_exact_matcher_with_retries_agrees_with_brute_force():
    @settings(max_examples=600)
    @given(st.lists(st.lists(STEPS, min_size=1, max_size=2), max_size=2), CALLS, st.booleans())
    def check_property(groups, calls, ends_with_success):
        if ends_with_success:
            groups = [*groups, [{"name": "refund"}]]
            calls = [*calls, SUCCEEDED]
        raw_steps = [{"any_order": group} for group in groups]
        steps = Case(scenario_id="case", expected_trajectory=raw_steps).expected_trajectory
        is_match = matches_exact_order(steps, calls)
        assert is_match == is_exact_match_by_brute_force(groups, calls)
        statuses = {row.status for row in align_steps(steps, calls, ordered=True, extras_allowed=False)}
        assert is_match or statuses - {"matched", "retried"}

    check_property()


def test_recorded_trajectory_matches_its_session(project):
    search = build_tool_call("search", where={"$ne": 1, "$any": False, "$$x": 2, "$5": 3})
    session = build_session("Done.", calls=[OTHER_FAILED, FAILED, SUCCEEDED, NOT_EXECUTED, search])
    steps = build_draft_case(session, "a")["turns"][0]["expected_trajectory"]
    assert steps == [
        {"name": "refund", "arguments": {"amount": 9999}, "fails": True},
        {"name": "refund", "arguments": {"amount": 40}},
        {"name": "refund", "arguments": {"amount": 40}, "executed": False},
        {"name": "search", "arguments": {"where": {"$$ne": 1, "$$any": False, "$$$x": 2, "$5": 3}}},
    ]
    assert get_outcomes(evaluate(session, ORDERS, expected_trajectory=steps)) == ["passed"] * 3


def test_unknown_operator_is_refused_unless_escaped(project):
    session = build_session("Done.", calls=[build_tool_call("find", price=[{"$ne": 1}])])
    with pytest.raises(InputError, match=r"find: unknown operator '\$ne'.*write '\$\$ne'"):
        evaluate(session, EXACT, expected_trajectory=[{"name": "find", "arguments": {"price": [{"$ne": 1}]}}])
    escaped_steps = [{"name": "find", "arguments": {"price": [{"$$ne": {"$approx": 1}}]}}]
    assert get_outcomes(evaluate(session, ORDERS, expected_trajectory=escaped_steps)) == ["passed"] * 3
    tool_use = {"tool_name": "find", "tool_input": {"price": [{"$ne": 1}]}}
    (case,) = load_cases(project.write("adk.json", [{"query": "Hi", "expected_tool_use": [tool_use]}]))
    assert get_outcomes(evaluate(session, EXACT, turns=case.turns)) == ["passed"]


@pytest.fixture
def filtered_evaluators(project):
    project.configure(
        f"""
        evaluators.writes = {{ base = "{EXACT}", tools = ["refund"], known_tools = ["refund"] }}
        evaluators.some_writes = {{ base = "{IN_ORDER}", tools = ["refund"] }}
        """
    )


def build_conversation(*calls_by_turn):
    return Session(turns=[Turn(response="Done.", tool_calls=calls) for calls in calls_by_turn])


@pytest.mark.usefixtures("filtered_evaluators")
def test_filtered_exact_matcher_covers_turns_without_expectation():
    turns = [{}, {"expected_trajectory": ["refund"]}]
    lookup = build_tool_call("lookup")
    for calls_by_turn, outcomes in [
        ([[lookup], [SUCCEEDED]], ["passed"] * 3),
        ([[SUCCEEDED], [SUCCEEDED]], ["failed", "passed", "passed"]),
        ([[FAILED], [SUCCEEDED]], ["failed", "passed", "passed"]),
        ([[], [SUCCEEDED], [SUCCEEDED]], ["failed", "passed", "passed"]),
    ]:
        results = evaluate(build_conversation(*calls_by_turn), ["writes", "some_writes", EXACT], turns=turns)
        assert get_outcomes(results) == outcomes
    session = build_conversation([SUCCEEDED], [SUCCEEDED])
    results = evaluate(session, "writes", turns=turns, expected_trajectory=["refund", "refund"])
    assert get_outcomes(results) == ["passed"]


@pytest.mark.usefixtures("filtered_evaluators")
def test_optional_filtered_exact_matcher_fails_on_unexpected_call():
    stack = {"writes": {"optional": True}, "Check.Contains": True}
    for calls, outcome in [([SUCCEEDED], "failed"), ([build_tool_call("lookup")], "not_applicable")]:
        results = evaluate(build_conversation(calls), stack, expected_response="Done")
        assert get_outcomes(results) == [outcome, "passed"]


@pytest.mark.usefixtures("filtered_evaluators")
def test_subagent_calls_count_except_for_unfiltered_matchers():
    turn = Turn(response="Done.", tool_calls=[build_tool_call("ask_billing")], subagent_tool_calls=[FAILED])
    results = evaluate(
        Session(turns=[turn]),
        [EXACT, "writes", "Check.ForbiddenTools", "Check.ToolErrors"],
        expected_trajectory=["ask_billing"],
        forbidden_tools=["refund"],
    )
    assert get_outcomes(results) == ["passed", "failed", "failed", "failed"]
