"""pytest-agenteval compared with its peers and with the lower bound (the floor), on one workload."""

from bench import build_judged_suite, build_trajectory_cases, format_json_lines, format_pyproject
from jobs.work import TRAJECTORY

BARE_TEST = """
import pytest
from work import TRAJECTORY

@pytest.mark.parametrize("calls", [list(TRAJECTORY) for _ in range(10_000)])
def test_trajectory(calls):
    assert calls == TRAJECTORY
"""
LIVE_AGENT = """
from pytest_agenteval import tool
from work import TRAJECTORY

TOOLS = [tool(name=name)(lambda order: {"order": order}) for name in TRAJECTORY]

def create_agent():
    def agent(message):
        for call_tool in TOOLS:
            call_tool(message)
        return "Done."
    return agent
"""


def measure_peers(bench):
    """200 cases of a 0.2 s agent, three dimensions, a 0.5 s judge"""
    bench.judge.configure()
    plugin = {}
    floor = {}
    peer = {}
    for limit in (16, 200):
        directory = bench.create_project(
            build_judged_suite(concurrency=8 if limit == 16 else 200, judge_concurrency=limit)
        )
        floor[limit] = bench.measure_median(
            [bench.get_executable("pytest-agenteval"), "floor.py"], directory, LIMIT=limit
        )
        peer[limit] = bench.measure_median(
            [bench.get_executable("pydantic-evals"), "with_pydantic_evals.py"], directory, LIMIT=limit
        )
        plugin[limit] = bench.measure_median(bench.build_pytest_command(), directory)
        for name, timings in (("floor", floor), ("pydantic-evals", peer), ("pytest-agenteval", plugin)):
            bench.print_result(f"{name}, {limit} in flight", timings[limit])
    revised = bench.measure_median(
        bench.build_pytest_command(),
        directory,
        setup=lambda: bench.measure_once(bench.build_pytest_command(), directory),
        REVISED=1,
    )
    bench.print_result("pytest-agenteval, after a tenth of the replies changed", revised)

    ratio = plugin[16].wall_seconds / floor[16].wall_seconds
    bench.check_target("16 in flight: within 10% of the floor", f"{ratio:.3f} x", ratio <= 1.1)
    ratio = plugin[16].cpu_seconds / peer[16].cpu_seconds
    bench.check_target("CPU: at most a third of pydantic-evals'", f"{ratio:.2f} x", ratio <= 1 / 3)
    ratio = peer[200].wall_seconds / plugin[200].wall_seconds
    bench.check_target("200 in flight: twice as fast as pydantic-evals", f"{ratio:.2f} x", ratio >= 2)
    ratio = peer[200].wall_seconds / revised.wall_seconds
    is_met = ratio >= 2.5 and revised.requests == 20
    bench.check_target("a tenth changed: 20 requests, 2.5 times as fast", f"{ratio:.2f} x", is_met)


def measure_beside_plugins(bench):
    """The same job, 16 in flight, with pytest-asyncio installed and pytest-cov measuring the agent"""
    bench.judge.configure()
    directory = bench.create_project(build_judged_suite())
    floor = bench.measure_median([bench.get_executable("with-plugins"), "floor.py"], directory, LIMIT=16)
    command = [bench.get_executable("with-plugins", "pytest"), "-q", "--agenteval", "--cov=work"]
    plugin = bench.measure_median(command, directory)
    bench.print_result("floor", floor)
    bench.print_result("pytest-agenteval", plugin)
    ratio = plugin.wall_seconds / floor.wall_seconds
    bench.check_target("beside plugins: within 10% of the floor", f"{ratio:.3f} x", ratio <= 1.1)


def measure_deepeval(bench):
    """The same job with deepeval, run once"""
    bench.judge.configure()
    command = [bench.get_executable("deepeval", "pytest"), "-q", "-n", "4", "with_deepeval.py"]
    bench.print_result(
        "deepeval under -n 4", bench.measure_median(command, bench.create_project({}), repeats=1)
    )


def build_live_suite(case_count):
    """Return the project files, by name, of an instant agent that calls five tools in each case."""
    cases = (
        {"scenario_id": f"case_{n}", "input": f"Refund order {n}.", "expected_trajectory": TRAJECTORY}
        for n in range(case_count)
    )
    return {
        "pyproject.toml": format_pyproject('agent_factory = "live_agent:create_agent"'),
        "live_agent.py": LIVE_AGENT,
        "a.golden.jsonl": format_json_lines(cases),
    }


def measure_overhead(bench):
    """With no model"""
    pytest_command = [bench.get_executable("pytest-agenteval", "pytest"), "-q"]
    bare = bench.measure_median(
        [*pytest_command, "-p", "no:agenteval"], bench.create_project({"test_bare.py": BARE_TEST})
    )
    plugin = bench.measure_median(
        bench.build_pytest_command(),
        bench.create_project({"a.golden.jsonl": format_json_lines(build_trajectory_cases(10_000))}),
    )
    bench.print_result("10,000 bare parametrized tests", bare)
    bench.print_result("10,000 trajectory cases", plugin)
    ratio = plugin.wall_seconds / bare.wall_seconds
    bench.check_target(
        "at most 1.5 times bare, under 250 MB", f"{ratio:.2f} x", ratio <= 1.5 and plugin.megabytes < 250
    )
    live = bench.measure_median(bench.build_pytest_command(), bench.create_project(build_live_suite(10_000)))
    bench.print_result("10,000 cases of a live, instant agent with five calls", live)
    ratio = live.wall_seconds / bare.wall_seconds
    bench.check_target("live agent: at most 1.5 times bare", f"{ratio:.2f} x", ratio <= 1.5)

    directory = bench.create_project({"test_one.py": "def test_one(): pass"})
    enabled, disabled = (
        bench.measure_median([*pytest_command, *extra], directory, repeats=31)
        for extra in ([], ["-p", "no:agenteval"])
    )
    added_milliseconds = (enabled.wall_seconds - disabled.wall_seconds) * 1000
    bench.check_target(
        "a run without --agenteval: under 20 ms added",
        f"{added_milliseconds:.0f} ms",
        added_milliseconds < 20,
    )
    pytest_only = bench.measure_median(
        [bench.get_executable("pytest", "pytest"), "-q"], directory, repeats=31
    )
    bench.print_result(
        "added by our dependencies' plugins (xdist, anyio)",
        f"{(disabled.wall_seconds - pytest_only.wall_seconds) * 1000:.0f} ms",
    )
    for argument, max_seconds in (("--help", 0.3), ("list", 0.6)):
        seconds = bench.measure_median(bench.build_cli_command(argument), directory, repeats=9).wall_seconds
        bench.check_target(
            f"agenteval {argument}: under {max_seconds} s", f"{seconds:.2f} s", seconds < max_seconds
        )
