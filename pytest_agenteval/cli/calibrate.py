"""`agenteval calibrate`: measure one dimension against labelled examples."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

from ..calibration.assessment import assess_calibration
from ..calibration.examples import load_examples
from ..calibration.judging import find_dimension, judge_examples
from ..calibration.report import render_json, render_text
from ..engine.report_files import ReportFile
from ..model.errors import InputError
from ..runtime.files import write_atomically
from .common import add_judge_options, load_project, prepare_report_files

_MAX_REPEATS = 100


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dimension", help="as a stack names it, such as Builtin.Correctness or quality/tone")
    parser.add_argument("examples", type=Path, help="labelled examples, as CSV, JSON Lines, JSON or YAML")
    parser.add_argument(
        "--min-kappa",
        type=_make_range_parser(float, -1, 1),
        metavar="K",
        help="fail if Cohen's kappa is lower",
    )
    parser.add_argument(
        "--max-false-pass",
        type=_make_range_parser(float, 0, 1),
        metavar="RATE",
        help="fail if a larger proportion of the examples that should fail are passed",
    )
    parser.add_argument(
        "--repeats",
        type=_make_range_parser(int, 1, _MAX_REPEATS),
        default=1,
        metavar="N",
        help="judge each example this many times, to measure self-consistency",
    )
    parser.add_argument(
        "--stack", metavar="NAME", help="take the threshold from this stack, not from the default one"
    )
    parser.add_argument("--min", type=float, metavar="SCORE", help="the lowest score that passes")
    parser.add_argument("--max", type=float, metavar="SCORE", help="the highest score that passes")
    parser.add_argument(
        "--labels", action="append", metavar="LABEL", help="a label that passes; may be repeated"
    )
    parser.add_argument(
        "--worst",
        type=_make_range_parser(int, 0, math.inf),
        default=5,
        metavar="N",
        help="disagreements to show",
    )
    parser.add_argument("--json", type=Path, metavar="PATH", help="write the statistics and every verdict")
    add_judge_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Judge the examples and print the agreement with their labels. Return 0 if the calibration passes."""
    if arguments.json:
        prepare_report_files([ReportFile("calibration", arguments.json, "--json")], [arguments.examples])
    project = load_project(arguments)
    project.validate()
    gate_options = {"min": arguments.min, "max": arguments.max, "labels": arguments.labels}
    gate = {key: value for key, value in gate_options.items() if value is not None}
    entry = find_dimension(project, arguments.dimension, gate)
    (rule,) = entry.rules
    if arguments.stack and rule.stack != arguments.stack and not gate:
        raise InputError(
            f"the stack {arguments.stack!r} sets no threshold for {rule.dimension}. "
            "Pass --min, --max or --labels, or another --stack."
        )
    examples = load_examples(arguments.examples, rule, project.config.root, project.hook)

    def report_progress(judged_count: int) -> None:
        if sys.stderr.isatty():
            text = f"judged {judged_count:,} of {len(examples):,}" if judged_count < len(examples) else ""
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    judging_result = judge_examples(project, entry, examples, arguments.repeats, report_progress)
    assessment = assess_calibration(
        rule, examples, judging_result, min_kappa=arguments.min_kappa, max_false_pass=arguments.max_false_pass
    )
    for warning in judging_result.warnings:
        print(warning, file=sys.stderr)
    print(render_text(assessment, rule, examples, arguments.worst))
    if arguments.json:
        write_atomically(arguments.json, render_json(assessment))
    return 0 if assessment.status == "passed" else 1


def _make_range_parser(convert: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    """Return an argparse `type` that applies `convert` and accepts values from `low` to `high` inclusive."""

    def parse_number(text: str) -> float:
        value = convert(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be from {low:g} to {high:g}, not {text}")
        return value

    parse_number.__name__ = "number"  # argparse prints this name in "invalid number value".
    return parse_number
