"""Tests that functions with one code object share a cache entry only if their parameters are the same."""

import functools

import pytest

from pytest_agenteval import Case, InputError
from pytest_agenteval.runtime.imports import get_parameter_names


def wrap_function(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def create_agent():
    return lambda message, tone="calm": tone


def test_wrappers_with_one_code_object_keep_their_own_parameters():
    assert get_parameter_names(wrap_function(lambda history: None)) == {"history"}
    assert get_parameter_names(wrap_function(lambda session_id: None)) == {"session_id"}


def test_closure_without_defaults_is_validated_separately():
    case = Case(scenario_id="case", input="Hi")
    assert case.run(create_agent()).turns[0].response == "calm"
    agent = create_agent()
    agent.__defaults__ = None
    with pytest.raises(InputError, match="is not an agent"):
        case.run(agent)
