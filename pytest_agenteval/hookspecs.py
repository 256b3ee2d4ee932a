"""The hooks through which packages, and our own built-ins, extend pytest-agenteval.

Implement them as plain functions of the same name: in a module named by a `pytest_agenteval` entry
point or by `plugins` in the configuration, or (under pytest only) in a conftest.py.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from .config import Config, JudgeSettings
    from .evaluators.base import Evaluator
    from .judges.protocol import JudgeClient
    from .model.case import Case
    from .model.run import Run
    from .model.session import Session

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_agenteval_evaluators() -> Iterable[Evaluator] | None:
    """Evaluators that stacks may name. Import heavy libraries in their `prepare`, not here."""


@hookspec
def pytest_agenteval_stacks() -> Mapping[str, Mapping[str, Any]] | None:
    """Stacks by name, written as in the configuration."""


@hookspec(firstresult=True)
def pytest_agenteval_judge(
    provider: str, model: str, config: Config, settings: JudgeSettings
) -> JudgeClient | None:
    """Return a client for `provider:model` with `settings`. Raise `InputError` if it lacks credentials."""


@hookspec(firstresult=True)
def pytest_agenteval_agent(agent: object, config: Config) -> Callable[..., Any] | None:
    """For an agent that is not a plain callable, an `agent_factory` that gives each trial its own copy."""


@hookspec(firstresult=True)
def pytest_agenteval_read_sessions(document: Any, path: Path) -> list[Session] | None:
    """The sessions in a parsed file, or None if it is in another format."""


@hookspec(firstresult=True)
def pytest_agenteval_read_cases(document: Any, path: Path) -> list[Case] | None:
    """The cases in a parsed file, or None if it is in another format."""


@hookspec(firstresult=True)
def pytest_agenteval_backend(backend: str, evaluator: Evaluator, config: Config) -> Evaluator | None:
    """Return the replacement for `evaluator` on a back end other than "local"."""


@hookspec(firstresult=True)
def pytest_agenteval_find_evaluator(name: str, config: Config) -> Evaluator | None:
    """Return an evaluator that is not listed, such as one in an AWS account."""


@hookspec
def pytest_agenteval_check_config(config: Config) -> None:
    """Raise InputError for a mistake in a plugin's own settings."""


@hookspec
def pytest_agenteval_report(run: Run, paths: Mapping[str, Path]) -> None:
    """Write a report of a finished run. `paths` holds the requested files, by format."""
