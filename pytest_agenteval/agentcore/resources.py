"""The evaluators and online configurations that a project defines, as input for deployments and templates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ..config import Config
from ..engine.planning import merge_stacks
from ..engine.project import Project
from ..evaluators.base import Evaluator
from ..evaluators.evidence import REFERENCE_BY_PLACEHOLDER
from ..model.errors import InputError, format_suggestion
from .account import Account
from .definitions import (
    build_definition,
    build_deployed_name,
    format_description,
    get_managed_id,
    is_deployable,
)
from .online import OnlineConfig, format_reference_error, read_online_config
from .remote import RemoteEvaluator
from .transcript import Document

MAX_ONLINE_EVALUATORS = 25
# AWS also treats the actual trajectory as a reference.
_FORBIDDEN_ONLINE_PLACEHOLDERS = frozenset({*REFERENCE_BY_PLACEHOLDER, "actual_tool_trajectory"})


@dataclass(frozen=True, slots=True)
class OnlineResource:
    """An online configuration with its stack resolved to evaluators on AWS."""

    name: str
    settings: OnlineConfig
    location: str
    existing_evaluator_ids: list[str]
    """The ids of managed evaluators, and of evaluators that only the account defines."""
    project_evaluator_names: list[str]
    """The names on AWS of the evaluators that are deployed together with this configuration."""

    def build_request(self, get_evaluator_id: Callable[[str], Any]) -> Document:
        """Return the fields common to create and update requests. `get_evaluator_id` maps a name to an id."""
        settings = self.settings
        evaluator_ids = [*self.existing_evaluator_ids, *map(get_evaluator_id, self.project_evaluator_names)]
        return {
            "description": format_description(settings.description),
            "rule": {
                "samplingConfig": {"samplingPercentage": settings.sampling_percentage},
                "sessionConfig": {"sessionTimeoutMinutes": settings.session_timeout_minutes},
            },
            "dataSourceConfig": {
                "cloudWatchLogs": {
                    "logGroupNames": settings.log_groups,
                    "serviceNames": [settings.service_name],
                }
            },
            "evaluators": [{"evaluatorId": evaluator_id} for evaluator_id in evaluator_ids],
            "evaluationExecutionRoleArn": settings.role_arn,
        }

    @property
    def execution_status(self) -> str:
        return "ENABLED" if self.settings.enabled else "DISABLED"


def build_aws_project(config: Config, find_evaluator: Callable[[str, Config], Evaluator | None]) -> Project:
    """Return the project on the local back end, with `find_evaluator` resolving undefined evaluator names."""
    project = Project(config.replace(backend="local"))
    project.registry.register(SimpleNamespace(pytest_agenteval_find_evaluator=find_evaluator), "account")
    return project


class Resources:
    """A project's AWS resources. The constructor validates all of them, before any is created or updated."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._config = project.config
        self.evaluator_definitions: dict[str, Document] = {}
        """The CreateEvaluator requests, by the evaluator's name on AWS."""
        self.local_evaluator_names: list[str] = []
        """The configured evaluators that do not run on AWS."""
        declared_evaluators = {evaluator.name: evaluator for evaluator in self._iter_declared_evaluators()}
        self.online_resources = [self._build_online_resource(name) for name in self._config.online]
        for evaluator in declared_evaluators.values():
            if evaluator.backend != "local" and (
                _get_existing_id(evaluator) or self._add_definition(evaluator)
            ):
                continue
            if evaluator.name in self._config.evaluators:
                self.local_evaluator_names.append(evaluator.name)
        for name in Account.from_config(self._config).settings.lambdas:
            if (
                name in declared_evaluators
                or build_deployed_name(name, self._config) in self.evaluator_definitions
            ):
                continue
            raise InputError(
                f"{self._config.format_location('aws', 'lambdas')}: no evaluator is named {name!r}. "
                f"{format_suggestion(name, declared_evaluators)}"
            )

    def _iter_declared_evaluators(self) -> Iterator[Evaluator]:
        """Yield the project's own evaluators, then those in its named stacks and its default stack."""
        project = self._project
        yield from map(_unwrap_remote, project.catalog.list_project_evaluators().values())
        location = self._config.format_location()
        named_stacks = [project.stacks.resolve(name, name, location) for name in self._config.stacks]
        for stack in filter(None, [*named_stacks, project.default_stack]):
            for entry in merge_stacks([stack]):
                yield _unwrap_remote(entry.evaluator)

    def _add_definition(self, evaluator: Evaluator) -> str | None:
        """Add `evaluator` to `evaluator_definitions` and return its name on AWS; None if not deployable."""
        if not is_deployable(evaluator, self._config):
            return None
        definition = build_definition(evaluator, self._config)
        deployed_name: str = definition["evaluatorName"]
        if self.evaluator_definitions.setdefault(deployed_name, definition) != definition:
            raise InputError(f"two different evaluators are named {evaluator.name!r}. Rename one.")
        return deployed_name

    def _build_online_resource(self, name: str) -> OnlineResource:
        """Resolve the table `online.<name>`. Raise `InputError` unless AWS can run its entire stack."""
        settings = read_online_config(self._config, name)
        location = self._config.format_location("online", name)
        for key in ("log_groups", "service_name"):
            if not getattr(settings, key):
                raise InputError(f"{location}: {key!r} is missing. AWS needs it to find the sessions.")
        entries = merge_stacks([self._project.stacks.resolve(settings.stack, name, location)])
        existing_ids = []
        deployed_names = []
        errors = []
        for evaluator in dict.fromkeys(_unwrap_remote(entry.evaluator) for entry in entries):
            if _uses_references(evaluator):
                errors.append(format_reference_error(evaluator, _FORBIDDEN_ONLINE_PLACEHOLDERS))
            elif evaluator.backend != "local" and (existing_id := _get_existing_id(evaluator)):
                existing_ids.append(existing_id)
            elif evaluator.backend != "local" and (deployed_name := self._add_definition(evaluator)):
                deployed_names.append(deployed_name)
            else:
                errors.append(self._format_local_only_error(evaluator))
        existing_ids = list(dict.fromkeys(existing_ids))
        deployed_names = list(dict.fromkeys(deployed_names))
        evaluator_count = len(existing_ids) + len(deployed_names)
        if not errors and not 1 <= evaluator_count <= MAX_ONLINE_EVALUATORS:
            errors.append(
                f"the stack has {evaluator_count} evaluators, but AWS requires 1 to {MAX_ONLINE_EVALUATORS}."
            )
        if errors:
            raise InputError("\n".join(f"{location}: {error}" for error in errors))
        resource_name = build_deployed_name(name, self._config)
        return OnlineResource(resource_name, settings, location, existing_ids, deployed_names)

    def _format_local_only_error(self, evaluator: Evaluator) -> str:
        """Return the message for an online stack that includes `evaluator`, which AWS cannot run."""
        message = f"AWS cannot run {evaluator.name}, so it would check only part of the stack."
        if callable(evaluator) and evaluator.backend != "local":
            location = self._config.format_location("aws", "lambdas")
            return f"{message} Set its Lambda function's ARN in {location}."
        return f"{message} Remove it from this stack, or run the stack with `agenteval monitor`."


def _uses_references(evaluator: Evaluator) -> bool:
    """Return whether `evaluator` needs a reference, or uses a placeholder that AWS forbids online."""
    placeholders = getattr(evaluator, "placeholders", ())
    return bool(evaluator.needs) or not _FORBIDDEN_ONLINE_PLACEHOLDERS.isdisjoint(placeholders)


def _get_existing_id(evaluator: Evaluator) -> str | None:
    """Return the id of `evaluator` on AWS if it needs no deployment, or None."""
    if isinstance(evaluator, RemoteEvaluator):
        return evaluator.evaluator_id
    return get_managed_id(evaluator)


def _unwrap_remote(evaluator: Evaluator) -> Evaluator:
    """Return the project's evaluator that a `RemoteEvaluator` wraps, or any other `evaluator` unchanged."""
    if isinstance(evaluator, RemoteEvaluator) and not evaluator.account_definition:
        return evaluator.local
    return evaluator
