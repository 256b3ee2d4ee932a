"""Scaling with the size of the workload, and the run time of each interface."""

import json

from bench import (
    build_judged_suite,
    build_recorded_turn,
    build_trajectory_cases,
    format_json_lines,
    format_pyproject,
)
from jobs.work import TRAJECTORY

ECHO_AGENT = f"""
from pytest_agenteval import ToolCall, Turn

def agent(message):
    return Turn(response=message, tool_calls=[ToolCall(name=name) for name in {TRAJECTORY}])
"""
MARKED_TEST = """
import pytest
from echo import agent

@pytest.mark.agenteval(cases="cases.jsonl")
def test_trajectory(case):
    return case.run(agent)
"""
FIXTURE_TEST = f"""
import pytest
from echo import agent

@pytest.mark.parametrize("number", range(COUNT))
def test_trajectory(agenteval, number):
    chat = agenteval.chat(agent)
    chat.say("Hello.")
    agenteval.check(chat.session, expected_trajectory={TRAJECTORY})
"""
LIBRARY_SCRIPT = f"""
from pytest_agenteval import Session, evaluate

for _ in range(COUNT):
    evaluate(Session(turns=[{build_recorded_turn(1)}]), expected_trajectory={TRAJECTORY})
"""


def build_long_conversation(turns):
    steps = [{"name": name, "arguments": {"order": n}} for n in range(turns) for name in TRAJECTORY]
    session = {"turns": [build_recorded_turn(n) for n in range(turns)]}
    stack = [
        "Builtin.TrajectoryExactOrderMatch",
        "Builtin.TrajectoryAnyOrderMatch",
        "Check.ExactMatch",
        "Check.PII",
    ]
    case = {
        "session": session,
        "turns": [{"expected_response": "Done."}] * turns,
        "expected_trajectory": steps,
    }
    return {"long.golden.jsonl": format_json_lines([{"scenario_id": "long", "stack": stack, **case}])}


def build_trace_file(megabytes):
    def build_span(session, number, operation, **attributes):
        attributes = {"session.id": f"s{session}", "gen_ai.operation.name": operation, **attributes}
        return {
            "traceId": f"{session + 1:032x}",
            "spanId": f"{session * 10 + number + 1:016x}",
            "name": operation,
            **({"parentSpanId": f"{session * 10 + 1:016x}"} if number else {}),
            "startTimeUnixNano": str(10**18 + number),
            "endTimeUnixNano": str(10**18 + 99 - number),
            "attributes": [
                {"key": key, "value": {"stringValue": value}} for key, value in attributes.items()
            ],
        }

    def format_messages(role):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": "Some words. " * 40}]}])

    def build_export_request(session):
        messages = {
            "gen_ai.input.messages": format_messages("user"),
            "gen_ai.output.messages": format_messages("assistant"),
        }
        call = {"gen_ai.tool.call.arguments": '{"order": 1}', "gen_ai.tool.call.result": "row, " * 200}
        spans = [
            build_span(session, n + 1, "execute_tool", **{"gen_ai.tool.name": tool_name}, **call)
            for n, tool_name in enumerate(TRAJECTORY)
        ]
        return {
            "resourceSpans": [
                {"scopeSpans": [{"spans": [build_span(session, 0, "invoke_agent", **messages), *spans]}]}
            ]
        }

    session_count = megabytes * 10**6 // len(json.dumps(build_export_request(0)))
    return {"trace.jsonl": format_json_lines(map(build_export_request, range(session_count)))}


def measure_growth(bench):
    """Ten times the workload"""
    evaluate = bench.build_cli_command("evaluate", "trace.jsonl", "--stack", "Check.ToolErrors")
    jobs = [
        (
            "cases",
            10_000,
            lambda n: {"a.golden.jsonl": format_json_lines(build_trajectory_cases(n))},
            bench.build_pytest_command(),
        ),
        ("turns", 50, build_long_conversation, bench.build_pytest_command()),
        ("MB of spans", 10, build_trace_file, evaluate),
    ]
    for unit, size, build_files, command in jobs:
        small, large = (
            bench.measure_median(command, bench.create_project(build_files(n)), repeats=1)
            for n in (size, 10 * size)
        )
        bench.print_result(f"{size:,} {unit}", small)
        bench.print_result(f"{10 * size:,} {unit}", large)
        time_ratio = large.wall_seconds / small.wall_seconds
        memory_ratio = large.megabytes / small.megabytes
        bench.check_target(
            f"{unit}: at most ten times",
            f"time {time_ratio:.1f} x, memory {memory_ratio:.1f} x",
            max(time_ratio, memory_ratio) <= 10,
        )


