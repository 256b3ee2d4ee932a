"""What an agent did: a session of turns, each with its tool calls."""

import contextlib
import json
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from .base import FrozenModel, to_jsonable, to_text
from .documents import Document, Search, merge_rankings, parse_document
from .media import replace_encoded_images
from .reasoning import strip_reasoning
from .structured import StateSnapshot, parse_json_reply
from .timing import Timing
from .tool_errors import find_tool_error
lazy from ..formats.messages import convert_messages_to_session
lazy from ..privacy.credentials import collect_secrets

StubAction = Literal["returns", "raises", "appends"]
Pause = Literal["approval", "input"]


class Usage(FrozenModel):
    """Tokens that a model read and wrote. `input_tokens` includes the cached ones."""

    input_tokens: int = Field(default=0, ge=0)
    output_tokens: int = Field(default=0, ge=0)
    cache_read_tokens: int = Field(default=0, ge=0)
    cache_write_tokens: int = Field(default=0, ge=0)
    model: str | None = None
    cost: float | None = Field(default=None, ge=0)
    """US dollars, where the caller knows them."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class ToolSpec(FrozenModel):
    """A tool that the agent was offered."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


class ToolCall(FrozenModel):
    name: str
    arguments: Any = Field(default_factory=dict)
    """A mapping, unless the model sent something that is not a JSON object."""
    result: Any = None
    error: str | None = None
    """Why the call failed. A `result` that reports a failure sets it too."""
    id: str | None = None
    preamble: str = ""
    """What the agent said to the user just before this call."""
    executed: bool = Field(default=True, exclude_if=bool)
    """False if the call was requested but never ran, because it was denied or still awaits approval."""
    timing: Timing | None = Field(default=None, exclude_if=operator.not_)
    """When the call was requested and when its result arrived. None if the turn's calls are sequential."""
    stubbed: StubAction | None = Field(default=None, exclude_if=operator.not_)
    """What a stub did to this call. It is for reports: neither the agent nor a judge sees it."""

    @property
    def has_injected_failure(self) -> bool:
        """Whether the call failed because a stub made it fail."""
        return self.error is not None and self.stubbed in ("returns", "raises")

    @field_validator("arguments", mode="before")
    @classmethod
    def _decode_json_text(cls, arguments: Any) -> Any:
        if arguments is None or arguments == "":
            return {}
        if isinstance(arguments, str):
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(decoded := json.loads(arguments), dict):
                    return decoded
        return arguments

    @field_validator("result")
    @classmethod
    def _replace_images(cls, result: Any) -> Any:
        return replace_encoded_images(result)

    @model_validator(mode="after")
    def _infer_error(self) -> Self:
        error = find_tool_error(self.result, self.error)
        if error is not None:
            self.__dict__["error"] = error
            self.model_fields_set.add("error")
        return self

    def replace(self, **changes: Any) -> Self:
        """Also set `error` if a new `result` reports a failure."""
        if "result" in changes:
            changes["result"] = replace_encoded_images(changes["result"])
            changes["error"] = find_tool_error(changes["result"], changes.get("error", self.error))
        return super().replace(**changes)


