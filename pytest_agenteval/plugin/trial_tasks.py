"""Building the trials that a golden case or a session-returning test function requests."""

import functools
from typing import Any

import pytest

from ..agents.context import TrialContext, TrialId
from ..agents.execution import run_case_in_context
from ..agents.factory import AgentFactory
from ..engine.job import TrialTask
from ..engine.pending_trial import PendingTrial
from ..engine.trial_runner import SessionProducer
from ..formats.loading import coerce_to_session
from ..model.errors import CannotScore
from ..model.session import Session
from ..runtime.deadline import Deadline
from . import pytest_internals
from .state import ITEM_STATE, PluginState


class TrialTaskBuilder:
    def __init__(self, state: PluginState) -> None:
        self._state = state
        self._last_agent: tuple[object, AgentFactory] | None = None

    def build_task(self, item: pytest.Function, running_item: pytest.Function, number: int) -> TrialTask:
        """Return trial `number` of `item`, using the fixtures of `running_item`, which has the same ones."""
        runner = self._state.runner
        item_state = item.stash[ITEM_STATE]
        case = item_state.case
        plan = item_state.plan
        assert case is not None
        assert plan is not None
        omitted = item_state.request.omitted
        deadline = Deadline(runner.project.config.timeout)
        if not item_state.is_live:
            session = item_state.recordings[number - 1]
            return TrialTask(
                lambda _: runner.score_session(case, plan, session, number, omitted=omitted), deadline
            )
        produce_session = self._build_session_producer(item, running_item)

        def run_trial(on_current_thread: bool) -> PendingTrial:
            trial_id = TrialId(item_state.id, number)
            return runner.run_trial(
                trial_id,
                case,
                plan,
                produce_session,
                deadline,
                omitted=omitted,
                on_current_thread=on_current_thread,
            )

        return TrialTask(run_trial, deadline)

    def has_shared_agent(self, item: pytest.Function, running_item: pytest.Function) -> bool:
        """Return whether `item` is a live golden case whose agent is one object for all trials."""
        item_state = item.stash[ITEM_STATE]
        if item_state.kind != "golden" or not item_state.is_live:
            return False
        return self._get_agent_factory(running_item).shared_agent is not None

    def _build_session_producer(
        self, item: pytest.Function, running_item: pytest.Function
    ) -> SessionProducer:
        item_state = item.stash[ITEM_STATE]
        if item_state.kind == "returning":
            return functools.partial(_call_test_function, item.obj, _get_arguments(item, running_item))
        assert item_state.case is not None
        return functools.partial(run_case_in_context, item_state.case, self._get_agent_factory(running_item))

    def _get_agent_factory(self, running_item: pytest.Function) -> AgentFactory:
        agent = running_item.funcargs["agenteval_agent"]
        if self._last_agent is None or self._last_agent[0] is not agent:
            project = self._state.project
            self._last_agent = agent, AgentFactory.from_agent(agent, project.hook, project.config)
        return self._last_agent[1]


def _get_arguments(item: pytest.Function, running_item: pytest.Function) -> dict[str, Any]:
    """Return the arguments of `item`: its own parameters, and the fixture values of `running_item`."""
    fixture_names = pytest_internals.get_fixture_definitions(item)
    return {
        name: running_item.funcargs[name]
        if item is running_item or name in fixture_names
        else item.callspec.params[name]
        for name in pytest_internals.get_fixture_info(item).argnames
    }


def _call_test_function(function: Any, arguments: dict[str, Any], _: TrialContext) -> Session:
    return_value = function(**arguments)
    if return_value is None:
        raise CannotScore("the test returned nothing to evaluate. End it with `return case.run(agent)`.")
    return coerce_to_session(return_value)
