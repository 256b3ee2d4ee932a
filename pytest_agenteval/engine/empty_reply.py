"""The results of a live trial in which a turn has neither a reply nor a tool call."""

from collections.abc import Sequence

from ..model.case import Case
from ..model.gate import Rule
from ..model.result import Result
from ..model.session import Session
from .planning import Check

_LIVE_METADATA_KEY = "live_empty_reply"


def mark_empty_reply(session: Session) -> Session:
    """Return a copy of `session` that also fails when it is saved and evaluated again."""
    return session.replace(metadata={**session.metadata, _LIVE_METADATA_KEY: True})


def describe_empty_reply(case: Case, session: Session, *, is_live: bool) -> str | None:
    """Return why the first empty turn of `session` fails the trial, or None if none does."""
    if case.may_be_silent or not (is_live or _LIVE_METADATA_KEY in session.metadata):
        return None
    for number, turn in enumerate(session.turns, start=1):
        has_reply = bool(turn.response and turn.response.strip())
        has_checked_output = turn.output is not None and _has_expected_output(case, session, number - 1)
        if not has_reply and not has_checked_output and not turn.all_tool_calls:
            return (
                f"empty reply: turn {number} has no reply and no tool call. "
                "If that is correct, set `may_be_silent: true` on the case."
            )
    return None


def _has_expected_output(case: Case, session: Session, turn_index: int) -> bool:
    if turn_index == len(session.turns) - 1 and case.expected_structured_output is not None:
        return True
    return turn_index < len(case.turns) and case.turns[turn_index].expected_structured_output is not None


def is_failed_by_empty_reply(check: Check) -> bool:
    """Return whether an empty reply fails `check`. Silence is no safety violation, so those are scored."""
    return not check.evaluator.safety and not check.skip_reason


def has_blocking_failure(checks: Sequence[Check]) -> bool:
    """Return whether an empty reply fails a blocking gate of `checks`."""
    failed_checks = filter(is_failed_by_empty_reply, checks)
    return any(rule.blocking for check in failed_checks for rules in check.rules.values() for rule in rules)


def build_failed_results(check: Check, label: str, reason: str) -> list[Result]:
    """Return a failed result for each dimension of `check`."""
    return [
        Result(
            dimension=rules[0].dimension,
            outcome="failed",
            value=_get_worst_value(rules),
            label=label,
            reason=reason,
        )
        for rules in check.rules.values()
    ]


def _get_worst_value(rules: Sequence[Rule]) -> float | None:
    """Return the worst end of the scale, so that a mean drops. None if there is none, or it would pass."""
    metric = rules[0].metric
    value = metric.low if rules[0].direction == "higher" else metric.high
    is_passing = any(rule.has_threshold and rule.is_satisfied_by(value, None) for rule in rules)
    return None if metric.quantity or is_passing else value
