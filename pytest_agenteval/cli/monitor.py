"""`agenteval monitor`: evaluate a sample of live traffic."""

import argparse
import functools
import time
from contextlib import ExitStack, closing
from pathlib import Path

from ..agentcore.online import OnlineConfig, read_online_config
from ..config import Config, load_config
from ..engine.project import Project
from ..model.errors import InputError
from ..monitor.file_source import FileSource, find_rotated_files
from ..monitor.log_source import LogSource
from ..monitor.loop import Monitor, MonitorSettings
from ..monitor.scoring import SessionScorer
from ..monitor.source import SpanSource
from ..monitor.state import RESULTS_FILE_NAME, StateStore
from ..runtime.files import write_atomically
from .common import add_judge_options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a Collector's file output, in JSON Lines"
    )
    parser.add_argument(
        "--log-group", action="append", metavar="NAME", help="a CloudWatch log group; may be repeated"
    )
    parser.add_argument("--online", metavar="NAME", help="use the settings of [tool.agenteval.online.NAME]")
    parser.add_argument(
        "--stack", metavar="NAME", help="the stack (default: the online configuration's or the project's)"
    )
    parser.add_argument(
        "--sample", type=float, metavar="PERCENT", help="of sessions to judge, 0.01 to 100 (default: 10)"
    )
    parser.add_argument(
        "--idle", type=_parse_duration, metavar="SECONDS", help="a session's idle timeout (default: 900)"
    )
    parser.add_argument("--service", metavar="NAME", help="read only the spans with this service.name")
    parser.add_argument(
        "--once", action="store_true", help="read to the end, judge every sampled session, and exit"
    )
    parser.add_argument(
        "--since",
        type=_parse_duration,
        default=60,
        metavar="MINUTES",
        help="of logs that a first run reads (default: 60)",
    )
    parser.add_argument(
        "--window", type=int, default=200, metavar="N", help="sessions in the rolling window (default: 200)"
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIRECTORY", help="for results and state (default: agenteval-monitor)"
    )
    parser.add_argument(
        "--drafts", type=Path, metavar="DIRECTORY", help="save failing sessions there as draft golden cases"
    )
    add_judge_options(parser)


def _parse_duration(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number, not {text!r}") from None
    if not 0 <= value < 1e9:
        raise argparse.ArgumentTypeError(f"must be at least 0 and less than 1e9, not {text}")
    return value


def run_command(arguments: argparse.Namespace) -> int:
    """Run the monitor until interrupted. With --once, return 0 if every gate passed and otherwise 1."""
    config = load_config(Path.cwd()).override(
        judge=arguments.judge, backend=arguments.backend, budget=arguments.budget
    )
    online_config = _resolve_online_config(config, arguments)
    _validate_source(arguments, online_config)
    settings = _build_settings(arguments, online_config)
    if arguments.verdicts not in (None, "use"):
        raise InputError(f"live traffic has no stored verdicts. Omit --verdicts {arguments.verdicts}.")
    # The project's verdict store is committed, and judge responses on live traffic quote real users.
    project = Project(config.replace(verdict_store=None, verdicts="use"))
    output_directory = arguments.output or config.root / "agenteval-monitor" / (arguments.online or "")
    stack_location = config.format_location("online", arguments.online) if arguments.online else "--stack"
    print_line = functools.partial(print, flush=True)
    with ExitStack() as exit_stack:
        scorer = SessionScorer(
            project, online_config.stack, stack_location, output_directory / "pending-verdicts"
        )
        exit_stack.callback(scorer.runner.close)
        if not output_directory.exists():
            write_atomically(output_directory / ".gitignore", "*\n")
        state = exit_stack.enter_context(closing(StateStore(output_directory)))
        source: SpanSource
        if arguments.file:
            source = FileSource(arguments.file, state)
        else:
            start_time = time.time() - arguments.since * 60
            source = LogSource(config, online_config.log_groups, settings.service_name, state, start_time)
        exit_stack.callback(source.close)
        monitor = Monitor(source, scorer, state, settings, print_line)
        source_name = arguments.file or ", ".join(online_config.log_groups)
        print_line(
            f"Judging {settings.sampling_percentage:g}% of the sessions in {source_name}. "
            f"Results go to {output_directory / RESULTS_FILE_NAME}."
        )
        if not arguments.once:
            monitor.run_forever()
        return 0 if monitor.run_once() else 1


def _resolve_online_config(config: Config, arguments: argparse.Namespace) -> OnlineConfig:
    """Return the --online configuration, or the defaults, with the command line's overrides applied."""
    fields = (
        dict(read_online_config(config, arguments.online)) if arguments.online else {"stack": config.stack}
    )
    if arguments.sample is not None and not 0.01 <= arguments.sample <= 100:
        raise InputError(f"--sample is a percentage, and must be from 0.01 to 100, not {arguments.sample:g}.")
    overrides = {
        "stack": arguments.stack,
        "sampling_percentage": arguments.sample,
        "log_groups": arguments.log_group,
    }
    fields |= {name: value for name, value in overrides.items() if value is not None}
    online_config = OnlineConfig.parse(fields, "command line")
    if online_config.stack is None:
        raise InputError("no stack is selected. Pass --stack NAME or --online NAME.")
    return online_config


def _build_settings(arguments: argparse.Namespace, online_config: OnlineConfig) -> MonitorSettings:
    """Combine `arguments` with the defaults in `online_config`. Raise `InputError` for a bad --window."""
    if arguments.window < 1:
        raise InputError(f"--window must be at least 1, not {arguments.window}.")
    default_idle_timeout = online_config.session_timeout_minutes * 60
    if arguments.file:
        source_name = str(arguments.file.absolute())
    else:
        source_name = f"{sorted(online_config.log_groups)} since {arguments.since:g}"
    return MonitorSettings(
        sampling_percentage=online_config.sampling_percentage,
        idle_timeout=default_idle_timeout if arguments.idle is None else arguments.idle,
        window_size=arguments.window,
        service_name=arguments.service or online_config.service_name,
        drafts_directory=arguments.drafts,
        source_name=source_name,
    )


def _validate_source(arguments: argparse.Namespace, online_config: OnlineConfig) -> None:
    """Raise `InputError` unless the source is either log groups, or a file that exists or was rotated."""
    path = arguments.file
    if not path:
        if not online_config.log_groups:
            raise InputError(
                "no source is selected. Pass a FILE, --log-group NAME, or --online NAME with `log_groups`."
            )
        return
    if arguments.log_group:
        raise InputError("pass a FILE or --log-group, not both.")
    if path.is_file() or (path.parent.is_dir() and find_rotated_files(path)):
        return
    message = f"{path}: is not a file. Check the path."
    if arguments.online is None and not path.suffix:
        message += f" For the online configuration, write --online {path}."
    raise InputError(message)
