"""Which of a project's cases a run covers, and why it omits the others."""

from fnmatch import fnmatch
from typing import Literal

from pydantic import Field

from .base import FrozenModel
from .golden_suffixes import GOLDEN_SUFFIXES


def get_case_file(case_id: str) -> str:
    return case_id.partition("::")[0]


def is_collected_by_pytest(case_id: str) -> bool:
    """Return whether the case is a test, as opposed to a session file that `agenteval evaluate` read."""
    return get_case_file(case_id).lower().endswith((".py", *GOLDEN_SUFFIXES))


def is_within(case_id: str, prefix: str) -> bool:
    """Return whether `prefix`, which is a directory, a file or a test's id, contains the case."""
    return prefix in (".", case_id) or case_id.startswith((f"{prefix}/", f"{prefix}::", f"{prefix}["))


class Selection(FrozenModel):
    """Paths and case ids are relative to the configuration's directory."""

    runner: Literal["pytest", "command", "report"] = "pytest"
    """What found the cases. A directory in `scope` contains only the kind of file that it searches for."""
    scope: list[str] = Field(default_factory=list)
    """The directories, files and tests that the command line names."""
    ignored: list[str] = Field(default_factory=list)
    """Paths and patterns within `scope` that the command line excludes."""
    deselected: list[str] = Field(default_factory=list)
    """Collected cases that a command-line filter excludes. A renamed one has its id in the baseline."""
    omits_cases: bool = False
    """Whether the command line excludes any case of the project."""
    overrides_stack: bool = False
    """Whether the command line names the default stack."""
    omits_checks: bool = False
    """Whether that stack lacks a dimension of the configured stack, or leaves an expectation unread."""
    dropped: list[str] = Field(default_factory=list)
    """Collected cases that a hook deselected."""
    collected_files: list[str] = Field(default_factory=list)
    skipped_files: list[str] = Field(default_factory=list)
    """Modules and directories that skipped themselves, so that their cases were never collected."""
    missing_files: list[str] = Field(default_factory=list)
    """Files of the baseline that no longer exist. Their cases may have moved to any selected file."""
    shard: tuple[int, int] | None = None
    """The shard's number, from 1, and the number of shards."""

    @property
    def is_shard(self) -> bool:
        """Whether this is one of several shards, so that their merge decides the suite's gates."""
        return self.shard is not None and self.shard[1] > 1

    def is_other_runners_case(self, case_id: str) -> bool:
        """Return whether the case is of a kind that this runner finds only if it is named explicitly."""
        if self.runner == "report" or get_case_file(case_id) in self.scope:
            return False
        return is_collected_by_pytest(case_id) != (self.runner == "pytest")

    def is_in_scope(self, case_id: str) -> bool:
        """Return whether the command line's paths would select a case with this id."""
        if self.is_other_runners_case(case_id) or not any(
            is_within(case_id, prefix) for prefix in self.scope
        ):
            return False
        file = get_case_file(case_id)
        return not any(fnmatch(file, pattern) or fnmatch(file, f"{pattern}/*") for pattern in self.ignored)
