"""Conversion of golden cases to AgentCore's dataset format, which supports only some of their fields."""

from ..model.base import to_jsonable
from ..model.case import REFERENCE_FIELDS, Case
from ..model.errors import InputError
from ..model.session import Session
from ..model.trajectory import Step, select_required_steps
from .transcript import Document, find_unsupported_expectations


def convert_to_scenario(case: Case, recording: Session | None = None) -> tuple[Document, list[str]]:
    """Return `case` as a dataset scenario, and descriptions of the expectations that the scenario omits.

    With `recording`, the turns' inputs are taken from that session.
    """
    omitted = find_unsupported_expectations(case, REFERENCE_FIELDS)
    if any(turn.approve is not None for turn in case.turns):
        omitted.append("`approve`, which becomes a user message")
    scenario: Document = {"scenario_id": case.scenario_id}
    if case.actor_profile is not None:
        if not case.inputs:
            raise InputError(
                f"{case.location}: AgentCore needs a simulated user's first message. Add `input`."
            )
        scenario["input"] = case.inputs[0]
        scenario["actor_profile"] = case.actor_profile.model_dump()
        scenario["max_turns"] = case.max_turns
        scenario["scenario_description"] = case.scenario_description
        unsupported_fields = case.references & {"expected_response", "expected_trajectory"}
        omitted += [f"`{name}`" for name in sorted(unsupported_fields)]
    else:
        scenario["turns"] = _build_turns(case, recording)
        trajectory = _get_session_trajectory(case, len(scenario["turns"]))
        tool_names = [step.name for step in select_required_steps(trajectory)]
        if tool_names:
            scenario["expected_trajectory"] = tool_names
        elif case.expected_trajectory == []:
            omitted.append("an empty `expected_trajectory`")
    if case.assertions:
        scenario["assertions"] = case.assertions
    if case.metadata:
        scenario["metadata"] = case.metadata
    return to_jsonable(scenario), omitted


def _build_turns(case: Case, recording: Session | None) -> list[Document]:
    """Return the scenario's `turns`: each input with its expected response, if it has one."""
    answered_turns = [turn for turn in recording.turns if turn.response is not None] if recording else []
    inputs = [turn.input for turn in answered_turns] if recording else case.inputs
    if not inputs or None in inputs:
        raise InputError(f"{case.location}: every turn needs an `input` to be exported.")
    turns: list[Document] = [{"input": user_input} for user_input in inputs]
    for turn, case_turn in zip(turns, case.turns, strict=False):
        if case_turn.expected_response:
            turn["expected_response"] = case_turn.expected_response
    if case.expected_response:
        turns[-1]["expected_response"] = case.expected_response
    return turns


def _get_session_trajectory(case: Case, turn_count: int) -> list[Step]:
    """Return `case.expected_trajectory`, else the turns' trajectories concatenated if every turn has one."""
    if case.expected_trajectory is not None:
        return case.expected_trajectory
    trajectories = [turn.expected_trajectory for turn in case.turns if turn.expected_trajectory is not None]
    if len(trajectories) != turn_count:
        return []
    return [step for trajectory in trajectories for step in trajectory]
