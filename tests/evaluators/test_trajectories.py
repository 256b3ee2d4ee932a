import datetime
import itertools
import json
import re
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.catalog import build_session, build_tool_call, get_single_result
from harness.data import require_public_data
from harness.docs import read_code_blocks
from pytest_agenteval import Case, InputError, Session, ToolCall, Turn, evaluate, load_cases
from pytest_agenteval.evaluators import matching, step_comparison
from pytest_agenteval.evaluators.step_index import StepIndex
from pytest_agenteval.evaluators.tool_names import describe_misspelling
from pytest_agenteval.evaluators.trajectory_diff import align_steps, describe_mismatch
from pytest_agenteval.model.session import ToolSpec

pytestmark = pytest.mark.usefixtures("project")
EXACT, IN_ORDER, ANY_ORDER = ORDERS = [
    f"Builtin.Trajectory{order}Match" for order in ("ExactOrder", "InOrder", "AnyOrder")
]


def build_session_with_calls(calls):
    return build_session(
        "Done.", calls=[build_tool_call(item) if isinstance(item, str) else item for item in calls]
    )


def evaluate_matchers(expected, actual):
    """Return "P" (passed) or "F" (failed) for the exact-order, in-order and any-order matchers."""
    results = evaluate(build_session_with_calls(actual), ORDERS, expected_trajectory=expected)
    return "".join({"passed": "P", "failed": "F"}[result.outcome] for result in results)


def build_step(name, **expected_arguments):
    return {"name": name, "arguments": expected_arguments}


@pytest.mark.parametrize(
    ("expected", "actual", "outcome"),
    [
        ("ab", "ab", "PPP"),
        ("ab", "axb", "FPP"),
        ("ab", "ba", "FFP"),
        ("ab", "aba", "FPP"),
        ("ab", "a", "FFF"),
        ("aa", "aa", "PPP"),
        ("aa", "a", "FFF"),
        ("a", "aa", "FPP"),
        ("", "", "PPP"),
        ("", "a", "FFF"),
        (["a", {"any_order": ["b", "c"]}, "d"], "acbd", "PPP"),
        (["a", {"any_order": ["b", "c"]}, "d"], "abcd", "PPP"),
        (["a", {"any_order": ["b", "c"]}, "d"], "abdc", "FFP"),
    ],
)
def test_matchers_handle_order_repeats_and_groups(expected, actual, outcome):
    assert evaluate_matchers(list(expected), list(actual)) == outcome


@pytest.mark.parametrize("expected", [*itertools.permutations(["search", build_step("search", q="returns")])])
@pytest.mark.parametrize("queries", [("returns", "fees"), ("fees", "returns")])
def test_unconstrained_step_does_not_consume_call_of_constrained_step(expected, queries):
    actual = [build_tool_call("search", q=query) for query in queries]
    assert evaluate_matchers(list(expected), actual)[2] == "P"
    assert evaluate_matchers([{"any_order": list(expected)}], actual) == "PPP"


@pytest.mark.parametrize(
    ("expected", "actual", "is_match"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ({"a": 12.5}, '{"a": 12.5}', True),
        ({"a": 12.5}, {"a": 125}, False),
        ({"a": 5}, {"a": 5.0}, True),
        ({"a": 5}, {"a": "5"}, False),
        ({"a": True}, {"a": 1}, False),
        ({"a": [0]}, {"a": [False]}, False),
        ({"a": None}, {}, False),
        ({}, {"a": None}, False),
        ({"a": [1, 2]}, {"a": [2, 1]}, False),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, False),
        ({"a": 1}, "{not json", False),
        ({"a": {"$any": True}}, {"a": [None]}, True),
        ({"a": {"$any": True}}, {}, False),
        ({"a": {"$regex": r"^A\d$"}}, {"a": "A7"}, True),
        ({"a": {"$regex": r"^A\d$"}}, {"a": "A77"}, False),
        ({"a": {"$regex": "None|null"}}, {"a": None}, False),
        ({"a": {"$approx": 0.3}}, {"a": 0.1 + 0.2}, True),
        ({"a": {"$approx": 40, "$abs": 0.5}}, {"a": 40.5}, True),
        ({"a": {"$approx": 40, "$abs": 0.5}}, {"a": 40.6}, False),
        ({"a": {"$approx": 1}}, {"a": True}, False),
        ({"a": ANY}, {"a": 3}, True),
        ({"a": pytest.approx(3.0)}, {"a": 3}, True),
        ({"a": datetime.date(2024, 5, 20)}, {"a": "2024-05-20"}, True),
        ({"a": "退款 ✅"}, {"a": "退款 ✅"}, True),
    ],
)
def test_arguments_are_compared_as_json(expected, actual, is_match):
    call = ToolCall(name="refund", arguments=actual, id="any id")
    assert evaluate_matchers([build_step("refund", **expected)], [call]) == ("PPP" if is_match else "FFF")


