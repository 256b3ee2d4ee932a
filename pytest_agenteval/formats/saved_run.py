"""Save and read a run's sessions and cases, so that they can be re-scored without the agent."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field

from ..model.base import FrozenModel, to_jsonable, to_text
from ..model.case import Case
from ..model.errors import InputError
from ..model.result import CaseResult, CheckRecord, Trial
from ..model.run import Run
from ..model.session import Session
from ..runtime.files import write_atomically

FORMAT_NAME = "agenteval-sessions"
FORMAT_VERSION = 2
"""Version 2 adds keys, such as a turn's `output` and a session's `state_snapshot`."""
CREDENTIAL_PLACEHOLDER = "[credential]"
DISCARDED_ATTEMPT_PREFIX = "before a retry, "
"""Starts the reason of a failure in an attempt whose session is not saved."""


class SavedTrial(FrozenModel):
    session: Session | None = None
    error: str | None = None
    """The reason why the trial cannot be re-scored."""
    masked: bool = False
    """Whether a credential was masked in the session."""
    checked: list[CheckRecord] = Field(default_factory=list)
    """The checks of a test that uses the `agenteval` fixture."""


class SavedCase(FrozenModel):
    id: str
    name: str
    fingerprint: str = ""
    case: Case | None = None
    """None for a test that has no `Case`."""
    stacks: list[str] = Field(default_factory=list)
    """The names of the stacks that gated the case."""
    xfailed: bool = False
    trials: list[SavedTrial] = Field(min_length=1)


class SavedRunHeader(FrozenModel):
    format: str
    version: int
    cases: int
    """The number of lines after the header, used to detect a truncated file."""
    partial: bool = False
    incomplete: list[str] = Field(default_factory=list)
    shard: tuple[int, int] | None = None


def get_sessions_path(output_directory: Path, shard: tuple[int, int] | None) -> Path:
    file_name = "sessions-{}-of-{}.jsonl".format(*shard) if shard else "sessions.jsonl"
    return output_directory / file_name


def save_sessions(run: Run, output_directory: Path) -> Path:
    """Write `run` to a JSON Lines file in `output_directory`, and return the file's path.

    The file has a header and one line for each case. It replaces the file of a previous run, unless `run`
    executed no case.
    """
    cases = [_serialize_case(case, run) for case in run.cases if case.trials and case.status != "skipped"]
    path = get_sessions_path(output_directory, run.selection.shard)
    if not cases and path.exists():
        return path
    header = SavedRunHeader(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        cases=len(cases),
        partial=run.partial,
        incomplete=run.incomplete,
        shard=run.selection.shard,
    )
    lines = [header.model_dump(exclude_defaults=True), *cases]
    encode = json.JSONEncoder(ensure_ascii=False, default=to_jsonable).encode
    write_atomically(path, "".join(f"{encode(line)}\n" for line in lines))
    return path


def _serialize_case(case: CaseResult, run: Run) -> dict[str, Any]:
    """Return the `SavedCase` fields for `case`, with its initial trials only."""
    return {
        "id": case.id,
        "name": case.name,
        "fingerprint": case.fingerprint,
        "case": case.case and case.case.model_dump(exclude_defaults=True),
        "stacks": sorted({run.rules[rule].stack for rule in case.rules if rule in run.rules}),
        "xfailed": case.status == "xfailed",
        "trials": [_serialize_trial(trial) for trial in case.initial_trials],
    }


def _serialize_trial(trial: Trial) -> dict[str, Any]:
    """Return the `SavedTrial` fields for `trial`, with an `error` if it cannot be re-scored."""
    if trial.session is None:
        return {"error": (trial.error or "no session was recorded").partition("\n")[0]}
    fields: dict[str, Any] = {"session": _serialize_session(trial.session)}
    if trial.checked:
        fields["checked"] = [
            {
                "case": check.case.model_dump(exclude_defaults=True),
                "session": check.session and _serialize_session(check.session),
                "stacks": check.stacks,
            }
            for check in trial.checked
        ]
    for result in trial.results:
        if result.outcome == "failed" and result.reason.startswith(DISCARDED_ATTEMPT_PREFIX):
            fields["error"] = f"{result.dimension} failed in an attempt that was not saved. Run the agent."
    if CREDENTIAL_PLACEHOLDER in to_text(fields):
        fields["masked"] = True
        if any(result.outcome == "failed" for result in trial.results):
            fields["error"] = (
                "the trial failed, possibly because of a credential that was masked on saving. Run the agent."
            )
    return fields


def _serialize_session(session: Session) -> dict[str, Any]:
    """Return the non-default fields of `session`, and `tools_observed`, whose default depends on `turns`."""
    return {**session.model_dump(exclude_defaults=True), "tools_observed": session.tools_observed}


def is_saved_run(document: Any) -> bool:
    """Return whether `document` starts with the header that `save_sessions` writes."""
    header = document[0] if isinstance(document, list) and document else None
    return isinstance(header, dict) and header.get("format") == FORMAT_NAME


def read_saved_run(document: list[Any], path: Path) -> tuple[SavedRunHeader, list[SavedCase]]:
    """Return the header and cases in `document`. Raise `InputError` if it is truncated or too new."""
    raw_header, *raw_cases = document
    version = raw_header.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path}: is in version {version} of its format. Upgrade pytest-agenteval to read it."
        )
    header = SavedRunHeader.parse(raw_header, f"{path}, line 1")
    if len(raw_cases) != header.cases:
        raise InputError(
            f"{path}: contains {len(raw_cases)} of the {header.cases} cases that its header declares. "
            "Check whether the file was truncated."
        )
    cases = []
    for raw_case in raw_cases:
        line = getattr(raw_case, "line", "?")
        cases.append(SavedCase.parse(raw_case, f"{path}, line {line}"))
    return header, cases
