"""The examples in docs/agents.md."""

import shutil

from harness.docs import read_code_blocks
from harness.live import EXAMPLES

DOC_PATH = "docs/agents.md"


def test_python_and_yaml_examples_pass(project, judge):
    tool_example, factory_example, chat_example = (
        block.text for block in read_code_blocks(DOC_PATH, "python")
    )
    project.write("test_tool.py", tool_example)
    project.write("world.py", factory_example)
    project.write("test_chat.py", chat_example)
    project.write("simulated.golden.yaml", read_code_blocks(DOC_PATH, "yaml")[0].text)
    project.write_golden(
        {"scenario_id": "once", "input": "Refund me.", "trials": 2}, stack=["world:refunded_once"]
    )
    project.configure('agent_factory = "world:build"\njudge = "openai:test"')
    run = project.run()
    assert (run.status, len(run.get_outcomes())) == (0, 4), run


def test_endpoint_example_passes_against_example_service(project):
    shutil.copytree(EXAMPLES / "http_endpoint", project.directory, dirs_exist_ok=True)
    shutil.copy(EXAMPLES / "shop.py", project.directory)
    stack = 'stack = ["Builtin.TrajectoryExactOrderMatch", "Check.Contains"]\n'
    project.configure(stack + read_code_blocks(DOC_PATH, "toml")[0].text)
    run = project.run()
    assert run.get_outcomes() == {"two_orders_and_a_refund": ["passed"] * 3}, run
