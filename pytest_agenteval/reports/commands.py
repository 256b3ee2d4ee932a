"""The commands that messages offer, in the syntax of the entry point that the user ran."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Commands:
    program: tuple[str, ...] = ("pytest", "--agenteval")
    arguments: tuple[str, ...] = ()
    """The user's arguments that select the cases, the agent and the judge."""
    option_prefix: str = "--agenteval-"
    supports_fill: bool = True

    def format_command(self, mode: str, accepted_names: Iterable[str] = ()) -> str:
        """Return the shell command that records the baseline in `mode`, accepting `accepted_names`."""
        if mode == "fill" and not self.supports_fill:
            mode = "update"
        words = [*self.program, f"{self.option_prefix}{mode}-baseline"]
        accept_option = f"{self.option_prefix}accept"
        for name in dict.fromkeys(accepted_names):
            words += [f"{accept_option}={name}"] if name.startswith("-") else [accept_option, name]
        return shlex.join([*words, *self.arguments])
