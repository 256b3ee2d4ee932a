"""Resolve evaluator names: first in the project's configuration, then in plugins."""

from collections.abc import Mapping
from typing import Any, Self

from pluggy import HookRelay
from pydantic import model_validator

from ..config import Config
from ..model.base import FrozenModel
from ..model.case import TextList
from ..model.errors import InputError, format_suggestion
from ..runtime.imports import import_reference
from .base import Evaluator
from .code import CodeEvaluator
from .combined import combine_judges
from .internals import get_internals
from .llm import LLMJudge
from .rubric import NAME_PATTERN, NAME_RULE, Description, Rubric
from .third_party.custom_rubric import build_custom_judge, has_custom_rubric
from .third_party.deepeval import DeepEval


class _CommonKeys(FrozenModel):
    """The keys of an evaluator table that select its kind, and those that every kind accepts."""

    base: str | None = None
    function: str | None = None
    deepeval: str | None = None
    combine: TextList | None = None
    description: Description = ""
    backend: str | None = None

    @model_validator(mode="after")
    def _validate_single_kind(self) -> Self:
        kinds = sorted(self.model_fields_set - {"description", "backend"})
        if len(kinds) > 1:
            raise ValueError(f"set `{kinds[0]}` or `{kinds[1]}`, not both.")
        return self


class Catalog:
    """Resolves names to evaluators, and caches each so that a name always gives the same instance."""

    def __init__(self, config: Config, hook: HookRelay) -> None:
        self._config = config
        self._hook = hook
        self._cache: dict[str, Evaluator] = {}
        self._build_stack: list[str] = []
        """The names being built, to detect a circular `base` or `combine`."""

    def list_plugin_evaluators(self) -> dict[str, Evaluator]:
        """Return the evaluators of all plugins by name, including the built-in ones."""
        evaluators: dict[str, Evaluator] = {}
        for hook_result in reversed(self._hook.pytest_agenteval_evaluators()):
            for evaluator in hook_result:
                if evaluators.setdefault(evaluator.name, evaluator) is not evaluator:
                    raise InputError(f"two plugins offer an evaluator named {evaluator.name!r}. Rename one.")
        return evaluators

    def list_project_evaluators(self) -> dict[str, Evaluator]:
        """Return the evaluators defined in `[tool.agenteval.evaluators]`, by name."""
        return {name: self.get(name, self._config.format_location()) for name in self._config.evaluators}

    def get(self, name: str, location: str) -> Evaluator:
        """Return the evaluator called `name`, or raise an `InputError` that cites `location`."""
        if name not in self._cache:
            self._cache[name] = self._resolve_name(name, location)
        return self._cache[name]

    def _resolve_name(self, name: str, location: str) -> Evaluator:
        """Look up `name` in the configuration, as a `module:name` reference, and then in plugins."""
        if name in self._config.evaluators:
            return self._build_project_evaluator(name)
        if ":" in name:
            return self._import_evaluator(name, location)
        # Call the hook on every cache miss: another conftest.py may have been loaded since the last call.
        plugin_evaluators = {
            plugin_name: evaluator
            for plugin_name, evaluator in self.list_plugin_evaluators().items()
            if plugin_name not in self._config.evaluators
        }
        self._cache = plugin_evaluators | self._cache
        if name in plugin_evaluators:
            return plugin_evaluators[name]
        evaluator = self._hook.pytest_agenteval_find_evaluator(name=name, config=self._config)
        if not isinstance(evaluator, Evaluator):
            choices = [*self._config.evaluators, *plugin_evaluators]
            raise InputError(f"{location}: unknown evaluator {name!r}. {format_suggestion(name, choices)}")
        return evaluator

    def _import_evaluator(self, reference: str, location: str) -> Evaluator:
        """Import a `module:name` reference, wrapping a plain callable in a `CodeEvaluator`."""
        imported = import_reference(reference, self._config.root, location)
        if isinstance(imported, Evaluator):
            return imported
        if not callable(imported):
            raise InputError(
                f"{location}: {reference} is not an evaluator. Decorate a function with @evaluator."
            )
        return CodeEvaluator(imported)

    def _build_project_evaluator(self, name: str) -> Evaluator:
        """Build the evaluator that `[tool.agenteval.evaluators.NAME]` defines."""
        location = self._config.format_location("evaluators", name)
        table = self._config.evaluators[name]
        if name in self._build_stack:
            cycle = " -> ".join([*self._build_stack, name])
            raise InputError(f"{location}: derives from itself: {cycle}. Remove one of these references.")
        if not NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"{location}: {name!r} is not a valid name, so rename it: {NAME_RULE}. "
                "To customize a built-in evaluator, set `base` to its id."
            )
        if isinstance(table, str):
            table = {"function": table}
        if not isinstance(table, Mapping):
            raise InputError(f"{location}: must be a table, or 'module:name', not {table!r}.")
        self._build_stack.append(name)
        try:
            return self._build_from_table(name, table, location)
        finally:
            self._build_stack.pop()

    def _build_from_table(self, name: str, table: Mapping[str, Any], location: str) -> Evaluator:
        """Build a derived evaluator, a combined judge or an `LLMJudge`, depending on the keys of `table`."""
        options = dict(table)
        common_values = {key: options.pop(key) for key in _CommonKeys.model_fields if key in options}
        common = _CommonKeys.parse(common_values, location)
        if reference := common.base or common.function or common.deepeval:
            base = DeepEval(reference) if common.deepeval else self.get(reference, location)
            level = options.pop("level", base.level)
            if level != base.level:
                raise InputError(
                    f"{location}: a derived evaluator keeps its base's level, {base.level}. "
                    f"Remove level = {level!r}."
                )
            if has_custom_rubric(base, options):
                evaluator: Evaluator = build_custom_judge(name, base, options, location)
            else:
                evaluator = get_internals(base).derive(name, options, location)
        elif common.combine is not None:
            members = [self.get(member_name, location) for member_name in common.combine]
            evaluator = combine_judges(name, members, options, location)
        else:
            for key in options.keys() - Rubric.model_fields.keys():
                valid_keys = [*_CommonKeys.model_fields, *Rubric.model_fields]
                raise InputError(f"{location}: unknown key {key!r}. {format_suggestion(key, valid_keys)}")
            evaluator = LLMJudge(name, location=location, **options)
        evaluator.description = common.description or evaluator.description
        evaluator.backend = common.backend or evaluator.backend
        return evaluator
