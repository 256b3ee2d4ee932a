"""Tool calls, built from tool spans and from the model outputs that requested them."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from ...model.base import compute_digest, to_text
from ...model.session import ToolCall
from ...model.timing import rank_timings
from ..call_resolution import ADK_OUTPUT_TOOL, is_output_acknowledgement, is_output_tool
from .content import Message, ToolRequest, ToolResponse, decode_json, is_user_message
from .conventions import SpanKind, is_paused
from .span import CAPTURE_HINT, DROPPED_ATTRIBUTES_HINT, IncompleteTrace
from .tools import extract_tool_outcome, extract_tool_request, has_redacted_content
from .tree import SpanNode, get_root_nodes

# The keys that match a tool span to a model's request, in order of precedence. A falsy key matches nothing.
_MATCH_KEY_FUNCTIONS: tuple[Callable[[ToolRequest], Hashable], ...] = (
    lambda request: request.id and (request.id, request.name),
    lambda request: (request.name, compute_digest(decode_json(request.arguments))),
    lambda request: request.name,
    lambda request: request.id,
)


@dataclass(eq=False)
class _RequestedCall:
    """A tool request in the output of `model_node`."""

    request: ToolRequest
    model_node: SpanNode
    index: int
    """The index among all tool requests of the turn."""
    preamble: str
    batch_index: int
    """Equal for the requests of one model response."""
    has_tool_span: bool = False


class _TimedCall(NamedTuple):
    start: int
    end: int
    requested_call: _RequestedCall | None
    tool_call: ToolCall


def build_tool_calls(nodes: Sequence[SpanNode]) -> list[ToolCall]:
    """Return the tool calls in `nodes`, including those of sub-agents, sorted by start time."""
    requested_calls = _collect_requested_calls(nodes)
    executed_requests = {
        node: extract_tool_request(node.span) for node in nodes if node.kind is SpanKind.TOOL
    }
    _remove_resumed_calls(executed_requests)
    matches = _match_tool_spans(executed_requests, requested_calls)
    timed_calls = []
    for node, request in executed_requests.items():
        if request.name == ADK_OUTPUT_TOOL:
            continue
        requested_call = matches.get(node)
        tool_call = _build_call_from_span(node, request, requested_call)
        timed_calls.append(_TimedCall(node.span.start, node.span.end, requested_call, tool_call))
    timed_calls += _build_calls_without_spans(nodes, requested_calls)
    timed_calls = [call for call in timed_calls if not is_output_acknowledgement(call.tool_call.result)]
    timed_calls.sort(key=lambda timed_call: timed_call.start)
    return _add_timings(_sort_parallel_calls(timed_calls))


def _add_timings(timed_calls: list[_TimedCall]) -> list[ToolCall]:
    """Return the tool calls with `timing`. A batch counts as requested when its first call starts."""
    batch_keys = [
        call.requested_call.batch_index if call.requested_call else -index - 1
        for index, call in enumerate(timed_calls)
    ]
    request_times: dict[int, tuple[int, int]] = {}
    for index, (batch_key, call) in enumerate(zip(batch_keys, timed_calls, strict=True)):
        request_time = (call.start, index)
        request_times[batch_key] = min(request_time, request_times.get(batch_key, request_time))
    intervals = []
    for batch_key, call in zip(batch_keys, timed_calls, strict=True):
        # Where the clock cannot tell, a batch's results follow its requests and precede the next batch.
        start, first_index = request_times[batch_key]
        intervals.append(((start, first_index, 0), (max(call.end, start), first_index, 1)))
    return [
        call.tool_call.replace(timing=timing) if timing else call.tool_call
        for call, timing in zip(timed_calls, rank_timings(intervals), strict=True)
    ]


def _remove_resumed_calls(executed_requests: dict[SpanNode, ToolRequest]) -> None:
    """Remove each paused tool span for which a later span records the same call."""
    paused_nodes: dict[Hashable, SpanNode] = {}
    for node, request in list(executed_requests.items()):
        has_paused = is_paused(node.span)
        if not has_paused and not paused_nodes:
            continue
        call_key = (request.name, request.id or compute_digest(decode_json(request.arguments)))
        if paused_node := paused_nodes.pop(call_key, None):
            del executed_requests[paused_node]
        if has_paused:
            paused_nodes[call_key] = node


def find_dropped_output_reason(nodes: Sequence[SpanNode]) -> str | None:
    """Return why the calls in `nodes` are unknown if a model span's output was dropped, else None."""
    for node in nodes:
        if node.kind is SpanKind.MODEL and node.span.has_dropped_attributes and not node.outputs:
            return f"the output of span {node.span.span_id} is missing. {DROPPED_ATTRIBUTES_HINT.rstrip('.')}"
    return None


