"""Runs a case against an agent: the scripted turns, then the simulated turns."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from ..config import load_config
from ..hooks import PluginRegistry
from ..judges.manager import Judge, JudgeManager
from ..judges.rate_limiting import ConcurrencyLimiter
from ..judges.store import VerdictStore
from ..model.case import DEFAULT_MAX_TURNS, Case
from ..model.errors import InputError
from ..model.media import has_image
from ..model.safeguards import describe_safeguard_failure
from ..model.session import Session
from ..runtime.event_loop import run_in_thread, use_running_loop
from ..runtime.imports import import_reference
from .context import TrialContext, get_current_context
from .conversation import PauseMismatch, build_image_error
from .simulation import SimulatedUser


def run_case(case: Case, agent: object) -> Session:
    """Run `case` against `agent` in the current trial's context or, outside a trial, in a temporary one."""
    __tracebackhide__ = True
    if context := get_current_context():
        return run_case_in_context(case, agent, context)
    with _open_standalone_context() as context:
        return run_case_in_context(case, agent, context)


async def run_case_async(case: Case, agent: object) -> Session:
    """Like `run_case`, but run an async agent on the running loop."""
    with use_running_loop():
        future = run_in_thread(lambda: run_case(case, agent))
    return await future


def run_case_in_context(case: Case, agent: object, context: TrialContext) -> Session:
    """Run `case` against `agent`, and append the case and its session to `context.completed_cases`."""
    __tracebackhide__ = True
    validate_runnable_case(case)
    user = None
    if case.actor_profile:
        user = context.create_simulated_user(case.actor_profile, case.scenario_description)

    def run_conversation() -> Session:
        __tracebackhide__ = True
        return _run_turns(case, agent, user, context)

    if context.enforces_timeout:
        # Only the main thread can be interrupted.
        is_main_thread = threading.current_thread() is threading.main_thread()
        session = context.call_with_timeout(run_conversation, on_current_thread=is_main_thread)
    else:
        session = run_conversation()
    context.completed_cases.append((case, session))
    return session


def needs_simulator(case: Case) -> bool:
    """Return whether running `case` requires a model for a simulated user."""
    return case.actor_profile is not None and not case.is_recorded


def validate_runnable_case(case: Case) -> None:
    """Raise `InputError` if the inputs and `max_turns` of `case` cannot be run against a live agent."""
    if case.actor_profile is None and case.max_turns != DEFAULT_MAX_TURNS:
        raise InputError(
            f"{case.location}: `max_turns` limits a simulated user, but the case has no `actor_profile`. "
            "Add `actor_profile`, or remove `max_turns`."
        )
    turn_count = len(case.inputs)
    if case.actor_profile and turn_count > case.max_turns:
        raise InputError(
            f"{case.location}: `turns` has {turn_count} entries, but `max_turns` is {case.max_turns}. "
            f"Set `max_turns` to at least {turn_count}."
        )
    if not case.inputs and case.actor_profile is None:
        raise InputError(f"{case.location}: the case has no input. Add `turns`, or a recorded `session`.")
    if None in case.inputs:
        raise InputError(f"{case.location}: turn {case.inputs.index(None) + 1} has no `input`. Add one.")
    for number, user_input in enumerate(case.inputs, start=1):
        if has_image(user_input):
            raise build_image_error(f"{case.location}: turn {number}")


def _run_turns(case: Case, agent: object, user: SimulatedUser | None, context: TrialContext) -> Session:
    """Send the inputs of `case` in a new conversation, then the messages of `user` up to `max_turns`."""
    __tracebackhide__ = True
    conversation = context.start_conversation(agent, case)
    # Scoring derives the failure from the case and the turns so far.
    with contextlib.suppress(PauseMismatch):
        for user_input in case.inputs:
            conversation.send(user_input)
        while user and len(conversation.turns) < case.max_turns:
            message = user.generate_message(conversation.turns)
            if message is None:
                break
            conversation.send(message)
    if conversation.stubs and not describe_safeguard_failure(case, conversation.turns):
        conversation.verify_stubs()
    return conversation.session


@contextlib.contextmanager
def _open_standalone_context() -> Iterator[TrialContext]:
    """Yield a context that uses the configuration of the working directory."""
    config = load_config(Path.cwd())
    registry = PluginRegistry()
    for reference in config.plugins:
        plugin = import_reference(reference, config.root, f"{config.format_location()}: plugins")
        registry.register_if_plugin(plugin)
    manager = JudgeManager(config, registry.hook, VerdictStore.from_config(config), ConcurrencyLimiter(1))
    simulator = Judge(manager, "simulated user", 1, config.simulator)
    context = TrialContext(config, registry.hook, simulator, contextlib.ExitStack(), enforces_timeout=True)
    with contextlib.closing(manager), context.recorder.activate(), context.exit_stack:
        yield context
