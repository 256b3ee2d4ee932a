"""The baseline gate: comparing each dimension of a run with the baseline."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..model.gate import Rule
from ..model.run import Comparison, Finding, FindingKind, IdentityChange, Run, Verdict
from ..model.suite import Suite
from .applicability import check_applicability
from .baseline import Baseline
from .effect_size import build_comparison
from .measure import Measure
from .pairing import (
    RESPONSE_MODEL_KEY,
    REVISION_KEY,
    Pairing,
    find_identity_changes,
    is_comparable,
    pair_cases,
)
from .sequential_test import (
    MAX_ROUNDS,
    AlphaLevels,
    Observation,
    SequentialResult,
    allocate_alpha,
    find_broken_cases,
    is_reliable,
    run_sequential_test,
)
from .verdicts import group_cases_by_rule

EXTEND_ALPHA = 0.001
"""Extending corrects a lucky baseline, so only a drop this significant refuses it."""
_ERROR_KINDS: frozenset[FindingKind] = frozenset(
    {"no_baseline", "new_dimension", "incomparable", "baseline_never_passes"}
)


@dataclass(slots=True)
class BaselineComparison:
    verdicts: dict[str, Verdict]
    """By rule id."""
    required_counts: defaultdict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """By case id and rule id, how many more trials a final verdict needs."""


def is_compared_with_baseline(rule: Rule) -> bool:
    """Return whether the baseline gate applies. A quantity such as latency must opt in."""
    return not rule.metric.quantity or rule.needs_baseline or rule.tolerance is not None


def add_findings(verdict: Verdict, findings: Sequence[Finding]) -> Verdict:
    """Return `verdict` as failed, or as an error, because of the baseline gate's `findings`."""
    if not findings:
        return verdict
    is_error = verdict.outcome == "error" or any(finding.kind in _ERROR_KINDS for finding in findings)
    return verdict.replace(
        outcome="error" if is_error else "failed", findings=[*findings, *verdict.findings], own_test=True
    )


def has_no_passing_trial(rule: Rule, baseline: Baseline) -> bool:
    """Return whether only the baseline gates `rule`, and it has scores for it of which none passes."""
    if rule.pass_rate != "baseline" or rule.case_pass_rate is not None or rule.mean is not None:
        return False
    outcomes = _list_baseline_outcomes(rule, baseline)
    return outcomes == {False}


def _list_baseline_outcomes(rule: Rule, baseline: Baseline) -> set[bool]:
    """Return the distinct values of `passed` among all the baseline's trials under `rule`."""
    measure = Measure.from_rule(rule)
    return {
        observation.passed
        for case in baseline.cases.values()
        for observation in measure.convert_stored_trials(case.scores.get(rule.dimension, []))
    }


def compare_with_baseline(
    suite: Suite, run: Run, baseline: Baseline, baseline_ids: Mapping[str, str]
) -> BaselineComparison:
    """Add the baseline gate to the verdicts of `run`, and count the trials that it still needs."""
    return _BaselineGate(suite, run, baseline, baseline_ids).compare()


