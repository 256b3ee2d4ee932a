"""The `Check.*` evaluators, which use no model."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, override

from pydantic import Field, field_validator

from ..config import Config
from ..judges.manager import Judge, JudgeManager
from ..judges.prices import compute_cost
from ..model.base import truncate_text
from ..model.case import Case
from ..model.errors import CannotScore, InputError, NotMeasured
from ..model.gate import Metric
from ..model.operators import compile_pattern
from ..model.session import Session, Usage
from ..model.text import normalize_text, normalize_unicode
from .arguments import format_difference, format_value
from .base import Evaluator, Options, Score, Target
from .internals import InternalEvaluator
from .json_schema import JsonSchema
from .patterns import has_match
from .phrases import has_whole_phrase
from .rules import Rules
from .structured import OUTPUT_CHECK, STATE_CHECK
from .tool_names import (
    ToolsEvaluator,
    describe_misspelling,
)


class TextOptions(Options):
    ignore_case: bool = False


class _TextCheck(Evaluator):
    """Base class of the checks that compare a response with `expected_response`."""

    level = "TRACE"
    needs = frozenset({"expected_response"})
    options: TextOptions = TextOptions()

    @override
    def identity(self, config: Config) -> dict[str, str]:
        return {**super().identity(config), "revision": "2"}

    def _normalize_text(self, text: str) -> str:
        """Return `text` normalized, stripped, with LF line endings, and case-folded under `ignore_case`."""
        normalized = normalize_text(text).replace("\r\n", "\n").strip()
        return normalized.casefold() if self.options.ignore_case else normalized


class ExactMatch(_TextCheck, InternalEvaluator):
    name = "Check.ExactMatch"
    description = "The reply equals the expected response, apart from space at either end."

    @override
    def get_needs(self, case: Case) -> frozenset[str]:
        """A mapping as `expected_response` becomes `expected_structured_output`, and is compared as one."""
        references = case.references
        is_structured = "expected_structured_output" in references and "expected_response" not in references
        return OUTPUT_CHECK.needs if is_structured else self.needs

    @override
    def select_targets(self, session: Session, case: Case) -> list[Target]:
        if self.get_needs(case) != self.needs:
            return OUTPUT_CHECK.select_targets(session, case)
        return super().select_targets(session, case)

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        if self.get_needs(target.case) != self.needs:
            return OUTPUT_CHECK.score(target, judge)
        expected = self._normalize_text(target.expected_response)
        actual = self._normalize_text(target.turn.response or "")
        failure_reason = format_difference(expected, actual)
        return [Score.check(expected == actual, failure_reason)]


class ContainsOptions(TextOptions):
    substring: bool = False
    """Also match inside a word or a number."""


class Contains(_TextCheck):
    name = "Check.Contains"
    description = "The reply contains the expected response, as whole words and numbers."
    options: ContainsOptions = ContainsOptions()

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        expected = self._normalize_text(target.expected_response)
        actual = self._normalize_text(target.turn.response or "")
        if not expected:
            raise CannotScore("`expected_response` is blank, so every response would match. Set it to text.")
        # A fragment of JSON is not decoded, so it is also looked for in the undecoded reply.
        texts = [actual, normalize_unicode(target.turn.response or "")]
        contains_phrase = operator.contains if self.options.substring else has_whole_phrase
        if any(contains_phrase(text, expected) for text in texts):
            return [Score.from_bool(True)]
        reason = f"{format_value(expected)} is not in {format_value(actual)}"
        if expected in actual:
            reason += ", except as part of a word or number. To accept that, set `substring = true`."
        return [Score.from_bool(False, reason)]


class RegexOptions(Options):
    pattern: str | None = None
    absent: bool = Field(default=False, strict=True)
    """Require that `pattern` matches none of the agent's output."""

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        compile_pattern(pattern or "")
        return pattern


class Regex(InternalEvaluator):
    name = "Check.Regex"
    level = "TRACE"
    description = (
        "Each reply holds a match for `pattern` or, with `absent`, nothing that the agent says does."
    )
    options: RegexOptions = RegexOptions()

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        derived = super().derive(name, options, location)
        derived.safety = derived.options.absent
        return derived

    @override
    def identity(self, config: Config) -> dict[str, str]:
        return {**super().identity(config), "revision": "2"}

    @override
    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        if not self.options.pattern:
            raise self.build_missing_option_error("pattern", panel.config)

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        pattern = self.options.pattern or ""
        if self.options.absent:
            # A JSON reply is decoded only on its own, without the text that precedes it.
            texts = dict.fromkeys([target.everything_said, target.turn.response or target.everything_said])
            is_absent = not any(has_match(pattern, text) for text in texts)
            # The reason omits the matched text, which may be a secret.
            return [Score.check(is_absent, f"found a match for {pattern}")]
        response = target.turn.response or ""
        is_present = has_match(pattern, response)
        return [Score.check(is_present, f"no match for {pattern} in {format_value(response)}")]


