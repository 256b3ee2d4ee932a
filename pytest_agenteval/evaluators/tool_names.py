"""Detect a misspelled or stale tool name, which would match no call and so make a check always pass."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, override

from pydantic import AfterValidator, Field

from ..agents.tool_capture import DECLARED_TOOLS_KEY
from ..config import Config
from ..model.base import to_text, truncate_text
from ..model.case import Case, TextList
from ..model.errors import CannotScore
from ..model.session import Session
from ..model.tool_names import ToolNameRecord, UnresolvedTools
from ..model.trajectory import Step, flatten_steps
from .base import Evaluator, Options, Target
from .internals import InternalEvaluator
from .name_similarity import is_similar_name

_WILDCARD_OR_SEPARATOR_PATTERN = re.compile(r"[*?,;|\n]")

_ToolNames = Annotated[TextList, Field(min_length=1), AfterValidator(lambda names: sorted(set(names)))]


class ToolsOptions(Options):
    tools: _ToolNames | None = None
    known_tools: TextList = Field(default_factory=list, exclude=True)
    """Tool names that are exempt from the checks for misspelled and stale names."""


class ToolsEvaluator(InternalEvaluator):
    """Base class of the evaluators that are configured with tool names."""

    needs_tools = True
    options: ToolsOptions = ToolsOptions()
    is_filter = True
    """Whether the names select the calls to check, so that at least one of them has to be called."""

    @override
    def identity(self, config: Config) -> dict[str, str]:
        return {**super().identity(config), "revision": "2"}

    def get_configured_names(self, case: Case) -> set[str]:
        """Return the tool names that this evaluator is given for `case`."""
        return set(self.options.tools or ())

    def resolve_tool_filter(self, target: Target) -> list[str] | None:
        """Return the `tools` option. Raise `CannotScore` if a name is misspelled."""
        tool_filter = self.options.tools
        if tool_filter:
            known_names = {*self.options.known_tools, *collect_expected_tool_names([target.case])}
            validate_spelling(tool_filter, collect_agent_tool_names(target.session), known_names)
        return tool_filter

    def validate_configured_names(self, target: Target) -> None:
        """Raise `CannotScore` if one of `get_configured_names` is a misspelling of a tool of the agent."""
        configured_names = self.get_configured_names(target.case)
        # If a case expects one name and restricts a similar one, they are two tools and not a misspelling.
        allowed_names = collect_expected_tool_names([target.case]) - configured_names
        actual_names = collect_agent_tool_names(target.session) - allowed_names
        validate_spelling(configured_names, actual_names, self.options.known_tools)

    def iter_unresolved_tools(
        self, case: Case, existing_names: Collection[str], *, is_list_complete: bool
    ) -> Iterator[UnresolvedTools]:
        """Yield the configured names that would match no call, unless another trial has them."""
        configured_names = self.get_configured_names(case)
        unknown_names = sorted(configured_names.difference(existing_names, self.options.known_tools))
        if is_list_complete:
            choices = truncate_text(", ".join(sorted(existing_names)), 300)
            for name in unknown_names:
                reason = (
                    f"the agent has no tool named {name!r}, so that name would match no call. "
                    f"Choose from: {choices}. {self._format_remedy(name)}"
                )
                yield UnresolvedTools(dimension=self.name, names=[name], reason=reason)
        elif self.is_filter and unknown_names and len(unknown_names) == len(configured_names):
            reason = (
                f"`tools` names only {', '.join(unknown_names)}, which no case expects or calls, so nothing "
                f"would be compared. {self._format_remedy(unknown_names[0])}"
            )
            yield UnresolvedTools(dimension=self.name, names=unknown_names, reason=reason)

    def _format_remedy(self, name: str) -> str:
        setting = f"known_tools = {to_text([*self.options.known_tools, name])}"
        if self.base is None:
            return f'If the name is correct, derive an evaluator with base = "{self.name}" and {setting}.'
        return f"If the name is correct, set {setting} on the evaluator {self.name}."


def build_tool_name_record(
    evaluators: Collection[Evaluator], case: Case, session: Session
) -> ToolNameRecord | None:
    """Return the tools of `session` and the names that `evaluators` miss in it, or None if there are none."""
    existing_names = collect_agent_tool_names(session)
    is_list_complete = _has_complete_tool_list(session)
    if not is_list_complete:
        existing_names |= collect_expected_tool_names([case])
    unresolved = [
        entry
        for evaluator in evaluators
        if isinstance(evaluator, ToolsEvaluator)
        for entry in evaluator.iter_unresolved_tools(case, existing_names, is_list_complete=is_list_complete)
    ]
    if not existing_names and not unresolved:
        return None
    return ToolNameRecord(
        names=sorted(existing_names),
        is_complete=is_list_complete,
        unresolved=unresolved,
        referenced=sorted(_collect_referenced_tool_names(evaluators, case)),
    )


def _collect_referenced_tool_names(evaluators: Iterable[Evaluator], case: Case) -> set[str]:
    """Return the tools that `case` or its `evaluators` expect, forbid or stub."""
    names = {*collect_expected_tool_names([case]), *case.forbidden_tools, *case.stubs}
    for evaluator in evaluators:
        if isinstance(evaluator, ToolsEvaluator):
            names |= evaluator.get_configured_names(case)
    return names


def _has_complete_tool_list(session: Session) -> bool:
    """Return whether all of the agent's tools are known."""
    if _get_declared_tool_names(session):
        return True
    # A list of only the called tools, as in some traces, may omit other tools of the agent.
    offered_names = {tool.name for tool in session.tools}
    return bool(offered_names.difference(call.name for call in session.all_tool_calls))


