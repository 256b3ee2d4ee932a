"""`Check.Rules` on given sessions."""

import itertools
import json
import runpy
import tomllib
from collections import Counter

import pytest

from harness.catalog import build_session, build_tool_call, get_single_result
from harness.data import REPOSITORY, require_public_data
from harness.docs import read_code_blocks
from harness.project import build_messages
from pytest_agenteval import Case, InputError, Session, ToolCall, evaluate
from pytest_agenteval.model.session import ToolSpec

pytestmark = pytest.mark.usefixtures("project")
LOOKUP = build_tool_call("lookup", {"total": 40, "verified": False}, order="1")
FAILED_LOOKUP = ToolCall(name="lookup", arguments={"order": "1"}, error="locked")
DENIED_LOOKUP = ToolCall(name="lookup", arguments={"order": "1"}, executed=False)
REFUND = build_tool_call("refund", order="1", amount=50)
OTHER_REFUND = build_tool_call("refund", order="2", amount=5)
AFTER = {"after": "lookup", "same": ["order"]}
NOT_AFTER = {"not_after": "lookup", "same": "order"}


def evaluate_rule(constraints, calls, **session_fields):
    session = build_session("Done.", calls=calls, **session_fields)
    return get_single_result(evaluate(session, "Check.Rules", rules=[{"call": "refund", **constraints}]))


@pytest.mark.parametrize(
    ("constraints", "calls", "message"),
    [
        (AFTER, [], None),
        (AFTER, [FAILED_LOOKUP, LOOKUP, REFUND, REFUND], None),
        (AFTER, [REFUND, LOOKUP], "lookup was not called before it"),
        (AFTER, [REFUND.replace(error="declined")], "lookup was not called before it"),
        (AFTER, [FAILED_LOOKUP, REFUND], 'failed: "locked"'),
        (AFTER, [DENIED_LOOKUP, REFUND], "never ran"),
        (AFTER, [LOOKUP, OTHER_REFUND], 'lookup(order="1"), differs in an argument in `same`'),
        (AFTER, [build_tool_call("lookup"), build_tool_call("refund")], "'order' was not passed"),
        ({"after": "refund"}, [REFUND], "refund was not called before it"),
        ({"after": {"any_of": ["escalate", "lookup"]}}, [LOOKUP, REFUND], None),
        (
            {"after": {"name": "lookup", "result_includes": {"verified": True}}},
            [LOOKUP, REFUND],
            "result.verified: expected true, got false",
        ),
        (NOT_AFTER, [REFUND, LOOKUP, OTHER_REFUND], None),
        (NOT_AFTER, [DENIED_LOOKUP, REFUND], None),
        (NOT_AFTER, [FAILED_LOOKUP, REFUND], 'lookup(order="1") was called before it, in turn 1'),
        (NOT_AFTER, [build_tool_call("lookup"), REFUND], "lookup() was called before it"),
        ({"at_most": 0}, [REFUND], "call 1 of 1"),
        ({"at_most": 1}, [REFUND.replace(error="timeout"), OTHER_REFUND], "`at_most: 1`: it is call 2 of 2"),
        ({"at_most": 1, "same": ["order"]}, [REFUND, OTHER_REFUND], None),
        ({"at_most": 1, "same": ["order"]}, [REFUND, OTHER_REFUND, REFUND], "call 2 of 2"),
        ({"at_most": 1, "same": ["order"]}, [REFUND, build_tool_call("refund", order=1)], "call 2 of 2"),
        ({"not_after": {"name": "lookup", "result_includes": {"fraud": True}}}, [LOOKUP, REFUND], None),
        ({"arguments_include": {"amount": {"$lte": 50}}}, [REFUND, OTHER_REFUND], None),
        ({"arguments_include": {"amount": {"$lte": 50}}}, [build_tool_call("refund", amount="49.90")], None),
        (
            {"arguments_include": {"amount": {"$lte": 50}}},
            [build_tool_call("refund", amount="50.10")],
            "50.10",
        ),
        ({"arguments_include": {"amount": {"$lt": 50}}}, [OTHER_REFUND, REFUND], '{"$lt": 50}, got 50'),
        (
            {"arguments_include": {"amount": {"$lte": {"$from": "lookup.result.total"}}}},
            [LOOKUP, OTHER_REFUND, REFUND],
            '"values": [40]}}, got 50',
        ),
    ],
)
def test_rule_reports_violating_call(constraints, calls, message):
    result = evaluate_rule(constraints, calls)
    assert result.outcome == ("failed" if message else "passed")
    if message:
        assert message in result.reason
        (violation,) = result.evidence.violations
        assert calls[violation.call_index].name == "refund"


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({}, "checks nothing"),
        ({"same": ["order"]}, "no other call to compare"),
        ({"at_most": True}, "valid integer"),
        ({"afterr": "lookup"}, "Did you mean 'after'"),
        ({"after": {"any_order": ["a", "b"]}}, "write a rule for each"),
        ({"not_after": "fetch_*"}, "no wildcard"),
        ({"arguments_include": {"amount": {"$max": 5}}}, "unknown operator"),
    ],
)
def test_malformed_rule_is_refused(constraints, message):
    with pytest.raises(InputError, match=message):
        evaluate_rule(constraints, [REFUND])


