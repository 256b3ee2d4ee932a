"""The `agenteval` fixture."""

from collections.abc import Callable
from typing import Any

from ..agents.chat import Chat
from ..agents.context import TrialContext
from ..formats.loading import coerce_to_session
from ..gates.violations import find_violations
from ..model.base import compute_digest
from ..model.case import Case, CaseTurn
from ..model.errors import EvaluationFailed, InputError
from ..model.result import CheckRecord, Result, Trial, sum_judge_usage
from ..model.selection import get_case_file
from ..model.session import Session
from .assertion_rewriting import register_evaluator_modules
from .debugging import raise_with_trial_in_scope
from .outcome import build_failure, build_unevaluated_trial, find_fatal_violations, is_fatal_immediately
from .state import Attempt, ItemState, PluginState


class AgentEval:
    """Lives for one trial of one test."""

    def __init__(
        self,
        item_state: ItemState,
        state: PluginState,
        context: TrialContext,
        get_default_agent: Callable[[], object],
        *,
        uses_pdb: bool,
    ) -> None:
        assert item_state.attempt is not None
        self._item_state = item_state
        self._attempt: Attempt = item_state.attempt
        self._state = state
        self.context = context
        self._number = context.id.number
        self._get_default_agent = get_default_agent
        self._uses_pdb = uses_pdb
        self._chats: dict[str | None, Chat] = {}
        self._checked_turn_counts: dict[str | None, int] = {}

    def chat(self, agent: object = None, *, stubs: dict[str, Any] | None = None) -> Chat:
        """Start a conversation with `agent`, by default that of the `agenteval_agent` fixture.

        `stubs` are added to those of the test's case, and replace them for the same tool.
        """
        if agent is None:
            agent = self._get_default_agent()
        if agent is None:
            location = self._state.project.config.format_location()
            raise InputError(f"chat() needs an agent. Pass one, or set `agent` in {location}.")
        case = self._item_state.case
        if stubs:
            stubbed_case = Case.parse({"scenario_id": self._item_state.name, "stubs": stubs}, "chat()")
            case = case.replace(stubs=case.stubs | stubbed_case.stubs) if case else stubbed_case
        conversation = self.context.start_conversation(agent, case)
        self._chats[conversation.id] = chat = Chat(conversation, self.context, case)
        return chat

    def check(self, session: Session | list[Any], stack: Any = None, **references: Any) -> list[Result]:
        """Evaluate a session on the test's stacks and `stack`. Raises once, listing every missed dimension.

        `references` are a case's fields, such as `expected_trajectory` or `assertions`.
        """
        __tracebackhide__ = True
        item_state = self._item_state
        attempt = self._attempt
        runner = self._state.runner
        session = coerce_to_session(session)
        case = self._build_case(session, references)
        stacks = list(item_state.stacks)
        if stack is not None:
            register_evaluator_modules(stack)
            stacks.append(runner.project.stacks.resolve(stack, get_case_file(item_state.id), item_state.id))
        plan = runner.project.get_plan(case, stacks)
        runner.prepare([(case, plan)])
        completed_ids = [completed.id for _, completed in self.context.completed_cases]
        is_live = session.id in [*self._chats, *completed_ids]
        # No evaluator is omitted in an additional round, because the test may assert on any result.
        trial = runner.score_session(case, plan, session, self._number, is_live=is_live).finish(
            keep_session=self._state.keeps_sessions
        )
        rules = plan.expand_rules([trial])
        self._checked_turn_counts[session.id] = len(session.turns)
        scored_names = {rule.evaluator_name for rule in attempt.rules.values()} - set(attempt.waived)
        scored_names.update(evaluator.name for evaluator in plan.evaluators)
        attempt.waived = tuple(sorted({*attempt.waived, *plan.waived} - scored_names))
        attempt.rules.update({rule.id: rule for rule in rules})
        if self._number == item_state.request.numbers[0]:
            attempt.fingerprints.append(self._compute_fingerprint(case, session))
        if "sessions" in self._state.report_paths:
            stack_names = sorted({rule.stack for rule in rules})
            record = CheckRecord(case=case.to_serializable(), session=trial.session, stacks=stack_names)
            trial = trial.replace(checked=[record])
        self._record_trial(trial)
        if self._uses_pdb and (violations := find_fatal_violations(rules, [trial], ignores_rates=True)):
            raise_with_trial_in_scope(
                build_failure(violations, [trial], is_verbose=False), case, session, trial.results
            )
        trial_count = len(item_state.request.numbers)
        violations = [v for v in find_violations(rules, [trial]) if is_fatal_immediately(v, trial_count)]
        if violations or trial.error:
            raise build_failure(violations, [trial], is_verbose=self._state.is_verbose)
        return trial.results

    def _record_trial(self, trial: Trial) -> None:
        """Merge `trial` into this trial's record, along with the simulated users' new usage."""
        simulator = self.context.simulator
        assert simulator is not None
        trial = trial.replace(spend=sum_judge_usage([*trial.spend, *simulator.usage_records]))
        simulator.usage_records = []
        trials = self._attempt.trials
        if trials and trials[-1].number == self._number:
            trial = trials.pop().merge(trial)
        trials.append(trial)

    def _build_case(self, session: Session, references: dict[str, Any]) -> Case:
        """Return the case of `session`: the one that produced it, with a chat's turns and `references`."""
        completed_cases = (case for case, result in self.context.completed_cases if result.id == session.id)
        base_case = next(completed_cases, self._item_state.case)
        fields: dict[str, Any] = {"scenario_id": self._item_state.name}
        if base_case:
            fields = {name: getattr(base_case, name) for name in base_case.model_fields_set}
        if chat := self._chats.get(session.id):
            if chat.case:
                fields["stubs"] = chat.case.stubs
            chat_turns = chat.expected_turns[: len(session.turns)]
            if not base_case or any(turn.has_expectation for turn in chat_turns):
                fields.update(
                    turns=_merge_turns(base_case.turns if base_case else [], chat_turns), input=None
                )
        return Case.parse({**fields, **references}, self._item_state.id)

    def _compute_fingerprint(self, case: Case, session: Session) -> str:
        """Return the case's fingerprint, with each simulated user's profile in place of its messages."""
        chat = self._chats.get(session.id)
        if not chat or not chat.actor_profiles:
            return case.compute_fingerprint()
        scripted_turns = [
            turn for index, turn in enumerate(case.turns) if index not in chat.simulated_turn_indexes
        ]
        return compute_digest([case.replace(turns=scripted_turns).compute_fingerprint(), chat.actor_profiles])

    def finish_trial(self, return_value: Any) -> None:
        """At the end of the test, check its `return_value` and any turns that it left unchecked."""
        __tracebackhide__ = True
        for chat in self._chats.values():
            chat.verify_stubs()
        if return_value is not None:
            returned_session = coerce_to_session(return_value)
            if not self._is_checked(returned_session):
                self.check(returned_session)
        # If only `check` calls gave stacks, then no stack applies to turns without expectations.
        has_stack = bool(
            self._item_state.stacks or self._state.project.default_stack or not self._checked_turn_counts
        )
        for case, session in self.context.completed_cases:
            if not self._is_checked(session) and (has_stack or case.references or case.stack):
                self._check_remaining_turns(session)
        for chat in self._chats.values():
            unchecked_turns = chat.expected_turns[self._checked_turn_counts.get(chat.id, 0) :]
            if unchecked_turns and (has_stack or any(turn.has_expectation for turn in unchecked_turns)):
                self._check_remaining_turns(chat.session)
        if not self._checked_turn_counts:
            raise InputError(
                f"{self._item_state.id}: evaluated nothing. Call agenteval.check(), or return a session."
            )
        self._record_trial(Trial(number=self._number, results=[]))

    def _check_remaining_turns(self, session: Session) -> None:
        __tracebackhide__ = True
        try:
            self.check(session)
        except InputError as error:
            raise InputError(
                f"{error}\nThe test ended with turns that it had not checked. Pass their session to check()."
            ) from None

    def abort_trial(self, error: BaseException) -> None:
        """Record that the test raised `error`, along with what the trial has spent."""
        attempt = self._attempt
        if not self._checked_turn_counts:
            if not attempt.rules:
                attempt.rules.update({rule.id: rule for rule in self._item_state.rules})
            self._record_trial(build_unevaluated_trial(self._number, error, attempt.rules.values()))
            return
        # Unless a check stopped the test, its saved checks lack what it had yet to do.
        last_checks = [] if isinstance(error, EvaluationFailed) else attempt.trials[-1].checked[-1:]
        unfinished_checks = [check.replace(session=None) for check in last_checks]
        self._record_trial(Trial(number=self._number, results=[], checked=unfinished_checks))

    def _is_checked(self, session: Session) -> bool:
        return session.id is not None and self._checked_turn_counts.get(session.id) == len(session.turns)


def _merge_turns(case_turns: list[CaseTurn], chat_turns: list[CaseTurn]) -> list[CaseTurn]:
    """Return `case_turns`, with the fields that `chat_turns` set taking precedence."""
    merged_turns = [
        case_turn.replace(**{name: value for name, value in chat_turn if value is not None})
        for case_turn, chat_turn in zip(case_turns, chat_turns, strict=False)
    ]
    return [*merged_turns, *case_turns[len(merged_turns) :], *chat_turns[len(merged_turns) :]]
