"""The HTML report, in a real browser."""

import shutil

import pytest

from harness.runs import build_case_run, build_mixed_run, build_rule, build_run, build_run_with_text
from pytest_agenteval.evaluators.trajectory_diff import align_steps
from pytest_agenteval.model.evidence import Alignment, TrajectoryEvidence
from pytest_agenteval.model.gate import Metric
from pytest_agenteval.model.run import Comparison
from pytest_agenteval.model.session import ToolCall
from pytest_agenteval.model.trajectory import Step
from pytest_agenteval.reports.page import render_html
from pytest_agenteval.reports.page.plot import build_plot
from pytest_agenteval.reports.page.trajectory import iter_evidence_segments
from pytest_agenteval.runtime.files import write_atomically

OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=OFFLINE_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a run's report. A request, script error or CSP violation fails the test."""
    page = browser.new_page()
    errors = []
    path = tmp_path / "report.html"
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or errors.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(run, fragment=""):
        write_atomically(path, render_html(run))
        page.goto("about:blank")
        page.goto(path.as_uri() + fragment)
        return page

    open_report.errors = errors
    yield open_report
    page.close()
    assert errors == []


def get_case_names(page):
    return page.locator("#grid tbody a").all_inner_texts()


def test_summary_shows_verdicts_and_plots(open_report):
    page = open_report(build_mixed_run(gate_changes=["tone was loosened"]))
    assert page.inner_text("main").startswith("This branch changes the gate itself\ntone was loosened")
    assert page.title() == page.inner_text("h1") == "agenteval: failed"
    assert page.locator(".dimension .badge").all_inner_texts() == ["✕ regressed", "✓ improved"]
    policy = page.locator(".dimension").first
    assert policy.get_by_role("img").get_attribute("aria-label") == (
        "Pass rate. Baseline: 90%, 95% interval 70% to 100%. This run: 50%, 95% interval 20% to 80%."
    )
    axis = policy.locator("svg").bounding_box()
    for name, rate in (("baseline", 0.9), ("candidate", 0.5)):
        marker = policy.locator(f".{name} circle").bounding_box()
        assert (marker["x"] + marker["width"] / 2 - axis["x"]) / axis["width"] == pytest.approx(
            rate, abs=0.01
        )
    assert "old_order 5 of 5 → 0 of 2" in policy.inner_text()


def test_filters_select_matching_cases(open_report):
    page = open_report(build_mixed_run())
    assert page.locator("#grid td:nth-child(2)").all_inner_texts() == [
        "✕ fails a gate",
        "~ tolerated",
        "✓ passed",
    ]
    assert get_case_names(page) == ["old_order", "wavering", "greeting"]
    for choice, expected in {
        "missed": ["old_order", "wavering"],
        "worse": ["old_order"],
        "better": ["greeting"],
        "error": [],
        "passed": ["greeting"],
    }.items():
        page.select_option("#state-filter", choice)
        assert get_case_names(page) == expected
    page.select_option("#dimension-filter", label="tone")
    assert len(get_case_names(page)) == 3
    page.fill("#search", "REFUNDS old")
    assert get_case_names(page) == ["old_order"]
    assert page.inner_text("#count") == "1 of 3"


def test_trials_are_accessible_by_keyboard(open_report):
    page = open_report(build_mixed_run())
    for key in ("/", "Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_selector("#case-name:has-text('old_order')")
    page.keyboard.press("j")
    page.wait_for_selector("#case-name:has-text('wavering')")
    assert page.inner_text("[aria-pressed=true]") == "✕ Trial 2"
    for expected in ("Refund my order.", "9007199254740993", "NaN", "It is on its way.", "45 days old"):
        assert expected in page.inner_text("#trial")
    assert "Be brief." in page.text_content("#trial")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("[aria-pressed=true]") == "✓ Trial 1"
    assert "45 days old" not in page.inner_text("#trial")
    page.keyboard.press("Escape")
    page.wait_for_selector("#grid a:focus:has-text('wavering')")
    page.keyboard.press("Enter")
    page.wait_for_selector("#case[open]")


@pytest.mark.parametrize(
    "text",
    [
        "</script><img src=x onerror=\"document.title='ran'\"><!--<script>",
        "\"' onfocus=alert(1) autofocus {{ 7 * 7 }} &amp; %41+#x",
        "退款 ✅ \u2028 a\ud800",
    ],
    ids=["elements", "attributes", "unicode"],
)
def test_untrusted_text_is_not_parsed_as_html(open_report, text):
    page = open_report(build_run_with_text(text))
    page.locator(".explanation a").click()
    page.wait_for_selector("#case[open]")
    assert page.locator("img, [onfocus], [onerror]").count() == 0
    assert page.title() == "agenteval: incomplete"
    visible = text.removesuffix("\ud800")
    for selector in (".changes li", "h3", "#grid tbody a", ".message.user p", ".result p[dir]", ".call b"):
        assert page.locator(selector).first.text_content().startswith(visible)


def test_security_policy_blocks_fetch_and_inner_html(open_report):
    page = open_report(build_mixed_run())
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    assert (
        page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.name }") == "TypeError"
    )
    page.title()
    open_report.errors.clear()


