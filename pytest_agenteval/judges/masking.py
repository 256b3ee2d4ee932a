"""Masking of a judge response for the verdict store, and its reversal.

A response may be fed back, to the agent or into another prompt, so a stored one must load unchanged. Each
sensitive value that the response quotes from its request is therefore stored as offsets into that request,
which is not stored but is available on every load. Reasons also lose the values that cannot be restored.
"""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..privacy.credentials import create_credential_finder
from ..privacy.findings import Finding, find_occurrences, mask_findings, merge_findings
from ..privacy.personal import find_personal_data

_REASON_PATTERN = re.compile(r'("(?:reasons?|reasoning|explanation)"\s*:\s*)("(?:[^"\\]|\\.)*+")')


class Quotation(NamedTuple):
    """States that `masked_text[start:end]` replaces `request_text[request_start:request_end]`."""

    start: int
    end: int
    request_start: int
    request_end: int


def mask_response(response_text: str, request_text: str) -> tuple[str, list[Quotation]]:
    """Return `response_text` without credentials and personal data, and the quotations that restore it."""
    find_credentials = create_credential_finder()
    quoted_values: set[str] = set()

    def mask_reason(match: re.Match[str]) -> str:
        try:
            reason = json.loads(match[2], strict=False)
        except ValueError:  # an invalid escape, in text outside the JSON value
            return match[0]
        irreversible_findings = []
        for finding in merge_findings([*find_personal_data(reason), *find_credentials(reason)]):
            value = reason[finding.start : finding.end]
            if value in request_text and value in match[2] and "\\" not in value:
                quoted_values.add(value)
            else:
                irreversible_findings.append(finding)
        if not irreversible_findings:
            return match[0]
        return match[1] + json.dumps(mask_findings(reason, irreversible_findings), ensure_ascii=False)

    text = _REASON_PATTERN.sub(mask_reason, response_text)
    findings = [*find_personal_data(text), *find_credentials(text), *find_occurrences(text, quoted_values)]
    quoted_findings = [finding for finding in findings if text[finding.start : finding.end] in request_text]
    return _replace_quotations(text, quoted_findings, request_text)


def _replace_quotations(
    text: str, findings: Iterable[Finding], request_text: str
) -> tuple[str, list[Quotation]]:
    """Replace `findings`, whose values are all in `request_text`, with their kinds."""
    masked_text = ""
    quotations = []
    offset = 0
    for kind, start, end in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if end <= offset:
            continue
        value = text[max(start, offset) : end]
        masked_text += text[offset:start]
        placeholder = f"[{kind}]"
        request_start = request_text.index(value)
        placeholder_end = len(masked_text) + len(placeholder)
        quotations.append(
            Quotation(len(masked_text), placeholder_end, request_start, request_start + len(value))
        )
        masked_text += placeholder
        offset = end
    return masked_text + text[offset:], quotations


def restore_response(masked_text: str, quotations: list[Quotation], request_text: str) -> str:
    """Return `masked_text` with the value of each of `quotations` in place of its placeholder."""
    text = masked_text
    for start, end, request_start, request_end in reversed(quotations):
        text = text[:start] + request_text[request_start:request_end] + text[end:]
    return text
