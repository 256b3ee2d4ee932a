"""Convert deepeval's goldens to golden scenarios."""

import json
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from ..model.errors import InputError, format_suggestion
from ..model.trajectory import build_imported_step
from .case_ids import CaseIdGenerator
from .csv_cases import parse_json_cell
from .csv_reader import CsvTable
from .line_numbers import LocatedDict

# Keys that identify a document as deepeval's.
_DISTINCTIVE_KEYS = {
    *("expected_output", "actual_output", "expected_tools", "retrieval_context", "expectations"),
    *("expected_outcome", "user_description", "additional_metadata"),
}
_METADATA_KEYS = ("context", "retrieval_context", "comments", "source_file", "custom_column_key_values")
# The output of a previous run. It is not scored, because the current agent may behave differently.
_OUTPUT_KEYS = ("actual_output", "tools_called", "token_cost", "input_token_count", "output_token_count")
_KNOWN_KEYS = {
    *(*_DISTINCTIVE_KEYS, *_METADATA_KEYS, *_OUTPUT_KEYS),
    *("id", "name", "input", "scenario", "turns", "persona", "multimodal", "images_mapping"),
}
_JSON_COLUMNS = ("expected_tools", "turns", "expectations", "additional_metadata", "custom_column_key_values")


def is_deepeval_document(document: Any) -> bool:
    """Return whether the keys or CSV columns of `document` identify it as a deepeval dataset."""
    if isinstance(document, CsvTable):
        keys = set(document.columns)
    else:
        goldens = _get_goldens(document)
        first_golden = goldens[0] if isinstance(goldens, list) and goldens else None
        if not isinstance(first_golden, dict) or "scenario_id" in first_golden:
            return False
        keys = {to_snake(key) for golden in goldens if isinstance(golden, dict) for key in golden}
        if keys <= {"input", "name", "context"}:
            return "input" in keys
    return bool(keys & _DISTINCTIVE_KEYS) and not keys & {"scenario_id", "expected_response"}


def _get_goldens(document: Any) -> Any:
    """Return the `goldens` entry if `document` is a mapping, and otherwise `document` itself."""
    return document.get("goldens") if isinstance(document, dict) else document


def convert_deepeval_document(document: Any, path: Path) -> list[LocatedDict]:
    """Return one scenario for each golden in the deepeval `document`, which was read from `path`."""
    goldens = _parse_csv_goldens(document, path) if isinstance(document, CsvTable) else _get_goldens(document)
    id_generator = CaseIdGenerator()
    scenarios = []
    for golden_number, golden in enumerate(goldens, start=1):
        line = getattr(golden, "line", None)
        try:
            fields = {to_snake(key): value for key, value in golden.items() if value is not None}
            scenario = LocatedDict(_convert_golden(fields, id_generator))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            location = f"{path}, line {line}" if line else path
            reason = f"{error} is missing. Add it." if isinstance(error, KeyError) else error
            raise InputError(f"{location}: golden {golden_number}: {reason}") from None
        if line:
            scenario.line = line
        scenarios.append(scenario)
    return scenarios


def _parse_csv_goldens(table: CsvTable, path: Path) -> list[LocatedDict]:
    """Return one golden for each row of `table`, with the cells of `_JSON_COLUMNS` decoded."""
    goldens = []
    for row in table:
        golden = LocatedDict(row)
        golden.line = row.line
        for column in golden.keys() & _JSON_COLUMNS:
            golden[column] = parse_json_cell(golden[column], f"{path}, line {row.line}, column {column}")
        goldens.append(golden)
    return goldens


def _convert_golden(golden: dict[str, Any], id_generator: CaseIdGenerator) -> dict[str, Any]:
    """Return the scenario for `golden`. If it has no `name`, `id_generator` provides the id."""
    for key in golden.keys() - _KNOWN_KEYS:
        if key == "expected_labels":
            raise ValueError("no evaluator reads `expected_labels`. Move it into `additional_metadata`.")
        raise ValueError(f"unknown key {key!r}. {format_suggestion(key, _KNOWN_KEYS)}")
    scenario_id = golden.get("name") or id_generator.generate_id(golden.get("scenario") or golden["input"])
    metadata = {key: golden[key] for key in _METADATA_KEYS if golden.get(key)}
    if isinstance(metadata.get("context"), str):  # `save_as` joins the items in CSV and JSON Lines
        metadata["context"] = metadata["context"].split("|")
    scenario = {
        "scenario_id": scenario_id,
        "assertions": _build_assertions(golden),
        "metadata": metadata | golden.get("additional_metadata", {}),
        "expected_response": golden.get("expected_output"),
    }
    if "expected_tools" in golden:
        scenario["expected_trajectory"] = [_convert_tool_call(call) for call in golden["expected_tools"]]
    if "scenario" not in golden:
        return {**scenario, "input": golden["input"]}
    scenario["scenario_description"] = golden["scenario"]
    turns = golden.get("turns", [])
    if isinstance(turns, str):  # `save_as` writes the turns as JSON text
        turns = json.loads(turns)
    user_inputs = [turn["content"] for turn in turns if turn["role"] == "user"]
    if user_inputs:
        return {**scenario, "turns": user_inputs}
    persona = golden.get("persona", {}).get("characteristics") or golden.get("user_description")
    actor_profile = {"context": persona or "A user of this agent.", "goal": golden["scenario"]}
    return {**scenario, "actor_profile": actor_profile}


def _build_assertions(golden: dict[str, Any]) -> list[Any]:
    """Return assertions for `expected_outcome` and for the `must` and `must_not` lists of `expectations`."""
    rules = {to_snake(key): value or [] for key, value in golden.get("expectations", {}).items()}
    assertions = [golden["expected_outcome"]] if golden.get("expected_outcome") else []
    assertions += [f"This must hold: {rule}" for rule in rules.get("must", [])]
    assertions += [f"This must not happen: {rule}" for rule in rules.get("must_not", [])]
    return assertions


def _convert_tool_call(call: Any) -> Any:
    """Return the trajectory step for an entry of `expected_tools`, which is a name or a mapping."""
    if isinstance(call, str):
        return call
    return build_imported_step(call["name"], call.get("input_parameters", call.get("inputParameters")))
