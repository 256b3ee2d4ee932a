"""The sessions in CloudWatch Logs that a batch evaluation scores for golden cases."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from ..agents.execution import run_case_in_context, validate_runnable_case
from ..engine.recordings import Recording
from ..engine.scoring import describe_error
from ..engine.trial_runner import TrialRunner
from ..formats.loading import load_recordings
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.session import Session
from .runtime import parse_runtime
from .source import fetch_sessions
from .telemetry import Telemetry


def collect_recordings(
    cases: Sequence[Case],
    runner: TrialRunner,
    telemetry: Telemetry,
    start_time: float,
    report_progress: Callable[[str], object],
) -> list[Recording]:
    """Return one `Recording` per case.

    A recorded case's sessions are fetched by id from CloudWatch Logs, from `start_time` (epoch seconds) on.
    Any other case is run against the deployed agent.
    """
    live_cases = [case for case in cases if not case.is_recorded]
    _validate_live_cases(live_cases, runner)
    session_ids_per_case = [_load_recorded_session_ids(case, runner) for case in cases]
    unique_ids = dict.fromkeys(session_id for ids in session_ids_per_case for session_id in ids)
    sessions_by_id = dict(fetch_sessions(telemetry, list(unique_ids), start_time))

    if live_cases:
        report_progress(f"running {len(live_cases)} of the cases against the deployed agent")
    futures_per_case = [_submit_trials(case, runner) for case in cases]

    recordings = []
    for case, session_ids, futures in zip(cases, session_ids_per_case, futures_per_case, strict=True):
        sessions = [sessions_by_id[session_id] for session_id in session_ids]
        sessions += [future.result() for future in futures]
        recordings.append(Recording(case, sessions))
    return recordings


def _validate_live_cases(cases: Sequence[Case], runner: TrialRunner) -> None:
    """Raise `InputError` unless every case can run against a deployed agent that emits spans."""
    config = runner.project.config
    runtime = parse_runtime(config.agent)
    for case in cases:
        if runtime is None or not runtime.spans:
            raise InputError(
                f"{case.location}: a batch evaluation scores only sessions in CloudWatch Logs. Give the case "
                "a `session` from `agenteval aws pull`, or set `agent` to a runtime's ARN in "
                f"{config.format_location()}."
            )
        validate_runnable_case(case)
        _ = runner.project.agent  # Raises if the agent cannot be loaded.


def _load_recorded_session_ids(case: Case, runner: TrialRunner) -> list[str]:
    """Return the ids of the recorded sessions of `case`, or an empty list for a live case."""
    if not case.is_recorded:
        return []
    sessions = load_recordings(case, runner.project.config.root, runner.project.hook)
    if not all(session.id for session in sessions):
        raise InputError(
            f"{case.location}: its session has no id, so AWS cannot find it. Use a session from "
            "`agenteval aws pull`, or evaluate the case on demand with --agenteval-backend agentcore."
        )
    return [str(session.id) for session in sessions]


def _submit_trials(case: Case, runner: TrialRunner) -> list[Future[Session | CannotScore]]:
    """Submit each trial of `case` to the runner's pool. A recorded case has no trials to run."""
    if case.is_recorded:
        return []
    trial_count = case.trials or runner.project.config.trials or 1
    return [
        runner.get_pool().submit(functools.partial(_run_trial, case, trial_number, runner))
        for trial_number in range(1, trial_count + 1)
    ]


def _run_trial(case: Case, trial_number: int, runner: TrialRunner) -> Session | CannotScore:
    """Return the session of one trial, or a `CannotScore` that describes the agent's exception."""
    try:
        with runner.create_context(trial_number).activate() as context:
            return run_case_in_context(case, runner.project.agent, context)
    except Exception as error:
        return CannotScore(describe_error(error, "the agent raised"))
