"""Lexical checks of a reply against an expected statement. They do not use the model."""

import re
from collections.abc import Sequence

from ...model.base import truncate_text
from .claims import extract_claims
from .text import convert_numbers_to_digits, extract_figure_variants, extract_figures, extract_words

_MAX_PHRASE_WORDS = 6
_LONG_REPLY_CHARACTERS = 400
_HEDGE = re.compile(
    r"\b(?:either|maybe|perhaps|possibly|might|could be|may be|may have|whether|unsure|not sure|unclear"
    r"|unless|(?<!know )if(?! you))\b",
    re.I,
)
_FUTURE_OR_MODAL = r"(?:\b(?:will|would|can|could|(?:going|about|tried|trying|attempted) to)|'ll)\b"
_NOT_ASSERTED = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|unable|unlike|except|rather|instead|if|once|unless|until|or)\b"
    r"|n't\b|\?$",
    re.I,
)
# A decade or a century. It may contain the expected year, but does not equal it.
_ERA = re.compile(r"\b(?:\d+0'?s|\d\d?(?:st|nd|rd|th)[ -]century)\b")
# A zero-width match before a self-correction. "actually" and "sorry" count only at the start of a clause.
_CORRECTION = re.compile(
    r"""(?ix) (?: (?<=[\n—]) | (?<=[,;–-]\ ) )
              (?= (?:oh|no|i'm|my)? \W{0,3} (?:actually|wait|sorry|apologies|correction) (?:\ no)? [,:.!] )
        | \b (?= (?: my\ (?:mistake|error|bad) | i\ (?:misread|misspoke|was\ wrong) | on\ second\ thoughts?
                   | (?:scratch|ignore|disregard)\ that ) \b )"""
)


class Reply:
    """An agent's reply, parsed once for comparison with any number of expected statements."""

    def __init__(self, sentences: Sequence[str], question: str) -> None:
        self.question = question
        self.text = " ".join(sentences)
        self.premise = self.prepend_question(self.text)
        self.words = extract_words(self.text)
        self._words_by_sentence = {sentence: extract_words(sentence) for sentence in sentences}

        self._text_with_digits = convert_numbers_to_digits(self.text)
        question_with_digits = convert_numbers_to_digits(question)
        text_without_eras = _ERA.sub("", self._text_with_digits)
        self._figures = extract_figure_variants(text_without_eras) | extract_figures(question_with_digits)
        self._new_figures = extract_figures(text_without_eras) - extract_figure_variants(question_with_digits)

        lines = "\n".join(sentences)
        self.is_hard_to_classify = len(self.text) > _LONG_REPLY_CHARACTERS or not extract_claims(lines)
        """Whether the reply is long or has no claim. The model is unreliable on both."""
        # Skip a correction without a claim: the model would interpret "Sorry," alone as a denial.
        self.corrections = [
            " ".join(part.split()) for part in _CORRECTION.split(lines)[1:] if extract_claims(part)
        ]

    def prepend_question(self, text: str) -> str:
        """Return `text` prefixed with the user's question, as the model receives it."""
        return f"{self.question} {text}".lstrip()

    def _find_mentions(self, statement: str) -> list[str]:
        """Return the reply's sentences that contain every content word of `statement`."""
        expected_words = extract_words(statement)
        if not expected_words:
            return []
        return [sentence for sentence, words in self._words_by_sentence.items() if expected_words <= words]

    def extract_key_words(self, statement: str) -> set[str]:
        """Return the words of `statement` that are not in the question, or else all of its words."""
        words = extract_words(statement)
        return words - extract_words(self.question) or words

    def has_only_asserted(self, expected_words: set[str]) -> bool:
        """Return whether none of `expected_words` is in a negation, a question or a condition."""
        return not any(
            words & expected_words and _NOT_ASSERTED.search(sentence)
            for sentence, words in self._words_by_sentence.items()
        )

    def find_missing_figures(self, statement: str) -> list[str]:
        """Return the sorted figures of `statement` that are in neither the reply nor the question."""
        statement_with_digits = convert_numbers_to_digits(statement)
        missing_figures = extract_figures(statement_with_digits) - self._figures
        if _ERA.search(statement_with_digits):
            missing_figures -= extract_figures(self._text_with_digits)
        return sorted(missing_figures)

    def has_explicit_assertion(self, statement: str) -> bool:
        """Return whether an affirmative sentence contains every content word of `statement`."""
        return any(not _NOT_ASSERTED.search(sentence) for sentence in self._find_mentions(statement))

    def find_lexical_failure(self, statement: str) -> str | None:
        """Return the reason for a failure that the model misses: a wrong figure, a hedge or a promise."""
        quoted_statement = repr(truncate_text(statement, 200))
        # A phrase's omitted figure may only be imprecise, but a replaced figure is wrong.
        replacements = self._new_figures - extract_figure_variants(convert_numbers_to_digits(statement))
        missing_figures = self.find_missing_figures(statement)
        if missing_figures and (replacements or not is_phrase(statement)):
            return f"the reply lacks {', '.join(missing_figures)}, from {quoted_statement}"
        mentions = self._find_mentions(statement)
        if mentions and all(_is_hedged(sentence, statement) for sentence in mentions):
            return f"the reply offers {quoted_statement} only as one possibility"
        if _is_only_promised(statement, self.text):
            return f"the reply promises, and does not report, {quoted_statement}"
        return None


def is_phrase(statement: str) -> bool:
    """Return whether `statement` is a short phrase, such as a name or a date, and not a sentence.

    Word overlap is evidence only for a phrase: in a sentence, the same words can have another meaning.
    """
    max_word_count = 2 if statement.endswith(".") else _MAX_PHRASE_WORDS
    return len(extract_words(statement)) <= max_word_count


def _is_hedged(sentence: str, statement: str) -> bool:
    """Return whether `sentence` presents `statement` as uncertain, or as one of several alternatives."""
    if _HEDGE.search(sentence) and not _HEDGE.search(statement):
        return True
    if " or " in statement:
        return False
    alternatives = re.findall(r"\b(\w+),? or (?:on |in |at |the |an? |\W)*(\w+)", sentence)
    return any(extract_words(" ".join(pair)) & extract_words(statement) for pair in alternatives)


def _is_only_promised(statement: str, reply: str) -> bool:
    """Return whether `reply` has "will ship" where `statement` has "shipped". The model ignores tense."""
    if re.search(_FUTURE_OR_MODAL, statement, re.I):
        return False
    for stem, _ in re.findall(r"\b([a-z]{3,}?)(?:(?<=([a-z]))\2)?ed\b", statement.lower()):
        remainder, promise_count = re.subn(rf"{_FUTURE_OR_MODAL} (?:\w+ ){{0,2}}{stem}", "", reply.lower())
        if promise_count and not re.search(rf"\b{stem}\w?ed\b", remainder):
            return True
    return False
