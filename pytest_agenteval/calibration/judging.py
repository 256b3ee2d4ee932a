"""Scoring labelled examples on one dimension, with the same runner as a test run."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..engine.planning import Check, Plan
from ..engine.project import Project
from ..engine.stacks import StackEntry
from ..engine.trial_runner import TrialRunner
from ..evaluators.base import Evaluator
from ..model.errors import InputError
from ..model.gate import Rule
from ..model.result import JudgeUsage, Result, sum_judge_usage
from .examples import Example


@dataclass(frozen=True, slots=True)
class JudgingResult:
    results: list[list[Result]]
    """For each example, the result that determines its outcome in each repeat."""
    usage: list[JudgeUsage]
    warnings: list[str]


def find_dimension(project: Project, name: str, gate: dict[str, Any]) -> StackEntry:
    """Return the dimension `name` with one rule: from `gate`, else the default stack, else its default."""
    stack = project.default_stack
    entry = stack.entries.get(name) if stack and not gate else None
    if entry is None or not any(rule.has_threshold for rule in entry.rules):
        entries = project.stacks.resolve({name: gate or True}, "calibrate", "command line").entries
        if len(entries) > 1:
            raise InputError(f"{name} has several dimensions. Calibrate one at a time: {', '.join(entries)}.")
        (entry,) = entries.values()
    rules_by_threshold = {rule.threshold: rule for rule in entry.rules if rule.has_threshold}
    if len(rules_by_threshold) > 1:
        raise InputError(
            f"the stack has several thresholds for {name} ({'; '.join(rules_by_threshold)}). "
            "Choose one with --min, --max or --labels."
        )
    return dataclasses.replace(entry, rules=tuple(rules_by_threshold.values()))


def judge_examples(
    project: Project,
    entry: StackEntry,
    examples: Sequence[Example],
    repeats: int,
    progress: Callable[[int], object] = lambda completed_count: None,
) -> JudgingResult:
    """Score each example `repeats` times on `entry`. Call `progress` with the count of finished ones."""
    (rule,) = entry.rules
    for example in examples:
        _validate_example(example, entry.evaluator)
    check = Check(entry.evaluator, {entry.part: entry.rules})
    plan = Plan((check,), entry.rules, entry.rules)
    # Each repeat has its own trial number. Otherwise the verdict store would return the first response.
    trial_numbers = range(1, repeats + 1)
    results = []
    usage = []
    with contextlib.closing(TrialRunner(project)) as runner:
        runner.prepare((example.case, plan) for example in examples)
        pending_by_example = [
            [runner.score_session(example.case, plan, example.session, number) for number in trial_numbers]
            for example in examples
        ]
        for example, pending_trials in zip(examples, pending_by_example, strict=True):
            trials = [trial.finish() for trial in pending_trials]
            results.append([_select_worst_result(example, trial.results, rule) for trial in trials])
            for trial in trials:
                usage += trial.spend
            progress(len(results))
        return JudgingResult(results, sum_judge_usage(usage), sorted(runner.judge_manager.store.warnings))


def _validate_example(example: Example, evaluator: Evaluator) -> None:
    """Raise `InputError` if `example` lacks a required reference, or labels a level that is not scored."""
    prefix = f"{example.case.location}: {evaluator.name}"
    if missing_references := evaluator.needs - example.case.references:
        raise InputError(f"{prefix} needs `{min(missing_references)}`. Add it to the example.")
    if example.turn_index is not None and evaluator.level == "SESSION":
        raise InputError(f"{prefix} does not score individual turns. Remove `turn`.")
    if example.tool_call_index is not None and evaluator.level != "TOOL_CALL":
        raise InputError(f"{prefix} does not score individual tool calls. Remove `tool_call`.")


def _select_worst_result(example: Example, results: Sequence[Result], rule: Rule) -> Result:
    """Return the first error, or else the worst result, for the labelled turns. All of them must pass."""
    labelled_results = [
        result
        for result in results
        if result.turn is None or example.turn_index in (None, result.turn)
        if result.tool_call is None or example.tool_call_index in (None, result.tool_call)
    ]
    if errors := [result for result in labelled_results if result.outcome == "error"]:
        return errors[0]
    if scored_results := [result for result in labelled_results if result.outcome != "not_applicable"]:
        sign = 1 if rule.direction == "higher" else -1
        return min(
            scored_results, key=lambda result: (result.outcome == "passed", sign * (result.value or 0))
        )
    reason = (
        labelled_results[0].reason
        if labelled_results
        else "the evaluator does not score that turn or tool call"
    )
    return Result(dimension=rule.dimension, outcome="error", reason=f"labelled, but not applicable: {reason}")
