"""Registers the built-in agent adapters."""

from collections.abc import Callable, Mapping
from typing import Any

from ..config import Config
from .frameworks import find_adapter_factory


def pytest_agenteval_agent(agent: object, config: Config) -> Callable[..., Any] | None:
    if isinstance(agent, str) and agent.startswith(("http://", "https://")):
        agent = {"url": agent}
    if isinstance(agent, Mapping) and "url" in agent:
        # Not a lazy import: pluggy reads every attribute of this module, which would resolve it.
        from .http import HttpAgent

        http_agent = HttpAgent(agent, config)
        return lambda: http_agent
    return find_adapter_factory(agent)
