"""Load cases and sessions from files, through the reader hooks."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pluggy import HookRelay

from ..model.case import Case
from ..model.errors import InputError
from ..model.session import Session
from .document import JSON_LINES_SUFFIXES, YAML_SUFFIXES, read_document
from .messages import convert_messages_to_session
from .sessions import is_transcript
lazy from .spans.containers import contains_spans

type PathPattern = str | os.PathLike[str]
"""A file path, a directory path or a glob pattern."""

_RECORDING_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES)
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")


def load_cases(path: Path, hook: HookRelay) -> list[Case]:
    """Read the file at `path` and return its cases, as parsed by the readers registered on `hook`."""
    return parse_cases(read_document(path), path, hook)


def parse_cases(document: Any, path: Path, hook: HookRelay) -> list[Case]:
    """Return the cases in `document`. Raise `InputError` if there are none or if two have the same id."""
    cases: list[Case] = hook.pytest_agenteval_read_cases(document=document, path=path)
    if not cases:
        raise InputError(f"{path}: contains no scenarios. Add one or delete the file.")
    validate_unique_ids(cases)
    return cases


def validate_unique_ids(cases: Iterable[Case]) -> None:
    """Raise `InputError` if two of `cases` have the same `scenario_id`."""
    cases_by_id: dict[str, Case] = {}
    for case in cases:
        if first_case := cases_by_id.get(case.scenario_id):
            first_location = f" at {first_case.origin}" if first_case.origin else ""
            raise InputError(
                f"{case.location}: duplicate id, already used{first_location}. Use a unique `scenario_id`."
            )
        cases_by_id[case.scenario_id] = case


def load_sessions(patterns: PathPattern | Sequence[PathPattern], hook: HookRelay) -> list[Session]:
    """Return the sessions in the files that match `patterns`. One session may span several trace files."""
    return _load_session_files(find_files(patterns), hook)


def _load_session_files(paths: list[Path], hook: HookRelay) -> list[Session]:
    documents = {path: read_document(path) for path in paths}
    return [session for _, sessions in iter_sessions_by_file(documents, hook) for session in sessions]


def find_files(
    patterns: PathPattern | Sequence[PathPattern],
    base_directories: Sequence[Path] = (Path(),),
    skipped_paths: list[Path] | None = None,
) -> list[Path]:
    """Return the distinct files that match `patterns`. Raise `InputError` if a pattern has no match.

    Each pattern is resolved against the first of `base_directories` in which it matches a file. The files
    of a directory that are not named like recordings are appended to `skipped_paths`.
    """
    if skipped_paths is None:
        skipped_paths = []
    if isinstance(patterns, str | os.PathLike):
        patterns = [patterns]
    paths_by_real_path: dict[str, Path] = {}
    for pattern in patterns:
        for path in _resolve_pattern(Path(pattern), base_directories, skipped_paths):
            paths_by_real_path.setdefault(os.path.realpath(path), path)
    if not paths_by_real_path:
        raise InputError("the list of paths is empty. Specify at least one file.")
    return list(paths_by_real_path.values())


def _resolve_pattern(
    pattern: Path, base_directories: Sequence[Path], skipped_paths: list[Path]
) -> list[Path]:
    """Return the matches of `pattern` in the first of `base_directories` with any, or raise `InputError`."""
    for base_directory in base_directories:
        if paths := _expand_pattern(pattern, base_directory, skipped_paths):
            return paths
    path = base_directories[0] / pattern
    if path.is_dir():
        raise InputError(f"{path}: contains no JSON, JSON Lines or YAML file. Check the path.")
    raise InputError(f"{path}: cannot be read: No such file or directory. Check the path.")


def _expand_pattern(pattern: Path, base_directory: Path, skipped_paths: list[Path]) -> list[Path]:
    """Return the files that `pattern` matches in `base_directory`. Directories are searched recursively."""
    path = base_directory / pattern
    if os.path.isdir(path):
        return _list_recordings(path, skipped_paths)
    if os.path.exists(path):
        return [path]
    if "\0" in str(pattern):
        return []
    matches = sorted(glob.glob(str(pattern), root_dir=base_directory, recursive=True))
    return [file for match in matches for file in _expand_pattern(Path(match), base_directory, skipped_paths)]


def _list_recordings(directory: Path, skipped_paths: list[Path]) -> list[Path]:
    """Return the recordings under `directory`. Raise `InputError` for one that would be missed."""
    recordings = []
    for parent, directory_names, file_names in os.walk(
        directory, onerror=_raise_read_error, followlinks=True
    ):
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        for name in sorted(file_names):
            path = Path(parent, name)
            suffixes = [suffix.lower() for suffix in path.suffixes] or [""]
            has_recording_suffix = any(suffix in _RECORDING_SUFFIXES for suffix in suffixes)
            if name.startswith("."):
                if has_recording_suffix:
                    skipped_paths.append(path)
            elif suffixes[-1] in _RECORDING_SUFFIXES:
                recordings.append(path)
            elif suffixes[-1] in _COMPRESSED_SUFFIXES and has_recording_suffix:
                raise InputError(f"{path}: is compressed. Decompress it, or move it out of {directory}.")
            else:
                skipped_paths.append(path)
    return sorted(recordings)


def _raise_read_error(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot be read: {error.strerror}. Check its permissions.")


def iter_sessions_by_file(
    documents: dict[Path, Any], hook: HookRelay
) -> Iterator[tuple[Path, list[Session]]]:
    """Yield `(path, sessions)` for `documents`: first for each transcript, then for the other files.

    Files that are parsed together, such as traces, are yielded once, with their common directory as `path`.
    """
    trace_documents: dict[Path, Any] = {}
    # Separate from the traces, because the trace reader silently skips documents in other formats.
    other_documents: dict[Path, Any] = {}
    for path, document in documents.items():
        if is_transcript(document):
            yield from _parse_document_group({path: document}, hook)
        elif contains_spans(document):
            trace_documents[path] = document
        else:
            other_documents[path] = document
    yield from _parse_document_group(other_documents, hook)
    yield from _parse_document_group(trace_documents, hook)


def _parse_document_group(
    documents: dict[Path, Any], hook: HookRelay
) -> Iterator[tuple[Path, list[Session]]]:
    """Yield `(path, sessions)` for `documents` parsed as one list or, if no reader accepts it, one by one."""
    if len(documents) > 1:
        common_directory = Path(os.path.commonpath([path.absolute() for path in documents]))
        error_prefix = f"{len(documents)} files in {common_directory}: "
        sessions = _call_session_readers(list(documents.values()), common_directory, hook, error_prefix)
        if sessions:
            yield common_directory, sessions
            return
    for path, document in documents.items():
        yield path, _parse_sessions(document, path, hook, f"{path}: ")


def _call_session_readers(
    document: Any, path: Path, hook: HookRelay, error_prefix: str
) -> list[Session] | None:
    """Return the sessions that a reader on `hook` parses from `document`, or None if none accepts it.

    `error_prefix` is prepended to a reader's `InputError`, unless its message starts with `path`.
    """
    try:
        sessions: list[Session] | None = hook.pytest_agenteval_read_sessions(document=document, path=path)
    except InputError as error:
        message = str(error)
        if not message.startswith(str(path)):
            message = error_prefix + message
        raise InputError(message) from None
    return sessions


def _parse_sessions(document: Any, path: Path, hook: HookRelay, error_prefix: str) -> list[Session]:
    """Return the sessions in `document`. Raise `InputError` with `error_prefix` if there are none."""
    sessions = _call_session_readers(document, path, hook, error_prefix)
    if not sessions:
        raise InputError(
            f"{error_prefix}contains no session in a known format. Provide a list of chat messages, "
            "a request with its response, or OpenTelemetry spans."
        )
    return sessions


def coerce_to_session(value: object) -> Session:
    """Return `value`, a `Session` or a list of messages, as a `Session`. Raise `InputError` otherwise."""
    if isinstance(value, Session):
        return value
    if isinstance(value, list | tuple):
        return convert_messages_to_session(value)
    raise InputError(f"expected a Session or a list of messages, not {type(value).__name__}.")


def load_recordings(
    case: Case, root: Path, hook: HookRelay, skipped_paths: list[Path] | None = None
) -> list[Session]:
    """Return the sessions that `case` embeds or references by path, one for each trial.

    Paths are resolved against the directory of the case's file, and then against the project `root`.
    """
    case_path = case.origin.path if case.origin else root / "pyproject.toml"
    sessions: list[Session] = []
    try:
        for recording in case.sessions or [case.session]:
            if isinstance(recording, Session):
                sessions.append(recording)
            elif _is_file_reference(recording):
                paths = find_files(recording, (case_path.parent, root), skipped_paths)
                sessions += _load_session_files(paths, hook)
            else:
                sessions += _parse_sessions(recording, case_path, hook, "inline session: ")
    except InputError as error:
        raise InputError(f"{case.location}: {error}") from None
    if case.sessions is None and len(sessions) > 1:
        raise InputError(
            f"{case.location}: `session` contains {len(sessions)} sessions. Use `sessions: [...]`."
        )
    return sessions


def _is_file_reference(recording: Any) -> bool:
    """Return whether `recording` is a path or a non-empty list of paths."""
    items = recording if isinstance(recording, list | tuple) and recording else [recording]
    return all(isinstance(item, str | Path) for item in items)
