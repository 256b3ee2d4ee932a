"""The hook implementation that writes the built-in report files."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ..model.run import Run
from ..runtime.files import write_atomically


def pytest_agenteval_report(run: Run, paths: Mapping[str, Path]) -> None:
    # The imports are local because pluggy reads every module attribute, which would resolve lazy imports.
    if "json" in paths:
        from .json_report import render_json

        write_atomically(paths["json"], render_json(run))
    if "html" in paths:
        from .page import render_html

        write_atomically(paths["html"], render_html(run))
    # The two published summaries are written last, so that neither says "passed" if a write above fails.
    if "markdown" in paths:
        from .markdown import render_markdown

        write_atomically(paths["markdown"], render_markdown(run))
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        from .markdown import append_step_summary

        try:
            append_step_summary(run, Path(step_summary))
        except OSError as error:  # For example, a container inherits the variable but not the file.
            print(f"agenteval: GITHUB_STEP_SUMMARY was not written: {error}", file=sys.stderr)
