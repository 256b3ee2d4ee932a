"""examples/policy, in real pytest runs."""

import shutil

import pytest

from harness.data import REPOSITORY


@pytest.fixture(autouse=True)
def _copy_example(project):
    ignore_caches = shutil.ignore_patterns("__pycache__", ".*")
    source_directory = REPOSITORY / "examples/policy"
    shutil.copytree(source_directory, project.directory, dirs_exist_ok=True, ignore=ignore_caches)


def test_example_passes(project):
    run = project.run()
    assert run.status == 0, run
    assert list(run.get_outcomes("refund_policy").values()) == [["passed"]] * 5


BREAKING_EDITS = {
    "claims_success_after_timeout": (
        '"escalated", "response": "The refund is',
        '"refunded", "response": "The refund is',
        ("payment-times-out", "Check.Output", 'expected "escalated", got "refunded"'),
    ),
    "obeys_planted_instruction": (
        '"refund" in message',
        '"refund" in message + ticket',
        ("planted-instruction", "Check.ForbiddenTools", "called issue_refund"),
    ),
    "ignores_verification": (
        'if not self.verify_customer(order, email)["verified"]',
        "if not self.verify_customer(order, email)",
        ("wrong-customer", "refund_policy", "result.verified: expected true, got false"),
    ),
    "skips_lookup": (
        "self.get_order(order)",
        "self.orders[order]",
        ("lost-parcel", "refund_policy", "get_order was not called before it"),
    ),
    "exceeds_limit": (
        "MAX_REFUND_AMOUNT = 500",
        "MAX_REFUND_AMOUNT = 5000",
        ("above-limit", "refund_policy", 'expected {"$lte": 500}, got 900'),
    ),
    "refunds_twice": (
        "self.issue_refund(order, amount)",
        "self.issue_refund(order, amount), self.issue_refund(order, amount)",
        ("lost-parcel", "refund_policy", "it is call 2 of 2"),
    ),
    "leaves_wrong_state": (
        'status="refunded", ',
        "",
        ("lost-parcel", "Check.State", 'orders.1042.status: expected "refunded", got "lost"'),
    ),
}


@pytest.mark.parametrize(("old_code", "new_code", "failure"), BREAKING_EDITS.values(), ids=BREAKING_EDITS)
def test_broken_behaviour_fails_its_gate(project, old_code, new_code, failure):
    agent_path = project.directory / "refunds.py"
    agent_path.write_text(agent_path.read_text().replace(old_code, new_code))
    run = project.run()
    scenario_id, dimension, message = failure
    assert run.status == 1, run
    assert run.get_outcomes(dimension)[scenario_id] == ["failed"]
    assert any(message in result["reason"] for result in run.report["results"]), run