def test_arguments_include_allows_extra_keys_at_top_level_only():
    expected = [{"name": "notify", "arguments_include": {"to": {"id": 1}}}]
    assert evaluate_matchers(expected, [build_tool_call("notify", to={"id": 1}, note="x")]) == "PPP"
    assert evaluate_matchers(expected, [build_tool_call("notify", to={"id": 1, "cc": 2})]) == "FFF"


@pytest.mark.parametrize(
    ("matcher", "expected", "actual", "message"),
    [
        (
            EXACT,
            ["lookup", build_step("refund", order="A7", amount=20)],
            ["lookup", build_tool_call("refund", order="A7", amount=200)],
            "step 2, refund: amount: expected 20, got 200\n"
            "expected: lookup, refund\nactual:   lookup, refund",
        ),
        (
            ANY_ORDER,
            [build_step("book", legs=[{"day": "05-20"}], note={"$any": True})],
            [build_tool_call("book", legs=[{"day": "05-21"}], seat=3)],
            'step 1, book: legs[0].day: expected "05-20", got "05-21"\n'
            'step 1, book: note: expected {"$any": true}, but it was not passed\n'
            "step 1, book: seat: not expected, got 3\nexpected: book\nactual:   book",
        ),
        (
            EXACT,
            ["refund"],
            ["refund", build_tool_call("refund", amount=5)],
            "call 2, refund(amount=5): not expected\nexpected: refund\nactual:   refund, refund\n"
            "Builtin.TrajectoryInOrderMatch would accept this.",
        ),
        (
            EXACT,
            list("ab"),
            list("bab"),
            "call 1, b(): not expected\nexpected: a, b\nactual:   b, a, b\n"
            "Builtin.TrajectoryInOrderMatch would accept this.",
        ),
        (
            IN_ORDER,
            list("abcd"),
            list("babdc"),
            "step 4, d: called before c, not after it\nexpected: a, b, c, d\nactual:   b, a, b, d, c\n"
            "Builtin.TrajectoryAnyOrderMatch would accept this.",
        ),
        (
            IN_ORDER,
            [{"any_order": ["a", build_step("b", x=1)]}],
            [],
            "step 1, a: not called\nstep 2, b(x=1): not called\nexpected: (a & b)\nactual:   no tool call",
        ),
        (
            ANY_ORDER,
            [],
            ["refund"],
            "call 1, refund(): not expected\nexpected: no tool call\nactual:   refund",
        ),
    ],
)
def test_failure_reason_describes_differences(matcher, expected, actual, message):
    assert (
        get_single_result(
            evaluate(build_session_with_calls(actual), matcher, expected_trajectory=expected)
        ).reason
        == message
    )


def test_documented_trajectory_matches(project):
    project.write(
        "page.golden.yaml", f"scenario_id: page\n{read_code_blocks('docs/evaluators.md', 'yaml')[0].text}"
    )
    expected = get_single_result(load_cases("page.golden.yaml")).expected_trajectory
    refund = build_tool_call("issue_refund", order="1042", amount=39.9, note="Late.")
    assert (
        evaluate_matchers(
            expected,
            ["lookup_order", refund, "close_ticket", build_tool_call("notify", channel="email", to=1)],
        )
        == "PPP"
    )


def test_missing_expected_trajectory_raises_input_error():
    with pytest.raises(InputError, match="needs `expected_trajectory`"):
        evaluate(build_session("Bye."), EXACT)


def test_unobserved_tool_calls_are_error_for_empty_trajectory():
    unobserved = Session(turns=[Turn(input="Thanks, bye.", response="Bye.")])
    assert {result.outcome for result in evaluate(unobserved, ORDERS, expected_trajectory=[])} == {"error"}


