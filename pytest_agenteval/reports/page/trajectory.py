"""Conversion of a result's evidence to the side-by-side tables of the HTML report."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...model.base import to_text, truncate_text
from ...model.evidence import AlignedStep, CallState, Evidence, ResponseEvidence, RuleEvidence, ValueEvidence

_MAX_ROWS = 100
_MAX_VALUE_LENGTH = 2000
_MARK_BY_STATUS = frozendict(
    matched="",
    allowed="",
    retried="retried",
    missing="missing",
    differs="differs",
    out_of_order="order",
    unexpected="extra",
)
_SUFFIX_BY_STATE = frozendict(succeeded="", failed=" (failed)", not_executed=" (never ran)")

type DiffRow = tuple[str, str, str]
"""The expected text, the actual text, and the row's mark, which is also its CSS class."""


def iter_evidence_segments(evidence: Evidence | None) -> Iterator[str | list[DiffRow]]:
    """Yield the captions and tables that display `evidence`."""
    if isinstance(evidence, ResponseEvidence):
        if evidence.reference is not None:  # The conversation already shows the reply alone.
            yield [(evidence.reference, evidence.response or "", "")]
    elif isinstance(evidence, ValueEvidence):
        paths = evidence.expected | evidence.actual
        yield from _iter_table_segments([_build_value_row(evidence, path) for path in paths])
    elif isinstance(evidence, RuleEvidence):
        yield [(item.expected, f"{item.call}: {item.actual}", "differs") for item in evidence.violations]
    elif evidence is not None:
        for alignment in evidence.alignments:
            if alignment.turn is not None:
                yield f"Turn {alignment.turn + 1}"
            yield from _iter_table_segments([_build_row(step) for step in alignment.steps])


def _iter_table_segments(rows: list[DiffRow]) -> Iterator[str | list[DiffRow]]:
    """Yield `rows` as a table. A long one shows only marked rows, and is followed by a count."""
    if len(rows) <= _MAX_ROWS:
        yield rows
        return
    marked_rows = [row for row in rows if row[2]][:_MAX_ROWS]
    yield marked_rows
    yield f"{len(rows) - len(marked_rows)} more rows are not shown."


def _build_value_row(evidence: ValueEvidence, path: str) -> DiffRow:
    expected_text, actual_text = (
        truncate_text(to_text({path: values[path]}), _MAX_VALUE_LENGTH) if path in values else ""
        for values in (evidence.expected, evidence.actual)
    )
    return expected_text, actual_text, "differs" if actual_text else "missing"


def _build_row(step: AlignedStep) -> DiffRow:
    expected_text = _format_cell(step.tool, step.expected_state, step.expected_arguments)
    actual_text = _format_cell(step.tool, step.actual_state, step.actual_arguments)
    return expected_text, actual_text, _MARK_BY_STATUS[step.status]


def _format_cell(tool: str, state: CallState | None, arguments: Mapping[str, Any]) -> str:
    """Return `tool` with its `state` and differing `arguments`, or "" for the absent side of a row."""
    if state is None:
        return ""
    arguments_text = f" {truncate_text(to_text(arguments), _MAX_VALUE_LENGTH)}" if arguments else ""
    return f"{tool}{_SUFFIX_BY_STATE[state]}{arguments_text}"
