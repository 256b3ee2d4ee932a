"""Reading the files that a command names as recordings, each with its case."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..formats import loading
from ..formats.cases import is_case_file
from ..formats.document import read_document
from ..formats.saved_run import CREDENTIAL_PLACEHOLDER, SavedCase, SavedTrial, is_saved_run, read_saved_run
from ..model.base import to_text, truncate_text
from ..model.case import Case, Origin
from ..model.errors import CannotScore, InputError
from ..model.selection import Selection
from ..model.session import Session
from ..reports.formatting import format_name_list
from .project import Project
from .recordings import Recording, SavedIdentity
from .stacks import Stack

_UUID_SUFFIX_LENGTH = len("-00000000-0000-0000-0000-000000000000")
_BUILT_IN_PREFIXES = ("Builtin.", "Check.", "Local.", "Retrieval.", "ThirdParty.")


class _UnsavedState:
    """The agent's state in a saved session. Reading it is an error, so that no check passes on None."""

    def _raise_error(self, *_: object) -> NoReturn:
        raise CannotScore(
            "the agent's `state` is not saved, except what `expected_state` read in that run. "
            "Run the agent, or use a --stack that does not read it."
        )

    __getattr__ = __getitem__ = __iter__ = __len__ = __bool__ = __contains__ = __eq__ = _raise_error
    __hash__ = object.__hash__


def _restore_session(trial: SavedTrial, session: Session | None) -> Session | CannotScore:
    if trial.error or not session:
        return CannotScore(trial.error or "the test raised an exception before its end")
    return session.replace(state=_UnsavedState())


class SessionFiles:
    """The recordings in golden files, saved runs, transcripts and traces."""

    def __init__(self, project: Project, names: Sequence[str], case_file: Path | None = None) -> None:
        """Read the files, directories and patterns in `names`, with expectations from `case_file`."""
        self._project = project
        self.recordings: list[Recording] = []
        self.notes: list[str] = []
        self.incomplete_reasons: list[str] = []
        self._shards: set[tuple[int, int]] = set()
        self._has_saved_run = False
        self._is_saved_run_partial = False
        self._directories = [Path(name) for name in names if Path(name).is_dir()]
        self._paths = [case_file] if case_file else []
        self._skipped_paths: list[Path] = []
        transcripts = {}
        for path in loading.find_files(names, skipped_paths=self._skipped_paths):
            if case_file and path.resolve() == case_file.resolve():
                continue
            self._paths.append(path)
            document = read_document(path)
            if is_saved_run(document):
                self._read_saved_run(document, path)
            elif is_case_file(document):
                self._read_recorded_cases(loading.parse_cases(document, path, project.hook))
            else:
                transcripts[path] = document
        sessions = list(iter_named_sessions(transcripts, project))
        if case_file:
            cases = self._update_saved_cases(loading.load_cases(case_file, project.hook))
            self.recordings += _match_sessions_to_cases(cases, sessions)
        else:
            self.recordings += [Recording(case, [session]) for case, session in sessions]
        self._check_completeness()

    @property
    def selection(self) -> Selection:
        files = [self._project.get_relative_path(path) for path in self._paths]
        if self._has_saved_run:
            # A saved run holds pytest's cases, and any that it lacks were left out when it ran.
            return Selection(scope=files, collected_files=files, omits_cases=self._is_saved_run_partial)
        directories = [self._project.get_relative_path(path) for path in self._directories]
        return Selection(runner="command", scope=[*directories, *files], collected_files=files)

    def _update_saved_cases(self, cases: list[Case]) -> list[Case]:
        """Give the saved sessions of `cases` their current expectations, and return the other cases."""
        cases_by_id = {self._project.build_case_id(case): case for case in cases}
        for index, recording in enumerate(self.recordings):
            identity = recording.identity
            if identity is None or identity.id not in cases_by_id:
                continue
            case = cases_by_id.pop(identity.id)
            if to_text(case.inputs) != to_text(recording.case.inputs):
                raise InputError(f"{case.location}: its inputs differ from the saved run's. Run the agent.")
            if self._project.overrides_stack:
                case = case.replace(stack=None)
            identity = identity._replace(fingerprint=case.compute_fingerprint(), xfailed=False)
            self.recordings[index] = Recording(case, recording.sessions, identity)
        return list(cases_by_id.values())

    def _check_completeness(self) -> None:
        """Note skipped files, missing shards, and cases to which --stack does not apply."""
        self.notes += describe_skipped_files(self._skipped_paths, self._paths)
        expected_shards = {(number, count) for _, count in self._shards for number in range(1, count + 1)}
        for number, count in sorted(expected_shards - self._shards):
            self.incomplete_reasons.append(f"the sessions of shard {number}/{count} are missing")
        names = [recording.case.scenario_id for recording in self.recordings if recording.case.stack]
        if names and self._project.overrides_stack:
            self.notes.append(
                f"--stack does not replace the stack that a golden file gives: {format_name_list(names)}."
            )

    def _read_recorded_cases(self, cases: list[Case]) -> None:
        for case in cases:
            if case.skip:
                self.recordings.append(Recording(case, []))
                continue
            if not case.is_recorded:
                raise InputError(
                    f"{case.location}: has no recorded `session`, and this command runs no agent. "
                    "Run it with `pytest --agenteval`, or name its file with --cases beside the recordings."
                )
            sessions = loading.load_recordings(
                case, self._project.config.root, self._project.hook, self._skipped_paths
            )
            self.recordings.append(Recording(case, sessions))

    def _read_saved_run(self, document: Any, path: Path) -> None:
        header, saved_cases = read_saved_run(document, path)
        self._has_saved_run = True
        self._is_saved_run_partial |= header.partial
        self.incomplete_reasons += [f"the saved run was incomplete: {reason}" for reason in header.incomplete]
        if header.shard:
            self._shards.add(header.shard)
        for saved_case in saved_cases:
            self.recordings += self._iter_saved_recordings(saved_case, path)
        if masked_names := [case.name for case in saved_cases if any(trial.masked for trial in case.trials)]:
            self.notes.append(
                f"Saved with {CREDENTIAL_PLACEHOLDER} in place of a secret, which no check sees: "
                f"{format_name_list(masked_names)}."
            )

    def _iter_saved_recordings(self, saved: SavedCase, path: Path) -> Iterator[Recording]:
        """Yield one recording for the case or, for a test that called `check`, one for each call."""
        identity = SavedIdentity(saved.id, saved.name, saved.fingerprint, saved.xfailed)

        def build_recording(
            case: Case, stack_names: list[str], sessions: list[Session | CannotScore]
        ) -> Recording:
            # An unnamed stack takes the name of the case's file, which enters its rule ids.
            source_file = self._project.config.root / saved.id.partition("::")[0]
            case = case.replace(origin=None if "inline" in stack_names else Origin(source_file))
            if self._project.overrides_stack:
                return Recording(case.replace(stack=None), sessions, identity)
            return Recording(case, sessions, identity, self._resolve_marker_stacks(stack_names, case, path))

        checks = [check for trial in saved.trials for check in trial.checked]
        if not checks:
            sessions = [_restore_session(trial, trial.session) for trial in saved.trials]
            yield build_recording(saved.case or Case(scenario_id=saved.name), saved.stacks, sessions)
            return
        for number, trial in enumerate(saved.trials, start=1):
            for check in trial.checked or [checks[0].replace(session=None)]:
                sessions = [_restore_session(trial, check.session)]
                yield build_recording(check.case, check.stacks, sessions)._replace(trial=number)

    def _resolve_marker_stacks(self, stack_names: list[str], case: Case, path: Path) -> list[Stack]:
        """Return the stack that a marker gave the saved case."""
        project = self._project
        case_stacks = project.resolve_case_stacks(case) if case.stack is not None else []
        case_stack_names = {
            rule.stack for stack in case_stacks for entry in stack.entries.values() for rule in entry.rules
        }
        marker_names = sorted({*stack_names} - case_stack_names - {"default"})
        configured_names = {*project.stacks.get_named_specs(), *project.config.evaluators}
        is_resolvable = all(
            name in configured_names or name.startswith(_BUILT_IN_PREFIXES) for name in marker_names
        )
        if len(marker_names) > 1 or not is_resolvable:
            raise InputError(
                f"{path}: case {case.scenario_id!r} was gated by its test's code, which was not saved. "
                "Name a stack with --stack."
            )
        return [project.stacks.resolve(name, name, str(path)) for name in marker_names]


