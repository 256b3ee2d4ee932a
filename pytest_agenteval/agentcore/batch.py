"""Batch evaluation: AWS jobs score the judged dimensions, and the other dimensions are scored locally."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..config import Config
from ..engine.baseline_file import read_baseline
from ..engine.evaluation import validate_suite
from ..engine.project import Project
from ..engine.recordings import Recording, RecordingExecutor
from ..engine.stacks import is_withheld
from ..engine.trial_runner import TrialRunner
from ..evaluators.base import Evaluator, Score, Target
from ..evaluators.internals import get_internals
from ..formats.loading import validate_unique_ids
from ..judges.manager import Judge
from ..model.base import truncate_text
from ..model.case import Case
from ..model.errors import CannotScore
from ..model.run import Run
from ..model.selection import Selection
from ..model.session import Session
from ..model.suite import CaseSpec, GateOptions, Suite
from .boto3_version import validate_boto3_version
from .hookimpls import pytest_agenteval_backend
from .jobs import Job, JobRunner, WorkItem, split_into_jobs
from .on_demand import CONTEXT_KEY_BY_LEVEL
from .remote import BACKEND, RemoteEvaluator
from .transcript import Document, build_expected_responses, build_session_references

_MAX_PROMPT_CHARACTERS = 4000

type ResultKey = tuple[WorkItem, str | None]
"""A work item, and the session, trace or span id of one of its targets."""


class BatchEvaluation:
    """Runs batch jobs, and registers as a plugin so that each remote evaluator reads the jobs' results."""

    def __init__(self, config: Config, options: GateOptions, stack: str | None = None) -> None:
        """`stack` replaces the default stack of `config`."""
        self._options = options
        self.project = Project(config.replace(backend=BACKEND), stack=stack)
        self.project.registry.register_if_plugin(self)
        self._results: defaultdict[ResultKey, list[Document]] = defaultdict(list)

    def pytest_agenteval_backend(
        self, backend: str, evaluator: Evaluator, config: Config
    ) -> Evaluator | None:
        backend_evaluator = pytest_agenteval_backend(backend, evaluator, config)
        if isinstance(backend_evaluator, RemoteEvaluator):
            return backend_evaluator.copy_with_scorer(self._score_from_job_results)
        return backend_evaluator

    def validate(self, runner: TrialRunner, cases: Sequence[Case]) -> None:
        """Raise `InputError` for anything that would stop the run. Call it before any agent or job runs."""
        validate_boto3_version("StartBatchEvaluation")
        self.project.validate()
        validate_unique_ids(cases)
        case_plans = [(case, self.project.get_plan(case)) for case in cases]
        suite = Suite(
            cases=[CaseSpec(id=self.project.build_case_id(case), name=case.scenario_id) for case in cases],
            rules={rule.id: rule for _, plan in case_plans for rule in plan.rules},
            options=self._options,
        )
        validate_suite(suite, read_baseline(self.project.baseline_path), self.project.baseline_path.name)
        runner.prepare(case_plans)

    def run(
        self, runner: TrialRunner, recordings: Sequence[Recording], job_runner: JobRunner, timeout: float
    ) -> tuple[Suite, Run]:
        """Score `recordings`, and return their suite and its run. Wait up to `timeout` seconds for the jobs.

        Every session must be in CloudWatch Logs under its `id`.
        """
        evaluators_by_id: dict[str, RemoteEvaluator] = {}
        expected_target_ids: defaultdict[WorkItem, set[str | None]] = defaultdict(set)
        for evaluator, (work_item, target_id) in self._list_expected_results(recordings):
            evaluators_by_id[evaluator.evaluator_id] = evaluator
            expected_target_ids[work_item].add(target_id)

        jobs = split_into_jobs(expected_target_ids)
        job_runner.run_jobs(jobs, timeout)
        for job in jobs:
            evaluators = [evaluators_by_id[evaluator_id] for evaluator_id in job.evaluator_ids]
            self._collect_results(job, job_runner, evaluators, expected_target_ids)

        executor = RecordingExecutor(self.project, runner, recordings)
        for job in jobs:
            executor.incomplete_reasons += job.iter_incomplete_reasons()
        sessions = [session for recording in recordings for session in recording.sessions]
        if unfetched_count := sum(isinstance(session, CannotScore) for session in sessions):
            executor.incomplete_reasons.append(
                f"{unfetched_count} of the sessions could not be fetched completely"
            )
        if jobs:
            executor.notes.append("AWS reports no usage for batch evaluations, so their cost is not counted.")
        origins = dict.fromkeys(
            recording.case.origin.path for recording in recordings if recording.case.origin
        )
        files = [self.project.get_relative_path(path) for path in origins]
        options = self._options
        # Live traffic has no cases to pair with the baseline's, which matters only to a gate that needs one.
        plans = (self.project.get_plan(recording.case) for recording in recordings)
        if not files and not any(rule.needs_baseline for plan in plans for rule in plan.rules):
            options = options.replace(mode="inspect")
        return executor.evaluate(Selection(runner="command", scope=files, collected_files=files), options)

    def _list_expected_results(
        self, recordings: Sequence[Recording]
    ) -> list[tuple[RemoteEvaluator, ResultKey]]:
        """Return the evaluator and result key of every target that AWS must score."""
        plans = [self.project.get_plan(recording.case, recording.stacks) for recording in recordings]
        expected_results = []
        for recording, plan in zip(recordings, plans, strict=True):
            sessions = [session for session in recording.sessions if isinstance(session, Session)]
            for evaluator in plan.evaluators:
                if not isinstance(evaluator, RemoteEvaluator) or is_withheld(evaluator, self.project.config):
                    continue
                for session in sessions:
                    # Scoring raises the same error again and reports it.
                    with contextlib.suppress(CannotScore):
                        targets = get_internals(evaluator).select_targets(session, recording.case)
                        keys = [_build_result_key(evaluator, target) for target in targets]
                        expected_results += [(evaluator, key) for key in keys]
        return expected_results

    def _collect_results(
        self,
        job: Job,
        job_runner: JobRunner,
        evaluators: Sequence[RemoteEvaluator],
        expected_target_ids: Mapping[WorkItem, set[str | None]],
    ) -> None:
        """Fetch the results of `job`, which ran `evaluators`, and store them by result key."""

        def has_all_results(results: Collection[Document]) -> bool:
            results_by_key = _group_results(results, job, evaluators)
            for evaluator in evaluators:
                for session_id, ground_truth in job.ground_truth_by_session.items():
                    work_item = WorkItem(evaluator.evaluator_id, session_id, ground_truth)
                    for target_id in expected_target_ids[work_item]:
                        if len(results_by_key[work_item, target_id]) < evaluator.results_per_target:
                            return False
            return True

        results = job_runner.fetch_results(job, has_all_results)
        self._results.update(_group_results(results, job, evaluators))

    def _score_from_job_results(
        self, evaluator: RemoteEvaluator, targets: Sequence[Target], judge: Judge
    ) -> list[list[Score]]:
        keys = [_build_result_key(evaluator, target) for target in targets]
        return [evaluator.convert_results(self._results.get(key, []), judge) for key in keys]


