"""The adapter for an agent that is deployed on AgentCore Runtime."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field
lazy from botocore import exceptions as botocore_exceptions

from ..agents.resending import UNPROCESSED_STATUSES, RequestNotProcessed, send_with_retries
from ..agents.response_parsing import parse_response_body
from ..agents.sse import EndpointError
from ..agents.transient_errors import get_http_status, get_retry_after
from ..config import Config
from ..evaluators.rubric import NAME_PATTERN
from ..judges.connection import expand_variables
from ..judges.protocol import Throttled, Unavailable
from ..model.base import FrozenModel, to_jsonable
from ..model.errors import CannotScore, InputError, StopRun
from ..model.session import Session
from ..privacy.credentials import create_credential_masker
from .account import DATA_SERVICE, LOGS_SERVICE, Account, translate_errors
from .settings import LogGroups, build_pattern_validator
from .telemetry import SHARED_SPAN_GROUP, Telemetry

_MAX_ATTEMPTS = 8
_ARN_PATTERN = re.compile(
    r"(?P<runtime>arn:aws[a-z-]*:bedrock-agentcore:(?P<region>[a-z0-9-]+):\d{12}:runtime/"
    r"(?P<id>(?P<name>\w+)-[a-zA-Z0-9]{10}))(/runtime-endpoint/(?P<endpoint>\w+))?"
)


class Runtime(FrozenModel):
    """The `agent` table of a deployed agent."""

    arn: Annotated[
        str,
        build_pattern_validator(_ARN_PATTERN.pattern, "the ARN of an AgentCore runtime, or of its endpoint"),
    ]
    qualifier: Annotated[str, build_pattern_validator(NAME_PATTERN.pattern, "an endpoint's name")] | None = (
        None
    )
    input: str = "prompt"
    """The payload's key for the user's message."""
    reply: str | None = None
    """A dotted path to the reply in the response, or in each event."""
    spans: Annotated[bool, Field(strict=True)] = True
    """Whether to wait for the agent's spans. Without them, its tool calls are unobserved."""
    log_groups: LogGroups = Field(default_factory=list)
    bearer_token: str | None = Field(default=None, repr=False)
    """The access token of a runtime with OAuth. It may contain `${NAME}`."""

    def resolve_bearer_token(self) -> str | None:
        """Return `bearer_token` with its variables expanded, or None if the runtime uses IAM."""
        if self.bearer_token is None:
            return None
        token = expand_variables(self.bearer_token).removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]+", token):  # The message omits the credential.
            raise InputError("`bearer_token` is empty, or has a space or a non-ASCII character. Correct it.")
        return token

    def get_arn_component(self, name: str) -> str:
        """Return the component `name` of `arn`: "runtime", "region", "id", "name" or "endpoint"."""
        match = _ARN_PATTERN.fullmatch(self.arn)
        assert match
        return match[name]

    @property
    def endpoint(self) -> str:
        return self.qualifier or self.get_arn_component("endpoint") or "DEFAULT"

    def build_telemetry(self, account: Account) -> Telemetry:
        """Return the source of this runtime's spans: as configured, or with AgentCore's default names."""
        runtime_log_group = f"/aws/bedrock-agentcore/runtimes/{self.get_arn_component('id')}-{self.endpoint}"
        log_groups = self.log_groups or account.settings.log_groups or [SHARED_SPAN_GROUP, runtime_log_group]
        service_name = account.settings.service_name or f"{self.get_arn_component('name')}.{self.endpoint}"
        return Telemetry(account, log_groups, service_name)


def parse_runtime(agent: object) -> Runtime | None:
    """Return `agent` as a `Runtime` if it is an ARN or a table with `arn`, and None otherwise."""
    if isinstance(agent, str) and agent.startswith("arn:"):
        agent = {"arn": agent}
    if isinstance(agent, Mapping) and "arn" in agent:
        return Runtime.parse(agent, "the runtime")
    return None


def create_agent_factory(runtime: Runtime, config: Config) -> Callable[[], Iterator[DeployedAgent]]:
    """Return a generator function that yields a `DeployedAgent` for `runtime`, and closes it afterwards."""
    account = Account.from_config(config).get_regional_account(runtime.get_arn_component("region"))
    bearer_token = runtime.resolve_bearer_token()
    if runtime.spans:  # Fail before the agent is invoked, not when its spans are queried.
        account.get_client(LOGS_SERVICE, "StartQuery")
    # botocore must not retry: an attempt after a timeout could repeat a side effect, such as a refund.
    if bearer_token:
        client = account.create_oauth_client("InvokeAgentRuntime", bearer_token, config.timeout)
    else:
        client = account.get_client(DATA_SERVICE, "InvokeAgentRuntime", single_attempt_timeout=config.timeout)

    def create_agent() -> Iterator[DeployedAgent]:
        with contextlib.closing(DeployedAgent(runtime, account, client)) as agent:
            yield agent

    return create_agent