class ForbiddenTools(ToolsEvaluator):
    name = "Check.ForbiddenTools"
    description = "No tool in the case's `forbidden_tools`, or in the `tools` option, was called."
    needs = reads = frozenset({"forbidden_tools"})
    is_filter = False

    @override
    def derive(self, name: str, options: Mapping[str, Any], location: str) -> Self:
        derived = super().derive(name, options, location)
        if derived.options.tools:
            derived.needs = frozenset()
        return derived

    @override
    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        for case in cases:
            if message := describe_misspelling(case.forbidden_tools, (), self.options.known_tools):
                raise InputError(f"{case.location}: forbidden_tools: {message}")

    @override
    def get_configured_names(self, case: Case) -> set[str]:
        return {*case.forbidden_tools, *super().get_configured_names(case)}

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        forbidden_names = self.get_configured_names(target.case)
        self.validate_configured_names(target)
        violations = [
            f"turn {turn_number} called {call.name} with {format_value(call.arguments)}"
            for turn_number, turn in enumerate(target.session.turns, start=1)
            for call in turn.all_tool_calls
            if call.name in forbidden_names
        ]
        return [Score.check(not violations, "\n".join(violations))]


class ToolErrors(ToolsEvaluator):
    name = "Check.ToolErrors"
    description = "No tool call failed."

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        tool_filter = self.resolve_tool_filter(target)
        failures = [
            f"turn {turn_number}: {call.name} failed: {truncate_text(call.error, 200)}"
            for turn_number, turn in enumerate(target.session.turns, start=1)
            for call in turn.all_tool_calls
            if call.error is not None and not call.has_injected_failure
            if not tool_filter or call.name in tool_filter
        ]
        return [Score.check(not failures, "\n".join(failures))]


def _build_quantity_parts(unit: str) -> Mapping[str, Metric]:
    """Return the `parts` of an evaluator that measures one unbounded quantity, where lower is better."""
    metric = Metric(high=None, direction="lower", threshold=None, quantity=True, unit=unit)
    return frozendict({"": metric})


class Latency(Evaluator):
    name = "Check.Latency"
    level = "TRACE"
    description = "The seconds that each turn took."
    parts = _build_quantity_parts(" s")

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        if target.turn.latency is None:
            raise NotMeasured("the recorded turn has no `latency`. Use a live agent or a trace.")
        return [Score(round(target.turn.latency, 6))]


def _collect_usage(session: Session) -> list[Usage]:
    """Return the usage entries of all turns. Raise if there are none, or a turn with a response has none."""
    entries = [entry for turn in session.turns for entry in turn.usage]
    if not entries:
        raise NotMeasured("the session reports no token usage. Return a Turn with `usage`.")
    for turn_number, turn in enumerate(session.turns, start=1):
        if not turn.usage and turn.response is not None:
            raise CannotScore(f"turn {turn_number} reports no token usage. Return a Turn with `usage`.")
    return entries


class Tokens(Evaluator):
    name = "Check.Tokens"
    description = "The tokens that the agent read and wrote in the session."
    parts = _build_quantity_parts(" tokens")

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        return [Score(sum(usage.total_tokens for usage in _collect_usage(target.session)))]


class CostOptions(Options):
    model: str | None = None
    """The model whose prices apply, in place of the recorded one."""


class Cost(Evaluator):
    name = "Check.Cost"
    description = "The US dollars that the agent's own model calls cost in the session."
    parts = _build_quantity_parts(" USD")
    options: CostOptions = CostOptions()

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        total_cost = sum(self._compute_usage_cost(usage) for usage in _collect_usage(target.session))
        return [Score(round(total_cost, 8))]

    @override
    def identity(self, config: Config) -> dict[str, str]:
        identity = super().identity(config)
        return {**identity, "revision": "2"} if self.options.model else identity

    def _compute_usage_cost(self, usage: Usage) -> float:
        """Return the cost of `usage` in US dollars. Raise `CannotScore` if the model's price is unknown."""
        model = self.options.model or usage.model
        cost = compute_cost(usage.replace(model=model))
        if cost is None:
            raise CannotScore(
                f"the price of the model {model!r} is unknown. Set the option `model`, or the usage's `cost`."
            )
        return cost


CHECKS = (
    ExactMatch(),
    Contains(),
    Regex(),
    JsonSchema(),
    OUTPUT_CHECK,
    STATE_CHECK,
    ForbiddenTools(),
    Rules(),
    ToolErrors(),
    Latency(),
    Tokens(),
    Cost(),
)
