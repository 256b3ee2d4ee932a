"""Every use of xdist's private API: the workers' queues, their scheduling, and a second channel to each.

Additional rounds bypass the scheduler, because a worker starts an item only once it knows the next one.
"""

import contextlib
import functools
import json
import math
import queue
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import pytest
lazy from xdist.scheduler import LoadScheduling

from ..model.base import to_jsonable
from ..model.suite import RoundResult, TrialRequest, TrialRequests
from ..runtime.worker_quota import WorkerQuota
from .results import Message, ResultCollector

_INPUT_KEY = "agenteval"
_CHANNEL_KEY = "agenteval_channel"
_IDLE_EVENT = "agenteval_idle"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_distributed(config: pytest.Config) -> bool:
    """Return whether this process will distribute the items to workers."""
    return config.getoption("dist", "no") != "no" and bool(config.getoption("tx", None))


def disable_distribution(config: pytest.Config) -> None:
    """Make this process collect and run the items itself, despite `-n`."""
    if is_distributed(config):
        config.option.dist = "no"


def _get_worker_input(config: Any) -> Any:
    return config.workerinput


def get_worker_quota(config: pytest.Config) -> WorkerQuota:
    if not is_worker(config):
        return WorkerQuota()
    worker_input = _get_worker_input(config)
    settings = worker_input[_INPUT_KEY]
    return WorkerQuota(settings["index"], worker_input["workercount"], Path(settings["lock_directory"]))


@functools.cache
def _find_interactor(config: pytest.Config) -> Any:
    """Return xdist's plugin object in a worker, or None if its attributes have changed."""
    return next(
        (plugin for plugin in config.pluginmanager.get_plugins() if hasattr(plugin, "nextitem_index")), None
    )


def list_queued_indexes(config: pytest.Config, max_count: int) -> list[int]:
    """Return the indexes of up to `max_count` items that this worker will run next."""
    interactor = _find_interactor(config)
    indexes = [interactor and interactor.nextitem_index]
    # Under worksteal a queued item may still go to another worker, and would be paid for twice.
    if (
        hasattr(getattr(interactor, "torun", None), "lock")
        and not _get_worker_input(config)[_INPUT_KEY]["steals"]
    ):
        with interactor.torun.lock() as queued_indexes:
            indexes += islice(queued_indexes, max_count)
    return [index for index in indexes[:max_count] if type(index) is int]


class WorkerChannel:
    """The worker's end of the second channel."""

    def __init__(self, config: pytest.Config) -> None:
        self._channel = _get_worker_input(config).pop(_CHANNEL_KEY)

    def send_message(self, message: Message) -> None:
        # One ASCII string, because richer values, such as a lone surrogate, can break the channel.
        payload = json.dumps(message.model_dump(), default=to_jsonable)
        self._channel.send(("suite" if message.suite else "message", payload))

    def wait_for_requests(self, event: str) -> TrialRequests | None:
        """Send `event`, and return the trials of the next round, or None once there are no more."""
        try:
            self._channel.send((event, ""))
            requests = json.loads(self._channel.receive())
        except EOFError, OSError:  # the controller has exited
            return None
        if requests is None:
            return None
        return {case_id: TrialRequest(*map(tuple, request)) for case_id, request in requests.items()}


class _Rerunner(Protocol):
    """The members of `ItemRerunner` that a worker needs."""

    @property
    def is_rerun_possible(self) -> bool: ...
    def keep_session_fixtures(self, session: pytest.Session) -> AbstractContextManager[None]: ...
    def rerun_items(self, requests: TrialRequests, on_start: Callable[[pytest.Item], None]) -> None: ...


class WorkerLoop:
    """Keeps a worker available for additional rounds after its last item."""

    def __init__(self, channel: WorkerChannel, rerunner: _Rerunner) -> None:
        self._channel = channel
        self._rerunner = rerunner

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not self._rerunner.is_rerun_possible:
            return (yield)
        indexes = {item: index for index, item in enumerate(session.items)}

        def set_current_item(item: pytest.Item) -> None:
            # Subtests log their reports even in a rerun, and xdist asserts that they belong to this item.
            _find_interactor(session.config).item_index = indexes[item]

        with self._rerunner.keep_session_fixtures(session):
            result = yield
            requests = self._channel.wait_for_requests("idle")
            while requests is not None:
                self._rerunner.rerun_items(requests, set_current_item)
                requests = self._channel.wait_for_requests("finished_round")
        return result