def describe_skipped_files(skipped_paths: Sequence[Path], read_paths: Collection[Path]) -> list[str]:
    """Return a note on the `skipped_paths` that are not also in `read_paths`, or an empty list."""
    names = sorted(map(str, set(skipped_paths).difference(read_paths)))
    if not names:
        return []
    return [f"Not read, being hidden or not named *.json, *.jsonl or *.yaml: {format_name_list(names)}."]


def iter_named_sessions(documents: dict[Path, Any], project: Project) -> Iterator[tuple[Case, Session]]:
    """Yield each session with an empty case, named after its file or, among several, its own id."""
    for path, sessions in loading.iter_sessions_by_file(documents, project.hook):
        id_counts = Counter(session.id for session in sessions)
        for number, session in enumerate(sessions, start=1):
            name = path.stem if len(sessions) == 1 else f"{path.stem}_{number}"
            if session.id and id_counts[session.id] == 1 and (len(sessions) > 1 or path not in documents):
                name = session.id
            yield Case(scenario_id=name or "session", origin=Origin(path)), session


def _match_sessions_to_cases(cases: list[Case], sessions: list[tuple[Case, Session]]) -> list[Recording]:
    """Return each case with the sessions that have its id or, failing that, its user inputs."""
    sessions_by_id: dict[str, list[Session]] = {case.scenario_id: [] for case in cases}
    ids_by_inputs: dict[tuple[str, ...], list[str]] = {}
    for case in cases:
        if case.is_recorded:
            raise InputError(f"{case.location}: has its own `session`. Give its file without --cases.")
        case_inputs = tuple(to_text(user_input).strip() for user_input in case.inputs)
        ids_by_inputs.setdefault(case_inputs, []).append(case.scenario_id)
    for named_case, session in sessions:
        # AgentCore's runner names a session <scenario_id>-<uuid>.
        names = (session.id, named_case.scenario_id, (session.id or "")[:-_UUID_SUFFIX_LENGTH])
        user_inputs = tuple(turn.input.strip() for turn in session.turns)
        case_ids = [name for name in names if name and name in sessions_by_id][:1] or ids_by_inputs.get(
            user_inputs
        )
        if not case_ids:
            raise InputError(
                f"{named_case.location}: no case has this session's id, or its user messages "
                f"{truncate_text(to_text(user_inputs), 80)}. Add one."
            )
        for case_id in case_ids:
            sessions_by_id[case_id].append(session)
    return [Recording(case, sessions_by_id[case.scenario_id]) for case in cases]
