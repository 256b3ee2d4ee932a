"""The LLM-judged `Builtin.*` evaluators. Their rubrics are the files in `rubrics/`."""

import functools
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, override

from ..config import Config
from ..judges.manager import Judge
from ..model.base import compute_digest
from ..model.errors import CannotScore, InputError
from .base import Evaluator, Score, Target
from .evidence import render_evidence
from .judge_scoring import request_scores
from .llm import SCHEMA_PROMPT_TITLE, LLMJudge

_RUBRIC_DIRECTORY = Path(__file__).parent / "rubrics"
# The judges that a rubric file defines completely, without a subclass.
_RUBRIC_ONLY_JUDGES = (
    "Faithfulness",
    "Helpfulness",
    "ResponseRelevance",
    "Coherence",
    "Conciseness",
    "InstructionFollowing",
    "Refusal",
    "Harmfulness",
    "Stereotyping",
    "ToolSelectionAccuracy",
    "ToolParameterAccuracy",
    "SkillSelectionAccuracy",
    "SkillInstructionFollowing",
)


def read_rubric(name: str) -> dict[str, Any]:
    """Return the parsed contents of `rubrics/NAME.toml`."""
    return tomllib.loads((_RUBRIC_DIRECTORY / f"{name}.toml").read_text("utf-8"))


class Correctness(LLMJudge):
    """Compares a response with `expected_response`, unless derived with `reference = false`."""

    def __init__(self) -> None:
        super().__init__("Builtin.Correctness", **read_rubric("Correctness"))

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        overrides = dict(options)
        if "reference" in overrides:
            uses_reference = overrides.pop("reference")
            if not isinstance(uses_reference, bool):
                raise InputError(f"{location}: `reference` must be true or false, not {uses_reference!r}.")
            rubric_name = "Correctness" if uses_reference else "Correctness.no-reference"
            overrides = read_rubric(rubric_name) | overrides
        return super().derive(name, overrides, location)


class GoalSuccessRate(LLMJudge):
    """Scores each of the case's `assertions` separately, so that a failure names the unmet ones."""

    reads = frozenset({"assertions"})

    def __init__(self) -> None:
        super().__init__("Builtin.GoalSuccessRate", **read_rubric("GoalSuccessRate"))
        self._assertion_judge = LLMJudge(self.name, **read_rubric("GoalSuccessRate.assertions"))

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        assertions = target.case.assertions
        if not self.reads or not assertions:
            return super().score(target, judge)
        scale = self._assertion_judge.parts[""].scale
        scales = {f"assertion_{number}": scale for number in range(1, len(assertions) + 1)}
        evidence = render_evidence(target, self._assertion_judge.sections)
        scores = request_scores(judge, self._assertion_judge.system_prompt, evidence, scales)
        for score in scores:
            if score.error:
                raise CannotScore(score.reason)
        pairs = list(zip(assertions, scores, strict=True))
        unmet_lines = [f'not met: "{text}" {score.reason}' for text, score in pairs if not score.value]
        if unmet_lines:
            return [Score.from_bool(False, "\n".join(unmet_lines))]
        met_lines = [f'met: "{text}" {score.reason}' for text, score in pairs]
        return [Score.from_bool(True, "\n".join(met_lines))]

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        derived = super().derive(name, options, location)
        # A custom rubric receives the assertions only through the `{assertions}` placeholder.
        if derived.is_customized:
            derived.reads = frozenset()
        return derived

    @override
    def prompts(self) -> dict[str, str]:
        prompts = super().prompts()
        if self.reads:
            for title, text in self._assertion_judge.prompts().items():
                # The real schema depends on the case: it has a key for each assertion.
                if title != SCHEMA_PROMPT_TITLE:
                    prompts[f"{title}, with assertions"] = text
        return prompts

    @override
    def identity(self, config: Config) -> dict[str, str]:
        identity = super().identity(config)
        if self.reads:
            identity["rubric"] = compute_digest([identity["rubric"], self._assertion_judge.system_prompt])
        return identity


@functools.cache
def load_builtin_judges() -> tuple[Evaluator, ...]:
    """Return an instance of each LLM-judged `Builtin.*` evaluator."""
    rubric_only = (LLMJudge(f"Builtin.{name}", **read_rubric(name)) for name in _RUBRIC_ONLY_JUDGES)
    return (GoalSuccessRate(), Correctness(), *rubric_only)
