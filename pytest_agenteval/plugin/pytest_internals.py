"""Every use of pytest's private API."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import pytest
from _pytest.debugging import pytestPDB
from _pytest.mark import KeywordMatcher, MarkMatcher
from _pytest.mark.expression import Expression
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks


def disable_own_assertion_rewriting(config: pytest.Config) -> None:
    """Stop pytest from recompiling this package for its asserts, which is slow on a fresh install."""
    package = __name__.partition(".")[0]
    marked_modules: set[str] = getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked_modules -= {name for name in marked_modules if name.partition(".")[0] == package}


def is_skipped_by_marker(item: pytest.Item) -> bool:
    """Return whether a `skip`, `skipif` or `xfail(run=False)` marker keeps `item` from running."""
    try:
        xfail = evaluate_xfail_marks(item)
        return bool(evaluate_skip_marks(item) or (xfail and not xfail.run))
    except Exception, pytest.fail.Exception:  # an invalid condition, which pytest reports at setup
        return True


def is_expected_to_fail(item: pytest.Item) -> bool:
    return evaluate_xfail_marks(item) is not None


def matches_command_line_filters(item: pytest.Item) -> bool:
    """Return whether `item` passes `-k`, `-m` and `--deselect`."""
    option = item.config.option
    keyword_expression = option.keyword.lstrip()
    if keyword_expression and not Expression.compile(keyword_expression).evaluate(
        KeywordMatcher.from_item(item)
    ):
        return False
    if option.markexpr and not Expression.compile(option.markexpr).evaluate(
        MarkMatcher.from_markers(item.iter_markers())
    ):
        return False
    return not item.nodeid.startswith(tuple(option.deselect or ()))


def has_last_failed_filter(config: pytest.Config) -> bool:
    """Return whether `--lf` narrows this run, in which case pytest does not even collect the other tests."""
    plugin = config.pluginmanager.get_plugin("lfplugin")
    if not plugin or not config.getoption("lf", False):
        return False
    return bool(plugin.lastfailed) or config.getoption("last_failed_no_failures") == "none"


def normalize_node_id(item: pytest.Item) -> None:
    """Give `item` the id that pytest parses from its text. `--lf` compares the two, and "[" splits them."""
    node_id: Any = getattr(item, "_id", None)
    if node_id is not None:
        item._id = type(node_id).parse(item.nodeid)


def get_fixture_info(item: pytest.Function) -> Any:
    return item._fixtureinfo


def get_fixture_definitions(item: pytest.Function) -> dict[str, Any]:
    """Return the effective definition of each fixture that `item` needs, without direct parameters."""
    return {
        name: definitions[-1]
        for name, definitions in get_fixture_info(item).name2fixturedefs.items()
        if definitions[-1].func.__name__ != "get_direct_param_fixture_func"
    }


def is_async_fixture(item: pytest.Item, name: str) -> bool:
    """Return whether the fixture `name`, as `item` would resolve it, is an async function."""
    definitions = item.session._fixturemanager.getfixturedefs(name, item)
    function = inspect.unwrap(definitions[-1].func) if definitions else None
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def renew_function_fixtures(item: pytest.Function) -> None:
    """Tear down the item's function-scoped fixtures and set them up again, for its next trial."""
    setup_state = item.session._setupstate
    stashed_values = dict(item.stash._storage)
    setup_state.teardown_exact(item.parent)  # type: ignore[arg-type]
    # tmp_path removes an entry from the stash at each teardown.
    item.stash._storage = {**stashed_values, **item.stash._storage}
    item._initrequest()
    setup_state.setup(item)


@contextlib.contextmanager
def keep_session_fixtures(session: pytest.Session) -> Iterator[None]:
    """Keep the session's fixtures set up after the last item, unless the run is stopping."""
    setup_state: Any = session._setupstate
    teardown_exact = setup_state.teardown_exact

    def teardown_below_session(next_item: pytest.Item | None) -> None:
        is_stopping = session.shouldfail or session.shouldstop
        teardown_exact(next_item or (None if is_stopping else session))

    setup_state.teardown_exact = teardown_below_session
    try:
        yield
    finally:
        del setup_state.teardown_exact


def teardown_session_fixtures(session: pytest.Session) -> str | None:
    """Tear down all remaining fixtures, and return the traceback if that fails."""
    call = pytest.CallInfo.from_call(
        lambda: session._setupstate.teardown_exact(None), "teardown", reraise=KeyboardInterrupt
    )
    return str(call.excinfo.getrepr(style="short")) if call.excinfo else None


def rerun_item(item: pytest.Item, next_item: pytest.Item | None) -> Sequence[pytest.TestReport]:
    """Run the setup, call and teardown phases of `item` again, without logging their reports."""
    attributes = vars(item)
    if getattr(item, "cls", None):  # a new instance of the test class
        attributes.pop("_instance", None)
        attributes["_obj"] = None
    attributes.pop("execution_count", None)  # pytest-rerunfailures would suspend the finalizers
    item._report_sections.clear()
    return runtestprotocol(item, log=False, nextitem=next_item)


def start_debugger(frame: FrameType, *args: Any, **kwargs: Any) -> None:
    """Suspend capturing and break in `frame`, as pytest's replacement of `pdb.set_trace` does."""
    debugger = pytestPDB._init_pdb("set_trace", *args, **kwargs)  # type: ignore[no-untyped-call]
    debugger.set_trace(frame)


def get_plugin_path(plugin: object) -> Path | None:
    """Return the path of a conftest.py plugin, or None for any other plugin."""
    path = Path(getattr(plugin, "__file__", None) or "")
    return path if path.name == "conftest.py" else None
