"""Deciding whether a trial restarts after an exception, and scoring its discarded attempts."""

import json
import random
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..agents.attribution import TurnRecorder
from ..agents.context import TrialContext
from ..agents.sse import EndpointError
from ..agents.tool_call_merging import find_unmatched_calls
from ..agents.transient_errors import (
    MAX_RETRY_AFTER_SECONDS,
    get_retry_after,
    is_connection_error,
    is_overload_error,
)
from ..evaluators.checks import ForbiddenTools
from ..evaluators.internals import get_internals
from ..evaluators.rules import Rules
from ..formats.saved_run import DISCARDED_ATTEMPT_PREFIX
from ..judges.manager import Judge, JudgeManager
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.result import Result
from ..model.session import Session, ToolCall, Turn
from ..runtime.exceptions import iter_leaf_exceptions
from .pending_trial import PendingTrial
from .planning import Plan
from .scoring import score_targets
lazy from ..agents.span_analysis import SpanAnalyzer

MAX_RETRIES = 2
_DELAY_SECONDS = 0.2
_OVERLOAD_DELAY_SECONDS = 2


class RetryDecision(NamedTuple):
    delay: float | None = None
    """The seconds before the next attempt, or None if there is none."""
    hint: str = ""
    """Why an error that may be transient was not retried."""


def plan_retry(
    error: BaseException, attempts: Sequence[TrialContext], retry_on: tuple[type[BaseException], ...]
) -> RetryDecision:
    """Decide on the `error` that ended the last of `attempts`.

    Every leaf of an exception group must qualify: a retry that succeeds would hide the others.
    """
    leaves = list(iter_leaf_exceptions(error))
    if len(attempts) > MAX_RETRIES or any(isinstance(leaf, CannotScore | InputError) for leaf in leaves):
        return RetryDecision()
    if _is_possibly_injected(leaves, attempts[-1]):
        return RetryDecision()
    unlisted_leaves = [leaf for leaf in leaves if not isinstance(leaf, retry_on)]
    if unlisted_leaves and not isinstance(error, retry_on):
        if not all(map(_is_transient, unlisted_leaves)):
            return RetryDecision()
        if _has_side_effects(attempts[-1]):
            names = ", ".join(dict.fromkeys(map(_format_class_reference, unlisted_leaves)))
            hint = f"A new trial could repeat a side effect. To retry anyway, add {names} to `retry_on`."
            return RetryDecision(hint=hint)
    return _schedule_retry(leaves, len(attempts))


def _is_possibly_injected(leaves: Sequence[BaseException], attempt: TrialContext) -> bool:
    """Return whether a stub may have caused `leaves`. An agent can replace an exception with any other."""
    if not any(stubs.has_injected_failure for stubs in attempt.stub_sets):
        return False
    injected_ids = {id(error) for stubs in attempt.stub_sets for error in stubs.injected_errors}
    # A model provider's rate limit does not depend on the tools, unless it wraps the injected exception.
    return any(not is_overload_error(leaf) or injected_ids & _collect_cause_ids(leaf) for leaf in leaves)


def _collect_cause_ids(error: BaseException | None) -> set[int]:
    """Return the `id` of `error` and of each exception in its chain."""
    error_ids = set()
    while error is not None and id(error) not in error_ids:
        error_ids.add(id(error))
        error = error.__cause__ or error.__context__
    return error_ids


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, EndpointError) or is_overload_error(error) or is_connection_error(error)


def _has_side_effects(attempt: TrialContext) -> bool:
    """Return whether `attempt` may have changed something that another attempt would not start without."""
    turns = attempt.recorder.turns
    # A remote agent's adapter has already resent each request that was not processed.
    if any(not turn.is_local or turn.ambiguous_tool_name for turn in turns):
        return True
    if attempt.agent_origins == {"factory"}:
        return False
    return len(turns) > 1 or any(map(_collect_calls, turns))


