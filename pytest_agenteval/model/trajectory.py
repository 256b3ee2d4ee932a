"""The tool calls that a case expects."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from operator import not_
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from .base import FrozenModel
from .evidence import CallState
from .operators import (
    ORIGINAL_OPERATORS,
    escape_key,
    iter_operator_mappings,
    validate_operator_mapping,
    validate_operators,
)
from .session import ToolCall


def build_imported_step(name: Any, arguments: Any) -> dict[str, Any]:
    """Return a step from another tool's file, where a key such as "$gte" is the name of an argument."""
    return {"name": name, "arguments": _escape_keys(arguments)}


def _escape_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_escape_keys(item) for item in value]
    if isinstance(value, dict) and value.keys().isdisjoint(ORIGINAL_OPERATORS):
        return {escape_key(key): _escape_keys(item) for key, item in value.items()}
    return value


class Step(FrozenModel):
    """One expected call, a group of parallel ones (`any_order`), or a choice (`any_of`)."""

    name: str | None = Field(default=None, min_length=1)
    arguments: dict[str, Any] | None = None
    arguments_include: dict[str, Any] | None = None
    result_includes: dict[str, Any] | None = Field(default=None, min_length=1, exclude_if=not_)
    any_order: Trajectory | None = Field(default=None, min_length=1)
    any_of: list[_Alternative] | None = Field(default=None, min_length=1, exclude_if=not_)
    optional: bool = Field(default=False, exclude_if=not_)
    fails: bool = Field(default=False, exclude_if=not_)
    """Whether the call is expected to fail."""
    executed: bool = Field(default=True, exclude_if=bool)
    """False if the call is expected to be requested but not to run, as when it awaits approval."""

    @field_validator("arguments", "arguments_include")
    @classmethod
    def _validate_arguments(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        # A stored run may have the other operators as argument names, so the matchers validate those.
        for mapping in iter_operator_mappings(arguments):
            if not mapping.keys().isdisjoint(ORIGINAL_OPERATORS):
                validate_operator_mapping(mapping)
        return arguments

    @field_validator("result_includes")
    @classmethod
    def _validate_result(cls, result: dict[str, Any] | None) -> dict[str, Any] | None:
        validate_operators(result, allows_references=True)
        return result

    @model_validator(mode="after")
    def _validate_exclusive_fields(self) -> Step:
        if sum(form is not None for form in (self.name, self.any_order, self.any_of)) != 1:
            raise ValueError("a step has either a `name`, an `any_order` list or an `any_of` list.")
        if self.arguments is not None and self.arguments_include is not None:
            raise ValueError("give only one of `arguments` and `arguments_include`.")
        if self.fails and not self.executed:
            raise ValueError("a call that does not run cannot fail. Remove `fails` or `executed`.")
        if self.name is None and (self.expected_values or self.state != "succeeded"):
            raise ValueError(
                "`arguments`, `arguments_include`, `result_includes`, `fails` and `executed` describe one "
                f"call. Move them into the `{'any_of' if self.any_of else 'any_order'}` steps."
            )
        for member in iter_nested_steps(self.any_order or ()):
            if any(len(alternative) > 1 for alternative in member.alternatives):
                raise ValueError(
                    "the order of a list in `any_of` is not checked inside `any_order`. "
                    "Write that alternative as {any_order: [...]}."
                )
        return self

    @property
    def alternatives(self) -> list[list[Step]]:
        """The sequences of steps in `any_of`."""
        return self.any_of or []

    @property
    def expected_values(self) -> list[dict[str, Any]]:
        """The mappings that the call's arguments and result are compared with."""
        values = (self.arguments, self.arguments_include, self.result_includes)
        return [value for value in values if value is not None]

    @property
    def state(self) -> CallState:
        """The state that a matching call has."""
        if not self.executed:
            return "not_executed"
        return "failed" if self.fails else "succeeded"


@functools.lru_cache(maxsize=4096)
def _get_named_step(name: str) -> Step:
    """Return a cached step, because a large suite repeats the same few tool names."""
    return Step(name=name)


def _convert_name_to_step(step: Any) -> Any:
    if not isinstance(step, str):
        return step
    return _get_named_step(step) if step else {"name": step}


def _convert_step_to_list(alternative: Any) -> Any:
    return alternative if isinstance(alternative, list | tuple) else [alternative]


NamedStep = Annotated[Step, BeforeValidator(_convert_name_to_step, json_schema_input_type=str | Step)]
Trajectory = list[NamedStep]
_Alternative = Annotated[
    Trajectory,
    Field(min_length=1),
    BeforeValidator(_convert_step_to_list, json_schema_input_type=str | Step | list[str | Step]),
]


def iter_nested_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield each of `steps`, followed by the steps in its group or its alternatives."""
    for step in steps:
        yield step
        if step.name is None:
            yield from iter_nested_steps(step.any_order or chain.from_iterable(step.alternatives))


def flatten_steps(steps: Iterable[Step]) -> list[Step]:
    """Return the single-call steps in `steps`, including those of every group and alternative."""
    return [step for step in iter_nested_steps(steps) if step.name is not None]


def select_required_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield the single-call steps that every matching session has, whichever alternatives it takes."""
    for step in steps:
        if step.name and not step.optional:
            yield step
        elif step.any_order and not step.optional:
            yield from select_required_steps(step.any_order)


def get_call_state(call: ToolCall) -> CallState:
    if not call.executed:
        return "not_executed"
    return "succeeded" if call.error is None else "failed"


def find_retried_calls(calls: Sequence[ToolCall]) -> Collection[int]:
    """Return the indexes of the unsuccessful `calls` that a later one repeats successfully."""
    retried_indexes: set[int] = set()
    pending_indexes_by_name: defaultdict[str, list[int]] = defaultdict(list)
    for index, call in enumerate(calls):
        if get_call_state(call) != "succeeded":
            pending_indexes_by_name[call.name].append(index)
            continue
        for pending_index in pending_indexes_by_name.get(call.name, ()):
            if calls[pending_index].arguments == call.arguments:
                retried_indexes.add(pending_index)
    return retried_indexes
