"""Convert Google ADK eval sets, in the current or the legacy format, to golden scenarios."""

import re
from pathlib import Path
from typing import Any

from ..model.errors import InputError, find_closest_match, format_suggestion
from ..model.trajectory import build_imported_step

_CASE_KEYS = (
    *("eval_id", "conversation", "conversation_scenario", "session_input", "creation_timestamp"),
    *("rubrics", "final_session_state"),
)
_TURN_KEYS = (
    *("invocation_id", "user_content", "final_response", "intermediate_data", "creation_timestamp"),
    *("rubrics", "app_details"),
)
_STEP_KEYS = ("tool_uses", "tool_responses", "intermediate_responses", "invocation_events")
_LEGACY_KEYS = ("query", "reference", "expected_tool_use", "expected_intermediate_agent_responses")
_NON_TEXT_PART_KEYS = ("inline_data", "file_data", "function_response")


def is_adk_document(document: Any) -> bool:
    """Return whether `document` is an ADK eval set, in the current or the legacy format."""
    if isinstance(document, dict):
        return "eval_cases" in document or "evalCases" in document
    first_item = document[0] if isinstance(document, list) and document else None
    if not isinstance(first_item, dict) or "scenario_id" in first_item:
        return False
    return "query" in first_item or {"name", "data"} <= first_item.keys()


def convert_adk_document(document: Any, path: Path) -> list[dict[str, Any]]:
    """Return one golden scenario for each eval case in the ADK `document`, which was read from `path`."""
    if isinstance(document, dict):
        convert_case = _convert_case
        cases = _normalize_keys(document)["eval_cases"]
    elif "query" in document[0]:
        # A bare list of turns is one case, named after the file.
        convert_case = _convert_legacy_case
        cases = [{"name": path.name.partition(".")[0] or path.name, "data": document}]
    else:
        convert_case = _convert_legacy_case
        cases = document
    if not isinstance(cases, list):
        raise InputError(f"{path}: `eval_cases` must be a list, not {type(cases).__name__}.")
    scenarios = []
    for case_number, case in enumerate(cases, start=1):
        try:
            scenarios.append(convert_case(case))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            reason = f"{error} is missing. Add it." if isinstance(error, KeyError) else error
            raise InputError(f"{path}: ADK eval case {case_number}: {reason}") from None
    return scenarios


def _normalize_keys(mapping: Any, known_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return `mapping` with snake_case keys. Raise `ValueError` for a likely misspelling of `known_keys`."""
    fields = {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in mapping.items()}
    if known_keys:
        for key in fields.keys() - known_keys:
            if find_closest_match(key, known_keys) or "expect" in key:
                raise ValueError(f"unknown key {key!r}. {format_suggestion(key, known_keys)}")
    return fields


def _convert_case(raw_case: Any) -> dict[str, Any]:
    """Return the golden scenario for an eval case in the current format."""
    case = _normalize_keys(raw_case, _CASE_KEYS)
    metadata = {key: case[key] for key in ("session_input", "final_session_state") if case.get(key)}
    scenario = {"scenario_id": case["eval_id"], "assertions": _extract_rubrics(case), "metadata": metadata}
    if case.get("conversation_scenario"):
        simulation = _normalize_keys(case["conversation_scenario"])
        persona = simulation.get("user_persona") or "A user of this agent."
        context = persona if isinstance(persona, str) else persona["description"]
        actor_profile = {"context": context, "goal": simulation["conversation_plan"]}
        return {**scenario, "input": simulation["starting_prompt"], "actor_profile": actor_profile}
    turns = [_normalize_keys(turn, _TURN_KEYS) for turn in case["conversation"]]
    for turn_number, turn in enumerate(turns, start=1):
        scenario["assertions"] += [f"In turn {turn_number}: {rubric}" for rubric in _extract_rubrics(turn)]
    return {**scenario, "turns": [_convert_turn(turn) for turn in turns]}


def _extract_rubrics(case_or_turn: dict[str, Any]) -> list[str]:
    """Return the text of each entry under `rubrics`."""
    rubric_texts = []
    for rubric in case_or_turn.get("rubrics") or []:
        content = _normalize_keys(rubric)["rubric_content"]
        rubric_texts.append(_normalize_keys(content)["text_property"])
    return rubric_texts


def _convert_turn(invocation: dict[str, Any]) -> dict[str, Any]:
    """Return the golden turn for an ADK `invocation`. Raise `ValueError` if its input is not only text."""
    for part in map(_normalize_keys, invocation["user_content"]["parts"]):
        for key in _NON_TEXT_PART_KEYS:
            if part.get(key):
                raise ValueError(
                    f"`user_content` contains `{key}`, but only text can be sent to an agent. Remove it."
                )
    turn: dict[str, Any] = {"input": _extract_text(invocation["user_content"])}
    if invocation.get("final_response"):
        turn["expected_response"] = _extract_text(invocation["final_response"])
    if invocation.get("intermediate_data") is not None:
        turn["expected_trajectory"] = _extract_trajectory(invocation["intermediate_data"])
    return turn


def _extract_trajectory(intermediate_data: Any) -> list[dict[str, Any]]:
    """Return a trajectory step for each tool call under `tool_uses` or `invocation_events`."""
    fields = _normalize_keys(intermediate_data, _STEP_KEYS)
    calls = list(fields.get("tool_uses") or [])
    for event in fields.get("invocation_events") or []:
        content = event.get("content") or {}
        for part in content.get("parts") or []:
            if call := _normalize_keys(part).get("function_call"):
                calls.append(call)
    return [build_imported_step(call["name"], call.get("args") or {}) for call in calls]


def _extract_text(content: dict[str, Any]) -> str:
    """Return the text parts of `content`, joined by newlines. Parts marked as `thought` are omitted."""
    parts = content.get("parts") or []
    return "\n".join(part["text"] for part in parts if part.get("text") and not part.get("thought"))


def _convert_legacy_case(raw_case: Any) -> dict[str, Any]:
    """Return the golden scenario for a legacy eval case, which has a `name` and turns under `data`."""
    turns = []
    for raw_turn in raw_case["data"]:
        fields = _normalize_keys(raw_turn, _LEGACY_KEYS)
        turn = {"input": fields["query"], "expected_response": fields.get("reference")}
        calls = fields.get("expected_tool_use")
        if calls is not None:
            turn["expected_trajectory"] = [
                build_imported_step(call["tool_name"], call.get("tool_input")) for call in calls
            ]
        turns.append(turn)
    metadata = {key: raw_case[key] for key in ("initial_session", "initial_state") if raw_case.get(key)}
    return {"scenario_id": raw_case["name"], "turns": turns, "metadata": metadata}
