"""Reading the baseline file, and recording a run in it."""

from pathlib import Path

from ..gates.baseline import Baseline, parse_baseline, serialize_baseline
from ..gates.baseline_update import list_refusals, update_baseline
from ..model.errors import InputError
from ..model.run import Run
from ..model.suite import Suite
from ..reports.commands import Commands
from ..reports.explanation import format_refusal
from ..reports.formatting import format_count, format_name_list
from ..runtime.files import create_file_lock, write_atomically
from .project import Project


def read_baseline(path: Path) -> Baseline | None:
    """Return the baseline in `path`, or None if there is no such file."""
    return parse_baseline(path.read_bytes(), str(path)) if path.exists() else None


def record_baseline(suite: Suite, run: Run, project: Project, commands: Commands) -> Run:
    """Write the scores of `run` to the baseline, unless that is refused. Return `run` with the outcome."""
    name = project.config.baseline
    if run.selection.is_shard:
        option = "--extend-baseline" if suite.options.mode == "extend" else "--update-baseline"
        return run.replace(notes=[*run.notes, f"To write {name}, run: agenteval merge {option}"])
    try:
        validate_recordable(run)
        kinds = {finding.kind for gate in run.gates if gate.blocking for finding in gate.findings}
        if "baseline_never_passes" in kinds and project.baseline_path.exists():
            note = f"{name} was not written, because no trial of a dimension would pass in it."
            return run.replace(notes=[*run.notes, note])
        if list_refusals(run):
            return run.replace(notes=[*run.notes, format_refusal(run, suite, name, commands)])
        if not run.cases and suite.options.mode != "fill":
            raise InputError("no case was scored.")
        note = _write_baseline(suite, run, project, commands)
    except (InputError, OSError) as error:
        return run.replace(incomplete=[*run.incomplete, f"{name} was not written: {error}"])
    return run.replace(notes=[*run.notes, note])


def validate_recordable(run: Run) -> None:
    """Raise `InputError` if the scores of `run` are not a fair sample of the suite."""
    if any(rule.withheld for rule in run.rules.values()):
        raise InputError("the run had no judge.")
    if run.status == "incomplete":
        raise InputError("the run did not finish.")
    if rerun_names := [case.name for case in run.cases if case.reruns]:
        raise InputError(
            f"{format_name_list(rerun_names)} were rerun, which raises their scores. Record with --reruns 0."
        )


def _write_baseline(suite: Suite, run: Run, project: Project, commands: Commands) -> str:
    """Apply `run` to the file's current content under a lock, and return a note on what was written."""
    path = project.baseline_path
    with create_file_lock(path):
        old = read_baseline(path) or Baseline()
        new = update_baseline(old, suite, run)
        if not new.cases and not old.cases:
            raise InputError("no case was scored.")
        if (new.cases, new.dimensions) == (old.cases, old.dimensions):
            sentences = [f"{project.config.baseline} is unchanged."]
        else:
            write_atomically(path, serialize_baseline(new))
            sentences = [
                f"Wrote {project.config.baseline}, with {format_count(len(new.cases), 'case')}. Commit it."
            ]
    if dimensions := sorted(old.dimensions.keys() - new.dimensions.keys()):
        sentences.append(f"It no longer holds these dimensions: {format_name_list(dimensions)}.")
    if case_ids := sorted(old.cases.keys() - new.cases.keys()):
        sentences.append(f"It no longer holds these cases: {format_name_list(case_ids)}.")
    if errored_names := [case.name for case in run.cases if case.status == "error"]:
        sentences.append(f"It lacks the trials of {format_name_list(errored_names)} that ended in an error.")
        if commands.supports_fill:
            sentences.append(f"To run only those again: {commands.format_command('fill')}")
    return " ".join(sentences)
