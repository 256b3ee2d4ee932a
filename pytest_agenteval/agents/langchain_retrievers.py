"""Records the searches of LangChain retrievers, in a graph or in any other agent."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from ..model.documents import Search, parse_document
from .attribution import TurnRecorder, get_candidate_recorders, get_context_recorders


@functools.cache
def register_retriever_hook() -> None:
    """Make LangChain report each retriever run to the turn that started it. Later calls do nothing."""
    register_configure_hook(_TurnHandlers(), inheritable=True)


class _TurnHandlers:
    """One handler for each turn. LangChain calls `get` as it would on a context variable."""

    def __init__(self) -> None:
        self._handlers = weakref.WeakKeyDictionary[TurnRecorder, _RetrieverHandler]()

    def get(self) -> _RetrieverHandler | None:
        recorders = get_context_recorders()
        if recorders is None:
            recorders = get_candidate_recorders()
        if len(recorders) != 1:
            return None
        return self._handlers.setdefault(recorders[0], _RetrieverHandler(recorders[0].searches))


class _RetrieverHandler(BaseCallbackHandler):  # type: ignore[misc]
    """Appends the outermost retrievers' results to `searches`. A nested one only supplies candidates."""

    run_inline = True
    ignore_llm = True
    ignore_chat_model = True

    def __init__(self, searches: list[Search]) -> None:
        self._searches = searches
        self._outermost_run_ids: set[object] = set()
        self._nested_run_ids: set[object] = set()

    def on_chain_start(self, *_: Any, **run: Any) -> None:
        parent_id = run.get("parent_run_id")
        if parent_id in self._outermost_run_ids or parent_id in self._nested_run_ids:
            self._nested_run_ids.add(run["run_id"])

    def on_retriever_start(self, *_: Any, **run: Any) -> None:
        self.on_chain_start(**run)
        if run["run_id"] not in self._nested_run_ids:
            self._outermost_run_ids.add(run["run_id"])

    def on_retriever_end(self, documents: Sequence[Any], **run: Any) -> None:
        if run["run_id"] in self._outermost_run_ids:
            self._searches.append(Search([parse_document(document) for document in documents]))

    def on_retriever_error(self, error: BaseException, **run: Any) -> None:
        self.on_retriever_end([], **run)
