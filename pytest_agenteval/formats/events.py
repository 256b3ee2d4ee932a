"""The provider-independent representation of a conversation."""

from typing import Any, Literal, NamedTuple


class Event(NamedTuple):
    """One message text, tool call, tool result or usage report."""

    kind: Literal["system", "user", "synthetic", "say", "call", "result", "hosted_result", "usage"]
    """`say` is assistant text. `synthetic` is a message with the user role that a program generated.
    `hosted_result` is the result of a tool that the provider ran within one model call."""
    value: Any
    """The text, the call's arguments, the tool's result or the fields of a `Usage`."""
    name: str | None = None
    """The tool name of a call or result."""
    id: str | None = None
    """The call id of a call or result, or the message id of a usage report."""
    failed: bool = False
    """Whether a result is an error."""
    is_hosted: bool = False
    """Whether the provider runs a call, so that the model's response continues after it."""
    executed: bool = True
    """False for a call that awaits approval, was denied or could not be parsed."""
    approval_id: str | None = None
    """The id of the approval request that a call carries out."""
    is_subagent: bool = False