class _BaselineGate:
    def __init__(self, suite: Suite, run: Run, baseline: Baseline, baseline_ids: Mapping[str, str]) -> None:
        self._suite = suite
        self._options = suite.options
        self._run = run
        self._baseline = baseline
        self._baseline_ids = baseline_ids
        self._cases = {case.id: case for case in run.cases}
        self._cases_by_rule = group_cases_by_rule(run)
        self._output = BaselineComparison({verdict.rule: verdict for verdict in run.gates})

    def compare(self) -> BaselineComparison:
        pairings = []
        for verdict in self._run.gates:
            rule = self._run.rules[verdict.rule]
            # A recording stores the trials that did not error, so those are compared.
            has_blocking_errors = verdict.errors and not self._options.is_recording
            if rule.withheld or has_blocking_errors or not verdict.trials:
                continue
            pairing = self._pair(rule, verdict)
            if is_comparable(rule, self._baseline):
                pairings.append(pairing)
            elif is_compared_with_baseline(rule):
                self._output.verdicts[rule.id] = self._reject_incomparable(verdict, pairing)
        levels = self._allocate_alpha(pairings)
        for pairing in pairings:
            if self._suite.selection.is_shard:
                self._confirm_shard_cases(pairing, levels)
            else:
                self._output.verdicts[pairing.measure.rule.id] = self._decide(pairing, levels)
        return self._output

    def _pair(self, rule: Rule, verdict: Verdict) -> Pairing:
        options = self._options
        # More trials cannot change the build for a gate that has failed or does not block.
        has_failed = verdict.outcome == "failed" and bool(verdict.scored) and not options.is_recording
        can_confirm = rule.blocking and not has_failed and options.mode != "compare"
        can_extend = can_confirm and options.allows_additional_trials and options.mode != "extend"
        cases = self._cases_by_rule[rule.id]
        return pair_cases(
            rule, cases, self._baseline, self._baseline_ids, can_extend=can_extend, can_confirm=can_confirm
        )

    def _allocate_alpha(self, pairings: Sequence[Pairing]) -> AlphaLevels:
        blocking_series = [
            pairing.series
            for pairing in pairings
            if pairing.measure.rule.blocking and is_compared_with_baseline(pairing.measure.rule)
        ]
        min_pair_count = 1
        if self._suite.selection.is_shard:
            # A shard must run at least as many confirming trials as the merge of all shards will require.
            min_pair_count = max(
                sum(len(case.rules) for case in self._suite.cases),
                sum(len(case.scores) for case in self._baseline.cases.values()),
            )
        levels = allocate_alpha(blocking_series, min_pair_count)
        return levels._replace(dimension=EXTEND_ALPHA) if self._options.mode == "extend" else levels

    def _reject_incomparable(self, verdict: Verdict, pairing: Pairing) -> Verdict:
        """Return the verdict for a dimension whose judge, rubric, scale or back end has changed."""
        rule = pairing.measure.rule
        comparison = build_comparison(pairing, SequentialResult()).replace(
            outcome="error",
            identity_changes=find_identity_changes(self._baseline.dimensions[rule.dimension], rule.identity),
            p_value=None,
            detectable_drop=None,
            worse=[],
            better=[],
        )
        if self._options.is_dimension_accepted(rule.dimension) or self._suite.selection.is_shard:
            return verdict
        return add_findings(verdict.replace(comparison=comparison), [Finding(kind="incomparable")])

    def _confirm_shard_cases(self, pairing: Pairing, levels: AlphaLevels) -> None:
        """Request the trials that the merge needs to decide single cases, since it cannot run any."""
        if is_compared_with_baseline(pairing.measure.rule):
            result = SequentialResult()
            find_broken_cases(pairing.series, levels.case, result)
            self._request_trials(pairing, result.required_counts)
            self._check_new_cases(pairing)
        self._request_trials(pairing, check_applicability(pairing, levels.case).required_counts)

    def _decide(self, pairing: Pairing, levels: AlphaLevels) -> Verdict:
        rule = pairing.measure.rule
        verdict = self._output.verdicts[rule.id]
        enforced = self._exclude_accepted_cases(pairing)
        applicability = check_applicability(enforced, levels.case)
        self._request_trials(enforced, applicability.required_counts)
        findings = _build_findings("nothing_to_judge", applicability.lost)
        if not is_compared_with_baseline(rule) or not verdict.scored:
            return add_findings(verdict, findings)
        findings += self._check_new_cases(enforced)
        if rule.dimension not in self._baseline.dimensions:
            if rule.needs_baseline and not self._options.is_recording:
                findings = [Finding(kind="new_dimension", cases=list(pairing.new_cases))]
            return add_findings(verdict, findings)

        result = run_sequential_test(enforced.series, levels)
        self._find_broken_recordings(enforced, result)
        self._request_trials(enforced, result.required_counts)
        result.unconfirmed += applicability.unconfirmed
        if result.regressed:
            findings.insert(
                0, Finding(kind="regressed" if result.suite_dropped else "broken", cases=result.broken)
            )
        if self._options.mode == "gate" and has_no_passing_trial(rule, self._baseline):
            findings.append(Finding(kind="baseline_never_passes"))
        verdict = verdict.replace(
            comparison=self._build_comparison(enforced, result),
            known_failures=_list_known_failures(pairing),
            own_test=verdict.own_test or verdict.outcome == "passed",
        )
        return add_findings(verdict, findings)

    def _build_comparison(self, pairing: Pairing, result: SequentialResult) -> Comparison:
        rule = pairing.measure.rule
        baseline_revision = self._baseline.dimensions[rule.dimension].get(REVISION_KEY)
        is_revised = baseline_revision != rule.identity.get(REVISION_KEY)
        return build_comparison(pairing, result).replace(
            evaluator_revised=is_revised, response_model_change=self._find_response_model_change(rule)
        )

    def _find_response_model_change(self, rule: Rule) -> IdentityChange | None:
        baseline_models = self._baseline.dimensions[rule.dimension].get(RESPONSE_MODEL_KEY)
        candidate_models = ", ".join(sorted(self._run.get_response_models(rule.evaluator_name)))
        if not baseline_models or candidate_models in ("", baseline_models):
            return None
        return IdentityChange(key=RESPONSE_MODEL_KEY, baseline=baseline_models, candidate=candidate_models)

    def _exclude_accepted_cases(self, pairing: Pairing) -> Pairing:
        """Return `pairing` without the cases whose changes the user has accepted."""
        if not self._options.accepted:
            return pairing
        if self._options.is_dimension_accepted(pairing.measure.rule.dimension):
            return Pairing(pairing.measure)
        accepted_ids = {
            case.id for case in self._run.cases if self._options.is_case_accepted(case.id, case.name)
        }
        return dataclasses.replace(
            pairing,
            pairs=[pair for pair in pairing.pairs if pair.case not in accepted_ids],
            new_cases={key: value for key, value in pairing.new_cases.items() if key not in accepted_ids},
        )

    def _find_broken_recordings(self, pairing: Pairing, result: SequentialResult) -> None:
        """Add failing recorded cases to `result.broken` if the dimension has no source of noise."""
        rule = pairing.measure.rule
        failing_ids = [
            pair.case
            for pair in pairing.pairs
            if not self._cases[pair.case].live
            and _has_failure(pair.candidate)
            and pair.case not in result.broken
        ]
        if not failing_ids or rule.uses_judge or not rule.has_threshold:
            return
        if _list_baseline_outcomes(rule, self._baseline) == {True}:
            result.broken += failing_ids
            result.unconfirmed = [case_id for case_id in result.unconfirmed if case_id not in failing_ids]

    def _check_new_cases(self, pairing: Pairing) -> list[Finding]:
        """Return the findings for cases that have no baseline scores, and request the trials they need."""
        rule = pairing.measure.rule
        if self._options.is_recording:
            return _build_findings("case_never_passes", self._list_new_known_failures(pairing))
        is_known_dimension = rule.dimension in self._baseline.dimensions
        if not rule.needs_baseline or not is_known_dimension or self._options.mode == "compare":
            return []
        if rule.pass_rate != "baseline":
            return _build_findings("new_case_uncompared", list(pairing.new_cases))
        failed_ids = []
        for case_id, observations in pairing.new_cases.items():
            if not _has_failure(observations):
                continue
            if self._cases[case_id].live and rule.blocking and len(observations) < MAX_ROUNDS:
                self._request_trials(pairing, {case_id: MAX_ROUNDS})
            outcomes = [observation.passed for observation in observations if observation]
            if not is_reliable(sum(outcomes), len(outcomes)):
                failed_ids.append(case_id)
        return _build_findings("new_case_failed", failed_ids)

    def _list_new_known_failures(self, pairing: Pairing) -> list[str]:
        """Return the new and edited cases that a recording would store without a passing trial."""
        if not pairing.measure.rule.has_threshold:
            return []
        is_known_dimension = pairing.measure.rule.dimension in self._baseline.dimensions
        new_ids = [
            case_id
            for case_id, observations in pairing.new_cases.items()
            if not _has_pass(observations) and (is_known_dimension or case_id not in self._baseline_ids)
        ]
        edited_ids = [
            pair.case
            for pair in pairing.pairs
            if pair.is_edited
            and _has_pass(pair.baseline)
            and _has_failure(pair.candidate)
            and not _has_pass(pair.candidate[: pair.initial_count])
        ]
        return [*new_ids, *edited_ids]

    def _request_trials(self, pairing: Pairing, required_counts: Mapping[str, int]) -> None:
        """Record how many trials each case lacks to reach its required count on this dimension."""
        rule = pairing.measure.rule
        for case_id, required_count in required_counts.items():
            missing_count = required_count - len(pairing.measure.convert_trials(self._cases[case_id].trials))
            counts = self._output.required_counts[case_id]
            counts[rule.id] = max(missing_count, counts.get(rule.id, 0))


def _build_findings(kind: FindingKind, case_ids: list[str]) -> list[Finding]:
    """Return a list with one finding for `case_ids`, or an empty list if there are none."""
    return [Finding(kind=kind, cases=case_ids)] if case_ids else []


def _has_pass(observations: Sequence[Observation | None]) -> bool:
    return any(observation and observation.passed for observation in observations)


def _has_failure(observations: Sequence[Observation | None]) -> bool:
    return any(observation and not observation.passed for observation in observations)


def _list_known_failures(pairing: Pairing) -> list[str]:
    """Return the cases that pass no trial on either side, under `pass_rate = "baseline"`."""
    if pairing.measure.rule.pass_rate != "baseline":
        return []
    return [pair.case for pair in pairing.pairs if not _has_pass([*pair.baseline, *pair.candidate])]
