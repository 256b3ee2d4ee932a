"""The adapter for Google ADK."""

import contextlib
import copy
import functools
import itertools
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.flows.llm_flows.tools import _caller
from google.adk.memory import InMemoryMemoryService
from google.adk.plugins import BasePlugin, PluginManager
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import InMemorySessionService
from google.genai.types import Content, FunctionResponse, Part

from ...formats.call_resolution import ADK_OUTPUT_TOOL
from ...formats.events import Event
from ...formats.message_parsing import parse_messages
from ...formats.transcript import build_session
from ...formats.usage import extract_usage
from ...model.base import to_text
from ...model.case import Approval
from ...model.errors import CannotScore, InputError
from ...model.session import ToolCall, Turn, Usage
from ...model.structured import parse_json_reply
from ...runtime.exceptions import format_exception_message
from ..attribution import find_subagent_run, record_framework_call, record_offered_tools
from ..snapshots import snapshot_result
from . import Adapter, create_approval_error
from .copying import SelectiveCopier

_CONFIRMATION_CALL_NAME = "adk_request_confirmation"
# ADK's own function calls, which return structured output or send a request to the client.
_PROTOCOL_CALL_NAMES = frozenset(
    {
        ADK_OUTPUT_TOOL,
        "finish_task",
        _CONFIRMATION_CALL_NAME,
        "adk_request_credential",
        "adk_request_input",
    }
)
_IN_MEMORY_SERVICE_TYPES = (InMemorySessionService, InMemoryMemoryService, InMemoryArtifactService)
_used_runners: weakref.WeakSet[Any] = weakref.WeakSet()
_adapter_runs: weakref.WeakValueDictionary[object, _Run] = weakref.WeakValueDictionary()
"""The current run of each adapter, by `_get_run_key`."""


class ADKAdapter(Adapter):
    supports_approval = True

    def __init__(self, agent: Any, options: dict[str, Any], *, fresh: bool) -> None:
        self._runner = _create_runner(agent, fresh=fresh)
        super().__init__(self._runner.agent, options, fresh=fresh)
        # A factory's services may be persistent, and they store `user:` state and memories by user id.
        self._user_id = options.pop("user_id", None) or str(uuid.uuid4())
        self._state = options.pop("state", {})
        self._session_id: str | None = None
        self._confirmation_ids: list[str] = []

    @staticmethod
    def instrument_subagents() -> None:
        """Also records the adapter's own runs. A plugin would miss calls that an earlier callback answers."""
        _patch_runner()
        _patch_model_calls()
        _patch_tool_calls()

    @property
    def state(self) -> Any:
        return self._state

    async def __call__(self, user_input: Any) -> Turn:
        service = self._runner.session_service
        owner = {"app_name": self._runner.app_name, "user_id": self._user_id}
        if self._session_id is None:
            session = await service.create_session(**owner, state=self._state)
            self._session_id = session.id
        run = _Run(self._record_request)
        _adapter_runs[_get_run_key(service, self._session_id)] = run
        message = Content(role="user", parts=self._build_parts(user_input))
        events = self._runner.run_async(
            user_id=self._user_id, session_id=self._session_id, new_message=message, **self.options
        )
        async for _ in events:
            pass
        session = await service.get_session(**owner, session_id=self._session_id)
        self._state = session.state
        run.validate_finished()
        self._confirmation_ids = run.confirmation_ids
        turn = run.build_turn(to_text(user_input))
        return turn.replace(pause="approval") if self._confirmation_ids else turn

    def _build_parts(self, user_input: Any) -> list[Any]:
        """Return `user_input` as text or, if it is an `Approval`, as the answer to each confirmation."""
        if not isinstance(user_input, Approval):
            return [Part(text=to_text(user_input))]
        answer = {"confirmed": user_input is Approval.APPROVED}
        return [
            Part(
                function_response=FunctionResponse(id=call_id, name=_CONFIRMATION_CALL_NAME, response=answer)
            )
            for call_id in self._confirmation_ids
        ]

    def _record_request(self, request: Any) -> None:
        """Record the system prompt and the tool specs of a model `request`."""
        instruction = request.config.system_instruction
        if isinstance(instruction, str):
            self.system_prompt = self.system_prompt or instruction
        for tool in request.config.tools or ():
            for declaration in getattr(tool, "function_declarations", None) or ():
                if declaration.name not in _PROTOCOL_CALL_NAMES:
                    self.record_tool_spec(declaration.name, declaration.description, _get_schema(declaration))


