import json
import subprocess
import sys

import jsonschema
import pytest
import yaml

from harness.data import REPOSITORY, require_public_data
from harness.files import capture_input_error, load_case_fields, load_case_file, write_file
from harness.project import build_messages
from pytest_agenteval.formats.limits import MAX_FILE_BYTES
from pytest_agenteval.formats.schema import build_golden_schema

EXPECTED_CASES = [
    {
        "scenario_id": "refund",
        "turns": [
            {"input": "Hello, 退款", "expected_response": "00420", "expected_trajectory": []},
            {"input": "no", "expected_trajectory": [{"name": "lookup"}, {"name": "refund"}]},
        ],
        "tags": ["a", "b"],
    },
    {"scenario_id": "7", "turns": [{"input": "two\nlines", "expected_response": "N/A"}]},
]
CSV_TEXT = """\
scenario_id,input,expected_response,expected_trajectory,tags
refund,"Hello, 退款",00420,[],"a, b"
refund,no,,"lookup, refund",
7,"two
lines",N/A,,
"""
YAML_TEXT = """\
scenarios:
  - scenario_id: refund  # a comment
    turns:
      - { input: "Hello, 退款", expected_response: 00420, expected_trajectory: [] } # another
      - input: no
        expected_trajectory: [lookup, refund]
    tags: [a, b]
  - scenario_id: 7
    turns:
      - input: |-
          two
          lines
        expected_response: N/A
"""
JSON_LINES_TEXT = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in EXPECTED_CASES)
CSV_HEADER, _, CSV_BODY = CSV_TEXT.partition("\n")
FILE_VARIANTS = {
    "csv": CSV_TEXT,
    "semicolons.csv": "sep=;\nscenario_id;input;expected_response;expected_trajectory;tags\n"
    'refund;Hello, 退款;00420;[];a, b\n;no;;lookup, refund\n7;"two\nlines";N/A;;\n',
    "title.csv": f"Input,,,,\nOur cases; May\n\n{CSV_TEXT},,,,\n\n",
    "headers.csv": f"Scenario ID, INPUT ,expectedResponse,Expected-Trajectory,Tags,Notes,\n{CSV_BODY}",
    "repeated header.csv": CSV_TEXT.replace("\n7,", f"\n{CSV_HEADER}\n7,"),
    "sorted.csv": "turn,scenario_id,input,expected_response,expected_trajectory,tags\n"
    '2,refund,no,,lookup -> refund,\n1,7,"two\nlines",N/A\n1,refund,"Hello, 退款",00420,[],a;b\n',
    "yaml": YAML_TEXT,
    "json": json.dumps({"scenarios": EXPECTED_CASES}, indent="\t"),
    "list.json": json.dumps(EXPECTED_CASES),
    "lines.json": JSON_LINES_TEXT,
    "jsonl": f"\n{JSON_LINES_TEXT}\n\n",
    "indented.jsonl": "\n".join(json.dumps(case, indent=1) for case in EXPECTED_CASES),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_case_file_format_variants_parse_to_same_cases(tmp_path, name):
    for text in (
        FILE_VARIANTS[name],
        "\ufeff" + FILE_VARIANTS[name].replace("\n", "\r\n"),
        FILE_VARIANTS[name].rstrip(),
    ):
        assert load_case_fields(tmp_path / f"a.{name}", text) == EXPECTED_CASES


def test_csv_cells_remain_strings_and_generated_ids_are_stable(tmp_path):
    responses = ["00420", "N/A", "false", "a|b", "one\ntwo", "[1]", "1.50"]
    rows = "".join(f'q{index},"{response}"\r\n' for index, response in enumerate(responses))
    cases = load_case_file(tmp_path / "a.csv", f"\ufeffinput,expected_response\r\n{rows}")
    assert [case.turns[0].expected_response for case in cases] == responses
    shifted_cases = load_case_file(tmp_path / "a.csv", f"input,expected_response\nnew,x\n{rows}")[1:]
    assert [case.scenario_id for case in shifted_cases] == [case.scenario_id for case in cases]


def test_csv_row_without_input_sets_case_level_fields(tmp_path):
    text = (
        "scenario_id,session,expected_trajectory,assertions,metadata.Owner\n"
        'a,s.json,x,"One, two.\nThree.",Ana'
    )
    assert load_case_fields(tmp_path / "a.csv", text) == [
        {
            "scenario_id": "a",
            "session": "s.json",
            "expected_trajectory": [{"name": "x"}],
            "assertions": ["One, two.", "Three."],
            "metadata": {"Owner": "Ana"},
        }
    ]


def build_yaml_case(*lines):
    """Return the YAML for a list of one scenario, with `lines` as its fields."""
    return "- scenario_id: a\n" + "".join(f"  {line}\n" for line in lines)


EXPONENTIAL_ALIASES = "x-0: &a0 [x]\n" + "".join(
    f"x-{index}: &a{index} [{f'*a{index - 1},' * 9}]\n" for index in range(1, 12)
)
DEEPLY_NESTED_ALIASES = "x-0: &a0 [x]\n" + "".join(
    f"x-{index}: &a{index} [[[*a{index - 1}]]]\n" for index in range(1, 99)
)
INVALID_FILES = [
    (
        "yaml",
        build_yaml_case("input: Order #1042 never came"),
        "line 2: YAML reads `#1042 never came` as a comment",
    ),
    ("yaml", build_yaml_case("input: 退款 ✅ #1042"), "line 2: YAML reads `#1042`"),
    ("yaml", build_yaml_case("input: Press the # key"), "line 2: YAML reads `# key`"),
    ("yaml", build_yaml_case("input: Order # 1042 is late"), "line 2: YAML reads `# 1042 is late`"),
    (
        "yaml",
        build_yaml_case("assertions:", "- It says: sorry"),
        "line 3: YAML reads text that contains `: ` as a mapping",
    ),
    ("yaml", build_yaml_case("input: #1042 is late"), "line 2: YAML reads `#1042 is late`"),
    ("yaml", build_yaml_case("turns:", "- Order #7"), "line 3: YAML reads `#7`"),
    (
        "yaml",
        build_yaml_case("expected_trajectory:", "- name: a", "  arguments:", "    to: #ops"),
        "line 5: YAML reads",
    ),
    (
        "yaml",
        build_yaml_case("input: Hi", "expected_trajectory:"),
        "line 3: `expected_trajectory` is blank. Write `[]`",
    ),
    ("yaml", build_yaml_case("assertions:", "input: Hi"), "line 2: `assertions` is blank"),
    (
        "yaml",
        build_yaml_case("expected_trajectory: [{name: a, arguments: {t: Hi, Al}}]"),
        "line 2: 'Al' has no value",
    ),
    ("yaml", build_yaml_case("assertions: [It is kind, and brief]"), "line 2: within brackets a comma"),
    ("yaml", build_yaml_case("input: &more please"), "line 2: YAML reads `&more` as an anchor"),
    ("yaml", build_yaml_case("input: [urgent]"), "not a list"),
    ("yaml", build_yaml_case("input: Note: late"), "line 2: not valid YAML"),
    ("yaml", "scenarios:\n\t- scenario_id: a", "Indent with spaces"),
    ("yaml", build_yaml_case("input: a\x07b"), "line 2: YAML does not allow the character U+0007"),
    ("yaml", build_yaml_case("input: !!python/object/apply:os.getcwd []"), "line 2: the tag"),
    ("yaml", build_yaml_case("input: a", "input: b"), "line 3: duplicate key 'input'"),
    ("yaml", build_yaml_case("expected_trajectroy: [a]"), "Did you mean 'expected_trajectory'?"),
    ("yaml", EXPONENTIAL_ALIASES, "aliases add more than the limit"),
    ("yaml", DEEPLY_NESTED_ALIASES, "nested deeper than the limit"),
    ("yaml", "[" * 100_000, "nested deeper than the limit"),
    ("json", "[" * 100_000, "nested deeper than the limit"),
    ("json", "[" * 300 + "]" * 300, "nested deeper than the limit"),
    ("json", '[{"scenario_id": "a"},\n]', "not valid JSON: a comma"),
    ("json", '{"a": 1, "a": 2}', "duplicate key 'a'"),
    ("jsonl", '{"scenario_id": "a"}\n{"scenario_id": "b"\n{"scenario_id": "c"}', "line 2: not valid JSON"),
    ("jsonl", '{"scenario_id": "a"}\n{"scenario_id": "b', "Check whether the file was truncated."),
    ("jsonl", '{"scenario_id": "a"}\n\n{"scenario_id": "a"}', "line 3: case 'a': duplicate id"),
    ("jsonl", '{"input": "a", "expected_response": "b"}', "line 1: case 1: 'scenario_id' is missing"),
    ("json", " \n", "the file is empty"),
    ("json", "[]".encode("utf-16"), "is not UTF-8"),
    ("csv", "input\nok\ncafé".encode("cp1252"), 'line 3: is not UTF-8 text. Save it as "CSV UTF-8"'),
    (
        "csv",
        'input,expected_trajectory\na,[]\nb,"[{name: x}]"',
        "line 3, column expected_trajectory: not valid JSON",
    ),
    (
        "csv",
        "input,expected_trajectory\na,none",
        "line 2, column expected_trajectory: 'none' is not a valid tool name",
    ),
    ("csv", "input,expected_response\nHello, you,Hi", "line 2: a cell has no column name"),
    ("csv", "input,expected_response\nHello, you,\nb,c", "line 2: a cell has no column name"),
    ("csv", 'input,expected_response\n"open,a\nb,c', "line 2: not valid CSV"),
    ("csv", "input,expected answer\na,b", "line 1: unknown column 'expected_answer'"),
    ("csv", "input,Input\na,b", "duplicate column 'input'"),
    ("csv", "question,answer\na,b", "no header row with a column named `input`"),
    ("csv", "scenario_id,input\na,1\nb,2\na,3", "line 4: case 'a': duplicate id"),
    ("csv", "scenario_id,input\nlate,1\nLate,2", "line 3: the id 'Late' is almost identical to 'late'"),
    ("csv", "```csv\ninput\na\n```", "line 1: a Markdown fence"),
    ("yaml", "scenarios:\n- scenario_id:\xa0a\n  input: b", "no-break space"),
    ("csv", "scenario_id,input\na,1\nTotal,", "line 3: `input` is blank"),
    ("csv", "scenario_id,turn,input\na,1,x\na,3,y", "line 3: expected turn 2, not 3"),
    ("csv", "scenario_id,input,stack\na,x,s\na,y,t", "line 3, column stack: differs"),
    ("csv", "scenario_id,input\n", "contains no scenarios"),
    ("json", '[{"query": "a", "expected_tool_uses": []}]', "Did you mean 'expected_tool_use'?"),
    ("json", '{"eval_cases": [{"eval_id": "a"}]}', "ADK eval case 1: 'conversation' is missing"),
    (
        "json",
        '[{"input": "a", "expected_output": "b", "expected_tool": []}]',
        "Did you mean 'expected_tools'?",
    ),
]


@pytest.mark.parametrize(
    ("suffix", "content", "expected_message"),
    INVALID_FILES,
    ids=[message for *_, message in INVALID_FILES],
)
def test_invalid_case_file_raises_error_with_location_and_cause(tmp_path, suffix, content, expected_message):
    path = tmp_path / f"a.{suffix}"
    message = capture_input_error(load_case_file, path, content)
    assert message.startswith(str(path))
    assert expected_message in message


def test_yaml_unambiguous_comments_and_anchors_are_accepted(tmp_path):
    text = """\
x-usual: &usual {tags: [t]}
scenarios:
  - <<: *usual
    scenario_id: a # one
    turns:
      - &first Is it late? # two
      - Issue#7 # three
      - "Order #1042" #four
      - *first
    expected_trajectory:  #five
      - lookup #six
"""
    (case,) = load_case_file(tmp_path / "a.yaml", text)
    assert (case.inputs, case.tags) == (["Is it late?", "Issue#7", "Order #1042", "Is it late?"], ["t"])


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "larger than the limit of 500 MB" in capture_input_error(load_case_file, tmp_path / "a.json")


def test_agentcore_sdk_dataset_is_parsed_and_matches_schema(tmp_path):
    from bedrock_agentcore.evaluation.runner.dataset_types import PredefinedScenario, SimulatedScenario

    turns = [
        {"input": {"prompt": "Hi"}, "expected_response": ""},
        {"input": "Bye", "expected_response": "Bye"},
    ]
    profile = {"context": "Late parcel", "goal": "A refund"}
    scenarios = [
        PredefinedScenario(scenario_id="predefined", turns=turns),
        SimulatedScenario(scenario_id="simulated", input="Hi", actor_profile=profile, assertions=["Kind."]),
    ]
    dataset_json = json.dumps({"scenarios": [scenario.model_dump() for scenario in scenarios]})
    predefined, simulated = load_case_file(tmp_path / "a.json", dataset_json)
    assert (predefined.inputs, predefined.references) == ([{"prompt": "Hi"}, "Bye"], {"expected_response"})
    assert predefined.turns[0].expected_response is None
    assert (simulated.actor_profile.goal, simulated.assertions) == ("A refund", ["Kind."])
    jsonschema.validate(json.loads(dataset_json), build_golden_schema())


def test_adk_camel_case_set_converts_events_rubrics_and_simulated_user(tmp_path):
    call = {"functionCall": {"name": "roll", "args": {"maxSides": 6}}}
    turn = {
        "userContent": {"parts": [{"text": "Roll"}]},
        "finalResponse": {"parts": [{"text": "Hm", "thought": True}, {"text": "4"}]},
        "intermediateData": {"invocationEvents": [{"author": "a", "content": {"parts": [call]}}]},
        "rubrics": [{"rubricId": "r", "rubricContent": {"textProperty": "Is brief."}}],
    }
    plan = {"startingPrompt": "Hi", "conversationPlan": "Ask for a roll."}
    cases = [{"evalId": "a", "conversation": [turn]}, {"evalId": "b", "conversationScenario": plan}]
    scripted, simulated = load_case_fields(tmp_path / "a.evalset.json", json.dumps({"evalCases": cases}))
    steps = [{"name": "roll", "arguments": {"maxSides": 6}}]
    assert scripted["turns"] == [{"input": "Roll", "expected_response": "4", "expected_trajectory": steps}]
    assert scripted["assertions"] == ["In turn 1: Is brief."]
    assert (simulated["input"], simulated["actor_profile"]["goal"]) == ("Hi", "Ask for a roll.")


def test_adk_legacy_named_set_is_converted(tmp_path):
    eval_set = [{"name": "a", "data": [{"query": "Hi", "expected_tool_use": [], "reference": "Hello"}]}]
    assert load_case_fields(tmp_path / "a.json", json.dumps(eval_set)) == [
        {
            "scenario_id": "a",
            "turns": [{"input": "Hi", "expected_response": "Hello", "expected_trajectory": []}],
        }
    ]


def test_public_adk_eval_sets_match_expected_cases():
    data_directory = require_public_data("adk-evalsets")
    manifest = json.loads((data_directory / "expected.json").read_bytes())
    expected = {name: entry for name, entry in manifest.items() if "cases" in entry}
    assert len(expected) == 18
    for name, expected_file in expected.items():
        for case, expected_case in zip(
            load_case_file(data_directory / name), expected_file["cases"], strict=True
        ):
            assert expected_case["id"] in (None, case.scenario_id)
            assert expected_case["turns"] == [
                {
                    "user_input": turn.input,
                    "expected_response": turn.expected_response or "",
                    "tool_names": [step.name for step in turn.expected_trajectory],
                }
                for turn in case.turns
            ], name


SAVE_GOLDENS_SCRIPT = """
from deepeval.dataset import ConversationalGolden, EvaluationDataset, Golden
from deepeval.test_case import ToolCall

tools = [ToolCall(name="refund", input_parameters={"orderId": 7}), ToolCall(name="notify")]
single = Golden(input="Refund 7", expected_output="00420", actual_output="x", expected_tools=tools, name="a",
                additional_metadata={"k": 1}, expectations={"must": ["Apologise"], "must_not": ["Blame"]})
conversation = ConversationalGolden(
    scenario="Wants a refund", expected_outcome="Refunded", user_description="Calm"
)
for kind in ("json", "jsonl", "csv"):
    EvaluationDataset(goldens=[single, Golden(input="Hi")]).save_as(kind, ".", "single")
    EvaluationDataset(goldens=[conversation]).save_as(kind, ".", "conversation")
"""


def test_deepeval_exported_goldens_are_converted(tmp_path):
    subprocess.run([sys.executable, "-c", SAVE_GOLDENS_SCRIPT], cwd=tmp_path, check=True, capture_output=True)
    for kind in ("json", "jsonl", "csv"):
        named_case, unnamed_case = load_case_fields(tmp_path / f"single.{kind}")
        assert named_case == {
            "scenario_id": "a",
            "input": "Refund 7",
            "expected_response": "00420",
            "expected_trajectory": [{"name": "refund", "arguments": {"orderId": 7}}, {"name": "notify"}],
            "assertions": ["This must hold: Apologise", "This must not happen: Blame"],
            "metadata": {"k": 1},
        }
        assert unnamed_case["scenario_id"].startswith("hi_")
        (conversation,) = load_case_file(tmp_path / f"conversation.{kind}")
        profile = conversation.actor_profile
        assert (profile.context, profile.goal, conversation.assertions) == (
            "Calm",
            "Wants a refund",
            ["Refunded"],
        )


def test_published_schema_matches_generated_schema():
    published = json.loads((REPOSITORY / "docs/golden.schema.json").read_bytes())
    assert published == build_golden_schema(), (
        "run: python -m pytest_agenteval.formats.schema > docs/golden.schema.json"
    )


def test_schema_accepts_examples_and_rejects_invalid_fields():
    jsonschema.Draft202012Validator.check_schema(build_golden_schema())
    validator = jsonschema.Draft202012Validator(build_golden_schema())
    examples = [path.read_text("utf-8") for path in REPOSITORY.glob("examples/**/*.golden.yaml")]
    assert examples
    for text in (YAML_TEXT, *examples):
        validator.validate(yaml.safe_load(text))
    for invalid_fields in ({"expected_trajectroy": []}, {"turns": [{"inptu": "a"}]}, {"trials": 0}):
        assert not validator.is_valid({"scenarios": [{"scenario_id": "a", **invalid_fields}]})


def test_pytest_collects_csv_file_and_adk_cases_from_marker(project, with_and_without_xdist):
    project.write("bot.py", f"def agent(text): return {build_messages('x', 'Hello', calls=['greet'])[1:]!r}")
    project.configure('agent = "bot:agent"\nstack = ["Check.Contains", "Builtin.TrajectoryExactOrderMatch"]')
    rows = "Scenario ID;Input;Expected response;Expected trajectory\r\ngood;Hi;Hello;greet\r\nbad;Hi;Hello;[]"
    write_file(project.directory / "a.golden.csv", f"\ufeff{rows}")
    project.write(
        "adk.test.json",
        [{"query": "Hi", "reference": "Hello", "expected_tool_use": [{"tool_name": "greet"}]}],
    )
    project.write(
        "test_adk.py",
        """
        import pytest

        @pytest.mark.agenteval(cases="adk.test.json")
        def test_adk(case, agenteval_agent):
            return case.run(agenteval_agent)
        """,
    )
    run = project.run()
    assert (run.status, list(run.junit_failures)) == (1, ["bad"]), run
    assert {"good", "test_adk[adk]"} <= set(run.junit)


def test_comma_separated_names_parse_as_list(project):
    (case,) = load_case_file(
        project.write("a.yaml", build_yaml_case("tags: a, b", "forbidden_tools: refund, cancel"))
    )
    assert (case.tags, case.forbidden_tools) == (["a", "b"], ["refund", "cancel"])
