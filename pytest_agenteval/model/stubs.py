"""Stubs: what a tool does during one case, in place of its real behaviour or in addition to it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_serializer,
    model_validator,
)

from .base import FrozenModel, to_jsonable
from .operators import validate_operators
from .session import StubAction

STUBBED_TOOLS_KEY = "stubbed_tools"
"""The key in `Session.metadata` for the names of the tools that had stubs while the agent ran."""
_ACTIONS: tuple[StubAction | Literal["real"], ...] = ("returns", "raises", "appends", "real")


class Stub(FrozenModel):
    """What a tool does for the calls that match `when`."""

    when: dict[str, Any] = Field(default_factory=dict)
    times: int | None = Field(default=None, ge=1, strict=True)
    returns: Any = None
    raises: Any = Field(default=None, json_schema_extra={"type": "string"})
    """The name of an exception class, optionally followed by ": message". In Python, also the object."""
    appends: str = Field(default="", min_length=1)
    real: Literal[True] = True

    @field_validator("when")
    @classmethod
    def _validate_when(cls, when: dict[str, Any]) -> dict[str, Any]:
        validate_operators(when)
        return when

    @field_validator("raises")
    @classmethod
    def _validate_raises(cls, raises: Any) -> Any:
        if isinstance(raises, str):
            reference = raises.partition(": ")[0]
            is_valid = all(map(str.isidentifier, reference.replace(":", ".", 1).split(".")))
        else:
            is_valid = issubclass(raises if isinstance(raises, type) else type(raises), Exception)
        if not is_valid:
            raise ValueError(
                f"{raises!r} is not an exception. Write a class name, such as TimeoutError or "
                'httpx.ReadTimeout, or a quoted name and message, such as "TimeoutError: no response".'
            )
        return raises

    @model_validator(mode="after")
    def _validate_action(self) -> Self:
        if len(self.model_fields_set.intersection(_ACTIONS)) != 1:
            raise ValueError("a stub needs exactly one of `returns`, `raises`, `appends` and `real: true`.")
        return self

    @model_serializer
    def _serialize(self) -> dict[str, Any]:
        """Return the action even if its value is the default, as in `returns: null`."""
        fields: dict[str, Any] = {"when": self.when, "times": self.times}
        fields = {name: value for name, value in fields.items() if value}
        fields[self.action] = getattr(self, self.action)
        if self.action == "raises":
            fields["raises"] = _format_exception_reference(self.raises)
        serialized: dict[str, Any] = to_jsonable(fields)
        return serialized

    @property
    def action(self) -> StubAction | Literal["real"]:
        return next(name for name in _ACTIONS if name in self.model_fields_set)

    @property
    def is_fault(self) -> bool:
        """Whether a trial has to trigger this stub."""
        return self.action in ("raises", "appends")


def _format_exception_reference(raises: Any) -> str:
    """Return the text that a golden file would have for an exception class or instance."""
    if isinstance(raises, str):
        return raises
    error_class = raises if isinstance(raises, type) else type(raises)
    # A qualified name may contain `<locals>`, which would not load from a saved case.
    reference = f"{error_class.__module__}.{error_class.__name__}".removeprefix("builtins.")
    return reference if raises is error_class else f"{reference}: {raises}"


def _validate_reachable(stubs: list[Stub]) -> list[Stub]:
    for index, stub in enumerate(stubs[:-1]):
        if not stub.when and stub.times is None:
            raise ValueError(
                f"stub {index + 1} matches every call, so the stubs after it are unreachable. "
                "Give it `when` or `times`, or move it to the end."
            )
    return stubs


def _convert_stub_to_list(value: Any) -> Any:
    if isinstance(value, dict | Stub):
        return [value]
    if not isinstance(value, list | tuple):
        raise ValueError(
            f"{value!r} is not a stub. Write a mapping such as {{returns: ...}}, or a list of them."
        )
    return value


StubList = Annotated[
    list[Stub],
    Field(min_length=1),
    BeforeValidator(_convert_stub_to_list, json_schema_input_type=Stub | list[Stub]),
    AfterValidator(_validate_reachable),
]
