"""boto3 clients for an AWS account, and the translation of botocore's exceptions."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

lazy import boto3
lazy from botocore import UNSIGNED, xform_name
lazy from botocore import exceptions as botocore_exceptions
lazy from botocore.config import Config as ClientConfig

from ..config import Config
from ..judges.protocol import Throttled, TimedOut, Unavailable, build_http_error
from ..model.errors import CannotScore, InputError, StopRun
from .boto3_version import validate_boto3_version
from .settings import MANAGED_PREFIXES, Settings, read_settings

DATA_SERVICE = "bedrock-agentcore"
CONTROL_SERVICE = "bedrock-agentcore-control"
LOGS_SERVICE = "logs"
_CREDENTIAL_ERROR_CODES = ("ExpiredToken", "UnrecognizedClient", "InvalidSignature", "InvalidClientTokenId")
_DEFAULT_MAX_ATTEMPTS = 6
_accounts_by_config_id: dict[int, Account] = {}


class NotFound(StopRun):
    """The requested resource does not exist in this account and region."""


class QuotaExceeded(StopRun):
    """The account has reached a service quota."""


class Account:
    """Cached clients for one account and region. boto3 is imported when the first client is created."""

    def __init__(self, settings: Settings, settings_location: str, max_connections: int) -> None:
        self.settings = settings
        self._settings_location = settings_location
        self._max_connections = max_connections
        self._accounts_by_region: dict[str, Account] = {}
        self._session: Any = None
        self._clients: dict[tuple[str, float | None], Any] = {}
        self._lock = threading.RLock()
        self._evaluator_summaries: list[Any] | None = None

    @staticmethod
    def from_config(config: Config) -> Account:
        """Return the `Account` that all users of `config` share, creating it on the first call."""
        config_id = id(config)
        if config_id not in _accounts_by_config_id:
            max_connections = max(config.judge_concurrency, config.concurrency or 0)
            account = Account(read_settings(config), config.format_location("aws"), max_connections)
            _accounts_by_config_id.setdefault(config_id, account)
            weakref.finalize(config, _accounts_by_config_id.pop, config_id, None)
        return _accounts_by_config_id[config_id]

    def get_regional_account(self, region: str) -> Account:
        """Return the cached `Account` that has the same settings but connects to `region`."""
        settings = self.settings.replace(region=region)
        account = Account(settings, self._settings_location, self._max_connections)
        return self._accounts_by_region.setdefault(region, account)

    def get_client(self, service: str, operation: str, *, single_attempt_timeout: float | None = None) -> Any:
        """Return a cached client for `service`. Raise `InputError` if boto3 is too old for `operation`.

        With `single_attempt_timeout`, the client has that read timeout in seconds and does not retry.
        """
        validate_boto3_version(operation)
        key = (service, single_attempt_timeout)
        with self._lock:
            if key not in self._clients:
                self._clients[key] = self._create_client(service, single_attempt_timeout)
            return self._clients[key]

    def create_oauth_client(self, operation: str, bearer_token: str, timeout: float) -> Any:
        """Return a data plane client that sends `bearer_token` instead of a signature, and never retries."""
        validate_boto3_version(operation)
        with self._lock:
            client = self._create_client(DATA_SERVICE, timeout, is_signed=False)

        def add_authorization(request: Any, **_: object) -> None:
            request.headers["Authorization"] = f"Bearer {bearer_token}"

        client.meta.events.register("before-sign", add_authorization)
        return client

    def _create_client(
        self, service: str, single_attempt_timeout: float | None, *, is_signed: bool = True
    ) -> Any:
        retries: dict[str, object] = {"mode": "standard"}
        if single_attempt_timeout:
            retries["total_max_attempts"] = 1
        elif "AWS_MAX_ATTEMPTS" not in os.environ:
            retries["total_max_attempts"] = _DEFAULT_MAX_ATTEMPTS
        client_config = ClientConfig(
            retries=retries,
            signature_version=None if is_signed else UNSIGNED,
            max_pool_connections=self._max_connections,
            connect_timeout=5,
            read_timeout=single_attempt_timeout or 60,
        )
        try:
            region = self.settings.region or os.environ.get("AWS_REGION")
            self._session = self._session or boto3.Session(region_name=region)
            if not self._session.region_name:
                raise InputError(
                    f"no AWS region is set. Set AWS_REGION, or `region` in {self._settings_location}."
                )
            if is_signed and self._session.get_credentials() is None:
                raise InputError("no AWS credentials were found. Set AWS_PROFILE, or sign in.")
            return self._session.client(service, config=client_config)
        except botocore_exceptions.BotoCoreError as error:
            raise InputError(f"{error}. Check your AWS configuration.") from None

    def call_operation(self, service: str, operation: str, **request: Any) -> Any:
        """Return the response of `operation`, which is spelled as in IAM, such as "GetEvaluator"."""
        with translate_errors(service, operation):
            client = self.get_client(service, operation)
            return getattr(client, xform_name(operation))(**request)

    def iter_items(self, service: str, operation: str, result_key: str, **request: Any) -> Iterator[Any]:
        """Yield the items under `result_key` from every page. An empty page is not necessarily the last."""
        while True:
            page = self.call_operation(service, operation, **request)
            yield from page.get(result_key, ())
            if not page.get("nextToken"):
                return
            request["nextToken"] = page["nextToken"]

    def list_evaluators(self) -> list[Any]:
        """Return the summaries of the account's evaluators, cached from the first call."""
        with self._lock:
            if self._evaluator_summaries is None:
                summaries = self.iter_items(CONTROL_SERVICE, "ListEvaluators", "evaluators", maxResults=100)
                self._evaluator_summaries = list(summaries)
            return self._evaluator_summaries

    def fetch_evaluator(self, name_or_id: str) -> Any:
        """Return the definition of the evaluator with this name or id, or None if there is none."""
        for summary in self.list_evaluators():  # AWS has no lookup by name.
            evaluator_id = summary["evaluatorId"]
            if name_or_id not in (evaluator_id, summary["evaluatorName"]):
                continue
            if evaluator_id.startswith(MANAGED_PREFIXES):
                return summary  # GetEvaluator's response does not match a managed evaluator's results.
            return self.call_operation(CONTROL_SERVICE, "GetEvaluator", evaluatorId=evaluator_id)
        return None


