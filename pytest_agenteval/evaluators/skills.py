"""Detect the tool calls that load a skill. No framework marks them, so each needs its own heuristic."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..model.base import to_text
from ..model.session import Session, ToolCall

# The loader tools of Strands, the Claude Agent SDK and Google's ADK, with the argument that names the skill.
_NAME_ARGUMENT_BY_LOADER = frozendict(skills="skill_name", Skill="skill", load_skill="skill_name")
# Strands and the ADK report a failed load as a normal result, not as an error.
_LOAD_FAILURE_PATTERN = re.compile(r"Skill '[^\n]*' not found|Error: |Unknown skill: |<tool_use_error>")
_LAUNCH_LINE_PATTERN = re.compile(r"\ALaunching skill: [^\n]*")
_CLAUDE_INSTRUCTIONS_PREFIX = "Base directory for this skill:"
_SKILL_PATH_PATTERN = re.compile(r"(?:\A|[/\\])SKILL\.md(?![\w.])")
_LINE_NUMBER_PATTERN = re.compile(r"^ *\d+(?:\t|→|  |$)", re.MULTILINE)
_FRONT_MATTER_PATTERN = re.compile(r"^---[ \t\r]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_FRONT_MATTER_FIELD_PATTERN = re.compile(r"^(name|description):(.*)", re.MULTILINE)
_CATALOG_PATTERN = re.compile(r"<available_skills>(.*?)</available_skills>", re.DOTALL)


class SkillLoad(NamedTuple):
    """A tool call that loaded a skill."""

    turn_index: int
    call_index: int
    name: str
    content: str
    """The skill's instructions. Empty if they were not recorded."""


def find_skill_loads(session: Session) -> list[SkillLoad]:
    """Return the successful skill loads in `session`, in order."""
    skill_loads = []
    for turn_index, turn in enumerate(session.turns):
        for call_index in range(len(turn.tool_calls)):
            if skill_load := parse_skill_load(session, turn_index, call_index):
                skill_loads.append(skill_load)
    return skill_loads


def parse_skill_load(session: Session, turn_index: int, call_index: int) -> SkillLoad | None:
    """Return the skill that the tool call at these indexes loaded, or None if it loaded none."""
    call = session.turns[turn_index].tool_calls[call_index]
    if call.error is not None or not isinstance(call.arguments, Mapping):
        return None
    skill = _parse_loader_call(call) if call.name in _NAME_ARGUMENT_BY_LOADER else _parse_file_read(call)
    if skill is None:
        return None
    name, content = skill
    if not content and turn_index + 1 < len(session.turns):
        # Claude delivers the instructions as the next user message.
        next_input = session.turns[turn_index + 1].input
        if next_input.startswith(_CLAUDE_INSTRUCTIONS_PREFIX):
            content = next_input
    return SkillLoad(turn_index, call_index, name, content)


def find_skill_catalog(session: Session, *, before: SkillLoad) -> str | None:
    """Return the skill list in the system prompt, or from the last ADK `list_skills` call before a load."""
    if match := _CATALOG_PATTERN.search(session.system_prompt or ""):
        return match[1].strip()
    previous_calls = [call for turn in session.turns[: before.turn_index] for call in turn.tool_calls]
    previous_calls += session.turns[before.turn_index].tool_calls[: before.call_index]
    for call in reversed(previous_calls):
        if call.name == "list_skills":
            return _extract_result_text(call.result)
    return None


def _parse_loader_call(call: ToolCall) -> tuple[str, str] | None:
    """Return the skill's name and instructions from a call to a loader tool, or None if the load failed."""
    name = call.arguments.get(_NAME_ARGUMENT_BY_LOADER[call.name])
    result = call.result
    if isinstance(result, str):
        with contextlib.suppress(ValueError, RecursionError):
            result = json.loads(result)
    if not name or (isinstance(result, Mapping) and result.get("error")):
        return None
    text = _extract_result_text(result).strip()
    if _LOAD_FAILURE_PATTERN.match(text):
        return None
    return to_text(name), _LAUNCH_LINE_PATTERN.sub("", text).strip()


def _parse_file_read(call: ToolCall) -> tuple[str, str] | None:
    """Return the skill's name and instructions if `call` read a valid SKILL.md file, otherwise None."""
    string_arguments = (value for value in call.arguments.values() if isinstance(value, str))
    if not any(_SKILL_PATH_PATTERN.search(value) for value in string_arguments):
        return None
    text = _extract_result_text(call.result).lstrip("\ufeff")
    if _LINE_NUMBER_PATTERN.match(text):
        text = _LINE_NUMBER_PATTERN.sub("", text)
    front_matter = _FRONT_MATTER_PATTERN.search(text)
    if front_matter is None:
        return None
    fields = dict(_FRONT_MATTER_FIELD_PATTERN.findall(front_matter[1]))
    if fields.keys() != {"name", "description"}:
        return None
    return fields["name"].strip(" \t\r\"'"), text


def _extract_result_text(result: Any) -> str:
    """Return the text of a tool result, unwrapping providers' content blocks."""
    if isinstance(result, list):
        return "\n".join(_extract_result_text(block) for block in result)
    if isinstance(result, Mapping):
        for key in ("instructions", "text", "content"):
            if key in result:
                return _extract_result_text(result[key])
    return "" if result is None else to_text(result)
