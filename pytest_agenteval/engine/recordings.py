"""Evaluating recorded sessions as a suite, without pytest."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..gates.violations import compute_case_status, find_violations
from ..model.case import Case
from ..model.errors import CannotScore, InputError, raise_input_errors
from ..model.gate import Rule
from ..model.result import CaseResult, CaseStatus, Trial
from ..model.run import Run
from ..model.selection import Selection
from ..model.session import Session
from ..model.suite import CaseSpec, GateOptions, RoundResult, Suite, TrialRequests
from .baseline_file import read_baseline
from .evaluation import evaluate_suite, validate_suite
from .pending_trial import PendingTrial, build_failed_trial
from .planning import Plan
from .project import Project
from .stacks import Stack
from .trial_runner import TrialRunner


class SavedIdentity(NamedTuple):
    """How the run that saved a case identified it."""

    id: str
    name: str
    fingerprint: str
    xfailed: bool


class Recording(NamedTuple):
    case: Case
    sessions: Sequence[Session | CannotScore]
    """One for each trial. An exception stands for a trial that left no session, and makes it an error."""
    identity: SavedIdentity | None = None
    """By default, the case gets the id that pytest would give it."""
    stacks: Sequence[Stack] = ()
    """A marker's stacks, which the case's own stack overrides."""
    trial: int | None = None
    """Set for one `agenteval.check` call of a test, which may have several in that trial."""

    @property
    def marker_status(self) -> CaseStatus:
        """The status that the case's `skip` or `xfail`, or a saved test's marker, gives it."""
        if self.case.skip:
            return "skipped"
        is_expected_to_fail = self.case.xfail or (self.identity and self.identity.xfailed)
        return "xfailed" if is_expected_to_fail else "passed"


class RecordingExecutor:
    """Scores recorded sessions. Its trials cannot be repeated, so it serves only the initial round."""

    def __init__(
        self,
        project: Project,
        runner: TrialRunner,
        recordings: Sequence[Recording],
        *,
        keep_sessions: bool = True,
    ) -> None:
        """Validate the configuration and every case, and raise `InputError` for all that are invalid."""
        project.validate()
        self._project = project
        self._runner = runner
        self._keep_sessions = keep_sessions
        self._recordings_by_id = _plan_recordings(project, recordings)
        self.incomplete_reasons: list[str] = []
        self.notes: list[str] = []

    def evaluate(self, selection: Selection, options: GateOptions) -> tuple[Suite, Run]:
        """Return the recordings' suite, and the run that results from evaluating it."""
        suite = self.build_suite(selection, options)
        return suite, evaluate_suite(suite, self, read_baseline(self._project.baseline_path))

    def build_suite(self, selection: Selection, options: GateOptions) -> Suite:
        """Return the suite, after checking that its baseline and judges are available."""
        project = self._project
        case_plans = [
            (recording.case, plan) for group in self._recordings_by_id.values() for recording, plan in group
        ]
        plans = dict.fromkeys(plan for _, plan in case_plans)
        suite = Suite(
            cases=list(self._specs.values()),
            rules={rule.id: rule for plan in plans for rule in plan.declared_rules},
            selection=selection.replace(
                overrides_stack=project.overrides_stack,
                omits_checks=selection.omits_checks or project.has_omitted_checks(plans),
            ),
            options=options,
        )
        validate_suite(suite, read_baseline(project.baseline_path), project.baseline_path.name)
        self._runner.prepare((case, plan) for case, plan in case_plans if not case.skip)
        return suite

    @functools.cached_property
    def _specs(self) -> dict[str, CaseSpec]:
        specs = {}
        for case_id, group in self._recordings_by_id.items():
            recording, plan = group[0]
            identity = recording.identity
            specs[case_id] = CaseSpec(
                id=case_id,
                name=identity.name if identity else recording.case.scenario_id,
                fingerprint=identity.fingerprint if identity else recording.case.compute_fingerprint(),
                rules=plan.rule_ids,
                waived=plan.waived if recording.trial is None else (),
                live=False,
                trial_count=max(member.trial or len(member.sessions) for member, _ in group),
                status=recording.marker_status,
                is_interactive=recording.trial is not None,
            )
        return specs

    def run_trials(self, requests: TrialRequests) -> RoundResult:
        # All scoring starts before any is awaited, so that the judge requests overlap.
        pending_by_id = {
            case_id: [
                (plan, self._start_trials(recording, plan, request.omitted))
                for recording, plan in self._recordings_by_id[case_id]
                if not recording.case.skip
            ]
            for case_id, request in requests.items()
        }
        rules: dict[str, Rule] = {}
        case_results = [
            self._finish_case(case_id, pending, rules) for case_id, pending in pending_by_id.items()
        ]
        return RoundResult(
            case_results=case_results,
            rules=rules,
            incomplete_reasons=[*self._runner.list_stop_reasons(), *self.incomplete_reasons],
            notes=[*sorted(self._runner.judge_manager.store.warnings), *self.notes],
        )

    def _start_trials(self, recording: Recording, plan: Plan, omitted: tuple[str, ...]) -> list[PendingTrial]:
        return [
            build_failed_trial(plan, number, session)
            if isinstance(session, CannotScore)
            else self._runner.score_session(recording.case, plan, session, number, omitted=omitted)
            for number, session in enumerate(recording.sessions, start=recording.trial or 1)
        ]

    def _finish_case(
        self, case_id: str, pending: Sequence[tuple[Plan, list[PendingTrial]]], all_rules: dict[str, Rule]
    ) -> CaseResult:
        """Wait for the case's trials, and return its result. Its rules are added to `all_rules`."""
        if not pending:
            return self._specs[case_id].to_empty_result()
        rules: dict[str, Rule] = {}
        trials_by_number: dict[int, Trial] = {}
        for plan, pending_trials in pending:
            finished_trials = [trial.finish(keep_session=self._keep_sessions) for trial in pending_trials]
            rules.update({rule.id: rule for rule in plan.expand_rules(finished_trials)})
            for trial in finished_trials:
                earlier_check = trials_by_number.get(trial.number)
                trials_by_number[trial.number] = earlier_check.merge(trial) if earlier_check else trial
        all_rules.update(rules)
        trials = list(trials_by_number.values())
        recording = self._recordings_by_id[case_id][0][0]
        status = compute_case_status(find_violations(rules.values(), trials), trials)
        if recording.marker_status == "xfailed" and status != "passed":
            status = "xfailed"
        return (
            self._specs[case_id]
            .to_empty_result()
            .replace(
                tags=recording.case.tags,
                rules=list(rules),
                trials=trials,
                status=status,
                case=recording.case.to_serializable() if self._keep_sessions else None,
            )
        )


def _plan_recordings(
    project: Project, recordings: Sequence[Recording]
) -> dict[str, list[tuple[Recording, Plan]]]:
    """Return the recordings with their plans, by case id, or raise `InputError` for all invalid ones."""
    if not recordings:
        raise InputError("there is no session to evaluate.")
    recordings_by_id: dict[str, list[tuple[Recording, Plan]]] = {}
    errors = []
    for recording in recordings:
        case = recording.case
        case_id = recording.identity.id if recording.identity else project.build_case_id(case)
        try:
            if case_id in recordings_by_id and recording.trial is None:
                raise InputError(f"{case.location}: is given twice. Give each case once.")
            if not recording.sessions and not case.skip:
                raise InputError(f"{case.location}: has no session to evaluate.")
            plan = project.get_plan(case, recording.stacks)
            recordings_by_id.setdefault(case_id, []).append((recording, plan))
        except InputError as error:
            errors.append(str(error))
    raise_input_errors(errors)
    return recordings_by_id
