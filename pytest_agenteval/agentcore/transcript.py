"""Conversion of a session and its case to AgentCore's input: Strands-format spans, and references."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from ..model.base import compute_digest, to_jsonable, to_text
from ..model.case import REFERENCE_FIELDS, Case
from ..model.errors import CannotScore
from ..model.session import Session, ToolCall, Turn
from ..model.trajectory import flatten_steps, iter_nested_steps

type Document = dict[str, Any]

SESSION_ATTRIBUTE = "agenteval.session"
CASE_ATTRIBUTE = "agenteval.case"
ASSERTION_PREFIX = "AssertionError: "
"""Starts the explanation of a Lambda evaluator's failed `assert`."""
_MAX_SPANS = 20_000
_MAX_ASSERTIONS = 100
_AWS_REFERENCE_FIELDS = ("expected_response", "expected_trajectory", "assertions")
_EMBEDDED_CASE_FIELDS = ("scenario_id", "metadata", "tags")
_INSTRUMENTATION_SCOPE = "strands.telemetry.tracer"
_NS_PER_SECOND = 10**9
_START_TIME_NS = 1_790_000_000 * _NS_PER_SECOND


class Transcript:
    """The spans of a session.

    Ids are derived from the content and timestamps are synthetic, so that equal conversations have equal
    spans and therefore equal verdict store keys.
    """

    def __init__(
        self, session: Session, *, is_code_based: bool = False, include_greeting: bool = False
    ) -> None:
        """Build `spans`. Raise `CannotScore` if there would be more than AWS accepts.

        `is_code_based` gives each turn's span the measured duration, and embeds the session in the first
        span. `include_greeting` prepends the greeting to the first response, so that it is scored.
        """
        span_count = len(session.turns) + len(session.tool_calls)
        if span_count > _MAX_SPANS:
            raise CannotScore(
                f"the session has {span_count} turns and tool calls, but AWS accepts at most {_MAX_SPANS}. "
                "Sessions are never truncated."
            )
        if include_greeting and session.greeting:
            session = _move_greeting_to_response(session)
        self._session = session
        self._preserve_latency = is_code_based
        self._tools_by_name = {tool.name: tool for tool in session.tools}
        content = [
            [turn.input, turn.said, [_serialize_tool_call(call) for call in turn.tool_calls]]
            for turn in session.turns
        ]
        self.session_id = f"agenteval-{compute_digest(content, 32)}"
        self.spans = list(self._iter_spans())
        if is_code_based:
            self._embed_value(SESSION_ATTRIBUTE, self._replace_ids(session))

    def embed_case(self, case: Case) -> None:
        """Add the fields of `case` that a code evaluator may read, and that AWS's references lack."""
        self._embed_value(CASE_ATTRIBUTE, {name: getattr(case, name) for name in _EMBEDDED_CASE_FIELDS})

    def _embed_value(self, attribute: str, value: object) -> None:
        """Store `value` as JSON in the first span. Strands spans omit usage, documents and preambles."""
        if self.spans:
            self.spans[0]["attributes"][attribute] = to_text(to_jsonable(value))

    def _replace_ids(self, session: Session) -> Session:
        """Return `session` without its state, and with the trace and span ids that identify AWS's targets."""
        turns = []
        for turn_index, turn in enumerate(session.turns):
            tool_calls = [
                call.replace(id=self.compute_span_id(turn_index, call_index))
                for call_index, call in enumerate(turn.tool_calls)
            ]
            turns.append(turn.replace(trace_id=self.compute_trace_id(turn_index), tool_calls=tool_calls))
        return session.replace(turns=turns, state=None)

    def compute_trace_id(self, turn_index: int) -> str:
        return compute_digest([self.session_id, turn_index], 32)

    def compute_span_id(self, turn_index: int, call_index: int | None) -> str:
        """Return the id of a tool call's span or, if `call_index` is None, of the turn's agent span."""
        return compute_digest([self.session_id, turn_index, call_index], 16)

    def build_references(self, case: Case, reference_fields: Collection[str]) -> list[Document]:
        """Return the `reference_fields` of `case` as an Evaluate request's `evaluationReferenceInputs`."""
        references = []
        if session_references := build_session_references(case, reference_fields):
            references.append(
                {"context": {"spanContext": {"sessionId": self.session_id}}, **session_references}
            )
        expected_responses = build_expected_responses(case, self._session, reference_fields)
        for turn_index, expected_response in expected_responses.items():
            span_context = {"sessionId": self.session_id, "traceId": self.compute_trace_id(turn_index)}
            references.append(
                {"context": {"spanContext": span_context}, "expectedResponse": expected_response}
            )
        return references

    def _iter_spans(self) -> Iterator[Document]:
        """Yield the agent span and then the tool spans of each answered turn."""
        start_ns = _START_TIME_NS
        for turn_index, turn in enumerate(self._session.turns):
            if turn.is_unanswered:
                continue
            # A turn has one interval per tool call, and one before, between and after the calls.
            interval_count = 2 * len(turn.tool_calls) + 1
            interval_ns = _NS_PER_SECOND
            if self._preserve_latency:
                latency_ns = round((turn.latency or 0) * _NS_PER_SECOND)
                interval_ns = max(1, latency_ns // interval_count)
            end_ns = start_ns + interval_count * interval_ns
            yield self._build_agent_span(turn_index, turn, start_ns, end_ns)
            for call_index, call in enumerate(turn.tool_calls):
                call_start_ns = start_ns + (2 * call_index + 1) * interval_ns
                yield self._build_tool_span(
                    turn_index, call_index, call, call_start_ns, call_start_ns + interval_ns
                )
            start_ns = end_ns + _NS_PER_SECOND

    def _build_agent_span(self, turn_index: int, turn: Turn, start_ns: int, end_ns: int) -> Document:
        attributes = {"gen_ai.agent.name": "agent"}
        if self._tools_by_name:
            attributes["gen_ai.agent.tools"] = json.dumps(list(self._tools_by_name), ensure_ascii=False)
        events = []
        if system_message := _build_system_message(self._session):
            events.append(
                _build_event("gen_ai.system.message", start_ns, content=_format_content(system_message))
            )
        events.append(_build_event("gen_ai.user.message", start_ns, content=_format_content(turn.input)))
        events.append(_build_event("gen_ai.choice", end_ns, message=turn.said, finish_reason="end_turn"))
        return self._build_span(
            "invoke_agent", "agent", turn_index, None, start_ns, end_ns, attributes, events
        )

    def _build_tool_span(
        self, turn_index: int, call_index: int, call: ToolCall, start_ns: int, end_ns: int
    ) -> Document:
        call_id = f"call_{turn_index + 1}_{call_index + 1}"
        name, arguments, result = _serialize_tool_call(call)
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.status": "success" if call.error is None else "error",
        }
        tool = self._tools_by_name.get(name)
        if tool and tool.description:
            attributes["gen_ai.tool.description"] = tool.description
        if tool and tool.parameters:
            attributes["gen_ai.tool.json_schema"] = to_text(to_jsonable(tool.parameters))
        events = [
            _build_event("gen_ai.tool.message", start_ns, content=arguments, role="tool", id=call_id),
            _build_event("gen_ai.choice", end_ns, message=_format_content(result), id=call_id),
        ]
        span = self._build_span(
            "execute_tool", name, turn_index, call_index, start_ns, end_ns, attributes, events
        )
        span["parentSpanId"] = self.compute_span_id(turn_index, None)
        span["status"] = {"code": "OK" if call.error is None else "ERROR"}
        return span

    def _build_span(
        self,
        operation: str,
        subject_name: str,
        turn_index: int,
        call_index: int | None,
        start_ns: int,
        end_ns: int,
        attributes: dict[str, str],
        events: list[Document],
    ) -> Document:
        return {
            "traceId": self.compute_trace_id(turn_index),
            "spanId": self.compute_span_id(turn_index, call_index),
            "name": f"{operation} {subject_name}",
            "kind": "INTERNAL",
            "scope": {"name": _INSTRUMENTATION_SCOPE},
            "startTimeUnixNano": start_ns,
            "endTimeUnixNano": end_ns,
            "durationNano": end_ns - start_ns,
            "status": {"code": "OK"},
            "attributes": {
                "session.id": self.session_id,
                "gen_ai.operation.name": operation,
                "gen_ai.system": "strands-agents",
                **attributes,
            },
            "events": events,
        }


