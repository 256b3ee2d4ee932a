"""The kind, session id and error of a span, according to each semantic convention.

In each table of attribute keys, the first key that a span has takes precedence.
"""

import re
from enum import Enum
from typing import NamedTuple

from .content import get_first_recorded
from .span import Span


class SpanKind(Enum):
    AGENT = "agent"
    STEP = "step"
    """A chain, a workflow or one of their steps."""
    MODEL = "model"
    TOOL = "tool"
    HANDOFF = "handoff"


# For each attribute key, the kind that each lowercased value denotes.
_KINDS_BY_ATTRIBUTE: frozendict[str, dict[str, SpanKind]] = frozendict(
    {
        "openinference.span.kind": {
            "agent": SpanKind.AGENT,
            "chain": SpanKind.STEP,
            "llm": SpanKind.MODEL,
            "tool": SpanKind.TOOL,
        },
        "ai.operationId": {
            "ai.toolcall": SpanKind.TOOL,
            "ai.generatetext": SpanKind.AGENT,
            "ai.generateobject": SpanKind.AGENT,
            "ai.streamtext": SpanKind.AGENT,
            "ai.streamobject": SpanKind.AGENT,
            "ai.generatetext.dogenerate": SpanKind.MODEL,
            "ai.generateobject.dogenerate": SpanKind.MODEL,
            "ai.streamtext.dostream": SpanKind.MODEL,
            "ai.streamobject.dostream": SpanKind.MODEL,
        },
        "gen_ai.operation.name": {
            "invoke_agent": SpanKind.AGENT,
            "execute_tool": SpanKind.TOOL,
            "agent_handoff": SpanKind.HANDOFF,
            "handoff": SpanKind.HANDOFF,
            "chat": SpanKind.MODEL,
            "text_completion": SpanKind.MODEL,
            "generate_content": SpanKind.MODEL,
            "call_llm": SpanKind.MODEL,
            "invoke_workflow": SpanKind.STEP,
            "invoke_graph": SpanKind.STEP,
            "invoke_swarm": SpanKind.STEP,
            "execute_task": SpanKind.STEP,
            "execute_event_loop_cycle": SpanKind.STEP,
        },
        "traceloop.span.kind": {
            "agent": SpanKind.AGENT,
            "workflow": SpanKind.STEP,
            "task": SpanKind.STEP,
            "tool": SpanKind.TOOL,
            "handoff": SpanKind.HANDOFF,
        },
        "llm.request.type": {"chat": SpanKind.MODEL, "completion": SpanKind.MODEL},
    }
)
# The kind that an attribute's presence implies, for spans that have no key of `_KINDS_BY_ATTRIBUTE`.
_IMPLIED_KINDS = frozendict(
    {
        "gcp.vertex.agent.llm_request": SpanKind.MODEL,
        "agentcore.invocation.user_prompt": SpanKind.STEP,
        "final_result": SpanKind.AGENT,
        "gen_ai.input.messages": SpanKind.MODEL,
        "gen_ai.prompt.0.content": SpanKind.MODEL,
    }
)

_MODEL_ATTRIBUTE_PREFIXES = ("llm.", "gen_ai.prompt.", "gen_ai.completion.")
# The exceptions by which frameworks pause a tool call until it is approved.
_PAUSE_EXCEPTION_PATTERN = re.compile(
    r"\b(ApprovalRequired|CallDeferred|GraphInterrupt|InterruptException)\b"
)

_SESSION_ID_KEYS = (
    "session.id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "ai.telemetry.metadata.sessionId",
    "langfuse.session.id",
    "gen_ai.conversation.id",
    "gcp.vertex.agent.session_id",
)

_TOOL_SPECIFIC_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
TOOL_NAME_KEYS = (*_TOOL_SPECIFIC_NAME_KEYS, "traceloop.entity.name")