def _build_calls_without_spans(
    nodes: Sequence[SpanNode], requested_calls: list[_RequestedCall]
) -> list[_TimedCall]:
    """Return the requested calls that have no tool span, with their results taken from messages.

    There is no tool span if only the model is instrumented, or if the framework rejected the call.
    """
    has_handoffs = any(node.kind is SpanKind.HANDOFF for node in nodes)
    approved_ids = {call.request.approval_id for call in requested_calls} - {None}
    unmatched_calls = [
        call
        for call in requested_calls
        if not call.has_tool_span
        and call.request.id not in approved_ids
        and _is_regular_tool(call.request.name, has_handoffs)
    ]
    if not unmatched_calls:
        return []
    responses_by_id = {
        response.id: response
        for node in (*get_root_nodes(nodes), *_get_requesting_nodes(nodes))
        for message in (*node.inputs, *node.outputs)
        for response in message.tool_responses
    }
    return [
        _TimedCall(
            call.model_node.span.end,
            call.model_node.span.end,
            call,
            _build_call_from_request(call, responses_by_id),
        )
        for call in unmatched_calls
    ]


def _is_regular_tool(tool_name: str, has_handoffs: bool) -> bool:
    """Return whether `tool_name` is neither an output tool nor, if `has_handoffs`, a handoff."""
    is_handoff = has_handoffs and tool_name.startswith("transfer_to_")
    return not is_handoff and not is_output_tool(tool_name)


def _get_requesting_nodes(nodes: Sequence[SpanNode]) -> list[SpanNode]:
    """Return the nodes whose outputs contain tool requests.

    These are the model nodes, or the root nodes if there is no model or tool span.
    """
    if any(node.kind in (SpanKind.MODEL, SpanKind.TOOL) for node in nodes):
        return [node for node in nodes if node.kind is SpanKind.MODEL]
    return get_root_nodes(nodes)


def _split_model_responses(node: SpanNode) -> list[list[Message]]:
    """Group the output messages of `node` in the current turn by the model response that produced them."""
    if node.kind is SpanKind.MODEL:
        return [node.outputs]
    # The output of an agent or chain may be its whole state, including previous turns.
    newest_first = list(takewhile(lambda message: not is_user_message(message), reversed(node.outputs)))
    return [[message] for message in reversed(newest_first)]


def _collect_requested_calls(nodes: Sequence[SpanNode]) -> list[_RequestedCall]:
    """Return the tool requests in model outputs. The text before a request is its preamble."""
    requested_calls: list[_RequestedCall] = []
    for node in _get_requesting_nodes(nodes):
        for messages in _split_model_responses(node):
            texts: list[str] = []
            batch_index = len(requested_calls)
            for message in messages:
                if message.tool_responses:
                    batch_index = len(requested_calls)
                if message.text and not node.enclosing_tool:
                    texts.append(message.text)
                for request in message.tool_requests:
                    preamble = "\n\n".join(texts)
                    requested_calls.append(
                        _RequestedCall(request, node, len(requested_calls), preamble, batch_index)
                    )
                    texts = []
    return requested_calls


