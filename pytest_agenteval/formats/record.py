"""Write recorded cases and expectations to golden files. Existing values are never changed."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..model.case import Case
from ..model.errors import InputError
from ..model.session import Session
from ..runtime.files import write_atomically
from .adk import is_adk_document
from .cases import read_cases
from .csv_cases import group_rows_by_scenario, is_case_level_row
from .csv_editor import append_lines, update_csv_text
from .csv_reader import CsvTable
from .deepeval import is_deepeval_document
from .document import CSV_SUFFIXES, JSON_LINES_SUFFIXES, YAML_SUFFIXES, parse_document, read_text
from .drafts import DraftBuilder, build_draft_case
from .golden import FORMAT_VERSION, read_golden
from .loading import validate_unique_ids
from .source_editor import SourceEditor, SourceNode
from .yaml_writer import dump_yaml

__all__ = [
    "append_turn",
    "build_draft_case",
    "fill_expectations",
    "load_writable_cases",
    "validate_appendable",
    "write_drafts",
]

_HEADER_COMMENT = "# Recorded from the agent. Review each expectation before you rely on it.\n"


@dataclass(slots=True)
class _CaseAdditions:
    """The expectations to add to one case."""

    case_fields: dict[str, Any] = field(default_factory=dict)
    turn_fields: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The new fields by turn index."""

    def apply_to(self, case: Case) -> Case:
        """Return a validated copy of `case` with these additions."""
        turns = [{**dict(turn), **self.turn_fields.get(index, {})} for index, turn in enumerate(case.turns)]
        return Case.parse({**dict(case), **self.case_fields, "turns": turns}, case.location)

    def format_field_names(self) -> str:
        """Return the names of the added fields, such as "expected_response of turn 1"."""
        turn_labels = [
            f"{name} of turn {index + 1}" for index, fields in self.turn_fields.items() for name in fields
        ]
        return ", ".join([*turn_labels, *self.case_fields])