def test_theme_toggles_and_layout_fits_narrow_viewport(open_report):
    page = open_report(build_run_with_text("long" * 60))
    page.set_viewport_size({"width": 340, "height": 700})

    def get_background_color():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light_color = get_background_color()
    page.emulate_media(color_scheme="dark")
    assert get_background_color() != light_color
    page.click("#theme")
    assert get_background_color() == light_color
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.click("#grid tbody a")
    page.wait_for_selector("#case[open]")
    assert page.evaluate("document.getElementById('case').scrollWidth") == 340


def test_large_run_is_paginated(open_report):
    run = build_run(
        [build_rule("policy")], [build_case_run(f"c{n:05}", {"policy": [n != 9999]}) for n in range(10_000)]
    )
    page = open_report(run, "#case=cases.golden.yaml::c05000")
    assert page.inner_text("#case-name").startswith("c05000")
    page.click("#close")
    assert get_case_names(page)[:2] == ["c09999", "c00000"]
    assert page.inner_text("#count") == "10,000 of 10,000, showing 1 to 100"
    page.click("#next-page")
    assert get_case_names(page)[0] == "c00099"
    page.fill("#search", "c0777")
    assert len(get_case_names(page)) == 10


def test_empty_run_and_skipped_case_show_notices(open_report):
    assert "No case ran." in open_report(build_run([], [])).inner_text("main")
    page = open_report(
        build_run([build_rule("policy")], [build_case_run("skipped", {"policy": []}, status="skipped")])
    )
    page.click("#grid tbody a")
    page.wait_for_selector("text=This case did not run.")


def build_trajectory_evidence(expected, actual, *, extras_allowed=False):
    steps = [Step(name=step) if isinstance(step, str) else Step(**step) for step in expected]
    calls = [ToolCall(name=name, arguments={"amount": 200}) for name in actual]
    rows = align_steps(steps, calls, ordered=True, extras_allowed=extras_allowed)
    return TrajectoryEvidence(kind="trajectory", alignments=[Alignment(steps=rows)])


def test_trajectory_evidence_is_rendered_as_diff(open_report):
    case = build_case_run("c", {"path": [0]}, reason="The calls differ.")
    (result,) = case.trials[0].results
    case.trials[0].results[0] = result.replace(
        evidence=build_trajectory_evidence(
            ["find", {"name": "pay", "arguments": {"amount": 20}}, "tell"], ["find", "pay", "wipe, (all)"]
        )
    )
    page = open_report(build_run([build_rule("path")], [case]), "#case=cases.golden.yaml::c")
    assert page.locator(".diff tbody tr").all_inner_texts() == [
        "\tfind\tfind",
        'differs\tpay {"amount": 20}\tpay {"amount": 200}',
        "missing\ttell\t",
        "extra\t\twipe, (all)",
    ]
    assert "The calls differ." in page.inner_text("#trial")


@pytest.mark.parametrize(
    ("expected", "actual", "extras_allowed", "segments"),
    [
        ("ab", "xa", True, [[("", "x", ""), ("a", "a", ""), ("b", "", "missing")]]),
        ("", "x", True, [[("", "x", "extra")]]),
        ("a", "aa", False, [[("a", "a", ""), ("", "a", "extra")]]),
        ("ab", "ba", False, [[("a", "a", ""), ("b", "b", "order")]]),
        ("a" * 200, "a" * 200 + "x", False, [[("", "x", "extra")], "200 more rows are not shown."]),
    ],
)
def test_diff_marks_only_violations(expected, actual, extras_allowed, segments):
    evidence = build_trajectory_evidence(expected, actual, extras_allowed=extras_allowed)
    assert list(iter_evidence_segments(evidence)) == segments


def test_quantity_plot_uses_metric_unit():
    latency = build_rule("latency", metric=Metric(high=None, quantity=True, unit="s"), direction="lower")
    (verdict,) = build_run([latency], [build_case_run("c", {"latency": [1]})]).gates
    comparison = Comparison(outcome="improved", summary="", measure="mean", baseline=3.5, candidate=1)
    plot = build_plot(verdict.replace(comparison=comparison), latency)
    assert plot.title == "Mean, lower is better"
    assert plot.ticks == [(0, "0s"), (50, "2s"), (100, "4s")]
    assert [(marker.value_label, marker.position) for marker in plot.markers] == [("3.5s", 87.5), ("1s", 25)]
