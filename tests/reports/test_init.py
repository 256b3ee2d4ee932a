"""`agenteval init`, in new and existing projects."""

import json
import tomllib
import zipfile
from importlib import metadata

import pytest
import yaml

from pytest_agenteval.cli import main

AGENT_OPTIONS = ["--agent", "shop:agent"]
WORKFLOW_PATH = ".github/workflows/agenteval.yml"


@pytest.fixture
def empty_project(project):
    (project.directory / "pyproject.toml").unlink()
    (project.directory / ".git").mkdir()
    return project


def read_files(project):
    return {path: path.read_bytes() for path in project.directory.rglob("*") if path.is_file()}


def read_install_commands(project):
    steps = yaml.safe_load((project.directory / WORKFLOW_PATH).read_bytes())["jobs"]["evaluate"]["steps"]
    return next(step["run"] for step in steps if step.get("name") == "Install").splitlines()


@pytest.mark.parametrize(
    "original",
    [
        b"",
        b'# caf\xc3\xa9\n[project]\nname = "shop"  # no newline at the end',
        b"\xef\xbb\xbf[tool.ruff]\r\nline-length = 99\r\n",
        b"tool.ruff.line-length = 99\n",
    ],
)
def test_init_preserves_existing_pyproject_bytes(empty_project, original):
    path = empty_project.directory / "pyproject.toml"
    path.write_bytes(original)
    assert main(["init", *AGENT_OPTIONS, "--writes", "refund,cancel", 'a "b"']) == 0
    updated = path.read_bytes()
    assert updated.startswith(original)
    assert updated.count(b"\r\n") in (0, updated.count(b"\n"))
    settings = tomllib.loads(updated.decode("utf-8-sig"))["tool"]["agenteval"]
    assert settings["evaluators"]["writes"]["tools"] == ["refund", "cancel", 'a "b"']


def test_init_second_run_changes_no_files(empty_project, capsys):
    main(["init", *AGENT_OPTIONS])
    original = read_files(empty_project)
    assert main(["init", "--agent", "other:agent"]) == 0
    assert read_files(empty_project) == original
    assert "it has [tool.agenteval] already, so --agent changed nothing" in capsys.readouterr().out


def test_init_keeps_existing_files(empty_project):
    names = ("tests/agent.golden.yaml", "placeholder_agent.py", WORKFLOW_PATH)
    existing_files = {empty_project.write(name, "mine"): b"mine" for name in names}
    assert main(["init"]) == 0
    assert read_files(empty_project).items() > existing_files.items()


@pytest.mark.parametrize(
    ("pyproject", "options", "message"),
    [
        ("[project", [], "is not valid UTF-8 TOML"),
        ("tool = { ruff = {} }", [], "not as an inline table"),
        ("[tool.pytest]\ntestpaths = ['test_a.py']", [], "contains no directory"),
        ("", ["--agent", "shop"], "as MODULE:NAME"),
        ("", ["--judge", "gpt-4o"], "as PROVIDER:MODEL"),
        ("", ["--writes", "refund"], "Pass --agent"),
        ("", ["--install", "pytest-agenteval==0.1"], "would be looked up on PyPI"),
        ("", ["--install", "git+https://me:pw@git.example/x"], "contains a credential"),
        ("", ["--install", "./x\nrm y"], "cannot be used in a workflow"),
    ],
)
def test_init_with_invalid_input_writes_no_files(empty_project, capsys, pyproject, options, message):
    empty_project.write("pyproject.toml", pyproject)
    original = read_files(empty_project)
    assert main(["init", *options]) == 4
    assert message in capsys.readouterr().err
    assert read_files(empty_project) == original


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "[tool.pytest.ini_options]\ntestpaths = ['checks']"),
        ("pytest.ini", "[pytest]\ntestpaths =\n  test_a.py\n  checks"),
        ("tox.ini", "[pytest]\ntestpaths = checks"),
        ("setup.cfg", "[tool:pytest]\ntestpaths = checks"),
    ],
)
def test_golden_file_is_written_in_testpaths(empty_project, name, text):
    empty_project.write(name, text)
    main(["init", *AGENT_OPTIONS])
    assert (empty_project.directory / "checks/agent.golden.yaml").exists()


def test_printed_commands_with_agent_and_judge_pass(empty_project, judge):
    empty_project.write(
        "shop.py", "def Agent():\n    return lambda text: [{'role': 'assistant', 'content': 'Hi.'}]"
    )
    init_result = empty_project.run_cli("init", "--agent-factory", "shop:Agent", "--judge", "openai:m")
    commands = [
        line.split("#")[0].split()[1:]
        for line in init_result.output.splitlines()
        if line.startswith("  pytest")
    ]
    assert len(commands) == 2
    for arguments in commands:
        result = empty_project.run_pytest(*arguments)
        assert result.status == 0, result
    assert "Builtin.GoalSuccessRate" in result.output


COMMIT = "c" * 40
WHEEL_PATH = f".github/agenteval/pytest_agenteval-{metadata.version('pytest-agenteval')}-py3-none-any.whl"


