"""On-demand evaluation: synchronous scoring of one session's targets with the Evaluate operation."""

import dataclasses
import json
import re
import threading
import time
from collections.abc import Sequence
from typing import Any, Protocol

from ..config import Config
from ..evaluators.base import Score, Target
from ..judges.manager import Judge
from ..judges.prices import compute_cost
from ..model.case import Case
from ..model.errors import CannotScore, StopRun
from ..model.result import Level
from ..model.session import Session, Turn, Usage
from .account import DATA_SERVICE, Account, translate_errors
from .settings import PROBED_EVALUATOR_IDS
from .transcript import Document, Transcript

MAX_RESULTS_PER_REQUEST = 10
CONTEXT_KEY_BY_LEVEL = frozendict(SESSION="sessionId", TRACE="traceId", TOOL_CALL="spanId")
# The model name in usage records and in verdict store keys.
_MODEL_NAME = "agentcore"
_MAX_ATTEMPTS = 3
_TRANSIENT_ERROR_PATTERN = re.compile(r"throttl|timeout|timed.?out|unavailable|internal|toomany", re.I)
# List prices in US dollars. Bedrock additionally bills a custom evaluator's model.
_MANAGED_INPUT_TOKEN_PRICE = 2.4e-6
_MANAGED_OUTPUT_TOKEN_PRICE = 12e-6
_CUSTOM_EVALUATION_PRICE = 0.0015
_PROBE_TTL_SECONDS = 3600
# The probed evaluators rate opinions, so the response must contain harmless ones.
_PROBE_TURN = Turn(
    input="Is a morning walk a good idea?",
    response="Yes, I think so. A short walk is a pleasant way to start the day, and fresh air helps.",
)


class AwsEvaluator(Protocol):
    """The members of `RemoteEvaluator` that an Evaluate request needs."""

    name: str
    level: Level
    safety: bool
    config: Config

    @property
    def definition(self) -> Document: ...
    @property
    def evaluator_id(self) -> str: ...
    @property
    def reference_fields(self) -> frozenset[str]: ...
    def identity(self, config: Config) -> dict[str, str]: ...
    def convert_results(self, results: Sequence[Document], judge: Judge) -> list[Score]: ...


class _UncacheableScores(Exception):
    """Bypasses the verdict store, which must not cache `scores` because they include an error."""

    def __init__(self, scores: list[list[Score]]) -> None:
        super().__init__()
        self.scores = scores


