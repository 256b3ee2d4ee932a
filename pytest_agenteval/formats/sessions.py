"""Detect and parse transcripts, which are all recording formats other than traces."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..model.errors import InputError
from ..model.session import Session
from .adk_events import extract_adk_messages, is_adk_event_list
from .claude_log import convert_claude_log_to_session, is_claude_log
from .exchanges import convert_exchange_to_session, is_exchange
from .message_parsing import is_message, parse_messages
from .messages import convert_messages_to_session
from .saved_run import is_saved_run, read_saved_run
from .transcript import build_session


def is_transcript(document: Any) -> bool:
    """Return whether `read_transcripts` supports the format of `document`."""
    if _select_parser(document) or is_saved_run(document):
        return True
    return isinstance(document, list) and any(map(_select_parser, document))


def read_transcripts(document: Any, path: Path) -> list[Session] | None:
    """Return the sessions in a transcript, a list of transcripts or a saved run; None for other formats."""
    if parse_session := _select_parser(document):
        return [parse_session(document)]
    if is_saved_run(document):
        return _read_saved_sessions(document, path)
    if not is_transcript(document):
        return None
    sessions = []
    for session_number, item in enumerate(document, start=1):
        try:
            parse_session = _select_parser(item)
            if parse_session is None:
                raise InputError("is not a conversation, unlike the other entries.")
            sessions.append(parse_session(item))
        except InputError as error:
            location = f"line {item.line}" if hasattr(item, "line") else f"session {session_number}"
            raise InputError(f"{location}: {error}") from None
    return sessions


def _read_saved_sessions(document: list[Any], path: Path) -> list[Session]:
    """Return the session of every trial in a saved run. Raise `InputError` if a trial has none."""
    _, cases = read_saved_run(document, path)
    sessions = []
    for case in cases:
        for trial in case.trials:
            if trial.session is None:
                raise InputError(f"case {case.name!r} has no saved session: {trial.error}")
            sessions.append(trial.session)
    return sessions


def _select_parser(document: Any) -> Callable[[Any], Session] | None:
    """Return the function that parses `document` as one session, or None if its format is unknown."""
    if isinstance(document, dict):
        if "turns" in document and "scenario_id" not in document:
            return _parse_serialized_session
        if is_adk_event_list(document.get("events")):
            return _parse_adk_session
        return convert_exchange_to_session if is_exchange(document) else None
    if is_adk_event_list(document):
        return lambda events: _parse_adk_session({"events": events})
    if isinstance(document, list) and any(map(is_message, document)):
        return convert_claude_log_to_session if is_claude_log(document) else convert_messages_to_session
    return None


def _parse_serialized_session(document: dict[str, Any]) -> Session:
    return Session.parse(document, "session")


def _parse_adk_session(document: dict[str, Any]) -> Session:
    events = parse_messages(extract_adk_messages(document["events"]))
    return build_session(events, id=document.get("id"))
