"""Convert a CSV table, which has one row for each turn, to golden scenarios."""

import re
import unicodedata
from pathlib import Path
from typing import Any

from ..model.base import truncate_text
from ..model.errors import InputError, format_suggestion
from .case_ids import CaseIdGenerator
from .csv_reader import CsvRow, CsvTable
from .document import JSON_DECODER, is_nested_too_deeply
from .line_numbers import LocatedDict

_TURN_COLUMNS = (
    "input",
    "approve",
    "expected_guardrail",
    "expected_response",
    "expected_trajectory",
    "expected_documents",
    "expected_structured_output",
)
_LIST_COLUMNS = ("assertions", "forbidden_tools", "tags", "sessions")
_INTEGER_COLUMNS = ("trials", "max_turns", "turn")
_MAPPING_COLUMNS = ("metadata", "rules", "stubs", "actor_profile", "stack", "expected_state")
IGNORED_COLUMNS = ("notes", "note", "comment", "comments", "remark", "remarks")
_KNOWN_COLUMNS = (
    *("scenario_id", *_TURN_COLUMNS, *_LIST_COLUMNS, *_INTEGER_COLUMNS, *_MAPPING_COLUMNS),
    *("session", "scenario_description", "may_be_silent", "skip", "xfail"),
)
_NAME_SEPARATOR = re.compile(r"[,;|\n]|->|→")
_INVALID_TOOL_NAME = re.compile(r".*[^\w.:/-].*|(?i:none|n/a|null|-+)")


def convert_csv_table(table: CsvTable, path: Path) -> list[LocatedDict]:
    """Return the golden scenarios in `table`. Raise `InputError` for an unknown column."""
    for name in table.columns:
        if name and name not in (*_KNOWN_COLUMNS, *IGNORED_COLUMNS) and not name.startswith("metadata."):
            suggestion = format_suggestion(name, _KNOWN_COLUMNS)
            raise InputError(
                f"{path}, line {table.header.line}: unknown column {name!r}. {suggestion} "
                f"To keep a column that is not evaluated, name it `metadata.{name}`."
            )
    rows_by_id = group_rows_by_scenario(table, path)
    return [_build_scenario(scenario_id, rows, path) for scenario_id, rows in rows_by_id.items()]


def group_rows_by_scenario(table: CsvTable, path: Path) -> dict[str, list[CsvRow]]:
    """Return the rows of `table` by scenario id, in turn order. A blank id repeats the previous row's id."""
    rows_by_id: dict[str, list[CsvRow]] = {}
    ids_by_normalized_id: dict[str, str] = {}
    id_generator = CaseIdGenerator()
    has_turn_column = "turn" in table.columns
    previous_id = ""
    for row in table:
        if not row.keys() - IGNORED_COLUMNS:
            continue
        scenario_id = _resolve_scenario_id(row, table, previous_id, id_generator)
        if not scenario_id:
            raise InputError(f"{path}, line {row.line}: `scenario_id` is blank. Name the first scenario.")
        # A typo in one row's id would otherwise split a conversation into two scenarios.
        normalized_id = unicodedata.normalize("NFKC", scenario_id).casefold().rstrip(".")
        similar_id = ids_by_normalized_id.setdefault(normalized_id, scenario_id)
        if similar_id != scenario_id:
            raise InputError(
                f"{path}, line {row.line}: the id {scenario_id!r} is almost identical to {similar_id!r} at "
                f"line {rows_by_id[similar_id][0].line}. Make the ids identical or clearly different."
            )
        if scenario_id != previous_id and scenario_id in rows_by_id and not has_turn_column:
            raise InputError(
                f"{path}, line {row.line}: case {scenario_id!r}: duplicate id, already used at line "
                f"{rows_by_id[scenario_id][0].line}. Make a scenario's rows adjacent, or add a `turn` column."
            )
        rows_by_id.setdefault(scenario_id, []).append(row)
        previous_id = scenario_id
    if has_turn_column:
        return {scenario_id: _sort_by_turn_number(rows, path) for scenario_id, rows in rows_by_id.items()}
    return rows_by_id


def _resolve_scenario_id(
    row: CsvRow, table: CsvTable, previous_id: str, id_generator: CaseIdGenerator
) -> str:
    """Return the id in `row`, `previous_id` if `row` continues that scenario, or a generated id."""
    if "scenario_id" in table.columns:
        scenario_id: str = row.get("scenario_id", previous_id)
        return scenario_id
    if previous_id and row.get("turn", "1") != "1":
        return previous_id
    return id_generator.generate_id(row.get("input") or row.get("session", ""))


