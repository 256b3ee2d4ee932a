"""`any_of`, `optional`, `result_includes` and `$from` in a trajectory."""

import itertools
import json
import random
from collections import Counter

import pytest

from harness.catalog import build_session, build_tool_call, get_outcomes, get_single_result
from harness.docs import read_code_blocks
from pytest_agenteval import Case, InputError, Session, ToolCall, Turn, evaluate
from pytest_agenteval.evaluators import matching
from pytest_agenteval.evaluators.step_selection import select_closest_steps
from pytest_agenteval.evaluators.trajectory_diff import align_steps, describe_mismatch
from pytest_agenteval.formats.yaml_reader import parse_yaml

pytestmark = pytest.mark.usefixtures("project")
EXACT = "Builtin.TrajectoryExactOrderMatch"
MATCHERS = [matching.matches_exact_order, matching.matches_in_order, matching.matches_any_order]
NUMBERS_BY_OPERATOR = {
    '{"$in": [0, 2]}': {0, 2},
    '{"$gt": 0, "$lte": 2}': {1, 2},
    '{"$not": 2}': {0, 1},
    "1": {1},
    '{"$gt": 0}': {1, 2},
    '{"$lte": 1}': {0, 1},
}


def generate_step(generator, depth, is_in_group=False):
    kind = generator.choice(["call", "call", "any_of", "any_order"]) if depth else "call"
    step = {"optional": generator.random() < 0.25}
    if kind == "any_order":
        return step | {kind: [generate_step(generator, depth - 1, True) for _ in range(2)]}
    if kind == "any_of":
        lengths = [1 if is_in_group else generator.randint(1, 2) for _ in range(2)]
        alternatives = [[generate_step(generator, depth - 1, is_in_group) for _ in range(n)] for n in lengths]
        return step | {kind: alternatives}
    if generator.random() < 0.5:
        step["arguments"] = {"n": json.loads(generator.choice(list(NUMBERS_BY_OPERATOR)))}
    return step | {"name": generator.choice("ab"), "fails": generator.random() < 0.1}


def list_sequences(steps):
    """Return every sequence of single-call steps that `steps` allow."""
    sequences_by_step = []
    for step in steps:
        if "any_order" in step:
            orders = map(itertools.permutations, list_sequences(step["any_order"]))
            sequences = list(itertools.chain(*orders))
        elif "any_of" in step:
            sequences = list(itertools.chain(*map(list_sequences, step["any_of"])))
        else:
            sequences = [(step,)]
        sequences_by_step.append(sequences + [()] * step["optional"])
    return [tuple(itertools.chain(*parts)) for parts in itertools.product(*sequences_by_step)]


def get_allowed_numbers(step):
    return NUMBERS_BY_OPERATOR[json.dumps(step["arguments"]["n"])] if "arguments" in step else {0, 1, 2}


def is_match(step, call):
    has_same_outcome = (step["name"], step["fails"]) == (call.name, call.error is not None)
    return has_same_outcome and call.arguments["n"] in get_allowed_numbers(step)


def match_by_brute_force(sequences, calls):
    retried_indexes = {
        index
        for index, call in enumerate(calls)
        if call.error and call.replace(error=None) in calls[index + 1 :]
    }
    outcomes = [False] * 3
    for sequence in sequences:
        candidates = [
            [index for index, call in enumerate(calls) if is_match(step, call)] for step in sequence
        ]
        for indexes in itertools.product(*candidates):
            if len(set(indexes)) == len(indexes):
                is_ordered = list(indexes) == sorted(indexes)
                outcomes[0] |= is_ordered and len({*indexes, *retried_indexes}) == len(calls)
                outcomes[1] |= is_ordered
                outcomes[2] = True
    return outcomes


def generate_calls(generator, sequence):
    """Return calls that match `sequence`, with at most one insertion, removal or change of order."""
    calls = [
        ToolCall(
            name=step["name"],
            arguments={"n": generator.choice(sorted(get_allowed_numbers(step)))},
            error="locked" if step["fails"] else None,
        )
        for step in sequence
    ]
    index = generator.randint(0, len(calls))
    match generator.choice(["keep", "insert", "remove", "shuffle"]):
        case "insert":
            error = generator.choice([None, "locked"])
            calls.insert(index, ToolCall(name=generator.choice("ab"), arguments={"n": 1}, error=error))
        case "remove":
            del calls[index - 1 : index]
        case "shuffle":
            generator.shuffle(calls)
    return calls


def test_matchers_agree_with_brute_force():
    generator = random.Random(16)
    outcome_counts = Counter()
    while outcome_counts.total() < 1500:
        raw_steps = [
            generate_step(generator, generator.randint(0, 2)) for _ in range(generator.randint(1, 3))
        ]
        if json.dumps(raw_steps).count('"name"') > 7:
            continue
        sequences = list_sequences(raw_steps)
        calls = generate_calls(generator, generator.choice(sequences))
        steps = Case(scenario_id="case", expected_trajectory=raw_steps).expected_trajectory
        outcomes = [matches(steps, calls) for matches in MATCHERS]
        assert outcomes == match_by_brute_force(sequences, calls), (raw_steps, calls)
        outcome_counts[tuple(outcomes)] += 1
        for index in (index for index, outcome in enumerate(outcomes) if not outcome):
            closest_steps = select_closest_steps(steps, calls, keeps_optional=index == 0)
            rows = align_steps(closest_steps, calls, ordered=index < 2, extras_allowed=index > 0)
            assert describe_mismatch(closest_steps, calls, rows).startswith(("step ", "call "))
    assert len(outcome_counts) == 4
    assert min(outcome_counts.values()) > 20


