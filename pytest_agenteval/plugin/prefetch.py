"""Starting the trials of upcoming items while the running item waits for its own.

Each item still waits for its own trials and fails in its own call phase, so pytest's protocol holds.
"""

import math
import time
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import pytest

from ..engine.job import CaseJob
from ..engine.pending_trial import PendingTrial
from . import pytest_internals, xdist_internals
from .debugging import DebuggerCoordinator
from .output_routing import OutputBuffers, OutputRouter, route_output
from .overlap import OverlapPolicy, describe_blockers, get_fixture_scope_key
from .state import ITEM_STATE, PluginState
from .trial_tasks import TrialTaskBuilder

# Finished cases wait in the window behind a slow one, so it reaches well past those that are running.
_WINDOW_FACTOR = 4
# If this many consecutive cases average less than this, threads cost more than they save.
_RECENT_CASE_COUNT = 16
_MAX_FAST_CASE_SECONDS = 0.005
# Half the total of those cases, so that one garbage collection pause cannot make them slow.
_MAX_COUNTED_CPU_SECONDS = _RECENT_CASE_COUNT * _MAX_FAST_CASE_SECONDS / 2
_TEARDOWN_TIMEOUT_SECONDS = 5
_EXIT_TIMEOUT_SECONDS = 0.5


class _StartedJob(NamedTuple):
    job: CaseJob
    output: OutputBuffers


def compute_window_size(config: pytest.Config, state: PluginState) -> int:
    """Return how many items to keep in progress. It exceeds the limits, so that no slot is idle."""
    runner = state.runner
    if config.option.maxfail:
        return runner.agent_slots
    return 4 * max(runner.agent_slots, runner.judge_slots)


