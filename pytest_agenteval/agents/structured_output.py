"""Extracts the structured output from a mapping, a pydantic model or a dataclass that an agent returned."""

from collections.abc import Mapping
from typing import Any

from ..model.structured import is_record, parse_json_reply
from .snapshots import snapshot_argument

# A run's result holds the prompt and the agent's configuration, which must not pass for a reply.
_RUN_RESULT_MODULES = ("agents.result", "pydantic_ai.", "strands.", "langgraph.", "google.")


def is_structured_output(value: object) -> bool:
    is_run_result = type(value).__module__.startswith(_RUN_RESULT_MODULES)
    return isinstance(value, Mapping) or (is_record(value) and not is_run_result)


def extract_output(value: Any, response: str | None, *, has_history: bool = False) -> Any:
    """Return the output of `value`, whose reply is `response`. `has_history` omits its `messages`."""
    if isinstance(value, Mapping):
        if has_history and value.get("structured_response") is not None:  # LangChain's `create_agent`
            return snapshot_argument(value["structured_response"])
        value = {key: item for key, item in value.items() if not has_history or key != "messages"}
        # A mapping with nothing but the reply only wraps it.
        has_only_reply = len(value) == (0 if has_history else 1)
        reply_output = parse_json_reply(response) if has_only_reply else None
        if reply_output is not None or (has_history and not value):
            return reply_output
    return snapshot_argument(value)
