"""Carrying each item's results from the process that ran it to the one that evaluates the suite."""

from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

import pytest
from pydantic import Field

from ..agents.background_work import take_late_call_errors
from ..gates.violations import (
    compute_case_status,
    compute_trial_mean,
    compute_trial_outcome,
    find_violations,
    get_worst_outcome,
)
from ..model.base import FrozenModel, compute_digest
from ..model.gate import Rule
from ..model.result import CaseResult, CaseStatus
from ..model.suite import RoundResult, Suite
from ..runtime.exceptions import describe_exception
from .outcome import build_unevaluated_trial
from .state import ITEM_STATE, Attempt, ItemState, PluginState

_TOLERATED_ATTRIBUTE = "agenteval_tolerated"


class Message(FrozenModel):
    suite: Suite | None = None
    case: CaseResult | None = None
    node_id: str = ""
    """The node id of the item that gave `case`."""
    fields_to_record: tuple[str, ...] = ()
    rules: list[Rule] = Field(default_factory=list)
    """Those that no earlier message contained."""
    notes: list[str] = Field(default_factory=list)
    incomplete_reasons: list[str] = Field(default_factory=list)
    teardown_error: str | None = None
    """The traceback of a failure in the deferred teardown of the session's fixtures."""


class ResultCollector:
    """Accumulates the messages of the current round, in the process that evaluates the suite."""

    def __init__(self) -> None:
        self.suite: Suite | None = None
        self.cases: dict[str, CaseResult] = {}
        self.node_ids: dict[str, str] = {}
        self.fields_to_record: dict[str, tuple[str, ...]] = {}
        self.incomplete_reasons: list[str] = []
        self.teardown_errors: list[str] = []
        self._rules: dict[str, Rule] = {}
        self._notes: set[str] = set()
        self._attempt_counts: Counter[str] = Counter()

    def receive_message(self, message: Message) -> None:
        self.suite = self.suite or message.suite
        self._rules.update({rule.id: rule for rule in message.rules})
        self._notes.update(message.notes)
        self.incomplete_reasons += message.incomplete_reasons
        if message.teardown_error:
            self.teardown_errors.append(message.teardown_error)
        if case := message.case:
            # With pytest-rerunfailures only the last attempt counts.
            rerun_count = self._attempt_counts[case.id]
            self._attempt_counts[case.id] += 1
            self.cases[case.id] = case.replace(reruns=rerun_count) if rerun_count else case
            self.node_ids[case.id] = message.node_id
            if message.fields_to_record:
                self.fields_to_record[case.id] = message.fields_to_record

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.incomplete_reasons.append(f"{report.nodeid} could not be collected")

    def finish_round(self) -> RoundResult:
        """Return the results that arrived since the last call."""
        round_result = RoundResult(
            case_results=list(self.cases.values()),
            rules=dict(self._rules),
            incomplete_reasons=list(self.incomplete_reasons),
            notes=sorted(self._notes),
        )
        self.cases = {}
        self._attempt_counts.clear()
        return round_result


class ResultSender:
    """Converts each item's attempt to a `CaseResult`, in the process that runs the items."""

    def __init__(
        self, config: pytest.Config, state: PluginState, send_message: Callable[[Message], None]
    ) -> None:
        self._state = state
        self.send_message = send_message
        self._sent_keys: set[str] = set()
        self._writes_junit = bool(config.getoption("xmlpath", None))

    def send_suite(self, suite: Suite) -> None:
        self.send_message(Message(suite=suite))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, pytest.TestReport]:
        report: pytest.TestReport = yield
        if report.when == "call" or (report.when == "setup" and not report.passed):
            item_state = item.stash.get(ITEM_STATE, None)
            if item_state and not item_state.is_in_call_phase:
                self._send_result(item, item_state, report, call.excinfo.value if call.excinfo else None)
        return report

    def _send_result(
        self, item: pytest.Item, item_state: ItemState, report: pytest.TestReport, error: BaseException | None
    ) -> None:
        attempt = item_state.attempt or Attempt()
        item_state.attempt = None
        if attempt.trials and item_state.kind != "interactive":
            report.duration = sum(trial.seconds for trial in attempt.trials)
        if not attempt.rules:
            attempt.rules = {rule.id: rule for rule in item_state.rules}
        status = _finish_attempt(attempt, item_state, report, error)
        if status == "tolerated":
            setattr(report, _TOLERATED_ATTRIBUTE, True)
        if self._writes_junit:
            other_properties = [pair for pair in item.user_properties if not pair[0].startswith("agenteval.")]
            item.user_properties[:] = [*other_properties, *_list_junit_properties(attempt)]
        case = item_state.case
        case_result = CaseResult(
            id=item_state.id,
            name=item_state.name,
            fingerprint=item_state.fingerprint or compute_digest(attempt.fingerprints),
            tags=case.tags if case else [],
            rules=list(attempt.rules),
            waived=attempt.waived,
            live=item_state.is_live,
            trials=attempt.trials,
            status=status,
            case=case.to_serializable() if case and self._state.reports_sessions else None,
        )
        runner = self._state.runner
        rules = [rule for rule in attempt.rules.values() if rule.id not in self._sent_keys]
        notes = (self._state.notes | runner.judge_manager.store.warnings) - self._sent_keys
        self._sent_keys.update(notes, attempt.rules)
        message = Message(
            case=case_result,
            node_id=item.nodeid,
            fields_to_record=tuple(item_state.fields_to_record),
            rules=rules,
            notes=list(notes),
            incomplete_reasons=[*runner.list_stop_reasons(), *take_late_call_errors()],
        )
        self.send_message(message)

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, Any] | None:
        if getattr(report, _TOLERATED_ATTRIBUTE, False) and report.passed and not hasattr(report, "wasxfail"):
            return "passed", "t", ("TOLERATED", {"yellow": True})
        return None


def _finish_attempt(
    attempt: Attempt, item_state: ItemState, report: pytest.TestReport, error: BaseException | None
) -> CaseStatus:
    """Return the case's status. A failure that no trial accounts for is first added to `attempt.trials`."""
    if report.skipped:
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    if report.passed and attempt.has_caught_failure:
        return "xfailed"
    if report.failed and not attempt.trials:
        number = item_state.request.numbers[0]
        error = error or RuntimeError(f"its {report.when} phase failed")
        attempt.trials = [build_unevaluated_trial(number, error, attempt.rules.values(), phase=report.when)]
    status = compute_case_status(find_violations(attempt.rules.values(), attempt.trials), attempt.trials)
    if report.failed and status in ("passed", "tolerated"):
        test_failure = describe_exception(error) if error else str(report.longrepr)
        attempt.trials[-1] = attempt.trials[-1].replace(test_failure=test_failure)
        return "failed"
    return status


def _list_junit_properties(attempt: Attempt) -> list[tuple[str, object]]:
    """Return each rule's worst outcome and mean score, as JUnit properties."""
    properties: list[tuple[str, object]] = []
    for rule in attempt.rules.values() if attempt.trials else ():
        outcome = get_worst_outcome(compute_trial_outcome(rule, trial) for trial in attempt.trials)
        properties.append((f"agenteval.{rule.title}", outcome))
        means = [mean for trial in attempt.trials if (mean := compute_trial_mean(rule, trial)) is not None]
        if means:
            properties.append((f"agenteval.{rule.title}.value", round(sum(means) / len(means), 6)))
    return properties
