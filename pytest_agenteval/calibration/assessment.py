"""Computing a calibration's statistics and status. The models' fields are the keys of the JSON report."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ..gates.rates import compute_rate_interval
from ..model.base import FrozenModel
from ..model.gate import Rule
from ..model.result import JudgeUsage, Result
from ..model.run import Interval
from .agreement import ConfusionMatrix, compute_kappa_interval, find_best_threshold
from .examples import Example
from .judging import JudgingResult

FORMAT_VERSION = 1

type _Status = Literal["passed", "failed", "error"]


class Agreement(FrozenModel):
    true_passes: int
    false_passes: int
    false_fails: int
    true_fails: int
    accuracy: float
    kappa: float
    kappa_interval: Interval
    false_pass_rate: float
    """The fraction of the results labelled fail that passed: how often a build would pass incorrectly."""
    false_pass_interval: Interval
    false_fail_rate: float
    false_fail_interval: Interval


class Threshold(FrozenModel):
    bound: Literal["min", "max"]
    value: float
    kappa: float
    false_pass_rate: float


class ExampleRecord(FrozenModel):
    id: str
    place: str
    """The example's file and line."""
    label: Literal["pass", "fail"]
    results: list[Result]
    """One result per repeat."""

    @property
    def should_pass(self) -> bool:
        return self.label == "pass"

    @property
    def scored_results(self) -> list[Result]:
        return [result for result in self.results if result.outcome != "error"]

    @property
    def misclassified_results(self) -> list[Result]:
        return [result for result in self.scored_results if (result.outcome == "passed") != self.should_pass]

    @property
    def is_consistent(self) -> bool:
        """Whether all repeats have one outcome and no error, which would also change a build's status."""
        repeat_count = len(self.results)
        return len(self.scored_results) == repeat_count and len(self.misclassified_results) in (
            0,
            repeat_count,
        )


class Calibration(FrozenModel):
    format: int = FORMAT_VERSION
    status: _Status
    problems: list[str]
    dimension: str
    threshold: str
    identity: dict[str, str]
    repeats: int
    errors: int
    agreement: Agreement | None
    """None unless the examples with a score include both labels."""
    self_consistency: float | None
    best_threshold: Threshold | None
    disagreements: list[str]
    """The ids of the misclassified examples, most severe first."""
    spend: list[JudgeUsage]
    examples: list[ExampleRecord]


def assess_calibration(
    rule: Rule,
    examples: Sequence[Example],
    judging_result: JudgingResult,
    *,
    min_kappa: float | None = None,
    max_false_pass: float | None = None,
) -> Calibration:
    """Compare `judging_result` with the labels of `examples`, and check `min_kappa` and `max_false_pass`."""
    records = [
        ExampleRecord(
            id=example.case.scenario_id,
            place=str(example.case.origin),
            label="pass" if example.should_pass else "fail",
            results=results,
        )
        for example, results in zip(examples, judging_result.results, strict=True)
    ]
    repeat_count = len(records[0].results)
    scored_records = [record for record in records if record.scored_results]
    has_both_labels = len({record.label for record in scored_records}) == 2
    agreement = _compute_agreement(scored_records) if has_both_labels else None

    problems = list(_find_violations(agreement, min_kappa, max_false_pass)) if agreement else []
    status: _Status = "failed" if problems else "passed"
    error_count = sum(repeat_count - len(record.scored_results) for record in records)
    if error_count:
        status = "error"
        problems.append(f"{error_count:,} of {repeat_count * len(records):,} results are errors")

    consistent_count = sum(record.is_consistent for record in records)
    disagreements = [record for record in records if record.misclassified_results]
    disagreements.sort(key=lambda record: _compute_severity(record, rule), reverse=True)
    return Calibration(
        status=status,
        problems=problems,
        dimension=rule.dimension,
        threshold=rule.threshold,
        identity=rule.identity,
        repeats=repeat_count,
        errors=error_count,
        agreement=agreement,
        self_consistency=consistent_count / len(records) if repeat_count > 1 else None,
        best_threshold=_compute_best_threshold(scored_records, rule) if agreement else None,
        disagreements=[record.id for record in disagreements],
        spend=judging_result.usage,
        examples=records,
    )


def _compute_agreement(records: Sequence[ExampleRecord]) -> Agreement:
    """Return the agreement statistics of `records`, which must include both labels."""
    matrix = ConfusionMatrix.from_outcomes(
        (record.should_pass, result.outcome == "passed")
        for record in records
        for result in record.scored_results
    )

    def compute_misclassification_interval(label: str) -> Interval:
        counts = [
            (len(record.misclassified_results), len(record.scored_results))
            for record in records
            if record.label == label
        ]
        return compute_rate_interval(counts)

    return Agreement(
        **matrix._asdict(),
        accuracy=matrix.accuracy,
        kappa=matrix.kappa,
        kappa_interval=compute_kappa_interval(matrix, len(records)),
        false_pass_rate=matrix.false_pass_rate,
        false_pass_interval=compute_misclassification_interval("fail"),
        false_fail_rate=matrix.false_fail_rate,
        false_fail_interval=compute_misclassification_interval("pass"),
    )


def _find_violations(
    agreement: Agreement, min_kappa: float | None, max_false_pass: float | None
) -> Iterator[str]:
    """Yield a message for each limit that `agreement` violates."""
    if min_kappa is not None and agreement.kappa < min_kappa:
        yield f"kappa {agreement.kappa:.4f} is below {min_kappa:g}"
    if max_false_pass is not None and agreement.false_pass_rate > max_false_pass:
        yield f"the false-pass rate {agreement.false_pass_rate:.4f} is above {max_false_pass:g}"


def _compute_best_threshold(records: Sequence[ExampleRecord], rule: Rule) -> Threshold | None:
    """Return the threshold that maximizes kappa, or None unless `rule` sets only `min` or only `max`."""
    if rule.labels or (rule.min is None) == (rule.max is None):
        return None
    scores = [
        (record.should_pass, result.value or 0) for record in records for result in record.scored_results
    ]
    value, matrix = find_best_threshold(scores, rule.direction, continuous=not rule.metric.scale)
    bound: Literal["min", "max"] = "min" if rule.max is None else "max"
    return Threshold(bound=bound, value=value, kappa=matrix.kappa, false_pass_rate=matrix.false_pass_rate)


def _compute_severity(record: ExampleRecord, rule: Rule) -> tuple[bool, int, float]:
    """Return the sort key (is a false pass, misclassified repeats, largest distance from the threshold)."""
    threshold = rule.max if rule.min is None else rule.min
    distances = [abs((result.value or 0) - (threshold or 0)) for result in record.misclassified_results]
    return not record.should_pass, len(distances), max(distances)
