"""A case: the user inputs of one conversation, and the expectations for it."""

import enum
from collections.abc import Mapping
from operator import is_none, not_
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from .base import FrozenModel, compute_digest, to_jsonable
from .call_rules import CallRule
from .documents import ExpectedDocuments
from .expected_values import ExpectedValue
from .operators import is_number
from .session import Session
from .structured import is_record
from .stubs import StubList
from .trajectory import Trajectory
lazy from ..agents.execution import run_case, run_case_async

DEFAULT_MAX_TURNS = 10
REFERENCE_FIELDS = (
    "expected_response",
    "expected_trajectory",
    "assertions",
    "forbidden_tools",
    "rules",
    "expected_documents",
    "expected_structured_output",
    "expected_state",
    "expected_guardrail",
)
_FINGERPRINT_FIELDS = {
    "turns",
    "input",
    "actor_profile",
    "max_turns",
    "may_be_silent",
    "stubs",
    *REFERENCE_FIELDS,
}

Text = Annotated[str, BeforeValidator(lambda value: str(value) if is_number(value) else value)]
TextList = Annotated[
    list[Text],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value or [],
        json_schema_input_type=str | list[str] | None,
    ),
]
Payload = Annotated[Any, Field(json_schema_extra={"type": ["string", "object", "null"]})]


def _parse_reason(value: Any) -> Any:
    """Return the reason of `skip` or `xfail`, or None for a false value, which a CSV cell holds as text."""
    word = str(value).strip().casefold()
    if value is None or word in ("", "false", "no", "0", "-", "n/a", "none", "null"):
        return None
    if word in ("true", "yes", "1"):
        raise ValueError(f'needs a reason, not {value!r}. Write text such as "the refund API is down".')
    return value


Reason = Annotated[
    Text | None, BeforeValidator(_parse_reason, json_schema_input_type=str | Literal[False] | None)
]


def _convert_structured_response(fields: Any) -> Any:
    """Return `fields` with a mapping in `expected_response` moved to `expected_structured_output`."""
    response = fields.get("expected_response") if isinstance(fields, dict) else None
    if not isinstance(response, Mapping) and not is_record(response):
        return fields
    if fields.get("expected_structured_output") is not None:
        raise ValueError("a mapping as `expected_response` means `expected_structured_output`. Keep one.")
    return {**fields, "expected_response": None, "expected_structured_output": response}


class Origin(NamedTuple):
    """The file and line that define a case."""

    path: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)


class Approval(enum.StrEnum):
    """The answer to a pause for approval. Its value is the `input` of the session's turn."""

    APPROVED = "Approved."
    DENIED = "Denied."


def _parse_guardrail(value: Any) -> Any:
    """Return True for "true", which a CSV cell holds as text, and None for a false value."""
    return {"true": True, "false": None}.get(str(value).casefold(), value)


ExpectedGuardrail = Annotated[
    Literal[True] | Annotated[str, Field(min_length=1)] | None,
    BeforeValidator(_parse_guardrail, json_schema_input_type=str | bool | None),
]


class CaseTurn(FrozenModel):
    input: Payload = None
    approve: bool | None = Field(default=None, exclude_if=is_none)
    """In place of `input`, the answer to the pause that ended the previous turn."""
    expected_guardrail: ExpectedGuardrail = Field(default=None, exclude_if=is_none)
    expected_response: Text | None = None
    expected_trajectory: Trajectory | None = None
    expected_documents: ExpectedDocuments | None = Field(default=None, exclude_if=is_none)
    expected_structured_output: ExpectedValue | None = Field(default=None, exclude_if=is_none)

    _convert_response = model_validator(mode="before")(_convert_structured_response)

    @model_validator(mode="after")
    def _validate_approval(self) -> CaseTurn:
        if self.approve is not None and self.input is not None:
            raise ValueError("give `input` or `approve`, not both. Put `approve` in a turn of its own.")
        return self

    @property
    def user_input(self) -> Any:
        """`input`, or the `Approval` that `approve` selects."""
        if self.approve is None:
            return self.input
        return Approval.APPROVED if self.approve else Approval.DENIED

    @property
    def has_expectation(self) -> bool:
        return any(value is not None for name, value in self if name != "input")


class ActorProfile(FrozenModel):
    """Who a simulated user is."""

    context: str
    goal: str
    traits: dict[str, Any] = Field(default_factory=dict)


def _convert_text_to_turn(turn: Any) -> Any:
    return {"input": turn} if isinstance(turn, str) else turn


