"""The adapter for compiled LangGraph graphs, including those of LangChain's `create_agent`."""

import time
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables.config import merge_configs
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.channels import LastValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import END
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from ...formats.content_blocks import convert_to_dict, extract_text
from ...formats.messages import extract_current_turn
from ...formats.usage import extract_usage
from ...model.base import to_jsonable, to_text
from ...model.case import Approval
from ...model.errors import InputError
from ...model.session import Session, ToolCall, Turn, Usage
from ...model.timing import NEVER
from ..attribution import find_subagent_run, has_active_stubs, record_framework_call, record_offered_tools
from ..response_parsing import mark_tool_calls_unreported
from ..snapshots import snapshot_result
from ..tool_call_merging import is_paused, merge_tool_calls
from ..tool_capture import record_exception
from . import Adapter
from .copying import SelectiveCopier
from .langgraph_pauses import ReferenceSerializer, build_resume_value, is_approval_request

_DENIAL_TEXT = "The user denied this call, so the tool did not run."
_adapter_handler: ContextVar[_RecordingCallbackHandler | None] = ContextVar("agenteval_handler", default=None)


class LangGraphAdapter(Adapter):
    tools_observed = False  # a node may call plain functions, which no callback reports
    supports_approval = True
    reports_resumed_calls = False

    def __init__(self, agent: Any, options: dict[str, Any], *, fresh: bool) -> None:
        # The user's checkpointer may be a production database, and a cache would make all trials identical.
        overrides: dict[str, Any] = {
            "checkpointer": InMemorySaver(serde=None if agent.checkpointer else ReferenceSerializer()),
            "cache": None,
        }
        store = agent.store
        if isinstance(store, InMemoryStore) and not fresh:
            overrides["store"] = SelectiveCopier(lambda value: value is store).copy_value(store)
        super().__init__(agent.copy(overrides), options, fresh=fresh)
        self._run_config = options.pop("config", None)
        self._graph_state: dict[str, Any] = {}
        # Without a reducer an input replaces `messages`, so a stateless application sends the history.
        self._sends_history = not agent.checkpointer and isinstance(agent.channels.get("messages"), LastValue)
        self._interrupts: dict[str, Any] = {}
        """Maps the id of each interrupt that the next input resumes to its value."""
        self._breakpoint_nodes: tuple[str, ...] = ()
        """The nodes that wait at `interrupt_before` or `interrupt_after`."""
        self._interrupted_calls: dict[str | None, dict[str, Any]] = {}
        """Maps the id of each interrupted call to the fields that became known after it resumed."""
        for tool in _iter_node_tools(agent):
            self.record_tool(tool)
        self._node_tool_names = set(self.tool_specs)
        for _, subgraph in agent.get_subgraphs(recurse=True):
            self._node_tool_names.update(tool.name for tool in _iter_node_tools(subgraph))

    @staticmethod
    def instrument_subagents() -> None:
        register_configure_hook(_HandlerLookup(), inheritable=True)

    @property
    def state(self) -> Any:
        return self._graph_state

    def record_tool(self, tool: Any) -> None:
        """Record the spec of a LangChain tool or of a tool definition dict."""
        spec = _convert_tool_to_spec(tool)
        self.record_tool_spec(str(spec["name"]), spec.get("description"), spec.get("parameters"))

    async def __call__(self, user_input: Any, session_id: str) -> Turn:
        handler = _RecordingCallbackHandler(self)
        config = merge_configs(
            self._run_config, {"callbacks": [handler], "configurable": {"thread_id": session_id}}
        )
        previous_messages = _index_messages(self._graph_state)
        if self._breakpoint_nodes:
            graph_input = None
            if user_input is Approval.DENIED:
                await self._skip_breakpoint_nodes(config)
        else:
            graph_input = self._build_graph_input(user_input)
        # Collect messages at every step, since a later step may trim or summarise them.
        streamed_messages: dict[object, Any] = {}
        interrupts = []
        with _adapter_handler.set(handler):
            async for chunk in self.agent.astream(graph_input, config, stream_mode="values", **self.options):
                graph_state = dict(convert_to_dict(chunk))
                interrupts += graph_state.pop("__interrupt__", ())
                self._graph_state = graph_state or self._graph_state
                streamed_messages.update(_index_messages(self._graph_state))
        self._interrupts = {interrupt.id: interrupt.value for interrupt in interrupts}
        self._breakpoint_nodes = () if interrupts else (await self.agent.aget_state(config)).next
        is_interrupted = bool(interrupts or self._breakpoint_nodes)
        if isinstance(graph_input, dict):
            previous_messages.update(_index_messages(graph_input))
        final_messages = _index_messages(self._graph_state)
        # A reply that a later step removed was never shown to the user.
        new_messages = [
            message
            for key, message in streamed_messages.items()
            if key not in previous_messages
            if message.type == "tool"
            or (message.type == "ai" and (message.tool_calls or key in final_messages))
        ]
        turn = self._build_turn(to_text(user_input), new_messages, handler, is_interrupted)
        if is_interrupted:
            paragraphs = [turn.response, *map(to_text, self._interrupts.values())]
            is_approval = self._breakpoint_nodes or any(map(is_approval_request, self._interrupts.values()))
            return turn.replace(
                response="\n\n".join(filter(None, paragraphs)), pause="approval" if is_approval else "input"
            )
        if "messages" not in self._graph_state:
            return turn.replace(response=to_text(to_jsonable(self._graph_state)))
        return turn

    def is_pause_answer(self, user_input: Any) -> bool:
        return bool(self._interrupts) and isinstance(user_input, dict)

    async def _skip_breakpoint_nodes(self, config: Any) -> None:
        """Deny the pending tool calls in place of a waiting `ToolNode`. Before another node, end the run."""
        messages = list(_index_messages(self._graph_state).values())
        answered_ids = {message.tool_call_id for message in messages if message.type == "tool"}
        last_calls: Any = next((item.tool_calls for item in reversed(messages) if item.type == "ai"), [])
        denials = [
            ToolMessage(_DENIAL_TEXT, tool_call_id=call["id"], name=call["name"], status="error")
            for call in last_calls
            if call["id"] not in answered_ids
        ]
        node_name, *other_names = set(self._breakpoint_nodes)
        if denials:
            history = messages if isinstance(self.agent.channels["messages"], LastValue) else []
            await self.agent.aupdate_state(config, {"messages": [*history, *denials]}, as_node=node_name)
        is_tool_node = hasattr(self.agent.nodes[node_name].bound, "tools_by_name")
        # The successor of any other node may be the action that was denied.
        if other_names or not (denials and is_tool_node):
            await self.agent.aupdate_state(config, None, as_node=END)

    def finish(self, session: Session) -> Session:
        """Also add to each interrupted call the result that it produced in a later turn."""
        turns = [
            turn.replace(tool_calls=[self._complete_call(call) for call in turn.tool_calls])
            for turn in session.turns
        ]
        return super().finish(session.replace(turns=turns))

    def _complete_call(self, call: ToolCall) -> ToolCall:
        """Return a pending `call` with the fields that were recorded after it resumed."""
        if not is_paused(call):
            return call
        fields = self._interrupted_calls.get(call.id, {})
        return call.replace(**{"executed": "result" in fields, **fields, "timing": call.timing})

    def _build_turn(
        self, user_text: str, messages: list[Any], handler: _RecordingCallbackHandler, is_interrupted: bool
    ) -> Turn:
        """Build a turn from its AI and tool `messages`, and from the calls and usage in `handler`."""
        requested_ids = {
            call["id"]
            for message in messages
            if message.type == "ai"
            for call in (*message.tool_calls, *message.invalid_tool_calls)
        }
        # An interrupted call belongs to the turn that requested it, although it runs in this one.
        resumed_ids = self._interrupted_calls.keys() - requested_ids
        executed_calls = []
        for call_fields in handler.calls.values():
            if call_fields["id"] in resumed_ids:
                self._interrupted_calls[call_fields["id"]].update(call_fields)
            else:
                executed_calls.append(ToolCall(**call_fields))
        for message in messages:
            if message.type == "tool" and message.tool_call_id in resumed_ids:
                self._interrupted_calls[message.tool_call_id].update(_parse_tool_output(message))
        turn_messages = [
            message for message in messages if message.type == "ai" or message.tool_call_id in requested_ids
        ]
        turn = extract_current_turn(turn_messages, user_text, [])
        calls = [self._mark_unexecuted(call, is_interrupted) for call in turn.tool_calls]
        output = self._graph_state.get("structured_response")
        if output is not None and not is_interrupted:
            # The graph answers a call to its output tool without running any tool.
            tool_names = self._node_tool_names | {call.name for call in executed_calls}
            final_calls: Any = next((item.tool_calls for item in reversed(messages) if item.type == "ai"), [])
            output_names = {call["name"] for call in final_calls} - tool_names
            calls = [call for call in calls if call.name not in {type(output).__name__, *output_names}]
            turn = turn.replace_output(output)
        calls = merge_tool_calls(calls, executed_calls)
        if is_interrupted:
            self._interrupted_calls.update({call.id: {} for call in calls if call.id and is_paused(call)})
        turn = turn.replace(
            tool_calls=calls,
            subagent_tool_calls=[ToolCall(**fields) for fields in handler.nested_calls.values()],
            usage=handler.usage or turn.usage,
        )
        return turn if calls or self.tool_specs else mark_tool_calls_unreported(turn)

    def _mark_unexecuted(self, call: ToolCall, is_interrupted: bool) -> ToolCall:
        """Assume that a pending or rejected `call` never ran. Merging corrects that if its tool started."""
        if call.name in self._node_tool_names:
            return call.replace(executed=call.result is not None)
        # A custom node may run a plain function, which no callback reports.
        is_pending = call.result is None and call.error is None
        return call.replace(executed=not (is_pending and is_interrupted))

    def _build_graph_input(self, user_input: Any) -> Any:
        """Return a resume command after an interrupt, else the graph state that contains `user_input`."""
        if self._interrupts:
            if isinstance(user_input, dict) and user_input.keys() & self._interrupts:
                return Command(resume=user_input)
            return Command(
                resume={key: build_resume_value(value, user_input) for key, value in self._interrupts.items()}
            )
        if isinstance(user_input, dict):
            if "messages" not in user_input:
                return user_input
            input_state = user_input
            messages = convert_to_messages(user_input["messages"])
        elif "messages" in self.agent.channels:
            input_state = {}
            messages = [HumanMessage(to_text(user_input))]
        else:
            raise InputError(
                "this graph's state has no `messages`, so it cannot accept text. Write each `input` as a "
                "mapping of its state, or set `agent` to a function that invokes the graph."
            )
        for message in messages:
            message.id = message.id or str(uuid.uuid4())
        history = self._graph_state.get("messages", []) if self._sends_history else []
        return {**input_state, "messages": [*history, *messages]}