def _is_unprocessed(error: BaseException | None) -> bool:
    """Return whether botocore's `error` shows that the request did not reach the agent."""
    if isinstance(
        error, botocore_exceptions.EndpointConnectionError | botocore_exceptions.ConnectTimeoutError
    ):
        return True
    return get_http_status(error) in UNPROCESSED_STATUSES


class DeployedAgent:
    """A callable agent that sends each message to `runtime` with InvokeAgentRuntime."""

    def __init__(self, runtime: Runtime, account: Account, client: Any) -> None:
        self._runtime = runtime
        self._account = account
        self._client = client
        self._endpoint_parameters = {
            "agentRuntimeArn": runtime.get_arn_component("runtime"),
            "qualifier": runtime.endpoint,
        }
        self._session_ids: set[str] = set()
        self._start_time = time.time()

    def __call__(self, message: Any, session_id: str) -> Any:
        payload = message if isinstance(message, Mapping) else {self._runtime.input: message}
        self._session_ids.add(session_id)
        request_body = json.dumps(to_jsonable(payload)).encode()
        body, content_type = send_with_retries(
            lambda: self._invoke_runtime(request_body, session_id), _MAX_ATTEMPTS
        )
        return parse_response_body(body, content_type, self._runtime.reply)

    def _invoke_runtime(self, payload: bytes, session_id: str) -> tuple[bytes, str]:
        """Send `payload`, and return the response's body and content type."""
        try:
            with translate_errors(DATA_SERVICE, "InvokeAgentRuntime"):
                response = self._client.invoke_agent_runtime(
                    **self._endpoint_parameters,
                    runtimeSessionId=session_id,
                    payload=payload,
                    contentType="application/json",
                    accept="application/json, text/event-stream",
                )
                return response["response"].read(), response.get("contentType", "")
        except StopRun as error:
            if message := self._describe_authorization_error(error.__context__):
                raise StopRun(message) from None
            raise
        except Unavailable as error:
            # `retry_on` can match `EndpointError`, but not a `CannotScore`.
            failure = EndpointError(str(error))
            botocore_error = error.__context__
            if isinstance(error, Throttled) or _is_unprocessed(botocore_error):
                raise RequestNotProcessed(failure, get_retry_after(botocore_error)) from None
            raise failure from None

    def _describe_authorization_error(self, error: BaseException | None) -> str | None:
        """Return a message if botocore's `error` concerns OAuth, where advice about IAM would mislead."""
        if get_http_status(error) not in (401, 403):
            return None
        bearer_token = self._runtime.resolve_bearer_token()
        if "authorization method mismatch" in str(error).lower():
            if bearer_token:
                return "the runtime uses IAM, not OAuth. Remove `bearer_token` from `agent`."
            return 'the runtime uses OAuth. Set `agent` to { arn = "...", bearer_token = "${AGENT_TOKEN}" }.'
        if not bearer_token:
            return None
        detail = create_credential_masker([bearer_token])(str(error))
        return (
            f"the runtime rejected `bearer_token` ({detail}). Set a token that has not expired, with an "
            "issuer, client and audience that the runtime's authorizer allows."
        )

    def finish(self, session: Session) -> Session:
        """Return `session` with the tool calls, usage and trace ids from its spans in CloudWatch Logs.

        Inputs, responses and latencies keep the values that the client observed.
        """
        if not self._runtime.spans:
            return session
        telemetry = self._runtime.build_telemetry(self._account)
        traced_session = telemetry.wait_for_session(str(session.id), len(session.turns), self._start_time)
        turns = [
            client_turn.replace(
                tool_calls=traced_turn.tool_calls or client_turn.tool_calls,
                usage=traced_turn.usage or client_turn.usage,
                trace_id=traced_turn.trace_id,
            )
            for client_turn, traced_turn in zip(session.turns, traced_session.turns, strict=True)
        ]
        tools_observed = traced_session.tools_observed or session.tools_observed
        return traced_session.replace(id=session.id, turns=turns, tools_observed=tools_observed)

    def close(self) -> None:
        """Stop the runtime sessions, which are billed while idle. Ignore errors: they affect no score."""
        for session_id in self._session_ids:
            with contextlib.suppress(CannotScore), translate_errors(DATA_SERVICE, "StopRuntimeSession"):
                self._client.stop_runtime_session(**self._endpoint_parameters, runtimeSessionId=session_id)