class Case(FrozenModel):
    scenario_id: Annotated[Text, Field(min_length=1)]
    turns: list[
        Annotated[CaseTurn, BeforeValidator(_convert_text_to_turn, json_schema_input_type=str | CaseTurn)]
    ] = Field(default_factory=list)
    input: Payload = None
    """The only user message or, with `actor_profile`, the first."""
    expected_response: Text | None = None
    """For the reply to the last user message."""
    expected_trajectory: Trajectory | None = None
    expected_documents: ExpectedDocuments | None = Field(default=None, exclude_if=is_none)
    """For the last turn or, if it is empty, for every turn that has none of its own."""
    expected_structured_output: ExpectedValue | None = Field(default=None, exclude_if=is_none)
    """For the last turn."""
    expected_state: ExpectedValue | None = Field(default=None, exclude_if=is_none)
    """For the agent's `state` at the end of the session."""
    expected_guardrail: ExpectedGuardrail = Field(default=None, exclude_if=is_none)
    """The name of the guardrail that must trip in the last turn, or True for any."""
    assertions: TextList = Field(default_factory=list)
    forbidden_tools: TextList = Field(default_factory=list)
    rules: list[CallRule] = Field(default_factory=list, exclude_if=not_)
    may_be_silent: bool = Field(default=False, exclude_if=not_)
    """Whether a live turn may have neither a reply nor a tool call."""
    skip: Reason = Field(default=None, exclude_if=is_none)
    """Why the case is not run."""
    xfail: Reason = Field(default=None, exclude_if=is_none)
    """Why the case is expected to fail."""
    stubs: dict[str, StubList] = Field(default_factory=dict, exclude_if=not_)
    """Maps a tool's name to what it does during this case."""
    tags: TextList = Field(default_factory=list)
    metadata: dict[str, Any] | None = Field(default_factory=dict)
    stack: Any = None
    trials: int | None = Field(default=None, ge=1, strict=True)
    session: Any = None
    """A recording to judge in place of a live run: a path, a list of messages or a Session."""
    sessions: list[Any] | None = Field(default=None, min_length=1)
    actor_profile: ActorProfile | None = None
    max_turns: int = Field(default=DEFAULT_MAX_TURNS, ge=1)
    scenario_description: str = ""
    origin: SkipJsonSchema[Origin | None] = Field(default=None, exclude=True, repr=False)

    _convert_response = model_validator(mode="before")(_convert_structured_response)

    @model_validator(mode="after")
    def _validate_exclusive_fields(self) -> Case:
        if self.skip and self.xfail:
            raise ValueError("give `skip` or `xfail`, not both.")
        if self.session is not None and self.sessions is not None:
            raise ValueError("give `session` or `sessions`, not both.")
        if self.is_recorded and self.trials is not None:
            raise ValueError("a recorded case has one trial for each of its `sessions`. Remove `trials`.")
        if self.input is not None and self.turns:
            raise ValueError("give `input` or `turns`, not both.")
        if self.expected_documents and self.turns and self.turns[-1].expected_documents is not None:
            raise ValueError("`expected_documents` is given for the case and for its last turn. Keep one.")
        if self.turns and self.turns[0].approve is not None:
            raise ValueError(
                "the first turn sets `approve`, but no pause precedes it. Start with an `input`."
            )
        for name in ("expected_response", "expected_structured_output", "expected_guardrail"):
            if self.turns and None not in (getattr(self, name), getattr(self.turns[-1], name)):
                raise ValueError(f"`{name}` is given for the case and for its last turn. Keep one.")
        return self

    @property
    def is_recorded(self) -> bool:
        return self.session is not None or self.sessions is not None

    @property
    def inputs(self) -> list[Any]:
        """The scripted user messages, in order."""
        return [turn.user_input for turn in self.turns] if self.input is None else [self.input]

    @property
    def references(self) -> frozenset[str]:
        """The names of the expectation fields that this case sets."""
        field_names = {name for name in ("assertions", "forbidden_tools", "rules") if getattr(self, name)}
        for name in (
            "expected_response",
            "expected_trajectory",
            "expected_documents",
            "expected_structured_output",
            "expected_guardrail",
        ):
            if any(getattr(owner, name) is not None for owner in (self, *self.turns)):
                field_names.add(name)
        if self.expected_state is not None:
            field_names.add("expected_state")
        return frozenset(field_names)

    @property
    def references_to_check(self) -> frozenset[str]:
        """`references`, except an `expected_documents` that only says that no retrieval is needed."""
        if self.expected_documents or any(turn.expected_documents for turn in self.turns):
            return self.references
        return self.references - {"expected_documents"}

    @property
    def location(self) -> str:
        return f"{self.origin}: case {self.scenario_id!r}" if self.origin else f"case {self.scenario_id!r}"

    def compute_fingerprint(self) -> str:
        """Return a hash of the inputs and expectations. Recorded sessions do not enter it."""
        return compute_digest(self.model_dump(include=_FINGERPRINT_FIELDS, exclude_defaults=True))

    def to_serializable(self) -> Case:
        """Return a copy without recorded sessions, and with Python objects converted to JSON data."""
        fields = self.model_dump(exclude={"session", "sessions", "stack"}, exclude_defaults=True)
        return Case.model_validate({**to_jsonable(fields), "stack": self.stack and to_jsonable(self.stack)})

    def get_expected_responses(self, session: Session) -> dict[int, str]:
        """Return the expected responses, keyed by the index of their turn in `session`."""
        expected = {
            index: turn.expected_response
            for index, turn in enumerate(self.turns)
            if turn.expected_response is not None
        }
        if self.expected_response is not None:
            last_index = max(len(session.turns) - 1, 0)
            expected[last_index] = self.expected_response
        return expected

    def get_expected_documents(self, session: Session) -> dict[int, dict[str, float]]:
        """Return the relevance grades by document id, keyed by the index of their turn in `session`."""
        expected: dict[int, dict[str, float]] = {}
        if self.expected_documents == {}:
            expected = {index: {} for index in range(len(session.turns))}
        for index, turn in enumerate(self.turns):
            if turn.expected_documents is not None:
                expected[index] = turn.expected_documents
        if self.expected_documents:
            expected[len(session.turns) - 1] = self.expected_documents
        return expected

    def run(self, agent: object) -> Session:
        """Send this case's inputs to `agent`, and return the session."""
        return run_case(self, agent)

    async def arun(self, agent: object) -> Session:
        """Like `run`, but an async agent runs on the caller's event loop."""
        return await run_case_async(self, agent)
