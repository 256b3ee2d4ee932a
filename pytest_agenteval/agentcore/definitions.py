"""Mapping of a project's evaluators to managed evaluator ids or to definitions to deploy."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..config import Config
from ..evaluators.base import Evaluator, get_origin
from ..evaluators.internals import get_internals
from ..evaluators.llm import LLMJudge
from ..evaluators.rubric import NAME_PATTERN, NAME_RULE, Rubric
from ..model.base import truncate_text
from ..model.errors import InputError
from ..model.gate import ScalePoint
from .account import Account
from .settings import MANAGED_PREFIXES
from .transcript import Document

# AWS fills in defaults, so a key that only the deployed definition has is not a difference, except for these.
_KEYS_WITHOUT_DEFAULT = ("temperature", "filters")
_MAX_DESCRIPTION_CHARACTERS = 200


class Difference(NamedTuple):
    """A value that differs between a deployed definition and the project's."""

    path: str
    actual: Any
    expected: Any


def get_managed_base_id(evaluator: Evaluator) -> str | None:
    """Return the id of the managed evaluator that equals `evaluator` apart from name, gates and model."""
    origin = get_origin(evaluator)
    if not origin.name.startswith(MANAGED_PREFIXES) or not origin.uses_judge:
        return None
    if not get_internals(evaluator).is_customized:
        return origin.name
    if origin.name == "Builtin.Correctness":
        # `reference = false` needs no custom definition: AWS judges without a reference if none is sent.
        reference_free = get_internals(origin).derive(origin.name, {"reference": False}, origin.name)
        if evaluator.prompts() == reference_free.prompts():
            return origin.name
    return None


def get_managed_id(evaluator: Evaluator) -> str | None:
    """Return the id of the managed evaluator that can run as `evaluator` without a deployment, or None."""
    return None if evaluator.judge else get_managed_base_id(evaluator)


def build_deployed_name(name: str, config: Config) -> str:
    """Return `name` with the `prefix` setting prepended. Raise `InputError` if AWS would reject it."""
    deployed_name = Account.from_config(config).settings.prefix + name
    if not NAME_PATTERN.fullmatch(deployed_name):
        raise InputError(f"{deployed_name!r} is not a valid AWS resource name. Rename it: {NAME_RULE}.")
    return deployed_name


def is_deployable(evaluator: Evaluator, config: Config) -> bool:
    """Return whether `evaluator` has a Lambda function, or is a judge that AWS can define."""
    if not evaluator.uses_judge:
        return evaluator.name in Account.from_config(config).settings.lambdas
    return isinstance(evaluator, LLMJudge) or get_managed_base_id(evaluator) is not None


def build_definition(evaluator: Evaluator, config: Config) -> Document:
    """Return the CreateEvaluator request for `evaluator`, which must be deployable."""
    evaluator_config: Document
    if not evaluator.uses_judge:
        evaluator_config = {"codeBased": {"lambdaConfig": _build_lambda_config(evaluator, config)}}
    elif base_id := get_managed_base_id(evaluator):
        model_config = _build_model_config(evaluator, config)
        evaluator_config = {"derived": {"baseEvaluatorId": base_id, "modelConfig": model_config}}
    else:
        assert isinstance(evaluator, LLMJudge)
        evaluator_config = {
            "llmAsAJudge": {
                "instructions": _build_instructions(evaluator),
                "ratingScale": _build_rating_scale(evaluator.rubric),
                "modelConfig": _build_model_config(evaluator, config),
            }
        }
    return {
        "evaluatorName": build_deployed_name(evaluator.name, config),
        "level": evaluator.level,
        "description": format_description(evaluator.description),
        "evaluatorConfig": evaluator_config,
    }


