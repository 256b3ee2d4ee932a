"""`agenteval aws pull`, `batch` and `export`."""

import argparse
import contextlib
import json
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from ...agentcore.batch import BatchEvaluation
from ...agentcore.batch_cases import collect_recordings
from ...agentcore.dataset import convert_to_scenario
from ...agentcore.jobs import JobRunner
from ...agentcore.online import read_online_config
from ...agentcore.source import fetch_sessions, find_telemetry, try_parse_session
from ...agentcore.telemetry import MAX_SESSION_SECONDS, Telemetry
from ...config import Config, load_config
from ...engine.project import Project
from ...engine.recordings import Recording
from ...engine.report_files import ReportFile
from ...engine.trial_runner import TrialRunner
from ...formats.loading import load_cases, load_recordings, validate_unique_ids
from ...model.base import compute_digest
from ...model.case import Case
from ...model.errors import CannotScore, InputError
from ...reports.formatting import escape_control_characters, format_count
from ...runtime.files import write_atomically
from .. import common

_SECONDS_PER_UNIT = frozendict(m=60, h=3600, d=86400)


def _parse_timestamp(text: str) -> float:
    """Convert an age such as "12h", or an ISO 8601 time (UTC by default), to a Unix timestamp."""
    if match := re.fullmatch(r"(\d{1,4})([mhd])", text):
        amount, unit = match.groups()
        return time.time() - int(amount) * _SECONDS_PER_UNIT[unit]
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write 30m, 12h, 7d or 2027-01-31T09:00, not {text!r}") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def _print_to_stderr(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def _add_source_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select sessions in CloudWatch Logs."""
    parser.add_argument(
        "--session", action="append", default=[], metavar="ID", help="a session id; may be repeated"
    )
    parser.add_argument(
        "--since",
        type=_parse_timestamp,
        metavar="WHEN",
        help="such as 12h or a UTC date (default: 1d, or 30d for named sessions)",
    )
    parser.add_argument("--until", type=_parse_timestamp, metavar="WHEN", help="(default: now)")
    parser.add_argument(
        "--limit", type=_parse_positive_int, metavar="N", help="only the N most recent sessions"
    )
    parser.add_argument("--online", metavar="NAME", help="use the data source of this online configuration")
    parser.add_argument("--log-group", action="append", default=[], metavar="NAME", help="may be repeated")
    parser.add_argument("--service-name", metavar="NAME", help="such as support.DEFAULT")


def _resolve_telemetry(config: Config, arguments: argparse.Namespace) -> Telemetry:
    """Return the telemetry source that --online, --log-group and --service-name select."""
    return find_telemetry(config, arguments.online, arguments.log_group, arguments.service_name)


def _resolve_start_time(arguments: argparse.Namespace, *, has_session_ids: bool) -> float:
    """Return --since as a Unix timestamp. It defaults to 30 days ago if `has_session_ids`, else 1 day."""
    return float(arguments.since or _parse_timestamp("30d" if has_session_ids else "1d"))


def _select_session_ids(telemetry: Telemetry, arguments: argparse.Namespace, start_time: float) -> list[str]:
    """Return the --session ids, or else the latest --limit ids between `start_time` and --until."""
    if arguments.session:
        return list(dict.fromkeys(arguments.session))
    end_time = arguments.until or time.time()
    if end_time <= start_time:
        raise InputError("the period is empty. Set --since to a time before --until.")
    session_ids = telemetry.list_session_ids(start_time, end_time)
    if not session_ids:
        raise CannotScore(
            f"{', '.join(telemetry.log_groups)}: no session of {telemetry.service_name} in that period. "
            "Check the service name and --since. Spans take a few minutes to arrive."
        )
    return session_ids[: arguments.limit]


def add_pull_options(parser: argparse.ArgumentParser) -> None:
    _add_source_options(parser)
    parser.add_argument("--output", "-o", type=Path, default=Path("sessions"), metavar="DIRECTORY")


def download_sessions(arguments: argparse.Namespace) -> int:
    """Save each selected session as a JSON file in --output. Return 1 if any could not be saved."""
    output_directory = arguments.output
    telemetry = _resolve_telemetry(load_config(Path.cwd()), arguments)
    start_time = _resolve_start_time(arguments, has_session_ids=bool(arguments.session))
    session_ids = _select_session_ids(telemetry, arguments, start_time)
    paths = {session_id: output_directory / _build_file_name(session_id) for session_id in session_ids}
    # Never overwrite a file: it may have been edited, and a golden case may refer to it.
    new_ids = [session_id for session_id in session_ids if not paths[session_id].exists()]
    saved_count = 0
    for session_id, documents in telemetry.fetch_documents(new_ids, start_time - MAX_SESSION_SECONDS):
        session_or_error = try_parse_session(session_id, documents)
        if isinstance(session_or_error, CannotScore):
            _print_to_stderr(f"not saved: {session_or_error}")
            continue
        if not output_directory.exists():  # Real users' messages must not be committed by accident.
            write_atomically(output_directory / ".gitignore", "*\n")
        write_atomically(paths[session_id], json.dumps({"sessionSpans": documents}, indent=1) + "\n")
        saved_count += 1
    existing_count = len(session_ids) - len(new_ids)
    suffix = f", and left {existing_count} that were there already" if existing_count else ""
    print(f"Saved {saved_count} of {format_count(len(new_ids), 'session')} in {output_directory}{suffix}.")
    return 0 if saved_count == len(new_ids) else 1


