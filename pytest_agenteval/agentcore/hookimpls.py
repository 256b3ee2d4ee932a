"""Hooks that provide AgentCore as a back end, as a source of evaluators and as a host of agents.

Every run loads this module. Its imports are function-level because pluggy reads every attribute of a plugin,
which would resolve a `lazy import`.
"""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..config import NO_JUDGE, Config
from ..evaluators.base import Evaluator
from ..evaluators.internals import get_internals
from ..model.errors import InputError

_BACKEND = "agentcore"
# An id ends in ten random letters and digits. Requiring a digit or a capital excludes misspelled words.
_UNAMBIGUOUS_ID_PATTERN = r"\w+-(?=[a-zA-Z]*\d|.+[A-Z])[a-zA-Z0-9]{10}"


def pytest_agenteval_check_config(config: Config) -> None:
    """Validate the `aws` and `online` tables."""
    if config.aws or config.online:
        from .online import read_online_config
        from .settings import read_settings

        read_settings(config)
        for name in config.online:
            read_online_config(config, name)


def pytest_agenteval_backend(backend: str, evaluator: Evaluator, config: Config) -> Evaluator | None:
    """Wrap a judge or Lambda-backed `evaluator` so that AWS runs it. Other evaluators run locally."""
    if backend != _BACKEND:
        return None
    from .account import Account
    from .remote import RemoteEvaluator

    uses_lambda = (
        evaluator.backend == _BACKEND and evaluator.name in Account.from_config(config).settings.lambdas
    )
    if isinstance(evaluator, RemoteEvaluator):
        return evaluator
    if evaluator.uses_judge or uses_lambda:
        return RemoteEvaluator(evaluator, config)
    # Mark a local model as local, so that a run without a judge does not skip it.
    if get_internals(evaluator).is_slow:
        evaluator = copy.copy(evaluator)
        evaluator.backend = "local"
    return evaluator


def pytest_agenteval_find_evaluator(name: str, config: Config) -> Evaluator | None:
    """Look up `name` in the AWS account if the project, or an evaluator based on it, uses this back end."""
    tables = [table for table in config.evaluators.values() if isinstance(table, Mapping)]
    is_remote_base = any(table.get("base") == name and table.get("backend") == _BACKEND for table in tables)
    if config.backend == _BACKEND or is_remote_base:
        from .account_evaluators import create_placeholder_evaluator, find_account_evaluator

        if config.judge == NO_JUDGE or config.dry_run:
            return create_placeholder_evaluator(name, config)
        return find_account_evaluator(name, config)
    if re.fullmatch(_UNAMBIGUOUS_ID_PATTERN, name):
        location = config.format_location("evaluators", "NAME")
        raise InputError(
            f"{name} looks like the id of an evaluator in an AWS account. Use --agenteval-backend agentcore, "
            f'or set base = "{name}" and backend = "agentcore" in {location}.'
        )
    return None


def pytest_agenteval_agent(agent: object, config: Config) -> Callable[..., Any] | None:
    """Return an agent factory if `agent` is a runtime's ARN or a table with `arn`."""
    is_arn = isinstance(agent, str) and agent.startswith("arn:")
    is_runtime_table = isinstance(agent, Mapping) and "arn" in agent
    if not (is_arn or is_runtime_table):
        return None
    from .runtime import create_agent_factory, parse_runtime

    runtime = parse_runtime(agent)
    return create_agent_factory(runtime, config) if runtime else None