def test_turn_trajectory_is_compared_with_that_turn_only():
    turns = [{"expected_trajectory": ["a"]}, {"expected_trajectory": ["a"]}]
    result = get_single_result(
        evaluate(
            build_session("One.", "Two.", calls=[build_tool_call("a"), build_tool_call("a")]),
            ANY_ORDER,
            turns=turns,
        )
    )
    assert result.reason == "turn 2: step 1, a: not called\nexpected: a\nactual:   no tool call"


def configure_tool_filter(project, tools, extra_settings=""):
    project.configure(
        f'[tool.agenteval.evaluators.writes]\nbase = "{EXACT}"\ntools = {json.dumps(tools)}\n{extra_settings}'
    )


def test_tools_option_filters_steps_and_calls(project):
    configure_tool_filter(project, ["issue_refund"])

    def evaluate_outcome(expected, actual):
        return get_single_result(
            evaluate(build_session_with_calls(actual), "writes", expected_trajectory=expected)
        ).outcome

    assert (
        evaluate_outcome(["search", {"any_order": ["think", "issue_refund"]}], ["lookup", "issue_refund"])
        == "passed"
    )
    assert evaluate_outcome(["issue_refund"], ["issue_refund", "issue_refund"]) == "failed"
    assert evaluate_outcome(["search"], ["lookup"]) == "passed"
    assert evaluate_outcome(["search"], ["issue_refund"]) == "failed"


def test_misspelled_name_in_tools_option_is_reported(project):
    configure_tool_filter(project, ["isue_refund"])
    with pytest.raises(InputError, match=r"'isue_refund'. Did you mean 'issue_refund'"):
        evaluate(build_session_with_calls([]), "writes", expected_trajectory=["issue_refund"])
    assert (
        get_single_result(
            evaluate(build_session_with_calls(["issue_refund"]), "writes", expected_trajectory=[])
        ).outcome
        == "error"
    )
    configure_tool_filter(project, ["isue_refund"], 'known_tools = ["isue_refund"]')
    assert (
        get_single_result(
            evaluate(build_session_with_calls(["issue_refund"]), "writes", expected_trajectory=[])
        ).outcome
        == "passed"
    )


def test_tools_option_with_only_unknown_tools_is_error(project):
    def evaluate_outcome(tool_names, expected=("search",)):
        session = build_session_with_calls(["search"]).replace(
            tools=[ToolSpec(name=name) for name in tool_names]
        )
        return get_single_result(evaluate(session, "writes", expected_trajectory=expected)).outcome

    configure_tool_filter(project, ["issue_refund"])
    assert evaluate_outcome(["search", "book"]) == "error"
    assert evaluate_outcome(["search", "book"], ["issue_refund"]) == "failed"
    assert (
        evaluate_outcome(["search", "issue_refund"])
        == evaluate_outcome(["search"])
        == evaluate_outcome([])
        == "passed"
    )
    configure_tool_filter(project, ["issue_refund"], 'known_tools = ["issue_refund"]')
    assert evaluate_outcome(["search", "book"]) == "passed"


def test_tools_option_is_validated_against_decorated_tools(project):
    project.write(
        "hotel.py",
        """
        from pytest_agenteval import tool

        @tool
        def search(): ...

        @tool
        def book(): ...

        def agent(message):
            return search()
        """,
    )
    project.write_golden({"scenario_id": "looks", "input": "Any room?", "expected_trajectory": ["search"]})
    settings = f'agent = "hotel:agent"\nstack = "writes"\nevaluators.writes.base = "{EXACT}"\n'
    project.configure(f'{settings}evaluators.writes.tools = ["issue_refund"]')
    run = project.run()
    assert (run.status, run.get_outcomes()) == (1, {"looks": ["error"]})
    assert "so that name would match no call. Choose from: book, search." in run.output
    project.configure(f'{settings}evaluators.writes.tools = ["issue_refund", "book"]')
    assert project.run().status == 1
    project.configure(f'{settings}evaluators.writes.tools = ["book"]')
    assert project.run().status == 0


def test_real_tool_names_are_not_reported_as_misspellings():
    text = "".join(
        path.read_text("utf-8") for path in require_public_data("tau-bench-airline").rglob("*.json*")
    )
    names = {part.partition('"')[0] for part in text.replace('": "', '":"').split('"name":"')[1:]}
    assert len(names) >= 10
    assert [name for name in names if describe_misspelling([name], names - {name}, [])] == []


