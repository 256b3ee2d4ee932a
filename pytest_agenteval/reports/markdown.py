"""The Markdown summary, for a pull request comment and the GitHub Actions step summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..gates.violations import Violation, compute_result_outcome, find_violations
from ..model.gate import Rule
from ..model.result import CaseResult, JudgeUsage
from ..model.run import CaseChange, Comparison, Run, Verdict
from . import content
from .escaping import format_code_block, format_inline_code, format_inline_text
from .formatting import (
    format_cost,
    format_count,
    format_number,
    format_pass_count,
    format_pass_rate,
    format_score,
)
from .terminal import format_case_counts

MAX_COMMENT_BYTES = 64_000
"""GitHub accepts 65,536 characters. The remainder is reserved for text that the workflow adds."""
MAX_STEP_SUMMARY_BYTES = 1024 * 1024
_CASE_LIMITS = (20, 10, 5, 2, 1, 0)
"""Values of `max_cases`, tried in order until the summary fits."""
_MAX_VIOLATIONS_PER_CASE = 4
_ICONS = frozendict(passed="✅", failed="❌", error="❗", not_evaluated="⚪", incomplete="⚠️")


def render_markdown(run: Run, max_bytes: int = MAX_COMMENT_BYTES) -> str:
    """Return the most detailed summary that fits in `max_bytes`, or "" if even the status does not fit."""
    for max_cases in _CASE_LIMITS:
        text = _SummaryRenderer(run, max_cases).render()
        if len(text.encode()) <= max_bytes:
            return text
    warning = "**This branch changes the gate itself.**\n\n" if run.gate_changes else ""
    text = f"{warning}{_format_title(run)}\n\nAll else was left out for size. The other reports hold it.\n"
    return text if len(text.encode()) <= max_bytes else ""


def append_step_summary(run: Run, path: Path) -> None:
    """Append the summary to `path`, within the remaining size limit. GitHub discards an oversized file."""
    with path.open("ab") as file:
        existing_bytes = file.tell()
        available_bytes = MAX_STEP_SUMMARY_BYTES - existing_bytes - len("\n\n")
        text = render_markdown(run, min(MAX_COMMENT_BYTES, available_bytes))
        if text:
            separator = "\n\n" if existing_bytes else ""
            file.write(f"{separator}{text}".encode())


class _SummaryRenderer:
    """Renders `run` with at most `max_cases` cases per list. The other limits scale with `max_cases`."""

    def __init__(self, run: Run, max_cases: int) -> None:
        self._run = run
        self._max_cases = max_cases
        self._max_dimensions = 2 * max_cases
        self._max_rows = max(5, 10 * max_cases)
        self._case_labels = run.get_display_names()
        self._verdicts = content.sort_by_severity(run.gates)

    def render(self) -> str:
        return "\n\n".join(filter(None, self._iter_paragraphs())) + "\n"

    def _iter_paragraphs(self) -> Iterator[str]:
        run = self._run
        if run.gate_changes:
            changes = self._render_bullet_list(run.gate_changes, "change")
            lines = ["[!WARNING]", "**This branch changes the gate itself:**", *changes.split("\n")]
            yield "\n".join(f"> {line}" for line in lines)
        yield _format_title(run)
        yield f"{format_inline_text(content.format_headline(run))} {format_case_counts(run)}.".lstrip()
        yield from self._render_stack_tables()
        failed = [verdict for verdict in self._verdicts if verdict.outcome == "failed"]
        if failed:
            yield "### What failed"
            yield from _render_items(failed, self._render_verdict, "failed dimension", self._max_dimensions)
        unchecked = list(content.describe_unchecked(run))
        if unchecked:
            yield "### Not checked"
            yield self._render_bullet_list(unchecked, "line")
        if run.notes:
            yield "### Notes"
            yield self._render_bullet_list(run.notes, "note")
        yield from self._render_reasons_section()
        passed_with_details = [
            verdict
            for verdict in self._verdicts
            if verdict.outcome == "passed" and (verdict.comparison or verdict.missed)
        ]
        if passed_with_details:
            details = _render_items(
                passed_with_details, self._render_verdict, "dimension", self._max_dimensions
            )
            yield from _wrap_in_details("More on the dimensions that passed", details)
        yield from self._render_cost_section()

    def _render_bullet_list(self, texts: Sequence[str], noun: str) -> str:
        """Render `texts` as a list. `noun` names an item in the note about omitted ones."""
        lines = _render_items(texts, format_inline_text, noun, self._max_rows)
        return "\n".join(f"- {line}" for line in lines)

    def _render_stack_tables(self) -> Iterator[str]:
        """Yield a heading and a table of verdicts for each stack."""
        header = ["", "Dimension", "Gate", "Passed", "Rate (95%)", "Mean", "Baseline → now", "Verdict"]
        for stack, verdicts in content.group_by_stack(self._verdicts[: self._max_rows]).items():
            heading = f"**Stack** {format_inline_code(stack)}"
            description = self._run.rules[verdicts[0].rule].protects
            yield f"{heading}: {format_inline_text(description)}" if description else heading
            rows = [_build_verdict_row(verdict, self._run.rules[verdict.rule]) for verdict in verdicts]
            yield _format_table(header, rows)
        omitted = self._verdicts[self._max_rows :]
        if omitted:
            not_passed_count = sum(verdict.outcome != "passed" for verdict in omitted)
            note = _format_omission_note(len(omitted), "dimension")
            yield f"{note} Of those, {not_passed_count:,} did not pass."

    def _render_verdict(self, verdict: Verdict) -> str:
        """Render a title line for `verdict`, then a bullet list of its explanations and notable cases."""
        rule = self._run.rules[verdict.rule]
        comparison = verdict.comparison
        lines = [format_inline_text(explanation) for explanation in content.list_explanations(verdict)]
        if comparison:
            for heading, changes in (("Worse", comparison.worse), ("Better", comparison.better)):
                if changes:
                    entries = self._render_case_changes(changes[: self._max_cases], comparison, rule)
                    lines.append(_format_inline_list(heading, entries, len(changes)))
        for heading, case_ids in content.group_notable_cases(verdict, rule).items():
            entries = [self._format_case_label(case_id) for case_id in case_ids[: self._max_cases]]
            lines.append(_format_inline_list(heading, entries, len(case_ids)))
        k = max(verdict.pass_hat_k, default=1)
        if k > 1 and verdict.failed:
            lines.append(f"`pass^{k}` {verdict.pass_hat_k[k]:.3f}, `pass@{k}` {verdict.pass_at_k[k]:.3f}")
        label = content.get_verdict_label(verdict)
        title = f"{format_inline_code(rule.title)} in {format_inline_code(verdict.stack)} **{label}**"
        if comparison_text := content.format_comparison(comparison, rule):
            title += f": {format_inline_text(comparison_text)}"
        return "\n".join([title, *(f"- {line}" for line in lines)])

    def _render_case_changes(
        self, changes: Sequence[CaseChange], comparison: Comparison, rule: Rule
    ) -> list[str]:
        """Return "case label (baseline → candidate)" for each of `changes`."""
        entries = []
        for change in changes:
            values = format_inline_text(content.format_case_change(change, comparison, rule))
            entries.append(f"{self._format_case_label(change.case)} ({values})")
        return entries

    def _format_case_label(self, case_id: str) -> str:
        return format_inline_code(self._case_labels.get(case_id, case_id))

    def _render_reasons_section(self) -> Iterator[str]:
        """Yield the reasons of the cases that made a gate fail, then of other failed or errored cases."""
        cases_by_id = {case.id: case for case in self._run.cases}
        case_ids = []
        for verdict in self._verdicts:
            case_ids += content.find_blocking_case_ids(verdict, self._run.rules[verdict.rule])
        case_ids += [case.id for case in cases_by_id.values() if case.status in ("failed", "error")]
        cases = [cases_by_id[case_id] for case_id in dict.fromkeys(case_ids) if case_id in cases_by_id]
        if cases:
            title = f"Reasons, for {format_count(len(cases), 'case')}"
            reasons = _render_items(cases, self._render_case_reasons, "case", self._max_cases)
            yield from _wrap_in_details(title, reasons, is_open=len(cases) <= 3)

    def _render_case_reasons(self, case: CaseResult) -> str:
        """Render a heading for `case`, then one paragraph per violation."""
        rules = [self._run.rules[verdict.rule] for verdict in self._verdicts if verdict.rule in case.rules]
        violations = find_violations(rules, case.trials)
        if violations:
            paragraphs = _render_items(
                violations,
                lambda violation: _render_violation(violation, case),
                "dimension",
                _MAX_VIOLATIONS_PER_CASE,
            )
            details = "\n\n".join(paragraphs)
        elif case.status in ("failed", "error"):
            details = "It met every threshold, but its test failed."
        else:
            details = "It met every threshold, but it scored worse than its baseline."
        return f"#### {self._format_case_label(case.id)}\n\n{details}"

    def _render_cost_section(self) -> Iterator[str]:
        """Yield a collapsed table of judge usage, if there is any usage."""
        usage_records = self._run.spend
        if not usage_records:
            return
        header = ["Evaluator", "Model", "Requests", "From the store", "Tokens in", "Tokens out", "Cost"]
        rows = [_build_usage_row(usage) for usage in usage_records[: self._max_rows]]
        paragraphs = [_format_table(header, rows)]
        if len(usage_records) > self._max_rows:
            paragraphs.append(_format_omission_note(len(usage_records) - self._max_rows, "evaluator"))
        title = f"Cost of judging: {content.format_total_cost(usage_records)}"
        yield from _wrap_in_details(title, paragraphs)


def _format_title(run: Run) -> str:
    return f"## {_ICONS[run.status]} agenteval: {run.status}"


def _build_verdict_row(verdict: Verdict, rule: Rule) -> list[str]:
    """Return the cells of `verdict` in its stack's table."""
    dimension_cell = format_inline_code(rule.title)
    if rule.behaviour:
        dimension_cell += f"<br>{format_inline_text(rule.behaviour, 200)}"
    mean_cell = ""
    # The mean of a binary dimension only repeats its pass rate.
    if verdict.mean is not None and verdict.mean != verdict.pass_rate:
        mean_cell = format_inline_text(f"{format_number(verdict.mean)}{rule.metric.unit}")
    label = content.get_verdict_label(verdict)
    verdict_cell = label if label == "passed" else f"**{label}**"
    if broken_count := content.format_broken_count(verdict):
        verdict_cell += f"<br>{broken_count}"
    return [
        _ICONS[verdict.outcome],
        dimension_cell,
        format_inline_text(rule.requirement, 200),
        format_pass_count(verdict),
        format_pass_rate(verdict),
        mean_cell,
        format_inline_text(content.format_comparison(verdict.comparison, rule)),
        verdict_cell,
    ]


