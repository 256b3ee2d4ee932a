"""The adapter for Pydantic AI."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.capabilities import Hooks

from ...formats.events import Event
from ...formats.transcript import build_session
from ...model.base import to_jsonable, to_text
from ...model.case import Approval
from ...model.session import Turn, Usage
from ..attribution import find_subagent_run, record_framework_call, record_offered_tools
from ..snapshots import snapshot_result
from . import Adapter, create_approval_error

_ERROR_OUTCOMES = ("failed", "retried", "denied")
_UNEXECUTED_OUTCOMES = ("denied", "skipped")


class PydanticAIAdapter(Adapter):
    supports_approval = True

    def __init__(self, agent: Any, options: dict[str, Any], *, fresh: bool) -> None:
        super().__init__(agent, options, fresh=fresh)
        self._history = list(options.pop("message_history", ()))
        self._capabilities = list(options.pop("capabilities", ()))
        self._pending_call_ids: list[str] = []

    @staticmethod
    def instrument_subagents() -> None:
        open_run = Agent.iter

        @functools.wraps(open_run)
        def open_recorded_run(agent: Any, *args: Any, **kwargs: Any) -> Any:
            capabilities = list(kwargs.get("capabilities") or ())
            is_recorded = any(isinstance(capability, _RecordingHooks) for capability in capabilities)
            run = None if is_recorded else find_subagent_run(object(), _Run)
            if run is None:
                return open_run(agent, *args, **kwargs)
            kwargs["capabilities"] = [*capabilities, run.hooks]
            return run.record_run(open_run(agent, *args, **kwargs))

        Agent.iter = open_recorded_run

    async def __call__(self, user_input: Any) -> Turn:
        user_text = to_text(user_input)
        run = _Run(self.record_tool_spec)
        capabilities = [*self._capabilities, run.hooks]
        run_input: dict[str, Any] = {"user_prompt": user_text}
        if isinstance(user_input, Approval):
            approvals = dict.fromkeys(self._pending_call_ids, user_input is Approval.APPROVED)
            run_input = {"deferred_tool_results": DeferredToolResults(approvals=approvals)}
        result = await self.agent.run(
            message_history=self._history, capabilities=capabilities, **run_input, **self.options
        )
        self._history = result.all_messages()
        self.system_prompt = self.system_prompt or _extract_system_prompt(self._history[0])
        run.record_messages(result)
        if not isinstance(result.output, DeferredToolRequests):
            return run.build_turn(user_text).replace_output(result.output)
        if result.output.calls:
            raise create_approval_error()
        self._pending_call_ids = [call.tool_call_id for call in result.output.approvals]
        run.record_deferred_calls(result.output)
        return run.build_turn(user_text).replace(pause="approval")


async def _record_tool_start(_: Any, *, call: Any, tool_def: Any, args: Any) -> Any:
    record_framework_call(call.tool_name, call.args)
    return args


class _RecordingHooks(Hooks):  # type: ignore[misc]
    """Marks a run that is already being recorded."""


class _Run:
    """One run of an agent."""

    def __init__(self, record_tool_spec: Callable[..., None] | None = None) -> None:
        self.hooks = _RecordingHooks(
            before_model_request=self._record_request_tools, before_tool_execute=_record_tool_start
        )
        self._record_tool_spec = record_tool_spec
        self._output_tool_names: set[str] = set()
        self._unexecuted_call_ids: set[str] = set()
        self._all_messages: list[Any] = []
        self._new_messages: list[Any] = []

    @contextlib.asynccontextmanager
    async def record_run(self, run_manager: Any) -> AsyncIterator[Any]:
        """Enter `run_manager`, and record the messages of its run even if that fails."""
        async with run_manager as agent_run:
            try:
                yield agent_run
            finally:
                self.record_messages(agent_run)
                output = agent_run.result and agent_run.result.output
                if isinstance(output, DeferredToolRequests):
                    self.record_deferred_calls(output)

    def record_deferred_calls(self, requests: Any) -> None:
        self._unexecuted_call_ids.update(call.tool_call_id for call in (*requests.calls, *requests.approvals))

    def record_messages(self, run: Any) -> None:
        self._all_messages = list(run.all_messages())
        self._new_messages = list(run.new_messages())

    def build_turn(self, user_text: str = "") -> Turn:
        events = list(self._iter_events(self._new_messages))
        resumed_ids = {event.id for event in events if event.kind == "result"}
        resumed_ids -= {event.id for event in events if event.kind == "call"}
        if resumed_ids:  # an earlier run requested these calls, and paused for approval
            history = self._iter_events(self._all_messages)
            events[:0] = [event for event in history if event.kind == "call" and event.id in resumed_ids]
        turn = build_session([Event("user", user_text), *events]).turns[0]
        calls = [call.replace(executed=call.id not in self._unexecuted_call_ids) for call in turn.tool_calls]
        usage = [
            Usage(
                input_tokens=message.usage.input_tokens,
                output_tokens=message.usage.output_tokens,
                cache_read_tokens=message.usage.cache_read_tokens,
                cache_write_tokens=message.usage.cache_write_tokens,
                model=message.model_name,
            )
            for message in self._new_messages
            if message.kind == "response" and message.usage.total_tokens
        ]
        return turn.replace(tool_calls=calls, usage=usage)

    async def _record_request_tools(self, _: Any, request: Any) -> Any:
        """Record the function tools and output tools of a model `request`, and return it unchanged."""
        parameters = request.model_request_parameters
        if self._record_tool_spec:
            for tool in parameters.function_tools:
                self._record_tool_spec(tool.name, tool.description, tool.parameters_json_schema)
        record_offered_tools(tool.name for tool in parameters.function_tools)
        self._output_tool_names.update(tool.name for tool in parameters.output_tools)
        return request

    def _iter_events(self, messages: list[Any]) -> Iterator[Event]:
        """Yield an event for each text, tool call and tool result in `messages`."""
        for part in (part for message in messages for part in message.parts):
            tool_name = getattr(part, "tool_name", None)
            if part.part_kind == "text":
                yield Event("say", part.content)
            elif tool_name is None or tool_name in self._output_tool_names:
                continue  # an output tool only returns the structured response
            elif part.part_kind.endswith("tool-call"):
                yield Event("call", to_jsonable(part.args), tool_name, part.tool_call_id)
            else:
                outcome = getattr(part, "outcome", None)
                if outcome in _UNEXECUTED_OUTCOMES:
                    self._unexecuted_call_ids.add(part.tool_call_id)
                is_error = part.part_kind == "retry-prompt" or outcome in _ERROR_OUTCOMES
                yield Event("result", snapshot_result(part.content), tool_name, part.tool_call_id, is_error)


def _extract_system_prompt(request: Any) -> str | None:
    """Return the joined system prompts and instructions of `request`, or None if it has neither."""
    texts = [part.content for part in request.parts if part.part_kind == "system-prompt"]
    texts.append(getattr(request, "instructions", None))
    return "\n\n".join(filter(None, texts)) or None


ADAPTER_CLASS = PydanticAIAdapter
