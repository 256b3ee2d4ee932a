"""Running one evaluator, so that every required target and dimension gets a result."""

import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..evaluators.base import Evaluator, Score, Target, get_dimension_name
from ..evaluators.internals import get_internals
from ..evaluators.judge_scoring import resolve_score
from ..judges.manager import Judge
from ..model.errors import CannotScore, InputError, NotMeasured, StopRun
from ..model.evidence import ResponseEvidence
from ..model.gate import Rule
from ..model.result import Outcome, Result
from ..runtime.exceptions import describe_exception
from .planning import Check

PACKAGE_DIRECTORY = str(Path(__file__).parent.parent)
_HIDDEN_FRAME_FILES = ("concurrent/futures/_base.py", "contextlib.py")


def score_targets(check: Check, targets: Sequence[Target], judge: Judge) -> list[Result]:
    """Return a result for each of `targets` and each dimension of `check`. An exception becomes results."""
    try:
        score_lists = [list(scores) for scores in get_internals(check.evaluator).score_many(targets, judge)]
        scored_targets = list(zip(targets, score_lists, strict=True))
    except (Exception, SystemExit) as error:
        if isinstance(error, StopRun):
            judge.manager.stop_reason = str(error)
        return [result for target in targets for result in _convert_error(error, check, target)]
    return [result for target, scores in scored_targets for result in _iter_results(check, target, scores)]


def _convert_error(error: BaseException, check: Check, target: Target) -> list[Result]:
    """Return the results for a target whose evaluator raised `error`."""
    if failing_score := get_internals(check.evaluator).convert_error_to_score(error, check.rules):
        return list(_iter_results(check, target, [failing_score]))
    reason = describe_error(error, f"{check.evaluator.name} raised")
    if isinstance(error, NotMeasured):
        if all(rule.optional for rules in check.rules.values() for rule in rules):
            return build_unscored_results(check, "not_applicable", reason, target)
        reason += " To leave such cases out, give this gate `optional = true`."
    return build_unscored_results(check, "error", reason, target)


def build_unscored_results(
    check: Check, outcome: Outcome, reason: str, target: Target | None = None
) -> list[Result]:
    """Return a result without a score for each dimension of `check`."""
    return [
        Result(
            dimension=rules[0].dimension,
            outcome=outcome,
            reason=reason,
            turn=target.turn_index if target else None,
            tool_call=target.call_index if target else None,
        )
        for rules in check.rules.values()
    ]


def _iter_results(check: Check, target: Target, scores: Sequence[Score]) -> Iterator[Result]:
    """Yield a result for each part that `check` gates. A part without a score is an error."""
    scores_by_part = {score.part: score for score in scores}
    rules_by_part = dict(check.rules)
    names_own_parts = (
        get_internals(check.evaluator).allows_undeclared_parts and scores_by_part and "" not in scores_by_part
    )
    if names_own_parts and "" in rules_by_part:
        rules_by_part = {**dict.fromkeys(scores_by_part, rules_by_part.pop("")), **rules_by_part}
    for part, rules in rules_by_part.items():
        dimension = get_dimension_name(check.evaluator, part)
        score = scores_by_part.get(part)
        if score is None:
            returned_parts = ", ".join(filter(None, scores_by_part)) or "nothing by name"
            reason = f"no score came back for {dimension}; it returned {returned_parts}."
            score = Score(reason=reason, error=True)
        result = _build_result(score, rules, dimension, target)
        # Attaching every passing reply would copy the whole conversation into reports that omit it.
        if result.outcome == "failed" and get_internals(check.evaluator).is_slow and result.evidence is None:
            result = result.replace(evidence=_build_response_evidence(check.evaluator, target))
        yield result


def _build_response_evidence(evaluator: Evaluator, target: Target) -> ResponseEvidence | None:
    """Return the judged reply, which for a session is its last, and the references that `evaluator` reads."""
    if target.call_index is not None:
        return None
    turn_index = len(target.session.turns) - 1 if target.turn_index is None else target.turn_index
    read_fields = evaluator.needs | evaluator.reads
    reference = None
    if "expected_response" in read_fields:
        reference = target.case.get_expected_responses(target.session).get(turn_index)
    elif "assertions" in read_fields:
        reference = "\n".join(target.case.assertions) or None
    response = target.session.turns[turn_index].response
    return ResponseEvidence(kind="response", response=response, reference=reference)


def _build_result(score: Score, rules: Sequence[Rule], dimension: str, target: Target) -> Result:
    """Return the result of `score`, which passes only if it satisfies all of `rules`."""
    outcome: Outcome = "error" if score.error else "not_applicable"
    value = label = None
    reason = score.reason
    if score.applicable and not score.error:
        needs_number = not all(rule.labels for rule in rules)
        try:
            value, label = resolve_score(score, rules[0].metric, needs_number=needs_number)
            outcome = "passed" if all(rule.is_satisfied_by(value, label) for rule in rules) else "failed"
        except CannotScore as error:
            outcome = "error"
            reason = str(error)
    return Result(
        dimension=dimension,
        outcome=outcome,
        value=value,
        label=label,
        reason=reason,
        turn=target.turn_index,
        tool_call=target.call_index,
        evidence=score.evidence,
    )


def describe_error(error: BaseException, subject: str) -> str:
    """Return the message of one of our errors or else `subject`, the error, and its user-code frames."""
    if isinstance(error, CannotScore | InputError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    user_frames = [
        frame
        for frame in report.stack
        if not frame.filename.startswith(PACKAGE_DIRECTORY)
        and not frame.filename.endswith(_HIDDEN_FRAME_FILES)
    ]
    report.stack[:] = user_frames or report.stack[-1:]
    return f"{subject} {describe_exception(error)}\n{''.join(report.format()).rstrip()}"
