"""The tree of an agent's spans, in which each node's parent is its nearest classified ancestor."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ...model.documents import Search
from ...model.errors import InputError
from .content import Message
from .conventions import SpanKind, classify_span
from .span import Span
from .span_messages import INPUT, OUTPUT, Direction, extract_messages
from .tools import get_tool_name

type _SpanKey = tuple[str, str]
"""A trace id and a span id."""


@dataclass(eq=False)
class SpanNode:
    span: Span
    kind: SpanKind
    parent: SpanNode | None
    is_orphan: bool
    """Whether `span.parent_id` refers to a span that is not in the trace."""
    enclosing_tool: SpanNode | None = None
    """The nearest tool call among the ancestors, as in a sub-agent's spans."""
    depth: int = 0
    duplicate_spans: list[Span] = field(default_factory=list)
    """Other spans of the same call, from other instrumentation layers."""
    searches: list[Search] = field(default_factory=list)
    """The searches of retriever spans, which are not nodes, in the same turn."""

    @property
    def spans(self) -> list[Span]:
        return [self.span, *self.duplicate_spans]

    @cached_property
    def inputs(self) -> list[Message]:
        return self._extract_messages(INPUT)

    @cached_property
    def outputs(self) -> list[Message]:
        return self._extract_messages(OUTPUT)

    def _extract_messages(self, direction: Direction) -> list[Message]:
        """Return the input or output messages of the first of `spans` that recorded any."""
        for span in self.spans:
            messages = extract_messages(span, direction, self.kind)
            if messages:
                return messages
        return []


def build_span_tree(spans: Iterable[Span]) -> list[SpanNode]:
    """Return a node for each agent, step, model, tool and handoff span, sorted by start time.

    Duplicate spans of one call share a node. Raise `InputError` if the parent ids form a cycle.
    """
    spans_by_key = {(span.trace_id, span.span_id): span for span in spans if not span.record_only}
    unvisited_children = _group_spans_by_parent(spans_by_key)
    nodes: list[SpanNode] = []
    # Breadth-first, because a trace may be deeper than the recursion limit.
    queue: list[tuple[Span, SpanNode | None]] = [(span, None) for span in unvisited_children.pop(None, [])]
    for span, parent in queue:
        kind = classify_span(span)
        nearest_node = parent
        if kind and parent and _is_duplicate_of_parent(span, kind, parent):
            parent.duplicate_spans.append(span)
        elif kind:
            is_orphan = span.parent_id is not None and (span.trace_id, span.parent_id) not in spans_by_key
            nearest_node = _create_node(span, kind, parent, is_orphan)
            nodes.append(nearest_node)
        children = unvisited_children.pop((span.trace_id, span.span_id), [])
        queue.extend((child, nearest_node) for child in children)
    if unvisited_children:
        span = next(iter(unvisited_children.values()))[0]
        raise InputError(f"trace {span.trace_id}: span {span.span_id} is its own ancestor. Export it again.")
    nodes.sort(key=lambda node: (node.span.start, node.depth))
    _attach_orphans(nodes)
    return _merge_overlapping_model_nodes(nodes)


def get_root_nodes(nodes: Iterable[SpanNode]) -> list[SpanNode]:
    return [node for node in nodes if not node.parent]


def get_main_model_nodes(nodes: Iterable[SpanNode]) -> list[SpanNode]:
    """Return the model calls of the conversation with the user, excluding those made inside a tool."""
    return [node for node in nodes if node.kind is SpanKind.MODEL and not node.enclosing_tool]


def _group_spans_by_parent(spans_by_key: dict[_SpanKey, Span]) -> dict[_SpanKey | None, list[Span]]:
    """Return the children of each span. Spans whose parent is unset or missing are under the key None."""
    children_by_parent: dict[_SpanKey | None, list[Span]] = {}
    for span in spans_by_key.values():
        parent_key = (span.trace_id, span.parent_id or "")
        children_by_parent.setdefault(parent_key if parent_key in spans_by_key else None, []).append(span)
    return children_by_parent


def _create_node(span: Span, kind: SpanKind, parent: SpanNode | None, is_orphan: bool) -> SpanNode:
    """Create a node whose `depth` and `enclosing_tool` are derived from `parent`."""
    node = SpanNode(span, kind, parent, is_orphan)
    if parent:
        node.enclosing_tool = parent if parent.kind is SpanKind.TOOL else parent.enclosing_tool
        node.depth = parent.depth + 1
    return node


def _attach_orphans(nodes: list[SpanNode]) -> None:
    """Make each orphan a child of the root agent span whose time range contains it.

    The intermediate spans may have been omitted from the export.
    """
    latest_agent_by_trace: dict[str, SpanNode] = {}
    for node in sorted(get_root_nodes(nodes), key=lambda root: (root.span.start, -root.span.end)):
        span = node.span
        agent = latest_agent_by_trace.get(span.trace_id)
        if agent and node.is_orphan and span.end <= agent.span.end and span.parent_id != agent.span.parent_id:
            node.parent = agent
            node.depth = 1
        elif node.kind is SpanKind.AGENT:
            latest_agent_by_trace[span.trace_id] = node


def _is_duplicate_of_parent(span: Span, kind: SpanKind, parent: SpanNode) -> bool:
    """Return whether `span` records the same model call or tool call as `parent`."""
    if kind is not parent.kind:
        return False
    if kind is SpanKind.TOOL:
        return get_tool_name(span) == get_tool_name(parent.span)
    return kind is SpanKind.MODEL


def _merge_overlapping_model_nodes(nodes: list[SpanNode]) -> list[SpanNode]:
    """Return `nodes` with each model node merged into one of another scope whose time range contains it.

    The model span of a framework that traces by callbacks is not the parent of its model client's span.
    """
    retained_nodes: list[SpanNode] = []
    latest_model_by_tool: dict[SpanNode | None, SpanNode] = {}
    for node in nodes:
        if node.kind is SpanKind.MODEL:
            outer_node = latest_model_by_tool.get(node.enclosing_tool)
            if (
                outer_node
                and outer_node.span.scope != node.span.scope
                and node.span.end <= outer_node.span.end
            ):
                outer_node.duplicate_spans += node.spans
                continue
            latest_model_by_tool[node.enclosing_tool] = node
        retained_nodes.append(node)
    return retained_nodes
