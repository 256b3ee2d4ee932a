"""`Retrieval.Recall`, `Retrieval.Precision` and `Retrieval.NDCG`, as trec_eval defines them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import override

from ...config import Count
from ...judges.manager import Judge
from ...model.case import Case
from ...model.documents import Document, get_rank
from ...model.errors import CannotScore
from ...model.gate import Metric
from ...model.session import Session
from ..base import Options, Score, Target
from ..internals import InternalEvaluator
from .scope import (
    RETRIEVAL_NOT_NEEDED,
    describe_missing_documents,
    format_ids,
    get_relevance_grades,
    get_scored_documents,
    require_ids,
)


class RankingOptions(Options):
    k: Count | None = None
    """The last rank that counts. By default, all ranks do."""


class _RankingMetric(InternalEvaluator):
    """Compares a turn's documents with its `expected_documents`."""

    level = "TRACE"
    needs = frozenset({"expected_documents"})
    parts = frozendict({"": Metric()})
    options: RankingOptions = RankingOptions()

    @override
    def select_targets(self, session: Session, case: Case) -> list[Target]:
        # The default would skip a turn that has expected documents but no response.
        turn_indexes = sorted(case.get_expected_documents(session))
        last_index = len(session.turns) - 1
        has_turn_expectation = last_index < len(case.turns) and case.turns[last_index].expected_documents
        if case.expected_documents and has_turn_expectation:
            raise CannotScore(
                "`expected_documents` is set on both the case and the session's last turn. Remove one."
            )
        return [Target(session, case, index) for index in turn_indexes if index <= last_index]

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        all_grades = get_relevance_grades(target) or {}
        grades = {document_id: grade for document_id, grade in all_grades.items() if grade > 0}
        if not grades:
            return [RETRIEVAL_NOT_NEEDED]
        documents = get_scored_documents(target)
        expectation = f"`expected_documents` has {format_ids(grades)}"
        if not documents:
            return [Score(0, reason=f"{expectation}, but {describe_missing_documents(target)}")]
        require_ids(documents)
        top_documents = [document for document in documents if self._is_in_top_k(get_rank(document))]
        value = self._compute_value(top_documents, grades)
        retrieved_ids = [document.id for document in top_documents]
        cutoff = f" in the top {self.options.k}" if self.options.k else ""
        reason = f"{expectation}; retrieved{cutoff}: {format_ids(retrieved_ids)}"
        missing_ids = [document_id for document_id in grades if document_id not in retrieved_ids]
        if missing_ids:
            reason += f"; missing: {format_ids(missing_ids)}"
        return [Score(value, reason=reason)]

    def _is_in_top_k(self, rank: int) -> bool:
        return self.options.k is None or rank <= self.options.k

    def _compute_value(self, documents: Sequence[Document], grades: Mapping[str, float]) -> float:
        """Return the metric for the top `documents`. `grades` has only the relevant ids."""
        raise NotImplementedError


class Recall(_RankingMetric):
    name = "Retrieval.Recall"
    description = "The share of the expected documents that were retrieved, in the top `k` if that is set."

    @override
    def _compute_value(self, documents: Sequence[Document], grades: Mapping[str, float]) -> float:
        return len(grades.keys() & {document.id for document in documents}) / len(grades)


class Precision(_RankingMetric):
    name = "Retrieval.Precision"
    description = "The share of the retrieved documents, or of the top `k`, that were expected."

    @override
    def _compute_value(self, documents: Sequence[Document], grades: Mapping[str, float]) -> float:
        relevant_count = sum(document.id in grades for document in documents)
        return relevant_count / max(len(documents), self.options.k or 1)


class NDCG(_RankingMetric):
    name = "Retrieval.NDCG"
    description = "How close the ranking, or its top `k`, is to the ideal order of the expected documents."

    @override
    def _compute_value(self, documents: Sequence[Document], grades: Mapping[str, float]) -> float:
        best_ranks: dict[str, int] = {}
        for document in documents:
            if document.id and document.id in grades:
                best_ranks.setdefault(document.id, get_rank(document))
        actual_ranking = [(rank, grades[document_id]) for document_id, rank in best_ranks.items()]
        ideal_ranking = enumerate(sorted(grades.values(), reverse=True), start=1)
        return self._compute_dcg(actual_ranking) / self._compute_dcg(ideal_ranking)

    def _compute_dcg(self, ranks_and_grades: Iterable[tuple[int, float]]) -> float:
        """Return the discounted cumulative gain.

        Documents of different searches may share a rank. They take consecutive ones, so that the result
        cannot exceed the ideal ranking's.
        """
        gain = 0.0
        position = 0
        for rank, grade in sorted(ranks_and_grades, key=lambda entry: (entry[0], -entry[1])):
            position = max(rank, position + 1)
            if self._is_in_top_k(position):
                gain += grade / math.log2(position + 1)
        return gain
