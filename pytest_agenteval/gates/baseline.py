"""The baseline: raw scores for each case, dimension and trial, and no conversation text."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from ..model.base import FrozenModel
from ..model.errors import InputError
from ..model.gate import YES_OR_NO, Metric, Rule
from ..model.result import Result, Trial

FORMAT = 2
_RECORD_COMMAND = "pytest --agenteval --agenteval-update-baseline"
_FILL_COMMAND = "pytest --agenteval --agenteval-fill-baseline"

StoredScore = float | str
StoredTrial = StoredScore | list[StoredScore] | None
"""One trial's score, or one for each turn or tool call, or None where the dimension did not apply."""


class BaselineCase(FrozenModel):
    fingerprint: str
    skip_accepted: bool = False
    """Whether the case may be skipped, marked xfail or deselected by a hook."""
    lost_trials: dict[str, int] = Field(default_factory=dict)
    """By dimension, the number of trials that could not be stored because they ended in an error."""
    scores: dict[str, list[StoredTrial]]

    @property
    def scored_dimensions(self) -> list[str]:
        """The dimensions that applied to at least one trial."""
        return [name for name, trials in self.scores.items() if has_scores(trials)]

    @property
    def last_trial_number(self) -> int:
        counts = (len(trials) + self.lost_trials.get(name, 0) for name, trials in self.scores.items())
        return max(counts, default=0)


class Baseline(FrozenModel):
    format: Literal[1, 2] = 2
    """Format 1 lacks `skip_accepted` and `lost_trials`."""
    dimensions: dict[str, dict[str, str]] = Field(default_factory=dict)
    """The identity of the evaluator that produced each dimension's scores."""
    cases: dict[str, BaselineCase] = Field(default_factory=dict)


def has_scores(trials: list[StoredTrial]) -> bool:
    return any(trial is not None for trial in trials)


def parse_baseline(content: bytes, location: str) -> Baseline:
    """Return the baseline in a file's `content`, or raise `InputError` with `location` as prefix."""
    remedy = f"Restore it from git, or delete it and run: {_RECORD_COMMAND}"
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        if b"<<<<<<<" in content:
            raise InputError(
                f"{location}: holds a merge conflict. Take either side (git checkout --ours or --theirs), "
                f"and then fill in what that side lacks: {_FILL_COMMAND}"
            ) from None
        raise InputError(f"{location}: is not valid JSON ({error}). {remedy}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{location}: is not a baseline. {remedy}")
    if version > FORMAT:
        raise InputError(f"{location}: is in baseline format {version}. Upgrade pytest-agenteval to read it.")
    return Baseline.parse(data, location)


_encode_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def serialize_baseline(baseline: Baseline) -> str:
    """Return JSON with one line for each case and dimension, so that a diff shows which scores changed."""
    dimensions = {name: _encode_json(identity) for name, identity in sorted(baseline.dimensions.items())}
    cases = {case_id: _serialize_case(case) for case_id, case in baseline.cases.items()}
    members = {
        "format": str(FORMAT),
        "dimensions": _format_object(dimensions, depth=1),
        "cases": _format_object(cases, depth=1),
    }
    return _format_object(members, depth=0) + "\n"


def _serialize_case(case: BaselineCase) -> str:
    fields = case.model_dump(exclude={"scores"}, exclude_defaults=True)
    members = {name: _encode_json(value) for name, value in fields.items()}
    scores = {
        name: _encode_json(_convert_whole_floats(trials)) for name, trials in sorted(case.scores.items())
    }
    return _format_object({**members, "scores": _format_object(scores, depth=3)}, depth=2)


def _format_object(members: dict[str, str], depth: int) -> str:
    """Return a JSON object at indentation `depth`, from keys and their already serialized values."""
    if not members:
        return "{}"
    indent = "  " * depth
    lines = [f"{indent}  {_encode_json(key)}: {value}" for key, value in members.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _convert_whole_floats(value: Any) -> Any:
    """Return `value` with floats such as 1.0 replaced by integers, in nested lists too."""
    if isinstance(value, list):
        return list(map(_convert_whole_floats, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def encode_trial(trial: Trial, rule: Rule) -> StoredTrial:
    """Return the trial's scores on the rule's dimension, in the form that the baseline stores."""
    scores = [
        _encode_result(result, rule.metric)
        for result in trial.results
        if result.dimension == rule.dimension and result.outcome in ("passed", "failed")
    ]
    return scores[0] if len(scores) == 1 else scores or None


def _encode_result(result: Result, metric: Metric) -> StoredScore:
    """Return the result's value, or its label where the value does not identify one scale point."""
    is_ambiguous = sum(point.value == result.value for point in metric.scale) > 1
    return str(result.label) if result.value is None or is_ambiguous else result.value


def decode_trial(stored_trial: StoredTrial, metric: Metric) -> Iterator[tuple[float | None, str | None]]:
    """Yield the value and label of each score in a stored trial."""
    if stored_trial is None:
        return
    for score in stored_trial if isinstance(stored_trial, list) else [stored_trial]:
        if isinstance(score, str):
            yield next((point.value for point in metric.scale if point.label == score), None), score
        else:
            scale = metric.scale or YES_OR_NO
            yield score, next((point.label for point in scale if point.value == score), None)
