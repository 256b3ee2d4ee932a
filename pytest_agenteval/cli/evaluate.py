"""`agenteval evaluate`: gate recorded sessions, without pytest and without the agent."""

import argparse
import contextlib
from pathlib import Path

from ..engine.recordings import RecordingExecutor
from ..engine.session_files import SessionFiles
from ..engine.trial_runner import TrialRunner
from . import common


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="transcripts, traces, saved runs, or golden files with recordings; also directories and globs",
    )
    parser.add_argument("--stack", metavar="NAME", help="a stack, or one evaluator's id")
    parser.add_argument(
        "--cases", type=Path, metavar="FILE", help="a case file with the sessions' expectations"
    )
    common.add_baseline_options(parser)
    common.add_judge_options(parser)
    common.add_report_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Score the sessions in `arguments.files`, write the reports, and return the exit code."""
    common.prepare_report_files(common.list_report_files(arguments), [*arguments.files, arguments.cases])
    project = common.load_project(arguments)
    options = common.build_gate_options(arguments)
    files = SessionFiles(project, arguments.files, arguments.cases)
    with contextlib.closing(TrialRunner(project)) as runner:
        executor = RecordingExecutor(
            project, runner, files.recordings, keep_sessions=arguments.html is not None
        )
        executor.incomplete_reasons += files.incomplete_reasons
        executor.notes += files.notes
        suite, run = executor.evaluate(files.selection, options)
    common.print_failures(run)
    case_options = [f"--cases={arguments.cases}"] if arguments.cases else []
    commands = common.build_commands("evaluate", arguments, [*case_options, *arguments.files])
    return common.report_run(suite, run, project, arguments, commands)
