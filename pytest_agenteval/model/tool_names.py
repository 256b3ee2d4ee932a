"""What one trial shows about the names of the agent's tools."""

from pydantic import Field

from .base import FrozenModel


class UnresolvedTools(FrozenModel):
    """Configured tool names that a trial does not have. It is an error if no other trial has one of them."""

    dimension: str
    names: list[str]
    reason: str
    """The reason of that error."""


class ToolNameRecord(FrozenModel):
    names: list[str]
    """The tools that are known to exist."""
    is_complete: bool
    """Whether the agent has no other tools in this trial."""
    unresolved: list[UnresolvedTools]
    referenced: list[str] = Field(default_factory=list)
    """The tools that the case or its evaluators expect, forbid or stub."""

    def merge(self, other: ToolNameRecord | None) -> ToolNameRecord:
        if other is None:
            return self
        return ToolNameRecord(
            names=sorted({*self.names, *other.names}),
            is_complete=self.is_complete and other.is_complete,
            unresolved=[*self.unresolved, *other.unresolved],
            referenced=sorted({*self.referenced, *other.referenced}),
        )
