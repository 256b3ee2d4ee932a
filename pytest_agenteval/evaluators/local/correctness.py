"""`Local.Correctness`: whether the reply entails the expected response."""

from collections.abc import Sequence

from ...model.base import truncate_text
from ...model.errors import CannotScore
from ...model.session import Turn
from ..base import Score
from .entailment import HIGH_CONFIDENCE, EntailmentModel, Prediction
from .reply import Reply, is_phrase
from .text import compute_missing_fraction, extract_question, extract_words, split_sentences
from .thresholds import CORRECTNESS_THRESHOLD, MAX_IMPRECISE_SCORE

# The log-odds added if the reply has all key words of a phrase. A shortened name gets a part of it.
_WORD_OVERLAP_BONUS = 4
# The log-odds subtracted if a reply that is hard to classify has none of the key words.
_MISSING_WORDS_PENALTY = 4


def score_correctness(model: EntailmentModel, turn: Turn, acceptable_responses: Sequence[str]) -> Score:
    """Return the best score of the turn's reply against any of `acceptable_responses`."""
    answers = list(filter(None, map(split_sentences, acceptable_responses)))
    if not answers:
        raise CannotScore("`expected_response` has no words, so every reply would pass. Set it to an answer.")
    reply_sentences = split_sentences(turn.response or "")
    if not reply_sentences:
        return Score(0, reason="the reply has no words")
    reply = Reply(reply_sentences, extract_question(turn.input))
    # Start with the answer that has the fewest missing words, so that the loop usually exits early.
    answers.sort(key=lambda answer: len(extract_words(" ".join(answer)) - reply.words))
    scores = []
    for answer in answers:
        value, reason = _score_answer(model, answer, reply)
        scores.append((value, reason))
        if value >= HIGH_CONFIDENCE:
            break
    value, reason = max(scores)
    return Score(round(value, 3), reason=reason)


def _score_answer(model: EntailmentModel, statements: Sequence[str], reply: Reply) -> tuple[float, str]:
    """Return the lowest score, and its reason, among the `statements` of one acceptable answer."""
    for statement in statements:
        if reason := reply.find_lexical_failure(statement):
            return 0, reason
    predictions = model.predict(
        [(reply.premise, reply.prepend_question(statement)) for statement in statements]
    )
    return min(
        _score_statement(model, statement, prediction, reply)
        for statement, prediction in zip(statements, predictions, strict=True)
    )


def _score_statement(
    model: EntailmentModel, statement: str, prediction: Prediction, reply: Reply
) -> tuple[float, str]:
    """Return the score and reason for one expected `statement`, allowing for imprecision and retraction."""
    if missing_figures := reply.find_missing_figures(statement):
        value = 0.0
        verb = f"lacks {', '.join(missing_figures)}, from"
    else:
        value = _compute_entailment_score(model, statement, prediction, reply)
        if value >= CORRECTNESS_THRESHOLD:
            verb = "says"
        elif prediction.contradiction > 0.5:
            verb = "contradicts"
        else:
            verb = "does not say"
    if value < MAX_IMPRECISE_SCORE and is_phrase(statement):
        imprecise_score = MAX_IMPRECISE_SCORE * _estimate_imprecise_match(model, statement, prediction, reply)
        if imprecise_score > max(value, MAX_IMPRECISE_SCORE / 2):
            value = imprecise_score
            verb = "is less exact than"
    if reply.corrections and value > MAX_IMPRECISE_SCORE / 2:
        # On the whole reply, the model accepts the first version and ignores the correction.
        claim = reply.prepend_question(statement)
        pairs = [(reply.prepend_question(correction), claim) for correction in reply.corrections]
        contradiction = max(result.contradiction for result in model.predict(pairs))
        if contradiction >= HIGH_CONFIDENCE:
            value = min(value, 1 - contradiction)
            verb = "retracts"
    return value, f"the reply {verb} {truncate_text(statement, 200)!r}"


def _compute_entailment_score(
    model: EntailmentModel, statement: str, prediction: Prediction, reply: Reply
) -> float:
    """Return the probability that `reply` entails `statement`, adjusted for word overlap."""
    key_words = reply.extract_key_words(statement)
    missing_fraction = compute_missing_fraction(key_words, reply.words)
    penalty = _MISSING_WORDS_PENALTY * missing_fraction if reply.is_hard_to_classify else 0
    value = prediction.adjust_entailment(-penalty)
    if value >= HIGH_CONFIDENCE or not is_phrase(statement):
        return value
    # The model often misses a short answer in a long reply, so an explicit one only must not be contradicted.
    if reply.has_explicit_assertion(statement):
        return 1 - _estimate_contradiction(model, statement, prediction, reply.premise)
    if not key_words or not reply.has_only_asserted(key_words):
        return value
    bonus = _WORD_OVERLAP_BONUS * (1 - missing_fraction)
    overlap_score = prediction.adjust_entailment(bonus - penalty)
    return max(value, (1 - prediction.contradiction) * overlap_score)


def _estimate_imprecise_match(
    model: EntailmentModel, phrase: str, prediction: Prediction, reply: Reply
) -> float:
    """Return the probability that `reply` is a less precise form of `phrase`.

    Examples are "1977" for a full date, and a country for a city.
    """
    key_words = reply.extract_key_words(phrase)
    consistency = 1 - prediction.contradiction
    if consistency < 0.5 or not reply.has_only_asserted(key_words):
        return 0
    if key_words & reply.words:
        return consistency
    if reply.is_hard_to_classify or reply.words <= extract_words(reply.question):
        return 0
    (reverse_prediction,) = model.predict([(reply.prepend_question(phrase), reply.premise)])
    return consistency * reverse_prediction.entailment


def _estimate_contradiction(
    model: EntailmentModel, phrase: str, prediction: Prediction, premise: str
) -> float:
    """Return the probability that `premise` contradicts `phrase`, as the lower of two formulations.

    After the question, one part of an answer appears to contradict the other parts. The second formulation
    therefore omits the question.
    """
    if 1 - prediction.contradiction >= HIGH_CONFIDENCE:
        return prediction.contradiction
    (second_prediction,) = model.predict([(premise, f"The answer is {phrase.rstrip('.')}.")])
    return min(prediction.contradiction, second_prediction.contradiction)