class Turn(FrozenModel):
    """One user message and all that the agent did about it."""

    input: str = ""
    response: str | None = None
    """The closing reply. None where a recording ends before it."""
    output: Any = Field(default=None, exclude_if=operator.is_none)
    """The structured output as JSON data. By default, the object or array that `response` encodes."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    subagent_tool_calls: list[ToolCall] = Field(default_factory=list, exclude_if=operator.not_)
    """The calls, at any depth, of the agents that ran inside a call in `tool_calls`."""
    documents: list[Document] = Field(default_factory=list, exclude_if=operator.not_)
    """What the turn's searches retrieved, in rank order."""
    searched: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the turn made a search, even one that failed. True if `documents` is given."""
    documents_error: str | None = Field(default=None, exclude_if=operator.not_)
    """Why `documents` may be incomplete. It is the error of each evaluator that needs them."""
    latency: float | None = Field(default=None, ge=0)
    """Seconds."""
    usage: list[Usage] = Field(default_factory=list)
    """One entry a model call, or one for the turn, including sub-agents'. Empty means unknown."""
    trace_id: str | None = None
    pause: Pause | None = Field(default=None, exclude_if=operator.not_)
    """What the agent's suspended run waits for at the end of the turn."""
    guardrail: str | None = Field(default=None, exclude_if=operator.not_)
    """The name of the guardrail whose trip ended the turn."""

    @field_validator("input", mode="before")
    @classmethod
    def _convert_payload_to_text(cls, payload: Any) -> Any:
        return to_text(payload) if isinstance(payload, dict) else payload

    @field_validator("usage", mode="before")
    @classmethod
    def _convert_usage_to_list(cls, usage: Any) -> Any:
        return [usage] if isinstance(usage, Usage | dict) else usage or []

    @model_validator(mode="before")
    @classmethod
    def _rank_documents(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "documents" not in fields:
            return fields
        items = fields["documents"]
        if items is None:
            return {**fields, "documents": []}
        if not isinstance(items, list | tuple):
            raise ValueError(f"`documents` must be a list, not {type(items).__name__}.")
        documents = merge_rankings([[parse_document(item) for item in items]])
        return {"searched": True, **fields, "documents": documents}

    @field_validator("response")
    @classmethod
    def _clean_response(cls, response: str | None) -> str | None:
        return response and replace_encoded_images(strip_reasoning(response))

    @field_validator("output")
    @classmethod
    def _copy_output(cls, output: Any) -> Any:
        return replace_encoded_images(to_jsonable(output))

    @model_validator(mode="after")
    def _infer_output_or_response(self) -> Self:
        if self.output is None:
            self.__dict__["output"] = parse_json_reply(self.response)
        elif self.response is None:
            self.__dict__["response"] = to_text(self.output)
        return self

    def replace(self, **changes: Any) -> Self:
        """Also clean a new `response` or `output`, and update an `output` that `response` encoded."""
        if "output" in changes:
            changes["output"] = self._copy_output(changes["output"])
        if "response" in changes:
            changes["response"] = self._clean_response(changes["response"])
            is_changed = changes["response"] != self.response
            if is_changed and self.output in (None, parse_json_reply(self.response)):
                changes.setdefault("output", parse_json_reply(changes["response"]))
        return super().replace(**changes)

    def replace_searches(self, searches: Sequence[Search]) -> Self:
        """Return a copy with the documents of `searches`, or this turn if there are no `searches`."""
        if not searches:
            return self
        documents = merge_rankings(search.documents for search in searches)
        error = next((search.error for search in searches if search.error), None)
        return self.replace(documents=documents, searched=True, documents_error=error)

    def replace_output(self, output: object) -> Self:
        """Return a copy whose response is `output`, which is text or a structured output."""
        value = to_jsonable(output)
        if isinstance(value, str):
            return self.replace(response=value)
        return self.replace(response=to_text(value), output=value)

    @property
    def all_tool_calls(self) -> list[ToolCall]:
        """`tool_calls`, followed by `subagent_tool_calls`."""
        return [*self.tool_calls, *self.subagent_tool_calls]

    def replace_all_tool_calls(self, calls: Sequence[ToolCall]) -> Self:
        """Return a copy in which each of `calls` replaces the one at its index in `all_tool_calls`."""
        own_count = len(self.tool_calls)
        turn = self.replace(tool_calls=list(calls[:own_count])) if own_count else self
        return turn.replace(subagent_tool_calls=list(calls[own_count:])) if calls[own_count:] else turn

    @property
    def is_unanswered(self) -> bool:
        """Whether the turn has neither a response nor a tool call, as at the end of a recording."""
        return self.response is None and not self.tool_calls

    @property
    def said(self) -> str:
        """All the text that the user saw in this turn, including remarks between tool calls."""
        parts = [*(call.preamble for call in self.tool_calls), self.response]
        return "\n\n".join(filter(None, parts))


class Session(FrozenModel):
    turns: list[Turn]
    id: str | None = None
    system_prompt: str | None = None
    greeting: str | None = None
    """What the agent said before the first user message."""
    tools: list[ToolSpec] = Field(default_factory=list)
    tools_observed: bool = False
    """Whether no tool call means that none was made. By default, true if any turn gives `tool_calls`."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    state: Any = Field(default=None, exclude=True, repr=False)
    """The agent's `state` attribute, for evaluators that check outcomes. Never saved."""
    state_snapshot: StateSnapshot | None = Field(default=None, exclude_if=operator.is_none, repr=False)
    """The part of `state` that the case's `expected_state` reads, which is saved."""

    @model_validator(mode="after")
    def _infer_observation(self) -> Session:
        if "tools_observed" not in self.model_fields_set:
            self.__dict__["tools_observed"] = any("tool_calls" in t.model_fields_set for t in self.turns)
            self.model_fields_set.add("tools_observed")
        return self

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.tool_calls]

    @property
    def all_tool_calls(self) -> list[ToolCall]:
        """The calls of the agent and of its sub-agents, turn by turn."""
        return [call for turn in self.turns for call in turn.all_tool_calls]

    def find_secrets(self) -> set[str]:
        """Return the values that tool calls, outputs and the saved state have under secret names."""
        values = [turn.output for turn in self.turns]
        values += [(call.arguments, call.result) for call in self.all_tool_calls]
        if self.state_snapshot:
            values.append(self.state_snapshot.value)
        return collect_secrets(values)

    @classmethod
    def from_messages(cls, messages: Iterable[Any]) -> Session:
        """Return the session that a provider's message list describes."""
        return convert_messages_to_session(messages)