def evaluate_documented_trajectory(*calls):
    blocks = read_code_blocks("docs/evaluators.md", "yaml")
    text = next(block.text for block in blocks if "any_of" in block.text)
    return get_single_result(evaluate(build_session("Done.", calls=calls), EXACT, **parse_yaml(text, "docs")))


def test_failure_names_closest_alternative_and_referenced_values():
    lookup = build_tool_call("get_order", result='{"id": "1042", "total": 40}')
    refund = build_tool_call("issue_refund", order="1042", amount=40, reason="lost")
    assert evaluate_documented_trajectory(lookup, refund).outcome == "passed"
    assert evaluate_documented_trajectory(lookup, build_tool_call("read_policy"), refund).outcome == "passed"
    result = evaluate_documented_trajectory(
        lookup, refund.replace(arguments=refund.arguments | {"order": "7"})
    )
    assert result.reason.splitlines() == [
        'step 2, issue_refund: order: expected {"$from": "get_order.result.id", "values": ["1042"]}, got "7"',
        "expected: (get_order | find_customer, get_order), read_policy (optional), issue_refund",
        "actual:   get_order, issue_refund",
    ]
    assert result.evidence.alignments[0].steps[1].actual_arguments == {"order": "7"}


@pytest.mark.parametrize(
    ("path", "lookup_fields", "outcome"),
    [
        ("result.id", {"result": {"id": "1042"}}, "passed"),
        ("result.id", {"result": "{'id': '1042'}"}, "passed"),
        ("result.id", {"result": {"content": [{"type": "text", "text": '{"id": "1042"}'}]}}, "passed"),
        ("result.orders.id", {"result": {"orders": [{"id": "7"}, {"id": "1042"}]}}, "passed"),
        ("result.orders.0.id", {"result": {"orders": [{"id": "7"}, {"id": "1042"}]}}, "failed"),
        ("result.ids", {"result": {"ids": ["7", "1042"]}}, "passed"),
        ("arguments.order", {"arguments": {"order": "1042"}}, "passed"),
        ("result.id", {"result": {"id": 1042}}, "failed"),
        ("result.id", {"result": {"id": {"$any": True}}}, "failed"),
        ("result.id", {"result": {"id": "1042"}, "error": "locked"}, "failed"),
    ],
)
def test_reference_reads_earlier_turn_and_filtered_tool(project, path, lookup_fields, outcome):
    project.configure(f'evaluators.writes = {{ base = "{EXACT}", tools = ["refund"] }}')
    calls = [ToolCall(name="shop.get", **lookup_fields), build_tool_call("refund", order="1042")]
    steps = [{"name": "refund", "arguments": {"order": {"$from": f"shop.get.{path}"}}}]
    turns = [Turn(response="Done.", tool_calls=[call]) for call in calls]
    assert get_outcomes(evaluate(Session(turns=turns), "writes", expected_trajectory=steps)) == [outcome]
    assert get_outcomes(evaluate(Session(turns=turns[::-1]), "writes", expected_trajectory=steps)) == [
        "failed"
    ]


def test_result_includes_names_differing_path():
    steps = [{"name": "verify", "result_includes": {"user": {"verified": True}}}]
    session = build_session(
        "Done.", calls=[build_tool_call("verify", {"user": {"verified": False, "id": 1}})]
    )
    result = get_single_result(evaluate(session, EXACT, expected_trajectory=steps))
    assert result.reason.startswith("step 1, verify: result.user.verified: expected true, got false\n")


def test_tool_filter_makes_choice_optional_if_alternative_has_no_such_tool(project):
    project.configure(f'evaluators.writes = {{ base = "{EXACT}", tools = ["refund"] }}')
    steps = [{"any_of": [["lookup", "refund"], "escalate"]}]
    for names, outcome in [(["escalate"], "passed"), (["refund"], "passed"), (["refund"] * 2, "failed")]:
        session = build_session("Done.", calls=map(build_tool_call, names))
        assert get_outcomes(evaluate(session, "writes", expected_trajectory=steps)) == [outcome]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"any_of": []}, "at least 1 item"),
        ({"any_of": ["a", []]}, "at least 1 item"),
        ({"any_of": ["a"], "name": "b"}, "either a `name`"),
        ({"any_of": ["a"], "result_includes": {"ok": True}}, "Move them into the `any_of` steps"),
        ({"any_order": [{"any_of": [["a", "b"]]}]}, "is not checked inside `any_order`"),
    ],
)
def test_malformed_choice_is_refused(step, message):
    with pytest.raises(InputError, match=message):
        evaluate(build_session("Done."), EXACT, expected_trajectory=[step])


def test_unset_fields_are_absent_from_dumps():
    case = Case(scenario_id="case", expected_trajectory=["lookup"])
    assert case.expected_trajectory[0].model_dump(exclude_none=True) == {"name": "lookup"}
    assert "rules" not in case.model_dump()
    assert "timing" not in ToolCall(name="lookup").model_dump()
