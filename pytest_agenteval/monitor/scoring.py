"""Scoring of one ended session, and its result record and draft case."""

import re
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..agentcore.online import validate_no_references
from ..engine.pending_trial import PendingTrial
from ..engine.planning import merge_stacks
from ..engine.project import Project
from ..engine.scoring import build_unscored_results
from ..engine.trial_runner import TrialRunner
from ..formats.record import build_draft_case, write_drafts
from ..formats.spans.containers import merge_span_fragments
from ..formats.spans.sessions import build_sessions
from ..formats.spans.span import NoAgentSpans, Span
from ..gates.tool_names import apply_single_trial_errors
from ..gates.violations import compute_trial_outcome, get_worst_outcome
from ..model.base import compute_digest
from ..model.case import Case
from ..model.errors import InputError
from ..model.gate import Rule
from ..model.result import Trial
from ..model.session import Session
from ..privacy.credentials import create_credential_masker
from ..privacy.personal import mask_personal_data
from .spool import EndedSession


@dataclass(frozen=True, slots=True)
class ScoredSession:
    ended_session: EndedSession
    session: Session | None
    """None if no session could be built from the spans."""
    trial: Trial
    rules: list[Rule]

    @property
    def status(self) -> str:
        """The worst outcome under any rule."""
        return get_worst_outcome(compute_trial_outcome(rule, self.trial) for rule in self.rules)

    @property
    def failed_dimensions(self) -> list[str]:
        failed_rules = [rule for rule in self.rules if compute_trial_outcome(rule, self.trial) == "failed"]
        return list(dict.fromkeys(rule.dimension for rule in failed_rules))


class SessionScorer:
    def __init__(self, project: Project, stack_spec: Any, location: str, cache_directory: Path) -> None:
        """Prepare to score sessions. Raise `InputError` at `location` if the stack needs references or tags.

        `cache_directory` stores judge responses until their results are written.
        """
        stack = project.stacks.resolve(stack_spec, "online", location)
        entries = merge_stacks([stack])
        validate_no_references(entries, location)
        tagged_rule = next((rule for entry in entries for rule in entry.rules if rule.tags), None)
        if tagged_rule:
            raise InputError(
                f"{location}: {tagged_rule.title} applies only to tagged cases, and live traffic has no "
                "tags. Remove it from this stack."
            )
        self._case = Case(scenario_id="live traffic")
        self._stack_spec = stack_spec
        self._cache_directory = cache_directory
        self.plan = project.get_plan(self._case, [stack])
        self.runner = TrialRunner(project, cache=cache_directory)
        self.runner.prepare([(self._case, self.plan)])
        self._mask_credentials = create_credential_masker()

    def start_scoring(self, ended_session: EndedSession, spans: list[Span]) -> PendingTrial | None:
        """Start scoring the session in `spans`. Return None without agent spans, as in a health check."""
        if ended_session.error:
            return self._build_error_trial(ended_session.error)
        try:
            sessions = build_sessions(merge_span_fragments(spans))
        except NoAgentSpans:
            return None
        except InputError as error:
            return self._build_error_trial(str(error))
        if len(sessions) > 1:
            return self._build_error_trial(
                f"its traces contain {len(sessions)} sessions. Start a new trace for each turn."
            )
        case = self._case.replace(scenario_id=ended_session.id)
        return self.runner.score_session(case, self.plan, sessions[0])

    def _build_error_trial(self, reason: str) -> PendingTrial:
        """Return a trial whose result on every dimension is an error with `reason`."""
        results = [
            result for check in self.plan.checks for result in build_unscored_results(check, "error", reason)
        ]
        return PendingTrial(1, error=reason, parts=[results])

    def finish_scoring(self, ended_session: EndedSession, pending_trial: PendingTrial) -> ScoredSession:
        """Wait for the results of `pending_trial`."""
        trial = apply_single_trial_errors(pending_trial.finish())
        rules = list(self.plan.expand_rules([trial]))
        return ScoredSession(ended_session, pending_trial.session, trial, rules)

    def clear_cache(self) -> None:
        """Delete the cached judge responses."""
        shutil.rmtree(self._cache_directory, ignore_errors=True)

    def redact_value(self, value: Any) -> Any:
        """Mask credentials and personal data in `value`, recursively. Reasons and drafts quote real users."""
        if isinstance(value, dict):
            return {key: self.redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact_value(item) for item in value]
        if isinstance(value, str):
            return mask_personal_data(self._mask_credentials(value))
        return value

    def build_record(self, scored: ScoredSession, now: float) -> dict[str, Any]:
        """Return the redacted results.jsonl record of `scored`, with the Unix timestamp `now`."""
        if scored.session:
            trace_ids = [turn.trace_id for turn in scored.session.turns]
        else:
            trace_ids = list(scored.ended_session.trace_ids)
        return {
            "session": scored.ended_session.id,
            "status": scored.status,
            "time": format_timestamp(now),
            "resumed": scored.ended_session.is_resumed,
            "traces": trace_ids,
            "error": self.redact_value(scored.trial.error),
            "results": [
                result.model_dump(exclude={"evidence"}) | {"reason": self.redact_value(result.reason)}
                for result in scored.trial.results
            ],
            "spend": [usage.model_dump() for usage in scored.trial.spend],
        }

    def save_draft(self, scored: ScoredSession, directory: Path) -> Path | None:
        """Write a golden case that replays a failed session and return its path. Return None for others.

        The agent's output was wrong, so it is saved as metadata instead of as expectations.
        """
        failed_dimensions = scored.failed_dimensions
        if scored.session is None or not (failed_dimensions or scored.trial.error):
            return None
        session_id = scored.ended_session.id
        slug = re.sub(r"[^A-Za-z0-9]+", "-", self.redact_value(session_id)).strip("-")[:60] or "session"
        digest = compute_digest([session_id, min(scored.ended_session.trace_ids)], 8)
        scenario_id = f"{slug}-{digest}"
        turns = self.redact_value(build_draft_case(scored.session, scenario_id)["turns"])
        observed = [
            {"response": turn.get("expected_response"), "tool_calls": turn.get("expected_trajectory")}
            for turn in turns
        ]
        failures = self.redact_value(failed_dimensions or [scored.trial.error])
        draft = {
            "scenario_id": scenario_id,
            "stack": self._stack_spec,
            "turns": [{"input": turn["input"]} for turn in turns],
            "metadata": {"missed": failures, "observed": observed},
        }
        path = directory / f"{scenario_id}.golden.yaml"
        if not path.exists():  # A killed process may have written it, and the user may have edited it.
            write_drafts(path, [draft])
        return path


def format_timestamp(seconds: float) -> str:
    """Format the Unix timestamp `seconds` as ISO 8601 in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
