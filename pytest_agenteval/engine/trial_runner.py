"""Running one trial: the agent first, and then its evaluators, with the judges in the background."""

import contextlib
import functools
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ..agents.context import TrialContext, TrialId
from ..config import DEFAULT_CONCURRENCY
from ..evaluators.base import Evaluator, Target
from ..evaluators.internals import get_internals
from ..evaluators.retrieval.tool_results import add_tool_documents
from ..evaluators.state import add_state_snapshot
from ..evaluators.token_estimate import validate_token_estimate
from ..evaluators.tool_names import build_tool_name_record
from ..judges.manager import Judge, JudgeManager
from ..judges.rate_limiting import ConcurrencyLimiter
from ..judges.store import VerdictStore
from ..model.case import Case
from ..model.errors import CannotScore, StopRun
from ..model.gate import EMPTY_REPLY_LABEL, SAFEGUARD_LABEL
from ..model.result import Result
from ..model.safeguards import describe_safeguard_failure
from ..model.session import Session
from ..privacy.credentials import collect_secrets, use_secrets
from ..runtime.deadline import Deadline, DeadlineExceeded
from ..runtime.exceptions import iter_leaf_exceptions
from ..runtime.thread_pool import DaemonThreadPool
from ..runtime.worker_quota import WorkerQuota
from .alignment import check_alignment
from .empty_reply import (
    build_failed_results,
    describe_empty_reply,
    has_blocking_failure,
    is_failed_by_empty_reply,
    mark_empty_reply,
)
from .pending_trial import PendingTrial, build_failed_trial
from .planning import Check, Plan
from .project import Project
from .retry_policy import add_forbidden_calls, count_retries, plan_retry
from .scoring import build_unscored_results, describe_error, score_targets
from .stacks import is_withheld

type SessionProducer = Callable[[TrialContext], Session]
"""Runs the agent for one trial."""