def _iter_node_tools(graph: Any) -> Iterator[Any]:
    """Yield the tools of each `ToolNode` in `graph`. A remote graph has no nodes."""
    for node in getattr(graph, "nodes", {}).values():
        runnable = getattr(node, "bound", None)
        yield from getattr(runnable, "tools_by_name", {}).values()


def _convert_tool_to_spec(tool: Any) -> Any:
    is_definition = isinstance(tool, dict)
    try:
        return convert_to_openai_function(tool.get("function", tool) if is_definition else tool)
    except Exception:  # a provider's built-in tool, or a parameter with no JSON Schema
        name = (tool.get("name") or tool.get("type")) if is_definition else tool.name
        return {"name": name}


def _index_messages(graph_state: dict[str, Any]) -> dict[object, Any]:
    """Map each message's id to it. Without LangGraph's reducer there are no ids, so use index and content."""
    messages = graph_state.get("messages") or []
    if not isinstance(messages, list):
        messages = [messages]
    return {
        message.id or (index, message.type, str(message.content)): message
        for index, message in enumerate(convert_to_messages(messages))
    }


def _parse_tool_output(output: Any) -> dict[str, Any]:
    """Return the `result` or `error` field of a `ToolCall` for a tool's message or return value."""
    content = snapshot_result(getattr(output, "content", output))
    if getattr(output, "status", None) == "error":
        return {"error": to_text(content)}
    return {"result": content}


