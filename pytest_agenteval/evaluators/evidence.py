"""Render the evidence that a judge receives for each of AgentCore's placeholders.

All text from the conversation is escaped, so it cannot open or close a tag. The output is part of the verdict
store's keys: changing it invalidates cached judge responses.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
lazy import html

from ..model.base import to_jsonable
from ..model.errors import CannotScore
from ..model.result import Level
from ..model.session import Session, ToolCall, Turn
from ..model.trajectory import Step
from .base import Target
from .judge_text import format_for_judge
from .retrieval.scope import list_documents_outside_results
from .skills import SkillLoad, find_skill_catalog, parse_skill_load


def _escape_value(value: object) -> str:
    """Return `value` as text with `&`, `<` and `>` escaped."""
    return html.escape(format_for_judge(value), quote=False)


def _render_element(tag: str, value: object) -> str:
    return f"<{tag}>{_escape_value(value)}</{tag}>"


def _render_tool_call(call: ToolCall, *, with_result: bool = True) -> Iterator[str]:
    """Yield the elements for the preamble of `call`, the call itself, and its error or result."""
    if call.preamble:
        yield _render_element("assistant", call.preamble)
    name_element = _render_element("name", call.name)
    arguments_element = _render_element("arguments", call.arguments)
    yield f"<tool_call>{name_element}{arguments_element}</tool_call>"
    if with_result and not call.executed:
        yield "<note>This call never ran: it was denied, or still awaits approval.</note>"
    if with_result and call.error is not None:
        yield _render_element("tool_error", call.error)
    elif with_result and call.result is not None:
        yield _render_element("tool_result", call.result)


def _render_turn(turn: Turn) -> Iterator[str]:
    """Yield the elements for the input, tool calls, documents and response of `turn`."""
    yield _render_element("user", turn.input)
    for call in turn.tool_calls:
        yield from _render_tool_call(call)
    for document in list_documents_outside_results(turn):
        id_element = _render_element("id", document.id) if document.id else ""
        yield f"<retrieved_document>{id_element}{_render_element('text', document.text)}</retrieved_document>"
    if turn.response is not None:
        yield _render_element("assistant", turn.response)


def _render_conversation(session: Session, turn_count: int | None = None) -> Iterator[str]:
    """Yield the system prompt, the greeting and the first `turn_count` turns (all if None)."""
    if not session.tools_observed:
        yield "<note>Tool calls were not recorded. The agent may have made some.</note>"
    if session.system_prompt:
        yield _render_element("system_prompt", session.system_prompt)
    if session.greeting:
        yield _render_element("assistant", session.greeting)
    for turn in session.turns[:turn_count]:
        yield from _render_turn(turn)


def _render_context(target: Target) -> Iterator[str]:
    """Yield the conversation that precedes the response or tool call of `target`, or the whole session."""
    yield from _render_conversation(target.session, target.turn_index)
    if target.turn_index is None:
        return
    calls = target.turn.tool_calls[: target.call_index]
    if target.call_index is None:
        # The preambles are part of the scored output, which `assistant_turn` renders.
        calls = [call.replace(preamble="") for call in calls]
    # A search may have followed the scored call.
    documents = target.turn.documents if target.call_index is None else []
    yield from _render_turn(target.turn.replace(tool_calls=calls, documents=documents, response=None))


def _render_assistant_turn(target: Target, *, with_greeting: bool = False) -> Iterator[str]:
    """Yield the agent's output in the turn of `target`: tool call preambles and the response."""
    if with_greeting and target.turn_index == 0 and target.session.greeting:
        yield _render_element("greeting", target.session.greeting)
    for call in target.turn.tool_calls:
        if call.preamble:
            yield _render_element("said_before_a_tool_call", call.preamble)
    if target.turn.response is None:
        yield "<note>The recording ends before the agent's reply.</note>"
    else:
        yield _escape_value(target.turn.response.strip()) or "<note>The agent's reply was empty.</note>"


def _get_skill_load(target: Target) -> SkillLoad:
    """Return the skill load of `target`, which must be a tool call that loaded a skill."""
    assert target.turn_index is not None
    assert target.call_index is not None
    skill_load = parse_skill_load(target.session, target.turn_index, target.call_index)
    assert skill_load is not None
    return skill_load


def _render_skill_content(target: Target) -> Iterable[str]:
    """Return the loaded skill's instructions. Raise `CannotScore` if they were not recorded."""
    skill_load = _get_skill_load(target)
    if not skill_load.content:
        raise CannotScore(f"the instructions of the skill {skill_load.name!r} were not recorded.")
    return [_escape_value(skill_load.content)]


