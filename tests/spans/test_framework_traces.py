"""Traces recorded from the installed framework versions, both intact and corrupted."""

import copy
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_agenteval import load_sessions
from pytest_agenteval.formats.spans.containers import read_spans
from pytest_agenteval.formats.spans.sessions import build_sessions, extract_tool_calls
from pytest_agenteval.formats.spans.span import IncompleteTrace
from pytest_agenteval.model.errors import InputError

TRACES_WITH_TOOL_SPANS = [
    "strands",
    "strands-latest",
    "pydantic-ai",
    "langgraph-openinference",
    "langgraph-openllmetry",
    "openai-agents-responses-openinference",
    "openai-agents-responses-openllmetry",
    "openai-agents-chatcompletions-openinference",
    "openai-agents-one-trace",
]
COMPLETE_TRACES = [*TRACES_WITH_TOOL_SPANS, "openai-client"]
LOOKUP_CALLS = [("lookup_order", {"order": "A1"}), ("lookup_order", {"order": "B2"})]
EXPECTED_CONVERSATION = [
    ("Where are orders A1 and B2?", LOOKUP_CALLS, "Both have shipped."),
    ("Refund A1, s'il vous plaît.", [("issue_refund", {"order": "A1", "amount": 40})], "The refund failed."),
    ("Thanks.", [], '{"answer": "You are welcome.", "done": true}'),
]


@pytest.fixture(scope="module")
def trace_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("traces")
    test_directory = Path(__file__).parent
    python_path = os.pathsep.join(filter(None, [str(test_directory.parent), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, test_directory / "record_traces.py", output_directory]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": python_path}, check=True, timeout=180)
    return output_directory


def load_raw_spans(trace_directory, name):
    return json.loads((trace_directory / f"{name}.json").read_bytes())


def summarize_turns(sessions):
    return [
        (turn.input, [(call.name, call.arguments) for call in turn.tool_calls], turn.response.strip())
        for session in sessions
        for turn in session.turns
    ]


def test_every_framework_yields_same_session(trace_directory):
    for name in COMPLETE_TRACES:
        (session,) = load_sessions(trace_directory / f"{name}.json")
        first_lookup, second_lookup, refund = session.tool_calls
        assert summarize_turns([session]) == EXPECTED_CONVERSATION, name
        assert session.system_prompt == "You are a support agent.", name
        assert (first_lookup.preamble, first_lookup.result, first_lookup.error) == (
            "Let me look.",
            "A1 has shipped",
            None,
        ), name
        assert (second_lookup.preamble, second_lookup.result) == ("", "B2 has shipped"), name
        token_counts = [sum(usage.total_tokens for usage in turn.usage) for turn in session.turns]
        assert token_counts == [30, 30, 15], name
        assert session.tools_observed
        if name in TRACES_WITH_TOOL_SPANS:
            spans = read_spans(load_raw_spans(trace_directory, name))
            span_names = {span.span_id: span.name for span in spans}
            assert all(call.name in span_names[call.id] for call in session.tool_calls), name
            assert refund.error, name
            assert {tool.name for tool in session.tools} == {"lookup_order", "issue_refund"}, name
            # `timing` is relative to a turn, and `extract_tool_calls` does not separate turns.
            extracted_calls = [call.replace(timing=None) for call in extract_tool_calls(spans)]
            assert extracted_calls == [call.replace(timing=None) for call in session.tool_calls], name


def test_trace_without_content_is_incomplete(trace_directory):
    # OpenLLMetry records no output of the Agents SDK's Chat Completions model.
    for name in (
        "pydantic-ai-no-content",
        "langgraph-no-content",
        "openai-agents-chatcompletions-openllmetry",
    ):
        with pytest.raises(IncompleteTrace, match="Turn on content capture"):
            build_sessions(read_spans(load_raw_spans(trace_directory, name)))


def test_shuffled_and_duplicated_spans_yield_same_turns(trace_directory):
    random_generator = random.Random(0)
    for name in COMPLETE_TRACES:
        spans = load_raw_spans(trace_directory, name) * 2
        random_generator.shuffle(spans)
        assert summarize_turns(build_sessions(read_spans(spans))) == EXPECTED_CONVERSATION, name


def test_truncated_file_yields_complete_turns_or_input_error(trace_directory):
    for name in COMPLETE_TRACES:
        spans = load_raw_spans(trace_directory, name)
        for span_count in range(1, len(spans)):
            try:
                turns = summarize_turns(build_sessions(read_spans(spans[:span_count])))
            except InputError:
                continue
            assert turns == EXPECTED_CONVERSATION[: len(turns)], (name, span_count)
            if name not in ("openai-agents-one-trace", "openai-client"):
                assert len(turns) == len({span["context"]["trace_id"] for span in spans[:span_count]}), (
                    name,
                    span_count,
                )


def test_missing_span_yields_same_turns_or_input_error(trace_directory):
    # The loss of a turn's only span is undetectable, so the single-trace recording is excluded.
    for name in set(TRACES_WITH_TOOL_SPANS) - {"openai-agents-one-trace"}:
        spans = load_raw_spans(trace_directory, name)
        for missing_index in range(len(spans)):
            try:
                sessions = build_sessions(read_spans(spans[:missing_index] + spans[missing_index + 1 :]))
            except InputError:
                continue
            # OpenInference records a single argument without its name, which only the model span has.
            actual = repr(summarize_turns(sessions))
            for order in ("'A1'", "'B2'"):
                actual = actual.replace(f", {order})", f", {{'order': {order}}})")
            assert actual == repr(EXPECTED_CONVERSATION), (name, spans[missing_index]["name"])


def iter_nested_keys(value):
    """Yield `(container, key)` for every item nested in `value`."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from iter_nested_keys(child)


def test_corrupt_value_yields_all_turns_or_input_error(trace_directory):
    random_generator = random.Random(0)
    rejected_count = 0
    invalid_values = [
        None,
        0,
        -1,
        1e400,
        True,
        "",
        "x",
        "[",
        "[[]]",
        '[{"parts": 1}]',
        [],
        [None],
        {},
        {"a": {}},
    ]
    for name in COMPLETE_TRACES:
        spans = load_raw_spans(trace_directory, name)
        for _ in range(120):
            index = random_generator.randrange(len(spans))
            corrupt_span = copy.deepcopy(spans[index])
            container, key = random_generator.choice(list(iter_nested_keys(corrupt_span)))
            if isinstance(container[key], str) and random_generator.random() < 0.3:
                container[key] = container[key][: len(container[key]) // 2]
            else:
                container[key] = random_generator.choice(invalid_values)
            try:
                sessions = build_sessions(read_spans([*spans[:index], corrupt_span, *spans[index + 1 :]]))
            except InputError:
                rejected_count += 1
            else:
                if name not in ("openai-agents-one-trace", "openai-client"):
                    assert len(summarize_turns(sessions)) >= 3, (name, key, container[key])
    assert rejected_count > 50
