"""A hash of a user-defined evaluator's source code, which tells a reviewer that it was edited."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from ..model.base import compute_digest
from .base import Evaluator, get_origin

_PACKAGE = __name__.partition(".")[0]
_CONSTANT_TYPES = (str, int, float, tuple, list, dict, set, frozenset)


def compute_source_digest(evaluator: Evaluator) -> str:
    """Return a hash of the evaluator's function or class, and of what that uses from its own module."""
    definition = inspect.unwrap(getattr(get_origin(evaluator), "__wrapped__", type(get_origin(evaluator))))
    definition = getattr(definition, "func", definition)  # a `functools.partial`
    if getattr(definition, "__module__", _PACKAGE).partition(".")[0] == _PACKAGE:
        return ""
    return compute_digest(list(_iter_sources(definition, set())))


def _iter_sources(definition: Any, visited_names: set[str]) -> Iterator[object]:
    """Yield the syntax tree of `definition`, and the module-level constants and definitions that it names."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
    except OSError, TypeError, SyntaxError:
        return
    yield ast.dump(tree)
    module_variables = getattr(inspect.getmodule(definition), "__dict__", {})
    for name in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - visited_names):
        visited_names.add(name)
        value = module_variables.get(name)
        if isinstance(value, _CONSTANT_TYPES):
            yield value
        elif callable(value) and getattr(value, "__module__", None) == definition.__module__:
            yield from _iter_sources(value, visited_names)
