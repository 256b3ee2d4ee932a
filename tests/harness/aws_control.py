"""Fake AgentCore control plane: evaluators and online configurations."""

# Requests are dispatched by the operation and parameter names of the AWS API.
# ruff: noqa: N802, N803

import copy
import itertools
import re
import struct

from harness.aws_protocol import ServiceError

_MANAGED_IDS_BY_LEVEL = {
    "SESSION": """Builtin.GoalSuccessRate Builtin.TrajectoryExactOrderMatch Builtin.TrajectoryInOrderMatch
        Builtin.TrajectoryAnyOrderMatch ThirdParty.DeepEval.ConversationCompleteness
        ThirdParty.DeepEval.KnowledgeRetention ThirdParty.DeepEval.TurnRelevancy
        ThirdParty.DeepEval.GoalAccuracy ThirdParty.DeepEval.ToolUse""",
    "TRACE": """Builtin.Correctness Builtin.Faithfulness Builtin.Helpfulness Builtin.ResponseRelevance
        Builtin.Coherence Builtin.Conciseness Builtin.InstructionFollowing Builtin.Refusal Builtin.Harmfulness
        Builtin.Stereotyping ThirdParty.DeepEval.Bias ThirdParty.DeepEval.Toxicity
        ThirdParty.DeepEval.PIILeakage ThirdParty.DeepEval.TaskCompletion ThirdParty.DeepEval.Summarization
        ThirdParty.AutoEval.Security ThirdParty.AutoEval.Possible ThirdParty.AutoEval.Humor""",
    "TOOL_CALL": """Builtin.ToolSelectionAccuracy Builtin.ToolParameterAccuracy Builtin.SkillSelectionAccuracy
        Builtin.SkillInstructionFollowing""",
}
MANAGED_EVALUATOR_LEVELS = {
    name: level for level, names in _MANAGED_IDS_BY_LEVEL.items() for name in names.split()
}
_REFERENCE_PLACEHOLDERS = {
    "assertions",
    "expected_tool_trajectory",
    "actual_tool_trajectory",
    "expected_response",
}
_PLACEHOLDERS = {
    "SESSION": {"context", "available_tools", *_REFERENCE_PLACEHOLDERS} - {"expected_response"},
    "TRACE": {"context", "assistant_turn", "expected_response"},
    "TOOL_CALL": {"context", "available_tools", "tool_turn", "invoked_skill", "skill_content"}
    | {"available_skills", "user_message"},
}
_TYPES = {"llmAsAJudge": "Custom", "codeBased": "CustomCode", "derived": "CustomDerived"}
_ARN_PREFIX = "arn:aws:bedrock-agentcore:us-east-1:123456789012"
_TIMESTAMPS = {"createdAt": 1790000000, "updatedAt": 1790000000}


def find_placeholders(evaluator):
    judge = evaluator.get("evaluatorConfig", {}).get("llmAsAJudge", {"instructions": "", "ratingScale": {}})
    dimensions = judge["ratingScale"].get("multiDimensional", [])
    instructions = [judge["instructions"], *(dimension["dimensionInstruction"] for dimension in dimensions)]
    return set(re.findall(r"\{(\w+)\}", " ".join(instructions)))


