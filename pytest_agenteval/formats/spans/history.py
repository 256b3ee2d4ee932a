"""Turn boundaries and order, inferred from the message history in model requests.

This is needed if a trace is not exactly one turn, or has no session id.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from .content import Message, find_last_message_with_content, is_user_message
from .conventions import SpanKind, find_session_id_candidate
from .tree import SpanNode, get_main_model_nodes, get_root_nodes


def split_turns(nodes: list[SpanNode]) -> list[list[SpanNode]]:
    """Split the nodes of one trace into turns. Remove the nodes that enclose several turns from the tree."""
    turn_start_times = _find_agent_turn_start_times(nodes)
    multi_turn_nodes: set[SpanNode] = set()
    for previous_model, next_model in pairwise(get_main_model_nodes(nodes)):
        response_text = _get_final_response_text(previous_model.outputs)
        if response_text is None or response_text != _get_previous_response_text(next_model.inputs):
            continue
        previous_path = set(_iter_path_to_root(previous_model))
        next_path = list(_iter_path_to_root(next_model))
        common_ancestors = previous_path.intersection(next_path)
        next_only_path = [node for node in next_path if node not in previous_path]
        # Within one agent invocation, another user message comes from the framework: a retry or a critique.
        is_same_invocation = common_ancestors and not any(
            node.kind is SpanKind.AGENT for node in next_only_path
        )
        if not is_same_invocation and not any(node.inputs or node.outputs for node in common_ancestors):
            turn_start_times.append(next_only_path[-1].span.start)
            multi_turn_nodes |= common_ancestors
    turn_start_times.sort()
    turns: list[list[SpanNode]] = [[] for _ in range(len(turn_start_times) + 1)]
    for node in nodes:
        if node in multi_turn_nodes:
            continue
        if node.parent in multi_turn_nodes:
            node.parent = None
        turn_index = bisect_right(turn_start_times, node.span.start)
        turns[turn_index].append(node)
    return [turn for turn in turns if turn]


def _find_agent_turn_start_times(nodes: Sequence[SpanNode]) -> list[int]:
    """Return the start times of root spans that begin another turn, if all roots invoke one agent."""
    roots = get_root_nodes(nodes)
    if len(roots) == 1 or any(root.kind is not SpanKind.AGENT for root in roots):
        return []
    agent_names = {_get_agent_name(root) for root in roots}
    if len(agent_names) > 1:
        return []
    return [
        next_root.span.start
        for previous_root, next_root in pairwise(roots)
        if _is_new_turn(previous_root, next_root)
    ]


def _get_agent_name(node: SpanNode) -> str:
    return str(node.span.attributes.get("gen_ai.agent.name", node.span.name))


def _is_new_turn(previous_node: SpanNode, next_node: SpanNode) -> bool:
    """Return whether `next_node` has a new user message, and does not retry or refine `previous_node`."""
    previous_response = _get_final_response_text(previous_node.outputs)
    previous_inputs = _get_user_texts(previous_node.inputs)
    next_inputs = _get_user_texts(next_node.inputs)
    if not (previous_response and previous_inputs and next_inputs):
        return False
    if next_node.span.start < previous_node.span.end:
        return False
    candidates = (find_session_id_candidate(node.span) for node in (previous_node, next_node))
    session_ids = {candidate.session_id for candidate in candidates if candidate}
    if len(session_ids) > 1:
        return True
    return next_inputs != previous_inputs and previous_response not in str(next_inputs[-1])


def _iter_path_to_root(node: SpanNode | None) -> Iterator[SpanNode]:
    """Yield `node` and then each of its ancestors."""
    while node:
        yield node
        node = node.parent


def _get_final_response_text(messages: list[Message]) -> str | None:
    """Return the stripped text of the last message if it is from the assistant and ends with no call."""
    last_message = find_last_message_with_content(messages)
    if last_message is None or last_message.role != "assistant":
        return None
    response_text = last_message.response_text
    return None if response_text is None else response_text.strip()


def _get_previous_response_text(history: list[Message]) -> str | None:
    """Return the assistant's response before the user message that ends `history`, or None."""
    if not history or not is_user_message(history[-1]):
        return None
    return _get_final_response_text(history[:-1])


def _get_user_texts(history: Sequence[Message]) -> tuple[str | None, ...]:
    return tuple(message.text for message in history if is_user_message(message))


def _get_last_tool_call_id(messages: Sequence[Message]) -> str | None:
    return next(
        (message.tool_requests[-1].id for message in reversed(messages) if message.tool_requests), None
    )


def get_pending_call_key(nodes: Sequence[SpanNode]) -> Hashable | None:
    """Return a key for the last tool request if the last model call in `nodes` made one, else None.

    A turn has several traces if only the model client is instrumented, or if it pauses for approval. This
    key links them.
    """
    model_nodes = get_main_model_nodes(nodes)
    if not model_nodes or not any(message.tool_requests for message in model_nodes[-1].outputs):
        return None
    return _get_user_texts(model_nodes[-1].inputs), _get_last_tool_call_id(model_nodes[-1].outputs)


def get_completed_call_key(nodes: Sequence[SpanNode]) -> Hashable | None:
    """Return the `get_pending_call_key` of the request whose results the first model call receives."""
    model_nodes = get_main_model_nodes(nodes)
    history = model_nodes[0].inputs if model_nodes else []
    if not history or not history[-1].tool_responses:
        return None
    # An agent's next turn may send its user message together with the previous turn's last result.
    if history[-1].text and model_nodes[0].parent:
        return None
    return _get_user_texts(history), _get_last_tool_call_id(history)


def get_history_keys_after_turn(nodes: Sequence[SpanNode]) -> list[Hashable]:
    """Return the values that `get_history_key_before_turn` can have for the turn that follows `nodes`.

    That turn's history may include or omit the tool calls.
    """
    model_nodes = get_main_model_nodes(nodes)
    if not model_nodes:
        return []
    last_model = model_nodes[-1]
    response_text = _get_final_response_text(last_model.outputs)
    if response_text is None:
        return []
    user_texts = _get_user_texts(last_model.inputs)
    call_ids = {_get_last_tool_call_id(last_model.inputs), None}
    return [(user_texts, response_text, call_id) for call_id in call_ids]


def get_history_key_before_turn(nodes: Sequence[SpanNode]) -> Hashable | None:
    """Return a key for the conversation that precedes the turn of `nodes`, or None if there is none."""
    model_nodes = get_main_model_nodes(nodes)
    if not model_nodes:
        return None
    history = model_nodes[0].inputs
    previous_response = _get_previous_response_text(history)
    if previous_response is None:
        return None
    return _get_user_texts(history)[:-1], previous_response, _get_last_tool_call_id(history)
