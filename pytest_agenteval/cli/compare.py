"""`agenteval compare`: test whether run B is significantly worse than run A on any dimension."""

import argparse
from pathlib import Path

from ..engine.baseline_file import validate_recordable
from ..gates.baseline import Baseline
from ..gates.baseline_update import update_baseline
from ..gates.decision import build_run
from ..gates.shards import rebuild_suite
from ..model.errors import InputError
from ..model.run import Run
from ..model.selection import Selection
from ..model.suite import GateOptions
from ..reports.commands import Commands
from ..reports.formatting import format_name_list
from ..reports.json_report import read_json_report
from .common import add_report_options, list_report_files, load_project, prepare_report_files, report_run


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", type=Path, metavar="A.json", help="the baseline's JSON report")
    parser.add_argument("candidate", type=Path, metavar="B.json", help="the candidate's JSON report")
    add_report_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Compare the candidate report with the baseline report, and return the exit code."""
    prepare_report_files(list_report_files(arguments), [arguments.baseline, arguments.candidate])
    baseline_run = _read_comparable_run(arguments.baseline)
    candidate = _read_comparable_run(arguments.candidate)
    baseline_suite, _ = rebuild_suite([baseline_run], Selection(), GateOptions(mode="update"))
    baseline = update_baseline(Baseline(), baseline_suite, baseline_run)
    # Unless B is partial, it must have every case and dimension that A has.
    selection = Selection(
        runner="report",
        scope=[] if candidate.partial else ["."],
        omits_cases=candidate.partial,
        overrides_stack=candidate.partial,
    )
    suite, round_result = rebuild_suite([candidate], selection, GateOptions(mode="compare"))
    run = build_run(suite, [round_result], baseline)
    if run.status == "passed" and not any(gate.comparison and gate.comparison.paired for gate in run.gates):
        raise InputError(
            "the runs have no comparable scores. They need a case and a dimension in common, and the gate "
            "of a measured quantity needs a `tolerance`."
        )
    return report_run(suite, run, load_project(arguments), arguments, Commands())


def _read_comparable_run(path: Path) -> Run:
    """Read the JSON report at `path`. Raise `InputError` if it is a shard or is invalid as a baseline."""
    run = read_json_report(path)
    if run.selection.is_shard:
        raise InputError(f"{path}: is one shard of a run. Merge the shards with `agenteval merge --json`.")
    try:
        validate_recordable(run)
        if errored_names := [case.name for case in run.cases if case.status == "error"]:
            raise InputError(
                f"{format_name_list(errored_names)} could not be judged. Fix that, and run again."
            )
    except InputError as error:
        raise InputError(f"{path}: cannot be compared: {error}") from None
    return run