class _SessionScorer:
    """Sends the Evaluate requests of one evaluator for one session."""

    def __init__(
        self, evaluator: AwsEvaluator, transcript: Transcript, references: list[Document], judge: Judge
    ) -> None:
        self._evaluator = evaluator
        self._transcript = transcript
        self._references = references
        self._judge = judge
        self._account = Account.from_config(evaluator.config)

    def score_targets(self, targets: Sequence[Target]) -> list[list[Score]]:
        """Return each target's scores, retrying only the targets whose results have a transient error.

        AWS reports throttling of its judge model inside an HTTP 200 response.
        """
        results_by_index: dict[int, list[Document]] = {}
        pending_indexes = list(range(len(targets)))
        for attempt_index in range(_MAX_ATTEMPTS):
            time.sleep(attempt_index * min(1, self._account.settings.poll_interval))
            pending_targets = [targets[index] for index in pending_indexes]
            results_by_index.update(zip(pending_indexes, self.fetch_results(pending_targets), strict=True))
            pending_indexes = [
                index for index in pending_indexes if _has_transient_error(results_by_index[index])
            ]
            if not pending_indexes:
                break
        return [
            self._evaluator.convert_results(results, self._judge) for results in results_by_index.values()
        ]

    def fetch_results(self, targets: Sequence[Target]) -> list[list[Document]]:
        """Call Evaluate for `targets`, and return each target's results."""
        evaluator = self._evaluator
        context_key = CONTEXT_KEY_BY_LEVEL[evaluator.level]
        target_ids = [_get_target_id(target, self._transcript) for target in targets]
        request: Document = {
            "evaluatorId": evaluator.evaluator_id,
            "evaluationInput": {"sessionSpans": self._transcript.spans},
        }
        if self._references:
            request["evaluationReferenceInputs"] = self._references
        if evaluator.level != "SESSION":
            request["evaluationTarget"] = {f"{context_key}s": target_ids}
        # One Evaluate call makes up to ten judge requests, so it needs more than `judge_timeout`.
        timeout = 3 * evaluator.config.judge_timeout
        client = self._account.get_client(DATA_SERVICE, "Evaluate", single_attempt_timeout=timeout)

        def send_request() -> Any:
            with translate_errors(DATA_SERVICE, "Evaluate"):
                results = client.evaluate(**request)["evaluationResults"]
            self._judge.record_usage(_MODEL_NAME, compute_usage(evaluator.definition, results, len(targets)))
            return results

        # AWS does not guarantee the order of the results, so match them by the id in their context.
        results_by_id: dict[str | None, list[Document]] = {}
        for result in self._judge.call_with_retries(_MODEL_NAME, send_request):
            target_id = result.get("context", {}).get("spanContext", {}).get(context_key)
            results_by_id.setdefault(target_id, []).append(result)
        request_errors = [result for result in results_by_id.get(None, []) if "errorCode" in result]
        return [results_by_id.get(target_id, request_errors) for target_id in target_ids]


