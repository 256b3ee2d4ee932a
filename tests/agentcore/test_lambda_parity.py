"""A code evaluator gives the same results on Lambda as locally."""

import runpy

import pytest

CHECKS = """
from pytest_agenteval import evaluator

@evaluator
def asserts(turn):
    assert turn.response == "one", "wrong reply"

@evaluator
def call_count(turn):
    assert turn.tool_calls
    return len(turn.tool_calls)

@evaluator
def within_tokens(turn):
    return sum(usage.input_tokens for usage in turn.usage) < 1000

@evaluator
def allowed(tool_call, case):
    return tool_call.name not in case.metadata.get("banned", []) and tool_call.result == {"id": 7}

@evaluator
def grounded(turn):
    return bool(turn.documents) and turn.said != turn.response
"""
GATES = {"asserts": True, "call_count": {"max": 5}, "within_tokens": True, "allowed": True, "grounded": True}
CALLS = [{"name": name, "result": {"id": 7}, "preamble": "Wait."} for name in ("look", "pay")]
TURNS = [
    {
        "input": "a",
        "response": "one",
        "tool_calls": CALLS,
        "usage": [{"input_tokens": 90_000}],
        "documents": ["policy"],
    },
    {"input": "b", "response": "two"},
]


@pytest.mark.parametrize("backend", ["local", "agentcore"])
def test_code_evaluator_outcomes_are_equal_on_both_backends(project, aws, configure, backend):
    functions = runpy.run_path(project.write("checks.py", CHECKS))
    settings = []
    lambdas = []
    for name in GATES:
        arn = f"arn:aws:lambda:us-east-1:123456789012:function:{name}"
        aws.evaluation.lambdas[arn] = functions[name]
        settings.append(f'evaluators.{name} = {{ function = "checks:{name}", backend = "{backend}" }}')
        lambdas.append(f'lambdas.{name} = "{arn}"')
    configure("\n".join(settings), "\n".join(lambdas) if backend == "agentcore" else "")
    if backend == "agentcore":
        assert project.run_cli("aws", "deploy").status == 0
    project.write_golden(
        {"scenario_id": "c", "metadata": {"banned": ["pay"]}, "stack": GATES, "session": {"turns": TURNS}}
    )
    run_result = project.run()
    assert {name: run_result.get_outcomes(name)["c"] for name in GATES} == {
        "asserts": ["passed", "failed"],
        "call_count": ["passed", "error"],
        "within_tokens": ["failed", "passed"],
        "allowed": ["passed", "failed"],
        "grounded": ["passed", "failed"],
    }, run_result
    assert bool(aws.get_requests("Evaluate")) == (backend == "agentcore")
