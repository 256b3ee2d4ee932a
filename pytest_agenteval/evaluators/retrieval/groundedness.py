"""`Retrieval.Groundedness`: a judge that names each claim that the evidence does not support."""

import json
from collections.abc import Iterable
from typing import override

from pydantic import BaseModel, ValidationError

from ...config import Config
from ...judges.manager import Judge
from ...judges.protocol import Request
from ...judges.response_parsing import InvalidAnswer, parse_json_response
from ...model.base import compute_digest
from ...model.gate import Metric
from ..base import Evaluator, Score, Target
from ..evidence import render_evidence
from ..judge_scoring import build_object_schema
from ..llm import ROLE_INSTRUCTIONS, SCHEMA_PROMPT_TITLE
from .scope import (
    RETRIEVAL_NOT_NEEDED,
    describe_missing_documents,
    get_relevance_grades,
    get_scored_documents,
    has_searched,
    list_turns_so_far,
)

_SYSTEM_PROMPT = f"""{ROLE_INSTRUCTIONS}

List each claim of fact that the agent makes in <assistant_turn>, one fact to an entry. Greetings, \
questions, offers of help, citation marks and admissions that it does not know are not claims.
A claim is supported if the retrieved documents, the tool results or the system prompt in <context> state \
it, or if it follows from them by plain inference or arithmetic. What the user said supports only a claim \
about the user or their request. The agent's earlier messages support nothing, and neither does your own \
knowledge, even where the claim is true.

For each entry, quote the claim in "claim", give the evidence or say what is missing in "reason", and then \
set "supported". If there is no claim, leave "claims" empty. Answer with the JSON object alone."""
_CLAIM_SCHEMA = build_object_schema(
    {"claim": {"type": "string"}, "reason": {"type": "string"}, "supported": {"type": "boolean"}}
)
_RESPONSE_SCHEMA = build_object_schema({"claims": {"type": "array", "items": _CLAIM_SCHEMA}})


class _Claim(BaseModel, strict=True, defer_build=True):
    claim: str
    reason: str
    supported: bool


class _JudgeResponse(BaseModel, defer_build=True):
    claims: list[_Claim]


class Groundedness(Evaluator):
    name = "Retrieval.Groundedness"
    level = "TRACE"
    description = "The share of the reply's claims that the retrieved documents and the tool results support."
    parts = frozendict({"": Metric()})
    uses_judge = True

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        if not _has_evidence(target):
            if get_relevance_grades(target) == {}:
                return [RETRIEVAL_NOT_NEEDED]
            return [Score(0, reason=describe_missing_documents(target))]
        if not target.turn.said.strip():
            return [Score(0, reason="the reply is empty")]
        evidence = render_evidence(target, ["context", "assistant_turn"])
        claims = judge.ask(Request(_SYSTEM_PROMPT, evidence, _RESPONSE_SCHEMA), _parse_claims)
        if not claims:
            return [Score(1, reason="the reply makes no claim")]
        failures = [
            f'not supported: "{claim.claim}" {claim.reason}' for claim in claims if not claim.supported
        ]
        supported_count = len(claims) - len(failures)
        summary = f"{supported_count} of {len(claims)} claims are supported"
        return [Score(supported_count / len(claims), reason="\n".join(failures) or summary)]

    @override
    def prompts(self) -> dict[str, str]:
        return {"System prompt": _SYSTEM_PROMPT, SCHEMA_PROMPT_TITLE: json.dumps(_RESPONSE_SCHEMA)}

    @override
    def identity(self, config: Config) -> dict[str, str]:
        return {**super().identity(config), "rubric": compute_digest(_SYSTEM_PROMPT)}


def _has_evidence(target: Target) -> bool:
    """Return whether the target has documents or, unless it depends on a search, a tool result."""
    if get_scored_documents(target):
        return True
    grades = get_relevance_grades(target)
    if grades or (grades is None and has_searched(target)):
        return False
    calls = (call for turn in list_turns_so_far(target) for call in turn.tool_calls)
    return any(call.result is not None and call.error is None for call in calls)


def _parse_claims(response_text: str) -> list[_Claim]:
    try:
        return _JudgeResponse.model_validate(parse_json_response(response_text)).claims
    except ValidationError:
        raise InvalidAnswer(
            '"claims" must be a list of objects, each with a "claim", a "reason" and a boolean "supported"'
        ) from None
