"""A configuration with its plugins, evaluators and stacks."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..agents.factory import AgentFactory
from ..config import Config, load_config
from ..evaluators.catalog import Catalog
from ..hooks import PluginRegistry
from ..model.case import Case
from ..model.errors import InputError
from ..runtime.imports import import_reference
from .planning import DEFAULT_EVALUATORS, Plan, build_plan, merge_stacks
from .stacks import Stack, StackResolver


class Project:
    def __init__(self, config: Config, **overrides: Any) -> None:
        """Load `config`. Each of `overrides` that is not None is a command-line value for that setting."""
        self._configured_stack_spec = config.stack
        self.overrides_stack = overrides.get("stack") is not None
        self.config = config = config.override(**overrides)
        self.registry = PluginRegistry()
        self.hook = self.registry.hook
        for reference in config.plugins:
            plugin = import_reference(reference, config.root, f"{config.format_location()}: plugins")
            self.registry.register_if_plugin(plugin)
        self.catalog = Catalog(config, self.hook)
        self.stacks = StackResolver(config, self.hook, self.catalog)
        self._plans: dict[object, Plan] = {}
        self.get_relative_path = functools.cache(self._compute_relative_path)

    @classmethod
    def from_cwd(cls, **overrides: Any) -> Project:
        """Return the working directory's project."""
        return cls(load_config(Path.cwd()), **overrides)

    def _compute_relative_path(self, path: Path) -> str:
        """Return `path` as ids and reports give it, which is the same on every machine."""
        return Path(os.path.relpath(path, self.config.root)).as_posix()

    def build_case_id(self, case: Case) -> str:
        """Return the id that pytest gives `case` when it is in a golden file."""
        if case.origin is None:
            return case.scenario_id
        return f"{self.get_relative_path(case.origin.path)}::{case.scenario_id}"

    @property
    def baseline_path(self) -> Path:
        return self.config.root / self.config.baseline

    def validate(self) -> None:
        """Raise `InputError` for a mistake anywhere in the configuration, even in a part that is unused."""
        self.hook.pytest_agenteval_check_config(config=self.config)
        self.catalog.list_project_evaluators()
        for name in self.config.stacks:
            self.stacks.resolve(name, name, self.config.format_location())
        _ = self.default_stack, self.retry_on

    @functools.cached_property
    def default_stack(self) -> Stack | None:
        if self.config.stack is None:
            return None
        location = f"--agenteval-stack, or `stack` in {self.config.format_location()}"
        return self.stacks.resolve(self.config.stack, "default", location)

    def has_omitted_checks(self, plans: Iterable[Plan]) -> bool:
        """Return whether the command line's stack checks less than `plans` would under the configured one."""
        if not self.overrides_stack or self.default_stack is None:
            return False
        if any(plan.has_unread_expectations for plan in plans):
            return True
        if self._configured_stack_spec is None:
            return False
        configured = self.stacks.resolve(
            self._configured_stack_spec, "default", self.config.format_location()
        )
        configured_dimensions, dimensions = (
            {entry.rules[0].dimension for entry in merge_stacks([stack])}
            for stack in (configured, self.default_stack)
        )
        return not dimensions.issuperset(configured_dimensions)

    @functools.cached_property
    def agent(self) -> AgentFactory | None:
        return AgentFactory.from_config(self.hook, self.config)

    @functools.cached_property
    def retry_on(self) -> tuple[type[BaseException], ...]:
        location = f"{self.config.format_location()}: retry_on"
        exception_types = []
        for name in self.config.retry_on:
            reference = name if "." in name or ":" in name else f"builtins:{name}"
            exception_type = import_reference(reference, self.config.root, location)
            if not (isinstance(exception_type, type) and issubclass(exception_type, Exception)):
                raise InputError(f"{location}: {name} is not an exception class.")
            exception_types.append(exception_type)
        return tuple(exception_types)

    def resolve_case_stacks(self, case: Case, stacks: Sequence[Stack] = ()) -> Sequence[Stack]:
        """Return `stacks` and the case's own, preceded by the default stack if none has a gate."""
        if case.stack is not None:
            name = self.get_relative_path(case.origin.path) if case.origin else "inline"
            stacks = [*stacks, self.stacks.resolve(case.stack, name, case.location)]
        if self.default_stack and not any(stack.entries for stack in stacks):
            return [self.default_stack, *stacks]
        return stacks

    def get_plan(self, case: Case, stacks: Sequence[Stack] = ()) -> Plan:
        """Return the checks of `case` under a marker's `stacks` and its own."""
        stacks = self.resolve_case_stacks(case, stacks)
        key = (tuple(stacks), case.references, case.references_to_check, tuple(case.tags))
        if key not in self._plans:
            if not any(stack.entries for stack in stacks):
                stacks = [*self._choose_stacks_by_references(case, stacks), *stacks]
            allows_unread = self.overrides_stack and self.default_stack in stacks
            self._plans[key] = build_plan(case, stacks, allows_unread=allows_unread)
        return self._plans[key]

    def _choose_stacks_by_references(self, case: Case, stacks: Sequence[Stack]) -> list[Stack]:
        """Return a stack with the default evaluator for each expectation that `stacks` do not ignore."""
        references = case.references_to_check.difference(*(stack.ignore for stack in stacks))
        names = [name for reference, name in DEFAULT_EVALUATORS.items() if reference in references]
        return [self.stacks.resolve(names, "default", case.location)] if names else []
