import os

import pytest
from hypothesis import settings

from harness.judge import ScriptedJudge
from harness.project import Project

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

# Tests connect to loopback only. A test that omits its fake server fails immediately on port 9.
CLOSED_PORT_URL = "http://127.0.0.1:9"
ORIGINAL_AWS_ENVIRONMENT = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
REMOVED_PREFIXES = (
    "AZURE_",
    "GEMINI_",
    "GOOGLE_",
    "OLLAMA_",
    "AWS_",
    "OPENAI_",
    "ANTHROPIC_",
    "GITHUB_",
    "OTEL_",
    "LANGSMITH_",
)
# With TOX_ENV_DIR set, pytest would give every temporary project the same cache directory.
REMOVED_VARIABLES = ("CI", "TOX_ENV_DIR")
for name in list(os.environ):
    if name.startswith(REMOVED_PREFIXES) or name in REMOVED_VARIABLES:
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL=CLOSED_PORT_URL,
    OPENAI_BASE_URL=CLOSED_PORT_URL,
    ANTHROPIC_BASE_URL=CLOSED_PORT_URL,
    DEEPEVAL_TELEMETRY_OPT_OUT="1",
    DEEPEVAL_DISABLE_DOTENV="1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_PROXY="127.0.0.1,localhost",
)


@pytest.fixture(scope="session")
def original_aws_environment():
    """The AWS variables of the original environment. Only the opt-in live test uses them."""
    return ORIGINAL_AWS_ENVIRONMENT


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, which is also the working directory."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST", "AGENTEVAL_CHILD"))]:
        monkeypatch.delenv(name)
    return Project(tmp_path)


@pytest.fixture(params=[[], ["-n", "2"]], ids=["plain", "xdist"])
def with_and_without_xdist(request, project):
    """Run the test twice: serially, and with two xdist workers."""
    project.xdist_arguments = request.param


@pytest.fixture
def judge(monkeypatch):
    """A scripted judge, set as the endpoint of every provider."""
    scripted_judge = ScriptedJudge()
    for name, value in scripted_judge.environment.items():
        monkeypatch.setenv(name, value)
    yield scripted_judge
    scripted_judge.close()
