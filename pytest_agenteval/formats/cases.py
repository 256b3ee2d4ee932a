"""Detect the format of a case file from its content."""

from pathlib import Path
from typing import Any

from ..model.case import Case
from .adk import convert_adk_document, is_adk_document
from .csv_cases import convert_csv_table
from .csv_reader import CsvTable
from .deepeval import convert_deepeval_document, is_deepeval_document
from .golden import read_golden


def is_case_file(document: Any) -> bool:
    """Return whether `document` contains cases rather than recordings."""
    first_item = document[0] if isinstance(document, list) and document else document
    if isinstance(first_item, dict) and ("scenarios" in first_item or "scenario_id" in first_item):
        return True
    return isinstance(document, CsvTable) or is_adk_document(document) or is_deepeval_document(document)


def read_cases(document: Any, path: Path) -> list[Case]:
    """Return the cases in a golden, ADK, deepeval or CSV `document`, which was read from `path`."""
    if is_adk_document(document):
        document = convert_adk_document(document, path)
    elif is_deepeval_document(document):
        document = convert_deepeval_document(document, path)
    elif isinstance(document, CsvTable):
        document = convert_csv_table(document, path)
    return read_golden(document, path)
