"""The documents on which a turn is scored."""

from collections.abc import Iterable, Sequence

from ...model.base import to_text, truncate_text
from ...model.documents import Document, merge_rankings
from ...model.errors import CannotScore
from ...model.session import Turn
from ..base import Score, Target
from ..judge_text import format_for_judge

RETRIEVAL_NOT_NEEDED = Score(reason="`expected_documents` is empty", applicable=False)
_MAX_LISTED_IDS = 10
_MAX_ERROR_LENGTH = 200


def list_turns_so_far(target: Target) -> list[Turn]:
    """Return the turns up to and including the target's, or all turns if the target is the session."""
    turn_count = None if target.turn_index is None else target.turn_index + 1
    return target.session.turns[:turn_count]


def has_searched(target: Target) -> bool:
    return any(turn.searched for turn in list_turns_so_far(target))


def get_scored_documents(target: Target) -> list[Document]:
    """Return the documents of the target's turn or, if it made no search, those of the earlier turns."""
    if target.turn_index is not None and target.turn.searched:
        return collect_documents([target.turn])
    return collect_documents(list_turns_so_far(target))


def collect_documents(turns: Sequence[Turn]) -> list[Document]:
    """Return the documents of `turns` in rank order. Raise `CannotScore` if some are unknown."""
    for turn in turns:
        if turn.documents_error:
            raise CannotScore(turn.documents_error)
    return merge_rankings(turn.documents for turn in turns)


def get_relevance_grades(target: Target) -> dict[str, float] | None:
    """Return the `expected_documents` of the target's turn, or None if it has none."""
    return target.case.get_expected_documents(target.session).get(target.turn_index or 0)


def require_ids(documents: Sequence[Document]) -> None:
    """Raise `CannotScore` if none of `documents` has an id."""
    if not any(document.id for document in documents):
        raise CannotScore(
            "the retrieved documents have no id. Set `id` for the tool in [tool.agenteval.retrieval], or "
            "give each document an `id`, or a `doc_id` in its metadata."
        )


def describe_missing_documents(target: Target) -> str:
    """Return why the target has no documents."""
    failed_calls = [call for call in list_turns_so_far(target)[-1].all_tool_calls if call.error is not None]
    if failed_calls:
        error = truncate_text(str(failed_calls[-1].error), _MAX_ERROR_LENGTH)
        return f"no document was retrieved, and {failed_calls[-1].name} failed: {error}"
    if has_searched(target):
        return "no document was retrieved: the search failed or returned nothing"
    return "no search was observed. If a tool searches, name it in [tool.agenteval.retrieval]"


def list_documents_outside_results(turn: Turn) -> list[Document]:
    """Return the documents of `turn` whose text is not already in one of its tool results."""
    if not turn.documents:
        return []
    results = "\n".join(format_for_judge(call.result) for call in turn.tool_calls if call.error is None)
    return [document for document in turn.documents if not _has_text(results, document.text)]


def _has_text(results: str, text: str) -> bool:
    """Return whether `results` contains `text`, either verbatim or inside a JSON string."""
    json_string_content = to_text([text])[2:-2]
    return text in results or json_string_content in results


def format_ids(ids: Iterable[str | None]) -> str:
    """Return the first distinct `ids`, separated by commas."""
    labels = [document_id or "(no id)" for document_id in dict.fromkeys(ids)]
    omitted_count = len(labels) - _MAX_LISTED_IDS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(labels[:_MAX_LISTED_IDS]) + suffix