def _get_schema(declaration: Any) -> Any:
    """Return the JSON Schema of the parameters in a function `declaration`."""
    if declaration.parameters is None:
        return declaration.parameters_json_schema
    return declaration.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)


def _create_runner(agent: Any, *, fresh: bool) -> Any:
    """Return a runner for one conversation with `agent`, an ADK agent, workflow, app or runner."""
    if isinstance(agent, App):
        runner = InMemoryRunner(app=agent)
    elif isinstance(agent, Runner):
        runner = agent
    else:
        return InMemoryRunner(node=agent, app_name=agent.name)
    if not fresh:
        return _copy_runner(runner)
    if runner in _used_runners:
        raise InputError(
            "`agent_factory` returned the same ADK runner twice, and its services retain the last "
            "conversation. Create a new runner in the factory, or set `agent` to this one."
        )
    _used_runners.add(runner)
    return runner


def _copy_runner(runner: Any) -> Any:
    """Copy `runner` with its plugins and in-memory services. Raise `InputError` for a persistent store."""
    copied_runner = copy.copy(runner)
    if not isinstance(runner.session_service, InMemorySessionService):
        copied_runner.session_service = InMemorySessionService()
    for name in ("memory_service", "artifact_service"):
        service = getattr(runner, name)
        if service is not None and not isinstance(service, _IN_MEMORY_SERVICE_TYPES):
            raise InputError(
                f"the ADK runner's `{name}` is a {type(service).__name__}, which would share one case's data "
                "with the next. Use an in-memory service, or build the runner in an `agent_factory`."
            )
    copied_types = (*_IN_MEMORY_SERVICE_TYPES, PluginManager, BasePlugin)
    copier = SelectiveCopier(lambda value: isinstance(value, copied_types))
    vars(copied_runner).update(copier.copy_value(vars(copied_runner)))
    return copied_runner


def _get_run_key(session_service: Any, session_id: str) -> object:
    return id(session_service), session_id


def _find_run(session_service: Any, session_id: str) -> _Run:
    """Return the record of a session in the calling turn. Outside a turn, return one that is discarded."""
    key = _get_run_key(session_service, session_id)
    return _adapter_runs.get(key) or find_subagent_run(key, _Run) or _Run()


def _patch_runner() -> None:
    run_async = Runner.run_async

    @functools.wraps(run_async)
    async def iter_recorded_events(runner: Any, *, session_id: str, **options: Any) -> AsyncIterator[Any]:
        run = _find_run(runner.session_service, session_id)
        async with contextlib.aclosing(run_async(runner, session_id=session_id, **options)) as events:
            async for event in events:
                run.record_event(event)
                yield event

    Runner.run_async = iter_recorded_events


def _patch_model_calls() -> None:
    call_model = BaseLlmFlow._run_and_handle_error

    @functools.wraps(call_model)
    def call_recorded_model(
        flow: Any, responses: Any, context: Any, request: Any, *args: Any, **kwargs: Any
    ) -> Any:
        run = _find_run(context.session_service, context.session.id)
        run.record_request(context, request)
        return call_model(flow, run.iter_responses(responses, request), context, request, *args, **kwargs)

    BaseLlmFlow._run_and_handle_error = call_recorded_model


def _patch_tool_calls() -> None:
    execute_call = _caller._execute_single_prepared_call

    @functools.wraps(execute_call)
    async def execute_recorded_call(context: Any, prepared_call: Any, agent: Any, *, tool_runner: Any) -> Any:
        run = _find_run(context.session_service, context.session.id)
        call_record = run.prepare_call(context, prepared_call.function_call)
        run_tool = functools.partial(call_record.run_tool, tool_runner)
        return await execute_call(context, prepared_call, agent, tool_runner=run_tool)

    _caller._execute_single_prepared_call = execute_recorded_call


