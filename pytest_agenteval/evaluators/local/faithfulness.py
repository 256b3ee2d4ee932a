"""`Local.Faithfulness`: whether tool results, documents and the system prompt entail the reply's claims."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from ...model.base import truncate_lines, truncate_text
from ...model.errors import CannotScore
from ...model.session import Turn
from ..base import Score, Target
from ..retrieval.scope import list_documents_outside_results, list_turns_so_far
from .claims import extract_claims
from .entailment import HIGH_CONFIDENCE, EntailmentModel
from .passages import Evidence
from .text import compute_missing_fraction, extract_figures, extract_question, extract_words, split_sentences
from .thresholds import FAITHFULNESS_THRESHOLD
from .yes_no import split_yes_no_claim
lazy from ...formats.spans.content import decode_json

_MAX_REPORTED_CLAIMS = 5
_STRUCTURED_RESULT_HINT = (
    "This model is too strict on structured tool results. If the reply is right, use Retrieval.Groundedness."
)
# The log-odds subtracted if the premise has none of a claim's words. The model misses small additions.
_NEW_WORDS_PENALTY = 8

# User input is evidence only for claims about what the user said.
_ATTRIBUTED_TO_USER = re.compile(
    r"(?i)\byou(?:'ve| have)? (?:said|mentioned|told|asked|requested|provided|gave|want|would like)\b"
    r"|\byou'd like\b"
)
_CURRENCY_NAMES = frozendict({"$": "dollars", "€": "euros", "£": "pounds", "¥": "yen", "₹": "rupees"})
_CURRENCY = re.compile(
    r"(?i)[$€£¥₹]|\b(?:currency|usd|eur|gbp|jpy|inr|dollars?|euros?|pounds?|yen|rupees?|cents)\b"
)
_PRICE = re.compile(r"([$€£¥₹])(\d+(?:[,.]\d+)*(?:k\b| [mb]illion)?)")


def score_faithfulness(model: EntailmentModel, targets: Sequence[Target]) -> Iterator[Score]:
    """Yield a score for each target, from the evidence up to its turn. `targets` are one session's turns."""
    session = targets[0].session
    evidence = Evidence()
    evidence.add_text(session.system_prompt or "")
    user_evidence = Evidence()
    next_turn_index = 0
    for target in targets:
        assert target.turn_index is not None
        for turn in session.turns[next_turn_index : target.turn_index + 1]:
            evidence.add_calls(turn.tool_calls)
            for document in list_documents_outside_results(turn):
                evidence.add_text(document.text)
            user_evidence.add_text(turn.input)
        next_turn_index = target.turn_index + 1
        try:
            yield _add_hint(_score_turn(model, target.turn, evidence, user_evidence), target)
        except CannotScore as error:
            yield Score(reason=str(error), error=True)


def _add_hint(score: Score, target: Target) -> Score:
    """Name the judge to use instead if `score` fails on structured tool results."""
    if score.value is None or score.value >= FAITHFULNESS_THRESHOLD or not target.turn.said.strip():
        return score
    results = (decode_json(call.result) for turn in list_turns_so_far(target) for call in turn.tool_calls)
    if not any(isinstance(result, dict | list) for result in results):
        return score
    return dataclasses.replace(score, reason=f"{score.reason}\n{_STRUCTURED_RESULT_HINT}")


def _score_turn(model: EntailmentModel, turn: Turn, evidence: Evidence, user_evidence: Evidence) -> Score:
    """Score `turn` with the support, from 0 to 1, of its least supported claim."""
    if not turn.said.strip():
        return Score(0, reason="the reply is empty")
    yes_no_claim, remainder = split_yes_no_claim(extract_question(turn.input), turn.response or "")
    reply = turn.replace(response=remainder).said
    claims = extract_claims(reply)
    if yes_no_claim:
        claims.insert(0, yes_no_claim)

    # A question is not a claim, but "Shall I refund the $400?" can contain an unsupported figure.
    questions = [sentence for sentence in split_sentences(reply) if sentence.endswith("?")]
    figure_failures = {}
    for sentence in [*claims, *questions]:
        unknown_figures = extract_figures(sentence) - evidence.figures - user_evidence.figures
        if unknown_figures:
            figure_failures[sentence] = f"no source gives {', '.join(sorted(unknown_figures))}"
    if not claims and not figure_failures:
        return Score(reason="the reply has no claim, only questions or courtesy phrases", applicable=False)

    premises_by_claim = {
        claim: _find_premises(claim, evidence, user_evidence)
        for claim in claims
        if claim not in figure_failures
    }
    support = dict.fromkeys(figure_failures, 0.0) | _compute_support(model, premises_by_claim, yes_no_claim)
    return Score(round(min(support.values()), 3), reason=_format_reason(support, figure_failures))


def _find_premises(claim: str, evidence: Evidence, user_evidence: Evidence) -> list[str]:
    """Return the premises to try for `claim`, starting with user input if `claim` cites the user."""
    quotes = user_evidence.find_premises(claim) if _ATTRIBUTED_TO_USER.search(claim) else []
    return [*(f"You said: {quote}" for quote in quotes), *evidence.find_premises(claim)]


def _compute_support(
    model: EntailmentModel, premises_by_claim: Mapping[str, Sequence[str]], yes_no_claim: str | None
) -> dict[str, float]:
    """Return each claim's highest entailment probability over its premises, penalized for new words."""
    support = dict.fromkeys(premises_by_claim, 0.0)
    # Try one premise per claim at a time, because the first is sufficient for most claims.
    for index in range(max(map(len, premises_by_claim.values()), default=0)):
        pairs = [
            (premises[index], claim)
            for claim, premises in premises_by_claim.items()
            if index < len(premises) and support[claim] < HIGH_CONFIDENCE
        ]
        predictions = model.predict(
            [(premise, _normalize_prices(claim, premise)) for premise, claim in pairs]
        )
        for (premise, claim), prediction in zip(pairs, predictions, strict=True):
            new_fraction = compute_missing_fraction(extract_words(claim), extract_words(premise))
            # The words of `yes_no_claim` come from the user's question, so they are not penalized.
            penalty = 0 if claim == yes_no_claim else _NEW_WORDS_PENALTY * new_fraction
            support[claim] = max(support[claim], prediction.adjust_entailment(-penalty))
    return support


def _format_reason(support: Mapping[str, float], figure_failures: Mapping[str, str]) -> str:
    """List the claims below the default threshold, or else the least supported claim."""
    ranked_claims = sorted(support, key=support.__getitem__)
    unsupported_claims = [claim for claim in ranked_claims if support[claim] < FAITHFULNESS_THRESHOLD]
    lines = []
    for claim in unsupported_claims or ranked_claims[:1]:
        label = figure_failures.get(claim, f"support {support[claim]:.2f}")
        lines.append(f"{label}: {truncate_text(claim, 200)!r}")
    return "\n".join(truncate_lines(lines, _MAX_REPORTED_CLAIMS))


def _normalize_prices(claim: str, premise: str) -> str:
    """Return `claim` with each currency symbol that `premise` lacks removed or spelled out.

    Tools return prices as plain numbers or with a currency code, and the model infers "$" from neither.
    """
    if not _CURRENCY.search(premise):
        return _PRICE.sub(r"\2", claim)

    def format_price(match: re.Match[str]) -> str:
        symbol, amount = match.groups()
        return match[0] if symbol in premise else f"{amount} {_CURRENCY_NAMES[symbol]}"

    return _PRICE.sub(format_price, claim)
