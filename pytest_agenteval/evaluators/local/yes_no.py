"""Converting a reply's leading yes or no, together with the user's question, into a claim."""

import re

from .claims import extract_claims

# A factual yes/no question. "Can you help?" and "Do you know?" are about the agent, and are excluded.
_CLOSED_QUESTION = re.compile(
    r"""(?ix) (?:(?:and|but|so),?\ )?
        (?:is|are|am|was|were|do|does|did|has|have|can|ca|will|wo|should) (?:n't)?\ (?!you\b) .*\?"""
)
# Excludes negated statements: after "It isn't paid, right?", yes and no can have the same meaning.
_TAG_QUESTION = re.compile(
    r"(?i)((?:(?!\b(?:not?|never)\b|n't).)+), (?:right|correct|\w+n't (?:it|they|i|we))\?"
)
_YES_OR_NO = re.compile(
    r"""(?ix) \W* (?: (?P<no> no | nope | (?:of\ course|certainly|absolutely|definitely|i'm\ afraid)\ not )
                    | (?P<polite> sure | of\ course | certainly )
                    | yes | yeah | yep | absolutely | definitely | correct
                    | that(?:'s|\ is)\ (?:right|correct) )
        \s? (?:[,.!]\s*|$)
        (?P<echo> (?:it|they|you|there)\ (?:is|are|was|were|has|have|does|do|did|can|will)
                  (?:\ ?not|n?'t)? [.!]\s* )?"""
)
_LOOKUP_ANNOUNCEMENT = re.compile(
    r"""(?ix) (?:let\ me|let's|i'll|i\ will|i\ can) (?:\ (?:first|just|quickly|take\ a))?
              \ (?:check|look|search|verify|find|see|pull\ up)\b
            | one\ moment | hold\ on"""
)


def split_yes_no_claim(question: str, reply: str) -> tuple[str | None, str]:
    """Return the claim made by a leading yes or no and the rest of `reply`, or else `(None, reply)`."""
    match = _YES_OR_NO.match(reply.replace("’", "'"))
    if not match:
        return None, reply
    remainder = reply[match.end() :]
    # If the actual answer follows, "Of course" only acknowledges the question.
    if (
        match["polite"]
        and not match["echo"]
        and (extract_claims(remainder) or _LOOKUP_ANNOUNCEMENT.match(remainder))
    ):
        return None, reply
    if tag_match := _TAG_QUESTION.fullmatch(question):
        negation = "It is false that " if match["no"] else ""
        return f"{negation}{tag_match[1]}.", remainder
    if _CLOSED_QUESTION.fullmatch(question):
        answer = "No" if match["no"] else "Yes"
        return f"{question} {answer}.", remainder
    return None, reply
