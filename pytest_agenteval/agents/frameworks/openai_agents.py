"""The adapter for the OpenAI Agents SDK."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

from agents import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    Runner,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
from agents.lifecycle import RunHooksBase
from agents.mcp.util import MCPUtil
from agents.run import AgentRunner

from ...formats.messages import extract_current_turn
from ...model.base import to_jsonable, to_text
from ...model.case import Approval
from ...model.errors import InputError
from ...model.session import ToolCall, Turn, Usage
from ...model.tool_errors import find_tool_error
from ...runtime.exceptions import format_exception_message
from ..attribution import find_subagent_run, has_active_stubs, record_framework_call, record_offered_tools
from ..snapshots import snapshot_result
from . import Adapter
from .mcp_connections import connect_server

_DEFAULT_ERROR_PATTERN = re.compile(
    r"An error occurred while (running the tool|parsing tool arg)|Tool '.*' timed out after"
)
_RESERVED_OPTION_NAMES = frozenset({"hooks", "session", "conversation_id", "previous_response_id"})
_errors_by_call_id: ContextVar[dict[str | None, str] | None] = ContextVar(
    "agenteval_tool_errors", default=None
)


class OpenAIAgentsAdapter(Adapter):
    supports_approval = True

    def __init__(self, agent: Any, options: dict[str, Any], *, fresh: bool) -> None:
        if reserved_names := options.keys() & _RESERVED_OPTION_NAMES:
            raise InputError(
                f"with_options() cannot take `{min(reserved_names)}`: each trial has its own. Remove it."
            )
        super().__init__(agent, options, fresh=fresh)
        self._history: list[Any] = []
        reachable_agents: dict[int, Any] = {}
        _collect_reachable_agents(agent, reachable_agents)
        self.handoff_tool_names = {tool.name for target in reachable_agents.values() for tool in target.tools}
        self._paused_result: Any = None
        self._denied_call_ids: set[str] = set()
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        """Connect the MCP servers that the user has not connected."""
        reachable_agents: dict[int, Any] = {}
        _collect_reachable_agents(self.agent, reachable_agents, includes_tools=True)
        with contextlib.ExitStack() as exit_stack:
            for agent in reachable_agents.values():
                for server in agent.mcp_servers:
                    self.uses_background_loop |= exit_stack.enter_context(connect_server(server))
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @staticmethod
    def instrument_subagents() -> None:
        run = AgentRunner.run
        run_streamed = AgentRunner.run_streamed

        @functools.wraps(run)
        async def run_recorded(*args: Any, **options: Any) -> Any:
            with _record_run(options):
                return await run(*args, **options)

        @functools.wraps(run_streamed)
        def run_streamed_recorded(*args: Any, **options: Any) -> Any:
            with _record_run(options):
                return run_streamed(*args, **options)

        AgentRunner.run = run_recorded
        AgentRunner.run_streamed = run_streamed_recorded
        _patch_mcp_results()

    async def __call__(self, user_input: Any) -> Turn:
        user_text = to_text(user_input)
        run_input = self._build_run_input(user_input)
        hooks = _RecordingHooks(self.options.get("run_config"), self)
        try:
            with _errors_by_call_id.set(hooks.errors):
                result = await Runner.run(self.agent, run_input, hooks=hooks, **self.options)
        except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered) as trip:
            return _build_tripped_turn(trip.guardrail_result.guardrail, hooks)
        except (ToolInputGuardrailTripwireTriggered, ToolOutputGuardrailTripwireTriggered) as trip:
            return _build_tripped_turn(trip.guardrail, hooks)
        items = [item.to_input_item() for item in result.new_items if item.type != "tool_approval_item"]
        turn = extract_current_turn(items, user_text, [])
        calls = [self._mark_outcome(call, hooks) for call in turn.tool_calls]
        if result.interruptions:
            self._paused_result = result
            calls = [
                call.replace(executed=False) if call.result is None and call.error is None else call
                for call in calls
            ]
            return turn.replace(tool_calls=calls, usage=hooks.usage, pause="approval")
        # After a handoff, the target agent receives the next turn.
        self.agent = result.last_agent
        self._history = result.to_input_list()
        response = turn.response or to_text(to_jsonable(result.final_output or ""))
        if not isinstance(result.final_output, str | None):
            # The model's text wraps a list or a dataclass in {"response": ...}.
            turn = turn.replace(response=response, output=result.final_output)
        return turn.replace(response=response, tool_calls=calls, usage=hooks.usage)

    def _build_run_input(self, user_input: Any) -> Any:
        """Return the paused run's state with an `Approval` applied, else the history with `user_input`."""
        self._denied_call_ids.clear()
        if not isinstance(user_input, Approval):
            return [*self._history, {"role": "user", "content": to_text(user_input)}]
        state = self._paused_result.to_state()
        for interruption in self._paused_result.interruptions:
            if user_input is Approval.APPROVED:
                state.approve(interruption)
            else:
                state.reject(interruption)
                self._denied_call_ids.add(interruption.call_id)
        return state

    def _mark_outcome(self, call: ToolCall, hooks: _RecordingHooks) -> ToolCall:
        """Return `call` with its error. The SDK reports a denial as an ordinary result."""
        if call.id in self._denied_call_ids:
            return call.replace(executed=False, result=None, error=to_text(call.result or "denied"))
        return _attach_error(call, hooks.errors.get(call.id))


