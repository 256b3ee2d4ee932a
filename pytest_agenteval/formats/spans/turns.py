"""Construction of one turn from its span nodes."""

from collections.abc import Iterable, Sequence

from ...model.session import Turn, Usage
from ..call_resolution import format_output_arguments, is_output_tool
from .calls import build_tool_calls
from .content import TextSource, decode_json, find_last_message_with_content, is_user_message
from .conventions import SpanKind, get_error_message
from .span import CAPTURE_HINT, DROPPED_ATTRIBUTES_HINT, IncompleteTrace
from .span_messages import find_invalid_json_attribute
from .tokens import parse_usage
from .tree import SpanNode, get_main_model_nodes, get_root_nodes


def build_turn(nodes: Sequence[SpanNode]) -> Turn:
    """Build the turn that `nodes` record. Raise `IncompleteTrace` if a span or its content is missing."""
    trace_id = nodes[0].span.trace_id
    user_input = _find_user_input(nodes)
    if user_input is None:
        raise _build_missing_content_error(nodes, "user message")
    tool_calls = build_tool_calls(nodes)
    response = _find_response(nodes)
    orphan = _find_orphan_of_truncated_trace(nodes, has_response=bool(response))
    if orphan:
        raise IncompleteTrace(
            f"trace {trace_id} is incomplete: span {orphan.span.parent_id}, the parent of "
            f"{orphan.span.name!r}, is missing. Export the trace again once the turn has ended."
        )
    if response is None and not get_turn_error(nodes):
        raise _build_missing_content_error(nodes, "reply")
    # Some libraries record empty strings when content capture is disabled.
    if not (user_input or response or tool_calls):
        raise _build_missing_content_error(nodes, "message text")
    turn = Turn(
        input=user_input,
        response=response or "",
        tool_calls=tool_calls,
        latency=_compute_latency(nodes),
        usage=collect_turn_usage(nodes),
        trace_id=trace_id,
    )
    return turn.replace_searches([search for node in nodes for search in node.searches])


def _compute_latency(nodes: Sequence[SpanNode]) -> float | None:
    """Return the seconds from the first start to the last end, or None if a root span lacks valid times."""
    start = nodes[0].span.start
    end = max(map(_get_end_time, nodes))
    # OTLP encodes an unset timestamp as zero.
    has_valid_times = all(0 < root.span.start <= root.span.end for root in get_root_nodes(nodes))
    return (end - start) / 1e9 if has_valid_times and start else None


def _build_missing_content_error(nodes: Sequence[SpanNode], content_name: str) -> IncompleteTrace:
    """Return the error for a turn without `content_name`, naming an attribute with invalid JSON if any."""
    invalid_keys = (find_invalid_json_attribute(span) for node in nodes for span in node.spans)
    invalid_key = next(filter(None, invalid_keys), None)
    hint = (
        f"{invalid_key} is not valid JSON. Raise the attribute length limit." if invalid_key else CAPTURE_HINT
    )
    if any(node.span.has_dropped_attributes for node in nodes):
        hint = DROPPED_ATTRIBUTES_HINT
    return IncompleteTrace(
        f"trace {nodes[0].span.trace_id} is incomplete: it holds no {content_name}. {hint}"
    )


def get_turn_error(nodes: Sequence[SpanNode]) -> str | None:
    """Return the error message of the root span that ended last, or None if that span did not fail."""
    last_root = max(get_root_nodes(nodes), key=_get_end_time, default=nodes[0])
    return get_error_message(last_root.span)


def _get_end_time(node: SpanNode) -> int:
    return node.span.end


def _find_orphan_of_truncated_trace(nodes: Sequence[SpanNode], has_response: bool) -> SpanNode | None:
    """Return a root node whose missing parent indicates a truncated trace, or None if there is none.

    A span is exported after its descendants, so a truncated trace lacks its outer spans. Only the outermost
    span may legitimately lack its parent, which is often in the caller's process.
    """
    roots = get_root_nodes(nodes)
    orphans = [root for root in roots if root.is_orphan]
    if not orphans:
        return None
    if has_response and all(node.kind is SpanKind.MODEL for node in nodes):
        return None
    missing_parent_ids = {orphan.span.parent_id for orphan in orphans}
    if len(missing_parent_ids) == 1 and all(root.kind is SpanKind.AGENT for root in roots):
        return None
    if has_response and len(roots) == 1 and _is_complete_workflow(roots[0]):
        return None
    return orphans[0]


def _is_complete_workflow(root: SpanNode) -> bool:
    """Return whether `root` is a whole chain or workflow, and not one of its tasks, cycles or nodes."""
    attributes = root.span.attributes
    is_inner_step = (
        attributes.get("traceloop.span.kind") == "task"
        or "event_loop.cycle_id" in attributes
        or "langgraph_node" in str(attributes.get("metadata"))
    )
    return root.kind is SpanKind.STEP and not is_inner_step


