"""CPU time to check 1,000 tool calls. Run: python benchmarks/matching.py"""

import time

from pytest_agenteval import Session, ToolCall, Turn, evaluate

CALL_COUNT = 1000
NUMBERS = range(CALL_COUNT)
MATCHERS = [f"Builtin.Trajectory{order}Match" for order in ("ExactOrder", "InOrder", "AnyOrder")]
CALLS = [ToolCall(name="get", arguments={"id": number}, result={"next": number + 1}) for number in NUMBERS]
SESSION = Session(turns=[Turn(response="Done.", tool_calls=CALLS)])


def build_step(expected_id, **fields):
    return {"name": "get", "arguments": {"id": expected_id}, **fields}


def build_reversed_group(steps):
    return [{"any_order": list(steps)[::-1]}]


TRAJECTORIES = {
    "exact arguments": [build_step(number) for number in NUMBERS],
    "all wrong": [build_step(-number - 1) for number in NUMBERS],
    "equal optional steps": [{"name": "get", "optional": True}] * CALL_COUNT,
    "distinct optional steps": [build_step(number, optional=True) for number in NUMBERS],
    "any_of steps": [{"any_of": [build_step(-1), build_step(number)]} for number in NUMBERS],
    "any_of lists": [
        {"any_of": [[build_step(-1), "get"], [build_step(number), build_step(number + 1)]]}
        for number in NUMBERS[::2]
    ],
    "$in, reversed": build_reversed_group(build_step({"$in": [number, -1]}) for number in NUMBERS),
    "ranges, reversed": build_reversed_group(
        build_step({"$gte": number, "$lt": number + 2}) for number in NUMBERS
    ),
    "lower bounds, reversed": build_reversed_group(build_step({"$gte": number}) for number in NUMBERS),
    "results, reversed": build_reversed_group(
        {"name": "get", "result_includes": {"next": number + 1}} for number in NUMBERS
    ),
    "$from": ["get", *[build_step({"$from": "get.result.next"})] * (CALL_COUNT - 1)],
    "$from, all wrong": [build_step({"$from": "get.arguments.id"})] * CALL_COUNT,
}
RULES = [
    {"call": "get", "after": "get", "not_after": "get", "at_most": 1, "same": ["id"]},
    {"call": "get", "arguments_include": {"id": {"$from": "get.result.next"}}},
]


def measure_evaluation(evaluator, **references):
    """Return the seconds and the outcome of one evaluation, as text."""
    start_time = time.process_time()
    (result,) = evaluate(SESSION, evaluator, **references)
    return f"{time.process_time() - start_time:.2f} s, {result.outcome}"


if __name__ == "__main__":
    measure_evaluation(MATCHERS[0], expected_trajectory=[])  # Loads the evaluators.
    print("| Steps | Exact order | In order | Any order |\n|---|---|---|---|")
    for title, steps in TRAJECTORIES.items():
        cells = [measure_evaluation(matcher, expected_trajectory=steps) for matcher in MATCHERS]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    print(f"\nRules: {measure_evaluation('Check.Rules', rules=RULES)}")
