"""Planning the checks of one case, before anything is spent."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..evaluators.base import Evaluator
from ..evaluators.internals import get_internals
from ..evaluators.trajectory import TrajectoryMatch
from ..model.base import compute_digest
from ..model.case import Case
from ..model.errors import InputError
from ..model.gate import Rule
from ..model.result import Trial
from .stacks import Stack, StackEntry

DEFAULT_EVALUATORS = {
    "expected_trajectory": "Builtin.TrajectoryExactOrderMatch",
    "expected_response": "Builtin.Correctness",
    "expected_structured_output": "Check.Output",
    "expected_state": "Check.State",
    "expected_guardrail": "Check.Guardrail",
    "assertions": "Builtin.GoalSuccessRate",
    "forbidden_tools": "Check.ForbiddenTools",
    "rules": "Check.Rules",
    "expected_documents": "Retrieval.Recall",
}
"""The evaluator that reads each expectation in a case without a stack."""


@dataclass(frozen=True, slots=True)
class Check:
    """One evaluator, and the rules that apply to the case for each of its parts."""

    evaluator: Evaluator
    rules: Mapping[str, tuple[Rule, ...]]
    missing_reference: str | None = None
    """The expectation whose absence makes an optional check not applicable."""

    @property
    def skip_reason(self) -> str | None:
        """Why the evaluator is not run, or None if it is."""
        if self.missing_reference:
            return f"the case has no `{self.missing_reference}`"
        first_rule = next(iter(self.rules.values()))[0]
        return "not checked: the run has no judge" if first_rule.withheld else None


@dataclass(frozen=True, eq=False)
class Plan:
    """The checks that all cases with the same stacks, tags and kinds of expectation share."""

    checks: tuple[Check, ...] = ()
    rules: tuple[Rule, ...] = ()
    """The rules that apply to the case."""
    declared_rules: tuple[Rule, ...] = ()
    """All rules of the stacks, regardless of their tags."""
    has_unread_expectations: bool = False

    @functools.cached_property
    def evaluators(self) -> list[Evaluator]:
        return [check.evaluator for check in self.checks if not check.missing_reference]

    @functools.cached_property
    def rule_ids(self) -> tuple[str, ...]:
        return tuple(rule.id for rule in self.rules)

    @functools.cached_property
    def waived(self) -> tuple[str, ...]:
        """The stacks' evaluators that do not apply to the case, because of `tags` or `optional`."""
        declared_names = {rule.evaluator_name for rule in self.declared_rules}
        return tuple(sorted(declared_names - {evaluator.name for evaluator in self.evaluators}))

    @functools.cached_property
    def has_slow_evaluator(self) -> bool:
        return any(get_internals(evaluator).is_slow for evaluator in self.evaluators)

    def expand_rules(self, trials: Iterable[Trial]) -> Sequence[Rule]:
        """Return `rules`, with one for each dimension that an evaluator named only in its results."""
        if not any(
            get_internals(check.evaluator).allows_undeclared_parts and "" in check.rules
            for check in self.checks
        ):
            return self.rules
        dimensions = dict.fromkeys(result.dimension for trial in trials for result in trial.results)
        declared_dimensions = {rule.dimension for rule in self.rules}
        rules = []
        for rule in self.rules:
            parts = [
                name
                for name in dimensions
                if name not in declared_dimensions and name.partition("/")[0] == rule.dimension
            ]
            rules += [rule.replace(id=compute_digest([rule.id, name], 8), dimension=name) for name in parts]
            if rule.dimension in dimensions or not parts:
                rules.append(rule)
        return rules


def merge_stacks(stacks: Iterable[Stack]) -> list[StackEntry]:
    """Return the enabled entries of `stacks`. For each dimension, the last stack wins."""
    entries = {dimension: entry for stack in stacks for dimension, entry in stack.entries.items()}
    return [entry for entry in entries.values() if entry.rules]


def build_plan(case: Case, stacks: Sequence[Stack], *, allows_unread: bool = False) -> Plan:
    """Return the checks of `case`. An expectation that none reads is an error, unless `allows_unread`."""
    entries = merge_stacks(stacks)
    rules_by_evaluator: dict[Evaluator, dict[str, tuple[Rule, ...]]] = {}
    for entry in entries:
        if rules := tuple(rule for rule in entry.rules if rule.matches_tags(case.tags)):
            rules_by_evaluator.setdefault(entry.evaluator, {})[entry.part] = rules
    checks = [_build_check(evaluator, rules, case) for evaluator, rules in rules_by_evaluator.items()]
    evaluators = [check.evaluator for check in checks if not check.missing_reference]
    read_fields = {
        name
        for evaluator in evaluators
        for name in get_internals(evaluator).get_needs(case) | evaluator.reads
    }
    unread_fields = sorted(
        case.references_to_check.difference(read_fields, *(stack.ignore for stack in stacks))
    )
    if unread_fields and not allows_unread:
        name = unread_fields[0]
        raise InputError(
            f"{case.location}: no evaluator in its stack reads `{name}`, so it would go unchecked. "
            f'Add {DEFAULT_EVALUATORS[name]} to the stack, or add ignore = ["{name}"].'
        )
    if not evaluators:
        raise InputError(
            f"{case.location}: has nothing to check. Give it an expectation, or a gate that covers it."
        )
    return Plan(
        checks=tuple(checks),
        rules=tuple(rule for check in checks for rules in check.rules.values() for rule in rules),
        declared_rules=tuple(rule for entry in entries for rule in entry.rules),
        has_unread_expectations=bool(unread_fields),
    )


def _build_check(evaluator: Evaluator, rules: Mapping[str, tuple[Rule, ...]], case: Case) -> Check:
    missing_reference = min(get_internals(evaluator).get_needs(case) - case.references, default=None)
    if missing_reference and not all(rule.optional for group in rules.values() for rule in group):
        raise InputError(
            f"{case.location}: {evaluator.name} needs `{missing_reference}`. Add it to the case, "
            "or give that gate `optional = true`."
        )
    if isinstance(evaluator, TrajectoryMatch) and evaluator.covers_whole_session:
        return Check(evaluator, rules)  # Without an expectation, it still fails on a call of its tools.
    return Check(evaluator, rules, missing_reference)