def _render_available_skills(target: Target) -> Iterable[str]:
    catalog = find_skill_catalog(target.session, before=_get_skill_load(target))
    return [_escape_value(catalog) if catalog else "The agent's list of skills was not recorded."]


def _render_available_tools(target: Target) -> Iterable[str]:
    specs = [tool.model_dump(exclude_defaults=True) for tool in target.session.tools]
    return [_render_element("tool", spec) for spec in specs] or [
        "The agent's list of tools was not recorded."
    ]


def _render_steps(steps: Iterable[Step]) -> str:
    return _escape_value([to_jsonable(step.model_dump(exclude_none=True)) for step in steps])


def _render_expected_trajectory(target: Target) -> Iterator[str]:
    """Yield the `expected_trajectory` of the case and of each of its turns, as JSON."""
    if target.case.expected_trajectory is not None:
        yield _render_steps(target.case.expected_trajectory)
    for turn_number, turn in enumerate(target.case.turns, start=1):
        if turn.expected_trajectory is not None:
            yield f"In turn {turn_number}: {_render_steps(turn.expected_trajectory)}"


def _render_actual_trajectory(target: Target) -> Iterable[str]:
    calls = [{"name": call.name, "arguments": call.arguments} for call in target.session.tool_calls]
    return [_escape_value(calls)]


def _render_assertions(target: Target) -> Iterator[str]:
    for number, assertion in enumerate(target.case.assertions, start=1):
        yield f"{number}. {_escape_value(assertion)}"


# In prompt order. Sections that more requests share come first, to benefit from providers' prefix caches.
SECTION_RENDERERS: Mapping[str, Callable[[Target], Iterable[str]]] = frozendict(
    available_tools=_render_available_tools,
    available_skills=_render_available_skills,
    context=_render_context,
    user_message=lambda target: [_escape_value(target.turn.input)],
    invoked_skill=lambda target: [_escape_value(_get_skill_load(target).name)],
    skill_content=_render_skill_content,
    assistant_turn=_render_assistant_turn,
    tool_turn=lambda target: _render_tool_call(target.tool_call, with_result=False),
    expected_response=lambda target: [_escape_value(target.expected_response)],
    expected_tool_trajectory=_render_expected_trajectory,
    actual_tool_trajectory=_render_actual_trajectory,
    assertions=_render_assertions,
)
SKILL_PLACEHOLDERS = ("invoked_skill", "skill_content", "available_skills")
PLACEHOLDERS_BY_LEVEL: Mapping[str, tuple[str, ...]] = frozendict(
    SESSION=(
        "context",
        "available_tools",
        "assertions",
        "expected_tool_trajectory",
        "actual_tool_trajectory",
    ),
    TRACE=("context", "assistant_turn", "expected_response"),
    TOOL_CALL=("context", "available_tools", "tool_turn", "user_message", *SKILL_PLACEHOLDERS),
)
REFERENCE_BY_PLACEHOLDER = frozendict(
    assertions="assertions",
    expected_response="expected_response",
    expected_tool_trajectory="expected_trajectory",
)
# The sections that contain the scored target. If a rubric uses none of them, the first is added.
_TARGET_SECTIONS_BY_LEVEL: Mapping[str, tuple[str, ...]] = frozendict(
    SESSION=("context", "actual_tool_trajectory"),
    TRACE=("assistant_turn",),
    TOOL_CALL=("tool_turn", "invoked_skill"),
)


def select_sections(level: Level, placeholders: Iterable[str]) -> list[str]:
    """Return the names of the sections to send for a rubric with `placeholders`, in prompt order."""
    selected = set(placeholders)
    target_sections = _TARGET_SECTIONS_BY_LEVEL[level]
    if selected.isdisjoint(target_sections):
        selected.add(target_sections[0])
    if "skill_content" in selected:
        selected.add("context")
    return [name for name in SECTION_RENDERERS if name in selected]


def render_evidence(target: Target, sections: Sequence[str], *, with_greeting: bool = False) -> str:
    """Return the judge's user message for `target`: each of `sections` in an XML element of that name."""
    renderers = dict(SECTION_RENDERERS)
    renderers["assistant_turn"] = functools.partial(_render_assistant_turn, with_greeting=with_greeting)
    if "skill_content" in sections:
        # Whether a skill was followed depends on the events after it was loaded.
        renderers["context"] = lambda target: _render_conversation(target.session)
    elements = ["\n".join([f"<{name}>", *renderers[name](target), f"</{name}>"]) for name in sections]
    return "\n\n".join(elements)
