"""Support for `assert` statements in code evaluators."""

import ast
import inspect
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..model.gate import Rule
from .base import Score


def get_pytest_failure_types() -> tuple[type[BaseException], ...]:
    """Return the exception type of `pytest.fail` and `pytest.raises`, if pytest is imported.

    It is not an `Exception` subclass, so it would terminate the command unless caught explicitly.
    """
    pytest = sys.modules.get("pytest")
    return (pytest.fail.Exception,) if pytest else ()


def is_assert_only(function: Callable[..., Any]) -> bool:
    """Return whether `function` has an `assert` statement and no `return` with a value.

    If so, a `None` result means that it passed, not that a `return` is missing.
    """
    try:
        source = textwrap.dedent(inspect.getsource(function))
        definition = ast.parse(source).body[0]
    except OSError, TypeError, SyntaxError:
        return False
    nodes = list(_iter_scope_nodes(definition))
    returns_value = any(isinstance(node, ast.Return) and node.value for node in nodes)
    has_assert = any(isinstance(node, ast.Assert) for node in nodes)
    # `python -O` removes assert statements.
    return __debug__ and has_assert and not returns_value


def _iter_scope_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """Yield the descendants of `parent`, excluding nested function definitions."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node
            yield from _iter_scope_nodes(node)


def convert_assertion_to_score(error: AssertionError, rules: Sequence[Rule], part: str) -> Score | None:
    """Return the scale's worst score for `part`, or None if there is none or it satisfies any of `rules`."""
    metric = rules[0].metric
    worst_value = metric.low if metric.direction == "higher" else metric.high
    if worst_value is None:
        return None
    if any(rule.metric.quantity or rule.direction != metric.direction for rule in rules):
        return None
    default_label = "No" if worst_value == 0 else None
    label = next((point.label for point in metric.scale if point.value == worst_value), default_label)
    if any(rule.is_satisfied_by(worst_value, label) for rule in rules):
        return None
    source_line = traceback.extract_tb(error.__traceback__)[-1].line
    reason = str(error) or source_line or "an assertion failed"
    return Score(worst_value, label, reason, part)
