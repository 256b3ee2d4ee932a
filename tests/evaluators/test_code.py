import asyncio
import decimal
import functools

import numpy
import pytest

from harness.catalog import build_session, build_tool_call, get_outcomes, get_single_result
from pytest_agenteval import Evaluator, InputError, Session, Turn, evaluate, evaluator

pytestmark = pytest.mark.usefixtures("project")


def evaluate_return_value(value, gate=True, **options):
    return evaluate(build_session("Hi."), {evaluator(name="custom", **options)(lambda session: value): gate})


@pytest.mark.parametrize(
    ("value", "gate", "options", "outcome"),
    [
        (True, True, {}, "passed"),
        (False, True, {}, "failed"),
        (numpy.bool_(True), True, {}, "passed"),
        (numpy.float32(0.5), 0.5, {}, "passed"),
        (decimal.Decimal("0.4"), 0.5, {}, "failed"),
        ((0.9, "Nearly."), True, {}, "failed"),
        (7, {"max": 10}, {}, "passed"),
        (7, 5, {"scale": (0, 10)}, "passed"),
        (True, True, {"direction": "lower"}, "failed"),
        ("calm", "Calm", {}, "passed"),
        ("rude", "calm", {"scale": ["calm", "rude"]}, "failed"),
        ("odd", "calm", {"scale": ["calm", "rude"]}, "error"),
        ("yes", True, {}, "error"),
        (7, 0.5, {}, "error"),
        (11, 5, {"scale": (0, 10)}, "error"),
        (float("nan"), {"max": 3}, {}, "error"),
        (float("inf"), {"min": 3}, {}, "error"),
        (-float("inf"), {"max": 3}, {}, "error"),
        (None, True, {}, "error"),
        ({}, True, {}, "error"),
        ([True], True, {}, "error"),
        (numpy.array([True]), True, {}, "error"),
    ],
)
def test_return_value_determines_outcome(value, gate, options, outcome):
    assert get_single_result(evaluate_return_value(value, gate, **options)).outcome == outcome


def test_invalid_scores_fail_run_and_keep_report_strict_json(project):
    project.write("checks.py", "def score(case):\n    return eval(case.scenario_id)")
    values = ["float('nan')", "float('inf')", "None", "7"]
    session = build_session("Hi.").model_dump()
    project.write_golden(
        *({"scenario_id": value, "session": session} for value in values), stack={"checks:score": 0.5}
    )
    run = project.run()
    assert run.status == 1
    assert run.get_outcomes() == {value: ["error"] for value in values}


def test_every_returned_mapping_key_is_gated():
    results = evaluate_return_value({"a": True, "b": (False, "No.")})
    assert [(result.dimension, result.outcome, result.reason) for result in results] == [
        ("custom/a", "passed", ""),
        ("custom/b", "failed", "No."),
    ]
    assert get_outcomes(evaluate_return_value({"a": True}, dimensions=["a", "b"])) == ["passed", "error"]
    assert get_single_result(evaluate_return_value({"a": True, "b": False}, dimensions=["a"])).reason == (
        "it returned the undeclared dimension 'b'. Add it to `dimensions`."
    )
    assert get_single_result(evaluate_return_value({"": True, "b": False})).outcome == "error"


@pytest.mark.parametrize(
    ("gate", "options", "outcome", "value"),
    [
        (True, {}, "failed", 0),
        ({"min": 0.5, "pass_rate": 0.9}, {}, "failed", 0),
        ("calm", {}, "failed", 0),
        (3, {"scale": (1, 5)}, "failed", 1),
        (2, {"scale": (0, 5), "direction": "lower"}, "failed", 5),
        (True, {"dimensions": ["only"]}, "failed", 0),
        ({"max": 3}, {}, "error", None),
        ({"max": 0}, {}, "error", None),
        ({"max": 3}, {"scale": (0, 5)}, "error", None),
        ([{"min": 1}, {"max": 3}], {}, "error", None),
        ({"min": 0}, {}, "error", None),
        ({"mean": 0.5}, {}, "error", None),
        ("No", {}, "error", None),
        ("calm", {"scale": ["calm", "rude"]}, "error", None),
        (True, {"dimensions": ["a", "b"]}, "error", None),
    ],
)
def test_failed_assert_fails_only_if_gate_is_unambiguous(gate, options, outcome, value):
    def check_refunds(session):
        assert session.state, "no store"

    for result in evaluate(build_session("Hi."), {evaluator(**options)(check_refunds): gate}):
        assert (result.outcome, result.value) == (outcome, value)
        assert result.reason.startswith(
            "no store" if outcome == "failed" else "check_refunds raised Assertion"
        )


def test_pytest_fail_is_treated_as_failed_assert():
    result = get_single_result(
        evaluate(build_session("Hi."), evaluator(lambda session: pytest.fail("no refund")))
    )
    assert (result.outcome, result.reason) == ("failed", "no refund")


def test_assert_only_function_passes_by_returning_none(project):
    project.write(
        "asserting_checks.py",
        """
        def check_polite(turn):
            assert "please" in turn.response

        def check_missing_return(turn):
            assert turn.response
            if "please" not in turn.response:
                return False
        """,
    )
    results = evaluate(
        build_session("Wait, please.", "Wait."),
        ["asserting_checks:check_polite", "asserting_checks:check_missing_return"],
    )
    assert get_outcomes(results) == ["passed", "failed", "error", "failed"]
    assert results[1].reason == 'assert "please" in turn.response'