class Prefetcher:
    def __init__(self, config: pytest.Config, state: PluginState, debugger: DebuggerCoordinator) -> None:
        self._config = config
        self._state = state
        self._debugger = debugger
        self._policy = OverlapPolicy(config, state.project)
        self._task_builder = TrialTaskBuilder(state)
        self._router = OutputRouter(config)
        self._window_size = compute_window_size(config, state) * (
            1 if config.option.maxfail else _WINDOW_FACTOR
        )
        self._jobs: dict[pytest.Item, _StartedJob] = {}
        self._visited_items: set[pytest.Item] = set()
        self._scope_keys: dict[pytest.Item, Hashable | None] = {}
        self._round_items: Sequence[pytest.Item] | None = None
        self._indexes: dict[pytest.Item, int] = {}
        self._recent_case_seconds = deque([math.inf], maxlen=_RECENT_CASE_COUNT)

    def start_round(self, items: Sequence[pytest.Item]) -> None:
        """Prefetch among `items` from now on, which an additional round runs in this order."""
        self._round_items = items
        self._indexes.clear()
        self._visited_items.clear()

    def run_trials(self, item: pytest.Function) -> list[PendingTrial]:
        """Return the trials of the running `item`, which may have started earlier."""
        self._debugger.wait_for_debugger()
        if item in self._jobs or self._should_run_in_background(item):
            trials = self._run_in_background(item)
            # While the process was busy, the trial may only have been waiting for the GIL.
            max_cpu_seconds = 0.0
        else:
            trials = self._run_on_main_thread(item)
            max_cpu_seconds = _MAX_COUNTED_CPU_SECONDS
        durations = [trial.seconds - max(0, trial.process_cpu_seconds - max_cpu_seconds) for trial in trials]
        has_slow_evaluator = any(trial.futures for trial in trials)
        self._recent_case_seconds.append(math.inf if has_slow_evaluator else max([0, *durations]))
        return trials

    def _should_run_in_background(self, item: pytest.Function) -> bool:
        item_state = item.stash[ITEM_STATE]
        assert item_state.plan is not None
        if self._state.project.config.concurrency == 1:
            return False
        if not item_state.plan.has_slow_evaluator and (not item_state.is_live or self._are_cases_fast):
            return False
        if blockers := self._policy.find_blockers(item):
            self._state.notes.add(describe_blockers(blockers))
        return not blockers

    @property
    def _are_cases_fast(self) -> bool:
        return sum(self._recent_case_seconds) < _RECENT_CASE_COUNT * _MAX_FAST_CASE_SECONDS

    def _run_on_main_thread(self, item: pytest.Function) -> list[PendingTrial]:
        item_state = item.stash[ITEM_STATE]
        self._visited_items.add(item)
        trials: list[PendingTrial] = []
        for number in item_state.request.numbers:
            if trials and item_state.is_live:
                pytest_internals.renew_function_fixtures(item)
            trials.append(self._task_builder.build_task(item, item, number).run(True))
        return trials

    def _run_in_background(self, item: pytest.Function) -> list[PendingTrial]:
        self._router.install()
        if item not in self._jobs:
            self._start_job(item, item)
        job, output = self._jobs[item]

        def poll() -> None:
            self._debugger.wait_for_debugger()
            self._fill_window(item)

        if not self._are_cases_fast:
            self._fill_window(item)
        try:
            trials = job.wait(poll)
            del self._jobs[item]
            return trials
        finally:
            for section, buffer in list(output.items()):
                item.add_report_section("call", section, buffer.getvalue())

    def _start_job(self, item: pytest.Function, running_item: pytest.Function) -> None:
        self._visited_items.add(item)
        builder = self._task_builder
        tasks = [
            builder.build_task(item, running_item, number)
            for number in item.stash[ITEM_STATE].request.numbers
        ]
        pool = self._state.runner.get_pool(shared_agent=builder.has_shared_agent(item, running_item))
        with route_output() as output:
            self._jobs[item] = _StartedJob(CaseJob(tasks, pool), output)

    def _fill_window(self, running_item: pytest.Function) -> None:
        """Start the upcoming items, up to the first that does not share the fixtures of `running_item`."""
        for item in self._get_upcoming_items(running_item):
            if item in self._visited_items:
                continue
            if not isinstance(item, pytest.Function) or not self._has_same_fixtures(item, running_item):
                return
            self._visited_items.add(item)
            if not pytest_internals.is_skipped_by_marker(item):
                self._start_job(item, running_item)

    def _get_upcoming_items(self, running_item: pytest.Item) -> Iterable[pytest.Item]:
        max_count = self._window_size - 1
        items = self._round_items or running_item.session.items
        if self._round_items is None and xdist_internals.is_worker(self._config):
            return (items[index] for index in xdist_internals.list_queued_indexes(self._config, max_count))
        self._indexes = self._indexes or {item: index for index, item in enumerate(items)}
        start = self._indexes.get(running_item, len(items)) + 1
        return items[start : start + max_count]

    def _has_same_fixtures(self, item: pytest.Item, running_item: pytest.Item) -> bool:
        """Return whether `item` may start early, with the fixtures that `running_item` has set up."""
        key = self._get_scope_key(item)
        return key is not None and key == self._get_scope_key(running_item)

    def _get_scope_key(self, item: pytest.Item) -> Hashable | None:
        """Return the item's fixture scope key, or None if its trials cannot start early."""
        if item not in self._scope_keys:
            item_state = item.stash.get(ITEM_STATE, None)
            self._scope_keys[item] = None
            if isinstance(item, pytest.Function) and item_state and item_state.kind != "interactive":
                self._scope_keys[item] = (
                    None if self._policy.find_blockers(item) else get_fixture_scope_key(item)
                )
        return self._scope_keys[item]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Cancel the jobs that would outlive the fixtures that they use."""
        if self._jobs and nextitem is not None and self._has_same_fixtures(nextitem, item):
            self._cancel_jobs([item], timeout=0)
        elif self._jobs:
            self._cancel_jobs(list(self._jobs), _TEARDOWN_TIMEOUT_SECONDS)
        self._scope_keys.pop(item, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._cancel_jobs(list(self._jobs), _EXIT_TIMEOUT_SECONDS)
        self._router.remove()

    def _cancel_jobs(self, items: list[pytest.Item], timeout: float) -> None:
        """Cancel the jobs of `items`, and wait up to `timeout` seconds for their agents to stop."""
        jobs = [self._jobs.pop(item).job for item in items if item in self._jobs]
        for job in jobs:
            job.cancel()
        expiry_time = time.monotonic() + timeout
        for job in jobs:
            job.wait_for_cancellation(expiry_time)
