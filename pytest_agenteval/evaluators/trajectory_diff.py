"""Align steps with calls, and explain each difference with the tool, the argument and both values."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice

from ..model.base import truncate_lines, truncate_text
from ..model.evidence import AlignedStep, AlignmentStatus
from ..model.session import ToolCall
from ..model.trajectory import Step, find_retried_calls, flatten_steps, get_call_state
from .arguments import describe_differences, format_value
from .bipartite import Matching
from .matching import find_ordered_matching, find_unordered_matching
from .step_comparison import find_differing_values

_MAX_DIFFERENCES = 12
_MAX_CANDIDATES = 200
_MAX_LISTED_NAMES = 30
_DESCRIPTION_BY_STATE = frozendict(succeeded="succeeded", failed="failed", not_executed="never ran")
_ADVICE_BY_STATE = frozendict(
    succeeded="remove `fails` or `executed` from the step",
    failed="set `fails: true` on the step",
    not_executed="set `executed: false` on the step",
)


def align_steps(
    steps: Sequence[Step], calls: Sequence[ToolCall], *, ordered: bool, extras_allowed: bool
) -> list[AlignedStep]:
    """Return a row for each step, in order, with the calls that no step was paired with between them."""
    flat_steps = flatten_steps(steps)
    ordered_matching = find_ordered_matching(steps, calls) if ordered else {}
    is_in_order = len(ordered_matching) == len(flat_steps)
    matching = ordered_matching if is_in_order else find_unordered_matching(flat_steps, calls)
    step_rows = _pair_steps(flat_steps, calls, matching)
    if ordered and not is_in_order and len(matching) == len(flat_steps):
        index = next(index for index in range(len(flat_steps)) if index not in ordered_matching)
        step_rows[index] = step_rows[index].replace(status="out_of_order")

    paired_indexes = {row.call_index for row in step_rows}
    retried_indexes = find_retried_calls(calls)
    extra_status: AlignmentStatus = "allowed" if extras_allowed and steps else "unexpected"
    rows = []
    next_call_index = 0
    for step_row in [*step_rows, None]:
        end_index = len(calls) if step_row is None else step_row.call_index or 0
        for index in range(next_call_index, end_index):
            if index not in paired_indexes:
                status = "retried" if index in retried_indexes else extra_status
                rows.append(_build_row(status, calls[index].name, None, (index, calls[index])))
        next_call_index = max(next_call_index, end_index)
        if step_row is not None:
            rows.append(step_row)
    return rows


def _build_row(
    status: AlignmentStatus,
    tool: str,
    indexed_step: tuple[int, Step] | None,
    indexed_call: tuple[int, ToolCall] | None,
) -> AlignedStep:
    step_index, step = indexed_step or (None, None)
    call_index, call = indexed_call or (None, None)
    expected_arguments: dict[str, object] = {}
    actual_arguments: dict[str, object] = {}
    if step and call and status == "differs":
        expected_arguments, actual_arguments = find_differing_values(step, call)
    return AlignedStep(
        status=status,
        tool=tool,
        step_index=step_index,
        call_index=call_index,
        expected_state=step.state if step else None,
        actual_state=get_call_state(call) if call else None,
        expected_arguments=expected_arguments,
        actual_arguments=actual_arguments,
    )


def _pair_steps(
    flat_steps: Sequence[Step], calls: Sequence[ToolCall], matching: Matching
) -> list[AlignedStep]:
    """Return a row for each step. An unmatched step is paired with the closest unmatched call of its tool."""
    matched_indexes = set(matching.values())
    unmatched_indexes_by_name: defaultdict[str, deque[int]] = defaultdict(deque)
    for call_index, call in enumerate(calls):
        if call_index not in matched_indexes:
            unmatched_indexes_by_name[call.name].append(call_index)
    rows = []
    differing_count = 0
    for step_index, step in enumerate(flat_steps):
        tool = str(step.name)
        candidate_indexes = unmatched_indexes_by_name[tool]
        if step_index in matching:
            call_index = matching[step_index]
            rows.append(_build_row("matched", tool, (step_index, step), (call_index, calls[call_index])))
        elif candidate_indexes:
            # Differences beyond the limit are only counted, so the first candidate is sufficient.
            max_candidates = _MAX_CANDIDATES if differing_count < _MAX_DIFFERENCES else 1
            candidate_rows = {
                index: _build_row("differs", tool, (step_index, step), (index, calls[index]))
                for index in islice(candidate_indexes, max_candidates)
            }
            call_index, closest_row = min(
                candidate_rows.items(), key=lambda item: _count_differences(item[1])
            )
            candidate_indexes.remove(call_index)
            rows.append(closest_row)
            differing_count += 1
        else:
            rows.append(_build_row("missing", tool, (step_index, step), None))
    return rows


def _count_differences(row: AlignedStep) -> int:
    return len(row.expected_arguments | row.actual_arguments) + (row.expected_state != row.actual_state)


def describe_mismatch(
    steps: Sequence[Step],
    calls: Sequence[ToolCall],
    rows: Sequence[AlignedStep],
    *,
    declared_steps: Sequence[Step] = (),
) -> str:
    """Return a line for each difference in the aligned `rows`, then the expected and the actual tool names.

    `declared_steps` are the case's steps, if `steps` are a selection from their alternatives.
    """
    flat_steps = flatten_steps(steps)
    step_lines = []
    call_lines = []
    for row in rows:
        step_index = row.step_index or 0
        call_index = row.call_index or 0
        match row.status:
            case "missing":
                step_lines.append(f"step {step_index + 1}, {format_step(flat_steps[step_index])}: not called")
            case "differs":
                differences = _describe_differences(row, flat_steps[step_index], calls[call_index])
                step_lines += [f"step {step_index + 1}, {row.tool}: {text}" for text in differences]
            case "out_of_order":
                step_lines.append(_describe_order_violation(steps, calls, step_index))
            case "unexpected":
                call_text = format_call(row.tool, calls[call_index].arguments)
                call_lines.append(f"call {call_index + 1}, {call_text}: not expected")
    expected_names = _format_names([_format_step_name(step) for step in declared_steps or steps])
    actual_names = _format_names([call.name for call in calls])
    lines = truncate_lines([*step_lines, *call_lines], _MAX_DIFFERENCES)
    return "\n".join([*lines, f"expected: {expected_names}", f"actual:   {actual_names}"])


def _describe_differences(row: AlignedStep, step: Step, call: ToolCall) -> Iterator[str]:
    """Yield a line for the state of `call` if it is not the expected one, and for each differing argument."""
    if row.actual_state and row.actual_state != row.expected_state:
        cause = f" ({format_value(call.error)})" if call.error else ""
        description = _DESCRIPTION_BY_STATE[row.actual_state]
        yield f"the call {description}{cause}. If that is correct, {_ADVICE_BY_STATE[row.actual_state]}."
    absent_text = "it is missing" if step.result_includes else "it was not passed"
    yield from describe_differences(row.expected_arguments, row.actual_arguments, absent_text)


def _describe_order_violation(steps: Sequence[Step], calls: Sequence[ToolCall], step_index: int) -> str:
    """Describe the step at `step_index`, whose call precedes the call of a step that it must follow."""
    flat_steps = flatten_steps(steps)
    ordered_matching = find_ordered_matching(steps, calls)
    group_starts = accumulate((len(flatten_steps([step])) for step in steps), initial=0)
    group_start = max(start for start in group_starts if start <= step_index)
    predecessor_index = max(range(group_start), key=ordered_matching.__getitem__)
    step_name = flat_steps[step_index].name
    predecessor_name = flat_steps[predecessor_index].name
    return f"step {step_index + 1}, {step_name}: called before {predecessor_name}, not after it"


def format_step(step: Step) -> str:
    """Return the step's tool name, with its expected arguments and result if it has any."""
    if step.name is None:
        return " or ".join(map(format_step, flatten_steps([step])))
    arguments = step.arguments if step.arguments is not None else step.arguments_include
    text = step.name if arguments is None else format_call(step.name, arguments)
    return f"{text} with the result {format_value(step.result_includes)}" if step.result_includes else text


def format_call(name: str, arguments: object) -> str:
    """Return `name(key=value, ...)`, with the arguments truncated."""
    if not isinstance(arguments, Mapping):
        return f"{name}({format_value(arguments)})"
    arguments_text = ", ".join(f"{key}={format_value(value)}" for key, value in arguments.items())
    return f"{name}({truncate_text(arguments_text, 200)})"


def _format_step_name(step: Step) -> str:
    """Return the step's tool name, "(a & b)" for `any_order` or "(a | b, c)" for `any_of`."""
    if step.any_order:
        text = f"({' & '.join(map(_format_step_name, step.any_order))})"
    else:
        alternatives = (", ".join(map(_format_step_name, steps)) for steps in step.alternatives)
        text = step.name or f"({' | '.join(alternatives)})"
    return f"{text} (optional)" if step.optional else text


def _format_names(names: Sequence[str]) -> str:
    """Return the first `_MAX_LISTED_NAMES` of `names`, with the total count if there are more."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        text += f", ... ({len(names)} in all)"
    return text or "no tool call"
