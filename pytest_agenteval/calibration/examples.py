"""Loading files of labelled examples."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pluggy import HookRelay
from pydantic import Field, model_validator

from ..evaluators.judge_scoring import find_scale_point
from ..formats.csv_cases import IGNORED_COLUMNS, parse_cell
from ..formats.csv_reader import CsvRow
from ..formats.document import read_document
from ..formats.line_numbers import find_line_number
from ..formats.loading import load_recordings, validate_unique_ids
from ..model.base import FrozenModel
from ..model.case import REFERENCE_FIELDS, Case, Origin, Text, TextList
from ..model.errors import InputError
from ..model.gate import Rule
from ..model.session import Session, ToolCall, Turn

FORMAT_VERSION = 1
_OUTCOME_LABELS = frozendict({"pass": True, "passed": True, "fail": False, "failed": False})
_BOOLEAN_LABELS = frozendict({"true": True, "yes": True, "false": False, "no": False})
# Bounds the allocation for an invalid `turn`, which is checked only after the session is loaded.
_MAX_PADDING_TURNS = 10_000


@dataclass(frozen=True, slots=True)
class Example:
    case: Case
    session: Session
    should_pass: bool
    turn_index: int | None = None
    """The only turn to which the label applies, or None for all turns."""
    tool_call_index: int | None = None


class _ExampleFile(FrozenModel):
    examples: list[Any]
    format: int = FORMAT_VERSION


class _ExampleSpec(FrozenModel):
    """An example as it appears in the file. `turn` and `tool_call` are 1-based."""

    label: Any
    id: Text | None = None
    input: Text | None = None
    response: Text | None = None
    context: TextList | None = None
    """The passages that were available to the agent. Each is presented as a tool result."""
    session: Any = None
    turn: int | None = Field(default=None, ge=1)
    tool_call: int | None = Field(default=None, ge=1)
    expected_response: Any = None
    expected_trajectory: Any = None
    assertions: Any = None
    forbidden_tools: Any = None
    rules: Any = None
    expected_documents: Any = None
    metadata: Any = None

    @model_validator(mode="after")
    def _validate_conversation_fields(self) -> Self:
        if self.session is None and self.response is None:
            raise ValueError("the example has neither `response` nor `session`. Set one of them.")
        if self.session is not None and (self.input, self.response, self.context) != (None, None, None):
            raise ValueError("set either `session`, or `input`, `response` and `context`; not both.")
        if self.tool_call and not self.turn:
            raise ValueError(f"`tool_call` ({self.tool_call}) is numbered within a turn. Set `turn`.")
        return self


def load_examples(path: Path, rule: Rule, root: Path, hook: HookRelay) -> list[Example]:
    """Load the examples in `path`, converting each label to pass or fail according to `rule`."""
    document = read_document(path)
    if not isinstance(document, dict):
        document = {"examples": document}
    file = _ExampleFile.parse(document, str(path))
    if file.format > FORMAT_VERSION:
        raise InputError(
            f"{path}: `format` is {file.format}, but the latest supported format is {FORMAT_VERSION}. "
            "Upgrade pytest-agenteval."
        )
    if not file.examples:
        raise InputError(f"{path}: has no examples. Add some, each with a `response` and a `label`.")
    examples = [
        _parse_example(row, number, Origin(path, find_line_number(row, ())), rule, root, hook)
        for number, row in enumerate(file.examples, start=1)
    ]
    validate_unique_ids(example.case for example in examples)
    for should_pass, label in ((True, "pass"), (False, "fail")):
        if not any(example.should_pass is should_pass for example in examples):
            raise InputError(
                f"{path}: no example should {label}, and kappa requires both labels. "
                f"Add an example with the `label` {label}."
            )
    return examples


def _parse_example(row: Any, number: int, origin: Origin, rule: Rule, root: Path, hook: HookRelay) -> Example:
    """Validate `row`, the file's example with the 1-based position `number`, and load its session."""
    location = str(origin) if origin.line else f"{origin}: example {number}"
    if not isinstance(row, dict):
        raise InputError(
            f"{location}: an example must be a mapping with a `response` and a `label`, not {row!r}."
        )
    if isinstance(row, CsvRow):
        row = _parse_csv_row(row, origin.path)
    fields = {key: value for key, value in row.items() if key not in IGNORED_COLUMNS}
    spec = _ExampleSpec.parse(fields, location)
    case_fields = spec.model_dump(include={*REFERENCE_FIELDS, "session", "metadata"}, exclude_none=True)
    if spec.turn and spec.expected_response is not None:
        padding: list[dict[str, Any]] = [{}] * min(spec.turn - 1, _MAX_PADDING_TURNS)
        case_fields["turns"] = [*padding, {"expected_response": case_fields.pop("expected_response")}]
    case = Case.parse({"scenario_id": spec.id or f"#{number}", "origin": origin, **case_fields}, location)
    session = (
        _build_single_turn_session(spec) if spec.session is None else load_recordings(case, root, hook)[0]
    )
    _validate_turn_and_tool_call(spec, session, location)
    return Example(
        case,
        session,
        should_pass=_parse_label(spec.label, rule, location),
        turn_index=spec.turn - 1 if spec.turn else None,
        tool_call_index=spec.tool_call - 1 if spec.tool_call else None,
    )


