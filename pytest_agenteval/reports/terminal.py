"""The terminal summary of a run: one table row per dimension, then details and the status."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..model.gate import Rule
from ..model.run import UNSCORED_KINDS, Run, Verdict
from . import content
from .formatting import (
    OUTCOME_LABELS,
    escape_control_characters,
    format_count,
    format_name_list,
    format_number,
    format_pass_count,
    format_pass_rate,
    format_usage,
)

_OUTCOME_COLOURS = frozendict(
    passed="green", failed="red", error="red", not_evaluated="yellow", incomplete="red"
)


class Line(NamedTuple):
    text: str
    colour: str | None = None


def render_summary(run: Run) -> list[Line]:
    """Return the lines of the terminal summary, with control characters escaped."""
    return [Line(escape_control_characters(line.text), line.colour) for line in _iter_summary_lines(run)]


def _iter_summary_lines(run: Run) -> Iterator[Line]:
    if run.gate_changes:
        yield Line("This branch changes the gate itself:", "yellow")
        yield from (Line(f"  {change}", "yellow") for change in run.gate_changes)
        yield Line("")
    yield from _render_verdict_table(run)
    case_names = run.get_display_names()
    has_multiple_stacks = len({verdict.stack for verdict in run.gates}) > 1
    for verdict in run.gates:
        rule = run.rules[verdict.rule]
        details = _render_verdict_details(verdict, rule, case_names)
        if details:
            yield Line(f"{rule.title} in {rule.stack}:" if has_multiple_stacks else f"{rule.title}:")
            yield from (Line(f"  {line.text}", line.colour) for line in details)
    for usage in run.spend:
        yield Line(f"{usage.evaluator} on {usage.model}: {format_usage(usage)}")
    yield from (Line(note, "yellow") for note in run.notes)
    yield from (Line(f"Incomplete: {reason}", "red") for reason in run.incomplete)
    yield from (Line(message, "red") for message in content.list_unmet_requirements(run))
    yield from (Line(sentence, "yellow") for sentence in content.describe_undecided_drops(run))
    yield Line(f"agenteval: {run.status} ({format_case_counts(run)})", _OUTCOME_COLOURS[run.status])


def format_case_counts(run: Run) -> str:
    """Format the number of cases, in total and per status except "passed", as in "9 cases, 2 failed"."""
    parts = [format_count(len(run.cases), "case")]
    for status in ("failed", "error", "tolerated", "xfailed", "skipped"):
        case_count = sum(case.status == status for case in run.cases)
        if case_count:
            parts.append(f"{case_count} {'not judged' if status == 'error' else status}")
    comparisons = [verdict.comparison for verdict in run.gates if verdict.comparison]
    unscored_ids = {
        case_id for finding in run.findings if finding.kind in UNSCORED_KINDS for case_id in finding.cases
    }
    counts = {
        "known failure": sum(len(verdict.known_failures) for verdict in run.gates),
        "unconfirmed flip": sum(len(comparison.unconfirmed) for comparison in comparisons),
        "undecided drop": sum(comparison.undecided for comparison in comparisons),
        "skipped module": len(run.selection.skipped_files),
        "waived case": len(run.waived),
        "unscored baseline case": len(unscored_ids),
        "non-blocking gate": sum(not verdict.blocking for verdict in run.gates),
    }
    parts += [format_count(count, noun) for noun, count in counts.items() if count]
    deselected = f", {run.deselected_count:,} deselected" if run.deselected_count else ""
    return ", ".join(parts) + (f"; a partial run{deselected}" if run.partial else "")


def _render_verdict_table(run: Run) -> Iterator[Line]:
    """Yield one aligned row per verdict, with a heading wherever the stack changes."""
    if not run.gates:
        return
    header = ["dimension", "gate", "passed", "rate (95%)", "mean", "baseline", "verdict"]
    rows = [_build_verdict_row(verdict, run.rules[verdict.rule]) for verdict in run.gates]
    header_line, *row_lines = format_columns([header, *rows])
    yield Line(f"  {header_line}")
    stack = None
    for verdict, row_line in zip(run.gates, row_lines, strict=True):
        if verdict.stack != stack:
            stack = verdict.stack
            description = run.rules[verdict.rule].protects
            yield Line(f"{stack}: {description}" if description else stack)
        yield Line(f"  {row_line}", _get_verdict_colour(verdict))
    yield Line("")


def _get_verdict_colour(verdict: Verdict) -> str:
    return _OUTCOME_COLOURS[verdict.outcome] if verdict.blocking or verdict.outcome == "passed" else "yellow"


def _build_verdict_row(verdict: Verdict, rule: Rule) -> list[str]:
    """Return the table cells of `verdict`."""
    comparison = verdict.comparison
    baseline_cell = ""
    if comparison and None not in (comparison.baseline, comparison.candidate):
        format_spec = ".1%" if comparison.measure == "pass_rate" else ".3g"
        baseline_cell = f"{comparison.baseline:{format_spec}} -> {comparison.candidate:{format_spec}}"
    return [
        rule.title,
        rule.requirement,
        format_pass_count(verdict),
        format_pass_rate(verdict),
        "" if verdict.mean is None else format_number(verdict.mean),
        baseline_cell,
        OUTCOME_LABELS[verdict.outcome],
    ]


def format_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one aligned line per row. Omit the columns that are empty below the header, `rows[0]`."""
    column_indexes = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    widths = {index: max(len(row[index]) for row in rows) for index in column_indexes}
    return ["  ".join(row[index].ljust(width) for index, width in widths.items()).rstrip() for row in rows]


def _render_verdict_details(verdict: Verdict, rule: Rule, case_names: Mapping[str, str]) -> list[Line]:
    """Return lines with the reason, pass^k, baseline summary and notable cases of `verdict`."""
    lines = []
    if verdict.reason:
        lines += [Line(text, _get_verdict_colour(verdict)) for text in verdict.reason.split("\n")]
        if rule.behaviour:
            lines.append(Line(f"stands for: {rule.behaviour}"))
    k = max(verdict.pass_hat_k, default=1)
    if k > 1 and verdict.failed:
        lines.append(Line(f"pass^{k} {verdict.pass_hat_k[k]:.3f}, pass@{k} {verdict.pass_at_k[k]:.3f}"))
    case_groups = {"flaky": verdict.flaky, "known failures": verdict.known_failures}
    if rule.pass_rate is not None:
        known_ids = set(verdict.known_failures)
        missed_ids = [case_id for case_id in verdict.missed if case_id not in known_ids]
        case_groups["tolerated misses" if verdict.outcome == "passed" else "misses"] = missed_ids
    if comparison := verdict.comparison:
        lines += map(Line, content.list_explanations(verdict)[len(verdict.findings) :])
        case_groups |= {
            "flipped, unconfirmed": comparison.unconfirmed,
            "too flaky to be protected singly": comparison.unprotected,
            "new": comparison.new,
            "edited": comparison.edited,
            "removed": comparison.removed,
        }
    for heading, case_ids in case_groups.items():
        if case_ids:
            names = [case_names.get(case_id, case_id) for case_id in case_ids]
            lines.append(Line(f"{heading}: {format_name_list(names)}"))
    return lines
