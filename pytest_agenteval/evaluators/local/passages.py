"""Splitting the agent's evidence into short passages, and retrieving those relevant to a claim."""

import contextlib
import itertools
import json
import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...model.base import to_jsonable, to_text, truncate_text
from ...model.session import ToolCall
from .text import extract_figure_variants, extract_figures, extract_ids, extract_words, split_sentences

_MAX_PASSAGE_CHARACTERS = 600
_MAX_JOINED_PASSAGES = 3
_MAX_ARGUMENT_WORDS = 12
_ERROR_RESULT = re.compile(
    r'(?i)error\b|failed\b|\{(?:[^{]{0,200}, )?"(?:error": ["{](?!")|(?:ok|success)": false|status": "error")'
)
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905


class Passage(NamedTuple):
    text: str
    sibling_key: str = ""
    """Equal for the records of one list. A premise must not combine the fields of different records."""


class Evidence:
    """An inverted index of passages. Every passage is searched for each claim, with no length limit."""

    def __init__(self) -> None:
        self.figures: set[str] = set()
        self._passages: list[Passage] = []
        self._indices_by_term: defaultdict[str, list[int]] = defaultdict(list)

    def add_text(self, text: str) -> None:
        """Index `text`, such as a system prompt or a user input."""
        self._add_passages(map(Passage, _pack_sentences(split_sentences(text))))

    def add_calls(self, calls: Iterable[ToolCall]) -> None:
        """Index the results and arguments of `calls`."""
        for call in calls:
            self._add_passages(_iter_call_passages(call, sibling_key=str(len(self._passages))))

    def _add_passages(self, passages: Iterable[Passage]) -> None:
        for passage in passages:
            self.figures |= extract_figure_variants(passage.text)
            for term in _extract_terms(passage.text):
                self._indices_by_term[term].append(len(self._passages))
            self._passages.append(passage)

    def find_premises(self, claim: str) -> list[str]:
        """Return up to three premises for `claim`, in the order in which to try them.

        They are the best passage, that passage joined with those that have its missing terms, and the second
        best passage. If no passage shares a term with `claim`, return the last passage.
        """
        terms = _extract_terms(claim)
        ranked_indices = self._rank_passages(terms)
        if not ranked_indices:
            return [passage.text for passage in self._passages[-1:]]
        joined_indices = self._select_covering_passages(ranked_indices[0], terms)
        index_groups = [ranked_indices[:1], sorted(joined_indices), ranked_indices[1:2]]
        premises = dict.fromkeys(
            " ".join(self._passages[index].text for index in indices) for indices in index_groups if indices
        )
        # The model does not distinguish the record of flight QX171 from that of QX170.
        required_figures = extract_figures(claim) & self.figures
        return [premise for premise in premises if required_figures <= extract_figure_variants(premise)]

    def _select_covering_passages(self, first_index: int, terms: set[str]) -> list[int]:
        """Return `first_index` and the indices of passages chosen greedily to cover the rest of `terms`."""
        selected = [first_index]
        while len(selected) < _MAX_JOINED_PASSAGES:
            terms = terms - _extract_terms(self._passages[selected[-1]].text)
            candidates = (
                index for index in self._rank_passages(terms) if self._can_join(index, selected, terms)
            )
            next_index = next(candidates, None)
            if next_index is None:
                break
            selected.append(next_index)
        return selected

    def _rank_passages(self, terms: set[str]) -> list[int]:
        """Return the indices of passages that contain any of `terms`, by descending IDF weight.

        The later passage wins a tie, because facts can change during a session.
        """
        weights = Counter[int]()
        for term in terms & self._indices_by_term.keys():
            indices = self._indices_by_term[term]
            weight = round(1000 * math.log(1 + len(self._passages) / len(indices)))
            weights.update(dict.fromkeys(indices, weight))
        return sorted(weights, key=lambda index: (weights[index], index), reverse=True)

    def _can_join(self, index: int, selected: list[int], terms: set[str]) -> bool:
        """Return whether passage `index` has no sibling in `selected`, or has an id that is in `terms`."""
        text, sibling_key = self._passages[index]
        selected_keys = {self._passages[other].sibling_key for other in selected}
        return not sibling_key or sibling_key not in selected_keys or bool(extract_ids(text) & terms)


def _extract_terms(text: str) -> set[str]:
    """Return the search terms of `text`: its content words and ids."""
    return extract_words(text) | extract_ids(text)


def _pack_sentences(sentences: Iterable[str]) -> Iterator[str]:
    """Join consecutive `sentences` into passages of up to about `_MAX_PASSAGE_CHARACTERS`."""
    passage = ""
    for part in itertools.chain.from_iterable(map(_split_long_text, sentences)):
        if passage and len(passage) + len(part) > _MAX_PASSAGE_CHARACTERS:
            yield passage
            passage = ""
        passage = f"{passage} {part}".lstrip()
    if passage:
        yield passage


def _split_long_text(text: str) -> list[str]:
    if len(text) <= _MAX_PASSAGE_CHARACTERS:
        return [text]
    return textwrap.wrap(text, _MAX_PASSAGE_CHARACTERS)