def _move_greeting_to_response(session: Session) -> Session:
    """Return `session` with its greeting prepended to the first turn's response."""
    first_turn = session.turns[0]
    response = "\n\n".join(filter(None, [session.greeting, first_turn.said]))
    # `said` already includes the preambles.
    tool_calls = [call.replace(preamble="") for call in first_turn.tool_calls]
    first_turn = first_turn.replace(response=response, tool_calls=tool_calls)
    return session.replace(greeting=None, turns=[first_turn, *session.turns[1:]])


def _build_system_message(session: Session) -> str:
    """Return the system prompt followed by the greeting, which cannot precede a trace's user message."""
    greeting = session.greeting and f"The assistant opened the conversation with: {session.greeting}"
    return "\n\n".join(filter(None, [session.system_prompt, greeting]))


def _serialize_tool_call(call: ToolCall) -> tuple[str, str, str]:
    """Return the name, the arguments, and the result or error of `call` as text."""
    output = call.result if call.error is None else call.error
    output_text = "" if output is None else to_text(to_jsonable(output))
    return call.name, to_text(to_jsonable(call.arguments)), output_text


def _format_content(text: str) -> str:
    """Return `text` as a JSON list of one Strands content block."""
    return json.dumps([{"text": text}], ensure_ascii=False)