def _build_instructions(judge: LLMJudge) -> str:
    """Return the rubric's instructions, with a placeholder appended for each section that they omit.

    A local judge always receives the content that it rates. On AWS, it receives only the placeholders.
    """
    omitted_sections = [name for name in judge.sections if name not in judge.placeholders]
    placeholders = [f"<{name}>{{{name}}}</{name}>" for name in omitted_sections]
    return "\n\n".join([judge.rubric.instructions, *placeholders])


def format_description(text: str) -> str:
    """Return `text` on one line and within AWS's length limit, or a default if it is empty."""
    single_line = " ".join(text.split())
    return truncate_text(single_line, _MAX_DESCRIPTION_CHARACTERS) or "Deployed by pytest-agenteval."


def _build_lambda_config(evaluator: Evaluator, config: Config) -> Document:
    if list(evaluator.parts) != [""]:
        raise InputError(
            f"{evaluator.name} has several dimensions, but a Lambda evaluator returns one score. "
            "Write one function per dimension."
        )
    function = Account.from_config(config).settings.lambdas[evaluator.name]
    return {"lambdaArn": function.arn, "lambdaTimeoutInSeconds": function.timeout}


def _build_model_config(evaluator: Evaluator, config: Config) -> Document:
    """Return the `modelConfig` for `evaluator`. Raise `InputError` unless its judge is a Bedrock model."""
    judge = evaluator.judge or Account.from_config(config).settings.judge or config.judge
    judge = judge and config.get_judge_settings(judge).model
    if not judge or not judge.startswith("bedrock:"):
        table_path = ("evaluators", evaluator.name) if evaluator.judge else ("aws",)
        actual_judge = f", not {judge}" if judge else ""
        raise InputError(
            f"{evaluator.name} needs a Bedrock model to run on AWS{actual_judge}. "
            f'Set judge = "bedrock:MODEL_ID" in {config.format_location(*table_path)}.'
        )
    inference_config: Document = {"maxTokens": config.judge_max_tokens}
    if config.judge_temperature is not None:
        if config.judge_temperature > 1:
            raise InputError(
                f"{config.format_location()}: judge_temperature is {config.judge_temperature:g}. "
                "Set it to a value from 0 to 1, which is the range that Bedrock allows."
            )
        inference_config["temperature"] = config.judge_temperature
    model = {"modelId": judge.removeprefix("bedrock:"), "inferenceConfig": inference_config}
    return {"bedrockEvaluatorModelConfig": model}


def _build_rating_scale(rubric: Rubric) -> Document:
    if rubric.scale is not None:
        return _convert_scale(rubric.scale)
    dimensions = [
        {
            "dimensionName": part,
            "dimensionInstruction": dimension.instructions,
            "dimensionRatingScale": _convert_scale(dimension.scale),
        }
        for part, dimension in rubric.dimensions.items()
    ]
    return {"multiDimensional": dimensions}


def _convert_scale(scale: Sequence[ScalePoint]) -> Document:
    """Return `scale` as AWS's `categorical` or `numerical` rating scale."""
    points = [
        {**point.model_dump(exclude_none=True), "definition": point.definition or point.label}
        for point in scale
    ]
    scale_type = "categorical" if scale[0].value is None else "numerical"
    return {scale_type: points}


def iter_differences(expected: Any, actual: Any, path: str = "") -> Iterator[Difference]:
    """Yield each nested value in which the deployed definition `actual` differs from `expected`."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        removed_keys = [
            key for key in _KEYS_WITHOUT_DEFAULT if key not in expected and actual.get(key) not in (None, [])
        ]
        for key in (*expected, *removed_keys):
            yield from iter_differences(expected.get(key), actual.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from iter_differences(expected_item, actual_item, f"{path}[{index}]")
    elif isinstance(expected, float) and isinstance(actual, int | float):
        if not math.isclose(expected, actual, rel_tol=1e-6):  # AWS stores some numbers as 32-bit floats.
            yield Difference(path, actual, expected)
    elif expected != actual:
        yield Difference(path, actual, expected)
