"""Reads the documents in the results of the tools that `[tool.agenteval.retrieval]` names."""

from collections.abc import Mapping
from typing import Any

from ...config import RetrievalSettings
from ...model.base import get_value_at_path, to_text, truncate_text
from ...model.documents import Document, Search, parse_document
from ...model.errors import CannotScore
from ...model.session import Session, ToolCall, Turn
from ..tool_results import decode_result

_MAX_EXCERPT_LENGTH = 120


def add_tool_documents(session: Session, settings_by_tool: Mapping[str, RetrievalSettings]) -> Session:
    """Return `session` with the documents of its calls to the tools in `settings_by_tool`."""
    if not settings_by_tool:
        return session
    return session.replace(turns=[_add_turn_documents(turn, settings_by_tool) for turn in session.turns])


def _add_turn_documents(turn: Turn, settings_by_tool: Mapping[str, RetrievalSettings]) -> Turn:
    # These replace the documents of a retriever, which may run inside the tool and return more candidates.
    searches = [
        _parse_search(call, settings_by_tool[call.name])
        for call in turn.all_tool_calls
        if call.name in settings_by_tool and call.executed
    ]
    return turn.replace_searches(searches)


def _parse_search(call: ToolCall, settings: RetrievalSettings) -> Search:
    if call.error is not None:
        return Search()
    try:
        return Search([_parse_item(item, settings) for item in _list_items(call.result, settings)])
    except CannotScore as error:
        return Search(error=f"{error} Correct `{call.name}` in [tool.agenteval.retrieval].")


def _list_items(raw_result: Any, settings: RetrievalSettings) -> list[Any]:
    """Return the entries of a tool's result that are documents."""
    result = decode_result(raw_result)
    has_paths = bool(settings.documents or settings.id or settings.text)
    # A tool with structured results uses text for messages such as "Nothing found."
    if not result or (has_paths and isinstance(result, str)):
        return []
    items = _get_required_value(result, settings.documents, "documents") if settings.documents else result
    return items if isinstance(items, list) else [items]


def _parse_item(item: Any, settings: RetrievalSettings) -> Document:
    document = parse_document(item).replace(rank=None)
    if settings.id:
        document = document.replace(id=to_text(_get_required_value(item, settings.id, "id")))
    if settings.text:
        document = document.replace(text=to_text(_get_required_value(item, settings.text, "text")))
    return document


def _get_required_value(value: Any, path: str, setting_name: str) -> Any:
    """Return the value at `path`, or raise `CannotScore` if it is missing or null."""
    nested_value = get_value_at_path(value, path)
    if nested_value is None:
        excerpt = truncate_text(to_text(value), _MAX_EXCERPT_LENGTH)
        raise CannotScore(f"`{setting_name}` is {path!r}, but {excerpt} has no value at that path.")
    return nested_value
