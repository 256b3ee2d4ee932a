"""Checks that each stub names a tool of the agent, because a misspelled name would let the real tool run."""

import difflib
from collections.abc import Collection, Iterable

from ..model.errors import format_suggestion

_MIN_TYPO_SIMILARITY = 0.85


class StubNameValidator:
    """Tracks the stubbed names that are not yet known to be tools of the agent."""

    def __init__(
        self,
        stubbed_names: Collection[str],
        decorated_names: Collection[str],
        framework_names: Collection[str],
        *,
        is_single_agent: bool,
    ) -> None:
        """`is_single_agent` means that a model request lists all the tools, as there is no sub-agent."""
        self._stubbed_names = set(stubbed_names)
        self._decorated_names = set(decorated_names)
        self._known_names = {*decorated_names, *framework_names}
        self._is_single_agent = is_single_agent
        self._has_offered_names = False

    def add_offered_names(self, names: Iterable[str], *, is_model_request: bool) -> str | None:
        """Record tools that the running agent has. Return an error message if a stubbed name is wrong."""
        offered_names = set(names)
        if not offered_names:
            return None
        self._known_names |= offered_names
        self._has_offered_names |= is_model_request
        is_complete = is_model_request and self._is_single_agent
        if is_complete:
            # A toolset that adds a prefix hides the name under which its tool was discovered.
            for name in self._stubbed_names - offered_names - self._decorated_names:
                if _has_prefixed_name(name, offered_names - self._stubbed_names):
                    self._known_names.discard(name)
        other_names = offered_names - self._stubbed_names
        for name in self.list_unknown_names():
            # An agent that has not run yet may have the tool, so only a similar name is evidence of a typo.
            if is_complete or difflib.get_close_matches(name, other_names, cutoff=_MIN_TYPO_SIMILARITY):
                return self.describe_unknown_name(name)
        return None

    def describe_unresolved_name(self) -> str | None:
        """Return an error message if a model was offered tools, but never one of the stubbed ones."""
        unknown_names = self.list_unknown_names()
        if unknown_names and self._has_offered_names:
            return self.describe_unknown_name(unknown_names[0])
        return None

    def list_unknown_names(self) -> list[str]:
        return sorted(self._stubbed_names - self._known_names)

    def describe_unknown_name(self, name: str) -> str:
        return (
            f"stubs.{name}: the agent has no tool named {name!r} that can be stubbed. "
            f"{format_suggestion(name, self._known_names)} A plain function needs `@pytest_agenteval.tool`."
        )


def _has_prefixed_name(name: str, offered_names: Iterable[str]) -> bool:
    return any(offered_name.endswith(f"_{name}") for offered_name in offered_names)
