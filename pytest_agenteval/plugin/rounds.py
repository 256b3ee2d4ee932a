"""Additional rounds: running items again in the process that ran them, without logging them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import pytest

from ..gates.decision import can_request_additional_trials
from ..model.suite import RoundResult, TrialRequests
from . import pytest_internals
from .prefetch import Prefetcher
from .results import Message, ResultCollector, ResultSender
from .state import ITEM_STATE, PluginState


class ItemRerunner:
    def __init__(self, state: PluginState, sender: ResultSender, prefetcher: Prefetcher) -> None:
        self._state = state
        self._sender = sender
        self._prefetcher = prefetcher
        self._is_rerunning = False

    @property
    def is_rerun_possible(self) -> bool:
        """Whether the baseline gate might request an additional round of this process."""
        suite = self._state.suite
        return suite is not None and can_request_additional_trials(suite, self._state.baseline)

    @contextlib.contextmanager
    def keep_session_fixtures(self, session: pytest.Session) -> Iterator[None]:
        """Keep session fixtures set up until the end of the block, if an additional round is possible."""
        if not self.is_rerun_possible:
            yield
            return
        with pytest_internals.keep_session_fixtures(session):
            yield
        if traceback := pytest_internals.teardown_session_fixtures(session):
            self._sender.send_message(Message(teardown_error=traceback))

    def rerun_items(
        self, requests: TrialRequests, on_start: Callable[[pytest.Item], None] | None = None
    ) -> None:
        """Run the requested trials, in collection order. The sender reports their results."""
        items = [item for case_id, item in self._state.items.items() if case_id in requests]
        for item in items:
            item.stash[ITEM_STATE].request = requests[item.stash[ITEM_STATE].id]
        self._prefetcher.start_round(items)
        self._is_rerunning = True
        try:
            for item, next_item in itertools.zip_longest(items, items[1:]):
                if item.session.shouldfail or item.session.shouldstop:
                    break
                if on_start:
                    on_start(item)
                # Going through the hook keeps its wrappers, such as warning filters and timeouts, in effect.
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        finally:
            self._is_rerunning = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self._is_rerunning:
            return None
        teardown_report = pytest_internals.rerun_item(item, nextitem)[-1]
        if teardown_report.failed:
            traceback = f"{item.nodeid}, in an additional round:\n{teardown_report.longreprtext}"
            self._sender.send_message(Message(teardown_error=traceback))
        return True


class LocalExecutor:
    """Runs additional rounds in this process."""

    def __init__(self, collector: ResultCollector, rerunner: ItemRerunner) -> None:
        self._collector = collector
        self._rerunner = rerunner

    def run_trials(self, requests: TrialRequests) -> RoundResult:
        self._rerunner.rerun_items(requests)
        return self._collector.finish_round()
