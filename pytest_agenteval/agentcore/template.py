"""Generation of a CloudFormation template for a project's resources, without calling AWS."""

import json
from typing import Any

from ..config import Config
from ..evaluators.base import Evaluator
from ..model.base import compute_digest
from ..model.errors import InputError
from .account_evaluators import create_placeholder_evaluator
from .resources import OnlineResource, Resources, build_aws_project
from .settings import EVALUATOR_ID_PATTERN
from .transcript import Document

_DYNAMIC_REFERENCE_PREFIX = "{{resolve:"


def build_template(config: Config) -> Document:
    """Return a template that declares the project's evaluators and online configurations."""
    resources = Resources(build_aws_project(config, _find_evaluator_by_id))
    if not resources.evaluator_definitions and not resources.online_resources:
        raise InputError(
            f"{config.format_location()}: has no evaluator or online configuration for AWS. Add one."
        )
    declarations = {}
    parameters = {}
    outputs = {}
    for name, definition in resources.evaluator_definitions.items():
        logical_id = _build_logical_id(name, "Evaluator")
        declarations[logical_id] = {
            "Type": "AWS::BedrockAgentCore::Evaluator",
            "Properties": _convert_keys_to_pascal_case(definition),
        }
        outputs[f"{logical_id}Id"] = {"Value": _build_evaluator_id_reference(name)}
    for online in resources.online_resources:
        logical_id = _build_logical_id(online.name, "Online")
        properties = _build_online_properties(online)
        if online.settings.role_arn is None:
            parameter_name = f"{logical_id}RoleArn"
            description = f"The IAM role under which AgentCore evaluates {online.name}"
            parameters[parameter_name] = {"Type": "String", "Description": description}
            properties["EvaluationExecutionRoleArn"] = {"Ref": parameter_name}
        declarations[logical_id] = {
            "Type": "AWS::BedrockAgentCore::OnlineEvaluationConfig",
            "Properties": properties,
        }
        outputs[f"{logical_id}Id"] = {"Value": {"Fn::GetAtt": [logical_id, "OnlineEvaluationConfigId"]}}
    for logical_id, declaration in declarations.items():
        if _DYNAMIC_REFERENCE_PREFIX in json.dumps(declaration):
            raise InputError(
                f"{logical_id} contains {_DYNAMIC_REFERENCE_PREFIX!r}, which CloudFormation would resolve "
                "as a dynamic reference. Remove it from the text."
            )
    template: Document = {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "AgentCore evaluators and online configurations, written by pytest-agenteval",
    }
    if parameters:
        template["Parameters"] = parameters
    template["Resources"] = declarations
    template["Outputs"] = outputs
    return template


def _build_online_properties(online: OnlineResource) -> Document:
    request = online.build_request(_build_evaluator_id_reference)
    return {
        "OnlineEvaluationConfigName": online.name,
        **_convert_keys_to_pascal_case(request),
        "ExecutionStatus": online.execution_status,
    }


def _build_evaluator_id_reference(name: str) -> Document:
    """Return the intrinsic function that resolves to the id of the evaluator `name`. `Ref` gives the ARN."""
    return {"Fn::GetAtt": [_build_logical_id(name, "Evaluator"), "EvaluatorId"]}


def _build_logical_id(name: str, suffix: str) -> str:
    """Return a unique alphanumeric logical id for the resource `name`.

    It must not depend on other resources' names, because CloudFormation replaces a resource whose id changes.
    """
    words = name.split("_")
    logical_id = "".join(word[:1].upper() + word[1:] for word in words) + suffix
    is_snake_case = all(word[:1].isalpha() and word.islower() for word in words)
    if is_snake_case:
        return logical_id
    return logical_id + compute_digest(name, 6)  # Another name could have the same PascalCase form.


def _convert_keys_to_pascal_case(value: Any) -> Any:
    """Return `value` with the first letter of every nested dictionary key in upper case."""
    if isinstance(value, dict):
        return {key[0].upper() + key[1:]: _convert_keys_to_pascal_case(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_keys_to_pascal_case(item) for item in value]
    return value


def _find_evaluator_by_id(name: str, config: Config) -> Evaluator | None:
    """Return a placeholder if `name` is an evaluator id. Raise `InputError` for any other `base`."""
    if EVALUATOR_ID_PATTERN.fullmatch(name):
        return create_placeholder_evaluator(name, config)
    if any(isinstance(table, dict) and table.get("base") == name for table in config.evaluators.values()):
        raise InputError(
            f"unknown evaluator {name!r}. In a template, refer to the account's evaluators by id."
        )
    return None
