"""Running an evaluation item's trials in pytest's call phase."""

import bdb
import contextlib
import functools
import inspect
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from ..engine.pending_trial import PendingTrial
from ..gates.violations import find_violations
from ..model.errors import InputError
from . import pytest_internals
from .debugging import raise_with_trial_in_scope
from .fixture import AgentEval
from .outcome import build_failure, find_fatal_violations, is_fatal_immediately
from .prefetch import Prefetcher
from .state import ITEM_STATE, Attempt, ItemState, PluginState

_FIXTURE = pytest.StashKey[AgentEval]()
_TRIAL_NUMBER = pytest.StashKey[int]()


class Runtest:
    def __init__(self, config: pytest.Config, state: PluginState, prefetcher: Prefetcher) -> None:
        self._state = state
        self._prefetcher = prefetcher
        self._uses_pdb = bool(config.getoption("usepdb", False))

    def get_configured_agent(self) -> object:
        """Return the configured agent or its factory, or None if there is none."""
        factory = self._state.project.agent
        return factory if factory is None or factory.shared_agent is None else factory.shared_agent

    @contextlib.contextmanager
    def open_fixture(
        self, item: pytest.Item, request: pytest.FixtureRequest | None = None
    ) -> Iterator[AgentEval]:
        """Yield the `agenteval` fixture for the item's current trial, and close its agents afterwards."""
        if ITEM_STATE not in item.stash:
            raise InputError(f"{item.nodeid}: name `agenteval` among the test's arguments, or mark the test.")
        item_state = item.stash[ITEM_STATE]

        def get_default_agent() -> object:
            return request.getfixturevalue("agenteval_agent") if request else None

        # An async fixture cannot be set up once the test's event loop is running.
        if inspect.iscoroutinefunction(getattr(item, "obj", None)) and pytest_internals.is_async_fixture(
            item, "agenteval_agent"
        ):
            get_default_agent()
        context = self._state.runner.create_context(item.stash[_TRIAL_NUMBER], item_state.id)
        context.enforces_timeout = True
        item.stash[_FIXTURE] = AgentEval(
            item_state, self._state, context, get_default_agent, uses_pdb=self._uses_pdb
        )
        try:
            with context.exit_stack:
                yield item.stash[_FIXTURE]
        finally:
            del item.stash[_FIXTURE]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item_state := item.stash.get(ITEM_STATE, None):
            item_state.attempt = Attempt()
            if item_state.kind == "interactive":
                item.stash[_TRIAL_NUMBER] = item_state.request.numbers[0]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Run the trials of a golden case, or of a test function that returns its session."""
        __tracebackhide__ = True
        item_state = pyfuncitem.stash.get(ITEM_STATE, None)
        if item_state is None or item_state.kind == "interactive":
            return None
        attempt = item_state.attempt
        plan = item_state.plan
        assert attempt is not None
        assert plan is not None
        pending_trials = self._prefetcher.run_trials(pyfuncitem)
        attempt.trials = [trial.finish(keep_session=self._state.keeps_sessions) for trial in pending_trials]
        attempt.rules = {rule.id: rule for rule in plan.expand_rules(attempt.trials)}
        attempt.waived = plan.waived
        self._stop_on_judge_failure(pyfuncitem)
        for trial in pending_trials:
            error = trial.exception
            is_exit = isinstance(error, pytest.exit.Exception | bdb.BdbQuit)
            if isinstance(error, Exception) and (is_exit or self._uses_pdb or trial.test_failure is not None):
                raise error
        if self._uses_pdb:
            self._debug_failing_trial(item_state, attempt, pending_trials)
        self._raise_for_violations(pyfuncitem, attempt)
        return True

    def _debug_failing_trial(
        self, item_state: ItemState, attempt: Attempt, pending_trials: Sequence[PendingTrial]
    ) -> None:
        """Raise for the first trial with a violation, even one that a rate tolerates."""
        __tracebackhide__ = True
        assert item_state.case is not None
        for trial, pending_trial in zip(attempt.trials, pending_trials, strict=True):
            if violations := find_fatal_violations(attempt.rules.values(), [trial], ignores_rates=True):
                failure = build_failure(violations, [trial], is_verbose=self._state.is_verbose)
                raise_with_trial_in_scope(failure, item_state.case, pending_trial.session, trial.results)

    def _raise_for_violations(self, item: pytest.Item, attempt: Attempt) -> None:
        __tracebackhide__ = True
        has_crashed = any(trial.error for trial in attempt.trials)
        if not has_crashed and not find_violations(attempt.rules.values(), attempt.trials):
            return
        # An expected failure must fail, even where a rate would tolerate it.
        ignores_rates = pytest_internals.is_expected_to_fail(item)
        violations = find_fatal_violations(
            attempt.rules.values(), attempt.trials, ignores_rates=ignores_rates
        )
        if violations or has_crashed:
            raise build_failure(violations, attempt.trials, is_verbose=self._state.is_verbose)

    def _stop_on_judge_failure(self, item: pytest.Item) -> None:
        if stop_reason := self._state.runner.judge_manager.stop_reason:
            item.session.shouldfail = f"agenteval: {stop_reason}"

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        item_state = item.stash.get(ITEM_STATE, None)
        if item_state is None or item_state.kind != "interactive" or not isinstance(item, pytest.Function):
            return (yield)
        item_state.is_in_call_phase = True
        try:
            return (yield from self._call_interactive_test(item, item_state))
        finally:
            item_state.is_in_call_phase = False
            self._stop_on_judge_failure(item)

    def _call_interactive_test(self, item: pytest.Function, item_state: ItemState) -> Generator[None]:
        """Let pytest call the test for its first trial, and then call it again for each other trial."""
        __tracebackhide__ = True
        numbers = item_state.request.numbers
        with self._enter_interactive_trial(item):
            yield
        for number in numbers[1:]:
            item.stash[_TRIAL_NUMBER] = number
            pytest_internals.renew_function_fixtures(item)
            with self._enter_interactive_trial(item):
                item.runtest()
        attempt = item_state.attempt
        assert attempt is not None
        violations = find_violations(attempt.rules.values(), attempt.trials)
        has_check_raised = any(is_fatal_immediately(violation, len(numbers)) for violation in violations)
        attempt.has_caught_failure = has_check_raised and not any(
            violation.errors for violation in violations
        )
        if not attempt.has_caught_failure:
            self._raise_for_violations(item, attempt)

    @contextlib.contextmanager
    def _enter_interactive_trial(self, item: pytest.Function) -> Iterator[None]:
        """Make the block one trial of `item`, which ends by checking what the test left unchecked."""
        __tracebackhide__ = True
        return_values: list[Any] = []
        with contextlib.ExitStack() as exit_stack:
            fixture = item.stash.get(_FIXTURE, None) or exit_stack.enter_context(self.open_fixture(item))
            exit_stack.enter_context(fixture.context.set_as_current())
            exit_stack.callback(setattr, item, "obj", item.obj)
            item.obj = _capture_return_value(item.obj, return_values)
            try:
                yield
                fixture.finish_trial(return_values[0] if return_values else None)
            except (Exception, SystemExit) as error:
                fixture.abort_trial(error)
                raise


def _capture_return_value(function: Any, return_values: list[Any]) -> Any:
    """Return a wrapper that appends the result of `function` to `return_values`, since pytest discards it."""

    def call_sync(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        return_values.append(function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        return_values.append(await function(*args, **kwargs))

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call_sync)
