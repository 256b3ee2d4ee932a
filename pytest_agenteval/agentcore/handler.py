"""The Lambda handler that runs an `@evaluator` function as a code-based AgentCore evaluator."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, cast

from ..engine.alignment import check_alignment
from ..evaluators.assertions import convert_assertion_to_score
from ..evaluators.base import Evaluator, Score, Target
from ..evaluators.internals import get_internals
from ..evaluators.judge_scoring import resolve_score
from ..judges.manager import Judge
from ..model.base import truncate_text
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.gate import Gate, Rule
from ..model.session import Session
from .telemetry import parse_complete_session
from .transcript import ASSERTION_PREFIX, CASE_ATTRIBUTE, SESSION_ATTRIBUTE, Document

# AWS may truncate the spans to fit Lambda's 6 MB payload limit, and does not report that it did.
_MAX_SPANS_BYTES = 5_500_000
_MAX_MESSAGE_CHARACTERS = 2048


def handle_event(evaluator: Evaluator, event: Document) -> Document:
    """Return the Lambda response to AgentCore's `event`. Any exception gives an error response."""
    try:
        score = _score_event(evaluator, event)
        return _build_response(score, evaluator)
    except Exception as error:
        code = "CannotScore" if isinstance(error, CannotScore | InputError) else type(error).__name__
        return {"errorCode": code, "errorMessage": truncate_text(str(error) or code, _MAX_MESSAGE_CHARACTERS)}


def _score_event(evaluator: Evaluator, event: Document) -> Score:
    """Return `evaluator`'s score for the single target that `event` specifies."""
    if event["evaluationLevel"] != evaluator.level:
        raise CannotScore(
            f"{evaluator.name} has level {evaluator.level}, but is deployed with level "
            f"{event['evaluationLevel']}. Run `agenteval aws deploy`."
        )
    spans = event["evaluationInput"]["sessionSpans"]
    if len(json.dumps(spans)) > _MAX_SPANS_BYTES:
        raise CannotScore("the session is at Lambda's payload size limit, so AWS may have truncated it.")
    if session_fields := _read_embedded_value(spans, SESSION_ATTRIBUTE):
        session = Session.parse(session_fields, "the event")
    else:
        session = parse_complete_session(spans)
    references = event.get("evaluationReferenceInputs") or []
    case = _build_case(session, references, _read_embedded_value(spans, CASE_ATTRIBUTE))
    check_alignment(case, session)
    if missing_references := evaluator.needs - case.references:
        raise CannotScore(f"{evaluator.name} needs `{min(missing_references)}`, and none was sent.")
    targets = [
        target
        for target in get_internals(evaluator).select_targets(session, case)
        if _is_event_target(target, event)
    ]
    if len(targets) != 1:
        raise CannotScore(
            f"the event specifies {len(targets)} targets that {evaluator.name} can score; expected 1."
        )
    return _score_target(evaluator, targets[0])


def _read_embedded_value(spans: Sequence[Document], attribute: str) -> Document:
    """Return the object that `Transcript` stored in `attribute`. It is empty for an agent's own spans."""
    for span in spans:
        if text := (span.get("attributes") or {}).get(attribute):
            return dict(json.loads(text))
    return {}


def _score_target(evaluator: Evaluator, target: Target) -> Score:
    """Return the only score of `target`. A failed `assert` gives the worst score of a bounded scale."""
    try:
        scores = list(evaluator.score(target, cast(Judge, None)))  # A code evaluator uses no judge.
    except AssertionError as error:
        # The project's gates are unknown on Lambda, so use one that requires the best score.
        metric = evaluator.parts[""]
        bounds: Document = {"min": metric.high} if metric.direction == "higher" else {"max": metric.low}
        rule = Rule(id="", stack="", dimension="", metric=metric, direction=metric.direction, **bounds)
        score = convert_assertion_to_score(error, [rule], "")
        if score is None:
            raise
        return dataclasses.replace(score, reason=ASSERTION_PREFIX + score.reason)
    if len(scores) != 1 or scores[0].part:
        raise CannotScore(f"{evaluator.name} returned dimensions, but a Lambda evaluator returns one score.")
    return scores[0]


def _is_event_target(target: Target, event: Document) -> bool:
    """Return whether the `evaluationTarget` of `event` includes `target`. A session target always matches."""
    target_ids = event.get("evaluationTarget") or {}
    if target.call_index is not None:
        return target.tool_call.id in target_ids.get("spanIds", ())
    return target.turn_index is None or target.turn.trace_id in target_ids.get("traceIds", ())


def _build_case(session: Session, references: Sequence[Document], case_fields: Document) -> Case:
    """Return a case with `case_fields`, the inputs of `session` and the expectations in `references`."""
    fields: dict[str, Any] = {"scenario_id": session.id or "session", **case_fields, "assertions": []}
    expected_responses_by_trace = {}
    for reference in references:
        fields["assertions"] += [assertion["text"] for assertion in reference.get("assertions") or ()]
        if trajectory := reference.get("expectedTrajectory"):
            fields["expected_trajectory"] = trajectory.get("toolNames", [])
        if response := reference.get("expectedResponse"):
            trace_id = reference["context"]["spanContext"].get("traceId")
            expected_responses_by_trace[trace_id] = response["text"]
    fields["turns"] = [
        {"input": turn.input, "expected_response": expected_responses_by_trace.get(turn.trace_id)}
        for turn in session.turns
    ]
    return Case.parse(fields, "the event")


def _build_response(score: Score, evaluator: Evaluator) -> Document:
    """Return `score` as a Lambda response. Raise `CannotScore` if it is an error or is off the scale."""
    if score.error:
        raise CannotScore(score.reason)
    # Under a `max` gate, a function that declares no scale is unbounded.
    metric = get_internals(evaluator).get_metric("", Gate(max=0))
    assert metric
    value, label = resolve_score(score, metric, needs_number=False)
    response = {
        "label": label or f"{value:g}",
        "value": value,
        "explanation": truncate_text(score.reason, _MAX_MESSAGE_CHARACTERS),
    }
    return {key: field for key, field in response.items() if field not in (None, "")}
