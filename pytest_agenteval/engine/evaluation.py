"""`evaluate_suite`: the one loop from a suite to a finished run."""

from typing import Protocol

from ..gates.baseline import Baseline
from ..gates.decision import build_run, plan_additional_trials
from ..gates.initial_trials import plan_initial_trials
from ..model.errors import InputError, format_suggestion
from ..model.run import Run
from ..model.suite import ACCEPT_ALL, RoundResult, Suite, TrialRequests, list_case_aliases

_RECORD_COMMAND = "pytest --agenteval --agenteval-update-baseline"


class TrialExecutor(Protocol):
    def run_trials(self, requests: TrialRequests) -> RoundResult:
        """Run one round. A requested trial that is absent from the result makes the run incomplete."""


def evaluate_suite(suite: Suite, executor: TrialExecutor, baseline: Baseline | None) -> Run:
    """Run the initial trials, then the additional ones that the baseline gate requests, and decide."""
    rounds: list[RoundResult] = []
    requests = plan_initial_trials(suite, baseline)
    while requests or not rounds:
        rounds.append(executor.run_trials(requests).replace(requests=requests))
        requests = plan_additional_trials(suite, rounds, baseline)
    return build_run(suite, rounds, baseline)


def validate_suite(suite: Suite, baseline: Baseline | None, baseline_name: str) -> None:
    """Raise `InputError` if a gate needs a baseline that does not exist, or an accepted name is unknown."""
    if baseline is None and suite.options.mode == "gate":
        for rule in suite.rules.values():
            if rule.needs_baseline and rule.blocking and not rule.withheld:
                raise InputError(
                    f"{rule.dimension} is gated against the baseline, and {baseline_name} does not exist. "
                    f"Record it, and commit it: {_RECORD_COMMAND}"
                )
    if not suite.options.accepted:
        return
    for name in sorted(suite.options.accepted):
        case_ids = [case.id for case in suite.cases if name in (case.name, case.id.partition("::")[2])]
        if len(case_ids) > 1:
            raise InputError(
                f"cannot accept {name!r}, which names several cases. Use one of: {', '.join(case_ids[:5])}."
            )
    baseline = baseline or Baseline()
    known_names = {ACCEPT_ALL, *baseline.dimensions, *(rule.dimension for rule in suite.rules.values())}
    known_names.update(alias for case in suite.cases for alias in list_case_aliases(case.id, case.name))
    known_names.update(alias for case_id in baseline.cases for alias in list_case_aliases(case_id))
    # The dimensions of an interactive test, and an evaluator's undeclared parts, are not known yet.
    if not any(case.is_interactive for case in suite.cases):
        for name in sorted(suite.options.accepted - known_names):
            if name.partition("/")[0] not in known_names:
                raise InputError(
                    f"cannot accept {name!r}, which is no case, file or dimension of the suite or its "
                    f"baseline. {format_suggestion(name, known_names)}"
                )
