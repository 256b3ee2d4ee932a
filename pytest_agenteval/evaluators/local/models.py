"""The `Local.*` evaluators. Their scoring code and the model are loaded on first use."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, override

from pydantic import Field

from ...config import Config
from ...judges.manager import Judge, JudgeManager
from ...model.case import Case
from ...model.errors import InputError
from ...model.gate import Metric
from ...model.session import Session
from ..base import Options, Score, Target
from ..internals import InternalEvaluator
from .entailment import EntailmentModel, load_model
from .thresholds import CORRECTNESS_THRESHOLD, FAITHFULNESS_THRESHOLD
lazy from .correctness import score_correctness
lazy from .faithfulness import score_faithfulness

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
# Pinned, because the thresholds were tuned on these weights.
DEFAULT_REVISION = "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7"
# Increment on any change that affects scores, so that baselines are not compared across the change.
METHOD_VERSION = 4


class ModelOptions(Options):
    model: Annotated[str, Field(min_length=1)] = DEFAULT_MODEL
    """A Hugging Face id, or a directory."""
    revision: str | None = None


class LocalEvaluator(InternalEvaluator):
    """The base class of evaluators that score each turn with an entailment model."""

    level = "TRACE"
    options: ModelOptions = ModelOptions()
    _model: EntailmentModel

    @property
    @override
    def is_slow(self) -> bool:
        return True

    @property
    def _revision(self) -> str | None:
        if self.options.revision:
            return self.options.revision
        return DEFAULT_REVISION if self.options.model == DEFAULT_MODEL else None

    @override
    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        model_directory = panel.config.root / self.options.model
        source = str(model_directory) if model_directory.is_dir() else self.options.model
        try:
            self._model = load_model(source, self._revision)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    @override
    def identity(self, config: Config) -> dict[str, str]:
        weights = self.options.model
        if self._revision:
            weights += f"@{self._revision[:12]}"
        return {**super().identity(config), "judge": f"{weights} (method {METHOD_VERSION})"}


class CorrectnessOptions(ModelOptions):
    separator: str | None = Field(default=None, min_length=1)
    """Splits `expected_response` into several acceptable responses."""


class Correctness(LocalEvaluator):
    name = "Local.Correctness"
    description = "The reply says all that the expected response says, by an entailment model on the CPU."
    needs = frozenset({"expected_response"})
    parts = frozendict({"": Metric(threshold=CORRECTNESS_THRESHOLD)})
    options: CorrectnessOptions = CorrectnessOptions()

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        expected = target.expected_response
        separator = self.options.separator
        acceptable_responses = expected.split(separator) if separator else [expected]
        return [score_correctness(self._model, target.turn, acceptable_responses)]


class Faithfulness(LocalEvaluator):
    name = "Local.Faithfulness"
    description = (
        "Each statement in the reply follows from the tool results, the documents or the system prompt, "
        "by an entailment model on the CPU."
    )
    parts = frozendict({"": Metric(threshold=FAITHFULNESS_THRESHOLD)})
    batch_size = sys.maxsize

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        return self.score_many([target], judge)[0]

    @override
    def select_targets(self, session: Session, case: Case) -> list[Target]:
        if not any(turn.searched for turn in session.turns):
            Target(session, case).require_tools()
        return super().select_targets(session, case)

    @override
    def identity(self, config: Config) -> dict[str, str]:
        return {**super().identity(config), "revision": "2"}

    @override
    def score_many(self, targets: Sequence[Target], judge: Judge) -> Sequence[Iterable[Score]]:
        return [[score] for score in score_faithfulness(self._model, targets)]
