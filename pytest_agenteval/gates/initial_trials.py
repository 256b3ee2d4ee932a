"""Planning the initial round: which trials each case runs, and which evaluators score them."""

import functools

from ..model.suite import CaseSpec, Suite, TrialRequest, TrialRequests
from .baseline import Baseline, BaselineCase
from .pairing import is_comparable, match_baseline_ids

BASELINE_TRIAL_COUNT = 5
SHARD_TRIAL_COUNT = 3
"""A merge cannot request another round for the whole suite, so shards start with more trials."""


def plan_initial_trials(suite: Suite, baseline: Baseline | None) -> TrialRequests:
    """Return the trials that the run is required to start with."""
    options = suite.options
    if baseline is None or options.mode not in ("extend", "fill"):
        return {
            case.id: _build_request(1, _count_trials(case, suite, baseline)) for case in suite.shard_cases
        }
    baseline_ids = match_baseline_ids(suite.cases, baseline, suite.selection)
    requests = {}
    for case in suite.shard_cases:
        trial_count = _count_trials(case, suite, baseline)
        baseline_case = baseline.cases.get(baseline_ids.get(case.id, ""))
        if options.mode == "extend":
            requests[case.id] = _build_request(_get_next_trial_number(case, baseline_case), trial_count)
        elif request := _plan_fill(case, baseline_case, trial_count, suite, baseline):
            requests[case.id] = request
    return requests


@functools.cache
def _build_request(first_number: int, trial_count: int, omitted: tuple[str, ...] = ()) -> TrialRequest:
    return TrialRequest(tuple(range(first_number, first_number + trial_count)), omitted)


def _count_trials(case: CaseSpec, suite: Suite, baseline: Baseline | None) -> int:
    """Return the number of initial trials of a case."""
    default_count = suite.options.default_trial_count
    if case.trial_count:
        return case.trial_count
    if suite.options.is_recording:
        return max(default_count or 0, BASELINE_TRIAL_COUNT)
    return default_count or (SHARD_TRIAL_COUNT if suite.selection.shard and baseline else 1)


def _get_next_trial_number(case: CaseSpec, baseline_case: BaselineCase | None) -> int:
    """Return the first unused trial number. Reusing one would repeat that trial's stored judge responses."""
    return baseline_case.last_trial_number + 1 if baseline_case and case.live else 1


def _plan_fill(
    case: CaseSpec, baseline_case: BaselineCase | None, trial_count: int, suite: Suite, baseline: Baseline
) -> TrialRequest | None:
    """Return the trials that the baseline lacks for `case`, or None if it lacks none."""
    if case.status != "passed":
        return None
    if (
        baseline_case is None
        or baseline_case.skip_accepted  # recording it again ends the acceptance
        or case.fingerprint not in ("", baseline_case.fingerprint)
        or suite.options.is_case_named(case.id, case.name)
    ):
        return _build_request(1, trial_count)
    rules = [suite.rules[rule_id] for rule_id in case.rules]
    missing_counts: dict[str, int] = {}
    for rule in rules:
        dimensions = [
            name for name in baseline_case.scores if rule.dimension in (name, name.partition("/")[0])
        ]
        missing_count = trial_count
        if dimensions and is_comparable(rule, baseline):
            missing_count = max(baseline_case.lost_trials.get(name, 0) for name in dimensions)
        if missing_count and rule.evaluator_name not in case.waived:
            missing_counts[rule.evaluator_name] = max(
                missing_count, missing_counts.get(rule.evaluator_name, 0)
            )
    if not missing_counts:
        return None
    omitted = tuple(sorted({rule.evaluator_name for rule in rules} - missing_counts.keys()))
    first_number = _get_next_trial_number(case, baseline_case)
    return _build_request(first_number, max(missing_counts.values()) if case.live else trial_count, omitted)