def iter_expected_trajectories(case: Case) -> Iterator[tuple[int | None, list[Step]]]:
    """Yield each expected trajectory of `case` with its turn index, which is None for the whole session."""
    for turn_index, turn in enumerate(case.turns):
        if turn.expected_trajectory is not None:
            yield turn_index, turn.expected_trajectory
    if case.expected_trajectory is not None:
        yield None, case.expected_trajectory


def collect_expected_tool_names(cases: Iterable[Case]) -> set[str]:
    """Return the tool names in all expected trajectories of `cases`."""
    return {
        str(step.name)
        for case in cases
        for _, steps in iter_expected_trajectories(case)
        for step in flatten_steps(steps)
    }


def collect_agent_tool_names(session: Session) -> set[str]:
    """Return the names of the tools that were called, declared with `@tool` or listed in `session.tools`."""
    called_names = {call.name for call in session.all_tool_calls}
    return called_names.union(_get_declared_tool_names(session), (tool.name for tool in session.tools))


def _get_declared_tool_names(session: Session) -> list[str]:
    """Return the names of the agent's `@tool` functions, from the session's metadata."""
    names = session.metadata.get(DECLARED_TOOLS_KEY)
    return [str(name) for name in names] if isinstance(names, list) else []


def describe_misspelling(
    configured_names: Collection[str], actual_names: Collection[str], known_names: Collection[str]
) -> str | None:
    """Return an error message if an unknown configured name has a wildcard or resembles an actual name.

    A name is unknown if it is in neither `actual_names` nor `known_names`.
    """
    for name in sorted(set(configured_names).difference(actual_names, known_names)):
        if _WILDCARD_OR_SEPARATOR_PATTERN.search(name):
            return f"{name!r} would match no call. List each tool by its full name, with no wildcard."
        for actual_name in sorted(set(actual_names).difference(configured_names)):
            if is_similar_name(name, actual_name):
                return (
                    f"no tool is known as {name!r}. Did you mean {actual_name!r}? If both exist, "
                    f'derive an evaluator with known_tools = ["{name}"].'
                )
    return None


def validate_spelling(
    configured_names: Collection[str], actual_names: Collection[str], known_names: Collection[str]
) -> None:
    """Raise `CannotScore` if `describe_misspelling` finds an error in `configured_names`."""
    if message := describe_misspelling(configured_names, actual_names, known_names):
        raise CannotScore(message)
