"""Add cells, columns and rows to CSV source text. Unaffected rows keep their formatting."""

import csv
import io
from typing import Any

from ..model.base import to_text
from .csv_reader import CsvTable, escape_formula, split_lines


def update_csv_text(
    text: str, table: CsvTable, updates_by_line: dict[int, dict[str, Any]], new_rows: list[dict[str, Any]]
) -> str:
    """Return the CSV `text`, which parses to `table`, with cells set and `new_rows` appended.

    `updates_by_line` maps a row's first line number to its new values by column. Missing columns are added.
    """
    used_columns = dict.fromkeys(name for fields in (*updates_by_line.values(), *new_rows) for name in fields)
    new_columns = [name for name in used_columns if name not in table.columns]
    columns = [*table.columns, *new_columns]
    updates_by_line = {table.header.line: {name: name for name in new_columns}, **updates_by_line}
    lines = split_lines(text)
    # Edit in reverse order, so that the line numbers of the remaining rows stay valid.
    for row in reversed([table.header, *table]):
        updates = updates_by_line.get(row.line, {})
        if updates or new_columns:
            last_line = lines[row.last_line - 1]
            line_ending = last_line.removeprefix(last_line.rstrip("\r\n"))
            row_text = _format_row(row.cells, updates, columns, table.delimiter)
            lines[row.line - 1 : row.last_line] = [row_text + line_ending]
    new_lines = [_format_row([], fields, columns, table.delimiter) for fields in new_rows]
    return append_lines("".join(lines), new_lines)


def _format_row(cells: list[str], updates: dict[str, Any], columns: list[str], delimiter: str) -> str:
    """Return `cells`, padded to `columns` and with `updates` applied, as a CSV row without a line ending."""
    padding = [""] * len(columns)
    cells = [*cells, *padding][: len(columns)]
    for column, value in updates.items():
        cells[columns.index(column)] = escape_formula(to_text(value))
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerow(cells)
    return buffer.getvalue().removesuffix("\r\n")


def append_lines(text: str, lines: list[str]) -> str:
    """Return `text` followed by `lines`, each terminated with the line ending that `text` uses."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and lines and not text.endswith(("\n", "\r")):
        text += newline
    return text + "".join(line + newline for line in lines)
