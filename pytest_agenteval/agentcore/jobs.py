"""Batch evaluation jobs: splitting work to fit AWS's limits, running the jobs and reading their results."""

import contextlib
import itertools
import json
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, override

from ..model.errors import CannotScore
from .account import DATA_SERVICE, NotFound, QuotaExceeded
from .logs import iter_group_events
from .settings import MAX_LOG_GROUPS
from .telemetry import Telemetry
from .transcript import Document

MAX_SESSIONS_PER_JOB = 500
MAX_EVALUATORS_PER_JOB = 10
MAX_RUNNING_JOBS = 5
_SPAN_ID_LENGTH = 16
_COMPLETED_STATUSES = ("COMPLETED", "COMPLETED_WITH_ERRORS")
_TERMINAL_STATUSES = (*_COMPLETED_STATUSES, "FAILED", "STOPPED", "DELETING")
_RESULT_KEY_BY_ATTRIBUTE = frozendict(
    {
        "gen_ai.evaluation.score.value": "value",
        "gen_ai.evaluation.score.label": "label",
        "gen_ai.evaluation.explanation": "explanation",
        "error.type": "errorCode",
        "error.message": "errorMessage",
    }
)


class WorkItem(NamedTuple):
    """The evaluation of one session by one evaluator against one ground truth."""

    evaluator_id: str
    session_id: str
    ground_truth_json: str


@dataclass(eq=False)
class Job:
    """One batch evaluation on AWS, which runs each of its evaluators on each of its sessions."""

    evaluator_ids: Sequence[str]
    ground_truth_by_session: Mapping[str, str]
    """The ground truth as JSON, by session id."""
    id: str = ""
    state: Document = field(default_factory=dict)
    """The merged responses of StartBatchEvaluation and GetBatchEvaluation."""

    @property
    def counters(self) -> Document:
        return self.state.get("evaluationResults") or {}

    @property
    def session_count(self) -> int:
        return len(self.ground_truth_by_session)

    @override
    def __str__(self) -> str:
        completed_count = self.counters.get("numberOfSessionsCompleted", 0)
        return f"{self.id}: {self.state['status']}, {completed_count} of {self.session_count} sessions"

    def iter_incomplete_reasons(self) -> Iterator[str]:
        """Yield a message if the job did not complete, or did not evaluate every session."""
        status = self.state["status"]
        if status not in _COMPLETED_STATUSES:
            details = "".join(f": {detail}" for detail in self.state.get("errorDetails") or ())
            yield f"the batch evaluation {self.id} ended as {status}{details}"
            return
        # A job is COMPLETED even if sessions failed, so check the counters.
        completed_count = self.counters.get("numberOfSessionsCompleted", 0)
        failed_count = self.counters.get("numberOfSessionsFailed", 0)
        ignored_count = self.counters.get("numberOfSessionsIgnored", 0)
        counts_by_outcome = {
            "failed": failed_count,
            "ignored": ignored_count,
            "not found": self.session_count - completed_count - failed_count - ignored_count,
        }
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts_by_outcome.items() if count > 0)
        if summary:
            yield f"of the {self.session_count} sessions in the batch evaluation {self.id}: {summary}"


def split_into_jobs(work_items: Iterable[WorkItem]) -> list[Job]:
    """Return jobs within AWS's size limits that together run each of `work_items` exactly once."""
    # A job has one ground truth per session, so a second ground truth goes into another session group.
    session_groups_by_evaluator: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for evaluator_id, session_id, ground_truth in sorted(set(work_items)):
        session_groups = session_groups_by_evaluator[evaluator_id]
        for session_group in session_groups:
            if session_id not in session_group:
                session_group[session_id] = ground_truth
                break
        else:
            session_groups.append({session_id: ground_truth})

    # A job runs all its evaluators on all its sessions, so only evaluators with equal groups share one.
    evaluator_ids_by_group: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for evaluator_id, session_groups in session_groups_by_evaluator.items():
        for session_group in session_groups:
            evaluator_ids_by_group[tuple(session_group.items())].append(evaluator_id)

    return [
        Job(evaluator_batch, dict(session_batch))
        for sessions, evaluator_ids in evaluator_ids_by_group.items()
        for session_batch in itertools.batched(sessions, MAX_SESSIONS_PER_JOB, strict=False)
        for evaluator_batch in itertools.batched(evaluator_ids, MAX_EVALUATORS_PER_JOB, strict=False)
    ]


