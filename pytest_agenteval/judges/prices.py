"""Token costs, from the price list bundled with genai-prices. No network request is made."""

import contextlib
import functools
import re

from ..model.session import Usage
from ..runtime.thread_pool import BACKGROUND_POOL

# The providers whose prices to search for a prefix, in order. None stands for the model's own vendor.
_PROVIDER_IDS_BY_PREFIX: frozendict[str, tuple[str | None, ...]] = frozendict(
    anthropic=("anthropic",),
    azure=("azure",),
    bedrock=("aws",),
    gemini=("google",),
    ollama=(),
    openai=("openai", None),  # the protocol of many other vendors
)
_BEDROCK_ID_PATTERN = re.compile(r"(?:[a-z-]+\.){1,2}[a-z]")


@functools.cache
def prefetch_price_list() -> None:
    """Load the price list once on a background thread, so that computing a cost delays no later request."""
    BACKGROUND_POOL.submit(_load_price_list)


def _load_price_list() -> None:
    """Make genai-prices load its data by computing an arbitrary cost."""
    compute_cost(Usage(model="openai:gpt-4o"))


def compute_cost(usage: Usage) -> float | None:
    """Return the cost of one request in US dollars, or None if the model's price is unknown.

    `usage.model` is `provider:name` or only the name. `usage.cost` takes precedence if it is set.
    """
    if usage.cost is not None or usage.model is None:
        return usage.cost
    import genai_prices  # Slow to import; see `prefetch_price_list`.

    prefix, _, model_name = usage.model.partition(":")
    provider_ids = _PROVIDER_IDS_BY_PREFIX.get(prefix)
    if provider_ids is None:
        model_name = usage.model
        provider_ids = ("aws", None) if _BEDROCK_ID_PATTERN.match(model_name) else (None,)
    model_name = model_name.removeprefix("models/")  # Gemini's resource name
    token_counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    for provider_id in provider_ids:
        with contextlib.suppress(LookupError, ValueError):
            calculation = genai_prices.calc_price(token_counts, model_name, provider_id=provider_id)
            return float(calculation.total_price)
    return None
