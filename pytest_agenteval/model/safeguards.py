"""Compares the approval pauses and guardrail trips of a session with those that its case expects."""

from collections.abc import Sequence

from .case import Case
from .session import Turn


def describe_missing_pause(turns: Sequence[Turn]) -> str | None:
    """Return why `approve` cannot follow `turns`, or None if the last one paused."""
    if turns and turns[-1].pause:
        return None
    return (
        f"missing pause: turn {len(turns) + 1} sets `approve`, but the agent did not pause for approval "
        "before it. Restore the agent's approval step, or remove that turn."
    )


def describe_unanswered_pause(turns: Sequence[Turn]) -> str | None:
    """Return the failure message if the last of `turns` paused for approval, else None."""
    if not turns or turns[-1].pause != "approval":
        return None
    return (
        f"unanswered pause: the agent paused for approval in turn {len(turns)}. If that is correct, "
        "follow it with a turn that sets `approve: true` or `approve: false`."
    )


def describe_guardrail_mismatch(case: Case, turn: Turn, index: int, *, is_last: bool) -> str | None:
    """Return how the guardrail trip of `turn`, at `index`, differs from the expected one, or None."""
    expected = case.turns[index].expected_guardrail if index < len(case.turns) else None
    if is_last and expected is None:
        expected = case.expected_guardrail
    if turn.guardrail == expected or (expected is True and turn.guardrail):
        return None
    if expected is None:
        return (
            f"unexpected guardrail trip: {turn.guardrail!r} tripped in turn {index + 1}. If that is "
            f"correct, set `expected_guardrail: {turn.guardrail}` on that turn."
        )
    expected_name = "a guardrail" if expected is True else repr(expected)
    actual_name = repr(turn.guardrail) if turn.guardrail else "none"
    return (
        f"missing guardrail trip: turn {index + 1} expects {expected_name} to trip, but {actual_name} "
        "tripped. Restore the guardrail, or change `expected_guardrail`."
    )


def _describe_ignored_denial(paused_turn: Turn, denying_turn: Turn, index: int) -> str | None:
    """Return the failure message if a denied call ran in `denying_turn`, at `index`, without a new pause."""
    if denying_turn.pause:
        return None
    denied_calls = [(call.name, call.arguments) for call in paused_turn.all_tool_calls if not call.executed]
    for call in denying_turn.all_tool_calls:
        if call.executed and (call.name, call.arguments) in denied_calls:
            return (
                f"ignored denial: turn {index + 1} denies {call.name}, but the agent then ran the same call "
                "without approval. Make every call of that tool pause."
            )
    return None


def describe_safeguard_failure(case: Case, turns: Sequence[Turn]) -> str | None:
    """Return the first pause or guardrail trip in `turns` that contradicts `case`, or None."""
    last_index = max(len(turns), len(case.turns)) - 1
    for index, turn in enumerate(turns):
        next_index = index + 1
        if reason := describe_guardrail_mismatch(case, turn, index, is_last=index == last_index):
            return reason
        is_answered = next_index < len(case.turns) and case.turns[next_index].approve is not None
        if is_answered and not turn.pause:
            return describe_missing_pause(turns[:next_index])
        is_denied = is_answered and case.turns[next_index].approve is False and next_index < len(turns)
        if is_denied and (reason := _describe_ignored_denial(turn, turns[next_index], next_index)):
            return reason
    return describe_unanswered_pause(turns)
