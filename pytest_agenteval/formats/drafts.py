"""Draft expectations from a recorded session, for the user to review."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..model.base import to_jsonable
from ..model.case import Approval
from ..model.operators import escape_key
from ..model.session import Session, ToolCall, Turn
from ..model.trajectory import find_retried_calls, get_call_state
from ..privacy.credentials import create_credential_masker, is_secret_entry, is_secret_name

_WILDCARD = frozendict({"$any": True})


def build_draft_case(session: Session, scenario_id: str) -> dict[str, Any]:
    """Return a scenario with the inputs of `session`, and its responses and tool calls as expectations."""
    builder = DraftBuilder()
    draft_turns: list[dict[str, Any]] = []
    for index, turn in enumerate(session.turns):
        if draft_turns and turn.is_unanswered:
            continue  # a recording may end with a user message that has no response
        draft_turn: dict[str, Any] = {"input": builder.sanitize_text(turn.input)}
        if index and session.turns[index - 1].pause and turn.input in Approval:
            draft_turn = {"approve": turn.input == Approval.APPROVED}
        if turn.guardrail:
            draft_turn["expected_guardrail"] = turn.guardrail
        elif response := builder.build_expected_response(turn):
            draft_turn["expected_response"] = response
        if session.tools_observed:
            draft_turn["expected_trajectory"] = builder.build_expected_trajectory(turn.tool_calls)
        draft_turns.append(draft_turn)
    return {"scenario_id": scenario_id, "turns": draft_turns}


class DraftBuilder:
    """Builds expectations without credentials, because golden files are committed to version control."""

    def __init__(self) -> None:
        self._mask_credentials = create_credential_masker()

    def sanitize_text(self, text: str) -> str:
        """Return `text` with credentials masked and lone surrogates replaced."""
        return self._mask_credentials(text).encode(errors="replace").decode()

    def build_expected_response(self, turn: Turn) -> str | None:
        """Return the sanitized response of `turn` with normalized line endings, or None if it is blank."""
        response = self.sanitize_text(turn.response or "").replace("\0", "").strip()
        return "\n".join(response.splitlines()) or None

    def build_expected_trajectory(self, calls: Sequence[ToolCall]) -> list[Any]:
        """Return a step for each of `calls`, except retried failures, which need not happen again."""
        retried_indexes = find_retried_calls(calls)
        return [self._build_step(call) for index, call in enumerate(calls) if index not in retried_indexes]

    def _build_step(self, call: ToolCall) -> Any:
        """Return the step that matches `call`. It has no arguments if they are not a mapping."""
        step: dict[str, Any] = {"name": call.name}
        if isinstance(call.arguments, Mapping):
            step["arguments"] = self._sanitize_argument(to_jsonable(call.arguments))
        match get_call_state(call):
            case "failed":
                step["fails"] = True
            case "not_executed":
                step["executed"] = False
        return step if len(step) > 1 else call.name

    def _sanitize_argument(self, value: Any) -> Any:
        """Return `value` with a wildcard for each credential and non-finite float, and with keys escaped."""
        if isinstance(value, list):
            return [self._sanitize_argument(item) for item in value]
        if isinstance(value, dict):
            return {
                escape_key(key): dict(_WILDCARD)
                if is_secret_name(key) or is_secret_entry(key, item)
                else self._sanitize_argument(item)
                for key, item in value.items()
            }
        if isinstance(value, str):
            is_writable = self.sanitize_text(value) == value
        elif isinstance(value, float):
            is_writable = math.isfinite(value)
        else:
            is_writable = True
        return value if is_writable else dict(_WILDCARD)
