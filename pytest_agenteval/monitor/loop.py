"""The monitor's main loop: read new spans, score the ended sessions, and report statistics."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.pending_trial import PendingTrial
from ..formats.spans.span import Span
from ..judges.protocol import Unavailable
from ..model.errors import InputError, StopRun
from ..model.gate import Rule
from ..model.run import Verdict
from ..reports.formatting import (
    OUTCOME_LABELS,
    escape_control_characters,
    format_count,
    format_number,
    format_pass_count,
    format_pass_rate,
)
from ..reports.terminal import format_columns
from ..runtime.files import write_atomically
from .health import HealthTracker
from .scoring import ScoredSession, SessionScorer, format_timestamp
from .source import SpanSource
from .spool import EndedSession, Spool
from .state import FORMAT_VERSION, RUN_FINISHED_KEY, StateStore

HEALTH_FILE_NAME = "health.json"
_OPTIONS_KEY = "judged options"
_INPUT_KEY = "judged input"
_REPORT_INTERVAL_SECONDS = 60
_MAX_PRINTED_READ_ERRORS = 5
# A scoring backlog must not delay reading for so long that rotated files are deleted unread.
_MAX_SCORING_SECONDS = 30
_HEALTH_VERDICT_FIELDS = {
    "dimension",
    "outcome",
    "passed",
    "failed",
    "errors",
    "not_applicable",
    "pass_rate",
    "interval",
    "mean",
}

type Clock = Callable[[], float]


@dataclass(frozen=True, slots=True)
class MonitorSettings:
    sampling_percentage: float
    idle_timeout: float
    """Seconds without a new span, after which a session has ended."""
    window_size: int
    source_name: str
    """The absolute path of the file, or the log groups with `--since`."""
    service_name: str | None = None
    drafts_directory: Path | None = None


class Monitor:
    def __init__(
        self,
        source: SpanSource,
        scorer: SessionScorer,
        state: StateStore,
        settings: MonitorSettings,
        print_line: Callable[[str], None],
    ) -> None:
        self._source = source
        self._scorer = scorer
        self._state = state
        self._settings = settings
        self._print_line = print_line
        self._spool = Spool(state, settings.sampling_percentage, settings.idle_timeout)
        self._health = HealthTracker(scorer.plan.rules, settings.window_size, state.get("health"))
        self._counts: Counter[str] = Counter(state.get("counts", {}))
        self._last_report_time = -math.inf
        self._has_unreported_results = False
        self._has_new_results = False
        self._options = {
            "source": settings.source_name,
            "sample": settings.sampling_percentage,
            "service": settings.service_name,
        }
        self._deferred_session_ids: set[str] = set()

    def run_forever(self) -> None:
        """Poll the source until interrupted, retrying while it is unavailable."""
        while True:
            try:
                has_backlog = self.run_iteration(time.time)
            except Unavailable as error:
                self._print_line(escape_control_characters(f"Could not read, and will try again: {error}"))
                has_backlog = False
            if not has_backlog:
                time.sleep(min(self._source.poll_interval, max(self._settings.idle_timeout / 2, 0.05)))

    def run_iteration(self, clock: Clock) -> bool:
        """Read new spans, score ended sessions and update health.json. Return whether a backlog remains."""
        # A session is idle only if a full read that began after its timeout found no more of its spans.
        start_time = clock()
        self._read_source(clock, is_final=False)
        with self._state.open_transaction():
            self._spool.prune_unsampled_traces(start_time)
            self._spool.prune_scored_traces(start_time)
        deadline = clock() + _MAX_SCORING_SECONDS
        has_backlog = self._score_batch(start_time, clock)
        while has_backlog and clock() < deadline:
            has_backlog = self._score_batch(start_time, clock)
        self._write_health_file(clock())
        if self._has_unreported_results and clock() - self._last_report_time >= _REPORT_INTERVAL_SECONDS:
            title = f"The last {format_count(self._health.window_size, 'session')}"
            self._print_verdicts(title, self._health.compute_window_verdicts())
            self._last_report_time = clock()
            self._has_unreported_results = False
        return has_backlog

    def run_once(self) -> bool:
        """Read to the end and score every sampled session. Return whether all gates passed without errors."""
        self._finish_run_of_other_source()
        self._read_source(time.time, is_final=True)
        with self._state.open_transaction():
            self._spool.prune_unsampled_traces(math.inf)
            self._spool.prune_scored_traces(time.time())
        while self._score_batch(math.inf, time.time):
            pass
        if not self._has_new_results and self._is_verdict_stale():
            self._print_line(
                "No session was judged, and the last verdict is for other input or options. "
                "To judge sessions that an earlier run has read, choose another --output."
            )
            return False
        if self._state.get(RUN_FINISHED_KEY):
            self._print_line(
                "Nothing is new since the last run. To judge it all again, choose another --output."
            )
        if self._deferred_session_ids:
            deferred_count = format_count(len(self._deferred_session_ids), "session")
            self._print_line(f"Still arriving, and left for the next run: {deferred_count}.")
        with self._state.open_transaction():
            self._state.put(RUN_FINISHED_KEY, True)
            self._state.put(_INPUT_KEY, self._source.input_id)
        self._state.release_disk_space()
        self._write_health_file(time.time())
        verdicts = self._health.compute_run_verdicts()
        self._print_verdicts("This run", verdicts)
        if not verdicts:
            self._print_line(
                "No session was judged, so nothing was checked. Check the source, or raise --sample."
            )
            return False
        return all(verdict.outcome == "passed" for _, verdict in verdicts) and not self._counts["damaged"]

    def _finish_run_of_other_source(self) -> None:
        """Keep the totals of an unfinished run on another source out of this run's verdict."""
        stored_options = self._state.get(_OPTIONS_KEY, self._options)
        if stored_options["source"] != self._settings.source_name:
            with self._state.open_transaction():
                self._state.put(RUN_FINISHED_KEY, True)

    def _is_verdict_stale(self) -> bool:
        """Return whether the stored totals come from other options, or from a file with other content."""
        if not self._health.compute_run_verdicts():
            return False
        if self._state.get(_OPTIONS_KEY) != self._options:
            return True
        if self._state.get(RUN_FINISHED_KEY):
            return bool(self._state.get(_INPUT_KEY) != self._source.input_id)
        return self._source.is_finite and self._source.input_id is None

    def _read_source(self, clock: Clock, *, is_final: bool) -> None:
        """Store the source's new spans in the spool, and write a result record for each read error."""
        service_name = self._settings.service_name
        for batch in self._source.read_batches(is_final=is_final):
            with self._state.open_transaction() as records:
                spans = [
                    span for span in batch.spans if not service_name or span.service in (service_name, None)
                ]
                new_trace_count = self._spool.add_spans(spans, clock())
                if new_trace_count or batch.errors:
                    self._reset_finished_run()
                self._counts["traces"] += new_trace_count
                for error in map(self._scorer.redact_value, batch.errors):
                    self._counts["damaged"] += 1
                    if self._counts["damaged"] <= _MAX_PRINTED_READ_ERRORS:
                        self._print_line(escape_control_characters(error))
                    timestamp = format_timestamp(clock())
                    records.append(
                        {"session": None, "status": "error", "time": timestamp, "error": error, "results": []}
                    )
                batch.commit_position()
                self._state.put("counts", self._counts)

    def _reset_finished_run(self) -> None:
        """Clear a finished run's totals. They are kept until new data arrives, so a rerun is idempotent."""
        if self._state.get(RUN_FINISHED_KEY):
            self._counts.clear()
            self._health.reset_run_counts()
            self._state.put("health", self._health.serialize())
            self._state.put(RUN_FINISHED_KEY, False)

    def _score_batch(self, now: float, clock: Clock) -> bool:
        """Score and store one batch of the sessions that are idle at `now`. Return False if there are none.

        Raise `StopRun` if the judges have stopped, leaving the unscored sessions in the spool.
        """
        batch_size = 2 * self._scorer.runner.judge_slots
        ended_sessions = self._spool.find_ended_sessions(now, batch_size, self._deferred_session_ids)
        if not ended_sessions:
            return False
        pending_trials: list[tuple[EndedSession, PendingTrial]] = []
        non_agent_sessions = []
        for session in ended_sessions:
            spans = [] if session.error else self._spool.load_spans(session)
            trial = self._scorer.start_scoring(session, spans)
            is_parsed = trial is not None and trial.session is not None
            if now == math.inf and not is_parsed and self._can_receive_more_spans(spans):
                self._deferred_session_ids.add(session.id)
            elif trial is None:
                non_agent_sessions.append(session)
            else:
                pending_trials.append((session, trial))
        scored_sessions = [self._scorer.finish_scoring(session, trial) for session, trial in pending_trials]
        stop_reason = self._scorer.runner.judge_manager.stop_reason
        if stop_reason:
            scored_sessions = [scored for scored in scored_sessions if scored.status != "error"]
        self._store_results(scored_sessions, non_agent_sessions, clock)
        if stop_reason:
            self._write_health_file(clock())
            raise StopRun(f"{stop_reason}\nThe pending sessions are kept, and are judged on the next start.")
        self._scorer.clear_cache()
        return True

    def _store_results(
        self,
        scored_sessions: Sequence[ScoredSession],
        non_agent_sessions: Sequence[EndedSession],
        clock: Clock,
    ) -> None:
        """In one transaction, record `scored_sessions` and remove both kinds of session from the spool."""
        with self._state.open_transaction() as records:
            for session in non_agent_sessions:
                self._spool.remove_session(session, clock(), was_scored=False)
            for scored in scored_sessions:
                self._reset_finished_run()
                record = self._scorer.build_record(scored, clock())
                record["draft"] = self._save_draft(scored)
                records.append(record)
                self._health.add_trial(scored.rules, scored.trial)
                self._counts["sessions"] += 1
                self._spool.remove_session(scored.ended_session, clock(), was_scored=True)
            self._state.put("health", self._health.serialize())
            self._state.put("counts", self._counts)
            if scored_sessions:
                self._state.put(_OPTIONS_KEY, self._options)
        if scored_sessions:
            self._has_new_results = True
            self._has_unreported_results = True

    def _can_receive_more_spans(self, spans: Sequence[Span]) -> bool:
        """Return whether the session of `spans` may be in mid-turn or only partly ingested."""
        cutoff_ns = (time.time() - self._settings.idle_timeout) * 1e9
        return not self._source.is_finite and any(span.end > cutoff_ns for span in spans)

    def _save_draft(self, scored: ScoredSession) -> str | None:
        """Save a draft case if drafts are enabled and `scored` failed. Return its path, or else None."""
        if self._settings.drafts_directory is None:
            return None
        try:
            path = self._scorer.save_draft(scored, self._settings.drafts_directory)
        except InputError as error:  # One invalid session must not stop the monitor on every start.
            message = f"No draft was saved of session {scored.ended_session.id}: {error}"
            self._print_line(escape_control_characters(message))
            return None
        return str(path) if path else None

    def _write_health_file(self, now: float) -> None:
        """Write the counters and the rolling window's verdicts to health.json."""
        health = {
            "format": FORMAT_VERSION,
            "time": format_timestamp(now),
            "window": self._health.window_size,
            **{name: self._counts[name] for name in ("traces", "sessions", "damaged")},
            "waiting": self._spool.count_pending_sessions(),
            "dimensions": [
                {**verdict.model_dump(include=_HEALTH_VERDICT_FIELDS), "requirement": rule.requirement}
                for rule, verdict in self._health.compute_window_verdicts()
            ],
        }
        path = self._state.directory / HEALTH_FILE_NAME
        write_atomically(path, json.dumps(health, indent=1) + "\n", durable=False)

    def _print_verdicts(self, title: str, verdicts: Sequence[tuple[Rule, Verdict]]) -> None:
        """Print `title` with the counters, then one table row per verdict."""
        totals = [
            f"{format_count(self._counts['traces'], 'trace')} read",
            f"{format_count(self._counts['sessions'], 'session')} judged",
        ]
        if self._counts["damaged"]:
            totals.append(f"{self._counts['damaged']:,} unreadable")
        rows = [
            [
                rule.dimension,
                OUTCOME_LABELS[verdict.outcome],
                format_pass_count(verdict),
                format_pass_rate(verdict),
                "" if verdict.mean is None else f"mean {format_number(verdict.mean)}",
                rule.requirement,
            ]
            for rule, verdict in verdicts
        ]
        empty_header = [""] * 6
        _, *row_lines = format_columns([empty_header, *rows])
        lines = [f"{title} ({', '.join(totals)})", *(f"  {line}" for line in row_lines)]
        self._print_line(escape_control_characters("\n".join(lines)))
