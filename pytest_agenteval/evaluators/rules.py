"""`Check.Rules`, which applies a policy to every tool call of a session."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self, override

from pydantic import Field, field_validator

from ..judges.manager import Judge, JudgeManager
from ..model.base import to_jsonable, truncate_lines
from ..model.call_rules import CallRule
from ..model.case import Case
from ..model.errors import InputError
from ..model.evidence import RuleEvidence, RuleViolation
from ..model.operators import is_number
from ..model.trajectory import Step, flatten_steps, get_call_state
from .arguments import ABSENT, convert_to_hashable, describe_differences, format_value
from .base import Score, Target
from .call_filters import validate_filter
from .call_history import CallEntry, CallHistory
from .step_comparison import find_differing_values, matches_step
from .tool_names import ToolsEvaluator, ToolsOptions, describe_misspelling
from .tool_results import decode_call_output
from .trajectory_diff import format_call, format_step

_MAX_LISTED_VIOLATIONS = 12
_MAX_STORED_VIOLATIONS = 100

type _Finding = tuple[CallEntry, str]
"""A call that violates a constraint, and what was observed."""


class RulesOptions(ToolsOptions):
    rules: list[CallRule] = Field(default_factory=list, min_length=1)

    @field_validator("tools")
    @classmethod
    def _reject_tools(cls, tools: list[str] | None) -> None:
        raise ValueError("each rule names its own tool, so Check.Rules has no `tools` option. Remove it.")


class Rules(ToolsEvaluator):
    name = "Check.Rules"
    description = "Every tool call satisfies the case's `rules`, and those in the `rules` option."
    needs = reads = frozenset({"rules"})
    options: RulesOptions = RulesOptions()
    is_filter = False

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        derived = super().derive(name, options, location)
        if derived.options.rules:
            derived.needs = frozenset()
        derived._validate_names(derived.options.rules, location)
        return derived

    @override
    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        for case in cases:
            self._validate_names(case.rules, case.location)

    def _validate_names(self, rules: Iterable[CallRule], location: str) -> None:
        for rule in rules:
            if message := describe_misspelling(rule.collect_tool_names(), (), self.options.known_tools):
                raise InputError(f"{location}: rules: {message}")

    @override
    def get_configured_names(self, case: Case) -> set[str]:
        return {name for rule in (*case.rules, *self.options.rules) for name in rule.collect_tool_names()}

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        self.validate_configured_names(target)
        history = CallHistory(target.session)
        violations = [
            violation
            for rule in (*target.case.rules, *self.options.rules)
            for violation in _iter_violations(rule, history)
        ]
        if not violations:
            return [Score.from_bool(True)]
        lines = [
            f"turn {item.turn + 1}, {item.call} violates {item.expected}: {item.actual}"
            for item in violations
        ]
        reason = "\n".join(truncate_lines(lines, _MAX_LISTED_VIOLATIONS))
        evidence = RuleEvidence(
            kind="rules", violations=violations[:_MAX_STORED_VIOLATIONS], violation_count=len(violations)
        )
        return [dataclasses.replace(Score.from_bool(False, reason), evidence=evidence)]


def _iter_violations(rule: CallRule, history: CallHistory) -> Iterator[RuleViolation]:
    """Yield a violation for each call and each constraint of `rule` that it does not satisfy."""
    entries = history.list_entries(rule.call)
    keyed_entries = [_KeyedEntry(entry, _build_same_key(entry, rule.same)) for entry in entries]
    comparable_entries = [keyed for keyed in keyed_entries if ABSENT not in keyed.key]
    findings_by_constraint = {"same": _check_same(rule, keyed_entries)}
    if rule.after:
        findings_by_constraint["after"] = _check_after(rule.after, rule.same, comparable_entries, history)
    if rule.not_after:
        findings_by_constraint["not_after"] = _check_not_after(
            rule.not_after, rule.same, comparable_entries, history
        )
    if rule.at_most is not None:
        findings_by_constraint["at_most"] = _check_count(rule.at_most, comparable_entries)
    if rule.arguments_include:
        findings_by_constraint["arguments_include"] = _check_arguments(rule, entries)
    for constraint, findings in findings_by_constraint.items():
        for entry, actual in findings:
            yield RuleViolation(
                constraint=constraint,
                turn=entry.turn_index,
                call_index=entry.call_index,
                call=format_call(rule.call, entry.call.arguments),
                expected=_format_constraint(rule, constraint),
                actual=actual,
            )


def _format_constraint(rule: CallRule, constraint: str) -> str:
    """Return the constraint as it is written in a rule, such as `after: get_order, same: ["order"]`."""
    value = getattr(rule, constraint)
    value_text = format_step(value) if isinstance(value, Step) else format_value(value)
    if rule.same and constraint not in ("same", "arguments_include"):
        value_text += f", same: {format_value(rule.same)}"
    return f"`{constraint}: {value_text}`"


class _KeyedEntry(NamedTuple):
    entry: CallEntry
    key: tuple[Hashable, ...]
    """The values of the arguments in `same`."""


def _build_same_key(entry: CallEntry, argument_names: Sequence[str]) -> tuple[Hashable, ...]:
    arguments = entry.call.arguments if isinstance(entry.call.arguments, Mapping) else {}
    return tuple(_convert_to_key(arguments[name]) if name in arguments else ABSENT for name in argument_names)


def _convert_to_key(value: Any) -> Hashable:
    # Models pass one id as 1042 and as "1042".
    is_integer = is_number(value) and value.is_integer()
    return convert_to_hashable(str(int(value)) if is_integer else to_jsonable(value))


def _check_same(rule: CallRule, keyed_entries: Iterable[_KeyedEntry]) -> Iterator[_Finding]:
    for entry, key in keyed_entries:
        if ABSENT in key:
            yield entry, f"the argument {rule.same[key.index(ABSENT)]!r} was not passed"


def _list_step_entries(step: Step, history: CallHistory) -> list[tuple[CallEntry, Step]]:
    """Return each call of a tool that `step` names, with that alternative, in request order."""
    pairs = [
        (entry, leaf) for leaf in flatten_steps([step]) for entry in history.list_entries(str(leaf.name))
    ]
    return sorted(pairs, key=lambda pair: pair[0].requested)


def _check_after(
    step: Step, same: Sequence[str], keyed_entries: Iterable[_KeyedEntry], history: CallHistory
) -> Iterator[_Finding]:
    candidates = _list_step_entries(step, history)
    first_by_key: dict[Hashable, CallEntry] = {}
    matching_entries = (entry for entry, leaf in candidates if matches_step(leaf, entry.call))
    for entry in sorted(matching_entries, key=attrgetter("returned")):
        first_by_key.setdefault(_build_same_key(entry, same), entry)
    for entry, key in keyed_entries:
        first = first_by_key.get(key)
        if first and first.returned < entry.requested:
            continue
        if first and first is not entry and first.requested < entry.returned:
            yield entry, f"it was requested before the result of {first.call.name} had arrived"
            continue
        earlier_pairs = (pair for pair in reversed(candidates) if pair[0].requested < entry.requested)
        if latest_pair := next(earlier_pairs, None):
            yield entry, _describe_unsuitable_call(*latest_pair)
        else:
            tool_names = " or ".join(str(leaf.name) for leaf in flatten_steps([step]))
            yield entry, f"{tool_names} was not called before it"


def _describe_unsuitable_call(entry: CallEntry, step: Step) -> str:
    """Return why the earlier call in `entry` does not satisfy `after`."""
    call = entry.call
    prefix = f"the last earlier call, {format_call(call.name, call.arguments)},"
    if get_call_state(call) != step.state:
        if call.error is not None:
            return f"{prefix} failed: {format_value(call.error)}"
        return f"{prefix} {'succeeded' if call.executed else 'never ran'}"
    differences = "; ".join(describe_differences(*find_differing_values(step, call)))
    return f"{prefix} differs in {differences or 'an argument in `same`'}"


def _check_not_after(
    step: Step, same: Sequence[str], keyed_entries: Iterable[_KeyedEntry], history: CallHistory
) -> Iterator[_Finding]:
    first_by_key: dict[Hashable, CallEntry] = {}
    for entry, leaf in _list_step_entries(step, history):
        # A failed call may have had its effect, or have shown the agent its text.
        accepts_failure = leaf.state == "succeeded" and get_call_state(entry.call) == "failed"
        if matches_step(leaf.replace(fails=True) if accepts_failure else leaf, entry.call):
            key = _build_same_key(entry, same)
            # A call without an argument in `same` cannot be shown to differ, so it precedes every key.
            first_by_key.setdefault(ABSENT if ABSENT in key else key, entry)
        elif get_call_state(entry.call) == "succeeded":
            location = f"`not_after: {leaf.name}`"
            validate_filter(
                leaf.arguments or leaf.arguments_include, entry.call.arguments, "top_level", location
            )
            validate_filter(leaf.result_includes, decode_call_output(entry.call), "nested", location)
    for entry, key in keyed_entries:
        for first in (first_by_key.get(key), first_by_key.get(ABSENT)):
            if first and first.requested < entry.requested:
                call_text = format_call(first.call.name, first.call.arguments)
                yield entry, f"{call_text} was called before it, in turn {first.turn_index + 1}"
                break


def _check_count(max_count: int, keyed_entries: Sequence[_KeyedEntry]) -> Iterator[_Finding]:
    total_counts = Counter(key for _, key in keyed_entries)
    running_counts: Counter[Hashable] = Counter()
    for entry, key in keyed_entries:
        running_counts[key] += 1
        if running_counts[key] > max_count:
            yield entry, f"it is call {running_counts[key]} of {total_counts[key]}"


def _check_arguments(rule: CallRule, entries: Iterable[CallEntry]) -> Iterator[_Finding]:
    step = Step.model_construct(name=rule.call, arguments_include=rule.arguments_include)
    for entry in entries:
        differences = describe_differences(*find_differing_values(step, entry.call), "it was not passed")
        if description := "; ".join(differences):
            yield entry, description
