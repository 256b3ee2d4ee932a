"""Content shared by the Markdown and HTML reports, which keeps the two consistent."""

import math
from collections.abc import Iterator, Sequence

from ..model.gate import Rule
from ..model.result import JudgeUsage
from ..model.run import INCOMPLETE_KINDS, CaseChange, Comparison, Run, Verdict
from .comparison_text import format_levels
from .formatting import format_cost, format_count, format_name_list, format_number

_OUTCOMES_BY_SEVERITY = ("failed", "error", "not_evaluated", "tolerated", "xfailed", "skipped", "passed")
_COMPARISON_KINDS = ("regressed", "broken", "incomparable")
_VERDICT_LABELS = frozendict(error="could not be judged", not_evaluated="not checked")
_EXCLUDED_STATUS_LABELS = frozendict(skipped="skipped", xfailed="expected to fail, and so left out")


def get_severity_rank(outcome: str) -> int:
    """Return the sort key of a verdict outcome or case status. The most severe has rank 0."""
    return _OUTCOMES_BY_SEVERITY.index(outcome)


def sort_by_severity(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return `verdicts` with the most severe outcomes first."""
    return sorted(verdicts, key=lambda verdict: get_severity_rank(verdict.outcome))


def group_by_stack(verdicts: Sequence[Verdict]) -> dict[str, list[Verdict]]:
    """Group `verdicts` by stack name, with the most severe outcomes first."""
    verdicts_by_stack: dict[str, list[Verdict]] = {}
    for verdict in sort_by_severity(verdicts):
        verdicts_by_stack.setdefault(verdict.stack, []).append(verdict)
    return verdicts_by_stack


def get_verdict_label(verdict: Verdict) -> str:
    """Return the display label of the outcome, which is "regressed" or "improved" where those apply."""
    change = verdict.comparison.outcome if verdict.comparison else None
    if (verdict.outcome, change) in (("failed", "regressed"), ("passed", "improved")):
        label = str(change)
    else:
        label = _VERDICT_LABELS.get(verdict.outcome, verdict.outcome)
    is_excused = not verdict.blocking and verdict.outcome in ("failed", "error")
    return f"{label} (not blocking)" if is_excused else label


def format_headline(run: Run) -> str:
    """Name the dimensions that explain the run's status, as in "Regressed: policy. Improved: tone."."""
    titles_by_label: dict[str, list[str]] = {}
    for verdict in sort_by_severity(run.gates):
        titles_by_label.setdefault(get_verdict_label(verdict), []).append(run.rules[verdict.rule].title)
    titles_by_label.pop("passed", None)
    improved_titles = titles_by_label.pop("improved", [])
    sentences = [
        f"{label.capitalize()}: {format_name_list(list(dict.fromkeys(titles)), 3)}."
        for label, titles in titles_by_label.items()
    ]
    sentences += describe_undecided_drops(run)
    if improved_titles:
        sentences.append(f"Improved: {format_name_list(list(dict.fromkeys(improved_titles)), 3)}.")
    if run.status == "passed" and run.gates and not sentences:
        return "Every gate passed."
    return " ".join(sentences)


def describe_undecided_drops(run: Run) -> list[str]:
    """Return a sentence, with both levels, for each drop that the last round left undecided."""
    return [
        f"Undecided drop: {run.rules[verdict.rule].title}, "
        f"{format_levels(verdict.comparison, run.rules[verdict.rule])}."
        for verdict in run.gates
        if verdict.comparison and verdict.comparison.undecided
    ]


def list_explanations(verdict: Verdict) -> list[str]:
    """Return the messages of the verdict's findings, and its comparison's summary if none includes that."""
    explanations = [finding.message for finding in verdict.findings]
    if verdict.comparison and not any(finding.kind in _COMPARISON_KINDS for finding in verdict.findings):
        explanations.append(verdict.comparison.summary)
    return list(filter(None, explanations))


def format_broken_count(verdict: Verdict) -> str:
    """Return "N cases broke", or "". This explains a regression even where the pass rate has risen."""
    broken_ids = verdict.comparison.broken if verdict.comparison else []
    return f"{format_count(len(broken_ids), 'case')} broke" if broken_ids else ""


def find_blocking_case_ids(verdict: Verdict, rule: Rule) -> list[str]:
    """Return the ids of the cases that made `verdict` fail, excluding violations that `rule` tolerates."""
    if verdict.outcome != "failed":
        return []
    comparison = verdict.comparison
    if comparison and comparison.outcome == "regressed":
        worse_ids = [change.case for change in comparison.worse]
        return list(dict.fromkeys([*comparison.broken, *worse_ids]))
    if comparison and rule.pass_rate == "baseline":
        named_ids = {case_id for finding in verdict.findings for case_id in finding.cases}
        return [case_id for case_id in verdict.missed if case_id in named_ids]
    if rule.case_pass_rate and not rule.pass_rate:
        return []  # A case below `case_pass_rate` has already failed its own item.
    return verdict.missed


def _format_measure(value: float, comparison: Comparison, rule: Rule) -> str:
    """Format `value` as a percentage or in the metric's unit, depending on `comparison.measure`."""
    if comparison.measure == "pass_rate":
        return f"{value:.1%}"
    return f"{format_number(value)}{rule.metric.unit}"


def _format_difference(difference: float, comparison: Comparison, rule: Rule) -> str:
    """Format `difference` with its sign, in percentage points or in the metric's unit."""
    sign = "+" if difference > 0 else "−"
    if comparison.measure == "pass_rate":
        return f"{sign}{abs(difference) * 100:.1f} points"
    return f"{sign}{_format_measure(abs(difference), comparison, rule)}"


def format_comparison(comparison: Comparison | None, rule: Rule) -> str:
    """Return "baseline → candidate (difference)", or "" if either value is missing."""
    if comparison is None or comparison.baseline is None or comparison.candidate is None:
        return ""
    baseline = _format_measure(comparison.baseline, comparison, rule)
    candidate = _format_measure(comparison.candidate, comparison, rule)
    if baseline == candidate:
        return f"{baseline} → {candidate}"
    difference = _format_difference(comparison.candidate - comparison.baseline, comparison, rule)
    return f"{baseline} → {candidate} ({difference})"


def format_case_change(change: CaseChange, comparison: Comparison, rule: Rule) -> str:
    """Format one case's baseline and candidate values with trial counts, as in "5 of 5 → 0 of 2"."""
    samples = [(change.baseline, change.baseline_trials), (change.candidate, change.candidate_trials)]
    if comparison.measure == "pass_rate":
        return " → ".join(f"{round(rate * trial_count)} of {trial_count}" for rate, trial_count in samples)
    return " → ".join(
        f"{_format_measure(mean, comparison, rule)} over {format_count(trial_count, 'trial')}"
        for mean, trial_count in samples
    )


def group_notable_cases(verdict: Verdict, rule: Rule) -> dict[str, list[str]]:
    """Map headings such as "Flaky" to the case ids listed under `verdict`. Omit empty groups."""
    comparison = verdict.comparison
    groups = {}
    if comparison:
        groups["Broken beyond chance"] = comparison.broken
    if rule.pass_rate is not None:
        worse_ids = {change.case for change in comparison.worse} if comparison else set()
        if worse_ids:
            heading = "Other misses"
        elif verdict.outcome == "passed":
            heading = "Tolerated misses"
        else:
            heading = "Misses"
        groups[heading] = [case_id for case_id in verdict.missed if case_id not in worse_ids]
    groups["Flaky"] = verdict.flaky
    groups["Known failures"] = verdict.known_failures
    if comparison:
        groups |= {
            "Flipped, unconfirmed": comparison.unconfirmed,
            "Too flaky to be protected singly": comparison.unprotected,
            "New, so not compared": comparison.new,
            "Edited": comparison.edited,
            "Removed": comparison.removed,
        }
    return {heading: case_ids for heading, case_ids in groups.items() if case_ids}


def list_unmet_requirements(run: Run) -> list[str]:
    """Return the messages of the run's own findings, except those that `run.incomplete` repeats."""
    return [finding.message for finding in run.findings if finding.kind not in INCOMPLETE_KINDS]


def describe_unchecked(run: Run) -> Iterator[str]:
    """Yield one line for each part of the suite that `run` did not evaluate."""
    yield from (f"Incomplete: {reason}" for reason in run.incomplete)
    yield from list_unmet_requirements(run)
    if run.partial:
        yield "This is a partial run: only the selected cases and checks ran."
    if (shard := run.selection.shard) and run.selection.is_shard:
        yield f"This is shard {shard[0]} of {shard[1]}. `agenteval merge` decides the suite's gates."
    if run.waived:
        yield (
            f"{format_count(len(run.waived), 'case')} left out by a hook or a module: "
            f"{format_name_list(run.waived)}"
        )
    if not run.cases and not run.incomplete:
        yield "No case ran."
    for verdict in run.gates:
        if verdict.outcome in ("not_evaluated", "error"):
            yield f"{run.rules[verdict.rule].title} ({verdict.stack}): {verdict.reason or 'not evaluated'}"
    for status, label in _EXCLUDED_STATUS_LABELS.items():
        names = [case.name for case in run.cases if case.status == status]
        if names:
            yield f"{format_count(len(names), 'case')} {label}: {format_name_list(names)}"


def format_total_cost(usage_records: Sequence[JudgeUsage]) -> str:
    """Format the sum of the known costs, and state whether any price is unknown."""
    known_costs = [usage.cost for usage in usage_records if usage.cost is not None]
    if not known_costs:
        return "unknown"
    total = format_cost(math.fsum(known_costs))
    if len(known_costs) < len(usage_records):
        return f"{total}, and more at unknown prices"
    return total
