"""Evaluating the suite once pytest has run its items, and reporting the result."""

import time
from collections.abc import Generator

import pytest

from ..agents.background_work import take_late_call_errors
from ..engine.evaluation import TrialExecutor, evaluate_suite
from ..engine.output import finalize_run, write_reports
from ..engine.refused_trials import compute_invocation_digest, load_refused_trials, save_refused_trials
from ..engine.report_files import UNFINISHED_REASON
from ..gates.baseline_update import list_refusals
from ..gates.initial_trials import plan_initial_trials
from ..model.run import Run
from ..model.suite import RoundResult, Suite, TrialRequests
from ..reports.formatting import format_count
from ..reports.terminal import render_summary
from ..runtime.cache import get_cache_directory, get_cache_path
from ..runtime.git import find_head_commit, find_merge_base
from .gate_tests import log_gate_tests, update_last_failed
from .progress import show_progress
from .results import ResultCollector
from .rounds import ItemRerunner
from .state import PluginState
lazy from .gate_diff import describe_gate_changes
lazy from .reference_recording import record_references

_CACHE_DIRECTORY_NAME = "agenteval"
_REFUSED_TRIALS_NAME = "refused-trials.json"


class Controller:
    executor: TrialExecutor
    """Runs the additional rounds: in this process, or in xdist's workers."""

    def __init__(
        self, config: pytest.Config, state: PluginState, collector: ResultCollector, rerunner: ItemRerunner
    ) -> None:
        self._config = config
        self._state = state
        self._collector = collector
        self._rerunner = rerunner
        self._initial_round: RoundResult | None = None
        self._has_returned_initial_round = False
        self._evaluated_run: Run | None = None
        self._final_run: Run | None = None
        self._start_time_ns = time.time_ns()
        self._invocation_digest = compute_invocation_digest(state.commands.arguments)
        root = state.project.config.root
        reference = config.option.agenteval_against
        self._merge_base = find_merge_base(reference, root) if reference else None
        if state.options.accepted:
            path = get_cache_path(root, _CACHE_DIRECTORY_NAME) / _REFUSED_TRIALS_NAME
            state.refused_trials = load_refused_trials(path, root, self._invocation_digest)

    @property
    def _suite(self) -> Suite:
        return self._collector.suite or Suite(options=self._state.options)

    def evaluate(self) -> Run:
        """Evaluate the suite, unless that has been done, and return the run."""
        if self._evaluated_run is None:
            if self._collector.suite is None and not self._collector.incomplete_reasons:
                self._collector.incomplete_reasons.append("the run ended before its cases were known")
            self._has_returned_initial_round = False
            self._evaluated_run = evaluate_suite(self._suite, self, self._state.baseline)
        return self._evaluated_run

    def run_trials(self, requests: TrialRequests) -> RoundResult:
        """Return the results of pytest's own loop for the initial round, and run any later round."""
        if not self._has_returned_initial_round:
            self._has_returned_initial_round = True
            return self._get_initial_round()
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            trials = format_count(sum(len(request.numbers) for request in requests.values()), "more trial")
            cases = format_count(len(requests), "case")
            terminal.write_line(f"agenteval: a possible regression, so running {trials} of {cases}")
        return self.executor.run_trials(requests)

    def _get_initial_round(self) -> RoundResult:
        if self._initial_round is None:
            refused_trials = self._state.refused_trials
            self._initial_round = (
                refused_trials.round_result if refused_trials else self._collector.finish_round()
            )
        # After an interruption in an additional round, the suite is evaluated again from this round.
        return self._initial_round.replace(incomplete_reasons=list(self._collector.incomplete_reasons))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        with show_progress(self._config, self._collector), self._rerunner.keep_session_fixtures(session):
            result = yield
            run = self.evaluate()
        self._finish_run(session, run)
        log_gate_tests(
            session, self._suite, self._get_final_run(), self._collector.teardown_errors, self._state
        )
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if self._final_run is None:
            self._finish_interrupted_run(session)
        yield
        update_last_failed(self._config, self._get_final_run(), self._collector.node_ids)

    def _finish_interrupted_run(self, session: pytest.Session) -> None:
        """Report a run that was cut short as incomplete: in its reports, in JUnit and in its exit status."""
        if self._collector.suite and not self._collector.incomplete_reasons:
            self._collector.incomplete_reasons.append(UNFINISHED_REASON)
        if self._evaluated_run and self._evaluated_run.status != "incomplete":
            self._evaluated_run = None
        self._merge_base = None
        self._finish_run(session, self.evaluate())
        if not session.testsfailed and session.exitstatus != pytest.ExitCode.USAGE_ERROR:
            log_gate_tests(
                session, self._suite, self._get_final_run(), self._collector.teardown_errors, self._state
            )
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _finish_run(self, session: pytest.Session, run: Run) -> None:
        """Write the recorded references, the baseline and the reports, and store the final run."""
        state = self._state
        project = state.project
        self._collector.incomplete_reasons += take_late_call_errors()
        # A worker can also go down after the last round.
        run = run.replace(
            incomplete=list(dict.fromkeys([*run.incomplete, *self._collector.incomplete_reasons]))
        )
        if self._config.option.agenteval_record:
            run = record_references(run, self._collector.fields_to_record, project)
        if self._merge_base:
            run = run.replace(gate_changes=describe_gate_changes(self._config, project, self._merge_base))
        if state.shard:
            run = run.replace(commit=find_head_commit(project.config.root))
        failure_count = session.testsfailed + len(self._collector.teardown_errors)
        if failure_count and run.status == "passed":
            run = run.replace(
                other_failures=failure_count, notes=[*run.notes, "Tests outside the gates failed."]
            )
        self._final_run = run = finalize_run(self._suite, run, project, state.commands)
        try:
            write_reports(
                run if state.reports_sessions else _remove_sessions(run), project, state.report_paths
            )
        except OSError as error:
            self._final_run = run.replace(incomplete=[*run.incomplete, f"a report was not written: {error}"])

    def _get_final_run(self) -> Run:
        assert self._final_run is not None
        return self._final_run

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        run = self._final_run
        if run and self._suite.cases:
            terminalreporter.section("agenteval")
            for line in render_summary(run):
                terminalreporter.write_line(line.text, **({line.colour: True} if line.colour else {}))

    def pytest_unconfigure(self) -> None:
        """Save the trials of a refused recording, now that all other plugins have written their files."""
        run = self._final_run
        suite = self._suite
        if run and suite.options.is_recording and run.status != "incomplete" and list_refusals(run):
            root = self._state.project.config.root
            save_refused_trials(
                get_cache_directory(root, _CACHE_DIRECTORY_NAME) / _REFUSED_TRIALS_NAME,
                suite,
                run,
                plan_initial_trials(suite, self._state.baseline),
                root=root,
                invocation_digest=self._invocation_digest,
                start_time_ns=self._start_time_ns,
            )


def _remove_sessions(run: Run) -> Run:
    """Return `run` without the conversations that only `-vv` needed."""
    cases = [
        case.replace(trials=[trial.replace(session=None) for trial in case.trials])
        if any(trial.session for trial in case.trials)
        else case
        for case in run.cases
    ]
    return run.replace(cases=cases)
