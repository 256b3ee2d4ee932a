"""Detecting personal data with a fixed format: e-mail and IP addresses, and identifying numbers.

A regular expression finds candidates, and a validator confirms them. The adjacent words resolve ambiguous
digits, such as a phone number or an order id. Each pattern scans a bounded length or starts once per word,
so scanning takes linear time.
"""

import ipaddress
import re
from collections.abc import Callable, Container, Iterator
from typing import get_args

lazy import phonenumbers
lazy from stdnum import iban, luhn
lazy from stdnum.us import ssn

from .credentials import find_credentials
from .findings import Finding, Kind, mask_findings, merge_findings

type _Spans = Iterator[tuple[int, int]]

# Models often emit typographic spaces and hyphens. The mapping is one to one, which preserves offsets.
_ASCII_EQUIVALENTS = str.maketrans(
    dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
    # The Arabic, Persian, Devanagari, Bengali and Thai digits.
    | {chr(zero + digit): str(digit) for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50) for digit in range(10)}
)
_AFTER_ESCAPE = r"(?<=\\[nrt])"
_START = rf"(?:(?<![A-Za-z0-9])(?<![A-Za-z0-9][_.-])|{_AFTER_ESCAPE})"
_END = r"(?![A-Za-z0-9]|[_.-][0-9])"
_LETTER = r"A-Za-z0-9\u00c0-\u024f"

_EMAIL = re.compile(
    rf"(?:(?<![{_LETTER}_.+%\\-])|{_AFTER_ESCAPE}|(?<=\\)(?![nrt]))[_.+%-]*+"
    rf"(?P<address>(?:[{_LETTER}]{{1,20}}')?[{_LETTER}_.+%-]++@(?:[{_LETTER}-]{{1,63}}+\.){{1,8}}[A-Za-z]{{2,24}})"
)
_NON_EMAIL = re.compile(r"^git@|\.(?:png|jpe?g|gif|svg|webp|js|css)$", re.I)
_IBAN = re.compile(rf"{_START}(?=([A-Za-z]{{2}}[0-9]{{2}}(?:[ -]?[A-Za-z0-9]){{11,30}}))")
_CARD = re.compile(
    rf"{_START}(?=([0-9]{{12,19}}|[0-9]{{4}}([ .-])(?:[0-9]{{6}}\2[0-9]{{4,5}}|[0-9]{{4}}\2[0-9]{{4}}"
    rf"(?:\2[0-9]{{1,4}}(?:\2[0-9]{{3}})?)?)){_END})"
)
_CARD_ISSUERS = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}")
_SSN = re.compile(rf"{_START}[0-9]{{3}}([ .-]?)[0-9]{{2}}\1[0-9]{{4}}{_END}")
_IPV4 = re.compile(
    rf"(?:(?<![A-Za-z0-9])(?<![0-9]\.)|{_AFTER_ESCAPE})(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}(?!\.?[A-Za-z0-9_])"
)
_IPV6 = re.compile(
    r"(?<![A-Za-z0-9])(?<![0-9A-Fa-f:]:)(?:[0-9A-Fa-f]{0,4}:){2,7}[0-9A-Fa-f]{1,4}(?!:?[A-Za-z0-9_])"
)
_PHONE = re.compile(
    rf"(?:{_START}|(?<=[Tt]el[.-])|(?<=hone[.-]))"
    rf"(?:\(?\+)?\(?[0-9](?:(?:[ .-]|\)[ .-]?|[ -]?\()?[0-9]){{6,16}}(?:(?=x[0-9])|{_END})(?!:[0-9])"
)
_NORTH_AMERICAN = re.compile(
    r"(?<!\d)(?:1[ .-]?)?(?:\(\d{3}\)[ -]?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}(?!\d)"
)
_DATE_OR_AMOUNT = re.compile(
    r"(?:(?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d)(?: .*)?"
    r"|(?:19|20)\d\d-(?:19|20)\d\d|\d+\.\d+|[0-2]?\d\.?[0-5]\d-[0-2]?\d\.?[03]0|\d{1,3}(?:[ .]\d{3})*[ .]000"
)
# Regions whose numbers, in the format with a leading zero, are detected without a word such as "call".
_TRUNK_ZERO_REGIONS = ("GB", "FR", "DE", "AU", "IN", "JP")