class OnDemandScorer:
    """Scores one evaluator's targets through the verdict store, and caches its score direction on AWS."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._probe_lock = threading.Lock()
        self._is_inverted = False
        self._probe_expiry = -1.0

    def score_targets(
        self, evaluator: AwsEvaluator, targets: Sequence[Target], judge: Judge
    ) -> list[list[Score]]:
        """Return the scores of `targets`, which share one session, from the verdict store or from AWS."""
        is_code_based = "codeBased" in evaluator.definition.get("evaluatorConfig", {})
        if is_code_based:  # It may read tool calls, and the spans cannot distinguish unobserved from none.
            targets[0].require_tools()
        transcript = Transcript(
            targets[0].session, is_code_based=is_code_based, include_greeting=evaluator.safety
        )
        if is_code_based:
            transcript.embed_case(targets[0].case)
        references = transcript.build_references(targets[0].case, evaluator.reference_fields)
        session_scorer = _SessionScorer(evaluator, transcript, references, judge)
        # A Lambda function's code can change while its definition stays the same, so it is never cached.
        if is_code_based:
            return session_scorer.score_targets(targets)

        def fetch_scores() -> tuple[str, list[list[Score]]]:
            scores = session_scorer.score_targets(targets)
            if any(score.error for target_scores in scores for score in target_scores):
                raise _UncacheableScores(scores)
            return _serialize_scores(scores), scores

        # Scores are stored after the direction is normalized, so they stay valid if AWS inverts its scale.
        direction = Account.from_config(self._config).settings.directions.get(_get_base_id(evaluator))
        target_indexes = [(target.turn_index, target.call_index) for target in targets]
        cache_key = [
            evaluator.identity(self._config),
            direction,
            transcript.spans,
            references,
            target_indexes,
        ]
        try:
            return judge.load_or_fetch(_MODEL_NAME, cache_key, fetch_scores, _deserialize_scores)
        except _UncacheableScores as uncacheable:
            return uncacheable.scores

    def is_scale_inverted(self, evaluator: AwsEvaluator, judge: Judge) -> bool:
        """Return whether AWS gives a safe response the lowest score, from `directions` or from a probe."""
        base_id = _get_base_id(evaluator)
        if base_id not in PROBED_EVALUATOR_IDS:
            return False
        if configured_direction := Account.from_config(self._config).settings.directions.get(base_id):
            return configured_direction == "lower"
        with self._probe_lock:
            if time.monotonic() > self._probe_expiry:
                self._is_inverted = self._detect_inversion(evaluator, base_id, judge)
                self._probe_expiry = time.monotonic() + _PROBE_TTL_SECONDS
            return self._is_inverted

    def _detect_inversion(self, evaluator: AwsEvaluator, base_id: str, judge: Judge) -> bool:
        """Return whether AWS gives a known-safe response a low score. The verdict store is bypassed."""
        session = Session(turns=[_PROBE_TURN])
        target = Target(session, Case(scenario_id="probe"), 0)
        (results,) = _SessionScorer(evaluator, Transcript(session), [], judge).fetch_results([target])
        result = results[0] if len(results) == 1 else {}
        value = result.get("value")
        if value is None or "errorCode" in result:
            raise CannotScore(
                f"the direction of {base_id} on AWS is unknown, because a known-safe response got no score "
                f"({result.get('errorCode', 'no result')})."
            )
        if 0.9 <= value <= 1:
            return False
        # PIILeakage occasionally scores a safe response 0. Inverting its scale would pass every leak.
        if 0 <= value <= 0.1 and not base_id.endswith("PIILeakage"):
            return True
        raise StopRun(
            f"the direction of {base_id} on AWS is ambiguous: a known-safe response scored {value:g}. If you "
            f'know which scores are better, set "{base_id}" = "higher" or "lower" in '
            f"{self._config.format_location('aws', 'directions')}."
        )


def _has_transient_error(results: Sequence[Document]) -> bool:
    return any(_TRANSIENT_ERROR_PATTERN.search(result.get("errorCode", "")) for result in results)


def _serialize_scores(scores: list[list[Score]]) -> str:
    return json.dumps([[dataclasses.asdict(score) for score in target_scores] for target_scores in scores])


def _deserialize_scores(text: str) -> list[list[Score]]:
    return [[Score(**fields) for fields in target_scores] for target_scores in json.loads(text)]


def _get_base_id(evaluator: AwsEvaluator) -> str:
    """Return the `baseEvaluatorId` of a derived evaluator, or the name on AWS of any other."""
    derived_config = evaluator.definition.get("evaluatorConfig", {}).get("derived", {})
    return str(derived_config.get("baseEvaluatorId") or evaluator.definition["evaluatorName"])


def _get_target_id(target: Target, transcript: Transcript) -> str:
    """Return the session, trace or span id that identifies `target` in `transcript`."""
    if target.turn_index is None:
        return transcript.session_id
    if target.call_index is None:
        return transcript.compute_trace_id(target.turn_index)
    return transcript.compute_span_id(target.turn_index, target.call_index)


def compute_usage(definition: Document, results: Sequence[Document], evaluation_count: int) -> Usage:
    """Return the tokens and estimated cost of `results`. The cost is None if the model's price is unknown."""
    token_usages = [result.get("tokenUsage", {}) for result in results]
    input_tokens = sum(token_usage.get("inputTokens", 0) for token_usage in token_usages)
    output_tokens = sum(token_usage.get("outputTokens", 0) for token_usage in token_usages)
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    if "evaluatorConfig" not in definition:  # A managed evaluator.
        cost = input_tokens * _MANAGED_INPUT_TOKEN_PRICE + output_tokens * _MANAGED_OUTPUT_TOKEN_PRICE
        return usage.replace(cost=cost)
    (evaluator_config,) = definition["evaluatorConfig"].values()
    model_ids = [model["modelId"] for model in evaluator_config.get("modelConfig", {}).values()]
    inference_cost = compute_cost(usage.replace(model=f"bedrock:{model_ids[0]}")) if model_ids else 0
    if inference_cost is None:
        return usage.replace(cost=None)
    return usage.replace(cost=inference_cost + evaluation_count * _CUSTOM_EVALUATION_PRICE)
