"""Interpreting the command line: the gate's options, the shard, and the commands that messages offer."""

import re

import pytest

from ..config import Config
from ..model.errors import InputError
from ..model.suite import GateOptions, Mode
from ..reports.commands import Commands
from .options import BASELINE_OPTIONS, REPORT_OPTIONS

# A command that records the baseline keeps the user's other arguments, but none of these.
_OMITTED_FLAGS = frozenset({
    "--agenteval",
    *(f"--agenteval-{mode}-baseline" for mode in BASELINE_OPTIONS),
    *("-x", "--exitfirst", "--lf", "--last-failed", "--sw", "--stepwise", "--pdb", "--trace"),
})  # fmt: skip
_OMITTED_VALUE_OPTIONS = frozenset({
    *(f"--agenteval-{name}" for name in (*REPORT_OPTIONS, "accept", "against", "shard")),
    *("--junitxml", "--junit-xml", "--maxfail"),
})  # fmt: skip


def is_debugging(config: pytest.Config) -> bool:
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False))


def build_gate_options(config: pytest.Config, settings: Config) -> GateOptions:
    """Return the gate's options, or raise `InputError` for options that exclude each other."""
    option = config.option
    modes: dict[Mode, str] = {
        "update": "update_baseline",
        "extend": "extend_baseline",
        "fill": "fill_baseline",
        "inspect": "record",
    }
    chosen_modes = [mode for mode, name in modes.items() if getattr(option, f"agenteval_{name}")]
    if len(chosen_modes) > 1:
        first, second = (f"--agenteval-{modes[mode].replace('_', '-')}" for mode in chosen_modes[:2])
        raise InputError(f"{first} and {second} cannot be used together. Run one, then the other.")
    default_mode: Mode = "inspect" if option.collectonly else "gate"
    options = GateOptions(
        mode=chosen_modes[0] if chosen_modes else default_mode,
        accepted=frozenset(option.agenteval_accept or ()),
        default_trial_count=settings.trials,
        allows_additional_trials=not config.getoption("usepdb", False),
    )
    if options.accepted and not options.is_recording:
        raise InputError(
            "--agenteval-accept changes the baseline, so it needs --agenteval-fill-baseline or "
            "--agenteval-update-baseline."
        )
    if options.mode == "fill" and option.agenteval_shard:
        raise InputError("--agenteval-fill-baseline cannot be sharded. Run it without --agenteval-shard.")
    return options


def parse_shard(config: pytest.Config) -> tuple[int, int] | None:
    """Return the number and count in `--agenteval-shard`, or None if it was not given."""
    text = config.option.agenteval_shard
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--agenteval-shard takes I/N, with I from 1 to N, such as 2/4; not {text!r}.")
    if not config.option.agenteval_json:
        raise InputError("--agenteval-shard needs --agenteval-json PATH, since `agenteval merge` reads that.")
    return int(match[1]), int(match[2])


def build_commands(config: pytest.Config) -> Commands:
    """Return the commands that record the baseline for the cases that this invocation selects."""
    arguments = []
    words = iter(map(str, config.invocation_params.args))
    for word in words:
        name, has_value, _ = word.partition("=")
        if name in _OMITTED_VALUE_OPTIONS:
            if not has_value:
                next(words, None)
        elif word not in _OMITTED_FLAGS:
            arguments.append(word)
    return Commands(arguments=tuple(arguments))
