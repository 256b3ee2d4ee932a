"""CPU time to write the Markdown and HTML reports of a large run, and time to open the page in Chromium.

Usage: python benchmarks/reports.py [CASES ...]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness.runs import build_case_run, build_rule, build_run
from pytest_agenteval.model.session import Session, ToolCall, Turn
from pytest_agenteval.reports.markdown import render_markdown
from pytest_agenteval.reports.page import render_html

DIMENSIONS = ("policy", "tone", "tools", "goal", "privacy")


def build_large_run(case_count):
    """Return a run with three turns per case and one tool call per turn. One result in ten fails."""
    cases = []
    for n in range(case_count):
        call = ToolCall(name="lookup_order", arguments={"order": n}, result={"status": "lost", "total": 40})
        turn = Turn(input=f"Where is order {n}? " * 4, tool_calls=[call], response="It is on its way. " * 12)
        scores = {name: [(n + index) % 10 > 0] for index, name in enumerate(DIMENSIONS)}
        session = Session(turns=[turn] * 3, system_prompt="Be brief. " * 500)
        cases.append(
            build_case_run(f"case_{n}", scores, reason="The reply left out the date. " * 8, session=session)
        )
    return build_run(map(build_rule, DIMENSIONS), cases)


def measure_rendering(render, run):
    start = time.process_time()
    text = render(run)
    return text, f"{time.process_time() - start:.2f} s, {len(text.encode()) / 1e6:.2f} MB"


with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
    offline_flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline_flags)
    for case_count in map(int, sys.argv[1:] or (100, 1000, 10_000)):
        run = build_large_run(case_count)
        _, markdown_timing = measure_rendering(render_markdown, run)
        text, html_timing = measure_rendering(render_html, run)
        path = Path(directory) / f"{case_count}.html"
        path.write_text(text, "utf-8")
        page = browser.new_page()
        page.goto(path.as_uri())
        load_seconds = page.evaluate("performance.getEntriesByType('navigation')[0].domComplete") / 1000
        print(
            f"{case_count} cases: Markdown {markdown_timing}; HTML {html_timing}, load {load_seconds:.2f} s"
        )
