"""Rendering a calibration as terminal text or JSON."""

import json
from collections.abc import Iterator, Sequence

from ..model.base import truncate_text
from ..model.gate import Rule
from ..model.run import Interval
from ..privacy.credentials import create_credential_masker
from ..privacy.personal import mask_personal_data
from ..reports.failure import quote_lines
from ..reports.formatting import escape_control_characters, format_count, format_score, format_usage
from .assessment import Agreement, Calibration, ExampleRecord
from .examples import Example

_MAX_REPORTED_ERRORS = 5
_MAX_QUOTE_CHARACTERS = 300


def render_json(calibration: Calibration) -> str:
    """Return the JSON report, with credentials masked in each result's reason."""
    data = calibration.model_dump(mode="json")
    mask_credentials = create_credential_masker()
    for example in data["examples"]:
        for result in example["results"]:
            result["reason"] = mask_credentials(result["reason"])
    return json.dumps(data, indent=1) + "\n"


def render_text(
    calibration: Calibration, rule: Rule, examples: Sequence[Example], max_disagreements: int
) -> str:
    """Return the terminal report, which quotes up to `max_disagreements` misclassified examples."""
    status_line = "Done, with no errors."
    if calibration.problems:
        status_line = f"{calibration.status.upper()}: {'; '.join(calibration.problems)}."
    lines = [
        *_format_header(calibration),
        "",
        *(f"  {name:<18}{value}" for name, value in _format_statistics(calibration)),
        *_format_disagreements(calibration, rule, examples, max_disagreements),
        *_format_errors(calibration.examples),
        "",
        *(f"{usage.model}: {format_usage(usage)}" for usage in calibration.spend),
        status_line,
    ]
    mask_credentials = create_credential_masker()
    return escape_control_characters(mask_credentials("\n".join(lines)))


def _format_header(calibration: Calibration) -> list[str]:
    """Return one line with the dimension, threshold and judge, and one with the label counts."""
    title = f"{calibration.dimension} {calibration.threshold}"
    if judge := calibration.identity.get("judge"):
        title += f", judged by {judge}"
    example_count = len(calibration.examples)
    pass_count = sum(record.should_pass for record in calibration.examples)
    fail_count = example_count - pass_count
    counts = (
        f"{format_count(example_count, 'example')}: {pass_count:,} should pass, {fail_count:,} should fail"
    )
    if calibration.repeats > 1:
        counts += f"; each judged {calibration.repeats} times"
    return [title, counts]


def _format_statistics(calibration: Calibration) -> Iterator[tuple[str, str]]:
    """Yield the (name, formatted value) rows of the statistics table."""
    example_count = len(calibration.examples)
    if calibration.agreement:
        yield from _format_agreement(calibration.agreement)
    else:
        yield "agreement", "unknown: too few examples were scored"
    yield "errors", f"{calibration.errors:,} of {calibration.repeats * example_count:,}"
    if calibration.self_consistency is None:
        yield "self-consistency", "not measured; pass --repeats 3"
    else:
        consistent_count = round(calibration.self_consistency * example_count)
        rate = _format_rate(consistent_count, example_count)
        yield "self-consistency", f"{rate} examples had the same outcome in every repeat"
    if best := calibration.best_threshold:
        outcome = f"kappa {best.kappa:.3f} and {best.false_pass_rate:.1%} false passes on these examples"
        yield "best threshold", f"{best.bound} = {best.value:.10g}, for {outcome}"


def _format_agreement(agreement: Agreement) -> Iterator[tuple[str, str]]:
    """Yield the (name, formatted value) rows for accuracy, kappa and the two error rates."""
    labelled_passes = agreement.true_passes + agreement.false_fails
    labelled_fails = agreement.false_passes + agreement.true_fails
    correct_count = agreement.true_passes + agreement.true_fails
    low, high = agreement.kappa_interval
    yield "accuracy", _format_rate(correct_count, labelled_passes + labelled_fails)
    yield "Cohen's kappa", f"{agreement.kappa:.3f}, 95% interval {low:.2f} to {high:.2f}"
    yield "false passes", _format_rate(agreement.false_passes, labelled_fails, agreement.false_pass_interval)
    yield "false fails", _format_rate(agreement.false_fails, labelled_passes, agreement.false_fail_interval)


def _format_rate(count: int, total: int, interval: Interval | None = None) -> str:
    """Return text such as "75.0%, 3 of 4", followed by `interval` if there is one."""
    text = f"{count / total:.1%}, {count:,} of {total:,}"
    if interval:
        text += f", 95% interval {interval[0]:.0%} to {interval[1]:.0%}"
    return text


def _format_disagreements(
    calibration: Calibration, rule: Rule, examples: Sequence[Example], max_count: int
) -> Iterator[str]:
    """Yield the lines that describe the `max_count` most severe misclassified examples."""
    examples_by_id = {
        record.id: (record, example) for record, example in zip(calibration.examples, examples, strict=True)
    }
    reported_ids = calibration.disagreements[:max_count]
    if reported_ids:
        yield ""
        yield f"Worst disagreements, {len(reported_ids)} of {len(calibration.disagreements):,}"
    for example_id in reported_ids:
        record, example = examples_by_id[example_id]
        result = record.misclassified_results[0]
        summary = "false fail" if record.should_pass else "false pass"
        if calibration.repeats > 1:
            summary += f" in {len(record.misclassified_results)} of {calibration.repeats} repeats"
        summary += f", got {format_score(result, rule)}"
        if result.target_label and len(example.session.turns) > 1:
            summary += f" at {result.target_label}"
        yield f"  {_format_example_name(record)}: {summary}"
        turn = example.session.turns[-1 if result.turn is None else result.turn]
        for prefix, text in (("user", turn.input), ("agent", turn.said), ("reason", result.reason)):
            if text:
                yield from _format_quote(f"{prefix}: {text}")


def _format_errors(records: Sequence[ExampleRecord]) -> Iterator[str]:
    """Yield the lines that list the examples with errors, grouped by reason."""
    records_by_reason: dict[str, list[ExampleRecord]] = {}
    for record in records:
        for reason in dict.fromkeys(result.reason for result in record.results if result.outcome == "error"):
            records_by_reason.setdefault(reason, []).append(record)
    if records_by_reason:
        yield ""
        yield "Could not be judged"
    for reason, (first_record, *other_records) in list(records_by_reason.items())[:_MAX_REPORTED_ERRORS]:
        suffix = f" and {len(other_records):,} more" if other_records else ""
        yield f"  {_format_example_name(first_record)}{suffix}"
        yield from (f"  {line}" for line in quote_lines(reason))
    omitted_count = len(records_by_reason) - _MAX_REPORTED_ERRORS
    if omitted_count > 0:
        yield f"  and {format_count(omitted_count, 'other error')}; --json lists them all"


def _format_example_name(record: ExampleRecord) -> str:
    """Return "<id> (<location>)" on one line."""
    return " ".join(f"{record.id} ({record.place})".split())


def _format_quote(text: str) -> list[str]:
    """Return `text` as indented quotation lines, masked and truncated."""
    # Labelled examples often come from production, and the report appears in CI logs.
    mask_credentials = create_credential_masker()
    masked_text = mask_personal_data(mask_credentials(text))
    excerpt = truncate_text(" ".join(masked_text.split()), _MAX_QUOTE_CHARACTERS)
    return [f"  {line}" for line in quote_lines(excerpt)]
