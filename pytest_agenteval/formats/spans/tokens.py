"""The token counts and cost in a span's attributes, for each semantic convention."""

from ...model.session import Usage
from .content import get_first_recorded
from .span import Span

_MODEL_KEYS = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id")
_COST_KEYS = ("llm.cost.total", "operation.cost", "gen_ai.usage.cost")
_TOTAL_TOKEN_KEYS = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_TOKEN_KEYS_BY_FIELD = frozendict(
    input_tokens=(
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
    ),
    output_tokens=(
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    cache_read_tokens=(
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
    ),
    cache_write_tokens=(
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)


def parse_usage(span: Span) -> Usage | None:
    """Return the token usage of `span`, with cached tokens counted as input, or None if it has no counts."""
    attributes = span.attributes
    raw_counts = {field: get_first_recorded(attributes, keys) for field, keys in _TOKEN_KEYS_BY_FIELD.items()}
    if raw_counts["input_tokens"] is None and raw_counts["output_tokens"] is None:
        return None
    counts = {field: int(float(count or 0)) for field, count in raw_counts.items()}
    cached_tokens = counts["cache_read_tokens"] + counts["cache_write_tokens"]
    total_tokens = float(get_first_recorded(attributes, _TOTAL_TOKEN_KEYS) or 0)
    # Anthropic and Bedrock exclude cached tokens from the input count, and some libraries do not add them.
    input_excludes_cache = (
        cached_tokens > counts["input_tokens"]
        or total_tokens == counts["input_tokens"] + counts["output_tokens"] + cached_tokens
    )
    if input_excludes_cache:
        counts["input_tokens"] += cached_tokens
    model = get_first_recorded(attributes, _MODEL_KEYS)
    cost = get_first_recorded(attributes, _COST_KEYS)
    return Usage(**counts, model=model, cost=cost)