# Strategies for the oracle, which tries every assignment of steps to distinct calls.
NAMES = st.sampled_from("ab")
VALUES = st.sampled_from([0, 1, 1.0, True, "x"])
ARGUMENTS = st.dictionaries(st.sampled_from("pq"), VALUES)
PATTERNS = st.dictionaries(st.sampled_from("pq"), VALUES | st.just({"$any": True}), max_size=1)
RAW_STEPS = st.one_of(
    st.fixed_dictionaries({"name": NAMES}),
    st.fixed_dictionaries({"name": NAMES, "arguments": PATTERNS}),
    st.fixed_dictionaries({"name": NAMES, "arguments_include": PATTERNS}),
)
GROUPS = st.lists(st.lists(RAW_STEPS, min_size=1, max_size=3), max_size=3).filter(
    lambda groups: sum(map(len, groups)) <= 5
)


def matches_raw_step(raw_step, call):
    expected_arguments = raw_step.get("arguments", raw_step.get("arguments_include", {}))
    if raw_step["name"] != call.name or (
        "arguments" in raw_step and expected_arguments.keys() != call.arguments.keys()
    ):
        return False
    return all(
        key in call.arguments
        and (
            value == {"$any": True}
            or (value, value is True) == (call.arguments[key], call.arguments[key] is True)
        )
        for key, value in expected_arguments.items()
    )


def compute_oracle_results(groups, calls):
    ranked_steps = [(rank, raw_step) for rank, step_group in enumerate(groups) for raw_step in step_group]
    if not ranked_steps:
        return [not calls] * 3
    matches_any_order = ordered = False
    for call_indexes in itertools.permutations(range(len(calls)), len(ranked_steps)):
        if all(
            matches_raw_step(raw_step, calls[call_index])
            for (_, raw_step), call_index in zip(ranked_steps, call_indexes, strict=True)
        ):
            ranks = [
                rank
                for _, (rank, _) in sorted(
                    zip(call_indexes, ranked_steps, strict=True), key=lambda pair: pair[0]
                )
            ]
            matches_any_order = True
            ordered = ordered or ranks == sorted(ranks)
    return [ordered and len(ranked_steps) == len(calls), ordered, matches_any_order]


@st.composite
def generate_trajectory(draw):
    """Generate step groups and calls that mostly match them, so that every outcome occurs."""
    groups = draw(GROUPS)
    calls = []
    for raw_step in itertools.chain(*groups):
        expected_arguments = raw_step.get("arguments", raw_step.get("arguments_include", {}))
        argument_values = {
            key: draw(VALUES) if isinstance(value, dict) else value
            for key, value in expected_arguments.items()
        }
        extra = {} if "arguments" in raw_step else draw(ARGUMENTS)
        calls.append(build_tool_call(raw_step["name"], **extra | argument_values))
    for _ in range(draw(st.integers(0, 1))):
        calls.insert(draw(st.integers(0, len(calls))), build_tool_call(draw(NAMES), **draw(ARGUMENTS)))
    calls = draw(st.just(calls) | st.permutations(calls))
    return groups, calls[draw(st.integers(0, 1)) :]


def parse_steps(raw_steps):
    return Case(scenario_id="case", expected_trajectory=raw_steps).expected_trajectory


def check_against_oracle(trajectory):
    groups, calls = trajectory
    steps = parse_steps(
        [step_group[0] if len(step_group) == 1 else {"any_order": step_group} for step_group in groups]
    )
    actual = [
        matches(steps, calls)
        for matches in (matching.matches_exact_order, matching.matches_in_order, matching.matches_any_order)
    ]
    assert actual == compute_oracle_results(groups, calls)
    for matched, (ordered, extras) in zip(actual, [(True, False), (True, True), (False, True)], strict=True):
        if not matched:
            rows = align_steps(steps, calls, ordered=ordered, extras_allowed=extras)
            assert describe_mismatch(steps, calls, rows).startswith(("step ", "call "))
            assert sorted(row.call_index for row in rows if row.actual_state) == list(range(len(calls)))


def test_matchers_agree_with_brute_force_oracle():
    given(generate_trajectory())(check_against_oracle)()


