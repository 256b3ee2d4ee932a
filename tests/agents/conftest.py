import pytest

from pytest_agenteval.agents.factory import AgentFactory
from pytest_agenteval.config import Config
from pytest_agenteval.hooks import PluginRegistry


@pytest.fixture
def wrap_factory():
    """A function that wraps a factory in an `AgentFactory`, as the `agent_factory` setting does."""
    return lambda factory: AgentFactory(factory, PluginRegistry().hook, Config())