def _match_tool_spans(
    executed_requests: dict[SpanNode, ToolRequest], requested_calls: list[_RequestedCall]
) -> dict[SpanNode, _RequestedCall]:
    """Map each tool node to the model's request for it, if any, and set that request's `has_tool_span`."""
    matches: dict[SpanNode, _RequestedCall] = {}
    for get_match_key in _MATCH_KEY_FUNCTIONS:
        if len(matches) in (len(executed_requests), len(requested_calls)):
            break
        unmatched_by_key: defaultdict[Hashable, deque[_RequestedCall]] = defaultdict(deque)
        for call in requested_calls:
            if not call.has_tool_span and (key := get_match_key(call.request)):
                unmatched_by_key[key].append(call)
        for node, request in executed_requests.items():
            if node not in matches and (candidates := unmatched_by_key.get(get_match_key(request))):
                call = candidates.popleft()
                call.has_tool_span = True
                matches[node] = call
    return matches


def _build_call_from_span(
    node: SpanNode, request: ToolRequest, requested_call: _RequestedCall | None
) -> ToolCall:
    """Build the call of a tool node. Raise `IncompleteTrace` if its arguments were not recorded."""
    arguments = request.arguments
    requested_arguments = requested_call.request.arguments if requested_call else None
    # Some instrumentations record a single argument without its name.
    if requested_arguments is not None and not isinstance(decode_json(arguments), dict):
        arguments = requested_arguments
    has_paused = is_paused(node.span)
    result, error = (None, None) if has_paused else extract_tool_outcome(node.span)
    has_lost_content = node.span.has_dropped_attributes
    if arguments is None and (result is None or has_lost_content or has_redacted_content(node.span)):
        raise _build_missing_arguments_error(node, request.name)
    return ToolCall(
        name=request.name,
        arguments=arguments,
        result=result,
        error=error,
        id=node.span.span_id,
        preamble=requested_call.preamble if requested_call else "",
        executed=not has_paused,
    )


def _build_call_from_request(
    requested_call: _RequestedCall, responses_by_id: dict[str | None, ToolResponse]
) -> ToolCall:
    """Build a call that has no tool span. Raise `IncompleteTrace` if its content was not recorded."""
    request = requested_call.request
    response = responses_by_id.get(request.id) if request.id else None
    if response is None:
        response = ToolResponse(id=None, result=None, failed=False)
    if not request.name or (request.arguments is None and response.result is None):
        raise _build_missing_arguments_error(requested_call.model_node, request.name)
    return ToolCall(
        name=request.name,
        arguments=request.arguments,
        result=None if response.failed else response.result,
        error=to_text(response.result) if response.failed else None,
        id=request.id,
        preamble=requested_call.preamble,
        executed=request.executed,
    )


def _build_missing_arguments_error(node: SpanNode, tool_name: str) -> IncompleteTrace:
    hint = DROPPED_ATTRIBUTES_HINT if node.span.has_dropped_attributes else CAPTURE_HINT
    return IncompleteTrace(
        f"trace {node.span.trace_id} is incomplete: the arguments of {tool_name!r} were not recorded. {hint}"
    )


def _sort_parallel_calls(timed_calls: list[_TimedCall]) -> list[_TimedCall]:
    """Return the tool calls, with those that one model call requested permuted into request order.

    The start order of parallel calls depends on thread scheduling, whereas request order is deterministic.
    """
    list_indices_by_model: defaultdict[SpanNode, list[int]] = defaultdict(list)
    request_indices: dict[int, int] = {}
    for list_index, timed_call in enumerate(timed_calls):
        if timed_call.requested_call:
            list_indices_by_model[timed_call.requested_call.model_node].append(list_index)
            request_indices[list_index] = timed_call.requested_call.index
    sorted_calls = list(timed_calls)
    for target_indices in list_indices_by_model.values():
        source_indices = sorted(target_indices, key=lambda list_index: request_indices[list_index])
        for target_index, source_index in zip(target_indices, source_indices, strict=True):
            sorted_calls[target_index] = timed_calls[source_index]
    return sorted_calls
