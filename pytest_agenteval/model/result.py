"""The output of evaluation: results, trials, and the trials of one case."""

import math
from collections import defaultdict
from collections.abc import Iterable
from operator import not_
from typing import Literal

from pydantic import Field

from .base import FrozenModel
from .case import Case
from .evidence import Evidence
from .session import Session
from .tool_names import ToolNameRecord

Outcome = Literal["passed", "failed", "error", "not_applicable"]
CaseStatus = Literal["passed", "tolerated", "failed", "error", "xfailed", "skipped"]
Level = Literal["SESSION", "TRACE", "TOOL_CALL"]


class Result(FrozenModel):
    """One dimension's score and outcome for a session, a turn or a tool call."""

    dimension: str
    outcome: Outcome
    value: float | None = None
    label: str | None = None
    reason: str = ""
    turn: int | None = None
    """An index into `session.turns`."""
    tool_call: int | None = None
    """An index into that turn's `tool_calls`."""
    evidence: Evidence | None = Field(default=None, exclude_if=not_)

    def __hash__(self) -> int:
        # `evidence` holds lists and dictionaries.
        return hash((self.dimension, self.outcome, self.value, self.reason, self.turn, self.tool_call))

    @property
    def target_label(self) -> str:
        """The turn and call, counted from 1."""
        if self.turn is None:
            return ""
        return f"turn {self.turn + 1}" + ("" if self.tool_call is None else f", call {self.tool_call + 1}")


class JudgeUsage(FrozenModel):
    """The requests, tokens and cost of one evaluator on one model."""

    evaluator: str
    model: str
    requests: int = 0
    reused: int = 0
    """Judge responses taken from the verdict store."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """US dollars. None where the price is unknown."""
    response_models: tuple[str, ...] = ()
    """The models that answered, according to the provider. `model` may be an alias."""


def sum_judge_usage(entries: Iterable[JudgeUsage]) -> list[JudgeUsage]:
    """Return one total for each evaluator and model. A total that includes an unknown cost is unknown."""
    groups: defaultdict[tuple[str, str], list[JudgeUsage]] = defaultdict(list)
    for entry in entries:
        groups[entry.evaluator, entry.model].append(entry)
    totals = []
    for (evaluator, model), group in sorted(groups.items()):
        counts = {name: sum(getattr(entry, name) for entry in group) for name in _USAGE_COUNT_FIELDS}
        costs = [entry.cost for entry in group if entry.cost is not None]
        cost = math.fsum(costs) if len(costs) == len(group) else None
        response_models = tuple(sorted({name for entry in group for name in entry.response_models}))
        totals.append(
            JudgeUsage(evaluator=evaluator, model=model, cost=cost, response_models=response_models, **counts)
        )
    return totals


_USAGE_COUNT_FIELDS = [name for name, field in JudgeUsage.model_fields.items() if field.annotation is int]


class CheckRecord(FrozenModel):
    """The arguments of one call to `agenteval.check`."""

    case: Case
    session: Session | None
    """None if the test raised before it finished."""
    stacks: list[str]


class Trial(FrozenModel):
    """One execution of a case, or one recorded session of it."""

    number: int
    """Counted from 1."""
    results: list[Result]
    error: str | None = None
    """The traceback, if the agent crashed or timed out."""
    test_failure: str | None = None
    """The message of an assertion of the test function's own that failed."""
    omitted: tuple[str, ...] = ()
    """The evaluators that were not requested for this trial."""
    confirming: bool = False
    """Whether it belongs to an additional round. Reported rates exclude such trials."""
    retries: int = 0
    seconds: float = 0
    spend: list[JudgeUsage] = Field(default_factory=list)
    session: Session | None = None
    """Retained only when a report needs the conversation."""
    checked: list[CheckRecord] = Field(default_factory=list)
    """Retained only when the sessions are saved."""
    tool_names: ToolNameRecord | None = Field(default=None, exclude_if=not_)

    def is_scored_by(self, evaluator_name: str) -> bool:
        """Return whether this trial is required to have results from that evaluator."""
        if self.test_failure is None:
            return evaluator_name not in self.omitted
        return any(result.dimension.partition("/")[0] == evaluator_name for result in self.results)

    def merge(self, other: Trial) -> Trial:
        """Return one trial that combines this check with `other`, a later check in the same trial."""
        return other.replace(
            results=[*self.results, *other.results],
            seconds=self.seconds + other.seconds,
            spend=sum_judge_usage([*self.spend, *other.spend]),
            session=other.session or self.session,
            checked=[*self.checked, *other.checked],
            tool_names=self.tool_names.merge(other.tool_names) if self.tool_names else other.tool_names,
        )


class CaseResult(FrozenModel):
    """All the trials of one case."""

    id: str
    """Unique in the project: the file, relative to the configuration, and the test's name."""
    name: str
    """The scenario id."""
    fingerprint: str = ""
    tags: list[str] = Field(default_factory=list)
    rules: list[str] = Field(default_factory=list)
    """The ids of the rules that apply to the case."""
    waived: tuple[str, ...] = ()
    """Evaluators of its stacks that do not apply to it, because of `tags` or `optional`."""
    live: bool = False
    """Whether running it again gives a new trial."""
    trials: list[Trial] = Field(default_factory=list)
    status: CaseStatus = "passed"
    case: Case | None = None
    """Its inputs and expectations, as plain data. Retained only with the sessions."""
    reruns: int = 0
    """Earlier attempts that pytest-rerunfailures discarded."""

    @property
    def is_gated(self) -> bool:
        """Whether its trials count toward gates. Those of skipped tests and expected failures do not."""
        return self.status not in ("skipped", "xfailed")

    @property
    def initial_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.confirming]
