"""Parse CSV into a header and rows. Every cell remains a string."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ..model.errors import InputError
from .limits import MAX_FILE_BYTES
from .line_numbers import LocatedDict

_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_LINES = 50
# The header is a row with at least one of these columns.
_HEADER_COLUMNS = {"input", "session", "sessions", "expected_outcome", "label"}
# A spreadsheet evaluates a cell that starts with one of these characters, unless an apostrophe precedes it.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@]")


class CsvRow(LocatedDict):
    """Maps column names to non-blank cells. `cells` has the raw cells, from `line` to `last_line`."""

    __slots__ = ("cells", "last_line")

    def __init__(self, line: int, last_line: int, cells: list[str]) -> None:
        self.line = line
        self.last_line = last_line
        self.cells = cells


class CsvTable(list[CsvRow]):
    """The non-blank rows below the header."""

    def __init__(self, rows: list[CsvRow], header: CsvRow, columns: list[str], delimiter: str) -> None:
        """Key the cells of `rows` by `columns`, the normalized header names such as `expected_response`."""
        super().__init__(rows)
        self.header = header
        self.columns = columns
        self.delimiter = delimiter
        for row in rows:
            named_cells = zip(columns, map(str.strip, row.cells), strict=False)
            row.update({name: _strip_formula_escape(cell) for name, cell in named_cells if name and cell})


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would otherwise evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def _strip_formula_escape(cell: str) -> str:
    """Return `cell` without the apostrophe that `escape_formula` adds."""
    return cell[1:] if cell[0] == "'" and _FORMULA_PREFIX.match(cell) else cell


def split_lines(text: str) -> list[str]:
    """Split `text` at CR, LF and CRLF only, and keep the line endings."""
    return io.StringIO(text, newline="").readlines()


def parse_csv(text: str, path: Path) -> CsvTable:
    """Parse `text`, detecting its delimiter and header row. `path` is used in error messages."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    # Convert line endings to LF without changing the line count.
    normalized_text = re.sub(r"\r+\n|\r", lambda match: "\n" * max(1, len(match[0]) - 1), text)
    lines = split_lines(normalized_text)
    delimiter, header_index = _find_header(lines, path)
    header, *rows = _iter_rows(lines, header_index, delimiter, path)
    columns = [_normalize_column_name(cell) for cell in header.cells]
    for name in filter(None, columns):
        if columns.count(name) > 1:
            raise InputError(f"{path}, line {header.line}: duplicate column {name!r}. Remove one occurrence.")
    rows = [row for row in rows if "".join(row.cells).strip() and not _is_repeated_header(row, header)]
    _validate_row_widths(rows, columns, delimiter, path)
    return CsvTable(rows, header, columns, delimiter)


def _normalize_column_name(cell: str) -> str:
    """Return a header `cell` in snake_case. A `metadata.` key keeps its case; `Unnamed: 0` becomes ""."""
    name = unicodedata.normalize("NFKC", cell).replace("\ufeff", "").strip()
    if name.casefold().startswith("metadata."):
        return f"metadata.{name.partition('.')[2]}"
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_-]+", "_", name).casefold()
    return "" if re.fullmatch(r"unnamed:_\d+", name) else name


def _is_repeated_header(row: CsvRow, header: CsvRow) -> bool:
    return [cell.strip("\ufeff") for cell in row.cells] == header.cells


def _find_header(lines: list[str], path: Path) -> tuple[str, int]:
    """Return the delimiter, and the index of the first of `lines` that names one of `_HEADER_COLUMNS`."""
    single_column_header = None
    for index, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if not _HEADER_COLUMNS.intersection(map(_normalize_column_name, cells)):
                continue
            if sum(map(bool, cells)) > 1:
                return delimiter, index
            # A single "Input" cell may be a title, so a later multi-column header takes precedence.
            single_column_header = single_column_header or (delimiter, index)
    if single_column_header is None:
        raise InputError(
            f"{path}, line 1: there is no header row with a column named `input`. Name the columns as in a "
            "golden file: scenario_id, input, expected_response, expected_trajectory."
        )
    return single_column_header


def _iter_rows(lines: list[str], start_index: int, delimiter: str, path: Path) -> Iterator[CsvRow]:
    """Yield the rows in `lines[start_index:]` with their line numbers. Raise `InputError` for invalid CSV."""
    reader = csv.reader(
        itertools.islice(lines, start_index, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    first_line = start_index + 1
    try:
        for cells in reader:
            last_line = start_index + reader.line_num
            yield CsvRow(first_line, last_line, cells)
            first_line = last_line + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {first_line}: not valid CSV: {error}. End a quoted cell with a quote, and double "
            "each quote within it."
        ) from None


def _validate_row_widths(rows: list[CsvRow], columns: list[str], delimiter: str, path: Path) -> None:
    """Raise `InputError` for a cell without a column name, which an unquoted `delimiter` usually causes."""
    max_width = len(columns)
    if len(rows) > 1:
        # Allow trailing blank cells that every row has.
        max_width = max(max_width, min(len(row.cells) for row in rows))
    unnamed_indices = [index for index, name in enumerate(columns) if not name]
    if unnamed_indices[:1] == [0] and all(row.cells[0].strip().isdigit() for row in rows):
        del unnamed_indices[0]  # the index column of a data frame
    for row in rows:
        unnamed_cells = [row.cells[index] for index in unnamed_indices if index < len(row.cells)]
        unnamed_cells += row.cells[len(columns) :]
        if len(row.cells) > max_width or "".join(unnamed_cells).strip():
            raise InputError(
                f"{path}, line {row.line}: a cell has no column name. Name its column or, if it is part "
                f"of a text that contains {delimiter!r}, quote that text."
            )
