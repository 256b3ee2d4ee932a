"""Creation and update of a project's resources in an AWS account. No resource is ever deleted."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, override

from ..model.base import to_text, truncate_text
from ..model.errors import CannotScore, InputError
from .account import CONTROL_SERVICE, Account
from .definitions import Difference, iter_differences
from .resources import OnlineResource, Resources
from .transcript import Document

_ACTIVATION_TIMEOUT_SECONDS = 600
_IN_PROGRESS_STATUSES = ("CREATING", "UPDATING")

type _ProgressCallback = Callable[[str], object]


@dataclass(frozen=True, slots=True)
class _ResourceType:
    display_name: str
    api_name: str
    """The suffix of its operations' names, such as "Evaluator" in CreateEvaluator."""
    id_key: str


_EVALUATOR = _ResourceType("evaluator", "Evaluator", "evaluatorId")
_ONLINE_CONFIG = _ResourceType("online configuration", "OnlineEvaluationConfig", "onlineEvaluationConfigId")


@dataclass(slots=True)
class Change:
    """The planned action for one resource."""

    resource_type: _ResourceType
    name: str
    deployed: Document | None
    """The resource's current state on AWS, or None if it does not exist."""
    differences: list[str] = field(default_factory=list)

    @property
    def action(self) -> str:
        if self.deployed is None:
            return "create"
        return "update" if self.differences else "keep"

    @override
    def __str__(self) -> str:
        heading = f"{self.action:6}  {self.resource_type.display_name} {self.name}"
        indented_differences = [f"{'':10}{difference}" for difference in self.differences]
        return "\n".join([heading, *indented_differences])


