"""Separating a reply's factual claims from its questions, offers and courtesy phrases."""

import re

from .text import extract_figures, split_sentences

# Without a "!", one of these words alone may be the answer to the user's question.
_PRAISE = r"""(?: great | good | perfect | excellent | wonderful | awesome | amazing | cool | nice
    | interesting ) (?:\ (?:question|choice|idea|point|to\ (?:hear|know)))?"""
_OPENING_PHRASE = re.compile(
    rf"""(?ix) ^ (?: (?: hi | hello | hey | sure | ok | okay | alright | all\ right | of\ course | certainly
                      | good\ news | however | unfortunately | (?:i'm\ |i\ am\ )?sorry | thanks | thank\ you
                      | you're\ welcome | no\ (?:problem|worries) | got\ it | understood | oh | ah | well
                      | wow | i\ (?:see|know|understand) | i(?:'m|\ am)\ not\ sure | i\ don't\ know
                      | that\ ?(?:'s|is|sounds)\ (?:an?\ |so\ |very\ |really\ |pretty\ )* {_PRAISE}
                      | great | {_PRAISE} (?=\s?!) | (?:great|good)\ (?:question|choice|idea|point) )
                    \s? (?: [,.!:]+\s?(?:but\ )? | but\  | $ ) )*
        (?: i\ (?:understand|see|can\ see)\ that\  )?"""
)
_COURTESY = re.compile(
    r"""(?ix) (?:please\ |just\ )? (?: thank(?:s|\ you)\ for | (?:i|we)\ apologi[sz]e | safe\ travels
        | (?:i|we)(?:'m|'re|\ am|\ are)\ (?:\w+\ )?sorry\ (?:to\ hear|for|about) | goodbye
        | take\ (?:your\ time|care) | hold\ on | one\ moment | bear\ with\ me
        | i(?:'m|\ am)\ glad\ (?:i\ could|to)\ (?:help|assist|hear)
        | i\ (?:\w+\ )?understand\ (?:how|your\ (?:concern|frustration|disappointment)|the\ importance)
        | have\ a\ (?:great|good|nice|safe|wonderful|pleasant) | feel\ free | don't\ hesitate
        | let\ (?:me|us)\ know | provide | confirm | tell\ me | (?<=please\ )(?:check|share|specify|try\ to)
        | (?:i|we)(?:'ll|'d|\ will|\ would|\ still|\ also)?\ need\ (?:your|the|to\ (?:know|verify|confirm))
        | (?:if|once)\ (?:there|(?:you|i)(?:'d\ like|\ (?:have|need|want|wish|would|prefer|can|confirm)))
        | if\ you\ change\ your\ mind
        | (?: let\ me | (?:i|we)(?:'m|'ll|'d|\ am|\ can|\ will|\ would)
              (?:\ first|\ then|(?:\ be)?\ (?:happy|glad|here|able)\ to)? )
          \ (?:help|assist|check|look|search|retrieve|verify|proceed|transfer\ you)
        | to\ (?:proceed|help|assist) | here(?:'s|\ is|\ are)(?=.*:$) ) \b"""
)
# An introductory clause (purpose, condition or connective). It is a claim only if the next clause is.
_INTRODUCTORY_CLAUSE = re.compile(
    r"""(?ix) (?: to | if | once )\ .* | (?:for|with)\ (?:this|that)
        | also | now | first | next | then | alternatively"""
)
# Fields that an agent requests, as in "your name and the booking code" or "Trip type: Is it one way?"
_FIELD_NOUN = r"(?:ids?|number|code|name|reason|details|date|address)"
_REQUESTED_FIELD = rf"(?: \w+)? {_FIELD_NOUN}(?:\W*$| (?:of|for|so|to)\b)"
_FIELD_LABEL = re.compile(rf"(?i)(?:(?!no )[a-z]+ )?(?:{_FIELD_NOUN}|type|class|method): (?=please|.*\?$)")
# Words that indicate a claim in a clause that starts with a courtesy phrase.
_CLAIM_INDICATOR = re.compile(
    r"(?i)\b(?:but|because|since|that \w+|was|were|(?:has|have) been|is now|will be|you (?:will )?get"
    rf"|and (?:it|(?:your|the)(?!{_REQUESTED_FIELD})))\b"
)
_HEADING = re.compile(r"(?:\S+ ){0,3}\S+:")
# Any other question, such as "Did you know that returns are free?", may contain a claim.
_REQUEST = re.compile(
    r"""(?ix) (?: (?:would|could|can|will)\ you | do\ you\ (?:want|need|wish|prefer|confirm|have)
        | (?:shall|should|may|can)\ (?:i|we) | (?:is\ there\ )?anything\ else | (?:is|does)\ (?:that|this)
        | (?:is|was)\ (?:it|the|your)
        | how\ (?:else\ )?(?:can|may|would) | (?:what|which)\b.{0,60}\byour? ) \b"""
)


def extract_claims(reply: str) -> list[str]:
    """Return the distinct sentences of `reply` that state a fact, without their opening phrases."""
    # Join a leading "Yes." or "No." to the sentence that explains it.
    joined = re.sub(r"(?i)^\W*(yes|no)\s?[.!]\s+(?=\w)", r"\1, ", reply)
    sentences = (_OPENING_PHRASE.sub("", sentence) for sentence in split_sentences(joined))
    return list(dict.fromkeys(sentence for sentence in sentences if sentence and _is_claim(sentence)))


def _is_claim(sentence: str) -> bool:
    """Return whether any clause states a fact, as in "Thanks for waiting, it was cancelled"."""
    if _HEADING.fullmatch(sentence):
        without_numbering = re.sub(r" \d:$", "", sentence)
        return bool(extract_figures(without_numbering) or _CLAIM_INDICATOR.search(sentence))
    label = _FIELD_LABEL.match(sentence)
    body = sentence[label.end() :] if label else sentence
    parts = re.split(r"([,;:] (?:and |so )?| [-–] |—)", body)
    clauses = parts[::2]
    separators = [*parts[1::2], ""]
    for index, (clause, separator) in enumerate(zip(clauses, separators, strict=True)):
        if sentence.endswith("?") and _REQUEST.match(clause):
            return False
        if extract_figures(clause) or _CLAIM_INDICATOR.search(clause):
            return True
        is_name = index > 0 and re.fullmatch(r"[A-Z][a-z]+\W*", clause)
        # A clause before ", and" or ", so" is a complete statement, not an introduction.
        is_introductory = separator == ", " and _INTRODUCTORY_CLAUSE.fullmatch(clause)
        if not (is_name or is_introductory or _COURTESY.match(clause)):
            return True
    return False