@pytest.mark.parametrize(
    ("url", "expected_requirement"),
    [
        ("https://github.com/o/r", f"'pytest-agenteval @ git+https://github.com/o/r@{COMMIT}'"),
        ("https://token@github.com/o/r", WHEEL_PATH),
        ("ssh://git@github.com/o/r", WHEEL_PATH),
        ("file:///home/me/r", WHEEL_PATH),
        (None, WHEEL_PATH),
    ],
)
def test_workflow_installs_current_distribution(empty_project, monkeypatch, url, expected_requirement):
    origin = url and json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}})
    original_read_text = metadata.PathDistribution.read_text
    monkeypatch.setattr(
        metadata.PathDistribution,
        "read_text",
        lambda self, name: origin if name == "direct_url.json" else original_read_text(self, name),
    )
    main(["init", *AGENT_OPTIONS])
    assert read_install_commands(empty_project)[0] == f"python -m pip install {expected_requirement}"
    assert (empty_project.directory / WHEEL_PATH).exists() == (expected_requirement == WHEEL_PATH)


def test_vendored_wheel_is_complete(empty_project):
    main(["init", *AGENT_OPTIONS])
    site = empty_project.directory / "site"
    zipfile.ZipFile(empty_project.directory / WHEEL_PATH).extractall(site)
    (distribution,) = metadata.distributions(path=[str(site)])
    assert distribution.entry_points.select(group="pytest11").names == {"agenteval"}
    assert all(file.locate().stat().st_size == file.size for file in distribution.files if file.hash)
    assert (site / "pytest_agenteval/reports/page/report.js").exists()
    assert empty_project.run_cli("init", env={"PYTHONPATH": str(site)}).status == 0


@pytest.mark.parametrize(
    ("name", "text", "expected_arguments"),
    [
        ("requirements.txt", "httpx", "-r requirements.txt"),
        ("pyproject.toml", "[build-system]", "-e ."),
        ("pyproject.toml", "[project]\ndependencies = ['httpx']", '-r "$RUNNER_TEMP/requirements.txt"'),
        ("pyproject.toml", "[dependency-groups]\ndev = []\ntest = []", "--group=dev --group=test"),
    ],
)
def test_workflow_installs_project_requirements_after_plugin(empty_project, name, text, expected_arguments):
    empty_project.write(name, text)
    main(["init", *AGENT_OPTIONS, "--install", "./vendor/agenteval"])
    commands = read_install_commands(empty_project)
    assert commands[0] == "python -m pip install ./vendor/agenteval"
    assert commands[-1] == f"python -m pip install {expected_arguments}"


def test_nested_project_gets_separate_workflow_at_repository_root(empty_project, monkeypatch):
    monkeypatch.chdir(empty_project.write("agents/shop/pyproject.toml", "").parent)
    main(["init", *AGENT_OPTIONS])
    text = (empty_project.directory / ".github/workflows/agenteval-agents-shop.yml").read_text("utf-8")
    assert 'working-directory: "agents/shop"' in text
    assert f"pip install ../../{WHEEL_PATH}" in text


def test_workflow_uses_required_python_version(empty_project):
    main(["init", *AGENT_OPTIONS])
    assert 'python-version: "3.15"' in (empty_project.directory / WORKFLOW_PATH).read_text("utf-8")


@pytest.mark.parametrize(
    ("version", "has_warning"), [("3.16", False), ("# was 3.9\n3.15", False), ("3.9", True)]
)
def test_workflow_uses_nearest_python_version_file(empty_project, monkeypatch, capsys, version, has_warning):
    empty_project.write("agents/.python-version", version)
    monkeypatch.chdir(empty_project.write("agents/shop/pyproject.toml", "").parent)
    main(["init", *AGENT_OPTIONS, "--install", "./vendor/agenteval"])
    text = (empty_project.directory / ".github/workflows/agenteval-agents-shop.yml").read_text("utf-8")
    assert 'python-version-file: "agents/.python-version"' in text
    assert "python-version:" not in text
    assert ("Set ../.python-version to 3.15" in capsys.readouterr().out) == has_warning


@pytest.mark.parametrize(
    ("files", "expected_command"),
    [
        (
            {"uv.lock": "", "pyproject.toml": "tool.uv.workspace.members = ['*']"},
            "uv sync --frozen --all-groups",
        ),
        ({"uv.lock": ""}, "python -m pip install ./vendor/agenteval"),
        (
            {"shop/uv.lock": "", "shop/pyproject.toml": "tool.uv.conflicts = []"},
            "uv sync --frozen --no-install",
        ),
        ({"shop/pyproject.toml": "[[tool.uv.index]]"}, "uv sync --all-groups"),
    ],
)
def test_workflow_uses_uv_for_workspace_member_or_private_index(
    empty_project, monkeypatch, files, expected_command
):
    for name, text in {"shop/pyproject.toml": "", **files}.items():
        empty_project.write(name, text)
    monkeypatch.chdir(empty_project.directory / "shop")
    main(["init", *AGENT_OPTIONS, "--install", "./vendor/agenteval"])
    assert expected_command in (empty_project.directory / ".github/workflows/agenteval-shop.yml").read_text(
        "utf-8"
    )