class Deployment:
    """A plan that makes `account` match `resources`. The constructor reads from AWS; only `apply` writes."""

    def __init__(self, resources: Resources, account: Account) -> None:
        self._resources = resources
        self._account = account
        for online in resources.online_resources:
            if online.settings.role_arn is None:
                raise InputError(
                    f"{online.location}: 'role_arn' is missing. AWS runs the evaluators under that role."
                )
        self._evaluator_ids_by_name: dict[str, str] = {}
        summaries = account.iter_items(
            CONTROL_SERVICE, "ListOnlineEvaluationConfigs", "onlineEvaluationConfigs"
        )
        self._online_summaries = {summary["onlineEvaluationConfigName"]: summary for summary in summaries}
        self._evaluator_changes = [self._plan_evaluator(name) for name in resources.evaluator_definitions]
        self._online_changes = [self._plan_online_config(online) for online in resources.online_resources]
        self._locked_evaluators_by_config = self._find_locked_evaluators()

    @property
    def changes(self) -> list[Change]:
        return [*self._evaluator_changes, *self._online_changes]

    def _plan_evaluator(self, name: str) -> Change:
        deployed = self._account.fetch_evaluator(name)
        if deployed is None:
            return Change(_EVALUATOR, name, None)
        self._evaluator_ids_by_name[name] = deployed["evaluatorId"]
        return _plan_update(_EVALUATOR, name, self._resources.evaluator_definitions[name], deployed)

    def _plan_online_config(self, online: OnlineResource) -> Change:
        summary = self._online_summaries.get(online.name)
        if summary is None:
            return Change(_ONLINE_CONFIG, online.name, None)
        deployed = self._fetch_resource(_ONLINE_CONFIG, summary[_ONLINE_CONFIG.id_key])
        expected = online.build_request(
            lambda name: self._evaluator_ids_by_name.get(name, f"(the new {name})")
        )
        expected["executionStatus"] = online.execution_status
        return _plan_update(
            _ONLINE_CONFIG, online.name, _sort_evaluator_ids(expected), _sort_evaluator_ids(deployed)
        )

    def _find_locked_evaluators(self) -> dict[str, list[str]]:
        """Return the names of evaluators to update, by the enabled online configuration that locks them."""
        locked_names_by_id = {
            self._evaluator_ids_by_name[change.name]: change.name
            for change in self._evaluator_changes
            if change.deployed and change.differences and change.deployed.get("lockedForModification")
        }
        if not locked_names_by_id:
            return {}
        locked_names_by_config = {}
        for config_name, summary in self._online_summaries.items():
            if summary["executionStatus"] != "ENABLED":
                continue
            deployed = self._fetch_resource(_ONLINE_CONFIG, summary[_ONLINE_CONFIG.id_key])
            locked_names = [
                locked_names_by_id[evaluator_id]
                for evaluator_id in _list_evaluator_ids(deployed)
                if evaluator_id in locked_names_by_id
            ]
            if locked_names:
                locked_names_by_config[config_name] = locked_names
        return locked_names_by_config

    def check_locks(self, *, pause: bool) -> None:
        """Raise `CannotScore` if an evaluator to update is locked by a configuration that stays enabled.

        `pause` allows the project's own online configurations to be disabled during the update.
        """
        project_configs = {online.name: online for online in self._resources.online_resources}
        for config_name, evaluator_names in self._locked_evaluators_by_config.items():
            online = project_configs.get(config_name)
            if online is None:
                fix = "It is not this project's, so disable it yourself"
            elif pause or not online.settings.enabled:
                continue
            else:
                fix = "Deploy with --pause to disable it during the update"
            raise CannotScore(
                f"{' and '.join(evaluator_names)} cannot be updated: AWS locks an evaluator while an enabled "
                f"online configuration uses it, as {config_name} does. {fix}, or give the new version "
                "another name. Nothing was changed."
            )

    def apply(self, report_progress: _ProgressCallback) -> None:
        """Create or update the evaluators, then the online configurations, and wait until each is ACTIVE."""
        with contextlib.ExitStack() as exit_stack:
            for online in self._resources.online_resources:
                if online.name in self._locked_evaluators_by_config:
                    exit_stack.enter_context(self._pause_online_config(online, report_progress))
            for change in self._evaluator_changes:
                request = dict(self._resources.evaluator_definitions[change.name])
                create_fields = {"evaluatorName": request.pop("evaluatorName")}
                evaluator_id = self._apply_change(change, request, create_fields, {}, report_progress)
                self._evaluator_ids_by_name[change.name] = evaluator_id
        for change, online in zip(self._online_changes, self._resources.online_resources, strict=True):
            request = online.build_request(self._evaluator_ids_by_name.__getitem__)
            create_fields = {
                "onlineEvaluationConfigName": online.name,
                "enableOnCreate": online.settings.enabled,
            }
            update_fields = {"executionStatus": online.execution_status}
            self._apply_change(change, request, create_fields, update_fields, report_progress)

    @contextlib.contextmanager
    def _pause_online_config(
        self, online: OnlineResource, report_progress: _ProgressCallback
    ) -> Iterator[None]:
        """Disable `online` inside the context, and enable it on exit unless its settings disable it."""
        config_id = self._online_summaries[online.name][_ONLINE_CONFIG.id_key]

        def set_execution_status(status: str) -> None:
            self._update_resource(_ONLINE_CONFIG, config_id, {"executionStatus": status})
            report_progress(f"{status.lower()} online configuration {online.name}")

        try:
            set_execution_status("DISABLED")
            yield
        finally:  # A failed update must not leave live traffic unevaluated.
            if online.settings.enabled:
                set_execution_status("ENABLED")

    def _apply_change(
        self,
        change: Change,
        request: Document,
        create_fields: Document,
        update_fields: Document,
        report_progress: _ProgressCallback,
    ) -> str:
        """Send `request` with `create_fields` or `update_fields`, as `change` requires, and return the id."""
        resource_type = change.resource_type
        if change.deployed is None:
            operation = f"Create{resource_type.api_name}"
            response = self._account.call_operation(CONTROL_SERVICE, operation, **request, **create_fields)
            resource_id = str(response[resource_type.id_key])
            self._wait_until_active(resource_type, resource_id)
        else:
            resource_id = str(change.deployed[resource_type.id_key])
            if change.deployed["status"] in _IN_PROGRESS_STATUSES:
                self._wait_until_active(resource_type, resource_id)
            if not change.differences:
                return resource_id
            self._update_resource(resource_type, resource_id, {**request, **update_fields})
        report_progress(f"{change.action}d {resource_type.display_name} {change.name} ({resource_id})")
        return resource_id

    def _update_resource(self, resource_type: _ResourceType, resource_id: str, request: Document) -> None:
        operation = f"Update{resource_type.api_name}"
        self._account.call_operation(
            CONTROL_SERVICE, operation, **{resource_type.id_key: resource_id}, **request
        )
        self._wait_until_active(resource_type, resource_id)

    def _fetch_resource(self, resource_type: _ResourceType, resource_id: str) -> Any:
        operation = f"Get{resource_type.api_name}"
        return self._account.call_operation(CONTROL_SERVICE, operation, **{resource_type.id_key: resource_id})

    def _wait_until_active(self, resource_type: _ResourceType, resource_id: str) -> None:
        """Poll the resource until it is ACTIVE. Raise `CannotScore` on a failure status or a timeout."""
        deadline = time.monotonic() + _ACTIVATION_TIMEOUT_SECONDS
        resource = self._fetch_resource(resource_type, resource_id)
        while resource["status"] in _IN_PROGRESS_STATUSES and time.monotonic() < deadline:
            time.sleep(min(2, self._account.settings.poll_interval))
            resource = self._fetch_resource(resource_type, resource_id)
        if resource["status"] != "ACTIVE":
            reason = f": {resource['failureReason']}" if resource.get("failureReason") else ""
            raise CannotScore(
                f"the {resource_type.display_name} {resource_id} is {resource['status']}, not ACTIVE{reason}."
            )


