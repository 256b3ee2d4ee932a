"""The JSON Schema of golden files, for editors. `python -m pytest_agenteval.formats.schema` prints it."""

import json
from typing import Any

from ..model.case import Case
from .golden import FORMAT_VERSION, IGNORED_KEYS

_FIELD_DESCRIPTIONS = frozendict(
    {
        "scenario_id": "The test's name. Unique in the file.",
        "turns": "What the user says, in order, each with its own expectations.",
        "input": "What the user says.",
        "expected_response": "The reference reply. On a case, it is for the last turn.",
        "expected_trajectory": "The tool calls expected, in order. [] means that none may be made.",
        "expected_documents": "The ids to retrieve, or each id's grade. [] means that none is needed.",
        "expected_structured_output": "Values of the structured output. On a case, it is for the last turn.",
        "expected_state": "Values of the agent's final state, or the text of files by relative path.",
        "approve": "In place of `input`, the answer to the agent's pause for approval.",
        "expected_guardrail": "The guardrail that must trip, or true for any. On a case, in the last turn.",
        "skip": "Why the case is skipped.",
        "xfail": "Why the case is expected to fail.",
        "assertions": "Statements that must hold of the session, for a judge.",
        "forbidden_tools": "Tools that must not be called.",
        "may_be_silent": "Allows a live turn with no reply and no tool call.",
        "stubs": "Maps a tool's name to a stub, or to a list of stubs of which the first match applies.",
        "returns": "The tool returns this value, and does not run.",
        "raises": "The tool raises this exception, and does not run: a class name, or 'Name: message'.",
        "appends": "The tool runs, and this text follows its result.",
        "real": "The tool runs as usual.",
        "when": "The stub applies to calls with at least these arguments.",
        "times": "The stub applies to this many calls. Later ones go to the next stub, or to the real tool.",
        "tags": "For -k, and for gates that cover a slice.",
        "metadata": "Anything. Code-based evaluators and agent factories can read it.",
        "stack": "A stack's name, or a mapping of dimensions to gates.",
        "trials": "How many times to run the agent.",
        "session": "A recording to judge in place of a live run: a path, several paths, or messages.",
        "sessions": "Recordings, one a trial.",
        "actor_profile": "Makes a model play the user.",
        "max_turns": "The most that a simulated user may take.",
        "name": "The tool's name.",
        "arguments": "Exactly these arguments.",
        "arguments_include": "At least these arguments.",
        "fails": "The call is expected to fail.",
        "executed": "False if the call is expected to be requested but not to run.",
        "result_includes": "At least these keys in the call's result.",
        "any_of": "Alternatives, of which one must occur. Each is a step or a list of steps.",
        "optional": "The step may be left out.",
        "rules": "Constraints on every call of a tool.",
        "call": "The tool that the rule is for.",
        "after": "A call that must have succeeded before this one is requested.",
        "not_after": "A call that must not come before this one.",
        "at_most": "The maximum number of calls in the session.",
        "same": "Arguments that must be equal in the calls that the rule relates.",
        "any_order": "Calls that may come in any order.",
    }
)


def build_golden_schema() -> dict[str, Any]:
    """Return the JSON Schema of golden files: the schema of `Case`, plus the accepted shorthand forms."""
    case_schema = Case.model_json_schema()
    definitions = {"Case": case_schema, **case_schema.pop("$defs")}
    for definition in definitions.values():
        for name, field in definition.get("properties", {}).items():
            field.pop("title", None)
            if name in _FIELD_DESCRIPTIONS:
                field["description"] = _FIELD_DESCRIPTIONS[name]
            # An editor parses `scenario_id: 7` as a number, whereas `yaml_reader` parses it as a string.
            if name in ("scenario_id", "input", "expected_response"):
                _add_allowed_types(field, "number", "boolean")
            if name == "expected_response":
                _add_allowed_types(field, "object")
    fields = case_schema["properties"]
    fields.update({key: {"description": "Added by AgentCore, and ignored."} for key in IGNORED_KEYS})
    _add_allowed_types(fields["sessions"], "string")
    for name in ("turns", "max_turns", "scenario_description"):
        _add_allowed_types(fields[name], "null")
    scenarios = {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/Case"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A pytest-agenteval golden file",
        "if": {"type": "array"},
        "then": scenarios,
        "else": {
            "if": {"required": ["scenario_id"]},
            "then": {"$ref": "#/$defs/Case"},
            "else": {
                "required": ["scenarios"],
                "properties": {
                    "$schema": {"type": "string"},
                    "format": {"type": "integer", "maximum": FORMAT_VERSION},
                    "stack": {"description": _FIELD_DESCRIPTIONS["stack"]},
                    "scenarios": scenarios,
                },
                "patternProperties": {"^x-": {}},
                "additionalProperties": False,
            },
        },
        "type": ["object", "array"],
        "$defs": definitions,
    }


def _add_allowed_types(field: dict[str, Any], *types: str) -> None:
    """Extend the schema `field` in place, so that it also accepts the JSON `types`."""
    if "anyOf" in field:
        field["anyOf"] += [{"type": name} for name in types]
    else:
        existing_types = [field["type"]] if isinstance(field["type"], str) else field["type"]
        field["type"] = [*existing_types, *types]


if __name__ == "__main__":
    print(json.dumps(build_golden_schema(), indent=2))
