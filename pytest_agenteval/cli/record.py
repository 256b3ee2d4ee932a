"""`agenteval record`: draft a golden file from a chat with the agent, or from recorded sessions."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..engine.project import Project
from ..engine.scoring import describe_error
from ..engine.session_files import describe_skipped_files, iter_named_sessions
from ..engine.trial_runner import TrialRunner
from ..formats.case_ids import make_slug
from ..formats.document import read_document
from ..formats.loading import find_files
from ..formats.record import (
    append_turn,
    build_draft_case,
    load_writable_cases,
    validate_appendable,
    write_drafts,
)
from ..formats.saved_run import is_saved_run, read_saved_run
from ..model.base import to_text, truncate_text
from ..model.case import Case
from ..model.errors import InputError
from ..model.session import Session, Turn
from ..reports.formatting import escape_control_characters, format_count
from ..runtime.files import create_file_lock
from .common import sanitize_output

_NEW_COMMAND = "/new"
_QUIT_COMMAND = "/quit"


class _NamedSession(NamedTuple):
    name: str | None
    session: Session


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="recorded sessions (default: chat with the configured agent)"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("recorded.golden.yaml"),
        metavar="PATH",
        help="the golden file to write or add to (default: %(default)s)",
    )
    parser.add_argument("--id", metavar="NAME", help="the scenario's id (default: generated)")


def run_command(arguments: argparse.Namespace) -> int:
    """Add one draft case per session to `arguments.output`, and return the exit code."""
    project = Project.from_cwd()
    if arguments.id in {case.scenario_id for case in load_writable_cases(arguments.output)}:
        raise InputError(f"{arguments.output}: already has a case {arguments.id!r}. Pass another --id.")
    validate_appendable(arguments.output)
    writer = _DraftWriter(arguments.output, arguments.id)
    try:
        if not arguments.files:
            return _run_chat(project, arguments.id or "recording", writer)
        writer.add_sessions(_read_sessions(arguments.files, project))
        return 0
    finally:
        writer.print_summary()


class _DraftWriter:
    """Adds sessions to a golden file, which an editor or another command may change between two writes."""

    def __init__(self, path: Path, requested_id: str | None) -> None:
        self._display_path = path
        self._path = path.absolute()  # The agent may change the working directory.
        self._requested_id = requested_id
        self._sessions_by_id: dict[str, Session] = {}
        self._last_id = ""

    def add_sessions(self, sessions: Sequence[_NamedSession]) -> None:
        """Append a draft case for each of `sessions`, with an id that the file does not have."""
        sessions_by_id = {}
        drafts = []
        with create_file_lock(self._path):
            id_generator = _UniqueIdGenerator({case.scenario_id for case in load_writable_cases(self._path)})
            for name, session in sessions:
                draft = build_draft_case(session, "")
                base_id = self._requested_id or name or make_slug(draft["turns"][0]["input"])
                draft["scenario_id"] = id_generator.generate_id(base_id)
                sessions_by_id[draft["scenario_id"]] = session
                drafts.append(draft)
            write_drafts(self._path, drafts)
        self._sessions_by_id |= sessions_by_id
        self._last_id = drafts[-1]["scenario_id"]

    def save_last_turn(self, session: Session) -> None:
        """Save the last turn of a chat. If the file has become unusable, continue in a temporary file."""
        try:
            if len(session.turns) == 1 or not self._try_append_turn(session):
                self.add_sessions([_NamedSession(None, session)])
        except (InputError, OSError) as error:
            self.print_summary()
            self._path = Path(tempfile.mkdtemp(prefix="agenteval-"), "recorded.golden.yaml")
            self._display_path = self._path
            self._sessions_by_id = {}
            print(f"agenteval: {error}\nSaving to {self._path} instead.", file=sys.stderr)
            self.add_sessions([_NamedSession(None, session)])

    def _try_append_turn(self, session: Session) -> bool:
        """Add the last turn of `session` to the last scenario. Return False if an edit prevents that."""
        try:
            with create_file_lock(self._path):
                append_turn(self._path, build_draft_case(session, self._last_id))
        except InputError:
            return False
        self._sessions_by_id[self._last_id] = session
        return True

    def print_summary(self) -> None:
        if not self._sessions_by_id:
            return
        path = self._display_path
        draft_count = format_count(len(self._sessions_by_id), "scenario")
        print(f"Wrote {draft_count} to {path}. Review them, then run: pytest --agenteval {path}")
        if not all(session.tools_observed for session in self._sessions_by_id.values()):
            print("No trajectory was drafted where the agent's tool calls could not be observed.")
        if ".golden." not in path.name:
            print("pytest collects only files named *.golden.yaml, .json, .jsonl or .csv.")


class _UniqueIdGenerator:
    def __init__(self, used_ids: set[str]) -> None:
        self._used_ids = used_ids
        self._last_suffixes: dict[str, int] = {}

    def generate_id(self, base_id: str) -> str:
        """Return and reserve the first unused of `base_id`, `base_id`_2, `base_id`_3 and so on."""
        candidate = base_id
        while candidate in self._used_ids:
            self._last_suffixes[base_id] = self._last_suffixes.get(base_id, 1) + 1
            candidate = f"{base_id}_{self._last_suffixes[base_id]}"
        self._used_ids.add(candidate)
        return candidate


def _read_sessions(patterns: list[str], project: Project) -> list[_NamedSession]:
    """Read the sessions in the files that match `patterns`. Take one session per case from a saved run."""
    skipped_paths: list[Path] = []
    documents = {path: read_document(path) for path in find_files(patterns, skipped_paths=skipped_paths)}
    for note in describe_skipped_files(skipped_paths, documents):
        print(escape_control_characters(note))
    saved_run_paths = [path for path, document in documents.items() if is_saved_run(document)]
    sessions = []
    for path in saved_run_paths:
        for case_result in read_saved_run(documents.pop(path), path)[1]:
            trial_sessions = [trial.session for trial in case_result.trials if trial.session]
            if trial_sessions:
                sessions.append(_NamedSession(case_result.name, trial_sessions[0]))
    for case, session in iter_named_sessions(documents, project):
        sessions.append(_NamedSession(case.scenario_id, session))
    sessions = [entry for entry in sessions if entry.session.turns]
    if not sessions:
        raise InputError(f"{patterns[0]}: contains no conversation to record. Pass a file with a turn.")
    return sessions


def _run_chat(project: Project, scenario_id: str, writer: _DraftWriter) -> int:
    """Send user input to the agent until /quit or EOF, saving after each turn. Return the exit code."""
    if project.agent is None:
        raise InputError(
            "there is no agent to talk to. Set `agent` or `agent_factory` in "
            f"{project.config.format_location()}, or pass the FILE of a recorded session."
        )
    print(f"Talk to the agent. {_NEW_COMMAND} starts another scenario; {_QUIT_COMMAND} or Ctrl-D ends.")
    session = None
    with contextlib.closing(TrialRunner(project)) as runner:
        while (user_input := _read_user_input()) != _QUIT_COMMAND:
            if user_input == _NEW_COMMAND:
                continue
            with runner.create_context(1).activate() as context:
                conversation = context.start_conversation(project.agent, Case(scenario_id=scenario_id))
                while user_input not in (_NEW_COMMAND, _QUIT_COMMAND):
                    try:
                        conversation.send(user_input)
                        session = conversation.session
                    except (Exception, SystemExit) as error:
                        print(sanitize_output(describe_error(error, "the agent raised")), file=sys.stderr)
                        return 1
                    writer.save_last_turn(session)
                    _print_turn(session.turns[-1])
                    user_input = _read_user_input()
            if user_input == _QUIT_COMMAND:
                break
    if session is None:
        raise InputError("no message was entered, so there is nothing to record.")
    return 0


def _read_user_input() -> str:
    """Prompt until a non-blank line is entered and return it. Return /quit at EOF."""
    user_input = ""
    try:
        while not user_input:
            user_input = input("you> ").strip()
    except EOFError:
        print()
        return _QUIT_COMMAND
    if not sys.stdin.isatty():
        print(sanitize_output(user_input))
    return user_input


def _print_turn(turn: Turn) -> None:
    """Print the tool calls and the response of `turn`."""
    for call in turn.tool_calls:
        failure = f" failed: {call.error}" if call.error else ""
        line = sanitize_output(f"  tool: {call.name} {to_text(call.arguments)}{failure}")
        print(truncate_text(line, 200))
    print(sanitize_output(f"agent> {turn.response}"))
