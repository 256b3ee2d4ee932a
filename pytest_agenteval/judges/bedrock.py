"""The judge client for Amazon Bedrock's Converse API."""

import json
import os
from typing import Any, override

import boto3
import botocore.config
import botocore.exceptions

from ..config import Config, JudgeSettings
from ..model.errors import InputError, StopRun
from ..model.session import Usage
from .connection import resolve_connection
from .protocol import Rejected, Reply, Request, TimedOut, Unavailable, build_http_error
from .structured import TOOL_DESCRIPTION, TOOL_NAME, OutputMode, StructuredClient
from .transport import format_public_url, parse_base_url

_NORMAL_STOP_REASONS = ("end_turn", "tool_use", "stop_sequence")
_REFUSAL_STOP_REASONS = ("content_filtered", "guardrail_intervened", "refusal")
_ACCESS_HINT = "Check your AWS credentials, and that they allow bedrock:InvokeModel on this model."
# No model caches fewer than about 512 tokens.
_MIN_CACHEABLE_CHARACTERS = 2048


class BedrockClient(StructuredClient):
    def __init__(self, model: str, config: Config, settings: JudgeSettings) -> None:
        super().__init__(settings)
        connection = resolve_connection(settings, "", "AWS_BEARER_TOKEN_BEDROCK")
        endpoint_url = parse_base_url(connection.base_url).url if connection.base_url else None
        self._headers = dict(connection.headers)
        if settings.api_key:
            self._headers["authorization"] = f"Bearer {connection.api_key}"
        self._model = model
        self._timeout = config.judge_timeout
        self._supports_prompt_caching = "anthropic.claude" in model or "amazon.nova" in model
        self._inference_config: dict[str, Any] = {"maxTokens": config.judge_max_tokens}
        if config.judge_temperature is not None:
            self._inference_config["temperature"] = config.judge_temperature
        client_config = botocore.config.Config(
            retries={"total_max_attempts": 1},
            max_pool_connections=config.judge_concurrency,
            signature_version=botocore.UNSIGNED if settings.api_key else None,
            connect_timeout=5,
            read_timeout=config.judge_timeout,
        )
        try:
            session = boto3.Session(region_name=config.aws.get("region") or os.environ.get("AWS_REGION"))
            self._client = session.client("bedrock-runtime", endpoint_url=endpoint_url, config=client_config)
            if not connection.api_key and session.get_credentials() is None:
                raise InputError("no AWS credentials were found. Set AWS_PROFILE, or sign in.")
        except botocore.exceptions.NoRegionError:
            raise InputError("no AWS region is set. Set AWS_REGION.") from None
        except botocore.exceptions.BotoCoreError as error:
            raise InputError(f"{error}. Check your AWS configuration.") from None
        if not _supports_output_config(self._client):
            self.output_modes = ("forced_tool", "text")
        self._client.meta.events.register("before-sign.bedrock-runtime", self._add_headers)
        self.endpoint = format_public_url(parse_base_url(self._client.meta.endpoint_url))

    def _add_headers(self, request: Any, **_: object) -> None:
        for name, value in self._headers.items():
            request.headers[name] = value

    @override
    def send_request(self, request: Request, system_prompt: str, mode: OutputMode) -> Reply:
        body: dict[str, Any] = {
            "modelId": self._model,
            "inferenceConfig": self._inference_config,
            "messages": [{"role": role, "content": [{"text": text}]} for role, text in request.messages],
        }
        if system_prompt:
            body["system"] = [{"text": system_prompt}]
        uses_cache = self._supports_prompt_caching and len(system_prompt) >= _MIN_CACHEABLE_CHARACTERS
        if uses_cache:
            body["system"].append({"cachePoint": {"type": "default"}})
        if mode == "schema":
            structure = {"jsonSchema": {"name": TOOL_NAME, "schema": json.dumps(request.schema)}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        elif mode == "forced_tool":
            tool_spec = {
                "name": TOOL_NAME,
                "description": TOOL_DESCRIPTION,
                "inputSchema": {"json": request.schema},
            }
            body["toolConfig"] = {
                "tools": [{"toolSpec": tool_spec}],
                "toolChoice": {"tool": {"name": TOOL_NAME}},
            }
        try:
            return _parse_response(self._call_converse(self.apply_options(body)))
        except (Rejected, StopRun) as error:
            is_cache_error = uses_cache and "cach" in str(error).lower()
            if not is_cache_error:
                raise
            self._supports_prompt_caching = False
            return self.send_request(request, system_prompt, mode)

    def _call_converse(self, body: dict[str, Any]) -> Any:
        """Call the Converse API once, and translate botocore's exceptions to those of `protocol`."""
        try:
            return self._client.converse(**body)
        except botocore.exceptions.ClientError as error:
            metadata = error.response["ResponseMetadata"]
            message = str(error)
            if "invalid sequence as part of ToolUse" in message:  # a 424, but retrying does not help
                raise Rejected(message) from None
            # Bedrock reports an unknown model, or one that needs an inference profile, as a 400.
            is_unknown_model = "model identifier" in message or "inference profile" in message
            status = 404 if is_unknown_model else metadata["HTTPStatusCode"]
            raise build_http_error(status, message, metadata["HTTPHeaders"], _ACCESS_HINT) from None
        except botocore.exceptions.ParamValidationError as error:
            raise StopRun(f"{error}. Check the judge's `options`.") from None
        except botocore.exceptions.ReadTimeoutError:
            raise TimedOut(
                f"no response within {self._timeout:g} s. If the model is slow, raise `judge_timeout`"
            ) from None
        except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
            raise Unavailable(str(error)) from None
        except botocore.exceptions.BotoCoreError as error:
            raise StopRun(f"{error}. {_ACCESS_HINT}") from None

    def close(self) -> None:
        self._client.close()


def _supports_output_config(client: Any) -> bool:
    """Return whether `client` accepts Converse's `outputConfig` parameter, which boto3 1.42.42 added."""
    return "outputConfig" in client.meta.service_model.operation_model("Converse").input_shape.members


def _parse_response(response: Any) -> Reply:
    """Convert a Converse API response to a `Reply`. Tool input takes precedence over text."""
    blocks = response["output"]["message"]["content"]
    token_counts = response["usage"]
    stop_reason = response["stopReason"]
    tool_inputs = [json.dumps(block["toolUse"]["input"]) for block in blocks if "toolUse" in block]
    cache_read_tokens = token_counts.get("cacheReadInputTokens", 0)
    cache_write_tokens = token_counts.get("cacheWriteInputTokens", 0)
    return Reply(
        text="".join(tool_inputs or [block["text"] for block in blocks if "text" in block]),
        usage=Usage(
            input_tokens=token_counts["inputTokens"] + cache_read_tokens + cache_write_tokens,
            output_tokens=token_counts["outputTokens"],
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
        ),
        cut_short=None if stop_reason in _NORMAL_STOP_REASONS else stop_reason,
        refusal=stop_reason if stop_reason in _REFUSAL_STOP_REASONS else None,
    )