class JobRunner:
    """Runs jobs on the spans that `telemetry` has received since `start_time` (epoch seconds)."""

    def __init__(
        self, telemetry: Telemetry, start_time: float, report_progress: Callable[[str], object]
    ) -> None:
        self._telemetry = telemetry
        self._account = telemetry.account
        self._start_time = start_time
        self._report_progress = report_progress

    def run_jobs(self, jobs: Sequence[Job], timeout: float) -> None:
        """Run `jobs` until all have ended. Raise `CannotScore` after `timeout` seconds.

        Any exception also stops the running jobs, because they are billed.
        """
        pending_jobs = deque(jobs)
        running_jobs: list[Job] = []
        deadline = time.monotonic() + timeout
        try:
            while pending_jobs or running_jobs:
                try:
                    while pending_jobs and len(running_jobs) < MAX_RUNNING_JOBS:
                        self._start_job(pending_jobs[0])
                        running_jobs.append(pending_jobs.popleft())
                except QuotaExceeded:  # Other callers' jobs count too, so retry when a running job ends.
                    if not running_jobs:
                        raise
                if time.monotonic() > deadline:
                    raise CannotScore(
                        f"the batch evaluation timed out after {timeout:g} s. Increase --timeout."
                    )
                time.sleep(self._account.settings.poll_interval)
                running_jobs = [
                    job for job in running_jobs if self._poll_status(job) not in _TERMINAL_STATUSES
                ]
        finally:
            for job in running_jobs:
                with contextlib.suppress(CannotScore):
                    self._account.call_operation(
                        DATA_SERVICE, "StopBatchEvaluation", batchEvaluationId=job.id
                    )
                    self._report_progress(f"{job.id}: stopped")

    def _start_job(self, job: Job) -> None:
        """Call StartBatchEvaluation, and set `job.id` and `job.state` from its response."""
        time_range = {
            "startTime": datetime.fromtimestamp(self._start_time, UTC),
            "endTime": datetime.now(UTC),
        }
        log_source = {
            "serviceNames": [self._telemetry.service_name],
            # `aws/spans`, appended to the groups of an online configuration, may exceed the limit.
            "logGroupNames": list(self._telemetry.log_groups[:MAX_LOG_GROUPS]),
            "filterConfig": {"sessionIds": list(job.ground_truth_by_session), "timeRange": time_range},
        }
        request: Document = {
            "batchEvaluationName": f"agenteval_{uuid.uuid4().hex}",
            "evaluators": [{"evaluatorId": evaluator_id} for evaluator_id in job.evaluator_ids],
            "dataSourceConfig": {"cloudWatchLogs": log_source},
        }
        session_metadata = []
        for session_id, ground_truth_json in job.ground_truth_by_session.items():
            if ground_truth := json.loads(ground_truth_json):
                session_metadata.append({"sessionId": session_id, "groundTruth": {"inline": ground_truth}})
        if session_metadata:
            request["evaluationMetadata"] = {"sessionMetadata": session_metadata}
        job.state = self._account.call_operation(DATA_SERVICE, "StartBatchEvaluation", **request)
        job.id = job.state["batchEvaluationId"]
        self._report_progress(str(job))

    def _poll_status(self, job: Job) -> str:
        """Refresh `job.state`, report any progress, and return the job's status."""
        previous_summary = str(job)
        response = self._account.call_operation(DATA_SERVICE, "GetBatchEvaluation", batchEvaluationId=job.id)
        job.state = {**job.state, **response}
        if str(job) != previous_summary:
            self._report_progress(str(job))
        return str(job.state["status"])

    def fetch_results(
        self, job: Job, has_all_results: Callable[[Collection[Document]], bool]
    ) -> list[Document]:
        """Return the results of `job` in the format of the Evaluate operation.

        Results reach CloudWatch Logs after the job ends. Poll until their count equals the job's counters,
        `has_all_results` returns true, or `ingestion_timeout` expires.
        """
        if job.state["status"] not in _COMPLETED_STATUSES:
            return []
        expected_count = sum(
            summary.get("totalEvaluated", 0) + summary.get("totalFailed", 0)
            for summary in job.counters.get("evaluatorSummaries", [])
        )
        deadline = time.monotonic() + self._account.settings.ingestion_timeout
        while True:
            results = self._read_result_stream(job)
            if len(results) >= expected_count or has_all_results(results) or time.monotonic() > deadline:
                return results
            time.sleep(self._account.settings.poll_interval)

    def _read_result_stream(self, job: Job) -> list[Document]:
        """Return the results that are currently in the output log stream of `job`."""
        output = job.state["outputConfig"]["cloudWatchConfig"]
        events = iter_group_events(
            self._account, output["logGroupName"], logStreamNames=[output["logStreamName"]]
        )
        try:
            unique_messages = dict.fromkeys(message for _, _, message in events)  # Delivery is at least once.
        except NotFound:  # AWS has not created the log group yet.
            return []
        results = map(_parse_result, unique_messages)
        return [result for result in results if result is not None]


def _parse_result(message: str) -> Document | None:
    """Return the evaluation result in a log `message`, or None if it is not a valid result record.

    The target of an invalid record is later reported as having no result.
    """
    try:
        record = json.loads(message)
        attributes = record["attributes"]
        evaluator_name, _, dimension_name = attributes["gen_ai.evaluation.name"].partition("/")
        result = {
            result_key: attributes[attribute]
            for attribute, result_key in _RESULT_KEY_BY_ATTRIBUTE.items()
            if attributes.get(attribute) is not None
        }
        if "value" in result:
            result["value"] = float(result["value"])
        # `gen_ai.response.id` is the target's id at every level.
        target_id = attributes.get("gen_ai.response.id", "")
        context = {
            "sessionId": attributes["session.id"],
            "traceId": record.get("traceId") or target_id,
            "spanId": target_id if len(target_id) == _SPAN_ID_LENGTH else record.get("spanId"),
        }
    except ValueError, LookupError, TypeError:
        return None
    if attributes.get("error"):
        result.setdefault("errorCode", "error")
    if dimension_name:
        result["evaluationDimensionName"] = dimension_name
    return {**result, "evaluatorName": evaluator_name, "context": context}
