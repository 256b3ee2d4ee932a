"""The judge client for OpenAI's Chat Completions API, and its configurations for other providers."""

import dataclasses
import re
from typing import Any, ClassVar, override

from ..config import Config, JudgeSettings
from ..model.errors import InputError
from ..model.session import Usage
from .connection import Connection, get_variable, resolve_connection
from .protocol import Rejected, Reply, Request
from .structured import TOOL_NAME, OutputMode, StructuredClient, is_parameter_error
from .transport import JsonEndpoint, parse_base_url

_OPENAI_BASE_URL = "https://api.openai.com/v1"
_GEMINI_BASE_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
_OLLAMA_PORT = 11434
_VARIABLE_BY_HEADER = frozendict(
    {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
)
_TOKEN_LIMIT_PARAMETERS = frozenset({"max_tokens", "max_completion_tokens"})
_ABNORMAL_STOP_REASONS = ("length", "model_length", "error")


class OpenAIClient(StructuredClient):
    output_modes = ("schema", "text")
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)

    def __init__(self, model: str, config: Config, settings: JudgeSettings) -> None:
        super().__init__(settings)
        connection = self._resolve_connection(settings)
        headers = self._build_headers(connection)
        self._endpoint = JsonEndpoint(connection, "/chat/completions", headers, config)
        self.endpoint = self._endpoint.public_url
        self._max_tokens = config.judge_max_tokens
        # A wrong `max_tokens` is rejected, but many servers silently ignore `max_completion_tokens`.
        is_openai = connection.base_url.rstrip("/") == _OPENAI_BASE_URL
        self._token_limit_parameter = "max_completion_tokens" if is_openai else "max_tokens"
        self._model_parameters: dict[str, Any] = {"model": model}
        if config.judge_temperature is not None:
            self._model_parameters["temperature"] = config.judge_temperature

    def _resolve_connection(self, settings: JudgeSettings) -> Connection:
        default_base_url = get_variable("OPENAI_BASE_URL") or _OPENAI_BASE_URL
        connection = resolve_connection(settings, default_base_url, *self.key_variables)
        if connection.base_url.rstrip("/") == _OPENAI_BASE_URL and not connection.api_key:
            raise InputError(f"set {connection.api_key_source}, or OPENAI_BASE_URL for a self-hosted server.")
        return connection

    def _build_headers(self, connection: Connection) -> dict[str, str]:
        headers = {"authorization": f"Bearer {connection.api_key}"} if connection.api_key else {}
        # The organization and the project belong to the environment's key.
        if connection.api_key_source == "OPENAI_API_KEY":
            for header, variable in _VARIABLE_BY_HEADER.items():
                if get_variable(variable):
                    headers[header] = get_variable(variable)
        return headers

    @override
    def send_request(self, request: Request, system_prompt: str, mode: OutputMode) -> Reply:
        messages = [{"role": role, "content": text} for role, text in request.messages]
        if system_prompt:
            messages.insert(0, {"role": "system", "content": system_prompt})
        body = {**self._model_parameters, "messages": messages}
        if mode == "schema":
            json_schema = {"name": TOOL_NAME, "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return _parse_response(self._post_with_token_limit(self.apply_options(body)))

    def _post_with_token_limit(self, body: dict[str, Any]) -> Any:
        """Post `body` with an output token limit, under the parameter name that the server accepts."""
        if body.keys() & _TOKEN_LIMIT_PARAMETERS:
            return self._endpoint.post(body)
        parameter = self._token_limit_parameter
        try:
            return self._endpoint.post({**body, parameter: self._max_tokens})
        except Rejected as error:
            if parameter not in str(error) or not is_parameter_error(error):
                raise
        (other_parameter,) = _TOKEN_LIMIT_PARAMETERS - {parameter}
        response = self._endpoint.post({**body, other_parameter: self._max_tokens})
        self._token_limit_parameter = other_parameter
        return response

    def close(self) -> None:
        self._endpoint.close()


class AzureClient(OpenAIClient):
    """Azure OpenAI's v1 API. The model is the name of a deployment."""

    key_variables = ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")

    @override
    def _resolve_connection(self, settings: JudgeSettings) -> Connection:
        connection = resolve_connection(settings, get_variable("AZURE_OPENAI_ENDPOINT"), *self.key_variables)
        if not connection.base_url:
            raise InputError("set AZURE_OPENAI_ENDPOINT, such as https://RESOURCE.openai.azure.com.")
        if not connection.api_key and not settings.base_url:
            raise InputError("set AZURE_OPENAI_API_KEY or AZURE_OPENAI_AD_TOKEN.")
        return _add_default_path(connection, "/openai/v1")

    @override
    def _build_headers(self, connection: Connection) -> dict[str, str]:
        if connection.api_key and connection.api_key_source != "AZURE_OPENAI_AD_TOKEN":
            return {"api-key": connection.api_key}
        return super()._build_headers(connection)


class GeminiClient(OpenAIClient):
    """The OpenAI-compatible endpoint of the Gemini API."""

    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")

    @override
    def _resolve_connection(self, settings: JudgeSettings) -> Connection:
        connection = resolve_connection(settings, _GEMINI_BASE_URL, *self.key_variables)
        if not connection.api_key and not settings.base_url:
            raise InputError("set GEMINI_API_KEY.")
        return connection


class OllamaClient(OpenAIClient):
    """The OpenAI-compatible endpoint of an Ollama server."""

    key_variables = ("OLLAMA_API_KEY",)

    @override
    def _resolve_connection(self, settings: JudgeSettings) -> Connection:
        host = get_variable("OLLAMA_HOST") or "127.0.0.1"
        if "://" not in host:
            # As in Ollama's own clients, the default port applies only to a host without a scheme.
            url = parse_base_url(f"http://{re.sub(r'^(?=:)', '127.0.0.1', host)}")
            host = url._replace(port=url.port or _OLLAMA_PORT).url
        return _add_default_path(resolve_connection(settings, host, *self.key_variables), "/v1")


def _add_default_path(connection: Connection, path: str) -> Connection:
    """Return `connection` with `path` as the path of its base URL, unless that already has one."""
    url = parse_base_url(connection.base_url)
    if (url.path or "").strip("/"):
        return connection
    return dataclasses.replace(connection, base_url=url._replace(path=path).url)


def _parse_response(response: Any) -> Reply:
    """Convert the first choice of a Chat Completions response body to a `Reply`."""
    choice = response["choices"][0]
    message = choice["message"]
    stop_reason = choice.get("finish_reason")
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] in ("text", "output_text"))
    return Reply(
        text=str(content),
        usage=_parse_usage(response),
        cut_short=stop_reason if stop_reason in _ABNORMAL_STOP_REASONS else None,
        refusal=message.get("refusal") or (stop_reason if stop_reason == "content_filter" else None),
    )


def _parse_usage(response: Any) -> Usage:
    token_counts = response.get("usage") or {}
    prompt_token_details = token_counts.get("prompt_tokens_details") or {}
    input_tokens = token_counts.get("prompt_tokens") or 0
    # Gemini bills its reasoning tokens as output, but counts them only in `total_tokens`.
    non_input_tokens = (token_counts.get("total_tokens") or 0) - input_tokens
    return Usage(
        input_tokens=input_tokens,
        output_tokens=max(token_counts.get("completion_tokens") or 0, non_input_tokens),
        cache_read_tokens=prompt_token_details.get("cached_tokens") or 0,
        cache_write_tokens=prompt_token_details.get("cache_write_tokens") or 0,
        model=response.get("model") or None,
    )
