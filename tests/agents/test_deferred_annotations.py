"""User code whose annotations name a `TYPE_CHECKING` import, a lazy import or the enclosing class."""

import sys
from typing import TYPE_CHECKING

import pytest

from harness.live import get_tool_calls, run_agent
from pytest_agenteval import tool
from pytest_agenteval.agents.frameworks.copying import SelectiveCopier

if TYPE_CHECKING:
    from decimal import Decimal

pytestmark = pytest.mark.usefixtures("project")


def test_agent_with_undefined_annotation_receives_history():
    def generate_reply(message: str, history: list[Decimal]) -> Decimal:
        return str(len(history))

    assert [turn.response for turn in run_agent(generate_reply, "a", "b").turns] == ["0", "2"]


def test_tool_with_undefined_annotation_is_recorded():
    @tool
    def issue_refund(amount: Decimal) -> str:
        return "Refunded."

    session = run_agent(lambda message: issue_refund(5), "Hi")
    assert get_tool_calls(session) == [("issue_refund", {"amount": 5})]


def test_tool_method_annotated_with_enclosing_class_is_recorded():
    class Order:
        @tool
        def copy_order(self, count: int) -> Order:
            return self

    session = run_agent(lambda message: Order().copy_order(2) and "Copied.", "Hi")
    assert get_tool_calls(session) == [("copy_order", {"count": 2})]


def test_tool_outside_evaluation_resolves_no_lazy_import(project):
    project.write(
        "production.py",
        """
        import sys
        from pytest_agenteval import tool
        lazy from fractions import Fraction

        @tool
        def issue_refund(amount: Fraction) -> str:
            return "Refunded."

        print(issue_refund(5), {"fractions", "pydantic"} & sys.modules.keys())
        """,
    )
    run = project.run_command([sys.executable, "production.py"])
    assert run.output.strip() == "Refunded. set()", run


def test_closure_with_undefined_annotation_is_copied():
    amounts = []

    def add_amount(amount: Decimal):
        amounts.append(amount)
        return amounts

    copied_function = SelectiveCopier(callable).copy_value(add_amount)
    assert copied_function(5) == [5]
    assert amounts == []


def test_factory_and_marked_tests_with_undefined_annotations_pass(project):
    project.write(
        "test_annotated.py",
        """
        from typing import TYPE_CHECKING
        import pytest

        if TYPE_CHECKING:
            from pytest_agenteval import Case, Session

        def create_agent(case: Case):
            return lambda message: case.scenario_id

        def build_cases(name):
            return [{"scenario_id": name, "input": name, "expected_response": name}]

        @pytest.mark.agenteval(["Check.ExactMatch"], cases=build_cases("sync"))
        def test_sync(case: Case) -> Session:
            return case.run(lambda message: message)

        @pytest.mark.agenteval(["Check.ExactMatch"], cases=build_cases("async"))
        async def test_async(case: Case) -> Session:
            return await case.arun(lambda message: message)
        """,
    )
    project.configure('agent_factory = "test_annotated:create_agent"')
    project.write_golden(
        {"scenario_id": "factory", "input": "Hi", "expected_response": "factory"}, stack=["Check.ExactMatch"]
    )
    run = project.run()
    assert run.get_outcomes() == {name: ["passed"] for name in ("factory", "sync", "async")}, run
