"""The data behind a score, for reports to format."""

from typing import Annotated, Any, Literal

from pydantic import Field

from .base import FrozenModel

type AlignmentStatus = Literal[
    "matched", "missing", "differs", "out_of_order", "unexpected", "allowed", "retried"
]
"""The last three are for a call without a step: a violation, a permitted extra or a retried failure."""
type CallState = Literal["succeeded", "failed", "not_executed"]


class AlignedStep(FrozenModel):
    """An expected step, a tool call, or a step with the call that it was compared with."""

    status: AlignmentStatus
    tool: str
    step_index: int | None = None
    """An index into the compared steps, with `any_order` groups expanded."""
    call_index: int | None = None
    """An index into the compared calls."""
    expected_state: CallState | None = None
    actual_state: CallState | None = None
    expected_arguments: dict[str, Any] = Field(default_factory=dict)
    """The expected value of each argument that differs, by path. An unexpected argument has no entry."""
    actual_arguments: dict[str, Any] = Field(default_factory=dict)
    """The actual value of each argument that differs, by path. A missing argument has no entry."""


class Alignment(FrozenModel):
    """The comparison of one `expected_trajectory` with the calls."""

    turn: int | None = None
    """An index into `session.turns`, or None for the whole session."""
    steps: list[AlignedStep]


class TrajectoryEvidence(FrozenModel):
    """The comparisons of a trajectory matcher that failed."""

    kind: Literal["trajectory"]
    alignments: list[Alignment]


class ResponseEvidence(FrozenModel):
    """The reply that a judge scored, and the reference that it was given."""

    kind: Literal["response"]
    response: str | None
    reference: str | None = None


class ValueEvidence(FrozenModel):
    """The values of an output or a state that differ, by path. A missing key has no entry on that side."""

    kind: Literal["value"]
    expected: dict[str, Any]
    actual: dict[str, Any]


class RuleViolation(FrozenModel):
    """One call that does not satisfy one constraint of a rule."""

    constraint: str
    """The rule's key, such as "after"."""
    turn: int
    call_index: int
    """An index into the turn's `all_tool_calls`."""
    call: str
    expected: str
    actual: str


class RuleEvidence(FrozenModel):
    kind: Literal["rules"]
    violations: list[RuleViolation]
    violation_count: int
    """The total, of which `violations` may list only the first."""


Evidence = Annotated[
    RuleEvidence | TrajectoryEvidence | ResponseEvidence | ValueEvidence, Field(discriminator="kind")
]
