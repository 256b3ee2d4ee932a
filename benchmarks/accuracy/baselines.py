"""Lexical baselines for the local evaluators, with text normalized as in SQuAD."""

import re
import string

from pytest_agenteval import evaluator


def normalize_text(text):
    """Return `text` in lowercase, without punctuation or articles."""
    unpunctuated = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", unpunctuated).split())


@evaluator
def match_substring(session, case):
    """Pass if the reply contains any acceptable answer."""
    reply = normalize_text(session.turns[0].response)
    answers = map(normalize_text, case.expected_response.split(" | "))
    return any(answer and answer in reply for answer in answers)


@evaluator
def match_word_overlap(session):
    """Pass if at least 80% of the words in the reply occur in the passage."""
    (turn,) = session.turns
    reply_words = normalize_text(turn.response).split()
    passage_words = normalize_text(turn.tool_calls[0].result).split()
    return sum(word in passage_words for word in reply_words) >= 0.8 * len(reply_words) > 0
