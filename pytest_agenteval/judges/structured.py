"""Selection of a structured output mode, because models support different ones."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

from ..config import JudgeSettings
from ..model.base import compute_digest
from ..model.errors import StopRun
from .protocol import Rejected, Reply, Request, Unavailable

type OutputMode = Literal["schema", "forced_tool", "text"]
TOOL_NAME = "verdict"
TOOL_DESCRIPTION = "Record your answer."
_OUTPUT_MODE_ERROR_PATTERN = re.compile(r"schema|format|output.?config|structured|tool|grammar", re.I)
_PARAMETER_ERROR_PATTERN = re.compile(
    r"unsupported|(not|n't) support|deprecated|extra.(inputs|forbidden)"
    r"|(unknown|unrecognized|invalid).(request )?(parameter|argument|name|field|model)"
    r"|max(imum)?.(completion.|output.)?tokens|temperature|reasoning.effort"
    r'|"param": ?"(?!messages|prompt|input)\w',
    re.I,
)
_PARAMETER_HINT = "Check the judge's model and `options`, `judge_temperature` and `judge_max_tokens`."


class StructuredClient(ABC):
    """A judge client that tries the strictest output mode first, and falls back if the model rejects it.

    The model and the prompt stay the same, and the caller validates the reply in every mode.
    """

    output_modes: tuple[OutputMode, ...] = ("schema", "forced_tool", "text")

    def __init__(self, settings: JudgeSettings) -> None:
        self._options = settings.options
        self._mode_index_by_schema: dict[str, int] = {}

    @abstractmethod
    def send_request(self, request: Request, system_prompt: str, mode: OutputMode) -> Reply:
        """Send `request` to the provider in `mode`, with `system_prompt` in place of `request.system`."""

    def apply_options(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Return `body` with the judge's `options` added. A table that both have gets the keys of both."""
        merged_body = dict(body)
        for key, value in self._options.items():
            is_shared_table = isinstance(value, dict) and isinstance(body.get(key), dict)
            merged_body[key] = body[key] | value if is_shared_table else value
        return merged_body

    def complete(self, request: Request) -> Reply:
        """Send `request`. Raise `StopRun` if the server rejects a parameter that every request has."""
        try:
            return self._send_in_supported_mode(request)
        except Rejected as error:
            if is_parameter_error(error):
                raise StopRun(f"{error}. {_PARAMETER_HINT}") from None
            raise

    def _send_in_supported_mode(self, request: Request) -> Reply:
        """Send `request` in the first output mode that the model accepts, and cache that mode per schema."""
        if request.schema is None:
            return self._send_and_translate_errors(request, request.system, "text")
        schema_digest = compute_digest(request.schema)
        mode_index = self._mode_index_by_schema.get(schema_digest, 0)
        while True:
            mode = self.output_modes[mode_index]
            system_prompt = request.system
            if mode == "text":
                system_prompt = _append_schema_instruction(system_prompt, request.schema)
            try:
                reply = self._send_and_translate_errors(request, system_prompt, mode)
            except Rejected as error:
                if mode == self.output_modes[-1] or not _OUTPUT_MODE_ERROR_PATTERN.search(str(error)):
                    raise
                mode_index += 1
            else:
                self._mode_index_by_schema[schema_digest] = mode_index
                return reply

    def _send_and_translate_errors(self, request: Request, system_prompt: str, mode: OutputMode) -> Reply:
        """Call `send_request`. Raise `Unavailable` if the response body is malformed."""
        try:
            return self.send_request(request, system_prompt, mode)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise Unavailable(f"the response is not in the provider's format ({error!r})") from error


def is_parameter_error(error: Rejected) -> bool:
    """Return whether `error` concerns a request parameter, and not the conversation."""
    return bool(_PARAMETER_ERROR_PATTERN.search(str(error)))


def _append_schema_instruction(system_prompt: str, schema: Mapping[str, Any]) -> str:
    """Return `system_prompt` followed by an instruction to respond with JSON that matches `schema`."""
    instruction = f"Answer with one JSON object that fits this schema:\n{json.dumps(schema)}"
    return f"{system_prompt}\n\n{instruction}".lstrip()