def _build_event(name: str, time_ns: int, **attributes: str) -> Document:
    return {"name": name, "timeUnixNano": time_ns, "attributes": attributes}


def build_session_references(case: Case, reference_fields: Collection[str]) -> Document:
    """Return the assertions and expected trajectory of `case` in AWS's format, if in `reference_fields`."""
    references: Document = {}
    if "assertions" in reference_fields and case.assertions:
        references["assertions"] = [{"text": text} for text in case.assertions]
    if "expected_trajectory" in reference_fields and case.expected_trajectory is not None:
        tool_names = [step.name for step in flatten_steps(case.expected_trajectory)]
        references["expectedTrajectory"] = {"toolNames": tool_names}
    return references


def build_expected_responses(
    case: Case, session: Session, reference_fields: Collection[str]
) -> dict[int, Document]:
    """Return the expected responses of `case` in AWS's format by turn index, if in `reference_fields`."""
    if "expected_response" not in reference_fields:
        return {}
    return {turn_index: {"text": text} for turn_index, text in case.get_expected_responses(session).items()}


def find_unsupported_expectations(case: Case, reference_fields: Collection[str]) -> list[str]:
    """Return a description of each expectation in `reference_fields` of `case` that AWS cannot express."""
    unsupported = []
    if "expected_trajectory" in reference_fields:
        unsupported += _find_unsupported_steps(case)
    for name in REFERENCE_FIELDS:
        if name not in _AWS_REFERENCE_FIELDS and name in reference_fields and name in case.references:
            unsupported.append(f"`{name}`")
    expected_responses = [case.expected_response, *(turn.expected_response for turn in case.turns)]
    if "expected_response" in reference_fields and "" in expected_responses:
        unsupported.append("an empty `expected_response`")
    if "assertions" in reference_fields and len(case.assertions) > _MAX_ASSERTIONS:
        unsupported.append(f"more than {_MAX_ASSERTIONS} assertions")
    return unsupported


def _find_unsupported_steps(case: Case) -> list[str]:
    unsupported = []
    steps = case.expected_trajectory or []
    if any(step.arguments is not None or step.arguments_include is not None for step in flatten_steps(steps)):
        unsupported.append("expected arguments")
    if any(step.state != "succeeded" for step in flatten_steps(steps)):
        unsupported.append("`fails` or `executed` on a step")
    if any(step.any_of or step.optional or step.result_includes for step in iter_nested_steps(steps)):
        unsupported.append("`any_of`, `optional` or `result_includes` on a step")
    if any(step.any_order for step in steps):
        unsupported.append("`any_order` groups")
    if any(turn.expected_trajectory is not None for turn in case.turns):
        unsupported.append("a turn's own `expected_trajectory`")
    return unsupported