@contextlib.contextmanager
def translate_errors(service: str, operation: str) -> Iterator[None]:
    """Re-raise botocore's exceptions as `CannotScore` subclasses, whose type determines retries."""
    try:
        yield
    except botocore_exceptions.ClientError as error:
        iam_action = f"{service.removesuffix('-control')}:{operation}"
        raise _convert_error_response(error.response, iam_action) from None
    except botocore_exceptions.ReadTimeoutError:
        raise TimedOut(f"the AWS {operation} request timed out") from None
    except (
        botocore_exceptions.ConnectionError,
        botocore_exceptions.HTTPClientError,
        botocore_exceptions.IncompleteReadError,
    ) as error:
        raise Unavailable(f"the connection to AWS failed: {error}") from None
    except botocore_exceptions.ParamValidationError as error:
        raise CannotScore(f"the AWS {operation} request is invalid: {error}") from None
    except botocore_exceptions.BotoCoreError as error:
        raise StopRun(f"{error}. Check your AWS configuration.") from None


def _convert_error_response(response: Any, iam_action: str) -> CannotScore:
    """Return the exception that corresponds to the error code or HTTP status of `response`."""
    code = response["Error"].get("Code", "")
    metadata = response["ResponseMetadata"]
    http_status = metadata["HTTPStatusCode"]
    detail = f"{code}: {response['Error'].get('Message', '').rstrip('.')}"
    # CloudWatch Logs returns HTTP 400 for all of these, so dispatch on the error code.
    if code.startswith(_CREDENTIAL_ERROR_CODES) or http_status == 401:
        return StopRun(f"AWS did not accept the credentials ({detail}). Sign in again.")
    if code.startswith("AccessDenied"):
        return StopRun(f"AWS denied access ({detail}). Allow {iam_action} in the caller's IAM policy.")
    if code.startswith(("Throttling", "LimitExceeded", "RetryableConflict")):
        return Throttled(
            f"AWS is throttling {iam_action} ({detail}). Retry later, or request a higher quota."
        )
    if code.startswith("ServiceQuotaExceeded"):
        return QuotaExceeded(
            f"{iam_action} exceeded an AWS quota ({detail}). "
            "Delete unused resources, or request a higher quota."
        )
    if code.startswith("ResourceNotFound"):
        return NotFound(f"{iam_action} did not find the resource ({detail}). Check its name and the region.")
    if code.startswith(("Conflict", "DuplicateId")):
        return CannotScore(f"AWS rejected {iam_action} ({detail}).")
    return build_http_error(
        http_status, f"{iam_action}: {detail}", metadata["HTTPHeaders"], f"Allow {iam_action} in IAM."
    )
