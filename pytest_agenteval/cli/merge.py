"""`agenteval merge`: merge the shards of a run and apply the suite-level gates."""

import argparse
from pathlib import Path

from ..engine.baseline_file import read_baseline
from ..engine.evaluation import validate_suite
from ..gates.decision import build_run
from ..gates.shards import merge_shards, validate_trials_are_new
from ..model.errors import InputError
from ..reports.commands import Commands
from ..reports.json_report import read_json_report
from . import common


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD.json", help="each shard's JSON report")
    common.add_baseline_options(parser, supports_extend=True)
    common.add_report_options(parser)


def _is_shard_report(path: Path | None) -> bool:
    try:
        return path is not None and path.is_file() and read_json_report(path).selection.is_shard
    except InputError:
        return False


def run_command(arguments: argparse.Namespace) -> int:
    """Merge the shard reports, compare with or update the baseline, and return the exit code."""
    # In `merge --json shards/*.json`, the first shard is the value of --json.
    misplaced_shard = arguments.json if _is_shard_report(arguments.json) else None
    common.prepare_report_files(common.list_report_files(arguments), [*arguments.shards, misplaced_shard])
    shards = {str(path): read_json_report(path) for path in arguments.shards}
    if len(shards) < len(arguments.shards):
        raise InputError("a shard is given twice. Pass each SHARD.json path once.")
    project = common.load_project(arguments)
    options = common.build_gate_options(arguments)
    baseline = read_baseline(project.baseline_path)
    suite, round_result = merge_shards(shards, options)
    if options.accepted:
        validate_suite(suite, baseline, project.baseline_path.name)
    if baseline and options.mode == "extend":
        validate_trials_are_new(round_result, baseline)
    run = build_run(suite, [round_result], baseline).replace(
        gate_changes=list(
            dict.fromkeys(change for shard in shards.values() for change in shard.gate_changes)
        ),
        other_failures=sum(shard.other_failures for shard in shards.values()),
    )
    commands = (
        common.build_commands("merge", arguments, arguments.shards) if options.is_recording else Commands()
    )
    return common.report_run(suite, run, project, arguments, commands)