def _build_tripped_turn(guardrail: Any, hooks: _RecordingHooks) -> Turn:
    """Return the turn that `guardrail` ended, with the calls that were made before it tripped."""
    name = guardrail.get_name()
    return hooks.build_turn().replace(response=f"Blocked by the guardrail {name}.", guardrail=name)


def _attach_error(call: ToolCall, error: str | None) -> ToolCall:
    """Mark `call` as failed if there is an `error`, or if its result is the SDK's default error message."""
    if not error and isinstance(call.result, str) and _DEFAULT_ERROR_PATTERN.match(call.result):
        error = call.result
    return call.replace(error=error, result=None) if error else call


def _collect_reachable_agents(
    agent: Any, agents_by_id: dict[int, Any], *, includes_tools: bool = False
) -> None:
    """Add `agent`, its handoff targets and, with `includes_tools`, its agent tools to `agents_by_id`."""
    if hasattr(agent, "_agent_ref"):  # the result of `handoff()`
        agent = agent._agent_ref and agent._agent_ref()
    if hasattr(agent, "handoffs") and id(agent) not in agents_by_id:
        agents_by_id[id(agent)] = agent
        tool_agents = [getattr(tool, "_agent_instance", None) for tool in agent.tools if includes_tools]
        for target in (*agent.handoffs, *tool_agents):
            _collect_reachable_agents(target, agents_by_id, includes_tools=includes_tools)


@contextlib.contextmanager
def _record_run(options: dict[str, Any]) -> Iterator[None]:
    """Add recording hooks to the `options` of a run that a turn started, unless an adapter records it."""
    user_hooks = options.get("hooks")
    hooks = None
    # The SDK rejects hooks of another class, and must still do so.
    if isinstance(user_hooks, RunHooksBase | None) and not isinstance(user_hooks, _RecordingHooks):
        hooks = find_subagent_run(object(), lambda: _RecordingHooks(options.get("run_config")))
    if hooks is None:
        yield
        return
    if user_hooks:
        hooks.forward_events(user_hooks)
    options["hooks"] = hooks
    with _errors_by_call_id.set(hooks.errors):
        yield


