"""Converting an item's trials to its failure."""

from collections.abc import Iterable, Sequence

import pytest

from ..engine.pending_trial import is_test_assertion
from ..gates.violations import Violation, find_violations
from ..model.errors import EvaluationFailed
from ..model.gate import Rule
from ..model.result import Result, Trial
from ..reports.failure import format_failure_message
from ..runtime.exceptions import format_exception_message


class Failed(EvaluationFailed, pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """pytest shows it without a traceback, which would contain only our frames."""

    __module__ = "builtins"  # keeps the short summary short

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.msg = message
        self.pytrace = False


def build_failure(violations: Sequence[Violation], trials: Sequence[Trial], *, is_verbose: bool) -> Failed:
    """Return one exception that lists all `violations`."""
    failure = Failed(format_failure_message(violations, trials, is_verbose=is_verbose))
    failure.results = [result for trial in trials for result in trial.results]
    return failure


def find_fatal_violations(
    rules: Iterable[Rule], trials: Sequence[Trial], *, ignores_rates: bool
) -> list[Violation]:
    """Return the violations that fail the item. With `ignores_rates`, a rate excuses none."""
    return [
        violation
        for violation in find_violations(rules, trials)
        if not violation.is_tolerated or (ignores_rates and violation.rule.blocking)
    ]


def is_fatal_immediately(violation: Violation, trial_count: int) -> bool:
    """Return whether none of the item's `trial_count` trials could make up for `violation`."""
    if violation.is_tolerated:
        return False
    return trial_count == 1 or violation.errors > 0 or violation.rule.case_pass_rate is None


def build_unevaluated_trial(
    number: int, error: BaseException, rules: Iterable[Rule], phase: str = "call"
) -> Trial:
    """Return the trial of a test that raised `error` before any evaluator ran."""
    if phase == "call" and (is_test_assertion(error) or isinstance(error, pytest.fail.Exception)):
        return Trial(number=number, results=[], test_failure=format_exception_message(error))
    reason = f"the test failed before it was evaluated: {format_exception_message(error)}"
    dimensions = dict.fromkeys(rule.dimension for rule in rules)
    results = [Result(dimension=dimension, outcome="error", reason=reason) for dimension in dimensions]
    return Trial(number=number, results=results, error=reason)
