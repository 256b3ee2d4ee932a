"""An inverted index of steps, so that a tool call is compared only with the few that it could match.

Each step is indexed by its rarest feature: a property that every call which matches the step must have.
"""

import bisect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

from ..model.base import to_text
from ..model.operators import get_argument_name, has_operator, is_number
from ..model.session import ToolCall
from ..model.text import normalize_text
from ..model.trajectory import Step
from .arguments import compute_tolerance
from .tool_results import decode_call_output

type _ArgumentPath = tuple[Hashable, ...]
# With a group, an alternation, a numeric escape, a POSIX class, a fuzzy quantifier or a character that
# normalization may change, a match need not contain the pattern's literal text.
_UNSUPPORTED_SYNTAX_PATTERN = re.compile(r"[|(]|\\[^\WdDwWsSbBAZ]|\[:|\{(?![\d,]+\})|[^\x00-\x7f]")
_QUANTIFIED_ATOM_PATTERN = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.)((?:[*+?]|\{[\d,]*\})*)", re.DOTALL)
_LITERAL_ATOM_PATTERN = re.compile(r"\\\W|[^.^$]")
_BOUND = "bound"
"""The operator of a feature that requires `size * argument >= value`, where `size` is 1 or -1."""
_MAX_MAGNITUDE = 1e100
"""Larger numbers are not indexed, so that no arithmetic overflows."""


class _Feature(NamedTuple):
    """An index key: a tool name, optionally with a property of one argument."""

    path: _ArgumentPath
    """The tool name, 0 for the arguments or 1 for the result, and the keys and indexes of the value."""
    value: Hashable = None
    operator: str | None = None
    """With `$regex`, `value` is a substring of length `size`; with `$approx`, a bin of width `size`."""
    size: Any = 0


class StepIndex:
    def __init__(self, steps: Sequence[Step]) -> None:
        features_by_step = [list(_iter_step_features(step)) for step in steps]
        frequencies = Counter(
            _get_frequency_key(feature)
            for choices in features_by_step
            for features in choices
            for feature in features
        )

        def compute_mean_frequency(features: set[_Feature]) -> float:
            return sum(frequencies[_get_frequency_key(feature)] for feature in features) / len(features)

        self._has_results = any(step.result_includes for step in steps)
        self._indexes_by_feature: defaultdict[_Feature, list[int]] = defaultdict(list)
        # Each inner dict is an ordered set of (operator, size).
        self._operators_by_path: defaultdict[_ArgumentPath, dict[tuple[str, Any], None]] = defaultdict(dict)
        self._bounds: defaultdict[tuple[_ArgumentPath, int], list[Any]] = defaultdict(list)
        for step_index, choices in enumerate(features_by_step):
            for feature in min(choices, key=compute_mean_frequency):
                if feature.operator == _BOUND and feature not in self._indexes_by_feature:
                    bisect.insort(self._bounds[feature.path, feature.size], feature.value)
                self._indexes_by_feature[feature].append(step_index)
                if feature.operator:
                    self._operators_by_path[feature.path][feature.operator, feature.size] = None

    def iter_candidates(self, call: ToolCall) -> Iterator[int]:
        """Yield the index of every step that matches `call`, possibly with false positives."""
        for feature in self._iter_call_features(call):
            yield from self._indexes_by_feature.get(feature, ())

    def _iter_call_features(self, call: ToolCall) -> Iterator[_Feature]:
        """Yield every feature of `call` by which a step could be indexed."""
        yield _Feature((call.name,))
        result = decode_call_output(call) if self._has_results else None
        for path, value in _iter_leaves((call.name,), [call.arguments, result]):
            if not _is_hashable_scalar(value):
                continue
            yield _Feature(path, _normalize_scalar(value))
            for operator, size in self._operators_by_path.get(path, ()):
                if operator == _BOUND:
                    feature_values = self._list_satisfied_bounds(path, size, value)
                else:
                    feature_values = _compute_feature_values(value, operator, size)
                for feature_value in feature_values:
                    yield _Feature(path, feature_value, operator, size)

    def _list_satisfied_bounds(self, path: _ArgumentPath, sign: int, value: Any) -> list[Hashable]:
        """Return the bounds that `value` reaches. The tightest is first, as the fewest calls reach it."""
        if not is_number(value):
            return []
        bounds = self._bounds[path, sign]
        return bounds[: bisect.bisect_right(bounds, sign * value)][::-1]


def _get_frequency_key(feature: _Feature) -> _Feature:
    """Return the feature under which `feature` is counted. One call may satisfy every bound of a path."""
    return feature._replace(value=None) if feature.operator == _BOUND else feature


