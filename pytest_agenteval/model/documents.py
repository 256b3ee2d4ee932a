"""Retrieved documents, and the documents that a case expects."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from .base import FrozenModel, to_text
from .operators import is_number

# In order of precedence. A vector store generates `id`, so an id in the metadata comes first.
_ID_PATHS = (
    *(("metadata", key) for key in ("doc_id", "document_id", "id")),
    *((key,) for key in ("doc_id", "document_id", "id", "id_", "source")),
    ("metadata", "source"),
)
_TEXT_KEYS = ("text", "content", "page_content", "body")


class Document(FrozenModel):
    """A retrieved document, or one chunk of it. The chunks of a document share its `id`."""

    id: str | None = Field(default=None, coerce_numbers_to_str=True)
    text: str = ""
    rank: int | None = Field(default=None, ge=1)
    """The best position that it reached in any of the turn's searches. A `Turn` sets it."""


class Search(NamedTuple):
    """The documents of one search, in rank order. A failed search has none."""

    documents: Sequence[Document] = ()
    error: str | None = None
    """Why the documents are unknown, although the search may have succeeded."""


def parse_document(item: Any) -> Document:
    """Convert text, a mapping or a library's object. Text without whitespace is also its own id."""
    if isinstance(item, Document):
        return item
    if isinstance(item, str) or is_number(item):
        text = str(item)
        return Document(id=text if len(text.split()) == 1 else None, text=text)
    if isinstance(item, dict) and item.keys() <= {"id", "text", "rank"} and "rank" in item:
        return Document(**item)
    ids = (_get_nested_field(item, path) for path in _ID_PATHS)
    document_id = next((str(value) for value in ids if value not in (None, "")), None)
    texts = (_get_nested_field(item, [key]) for key in _TEXT_KEYS)
    content = next((value for value in texts if value is not None), item)
    return Document(id=document_id, text=to_text(content))


def _get_nested_field(value: Any, keys: Iterable[str]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
    return value


def merge_rankings(rankings: Iterable[Sequence[Document]]) -> list[Document]:
    """Return each distinct document of `rankings` once, with its best rank, in rank order."""
    ranked_documents = [
        document.replace(rank=document.rank or position)
        for ranking in rankings
        for position, document in enumerate(ranking, start=1)
    ]
    best_documents: dict[tuple[str | None, str], Document] = {}
    for document in sorted(ranked_documents, key=get_rank):
        best_documents.setdefault((document.id, document.text), document)
    return list(best_documents.values())


def get_rank(document: Document) -> int:
    """Return the rank of a document of a `Turn`, which always has one."""
    assert document.rank is not None
    return document.rank


def _parse_expected_documents(value: Any) -> dict[str, float]:
    """Convert an id, a list of ids, or a mapping of ids to grades, to that mapping."""
    if isinstance(value, Mapping):
        entries = list(value.items())
    else:
        ids = value if isinstance(value, list | tuple | set | frozenset) else [value]
        entries = [(document_id, 1) for document_id in ids]
    for document_id, grade in entries:
        is_id = isinstance(document_id, str) or is_number(document_id)
        if not is_id or not str(document_id).strip():
            raise ValueError(
                f"{document_id!r} is not a document id. Write a list of ids, or one mapping of ids to grades."
            )
        if not is_number(grade) or grade < 0:
            raise ValueError(f"the grade of {document_id!r} must be a number of at least 0, not {grade!r}.")
    if entries and not any(grade for _, grade in entries):
        raise ValueError("every grade is 0. Raise one, or write [] if no retrieval is needed.")
    return {str(document_id): grade for document_id, grade in entries}


ExpectedDocuments = Annotated[
    dict[str, float],
    BeforeValidator(
        _parse_expected_documents,
        json_schema_input_type=str | float | list[str | float] | dict[str, Annotated[float, Field(ge=0)]],
    ),
]
"""The relevance grade of each document, by id. Empty if no retrieval is needed."""
