"""Checking that a session has the turns that its case requires."""

from ..model.case import Case
from ..model.errors import CannotScore
from ..model.session import Session
from ..model.stubs import STUBBED_TOOLS_KEY


def check_alignment(case: Case, session: Session) -> None:
    """Raise `CannotScore` if `session` is incomplete, or lacks a turn for which `case` has expectations."""
    if not session.turns:
        raise CannotScore("the session has no turns.")
    if unapplied_names := case.stubs.keys() - session.metadata.get(STUBBED_TOOLS_KEY, ()):
        raise CannotScore(
            f"stubs.{min(unapplied_names)}: the session was produced without this stub. Run the agent with "
            "case.run() or agenteval.chat(), or remove `stubs`."
        )
    if "traces_without_spans" in session.metadata:
        raise CannotScore("the session is incomplete: the spans of one of its turns are missing.")
    if isinstance(errors := session.metadata.get("errors"), dict):
        for turn in session.turns:
            if not turn.response and turn.trace_id in errors:
                raise CannotScore(f"the agent raised: {errors[turn.trace_id]}")
    for case_turn in case.turns[len(session.turns) :]:
        # An empty `expected_documents` requires nothing of its turn.
        if case_turn.replace(expected_documents=case_turn.expected_documents or None).has_expectation:
            raise CannotScore(
                f"the case has expectations for {len(case.turns)} turns, and the session has "
                f"{len(session.turns)}. They are paired by position."
            )
