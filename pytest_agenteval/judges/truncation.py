"""Detection of a prompt that the server truncated without reporting it, as Ollama does."""

import re

from ..model.errors import CannotScore
from .protocol import Reply, Request

# Tokenizers split text at about these boundaries before they merge, so each match is at least one token.
_CJK = r"\u3040-\u30ff\u3400-\u9fff"
_PRETOKEN_PATTERN = re.compile(rf"[{_CJK}]{{1,2}}|[^\w\s]?[^\W\d_{_CJK}]+|\d{{1,3}}|[^\w\s]+")
_MIN_TOKENS_PER_PRETOKEN = 0.8
# No context window is smaller. A lower count comes from a mock, or omits the cached tokens.
_MIN_CONTEXT_TOKENS = 1000


def validate_prompt_was_read(request: Request, reply: Reply, min_token_count: int = 0) -> None:
    """Raise `CannotScore` if `reply` reports fewer input tokens than `request` must have.

    `min_token_count` is the reported size of a request that `request` extends.
    """
    token_count = reply.usage.input_tokens
    if token_count >= _MIN_CONTEXT_TOKENS:
        text = "\n".join([request.system, *(message for _, message in request.messages)])
        lower_bound = int(len(_PRETOKEN_PATTERN.findall(text)) * _MIN_TOKENS_PER_PRETOKEN)
        min_token_count = max(min_token_count, lower_bound)
    if 0 < token_count < min_token_count:
        raise CannotScore(
            f"the server truncated the prompt: it read {token_count} tokens of at least {min_token_count}. "
            "Increase its context window (OLLAMA_CONTEXT_LENGTH for Ollama), or use another judge."
        )
