"""`agenteval init`: generate a configuration, a first golden file and a GitHub Actions workflow."""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from ..config import Config, parse_config
from ..model.errors import InputError
from ..runtime.files import write_atomically
from .starter import render_template
from .starter.credentials import ROLE_SECRET_NAME, collect_credentials
from .starter.layout import ProjectLayout, detect_layout
from .starter.workflow import PYTHON_VERSION, Workflow, build_workflow

_PLACEHOLDER_MODULE = "placeholder_agent"
_CONFIG_OPTIONS = ("agent", "agent_factory", "writes", "judge")
_UPDATE_BASELINE_ARGUMENTS = ("--agenteval", "--agenteval-update-baseline")


def configure_parser(parser: argparse.ArgumentParser) -> None:
    agent_options = parser.add_mutually_exclusive_group()
    agent_options.add_argument(
        "--agent", metavar="MODULE:NAME", help="your agent or its URL (default: a placeholder)"
    )
    agent_options.add_argument(
        "--agent-factory", metavar="MODULE:NAME", help="a class or function that builds your agent"
    )
    parser.add_argument(
        "--writes", nargs="+", action="extend", default=[], metavar="TOOL", help="tools with side effects"
    )
    parser.add_argument("--judge", metavar="SPEC", help="bedrock:MODEL_ID, openai:MODEL or anthropic:MODEL")
    parser.add_argument(
        "--install", metavar="REQUIREMENT", help="the pip requirement for pytest-agenteval in the workflow"
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Write the starter files. Validate everything before the first write, and keep existing content."""
    arguments.writes = _split_tool_names(arguments.writes)
    _validate_arguments(arguments)
    layout = detect_layout(Path.cwd())
    uses_placeholder = not (layout.config or arguments.agent or arguments.agent_factory)
    files = {} if layout.config else _render_project_files(layout, arguments, uses_placeholder)
    config = layout.config or parse_config(files[layout.pyproject_path].encode(), layout.root)
    assert config is not None
    workflow = None if layout.workflow_path.exists() else build_workflow(layout, config, arguments.install)

    if layout.config:
        ignored_flags = [_format_flag(option) for option in _CONFIG_OPTIONS if getattr(arguments, option)]
        suffix = f", so {' and '.join(ignored_flags)} changed nothing" if ignored_flags else ""
        _print_file_status("kept", layout.pyproject_path, f"it has [tool.agenteval] already{suffix}")
    _write_project_files(files, layout)
    _write_workflow(workflow, layout)
    baseline_path = config.root / config.baseline
    is_all_generated = all(path.read_bytes() == text.encode() for path, text in files.items())
    if uses_placeholder and is_all_generated and not config.judge and not baseline_path.exists():
        _record_placeholder_baseline(layout, baseline_path)
    next_steps = _format_next_steps(layout, config, uses_placeholder, baseline_path.exists())
    print("\n".join(["", "Next:", *next_steps]))
    return 0


def _split_tool_names(values: list[str]) -> list[str]:
    """Split the comma-separated `values` of --writes into non-empty names."""
    names = [name.strip() for value in values for name in value.split(",")]
    return [name for name in names if name]


def _format_flag(option: str) -> str:
    """Convert an argparse destination such as `agent_factory` to its flag, `--agent-factory`."""
    return f"--{option.replace('_', '-')}"


def _validate_arguments(arguments: argparse.Namespace) -> None:
    """Raise `InputError` for a malformed agent or judge, or for --writes without an agent."""
    for option in ("agent", "agent_factory"):
        value = getattr(arguments, option)
        if value is not None and not all(value.partition(":")):
            raise InputError(
                f"{_format_flag(option)}: write {value!r} as MODULE:NAME, such as support:agent."
            )
    if arguments.judge is not None and not all(arguments.judge.partition(":")):
        raise InputError(f"--judge: write {arguments.judge!r} as PROVIDER:MODEL, such as openai:gpt-4o.")
    if arguments.writes and not (arguments.agent or arguments.agent_factory):
        raise InputError("--writes lists the tools of an agent. Pass --agent or --agent-factory as well.")


def _render_project_files(
    layout: ProjectLayout, arguments: argparse.Namespace, uses_placeholder: bool
) -> dict[Path, str]:
    """Return the content of the golden file, the placeholder agent if used, and pyproject.toml, by path."""
    variables = {option: getattr(arguments, option) for option in _CONFIG_OPTIONS}
    variables["placeholder"] = uses_placeholder
    files = {layout.choose_golden_path(): render_template("agent.golden.yaml", **variables)}
    if uses_placeholder:
        variables["agent"] = f"{_PLACEHOLDER_MODULE}:agent"
        files[layout.root / f"{_PLACEHOLDER_MODULE}.py"] = render_template(f"{_PLACEHOLDER_MODULE}.py")
    # The configuration is written last, so that an interrupted `agenteval init` can be run again.
    tables = render_template("pyproject.toml", **variables)
    files[layout.pyproject_path] = _render_extended_pyproject(layout.pyproject_path, tables)
    return files


def _render_extended_pyproject(pyproject_path: Path, tables: str) -> str:
    """Return the file's unmodified content followed by `tables`, converted to the file's line endings."""
    if not pyproject_path.exists():
        return tables
    original = pyproject_path.read_bytes().decode()
    newline = "\r\n" if "\r\n" in original else "\n"
    if not original.strip():
        separator = ""
    elif original.endswith("\n"):
        separator = newline
    else:
        separator = newline * 2
    extended = original + separator + tables.replace("\n", newline)
    try:
        tomllib.loads(extended.removeprefix("\ufeff"))
    except ValueError as error:
        raise InputError(
            f"{pyproject_path}: cannot add [tool.agenteval] ({error}). Write `tool` as [tool.NAME] tables, "
            "not as an inline table, and run this again."
        ) from None
    return extended


def _write_project_files(files: dict[Path, str], layout: ProjectLayout) -> None:
    """Write `files` in order. Skip those that exist, except pyproject.toml."""
    for path, text in files.items():
        if path.exists() and path != layout.pyproject_path:
            _print_file_status("kept", path, "it exists")
        else:
            action = "extended" if path.exists() else "wrote"
            write_atomically(path, text)
            _print_file_status(action, path)


def _write_workflow(workflow: Workflow | None, layout: ProjectLayout) -> None:
    """Write `workflow` and its vendored wheel, if any. None means that the workflow file exists."""
    if workflow is None:
        _print_file_status("kept", layout.workflow_path, "it exists; delete it to regenerate it")
        return
    if wheel := workflow.wheel:
        wheel.write()
        _print_file_status("wrote", wheel.path, "this copy of pytest-agenteval, for the workflow to install")
    write_atomically(layout.workflow_path, workflow.text)
    _print_file_status("wrote", layout.workflow_path)


def _record_placeholder_baseline(layout: ProjectLayout, baseline_path: Path) -> None:
    """Record a baseline of the placeholder agent, which costs nothing, so that the first run can pass.

    The pytest subprocess is isolated from the project's tests, options and conftest.py files.
    """
    isolation_arguments = ["--noconftest", "-p", "no:cacheprovider", "-p", "agenteval", "-o", "addopts="]
    pytest_arguments = [*isolation_arguments, *_UPDATE_BASELINE_ARGUMENTS, str(layout.choose_golden_path())]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    environment.pop("GITHUB_STEP_SUMMARY", None)
    subprocess.run(
        [sys.executable, "-B", "-m", "pytest", *pytest_arguments],
        cwd=layout.root,
        env=environment,
        capture_output=True,
    )
    # After a failure, the printed next steps start with the same command, which reports the cause.
    if baseline_path.exists():
        _print_file_status("wrote", baseline_path, "the placeholder's scores")


def _format_next_steps(
    layout: ProjectLayout, config: Config, uses_placeholder: bool, has_baseline: bool
) -> list[str]:
    """Return lines with the commands to run next and the remaining manual steps."""
    update_command = f"pytest {' '.join(_UPDATE_BASELINE_ARGUMENTS)}"
    commands = {}
    if not has_baseline:
        commands[update_command] = "record how the agent does today"
    commands["pytest --agenteval --agenteval-html=report.html"] = "gate it, and write a report"
    width = max(map(len, commands))
    lines = [f"  {command:{width}}  # {purpose}" for command, purpose in commands.items()]
    lines.append("")
    if uses_placeholder:
        lines.append("- In pyproject.toml, set `agent` to your own, and `tools` to those that change things.")
    if not layout.config:
        golden_path = _format_relative_path(layout.choose_golden_path())
        lines.append(f"- Put your own cases in {golden_path}. Then: {update_command}")
    lines += _format_workflow_steps(layout, config)
    lines.append(f"- Commit these files and {config.baseline}, and open a pull request.")
    return lines


def _format_workflow_steps(layout: ProjectLayout, config: Config) -> list[str]:
    """Return a line for each secret, role or Python version that the workflow needs from the user."""
    lines = []
    credentials = collect_credentials(config)
    if credentials.secret_names:
        lines.append(f"- Add to the repository's Actions secrets: {', '.join(credentials.secret_names)}.")
    if credentials.uses_oidc:
        lines.append(
            f"- {ROLE_SECRET_NAME} is an IAM role that trusts GitHub's OIDC tokens for this repository."
        )
    if version_file := layout.find_nearest_file(".python-version"):
        match = re.search(r"^[^#\d]*(\d+)\.(\d+)", version_file.read_text("utf-8-sig"), re.MULTILINE)
        if match and tuple(map(int, match.groups())) < tuple(map(int, PYTHON_VERSION.split("."))):
            lines.append(
                f"- Set {_format_relative_path(version_file)} to {PYTHON_VERSION} or later. The workflow "
                f"uses it, and cannot install pytest-agenteval on {match[1]}.{match[2]}."
            )
    return lines


def _format_relative_path(path: Path) -> str:
    """Return `path` relative to the working directory, with forward slashes."""
    return Path(os.path.relpath(path)).as_posix()


def _print_file_status(action: str, path: Path, note: str = "") -> None:
    suffix = f" ({note})" if note else ""
    print(f"{action:9}{_format_relative_path(path)}{suffix}")