def _sort_by_turn_number(rows: list[CsvRow], path: Path) -> list[CsvRow]:
    """Return `rows` sorted by `turn`. Raise `InputError` unless the numbers are consecutive from 0 or 1."""
    numbers_by_line = {row.line: parse_cell("turn", row.get("turn", ""), row, path) for row in rows}
    sorted_rows = sorted(rows, key=lambda row: numbers_by_line[row.line])
    first_number = min(1, numbers_by_line[sorted_rows[0].line])
    for expected_number, row in enumerate(sorted_rows, start=first_number):
        actual_number = numbers_by_line[row.line]
        if actual_number != expected_number:
            raise InputError(
                f"{path}, line {row.line}: expected turn {expected_number}, not {actual_number}."
            )
    return sorted_rows


def is_case_level_row(rows: list[CsvRow]) -> bool:
    """Return whether a scenario's `rows` are one row for all turns of a recording or a simulated user."""
    return len(rows) == 1 and ("input" not in rows[0] or "actor_profile" in rows[0])


def _build_scenario(scenario_id: str, rows: list[CsvRow], path: Path) -> LocatedDict:
    """Return the golden scenario that `rows`, one for each turn, define."""
    scenario = LocatedDict(scenario_id=scenario_id)
    scenario.line = rows[0].line
    turns = []
    metadata: dict[str, str] = {}
    for row in rows:
        turn = LocatedDict()
        turn.line = row.line
        for column, cell in row.items():
            if column in _TURN_COLUMNS:
                turn[column] = parse_cell(column, cell, row, path)
            elif column.startswith("metadata."):
                metadata.setdefault(column.removeprefix("metadata."), cell)
            elif column not in ("scenario_id", "turn", *IGNORED_COLUMNS):
                _merge_case_level_cell(scenario, column, row, path)
        turns.append(turn)
    json_metadata = scenario.get("metadata", {})
    if metadata and isinstance(json_metadata, dict):
        scenario["metadata"] = {**json_metadata, **metadata}
    if not scenario.keys() & {"session", "sessions", "actor_profile"}:
        for turn in turns:
            if "input" not in turn and "approve" not in turn:
                raise InputError(f"{path}, line {turn.line}: `input` is blank. Set it or delete the row.")
    scenario.update(turns[0] if is_case_level_row(rows) else {"turns": turns})
    return scenario


def _merge_case_level_cell(scenario: LocatedDict, column: str, row: CsvRow, path: Path) -> None:
    """Merge `row[column]` into `scenario`. Lists are extended; other values must be equal in all rows."""
    value = parse_cell(column, row[column], row, path)
    if column in _LIST_COLUMNS:
        items = scenario.setdefault(column, [])
        items += [item for item in value if item not in items]
    elif scenario.setdefault(column, value) != value:
        raise InputError(
            f"{path}, line {row.line}, column {column}: differs from a previous row of "
            f"{scenario['scenario_id']!r}. It applies to the whole case, so set it in one row only."
        )


def parse_cell(column: str, cell: str, row: CsvRow, path: Path) -> Any:
    """Convert `cell` to the type of `column`. `row` and `path` provide the location for error messages."""
    location = f"{path}, line {row.line}, column {column}"
    if column in _INTEGER_COLUMNS:
        match = re.fullmatch(r"(\d{1,9})([.,]0+)?", cell)
        if not match:
            raise InputError(f"{location}: expected a non-negative integer, not {cell!r}.")
        return int(match[1])
    if column in (*_MAPPING_COLUMNS, "expected_structured_output") and cell[0] in "[{":
        return parse_json_cell(cell, location)
    if column == "expected_documents":
        return parse_json_cell(cell, location) if cell[0] in "[{" else _strip_items(re.split("[,;|\n]", cell))
    if column in (*_LIST_COLUMNS, "expected_trajectory"):
        return _parse_list_cell(column, cell, location)
    return cell


def _parse_list_cell(column: str, cell: str, location: str) -> list[Any]:
    """Return the items in `cell`: JSON, lines or separated names, depending on `column`."""
    if cell[0] in "[{":
        value = parse_json_cell(cell, location)
        return value if isinstance(value, list) else [value]
    if column in ("assertions", "sessions"):
        return _strip_items(cell.split("\n"))
    names = _strip_items(_NAME_SEPARATOR.split(cell))
    if column != "tags":
        for name in names or [cell]:
            if _INVALID_TOOL_NAME.fullmatch(name):
                raise InputError(
                    f"{location}: {truncate_text(name, 40)!r} is not a valid tool name. Use comma-separated "
                    "names, a JSON list, or [] for no tool."
                )
    return names


def _strip_items(items: list[str]) -> list[str]:
    """Return the non-blank `items`, without surrounding whitespace."""
    return list(filter(None, map(str.strip, items)))


def parse_json_cell(cell: str, location: str) -> Any:
    """Decode `cell` as JSON. Raise `InputError`, prefixed with `location`, if it is invalid."""
    try:
        value = JSON_DECODER.decode(cell)
        if is_nested_too_deeply([value]):
            raise RecursionError("it is nested too deeply")
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        excerpt = truncate_text(cell, 60)
        raise InputError(
            f'{location}: not valid JSON ({reason}): {excerpt}. Put text in straight "quotes".'
        ) from None
    return value
