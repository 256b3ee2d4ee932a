"""In-process file loading, and Hypothesis strategies for sessions."""

import functools

import pytest
from hypothesis import strategies as st

from pytest_agenteval import Session, ToolCall, Turn
from pytest_agenteval.formats import loading
from pytest_agenteval.hooks import PluginRegistry
from pytest_agenteval.model.errors import InputError


@functools.cache
def _get_hook_relay():
    return PluginRegistry().hook


def write_file(path, content):
    """Write text or bytes without newline translation, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load_case_file(path, content=None):
    return loading.load_cases(path if content is None else write_file(path, content), _get_hook_relay())


def load_case_fields(path, content=None):
    return [case.model_dump(exclude_defaults=True) for case in load_case_file(path, content)]


def load_session_files(paths):
    return loading.load_sessions(paths, _get_hook_relay())


def capture_input_error(function, *args):
    """Return the message of the `InputError` that `function(*args)` must raise."""
    with pytest.raises(InputError) as excinfo:
        function(*args)
    return str(excinfo.value)


# Strings that YAML, CSV or a spreadsheet could misinterpret.
EDGE_CASE_TEXTS = [
    "no",
    "00420",
    "1.50",
    "1.0e5",
    "null",
    "~",
    "N/A",
    "2024-05-20",
    "a|b",
    "a: b",
    "- x",
    "Order #1042",
    "#",
    "=1+1",
    "'=x",
    "@me",
    "{a}",
    "[1]",
    '"',
    "a,b;c",
    "two\nlines",
    "x\n\n  y\n#z",
    "退款 ✅ 12,50 €",
    "&a b",
    "<<",
]
texts = st.sampled_from(EDGE_CASE_TEXTS) | st.text(max_size=12)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(texts, children, max_size=2),
    max_leaves=3,
)
tool_calls = st.builds(
    ToolCall,
    name=st.sampled_from(["lookup", "refund", "no"]),
    arguments=st.dictionaries(texts, json_values, max_size=2),
    result=json_values,
    error=st.none() | texts,
    preamble=texts,
)
turns = st.builds(Turn, input=texts, response=st.none() | texts, tool_calls=st.lists(tool_calls, max_size=2))
sessions = st.builds(
    Session,
    turns=st.lists(turns, min_size=1, max_size=3),
    system_prompt=st.none() | texts,
    tools_observed=st.booleans(),
)