def _iter_step_features(step: Step) -> Iterator[set[_Feature]]:
    """Yield sets of features. A call that matches `step` has at least one feature of each set."""
    expected_values = [step.arguments or step.arguments_include, step.result_includes]
    for path, value in _iter_leaves((step.name,), expected_values, is_expected=True):
        if _is_hashable_scalar(value):
            yield {_Feature(path, _normalize_scalar(value))}
        elif has_operator(value):
            yield from _iter_operator_features(path, value)
    yield {_Feature((step.name,))}


def _iter_operator_features(path: _ArgumentPath, operators: Mapping[str, Any]) -> Iterator[set[_Feature]]:
    for literal in _extract_required_literals(operators.get("$regex")):
        yield {_Feature(path, literal, "$regex", len(literal))}
    if "$in" in operators and all(map(_is_hashable_scalar, operators["$in"])):
        yield {_Feature(path, _normalize_scalar(item)) for item in operators["$in"]}
    lower_bound = operators.get("$gt", operators.get("$gte"))
    upper_bound = operators.get("$lt", operators.get("$lte"))
    if _is_indexable_number(operators.get("$approx")):
        yield from _iter_bin_features(path, operators["$approx"], compute_tolerance(operators))
    elif _is_indexable_number(lower_bound) and _is_indexable_number(upper_bound):
        yield from _iter_bin_features(path, lower_bound, upper_bound - lower_bound)
    elif _is_indexable_number(lower_bound):
        yield {_Feature(path, lower_bound, _BOUND, 1)}
    elif _is_indexable_number(upper_bound):
        yield {_Feature(path, -upper_bound, _BOUND, -1)}


def _is_indexable_number(value: Any) -> TypeGuard[float]:
    return is_number(value) and abs(value) < _MAX_MAGNITUDE


def _iter_bin_features(path: _ArgumentPath, center: float, tolerance: float) -> Iterator[set[_Feature]]:
    """Yield the feature of the numbers within `tolerance` of `center`, unless `tolerance` is too large."""
    tolerance = max(tolerance, abs(center) * 1e-8, 1 / _MAX_MAGNITUDE)
    if tolerance < _MAX_MAGNITUDE:
        # A bin is wider than the tolerance, so a matching number is in the same or an adjacent bin.
        bin_width = 2.0 ** math.ceil(math.log2(2 * tolerance))
        yield {_Feature(path, center // bin_width, "$approx", bin_width)}


def _compute_feature_values(value: Any, operator: str, size: Any) -> list[Hashable]:
    """Return the substrings of length `size` (`$regex`), or the bin of `value` and both adjacent bins."""
    if operator == "$regex":
        texts = dict.fromkeys([to_text(value), normalize_text(to_text(value))])
        substrings = (text[start : start + size] for text in texts for start in range(len(text) - size + 1))
        return list(dict.fromkeys(substrings))
    if is_number(value) and abs(value) < 4 * _MAX_MAGNITUDE:
        return list({value // size + offset for offset in (-1, 0, 1)})
    return []


def _extract_required_literals(pattern: object) -> list[str]:
    """Return substrings that every match of the regular expression `pattern` contains."""
    if not isinstance(pattern, str) or _UNSUPPORTED_SYNTAX_PATTERN.search(pattern):
        return []
    literals = [""]
    for atom, quantifier in _QUANTIFIED_ATOM_PATTERN.findall(pattern):
        if not quantifier and _LITERAL_ATOM_PATTERN.fullmatch(atom):
            literals[-1] += atom[-1]
        else:
            literals.append("")
    return [literal for literal in literals if literal]


def _iter_leaves(
    path: _ArgumentPath, value: object, *, is_expected: bool = False
) -> Iterator[tuple[_ArgumentPath, Any]]:
    """Yield the path and value of each leaf in `value`. If `is_expected`, an operator is a leaf."""
    if not isinstance(value, Mapping | list | tuple) or (is_expected and has_operator(value)):
        yield path, value
        return
    children = value.items() if isinstance(value, Mapping) else enumerate(value)
    for key, child in children:
        name = get_argument_name(key) if is_expected else key
        yield from _iter_leaves((*path, name), child, is_expected=is_expected)


def _normalize_scalar(value: Hashable) -> Hashable:
    return normalize_text(value) if isinstance(value, str) else value


def _is_hashable_scalar(value: object) -> bool:
    return isinstance(value, str | int | float) and type(value).__hash__ is not None
