"""Rules that every call of a tool has to satisfy, whatever the rest of the trajectory is."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from .base import FrozenModel
from .operators import iter_references, validate_operators
from .trajectory import NamedStep, Step, flatten_steps, iter_nested_steps

_ArgumentNames = Annotated[
    list[str],
    BeforeValidator(
        lambda names: [names] if isinstance(names, str) else names, json_schema_input_type=str | list[str]
    ),
]


class CallRule(FrozenModel):
    """Constraints on every call of one tool."""

    call: str = Field(min_length=1)
    after: NamedStep | None = None
    not_after: NamedStep | None = None
    at_most: int | None = Field(default=None, ge=0, strict=True)
    same: _ArgumentNames = Field(default_factory=list)
    arguments_include: dict[str, Any] | None = Field(default=None, min_length=1)

    @field_validator("after", "not_after")
    @classmethod
    def _validate_step(cls, step: Step | None) -> Step | None:
        for nested_step in iter_nested_steps([step] if step else []):
            has_sequence = any(len(alternative) > 1 for alternative in nested_step.alternatives)
            if nested_step.any_order or nested_step.optional or has_sequence:
                raise ValueError(
                    "takes one call or an `any_of` of single calls. For several calls, write a rule for each."
                )
            validate_operators(nested_step.expected_values, allows_references=True)
        return step

    @field_validator("arguments_include")
    @classmethod
    def _validate_arguments(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        validate_operators(arguments, allows_references=True)
        return arguments

    @model_validator(mode="after")
    def _validate_constraints(self) -> Self:
        if self.after or self.not_after or self.at_most is not None:
            return self
        if self.same:
            raise ValueError(
                "`same` has no other call to compare with. Add `after`, `not_after` or `at_most`."
            )
        if self.arguments_include is None:
            raise ValueError(
                f"the rule for {self.call!r} checks nothing. "
                "Add `after`, `not_after`, `at_most` or `arguments_include`."
            )
        return self

    def collect_tool_names(self) -> set[str]:
        """Return the tools that the rule names, including those in a `$from`."""
        steps = flatten_steps(filter(None, [self.after, self.not_after]))
        references = iter_references([self.arguments_include, *(step.expected_values for step in steps)])
        return {self.call, *(str(step.name) for step in steps), *(reference.tool for reference in references)}
