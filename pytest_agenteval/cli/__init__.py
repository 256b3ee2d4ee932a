"""The `agenteval` command.

Each subcommand is a module that defines `configure_parser(parser)` and `run_command(arguments)`.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path

lazy from ..model.errors import CannotScore, InputError
lazy from ..runtime.pytest_pythonpath import apply_pytest_pythonpath

# Subcommand name -> (module name, help text)
COMMANDS = frozendict(
    init=("init", "write a configuration, a first golden file and a GitHub workflow"),
    doctor=("doctor", "send one request to each judge and one turn to the agent"),
    list=("listing", "list the evaluators"),
    show=("show", "show an evaluator's definition, scale and prompt"),
    evaluate=("evaluate", "evaluate recorded sessions, without pytest"),
    record=("record", "make a golden file from a chat or a recorded session"),
    calibrate=("calibrate", "measure a judge against labelled examples"),
    compare=("compare", "compare two runs"),
    merge=("merge", "gate the shards of a run as one"),
    monitor=("monitor", "evaluate a sample of live traffic"),
    aws=("aws", "work with Amazon Bedrock AgentCore Evaluations"),
)
EXIT_INTERRUPTED = 2
EXIT_USAGE_ERROR = 4


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return a pytest exit code: 0 passed, 1 failed, 2 interrupted, 4 usage error."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _ArgumentParser(prog="agenteval", description="The pytest-agenteval commands outside pytest.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, help_text) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=help_text, description=help_text)
        if argv[:1] == [name]:  # Import only the selected subcommand, so that --help is fast.
            module = importlib.import_module(f"{__package__}.{module_name}")
            module.configure_parser(subparser)
            subparser.set_defaults(run_command=module.run_command)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    apply_pytest_pythonpath(Path.cwd())
    try:
        return int(arguments.run_command(arguments))
    except (InputError, CannotScore, OSError) as error:
        print(f"agenteval: {error}", file=sys.stderr)
        return EXIT_USAGE_ERROR if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that exits with pytest's usage error code instead of argparse's."""

    def exit(self, status: int = 0, message: str | None = None) -> None:  # type: ignore[override]
        super().exit(EXIT_USAGE_ERROR if status else 0, message)
