"""Evaluators that are defined in the AWS account and not in the project."""

import copy
from typing import Any, override

from ..config import Config
from ..evaluators.base import Evaluator, Target
from ..evaluators.evidence import REFERENCE_BY_PLACEHOLDER, SKILL_PLACEHOLDERS
from ..evaluators.hookimpls import pytest_agenteval_evaluators
from ..evaluators.internals import InternalEvaluator
from ..evaluators.rubric import PLACEHOLDER_PATTERN
from ..evaluators.skills import find_skill_loads
from ..model.case import REFERENCE_FIELDS, Case
from ..model.errors import CannotScore, InputError
from ..model.gate import Gate, Metric, ScalePoint
from ..model.session import Session
from .account import Account
from .remote import RemoteEvaluator
from .transcript import Document

_UNKNOWN_SCALE_METRIC = Metric(low=None, high=None, threshold=None)


class _MetadataEvaluator(InternalEvaluator):
    """The scales, references and targets of an account's evaluator. It does not score."""

    targets_skill_loads_only = False

    @override
    def select_targets(self, session: Session, case: Case) -> list[Target]:
        targets = super().select_targets(session, case)
        if not self.targets_skill_loads_only:
            return targets
        load_indexes = {(load.turn_index, load.call_index) for load in find_skill_loads(session)}
        return [target for target in targets if (target.turn_index, target.call_index) in load_indexes]


class _PlaceholderEvaluator(InternalEvaluator):
    """An evaluator whose definition is unknown, and that therefore accepts any gate on any dimension."""

    reads = frozenset(REFERENCE_FIELDS)

    @override
    def get_metric(self, part: str, gate: Gate) -> Metric:
        return Metric(low=None, high=None)


def create_placeholder_evaluator(name: str, config: Config) -> RemoteEvaluator | None:
    """Return a placeholder for the account's evaluator `name` without calling AWS; None for a dotted name."""
    if "." in name:  # More likely a misspelled id than a managed evaluator that is newer than this package.
        return None
    local = _PlaceholderEvaluator()
    local.name = name
    return RemoteEvaluator(local, config, {"evaluatorName": name, "evaluatorId": name})


def find_account_evaluator(name: str, config: Config) -> RemoteEvaluator | None:
    """Return the account's evaluator with this name or id, or None. Raise `InputError` if it is unusable."""
    try:
        definition = Account.from_config(config).fetch_evaluator(name)
    except (CannotScore, InputError) as error:
        raise InputError(
            f"the project defines no evaluator {name!r}, and the lookup in the AWS account failed: {error}"
        ) from None
    if definition is None:
        return None
    if definition["status"] != "ACTIVE":
        raise InputError(f"the account's evaluator {name} is {definition['status']}, not ACTIVE.")
    if "level" not in definition:
        raise InputError(f"the AWS definition of {name} has no `level`, so its targets cannot be selected.")
    local = _build_metadata_evaluator(definition.get("evaluatorConfig", {}))
    local.name = name
    local.level = definition["level"]
    local.description = definition.get("description", "")
    return RemoteEvaluator(local, config, definition)


def _build_metadata_evaluator(evaluator_config: Document) -> Evaluator:
    """Return an evaluator with the scales and required references that `evaluator_config` defines."""
    base_id = evaluator_config.get("derived", {}).get("baseEvaluatorId")
    for base in pytest_agenteval_evaluators():
        if base.name == base_id:
            derived = copy.copy(base)
            derived.base = base
            return derived
    if judge_config := evaluator_config.get("llmAsAJudge"):
        return _build_judge_metadata(judge_config)
    evaluator = _MetadataEvaluator()
    if "codeBased" in evaluator_config:
        evaluator.parts = {"": _UNKNOWN_SCALE_METRIC}
    else:  # A managed evaluator that is newer than this package. AWS does not report its direction.
        evaluator.parts = {"": Metric(direction=None, threshold=None)}
    return evaluator


def _build_judge_metadata(judge_config: Document) -> Evaluator:
    """Return an evaluator with the scales and required references of an `llmAsAJudge` configuration."""
    rating_scale = judge_config["ratingScale"]
    dimensions = rating_scale.get("multiDimensional", [])
    scales_by_part = {
        dimension["dimensionName"]: dimension["dimensionRatingScale"] for dimension in dimensions
    }
    if not scales_by_part:
        scales_by_part = {"": rating_scale}
    instructions = [judge_config["instructions"]]
    instructions += [dimension["dimensionInstruction"] for dimension in dimensions]
    placeholders = set(PLACEHOLDER_PATTERN.findall(" ".join(instructions)))

    evaluator = _MetadataEvaluator()
    evaluator.parts = {part: _convert_to_metric(scale) for part, scale in scales_by_part.items()}
    evaluator.needs = frozenset(
        REFERENCE_BY_PLACEHOLDER[name] for name in placeholders if name in REFERENCE_BY_PLACEHOLDER
    )
    evaluator.needs_tools = "actual_tool_trajectory" in placeholders
    evaluator.targets_skill_loads_only = not placeholders.isdisjoint(SKILL_PLACEHOLDERS)
    return evaluator


def _convert_to_metric(rating_scale: dict[str, Any]) -> Metric:
    (points,) = rating_scale.values()
    return Metric.from_scale([ScalePoint(**point) for point in points])
