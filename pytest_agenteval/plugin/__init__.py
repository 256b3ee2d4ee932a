"""The pytest entry point. It loads on every run, so it imports only pytest and the standard library.

pytest reads every attribute of a plugin module, which would resolve lazy imports, so these are local.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..model.golden_suffixes import GOLDEN_SUFFIXES
from .detection import is_evaluation
from .options import add_options, validate_options

if TYPE_CHECKING:
    from .fixture import AgentEval

_SKIP_REASON = "an agent evaluation: run it with --agenteval"
_RUNTEST_PLUGIN_NAME = "agenteval-runtest"
# The last is the innermost of nested runs. `agenteval_agent` reads it here, because pytest builds a fixture
# definition for each use of `request`, which costs every case a tenth of a bare test's time.
_active_configs: list[pytest.Config] = []


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from .. import hookspecs

    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    option = early_config.known_args_namespace

    def invalidate_reports_unless_activated() -> None:
        """Cover the errors that precede `pytest_configure`, such as a conftest.py that fails to import."""
        if not early_config.pluginmanager.has_plugin(_RUNTEST_PLUGIN_NAME):
            from .report_files import invalidate_reports

            invalidate_reports(option, early_config.invocation_params.dir)

    if option.agenteval and not option.version:
        early_config.add_cleanup(invalidate_reports_unless_activated)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "agenteval(stack=None, cases=None, trials=None): evaluate an agent; needs --agenteval."
    )
    _active_configs.append(config)
    config.add_cleanup(lambda: _active_configs.remove(config))
    validate_options(config)
    if config.option.agenteval:
        from .pytest_internals import disable_own_assertion_rewriting

        disable_own_assertion_rewriting(config)
        from .activation import activate_plugin

        activate_plugin(config, _RUNTEST_PLUGIN_NAME)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.lower().endswith(GOLDEN_SUFFIXES):
        return None
    if not parent.config.option.agenteval:
        return _SkippedGoldenFile.from_parent(parent, path=file_path)
    from .golden import GoldenFile

    return GoldenFile.from_parent(parent, path=file_path)


def pytest_itemcollected(item: pytest.Item) -> None:
    if not item.config.option.agenteval and is_evaluation(item):
        item.add_marker(pytest.mark.skip(reason=_SKIP_REASON))


@pytest.fixture
def agenteval(request: pytest.FixtureRequest) -> Iterator[AgentEval]:
    """Talk to an agent with `chat`, and evaluate the session with `check`."""
    with _get_runtest_plugin(request.config).open_fixture(request.node, request) as fixture:
        yield fixture


@pytest.fixture(scope="session")
def agenteval_agent() -> object:
    """The agent for golden files and `agenteval.chat()`: the configured one, unless you override this."""
    return _get_runtest_plugin(_active_configs[-1]).get_configured_agent()


def _get_runtest_plugin(config: pytest.Config) -> Any:
    """Return the active `Runtest` plugin, or skip the test if `--agenteval` was not given."""
    if not config.option.agenteval:
        pytest.skip(_SKIP_REASON)
    return config.pluginmanager.get_plugin(_RUNTEST_PLUGIN_NAME)


class _SkippedGoldenFile(pytest.File):
    """Collects one skipped item for the whole file, without parsing it."""

    def collect(self) -> Iterator[pytest.Item]:
        item = _SkippedItem.from_parent(self, name="scenarios")
        item.add_marker(pytest.mark.skip(reason=_SKIP_REASON))
        yield item


class _SkippedItem(pytest.Item):
    def runtest(self) -> None:
        pytest.skip(_SKIP_REASON)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