class _EditableFile:
    """The text, parsed document and cases of an existing golden file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        raw_text = read_text(path)
        self.byte_order_mark = "\ufeff" if raw_text.startswith("\ufeff") else ""
        self.text = raw_text.removeprefix("\ufeff")
        self.document = parse_document(self.text, path)
        if is_adk_document(self.document) or is_deepeval_document(self.document):
            raise InputError(f"{path}: ADK and deepeval files are read-only. Use a golden file.")
        self.cases = read_cases(self.document, path)
        validate_unique_ids(self.cases)

    def create_editor(self) -> tuple[SourceEditor, SourceNode | None, list[SourceNode]]:
        """Return an editor, the node of the scenario list (None if there is none) and the scenario nodes."""
        editor = SourceEditor(self.text, is_yaml=self.path.suffix.lower() in YAML_SUFFIXES)
        root_nodes = editor.parse_root_nodes()
        list_node = (root_nodes[0].entries or {}).get("scenarios", root_nodes[0])
        if list_node.items is None:
            return editor, None, root_nodes
        return editor, list_node, list_node.items

    def replace_text(self, text: str, expected_cases: list[Case]) -> None:
        """Overwrite the file with `text`. Raise `InputError` unless `text` parses to `expected_cases`."""
        _validate_edit(self.path, text, expected_cases)
        write_atomically(self.path, self.byte_order_mark + text)


def _validate_edit(path: Path, text: str, expected_cases: list[Case]) -> None:
    """Raise `InputError` unless `text`, the new content of `path`, parses to `expected_cases`."""

    def serialize_cases(cases: list[Case]) -> list[str]:
        return [repr(case.model_dump()) for case in cases]  # compared as text, because NaN != NaN

    try:
        parsed_cases = read_cases(parse_document(text, path), path)
        is_equivalent = serialize_cases(parsed_cases) == serialize_cases(expected_cases)
    except InputError:
        is_equivalent = False
    if not is_equivalent:
        raise InputError(
            f"{path}: was not modified, because the edited file would not parse to the expected cases. "
            "If cases share values through YAML anchors, replace the aliases with the values."
        )


def fill_expectations(
    path: Path, sessions: Mapping[str, Session], requested_fields: Mapping[str, Collection[str]]
) -> list[str]:
    """Add missing `expected_response` and `expected_trajectory` values from `sessions` to the file `path`.

    `sessions` and `requested_fields`, which names the fields to add, are keyed by scenario id. Return one
    summary line for each modified case.
    """
    file = _EditableFile(path)
    if isinstance(file.document, CsvTable):
        editable_turn_flags = [bool(case.turns) for case in file.cases]
        additions = _collect_additions(file, sessions, requested_fields, editable_turn_flags)
        text = _fill_csv(file, additions)
    else:
        editor, _, scenario_nodes = file.create_editor()
        editable_turn_flags = [_has_editable_turns(node) for node in scenario_nodes]
        additions = _collect_additions(file, sessions, requested_fields, editable_turn_flags)
        for case, node in zip(file.cases, scenario_nodes, strict=True):
            if case.scenario_id in additions:
                _fill_scenario_node(editor, node, case, additions[case.scenario_id])
        text = editor.apply_edits()
    if additions:
        expected_cases = [
            additions.get(case.scenario_id, _CaseAdditions()).apply_to(case) for case in file.cases
        ]
        file.replace_text(text, expected_cases)
    return [f"{scenario_id}: {added.format_field_names()}" for scenario_id, added in additions.items()]


def _has_editable_turns(scenario_node: SourceNode) -> bool:
    """Return whether the scenario has `turns`, and neither the list nor a turn is an anchor or alias."""
    turns_node = (scenario_node.entries or {}).get("turns")
    if turns_node is None or not turns_node.items:
        return False
    return not any(node.is_shared for node in (turns_node, *turns_node.items))


def _collect_additions(
    file: _EditableFile,
    sessions: Mapping[str, Session],
    requested_fields: Mapping[str, Collection[str]],
    editable_turn_flags: list[bool],
) -> dict[str, _CaseAdditions]:
    """Return the `requested_fields` that the cases of `file` lack, drafted from `sessions`, by scenario id.

    `editable_turn_flags` specifies for each case whether fields can be added to its turns.
    """
    builder = DraftBuilder()
    is_csv = isinstance(file.document, CsvTable)
    additions_by_id = {}
    for case, has_editable_turns in zip(file.cases, editable_turn_flags, strict=True):
        session = sessions.get(case.scenario_id)
        if session is None:
            continue
        field_names = requested_fields.get(case.scenario_id) or ()
        editable_turn_count = min(len(case.turns), len(session.turns)) if has_editable_turns else 0
        additions = _CaseAdditions()
        if "expected_response" in field_names:
            if has_editable_turns:
                _add_turn_responses(additions, case, session, builder, editable_turn_count)
            else:
                _add_final_response(additions, case, session, builder)
        if (
            "expected_trajectory" in field_names
            and session.tools_observed
            and case.expected_trajectory is None
        ):
            # A CSV row is one turn, so CSV cannot store a case-level trajectory together with turns.
            if (is_csv and has_editable_turns) or "expected_trajectory" in case.references:
                _add_turn_trajectories(additions, case, session, builder, editable_turn_count)
            else:
                trajectory = builder.build_expected_trajectory(session.tool_calls)
                additions.case_fields["expected_trajectory"] = trajectory
        if additions.case_fields or additions.turn_fields:
            additions_by_id[case.scenario_id] = additions
    return additions_by_id


def _add_turn_responses(
    additions: _CaseAdditions, case: Case, session: Session, builder: DraftBuilder, turn_count: int
) -> None:
    """Add to `additions` an `expected_response` for each of the first `turn_count` turns that lacks one."""
    existing_responses = case.get_expected_responses(session)
    for index in range(turn_count):
        if index in existing_responses:
            continue
        if response := builder.build_expected_response(session.turns[index]):
            additions.turn_fields[index] = {"expected_response": response}


def _add_final_response(
    additions: _CaseAdditions, case: Case, session: Session, builder: DraftBuilder
) -> None:
    """Add the last response of `session` to `additions` at case level, unless `case` already expects one."""
    if not session.turns or len(session.turns) - 1 in case.get_expected_responses(session):
        return
    if response := builder.build_expected_response(session.turns[-1]):
        additions.case_fields["expected_response"] = response


def _add_turn_trajectories(
    additions: _CaseAdditions, case: Case, session: Session, builder: DraftBuilder, turn_count: int
) -> None:
    """Add to `additions` an `expected_trajectory` for each of the first `turn_count` turns that lacks one."""
    for index in range(turn_count):
        if case.turns[index].expected_trajectory is None:
            trajectory = builder.build_expected_trajectory(session.turns[index].tool_calls)
            additions.turn_fields.setdefault(index, {})["expected_trajectory"] = trajectory


def _fill_scenario_node(
    editor: SourceEditor, scenario_node: SourceNode, case: Case, additions: _CaseAdditions
) -> None:
    """Add to `editor` the edits that insert `additions` into `scenario_node`, the source of `case`."""
    if scenario_node.entries is None:
        return  # the node is an alias, so `_validate_edit` rejects the result
    for index, fields in additions.turn_fields.items():
        turns_node = scenario_node.entries["turns"]
        turn_node = turns_node.children[index]
        if turn_node.entries is None:
            editor.expand_scalar_turn(turn_node, turns_node, case.turns[index].input, fields)
        else:
            editor.set_fields(turn_node, fields)
    editor.set_fields(scenario_node, additions.case_fields)


def _fill_csv(file: _EditableFile, additions_by_id: dict[str, _CaseAdditions]) -> str:
    """Return the text of the CSV `file` with `additions_by_id` written to the rows of their scenarios."""
    rows_by_id = group_rows_by_scenario(file.document, file.path)
    updates_by_line: dict[int, dict[str, Any]] = {}
    for scenario_id, additions in additions_by_id.items():
        rows = rows_by_id[scenario_id]
        fields_by_index = {0: additions.case_fields} if is_case_level_row(rows) else additions.turn_fields
        for index, fields in fields_by_index.items():
            updates_by_line[rows[index].line] = fields
    return update_csv_text(file.text, file.document, updates_by_line, new_rows=[])


def load_writable_cases(path: Path) -> list[Case]:
    """Return the cases in `path`, if it exists. Raise `InputError` if drafts cannot be written to it."""
    if path.suffix.lower() not in (".json", *YAML_SUFFIXES, *JSON_LINES_SUFFIXES, *CSV_SUFFIXES):
        raise InputError(
            f"{path}: unsupported suffix {path.suffix!r}. Use .golden.yaml, .json, .jsonl or .csv."
        )
    return _EditableFile(path).cases if _has_content(path) else []


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def validate_appendable(path: Path) -> None:
    """Raise `InputError` if `write_drafts` would fail for `path`. Nothing is written."""
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot be written in {directory}. Specify another file.")
    sample_turn = {"input": "sample", "expected_response": "sample"}
    _build_appended_text(path, [{"scenario_id": f"sample_{os.urandom(8).hex()}", "turns": [sample_turn]}])


def write_drafts(path: Path, drafts: Sequence[dict[str, Any]]) -> None:
    """Append the scenarios `drafts` to the golden file `path`, or create it in the format of its suffix."""
    write_atomically(path, _build_appended_text(path, drafts))


def _build_appended_text(path: Path, drafts: Sequence[dict[str, Any]]) -> str:
    """Return the validated content of `path` with `drafts` appended."""
    existing_cases = load_writable_cases(path)
    file = _EditableFile(path) if _has_content(path) else None
    default_stack = None
    if file and isinstance(file.document, dict) and "scenarios" in file.document:
        default_stack = file.document.get("stack")
    new_cases = read_golden({"stack": default_stack, "scenarios": list(drafts)}, path)
    expected_cases = [*existing_cases, *new_cases]
    validate_unique_ids(expected_cases)
    text = _append_drafts(file, drafts) if file else _format_new_file(path, drafts)
    _validate_edit(path, text, expected_cases)
    return file.byte_order_mark + text if file else text


def append_turn(path: Path, draft: dict[str, Any]) -> None:
    """Append the last turn of `draft` to its scenario in `path`.

    Raise `InputError` unless that scenario has the inputs of the other turns, and can be extended.
    """
    file = _EditableFile(path)
    scenario_id = draft["scenario_id"]
    *saved_turns, new_turn = draft["turns"]
    saved_inputs = [turn["input"] for turn in saved_turns]
    case = next((case for case in file.cases if case.scenario_id == scenario_id), None)
    if case is None or [turn.input for turn in case.turns] != saved_inputs:
        raise InputError(f"{path}: the scenario {scenario_id!r} was edited or removed.")
    index = file.cases.index(case)
    if isinstance(file.document, CsvTable):
        text = update_csv_text(file.text, file.document, {}, [{"scenario_id": scenario_id, **new_turn}])
    else:
        editor, _, scenario_nodes = file.create_editor()
        if _has_editable_turns(scenario_nodes[index]):
            editor.append_items((scenario_nodes[index].entries or {})["turns"], [new_turn])
        text = editor.apply_edits()
    expected_cases = list(file.cases)
    expected_cases[index] = Case.parse({**dict(case), "turns": [*case.turns, new_turn]}, case.location)
    file.replace_text(text, expected_cases)


def _format_new_file(path: Path, drafts: Sequence[dict[str, Any]]) -> str:
    """Return the text of a golden file that contains `drafts`, in the format of the suffix of `path`."""
    suffix = path.suffix.lower()
    if suffix in CSV_SUFFIXES:
        delimiter = "\t" if suffix == ".tsv" else ","
        header = f"scenario_id{delimiter}input\n"
        return update_csv_text(header, parse_document(header, path), {}, _convert_to_csv_rows(drafts))
    if suffix in YAML_SUFFIXES:
        # Dump each draft under `scenarios:` to indent it, then remove that first line.
        scenarios = "\n".join(dump_yaml({"scenarios": [draft]}).partition("\n")[2] for draft in drafts)
        return f"{_HEADER_COMMENT}format: {FORMAT_VERSION}\nscenarios:\n{scenarios}"
    if suffix == ".json":
        document = {"format": FORMAT_VERSION, "scenarios": drafts}
        return json.dumps(document, ensure_ascii=False, indent=2) + "\n"
    return _append_json_lines("", drafts)


def _append_drafts(file: _EditableFile, drafts: Sequence[dict[str, Any]]) -> str:
    """Return the text of `file` with `drafts` appended to its scenarios."""
    if isinstance(file.document, CsvTable):
        return update_csv_text(file.text, file.document, {}, _convert_to_csv_rows(drafts))
    editor, list_node, _ = file.create_editor()
    if list_node is not None:
        editor.append_items(list_node, list(drafts))
        return editor.apply_edits()
    if file.path.suffix.lower() not in JSON_LINES_SUFFIXES:
        raise InputError(f"{file.path}: has no `scenarios` list to append to. Specify another file.")
    return _append_json_lines(file.text, drafts)


def _append_json_lines(text: str, drafts: Sequence[dict[str, Any]]) -> str:
    return append_lines(text, [json.dumps(draft, ensure_ascii=False) for draft in drafts])


def _convert_to_csv_rows(drafts: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one row for each turn of `drafts`. A scenario's first row also has its case-level fields."""
    rows = []
    for draft in drafts:
        case_fields = {key: value for key, value in draft.items() if key != "turns"}
        first_turn, *other_turns = draft["turns"]
        rows.append({**case_fields, **first_turn})
        rows += [{"scenario_id": draft["scenario_id"], **turn} for turn in other_turns]
    return rows