def _build_file_name(session_id: str) -> str:
    """Return a portable file name for the untrusted `session_id`, with a hash suffix if it was altered."""
    stem = re.sub(r"[^a-z0-9_-]", "_", session_id.lower())[:100].lstrip("-")
    return f"{stem}.json" if stem == session_id else f"{stem}-{compute_digest(session_id, 8)}.json"


def add_batch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="GOLDEN", help="cases, with their ground truth"
    )
    _add_source_options(parser)
    parser.add_argument("--stack", metavar="NAME", help="use this stack instead of the default")
    parser.add_argument(
        "--timeout", type=_parse_positive_int, default=3600, metavar="SECONDS", help="(default: 3600)"
    )
    parser.add_argument("--ignore-budget", action="store_true", help="run although a `budget` is set")
    common.add_baseline_options(parser)
    common.add_report_options(parser)


def run_batch_evaluation(arguments: argparse.Namespace) -> int:
    """Score golden cases or live sessions with an AgentCore batch evaluation, and return the exit code."""
    common.prepare_report_files(common.list_report_files(arguments), arguments.files)
    evaluation = _create_batch_evaluation(arguments)
    project = evaluation.project
    start_time = _resolve_start_time(arguments, has_session_ids=bool(arguments.files or arguments.session))
    telemetry = _resolve_telemetry(project.config, arguments)
    earliest_span_time = max(0, start_time - MAX_SESSION_SECONDS)
    with contextlib.closing(TrialRunner(project)) as runner:
        if arguments.files:
            cases = [case for path in arguments.files for case in load_cases(path, project.hook)]
            evaluation.validate(runner, cases)
            recordings = collect_recordings(cases, runner, telemetry, earliest_span_time, _print_to_stderr)
        else:
            evaluation.validate(runner, [Case(scenario_id="live traffic")])
            session_ids = _select_session_ids(telemetry, arguments, start_time)
            recordings = [
                Recording(Case(scenario_id=session_id), [session])
                for session_id, session in fetch_sessions(telemetry, session_ids, earliest_span_time)
            ]
        job_runner = JobRunner(telemetry, earliest_span_time, _print_to_stderr)
        suite, run = evaluation.run(runner, recordings, job_runner, arguments.timeout)
    common.print_failures(run)
    options = {"online": arguments.online, "service-name": arguments.service_name}
    words = [f"--{name}={value}" for name, value in options.items() if value]
    words += [f"--log-group={name}" for name in arguments.log_group]
    words += ["--ignore-budget"] if arguments.ignore_budget else []
    commands = common.build_commands("aws batch", arguments, [*words, *arguments.files])
    return common.report_run(suite, run, project, arguments, commands)


def _create_batch_evaluation(arguments: argparse.Namespace) -> BatchEvaluation:
    """Validate the options of `aws batch`, and return an evaluation with the selected stack."""
    if arguments.files and (arguments.session or arguments.limit or arguments.until):
        raise InputError("golden files name their own sessions. Omit --session, --limit and --until.")
    if arguments.mode and not arguments.files:
        raise InputError("--update-baseline: a baseline is recorded from golden cases. Pass their files.")
    config = load_config(Path.cwd())
    if config.budget is not None and not arguments.ignore_budget:
        raise InputError(
            "AWS reports no usage for a batch evaluation, so `budget` cannot be kept. Remove "
            f"`budget = {config.budget:g}` or pass --ignore-budget."
        )
    stack = arguments.stack or None
    if stack is None and arguments.online:
        stack = read_online_config(config, arguments.online).stack
    return BatchEvaluation(config.replace(budget=None), common.build_gate_options(arguments), stack)


def add_export_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="GOLDEN")
    parser.add_argument(
        "--output", "-o", type=Path, metavar="PATH", help="a .json or .jsonl file (default: standard output)"
    )


def export_dataset(arguments: argparse.Namespace) -> int:
    """Convert golden files to an AgentCore dataset, and write it to --output or standard output."""
    project = Project.from_cwd()
    output_path = arguments.output
    if output_path:
        common.prepare_report_files([ReportFile("dataset", output_path, "--output")], arguments.files)
    cases = [case for path in arguments.files for case in load_cases(path, project.hook)]
    validate_unique_ids(cases)
    scenarios = []
    for case in cases:
        recording = load_recordings(case, project.config.root, project.hook)[0] if case.is_recorded else None
        scenario, dropped_fields = convert_to_scenario(case, recording)
        scenarios.append(scenario)
        if dropped_fields:
            _print_to_stderr(f"{case.location}: a dataset cannot hold {', '.join(dropped_fields)}.")
    # The output is ASCII, because the SDK's loader reads files in the locale encoding.
    if output_path and output_path.suffix == ".jsonl":
        text = "".join(f"{json.dumps(scenario)}\n" for scenario in scenarios)
    else:
        text = json.dumps({"scenarios": scenarios}, indent=1) + "\n"
    if output_path:
        write_atomically(output_path, text)
    else:
        sys.stdout.write(text)
    return 0
