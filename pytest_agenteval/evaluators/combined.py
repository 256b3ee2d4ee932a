"""Combine judges of one level into one request. Opt-in, because dimensions bias each other's scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..model.errors import InputError
from .base import Evaluator
from .llm import LLMJudge

_INSTRUCTIONS = "Each dimension below has its own instructions."
_RESERVED_KEYS = frozenset({"level", "dimensions", "location", "name"})


def combine_judges(
    name: str, members: Sequence[Evaluator], options: Mapping[str, Any], location: str
) -> LLMJudge:
    """Return a judge with a dimension for each of `members`, named by the last component of its id."""
    judges: dict[str, LLMJudge] = {}
    for member in members:
        if not isinstance(member, LLMJudge) or member.rubric.dimensions or member.reads:
            raise InputError(
                f"{location}: cannot combine {member.name}, which is not a judge with one rubric and one "
                "scale. List it separately in the stack."
            )
        part = member.name.rpartition(".")[2]
        if part in judges:
            raise InputError(f"{location}: two of the combined evaluators are named {part!r}. Remove one.")
        judges[part] = member
    if len(judges) < 2:
        raise InputError(f"{location}: `combine` takes a list of two or more evaluators, not {len(judges)}.")
    first, *others = judges.values()
    for other in others:
        if conflict := _describe_conflict(first, other, overrides_judge="judge" in options):
            raise InputError(f"{location}: cannot combine {first.name} and {other.name}: {conflict}")
    if reserved_keys := options.keys() & _RESERVED_KEYS:
        raise InputError(f"{location}: `{min(reserved_keys)}` cannot be used with `combine`. Remove it.")
    rubric_fields = {
        "instructions": _INSTRUCTIONS,
        "judge": first.judge,
        "description": f"{len(judges)} judges in one request.",
        **options,
    }
    dimensions = {part: judge.rubric.parts[""] for part, judge in judges.items()}
    return LLMJudge(name, location=location, level=first.level, dimensions=dimensions, **rubric_fields)


def _describe_conflict(first: LLMJudge, second: LLMJudge, *, overrides_judge: bool) -> str | None:
    """Return the reason why two judges cannot share a request, or None if they can."""
    if first.level != second.level:
        return f"a request has one level, but their levels are {first.level} and {second.level}."
    if first.judge != second.judge and not overrides_judge:
        return "a request has one judge, but their judges differ. Set `judge` in the same table as `combine`."
    if unshared_references := first.needs ^ second.needs:
        return f"only one needs `{min(unshared_references)}`; the other must also score targets without it."
    if first.skills_only != second.skills_only:
        return "one scores skill loads only, and the other scores every tool call."
    if ("skill_content" in first.sections) != ("skill_content" in second.sections):
        return "one reads the whole session, and the other must not receive the events after the tool call."
    return None