def _get_invocation_nodes(nodes: Iterable[SpanNode]) -> list[SpanNode]:
    """Return the nodes that represent a whole invocation of an agent or a chain, outside any tool call."""
    return [
        node
        for node in nodes
        if not node.enclosing_tool
        and (node.kind is SpanKind.AGENT or (node.kind is SpanKind.STEP and not node.parent))
    ]


def _find_user_input(nodes: Sequence[SpanNode]) -> str | None:
    """Return the user's message in the turn, or None if it was not recorded.

    An invocation's input takes precedence over the first model prompt, which may wrap it in a template.
    """
    source_nodes = _get_invocation_nodes(nodes)
    model_nodes = get_main_model_nodes(nodes)
    if model_nodes:
        first_model = model_nodes[0]
        source_nodes = [node for node in source_nodes if node.span.start <= first_model.span.start]
        source_nodes.append(first_model)
    fallback_text = None
    for node in source_nodes:
        user_messages = [message for message in node.inputs if is_user_message(message)]
        if not user_messages:
            continue
        last_message = user_messages[-1]
        if last_message.text_source is not TextSource.RAW_PAYLOAD:
            return last_message.text
        fallback_text = fallback_text or last_message.text
    return _find_crewai_task_description(nodes) or fallback_text


def _find_crewai_task_description(nodes: Sequence[SpanNode]) -> str | None:
    """Return the description of the first task in a `crew_tasks` attribute, if any."""
    for node in _get_invocation_nodes(nodes):
        match decode_json(node.span.attributes.get("crew_tasks")):
            case [{"description": str(description)}, *_]:
                return description
    return None


def _find_response(nodes: Sequence[SpanNode]) -> str | None:
    """Return the agent's final response: None if it was not recorded, and empty if the agent gave none."""
    invocations = _get_invocation_nodes(nodes)
    last_model = max(get_main_model_nodes(nodes), key=_get_end_time, default=None)
    model_response = None
    if last_model:
        model_response = _extract_model_response(last_model)
        # An agent that ended before the last model call started has handed off to another agent.
        invocations = [node for node in invocations if node.span.end >= last_model.span.start]
    fallback_text = None
    for node in sorted(invocations, key=lambda node: (node.depth, -node.span.end)):
        last_message = find_last_message_with_content(node.outputs)
        if last_message is None:
            continue
        if last_message.role != "assistant" or last_message.response_text is None:
            # The invocation ended with a tool call.
            fallback_text = fallback_text or ""
        elif last_message.text_source is TextSource.RAW_PAYLOAD:
            fallback_text = fallback_text or last_message.text
        elif last_message.text_source is TextSource.FIELD and isinstance(decode_json(model_response), dict):
            # The response is structured, and `last_message` is only one of its fields.
            return model_response
        else:
            return last_message.response_text
    return fallback_text if model_response is None else model_response


def _extract_model_response(model_node: SpanNode) -> str | None:
    """Return a model call's output text, or its arguments to a final response tool.

    Return None if the output was not recorded, or if it ends with a request for another tool.
    """
    messages = [
        message for message in model_node.outputs if message.role == "assistant" and message.has_content
    ]
    if not messages:
        return None
    call_indices = [index for index, message in enumerate(messages) if message.tool_requests]
    if not call_indices:
        return "\n\n".join(message.text for message in messages if message.text)
    calling_message, *later_messages = messages[call_indices[-1] :]
    last_request = calling_message.tool_requests[-1]
    if is_output_tool(last_request.name):
        return format_output_arguments(last_request.arguments)
    if not calling_message.ends_with_hosted_call:
        return None
    texts = [calling_message.final_text, *(message.text for message in later_messages)]
    return "\n\n".join(filter(None, texts))


def collect_turn_usage(nodes: Sequence[SpanNode]) -> list[Usage]:
    """Return the token usage of each model call, or of the root spans if no model span records any.

    An agent span sums its model calls, so using both would count them twice.
    """
    model_nodes = [node for node in nodes if node.kind is SpanKind.MODEL]
    # The usage of only some model calls would be mistaken for the turn's total.
    has_dropped_usage = any(map(_has_dropped_usage, model_nodes))
    usages = [] if has_dropped_usage else list(map(_parse_node_usage, model_nodes))
    if not any(usages):
        # A Strands agent span accumulates all turns so far, so it does not determine this turn's usage.
        usages = [
            parse_usage(root.span) for root in get_root_nodes(nodes) if "strands" not in root.span.scope
        ]
    return [usage for usage in usages if usage]


def _has_dropped_usage(node: SpanNode) -> bool:
    """Return whether the input or output token count of `node` may be among its dropped attributes."""
    if not node.span.has_dropped_attributes:
        return False
    usage = _parse_node_usage(node)
    return not (usage and usage.input_tokens and usage.output_tokens)


def _parse_node_usage(node: SpanNode) -> Usage | None:
    """Return the usage in the first of `node.spans` that records any."""
    return next(filter(None, map(parse_usage, node.spans)), None)