class _HandlerLookup:
    """Takes the place of the context variable from which LangChain adds a handler to every run."""

    def get(self) -> _RecordingCallbackHandler | None:
        return _adapter_handler.get() or find_subagent_run(self, _RecordingCallbackHandler)


class _RecordingCallbackHandler(BaseCallbackHandler):  # type: ignore[misc]
    """Records the tool and model calls of every node and subgraph, including those that add no message."""

    run_inline = True

    def __init__(self, adapter: LangGraphAdapter | None = None) -> None:
        self._adapter = adapter
        self._tool_run_ids: set[object] = set()
        """The ids of tool runs and of their descendants."""
        self.calls: dict[object, dict[str, Any]] = {}
        self.nested_calls: dict[object, dict[str, Any]] = {}
        """The calls that were made inside another call."""
        self._request_times: dict[object, int] = {}
        """Keyed by call id."""
        self.usage: list[Usage] = []

    def build_turn(self) -> Turn:
        calls = [ToolCall(**fields) for fields in (self.calls | self.nested_calls).values()]
        return Turn(tool_calls=calls, usage=self.usage)

    def _track_nested_run(self, run: dict[str, Any]) -> bool:
        """Return whether `run` descends from a tool run, and if so record its id."""
        is_nested = run.get("parent_run_id") in self._tool_run_ids
        if is_nested:
            self._tool_run_ids.add(run["run_id"])
        return is_nested

    def on_chain_start(self, *_: Any, **run: Any) -> None:
        self._track_nested_run(run)

    def on_chat_model_start(self, _: Any, messages: list[list[Any]], **run: Any) -> None:
        invocation_parameters = run.get("invocation_params") or {}
        tools = invocation_parameters.get("tools") or ()
        if has_active_stubs():
            record_offered_tools(str(_convert_tool_to_spec(tool)["name"]) for tool in tools)
        if self._track_nested_run(run) or self._adapter is None:
            return
        system_texts = [extract_text(message.content) for message in messages[0] if message.type == "system"]
        self._adapter.system_prompt = self._adapter.system_prompt or "\n\n".join(system_texts) or None
        for tool in tools:
            self._adapter.record_tool(tool)

    def on_llm_end(self, response: Any, **_: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        if message is None:
            return
        for call in getattr(message, "tool_calls", ()):
            self._request_times[call["id"]] = time.perf_counter_ns()
        if usage := extract_usage(convert_to_dict(message)):
            self.usage.append(Usage(**usage))

    def on_tool_start(self, tool: dict[str, Any], input_text: str, **run: Any) -> None:
        calls = self.nested_calls if self._track_nested_run(run) else self.calls
        calls[run["run_id"]] = {
            "name": tool["name"],
            "arguments": input_text if run.get("inputs") is None else to_jsonable(run["inputs"]),
            "id": run.get("tool_call_id"),
            "executed": True,
            "timing": (self._request_times.pop(run.get("tool_call_id"), time.perf_counter_ns()), NEVER),
        }
        self._tool_run_ids.add(run["run_id"])
        record_framework_call(tool["name"], calls[run["run_id"]]["arguments"])

    def on_tool_end(self, output: Any, **run: Any) -> None:
        if call := self._finish_call(run["run_id"]):
            call.update(_parse_tool_output(output))

    def on_tool_error(self, error: BaseException, **run: Any) -> None:
        if call := self._finish_call(run["run_id"]):
            record_exception(call, error)

    def _finish_call(self, run_id: object) -> dict[str, Any] | None:
        """Record the end time of a tool run, and return the fields of its call."""
        call = self.calls.get(run_id) or self.nested_calls.get(run_id)
        if call:
            call["timing"] = (call["timing"][0], time.perf_counter_ns())
        return call


ADAPTER_CLASS = LangGraphAdapter