_CONTEXT_CHARACTERS = 48
_CARD_WORDS = re.compile(
    r"(?<![a-z])(?:cards?|cc|visa|mastercard|amex|maestro|credit|debit|pan)(?![a-z])", re.I
)
_SSN_WORDS = re.compile(r"(?<![a-z])(?:ssn|social[ _]security)", re.I)
_PHONE_WORDS = re.compile(
    r"phone|(?<![a-z])(?:tel|mobile|cell|fax|call(?:ed|ing|back)?|dial|ring|text(?:ed)?|sms|whatsapp|hotline"
    r"|(?:reach(?:ed)?|contact(?:ed)?|answer(?:ing|s)?)(?: \w+)? (?:at|on|number)|messages? to)(?![a-z])",
    re.I,
)
_PHONE_LABEL_AFTER = re.compile(r"[ (-]{1,3}(?:office|home|work|mobile|cell|fax)\)?[ ]*(?:$|[\n,;.])", re.I)
_NON_PERSONAL_LABEL = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|tracking|ticket|booking|reservation|confirmation|reference|ref|case|serial"
    r"|sku|isbn|imei|part|item|product|transaction|account|policy|flight|version|build|release|firmware"
    r"|section|timestamp|id)s?(?:[ _](?:number|no|code))?(?: is| was)?[\s:=#*`\"'.]{0,6}|[$€£¥] ?)$",
    re.I,
)


def find_personal_data(text: str, kinds: Container[Kind] = get_args(Kind)) -> list[Finding]:
    """Return the personal data and credentials of `kinds` in `text`, in order and without overlaps."""
    normalized = text if text.isascii() else text.translate(_ASCII_EQUIVALENTS)
    findings = list(find_credentials(normalized))
    if "@" in normalized:
        findings += [Finding("email", *span) for span in _find_emails(normalized)]
    if re.search(r"[0-9](?:[ .()-]{0,2}[0-9]){3}|:[0-9A-Fa-f]{0,4}:", normalized):
        for kind, find_spans in _NUMBER_DETECTORS.items():
            findings += [Finding(kind, *span) for span in find_spans(normalized)]
    return merge_findings(finding for finding in findings if finding.kind in kinds)


def mask_personal_data(text: str) -> str:
    """Replace every value that `Check.PII` detects in `text` with its kind, such as `[email]`."""
    return mask_findings(text, find_personal_data(text))


def _get_preceding_text(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - _CONTEXT_CHARACTERS) : match.start()]


def _has_non_personal_label(match: re.Match[str]) -> bool:
    """Return whether a label of other data precedes `match`, as in "order 415-555-0132"."""
    return bool(_NON_PERSONAL_LABEL.search(_get_preceding_text(match)))


def _has_enough_evidence(match: re.Match[str], has_keyword: bool, has_standard_format: bool) -> bool:
    """Require one of the two signals, or both if a non-personal label precedes `match`."""
    if _has_non_personal_label(match):
        return has_keyword and has_standard_format
    return has_keyword or has_standard_format


def _extract_digits(text: str) -> str:
    return re.sub(r"[^0-9]", "", text)


def _find_emails(text: str) -> _Spans:
    for match in _EMAIL.finditer(text):
        if not _NON_EMAIL.search(match["address"]):
            yield match.span("address")


def _find_ibans(text: str) -> _Spans:
    for match in _IBAN.finditer(text):
        candidate = match[1]
        # The pattern cannot distinguish the last group from the next word, so try the end of each group.
        for group in re.finditer(r"\w+", candidate):
            length = group.end()
            if length >= 15 and iban.is_valid(candidate[:length], check_country=False):
                yield match.start(), match.start() + length
                break