def _render_violation(violation: Violation, case: CaseResult) -> str:
    """Render the pass count and only the first failing result, because trials usually repeat a reason."""
    rule = violation.rule
    trial_count = format_count(len(case.trials), "trial")
    title = f"{format_inline_code(rule.title)} passed {violation.passed} of {trial_count}."
    reported_outcome = "error" if violation.errors else "failed"
    for trial in case.trials:
        for result in trial.results:
            if result.dimension != rule.dimension or compute_result_outcome(rule, result) != reported_outcome:
                continue
            actual = "could not be judged" if violation.errors else f"got {format_score(result, rule)}"
            location = ", ".join(filter(None, [f"Trial {trial.number}", result.target_label]))
            summary = f"{title} {format_inline_text(f'{location} {actual}')}"
            reason = trial.error or result.reason
            return f"{summary}:\n\n{format_code_block(reason, 1000)}" if reason else f"{summary}."
    return title


def _build_usage_row(usage: JudgeUsage) -> list[str]:
    """Return the cells of `usage` in the cost table."""
    counts = (usage.requests, usage.reused, usage.input_tokens, usage.output_tokens)
    return [
        format_inline_code(usage.evaluator),
        format_inline_code(usage.model),
        *(f"{count:,}" for count in counts),
        format_cost(usage.cost),
    ]