def _build_live_case_files(count):
    rows = [
        {"scenario_id": f"c{n}", "input": "Hello.", "expected_trajectory": TRAJECTORY} for n in range(count)
    ]
    yaml = "".join(
        f"- scenario_id: c{n}\n  input: Hello.\n  expected_trajectory: {TRAJECTORY}\n" for n in range(count)
    )
    cell = json.dumps(TRAJECTORY).replace('"', '""')
    csv = "scenario_id,input,expected_trajectory\n" + "".join(f'c{n},Hello.,"{cell}"\n' for n in range(count))
    return {
        "JSON Lines": {"a.golden.jsonl": format_json_lines(rows)},
        "JSON": {"a.golden.json": json.dumps({"scenarios": rows})},
        "YAML": {"a.golden.yaml": f"scenarios:\n{yaml}"},
        "CSV": {"a.golden.csv": csv},
        "one case a file": {f"c{n}.golden.json": json.dumps(row) for n, row in enumerate(rows)},
        "the marker": {"cases.jsonl": format_json_lines(rows), "test_it.py": MARKED_TEST},
        "the fixture": {"test_it.py": FIXTURE_TEST.replace("COUNT", str(count))},
    }


def measure_interfaces(bench):
    """Each interface, on an agent that responds immediately"""
    base = {"pyproject.toml": format_pyproject('agent = "echo:agent"'), "echo.py": ECHO_AGENT}
    for count in (10, 10_000):

        def measure(label, command, directory, count=count):
            bench.print_result(
                f"{count:,} cases, {label}", bench.measure_median(command, directory, repeats=1)
            )

        for name, files in _build_live_case_files(count).items():
            measure(name, bench.build_pytest_command(), bench.create_project({**base, **files}))
        directory = bench.create_project({"library.py": LIBRARY_SCRIPT.replace("COUNT", str(count))})
        measure("evaluate()", [bench.get_executable("pytest-agenteval"), "library.py"], directory)
        directory = bench.create_project({"a.golden.jsonl": format_json_lines(build_trajectory_cases(count))})
        measure("recorded, -n 2", bench.build_pytest_command("-n", "2"), directory)
        measure("agenteval evaluate", bench.build_cli_command("evaluate", "a.golden.jsonl"), directory)
        measure("recording a baseline", bench.build_pytest_command("--agenteval-update-baseline"), directory)
        measure(
            "the baseline gate, with JSON", bench.build_pytest_command("--agenteval-json=a.json"), directory
        )
        measure(
            "the baseline gate, with HTML", bench.build_pytest_command("--agenteval-html=a.html"), directory
        )
        measure("agenteval compare", bench.build_cli_command("compare", "a.json", "a.json"), directory)
        measure(
            "a shard",
            bench.build_pytest_command("--agenteval-shard=1/1", "--agenteval-json=b.json"),
            directory,
        )
        measure("agenteval merge", bench.build_cli_command("merge", "b.json"), directory)


def measure_judge_variants(bench):
    """200 judged cases, 16 in flight, with xdist, Bedrock and long-tailed latency"""
    bench.judge.configure()
    directory = bench.create_project(build_judged_suite())
    bench.print_result(
        "-n 2", bench.measure_median(bench.build_pytest_command("-n", "2"), directory, repeats=1)
    )
    bedrock = bench.create_project(build_judged_suite(judge="bedrock:amazon.nova-pro-v1:0"))
    bench.print_result(
        "the Bedrock client", bench.measure_median(bench.build_pytest_command(), bedrock, repeats=1)
    )
    for name, command in (
        ("floor", [bench.get_executable("pytest-agenteval"), "floor.py"]),
        ("pytest-agenteval", bench.build_pytest_command()),
    ):
        bench.judge.configure(long_tail=True)
        bench.print_result(
            f"long-tailed latency, {name}", bench.measure_median(command, directory, repeats=1)
        )
