"""Helpers that run live agents in the test process."""

import importlib.util
import sys

from harness.data import REPOSITORY
from pytest_agenteval import Case

EXAMPLES = REPOSITORY / "examples/agents"


def run_agent(agent, *turns, **fields):
    return Case(scenario_id="case", turns=list(turns), **fields).run(agent)


def get_tool_calls(session):
    return [(call.name, call.arguments) for call in session.tool_calls]


def import_example(name):
    """Import an example module, such as "strands_agent/offline". All share one `shop` module."""
    if "shop" not in sys.modules:
        sys.modules["shop"] = _load_module("shop")
    return sys.modules["shop"] if name == "shop" else _load_module(name)


def _load_module(name):
    spec = importlib.util.spec_from_file_location(name.replace("/", "_"), EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