class Control:
    def __init__(self):
        self.evaluators = {
            name: {
                "evaluatorId": name,
                "evaluatorName": name,
                "evaluatorArn": f"arn:aws:bedrock-agentcore:::evaluator/{name}",
                "evaluatorType": name.split(".")[0],
                "level": level,
                "status": "ACTIVE",
                **_TIMESTAMPS,
            }
            for name, level in MANAGED_EVALUATOR_LEVELS.items()
        }
        self.online = {}
        self.failing_names = set()
        """The names of resources whose next change fails."""
        self._id_counter = itertools.count(1)

    def add(self, name, level, configuration):
        """Create an active evaluator that the product did not deploy, and return its id."""
        response = self.CreateEvaluator(evaluatorName=name, level=level, evaluatorConfig=configuration)
        resource_id = response["evaluatorId"]
        self.evaluators[resource_id]["status"] = "ACTIVE"
        return resource_id

    def find(self, name):
        """Return the evaluator or online configuration called `name`."""
        resources = [*self.evaluators.values(), *self.online.values()]
        (match,) = (resource for resource in resources if _get_name(resource) == name)
        return match

    def get_active_evaluator(self, evaluator_id):
        if _get_resource(self.evaluators, evaluator_id)["status"] != "ACTIVE":
            raise ServiceError("Conflict", f"{evaluator_id} is not active")
        return self.evaluators[evaluator_id]

    def _poll_resource(self, resource):
        """Return a copy of `resource`, then complete its pending change, so one poll sees it in progress."""
        snapshot = copy.deepcopy(resource)
        if resource["status"] in ("CREATING", "UPDATING"):
            failed_status = resource["status"].replace("ING", "E_FAILED")
            resource["status"] = failed_status if _get_name(resource) in self.failing_names else "ACTIVE"
            self.failing_names.discard(_get_name(resource))
        return snapshot

    def _allocate_id(self, table, name):
        if any(_get_name(resource) == name for resource in table.values()):
            raise ServiceError("Conflict", f"{name} exists")
        return f"{name}-X{next(self._id_counter):09}"

    def _is_locked(self, evaluator_id):
        enabled = [resource for resource in self.online.values() if resource["executionStatus"] == "ENABLED"]
        return any({"evaluatorId": evaluator_id} in resource["evaluators"] for resource in enabled)

    def _validate_evaluator(self, evaluator):
        ((kind, configuration),) = evaluator["evaluatorConfig"].items()
        used_placeholders = find_placeholders(evaluator)
        if kind == "llmAsAJudge" and (
            not used_placeholders or used_placeholders - _PLACEHOLDERS[evaluator["level"]]
        ):
            raise ServiceError("Validation", f"invalid placeholders {used_placeholders}")
        base = configuration.get("baseEvaluatorId", "")
        if kind == "derived" and (
            MANAGED_EVALUATOR_LEVELS.get(base) != evaluator["level"] or "Trajectory" in base
        ):
            raise ServiceError("Validation", f"cannot derive from {base} at this level")
        if model := configuration.get("modelConfig", {}).get("bedrockEvaluatorModelConfig"):
            model.setdefault("promptCachingConfig", {"mode": "MODEL_DEFAULT"})
            inference = model.get("inferenceConfig", {})
            if "temperature" in inference:  # AWS stores it as a 32-bit float.
                (inference["temperature"],) = struct.unpack("f", struct.pack("f", inference["temperature"]))
        return {**evaluator, "evaluatorType": _TYPES[kind], "provider": "Custom", **_TIMESTAMPS}

    def CreateEvaluator(self, clientToken=None, **fields):
        resource_id = self._allocate_id(self.evaluators, fields["evaluatorName"])
        generated_fields = {
            "evaluatorId": resource_id,
            "evaluatorArn": f"{_ARN_PREFIX}:evaluator/{resource_id}",
            "status": "CREATING",
        }
        self.evaluators[resource_id] = self._validate_evaluator({**copy.deepcopy(fields), **generated_fields})
        return generated_fields

    def GetEvaluator(self, evaluatorId):
        snapshot = self._poll_resource(_get_resource(self.evaluators, evaluatorId))
        if (
            evaluatorId in MANAGED_EVALUATOR_LEVELS
        ):  # AWS omits the level, and reports a scale that results do not use.
            scale = {"numerical": [{"value": value, "label": str(value)} for value in range(7)]}
            snapshot |= {"evaluatorConfig": {"llmAsAJudge": {"ratingScale": scale}}, "level": None}
        return {**snapshot, "lockedForModification": self._is_locked(evaluatorId)}

    def UpdateEvaluator(self, evaluatorId, clientToken, **fields):
        if self._is_locked(evaluatorId):
            raise ServiceError("Conflict", "the evaluator is locked")
        updated = {
            **_get_resource(self.evaluators, evaluatorId),
            **copy.deepcopy(fields),
            "status": "UPDATING",
        }
        self.evaluators[evaluatorId] = self._validate_evaluator(updated)
        return {"evaluatorId": evaluatorId, "status": "UPDATING"}

    def ListEvaluators(self, maxResults=None, nextToken="0"):
        summaries = [
            {**resource, "evaluatorConfig": None, "lockedForModification": self._is_locked(resource_id)}
            for resource_id, resource in self.evaluators.items()
        ]
        return _paginate("evaluators", summaries, nextToken, 12)

    def _validate_online_config(self, online):
        for reference in online["evaluators"]:
            if (
                find_placeholders(self.get_active_evaluator(reference["evaluatorId"]))
                & _REFERENCE_PLACEHOLDERS
            ):
                raise ServiceError("Validation", "an online evaluator cannot use references")
        return {**online, **_TIMESTAMPS}

    def CreateOnlineEvaluationConfig(self, enableOnCreate, clientToken=None, **fields):
        resource_id = self._allocate_id(self.online, fields["onlineEvaluationConfigName"])
        generated_fields = {
            "onlineEvaluationConfigId": resource_id,
            "onlineEvaluationConfigArn": f"{_ARN_PREFIX}:online-evaluation-config/{resource_id}",
            "status": "CREATING",
            "executionStatus": "ENABLED" if enableOnCreate else "DISABLED",
        }
        self.online[resource_id] = self._validate_online_config({**fields, **generated_fields})
        return generated_fields

    def GetOnlineEvaluationConfig(self, onlineEvaluationConfigId):
        snapshot = self._poll_resource(_get_resource(self.online, onlineEvaluationConfigId))
        return {**snapshot, "evaluators": snapshot["evaluators"][::-1]}

    def UpdateOnlineEvaluationConfig(self, onlineEvaluationConfigId, clientToken, **fields):
        online = _get_resource(self.online, onlineEvaluationConfigId)
        if online["status"] in ("CREATING", "UPDATING"):
            raise ServiceError("Conflict", "a change is in progress")
        updated = {**online, **fields, "status": "UPDATING"}
        self.online[onlineEvaluationConfigId] = (
            self._validate_online_config(updated) if "evaluators" in fields else updated
        )
        return {"onlineEvaluationConfigId": onlineEvaluationConfigId, "status": "UPDATING"}

    def ListOnlineEvaluationConfigs(self, maxResults=None, nextToken="0"):
        return _paginate("onlineEvaluationConfigs", list(self.online.values()), nextToken, 1)


def _get_name(resource):
    return resource.get("evaluatorName") or resource["onlineEvaluationConfigName"]


def _get_resource(table, resource_id):
    if resource_id not in table:
        raise ServiceError("ResourceNotFound", f"{resource_id} does not exist")
    return table[resource_id]


def _paginate(key, items, token, size):
    end = int(token) + size
    return {key: items[int(token) : end], **({"nextToken": str(end)} if end < len(items) else {})}