def _plan_update(resource_type: _ResourceType, name: str, expected: Document, deployed: Document) -> Change:
    """Return the change that turns `deployed` into `expected`. Raise `CannotScore` if it is unusable."""
    status = deployed["status"]
    if status in ("CREATE_FAILED", "DELETING"):
        raise CannotScore(
            f"the {resource_type.display_name} {name} is {status} on AWS. Delete it, then deploy again."
        )
    differences = [_format_difference(difference) for difference in iter_differences(expected, deployed)]
    if status not in ("ACTIVE", *_IN_PROGRESS_STATUSES):
        differences.append(f"status: {status} -> ACTIVE")
    return Change(resource_type, name, deployed, differences)


def _list_evaluator_ids(online_config: Document) -> list[str]:
    return [evaluator["evaluatorId"] for evaluator in online_config.get("evaluators", [])]


def _sort_evaluator_ids(online_config: Document) -> Document:
    """Return a copy whose `evaluators` is a sorted list of ids, so that their order is not a difference."""
    return {**online_config, "evaluators": sorted(_list_evaluator_ids(online_config))}


def _format_difference(difference: Difference) -> str:
    """Return one line of the form `path: old -> new`."""
    old_text = " ".join(to_text(difference.actual).split())
    new_text = " ".join(to_text(difference.expected).split())
    common_prefix_length = _count_common_prefix(old_text, new_text)
    if common_prefix_length > 60:  # Start shortly before the first differing character.
        start_index = common_prefix_length - 20
        old_text = f"...{old_text[start_index:]}"
        new_text = f"...{new_text[start_index:]}"
    short_path = ".".join(difference.path.split(".")[-2:])
    return f"{short_path}: {truncate_text(old_text, 100)} -> {truncate_text(new_text, 100)}"


def _count_common_prefix(first: str, second: str) -> int:
    """Return the number of leading characters that `first` and `second` have in common."""
    for index, (first_character, second_character) in enumerate(zip(first, second, strict=False)):
        if first_character != second_character:
            return index
    return min(len(first), len(second))