class DistributedExecutor:
    """Runs additional rounds in the workers. Each case goes to the worker that ran it, so groups hold."""

    def __init__(
        self,
        config: pytest.Config,
        collector: ResultCollector,
        window_size: int,
        on_idle: Callable[[], object],
    ) -> None:
        """`on_idle` is called once, from xdist's event loop, when all workers are idle."""
        if config.option.dist == "each":
            raise pytest.UsageError(
                "--dist each would count every case once for each worker. Use another mode."
            )
        self._config = config
        self._collector = collector
        self._window_size = window_size
        self._on_idle = on_idle
        self._lock_directory = tempfile.mkdtemp(prefix="agenteval-")
        config.add_cleanup(lambda: shutil.rmtree(self._lock_directory, ignore_errors=True))
        self._quota_indexes: dict[Any, int] = {}
        self._channels: dict[Any, Any] = {}
        self._nodes_by_case: dict[str, Any] = {}
        self._idle_nodes: set[Any] = set()
        self._finished_nodes: queue.SimpleQueue[tuple[Any, bool]] = queue.SimpleQueue()
        """Each node that finished a round or exited, with whether it exited."""
        self._has_released_workers = False

    def pytest_configure_node(self, node: Any) -> None:
        # A worker that replaces a crashed one takes over its part of the limits.
        used_indexes = set(self._quota_indexes.values())
        self._quota_indexes[node] = index = min(set(range(len(used_indexes) + 1)) - used_indexes)
        self._channels[node] = channel = node.gateway.newchannel()
        channel.setcallback(functools.partial(self._receive_event, node), endmarker=("exited", ""))
        node.workerinput[_CHANNEL_KEY] = channel
        node.workerinput[_INPUT_KEY] = {
            "index": index,
            "steals": self._config.option.dist == "worksteal",
            "lock_directory": self._lock_directory,
        }
        setattr(self._get_session(), f"worker_{_IDLE_EVENT}", self._handle_idle_event)

    def _get_session(self) -> Any:
        return self._config.pluginmanager.get_plugin("dsession")

    def _receive_event(self, node: Any, event: tuple[str, str]) -> None:
        """Handle one event from a worker, on execnet's receiver thread."""
        kind, payload = event
        if kind == "message" or (kind == "suite" and self._collector.suite is None):
            message = Message.model_validate(json.loads(payload))
            if message.case:
                self._nodes_by_case[message.case.id] = node
            self._collector.receive_message(message)
        elif kind == "idle":
            node.notify_inproc(_IDLE_EVENT, idle_node=node)
        elif kind in ("finished_round", "exited"):
            self._finished_nodes.put((node, kind == "exited"))

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._quota_indexes.pop(node, None)
        if error:
            self._collector.incomplete_reasons.append(f"the worker {node.gateway.id} went down: {error}")
        if self._idle_nodes:  # they may have been waiting only for this one
            node.notify_inproc(_IDLE_EVENT, idle_node=None)

    def _handle_idle_event(self, idle_node: Any) -> None:
        if idle_node:
            self._idle_nodes.add(idle_node)
        session = self._get_session()
        if not self._has_released_workers and not self._idle_nodes.issuperset(session._active_nodes):
            return
        try:
            if not self._has_released_workers and not session.shouldstop:
                self._on_idle()
        finally:
            self._release_workers()

    def _release_workers(self) -> None:
        """Tell the idle workers that no round follows, so that they tear down and exit."""
        self._has_released_workers = True
        while self._idle_nodes:
            with contextlib.suppress(OSError):
                self._channels[self._idle_nodes.pop()].send("null")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._idle_nodes.update(self._channels)
        self._release_workers()

    def run_trials(self, requests: TrialRequests) -> RoundResult:
        requests_by_node: defaultdict[Any, dict[str, TrialRequest]] = defaultdict(dict)
        for case_id, request in requests.items():
            requests_by_node[self._nodes_by_case[case_id]][case_id] = request
        busy_nodes = set()
        for node in self._idle_nodes & requests_by_node.keys():
            with contextlib.suppress(OSError):  # the worker has exited, so its trials will be missing
                self._channels[node].send(json.dumps(requests_by_node[node]))
                busy_nodes.add(node)
        while busy_nodes:
            node, has_exited = self._finished_nodes.get()
            if has_exited and node in busy_nodes:
                reason = f"the worker {node.gateway.id} went down in an additional round"
                self._collector.incomplete_reasons.append(reason)
            if has_exited:
                self._idle_nodes.discard(node)
            busy_nodes.discard(node)
        return self._collector.finish_round()

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
        scheduler = yield
        if type(scheduler) is LoadScheduling:  # any other is the user's choice
            return _create_prefetch_scheduler(config, log, self._window_size)
        return scheduler


def _create_prefetch_scheduler(config: pytest.Config, log: Any, window_size: int) -> Any:
    class PrefetchScheduling(LoadScheduling):  # type: ignore[misc]
        """Keeps each worker's queue filled, since a drained queue leaves nothing to prefetch."""

        def schedule(self) -> None:
            super().schedule()
            for node in self.nodes:
                self._fill_queue(node)

        def check_schedule(self, node: Any, duration: float = 0) -> None:
            super().check_schedule(node, duration)
            self._fill_queue(node)

        def _fill_queue(self, node: Any) -> None:
            remaining_count = len(self.pending) + sum(map(len, self.node2pending.values()))
            target_depth = math.ceil(min(remaining_count, window_size) / len(self.node2pending))
            missing_count = target_depth - len(self.node2pending[node])
            if self.pending and not node.shutting_down and missing_count > 0:
                self._send_tests(node, missing_count)

    return PrefetchScheduling(config, log)