class _RecordingHooks(RunHooks):  # type: ignore[misc]
    """Records the tool calls and token usage of one run, and its prompt and tool specs for `adapter`."""

    def __init__(self, run_config: Any, adapter: OpenAIAgentsAdapter | None = None) -> None:
        self._adapter = adapter
        self._model_override = getattr(run_config, "model", None)
        self._function_tool_names: set[str] = set()
        self._calls: list[ToolCall] = []
        self.errors: dict[str | None, str] = {}
        self.usage: list[Usage] = []

    def forward_events(self, user_hooks: Any) -> None:
        """Make each hook also call the one of the same name in `user_hooks`."""
        for name in dir(RunHooksBase):
            if name.startswith("on_"):
                own_hook = getattr(self, name) if name in vars(_RecordingHooks) else None
                user_hook = getattr(user_hooks, name)
                setattr(self, name, _chain_hooks(own_hook, user_hook) if own_hook else user_hook)

    def build_turn(self) -> Turn:
        calls = [_attach_error(call, self.errors.get(call.id)) for call in self._calls]
        return Turn(tool_calls=calls, usage=self.usage)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, items: Any) -> None:
        adapter = self._adapter
        if adapter:
            adapter.system_prompt = adapter.system_prompt or system_prompt
        needs_mcp_tools = agent.mcp_servers and (adapter or has_active_stubs())
        tools = await agent.get_all_tools(context) if needs_mcp_tools else agent.tools
        for tool in tools:
            if hasattr(tool, "on_invoke_tool"):
                self._function_tool_names.add(tool.name)
            if adapter:
                schema = getattr(tool, "params_json_schema", None)
                adapter.record_tool_spec(tool.name, getattr(tool, "description", ""), schema)
        record_offered_tools(self._function_tool_names)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        # The results of a response's calls arrive before the run's next response.
        timing = (2 * len(self._calls), 2 * len(self._calls) + 1)
        for call in extract_current_turn(response.output, "", []).tool_calls:
            # `on_tool_start` confirms that a function tool ran. Other kinds have no such event.
            self._calls.append(
                call.replace(executed=call.name not in self._function_tool_names, timing=timing)
            )
        usage = response.usage
        model = self._model_override or agent.model
        model = getattr(model, "model", model)
        if usage.input_tokens or usage.output_tokens:
            self.usage.append(
                Usage(
                    input_tokens=usage.input_tokens,
                    output_tokens=usage.output_tokens,
                    cache_read_tokens=usage.input_tokens_details.cached_tokens or 0,
                    model=model if isinstance(model, str) else None,
                )
            )

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        _patch_error_handler(getattr(tool, "on_invoke_tool", None))
        self._update_call(context, executed=True)
        record_framework_call(tool.name, getattr(context, "tool_arguments", {}))

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        # The SDK sends the model `str(result)`, in which an error object is no longer JSON.
        snapshot = snapshot_result(result)
        self._update_call(context, result=snapshot)
        if hasattr(context, "tool_call_id") and (error := find_tool_error(snapshot)):
            self.errors.setdefault(context.tool_call_id, error)

    def _update_call(self, context: Any, **fields: Any) -> None:
        """Set `fields` on the call of a tool's `context`. A resumed run has not seen the call's request."""
        call_id = getattr(context, "tool_call_id", None)
        if call_id is None:
            return
        indexes = [index for index, call in enumerate(self._calls) if call.id == call_id]
        if indexes:
            self._calls[indexes[-1]] = self._calls[indexes[-1]].replace(**fields)
        else:
            call = ToolCall(name=context.tool_name, arguments=context.tool_arguments, id=call_id, **fields)
            self._calls.append(call)


def _chain_hooks(first_hook: Callable[..., Any], second_hook: Callable[..., Any]) -> Callable[..., Any]:
    async def call_hooks(*args: Any, **kwargs: Any) -> None:
        await first_hook(*args, **kwargs)
        await second_hook(*args, **kwargs)

    return call_hooks


def _record_error(context: Any, message: str) -> None:
    errors = _errors_by_call_id.get()
    if errors is not None and hasattr(context, "tool_call_id"):
        errors[context.tool_call_id] = message


def _patch_mcp_results() -> None:
    """Record MCP's `isError`, which the SDK passes to this method and omits from the tool's output."""
    extract_custom_data = MCPUtil._extract_custom_data

    async def record_result(**arguments: Any) -> Any:
        result = to_jsonable(arguments["result"]) if _errors_by_call_id.get() is not None else None
        if error := find_tool_error(result):
            _record_error(arguments["context"], error)
        return await extract_custom_data(**arguments)

    MCPUtil._extract_custom_data = staticmethod(record_result)


def _patch_error_handler(invoker: Any) -> None:
    """Wrap the error callback of a tool's `invoker`, once, so that it records the tool's exceptions.

    The SDK converts an exception to ordinary output with user-defined text, and only this callback receives
    the exception. If the callback does not exist, `_DEFAULT_ERROR_PATTERN` still matches the default text.
    """
    handler = getattr(invoker, "_on_handled_error", None)
    if handler is None or getattr(handler, "__module__", None) == __name__:
        return

    def record_error(tool: Any, error: Exception, arguments: str, context: Any) -> None:
        _record_error(context, format_exception_message(error))
        handler(tool, error, arguments, context)

    invoker._on_handled_error = record_error


ADAPTER_CLASS = OpenAIAgentsAdapter
