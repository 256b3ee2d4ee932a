"""Extract the messages from Google ADK events, as in a saved session or a response of its API server."""

from typing import Any

from ..model.errors import InputError
from .content_blocks import get_first_value


def is_adk_event_list(events: Any) -> bool:
    """Return whether `events` is a list of ADK events, of which at least one has content."""
    if not isinstance(events, list) or not all(
        isinstance(event, dict) and "author" in event for event in events
    ):
        return False
    return any(isinstance(event.get("content"), dict) and "parts" in event["content"] for event in events)


def extract_adk_messages(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the content and usage of each complete event. Raise `InputError` if the run failed."""
    error = get_first_value(events[-1], ("error_message", "errorMessage", "error_code", "errorCode"))
    if error:
        raise InputError(f"the last ADK event is an error, so there is no response to score: {error}")
    messages = []
    for event in events:
        content = event.get("content")
        # A later event repeats the content of the partial ones.
        if not isinstance(content, dict) or not content.get("parts") or event.get("partial"):
            continue
        default_role = "user" if event["author"] == "user" else "model"
        message = {
            "role": content.get("role") or default_role,
            "parts": content["parts"],
            "usage": get_first_value(event, ("usage_metadata", "usageMetadata")),
            "model": get_first_value(event, ("model_version", "modelVersion")),
        }
        messages.append(message)
    return messages
