"""`agenteval doctor`: send one request to each judge and one turn to the agent, and report what works."""

import argparse
import contextlib
import functools
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from ..agents.execution import run_case_in_context
from ..engine.empty_reply import describe_empty_reply
from ..engine.project import Project
from ..engine.scoring import describe_error
from ..engine.trial_runner import TrialRunner
from ..evaluators.base import Evaluator, Target
from ..evaluators.judge_scoring import build_object_schema
from ..judges.manager import Judge, JudgeManager
from ..judges.protocol import Request
from ..judges.response_parsing import InvalidAnswer, parse_json_response
from ..judges.store import VerdictStore
from ..model.base import truncate_text
from ..model.case import Case
from ..model.errors import CannotScore, InputError
from ..model.session import Session, Turn
from ..reports.formatting import format_count
from .common import sanitize_output
lazy from ..agentcore.account import DATA_SERVICE, Account
lazy from ..agentcore.transcript import Transcript

type _Status = Literal["ok", "warning", "skipped", "FAILED"]

_DEFAULT_MESSAGE = "Hello! What can you help me with?"
_MAX_REPLY_CHARACTERS = 80
_PROBE_LABELS = ("Yes", "No")
_PROBE_REQUEST = Request(
    system="Answer the question with the label Yes or No.",
    prompt="Is Paris the capital of France?",
    schema=build_object_schema({"label": {"type": "string", "enum": list(_PROBE_LABELS)}}),
)
_PROBE_EVALUATOR_ID = "Builtin.Helpfulness"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--message",
        default=_DEFAULT_MESSAGE,
        metavar="TEXT",
        help="the message to send to the agent, whose tools really run (default: %(default)r)",
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Print the status of the judges, the agent and its tool calls. Return 1 if any failed."""
    project = Project.from_cwd()
    config = project.config
    has_agent = config.agent is not None or config.agent_factory is not None
    if not (has_agent or config.list_judge_specs() or config.uses_agentcore_backend):
        raise InputError(f"{config.format_location()} sets no agent and no judge. Run `agenteval init`.")
    report = _Report()
    evaluators: list[Evaluator] = []
    report.run_check("configuration", lambda: _validate_project(project, evaluators))
    # An empty store, so that no stored verdict hides a failure, and the project's store stays unchanged.
    with tempfile.TemporaryDirectory() as store_directory, contextlib.closing(TrialRunner(project)) as runner:
        runner.judge_manager.store = VerdictStore(Path(store_directory), "use")
        evaluator_specs = [evaluator.judge for evaluator in evaluators if evaluator.judge]
        for spec in dict.fromkeys([*config.list_judge_specs(), *evaluator_specs]):
            report.run_check(f"judge {spec}", functools.partial(_check_judge, runner.judge_manager, spec))
        if config.uses_agentcore_backend:
            report.run_check("AgentCore Evaluations", lambda: _check_agentcore(project))
        for evaluator in evaluators:
            if evaluator.uses_judge and not (evaluator.judge or evaluator.backend or config.judge):
                report.run_check(
                    evaluator.name, functools.partial(runner.judge_manager.require_judge, None, "it")
                )
        if has_agent:
            _check_agent(runner, arguments.message, evaluators, report)
        else:
            report.print_status("skipped", "agent", "neither `agent` nor `agent_factory` is set.")
    print(f"\n{format_count(report.failure_count, 'check')} failed.")
    return 1 if report.failure_count else 0


class _Report:
    """Prints each status as soon as it is known, and counts the failures."""

    def __init__(self) -> None:
        self.failure_count = 0

    def print_status(self, status: _Status, subject: str, detail: str) -> None:
        self.failure_count += status == "FAILED"
        text = textwrap.indent(sanitize_output(f"{subject}: {detail}"), " " * 9)
        print(f"{status:9}{text.lstrip()}", flush=True)

    def run_check(self, subject: str, check: Callable[[], str]) -> None:
        """Print the description that `check` returns, or the exception that it raises."""
        try:
            detail = check()
        except (Exception, SystemExit) as error:
            self.print_status("FAILED", subject, describe_error(error, "it raised"))
        else:
            self.print_status("ok", subject, detail)


def _validate_project(project: Project, evaluators: list[Evaluator]) -> str:
    """Validate the configuration, and append the evaluators of its default stack to `evaluators`."""
    project.validate()
    if stack := project.default_stack:
        evaluators += dict.fromkeys(entry.evaluator for entry in stack.entries.values() if entry.rules)
    return f"valid, with {format_count(len(evaluators), 'evaluator')} in the default stack."


def _check_judge(manager: JudgeManager, spec: str) -> str:
    """Request one label from the judge `spec`, and return which model and endpoint responded."""
    judge = Judge(manager, "doctor", 1, spec)
    judge.ask(_PROBE_REQUEST, _parse_label)
    models = judge.usage_records[-1].response_models or [manager.config.get_judge_settings(spec).model]
    endpoint = manager.get_endpoint(spec)
    location = f" at {endpoint}" if endpoint else ""
    return f"{models[0]} returned a valid label{location}."


def _parse_label(response_text: str) -> str:
    match parse_json_response(response_text):
        case {"label": str(label)} if label.capitalize() in _PROBE_LABELS:
            return label
    raise InvalidAnswer('it must be {"label": "Yes"} or {"label": "No"}')


def _check_agentcore(project: Project) -> str:
    """Score one short turn with a managed evaluator."""
    session = Session(turns=[Turn(input=_PROBE_REQUEST.prompt, response="Yes, it is.")])
    response = Account.from_config(project.config).call_operation(
        DATA_SERVICE,
        "Evaluate",
        evaluatorId=_PROBE_EVALUATOR_ID,
        evaluationInput={"sessionSpans": Transcript(session).spans},
    )
    match response["evaluationResults"]:
        case [{"value": _}]:
            return f"{_PROBE_EVALUATOR_ID} returned a score."
        case results:
            raise CannotScore(f"{_PROBE_EVALUATOR_ID} returned no score: {results}")


def _check_agent(runner: TrialRunner, message: str, evaluators: list[Evaluator], report: _Report) -> None:
    """Send `message` to the agent, and report its reply and whether its tool calls are observed."""
    context = runner.create_context(1)
    context.enforces_timeout = True

    def run_turn() -> str:
        case = Case.parse({"scenario_id": "doctor", "turns": [message]}, "--message")
        with context.activate():
            session = run_case_in_context(case, runner.project.agent, context)
        if describe_empty_reply(case, session, is_live=True):
            raise CannotScore("it gave no reply and called no tool. Make it return the text of its reply.")
        (turn,) = session.turns
        return f"replied {truncate_text(sanitize_output(turn.said), _MAX_REPLY_CHARACTERS)!r}."

    report.run_check("agent", run_turn)
    for case, session in context.completed_cases:
        status, detail = _check_tool_calls(Target(session, case), evaluators)
        report.print_status(status, "tool calls", detail)


def _check_tool_calls(target: Target, evaluators: list[Evaluator]) -> tuple[_Status, str]:
    """Return the status of tool call observation. It fails only if one of `evaluators` depends on it."""
    message_hint = "To see one, pass a --message that makes the agent call a tool."
    try:
        target.require_tools()
    except CannotScore as error:
        if names := [evaluator.name for evaluator in evaluators if evaluator.needs_tools]:
            return "FAILED", f"{', '.join(names)} cannot score, because {error} {message_hint}"
        return "warning", f"{error} No evaluator of the default stack needs them."
    if tool_names := [call.name for call in target.session.tool_calls]:
        return "ok", f"observed {', '.join(tool_names)}."
    return "ok", f"observable, but this turn made none. {message_hint}"