def _join_text_parts(parts: list[Any]) -> Iterator[Any]:
    """Yield `parts` without thoughts, and with each sequence of text fragments as one part."""
    visible_parts = (part for part in parts if not (part.thought and part.text is not None))
    for is_text, group in itertools.groupby(visible_parts, lambda part: part.text is not None):
        if is_text:
            yield Part(text="".join(part.text for part in group))
        else:
            yield from group


@dataclass(slots=True, eq=False)
class _CallRecord:
    """What the events of a run do not show about one function call."""

    call: Any
    is_subagent: bool = False
    executed: bool = True
    has_response: bool = False
    has_mapping_result: bool = False
    error: str | None = None

    async def run_tool(self, tool_runner: Callable[[], Any]) -> Any:
        """Return the result of `tool_runner`, and record its exception before a callback can handle it."""
        self.executed = True
        if self.call.name not in _PROTOCOL_CALL_NAMES:
            record_framework_call(self.call.name, self.call.args)
        try:
            result = await tool_runner()
        except Exception as error:
            self.error = format_exception_message(error)
            raise
        self.has_mapping_result = isinstance(result, dict)
        return result

    def complete_call(self, call: ToolCall) -> ToolCall:
        """Return the parsed `call` with ADK's id, and with the tool's own result or exception."""
        call = call.replace(id=self.call.id, executed=self.executed)
        if self.error:
            return call.replace(result=None, error=self.error)
        # ADK wraps any other value, because a function response must be a mapping.
        if not self.has_mapping_result and isinstance(call.result, dict) and call.result.keys() == {"result"}:
            return call.replace(result=call.result["result"])
        return call


