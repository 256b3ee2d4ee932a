"""The checkpoints and resume values with which a paused LangGraph run continues."""

from typing import Any

from ...model.case import Approval
from .copying import SelectiveCopier


class ReferenceSerializer:
    """Stores checkpoints as objects: the state of a graph without a checkpointer may not be serializable."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        # The wrapper has a unique `id`, which is a key that needs no lock.
        wrapper = [_copy_containers(value)]
        self._values[id(wrapper)] = wrapper
        return "reference", str(id(wrapper)).encode()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        _, key = data
        return _copy_containers(self._values[int(key)][0])


def _copy_containers(value: Any) -> Any:
    return SelectiveCopier(lambda _: False).copy_value(value)


def is_approval_request(interrupt_value: Any) -> bool:
    """Return whether `HumanInTheLoopMiddleware`, in either of its modes, raised `interrupt_value`."""
    if not isinstance(interrupt_value, dict):
        return False
    return "action_requests" in interrupt_value or interrupt_value.get("type") == "tool_approval"


def build_resume_value(interrupt_value: Any, user_input: Any) -> Any:
    """Return `user_input`, with an `Approval` converted to the answer that `interrupt_value` requests."""
    if not isinstance(user_input, Approval):
        return user_input
    is_approved = user_input is Approval.APPROVED
    if not is_approval_request(interrupt_value):
        return is_approved
    decision = {"type": "approve" if is_approved else "reject"}
    if "action_requests" in interrupt_value:
        return {"decisions": [decision] * len(interrupt_value["action_requests"])}
    return decision
