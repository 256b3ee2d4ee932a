"""The judge client for Anthropic's Messages API."""

import json
from typing import Any, override

from ..config import Config, JudgeSettings
from ..model.errors import InputError
from ..model.session import Usage
from .connection import get_variable, resolve_connection
from .protocol import Reply, Request
from .structured import TOOL_DESCRIPTION, TOOL_NAME, OutputMode, StructuredClient
from .transport import JsonEndpoint

_DEFAULT_BASE_URL = "https://api.anthropic.com"
_NORMAL_STOP_REASONS = ("end_turn", "tool_use", "stop_sequence")


class AnthropicClient(StructuredClient):
    def __init__(self, model: str, config: Config, settings: JudgeSettings) -> None:
        super().__init__(settings)
        default_base_url = get_variable("ANTHROPIC_BASE_URL") or _DEFAULT_BASE_URL
        connection = resolve_connection(
            settings, default_base_url, "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"
        )
        headers = {"anthropic-version": "2023-06-01"}
        if connection.api_key_source == "ANTHROPIC_AUTH_TOKEN":
            headers["authorization"] = f"Bearer {connection.api_key}"
        elif connection.api_key:
            headers["x-api-key"] = connection.api_key
        elif not settings.base_url:
            raise InputError("set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN.")
        self._endpoint = JsonEndpoint(connection, "/v1/messages", headers, config)
        self.endpoint = self._endpoint.public_url
        self._model_parameters: dict[str, Any] = {"model": model, "max_tokens": config.judge_max_tokens}
        if config.judge_temperature is not None:
            self._model_parameters["temperature"] = config.judge_temperature

    @override
    def send_request(self, request: Request, system_prompt: str, mode: OutputMode) -> Reply:
        messages = [{"role": role, "content": text} for role, text in request.messages]
        body = {**self._model_parameters, "messages": messages}
        if system_prompt:
            body["system"] = [{"type": "text", "text": system_prompt, "cache_control": {"type": "ephemeral"}}]
        if mode == "schema":
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        elif mode == "forced_tool":
            tool = {"name": TOOL_NAME, "description": TOOL_DESCRIPTION, "input_schema": request.schema}
            body["tools"] = [tool]
            body["tool_choice"] = {"type": "tool", "name": TOOL_NAME}
        return _parse_response(self._endpoint.post(self.apply_options(body)))

    def close(self) -> None:
        self._endpoint.close()


def _format_refusal(response: Any) -> str:
    """Return the category and the explanation in the `stop_details` of a refusal."""
    details = response.get("stop_details") or {}
    return ": ".join(filter(None, [details.get("category"), details.get("explanation")])) or "refusal"


def _parse_response(response: Any) -> Reply:
    """Convert a Messages API response body to a `Reply`. Tool input takes precedence over text."""
    blocks = response["content"]
    stop_reason = response["stop_reason"]
    tool_inputs = [json.dumps(block["input"]) for block in blocks if block["type"] == "tool_use"]
    token_counts = response.get("usage") or {}
    cache_read_tokens = token_counts.get("cache_read_input_tokens") or 0
    cache_write_tokens = token_counts.get("cache_creation_input_tokens") or 0
    return Reply(
        text="".join(tool_inputs or [block["text"] for block in blocks if block["type"] == "text"]),
        usage=Usage(
            input_tokens=(token_counts.get("input_tokens") or 0) + cache_read_tokens + cache_write_tokens,
            output_tokens=token_counts.get("output_tokens") or 0,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            model=response.get("model") or None,
        ),
        refusal=_format_refusal(response) if stop_reason == "refusal" else None,
        cut_short=None if stop_reason in _NORMAL_STOP_REASONS else str(stop_reason),
    )
