"""An AgentCore feature stops before any request if boto3 is older than the version that it requires."""

import botocore
import pytest

from harness.aws_runtime import ARN, SPAN_LOG_GROUP
from pytest_agenteval import Case, InputError, Session, Turn, evaluate
from pytest_agenteval.agentcore.logs import iter_log_events
from pytest_agenteval.config import Config

SESSION = Session(turns=[Turn(input="q", response="a")])
CASE = Case(scenario_id="c", input="hi")
EXPECTED_MESSAGE = (
    "requires boto3 and botocore 1.43.118 or later, but botocore 1.40.61 is installed. "
    'Run `pip install "boto3>=1.43.118"`.'
)

pytestmark = pytest.mark.usefixtures("project", "aws")


@pytest.fixture(autouse=True)
def _old_botocore(monkeypatch):
    """Report the botocore version that aioboto3 15.5 pins."""
    monkeypatch.setattr(botocore, "__version__", "1.40.61")


@pytest.mark.usefixtures("example")
@pytest.mark.parametrize(
    "arguments",
    [["list"], ["deploy"], ["pull"], ["batch", "--online", "production"]],
    ids=lambda args: args[0],
)
def test_command_with_old_boto3_is_usage_error_with_pip_command(aws, cli, arguments):
    run_result = cli("aws", *arguments)
    assert run_result.status == 4, run_result
    assert EXPECTED_MESSAGE in run_result.output
    assert not aws.requests


def test_backend_with_old_boto3_raises_input_error(aws, configure):
    configure('backend = "agentcore"')
    with pytest.raises(InputError, match="operation Evaluate requires") as exception_info:
        evaluate(SESSION, "Builtin.Helpfulness")
    assert EXPECTED_MESSAGE in str(exception_info.value)
    assert not aws.requests


def test_backend_with_exact_required_version_scores(configure, monkeypatch):
    configure('backend = "agentcore"')
    monkeypatch.setattr(botocore, "__version__", "1.43.118")
    (result,) = evaluate(SESSION, "Builtin.Helpfulness")
    assert result.outcome == "passed"


def test_deployed_agent_with_spans_and_old_boto3_is_not_invoked(aws):
    with pytest.raises(InputError, match="operation StartQuery requires"):
        CASE.run(ARN)
    assert not aws.requests


def test_deployed_agent_without_spans_has_lower_required_version(monkeypatch):
    runtime_table = {"arn": ARN, "spans": False}
    assert CASE.run(runtime_table).turns[0].response
    monkeypatch.setattr(botocore, "__version__", "1.40.45")
    with pytest.raises(InputError, match=r'pip install "boto3>=1\.40\.46"'):
        CASE.run(runtime_table)


@pytest.mark.usefixtures("example")
def test_template_and_log_events_with_old_boto3_succeed(aws, cli):
    assert cli("aws", "template").status == 0
    aws.logs.put(SPAN_LOG_GROUP, "message")
    assert len(list(iter_log_events(Config(), [SPAN_LOG_GROUP], 0))) == 1
