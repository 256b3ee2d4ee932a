"""Rebuilding a suite and its trials from finished runs, to merge shards or compare two runs."""

from collections.abc import Mapping, Sequence

from ..model.errors import InputError
from ..model.run import Run
from ..model.selection import Selection
from ..model.suite import CaseSpec, GateOptions, RoundResult, Suite
from .baseline import Baseline

_RERUN_ADVICE = "Run them all on one commit, with the same options."


def rebuild_suite(
    runs: Sequence[Run], selection: Selection, options: GateOptions
) -> tuple[Suite, RoundResult]:
    """Return the suite that `runs` evaluated together, and their trials as one round."""
    cases = [case for run in runs for case in run.cases]
    specs = [
        CaseSpec(
            id=case.id, name=case.name, fingerprint=case.fingerprint, rules=tuple(case.rules), live=case.live
        )
        for case in cases
    ]
    suite = Suite(
        cases=specs,
        rules={rule.id: rule for run in runs for rule in run.rules.values()},
        selection=selection,
        options=options.replace(allows_additional_trials=False),
    )
    return suite, RoundResult(case_results=cases)


def merge_shards(shards: Mapping[str, Run], options: GateOptions) -> tuple[Suite, RoundResult]:
    """Return the suite and trials of a sharded run, from its shards keyed by file name."""
    missing_numbers, shard_count = _validate_shards(shards)
    runs = list(shards.values())
    for name, run in shards.items():
        if options.is_recording and run.mode == "gate" and any(case.live for case in run.cases):
            raise InputError(
                f"{name}: ran too few trials for a baseline. Run the shards with "
                f"--agenteval-{options.mode}-baseline."
            )
    suite, round_result = rebuild_suite(runs, runs[0].selection.replace(shard=None), options)
    if any(rule != suite.rules[rule.id] for run in runs for rule in run.rules.values()):
        raise InputError(f"the shards were run with different judges or rubrics. {_RERUN_ADVICE}")
    reasons = [f"{name}: {reason}" for name, run in shards.items() for reason in run.incomplete]
    reasons += [f"shard {number}/{shard_count} is missing" for number in missing_numbers]
    if len({case.id for case in suite.cases}) < len(suite.cases):
        raise InputError(f"a case occurs in more than one shard. {_RERUN_ADVICE}")
    # The notes of a recording's shards only ask for this merge.
    notes = [] if options.is_recording else [note for run in runs for note in run.notes]
    return suite, round_result.replace(incomplete_reasons=reasons, notes=notes)


def _validate_shards(shards: Mapping[str, Run]) -> tuple[list[int], int]:
    """Raise `InputError` unless all shards belong to one run. Return the missing numbers and the total."""
    names_by_number: dict[int, str] = {}
    first_name, first_run = next(iter(shards.items()))
    shard_count = 0
    for name, run in shards.items():
        if run.selection.shard is None:
            raise InputError(f"{name}: is not a shard. Run with --agenteval-shard I/N and --agenteval-json.")
        number, count = run.selection.shard
        shard_count = shard_count or count
        if count != shard_count or run.suite != first_run.suite:
            raise InputError(
                f"{name} and {first_name} are shards of different suites: their cases or stacks differ. "
                f"{_RERUN_ADVICE}"
            )
        if run.commit != first_run.commit:
            raise InputError(
                f"{name} ran on commit {run.commit} and {first_name} on {first_run.commit}. {_RERUN_ADVICE}"
            )
        other_name = names_by_number.setdefault(number, name)
        if other_name != name:
            raise InputError(f"{name} and {other_name} are both shard {number}/{count}. Give each once.")
    return [number for number in range(1, shard_count + 1) if number not in names_by_number], shard_count


def validate_trials_are_new(round_result: RoundResult, baseline: Baseline) -> None:
    """Raise `InputError` if extending `baseline` with these trials could count one of them twice."""
    for case in round_result.case_results:
        entry = baseline.cases.get(case.id)
        if entry and case.live and case.trials and case.trials[0].number <= entry.last_trial_number:
            raise InputError(
                f"the baseline already holds trial {case.trials[0].number} of {case.name}, and no trial may "
                "count twice. Run the shards again with --agenteval-extend-baseline."
            )