def test_step_index_returns_every_matching_step():
    atoms = st.sampled_from(
        [*"ab1.^$*+?{}]-|", "{2}", "{,1}", "[ab]", "[]a]", "(a)", *(f"\\{character}" for character in ".db]")]
    )
    patterns = st.lists(atoms, max_size=5).map("".join).filter(is_valid_regex)
    numbers = st.integers(-9, 9) | st.floats(-9, 9) | st.floats(allow_nan=False, allow_infinity=False)
    tolerances = dict.fromkeys(["$abs", "$rel"], st.sampled_from([0, 0.5, 1, 2, 1e300]))
    operators = st.fixed_dictionaries({"$regex": patterns}) | st.fixed_dictionaries(
        {"$approx": numbers}, optional=tolerances
    )

    @given(st.lists(operators, min_size=8), st.lists(numbers | st.text("ab1.{}]-", max_size=6), min_size=8))
    def check_property(operators, values):
        steps = parse_steps([build_step("a", n=operator) for operator in operators])
        index = StepIndex(steps)
        for call in (build_tool_call("a", n=value) for value in values):
            matching_indexes = {
                step_index
                for step_index, item in enumerate(steps)
                if step_comparison.matches_step(item, call)
            }
            assert matching_indexes <= {*index.iter_candidates(call)}

    check_property()


def is_valid_regex(pattern):
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


def test_unordered_matching_is_maximum():
    @given(st.lists(st.sets(st.integers(0, 5), min_size=1), max_size=6), st.permutations(range(6)))
    def check_property(digit_sets, order):
        patterns = [f"^[{''.join(map(str, sorted(digits)))}]$" for digits in digit_sets]
        steps = parse_steps([build_step("a", n={"$regex": pattern}) for pattern in patterns])
        call_by_step = matching.find_unordered_matching(steps, [build_tool_call("a", n=n) for n in order])
        max_size = max(
            sum(map(set.__contains__, digit_sets, choice, strict=False))
            for choice in itertools.permutations(range(6))
        )
        assert len(set(call_by_step.values())) == len(call_by_step) == max_size
        assert all(order[call_index] in digit_sets[index] for index, call_index in call_by_step.items())

    check_property()


@pytest.mark.parametrize("matcher", ORDERS)
@pytest.mark.parametrize(
    "shape",
    [
        "by_name",
        "by_argument",
        "by_rule",
        "by_approx",
        "by_regex",
        "half_and_one_missing",
        "reversed",
        "all_wrong",
    ],
)
def test_thousand_calls_need_few_comparisons(monkeypatch, matcher, shape):
    comparisons = []
    iter_mismatches = step_comparison._iter_step_mismatches
    monkeypatch.setattr(
        step_comparison,
        "_iter_step_mismatches",
        lambda *pair: comparisons.append(1) or iter_mismatches(*pair),
    )
    calls = [build_tool_call("search", kind="order", where={"n": [n]}) for n in range(1000)]
    turns = [Turn(input="More.", response="Here.", tool_calls=calls[n : n + 2]) for n in range(0, 1000, 2)]
    exact = [build_step("search", kind="order", where={"n": [n]}) for n in range(1000)]

    def build_group(operators):
        return [
            {
                "any_order": [
                    build_step("search", kind="order", where={"n": [operator]}) for operator in operators
                ][::-1]
            }
        ]

    expected, passes = {
        "by_name": (["search"] * 1000, True),
        "by_argument": ([{"any_order": exact[::-1]}], True),
        "by_rule": (
            [build_step("search", kind="order", where={"n": [{"$approx": n}]}) for n in range(1000)],
            True,
        ),
        "by_approx": (build_group({"$approx": n, "$abs": 0.4} for n in range(1000)), True),
        "by_regex": (build_group({"$regex": rf"^\s*{n}$"} for n in range(1000)), True),
        "half_and_one_missing": (["search"] * 500 + ["refund"], False),
        "reversed": (exact[::-1], matcher == ANY_ORDER),
        "all_wrong": (
            [build_step("search", kind="order", where={"n": [-n - 1]}) for n in range(1000)],
            False,
        ),
    }[shape]
    result = get_single_result(evaluate(Session(turns=turns), matcher, expected_trajectory=expected))
    assert result.outcome == ("passed" if passes else "failed")
    assert len(comparisons) < 25_000
    assert len(result.reason) < 2000
