import re
import shlex

import pytest

from harness.aws_runtime import ARN
from harness.data import REPOSITORY
from harness.docs import read_code_blocks
from pytest_agenteval.agentcore.online import OnlineConfig
from pytest_agenteval.agentcore.runtime import Runtime
from pytest_agenteval.agentcore.settings import Settings
from pytest_agenteval.engine.project import Project

USAGE_PAGE = "docs/agentcore.md"
DEPLOYMENT_PAGE = "docs/agentcore-deploy.md"
DOCS_TEXT = "".join((REPOSITORY / page).read_text("utf-8") for page in (USAGE_PAGE, DEPLOYMENT_PAGE))


@pytest.mark.parametrize(
    "block", read_code_blocks(USAGE_PAGE, "toml"), ids=lambda block: block.text.split()[0]
)
def test_documented_settings_are_valid(project, aws, block):
    aws.control.add("tone", "TRACE", {"codeBased": {"lambdaConfig": {"lambdaArn": "x"}}})
    project.write("pyproject.toml", block.text)
    loaded_project = Project.from_cwd()
    loaded_project.validate()
    Settings.parse(loaded_project.config.aws, "aws")
    assert loaded_project.agent or loaded_project.config.evaluators or loaded_project.config.aws


@pytest.mark.usefixtures("example")
def test_documented_resources_are_deployed(project, aws, cli, configure):
    project.write("checks.py", read_code_blocks(DEPLOYMENT_PAGE, "python")[0].text)
    configure("\n".join(block.text for block in read_code_blocks(DEPLOYMENT_PAGE, "toml")))
    assert cli("aws", "deploy").status == 0
    assert aws.writes == ["CreateEvaluator", "CreateOnlineEvaluationConfig"]


def test_documented_commands_call_only_documented_iam_actions(aws, cli, example):
    example('"shop:agent"', f'"{ARN}"')
    aws.runtime.add_session("s1", ("Where is it?", "Shipped.", [("lookup_order", {"order": "7"}, "shipped")]))
    cli("aws", "deploy")
    for block in (*read_code_blocks(USAGE_PAGE, "sh"), *read_code_blocks(DEPLOYMENT_PAGE, "sh")):
        for line in block.text.splitlines():
            run_result = cli(*shlex.split(line.partition(" > ")[0], comments=True)[1:])
            # The fake agent echoes its input, so it fails the golden cases' `expected_trajectory`.
            assert run_result.status == ("batch shop" in line), run_result
    assert {name for name, _ in aws.requests} <= set(
        re.findall(r"`(?:logs|bedrock-agentcore):(\w+)`", DOCS_TEXT)
    )


def test_all_settings_keys_are_documented():
    keys = {key for table in (Settings, Runtime, OnlineConfig) for key in table.model_fields}
    assert not [key for key in keys if f"`{key}`" not in DOCS_TEXT]
