"""`agenteval aws`: Amazon Bedrock AgentCore Evaluations."""

import argparse

from . import account, sessions

# Action name -> (function that adds its options, handler, help text)
_ACTIONS = frozendict(
    list=(None, account.list_evaluators, "list the account's evaluators"),
    deploy=(
        account.add_deploy_options,
        account.deploy_resources,
        "create or update evaluators and online configurations",
    ),
    template=(None, account.print_template, "print the same resources as a CloudFormation template"),
    batch=(
        sessions.add_batch_options,
        sessions.run_batch_evaluation,
        "gate sessions in CloudWatch Logs by a batch evaluation",
    ),
    pull=(
        sessions.add_pull_options,
        sessions.download_sessions,
        "save sessions from CloudWatch Logs as files",
    ),
    export=(
        sessions.add_export_options,
        sessions.export_dataset,
        "write golden files as an AgentCore dataset",
    ),
)


def configure_parser(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="ACTION")
    for name, (add_options, handler, help_text) in _ACTIONS.items():
        subparser = subparsers.add_parser(name, help=help_text, description=help_text)
        subparser.set_defaults(handler=handler)
        if add_options:
            add_options(subparser)


def run_command(arguments: argparse.Namespace) -> int:
    """Call the handler of the selected action, and return its exit code."""
    return int(arguments.handler(arguments))