def _iter_call_passages(call: ToolCall, sibling_key: str) -> Iterator[Passage]:
    """Yield passages for the result of `call` and, unless it failed, for its arguments."""
    tool_name = _convert_identifier_to_words(call.name)
    # A long argument, such as a note or a thought, is text that the agent generated, and is not evidence.
    argument_facts = _iter_facts(to_jsonable(call.arguments) or {}, "")
    arguments_text = " ".join(fact for fact in argument_facts if fact.count(" ") < _MAX_ARGUMENT_WORDS)
    result = to_jsonable(call.result)
    if isinstance(result, str):
        with contextlib.suppress(ValueError, RecursionError):
            result = json.loads(result)
    passages = _build_result_passages(result, sibling_key)
    if call.error is not None or _ERROR_RESULT.match(to_text(result)):
        details = [call.error] if call.error is not None else [passage.text for passage in passages]
        yield from map(Passage, _pack_sentences([f"I tried to {tool_name}, and it failed.", *details]))
        return
    yield from passages
    # Arguments are evidence only together with the result, which may be a refusal.
    has_short_result = passages and len(passages[0].text) < 40
    if arguments_text or has_short_result:
        result_summary = truncate_text(passages[0].text, 200) if passages else ""
        for part in list(_pack_sentences([arguments_text])) or [""]:
            yield Passage(f"I did {tool_name}. {part} Result: {result_summary}")


def _build_result_passages(result: Any, sibling_key: str) -> list[Passage]:
    """Convert a tool's decoded `result` to passages."""
    if isinstance(result, dict | list) and result:
        return list(_iter_record_passages(result, "", sibling_key))
    if result is None:
        text = "Done."
    elif result == []:
        text = "There are no results."
    else:
        text = to_text(result)
    return [Passage(passage) for passage in _pack_sentences(split_sentences(text))]


def _iter_record_passages(
    value: Any, path: str, sibling_key: str, parent_heading: str = ""
) -> Iterator[Passage]:
    """Yield JSON `value` as sentences, on which the model is more accurate. Records never share a passage."""
    if isinstance(value, list) and _has_nested_records(value):
        for item in value:
            yield from _iter_record_passages(item, path, f"{sibling_key}[]", parent_heading)
        return
    if not isinstance(value, dict):
        yield from (Passage(text, sibling_key) for text in _pack_sentences(_iter_facts(value, path)))
        return
    nested_fields = {name: item for name, item in value.items() if _has_nested_records(item)}
    flat_fields = {name: item for name, item in value.items() if name not in nested_fields}
    facts = list(_iter_facts(flat_fields, path))
    # The first field is usually the record's id, so repeat it in each of the record's passages.
    heading = truncate_text(facts[0], 100) if facts else ""
    record_key = sibling_key if "[]" in sibling_key else ""
    for index, text in enumerate(_pack_sentences(facts)):
        repeated_heading = heading if index else ""
        yield Passage(f"{parent_heading} {repeated_heading} {text}".strip(), record_key)
    for name, item in nested_fields.items():
        field_path = _convert_identifier_to_words(name)
        yield from _iter_record_passages(item, field_path, f"{sibling_key}.{name}", heading or parent_heading)


def _has_nested_records(value: Any) -> bool:
    """Return whether `value` contains a dict, or a list of containers, at any depth."""
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict) and any(
        isinstance(item, dict) or _has_nested_records(item) for item in value.values()
    )


def _iter_facts(value: Any, path: str) -> Iterator[str]:
    """Yield a sentence "The <path> is <value>." for each scalar, or list of scalars, in JSON `value`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iter_facts(item, f"{path} {_convert_identifier_to_words(name)}".strip())
    elif _has_nested_records(value):
        for item in value:
            yield from _iter_facts(item, path)
    else:
        items = value if isinstance(value, list) else [value]
        items_text = ", ".join(map(_format_scalar, items)) or "none"
        yield f"The {path or 'result'} is {items_text}".rstrip(".") + "."


def _format_scalar(value: Any) -> str:
    """Format a JSON scalar as prose, adding the English form of an ISO date or time."""
    text = "none" if value is None else " ".join(to_text(value).split())
    if time_match := re.match(r"(?:\d{4}-\d\d-\d\d[T ])?([01]\d|2[0-3]):([0-5]\d)", text):
        hour = int(time_match[1])
        period = "PM" if hour > 11 else "AM"
        text = f"{text.replace('T', ' ', 1)} ({hour % 12 or 12}:{time_match[2]} {period})"
    if date_match := re.match(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b", text):
        year, month, day = date_match.groups()
        return f"{_MONTHS[int(month) - 1]} {int(day)}, {year}, {text}"
    return text.replace("_", " ") if re.fullmatch("[a-z_]+", text) else text


def _convert_identifier_to_words(identifier: str) -> str:
    """Separate the words of a snake_case, kebab-case or camelCase `identifier` with spaces."""
    return re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", identifier)
