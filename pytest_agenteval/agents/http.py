"""`HttpAgent`: the adapter for an agent at an HTTP endpoint."""

import json
import os
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

import urllib3
from pydantic import Field

from ..config import Config
from ..judges.protocol import parse_retry_after
from ..judges.transport import create_connection_pool
from ..model.base import FrozenModel, to_text, truncate_text
from ..model.errors import CannotScore, InputError, format_suggestion
from ..model.session import Turn
from ..runtime.deadline import Deadline
from .resending import UNPROCESSED_STATUSES, RequestNotProcessed, send_with_retries
from .response_parsing import parse_response_body
from .sse import EndpointError

MAX_RESPONSE_BYTES = 64 * 2**20
_READ_CHUNK_BYTES = 2**16
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_ATTEMPTS = 5
_MAX_ERROR_LENGTH = 600
_MIN_SECRET_LENGTH = 6
_CREDENTIAL_MASK = "[credential]"
_BODY_PLACEHOLDERS = ("input", "session_id", "history", "messages")
_SUBSTITUTION_PATTERN = re.compile(r"\$\{(?P<variable>\w+)\}|\{(?P<placeholder>\w+)\}")
_SECRET_NAME_PATTERN = re.compile(r"auth|key|token|secret|cookie|pass|sig", re.IGNORECASE)
_HEADER_NAME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_STREAM_END_PATTERN = re.compile(rb"(\A|\n)data: ?\[DONE\]\r?\n\r?\n\Z")
_STREAM_END_SEARCH_BYTES = 20


class Endpoint(FrozenModel):
    url: str
    headers: dict[str, str] = Field(default_factory=dict)
    body: dict[str, Any] | None = None
    reply: str | None = None
    """A dotted path to the reply, in the response body or in each event."""


