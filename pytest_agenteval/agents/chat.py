"""The `Chat` object of the `agenteval` fixture, through which a test sends one message at a time."""

from typing import Any

from ..model.case import ActorProfile, Case, CaseTurn
from ..model.errors import InputError
from ..model.session import Session, Turn
from ..runtime.event_loop import run_in_thread
from .context import TrialContext
from .conversation import Conversation
from .simulation import SimulatedUser


class Chat:
    """A conversation, with the expectations of each turn. They are evaluated with its session."""

    def __init__(self, conversation: Conversation, context: TrialContext, case: Case | None) -> None:
        self._conversation = conversation
        self._context = context
        self.case = case
        self.id = conversation.id
        self.expected_turns: list[CaseTurn] = []
        self.simulated_turn_indexes: set[int] = set()
        self.actor_profiles: list[dict[str, Any]] = []

    @property
    def session(self) -> Session:
        return self._conversation.session

    def verify_stubs(self) -> None:
        self._conversation.verify_stubs()

    def say(self, user_input: Any, **expectations: Any) -> Turn:
        """Send `user_input`. `expectations` accepts `expected_response` and `expected_trajectory`."""
        __tracebackhide__ = True
        return self._send(CaseTurn.parse({"input": user_input, **expectations}, "say()"))

    async def asay(self, user_input: Any, **expectations: Any) -> Turn:
        """Like `say`, but run an async agent on the test's event loop."""
        __tracebackhide__ = True
        return await self._send_async(CaseTurn.parse({"input": user_input, **expectations}, "asay()"))

    def approve(self, is_approved: bool = True, /, **expectations: Any) -> Turn:
        """Answer the agent's pause for approval. Raise `AssertionError` if it has not paused."""
        __tracebackhide__ = True
        return self._send(CaseTurn.parse({"approve": is_approved, **expectations}, "approve()"))

    async def aapprove(self, is_approved: bool = True, /, **expectations: Any) -> Turn:
        """Like `approve`, but run an async agent on the test's event loop."""
        __tracebackhide__ = True
        return await self._send_async(CaseTurn.parse({"approve": is_approved, **expectations}, "aapprove()"))

    def _send(self, expected_turn: CaseTurn) -> Turn:
        __tracebackhide__ = True
        turn = self._context.call_with_timeout(lambda: self._conversation.send(expected_turn.user_input))
        self.expected_turns.append(expected_turn)
        return turn

    async def _send_async(self, expected_turn: CaseTurn) -> Turn:
        __tracebackhide__ = True
        turn = await self._context.wait_with_timeout(self._conversation.send_async(expected_turn.user_input))
        self.expected_turns.append(expected_turn)
        return turn

    def simulate(
        self, goal: str | None = None, *, max_turns: int | None = None, **profile: Any
    ) -> list[Turn]:
        """Send a simulated user's messages until it stops or reaches `max_turns`. Return the new turns.

        `profile` accepts `context` and `traits`. Without `goal`, the case's `actor_profile` is used.
        """
        __tracebackhide__ = True
        user, max_turns = self._prepare_simulation(goal, max_turns, profile)
        turns = self._conversation.turns
        start_index = len(turns)
        while len(turns) < start_index + max_turns:
            message = user.generate_message(turns)
            if message is None:
                break
            self.simulated_turn_indexes.add(len(turns))
            self.say(message)
        return turns[start_index:]

    async def asimulate(
        self, goal: str | None = None, *, max_turns: int | None = None, **profile: Any
    ) -> list[Turn]:
        """Like `simulate`, but run an async agent on the test's event loop."""
        __tracebackhide__ = True
        user, max_turns = self._prepare_simulation(goal, max_turns, profile)
        turns = self._conversation.turns
        start_index = len(turns)
        while len(turns) < start_index + max_turns:
            message = await run_in_thread(lambda: user.generate_message(turns))
            if message is None:
                break
            self.simulated_turn_indexes.add(len(turns))
            await self.asay(message)
        return turns[start_index:]

    def _prepare_simulation(
        self, goal: str | None, max_turns: int | None, profile: dict[str, Any]
    ) -> tuple[SimulatedUser, int]:
        """Record the effective profile, and return its simulated user and the effective `max_turns`."""
        case = self.case
        if goal is None and case and case.actor_profile:
            profile = {**dict(case.actor_profile), **profile}
            scenario = case.scenario_description
            default_max_turns = max(0, case.max_turns - len(self.expected_turns))
        elif goal:
            profile = {"context": "", "goal": goal, **profile}
            scenario = ""
            default_max_turns = Case.model_fields["max_turns"].default
        else:
            raise InputError(
                f"simulate(): `goal` is {goal!r}. Pass a goal, or omit it in a case with an `actor_profile`."
            )
        user = self._context.create_simulated_user(ActorProfile.parse(profile, "simulate()"), scenario)
        self.actor_profiles.append(profile)
        return user, default_max_turns if max_turns is None else max_turns
