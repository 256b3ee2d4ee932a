"""Parse golden files. AgentCore's dataset format is a subset of this format."""

from pathlib import Path
from typing import Any

from pydantic import Field

from ..model.base import FrozenModel, KeyPath, to_text, truncate_text
from ..model.case import Case, Origin
from ..model.errors import InputError
from .line_numbers import find_line_number

FORMAT_VERSION = 1
IGNORED_KEYS = ("exampleId", "schema_type")
"""AgentCore adds these keys to the scenarios that it exports."""


class GoldenFile(FrozenModel):
    scenarios: list[Any] | None
    stack: Any = None
    format: int = FORMAT_VERSION
    json_schema: str | None = Field(default=None, alias="$schema")


def read_golden(document: Any, path: Path) -> list[Case]:
    """Return the cases in `document`: a mapping with `scenarios`, a list of scenarios or one scenario."""
    if isinstance(document, list):
        # The only line of a JSON Lines file may contain the whole document.
        is_wrapped = len(document) == 1 and isinstance(document[0], dict) and "scenarios" in document[0]
        document = document[0] if is_wrapped else {"scenarios": document}
    elif isinstance(document, dict) and "scenario_id" in document:
        document = {"scenarios": [document]}
    elif not isinstance(document, dict):
        raise InputError(f"{path}: contains no scenarios. Start it with `scenarios:` and a list of cases.")
    # Keys that start with `x-` are reserved for defining YAML anchors.
    fields = {key: value for key, value in document.items() if not key.startswith("x-")}
    golden_file = GoldenFile.parse(fields, str(path))
    if golden_file.format > FORMAT_VERSION:
        raise InputError(f"{path}: is in format {golden_file.format}. Upgrade pytest-agenteval to read it.")
    scenarios = golden_file.scenarios or []
    return [_parse_case(scenario, index, path, golden_file.stack) for index, scenario in enumerate(scenarios)]


def _parse_case(scenario: Any, index: int, path: Path, default_stack: Any) -> Case:
    """Validate the `scenario` at `index` in the file `path`, and return it as a `Case`."""

    def format_location(key_path: KeyPath) -> str:
        scenario_id = scenario.get("scenario_id") if isinstance(scenario, dict) else None
        origin = Origin(path, find_line_number(scenario, key_path))
        return f"{origin}: case {scenario_id or index + 1!r}"

    if not isinstance(scenario, dict):
        excerpt = truncate_text(repr(scenario), 60)
        raise InputError(
            f"{format_location(())}: a scenario must be a mapping with a `scenario_id`, not {excerpt}."
        )
    fields = _normalize_scenario(scenario)
    fields["origin"] = Origin(path, getattr(scenario, "line", None))
    if fields.get("stack") is None:
        fields["stack"] = default_stack
    case = Case.parse(fields, format_location)
    for turn_index, user_input in enumerate(case.inputs):
        if isinstance(user_input, list):
            raise InputError(
                f"{format_location(('turns', turn_index))}: `input` must be text or a mapping, not a list. "
                "Quote text that starts with [, and put multiple messages in `turns`."
            )
    return case


def _normalize_scenario(scenario: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `scenario` with shorthand values expanded and ignored keys removed."""
    fields = dict(_normalize_turn_fields(scenario))
    for key in IGNORED_KEYS:
        fields.pop(key, None)
    if isinstance(fields.get("sessions"), str):
        fields["sessions"] = [fields["sessions"]]
    for key in ("tags", "forbidden_tools"):
        if isinstance(fields.get(key), str):  # a comma-separated list without brackets
            fields[key] = [name.strip() for name in fields[key].split(",") if name.strip()]
    turns = fields.get("turns")
    if isinstance(turns, list):
        fields["turns"] = [_normalize_turn_fields(turn) if isinstance(turn, dict) else turn for turn in turns]
    for key in ("turns", "max_turns", "scenario_description"):
        if key in fields and fields[key] is None:
            del fields[key]
    return fields


def _normalize_turn_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with a blank `expected_response` set to None and a numeric `input` as text."""
    # As in AgentCore, a blank response is not an expectation: every response would contain it.
    expected_response = fields.get("expected_response")
    if isinstance(expected_response, str) and not expected_response.strip():
        fields = {**fields, "expected_response": None}
    expected_documents = fields.get("expected_documents")
    if isinstance(expected_documents, str):  # a comma-separated list without brackets
        fields = {**fields, "expected_documents": [name.strip() for name in expected_documents.split(",")]}
    if isinstance(fields.get("input"), int | float):
        fields = {**fields, "input": to_text(fields["input"])}
    return fields
