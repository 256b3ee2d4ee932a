"""The adapter for Strands Agents."""

import copy
import enum
import functools
import weakref
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from pydantic import BaseModel
from strands import Agent
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent, HookRegistry, MessageAddedEvent
from strands.tools.registry import ToolRegistry

from ...formats.messages import extract_current_turn
from ...model.base import to_text
from ...model.case import Approval
from ...model.errors import InputError
from ...model.session import Turn, Usage
from ..attribution import find_subagent_run, record_framework_call, record_offered_tools
from . import Adapter
from .copying import SelectiveCopier

# Clients and services have no conversation state, so copies of an agent share them.
_SHARED_CLASS_NAMES = frozenset({"Model", "ToolProvider", "Tracer", "MetricsClient", "Sandbox"})
_SHARED_VALUE_TYPES = (enum.Enum, BaseModel, type, BaseException, tuple, dict, str)
_RECORDED_EVENT_TYPES = (MessageAddedEvent, AfterToolCallEvent)
_HANDOFF_INTERRUPT_NAME = "strands:handoff-to-user"
_used_agents: weakref.WeakSet[Any] = weakref.WeakSet()


class StrandsAdapter(Adapter):
    supports_approval = True

    def __init__(self, agent: Any, options: dict[str, Any], *, fresh: bool) -> None:
        if fresh and agent in _used_agents:
            raise InputError(
                "`agent_factory` returned the same Strands agent twice, and it retains its last "
                "conversation. Create a new agent in the factory, or set `agent` to this one."
            )
        super().__init__(agent if fresh else _copy_agent(agent), options, fresh=fresh)
        _used_agents.add(self.agent)
        self._interrupts: list[Any] = []
        self._run = _Run(self.agent)
        for event_type in _RECORDED_EVENT_TYPES:
            self.agent.hooks.add_callback(event_type, lambda event: self._run.record_event(event))
        self.agent.hooks.add_callback(BeforeToolCallEvent, _record_tool_start)

    @staticmethod
    def instrument_subagents() -> None:
        get_callbacks = HookRegistry.get_callbacks_for

        @functools.wraps(get_callbacks)
        def iter_callbacks(registry: Any, event: Any) -> Iterator[Any]:
            yield from get_callbacks(registry, event)
            if isinstance(event, BeforeToolCallEvent) and event.agent not in _used_agents:
                yield _record_tool_start
            if type(event) in _RECORDED_EVENT_TYPES and isinstance(event.agent, Agent):
                agent = event.agent
                run = None if agent in _used_agents else find_subagent_run(id(agent), lambda: _Run(agent))
                if run:
                    yield run.record_event

        HookRegistry.get_callbacks_for = iter_callbacks

    @property
    def state(self) -> Any:
        return self.agent.state

    async def __call__(self, user_input: Any) -> Turn:
        self._run = _Run(self.agent)
        self.system_prompt = self.system_prompt or self.agent.system_prompt
        user_text = to_text(user_input)
        result = await self.agent.invoke_async(self._build_prompt(user_input), **copy.copy(self.options))
        self._interrupts = list(result.interrupts) if result.stop_reason == "interrupt" else []
        for spec in self.agent.tool_registry.get_all_tool_specs():
            self.record_tool_spec(spec["name"], spec.get("description"), spec["inputSchema"].get("json"))
        turn = self._run.build_turn(user_text)
        if self._interrupts:
            reasons = [to_text(interrupt.reason) for interrupt in self._interrupts if interrupt.reason]
            is_handoff = all(interrupt.name == _HANDOFF_INTERRUPT_NAME for interrupt in self._interrupts)
            response = "\n\n".join(filter(None, [turn.response, *reasons]))
            return turn.replace(response=response, pause="input" if is_handoff else "approval")
        output = result.structured_output
        return turn if output is None else turn.replace(response=output.model_dump_json(), output=output)

    def is_pause_answer(self, user_input: Any) -> bool:
        return isinstance(user_input, dict) and user_input.keys() == {"response"}

    def _build_prompt(self, user_input: Any) -> Any:
        """Return the text of `user_input` or, after a pause, its response to every interrupt."""
        if not self._interrupts:
            return to_text(user_input)
        response = user_input
        if isinstance(user_input, Approval):
            response = user_input is Approval.APPROVED
        elif self.is_pause_answer(user_input):
            response = user_input["response"]
        return [
            {"interruptResponse": {"interruptId": interrupt.id, "response": response}}
            for interrupt in self._interrupts
        ]


