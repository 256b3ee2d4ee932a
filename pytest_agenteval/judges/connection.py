"""A judge's base URL, API key and headers, from its table or from its provider's environment variables."""

import os
import re
from dataclasses import dataclass, field

from ..config import VARIABLE_PATTERN, JudgeSettings
from ..model.errors import InputError


@dataclass(frozen=True, slots=True)
class Connection:
    base_url: str
    api_key: str = field(repr=False)
    api_key_source: str
    """The setting or environment variable that error messages name for `api_key`."""
    headers: frozendict[str, str] = field(repr=False)


def get_variable(name: str) -> str:
    """Return the stripped value of the environment variable `name`, or "" if it is unset."""
    return os.environ.get(name, "").strip()


def resolve_connection(settings: JudgeSettings, default_base_url: str, *key_variables: str) -> Connection:
    """Return the connection of `settings`, with defaults for the keys that it omits.

    The default API key is the first of `key_variables` that is set. It is never sent to the `base_url` of
    `settings`, which may belong to another party.
    """
    base_url = expand_variables(settings.base_url) if settings.base_url else default_base_url
    headers = frozendict({name.lower(): expand_variables(value) for name, value in settings.headers.items()})
    if settings.api_key or settings.base_url:
        api_key = expand_variables(settings.api_key or "")
        api_key_source = "the judge's `api_key`"
    else:
        api_key_source = next(filter(get_variable, key_variables), key_variables[0])
        api_key = get_variable(api_key_source)
    named_values = {api_key_source: api_key, **{f"the header {name!r}": headers[name] for name in headers}}
    for name, value in named_values.items():
        # The message omits the value, which may be a credential.
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"{name} contains a line break or a non-ASCII character. Set it again.")
    for name in headers:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise InputError(f"{name!r} is not a valid header name. Rename it in `headers`.")
    return Connection(base_url, api_key, api_key_source, headers)


def expand_variables(template: str) -> str:
    """Replace each `${NAME}` in `template`. Raise `InputError` if that variable is unset or empty."""
    for name in VARIABLE_PATTERN.findall(template):
        if not get_variable(name):
            raise InputError(f"its table references the environment variable {name}, which is unset. Set it.")
    return VARIABLE_PATTERN.sub(lambda match: get_variable(match[1]), template).strip()
