"""The `Evaluator` base class, its input (`Target`) and its output (`Score`)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

from ..config import Config
from ..judges.manager import Judge, JudgeManager
from ..model.base import FrozenModel, compute_digest
from ..model.case import Case
from ..model.errors import CannotScore
from ..model.evidence import Evidence
from ..model.gate import YES_OR_NO, Metric
from ..model.result import Level
from ..model.session import Session, ToolCall, Turn

_BOOLEAN_METRIC = Metric.from_scale(YES_OR_NO)
_TARGET_NAME_BY_LEVEL = frozendict(SESSION="session", TRACE="turn", TOOL_CALL="tool call")
_UNOBSERVED_TOOLS_MESSAGE = (
    "the agent's tool calls are unobserved, which is not the same as none. Decorate its tools "
    "with @pytest_agenteval.tool, return the turn's messages or a Turn with `tool_calls`, or have it emit "
    "OpenTelemetry spans."
)


@dataclass(frozen=True, slots=True)
class Target:
    """The session, turn or tool call to score."""

    session: Session
    case: Case
    turn_index: int | None = None
    call_index: int | None = None

    @property
    def turn(self) -> Turn:
        assert self.turn_index is not None
        return self.session.turns[self.turn_index]

    @property
    def tool_call(self) -> ToolCall:
        assert self.call_index is not None
        return self.turn.tool_calls[self.call_index]

    @property
    def expected_response(self) -> str:
        """The `expected_response` of the case's turn at `turn_index`, or else that of the case."""
        assert self.turn_index is not None
        if self.turn_index < len(self.case.turns):
            turn_expectation = self.case.turns[self.turn_index].expected_response
            if turn_expectation is not None:
                return turn_expectation
        return self.case.get_expected_responses(self.session)[self.turn_index]

    @property
    def everything_said(self) -> str:
        """The turn's tool call preambles and response, preceded in the first turn by the greeting."""
        greeting = self.session.greeting if self.turn_index == 0 else None
        return "\n\n".join(filter(None, [greeting, self.turn.said]))

    def require_tools(self) -> None:
        """Raise `CannotScore` if the session's tool calls were not observed."""
        if not self.session.tools_observed:
            cause = self.session.metadata.get("tools_unobserved", "")
            raise CannotScore(f"{_UNOBSERVED_TOOLS_MESSAGE} {cause}".strip())


@dataclass(frozen=True, slots=True)
class Score:
    """An evaluator's output for one dimension of one target, before a gate is applied."""

    value: float | None = None
    label: str | None = None
    reason: str = ""
    part: str = ""
    """The dimension within a multi-dimension evaluator."""
    error: bool = False
    applicable: bool = True
    evidence: Evidence | None = None
    """The data behind the score, which reports display."""

    @classmethod
    def from_bool(cls, value: bool, reason: str = "") -> Score:
        """Return 1 with the label "Yes" if `value` is true, otherwise 0 with the label "No"."""
        return cls(float(value), "Yes" if value else "No", reason)

    @classmethod
    def check(cls, passed: bool, problem: str) -> Score:
        """Return "Yes" with no reason if `passed`, otherwise "No" with `problem` as the reason."""
        return cls.from_bool(passed, "" if passed else problem)


class Options(FrozenModel):
    """Base class for the options that a derived evaluator can set."""


class Evaluator:
    """Base class of evaluators. One instance scores many cases concurrently, so it must be stateless."""

    name: str
    level: Level = "SESSION"
    description = ""
    parts: Mapping[str, Metric] = frozendict({"": _BOOLEAN_METRIC})
    """The metric of each dimension. A single dimension has the key "" and takes the evaluator's name."""
    needs: frozenset[str] = frozenset()
    """The reference fields that a case must have."""
    reads: frozenset[str] = frozenset()
    """The reference fields that are used if a case has them."""
    needs_tools = False
    """Whether tool calls must have been observed."""
    safety = False
    """Whether all agent output must be scored, including a recorded turn that has no response."""
    uses_judge = False
    judge: str | None = None
    """Overrides the project's judge."""
    backend: str | None = None
    """Overrides the project's backend."""
    base: Evaluator | None = None
    """The evaluator that this one was derived from."""
    options: Any = Options()

    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        """Return a score for each part. Raise `CannotScore` if `target` lacks the required data."""
        raise NotImplementedError

    def requests(self, target: Target) -> int | None:
        """Return the number of judge requests for `target`, excluding corrections, or None if unknown."""
        return int(self.uses_judge)

    @property
    def calls(self) -> str:
        """A short description of the number of judge requests, for `agenteval list`."""
        return f"1 a {_TARGET_NAME_BY_LEVEL[self.level]}" if self.uses_judge else "none"

    def prompts(self) -> dict[str, str]:
        """Return the texts that are sent to the judge, by title, for `agenteval show`."""
        return {}

    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        """Raise `InputError` if `cases` cannot be scored. Called before any agent or judge request."""
        if self.uses_judge:
            panel.require_judge(self.judge, self.name)

    def identity(self, config: Config) -> dict[str, str]:
        """Return the named values that must be equal for the scores of two runs to be comparable."""
        scales = {part: _normalize_scale(metric) for part, metric in self.parts.items()}
        identity = {
            "rubric": compute_digest([get_origin(self).name, self.level]),
            "scale": compute_digest(scales),
        }
        if options := self.options.model_dump(exclude_defaults=True):
            identity["options"] = compute_digest(options)
        if self.uses_judge:
            settings = config.get_judge_settings(self.judge or config.judge or "")
            identity["judge"] = settings.model
            if settings.options:
                identity["judge options"] = compute_digest(settings.options)
            if config.judge_temperature is not None:
                identity["temperature"] = f"{config.judge_temperature:g}"
        return identity

    @override
    def __repr__(self) -> str:
        return f"<evaluator {self.name}>"


def get_origin(evaluator: Evaluator) -> Evaluator:
    """Return the root of the `base` chain, which is `evaluator` itself if it is not derived."""
    return get_origin(evaluator.base) if evaluator.base else evaluator


def get_dimension_name(evaluator: Evaluator, part: str) -> str:
    """Return "NAME/PART", or the name of `evaluator` if `part` is empty."""
    return f"{evaluator.name}/{part}" if part else evaluator.name


def _normalize_scale(metric: Metric) -> object:
    """Return the points of `metric`, or else its bounds, in a form that ignores order and whitespace."""
    if metric.scale:
        return sorted((point.label, point.value, point.definition.split()) for point in metric.scale)
    return [None if bound is None else float(bound) for bound in (metric.low, metric.high)]