def _record_tool_start(event: Any) -> None:
    record_framework_call(event.tool_use["name"], event.tool_use["input"])


class _Run:
    """What one agent did during a turn."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        # Not a slice of `agent.messages`, which the conversation manager trims during a turn.
        self._messages: list[Any] = []
        self._output_tool_names: set[str] = set()
        self._finished_call_ids: set[str] = set()

    def record_event(self, event: Any) -> None:
        if isinstance(event, MessageAddedEvent):
            self._messages.append(event.message)
            record_offered_tools(self._agent.tool_registry.registry)
        elif event.selected_tool and event.selected_tool.tool_type == "structured_output":
            self._output_tool_names.add(event.tool_use["name"])
        elif event.cancel_message is None:
            self._finished_call_ids.add(event.tool_use["toolUseId"])

    def build_turn(self, user_text: str = "") -> Turn:
        turn = extract_current_turn(self._list_response_messages(), user_text, [])
        calls = [
            call.replace(executed=call.id in self._finished_call_ids)
            for call in turn.tool_calls
            if call.name not in self._output_tool_names
        ]
        return turn.replace(tool_calls=calls, usage=self._collect_usage())

    def _list_response_messages(self) -> list[Any]:
        """Return the model's messages and the tool results, with any request that an earlier turn paused."""
        messages = [
            message
            for message in self._messages
            if message["role"] == "assistant" or any("toolResult" in block for block in message["content"])
        ]
        if messages and messages[0]["role"] == "user":
            results = [block["toolResult"] for block in messages[0]["content"] if "toolResult" in block]
            resumed_ids = {result["toolUseId"] for result in results}
            requests = {
                block["toolUse"]["toolUseId"]: block
                for message in self._agent.messages
                for block in message["content"]
                if block.get("toolUse", {}).get("toolUseId") in resumed_ids
            }
            if requests.keys() != resumed_ids:  # the conversation manager has trimmed them
                return messages[1:]
            messages.insert(0, {"role": "assistant", "content": list(requests.values())})
        return messages

    def _collect_usage(self) -> list[Usage]:
        """Return the token usage of each model call."""
        model_config = self._agent.model.get_config()
        model_id = model_config.get("model_id") if isinstance(model_config, dict) else None
        raw_usages = [
            message.get("metadata", {}).get("usage")
            for message in self._messages
            if message["role"] == "assistant"
        ]
        # Only `totalTokens` includes cached tokens for every provider.
        return [
            Usage(
                input_tokens=max(usage["inputTokens"], usage["totalTokens"] - usage["outputTokens"]),
                output_tokens=usage["outputTokens"],
                cache_read_tokens=usage.get("cacheReadInputTokens", 0),
                cache_write_tokens=usage.get("cacheWriteInputTokens", 0),
                model=model_id,
            )
            for usage in raw_usages
            if usage and usage["totalTokens"]
        ]


def _copy_agent(agent: Any) -> Any:
    """Copy `agent` with its hooks, plugins and sub-agents, all of which store conversation state."""
    copier = SelectiveCopier(_should_copy)
    copied_agent = copier.copy_value(agent)
    for copied in copier.copies:
        if isinstance(copied, ToolRegistry):
            copied.cleanup = lambda **_: None  # the original agent's MCP clients must stay open
    return copied_agent


def _should_copy(value: Any) -> bool:
    """Return whether `value` may store conversation state. Raise `InputError` if that state is persisted."""
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__")).startswith("strands.")
    if isinstance(value, Agent) and (getattr(value, "_session_manager", None) or value.memory_manager):
        raise InputError(
            "this Strands agent has a session or memory manager, which would share one case's conversation "
            "with the next. Build it in an `agent_factory`, with a new session id each time."
        )
    value_type = type(value)
    base_names = {base.__name__ for base in value_type.__mro__ if base.__module__.startswith("strands.")}
    if base_names & _SHARED_CLASS_NAMES or issubclass(value_type, _SHARED_VALUE_TYPES):
        return False
    if "AgentTool" in base_names:  # a user-defined tool must keep modifying the user's own objects
        return value_type.__module__.startswith("strands.")
    return bool(base_names) or hasattr(value_type, "register_hooks")


ADAPTER_CLASS = StrandsAdapter
