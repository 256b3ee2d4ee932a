"""Deciding whether an item's trials may start before its own hooks and fixtures have run."""

import json
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

import pytest

from ..engine.project import Project
from . import pytest_internals

# Packages of plugins whose hooks and autouse fixtures neither skip a test nor prepare for its agent.
_SAFE_PLUGIN_MODULES = frozenset({
    "_hypothesis_pytestplugin", "allure_pytest", "anyio", "deepeval", "inline_snapshot", "langsmith",
    "logfire", "pydantic_evals", "pytest_agenteval", "pytest_asyncio", "pytest_benchmark", "pytest_cov",
    "pytest_html", "pytest_instafail", "pytest_jsonreport", "pytest_metadata", "pytest_mock",
    "pytest_randomly", "pytest_repeat", "pytest_rerunfailures", "pytest_sugar", "pytest_timeout", "syrupy",
    "xdist",
})  # fmt: skip
_ITEM_HOOKS = ("pytest_runtest_setup", "pytest_runtest_call", "pytest_pyfunc_call")
_SCOPE_NODE_TYPES: dict[str, Any] = {
    "class": pytest.Class,
    "module": pytest.Module,
    "package": pytest.Package,
}


class Blocker(NamedTuple):
    """Something that must run for an item before its trials start."""

    kind: Literal["fixture", "plugin", "decorator"]
    name: str
    can_be_ignored: bool = True


class OverlapPolicy:
    def __init__(self, config: pytest.Config, project: Project) -> None:
        self._config = config
        self._project = project
        self._ignored_names = frozenset(project.config.overlap_ignore)
        self._blockers: dict[Hashable, list[Blocker]] = {}

    def find_blockers(self, item: pytest.Function) -> list[Blocker]:
        """Return the fixtures, plugins and decorators that prevent starting the trials of `item` early."""
        # All cases of one golden file or test function share their fixture information.
        key = (id(pytest_internals.get_fixture_info(item)), item.parent)
        if key not in self._blockers:
            blockers = [*self._iter_fixture_blockers(item), *self._iter_plugin_blockers(item)]
            if getattr(item.obj, "patchings", None):
                blockers.append(Blocker("decorator", "mock.patch", can_be_ignored=False))
            self._blockers[key] = list(dict.fromkeys(blockers))
        return self._blockers[key]

    def _iter_fixture_blockers(self, item: pytest.Function) -> Iterator[Blocker]:
        fixture_info = pytest_internals.get_fixture_info(item)
        definitions = pytest_internals.get_fixture_definitions(item)
        if "request" in fixture_info.argnames:
            yield Blocker("fixture", "request", can_be_ignored=False)
        for name in fixture_info.initialnames:
            definition = definitions.get(name)
            if definition is None or definition.scope != "function":
                continue
            if name in fixture_info.argnames:
                yield Blocker("fixture", name, can_be_ignored=False)
            elif (
                name not in self._ignored_names and _get_package(definition.func) not in _SAFE_PLUGIN_MODULES
            ):
                yield Blocker("fixture", name)

    def _iter_plugin_blockers(self, item: pytest.Function) -> Iterator[Blocker]:
        hooks = [
            self._config.hook.pytest_runtest_protocol,
            *(getattr(item.ihook, name) for name in _ITEM_HOOKS),
        ]
        for implementation in (implementation for hook in hooks for implementation in hook.get_hookimpls()):
            package = _get_package(implementation.function)
            if package == "_pytest" or package in _SAFE_PLUGIN_MODULES:
                continue
            name = implementation.plugin_name
            if conftest_path := pytest_internals.get_plugin_path(implementation.plugin):
                name = self._project.get_relative_path(conftest_path)
            elif name.isdecimal():  # an object that was registered without a name
                name = package
            if self._ignored_names.isdisjoint([name, package, package.replace("_", "-")]):
                yield Blocker("plugin", name)


def _get_package(function: object) -> str:
    """Return the top-level module that defines `function`."""
    return (getattr(function, "__module__", None) or "").partition(".")[0]


def describe_blockers(blockers: list[Blocker]) -> str:
    """Return the note that says why cases ran one at a time, and how to overlap them."""
    causes = " and ".join(f"the {blocker.kind} {blocker.name!r}" for blocker in blockers)
    remedy = "use a fixture of wider scope or `agent_factory`"
    if all(blocker.can_be_ignored for blocker in blockers):
        names = json.dumps([blocker.name for blocker in blockers])
        remedy = f"add overlap_ignore = {names} to [tool.agenteval], if their trials do not depend on that"
    return (
        f"Cases ran one at a time because of {causes}. To overlap them, {remedy}. "
        "Or run them in parallel with -n."
    )


def get_fixture_scope_key(item: pytest.Function) -> Hashable:
    """Return a key that two items share if no wider-scoped fixture changes between them."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    fixtures = [
        (definition, _get_scope_node(item, definition.scope), name in parameters and id(parameters[name]))
        for name, definition in pytest_internals.get_fixture_definitions(item).items()
        if definition.scope != "function"
    ]
    # A package's setup_module function is not a fixture.
    return (item.getparent(pytest.Package), *fixtures)


def _get_scope_node(item: pytest.Function, scope: str) -> object:
    """Return the node whose teardown ends a fixture of `scope`, or None for the session."""
    if scope not in _SCOPE_NODE_TYPES:
        return None
    return item.getparent(_SCOPE_NODE_TYPES[scope]) or item
