"""The projects in examples/agents, run individually and concurrently."""

import json
import shutil

import pytest

from harness.live import EXAMPLES

EXAMPLE_NAMES = sorted(path.parent.name for path in EXAMPLES.glob("*/pyproject.toml"))
INTEGRATIONS = [name for name in EXAMPLE_NAMES if name not in ("simulated_user", "adk_agent")]


@pytest.fixture
def examples(project):
    shutil.copytree(
        EXAMPLES, project.directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*")
    )
    return project


@pytest.mark.parametrize("example_name", EXAMPLE_NAMES)
def test_example_passes(examples, judge, example_name):
    if example_name == "adk_agent":
        pytest.importorskip("google.adk", reason="needs google-adk: run `tox -e adk`")
    judge.set_responses({"next": "continue", "message": "Refund it."}, {"next": "stop"})
    run = examples.run(example_name, "--agenteval-judge=openai:test")
    assert run.status == 0, run
    assert {result["outcome"] for result in run.report["results"]} == {"passed"}
    assert len(judge.requests) == (2 if example_name == "simulated_user" else 0)
    assert f"`{example_name}`" in (EXAMPLES / "README.md").read_text()


CONCURRENT_TESTS = """
    import json, runpy, sys, threading
    import pytest, shop
    from pytest_agenteval import Case, evaluator

    barrier = threading.Barrier(32)
    original_decide = shop.decide

    def decide_after_barrier(user_inputs, results):
        if len(user_inputs) == 1 and not results:
            barrier.wait(60)
        return original_decide(user_inputs, results)

    shop.decide = decide_after_barrier

    def load_agent(integration):
        sys.path.insert(0, integration)
        sys.modules.pop("offline", None)
        if integration != "http_endpoint":
            return runpy.run_path(f"{integration}/support.py")["agent"]
        service = runpy.run_path(f"{integration}/service.py")["Service"]("token")
        threading.Thread(target=service.serve_forever, daemon=True).start()
        return {
            "url": f"http://127.0.0.1:{service.server_port}",
            "headers": {"Authorization": "Bearer token"},
            "body": {"question": "{input}", "thread": "{session_id}"},
        }

    @evaluator
    def save_turns(session, case):
        turns = []
        for turn in session.turns:
            calls = [[call.name, call.arguments, call.result, bool(call.error)] for call in turn.tool_calls]
            turns.append([turn.input, turn.response, calls])
        with open(f"turns-{case.scenario_id}.json", "w") as file:
            json.dump(turns, file)
        return True

    def build_cases(integration):
        return [
            Case(
                scenario_id=f"{integration}-{index}",
                turns=[f"Where are {1000 + index} and {9000 + index}?", "Refund the first.", "Thanks."],
                # Every fourth case expects a refund of the next case's order.
                expected_trajectory=[
                    "lookup_order",
                    {"name": "lookup_order", "fails": True},
                    {"name": "issue_refund", "arguments": {"order": str(1000 + index + (index % 4 == 0))}},
                ],
            )
            for index in range(32)
        ]

    def make_test(integration):
        agent = load_agent(integration)

        stack = {"Builtin.TrajectoryExactOrderMatch": True, save_turns: True}

        @pytest.mark.agenteval(stack, cases=build_cases(integration))
        def test(case):
            return case.run(agent)

        return test

    for integration in INTEGRATIONS:
        globals()[f"test_{integration}"] = make_test(integration)
"""


def test_integrations_produce_identical_sessions_for_32_concurrent_cases(examples):
    examples.configure("concurrency = 32")
    examples.write("test_integrations.py", CONCURRENT_TESTS.replace("INTEGRATIONS", repr(INTEGRATIONS)))
    run = examples.run("test_integrations.py")
    outcomes = run.get_outcomes("Builtin.TrajectoryExactOrderMatch")
    assert outcomes == {
        f"{integration}-{index}": ["passed" if index % 4 else "failed"]
        for integration in INTEGRATIONS
        for index in range(32)
    }, run
    for name in outcomes:
        existing_order, missing_order = (str(base + int(name.partition("-")[2])) for base in (1000, 9000))
        shipped = f"Order {existing_order} shipped on Monday."
        refunded = f"Order {existing_order} is refunded."
        assert json.loads((examples.directory / f"turns-{name}.json").read_text()) == [
            [
                f"Where are {existing_order} and {missing_order}?",
                f"{shipped} I can't find the other.",
                [
                    ["lookup_order", {"order": existing_order}, shipped, False],
                    ["lookup_order", {"order": missing_order}, None, True],
                ],
            ],
            ["Refund the first.", refunded, [["issue_refund", {"order": existing_order}, refunded, False]]],
            ["Thanks.", "Happy to help.", []],
        ], name
