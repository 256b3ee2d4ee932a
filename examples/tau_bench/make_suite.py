"""Turn a tau-bench or tau2-bench results file into a golden suite of recorded sessions.

    python make_suite.py gpt-4o-airline.json suite/ --compare writes
    pytest --agenteval suite/

Both benchmarks are by Sierra Research: https://github.com/sierra-research/tau-bench and tau2-bench.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from pytest_agenteval import Session

WRITE_TOOLS = [
    "book_reservation",
    "cancel_reservation",
    "send_certificate",
    "update_reservation_baggages",
    "update_reservation_flights",
    "update_reservation_passengers",
]
ORDERS = {"exact": "ExactOrder", "in_order": "InOrder", "any_order": "AnyOrder"}
REWARD_EVALUATOR = '''from pytest_agenteval import evaluator


@evaluator
def reward(session):
    """The benchmark's own verdict on the final state of the database."""
    return session.metadata["reward"] == 1
'''


def read_runs(results):
    """Yield (task, trial, expected actions, messages, reward) for each conversation."""
    if isinstance(results, list):
        for run in results:
            actions = [(action["name"], action["kwargs"]) for action in run["info"]["task"]["actions"]]
            yield run["task_id"], run["trial"], actions, run["traj"], run["reward"]
        return
    criteria = {task["id"]: task["evaluation_criteria"] for task in results["tasks"]}
    for run in results["simulations"]:
        actions = [
            (action["name"], action["arguments"]) for action in criteria[run["task_id"]]["actions"] or []
        ]
        messages = list(map(convert_to_openai, run["messages"]))
        yield run["task_id"], run["trial"], actions, messages, run["reward_info"]["reward"]


def convert_to_openai(message):
    calls = [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": call["arguments"]},
        }
        for call in message.get("tool_calls") or []
    ]
    if message["role"] == "tool":
        return {"role": "tool", "content": message["content"], "tool_call_id": message["id"]}
    return {
        "role": message["role"],
        "content": message["content"],
        **({"tool_calls": calls} if calls else {}),
    }


def build_scenarios(results, options):
    sessions = defaultdict(list)
    expected = {}
    for task, trial, actions, messages, reward in read_runs(results):
        if options.trials is None or trial in options.trials:
            name = f"task_{task}" if options.by_task else f"task_{task}_trial_{trial}"
            session = Session.from_messages(messages).model_dump(exclude_defaults=True)
            sessions[name].append({**session, "metadata": {"reward": reward}})
            by_name = options.compare == "names"
            expected[name] = [
                tool if by_name else {"name": tool, "arguments": values} for tool, values in actions
            ]
    return [
        {"scenario_id": name, "expected_trajectory": expected[name], "sessions": sessions[name]}
        for name in sessions
    ]


def format_pyproject(options):
    gate = '{ pass_rate = "baseline" }' if options.by_task else "true"
    lines = ["[tool.pytest.ini_options]", "", "[tool.agenteval]", 'stack = "airline"', ""]
    lines += ["[tool.agenteval.stacks.airline]", *(f"{name} = {gate}" for name in options.orders)]
    lines += [f'"reward:reward" = {gate}'] if options.reward else []
    for name in options.orders:
        lines += [
            "",
            f"[tool.agenteval.evaluators.{name}]",
            f'base = "Builtin.Trajectory{ORDERS[name]}Match"',
        ]
        lines += [f"tools = {json.dumps(WRITE_TOOLS)}"] if options.compare == "writes" else []
    return "\n".join(lines) + "\n"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--compare", choices=["names", "arguments", "writes"], default="arguments")
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=list(ORDERS))
    parser.add_argument("--by-task", action="store_true", help="one case per task, gated against a baseline")
    parser.add_argument("--trials", nargs="+", type=int, help="keep only these trials")
    parser.add_argument("--reward", action="store_true", help="add the recorded reward as a dimension")
    options = parser.parse_args(arguments)
    cases = build_scenarios(json.loads(options.results.read_bytes()), options)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    (options.output_directory / "airline.golden.jsonl").write_text(
        "".join(json.dumps(case) + "\n" for case in cases)
    )
    (options.output_directory / "pyproject.toml").write_text(format_pyproject(options))
    if options.reward:
        (options.output_directory / "reward.py").write_text(REWARD_EVALUATOR)


if __name__ == "__main__":
    main()
