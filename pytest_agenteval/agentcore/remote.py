"""An evaluator that AWS runs: its definition and id, and the conversion of its results to local scales."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, override

from ..config import Config
from ..evaluators.assertions import convert_assertion_to_score
from ..evaluators.base import Evaluator, Score, Target, get_dimension_name, get_origin
from ..evaluators.code import CodeEvaluator
from ..evaluators.internals import InternalEvaluator, get_internals
from ..evaluators.judge_scoring import find_scale_point
from ..judges.manager import Judge, JudgeManager
from ..model.base import compute_digest
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.gate import Gate, Metric, Rule
from ..model.session import Session
from .account import DATA_SERVICE, Account
from .definitions import build_definition, get_managed_id, is_deployable, iter_differences
from .on_demand import MAX_RESULTS_PER_REQUEST, OnDemandScorer, compute_usage
from .transcript import ASSERTION_PREFIX, Document, find_unsupported_expectations

type Scorer = Callable[[RemoteEvaluator, Sequence[Target], Judge], list[list[Score]]]


class _Aggregation(NamedTuple):
    """How AWS combines the two parts of an evaluator into the single value that it returns."""

    name: str
    compute_lower_bound: Callable[[float], float]
    """Returns the minimum value that either part can have, given the aggregate."""


BACKEND = "agentcore"
_REFERENCE_FIELD_BY_AWS_KEY = frozendict(
    expectedResponse="expected_response", assertions="assertions", expectedTrajectory="expected_trajectory"
)
# AWS rounds values to two decimal places.
_ROUNDING_TOLERANCE = 0.011
_OVERALL_PART = "overall"
_AGGREGATION_BY_EVALUATOR = frozendict(
    {
        "ThirdParty.DeepEval.GoalAccuracy": _Aggregation("mean", lambda mean: max(0, round(2 * mean - 1, 9))),
        "ThirdParty.DeepEval.ToolUse": _Aggregation("minimum", lambda minimum: minimum),
    }
)


class RemoteEvaluator(InternalEvaluator):
    """Takes its name, scales and targets from the evaluator `local`, and its scores from AWS."""

    uses_judge = True
    backend = BACKEND

    def __init__(self, local: Evaluator, config: Config, account_definition: Document | None = None) -> None:
        """Pass `account_definition` for an evaluator that is defined only in the AWS account."""
        self.local = local
        self.config = config
        self.account_definition = account_definition
        self.name = local.name
        self.level = local.level
        self.description = local.description
        self.needs = local.needs
        self.reads = local.reads
        self.needs_tools = local.needs_tools
        self.safety = local.safety
        self.parts = local.parts
        self._aggregation = _AGGREGATION_BY_EVALUATOR.get(get_origin(local).name)
        self.results_per_target = 1 if self._aggregation else len(self.parts)
        # AWS does not document whether the limit counts targets or dimensions, so satisfy both.
        self.batch_size = max(1, MAX_RESULTS_PER_REQUEST // self.results_per_target)
        account_config = account_definition.get("evaluatorConfig", {}) if account_definition else {}
        self._is_code_based = isinstance(local, CodeEvaluator) or "codeBased" in account_config
        if self._is_code_based:  # An `AssertionError` applies to every target of a batch.
            self.batch_size = 1
        self._on_demand_scorer = OnDemandScorer(config)
        self._scorer: Scorer = self._on_demand_scorer.score_targets

    @functools.cached_property
    def definition(self) -> Document:
        """The definition that AWS must have for this evaluator. A managed one has only a name and an id."""
        if self.account_definition:
            return self.account_definition
        if managed_id := get_managed_id(self.local):
            return {"evaluatorName": managed_id, "evaluatorId": managed_id}
        if not is_deployable(self.local, self.config):
            location = self.config.format_location("evaluators", "NAME")
            raise InputError(
                f'{self.name} has no equivalent on AWS. Set backend = "local" in {location}, '
                "and also `base` if the project does not define the evaluator."
            )
        return build_definition(self.local, self.config)

    @functools.cached_property
    def evaluator_id(self) -> str:
        """The id on AWS. Raises `InputError` if the deployed evaluator is missing, outdated or inactive."""
        if "evaluatorId" in self.definition:
            return str(self.definition["evaluatorId"])
        deployed_name = self.definition["evaluatorName"]
        deployed = Account.from_config(self.config).fetch_evaluator(deployed_name)
        if deployed is None:
            raise InputError(
                f"{deployed_name} is not deployed in this account and region. Run `agenteval aws deploy`."
            )
        expected = {key: self.definition[key] for key in ("level", "evaluatorConfig")}
        changed_keys = dict.fromkeys(
            difference.path.rpartition(".")[2] for difference in iter_differences(expected, deployed)
        )
        if changed_keys:
            raise InputError(
                f"{deployed_name} on AWS does not match the project's {self.name}: they differ in "
                f"{', '.join(changed_keys)}. Run `agenteval aws deploy`."
            )
        if deployed["status"] != "ACTIVE":
            raise InputError(f"{deployed_name} is {deployed['status']} on AWS. Run `agenteval aws deploy`.")
        return str(deployed["evaluatorId"])

    @property
    def reference_fields(self) -> frozenset[str]:
        """The reference fields to send. A Lambda function that only the account defines may read any."""
        if self.account_definition and self._is_code_based:
            return frozenset(_REFERENCE_FIELD_BY_AWS_KEY.values())
        return self.needs | self.reads

    @property
    @override
    def default_parts(self) -> list[str]:
        return get_internals(self.local).default_parts

    @override
    def get_metric(self, part: str, gate: Gate) -> Metric | None:
        if self._aggregation and part != _OVERALL_PART and gate.max is not None:
            raise InputError(
                f"AWS returns only a lower bound for {get_dimension_name(self, part)}, so `max` cannot be "
                f'checked. Derive an evaluator from {self.name} with backend = "local".'
            )
        return get_internals(self.local).get_metric(part, gate)

    @override
    def select_targets(self, session: Session, case: Case) -> list[Target]:
        return get_internals(self.local).select_targets(session, case)

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        if options:
            raise InputError(
                f"{location}: {self.name} is defined in the AWS account, so the project cannot override "
                f"`{next(iter(options))}`. Change it in the account, or define the evaluator in the project."
            )
        derived = super().derive(name, {}, location)
        derived.base = None
        return derived

    @override
    def prepare(self, judge_manager: JudgeManager, cases: Sequence[Case]) -> None:
        """Raise `InputError` if AWS cannot run this evaluator on `cases`, or `budget` cannot be enforced."""
        is_price_unknown = compute_usage(self.definition, [], 0).cost is None
        if is_price_unknown and judge_manager.budget is not None:
            raise InputError(
                f"the price of {self.name}'s model is unknown, so `budget` cannot be enforced. "
                "Remove `budget`."
            )
        for case in cases:
            if unsupported := find_unsupported_expectations(case, self.needs | self.reads):
                raise InputError(
                    f"{case.location}: AWS does not support {unsupported[0]}, so {self.name} would check "
                    'only part of the case. Set backend = "local" for that evaluator.'
                )
        if judge_manager.store.mode != "replay":
            # Creating a client validates the boto3 version, the region and the credentials.
            Account.from_config(self.config).get_client(DATA_SERVICE, "Evaluate")
            try:
                _ = self.evaluator_id
            except CannotScore as error:
                raise InputError(f"{self.name} cannot be used: {error}") from None

    @override
    def identity(self, config: Config) -> dict[str, str]:
        try:
            evaluator_config = self.definition.get("evaluatorConfig") or self.definition["evaluatorId"]
        except InputError:  # `prepare` reports this error if the run uses the evaluator.
            evaluator_config = None
        rubric_digest = compute_digest([self.level, evaluator_config, sorted(self.needs)])
        return {"backend": BACKEND, "rubric": rubric_digest, "scale": self.local.identity(config)["scale"]}

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        return self.score_many([target], judge)[0]

    @override
    def score_many(self, targets: Sequence[Target], judge: Judge) -> Sequence[Iterable[Score]]:
        score_lists = self._scorer(self, targets, judge)
        # A failed `assert` scores 0 on Lambda, which a `max` gate would pass. Convert it as in a local run.
        if self._is_code_based and (reason := score_lists[0][0].reason).startswith(ASSERTION_PREFIX):
            raise AssertionError(reason.removeprefix(ASSERTION_PREFIX))
        return score_lists

    @override
    def convert_error_to_score(
        self, error: BaseException, rules: Mapping[str, Sequence[Rule]]
    ) -> Score | None:
        if not isinstance(error, AssertionError) or not self._is_code_based or rules.keys() != {""}:
            return None
        return convert_assertion_to_score(error, rules[""], "")

    def copy_with_scorer(self, scorer: Scorer) -> Self:
        """Return a copy that gets its scores from `scorer` instead of the Evaluate operation."""
        evaluator = copy.copy(self)
        evaluator._scorer = scorer
        return evaluator

    def convert_results(self, results: Sequence[Document], judge: Judge) -> list[Score]:
        """Return one score per part, from the `results` that AWS returned for one target."""
        return [self._build_part_score(part, results, judge) for part in self.parts]

    def _build_part_score(self, part: str, results: Sequence[Document], judge: Judge) -> Score:
        """Return the score of `part`, which is an error unless exactly one valid result matches it."""
        part_results = _select_results(results, "" if self._aggregation else part)
        if len(part_results) != 1:
            count_text = f"{len(part_results)} results" if part_results else "no result"
            return Score(reason=f"AWS returned {count_text} for it.", part=part, error=True)
        (result,) = part_results
        if error_message := self._find_result_error(result):
            return Score(reason=error_message, part=part, error=True)
        score = self._convert_to_local_scale(result, part, judge)
        if not self._aggregation or part == _OVERALL_PART or score.value is None or not 0 <= score.value <= 1:
            return score
        note = f"Lower bound: AWS returns only the {self._aggregation.name} of both parts, {score.value:g}."
        lower_bound = self._aggregation.compute_lower_bound(score.value)
        return Score(lower_bound, reason=f"{note} {score.reason}".strip(), part=part)

    def _find_result_error(self, result: Document) -> str | None:
        """Return the reason why `result` is not a usable score, or None if it is."""
        if "errorCode" in result:
            return (
                f"AWS could not score it: {result['errorCode']}: {result.get('errorMessage', 'no message')}"
            )
        if result.get("value") is None and not result.get("label"):
            return "AWS returned neither a value nor a label."
        for aws_key in result.get("ignoredReferenceInputFields", ()):
            reference_field = _REFERENCE_FIELD_BY_AWS_KEY.get(aws_key)
            if reference_field in self.needs | self.reads:
                return f"AWS ignored `{reference_field}`, so it was not checked."
        return None

    def _convert_to_local_scale(self, result: Document, part: str, judge: Judge) -> Score:
        """Return `result` as a score with the local direction and the local scale's values and labels."""
        value = result.get("value")
        score = Score(value, result.get("label"), result.get("explanation", ""), part)
        if value is None:
            return score
        if self._on_demand_scorer.is_scale_inverted(self, judge):
            return dataclasses.replace(score, value=round(1 - value, 10), label=None)
        scale = self.parts[part].scale
        label_point = find_scale_point(scale, score.label)
        max_value = max((point.value or 0 for point in scale), default=0)
        if label_point and label_point.value is not None and abs(label_point.value - value) > max_value / 4:
            reason = (
                f"AWS returned {value:g} with label {score.label!r}, whose value is {label_point.value:g}."
            )
            return Score(reason=reason, part=part, error=True)
        # AWS rounds values and varies the spelling of labels. Gates must get the same ones as in a local run.
        for point in (label_point, *scale):
            if point and point.value is not None and abs(point.value - value) < _ROUNDING_TOLERANCE:
                return dataclasses.replace(score, value=point.value, label=point.label)
        return score


def _select_results(results: Sequence[Document], dimension_name: str) -> list[Document]:
    """Return the `results` for `dimension_name` or, if there are none, the errors without a dimension."""
    matches = [result for result in results if result.get("evaluationDimensionName", "") == dimension_name]
    if matches:
        return matches
    # AWS reports a failure before the judge ran only once, without a dimension name.
    return [result for result in results if "errorCode" in result and "evaluationDimensionName" not in result]
