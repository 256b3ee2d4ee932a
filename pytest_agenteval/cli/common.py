"""Options and report output shared by the subcommands."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..config import load_config
from ..engine.output import finalize_run, write_reports
from ..engine.project import Project
from ..engine.report_files import ReportFile, invalidate_report_files, validate_report_files
from ..gates.violations import find_violations
from ..model.errors import InputError
from ..model.run import Run
from ..model.suite import GateOptions, Mode, Suite
from ..privacy.credentials import create_credential_masker
from ..reports.commands import Commands
from ..reports.failure import format_failure_message
from ..reports.formatting import escape_control_characters
from ..reports.terminal import render_summary

_REPORT_FORMATS = ("json", "markdown", "html")
_CONFIG_OPTIONS = ("stack", "judge", "verdicts", "backend", "budget")
_MAX_PRINTED_FAILURES = 20


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """Add --json, --markdown and --html."""
    for name in _REPORT_FORMATS:
        parser.add_argument(f"--{name}", type=Path, metavar="PATH", help=f"write the {name} report")


def list_report_files(arguments: argparse.Namespace) -> list[ReportFile]:
    """Return the files that --json, --markdown and --html request."""
    paths = {name: getattr(arguments, name) for name in _REPORT_FORMATS}
    return [ReportFile(name, path, f"--{name}") for name, path in paths.items() if path]


def prepare_report_files(reports: Sequence[ReportFile], inputs: Iterable[str | Path | None]) -> None:
    """Invalidate and validate `reports`. Call it before anything else that can refuse the command."""
    input_paths = [Path(name) for name in inputs if name]
    invalidate_report_files(reports, input_paths)
    validate_report_files(reports, Path(load_config(Path.cwd()).baseline).name, input_paths)


def add_judge_options(parser: argparse.ArgumentParser) -> None:
    """Add --judge, --verdicts, --backend and --budget."""
    parser.add_argument("--judge", metavar="SPEC", help="bedrock:MODEL_ID, openai:MODEL or anthropic:MODEL")
    parser.add_argument("--verdicts", choices=["use", "replay", "refresh"], help="how to use stored verdicts")
    parser.add_argument(
        "--backend", choices=["local", "agentcore"], help="where judged dimensions are scored"
    )
    parser.add_argument(
        "--budget", type=float, metavar="USD", help="stop once the judges have cost this much"
    )


def add_baseline_options(parser: argparse.ArgumentParser, *, supports_extend: bool = False) -> None:
    """Add --update-baseline and --accept, and optionally --extend-baseline. They set `mode` and `accept`."""
    modes = {"update": "record the results in the baseline"}
    if supports_extend:
        modes["extend"] = "add the trials to those in the baseline"
    group = parser.add_mutually_exclusive_group()
    for mode, help_text in modes.items():
        group.add_argument(
            f"--{mode}-baseline", dest="mode", action="store_const", const=mode, help=help_text
        )
    parser.add_argument(
        "--accept",
        action="append",
        default=[],
        metavar="NAME",
        help="let the baseline absorb a change in this case, file or dimension, or in `all`; repeatable",
    )


def build_gate_options(arguments: argparse.Namespace) -> GateOptions:
    mode: Mode = arguments.mode or "gate"
    if arguments.accept and mode == "gate":
        raise InputError("--accept changes the baseline, so it needs --update-baseline.")
    return GateOptions(mode=mode, accepted=frozenset(arguments.accept))


def build_commands(subcommand: str, arguments: argparse.Namespace, words: Iterable[object]) -> Commands:
    """Return the commands that repeat `subcommand` with `words` and the settings in `arguments`."""
    settings = [
        f"--{name}={value}"
        for name in _CONFIG_OPTIONS
        if (value := getattr(arguments, name, None)) is not None
    ]
    return Commands(
        ("agenteval", *subcommand.split()), (*settings, *map(str, words)), "--", supports_fill=False
    )


def load_project(arguments: argparse.Namespace) -> Project:
    """Load the project in the working directory, with `arguments` overriding its configuration."""
    overrides = {name: getattr(arguments, name, None) for name in _CONFIG_OPTIONS}
    return Project.from_cwd(**overrides)


def sanitize_output(text: str) -> str:
    """Mask credentials and escape control characters in `text`."""
    mask_credentials = create_credential_masker()
    return escape_control_characters(mask_credentials(text))


def print_failures(run: Run) -> None:
    """Print the failure messages of the first `_MAX_PRINTED_FAILURES` failed or errored cases."""
    failed_cases = [case for case in run.cases if case.status in ("failed", "error")]
    for case in failed_cases[:_MAX_PRINTED_FAILURES]:
        rules = [run.rules[rule_id] for rule_id in case.rules]
        violations = find_violations(rules, case.trials)
        blocking_violations = [violation for violation in violations if not violation.is_tolerated]
        case_label = escape_control_characters(" ".join(case.id.splitlines()))
        print(f"FAILED {case_label}: {format_failure_message(blocking_violations, case.trials)}\n")
    if len(failed_cases) > _MAX_PRINTED_FAILURES:
        print(f"and {len(failed_cases) - _MAX_PRINTED_FAILURES} more. --json and --html list them all.\n")


def report_run(
    suite: Suite, run: Run, project: Project, arguments: argparse.Namespace, commands: Commands
) -> int:
    """Write the requested baseline and reports, print the summary, and return the exit code."""
    report_paths = {report.kind: report.path for report in list_report_files(arguments)}
    run = finalize_run(suite, run, project, commands)
    write_reports(run, project, report_paths)
    print("\n".join(line.text for line in render_summary(run)))
    return 0 if run.status == "passed" else 1
