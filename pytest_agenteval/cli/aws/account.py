"""`agenteval aws list`, `deploy` and `template`."""

import argparse
import functools
import json
import sys
from pathlib import Path

from ...agentcore.account import Account
from ...agentcore.account_evaluators import find_account_evaluator
from ...agentcore.deploy import Deployment
from ...agentcore.resources import Resources, build_aws_project
from ...agentcore.template import build_template
from ...config import load_config
from ...model.errors import InputError
from ...reports.terminal import format_columns

_FIELDS_BY_COLUMN = frozendict(ID="evaluatorId", TYPE="evaluatorType", LEVEL="level", STATUS="status")


def list_evaluators(arguments: argparse.Namespace) -> int:
    """Print a table of the evaluators in the AWS account."""
    account = Account.from_config(load_config(Path.cwd()))
    rows = []
    for evaluator in account.list_evaluators():
        cells = [evaluator.get(field, "") for field in _FIELDS_BY_COLUMN.values()]
        cells.append("yes" if evaluator.get("lockedForModification") else "")
        rows.append(cells)
    header = [*_FIELDS_BY_COLUMN, "LOCKED"]
    print("\n".join(format_columns([header, *sorted(rows)])))
    return 0


def print_template(arguments: argparse.Namespace) -> int:
    """Print the project's evaluators and online configurations as a CloudFormation template."""
    template = build_template(load_config(Path.cwd()))
    print(json.dumps(template, indent=2))
    return 0


def add_deploy_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    parser.add_argument("--yes", "-y", action="store_true", help="update existing resources without a prompt")
    parser.add_argument(
        "--pause",
        action="store_true",
        help="disable online configurations while evaluators they lock are updated",
    )


def deploy_resources(arguments: argparse.Namespace) -> int:
    """Print the deployment plan and apply it unless --dry-run is set. Updates require confirmation."""
    project = build_aws_project(load_config(Path.cwd()), find_account_evaluator)
    resources = Resources(project)
    deployment = Deployment(resources, Account.from_config(project.config))
    print_line = functools.partial(print, flush=True)
    for change in deployment.changes:
        print_line(change)
    for name in resources.local_evaluator_names:
        print_line(f"{'local':6}  evaluator {name}, which does not run on AWS")
    deployment.check_locks(pause=arguments.pause)
    if arguments.dry_run:
        return 0
    actions = {change.action for change in deployment.changes} - {"keep"}
    if "update" in actions and not arguments.yes and not _request_confirmation():
        raise InputError("nothing was changed. To replace what is deployed as the plan shows, pass --yes.")
    deployment.apply(print_line)
    print_line("Everything is ACTIVE." if actions else "Nothing to change.")
    return 0


def _request_confirmation() -> bool:
    """Prompt for permission to update deployed resources. Return False if stdin is not a terminal."""
    return sys.stdin.isatty() and input("Replace what is deployed? [y/N] ").strip().lower() in ("y", "yes")
