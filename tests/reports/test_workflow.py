"""The GitHub Actions workflow: linting, access to secrets, and its shell steps."""

# ruff: noqa: F811

import json
import shutil
import sys
import zipfile

import pytest

from harness.docs import read_code_blocks
from harness.workflow import run_git, runner  # noqa: F401
from pytest_agenteval.cli import main

COMMIT = "c" * 40
INIT_ARGUMENTS = ["init", "--agent", "shop:agent", "--install", "./vendor/agenteval"]
PULL_REQUEST_ENV = {"NUMBER": "7", "COMMIT": COMMIT}
COMMENT_STEP = "Set the commit's status"
RUNTIME_ARN = "arn:aws:bedrock-agentcore:eu-west-1:123456789012:runtime/support-AbCdE12345"
NAMED_JUDGES = """
judge = "house"
judges.house = { model = "openai:m", base_url = "${GATEWAY}/v1", headers = { X-Key = "${GATEWAY_KEY}" } }
"""


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_all_workflow_variants_pass_actionlint(runner, monkeypatch):
    options_by_directory = {"plain": [], "a b": ["--judge=openai:m"], "aws": ["--judge=bedrock:m"]}
    for (directory, options), file_name in zip(
        options_by_directory.items(), ("x", "uv.lock", "setup.py"), strict=True
    ):
        monkeypatch.chdir(runner.project.write(f"{directory}/{file_name}", "").parent)
        runner.project.write(f"{directory}/pyproject.toml", "[project]\ndependencies = ['httpx']")
        assert main([*INIT_ARGUMENTS, *options]) == 0
    monkeypatch.chdir(runner.project.directory)
    runner.project.write(".python-version", "3.15")
    runner.project.configure(NAMED_JUDGES + 'backend = "agentcore"')
    assert main(INIT_ARGUMENTS) == 0
    assert len(list(runner.project.directory.glob(".github/workflows/*.yml"))) == 4
    runner.project.write(".github/workflows/shards.yml", read_code_blocks("docs/ci.md", "yaml")[0].text)
    result = runner.project.run_command(["actionlint"])
    assert (result.status, result.output) == (0, "")


def test_fork_job_has_no_secrets_or_write_token(runner):
    main([*INIT_ARGUMENTS, "--judge", "anthropic:m"])
    workflow = runner.workflow
    evaluate, comment = workflow["jobs"].values()
    # YAML reads `on` as true.
    assert list(workflow[True]) == ["pull_request", "merge_group", "push", "schedule", "workflow_dispatch"]
    assert set(evaluate["permissions"].values()) == {"read"}
    trusted = runner.find_step("Evaluate")
    fork = runner.find_step("Evaluate a fork")
    assert (
        json.dumps(workflow).count("secrets.A") == json.dumps(trusted).count("secrets.ANTHROPIC_API_KEY") == 1
    )
    assert (trusted["if"], fork["if"]) == ("env.TRUSTED == 'true'", "env.TRUSTED != 'true'")
    assert "--agenteval-judge=none" in fork["run"]
    assert evaluate["steps"][1]["with"]["ref"] == "${{ inputs.commit }}"
    assert evaluate["steps"][1]["with"]["persist-credentials"] is False
    assert [step.get("uses", "").partition("@")[0] for step in comment["steps"]] == [
        "actions/download-artifact",
        "",
    ]
    assert not any("${{" in step.get("run", "") for step in (*evaluate["steps"], *comment["steps"]))


def test_manual_dispatch_accepts_only_latest_commit(runner):
    main(INIT_ARGUMENTS)
    api_responses = [{"head": {"sha": COMMIT}, "base": {"ref": "main"}}]
    for overrides, message in (
        ({"COMMIT": "d" * 40}, "is not the latest commit"),
        ({"COMMIT": COMMIT[:7]}, "all 40 characters"),
        ({"NUMBER": "#7"}, "the pull request's number"),
    ):
        result = runner.run("Check that", api_responses, **PULL_REQUEST_ENV | overrides)
        assert result.status == 1
        assert message in result.output
    assert runner.run("Check that", api_responses, **PULL_REQUEST_ENV).status == 0
    assert runner.read("output") == "base=main\n"


def test_comment_is_created_then_updated(runner):
    main(INIT_ARGUMENTS)
    runner.project.write("summary.md", "## agenteval: passed")
    spoofed_comment = {"id": 1, "user": {"login": "someone"}, "body": "<!-- agenteval -->"}
    unrelated_comment = {"id": 2, "user": {"login": "github-actions[bot]"}, "body": "coverage"}
    assert (
        runner.run(
            COMMENT_STEP,
            [[spoofed_comment, unrelated_comment]],
            **PULL_REQUEST_ENV,
            STATE="success",
            PAGE="https://page.example",
        ).status
        == 0
    )
    status, post = runner.read("writes").splitlines()
    assert f"repos/o/r/statuses/{COMMIT} -f context=agenteval -f state=success" in status
    assert post.endswith("POST repos/o/r/issues/7/comments -F body=@comment.md")
    body = (runner.project.directory / "comment.md").read_text("utf-8")
    assert "agenteval: passed" in body
    assert "[HTML report](https://page.example)" in body

    # The next commit's run wrote no summary, so the previous verdict must be replaced.
    (runner.project.directory / "summary.md").unlink()
    pages = [[spoofed_comment, unrelated_comment], [{**unrelated_comment, "id": 3, "body": body}]]
    assert runner.run(COMMENT_STEP, pages, **PULL_REQUEST_ENV, STATE="success", PAGE="").status == 0
    status, update = runner.read("writes").splitlines()
    assert "state=failure" in status
    assert update.endswith("PATCH repos/o/r/issues/comments/3 -F body=@comment.md")
    assert "did not finish" in (runner.project.directory / "comment.md").read_text("utf-8")


