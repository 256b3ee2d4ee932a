"""Read a YAML, JSON, JSON Lines or CSV file into dicts, lists and scalars."""

import gc
import json
import re
from pathlib import Path
from typing import Any

from ..model.errors import InputError
from .limits import MAX_FILE_BYTES, MAX_NESTING_DEPTH, NESTING_ERROR_MESSAGE
from .line_numbers import LocatedDict
lazy from .csv_reader import parse_csv
lazy from .yaml_reader import parse_yaml

YAML_SUFFIXES = (".yaml", ".yml")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
CSV_SUFFIXES = (".csv", ".tsv")
_NON_WHITESPACE = re.compile(r"[^\s\ufeff]")


def read_document(path: Path) -> Any:
    """Read and parse the file at `path`. The result is a list for JSON Lines and a `CsvTable` for CSV."""
    return parse_document(read_text(path).removeprefix("\ufeff"), path)


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path`, with its byte-order mark and line endings preserved."""
    try:
        _validate_file_size(path, path.stat().st_size)
        with path.open("rb") as file:
            # The size of a pipe is unknown until it is read.
            content = file.read() if path.is_file() else file.read(MAX_FILE_BYTES + 1)
        _validate_file_size(path, len(content))
        return content.decode()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        is_spreadsheet = path.suffix.lower() in (*CSV_SUFFIXES, ".xlsx", ".xls")
        format_name = '"CSV UTF-8"' if is_spreadsheet else "UTF-8"
        raise InputError(f"{path}, line {line}: is not UTF-8 text. Save it as {format_name}.") from None


def _validate_file_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")


def parse_document(text: str, path: Path) -> Any:
    """Parse `text` as YAML or CSV if `path` has such a suffix, and otherwise as JSON or JSON Lines."""
    if not _NON_WHITESPACE.search(text):
        raise InputError(f"{path}: the file is empty. Add content or delete it.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}, line {line}: contains a null byte, so it is not UTF-8 text. Save it as UTF-8."
        )
    if text.startswith("```"):
        raise InputError(f"{path}, line 1: a Markdown fence is not part of the data. Remove the ``` lines.")
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return parse_yaml(text, path)
    if suffix in CSV_SUFFIXES:
        return parse_csv(text, path)
    return _parse_json(text, path)


def _build_unique_key_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `dict(pairs)`. Raise `ValueError` if a key occurs more than once."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen_keys = set()
        for key, _ in pairs:
            if key in seen_keys:
                raise ValueError(f"duplicate key {key!r}. Remove one occurrence")
            seen_keys.add(key)
    return mapping


JSON_DECODER = json.JSONDecoder(object_pairs_hook=_build_unique_key_dict)


def _parse_json(text: str, path: Path) -> Any:
    """Return the JSON value in `text`. Return a list for consecutive values, for any suffix of `path`."""
    is_json_lines = path.suffix.lower() in JSON_LINES_SUFFIXES
    values: list[Any] = []
    line_numbers: list[int] = []
    line = 1
    start = end = 0
    while match := _NON_WHITESPACE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = JSON_DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            location = f"{path}, line {error.lineno}, column {error.colno}"
            if is_json_lines and error.lineno > line:
                location = f"{path}, line {line}"
            raise InputError(f"{location}: not valid JSON: {_describe_json_error(error)}") from None
        except (ValueError, RecursionError) as error:
            reason = NESTING_ERROR_MESSAGE if isinstance(error, RecursionError) else error
            raise InputError(f"{path}, from line {line}: {reason}.") from None
        values.append(value)
        line_numbers.append(line)
    if is_nested_too_deeply(values):
        raise InputError(f"{path}: {NESTING_ERROR_MESSAGE}.")
    if len(values) == 1 and (not is_json_lines or isinstance(values[0], list)):
        return values[0]
    for index, value in enumerate(values):
        if isinstance(value, dict):
            located_value = LocatedDict(value)
            located_value.line = line_numbers[index]
            values[index] = located_value
    return values


def _describe_json_error(error: json.JSONDecodeError) -> str:
    """Return the cause of `error` and, for common mistakes, the fix."""
    preceding_text = error.doc[: error.pos].rstrip()
    remaining_text = error.doc[error.pos :]
    if not remaining_text.strip() or error.msg.startswith("Unterminated"):
        return "unexpected end of input. Check whether the file was truncated."
    if "trailing comma" in error.msg or (preceding_text.endswith(",") and remaining_text[0] in "]}"):
        return "a comma precedes a closing bracket. Remove it."
    if remaining_text.startswith(("//", "/*", "#")):
        return "JSON does not allow comments. Remove the comment, or use YAML."
    return f"{error.msg.removesuffix(' at')}."


def is_nested_too_deeply(values: list[Any]) -> bool:
    """Return whether any of `values`, which must come from a JSON decoder, exceeds `MAX_NESTING_DEPTH`."""
    depth = 0
    while values and depth <= MAX_NESTING_DEPTH:
        # One call returns all values of the next level, without a Python loop.
        values = gc.get_referents(*values)
        depth += 1
    return bool(values)
