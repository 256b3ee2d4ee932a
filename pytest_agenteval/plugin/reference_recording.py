"""`--agenteval-record`: filling in golden files' missing expectations from a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..engine.planning import Plan, merge_stacks
from ..engine.project import Project
from ..engine.stacks import Stack
from ..formats.loading import load_cases
from ..formats.record import fill_expectations
from ..model.case import Case
from ..model.errors import InputError
from ..model.result import CaseResult
from ..model.run import Run
from ..model.selection import get_case_file
from ..reports.formatting import format_count, format_name_list

_RECORDABLE_FIELDS = ("expected_response", "expected_trajectory")


def plan_reference_recording(case: Case, stacks: Sequence[Stack], project: Project) -> tuple[Plan, list[str]]:
    """Return the case's plan, which is empty until the case can be checked, and the fields to record."""
    entries = merge_stacks(project.resolve_case_stacks(case, stacks))
    read_fields = {name for entry in entries for name in entry.evaluator.needs | entry.evaluator.reads}
    if not entries:
        read_fields = {*case.references, "expected_trajectory"} if case.references else {*_RECORDABLE_FIELDS}
    fields_to_record = [name for name in _RECORDABLE_FIELDS if name in read_fields]
    try:
        return project.get_plan(case, stacks), fields_to_record
    except InputError:
        if case.references.issuperset(fields_to_record):
            raise
        return Plan(), fields_to_record


def record_references(run: Run, fields_by_case: Mapping[str, Sequence[str]], project: Project) -> Run:
    """Fill in the expectations of the cases that passed, and return `run` with notes on that."""
    cases_by_file: defaultdict[str, list[CaseResult]] = defaultdict(list)
    for case in run.cases:
        # A failed case's behaviour must not become its expectation.
        if case.id in fields_by_case and case.status == "passed":
            cases_by_file[get_case_file(case.id)].append(case)
    notes: list[str] = []
    incomplete_reasons = list(run.incomplete)
    for file, cases in cases_by_file.items():
        try:
            notes += _record_file(file, cases, fields_by_case, project)
        except (InputError, OSError) as error:
            incomplete_reasons.append(f"nothing was recorded in {file}: {error}")
    return run.replace(
        notes=[*run.notes, *(notes or ["No expectation was recorded."])], incomplete=incomplete_reasons
    )


def _record_file(
    file: str, cases: Sequence[CaseResult], fields_by_case: Mapping[str, Sequence[str]], project: Project
) -> list[str]:
    """Fill in those of `cases` that `file` still holds unchanged, and return notes on the outcome."""
    path = project.config.root / file
    fingerprints = {case.scenario_id: case.compute_fingerprint() for case in load_cases(path, project.hook)}
    edited_names = [case.name for case in cases if fingerprints.get(case.name) != case.fingerprint]
    sessions = {
        case.name: session
        for case in cases
        if case.name not in edited_names and (session := case.trials[0].session)
    }
    notes = []
    if filled_cases := fill_expectations(
        path, sessions, {case.name: fields_by_case[case.id] for case in cases}
    ):
        notes.append(
            f"Filled in {format_count(len(filled_cases), 'case')} of {file}, unchecked. Review them."
        )
    if edited_names:
        notes.append(
            f"Edited during the run, and so not filled in: {format_name_list(edited_names)}. Record again."
        )
    return notes