def _validate_turn_and_tool_call(spec: _ExampleSpec, session: Session, location: str) -> None:
    """Raise `InputError` if `spec.turn` or `spec.tool_call` is out of range for `session`."""
    if spec.turn is None:
        return
    if spec.turn > len(session.turns):
        raise InputError(
            f"{location}: `turn` is {spec.turn}, but the last turn is {len(session.turns)}. Correct `turn`."
        )
    call_count = len(session.turns[spec.turn - 1].tool_calls)
    if spec.tool_call and spec.tool_call > call_count:
        raise InputError(
            f"{location}: `tool_call` is {spec.tool_call}, but the number of tool calls in turn {spec.turn} "
            f"is {call_count}. Correct `tool_call`."
        )


def _parse_csv_row(row: CsvRow, path: Path) -> dict[str, Any]:
    """Parse the cells of `row` as in a golden CSV file, ignoring `metadata.*` columns."""
    return {
        name: parse_cell(name, cell, row, path)
        for name, cell in row.items()
        if not name.startswith("metadata.")
    }


def _build_single_turn_session(spec: _ExampleSpec) -> Session:
    calls = [ToolCall(name="context", result=passage) for passage in spec.context or ()]
    turn = Turn(input=spec.input or "", response=spec.response, tool_calls=calls)
    return Session(turns=[turn], tools_observed=spec.context is not None)


def _parse_label(label: Any, rule: Rule, location: str) -> bool:
    """Return whether an example should pass. `label` is pass, fail, or a score to check against `rule`."""
    metric = rule.metric
    text = str(label).strip().casefold()
    if point := find_scale_point(metric.scale, text):
        return rule.is_satisfied_by(point.value, point.label)
    if text in _OUTCOME_LABELS:
        return _OUTCOME_LABELS[text]
    # On a dimension such as refusal, "true" could mean either that the agent refused or that it passed.
    if text in _BOOLEAN_LABELS and metric.direction == rule.direction == "higher":
        return _BOOLEAN_LABELS[text]
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if point := find_scale_point(metric.scale, value):
        return rule.is_satisfied_by(point.value, point.label)
    low = -math.inf if metric.low is None else metric.low
    high = math.inf if metric.high is None else metric.high
    if not metric.scale and not rule.labels and low <= value <= high:
        return rule.is_satisfied_by(value, None)
    valid_scores = ", ".join(point.label for point in metric.scale) or f"a number from {low:g} to {high:g}"
    raise InputError(
        f"{location}: the label {label!r} is invalid or ambiguous for {rule.dimension}. "
        f"Set `label` to pass, fail or a score: {valid_scores}."
    )
