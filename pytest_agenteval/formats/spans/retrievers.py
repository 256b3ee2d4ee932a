"""The searches that retriever spans record."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...model.documents import Search, parse_document
from .content import decode_json, get_first_recorded, unflatten_attributes
from .conventions import get_error_message
from .span import DROPPED_ATTRIBUTES_HINT, Span
from .tree import SpanNode

_RETRIEVAL_OPERATIONS = ("retrieval", "vector_db_retrieve")
_DOCUMENT_KEYS = ("gen_ai.retrieval.documents", "retrieval.documents", "gen_ai.task.output")


def extract_searches(spans: Sequence[Span]) -> list[Search]:
    """Return the searches in the spans of one turn. Their parent ids must not form a cycle."""
    return [_parse_search(span) for span, _ in _iter_outermost_retrievers(spans)]


def attach_searches(nodes: Sequence[SpanNode], spans: Sequence[Span]) -> None:
    """Add each search in one trace's `spans` to the node that follows it, or else to its parent node.

    The parent may span several turns, so the next sibling identifies the turn more precisely.
    """
    retrievers = list(_iter_outermost_retrievers(spans))
    if not retrievers or not nodes:
        return
    nodes_by_span_id = {span.span_id: node for node in nodes for span in node.spans}
    for span, ancestors in retrievers:
        parent = next(filter(None, (nodes_by_span_id.get(ancestor.span_id) for ancestor in ancestors)), None)
        later_siblings = (node for node in nodes if node.parent is parent and node.span.start >= span.start)
        owner = next(later_siblings, parent or nodes[-1])
        owner.searches.append(_parse_search(span))


def _iter_outermost_retrievers(spans: Sequence[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Yield each retriever span with its ancestors. A nested one only supplies its parent's candidates."""
    spans_by_key = {(span.trace_id, span.span_id): span for span in spans}
    for span in sorted(filter(_is_retriever, spans_by_key.values()), key=lambda span: span.start):
        ancestors = list(_iter_ancestors(span, spans_by_key))
        if not any(map(_is_retriever, ancestors)):
            yield span, ancestors


def _iter_ancestors(span: Span, spans_by_key: Mapping[tuple[str, str], Span]) -> Iterator[Span]:
    while parent := spans_by_key.get((span.trace_id, span.parent_id or "")):
        yield parent
        span = parent


def _is_retriever(span: Span) -> bool:
    attributes = span.attributes
    if attributes.get("gen_ai.operation.name") in _RETRIEVAL_OPERATIONS:
        return True
    return str(attributes.get("openinference.span.kind")).lower() == "retriever"


def _parse_search(span: Span) -> Search:
    if get_error_message(span):
        return Search()
    location = f"the retriever span {span.name!r}"
    if span.has_dropped_attributes:
        return Search(error=f"{location} may lack documents. {DROPPED_ATTRIBUTES_HINT}")
    items = decode_json(get_first_recorded(span.attributes, _DOCUMENT_KEYS))
    if isinstance(items, dict):
        items = items.get("documents")
    if items is None:
        # OpenInference has no attribute for an empty list.
        items = unflatten_attributes(span.attributes, "retrieval.documents.")
        if not items and "openinference.span.kind" not in span.attributes:
            return Search(error=f"{location} did not record its documents. Turn on content capture.")
    if not isinstance(items, list):
        return Search(
            error=f"the documents of {location} are not a JSON list. Raise the attribute length limit."
        )
    return Search([parse_document(fields) for fields in _iter_document_fields(items)])


def _iter_document_fields(items: Iterable[Any]) -> Iterator[Any]:
    """Yield each of `items` without OpenInference's `document` prefix, and with its metadata decoded."""
    for item in map(decode_json, items):
        if not isinstance(item, dict):
            yield item
            continue
        nested_fields = item.get("document")
        fields = nested_fields if isinstance(nested_fields, dict) else item
        yield {key.removeprefix("document."): _decode_field(key, value) for key, value in fields.items()}


def _decode_field(key: str, value: Any) -> Any:
    return decode_json(value) if key.endswith("metadata") else value
