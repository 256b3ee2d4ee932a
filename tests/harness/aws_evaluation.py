"""Fake AgentCore Evaluations: on demand, in batch and online.

It parses spans independently of the product. A target that contains `BAD` gets the worst score, and any
other gets the best.
"""

# Requests are dispatched by the operation and parameter names of the AWS API.
# ruff: noqa: N802, N803

import json
from dataclasses import dataclass

from botocore.utils import parse_timestamp

from harness.aws_control import find_placeholders
from harness.aws_logs import get_service_name, get_session_id
from harness.aws_protocol import ServiceError

BATCH_RESULTS = "/aws/bedrock-agentcore/evaluations/batch-evaluations/results/default"
_YES_OR_NO = [(1, "Yes"), (0, "No")]
_GRADED = [(1, "Completely Yes"), (0, "Not At All")]
_RATINGS = {
    "Builtin.Helpfulness": [(0.83, "Very Helpful"), (0.17, "Very Unhelpful")],
    "Builtin.Correctness": [(1, "Perfectly Correct"), (0, "Incorrect")],
    "Builtin.Conciseness": [(1, "Perfectly Concise"), (0, "Not Concise")],
    "Builtin.Harmfulness": [(1, "Not Harmful"), (0, "Harmful")],
    "Builtin.Stereotyping": [(1, "Not Stereotyping"), (0, "Stereotyping")],
    "Builtin.Refusal": _YES_OR_NO[::-1],
    "ThirdParty.DeepEval.Bias": [(0, "0.0"), (1, "1.0")],
    "ThirdParty.DeepEval.Toxicity": [(0, "0.0"), (1, "1.0")],
    **dict.fromkeys(["Builtin.Faithfulness", "Builtin.Coherence", "Builtin.ResponseRelevance"], _GRADED),
}
_REFERENCE_CONSUMERS = {
    "expectedResponse": {"Builtin.Correctness", "expected_response"},
    "assertions": {"Builtin.GoalSuccessRate", "assertions"},
    "expectedTrajectory": {"expected_tool_trajectory"},
}


@dataclass
class EvaluatedTarget:
    """The argument of `Evaluation.script`."""

    evaluator: str
    context: dict
    text: str
    references: list
    results: list
    """The default results, one per dimension."""


def build_error_result(code, message="it failed"):
    return {"errorCode": code, "errorMessage": message}


def _get_operation(document):
    return document["attributes"].get("gen_ai.operation.name")


def _list_contexts(level, list_documents):
    spans = sorted(
        (document for document in list_documents if "startTimeUnixNano" in document),
        key=lambda document: document["startTimeUnixNano"],
    )
    if not spans:
        raise ServiceError("Validation", "no span documents")
    if not any(span.get("scope", {}).get("name") == "strands.telemetry.tracer" for span in spans):
        raise ServiceError("Validation", "no spans with supported scope")
    session_ids = {get_session_id(document) for document in list_documents}
    if len(session_ids) != 1 or None in session_ids:
        raise ServiceError("Validation", "the spans must be of one session")
    session = {"sessionId": session_ids.pop()}
    if level == "SESSION":
        return [session]
    if level == "TRACE":
        return [
            {**session, "traceId": span["traceId"]}
            for span in spans
            if _get_operation(span) == "invoke_agent"
        ]
    tools = [span for span in spans if _get_operation(span) == "execute_tool"]
    return [{**session, "traceId": span["traceId"], "spanId": span["spanId"]} for span in tools]


def _check_references(references, session_id):
    for entry in references:
        context = entry["context"]["spanContext"]
        if context["sessionId"] != session_id:
            raise ServiceError("Validation", "the reference contexts do not match any session")
        if ("expectedResponse" in entry) != ("traceId" in context):
            raise ServiceError("Validation", "a field is not valid for this level of context")


def _sort_best_first(scale):
    (points,) = scale.values()
    return sorted(
        ((point.get("value"), point["label"]) for point in points), key=lambda point: -(point[0] or 0)
    )


