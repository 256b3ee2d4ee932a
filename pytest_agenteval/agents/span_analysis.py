"""Extracts tool calls and token usage from the OpenTelemetry spans of an in-process agent."""

import importlib.util
import re
import time
from typing import Any

from ..formats.spans.conventions import SpanKind, classify_span
from ..formats.spans.retrievers import extract_searches
from ..formats.spans.sessions import extract_tool_calls, find_first_system_prompt, merge_tool_specs
from ..formats.spans.span import UNOBSERVED_REASON_KEY, Event, Span
from ..formats.spans.tree import SpanNode, build_span_tree
from ..formats.spans.turns import collect_turn_usage
from ..model.documents import Search
from ..model.errors import InputError
from ..model.session import Session, ToolSpec, Turn
from .attribution import TurnRecorder

# Lazy, because it requires the optional OpenTelemetry SDK.
lazy from .span_capture import capture_global_provider_spans, sampler_descriptions

# Matches the description of the sampler `{0}`, alone or as the root sampler of `ParentBased`.
_SAMPLER_PATTERN_TEMPLATE = r"{0}|ParentBased.root:{0}.*localParentSampled:AlwaysOnSampler"
_ALWAYS_ON_SAMPLER_PATTERN = re.compile(_SAMPLER_PATTERN_TEMPLATE.format("AlwaysOnSampler"))
_WHOLE_TRACE_SAMPLER_PATTERN = re.compile(_SAMPLER_PATTERN_TEMPLATE.format("TraceIdRatioBased"))
_HAS_SDK = importlib.util.find_spec("opentelemetry.sdk") is not None


def enable_span_capture() -> None:
    """Capture the global provider's spans. Call it before each turn: an agent may set the provider late."""
    if _HAS_SDK:
        capture_global_provider_spans()


def find_searches(recorder: TurnRecorder) -> list[Search]:
    """Return the searches that the turn's retriever spans record."""
    unambiguous_spans = [entry.span for entry in recorder.unattributed_spans if entry.is_unambiguous]
    return extract_searches([_convert_span(sdk_span) for sdk_span in (*recorder.spans, *unambiguous_spans)])


class SpanAnalyzer:
    """Accumulates the data in one conversation's spans, and whether they include every tool call."""

    def __init__(self) -> None:
        self._has_tool_instrumentation = False
        self._has_turn_without_agent_span = False
        self._is_sampled = False
        self._incomplete_reason: str | None = None
        self._system_prompt: str | None = None
        self._tool_specs: dict[str, ToolSpec] = {}

    def complete_turn(self, turn: Turn, recorder: TurnRecorder) -> Turn:
        """Return `turn` with the tool calls, token usage and trace id of the spans in `recorder`."""
        spans = _collect_spans(recorder)
        self._check_samplers()
        try:
            nodes = build_span_tree(spans)
            calls = extract_tool_calls(spans)
            self._record_nodes(nodes)
        except InputError as error:
            self._incomplete_reason = str(error)
            return turn
        if not nodes:
            return turn
        return turn.replace(
            tool_calls=calls, usage=turn.usage or collect_turn_usage(nodes), trace_id=nodes[0].span.trace_id
        )

    def finalize_session(self, session: Session) -> Session:
        """Return `session` with the system prompt, tool specs and `tools_observed` that the spans imply."""
        reason = self._incomplete_reason
        if not reason and self._is_sampled and self._has_turn_without_agent_span:
            reason = "its spans are sampled, so some may be missing. Sample every span in tests"
        if not _HAS_SDK:
            reason = "capturing its spans requires the `otel` extra: pip install 'pytest-agenteval[otel]'"
        tools_observed = session.tools_observed or (self._has_tool_instrumentation and not reason)
        return session.replace(
            tools_observed=tools_observed,
            system_prompt=self._system_prompt,
            tools=list(self._tool_specs.values()),
            metadata={UNOBSERVED_REASON_KEY: reason} if reason and not tools_observed else {},
        )

    def _check_samplers(self) -> None:
        """Record whether a captured provider's sampler can drop whole traces or individual spans."""
        if not _HAS_SDK:
            return
        for description in list(sampler_descriptions):
            if _ALWAYS_ON_SAMPLER_PATTERN.match(description):
                continue
            self._is_sampled = True
            if not _WHOLE_TRACE_SAMPLER_PATTERN.match(description):
                self._incomplete_reason = (
                    f"the sampler {description} may drop its tool spans. Sample every span in tests"
                )

    def _record_nodes(self, nodes: list[SpanNode]) -> None:
        """Record the instrumentation, system prompt and tool specs that one turn's span tree contains."""
        kinds = {node.kind for node in nodes}
        model_nodes = [node for node in nodes if node.kind is SpanKind.MODEL]
        # A model span includes the requested tool calls only if content capture is enabled.
        has_model_outputs = bool(model_nodes) and all(
            any(message.has_content for message in node.outputs) for node in model_nodes
        )
        self._has_tool_instrumentation |= bool(kinds & {SpanKind.AGENT, SpanKind.TOOL}) or has_model_outputs
        self._has_turn_without_agent_span |= SpanKind.AGENT not in kinds
        self._system_prompt = self._system_prompt or find_first_system_prompt(nodes)
        merge_tool_specs(nodes, self._tool_specs)


def _collect_spans(recorder: TurnRecorder) -> list[Span]:
    """Return the turn's spans. Set `recorder.ambiguous_tool_name` if a tool span may be another turn's."""
    spans = [_convert_span(sdk_span) for sdk_span in recorder.spans]
    for sdk_span, is_unambiguous in recorder.unattributed_spans:
        span = _convert_span(sdk_span)
        if classify_span(span) is not SpanKind.TOOL:
            continue  # it may come from a judge, whose client is also instrumented
        if is_unambiguous:
            spans.append(span)
        else:
            recorder.ambiguous_tool_name = span.name
    return spans


def _convert_span(sdk_span: Any) -> Span:
    """Convert an OpenTelemetry SDK span to a `Span`. An unfinished span ends at the current time."""
    return Span(
        trace_id=f"{sdk_span.context.trace_id:032x}",
        span_id=f"{sdk_span.context.span_id:016x}",
        parent_id=f"{sdk_span.parent.span_id:016x}" if sdk_span.parent else None,
        name=sdk_span.name,
        start=sdk_span.start_time,
        end=sdk_span.end_time or time.time_ns(),
        attributes=_convert_attributes(sdk_span.attributes),
        events=[Event(event.name, _convert_attributes(event.attributes)) for event in sdk_span.events],
        error=None if sdk_span.status.is_ok else sdk_span.status.description or "",
        scope=sdk_span.instrumentation_scope.name if sdk_span.instrumentation_scope else "",
        has_dropped_attributes=sdk_span.dropped_attributes > 0,
    )


def _convert_attributes(attributes: Any) -> dict[str, Any]:
    """Return the SDK's `attributes` as a dict, with tuples converted to lists."""
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in (attributes or {}).items()
    }
