"""The inputs of an evaluation, and the rounds of trials that it requests."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pydantic import Field

from .base import FrozenModel, compute_digest
from .gate import Rule
from .result import CaseResult, CaseStatus
from .selection import Selection, get_case_file

ACCEPT_ALL = "all"
Mode = Literal["gate", "update", "extend", "fill", "compare", "inspect"]


class CaseSpec(FrozenModel):
    """What is known about a case before it runs."""

    id: str
    name: str
    fingerprint: str = ""
    """Empty for a test whose inputs and expectations are known only once it has run."""
    rules: tuple[str, ...] = ()
    """The ids of the rules that are known to apply."""
    waived: tuple[str, ...] = ()
    """Evaluators of its stacks that do not apply to it, because of `tags` or `optional`."""
    live: bool = True
    trial_count: int | None = None
    """The number of recorded sessions, or the `trials` of the command line, case or marker."""
    status: CaseStatus = "passed"
    """Set to "skipped" or "xfailed" by a marker."""
    is_interactive: bool = False
    """Whether the test calls `agenteval.check` itself, which can add rules and receives every result."""
    metadata_digest: str = ""

    def to_empty_result(self) -> CaseResult:
        """Return the result of this case in a run that requests no trial of it."""
        return CaseResult(
            id=self.id,
            name=self.name,
            fingerprint=self.fingerprint,
            rules=list(self.rules),
            waived=self.waived,
            live=self.live,
            status=self.status,
        )


class GateOptions(FrozenModel):
    mode: Mode = "gate"
    """What to do with the baseline. "compare" ignores thresholds, and "inspect" ignores the baseline."""
    accepted: frozenset[str] = frozenset()
    """The cases, files and dimensions whose changes a recording may absorb."""
    default_trial_count: int | None = None
    """The `trials` setting."""
    allows_additional_trials: bool = True

    @property
    def is_recording(self) -> bool:
        return self.mode in ("update", "extend", "fill")

    def is_dimension_accepted(self, dimension: str) -> bool:
        return not self.accepted.isdisjoint([ACCEPT_ALL, dimension])

    def is_case_named(self, case_id: str, name: str = "") -> bool:
        """Return whether `accepted` names the case by id, test name, scenario id or file."""
        return bool(self.accepted) and not self.accepted.isdisjoint(list_case_aliases(case_id, name))

    def is_case_accepted(self, case_id: str, name: str = "") -> bool:
        return ACCEPT_ALL in self.accepted or self.is_case_named(case_id, name)


def list_case_aliases(case_id: str, name: str = "") -> list[str]:
    """Return the names under which `--agenteval-accept` finds a case."""
    aliases = [case_id, case_id.partition("::")[2], name, get_case_file(case_id)]
    return [alias for alias in aliases if alias]


class Suite(FrozenModel):
    """The selected cases and their rules."""

    cases: list[CaseSpec] = Field(default_factory=list)
    """In a shard, this includes the cases of the other shards."""
    rules: dict[str, Rule] = Field(default_factory=dict)
    selection: Selection = Field(default_factory=Selection)
    options: GateOptions = Field(default_factory=GateOptions)
    source_digests: dict[str, str] = Field(default_factory=dict)
    """A hash of each code evaluator's source, by name. Only `--agenteval-against` collects them."""

    @property
    def shard_cases(self) -> list[CaseSpec]:
        """The cases of this shard, or all cases in an unsharded run."""
        if self.selection.shard is None:
            return self.cases
        shard_number, shard_count = self.selection.shard
        return sorted(self.cases, key=lambda case: case.id)[shard_number - 1 :: shard_count]

    def compute_digest(self) -> str:
        """Return a hash of the cases' ids, contents and rules, which all shards of one run share."""
        return compute_digest(sorted((case.id, case.fingerprint, sorted(case.rules)) for case in self.cases))


class TrialRequest(NamedTuple):
    numbers: tuple[int, ...]
    omitted: tuple[str, ...] = ()
    """The evaluators that must not score these trials."""


type TrialRequests = Mapping[str, TrialRequest]
"""By case id."""


class RoundResult(FrozenModel):
    """What an executor returns for one round of trials."""

    case_results: list[CaseResult] = Field(default_factory=list)
    rules: dict[str, Rule] = Field(default_factory=dict)
    """Rules that became known only while the trials ran."""
    requests: dict[str, TrialRequest] = Field(default_factory=dict)
    """What the round was required to run."""
    incomplete_reasons: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