class _Run:
    """What the agents of one ADK session did during a turn."""

    def __init__(self, record_request: Callable[[Any], None] | None = None) -> None:
        self.confirmation_ids: list[str] = []
        """The ids of the run's requests for a tool confirmation."""
        self._record_request = record_request
        self._messages: list[dict[str, Any]] = []
        self._usage: list[dict[str, Any] | None] = []
        self._call_records: dict[str, _CallRecord] = {}
        """By the id in `_messages`, which is unique even if the model repeats its own ids."""
        self._call_branches: set[str] = set()
        """The branch that ADK would give to an agent that each call in the session starts."""
        self._suspended_call_ids: set[str] = set()
        self._output: Any = None
        self._model_error: str | None = None

    def record_request(self, context: Any, request: Any) -> None:
        record_offered_tools(request.tools_dict)
        is_delegated = self._is_delegated_context(context)
        if self._record_request and not is_delegated:
            self._record_request(request)

    def _is_delegated_context(self, context: Any) -> bool:
        for event in context.session.events:  # the agent may have started in an earlier turn
            self._record_call_branches(event)
        return self._is_delegated(context.branch)

    def _record_call_branches(self, event: Any) -> None:
        self._call_branches.update(f"{call.name}@{call.id}" for call in event.get_function_calls())

    def _is_delegated(self, branch: str | None) -> bool:
        """Return whether `branch` is that of an agent that a function call started in the same session."""
        return any(f".{call_branch}." in f".{branch}." for call_branch in self._call_branches)

    async def iter_responses(self, responses: Any, request: Any) -> AsyncIterator[Any]:
        """Yield the `responses` of one model call, and record its usage before a callback can drop it."""
        index = None
        async with contextlib.aclosing(responses):
            async for response in responses:
                if index is None:
                    index = len(self._usage)
                    self._usage.append(None)
                model = response.model_version or request.model
                usage = extract_usage({"usage": response.usage_metadata, "model": model})
                self._usage[index] = usage or self._usage[index]  # a stream's counts are cumulative
                yield response

    def prepare_call(self, context: Any, call: Any) -> _CallRecord:
        """Return the record of `call`, unexecuted until its tool starts. A resumed call may have none yet."""
        records = [record for record in self._call_records.values() if not record.has_response]
        candidates = [record for record in records if record.call is call]
        candidates += [record for record in records if record.call == call]
        record = candidates[0] if candidates else _CallRecord(call, self._is_delegated_context(context))
        if not candidates:
            self._append_message("model", [self._register_call(record)])
        record.executed = False
        return record

    def record_event(self, event: Any) -> None:
        if event.partial:  # a later event repeats the partial ones
            return
        parts = list(_join_text_parts((event.content and event.content.parts) or []))
        is_delegated = self._is_delegated(event.branch)
        self._record_call_branches(event)
        self._suspended_call_ids.update(event.long_running_tool_ids or ())
        for response in event.get_function_responses():
            self._record_response(
                response, is_paused=response.id in event.actions.requested_tool_confirmations
            )
        if event.author == "user":  # the input of a workflow node, or the result of a task agent
            return
        # A task agent, which has an isolation scope, may address the user. Other delegated agents do not.
        is_visible = not is_delegated or event.isolation_scope is not None
        self._record_model_parts(parts, is_delegated=is_delegated, is_visible=is_visible)
        if not is_delegated:
            self._record_outcome(event, parts)

    def _record_model_parts(self, parts: list[Any], *, is_delegated: bool, is_visible: bool) -> None:
        retained_parts = []
        for part in parts:
            if part.function_call:
                retained_parts.append(self._register_call(_CallRecord(part.function_call, is_delegated)))
            elif not part.function_response and (is_visible or part.text is None):
                retained_parts.append(part)
        self._append_message("model", retained_parts)

    def _register_call(self, record: _CallRecord) -> Any:
        """Store `record` and return the part for its call. Return None for one of ADK's own calls."""
        if record.call.name == _CONFIRMATION_CALL_NAME:
            self.confirmation_ids.append(record.call.id)
        if record.call.name in _PROTOCOL_CALL_NAMES:
            return None
        record_id = f"call-{len(self._call_records)}"
        self._call_records[record_id] = record
        return Part(function_call=record.call.model_copy(update={"id": record_id}))

    def _record_response(self, response: Any, *, is_paused: bool) -> None:
        """Add `response` to its call. If `is_paused`, it is only a placeholder until the confirmation."""
        self._suspended_call_ids.discard(response.id)
        for record_id, record in self._call_records.items():
            if record.has_response or (record.call.id, record.call.name) != (response.id, response.name):
                continue
            if is_paused:
                record.executed = False
            else:
                record.has_response = True
                part = Part(function_response=response.model_copy(update={"id": record_id}))
                self._append_message("user", [part])
            return

    def _append_message(self, role: str, parts: list[Any]) -> None:
        fields = [snapshot_result(part.model_dump(exclude_none=True)) for part in parts if part]
        if fields:
            self._messages.append({"role": role, "parts": fields})

    def _record_outcome(self, event: Any, parts: list[Any]) -> None:
        """Retain the structured output or the error of the last agent or workflow node that produced any."""
        if parts:
            self._model_error = None
            self._output = parse_json_reply(parts[-1].text)
        elif event.error_code:
            self._model_error = f"{event.error_code}: {event.error_message or 'no message'}"
        elif event.output is not None:
            self._model_error = None
            self._output = event.output

    def validate_finished(self) -> None:
        """Raise `CannotScore` if the run awaits anything but a confirmation, or ended with a model error."""
        if self._suspended_call_ids.difference(self.confirmation_ids):
            raise create_approval_error()
        if self._model_error:
            raise CannotScore(f"the ADK run ended with an error in place of a response: {self._model_error}")

    def build_turn(self, user_text: str = "") -> Turn:
        subagent_ids = {record_id for record_id, record in self._call_records.items() if record.is_subagent}
        events = [
            event._replace(is_subagent=event.id in subagent_ids) for event in parse_messages(self._messages)
        ]
        turn = build_session([Event("user", user_text), *events]).turns[0]
        turn = turn.replace_all_tool_calls([self._complete_call(call) for call in turn.all_tool_calls])
        if self._output is not None:
            turn = turn.replace_output(self._output)
        if not all(self._usage):  # the usage of some model calls must not pass for the total
            return turn
        return turn.replace(usage=[Usage(**fields) for fields in self._usage if fields])

    def _complete_call(self, call: ToolCall) -> ToolCall:
        record = self._call_records.get(call.id or "")  # code that the provider executes has none
        return record.complete_call(call) if record else call


ADAPTER_CLASS = ADKAdapter
