"""Compare one tool call with one step."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..model.operators import has_operator
from ..model.session import ToolCall
from ..model.trajectory import Step, get_call_state
from .arguments import ABSENT, Mismatch, ReferenceResolver, iter_mismatches, split_mismatches
from .call_history import LinkedCall
from .tool_results import decode_call_output

_MAX_LISTED_VALUES = 5


def matches_step(step: Step, call: ToolCall) -> bool:
    """Return whether `call` has the tool name, state, arguments and result that `step` expects."""
    if step.name != call.name or step.state != get_call_state(call):
        return False
    return next(_iter_step_mismatches(step, call), None) is None


def find_differing_values(step: Step, call: ToolCall) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the expected and the actual values, by path, of the arguments and results that differ."""
    mismatches = (_add_referenced_values(mismatch, call) for mismatch in _iter_step_mismatches(step, call))
    return split_mismatches(mismatches, "arguments")


def _get_resolver(call: ToolCall) -> ReferenceResolver | None:
    return call.resolve_reference if type(call) is LinkedCall else None


def _iter_step_mismatches(step: Step, call: ToolCall) -> Iterator[Mismatch]:
    resolver = _get_resolver(call)
    if step.arguments is not None:
        yield from iter_mismatches(step.arguments, call.arguments, resolve_reference=resolver)
    elif step.arguments_include is not None:
        yield from iter_mismatches(
            step.arguments_include, call.arguments, extra_keys="top_level", resolve_reference=resolver
        )
    if step.result_includes is not None:
        yield from iter_mismatches(
            {"result": step.result_includes},
            {"result": decode_call_output(call)},
            extra_keys="nested",
            resolve_reference=resolver,
        )


def _add_referenced_values(mismatch: Mismatch, call: ToolCall) -> Mismatch:
    """Return `mismatch` with the latest values that each `$from` in its operators refers to."""
    resolver = _get_resolver(call)

    def add_values(expected: Any) -> Any:
        if resolver is None or not has_operator(expected):
            return expected
        operators = {
            key: value if key == "$literal" else add_values(value) for key, value in expected.items()
        }
        if "$from" in expected:
            operators["values"] = list(islice(resolver(expected["$from"], ABSENT), _MAX_LISTED_VALUES))
        return operators

    return mismatch._replace(expected=add_values(mismatch.expected))
