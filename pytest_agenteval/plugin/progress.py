"""A periodic progress line, so that a long run is not mistaken for a hung one."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

import pytest

from ..reports.formatting import format_count
from ..runtime.deadline import Deadline
from .results import ResultCollector

INTERVAL_SECONDS = 20


@contextlib.contextmanager
def show_progress(config: pytest.Config, collector: ResultCollector) -> Iterator[None]:
    """Print the progress of the current round every `INTERVAL_SECONDS` during the block."""
    if config.getoption("usepdb", False) or not config.pluginmanager.has_plugin("terminalreporter"):
        yield
        return
    finished = threading.Event()
    start_time = time.monotonic()
    terminal_descriptor = os.dup(1)  # while a test runs, pytest captures descriptor 1 itself

    def print_periodically() -> None:
        with contextlib.suppress(OSError), open(terminal_descriptor, "w", encoding="ascii") as terminal:
            while not finished.wait(INTERVAL_SECONDS) and not Deadline.are_suspended:
                elapsed_seconds = time.monotonic() - start_time
                print(
                    f"\nagenteval: {_format_progress(collector)}, after {elapsed_seconds:.0f} s",
                    file=terminal,
                    flush=True,
                )

    threading.Thread(target=print_periodically, name="agenteval-progress", daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _format_progress(collector: ResultCollector) -> str:
    cases = list(collector.cases.values())
    finished_cases = format_count(len(cases), "case")
    if collector.suite:
        finished_cases = f"{len(cases)} of {len(collector.suite.shard_cases)} cases"
    return f"{finished_cases} done, {sum(case.status in ('failed', 'error') for case in cases)} failed"