def classify_span(span: Span) -> SpanKind | None:
    """Return the kind of `span`, or None for an unrelated operation such as HTTP or embedding."""
    # LlamaIndex labels every method of a model client as a model call.
    if span.name.endswith(("._prepare_chat_with_tools", "._validate_chat_with_tools_response")):
        return None
    attributes = span.attributes
    declared_kinds = [
        kinds_by_value.get(str(attributes[key]).strip().lower())
        for key, kinds_by_value in _KINDS_BY_ATTRIBUTE.items()
        if key in attributes
    ]
    known_kinds = [kind for kind in declared_kinds if kind is not None]
    # A skipped tool span would count as a call that was never made, so any indicator of a tool suffices.
    if SpanKind.TOOL in known_kinds or (not known_kinds and _has_tool_name(span)):
        return _classify_tool_span(span)
    if known_kinds:
        return known_kinds[0]
    if declared_kinds:
        # An unknown operation, such as an embedding or a provider-specific name for a chat request.
        return SpanKind.MODEL if "gen_ai.output.messages" in attributes else None
    # The attribute that declares the kind may be among the dropped ones.
    if span.has_dropped_attributes and any(key.startswith(_MODEL_ATTRIBUTE_PREFIXES) for key in attributes):
        return SpanKind.MODEL
    return next((kind for key, kind in _IMPLIED_KINDS.items() if key in attributes), None)


def _has_tool_name(span: Span) -> bool:
    if span.name.startswith("execute_tool "):
        return True
    return get_first_recorded(span.attributes, _TOOL_SPECIFIC_NAME_KEYS) is not None


def _classify_tool_span(span: Span) -> SpanKind | None:
    """Return `TOOL`, or `HANDOFF` or None for the spans that frameworks label as tools but are not calls."""
    tool_name = get_first_recorded(span.attributes, TOOL_NAME_KEYS)
    if tool_name is None and span.name.startswith("handoff"):
        return SpanKind.HANDOFF
    # ADK adds a summary span for parallel calls, each of which also has its own span.
    return None if tool_name == "(merged tools)" else SpanKind.TOOL


class SessionIdCandidate(NamedTuple):
    """One span's session id. A trace uses its minimum candidate, since a sub-agent may set another id."""

    key_index: int
    """The index of the attribute in `_SESSION_ID_KEYS`."""
    start: int
    session_id: str


def find_session_id_candidate(span: Span) -> SessionIdCandidate | None:
    """Return the session id in the highest-precedence attribute of `span`, or None if it has none."""
    for key_index, key in enumerate(_SESSION_ID_KEYS):
        session_id = span.attributes.get(key)
        if session_id:
            return SessionIdCandidate(key_index, span.start, str(session_id))
    return None


def is_paused(span: Span) -> bool:
    """Return whether a tool span ended because its call awaits approval."""
    if "pydantic_ai.tool.deferral.name" in span.attributes or _is_interrupted_strands_call(span):
        return True
    exception_types = [
        fields.get("exception.type") or fields.get("error.type") for fields in span.attribute_sets
    ]
    if any(_PAUSE_EXCEPTION_PATTERN.search(str(name)) for name in exception_types if name):
        return True
    return bool(span.error and _PAUSE_EXCEPTION_PATTERN.match(span.error))


def _is_interrupted_strands_call(span: Span) -> bool:
    """Return whether Strands ended a tool span without a status, which it sets for every result."""
    attributes = span.attributes
    has_status = span.error is not None or "gen_ai.tool.status" in attributes or "tool.status" in attributes
    provider_name = get_first_recorded(attributes, ("gen_ai.provider.name", "gen_ai.system"))
    return provider_name == "strands-agents" and "gen_ai.event.end_time" in attributes and not has_status


def get_error_message(span: Span) -> str | None:
    """Return a non-empty description of the error of `span`, or None if it did not fail."""
    error_type = span.attributes.get("error.type")
    if span.error is None and not error_type:
        return None
    exception_messages = (
        fields.get("exception.message") for name, fields in span.events if name == "exception"
    )
    return str(next(exception_messages, None) or span.error or error_type or "failed")