def test_level_is_inferred_from_parameter_names():
    async def check_turn(turn, expected_response):
        return turn.response == expected_response

    def check_call(tool_call, case, name):
        return tool_call.name == name and case.scenario_id == "evaluate"

    class SessionCheck:
        def __call__(self, session):
            return len(session.turns) == 2

    stack = [
        evaluator(function)
        for function in (check_turn, functools.partial(check_call, name="a"), SessionCheck())
    ]
    results = evaluate(
        build_session("One.", "Two.", calls=[build_tool_call("a"), build_tool_call("b")]),
        stack,
        expected_response="Two.",
    )
    assert [(result.dimension, result.turn, result.tool_call, result.outcome) for result in results] == [
        ("check_turn", 1, None, "passed"),
        ("check_call", 0, 0, "passed"),
        ("check_call", 0, 1, "failed"),
        ("SessionCheck", None, None, "passed"),
    ]


def get_tool_names(session):
    return [call.name for call in session.tool_calls]


def test_reading_unobserved_tool_calls_is_error():
    async def check_async(session):
        return not get_tool_names(session)

    checks = [
        lambda session: "refund" not in get_tool_names(session),
        lambda turn: not turn.tool_calls,
        check_async,
        lambda session: not session.tools_observed or not get_tool_names(session),
        lambda turn, session: turn.said == "Hi." and session.state == 3,
    ]
    stack = [evaluator(name=f"check{index}")(check) for index, check in enumerate(checks)]
    results = evaluate(Session(turns=[Turn(response="Hi.")], state=3), stack)
    assert get_outcomes(results) == ["error"] * 3 + ["passed"] * 2
    assert all("unobserved" in result.reason for result in results[:3])


@pytest.mark.parametrize(
    ("build_evaluator", "message"),
    [
        (lambda: evaluator(lambda reply: True), "unknown parameter 'reply'"),
        (lambda: evaluator(level="SESSION")(lambda turn: True), "unknown parameter 'turn' at SESSION level"),
        (lambda: evaluator(level="trace")(lambda turn: True), "Did you mean 'TRACE'"),
        (lambda: evaluator(needs="assertion")(lambda case: True), "Did you mean 'assertions'"),
        (lambda: evaluator(direction="lowest")(lambda case: True), "Did you mean 'lower'"),
        (lambda: evaluator(scale=["same", "Same"])(lambda case: True), "each with its own label"),
        (lambda: evaluator("TRACE"), "takes keyword options"),
    ],
)
def test_invalid_decorator_arguments_raise_input_error(build_evaluator, message):
    with pytest.raises(InputError, match=message):
        build_evaluator()


DEFERRED_ANNOTATIONS_MODULE = """
    import functools
    from typing import TYPE_CHECKING

    from pytest_agenteval import Evaluator, Score, evaluator

    if TYPE_CHECKING:
        from decimal import Decimal
        from pytest_agenteval import Session, Turn

    @evaluator
    def check_decorated(turn: Turn) -> Decimal:
        return turn.response == "Hi."

    def check_undecorated(session: Session, max_turns: Decimal = 1) -> bool:
        return len(session.turns) <= max_turns

    check_partial = evaluator(functools.partial(check_undecorated, max_turns=2))

    class Checks:
        @evaluator
        @staticmethod
        def check_static(session: Session, checks: Checks | None = None) -> bool:
            return True

    class Subclass(Evaluator):
        name = "subclass"
        parent: Subclass | None = None
        limit: Decimal

        def score(self: Subclass, target, judge) -> list[Score | Decimal]:
            return [Score.check(True, "")]

    subclass = Subclass()
"""


@pytest.mark.parametrize(
    "name", ["check_decorated", "check_undecorated", "check_partial", "Checks.check_static", "subclass"]
)
def test_evaluator_with_unresolvable_annotations_is_scored(project, name):
    project.write("annotated_checks.py", DEFERRED_ANNOTATIONS_MODULE)
    result = get_single_result(evaluate(build_session("Hi."), f"annotated_checks:{name}"))
    assert result.outcome == "passed"


def test_exception_group_reason_starts_with_leaf_causes():
    async def query_database():
        raise ConnectionError("database is offline")

    async def check_orders(session):
        async with asyncio.TaskGroup() as task_group:
            task_group.create_task(query_database())

    result = get_single_result(evaluate(build_session("Hi."), evaluator(check_orders)))
    assert result.outcome == "error"
    assert "ConnectionError: database is offline" in result.reason.partition("\n")[0]


def test_nested_exception_group_from_subclass_reports_every_leaf():
    class FailingEvaluator(Evaluator):
        name = "failing"

        def score(self, target, judge):
            inner_group = ExceptionGroup("inner", [ValueError("invalid total")])
            raise ExceptionGroup("outer", [inner_group, OSError("disk full")])

    result = get_single_result(evaluate(build_session("Hi."), FailingEvaluator()))
    first_line = result.reason.partition("\n")[0]
    assert result.outcome == "error"
    assert "ValueError: invalid total" in first_line
    assert "OSError: disk full" in first_line


def test_reading_unobserved_tool_calls_in_task_group_is_explained():
    async def count_calls(session):
        return len(session.tool_calls)

    async def check_no_calls(session):
        async with asyncio.TaskGroup() as task_group:
            task = task_group.create_task(count_calls(session))
        return task.result() == 0

    result = get_single_result(evaluate(Session(turns=[Turn(response="Hi.")]), evaluator(check_no_calls)))
    assert result.outcome == "error"
    assert result.reason.startswith("the agent's tool calls are unobserved")
