"""Value formatting shared by all reports."""

import re
from collections.abc import Sequence

from ..model.gate import Rule
from ..model.result import JudgeUsage, Result
from ..model.run import Verdict

OUTCOME_LABELS = frozendict(passed="passed", failed="FAILED", error="ERROR", not_evaluated="not evaluated")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# The first character of a command for GitHub Actions, Azure Pipelines or TeamCity.
_CI_COMMAND_START = re.compile(r"#(?=#(?:vso|teamcity)?\[)|(?<!\S):(?=:[\w-])", re.I)


def escape_control_characters(text: str) -> str:
    """Escape control characters (except tab and newline), bidi overrides, surrogates and CI log commands."""
    text = _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    return _CI_COMMAND_START.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def format_number(value: float) -> str:
    """Format `value` without an exponent: as an integer from 1000, otherwise to four significant digits."""
    if abs(value) >= 1000:
        return f"{value:.0f}"
    rounded = float(f"{value:.4g}")
    return f"{rounded:.6f}".rstrip("0").rstrip(".")


def format_score(result: Result, rule: Rule) -> str:
    """Format the label and value of `result`. An unlabeled value gets the unit of `rule`'s metric."""
    if result.value is None:
        return result.label or ""
    value = format_number(result.value)
    return f"{result.label} ({value})" if result.label else f"{value}{rule.metric.unit}"


def format_pass_count(verdict: Verdict) -> str:
    """Format the passed, scored and excluded trial counts, as in "3 of 4, 1 error, 2 n/a"."""
    parts = [f"{verdict.passed} of {verdict.scored}"]
    if verdict.errors:
        parts.append(format_count(verdict.errors, "error"))
    if verdict.not_applicable:
        parts.append(f"{verdict.not_applicable} n/a")
    return ", ".join(parts)


def format_pass_rate(verdict: Verdict) -> str:
    """Format the pass rate and its confidence interval, as in "75.0% (30-95)", or "" if there is none."""
    if verdict.pass_rate is None or verdict.interval is None:
        return ""
    low, high = verdict.interval
    return f"{verdict.pass_rate:.1%} ({low * 100:.0f}-{high * 100:.0f})"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized with "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_cost(dollars: float | None) -> str:
    """Format an amount in US dollars. None means that the price is unknown."""
    return "cost unknown" if dollars is None else f"${dollars:.4f}"


def format_usage(usage: JudgeUsage) -> str:
    """Format the request, cache hit and token counts and the cost of `usage` on one line."""
    return (
        f"{format_count(usage.requests, 'request')}, {usage.reused:,} from the store, "
        f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {format_cost(usage.cost)}"
    )


def format_name_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` names, and count the others."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
