"""Exception groups in `retry_on`, in reports and in tool call errors."""

import contextlib

import pytest

from harness.live import run_agent
from pytest_agenteval import tool
from pytest_agenteval.runtime.exceptions import describe_exception, iter_leaf_exceptions

AGENT_MODULE = """
    import asyncio
    from pytest_agenteval import CannotScore

    # Each case raises these errors on its first attempt, and succeeds on a retry.
    errors_by_case = {
        "listed": [ConnectionResetError("reset")],
        "nested": [ExceptionGroup("inner", [ConnectionError("reset")]), ConnectionError("refused")],
        "mixed": [ConnectionError("reset"), ValueError("invalid order")],
        "cannot_score": [CannotScore("no reply")],
    }

    async def raise_error(error):
        raise error

    async def agent(message):
        async with asyncio.TaskGroup() as group:
            for error in errors_by_case.pop(message, []):
                group.create_task(raise_error(error))
        return "ok"
"""


def test_iter_leaf_exceptions_flattens_nested_groups():
    leaves = [ValueError(), SystemExit(), KeyError()]
    group = BaseExceptionGroup("outer", [BaseExceptionGroup("inner", leaves[:2]), leaves[2]])
    assert list(iter_leaf_exceptions(group)) == leaves
    assert list(iter_leaf_exceptions(leaves[0])) == leaves[:1]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError("first\nsecond"), "ValueError: first"),
        (ValueError(), "ValueError"),
        (
            ExceptionGroup("outer", [OSError("a\nb"), ExceptionGroup("inner", [OSError("a"), TypeError()])]),
            "ExceptionGroup: outer (OSError: a; TypeError)",
        ),
        (
            ExceptionGroup("many", [OSError(index) for index in range(7)]),
            "ExceptionGroup: many (OSError: 0; OSError: 1; OSError: 2; OSError: 3; OSError: 4; and 2 more)",
        ),
    ],
)
def test_describe_exception_returns_one_line_with_distinct_leaves(error, expected):
    assert describe_exception(error) == expected


@pytest.mark.usefixtures("project")
def test_tool_call_error_names_leaves_of_group():
    @tool
    def lookup_order():
        raise ExceptionGroup("lookups failed", [LookupError("no order")])

    def generate_reply(message):
        with contextlib.suppress(ExceptionGroup):
            lookup_order()

    [call] = run_agent(generate_reply, "Hi").tool_calls
    assert call.error == "ExceptionGroup: lookups failed (LookupError: no order)"


def run_cases(project, retry_on, names):
    project.write("bot.py", AGENT_MODULE)
    project.configure(f'agent = "bot:agent"\nretry_on = "{retry_on}"')
    cases = [{"scenario_id": name, "input": name, "expected_response": "ok"} for name in names]
    project.write_golden(*cases, stack=["Check.ExactMatch"])
    return project.run("--agenteval-markdown=summary.md")


def test_group_is_retried_only_if_all_leaves_are_listed_and_reports_name_them(project):
    run = run_cases(project, "ConnectionError", ["listed", "nested", "mixed"])
    assert run.get_outcomes() == {"listed": ["passed"], "nested": ["passed"], "mixed": ["error"]}, run
    leaves = "ConnectionError: reset; ValueError: invalid order"
    assert leaves in run.junit_failures["mixed"]
    assert leaves in (project.directory / "summary.md").read_text()


def test_listed_group_type_is_retried_unless_it_contains_cannot_score(project):
    run = run_cases(project, "ExceptionGroup", ["mixed", "cannot_score"])
    assert run.get_outcomes() == {"mixed": ["passed"], "cannot_score": ["error"]}, run
