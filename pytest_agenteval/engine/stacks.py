"""Resolving stack specifications to evaluators and rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pluggy import HookRelay

from ..config import NO_JUDGE, Config
from ..evaluators.base import Evaluator, get_dimension_name
from ..evaluators.catalog import Catalog
from ..evaluators.internals import get_internals
from ..gates.rules import build_rule, parse_gate
from ..model.case import REFERENCE_FIELDS
from ..model.errors import InputError, format_suggestion
from ..model.gate import Gate, Rule

_STACK_KEYS = ("extends", "ignore", "outcome")
_ID_PREFIXES = ("Builtin", "Check", "Local", "ThirdParty", "ThirdParty.DeepEval", "ThirdParty.AutoEval")


@dataclass(frozen=True, slots=True)
class StackEntry:
    """One dimension of a stack. It has no rules if the stack disables it."""

    evaluator: Evaluator
    part: str
    rules: tuple[Rule, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Stack:
    entries: Mapping[str, StackEntry]
    ignore: frozenset[str] = frozenset()


class StackResolver:
    def __init__(self, config: Config, hook: HookRelay, catalog: Catalog) -> None:
        self._config = config
        self._hook = hook
        self._catalog = catalog
        self._resolved: dict[tuple[str, str], tuple[Any, Stack]] = {}
        self._backend_evaluators: dict[Evaluator, Evaluator] = {}

    def get_named_specs(self) -> dict[str, Any]:
        """Return every named stack's specification. The project's override the plugins'."""
        plugin_stacks = reversed(self._hook.pytest_agenteval_stacks())
        return {
            name: stack for group in (*plugin_stacks, self._config.stacks) for name, stack in group.items()
        }

    def resolve(self, spec: Any, name: str, location: str) -> Stack:
        """Return the stack for a name, mapping, list or evaluator. `name` is used if `spec` has none."""
        key = ("", spec) if isinstance(spec, str) else (name, _compute_spec_key(spec))
        if key not in self._resolved:
            # The spec is kept, so that the ids in its signature are not reused.
            self._resolved[key] = spec, self._resolve(spec, name, location)
        return self._resolved[key][1]

    def _resolve(self, spec: Any, name: str, location: str) -> Stack:
        if isinstance(spec, str):
            name = spec
            location = (
                self._config.format_location("stacks", spec) if spec in self._config.stacks else location
            )
        pairs = list(self._iter_spec_items(spec, location, ()))
        ignore = [item for key, value in pairs if key == "ignore" for item in _to_list(value)]
        for reference in ignore:
            if reference not in REFERENCE_FIELDS:
                raise InputError(
                    f"{location}: cannot ignore {reference!r}. "
                    f"{format_suggestion(reference, REFERENCE_FIELDS)}"
                )
        protects = str(dict(pairs).get("outcome", ""))
        entries: dict[str, StackEntry] = {}
        for key, raw_spec in pairs:
            if key not in _STACK_KEYS:
                evaluator, parts = self._resolve_dimension_key(key, location)
                for part in parts:
                    rules = self._build_rules(
                        evaluator, part, raw_spec, location, stack=name, protects=protects
                    )
                    entries[get_dimension_name(evaluator, part)] = StackEntry(evaluator, part, tuple(rules))
        if not entries and not ignore:
            raise InputError(f"{location}: the stack is empty, so it would check nothing. Add an evaluator.")
        return Stack(entries, frozenset(ignore))

    def _iter_spec_items(
        self, spec: Any, location: str, ancestor_names: tuple[str, ...]
    ) -> Iterator[tuple[Any, Any]]:
        """Yield the keys and values of `spec`, after those of the stacks that it extends."""
        if isinstance(spec, str):
            named_specs = self.get_named_specs()
            if spec in ancestor_names:
                raise InputError(
                    f"{location}: the stack {spec!r} extends itself. Give the new one another name."
                )
            if spec in named_specs:
                yield from self._iter_spec_items(named_specs[spec], location, (*ancestor_names, spec))
            elif {*spec} & {*"./:"} or spec in self._config.evaluators:
                yield spec, True
            else:
                raise InputError(
                    f"{location}: unknown stack {spec!r}. {format_suggestion(spec, named_specs)}"
                )
        elif isinstance(spec, Evaluator):
            yield spec, True
        elif isinstance(spec, list | tuple):
            for item in spec:
                is_evaluator = isinstance(item, str) and item not in self.get_named_specs()
                yield from (
                    [(item, True)] if is_evaluator else self._iter_spec_items(item, location, ancestor_names)
                )
        elif isinstance(spec, Mapping):
            for parent in _to_list(spec.get("extends", [])):
                yield from self._iter_spec_items(parent, location, ancestor_names)
            yield from _flatten_dotted_keys(spec)
        else:
            raise InputError(
                f"{location}: a stack is a name, or a mapping of dimensions to gates; not {spec!r}."
            )

    def _resolve_dimension_key(self, key: Any, location: str) -> tuple[Evaluator, list[str]]:
        """Return the evaluator that a stack's `key` names, and the parts of it that the key gates."""
        if isinstance(key, Evaluator):
            evaluator = key
            part = ""
        elif isinstance(key, str):
            name, _, part = key.partition("/")
            evaluator = self._catalog.get(name, location)
        else:
            raise InputError(f"{location}: {key!r} is not an evaluator. Decorate it with @evaluator.")
        evaluator = self._apply_backend(evaluator, location)
        if part and get_internals(evaluator).get_metric(part, Gate()) is None:
            dimension_names = [get_dimension_name(evaluator, part) for part in evaluator.parts]
            raise InputError(
                f"{location}: unknown dimension {key!r}. {format_suggestion(key, dimension_names)}"
            )
        return evaluator, [part] if part else get_internals(evaluator).default_parts

    def _apply_backend(self, evaluator: Evaluator, location: str) -> Evaluator:
        """Return `evaluator`, or its replacement on the configured back end."""
        backend = evaluator.backend or self._config.backend
        if backend == "local":
            return evaluator
        if evaluator not in self._backend_evaluators:
            backend_evaluator = self._hook.pytest_agenteval_backend(
                backend=backend, evaluator=evaluator, config=self._config
            )
            if backend_evaluator is None:
                raise InputError(f"{location}: unknown back end {backend!r}. Write local or agentcore.")
            self._backend_evaluators[evaluator] = backend_evaluator
        return self._backend_evaluators[evaluator]

    def _build_rules(
        self, evaluator: Evaluator, part: str, raw_spec: Any, location: str, **rule_fields: str
    ) -> Iterator[Rule]:
        if raw_spec is False:
            return
        dimension = get_dimension_name(evaluator, part)
        location = f"{location}: {dimension}"
        default_metric = get_internals(evaluator).get_metric(part, Gate())
        for gate_spec in _to_list(raw_spec) or [raw_spec]:
            gate = parse_gate(gate_spec, default_metric.direction if default_metric else None, location)
            metric = get_internals(evaluator).get_metric(part, gate)
            assert metric is not None
            identity = evaluator.identity(self._config)
            withheld = is_withheld(evaluator, self._config)
            yield build_rule(
                gate,
                metric,
                location,
                dimension=dimension,
                identity=identity,
                withheld=withheld,
                **rule_fields,
            )


def is_withheld(evaluator: Evaluator, config: Config) -> bool:
    """Return whether `evaluator` needs a model although the run's judge is "none"."""
    is_remote = get_internals(evaluator).is_slow and (evaluator.backend or config.backend) != "local"
    return config.judge == NO_JUDGE and (evaluator.uses_judge or is_remote)


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _flatten_dotted_keys(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """Yield the items of `table`, rejoining ids such as `Builtin.Correctness` that TOML read as nested."""
    for key, value in table.items():
        name = f"{prefix}{key}" if isinstance(key, str) else key
        if name in _ID_PREFIXES and isinstance(value, Mapping):
            yield from _flatten_dotted_keys(value, f"{name}.")
        else:
            yield name, value


def _compute_spec_key(spec: Any) -> str:
    """Return a cache key for a stack specification, in which evaluators count by identity."""
    if isinstance(spec, Evaluator):
        return str(id(spec))
    if isinstance(spec, Mapping):
        return repr([(_compute_spec_key(key), _compute_spec_key(value)) for key, value in spec.items()])
    return repr(list(map(_compute_spec_key, spec))) if isinstance(spec, list | tuple) else repr(spec)