class HttpAgent:
    """Posts each input to an endpoint. It has no conversation state, so all trials share one instance."""

    def __init__(self, settings: Mapping[str, Any], config: Config) -> None:
        _validate_header_types(settings.get("headers", {}))
        endpoint = Endpoint.parse(settings, "the endpoint")
        self._endpoint = endpoint
        self._timeout = config.timeout
        self._variables: dict[str, str] = {}
        self._parse_template([endpoint.url, endpoint.headers], ("session_id",))
        body_placeholders = self._parse_template(endpoint.body, _BODY_PLACEHOLDERS)
        if endpoint.body is not None and not body_placeholders & {"input", "messages"}:
            raise InputError('`body` never sends the user\'s message. Add "{input}" or "{messages}" to it.')
        try:
            url = self._build_url("id")
        except ValueError:
            url = urllib3.util.Url()
        if url.scheme not in ("http", "https") or not url.host:
            raise InputError("`url` must start with http:// or https:// and name a host.")
        headers = self._build_headers(url, "id")
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(
                    f"the header {name} contains a line break or a non-ASCII character. Remove it."
                )
        secrets = self._collect_secrets(url, headers)
        # Other variables, such as a tenant name, are legitimate in a reply.
        self._reply_secret_pattern = _compile_secret_pattern(secrets)
        self._error_secret_pattern = _compile_secret_pattern([*secrets, *self._variables.values()])

    def __call__(self, user_input: Any, history: list[dict[str, Any]], session_id: str) -> Any:
        __tracebackhide__ = True
        try:
            return send_with_retries(
                lambda: self._request_reply(user_input, history, session_id), _MAX_ATTEMPTS
            )
        except (EndpointError, ConnectionError, TimeoutError, CannotScore, InputError) as error:
            # Raise a new exception outside this block: the original's frames reference the headers.
            message = self._error_secret_pattern.sub(_CREDENTIAL_MASK, str(error))
            masked_error = type(error)(truncate_text(message, _MAX_ERROR_LENGTH))
        raise masked_error

    def _parse_template(self, template: object, allowed_placeholders: tuple[str, ...]) -> set[str]:
        """Load the environment variables that `template` references, and return its placeholder names."""
        placeholders = set()
        for variable, placeholder in _SUBSTITUTION_PATTERN.findall(to_text(template)):
            if variable:
                self._variables[variable] = os.environ.get(variable, "").strip()
                if not self._variables[variable]:
                    raise InputError(f"the environment variable {variable} is not set, or is empty. Set it.")
            elif placeholder in allowed_placeholders:
                placeholders.add(placeholder)
            else:
                raise InputError(
                    f"{{{placeholder}}} is not a valid placeholder in this setting. "
                    f"{format_suggestion(placeholder, allowed_placeholders)} "
                    "An environment variable is written ${NAME}."
                )
        return placeholders

    def _collect_secrets(self, url: urllib3.util.Url, headers: dict[str, str]) -> list[str]:
        """Return the URL's user info, and each header, variable and query value with a credential's name."""
        query_parameters = urllib.parse.parse_qsl(url.query or "")
        named_values = [*headers.items(), *self._variables.items(), *query_parameters]
        secrets = [value for name, value in named_values if _SECRET_NAME_PATTERN.search(name)]
        secrets.append(url.auth or "")
        # Also the token of "Bearer token" and the password of "user:password".
        suffixes = [re.split("[ :]", secret, maxsplit=1)[-1] for secret in secrets]
        return secrets + suffixes

    def _render_template(self, template: Any, values: Mapping[str, Any]) -> Any:
        """Substitute variables and `values` in one pass, so that no message is parsed as a template."""
        if isinstance(template, dict):
            return {key: self._render_template(item, values) for key, item in template.items()}
        if isinstance(template, list):
            return [self._render_template(item, values) for item in template]
        if not isinstance(template, str):
            return template

        def get_replacement(match: re.Match[str]) -> Any:
            if match["variable"]:
                return self._variables[match["variable"]]
            return values[match["placeholder"]]

        # A string that is a single placeholder keeps the type of its value.
        if full_match := _SUBSTITUTION_PATTERN.fullmatch(template):
            return get_replacement(full_match)
        return _SUBSTITUTION_PATTERN.sub(lambda match: to_text(get_replacement(match)), template)

    def _build_url(self, session_id: str) -> urllib3.util.Url:
        return urllib3.util.parse_url(self._render_template(self._endpoint.url, {"session_id": session_id}))

    def _build_headers(self, url: urllib3.util.Url, session_id: str) -> dict[str, str]:
        configured_headers = self._render_template(self._endpoint.headers, {"session_id": session_id})
        return {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream, */*",
            **urllib3.make_headers(basic_auth=url.auth and urllib.parse.unquote(url.auth)),
            **{name.lower(): value for name, value in configured_headers.items()},
        }

    def _build_body(self, user_input: Any, history: list[dict[str, Any]], session_id: str) -> Any:
        """Return the rendered `body` template or, without one, the default JSON payload."""
        if self._endpoint.body is None:
            payload = user_input if isinstance(user_input, dict) else {"prompt": user_input}
            return {"session_id": session_id, **payload}
        messages = [*history, {"role": "user", "content": to_text(user_input)}]
        values = {"input": user_input, "session_id": session_id, "history": history, "messages": messages}
        return self._render_template(self._endpoint.body, values)

    def _request_reply(self, user_input: Any, history: list[dict[str, Any]], session_id: str) -> Any:
        """Post one turn, and return the parsed reply with secrets masked."""
        request_body = to_text(self._build_body(user_input, history, session_id))
        response, response_body = self._post(request_body.encode(errors="backslashreplace"), session_id)
        text = self._reply_secret_pattern.sub(_CREDENTIAL_MASK, response_body.decode(errors="replace"))
        if 300 <= response.status < 400:
            raise EndpointError(
                f"HTTP {response.status}: redirects are not followed. Set `url` to the redirect's target."
            )
        if not 200 <= response.status < 300:
            error = EndpointError(f"HTTP {response.status}: {text.strip()}")
            if response.status in UNPROCESSED_STATUSES:
                raise RequestNotProcessed(error, parse_retry_after(response.headers.get("retry-after", "")))
            raise error
        content_type = response.headers.get("content-type", "")
        reply = parse_response_body(text.encode(), content_type, self._endpoint.reply)
        # Mask again: a stream may have split a secret across events.
        return self._mask_strings(reply)

    def _mask_strings(self, value: Any) -> Any:
        """Return the JSON `value` with the secrets in its strings masked."""
        if isinstance(value, Turn):
            return Turn.model_validate(self._mask_strings(value.model_dump(exclude_unset=True)))
        if isinstance(value, dict):
            return {key: self._mask_strings(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_strings(item) for item in value]
        return self._reply_secret_pattern.sub(_CREDENTIAL_MASK, value) if isinstance(value, str) else value

    def _post(self, body: bytes, session_id: str) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        """Send one POST request, and return the response and its body."""
        url = self._build_url(session_id)
        # urllib3 must not retry, since a turn may have side effects such as a payment. For the same reason,
        # use a new connection: the server may have closed an idle one.
        options = {
            "retries": False,
            "timeout": urllib3.Timeout(connect=_CONNECT_TIMEOUT_SECONDS, read=self._timeout + 1),
        }
        try:
            with (
                create_connection_pool(url, options) as pool,
                pool.urlopen(
                    "POST",
                    url._replace(auth=None).url,
                    body=body,
                    headers=self._build_headers(url, session_id),
                    redirect=False,
                    preload_content=False,
                ) as response,
            ):
                response_body = _read_response_body(response)
        except urllib3.exceptions.ReadTimeoutError:
            raise TimeoutError(
                f"no response after {self._timeout:g} s. If it needs longer, raise `timeout`."
            ) from None
        except urllib3.exceptions.HTTPError as error:
            failure = ConnectionError(f"no complete response from {url.netloc}: {error.__cause__ or error}")
            # This class includes `NewConnectionError`. In both cases, no connection was established.
            if isinstance(error, urllib3.exceptions.ConnectTimeoutError):
                raise RequestNotProcessed(failure) from None
            raise failure from None
        return response, response_body


def _validate_header_types(headers: object) -> None:
    """Raise `InputError` unless `headers` maps header names to strings.

    Pydantic's error message would include the values, which may be secrets.
    """
    is_valid = isinstance(headers, Mapping) and all(
        isinstance(name, str) and _HEADER_NAME_PATTERN.fullmatch(name) and isinstance(value, str)
        for name, value in headers.items()
    )
    if not is_valid:
        raise InputError(
            '`headers` must be a table of strings, such as { Authorization = "Bearer ${TOKEN}" }.'
        )


def _read_response_body(response: urllib3.BaseHTTPResponse) -> bytes:
    """Read to the end of the body or to a `[DONE]` event, within the deadline and `MAX_RESPONSE_BYTES`."""
    body = bytearray()
    while chunk := response.read1(_READ_CHUNK_BYTES, decode_content=True):
        Deadline.get_current().check()
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise EndpointError(f"the response body is longer than {MAX_RESPONSE_BYTES // 2**20} MB")
        if _STREAM_END_PATTERN.search(body[-_STREAM_END_SEARCH_BYTES:]):
            break  # some servers keep the connection open
    return bytes(body)


def _compile_secret_pattern(secrets: list[str]) -> re.Pattern[str]:
    """Return a pattern that matches each secret in its literal, JSON-escaped and URL-encoded forms."""
    variants = set()
    for secret in secrets:
        if len(secret) < _MIN_SECRET_LENGTH:
            continue
        json_escaped = json.dumps(secret)[1:-1]
        url_encoded = urllib.parse.quote(secret, safe="")
        variants.update([secret, json_escaped, json_escaped.replace("/", "\\/"), url_encoded])
    longest_first = sorted(variants, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
