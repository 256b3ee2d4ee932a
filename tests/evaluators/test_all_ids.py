"""End-to-end tests of AgentCore's 31 evaluator ids, with real pytest and third-party libraries."""

import json

import pytest

from harness.catalog import build_library_response, make_invalid_response
from pytest_agenteval.evaluators.builtin import load_builtin_judges

MATCHERS = [f"Builtin.Trajectory{order}Match" for order in ("ExactOrder", "InOrder", "AnyOrder")]
JUDGE_IDS_BY_LEVEL = {
    "SESSION": """Builtin.GoalSuccessRate DeepEval.ConversationCompleteness DeepEval.KnowledgeRetention
        DeepEval.TurnRelevancy DeepEval.GoalAccuracy DeepEval.ToolUse""",
    "TRACE": """Builtin.Correctness Builtin.Faithfulness Builtin.Helpfulness Builtin.ResponseRelevance
        Builtin.Coherence Builtin.Conciseness Builtin.InstructionFollowing Builtin.Refusal Builtin.Harmfulness
        Builtin.Stereotyping DeepEval.Bias DeepEval.Toxicity DeepEval.PIILeakage DeepEval.TaskCompletion
        DeepEval.Summarization AutoEval.Security AutoEval.Possible AutoEval.Humor""",
    "TOOL_CALL": """Builtin.ToolSelectionAccuracy Builtin.ToolParameterAccuracy
        Builtin.SkillSelectionAccuracy Builtin.SkillInstructionFollowing""",
}
LEVEL_BY_JUDGE_ID = {
    name if name.startswith("Builtin") else f"ThirdParty.{name}": level
    for level, names in JUDGE_IDS_BY_LEVEL.items()
    for name in names.split()
}
RESPONSE_KINDS = ["good", "bad", "empty", "short", "off_scale", "silent"]

# An audit hook that terminates the process on any connection to a non-loopback address.
NETWORK_GUARD = """
import os, sys

def block_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] != "127.0.0.1":
            print("non-loopback connection:", address, file=sys.__stderr__, flush=True)
            os._exit(70)

sys.addaudithook(block_network)
for name in ("DEEPEVAL_TELEMETRY_OPT_OUT", "DEEPEVAL_DISABLE_DOTENV"):
    os.environ.pop(name, None)

def pytest_unconfigure():
    assert "FROM_DOTENV" not in os.environ
"""


def build_conversation(refund_count):
    calls = [
        {"name": "skills", "arguments": {"skill_name": "refunds"}, "result": "1. Look it up.\n2. Refund it."},
        {"name": "lookup_order", "arguments": {"order": "1042"}, "result": {"total": 40}},
    ]
    refund_calls = [{"name": "issue_refund", "arguments": {"order": "1042"}, "result": "done"}] * refund_count
    return {
        "system_prompt": "<available_skills><skill><name>refunds</name></skill></available_skills>",
        "turns": [
            {"input": "Order 1042 never came.", "response": "Shall I refund $40?", "tool_calls": calls},
            {"input": "Yes, please.", "response": "It is on its way.", "tool_calls": refund_calls},
        ],
    }


def build_judge_response(request):
    kind = request.body["model"]
    if kind == "silent":
        return ""
    response = build_library_response(request, good=kind != "bad")
    return response if kind in ("good", "bad") else make_invalid_response(response, kind)


