"""The operators of expected values."""

import datetime

import pytest

from harness.catalog import build_session, build_tool_call, get_single_result
from pytest_agenteval import InputError, evaluate
from pytest_agenteval.evaluators.arguments import format_difference, iter_mismatches

pytestmark = pytest.mark.usefixtures("project")
EXACT = "Builtin.TrajectoryExactOrderMatch"
MISSING = sentinel("MISSING")

# The expected value, then values that match, that match only under `$not`, and that match in neither form.
OPERATOR_EXAMPLES = [
    ({"$in": ["lost", "late"]}, ["lost"], ["early"], [1, None, ["lost"], MISSING]),
    ({"$in": [1, {"$regex": "^a"}]}, [1.0, "ab"], [2, "b"], [True, MISSING]),
    ({"$contains": "late"}, ["too late", ["late"]], ["lost", [], ["later"]], [1, [1], {"late": 1}, MISSING]),
    ({"$contains": {"id": {"$gt": 1}}}, [[{"id": 2, "n": 0}]], [[{"id": 1}]], [[{"id": "2"}], "id"]),
    ({"$gt": 0, "$lte": 40}, [0.1, 40], [0, 41], ["20", True, None, float("nan"), MISSING]),
    ({"$gte": 1, "$lt": 2}, [1], [2], ["1"]),
    ({"$lte": "2024-05-15"}, ["2024-05-15", "2024-05-15T23:00:00Z"], ["2024-05-16"], ["May 1", 2024]),
    ({"$gt": datetime.date(2024, 5, 15)}, ["2024-05-16"], ["2024-05-15"], ["2024-13-01"]),
    ({"$lt": "2024-05-15T12:00Z"}, ["2024-05-15T13:00+02:00"], ["2024-05-15T13:00Z"], ["2024-05-15T01:00"]),
    ({"$exists": True}, [None, 0], [MISSING], []),
    ({"$exists": False}, [MISSING], [None], []),
    ({"$literal": {"$gte": 1}}, [{"$gte": 1}], [{"$gte": 2}, {"$gte": 1, "n": 1}], [1, MISSING]),
    ({"$regex": "^1"}, ["12", 12], ["21"], [["1"], MISSING]),
    ({"$approx": 40, "$abs": 1}, [41], [42], ["40"]),
    (0, [0.0], [1], ["0", False, None, MISSING]),
    (None, [None], ["text", 0], [MISSING]),
]


@pytest.mark.parametrize(("expected", "matching", "differing", "incomparable"), OPERATOR_EXAMPLES, ids=str)
def test_operator_and_its_negation(expected, matching, differing, incomparable):
    for values, outcomes in [
        (matching, [True, False]),
        (differing, [False, True]),
        (incomparable, [False] * 2),
    ]:
        for value in values:
            actual = {} if value is MISSING else {"key": value}
            forms = [expected, {"$not": expected}]
            assert [not list(iter_mismatches({"key": form}, actual)) for form in forms] == outcomes, value


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        ({"$in": []}, "list that is not empty"),
        ({"$in": "ab"}, "list that is not empty"),
        ({"$gt": "40"}, "takes a number"),
        ({"$exists": "no"}, "true or false"),
        ({"$contains": ""}, "empty"),
        ({"$from": "get_order.id"}, "TOOL.result.KEY"),
        ({"$gt": 0, "$lt_e": 4}, r"Did you mean '\$lte'"),
        ({"$not": {"$in": [{"$eq": 1}]}}, r"unknown operator '\$eq'"),
    ],
)
def test_malformed_operator_is_refused(operator, message):
    steps = [{"any_of": [{"name": "refund", "arguments": {"amount": operator}}]}]
    with pytest.raises(InputError, match=message):
        evaluate(build_session("Done."), EXACT, expected_trajectory=steps)


def test_long_values_are_shown_around_first_difference():
    prefix = "lorem ipsum " * 50
    session = build_session(f"{prefix}9870", calls=[build_tool_call("note", text=f"{prefix}2029{prefix}")])
    steps = [{"name": "note", "arguments": {"text": f"{prefix}2031{prefix}"}}]
    reason = get_single_result(evaluate(session, EXACT, expected_trajectory=steps)).reason
    assert "2031" in reason
    assert "2029" in reason
    reason = get_single_result(
        evaluate(session, "Check.ExactMatch", expected_response=f"{prefix}4150")
    ).reason
    assert "4150" in reason
    assert "9870" in reason
    assert format_difference("a", "b") == 'expected "a", got "b"'
