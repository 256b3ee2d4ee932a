"""The state that the plugin's objects share: one for the run, and one for each evaluation item."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest

from ..engine.planning import Plan, merge_stacks
from ..engine.project import Project
from ..engine.refused_trials import RefusedTrials
from ..engine.stacks import Stack
from ..engine.trial_runner import TrialRunner
from ..gates.baseline import Baseline
from ..model.case import Case
from ..model.errors import InputError
from ..model.gate import Rule
from ..model.result import Trial
from ..model.session import Session
from ..model.suite import GateOptions, Suite, TrialRequest
from ..reports.commands import Commands


@dataclass(slots=True)
class PluginState:
    project: Project
    runner: TrialRunner
    options: GateOptions
    baseline: Baseline | None
    shard: tuple[int, int] | None
    commands: Commands
    report_paths: dict[str, Path]
    reports_sessions: bool
    """Whether a report or a recording needs the conversations."""
    is_verbose: bool
    """Whether failure messages show the conversation."""
    refused_trials: RefusedTrials | None = None
    """The trials of a refused recording, if this run accepts it and nothing has changed since."""
    suite: Suite | None = None
    """Set after collection, in the process that collects."""
    items: dict[str, pytest.Item] = field(default_factory=dict)
    """The evaluation items of `suite`, by case id."""
    notes: set[str] = field(default_factory=set)
    input_errors: list[str] = field(default_factory=list)
    """Found during collection, and raised together before anything runs."""

    @property
    def keeps_sessions(self) -> bool:
        return self.reports_sessions or self.is_verbose

    @contextlib.contextmanager
    def collect_input_errors(self) -> Iterator[None]:
        """Append an `InputError` from the block to `input_errors`, and continue."""
        try:
            yield
        except InputError as error:
            self.input_errors.append(str(error))


@dataclass(slots=True)
class Attempt:
    """What one execution of an item has produced. A rerun or an additional round starts another."""

    trials: list[Trial] = field(default_factory=list)
    rules: dict[str, Rule] = field(default_factory=dict)
    waived: tuple[str, ...] = ()
    fingerprints: list[str] = field(default_factory=list)
    """One for each `check` of the first trial."""
    has_caught_failure: bool = False
    """Whether the test caught the failure that `check` raised, as with `pytest.raises`."""


@dataclass(slots=True)
class ItemState:
    """One item that evaluates an agent."""

    kind: Literal["golden", "returning", "interactive"]
    """A golden file's case, a marked function that returns its case's session, or any other test."""
    id: str
    name: str
    case: Case | None = None
    stacks: Sequence[Stack] = ()
    """Those of its markers."""
    trial_count: int | None = None
    """The `trials` of its case or marker."""
    fingerprint: str = ""
    plan: Plan | None = None
    recordings: Sequence[Session] = ()
    fields_to_record: Sequence[str] = ()
    """The expectations that `--agenteval-record` fills in."""
    request: TrialRequest = field(default=TrialRequest((1,)))
    """The trials of the current round."""
    attempt: Attempt | None = None
    is_in_call_phase: bool = False
    """While this is set, any report for the item is a subtest's."""

    @property
    def rules(self) -> Sequence[Rule]:
        """The rules that are known to apply before the item runs."""
        if self.plan:
            return self.plan.rules
        return [rule for rule in self.declared_rules if not rule.tags]

    @property
    def declared_rules(self) -> Sequence[Rule]:
        if self.plan:
            return self.plan.declared_rules
        return [rule for entry in merge_stacks(self.stacks) for rule in entry.rules]

    @property
    def is_live(self) -> bool:
        return not (self.case and self.case.is_recorded)


PLUGIN_STATE = pytest.StashKey[PluginState]()
ITEM_STATE = pytest.StashKey[ItemState]()
