"""Reporting suite-level verdicts as tests, so that they reach the exit status, the summary and JUnit."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import pytest

from ..model.run import Run, Verdict
from ..model.suite import Suite
from ..reports.content import list_unmet_requirements
from ..reports.failure import format_verdict_violations
from ..reports.formatting import escape_control_characters
from .state import PluginState

_FILE_NAME = "agenteval"
_LAST_FAILED_KEY = "cache/lastfailed"
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


def log_gate_tests(
    session: pytest.Session, suite: Suite, run: Run, teardown_errors: Sequence[str], state: PluginState
) -> None:
    """Log a test for each verdict that the suite decided, and for each other reason why `run` failed."""
    failures = dict(_iter_gate_tests(run, is_verbose=state.is_verbose))
    if teardown_errors:
        failures["teardown"] = "\n\n".join(["a fixture's teardown failed.", *teardown_errors])
    if unmet_requirements := list_unmet_requirements(run):
        failures["required"] = "\n".join(unmet_requirements)
    if run.incomplete:
        failures["complete"] = f"the run is incomplete: {'; '.join(run.incomplete)}"
    elif run.status != "passed" and not session.testsfailed and not any(failures.values()):
        failures["status"] = " ".join([f"the evaluation's status is {run.status}.", *run.notes])
    # These runs may have no item of their own, which pytest would report with exit status 5.
    if run.selection.is_shard:
        failures["shard"] = None
    elif suite.options.mode == "fill" or state.refused_trials:
        failures["baseline"] = None
    for name, failure in failures.items():
        _log_test(session, escape_control_characters(name), failure and escape_control_characters(failure))


def _iter_gate_tests(run: Run, *, is_verbose: bool) -> Iterator[tuple[str, str | None]]:
    """Yield the name of each gate's test, and its failure message or None."""
    name_counts: Counter[str] = Counter()
    for verdict in run.gates:
        if not verdict.own_test:
            continue
        title = run.rules[verdict.rule].title
        name = f"{verdict.stack}: {title}"
        name_counts[name] += 1
        if name_counts[name] > 1:
            name += f" #{name_counts[name]}"
        failure = None
        if verdict.fails_build:
            outcome = "could not be judged" if verdict.outcome == "error" else "failed"
            details = format_verdict_violations(verdict, run, is_verbose=is_verbose)
            failure = f"{title} {outcome}: {verdict.reason}{details}"
        yield f"gate[{name}]", failure


def _log_test(session: pytest.Session, name: str, failure: str | None) -> None:
    hook = session.config.hook
    node_id = f"{_FILE_NAME}::{name}"
    location = (_FILE_NAME, 0, name)
    hook.pytest_runtest_logstart(nodeid=node_id, location=location)
    session.testscollected += 1  # or the progress would exceed 100%
    for phase in _PHASES:
        longrepr = failure if phase == "call" else None
        report = pytest.TestReport(node_id, location, {}, "failed" if longrepr else "passed", longrepr, phase)
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=node_id, location=location)


def update_last_failed(config: pytest.Config, run: Run, node_ids: Mapping[str, str]) -> None:
    """Replace the failed gate tests in the cache of `--lf` with the cases that decide those gates."""
    if not hasattr(config, "cache"):
        return
    cached = config.cache.get(_LAST_FAILED_KEY, {})
    last_failed = {node_id: True for node_id in cached if not node_id.startswith(f"{_FILE_NAME}::")}
    case_ids = [
        case_id
        for verdict in run.gates
        if verdict.fails_build
        for case_id in _list_deciding_cases(verdict, run)
    ]
    case_ids += [
        case_id
        for finding in run.findings
        if finding.kind == "test_failed_in_additional_trial"
        for case_id in finding.cases
    ]
    last_failed |= {node_ids[case_id]: True for case_id in case_ids if case_id in node_ids}
    if last_failed != cached:
        config.cache.set(_LAST_FAILED_KEY, last_failed)


def _list_deciding_cases(verdict: Verdict, run: Run) -> list[str]:
    """Return the cases that decide a failed gate: those that it names, or else all of its cases."""
    if not verdict.own_test:
        return []
    case_ids = []
    for finding in verdict.findings:
        if finding.kind == "regressed" and verdict.comparison:
            case_ids += [change.case for change in verdict.comparison.worse]
        elif not finding.cases:
            return [case.id for case in run.cases if verdict.rule in case.rules]
        case_ids += finding.cases
    return case_ids
