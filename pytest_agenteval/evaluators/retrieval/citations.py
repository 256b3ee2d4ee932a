"""`Retrieval.Citations`: whether the reply cites a document, and only retrieved ones."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Self, override

from pydantic import Field, model_validator

from ...judges.manager import Judge
from ...model.base import get_value_at_path, to_text
from ...model.documents import parse_document
from ...model.operators import compile_pattern
from ...model.session import Turn
from ..base import Evaluator, Options, Score, Target
from .scope import (
    RETRIEVAL_NOT_NEEDED,
    collect_documents,
    describe_missing_documents,
    format_ids,
    get_relevance_grades,
    get_scored_documents,
    list_turns_so_far,
    require_ids,
)

# Text in square brackets, except the label of a Markdown link.
_BRACKETED_TEXT = re.compile(r"\[([^\[\]\s][^\[\]\n]*)\](?!\()")
_TASK_LIST_MARKER = re.compile(r"^[ \t]*[-*+] \[[xX]\] ", re.MULTILINE)
_PATTERN_TIMEOUT_SECONDS = 1


class CitationOptions(Options):
    pattern: Annotated[str, Field(min_length=1)] | None = None
    """A regular expression for one citation. Its group, if it has one, is the document's id."""
    field: Annotated[str, Field(min_length=1)] | None = None
    """The dotted path of the citations in the structured output."""

    @model_validator(mode="after")
    def _validate_pattern(self) -> Self:
        if self.pattern is None:
            return self
        if self.field is not None:
            raise ValueError("set `pattern` or `field`, not both.")
        group_count = compile_pattern(self.pattern).groups
        if group_count > 1:
            raise ValueError(
                f"`pattern` has {group_count} groups. Keep the id's, and write others as (?:...)."
            )
        return self


class Citations(Evaluator):
    name = "Retrieval.Citations"
    level = "TRACE"
    description = "The reply cites at least one document, and only retrieved ones."
    options: CitationOptions = CitationOptions()

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        if get_relevance_grades(target) == {}:
            return [RETRIEVAL_NOT_NEEDED]
        if not get_scored_documents(target):
            return [Score.from_bool(False, describe_missing_documents(target))]
        # A reply may also cite what an earlier turn retrieved.
        documents = collect_documents(list_turns_so_far(target))
        require_ids(documents)
        retrieved_ids = [document.id for document in documents]
        cited_ids = self._find_cited_ids(target.turn, retrieved_ids)
        retrieved_text = f"retrieved: {format_ids(retrieved_ids)}"
        if not cited_ids:
            return [
                Score.from_bool(False, f"the reply has no citation {self._format_form()}; {retrieved_text}")
            ]
        unknown_ids = [cited_id for cited_id in cited_ids if cited_id not in retrieved_ids]
        reason = f"cited but not retrieved: {format_ids(unknown_ids)}; {retrieved_text}"
        return [Score.check(not unknown_ids, reason)]

    def _find_cited_ids(self, turn: Turn, retrieved_ids: Collection[str | None]) -> list[str]:
        if self.options.field:
            return _read_cited_ids(turn, self.options.field)
        if self.options.pattern:
            return list(
                compile_pattern(self.options.pattern).findall(turn.said, timeout=_PATTERN_TIMEOUT_SECONDS)
            )
        cited_ids = []
        for text in _BRACKETED_TEXT.findall(_TASK_LIST_MARKER.sub("", _get_prose(turn))):
            cited_ids += [text] if text in retrieved_ids else re.split(r"\s*[,;]\s*", text.strip())
        return cited_ids

    def _format_form(self) -> str:
        if self.options.field:
            return f"in the output field `{self.options.field}`"
        return f"that matches {self.options.pattern!r}" if self.options.pattern else "of the form [id]"


def _get_prose(turn: Turn) -> str:
    """Return what the user saw. Of a JSON reply, return the strings, since its arrays are no citations."""
    if turn.output is None or not (turn.response or "").lstrip().startswith(("{", "[", "```")):
        return turn.said
    return "\n".join(_iter_strings(turn.output))


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def _read_cited_ids(turn: Turn, path: str) -> list[str]:
    """Return the ids at `path` in the turn's structured output: one entry or a list, of ids or documents."""
    value = get_value_at_path(turn.output, path)
    if value in (None, ""):
        return []
    entries = value if isinstance(value, list) else [value]
    return [parse_document(entry).id or to_text(entry) for entry in entries]