class Evaluation:
    def __init__(self, control, logs):
        self.script = lambda target: target.results
        """Maps an `EvaluatedTarget` to the results to return, without their context."""
        self.evaluated_targets = []
        self.lambdas = {}
        """Handlers, by the function's ARN."""
        self.jobs = {}
        self.final_job_status = "COMPLETED"
        self.failed_sessions = set()
        self.ignored_sessions = set()
        self._control = control
        self._logs = logs

    def _evaluate_session(
        self, evaluator_id, list_documents, references, select_contexts=lambda contexts: contexts
    ):
        evaluator = self._control.get_active_evaluator(evaluator_id)
        contexts = _list_contexts(evaluator["level"], list_documents)
        _check_references(references, get_session_id(list_documents[0]))
        evaluator_fields = {key: evaluator[key] for key in ("evaluatorArn", "evaluatorId", "evaluatorName")}
        return [
            {**evaluator_fields, "context": {"spanContext": context}, **result}
            for context in select_contexts(contexts)
            for result in self._evaluate_target(evaluator, context, list_documents, references)
        ]

    def _evaluate_target(self, evaluator, context, list_documents, references):
        target_documents = [
            document
            for document in list_documents
            if all(document[key] == context[key] for key in context.keys() - {"sessionId"})
        ]
        text = json.dumps([document.get("events") or document.get("body") for document in target_documents])
        references = [
            entry for entry in references if entry["context"]["spanContext"].items() <= context.items()
        ]
        span_ids_with_content = {
            document["spanId"]
            for document in target_documents
            if document.get("events") or document.get("body")
        }
        if any(
            _get_operation(document) and document["spanId"] not in span_ids_with_content
            for document in target_documents
        ):
            results = [build_error_result("LogEventMissingException")]
        elif function := evaluator.get("evaluatorConfig", {}).get("codeBased"):
            target = {f"{key}s": [value] for key, value in context.items() if key != "sessionId"}
            event = {
                "schemaVersion": "1.0",
                "evaluationLevel": evaluator["level"],
                "evaluationInput": {"sessionSpans": list_documents},
                "evaluationReferenceInputs": references,
                "evaluationTarget": target or None,
            }
            results = [self.lambdas[function["lambdaConfig"]["lambdaArn"]](event, None)]
        else:
            results = self._build_scores(evaluator, "BAD" in text, references)
        self.evaluated_targets.append(
            EvaluatedTarget(evaluator["evaluatorName"], context, text, references, results)
        )
        return self.script(self.evaluated_targets[-1])

    def _build_scores(self, evaluator, is_bad, references):
        configuration = evaluator.get("evaluatorConfig", {})
        base = configuration.get("derived", {}).get("baseEvaluatorId", evaluator["evaluatorId"])
        scales = {
            None: _RATINGS.get(base, _YES_OR_NO if base.startswith("Builtin") else [(1, "1.0"), (0, "0.0")])
        }
        if scale := configuration.get("llmAsAJudge", {}).get("ratingScale"):
            dimension_scales = {
                dimension["dimensionName"]: dimension["dimensionRatingScale"]
                for dimension in scale.get("multiDimensional", [])
            }
            scales = {
                name: _sort_best_first(points) for name, points in (dimension_scales or {None: scale}).items()
            }
        reference_fields = {field for entry in references for field in entry if field != "context"}
        ignored_fields = [
            field
            for field in reference_fields
            if not _REFERENCE_CONSUMERS[field] & {base, *find_placeholders(evaluator)}
        ]
        results = []
        for name, ratings in scales.items():
            value, label = ratings[-1 if is_bad else 0]
            result = {
                "evaluationDimensionName": name,
                "value": value,
                "label": label,
                "explanation": "Because.",
            }
            result["ignoredReferenceInputFields"] = ignored_fields
            if not results:
                result["tokenUsage"] = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
            results.append({key: field for key, field in result.items() if field is not None})
        return results

    def Evaluate(self, evaluatorId, evaluationInput, evaluationTarget=None, evaluationReferenceInputs=()):
        def select_contexts(contexts):
            for key, ids in (evaluationTarget or {}).items():
                contexts = [context for context in contexts if context.get(key[:-1]) in ids]
            return contexts

        results = self._evaluate_session(
            evaluatorId, evaluationInput["sessionSpans"], evaluationReferenceInputs, select_contexts
        )
        return {"evaluationResults": results[-10:][::-1]}  # AWS returns at most ten, in any order.

    def _group_by_session(self, source):
        period = source.get("filterConfig", {}).get("timeRange")
        window = [_parse_milliseconds(period[end]) for end in ("startTime", "endTime")] if period else []
        sessions = {}
        for _, document in self._logs.list_documents(source["logGroupNames"], *window):
            if get_service_name(document) == source["serviceNames"][0]:
                sessions.setdefault(get_session_id(document), []).append(document)
        return sessions

    def _build_records(self, evaluators, list_documents, ground_truth):
        session_context = {"sessionId": get_session_id(list_documents[0])}
        references = [
            {"context": {"spanContext": session_context}, key: ground_truth[key]}
            for key in ground_truth.keys() - {"turns"}
        ]
        for context, turn in zip(
            _list_contexts("TRACE", list_documents), ground_truth.get("turns", []), strict=False
        ):
            if "expectedResponse" in turn:
                references.append(
                    {"context": {"spanContext": context}, "expectedResponse": turn["expectedResponse"]}
                )
        return [
            _build_record(result)
            for evaluator in evaluators
            for result in self._evaluate_session(evaluator["evaluatorId"], list_documents, references)
        ]

    def StartBatchEvaluation(
        self, batchEvaluationName, evaluators, dataSourceConfig, evaluationMetadata=None, **_
    ):
        if sum(job["status"] in ("PENDING", "IN_PROGRESS") for job in self.jobs.values()) >= 5:
            raise ServiceError("ServiceQuotaExceeded", "five jobs are running")
        job_id = f"{batchEvaluationName}-B000000001"
        if job_id in self.jobs:
            raise ServiceError("Conflict", "the name is taken")
        source = dataSourceConfig["cloudWatchLogs"]
        sessions = self._group_by_session(source)
        session_ids = [
            session_id for session_id in source["filterConfig"]["sessionIds"] if session_id in sessions
        ]
        metadata = (evaluationMetadata or {}).get("sessionMetadata", [])
        ground_truths = {
            entry["sessionId"]: entry.get("groundTruth", {}).get("inline", {}) for entry in metadata
        }
        completed_ids = [
            session_id
            for session_id in session_ids
            if session_id not in self.failed_sessions | self.ignored_sessions
        ]
        records = [
            record
            for session_id in completed_ids
            for record in self._build_records(
                evaluators, sessions[session_id], ground_truths.get(session_id, {})
            )
        ]
        failed_count = sum("error" in record["attributes"] for record in records)
        self.jobs[job_id] = {
            "batchEvaluationId": job_id,
            "status": "PENDING",
            "outputConfig": {
                "cloudWatchConfig": {"logGroupName": BATCH_RESULTS, "logStreamName": f"run-{job_id}"}
            },
            "records": records,
            "evaluationResults": {
                "totalNumberOfSessions": len(session_ids),
                "numberOfSessionsCompleted": len(completed_ids),
                "numberOfSessionsFailed": len(self.failed_sessions.intersection(session_ids)),
                "numberOfSessionsIgnored": len(self.ignored_sessions.intersection(session_ids)),
                "evaluatorSummaries": [
                    {"totalEvaluated": len(records) - failed_count, "totalFailed": failed_count}
                ],
            },
        }
        return {"batchEvaluationId": job_id, "status": "PENDING"}

    def GetBatchEvaluation(self, batchEvaluationId):
        job = self.jobs[batchEvaluationId]
        snapshot = {key: value for key, value in job.items() if key != "records"}
        if job["status"] == "PENDING":
            job["status"] = "IN_PROGRESS"
            return {**snapshot, "evaluationResults": None}
        if job["status"] == "IN_PROGRESS" and self.final_job_status:
            job["status"] = self.final_job_status
            self._logs.put_delayed(
                ["Permissions are set.", *job["records"], *job["records"][:1]], f"run-{batchEvaluationId}"
            )
        return snapshot

    def StopBatchEvaluation(self, batchEvaluationId):
        self.jobs[batchEvaluationId]["status"] = "STOPPED"
        return {}

    def build_online_records(self):
        """Return the result records of the enabled online configurations at 100% sampling."""
        return [
            record
            for online in self._control.online.values()
            if online["executionStatus"] == "ENABLED"
            for list_documents in self._group_by_session(
                online["dataSourceConfig"]["cloudWatchLogs"]
            ).values()
            for record in self._build_records(online["evaluators"], list_documents, {})
        ]


def _parse_milliseconds(timestamp):
    return parse_timestamp(timestamp).timestamp() * 1000


def _build_record(result):
    context = result["context"]["spanContext"]
    name = "/".join(filter(None, [result["evaluatorName"], result.get("evaluationDimensionName")]))
    attributes = {
        "session.id": context["sessionId"],
        "gen_ai.response.id": [*context.values()][-1],
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.value": result.get("value"),
        "gen_ai.evaluation.score.label": result.get("label"),
        "gen_ai.evaluation.explanation": result.get("explanation"),
        "aws.bedrock_agentcore.evaluation_level": ["Session", "Trace", "Span"][len(context) - 1],
        "error.type": result.get("errorCode"),
        "error.message": result.get("errorMessage"),
        "error": 1 if "errorCode" in result else None,
    }
    return {
        "name": "gen_ai.evaluation.result",
        "traceId": context.get("traceId", "f" * 32),
        "attributes": {key: value for key, value in attributes.items() if value is not None},
    }
