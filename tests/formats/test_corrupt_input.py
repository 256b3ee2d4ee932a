"""Saving is lossless. Corrupt input raises `InputError`, never another exception, and drops no turns."""

import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import files
from harness.files import load_case_file, load_session_files, write_file
from harness.project import build_messages
from pytest_agenteval.formats.saved_run import save_sessions
from pytest_agenteval.model.errors import InputError
from pytest_agenteval.model.result import CaseResult, Trial
from pytest_agenteval.model.run import Run

USAGE = {"input_tokens": 1, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 0}}
TOOL = {"function": {"name": "a", "parameters": {"type": "object"}}}
RECORDINGS = {
    "chat": build_messages("Hi", "Hello", "Bye", "Bye", calls=["a", "b"]),
    "exchange": {
        "request": {
            "messages": build_messages("Hi", calls=["a"]),
            "tools": [TOOL],
            "system": [{"text": "Be kind."}],
        },
        "response": {"output": [{"type": "function_call", "name": "b", "arguments": "{}"}], "usage": USAGE},
    },
    "blocks": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "a", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "2", "name": "b", "input": {}}}]},
        {"type": "ai", "data": {"content": "Done", "id": "m", "usage_metadata": USAGE}},
    ],
}
ADK_TURN = {
    "user_content": {"parts": [{"text": "Hi"}]},
    "intermediate_data": {"tool_uses": [{"name": "a", "args": {}}]},
}
CASE_FILES = {
    "golden": {
        "scenarios": [
            {"scenario_id": "a", "turns": [{"input": "Hi"}], "expected_trajectory": ["a"], "tags": ["t"]}
        ]
    },
    "adk": {"eval_cases": [{"eval_id": "a", "conversation": [ADK_TURN]}]},
    "legacy": [{"query": "Hi", "expected_tool_use": [{"tool_name": "a", "tool_input": {}}]}],
    "deepeval": [{"input": "Hi", "expected_tools": [{"name": "a"}], "expectations": {"must": ["x"]}}],
}
REMOVED = sentinel("REMOVED")
INVALID_VALUES = [REMOVED, None, True, -1, "", "x", [], [None], ["x"], {}, {"x": 1}, [{"x": 1}]]


def iter_corrupted_copies(document):
    """Yield each copy of `document` in which one value is removed or replaced by an invalid value."""
    if not isinstance(document, dict | list):
        return
    keys = document.keys() if isinstance(document, dict) else range(len(document))
    for key in keys:
        for value in (*INVALID_VALUES, *iter_corrupted_copies(document[key])):
            corrupted = copy.copy(document)
            if value is not REMOVED:
                corrupted[key] = value
            elif isinstance(document, dict):
                del corrupted[key]
            yield corrupted


@settings(max_examples=60)
@given(st.lists(files.sessions, min_size=1, max_size=2))
def test_saved_sessions_load_unchanged(tmp_path_factory, sessions):
    trials = [Trial(number=1, results=[], session=session) for session in sessions]
    path = save_sessions(
        Run(cases=[CaseResult(id="a", name="a", trials=trials)]), tmp_path_factory.getbasetemp()
    )
    assert [session.model_dump() for session in load_session_files(path)] == [
        session.model_dump() for session in sessions
    ]


@pytest.mark.parametrize("name", [*RECORDINGS, *CASE_FILES])
def test_invalid_value_raises_only_input_error(tmp_path, name):
    load_file = load_session_files if name in RECORDINGS else load_case_file
    error_count = 0
    for document in iter_corrupted_copies({**RECORDINGS, **CASE_FILES}[name]):
        try:
            load_file(write_file(tmp_path / "a.json", json.dumps(document)))
        except InputError as error:
            error_count += str(error).startswith(str(tmp_path))
    assert error_count > 30


@pytest.mark.parametrize("name", RECORDINGS)
def test_truncated_recording_raises_input_error(tmp_path, name):
    text = json.dumps(RECORDINGS[name])
    for end in range(len(text)):
        with pytest.raises(InputError):
            load_session_files(write_file(tmp_path / "a.json", text[:end]))


@pytest.mark.parametrize("name", RECORDINGS)
def test_replaced_character_never_drops_turns_or_calls(tmp_path, name):
    def summarize_turns(text):
        (session,) = load_session_files(write_file(tmp_path / "a.json", text))
        return [(len(turn.tool_calls), bool(turn.response)) for turn in session.turns]

    text = json.dumps(RECORDINGS[name])
    expected_summary = summarize_turns(text)
    for offset in range(len(text)):
        corrupted = f"{text[:offset]}X{text[offset + 1 :]}"
        with contextlib.suppress(InputError):
            assert summarize_turns(corrupted) == expected_summary, corrupted


CASE_FILE_TEXTS = {
    "yaml": "x-a: &a [t]\nscenarios:\n- scenario_id: a # c\n  tags: *a\n"
    "  turns: [{input: 'Hi'}]\n  input: |\n    x\n",
    "csv": 'scenario_id,turn,input,expected_trajectory,trials\na,1,"Hi, you","[""a""]",2\n,2,Bye,b\n',
}


@pytest.mark.parametrize("suffix", CASE_FILE_TEXTS)
@given(
    offset=st.integers(0, 95),
    deleted_length=st.integers(0, 3),
    inserted_text=st.text("\"'#&*!|>%@:,;-[]{}\\\t\r\n \x00\x85\ufeffé1", max_size=3),
)
def test_case_file_typo_raises_only_input_error(
    tmp_path_factory, suffix, offset, deleted_length, inserted_text
):
    path = tmp_path_factory.getbasetemp() / f"typo.{suffix}"
    text = CASE_FILE_TEXTS[suffix]
    try:
        outcome = str(
            load_case_file(path, text[:offset] + inserted_text + text[offset + deleted_length :])[0].origin
        )
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(str(path))
