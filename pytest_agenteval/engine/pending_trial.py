"""A trial whose judges may still be running, and the conversion of an exception to a trial."""

import os
import traceback
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..judges.manager import Judge
from ..model.result import Result, Trial, sum_judge_usage
from ..model.session import Session
from ..model.tool_names import ToolNameRecord
from ..reports.redaction import redact_trial_output
from ..runtime.deadline import DeadlineExceeded
from ..runtime.exceptions import format_exception_message
from .planning import Plan
from .scoring import PACKAGE_DIRECTORY, build_unscored_results, describe_error

_AGENTS_DIRECTORY = os.path.join(PACKAGE_DIRECTORY, "agents", "")


@dataclass(slots=True)
class PendingTrial:
    """The fields that `Trial` also has mean the same."""

    number: int
    session: Session | None = None
    error: str | None = None
    test_failure: str | None = None
    exception: BaseException | None = None
    omitted: tuple[str, ...] = ()
    retries: int = 0
    seconds: float = 0
    process_cpu_seconds: float = 0
    """The CPU time that all threads of the process used during the trial."""
    parts: list[list[Result] | Future[list[Result]]] = field(default_factory=list)
    judges: list[Judge] = field(default_factory=list)
    judging_seconds: float = 0
    tool_names: ToolNameRecord | None = None
    secrets: set[str] | None = field(default=None, repr=False)
    """Computed by `get_secrets`, unless the trial has no session."""

    @property
    def futures(self) -> list[Future[list[Result]]]:
        return [part for part in self.parts if isinstance(part, Future)]

    def get_secrets(self) -> set[str]:
        """Return the credentials in the session's tool calls, which a reason may quote."""
        if self.secrets is None:
            self.secrets = self.session.find_secrets() if self.session else set()
        return self.secrets

    def finish(self, *, keep_session: bool = False) -> Trial:
        """Wait for the judges, and return the trial."""
        results: list[Result] = []
        for part in self.parts:
            results += part.result() if isinstance(part, Future) else part
        usage_records = [usage for judge in self.judges for usage in judge.usage_records]
        trial = Trial(
            number=self.number,
            results=results,
            error=self.error,
            test_failure=self.test_failure,
            omitted=self.omitted,
            tool_names=self.tool_names,
            retries=self.retries,
            seconds=round(self.seconds + self.judging_seconds, 6),
            spend=sum_judge_usage(usage_records) if usage_records else [],
            session=self.session.replace(state=None) if keep_session and self.session else None,
        )
        # Only the session identifies these credentials, and most reports do not receive it.
        has_text = self.error or self.test_failure or any(result.reason for result in results)
        return redact_trial_output(trial, self.get_secrets()) if has_text and self.get_secrets() else trial


def is_test_assertion(error: BaseException) -> bool:
    """Return whether `error` is a failed `assert` of a test function, and not of the agent that it ran."""
    if not isinstance(error, AssertionError):
        return False
    filenames = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return not any(filename.startswith(_AGENTS_DIRECTORY) for filename in filenames)


def build_failed_trial(
    plan: Plan, number: int, error: BaseException, running_evaluator: str | None = None, hint: str = ""
) -> PendingTrial:
    """Return the trial that `error` ended. Every dimension is an error, unless the test's `assert` failed."""
    if is_test_assertion(error):
        return PendingTrial(number, test_failure=format_exception_message(error), exception=error)
    subject = f"the evaluator {running_evaluator}" if running_evaluator else "the agent"
    if isinstance(error, DeadlineExceeded):
        stack = error.stack or describe_error(error, "").partition("\n")[2]
        description = f"{subject} timed out: {error}\n{stack}".rstrip()
    else:
        description = describe_error(error, f"{subject} raised")
    if hint:
        summary, separator, details = description.partition("\n")
        description = f"{summary.removesuffix('.')}. {hint}{separator}{details}"
    trial = PendingTrial(number, error=description, exception=error)
    reason = description.partition("\n")[0]
    for check in plan.checks:
        trial.parts.append(
            build_unscored_results(check, "not_applicable" if check.skip_reason else "error", reason)
        )
    return trial