class TrialRunner:
    """Owns the thread pools and the judges of one process."""

    def __init__(self, project: Project, cache: Path | None = None, quota: WorkerQuota | None = None) -> None:
        """`cache` is the default directory of the verdict store. `quota` divides limits among workers."""
        config = project.config
        self.project = project
        self._quota = quota = quota or WorkerQuota()
        self._agent_limit = config.concurrency or DEFAULT_CONCURRENCY
        self.judge_slots = quota.divide_limit(config.judge_concurrency)
        self.agent_slots = quota.divide_limit(self._agent_limit)
        limiter = ConcurrencyLimiter(
            self.judge_slots, lambda: quota.acquire_slot("judge", config.judge_concurrency)
        )
        self.judge_manager = JudgeManager(
            config, project.hook, VerdictStore.from_config(config, cache), limiter
        )
        self.judge_manager.budget = config.budget and config.budget / quota.worker_count
        # Twice the slots, so that requests that are waiting for a retry do not block others.
        self._judge_pool = DaemonThreadPool("judge", 2 * self.judge_slots)
        self._agent_pool = DaemonThreadPool("agent", self.agent_slots)
        self._serial_pool = DaemonThreadPool("agent", 1)
        self._prepared_evaluators: set[Evaluator] = set()

    def prepare(self, case_plans: Iterable[tuple[Case, Plan]]) -> None:
        """Raise `InputError` unless each evaluator has the judge, extras and options for its cases."""
        cases_by_evaluator: dict[Evaluator, list[Case]] = {}
        for case, plan in case_plans:
            for evaluator in plan.evaluators:
                cases_by_evaluator.setdefault(evaluator, []).append(case)
        self.prepare_evaluators(cases_by_evaluator)

    def prepare_evaluators(self, cases_by_evaluator: Mapping[Evaluator, Sequence[Case]]) -> None:
        for evaluator, cases in cases_by_evaluator.items():
            if evaluator not in self._prepared_evaluators and not is_withheld(evaluator, self.project.config):
                evaluator.prepare(self.judge_manager, cases)
                self._prepared_evaluators.add(evaluator)

    def get_pool(self, *, shared_agent: bool = False) -> DaemonThreadPool:
        """Return the pool for trials. A shared agent may hold state, so by default its cases run serially."""
        if shared_agent and self.project.config.concurrency is None:
            return self._serial_pool
        return self._agent_pool

    def create_context(self, number: int, case_id: str = "") -> TrialContext:
        config = self.project.config
        return TrialContext(
            config,
            self.project.hook,
            Judge(self.judge_manager, "simulated user", number, config.simulator),
            contextlib.ExitStack(),
            id=TrialId(case_id, number),
        )

    def run_trial(
        self,
        trial_id: TrialId,
        case: Case,
        plan: Plan,
        produce_session: SessionProducer,
        deadline: Deadline,
        *,
        omitted: tuple[str, ...] = (),
        on_current_thread: bool,
    ) -> PendingTrial:
        """Run the agent, with retries, and start scoring its session. A crash becomes the trial's error."""
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        contexts: list[TrialContext] = []

        def run_attempt(context: TrialContext) -> PendingTrial:
            with context.activate():
                session = produce_session(context)
                deadline.check()
                return self.score_session(
                    case, plan, session, trial_id.number, omitted=omitted, context=context, is_live=True
                )

        while True:
            context = self.create_context(trial_id.number, trial_id.case_id)
            context.deadline = deadline
            contexts.append(context)
            try:
                if self.judge_manager.stop_reason:
                    raise StopRun(self.judge_manager.stop_reason)
                with self._quota.acquire_slot("agent", self._agent_limit):
                    trial = deadline.run(
                        functools.partial(run_attempt, context), on_current_thread=on_current_thread
                    )
            except (Exception, SystemExit, DeadlineExceeded) as error:
                decision = plan_retry(error, contexts, self.project.retry_on)
                if decision.delay is not None:
                    deadline.sleep(decision.delay)
                    continue
                for leaf in iter_leaf_exceptions(error):
                    if isinstance(leaf, StopRun):
                        self.judge_manager.stop_reason = str(leaf)
                trial = build_failed_trial(
                    plan, trial_id.number, error, context.running_evaluator, decision.hint
                )
                trial.secrets = collect_secrets([turn.calls for turn in context.recorder.turns])
            add_forbidden_calls(trial, case, plan, contexts[:-1], self.judge_manager)
            trial.judges += [context.simulator for context in contexts if context.simulator]
            trial.retries = count_retries(contexts)
            trial.seconds = time.perf_counter() - start_time - deadline.paused_seconds
            trial.process_cpu_seconds = time.process_time() - start_cpu_time
            return trial

    def score_session(
        self,
        case: Case,
        plan: Plan,
        session: Session,
        number: int = 1,
        *,
        omitted: Collection[str] = (),
        context: TrialContext | None = None,
        is_live: bool = False,
    ) -> PendingTrial:
        """Score `session` with the evaluators that are not `omitted`. Slow ones run in the background."""
        start_time = time.perf_counter()
        session = add_tool_documents(session, self.project.config.retrieval)
        session = add_state_snapshot(session, case)
        trial = PendingTrial(number, session, omitted=tuple(omitted))
        checks = [check for check in plan.checks if check.evaluator.name not in omitted]
        safeguard_reason = describe_safeguard_failure(case, session.turns)
        try:
            if not safeguard_reason:  # such a failure ends the conversation early
                check_alignment(case, session)
        except CannotScore as mismatch:
            trial.error = str(mismatch)
            trial.parts = [build_unscored_results(check, "error", trial.error) for check in checks]
            return trial
        trial.tool_names = build_tool_name_record(plan.evaluators, case, session)
        empty_reply_reason = describe_empty_reply(case, session, is_live=is_live)
        if empty_reply_reason:
            trial.session = mark_empty_reply(session)
        failure_reason = safeguard_reason or empty_reply_reason
        if failure_reason and not has_blocking_failure(plan.checks):
            trial.error = failure_reason  # No gate would fail, so it counts as a crash.
        checks = self._exclude_oversized_judging(checks, case, session, trial)
        for check in checks:
            if failure_reason and is_failed_by_empty_reply(check):
                label = SAFEGUARD_LABEL if safeguard_reason else EMPTY_REPLY_LABEL
                trial.parts.append(build_failed_results(check, label, failure_reason))
                continue
            if context:
                context.running_evaluator = check.evaluator.name
            self._start_check(check, case, session, trial)
            if context:
                context.deadline.check()
                context.running_evaluator = None
        trial.seconds = time.perf_counter() - start_time
        return trial

    def _exclude_oversized_judging(
        self, checks: list[Check], case: Case, session: Session, trial: PendingTrial
    ) -> list[Check]:
        """Return the `checks` to start. Above the judges' token limit, add errors to `trial`."""
        judged_checks = [check for check in checks if check.evaluator.uses_judge and not check.skip_reason]
        if not judged_checks:
            return checks
        try:
            validate_token_estimate(
                [check.evaluator for check in judged_checks], session, case, self.project.config
            )
        except CannotScore as error:
            trial.parts += [build_unscored_results(check, "error", str(error)) for check in judged_checks]
            return [check for check in checks if not check.evaluator.uses_judge or check.skip_reason]
        return checks

    def _start_check(self, check: Check, case: Case, session: Session, trial: PendingTrial) -> None:
        """Append the check's results to `trial.parts`, as futures if its evaluator is slow."""
        evaluator = check.evaluator
        if skip_reason := check.skip_reason:
            trial.parts.append(build_unscored_results(check, "not_applicable", skip_reason))
            return
        internals = get_internals(evaluator)
        try:
            targets = internals.select_targets(session, case)
        except Exception as error:
            reason = describe_error(error, f"{evaluator.name} raised")
            trial.parts.append(build_unscored_results(check, "error", reason))
            return
        if not targets:
            reason = "the session holds nothing for it to judge"
            trial.parts.append(build_unscored_results(check, "not_applicable", reason))
        judge = Judge(self.judge_manager, evaluator.name, trial.number, evaluator.judge)
        trial.judges.append(judge)
        for start in range(0, len(targets), internals.batch_size):
            batch = targets[start : start + internals.batch_size]
            if internals.is_slow:
                score_batch = functools.partial(_score_and_measure_time, trial, check, batch, judge)
                trial.parts.append(self._judge_pool.submit(score_batch))
            else:
                with use_secrets(trial.get_secrets):
                    trial.parts.append(score_targets(check, batch, judge))

    def list_stop_reasons(self) -> list[str]:
        """Return why the run cannot finish, such as a spent budget, or an empty list."""
        return [self.judge_manager.stop_reason] if self.judge_manager.stop_reason else []

    def close(self) -> None:
        self.judge_manager.close()
        for pool in (self._judge_pool, self._agent_pool, self._serial_pool):
            pool.close()


def _score_and_measure_time(
    trial: PendingTrial, check: Check, targets: Sequence[Target], judge: Judge
) -> list[Result]:
    start_time = time.perf_counter()
    with use_secrets(trial.get_secrets):
        results = score_targets(check, targets, judge)
    trial.judging_seconds = max(trial.judging_seconds, time.perf_counter() - start_time)
    return results
