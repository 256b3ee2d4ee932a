"""An estimate of the tokens that judging one session would send, made before any request."""

import contextlib
from collections.abc import Sequence
from statistics import fmean

from ..config import Config
from ..model.case import Case
from ..model.errors import CannotScore
from ..model.session import Session
from .base import Evaluator, Target
from .evidence import render_evidence
from .internals import get_internals
from .judge_text import format_for_judge
from .llm import LLMJudge

_BYTES_PER_TOKEN = 4
# Rendering every request of a long session would take quadratic time.
_MAX_SAMPLED_TARGETS = 8
# Typical values, for an evaluator whose prompts are not known in advance.
_DEFAULT_REQUEST_COUNT = 3
_DEFAULT_TEMPLATE_BYTES = 2000


def validate_token_estimate(
    evaluators: Sequence[Evaluator], session: Session, case: Case, config: Config
) -> None:
    """Raise `CannotScore` if judging `session` with `evaluators` would exceed `judge_session_tokens`."""
    token_counts = {}
    for evaluator in evaluators:
        with contextlib.suppress(Exception):  # scoring reports an evaluator's error, and sends nothing
            token_counts[evaluator.name] = estimate_tokens(
                evaluator, get_internals(evaluator).select_targets(session, case)
            )
    total_count = sum(token_counts.values())
    if total_count > config.judge_session_tokens:
        largest_name = max(token_counts, key=token_counts.__getitem__)
        raise CannotScore(
            f"judging this session would send about {total_count:,} tokens, "
            f"{token_counts[largest_name]:,} of them for {largest_name}, and `judge_session_tokens` is "
            f"{config.judge_session_tokens:,}. Split the session, or raise that setting in [tool.agenteval]."
        )


def estimate_tokens(evaluator: Evaluator, targets: Sequence[Target]) -> int:
    """Return the approximate input tokens of `evaluator`'s requests, from evenly spaced `targets`."""
    sample_size = min(len(targets), _MAX_SAMPLED_TARGETS)
    byte_counts = []
    for sample_index in range(sample_size):
        target = targets[int((sample_index + 0.5) * len(targets) / sample_size)]
        with contextlib.suppress(CannotScore):  # the other targets are still judged
            byte_counts.append(_estimate_bytes(evaluator, target))
    return int(fmean(byte_counts or [0]) * len(targets) / _BYTES_PER_TOKEN)


def _estimate_bytes(evaluator: Evaluator, target: Target) -> int:
    """Return the approximate size of all the requests for `target`."""
    if isinstance(evaluator, LLMJudge):
        return _count_bytes(evaluator.system_prompt + render_evidence(target, evaluator.sections))
    turns = target.session.turns if target.turn_index is None else [target.turn]
    content_bytes = _count_bytes(format_for_judge([turn.model_dump(exclude={"usage"}) for turn in turns]))
    request_count = evaluator.requests(target)
    if request_count is None:
        request_count = _DEFAULT_REQUEST_COUNT
    # An evaluator that sends a request for each turn does not put the whole session in each.
    copy_count = min(request_count, _DEFAULT_REQUEST_COUNT)
    return copy_count * content_bytes + request_count * _DEFAULT_TEMPLATE_BYTES


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
