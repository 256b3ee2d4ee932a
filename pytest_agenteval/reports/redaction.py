"""Credential redaction, applied to a run before it is passed to any report."""

import functools
from collections.abc import Callable
from typing import Any

from ..model.base import FrozenModel, to_jsonable
from ..model.result import CaseResult, Trial
from ..model.run import Run
from ..model.session import Session
from ..privacy.credentials import create_credential_masker, is_secret_entry

type Masker = Callable[[str], str]


def redact_credentials(run: Run) -> Run:
    """Return a copy of `run` with credentials masked in its cases, reasons and messages."""
    mask = functools.lru_cache(maxsize=4096)(create_credential_masker())
    return run.replace(
        cases=[_redact_case(case, mask) for case in run.cases],
        gates=_redact_value(run.gates, mask),
        findings=_redact_value(run.findings, mask),
        incomplete=_redact_value(run.incomplete, mask),
        notes=_redact_value(run.notes, mask),
        gate_changes=_redact_value(run.gate_changes, mask),
    )


def redact_session(session: Session) -> Session:
    """Return a copy of `session` with credentials masked."""
    redacted: Session = _redact_value(session, create_credential_masker(session.find_secrets()))
    return redacted


def redact_trial_output(trial: Trial, secrets: set[str]) -> Trial:
    """Return a copy of `trial` with `secrets` masked in its results and errors, but not in its session."""
    redacted: Trial = _redact_value(trial.replace(session=None), create_credential_masker(secrets))
    return redacted.replace(session=trial.session)


def _redact_case(case_result: CaseResult, mask: Masker) -> CaseResult:
    if not case_result.case and not any(map(_has_free_text, case_result.trials)):
        return case_result
    sessions = [trial.session for trial in case_result.trials]
    sessions += [record.session for trial in case_result.trials for record in trial.checked]
    if secrets := {secret for session in sessions if session for secret in session.find_secrets()}:
        mask = create_credential_masker(secrets)
    return case_result.replace(
        trials=_redact_value(case_result.trials, mask), case=_redact_value(case_result.case, mask)
    )


def _has_free_text(trial: Trial) -> bool:
    """Return whether `trial` has a session, error, reason or label-only result to redact."""
    if trial.session or trial.error:
        return True
    return any(result.reason or result.value is None for result in trial.results)


def _redact_value(value: Any, mask: Masker) -> Any:
    """Apply `mask` to every string in `value`, recursively. A model without credentials is not copied."""
    if isinstance(value, str):
        return mask(value) if value else value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, FrozenModel):
        changed_fields = {}
        for name, original in vars(value).items():
            redacted = _redact_value(original, mask)
            if redacted != original:
                changed_fields[name] = redacted
        return value.replace(**changed_fields) if changed_fields else value
    if isinstance(value, list | tuple):
        items = [_redact_value(item, mask) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {
            key: "[credential]" if is_secret_entry(key, item) else _redact_value(item, mask)
            for key, item in value.items()
        }
    return _redact_value(to_jsonable(value), mask)
