"""One trial cannot affect another through the agent's memory or the working directory."""

import contextlib
import dataclasses
import functools
import os
import sys
import threading
import types
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydantic
import pytest

from harness.frameworks import MODELS, build_agent, shop
from harness.live import run_agent
from pytest_agenteval.agents.factory import AgentFactory
from pytest_agenteval.config import Config
from pytest_agenteval.hooks import PluginRegistry
from pytest_agenteval.model.errors import CannotScore

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@dataclasses.dataclass(slots=True)
class Notes:
    text: str = ""


class Profile(pydantic.BaseModel):
    name: str = ""


class Agent:
    order = None

    def __init__(self, update):
        self.update = update
        self.history = []
        self.notes = Notes()
        self.profile = Profile()
        self.is_verified = False
        self.call_count = 0
        self.counts = Counter()
        self.sessions = {}
        self.client = None

    def __call__(self, message, session_id):
        self.update(self, message, session_id)
        return "Done."


@pytest.fixture
def configure_agent(monkeypatch):
    """A function that returns the factory for an object in the `agent` setting."""

    def create_factory(agent, **settings):
        monkeypatch.setitem(sys.modules, "configured", types.SimpleNamespace(agent=agent))
        monkeypatch.setattr(sys, "path", list(sys.path))
        return AgentFactory.from_config(PluginRegistry().hook, Config(agent="configured:agent", **settings))

    return create_factory


MEMORY_UPDATES = {
    "order": lambda agent, message, _: setattr(agent, "order", int(message)),
    "history": lambda agent, message, _: agent.history.append(object()),
    "notes": lambda agent, message, _: setattr(agent.notes, "text", message),
    "profile": lambda agent, message, _: setattr(agent.profile, "name", message),
    "is_verified": lambda agent, message, _: setattr(agent, "is_verified", True),
    "sessions": lambda agent, message, _: agent.sessions.update(last=message),
}


@pytest.mark.parametrize("attribute", MEMORY_UPDATES)
def test_changed_attribute_is_error_unless_allowed(configure_agent, attribute):
    with pytest.raises(CannotScore, match=f"changed `{attribute}` of .* Set `agent_factory`"):
        run_agent(configure_agent(Agent(MEMORY_UPDATES[attribute])), "1042")
    factory = configure_agent(Agent(MEMORY_UPDATES[attribute]), allow_shared_state=True)
    assert run_agent(factory, "1042").turns[0].response == "Done."


def test_case_that_passes_on_memory_fails_run(project):
    project.write(
        "bot.py",
        """
        class Agent:
            order = ""
            def __call__(self, message):
                self.order = self.order or message
                return self.order
        agent = Agent()
        """,
    )
    cases = [
        {"scenario_id": name, "input": name, "expected_response": "first"} for name in ("first", "second")
    ]
    project.write_golden(*cases, stack=["Check.Contains"])
    project.configure('agent = "bot:agent"')
    run = project.run()
    assert run.status == 1, run
    assert "changed `order`" in run.output


def test_memory_of_method_partial_and_closure_is_error(configure_agent):
    history = []
    agents = [
        Agent(MEMORY_UPDATES["history"]).__call__,
        functools.partial(lambda message, history: history.append(message) or "Done.", history=[]),
        lambda message: history.append(message) or "Done.",
    ]
    for agent in agents:
        with pytest.raises(CannotScore, match="changed `history`"):
            run_agent(configure_agent(agent), "1042")


def test_counters_session_entries_and_clients_are_ignored(configure_agent):
    def update(agent, message, session_id):
        agent.call_count += 1
        agent.counts[message] += 1
        agent.sessions.setdefault(f"chat:{session_id}", []).append(message)
        agent.last_session_id = session_id
        agent.last_latency = 0.1 * agent.call_count
        agent.client = threading.Lock()

    agent = Agent(update)
    factory = configure_agent(agent)
    for _ in range(2):
        run_agent(factory, "a", "b")
    assert agent.call_count == 4


def test_each_trial_gets_new_options_from_function_scoped_fixture(project):
    project.write(
        "test_deps.py",
        """
        import pytest
        from pydantic_ai import Agent, RunContext
        from pydantic_ai.models.test import TestModel
        from pytest_agenteval import Case, evaluator, with_options

        def append_item(context: RunContext[list]):
            context.deps.append(1)

        @evaluator
        def has_one_item(session):
            return session.state == [1]

        @pytest.fixture
        def agent():
            return with_options(Agent(TestModel(), tools=[append_item]), deps=[])

        @pytest.mark.agenteval({has_one_item: True}, cases=[Case(scenario_id="c", input="Hi", trials=3)])
        def test_deps(case, agent):
            return case.run(agent)
        """,
    )
    run = project.run()
    assert run.status == 0, run


def test_factory_gets_new_directory_that_outlives_its_teardown(wrap_factory):
    directories = []

    def create_agent(tmp_path):
        assert list(tmp_path.iterdir()) == []
        yield lambda message: str((tmp_path / "output").write_text(message))
        assert (tmp_path / "output").read_text() == "Hi"
        directories.append(tmp_path)

    for _ in range(2):
        run_agent(wrap_factory(create_agent), "Hi")
    assert len(set(directories)) == 2
    assert not any(directory.exists() for directory in directories)


@contextlib.contextmanager
def run_overlapping_trial(prepare=lambda: None):
    """Keep another trial in its first turn during the block."""
    has_started = threading.Event()
    may_finish = threading.Event()

    def generate_reply(message):
        prepare()
        has_started.set()
        return str(may_finish.wait(30))

    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_agent, generate_reply, "Hi")
        assert has_started.wait(30)
        try:
            yield
        finally:
            may_finish.set()
        future.result()


@pytest.mark.parametrize("source", ["function", *MODELS])
def test_directory_change_during_overlap_is_refused_even_if_caught(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    original_directory = Path.cwd()

    def lookup_order(order: str) -> str:
        """Change the working directory."""
        with contextlib.suppress(Exception):
            os.chdir(directory)
        return f"Order {order} shipped."

    agent = lookup_order if source == "function" else build_agent(source, lookup_order, shop.issue_refund)
    with run_overlapping_trial():
        with pytest.raises(CannotScore, match="changed the working directory"):
            run_agent(agent, "1042")
        assert Path.cwd() == original_directory


def test_trial_does_not_start_in_directory_of_another(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    original_directory = Path.cwd()
    with (
        run_overlapping_trial(lambda: os.chdir(directory)),
        pytest.raises(CannotScore, match="another trial"),
    ):
        run_agent(lambda message: str(Path("output").write_text(message)), "Hi")
    assert (Path.cwd(), list(directory.iterdir())) == (original_directory, [])
