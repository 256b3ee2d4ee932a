"""JSON requests over persistent HTTP connections."""

import json
import re
import urllib.request
from collections.abc import Mapping
from typing import Any

import urllib3

from ..config import Config
from ..model.errors import InputError, StopRun
from ..privacy.credentials import collect_secrets, create_credential_masker
from .connection import Connection
from .protocol import TimedOut, Unavailable, build_http_error

_CONNECT_TIMEOUT_SECONDS = 5
# The HTTP status that is equivalent to an error object without a numeric `code`.
_STATUS_BY_ERROR_PATTERN = frozendict(
    {
        r"rate.?limit": 429,
        r"overloaded": 529,
        r"server.error|api_error|internal|timeout|timed out|unavailable": 503,
        r"authentication|permission": 401,
    }
)


class JsonEndpoint:
    """The URL `path` under a connection's base URL. The connection's headers override `default_headers`."""

    def __init__(
        self, connection: Connection, path: str, default_headers: Mapping[str, str], config: Config
    ) -> None:
        base_url = parse_base_url(connection.base_url)
        url = base_url._replace(auth=None, path=(base_url.path or "").rstrip("/") + path, fragment=None)
        self._url = url.url
        self._host = url.netloc
        self._api_key_source = connection.api_key_source
        self._timeout = config.judge_timeout
        basic_auth_headers = urllib3.make_headers(basic_auth=base_url.auth)
        headers = {"content-type": "application/json", **default_headers, **basic_auth_headers}
        headers |= connection.headers
        self._mask_credentials = create_credential_masker(collect_secrets(headers))
        self.public_url = format_public_url(url)
        pool_options: dict[str, Any] = {
            "headers": headers,
            "maxsize": config.judge_concurrency,
            "retries": False,
            "timeout": urllib3.Timeout(connect=_CONNECT_TIMEOUT_SECONDS, read=config.judge_timeout),
        }
        self._pool = create_connection_pool(url, pool_options)

    def post(self, body: Mapping[str, Any]) -> Any:
        """Send `body` once and return the parsed JSON response. Raise a `protocol` exception on failure."""
        try:
            response = self._pool.urlopen("POST", self._url, body=json.dumps(body).encode(), redirect=False)
        except urllib3.exceptions.ReadTimeoutError:
            raise TimedOut(
                f"no response within {self._timeout:g} s. If the model is slow, raise `judge_timeout`"
            ) from None
        except urllib3.exceptions.SSLError as error:
            error_class = StopRun if "CERTIFICATE" in str(error) else Unavailable
            raise error_class(f"the TLS connection to {self._host} failed: {error}") from None
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"cannot reach {self._host}: {error.__cause__ or error}") from None
        if response.status == 200:
            document = json.loads(response.data)
            embedded_error = _find_embedded_error(document)
            if not embedded_error:
                return document
            status = _infer_status(embedded_error)
            message = json.dumps(embedded_error, ensure_ascii=False)
        else:
            status = response.status
            message = response.data.decode(errors="replace")
        # Servers echo a rejected API key in the error body.
        message = self._mask_credentials(message)
        raise build_http_error(status, message, response.headers, f"Check {self._api_key_source}.")

    def close(self) -> None:
        self._pool.clear()


def _find_embedded_error(document: Any) -> Any:
    """Return the error that a gateway reports in the body of an HTTP 200 response, or None."""
    match document:
        case {"error": error} | [{"error": error}] if error:
            return error
        case {"choices": [{"error": error}, *_]}:
            return error
    return None


def _infer_status(error: Any) -> int:
    """Return the HTTP status that is equivalent to the `error` in a response body."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    for pattern, status in _STATUS_BY_ERROR_PATTERN.items():
        if re.search(pattern, str(error), re.I):
            return status
    return 400


def parse_base_url(base_url: str) -> urllib3.util.Url:
    """Return the components of `base_url`. Raise `InputError` unless it is an HTTP or HTTPS URL."""
    try:
        url = urllib3.util.parse_url(base_url)
    except ValueError:
        url = urllib3.util.Url()
    # The message omits the invalid value, which may contain a credential.
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("the judge's base URL must start with http:// or https:// and include a host.")
    return url


def format_public_url(url: urllib3.util.Url) -> str:
    """Return `url` without its user info, query and credentials, so that it can be stored."""
    return create_credential_masker()(url._replace(auth=None, query=None).url)


def create_connection_pool(url: urllib3.util.Url, pool_options: dict[str, Any]) -> urllib3.PoolManager:
    """Return a pool manager for `url`, which uses the environment's proxy unless the host is exempt."""
    proxy_url = urllib.request.getproxies().get(url.scheme or "")
    if not proxy_url or urllib.request.proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager(**pool_options)
    if "://" not in proxy_url:
        proxy_url = f"http://{proxy_url}"
    proxy_headers = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy_url).auth)
    return urllib3.ProxyManager(proxy_url, proxy_headers=proxy_headers, **pool_options)
