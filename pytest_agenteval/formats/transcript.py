"""Group events into the turns of a session."""

from collections.abc import Iterable
from typing import Any

from ..model.base import to_text
from ..model.errors import InputError
from ..model.session import Session
from ..model.timing import NEVER, rank_timings
from .events import Event

type _CallFields = dict[str, Any]
"""The fields of a `ToolCall`. They are mutable, because the result arrives in a later event."""


def build_session(events: Iterable[Event], **fields: Any) -> Session:
    """Return the session that `events` represent. `fields` are additional fields of the `Session`."""
    builder = _SessionBuilder()
    for time, event in enumerate(events):
        builder.add_event(event, time)
    session_fields = builder.build_fields()
    for turn in session_fields["turns"]:
        calls = [*turn["tool_calls"], *turn.get("subagent_tool_calls", ())]
        for call, timing in zip(calls, rank_timings([call.pop("timing") for call in calls]), strict=True):
            if timing:
                call["timing"] = timing
    return Session.parse({**session_fields, **fields}, "the messages")


class _SessionBuilder:
    def __init__(self) -> None:
        self._turns: list[dict[str, Any]] = []
        self._system_prompts: list[str] = []
        self._greeting: str | None = None
        self._time = 0
        self._calls_awaiting_result: dict[str | None, list[_CallFields]] = {}
        self._skills_awaiting_body: list[_CallFields] = []
        # The current turn.
        self._user_texts: list[str] = []
        self._assistant_texts: list[str] = []
        self._calls: list[_CallFields] = []
        self._subagent_events: dict[int, Event] = {}
        self._usage: dict[object, dict[str, Any]] = {}
        self._is_usage_partial = False
        # The current model call.
        self._model_call_index = 0
        self._has_model_output = False
        self._has_model_usage = False

    def add_event(self, event: Event, time: int) -> None:
        """Add `event` to the current turn, or start a new turn with it. `time` is its index in the log."""
        self._time = time
        match event.kind:
            case _ if event.is_subagent:
                self._subagent_events[time] = event
            case "say":
                self._assistant_texts.append(event.value)
                self._has_model_output = True
                self._skills_awaiting_body.clear()
            case "call":
                self._add_call(event)
                self._has_model_output = True
            case "usage":
                # A message that is split into parts repeats its id and usage on each.
                usage_key = (event.id, self._model_call_index) if event.id else len(self._usage)
                self._usage[usage_key] = event.value
                self._has_model_usage = True
            case "system":
                if event.value and event.value not in self._system_prompts:
                    self._system_prompts.append(event.value)
            case "hosted_result":
                self._add_result(event)
            case "result":
                self._end_model_call()
                self._add_result(event)
            case _:
                self._end_model_call()
                self._add_user_role_event(event)

    def build_fields(self) -> dict[str, Any]:
        """End the last turn and return the `Session` fields. Raise `InputError` if there are no turns."""
        self._end_model_call()
        if self._user_texts or self._assistant_texts or self._calls:
            self._end_turn(self._pop_assistant_text())
        if not self._turns:
            raise InputError("the message list contains no user or assistant message.")
        system_prompt = "\n\n".join(self._system_prompts) or None
        return {"turns": self._turns, "system_prompt": system_prompt, "greeting": self._greeting}

    def _add_call(self, event: Event) -> None:
        """Add a tool call to the current turn, with the preceding assistant text as its preamble."""
        preamble = self._pop_assistant_text() or ""
        call: _CallFields = {
            "name": event.name,
            "arguments": event.value,
            "id": event.id,
            "preamble": preamble,
        }
        call["timing"] = (self._time, NEVER)
        if not event.executed:
            call["executed"] = False
        self._calls.append(call)
        # A later turn may reuse an id. Its result must not be assigned to the previous turn's call.
        pending_calls = self._calls_awaiting_result.setdefault(event.id, [])
        if pending_calls and not any(pending_calls[0] is turn_call for turn_call in self._calls):
            pending_calls.clear()
        pending_calls.append(call)

    def _end_model_call(self) -> None:
        """Start the next model call. Mark the turn's usage as partial if this call reported none."""
        if self._has_model_output and not self._has_model_usage:
            self._is_usage_partial = True
        self._has_model_output = False
        self._has_model_usage = False
        self._model_call_index += 1

    def _pop_assistant_text(self) -> str | None:
        """Return the buffered assistant texts as one string and clear them. Return None if there are none."""
        texts = self._assistant_texts
        self._assistant_texts = []
        return "\n\n".join(filter(None, texts)) if texts else None

    def _add_user_role_event(self, event: Event) -> None:
        """Use `event` as the body of a pending skill or as user input, which ends an answered turn."""
        if self._skills_awaiting_body:
            self._skills_awaiting_body.pop(0)["result"] = event.value
            return
        if event.kind != "user":
            return
        if self._calls or (self._user_texts and self._assistant_texts):
            self._end_turn(self._pop_assistant_text() or "")
        elif not self._user_texts:
            self._greeting = self._pop_assistant_text()
            self._is_usage_partial = False
        self._user_texts.append(event.value)

    def _add_result(self, event: Event) -> None:
        """Store the result or error in `event` on the matching tool call."""
        call = self._pop_pending_call(event)
        call["timing"] = (call["timing"][0], self._time)
        if event.failed:
            call["error"] = to_text(event.value) if event.value else "the tool failed"
            return
        call["result"] = event.value
        # Claude's result only acknowledges a skill. The skill's body is the next user message.
        if call["name"] == "Skill" and str(event.value).startswith("Launching skill"):
            self._skills_awaiting_body.append(call)

    def _pop_pending_call(self, result: Event) -> _CallFields:
        """Remove and return the pending call that matches `result` by id or name, or raise `InputError`."""
        candidates = self._calls_awaiting_result.get(result.id)
        if not candidates and result.id is None:
            call_groups = self._calls_awaiting_result.values()
            candidates = next((calls for calls in call_groups if _find_call(calls, result.name)), None)
        candidates = candidates or self._calls_awaiting_result.get(None)
        if not candidates:
            raise InputError(
                f"a tool result refers to the call {result.id or result.name!r}, which is not in any "
                "previous message. Provide the whole conversation."
            )
        call = _find_call(candidates, result.name) or candidates[0]
        # Compare by identity, because two calls may have equal fields.
        call_index = next(index for index, candidate in enumerate(candidates) if candidate is call)
        del candidates[call_index]
        if not candidates:
            del self._calls_awaiting_result[call["id"]]
        return call

    def _end_turn(self, response: str | None) -> None:
        """Append the current turn, with `response`, and reset the per-turn state."""
        # The usage of only some model calls would be mistaken for the turn's total.
        usage = [] if self._is_usage_partial else list(self._usage.values())
        user_input = "\n\n".join(self._user_texts)
        turn: dict[str, Any] = {"input": user_input, "response": response, "tool_calls": self._calls}
        if self._subagent_events:
            subagent_builder = _SessionBuilder()
            for time, event in self._subagent_events.items():
                subagent_builder.add_event(event._replace(is_subagent=False), time)
            subagent_turns = subagent_builder.build_fields()["turns"]
            turn["subagent_tool_calls"] = [call for item in subagent_turns for call in item["tool_calls"]]
            if usage:
                usage += [event.value for event in self._subagent_events.values() if event.kind == "usage"]
        turn["usage"] = usage
        self._turns.append(turn)
        self._subagent_events = {}
        self._user_texts = []
        self._calls = []
        self._usage = {}
        self._is_usage_partial = False
        self._calls_awaiting_result.pop(None, None)


def _find_call(calls: list[_CallFields], tool_name: str | None) -> _CallFields | None:
    """Return the first of `calls` to `tool_name`, or None. A `tool_name` of None matches any call."""
    return next((call for call in calls if tool_name in (None, call["name"])), None)
