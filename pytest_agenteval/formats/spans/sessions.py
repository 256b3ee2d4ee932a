"""Construction of sessions from spans.

Usually a turn is one trace, and a session consists of the traces that share a session id.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...model.errors import InputError
from ...model.session import Session, ToolCall, ToolSpec
from . import history
from .calls import build_tool_calls, find_dropped_output_reason
from .conventions import SessionIdCandidate, SpanKind, find_session_id_candidate
from .retrievers import attach_searches
from .span import PARSE_ERRORS, UNOBSERVED_REASON_KEY, IncompleteTrace, NoAgentSpans, Span
from .span_messages import extract_system_prompt
from .tools import iter_tool_specs
from .tree import SpanNode, build_span_tree, get_main_model_nodes
from .turns import build_turn, get_turn_error


@dataclass
class _TurnSpans:
    """The span nodes of one turn."""

    trace_id: str
    session_id: str | None
    nodes: list[SpanNode]


class _SessionPrefix(NamedTuple):
    """The first `turn_count` turns of a session."""

    session_id: str
    turn_count: int


def build_sessions(spans: Iterable[Span]) -> list[Session]:
    """Return the sessions in `spans`, by start time. Raise `IncompleteTrace` if a turn is incomplete."""
    traces: dict[str, list[Span]] = {}
    for span in spans:
        traces.setdefault(span.trace_id, []).append(span)
    record_only_traces = {
        trace_id: trace_spans
        for trace_id, trace_spans in traces.items()
        if all(span.record_only for span in trace_spans)
    }
    if len(record_only_traces) == len(traces):
        raise IncompleteTrace(
            "holds no spans. For AgentCore's split telemetry, add the records of the log group `aws/spans`."
        )
    turns: list[_TurnSpans] = []
    for trace_id, trace_spans in traces.items():
        if trace_id not in record_only_traces:
            turns += _split_trace(trace_id, trace_spans)
    if not turns:
        raise NoAgentSpans(
            "contains spans, but none of an agent, a model or a tool. Check that the agent is instrumented."
        )
    turns.sort(key=lambda turn: turn.nodes[0].span.start)
    turns_by_session = _group_turns_by_session(_merge_multi_trace_turns(turns))
    record_only_trace_ids: dict[str, list[str]] = {}
    for trace_id, records in record_only_traces.items():
        candidate = _select_session_id_candidate(records)
        if not candidate or candidate.session_id not in turns_by_session:
            raise _build_missing_span_error(records[0])
        record_only_trace_ids.setdefault(candidate.session_id, []).append(trace_id)
    return [
        _build_session(session_id, session_turns, record_only_trace_ids.get(session_id))
        for session_id, session_turns in turns_by_session.items()
    ]


def extract_tool_calls(spans: Iterable[Span]) -> list[ToolCall]:
    """Return the tool calls in the spans of one turn, which need not contain its user input or response."""
    with _translate_parse_errors("a captured span"):
        nodes = build_span_tree(spans)
        if reason := find_dropped_output_reason(nodes):
            raise IncompleteTrace(reason)
        return build_tool_calls(nodes)


@contextmanager
def _translate_parse_errors(location: str) -> Iterator[None]:
    """Convert `PARSE_ERRORS` raised in the `with` block to an `InputError` that names `location`."""
    try:
        yield
    except InputError:
        raise
    except PARSE_ERRORS as error:
        raise InputError(f"{location} is damaged ({error!r}). Export it again.") from None


def _select_session_id_candidate(spans: Iterable[Span]) -> SessionIdCandidate | None:
    """Return the highest-precedence session id among `spans`, or None if they have none."""
    candidates = filter(None, map(find_session_id_candidate, spans))
    return min(candidates, default=None)


def _build_missing_span_error(record: Span) -> IncompleteTrace:
    return IncompleteTrace(
        f"trace {record.trace_id} is incomplete: span {record.span_id} is missing, but a log record refers "
        "to it. Export the trace again once the turn has ended."
    )


def _split_trace(trace_id: str, spans: list[Span]) -> list[_TurnSpans]:
    """Split the spans of one trace into turns. Raise `IncompleteTrace` if a log record has no span."""
    for span in spans:
        if span.record_only:
            raise _build_missing_span_error(span)
    with _translate_parse_errors(f"trace {trace_id}"):
        trace_nodes = build_span_tree(spans)
        attach_searches(trace_nodes, spans)
        turns = history.split_turns(trace_nodes)
        trace_candidate = _select_session_id_candidate(spans)
        return [
            _TurnSpans(
                trace_id, _resolve_session_id(nodes, trace_candidate, shares_trace=len(turns) > 1), nodes
            )
            for nodes in turns
        ]


def _resolve_session_id(
    nodes: Sequence[SpanNode], trace_candidate: SessionIdCandidate | None, *, shares_trace: bool
) -> str | None:
    """Return the session id of a turn: that of its trace, unless it `shares_trace` and sets its own."""
    if trace_candidate is None:
        return None
    if shares_trace:
        turn_candidate = find_session_id_candidate(nodes[0].span)
        if turn_candidate and turn_candidate.key_index == trace_candidate.key_index:
            return turn_candidate.session_id
    return trace_candidate.session_id


def _merge_multi_trace_turns(partial_turns: Iterable[_TurnSpans]) -> list[_TurnSpans]:
    """Merge each trace that sends tool results to the model into the turn that requested those tools."""
    turns: list[_TurnSpans] = []
    pending_turns: dict[tuple[str | None, Hashable], list[_TurnSpans]] = {}
    for partial_turn in partial_turns:
        with _translate_parse_errors(f"trace {partial_turn.trace_id}"):
            completed_call_key = history.get_completed_call_key(partial_turn.nodes)
            requesting_turns = pending_turns.get((partial_turn.session_id, completed_call_key))
            if requesting_turns:
                turn = requesting_turns.pop()
                turn.nodes += partial_turn.nodes
            else:
                turn = partial_turn
                turns.append(turn)
            pending_call_key = history.get_pending_call_key(turn.nodes)
            if pending_call_key:
                pending_turns.setdefault((turn.session_id, pending_call_key), []).append(turn)
    return turns


def _group_turns_by_session(turns: Iterable[_TurnSpans]) -> dict[str, list[_TurnSpans]]:
    """Group `turns` by session id.

    A turn without one continues the session that matches its message history, or else starts a session
    whose id is its trace id.
    """
    sessions: dict[str, list[_TurnSpans]] = {}
    prefixes_by_history: dict[Hashable, list[_SessionPrefix]] = {}
    for turn in turns:
        if turn.session_id:
            sessions.setdefault(turn.session_id, []).append(turn)
            continue
        with _translate_parse_errors(f"trace {turn.trace_id}"):
            prefixes = prefixes_by_history.get(history.get_history_key_before_turn(turn.nodes), [])
            # Discard the sessions that another turn has already continued.
            while prefixes and len(sessions[prefixes[-1].session_id]) != prefixes[-1].turn_count:
                prefixes.pop()
            session_id = prefixes[-1].session_id if prefixes else turn.trace_id
            sessions.setdefault(session_id, []).append(turn)
            prefix = _SessionPrefix(session_id, len(sessions[session_id]))
            for history_key in history.get_history_keys_after_turn(turn.nodes):
                prefixes_by_history.setdefault(history_key, []).append(prefix)
    return sessions


def _build_session(
    session_id: str, session_turns: Sequence[_TurnSpans], record_only_trace_ids: list[str] | None
) -> Session:
    """Build one session, and clear the nodes of `session_turns` to release their memory."""
    # A span around a function does not show which tools the function called.
    tools_observed = any(node.kind is not SpanKind.STEP for turn in session_turns for node in turn.nodes)
    turns = []
    system_prompt = None
    tool_specs: dict[str, ToolSpec] = {}
    metadata: dict[str, Any] = {}
    if record_only_trace_ids:
        metadata["traces_without_spans"] = record_only_trace_ids
    for turn_spans in session_turns:
        nodes = turn_spans.nodes
        with _translate_parse_errors(f"trace {turn_spans.trace_id}"):
            turns.append(build_turn(nodes))
            if reason := find_dropped_output_reason(nodes):
                tools_observed = False
                metadata[UNOBSERVED_REASON_KEY] = reason
            error_message = get_turn_error(nodes)
            if error_message:
                metadata.setdefault("errors", {})[turn_spans.trace_id] = error_message
            system_prompt = system_prompt or find_first_system_prompt(nodes)
            merge_tool_specs(nodes, tool_specs)
        # The nodes cache parsed messages, which use more memory than the turn.
        nodes.clear()
    return Session(
        id=session_id,
        turns=turns,
        system_prompt=system_prompt,
        tools=list(tool_specs.values()),
        tools_observed=tools_observed,
        metadata=metadata,
    )


def find_first_system_prompt(nodes: Sequence[SpanNode]) -> str | None:
    """Return the system prompt of the first model call, or else of an agent span, ignoring sub-agents."""
    agent_nodes = [node for node in nodes if node.kind is SpanKind.AGENT and not node.enclosing_tool]
    for node in (*get_main_model_nodes(nodes)[:1], *agent_nodes):
        for span in node.spans:
            system_prompt = extract_system_prompt(span, node.inputs)
            if system_prompt:
                return system_prompt
    return None


def merge_tool_specs(nodes: Sequence[SpanNode], specs_by_name: dict[str, ToolSpec]) -> None:
    """Add the tool definitions in `nodes` to `specs_by_name`, and fill the empty fields of existing entries.

    One span may list only tool names, while another describes the tool that it executed.
    """
    specs = (spec for node in nodes for span in node.spans for spec in iter_tool_specs(span, node.kind))
    for spec in specs:
        existing_spec = specs_by_name.setdefault(spec.name, spec)
        adds_description = spec.description and not existing_spec.description
        adds_parameters = spec.parameters and not existing_spec.parameters
        if adds_description or adds_parameters:
            specs_by_name[spec.name] = existing_spec.replace(
                description=existing_spec.description or spec.description,
                parameters=existing_spec.parameters or spec.parameters,
            )