def test_run_without_pull_request_sets_status_and_posts_no_comment(runner):
    main(INIT_ARGUMENTS)
    runner.project.write("summary.md", "## agenteval: passed")
    assert runner.run(COMMENT_STEP, NUMBER="", COMMIT=COMMIT, STATE="success", PAGE="").status == 0
    (status,) = runner.read("writes").splitlines()
    assert f"statuses/{COMMIT} -f context=agenteval -f state=success" in status


def test_push_and_merge_queue_runs_pass_and_fill_cached_store(runner, judge):
    project = runner.project
    main(["init", "--judge", "openai:m", "--install", "./vendor/agenteval"])
    assert project.run_pytest("--agenteval", "--agenteval-update-baseline").status == 0
    run_git(project, "add", "-A")
    run_git(project, "commit", "-m", "Gate the agent")
    run_git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
    judge.requests.clear()
    for base_branch in ("", "refs/heads/main"):
        result = runner.run("Evaluate", BASE_BRANCH=base_branch)
        assert result.status == 0, result
    assert not judge.requests
    store_path = runner.find_step("Restore the verdict store")["with"]["path"]
    assert store_path == runner.find_step("Save the verdict store")["with"]["path"]
    assert list((project.directory / store_path).glob("*.json"))


@pytest.mark.parametrize(
    ("settings", "expected_paths"),
    [
        ('verdict_store = "committed"', []),
        ('verdict_store = "ignored"', ["ignored"] * 2),
        ('[tool.pytest]\ncache_dir = "build"', ["build/d/agenteval-verdicts"] * 2),
    ],
)
def test_only_uncommitted_store_is_cached(runner, settings, expected_paths):
    runner.project.write(".gitignore", "ignored/")
    runner.project.write("pyproject.toml", f"[tool.agenteval]\n{settings}")
    main(INIT_ARGUMENTS)
    steps = runner.workflow["jobs"]["evaluate"]["steps"]
    paths = [step["with"]["path"] for step in steps if step.get("uses", "").startswith("actions/cache")]
    assert paths == expected_paths


def test_push_trigger_names_default_branch_of_origin(runner):
    run_git(runner.project, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    main(INIT_ARGUMENTS)
    assert runner.workflow[True]["push"] == {"branches": ["trunk"]}


@pytest.mark.parametrize(
    ("settings", "expected_variables", "uses_oidc"),
    [
        (NAMED_JUDGES, {"GATEWAY", "GATEWAY_KEY"}, False),
        ('judge = "azure:d"', {"AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"}, False),
        ('simulator = "gemini:m"\nevaluators.e.judge = "bedrock:m"', {"GEMINI_API_KEY"}, True),
        ('judges.keyed = { model = "bedrock:m", api_key = "${KEY}" }', {"KEY", "AWS_REGION"}, False),
        ('backend = "agentcore"', set(), True),
        ('evaluators.e.backend = "agentcore"', set(), True),
        (f'agent = "{RUNTIME_ARN}"', set(), True),
        (f'agent = {{ arn = "{RUNTIME_ARN}", bearer_token = "${{JWT}}", spans = false }}', {"JWT"}, False),
    ],
)
def test_workflow_passes_configured_variables_and_uses_oidc_for_aws(
    runner, capsys, settings, expected_variables, uses_oidc
):
    runner.project.configure(settings)
    assert main(INIT_ARGUMENTS) == 0
    assert runner.find_step("Evaluate")["env"].keys() == {"BASE_BRANCH", *expected_variables}
    assert runner.find_step("Evaluate a fork")["env"].keys() == {"BASE_BRANCH"}
    assert ("id-token" in runner.workflow["jobs"]["evaluate"]["permissions"]) == uses_oidc
    assert ("AWS_ROLE_ARN" in capsys.readouterr().out) == uses_oidc
    if uses_oidc:
        assert runner.find_step("Assume the AWS role")["if"] == "env.TRUSTED == 'true'"


def write_wheel(directory, name):
    """Write a wheel of the empty module `name` in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv on PATH")
def test_install_step_uses_private_index_of_uv_lock(runner):
    project = runner.project
    for name in ("private_library", "private_test_tool"):
        write_wheel(project.directory / "index", name)
    write_wheel(project.directory / "vendor", "pytest_agenteval")
    project.write(
        "pyproject.toml",
        """
        project = { name = "app", version = "1", dependencies = ["private-library"] }
        dependency-groups.test = ["private-test-tool"]
        [[tool.uv.index]]
        url = "./index"
        format = "flat"
        """,
    )
    environment = {
        "UV_OFFLINE": "1",
        "UV_PYTHON": sys.executable,
        "UV_CACHE_DIR": str(runner.temp_directory / "cache"),
    }
    lock_result = project.run_command(["uv", "lock"], env=environment)
    assert lock_result.status == 0, lock_result
    main([*INIT_ARGUMENTS[:-1], "vendor/pytest_agenteval-1-py3-none-any.whl"])
    # The step's `pip install uv` must not change the environment of the tests.
    (runner.temp_directory / "python").symlink_to(shutil.which("true"))
    result = runner.run("Install", **environment)
    assert result.status == 0, result
    python_path = f"{runner.read('path').strip()}/python"
    imports = "import private_library, private_test_tool, pytest_agenteval"
    assert project.run_command([python_path, "-I", "-c", imports]).status == 0
