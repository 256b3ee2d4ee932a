"""Reconciling a run with the checks that its baseline requires."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..model.gate import Rule
from ..model.result import CaseResult
from ..model.run import Finding, FindingKind
from ..model.selection import Selection, get_case_file, is_within
from ..model.suite import GateOptions, Suite
from .baseline import Baseline, BaselineCase

SKIP_KINDS: frozenset[FindingKind] = frozenset({"skipped", "xfailed", "dropped"})


@dataclass(slots=True)
class Reconciliation:
    """The baseline's checks that a run did not perform. Cases are given by their id in the baseline."""

    deselected: list[str] = field(default_factory=list)
    """Cases that the command line left out."""
    has_deselected_dimensions: bool = False
    """Whether the command line's stack lacks a dimension of the baseline."""
    unscored: dict[str, FindingKind] = field(default_factory=dict)
    """All other cases that were not scored, with the reason."""
    removed_dimensions: dict[str, list[str]] = field(default_factory=dict)
    """For each case, the dimensions that no rule of it gates any longer."""
    waived: set[str] = field(default_factory=set)
    """Those of `unscored` that do not fail the run."""

    def list_findings(self, options: GateOptions) -> list[Finding]:
        """Return one finding for each reason why required checks were not performed."""
        ids_by_kind: defaultdict[FindingKind, list[str]] = defaultdict(list)
        for case_id, kind in sorted(self.unscored.items()):
            if case_id not in self.waived:
                ids_by_kind[kind].append(case_id)
        findings = [Finding(kind=kind, cases=case_ids) for kind, case_ids in ids_by_kind.items()]
        ids_by_dimension: defaultdict[str, list[str]] = defaultdict(list)
        for case_id, dimensions in sorted(self.removed_dimensions.items()):
            for dimension in dimensions:
                if not options.is_dimension_accepted(dimension) and not options.is_case_accepted(case_id):
                    ids_by_dimension[dimension].append(case_id)
        findings += [
            Finding(kind="dimension_removed", cases=case_ids, dimensions=[dimension])
            for dimension, case_ids in sorted(ids_by_dimension.items())
        ]
        return findings


def list_all_cases(suite: Suite, case_results: Sequence[CaseResult]) -> list[CaseResult]:
    """Return `case_results`, followed by an empty result for each case of `suite` that ran no trial."""
    result_ids = {case.id for case in case_results}
    return [*case_results, *(case.to_empty_result() for case in suite.cases if case.id not in result_ids)]


def reconcile_with_baseline(
    suite: Suite,
    cases: Sequence[CaseResult],
    rules: Mapping[str, Rule],
    baseline: Baseline,
    baseline_ids: Mapping[str, str],
) -> Reconciliation:
    """Classify every pair of a case and a dimension in `baseline` that `cases` do not check."""
    reconciliation = Reconciliation()
    selection = suite.selection
    cases_by_baseline_id = {baseline_ids[case.id]: case for case in cases if case.id in baseline_ids}
    interactive_ids = {case.id for case in suite.cases if case.is_interactive}
    absent_cases = _AbsentCaseClassifier(selection)
    non_blocking_dimensions = _find_non_blocking_dimensions(rules)
    for baseline_id, baseline_case in baseline.cases.items():
        case = cases_by_baseline_id.get(baseline_id)
        if case and case.is_gated:
            # The rules of an interactive test are complete only once it has run to its end.
            if case.id not in interactive_ids or (case.trials and case.status in ("passed", "tolerated")):
                dimensions = _list_ungated_dimensions(case, baseline_case, rules)
                _add_removed_dimensions(reconciliation, baseline_id, dimensions, selection)
            continue
        kind = _get_skip_kind(case) if case else absent_cases.classify(baseline_id)
        if kind is None:
            if not selection.is_other_runners_case(baseline_id):
                reconciliation.deselected.append(baseline_id)
            continue
        reconciliation.unscored[baseline_id] = kind
        if (
            non_blocking_dimensions.issuperset(baseline_case.scored_dimensions)
            or (kind in SKIP_KINDS and baseline_case.skip_accepted)
            or (kind == "deleted" and suite.options.is_recording)
            or suite.options.is_case_accepted(baseline_id, case.name if case else "")
        ):
            reconciliation.waived.add(baseline_id)
    return reconciliation


def _get_skip_kind(case: CaseResult) -> FindingKind:
    return "skipped" if case.status == "skipped" else "xfailed"


def _find_non_blocking_dimensions(rules: Mapping[str, Rule]) -> set[str]:
    """Return the dimensions all of whose rules have `blocking = false`."""
    blocking_dimensions = {rule.dimension for rule in rules.values() if rule.blocking}
    return {rule.dimension for rule in rules.values()} - blocking_dimensions


def _list_ungated_dimensions(
    case: CaseResult, baseline_case: BaselineCase, rules: Mapping[str, Rule]
) -> list[str]:
    """Return the dimensions on which the baseline scores the case, and that no rule gates or waives."""
    gated_dimensions = {rules[rule_id].dimension for rule_id in case.rules}
    ungated_dimensions = []
    for dimension in baseline_case.scored_dimensions:
        evaluator_name = dimension.partition("/")[0]
        # A rule for a whole evaluator gates the parts that it names only when it returns.
        if evaluator_name not in case.waived and gated_dimensions.isdisjoint([dimension, evaluator_name]):
            ungated_dimensions.append(dimension)
    return ungated_dimensions


def _add_removed_dimensions(
    reconciliation: Reconciliation, baseline_id: str, dimensions: list[str], selection: Selection
) -> None:
    if dimensions and selection.overrides_stack:
        reconciliation.has_deselected_dimensions = True
    elif dimensions:
        reconciliation.removed_dimensions[baseline_id] = dimensions


class _AbsentCaseClassifier:
    """Explains why a case of the baseline is not among the suite's cases."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._deselected_ids = set(selection.deselected)
        self._dropped_ids = set(selection.dropped)
        self._collected_files = set(selection.collected_files)

    def classify(self, case_id: str) -> FindingKind | None:
        """Return the reason, or None if the command line left the case out."""
        if case_id in self._deselected_ids or not self._selection.is_in_scope(case_id):
            return None
        if case_id in self._dropped_ids:
            return "dropped"
        if any(is_within(case_id, prefix) for prefix in self._selection.skipped_files):
            return "skipped"
        return "deleted" if get_case_file(case_id) in self._collected_files else "uncollected"
