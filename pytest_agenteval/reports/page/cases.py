"""The JSON data that report.js reads: a small index for the grid, and the trials of each case."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...gates.violations import (
    Violation,
    compute_result_outcome,
    compute_trial_mean,
    compute_trial_outcome,
    get_worst_outcome,
)
from ...model.base import to_text
from ...model.gate import Rule
from ...model.result import CaseResult, Outcome, Trial
from ...model.run import Run
from ...model.session import ToolCall
from .. import content
from ..formatting import escape_control_characters, format_number, format_score
from .trajectory import iter_evidence_segments

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def iter_embedded_data(run: Run, case_labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the id and JSON text of each `<script type="application/json">` element."""
    column_indexes = _assign_column_indexes(run)
    changes = _collect_case_changes(run)
    blocking_ids_by_rule = {
        verdict.rule: set(content.find_blocking_case_ids(verdict, run.rules[verdict.rule]))
        for verdict in run.gates
    }
    blocking_ids = set().union(*blocking_ids_by_rule.values())
    cases = sorted(
        run.cases, key=lambda case: (case.id not in blocking_ids, content.get_severity_rank(case.status))
    )
    prompt_indexes: dict[str, int] = {}  # System prompts are long and mostly shared, so each is stored once.
    rows = []
    for case_index, case in enumerate(cases):
        rules = [run.rules[rule_id] for rule_id in case.rules]
        outcomes_per_rule = [[compute_trial_outcome(rule, trial) for trial in case.trials] for rule in rules]
        cells = []
        for rule, outcomes in zip(rules, outcomes_per_rule, strict=True):
            is_blocking = case.id in blocking_ids_by_rule.get(rule.id, ())
            state, text = _summarize_outcomes(rule, case, outcomes, is_blocking)
            cells.append([column_indexes[rule.title], state, text, *changes.get((rule.id, case.id), ())])
        status: str = case.status
        if case.id in blocking_ids and status in ("passed", "tolerated"):
            status = "blocking"  # The case's item passed, but the case made a gate's item fail.
        rows.append([escape_control_characters(case.id), case_labels[case.id], status, case.tags, cells])
        trial_records = []
        for trial_index, trial in enumerate(case.trials):
            outcome = get_worst_outcome(outcomes[trial_index] for outcomes in outcomes_per_rule)
            trial_records.append(_serialize_trial(trial, case, rules, outcome, prompt_indexes))
        yield f"case-{case_index}", _encode_json(trial_records)
    yield "prompts", _encode_json(list(prompt_indexes))
    yield "index", _encode_json({"columns": list(column_indexes), "cases": rows})


def _encode_json(value: object) -> str:
    """Encode `value` with "<" escaped, so that no text can close the enclosing script element."""
    return _ENCODER.encode(value).replace("<", r"\u003c")


def _assign_column_indexes(run: Run) -> dict[str, int]:
    """Map each rule title to its grid column, in the order of the summary's dimensions."""
    titles = [
        run.rules[verdict.rule].title
        for verdicts in content.group_by_stack(run.gates).values()
        for verdict in verdicts
    ]
    titles += [rule.title for rule in run.rules.values()]
    return {title: index for index, title in enumerate(dict.fromkeys(titles))}


def _collect_case_changes(run: Run) -> dict[tuple[str, str], tuple[str, str]]:
    """Map (rule id, case id) to "worse" or "better" and the formatted baseline and candidate values."""
    changes = {}
    for verdict in run.gates:
        if comparison := verdict.comparison:
            for direction, case_changes in (("worse", comparison.worse), ("better", comparison.better)):
                for change in case_changes:
                    text = content.format_case_change(change, comparison, run.rules[verdict.rule])
                    changes[verdict.rule, change.case] = (direction, text)
    return changes


def _summarize_outcomes(
    rule: Rule, case: CaseResult, outcomes: Sequence[Outcome], is_blocking: bool
) -> tuple[str, str]:
    """Return the state and text of the grid cell for `case` and `rule`, from its per-trial `outcomes`."""
    state: str = get_worst_outcome(outcomes)
    if state == "not_applicable":
        return state, "n/a" if outcomes else "not run"
    counts = Counter(outcomes)
    if state == "error":
        return state, f"{counts['error']} of {len(outcomes)} not judged"
    if state == "failed" and not is_blocking:
        violation = Violation(rule, counts["passed"], counts["failed"], 0)
        if violation.is_tolerated:
            state = "tolerated"
    text = f"{counts['passed']} of {counts['passed'] + counts['failed']}"
    mean = _compute_non_binary_mean(rule, case)
    if mean is not None:
        text += f" · {format_number(mean)}{rule.metric.unit}"
    return state, text


def _compute_non_binary_mean(rule: Rule, case: CaseResult) -> float | None:
    """Return the mean score of `case` under `rule`, or None if there is no score or the metric is binary."""
    metric = rule.metric
    if len(metric.scale) == 2:
        return None
    trial_means = [compute_trial_mean(rule, trial) for trial in case.trials]
    values = [mean for mean in trial_means if mean is not None]
    is_binary = not metric.quantity and not metric.scale and set(values) <= {0, 1}
    return sum(values) / len(values) if values and not is_binary else None


def _serialize_trial(
    trial: Trial, case: CaseResult, rules: Sequence[Rule], outcome: Outcome, prompt_indexes: dict[str, int]
) -> dict[str, Any]:
    """Return the JSON record of `trial`. Add its system prompt to `prompt_indexes` if it is new."""
    record: dict[str, Any] = {"number": trial.number, "outcome": outcome, "seconds": round(trial.seconds, 2)}
    record["results"] = [
        [
            rule.title,
            compute_result_outcome(rule, result),
            format_score(result, rule),
            rule.threshold,
            result.target_label,
            [*filter(None, [result.reason]), *iter_evidence_segments(result.evidence)],
        ]
        for rule in rules
        for result in trial.results
        if result.dimension == rule.dimension
    ]
    if trial.confirming:
        record["confirming"] = True
    if trial.error:
        record["error"] = trial.error
    if session := trial.session:
        expected_responses = case.case.get_expected_responses(session) if case.case else {}
        turns = []
        for index, turn in enumerate(session.turns):
            calls = [_serialize_tool_call(call) for call in turn.tool_calls]
            turns.append([turn.input, calls, turn.response, expected_responses.get(index)])
        record["session"] = {"greeting": session.greeting, "observed": session.tools_observed, "turns": turns}
        if session.system_prompt:
            record["prompt"] = prompt_indexes.setdefault(session.system_prompt, len(prompt_indexes))
    return record


def _serialize_tool_call(call: ToolCall) -> list[str | None]:
    """Return the fields of `call` as strings, because `JSON.parse` rejects NaN and rounds large integers."""
    result = None if call.result is None else to_text(call.result)
    return [call.preamble, call.name, to_text(call.arguments), result, call.error, call.stubbed]