def _group_results(
    results: Iterable[Document], job: Job, evaluators: Sequence[RemoteEvaluator]
) -> defaultdict[ResultKey, list[Document]]:
    """Group `results` by result key, dropping those of evaluators or sessions that `job` did not include."""
    evaluators_by_name_or_id = {
        name_or_id: evaluator
        for evaluator in evaluators
        for name_or_id in (evaluator.evaluator_id, evaluator.definition["evaluatorName"])
    }
    results_by_key: defaultdict[ResultKey, list[Document]] = defaultdict(list)
    for result in results:
        evaluator = evaluators_by_name_or_id.get(result["evaluatorName"])
        context = result["context"]
        ground_truth = job.ground_truth_by_session.get(context["sessionId"])
        if evaluator and ground_truth:
            work_item = WorkItem(evaluator.evaluator_id, context["sessionId"], ground_truth)
            target_id = context[CONTEXT_KEY_BY_LEVEL[evaluator.level]]
            results_by_key[work_item, target_id].append(result)
    return results_by_key


def _build_result_key(evaluator: RemoteEvaluator, target: Target) -> ResultKey:
    """Return the key of `evaluator`'s job results for `target`."""
    session = target.session
    ground_truth = _build_ground_truth(target.case, session, evaluator.reference_fields)
    work_item = WorkItem(evaluator.evaluator_id, str(session.id), json.dumps(ground_truth))
    if target.turn_index is None:
        return work_item, session.id
    trace_ids = {turn.trace_id for turn in session.turns} - {None}
    if len(trace_ids) < len(session.turns):
        raise CannotScore(
            f"a batch evaluation requires one trace per turn, but the session has {len(session.turns)} turns "
            f"and {len(trace_ids)} traces. Evaluate it on demand."
        )
    if target.call_index is None:
        return work_item, target.turn.trace_id
    return work_item, target.tool_call.id


def _build_ground_truth(case: Case, session: Session, reference_fields: Collection[str]) -> Document:
    """Return the `reference_fields` of `case` in the format of a job's inline `groundTruth`."""
    ground_truth = build_session_references(case, reference_fields)
    expected_responses = build_expected_responses(case, session, reference_fields)
    if not expected_responses:
        return ground_truth
    # AWS pairs `turns` with traces by index, so a turn without an expected response also needs an entry.
    ground_truth["turns"] = []
    for index, turn in enumerate(session.turns):
        entry: Document = {"input": {"prompt": truncate_text(turn.input, _MAX_PROMPT_CHARACTERS)}}
        if index in expected_responses:
            entry["expectedResponse"] = expected_responses[index]
        ground_truth["turns"].append(entry)
    return ground_truth
