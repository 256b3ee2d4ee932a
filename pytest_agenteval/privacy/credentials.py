"""Detecting and masking credentials.

Every string in a report is scanned, so scanning must take linear time. A pattern runs only if the text
contains one of its trigger substrings, and it either consumes what it scans or scans a bounded length.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache

from .findings import Finding, find_occurrences, mask_findings

_SECRET_VARIABLE = re.compile(r"(API_?KEY|ACCESS_KEY(_ID)?|SECRET|TOKEN|PASSWORD)(_|$)", re.I)
# These names also hold ordinary values, such as SORT_KEY=created_at.
_AMBIGUOUS_VARIABLE = re.compile(
    r"(_PWD|(^|_)(KEY|PASS|PASSWD|PASSPHRASE|COOKIE|CREDENTIALS?|AUTH|PAT))$", re.I
)
_MIN_SECRET_LENGTH = 12
_MIN_UNQUOTED_SECRET_LENGTH = 6
_scoped_secrets: ContextVar[Callable[[], Iterable[str]]] = ContextVar("scoped_secrets", default=tuple)

# In JSON text a newline is escaped as `\n`, and that `n` is not part of the next word.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"

# Maps issuers' key prefixes to the pattern of the rest of the key.
_KEY_FORMATS = frozendict(
    {
        ("AKIA", "ASIA"): r"[A-Z0-9]{16}(?![A-Za-z0-9])",
        ("ABSK", "bedrock-api-key-"): r"[A-Za-z0-9+/]{40,}=*",
        ("sk-",): r"(?:(?:ant|proj|svcacct|admin|or|live|test)-[\w-]{12,}|[A-Za-z0-9]{20,})",
        ("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"): r"[A-Za-z0-9]{16,}",
        ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "hf_", "npm_", "gsk_", "xai-"): r"[A-Za-z0-9]{30,}",
        ("github_pat_", "glpat-", "pypi-AgE", "GOCSPX-", "ya29.", "lsv2_"): r"[\w-]{20,}",
        ("xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-"): r"\d[A-Za-z0-9-]{10,}",
        ("AIza",): r"[\w-]{35,}",
        ("SG.",): r"[\w-]{22}\.[\w-]{43}",
    }
)
_SECRET_NAME = (
    r"pass(?:word|wd|phrase|code)|secret(?:[_ -]?(?:access[_ -]?)?key)?|(?:api|private|account)[_ -]?key"
    r"|(?:access|app|application|auth|subscription|signing|encryption|master|service|functions)[_-]?key"
    r"|(?:db|smtp|user|admin)[_-]?pass(?![a-z])"
    r"|(?:access|auth|api|bearer|refresh|session|security|id)[_ -]?token|(?<![a-z_-])token|(?-i:_TOKEN|Pwd)"
)
# A variable or a header. In lowercase, names such as `sort_key` and `boarding_pass` are ordinary arguments.
_AMBIGUOUS_NAME = r"(?:[A-Z0-9]_(?:KEY|PASS)|\w(?<![Ii]dempotency)-(?i:key|token|auth))"
_SECRET_ASSIGNMENT = rf"""(?ix)
    (?:{_SECRET_NAME}) (?:\\?["']|\*\*)?
    (?P<link> [ ]{{0,3}}(?::|=>?)[ ]{{0,3}} | [ ](?:is|is[ ]now|(?:has[ ]been[ ])?(?:re)?set[ ]to):?[ ] )
    (?:\*\*[ ]?)?
    (?: (?P<quote>\\?["'`]) (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n])){{1,200}}+) (?P=quote)
      | (?:\\?["'`])? (?P<bare>(?:(?!&\w{{1,30}}=|[,;]\w{{1,30}}=)[^\s"'`\\<])++) )
"""
_PLACEHOLDER = r"""(?ix) [\W_x]* | [<\[{].*[>\]}] | \$\{?[a-z_]+\}? | %s | your[\W_]\D* | https?://.*
    | none | null | true | false | redacted | hidden | required | string | (?:os|process)\.(?:get)?env.*"""

# Pairs of (trigger substrings, pattern with a `secret` group).
_RULES: tuple[tuple[tuple[str, ...], str], ...] = (
    *(
        (prefixes, rf"(?a){_WORD_START}(?P<secret>(?:{'|'.join(map(re.escape, prefixes))}){rest})")
        for prefixes, rest in _KEY_FORMATS.items()
    ),
    (("eyJ",), r"(?a)(?:(?<![\w-])|(?<=\\[nrt]))(?P<secret>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"),
    (
        ("PRIVATE KEY",),
        # A truncated key has no END line, so match all text that could be its body.
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[\w\s+/=\\:,.]|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?)",
    ),
    (("://",), r"://[^\s/:@\"']{0,200}+:(?P<secret>[^\s/\"']{1,200})@(?=[\w\[])"),
    (("hooks.slack.com",), r"hooks\.slack\.com/services/(?P<secret>[A-Za-z0-9/]{20,})"),
    (("Signature=", "sig="), r"[?&;](?:X-Amz-Signature|X-Goog-Signature|sig)=(?P<secret>[\w%+/=]{20,})"),
    (("key=",), r"[?&]key=(?=[\w-]{0,40}\d)(?P<secret>[\w-]{20,})"),
    (
        ("_KEY", "_PASS", "-Key", "-key", "-Token", "-token", "-Auth", "-auth"),
        rf"(?a){_AMBIGUOUS_NAME}\\?[\"']?[ ]?[:=][ ]?\\?[\"']?"
        r"(?=[\w+/.-]{0,40}\d)(?=[\w+/.-]{0,40}[A-Za-z])(?P<secret>[\w+/.-]{11,}[\w+/]=*)",
    ),
    (
        ("ookie", "OOKIE"),
        r"(?ai)\bcookie\\?[\"']?[:=] ?\\?[\"']?"
        r"(?P<secret>[\w.-]++=[^\s\"';\\]++(?:; ?[\w.-]++=[^\s\"';\\]*+)*+)",
    ),
    (("earer ", "EARER "), r"(?ai)\bbearer (?=[\w.~+/-]{0,40}\d|\w{20})(?P<secret>[\w.~+/-]{7,}[\w/+]=*)"),
    (
        ("uthorization",),
        r"(?ai)authorization\\?[\"']?[:=] ?\\?[\"']?(?:basic|bearer|token) (?P<secret>[\w.~+/-]{6,}=*)",
    ),
)
_compile_cached = cache(re.compile)
_TRIGGERS = "|".join(re.escape(trigger) for triggers, _ in _RULES for trigger in triggers)


def find_credentials(text: str) -> Iterator[Finding]:
    """Yield keys in well-known formats, and values that `text` labels as secret. Findings may overlap."""
    if _compile_cached(_TRIGGERS).search(text):
        yield from _find_known_formats(text)
    lower = text.lower()
    if "pass" in lower or "secret" in lower or "key" in lower or "token" in lower or "pwd" in lower:
        yield from _find_named_secrets(text)


def _find_known_formats(text: str) -> Iterator[Finding]:
    """Yield the matches of `_RULES` in `text`, except placeholders."""
    for triggers, pattern in _RULES:
        if not any(trigger in text for trigger in triggers):
            continue
        for match in _compile_cached(pattern).finditer(text):
            if not _is_placeholder(match["secret"]):
                yield Finding("credential", *match.span("secret"))


def _find_named_secrets(text: str) -> Iterator[Finding]:
    """Yield the values in assignments such as `password=...` or "the API key is ..."."""
    for match in _compile_cached(_SECRET_ASSIGNMENT).finditer(text):
        start = match.start("quoted" if match["quoted"] else "bare")
        value = match["quoted"] or match["bare"].rstrip(".,;:)*")
        if _is_secret_value(value, match):
            yield Finding("credential", start, start + len(value))


def _is_secret_value(value: str, match: re.Match[str]) -> bool:
    """Return whether `value`, from a `match` of `_SECRET_ASSIGNMENT`, is a secret and not prose."""
    if _is_placeholder(value) or _is_placeholder(value.rstrip("}]")):
        return False
    # "token" without a qualifier is often an ordinary word.
    if match[0].lower().lstrip("_").startswith("token"):
        return len(value) >= _MIN_SECRET_LENGTH and _has_secret_characters(value)
    is_quoted = bool(match["quoted"])
    operator = match["link"]
    if operator == "=" or (is_quoted and not operator.strip()[0].isalpha()):
        return True
    # Prose follows a colon or "is" as often as a secret does.
    return len(value) >= 6 and (is_quoted or _has_secret_characters(value))


def _is_placeholder(value: str) -> bool:
    """Return whether `value` is a placeholder such as `<password>`, `****` or `YOUR_API_KEY`."""
    return bool(_compile_cached(_PLACEHOLDER).fullmatch(value))


def _has_secret_characters(value: str) -> bool:
    """Return whether `value` has a digit, a symbol or an inner capital, and is not like `8-character`."""
    if re.fullmatch(r"\d{1,3}(?:-[a-z]+)+", value):
        return False
    return bool(re.search(r"[\d@#$%^&+_]|!.|[a-z][A-Z]", value))


def is_secret_name(name: str) -> bool:
    """Return whether a field called `name`, such as `password` or `api_key`, contains a credential."""
    pattern = rf"(?i)(?:{_SECRET_NAME}|^(?:proxy-)?authorization)$"
    return bool(_compile_cached(pattern).search(name[-40:]))


def is_secret_entry(name: object, value: object) -> bool:
    """Return whether the argument, header or variable `name` has a credential as its string `value`."""
    if not isinstance(name, str) or not isinstance(value, str) or not value:
        return False
    if is_secret_name(name):
        return True
    if name.lower().endswith(("cookie", "cookies")):
        return "=" in value
    return bool(_compile_cached(f"{_AMBIGUOUS_NAME}$").search(name[-40:])) and _is_key_like(value)


def _is_key_like(value: str) -> bool:
    """Return whether `value` is one token of at least 8 characters that mixes letters and digits."""
    return bool(_compile_cached(r"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])\S{8,}").fullmatch(value))


def collect_secrets(data: object) -> set[str]:
    """Return the credentials that nested `data` has under secret names."""
    secrets: set[str] = set()
    if isinstance(data, list | tuple):
        for item in data:
            secrets |= collect_secrets(item)
    elif isinstance(data, Mapping):
        for name, value in data.items():
            if not is_secret_entry(name, value):
                secrets |= collect_secrets(value)
            elif not _is_placeholder(value):
                # Also the token of "Bearer token", and each value of "a=b; c=d".
                components = filter(_is_key_like, re.split(r"[ ;=]", value))
                secrets |= {value, *components}
    return secrets


@contextlib.contextmanager
def use_secrets(get_secrets: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Make the maskers that are created in the `with` block also mask the result of `get_secrets`."""
    with _scoped_secrets.set(get_secrets):
        yield


def _collect_environment_secrets() -> set[str]:
    return {
        value
        for name, value in os.environ.items()
        if (_SECRET_VARIABLE.search(name) and len(value) >= _MIN_SECRET_LENGTH)
        or (_AMBIGUOUS_VARIABLE.search(name) and _is_key_like(value))
    }


def create_credential_finder(secrets: Iterable[str] = ()) -> Callable[[str], list[Finding]]:
    """Return a function that finds detected credentials, `secrets`, and the secrets now in `os.environ`.

    One of `secrets` that could be an ordinary word or number is found only between quotes.
    """
    distinctive_secrets = _collect_environment_secrets()
    quoted_words = set()
    for secret in {*secrets, *_scoped_secrets.get()()}:
        is_distinctive = len(secret) >= _MIN_SECRET_LENGTH or (
            len(secret) >= _MIN_UNQUOTED_SECRET_LENGTH and _has_secret_characters(secret)
        )
        for spelling in (secret, json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]):
            if is_distinctive:
                distinctive_secrets.add(spelling)
            else:
                quoted_words |= {f'"{spelling}"', f"'{spelling}'"}

    def find_all_credentials(text: str) -> list[Finding]:
        findings = [*find_credentials(text), *find_occurrences(text, distinctive_secrets)]
        for kind, start, end in find_occurrences(text, quoted_words):
            findings.append(Finding(kind, start + 1, end - 1))
        return findings

    return find_all_credentials


def create_credential_masker(secrets: Iterable[str] = ()) -> Callable[[str], str]:
    """Return a function that masks what `create_credential_finder(secrets)` finds."""
    find_all_credentials = create_credential_finder(secrets)

    def mask_credentials(text: str) -> str:
        findings = find_all_credentials(text)
        return mask_findings(text, findings) if findings else text

    return mask_credentials