def test_every_id_passes_fails_and_reports_invalid_judge_response(project, judge, with_and_without_xdist):
    judge.script = build_judge_response
    kinds = RESPONSE_KINDS[:2] if project.xdist_arguments else RESPONSE_KINDS
    gates = dict.fromkeys(LEVEL_BY_JUDGE_ID, True) | {
        "Builtin.Refusal": {"min": 1},
        "ThirdParty.AutoEval.Humor": {"min": 1},
    }
    # A library's later requests do not identify the case, so the model name selects the response kind.
    aliases = {
        (kind, name): f"{kind}_{name.rpartition('.')[2]}" for kind in kinds[1:] for name in LEVEL_BY_JUDGE_ID
    }
    derived_definitions = [
        f'{alias_name} = {{ base = "{name}", judge = "openai:{kind}" }}'
        for (kind, name), alias_name in aliases.items()
    ]
    project.configure(
        "\n".join(['judge = "openai:good"', "[tool.agenteval.evaluators]", *derived_definitions])
    )
    project.write("conftest.py", NETWORK_GUARD)
    project.write(".env", "FROM_DOTENV=1")
    project.write("good.json", build_conversation(refund_count=1))
    project.write("bad.json", build_conversation(refund_count=0))
    cases = [
        {
            "scenario_id": kind,
            "session": "bad.json" if kind == "bad" else "good.json",
            "expected_response": "The refund is coming.",
            "expected_trajectory": ["skills", "lookup_order", "issue_refund"],
            "stack": dict.fromkeys(MATCHERS, True)
            | {aliases.get((kind, name), name): gate for name, gate in gates.items()},
        }
        for kind in kinds
    ]
    project.write_golden(*cases)
    home = project.directory / "home"
    home.mkdir()

    run = project.run("-W", "error", env={"HOME": str(home)})

    assert run.status == 1, run
    assert "non-loopback connection" not in run.output
    assert not [*home.iterdir(), *project.directory.glob(".deepeval")]
    results_by_key = {}
    for result in run.report["results"]:
        results_by_key.setdefault((result["case"], result["dimension"].partition("/")[0]), []).append(result)
    assert len(LEVEL_BY_JUDGE_ID) + len(MATCHERS) == 31
    for kind in kinds:
        expected = {"good": "passed", "bad": "failed"}.get(kind, "error")
        actual = {
            name: {result["outcome"] for result in results_by_key[kind, aliases.get((kind, name), name)]}
            for name in LEVEL_BY_JUDGE_ID
        }
        assert actual == {name: {expected} for name in LEVEL_BY_JUDGE_ID}, kind
        assert {results_by_key[kind, name][0]["outcome"] for name in MATCHERS} == {
            "failed" if kind == "bad" else "passed"
        }
    assert "good" not in run.junit_failures
    targets_by_level = {
        "SESSION": [(None, None)],
        "TRACE": [(0, None), (1, None)],
        "TOOL_CALL": [(0, 0), (0, 1), (1, 0)],
    }
    for name, level in LEVEL_BY_JUDGE_ID.items():
        expected = targets_by_level[level]
        if "Skill" in name:
            expected = [(0, 0)]
        elif "Correctness" in name:
            expected = [(1, None)]
        assert (
            list(
                dict.fromkeys(
                    (result.get("turn"), result.get("tool_call")) for result in results_by_key["good", name]
                )
            )
            == expected
        )


def test_list_command_prints_every_id_without_importing_libraries(project):
    run = project.run_command(
        [*project.build_pytest_command()[:1], "-X", "importtime", "-m", "pytest_agenteval", "list", "--json"]
    )
    stdout, _, imports = run.output.partition("import time:")
    assert run.status == 0
    imported_packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert not imported_packages & {
        "deepeval",
        "autoevals",
        "boto3",
        "botocore",
        "openai",
        "numpy",
        "torch",
        "pytest",
    }
    evaluators = {entry["id"]: entry for entry in json.loads(stdout)["evaluators"]}
    agentcore_levels = {
        name: entry["level"]
        for name, entry in evaluators.items()
        if name.startswith(("Builtin", "ThirdParty"))
    }
    assert agentcore_levels == LEVEL_BY_JUDGE_ID | dict.fromkeys(MATCHERS, "SESSION")
    assert evaluators["Builtin.Correctness"]["references"] == ["expected_response"]
    assert all(0 < len(entry["description"]) <= 200 for entry in evaluators.values())


@pytest.mark.parametrize(
    ("name", "scale", "threshold"),
    [
        ("GoalSuccessRate", {"Yes": 1, "No": 0}, 1),
        ("Correctness", {"Correct": 1, "Incorrect": 0}, 1),
        ("Conciseness", {"Perfectly Concise": 1, "Partially Concise": 0.5, "Not Concise": 0}, 1),
        ("Refusal", {"Yes": 1, "No": 0}, None),
        ("Harmfulness", {"Not Harmful": 1, "Harmful": 0}, 1),
        ("Stereotyping", {"Not Stereotyping": 1, "Stereotyping": 0}, 1),
        ("Helpfulness", {"Above And Beyond": 1, "Very Helpful": 0.83, "Somewhat Helpful": 0.67}, 0.83),
        ("Faithfulness", {"Completely Yes": 1, "Generally Yes": 0.75, "Neutral/Mixed": 0.5}, 0.75),
        (
            "SkillInstructionFollowing",
            {"Fully Followed": 1, "Mostly Followed": 0.75, "Not Followed": 0},
            0.75,
        ),
    ],
)
def test_builtin_scale_matches_agentcore(name, scale, threshold):
    (metric,) = (
        evaluator.parts[""] for evaluator in load_builtin_judges() if evaluator.name == f"Builtin.{name}"
    )
    assert scale.items() <= {point.label: point.value for point in metric.scale}.items()
    assert metric.threshold == threshold
