"""The spans that detectors report, and how to mask them."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

# Not a `type` statement: callers pass it to `typing.get_args`.
Kind = Literal["credential", "email", "iban", "card", "ssn", "ip", "phone"]


class Finding(NamedTuple):
    """A sensitive value at `text[start:end]`."""

    kind: Kind
    start: int
    end: int


def find_occurrences(text: str, secrets: Iterable[str]) -> Iterator[Finding]:
    """Yield a credential finding for each occurrence of one of `secrets` in `text`."""
    for secret in secrets:
        if secret in text:
            for match in re.finditer(re.escape(secret), text):
                yield Finding("credential", *match.span())


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Sort `findings` by `start`, and merge overlapping ones so that masking covers all of both."""
    merged: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: finding.start):
        if merged and finding.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, finding.end))
        else:
            merged.append(finding)
    return merged


def mask_findings(text: str, findings: Iterable[Finding]) -> str:
    """Return `text` with each finding replaced by its kind, as in `[email]`."""
    parts = []
    offset = 0
    for kind, start, end in merge_findings(findings):
        parts += [text[offset:start], f"[{kind}]"]
        offset = end
    return "".join([*parts, text[offset:]])