def _render_items[T](
    items: Sequence[T], render_item: Callable[[T], str], noun: str, max_count: int
) -> Iterator[str]:
    """Render the first `max_count` items, then yield a note with the number of omitted `noun`s."""
    yield from map(render_item, items[:max_count])
    if len(items) > max_count:
        yield _format_omission_note(len(items) - max_count, noun)


def _format_omission_note(omitted_count: int, noun: str) -> str:
    return f"*Left out for size: {format_count(omitted_count, noun)}.*"


def _format_inline_list(heading: str, entries: Sequence[str], total_count: int) -> str:
    """Return "heading (total_count): entries", with a note if `entries` has fewer than `total_count`."""
    parts = list(entries)
    if total_count > len(entries):
        parts.append(f"*{total_count - len(entries):,} left out for size*")
    return f"{heading} ({total_count:,}): {', '.join(parts)}"


def _wrap_in_details(title: str, paragraphs: Iterable[str], *, is_open: bool = False) -> Iterator[str]:
    """Yield `paragraphs` inside a collapsible `<details>` element."""
    yield f"<details{' open' if is_open else ''}><summary>{title}</summary>"
    yield from paragraphs
    yield "</details>"


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table, omitting the columns that are empty in every row."""
    column_indexes = [index for index in range(len(header)) if any(row[index] for row in rows)]
    lines = []
    for row in (header, ["---"] * len(header), *rows):
        cells = [row[index].replace("|", r"\|") for index in column_indexes]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