def _find_card_numbers(text: str) -> _Spans:
    for match in _CARD.finditer(text):
        # A security code or an expiry date may follow the sixteenth digit.
        for number in dict.fromkeys([match[1], match[1][:19]]):
            digits = _extract_digits(number)
            is_epoch_time = len(digits) == 13 and digits[0] == "1"
            if not luhn.is_valid(digits) or len(set(digits)) == 1 or is_epoch_time:
                continue
            end = match.start() + len(number)
            has_keyword = bool(_CARD_WORDS.search(f"{_get_preceding_text(match)} {text[end : end + 20]}"))
            has_issuer_prefix = bool(_CARD_ISSUERS.fullmatch(digits))
            if _has_enough_evidence(match, has_keyword, has_issuer_prefix):
                yield match.start(), end
                break


def _find_social_security_numbers(text: str) -> _Spans:
    for match in _SSN.finditer(text):
        has_keyword = bool(_SSN_WORDS.search(_get_preceding_text(match)))
        has_standard_format = match[1] == "-" and ssn.is_valid(match[0])
        if _has_enough_evidence(match, has_keyword, has_standard_format):
            yield match.span()


def _find_ip_addresses(text: str) -> _Spans:
    for match in (*_IPV4.finditer(text), *_IPV6.finditer(text)):
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        # These identify no host. The reserved ranges include netmasks, and slices such as `a[1::2]`.
        if address.is_loopback or address.is_unspecified or (address.is_reserved and len(match[0]) < 16):
            continue
        if not _has_non_personal_label(match):
            yield match.span()


def _find_phone_numbers(text: str) -> _Spans:
    for match in _PHONE.finditer(text):
        number = match[0]
        if "+" not in number:
            yield from _find_national_numbers(match)
        elif not _DATE_OR_AMOUNT.fullmatch(number[1:]):
            length = _measure_international_number(number)
            if length:
                yield match.start(), match.start() + length


def _find_national_numbers(match: re.Match[str]) -> _Spans:
    """Yield the spans of the phone numbers in a `match` of `_PHONE` that has no "+"."""
    if _has_non_personal_label(match):
        return
    text = match.string
    number = match[0]
    north_american_matches = list(_NORTH_AMERICAN.finditer(text, match.start(), match.end() + 16))
    if north_american_matches:
        yield from (inner.span() for inner in north_american_matches if inner.start() < match.end())
    elif not _DATE_OR_AMOUNT.fullmatch(number) and len(_extract_digits(number)) <= 15:
        has_keyword = _PHONE_WORDS.search(_get_preceding_text(match)) or _PHONE_LABEL_AFTER.match(
            text, match.end()
        )
        if has_keyword or _is_valid_national_number(number):
            yield match.span()


def _measure_international_number(number: str) -> int:
    """Return the length of the longest prefix that is a possible phone number, or 0.

    The rest of `number` may be a count or a time that follows the phone number.
    """
    for group in reversed(list(re.finditer(r"[0-9]+", number))):
        prefix = number[: group.end()]
        if len(_extract_digits(prefix)) >= 8 and phonenumbers.is_possible_number_string(prefix, "ZZ"):
            return len(prefix)
    return 0


def _is_valid_national_number(number: str) -> bool:
    """Return whether `number` is valid in the US or in one of `_TRUNK_ZERO_REGIONS`."""
    if re.fullmatch(r"[2-9]\d\d \d{3}[ -]\d{4}", number):
        regions: tuple[str, ...] = ("US",)
    elif re.match(r"\(?0[1-9]\d{0,3}\)?[ .-]", number) and 10 <= len(_extract_digits(number)) <= 12:
        regions = _TRUNK_ZERO_REGIONS
    else:
        return False
    return any(phonenumbers.is_valid_number(phonenumbers.parse(number, region)) for region in regions)


# If two detectors match the same digits, the earlier entry determines the kind.
_NUMBER_DETECTORS: frozendict[Kind, Callable[[str], _Spans]] = frozendict(
    {
        "iban": _find_ibans,
        "card": _find_card_numbers,
        "ssn": _find_social_security_numbers,
        "ip": _find_ip_addresses,
        "phone": _find_phone_numbers,
    }
)
