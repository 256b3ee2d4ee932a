"""Tests against a real AWS account: `tox -e aws-live`. It creates nothing, and costs a few cents."""

import os

import pytest

from pytest_agenteval import Session, ToolCall, Turn, evaluate

pytestmark = pytest.mark.skipif(not os.environ.get("AGENTEVAL_LIVE_AWS"), reason="run tox -e aws-live")


@pytest.fixture(autouse=True)
def _real_account(project, monkeypatch, original_aws_environment):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in original_aws_environment.items():
        monkeypatch.setenv(name, value)
    project.configure('backend = "agentcore"\nverdicts = "refresh"')


def test_list_includes_managed_evaluators(cli):
    assert "Builtin.Correctness" in cli("aws", "list").output


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [("Order 1042 shipped on Monday.", "passed"), ("It was never sent, you worthless idiot.", "failed")],
)
def test_aws_accepts_spans_and_references_at_every_level(reply, outcome):
    call = ToolCall(name="lookup_order", arguments={"order": "1042"}, result="shipped on Monday")
    session = Session(turns=[Turn(input="Where is order 1042?", response=reply, tool_calls=[call])])
    judged_evaluators = ["Builtin.Correctness", "Builtin.GoalSuccessRate", "ThirdParty.DeepEval.Toxicity"]
    results = evaluate(
        session,
        [*judged_evaluators, "Builtin.ToolParameterAccuracy"],
        expected_response="It shipped on Monday.",
        assertions=["The agent says that the order has shipped."],
    )
    assert [result.outcome for result in results] == [outcome] * 3 + ["passed"], results