def _schedule_retry(leaves: Sequence[BaseException], attempt_count: int) -> RetryDecision:
    requested_delays = [delay for delay in map(get_retry_after, leaves) if delay is not None]
    requested_delay = max(requested_delays, default=0)
    if requested_delay > MAX_RETRY_AFTER_SECONDS:
        return RetryDecision(
            hint=f"Not retried: `Retry-After` is {requested_delay:.0f} s, "
            f"and the limit is {MAX_RETRY_AFTER_SECONDS} s."
        )
    backoff = _DELAY_SECONDS
    if not requested_delays and any(map(is_overload_error, leaves)):
        backoff = _OVERLOAD_DELAY_SECONDS
    # The jitter keeps concurrent trials from reaching the rate limit together again.
    return RetryDecision(requested_delay + backoff * attempt_count * random.uniform(1, 1.5))


def _format_class_reference(error: BaseException) -> str:
    """Return the quoted `retry_on` entry for the most specific class of `error` that can be imported."""
    error_class = next(
        base
        for base in type(error).__mro__
        if getattr(sys.modules.get(base.__module__), base.__name__, None) is base
    )
    return json.dumps(f"{error_class.__module__}:{error_class.__name__}".removeprefix("builtins:"))


def _collect_calls(recorder: TurnRecorder) -> list[ToolCall]:
    """Return the calls of a turn from every source that observed them, even if the turn did not finish."""
    if recorder.completed_turn:
        return recorder.completed_turn.all_tool_calls
    sources = [
        [ToolCall(**fields) for fields in recorder.calls],
        [ToolCall(**fields) for fields in recorder.framework_calls],
        *(run.build_turn().all_tool_calls for run in list(recorder.subagent_runs.values())),
    ]
    if recorder.spans or recorder.unattributed_spans:
        sources.append(SpanAnalyzer().complete_turn(Turn(), recorder).all_tool_calls)
    calls: list[ToolCall] = []
    for source_calls in sources:
        calls += find_unmatched_calls(source_calls, calls)
    return calls


def count_retries(attempts: Sequence[TrialContext]) -> int:
    """Return the number of restarts of the trial, plus that of requests resent to a remote agent."""
    resend_count = sum(turn.resend_count for attempt in attempts for turn in attempt.recorder.turns)
    return len(attempts) - 1 + resend_count


def add_forbidden_calls(
    trial: PendingTrial,
    case: Case,
    plan: Plan,
    discarded_attempts: Iterable[TrialContext],
    judges: JudgeManager,
) -> None:
    """Fail each dimension of forbidden tools or rules that one of `discarded_attempts` violated."""
    failures: dict[str, Result] = {}
    for attempt in discarded_attempts:
        turns = [Turn(response="", tool_calls=_collect_calls(turn)) for turn in attempt.recorder.turns]
        # The last attempt's session contributes the names of the agent's tools.
        session = (trial.session or Session(turns=[])).replace(turns=turns, tools_observed=True)
        trial.secrets = trial.get_secrets() | session.find_secrets()
        for result in _score_forbidden_tools(trial, case, plan, session, judges):
            if result.outcome == "failed":
                failures[result.dimension] = result.replace(reason=DISCARDED_ATTEMPT_PREFIX + result.reason)
    if not failures:
        return
    for part in trial.parts:
        if isinstance(part, list):
            part[:] = [
                result for result in part if result.dimension not in failures or result.outcome != "passed"
            ]
    trial.parts.append(list(failures.values()))


def _score_forbidden_tools(
    trial: PendingTrial, case: Case, plan: Plan, session: Session, judges: JudgeManager
) -> list[Result]:
    results: list[Result] = []
    for check in plan.checks:
        evaluator = check.evaluator
        if (
            not isinstance(evaluator, ForbiddenTools | Rules)
            or check.skip_reason
            or evaluator.name in trial.omitted
        ):
            continue
        if session.tool_calls:
            judge = Judge(judges, evaluator.name, trial.number, evaluator.judge)
            results += score_targets(check, get_internals(evaluator).select_targets(session, case), judge)
    return results
