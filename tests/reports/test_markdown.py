"""The Markdown summary, parsed with GitHub's cmark-gfm."""

import re
from html.parser import HTMLParser
from pathlib import Path

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import example, given
from hypothesis import strategies as st

from harness.runs import build_case_run, build_mixed_run, build_rule, build_run, build_run_with_text
from pytest_agenteval.model.base import truncate_text
from pytest_agenteval.model.result import JudgeUsage
from pytest_agenteval.reports.escaping import format_inline_code, format_inline_text, sanitize_text
from pytest_agenteval.reports.hookimpls import pytest_agenteval_report
from pytest_agenteval.reports.markdown import MAX_COMMENT_BYTES, MAX_STEP_SUMMARY_BYTES, render_markdown


class ParsedMarkdown(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags = []
        self.text = ""
        self.text_outside_code = ""
        self._in_code = False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self._in_code |= tag == "code"
        if tag not in ("code", "span"):
            self.tags.append(tag)

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"

    def handle_comment(self, comment):
        self.tags.append("comment")

    def handle_data(self, text):
        self.text += text
        self.text_outside_code += " " if self._in_code else text


def test_regression_summary_matches_snapshot():
    usage_records = [
        JudgeUsage(evaluator="policy", model="openai:m", requests=6, input_tokens=1200, cost=0.02)
    ]
    run = build_mixed_run(gate_changes=["tone: min lowered from 1 to 0.5"]).replace(spend=usage_records)
    assert render_markdown(run) == Path(__file__).with_name("regression.md").read_text("utf-8")


def test_summary_lists_unchecked_parts():
    cases = [
        build_case_run("unjudged", {"policy": [None]}, reason="HTTP 503"),
        build_case_run("skipped_one", {"policy": []}, status="skipped"),
        build_case_run("known_bug", {"policy": [0]}, status="xfailed"),
    ]
    run = build_run(
        [build_rule("policy"), build_rule("tone")], cases, incomplete=["there is no judge"], partial=True
    )
    text = ParsedMarkdown(render_markdown(run)).text
    for expected in (
        "agenteval: incomplete",
        "0 of 0, 1 error",
        "Incomplete: there is no judge",
        "This is a partial run",
        "policy (support): 0 of 1 trials scored",
        "tone (support): the run is incomplete",
        "1 case skipped: skipped_one",
        "1 case expected to fail, and so left out: known_bug",
        "HTTP 503",
    ):
        assert expected in text
    assert "✅" not in text


def test_unknown_price_is_not_reported_as_zero():
    usage_records = [JudgeUsage(evaluator="a", model="m", cost=0.5), JudgeUsage(evaluator="b", model="n")]
    assert "$0.5000, and more at unknown prices" in render_markdown(
        build_mixed_run().replace(spend=usage_records)
    )
    assert "Cost of judging: unknown" in render_markdown(build_mixed_run().replace(spend=usage_records[1:]))


MARKUP = [
    *"`|\\*_~[]()<>&!#@:$-+=. \n\r\t\x00\u2028\u202e",
    *("```", "`" * 90, "\n\n", "    ", "1.", "1)", "word", "é", "&amp;", "&#64;", ">=", "---", "[x]", "[^1]"),
    *("@octocat", "#12", "GH-12", "a/b#1", ":tada:", "$x$", "deadbeef1", "www.example.com", "a@b.example"),
    *("https://example.com", "![a](b)", "<img src=x>", "</details>", "<!--", "[!NOTE]", "[a]: b"),
]
markup_texts = st.lists(st.sampled_from(MARKUP), min_size=1, max_size=8).map("".join)


@given(markup_texts)
@example(r"a\|b")
@example("`a` `b`")
@example("1. a")
def test_untrusted_text_is_not_parsed_as_markup(text):
    text += "x"
    parsed = ParsedMarkdown(render_markdown(build_run_with_text(text)))
    assert parsed.tags == ParsedMarkdown(render_markdown(build_run_with_text("word"))).tags
    assert not re.search(r"@|#|GH-\d|://|www\.|:\w+:|deadbeef", parsed.text_outside_code)


@given(markup_texts)
def test_escaping_preserves_text(text):
    expected = " ".join(sanitize_text(text, 600).split())
    assert ParsedMarkdown(format_inline_code(text, 600)).text.strip() == expected
    assert ParsedMarkdown(format_inline_text(text)).text.strip().replace("`", "") == expected.replace("`", "")


def test_plain_words_are_not_escaped():
    sentence = "3 of 12 trials passed (25.0%), and late_parcel's didn't. Run `agenteval merge`."
    assert format_inline_text(sentence) == sentence


PERSONAL_VALUES = [
    "jane.doe@example.com",
    "4111 1111 1111 1111",
    "4111111111111111",
    "+1 (415) 555-0132",
    "GB29 NWBK 6016 1331 9268 19",
    "536-22-1234",
]


@pytest.mark.parametrize("value", PERSONAL_VALUES)
def test_personal_data_is_masked_in_all_fields(value):
    assert value[-7:] not in render_markdown(build_run_with_text(f"to {value} now"))


@pytest.mark.parametrize("value", PERSONAL_VALUES)
def test_truncated_personal_data_is_fully_masked(value):
    sentence = f"sent to {value} today, as was asked"
    truncated_texts = [truncate_text(sentence, limit) for limit in range(11, len(sentence))]
    truncated_texts += [
        f"sent to {value[:index]}...{value[index + 3 :]} today" for index in range(1, len(value) - 3)
    ]
    sanitized_texts = [sanitize_text(text, 200) for text in truncated_texts] + [
        sanitize_text(sentence, limit) for limit in range(8, 40)
    ]
    sanitized_texts += [sanitize_text("sent to " * 40 + sentence, limit) for limit in range(120, 160)]
    for text in sanitized_texts:
        assert text.startswith("sent to")
        assert not re.search(r"\d|jan|doe|@|ample|GB|NW", text), text


@pytest.fixture(scope="module")
def large_run():
    long_text = "退款 " * 300
    rules = [
        build_rule(f"{n}{long_text}", id=f"r{n}", stack=f"{n}{long_text}", behaviour=long_text)
        for n in range(300)
    ]
    failed = build_case_run("", {rules[0].dimension: [0]}, reason=long_text * 50)
    cases = [failed.replace(id=f"{n}{long_text}", name=f"{n}{long_text}", rules=["r0"]) for n in range(2000)]
    return build_run(rules, cases, gate_changes=[long_text] * 500, notes=[long_text] * 500)


@pytest.mark.parametrize("limit", [MAX_COMMENT_BYTES, 2000])
def test_oversized_summary_fits_limit_and_reports_omissions(large_run, limit):
    text = render_markdown(large_run, limit)
    assert len(text.encode()) <= limit
    assert text.index("changes the gate itself") < text.index("agenteval: failed")
    assert "left out for size" in text.lower()
    assert text.count("<details") == text.count("</details>")


def test_failed_dimensions_are_omitted_last():
    scores = {f"d{n:03}": [n < 499] for n in range(500)}
    text = render_markdown(build_run(map(build_rule, scores), [build_case_run("one", scores)]))
    assert "| ❌ | `d499` |" in text
    assert "*Left out for size: 300 dimensions.* Of those, 0 did not pass." in text


def test_step_summary_is_appended_within_size_limit(tmp_path, monkeypatch):
    path = tmp_path / "step.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    for available_bytes, expected in ((100_000, "old_order"), (200, "agenteval: failed"), (10, "x")):
        existing_text = "x" * (MAX_STEP_SUMMARY_BYTES - available_bytes)
        path.write_text(existing_text)
        pytest_agenteval_report(build_mixed_run(), {})
        assert path.stat().st_size <= MAX_STEP_SUMMARY_BYTES
        assert path.read_text("utf-8").startswith(existing_text)
        assert expected in path.read_text("utf-8")


def test_unwritable_step_summary_only_warns(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "not" / "mounted"))
    pytest_agenteval_report(build_mixed_run(), {"markdown": tmp_path / "summary.md"})
    assert "GITHUB_STEP_SUMMARY was not written" in capsys.readouterr().err
    assert (tmp_path / "summary.md").exists()
