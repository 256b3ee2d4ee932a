"""Extract token counts from any provider's usage fields."""

from typing import Any

from ..model.base import to_jsonable

_INPUT_KEYS = ("input_tokens", "prompt_tokens", "inputTokens", "promptTokenCount", "prompt_token_count")
_OUTPUT_KEYS = (
    *("output_tokens", "completion_tokens", "outputTokens"),
    *("candidatesTokenCount", "candidates_token_count"),
)
_REASONING_KEYS = ("thoughtsTokenCount", "thoughts_token_count")
_DETAILS_KEYS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
# Cache counts that are included in the input count.
_INCLUDED_READ_KEYS = ("cached_tokens", "cache_read", "cachedContentTokenCount", "cached_content_token_count")
_INCLUDED_WRITE_KEYS = ("cache_creation", "cache_write_tokens")
# Cache counts that Anthropic and Converse exclude from the input count.
_EXCLUDED_READ_KEYS = ("cache_read_input_tokens", "cacheReadInputTokens")
_EXCLUDED_WRITE_KEYS = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_MODEL_KEYS = ("model", "model_name", "modelId", "modelVersion")


def extract_usage(message: dict[str, Any]) -> dict[str, Any] | None:
    """Return the `Usage` fields that a `message` or response reports, or None if it has no token counts."""
    counts = message.get("usage") or message.get("usage_metadata") or message.get("usageMetadata")
    if not counts and isinstance(message.get("metadata"), dict):
        counts = message["metadata"].get("usage")
    if not counts:
        return None
    counts = to_jsonable(counts)
    # Strands reports zeros for a model that gives no counts.
    if not any(counts.get(key) for key in (*_INPUT_KEYS, *_OUTPUT_KEYS)):
        return None
    details = {**counts, **(_get_first_truthy(counts, _DETAILS_KEYS) or {})}
    cache_read_tokens = _get_first_truthy(counts, _EXCLUDED_READ_KEYS)
    cache_write_tokens = _get_first_truthy(counts, _EXCLUDED_WRITE_KEYS)
    # OpenAI-compatible gateways forward Anthropic's cache counts, but already include them in the input.
    excluded_tokens = 0 if "prompt_tokens" in counts else cache_read_tokens + cache_write_tokens
    metadata = {**message, **(message.get("response_metadata") or {})}
    return {
        "input_tokens": _get_first_truthy(counts, _INPUT_KEYS) + excluded_tokens,
        "output_tokens": _get_first_truthy(counts, _OUTPUT_KEYS) + _get_first_truthy(counts, _REASONING_KEYS),
        "cache_read_tokens": cache_read_tokens or _get_first_truthy(details, _INCLUDED_READ_KEYS),
        "cache_write_tokens": cache_write_tokens or _get_first_truthy(details, _INCLUDED_WRITE_KEYS, int),
        "model": _get_first_truthy(metadata, _MODEL_KEYS, str) or None,
    }


def _get_first_truthy(fields: dict[str, Any], keys: tuple[str, ...], value_type: type = object) -> Any:
    """Return the first truthy value of `keys` in `fields` that is a `value_type`, or 0."""
    for key in keys:
        value = fields.get(key)
        if value and isinstance(value, value_type):
            return value
    return 0
