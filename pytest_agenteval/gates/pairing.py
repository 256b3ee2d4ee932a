"""Pairing a run's cases with the baseline's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..model.gate import Rule
from ..model.result import CaseResult
from ..model.run import IdentityChange
from ..model.selection import Selection, get_case_file
from ..model.suite import CaseSpec
from .baseline import Baseline
from .measure import Measure
from .sequential_test import Observation, Pair, Series

REVISION_KEY = "revision"
"""The identity key that a release increments when it fixes how an evaluator scores."""
RESPONSE_MODEL_KEY = "response model"
"""The key, in a baseline's identity, of the comma-separated models that answered the judge requests."""


class IdentifiedCase(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def fingerprint(self) -> str: ...


def _get_test_name(case_id: str) -> str:
    return case_id.partition("::")[2]


def _get_scenario_id(case_id: str) -> str:
    """Return the parameter id of a test such as `test_refund[late]`, or else the whole test name."""
    test_name = _get_test_name(case_id)
    return test_name.partition("[")[2].removesuffix("]") or test_name


def match_renamed_cases(
    old_fingerprints: Mapping[str, str], new_cases: Sequence[IdentifiedCase]
) -> dict[str, str]:
    """Return the old id of each of `new_cases` that has the content of an old case, keyed by its new id.

    Among cases with equal content, equal names match first. The rest match only if their numbers agree.
    """
    old_ids: dict[str, str] = {}
    name_getters: list[Callable[[str], str]] = [_get_test_name, _get_scenario_id, lambda _: ""]
    for get_name in name_getters:
        matched_ids = set(old_ids.values())
        groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for old_id, fingerprint in old_fingerprints.items():
            if old_id not in matched_ids:
                groups[fingerprint, get_name(old_id)][0].append(old_id)
        for case in new_cases:
            if case.id not in old_ids:
                groups[case.fingerprint, get_name(case.id)][1].append(case.id)
        for old_group, new_group in groups.values():
            if len(old_group) == len(new_group):
                old_ids.update(zip(sorted(new_group), sorted(old_group), strict=True))
    return old_ids


def match_baseline_ids(
    cases: Sequence[IdentifiedCase], baseline: Baseline, selection: Selection
) -> dict[str, str]:
    """Return each case's id in the baseline: the same id or, for a renamed case, the id with its content."""
    baseline_ids = {case.id: case.id for case in cases if case.id in baseline.cases}
    new_cases = [case for case in cases if case.id not in baseline_ids]
    if not new_cases:
        return baseline_ids
    existing_ids = {*baseline_ids, *selection.deselected, *selection.dropped}
    absent_fingerprints = {
        case_id: case.fingerprint
        for case_id, case in baseline.cases.items()
        if case_id not in existing_ids
        and (selection.is_in_scope(case_id) or get_case_file(case_id) in selection.missing_files)
    }
    return baseline_ids | match_renamed_cases(absent_fingerprints, new_cases)


def apply_renames(
    selection: Selection, selected: Sequence[CaseSpec], unselected: Sequence[CaseSpec], baseline: Baseline
) -> Selection:
    """Return `selection` with the baseline's id for each `unselected` case that was renamed or moved."""
    fingerprints_by_name = {
        _get_test_name(case_id): case.fingerprint for case_id, case in baseline.cases.items()
    }
    # An interactive test's content is unknown unless it runs, so only its name can identify it.
    cases = [
        case
        if case.fingerprint
        else case.replace(fingerprint=fingerprints_by_name.get(_get_test_name(case.id), ""))
        for case in unselected
    ]
    baseline_ids = match_baseline_ids([*selected, *cases], baseline, selection)
    return selection.replace(
        deselected=[baseline_ids.get(case_id, case_id) for case_id in selection.deselected],
        dropped=[baseline_ids.get(case_id, case_id) for case_id in selection.dropped],
    )


def find_identity_changes(baseline: Mapping[str, str], candidate: Mapping[str, str]) -> list[IdentityChange]:
    """Return the differences between two evaluator identities that make their scores incomparable."""
    return [
        IdentityChange(key=key, baseline=baseline.get(key), candidate=candidate.get(key))
        for key in sorted({*baseline, *candidate} - {REVISION_KEY, RESPONSE_MODEL_KEY})
        if baseline.get(key) != candidate.get(key)
    ]


def is_comparable(rule: Rule, baseline: Baseline) -> bool:
    """Return whether the baseline's scores on the rule's dimension, if any, came from the same evaluator."""
    return not find_identity_changes(baseline.dimensions.get(rule.dimension, rule.identity), rule.identity)


@dataclass(slots=True)
class Pairing:
    """One rule's cases, divided into those with baseline scores and those without."""

    measure: Measure
    pairs: list[Pair] = field(default_factory=list)
    new_cases: dict[str, list[Observation | None]] = field(default_factory=dict)
    """The candidate observations of each case that has no baseline score on this dimension."""
    baseline_trial_counts: dict[str, int] = field(default_factory=dict)
    """For each paired case. It includes the trials to which the dimension did not apply."""

    @property
    def series(self) -> Series:
        tolerance = (self.measure.rule.tolerance or 0) / abs(self.measure.unit)
        return Series(self.pairs, self.measure.bounded, tolerance)


def pair_cases(
    rule: Rule,
    cases: Sequence[CaseResult],
    baseline: Baseline,
    baseline_ids: Mapping[str, str],
    *,
    can_extend: bool,
    can_confirm: bool,
) -> Pairing:
    """Pair `cases` with their baseline scores under `rule`. The flags apply to live cases; see `Pair`."""
    measure = Measure.from_rule(rule)
    pairing = Pairing(measure)
    for case in cases:
        candidate = measure.convert_trials(case.initial_trials)
        initial_count = len(candidate)
        if not initial_count or rule.evaluator_name in case.waived:
            continue
        candidate += measure.convert_trials(trial for trial in case.trials if trial.confirming)
        baseline_case = baseline.cases.get(baseline_ids.get(case.id, ""))
        stored_trials = baseline_case.scores.get(rule.dimension, []) if baseline_case else []
        observations = measure.convert_stored_trials(stored_trials)
        if baseline_case and observations:
            can_rerun = case.live and case.status != "error"
            pair = Pair(
                case.id,
                observations,
                candidate,
                initial_count,
                is_extendable=can_rerun and can_extend,
                is_confirmable=can_rerun and can_confirm,
                is_edited=baseline_case.fingerprint != case.fingerprint,
            )
            pairing.pairs.append(pair)
            pairing.baseline_trial_counts[case.id] = len(stored_trials)
        elif any(candidate):
            pairing.new_cases[case.id] = candidate
    return pairing
