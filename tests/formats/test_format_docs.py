import jsonschema
import yaml

from harness.docs import read_code_blocks
from harness.files import load_case_file
from pytest_agenteval.formats.schema import build_golden_schema


def test_golden_files_doc_examples_parse(tmp_path):
    yaml_block, csv_block = read_code_blocks("docs/golden-files.md")
    jsonschema.validate(yaml.safe_load(yaml_block.text), build_golden_schema())
    (case,) = load_case_file(tmp_path / "a.yaml", yaml_block.text)
    assert case.inputs == ["Order #1042 never came. I want my money back."]
    status_case, refund_case = load_case_file(tmp_path / "a.csv", csv_block.text)
    assert status_case.inputs == ["Where is my parcel?", "It's 00420."]
    assert [step.name for step in refund_case.turns[0].expected_trajectory] == [
        "lookup_order",
        "issue_refund",
    ]


def test_recorded_sessions_doc_examples_run(project):
    golden_block, messages_block, script_block, *_ = read_code_blocks("docs/recorded-sessions.md")
    project.configure('stack = ["Check.ExactMatch", "Builtin.TrajectoryExactOrderMatch"]')
    project.write("production.golden.yaml", golden_block.text)
    project.write("logs/4711.json", messages_block.text)
    assert project.run_cli("evaluate", "production.golden.yaml").status == 0
    project.configure("")
    exec(script_block.text, {})
