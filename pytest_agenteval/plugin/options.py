"""The command-line options."""

import argparse

import pytest

REPORT_OPTIONS = {
    "json": "write the JSON report",
    "markdown": "write a summary for a pull-request comment",
    "html": "write a self-contained page with the conversations",
    "sessions": "save the run's sessions in this directory, to be judged again without the agent",
}
SETTING_OPTIONS = ("stack", "judge", "trials", "verdicts", "backend", "budget")
"""The options that replace a key of the configuration."""
BASELINE_OPTIONS = {
    "update": "record this run as the baseline",
    "extend": "add this run's trials to the baseline",
    "fill": "run and record only what the baseline lacks, and remove deleted cases from it",
}
_ACTION_OPTIONS = (
    *(f"{mode}_baseline" for mode in BASELINE_OPTIONS),
    "accept",
    "against",
    "shard",
    "record",
    "dry_run",
)


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("agenteval", "evaluation of AI agents")
    group.addoption("--agenteval", action="store_true", help="run agent evaluations, and gate on them")

    def add_option(name: str, help_text: str, **options: object) -> None:
        group.addoption(f"--agenteval-{name}", help=help_text, **options)

    add_option("stack", "the stack for cases that name none", metavar="NAME")
    add_option("judge", "bedrock:MODEL_ID, openai:MODEL, anthropic:MODEL, or none", metavar="SPEC")
    add_option("trials", "runs of the agent for each case", metavar="N", type=int)
    add_option(
        "verdicts", "use stored verdicts, use only them, or ask again", choices=["use", "replay", "refresh"]
    )
    add_option("backend", "where judged dimensions are scored", choices=["local", "agentcore"])
    add_option("budget", "stop once the judges have cost this much", metavar="USD", type=float)
    add_option("dry-run", "show the calls that would be made, and make none", action="store_true")
    for mode, help_text in BASELINE_OPTIONS.items():
        add_option(f"{mode}-baseline", help_text, action="store_true")
    add_option(
        "accept",
        "let the baseline absorb a change in this case, file or dimension, or in `all`; repeatable",
        metavar="NAME",
        action="append",
    )
    add_option("against", "report what this branch did to the gate itself", metavar="GIT_REF")
    add_option("shard", "run one of N parts, for `agenteval merge`", metavar="I/N")
    add_option("record", "fill in golden files' missing expectations from this run", action="store_true")
    add_option("suite-output", argparse.SUPPRESS)
    for name, help_text in REPORT_OPTIONS.items():
        add_option(name, help_text, metavar="PATH")


def validate_options(config: pytest.Config) -> None:
    """Raise `UsageError` for an option that would be silently ignored without `--agenteval`."""
    for name in _ACTION_OPTIONS:
        if getattr(config.option, f"agenteval_{name}") and not config.option.agenteval:
            raise pytest.UsageError(f"--agenteval-{name.replace('_', '-')} needs --agenteval as well.")