@pytest.mark.parametrize(
    ("step_fields", "message"),
    [
        ({"arguments_include": {"ordr": "1"}}, "Did you mean 'order'?"),
        ({"arguments_include": {"order": 1}}, 'expected 1, got "1", which has another type'),
        ({"result_includes": {"verifed": False}}, "Did you mean 'verified'?"),
    ],
)
def test_not_after_that_cannot_match_is_error(step_fields, message):
    result = evaluate_rule({"not_after": {"name": "lookup", **step_fields}}, [LOOKUP, REFUND])
    assert result.outcome == "error"
    assert message in result.reason


def test_wrong_tool_name_is_error():
    assert "Did you mean 'lookup'" in evaluate_rule({"not_after": "lookUp"}, [LOOKUP, REFUND]).reason
    tools = [ToolSpec(name="lookup"), ToolSpec(name="reimburse")]
    result = evaluate_rule({"at_most": 1}, [LOOKUP], tools=tools)
    assert result.outcome == "error"
    assert "no tool named 'refund'" in result.reason


def test_rules_enter_fingerprint():
    cases = [Case(scenario_id="case", rules=[{"call": "refund", "at_most": count}]) for count in (0, 1)]
    assert len({case.compute_fingerprint() for case in [*cases, Case(scenario_id="case")]}) == 3


def test_documented_rules_and_policy_gate_recordings(project):
    project.write(
        "refund.json", build_messages("Refund it.", "Done.", calls=[("issue_refund", {"amount": 900})])
    )
    rules = read_code_blocks("docs/rules.md", "yaml")[0].text
    project.write("cases.golden.yaml", f"scenario_id: refund\nsession: refund.json\n{rules}")
    run = project.run("--agenteval-html", "report.html")
    assert run.get_outcomes("Check.Rules") == {"refund": ["failed"]}, run
    assert run.report["results"][0]["evidence"]["violation_count"] == 3
    assert "verify was not called before it" in (project.directory / "report.html").read_text()

    project.configure(read_code_blocks("docs/rules.md", "toml")[0].text)
    evaluation = project.run_cli("evaluate", "refund.json", "--stack", "policy")
    assert evaluation.status == 1, evaluation


def find_airline_violations(messages):
    """Count the violations of each policy directly on the messages, without the package."""
    counts = Counter()
    user_ids = set()
    reservations = {}
    cancelled_ids = set()
    for message, reply in itertools.pairwise(messages):
        for call in message.get("tool_calls") or []:
            name = call["function"]["name"]
            arguments = call["function"]["arguments"]
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            reservation_id = arguments.get("reservation_id")
            if name in ("book_reservation", "send_certificate"):
                counts["user_first"] += arguments["user_id"] not in user_ids
            if name.startswith(("update_reservation_", "cancel_reservation")):
                counts["reservation_first"] += reservation_id not in reservations
                counts["cancelled_is_final"] += reservation_id in cancelled_ids
            if name == "update_reservation_flights":
                counts["no_certificate_for_changes"] += arguments["payment_id"].startswith("certificate")
            if name == "cancel_reservation":
                versions = reservations.get(reservation_id, [])
                counts["cancellation_allowed"] += not any(map(is_cancellable, versions))
                cancelled_ids.add(reservation_id)
            if name == "get_user_details" and reply["content"].startswith("{"):
                user_ids.add(arguments["user_id"])
            if name == "get_reservation_details" and reply["content"].startswith("{"):
                reservations.setdefault(reservation_id, []).append(json.loads(reply["content"]))
    return +counts


def is_cancellable(reservation):
    is_recent = reservation["created_at"] >= "2024-05-14T15:00:00"
    return is_recent or reservation["cabin"] == "business" or reservation["insurance"] == "yes"


def test_airline_policy_agrees_with_independent_count(project):
    policy = (REPOSITORY / "examples/tau_bench/airline_policy.toml").read_text()
    project.write("pyproject.toml", policy)
    policy_names = list(tomllib.loads(policy)["tool"]["agenteval"]["evaluators"])
    read_runs = runpy.run_path(REPOSITORY / "examples/tau_bench/make_suite.py")["read_runs"]
    results = json.loads(require_public_data("tau-bench-airline/gpt-4o-airline.json").read_text())
    total_counts = Counter()
    for task, trial, _, messages, _ in read_runs(results):
        scores = list(evaluate(Session.from_messages(messages), policy_names))
        assert {score.outcome for score in scores} <= {"passed", "failed"}, scores
        counts = Counter(
            {score.dimension: score.evidence.violation_count for score in scores if score.evidence}
        )
        assert counts == find_airline_violations(messages), (task, trial)
        total_counts += counts
    assert total_counts == {
        "cancellation_allowed": 7,
        "reservation_first": 3,
        "no_certificate_for_changes": 1,
    }
