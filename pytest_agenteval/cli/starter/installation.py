"""The shell commands with which the workflow installs pytest-agenteval and the project."""

import shlex
from pathlib import Path
from typing import Any

from .layout import ProjectLayout, read_toml

_PIP_INSTALL = "python -m pip install"
_REQUIREMENTS_PATH = '"$RUNNER_TEMP/requirements.txt"'
_REQUIREMENTS_FILE_NAMES = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
# Settings that pip ignores, so that it would request a private package's name from PyPI.
_UV_SOURCE_KEYS = ("index", "sources", "index-url", "extra-index-url", "find-links")


def build_install_commands(layout: ProjectLayout, requirement: str) -> list[str]:
    """Return the commands that install the project, its dependency groups and `requirement`."""
    pyproject = read_toml(layout.pyproject_path)
    uv_settings = _get_uv_settings(pyproject)
    is_locked = _has_uv_lock(layout)
    if is_locked or any(key in uv_settings for key in _UV_SOURCE_KEYS):
        return _build_uv_commands(requirement, is_locked, has_conflicts="conflicts" in uv_settings)
    # Install pytest-agenteval first, so that pip needs no index if the project also requires it by name.
    return [f"{_PIP_INSTALL} {shlex.quote(requirement)}", *_build_pip_commands(layout.root, pyproject)]


def _get_uv_settings(pyproject: dict[str, Any]) -> dict[str, Any]:
    return dict(pyproject.get("tool", {}).get("uv", {}))


def _has_uv_lock(layout: ProjectLayout) -> bool:
    """Return whether the project, or a workspace that contains it, has a uv.lock."""
    lock_path = layout.find_nearest_file("uv.lock")
    if lock_path is None or lock_path.parent == layout.root:
        return lock_path is not None
    workspace = _get_uv_settings(read_toml(lock_path.with_name("pyproject.toml"))).get("workspace", {})
    member_path = layout.root.relative_to(lock_path.parent)
    is_included = any(map(member_path.full_match, workspace.get("members", ())))
    return is_included and not any(map(member_path.full_match, workspace.get("exclude", ())))


def _build_uv_commands(requirement: str, is_locked: bool, *, has_conflicts: bool) -> list[str]:
    """Return commands that create an environment with uv, and put it on the PATH of later steps."""
    sync_arguments = ["--no-install-package", "pytest-agenteval"]
    if not has_conflicts:  # Otherwise, uv installs the default groups.
        sync_arguments.insert(0, "--all-groups")
    if is_locked:
        sync_arguments.insert(0, "--frozen")
    return [
        f"{_PIP_INSTALL} uv",
        'export UV_PROJECT_ENVIRONMENT="$RUNNER_TEMP/venv"',
        f"uv sync {shlex.join(sync_arguments)}",
        f'uv pip install --python "$UV_PROJECT_ENVIRONMENT" {shlex.quote(requirement)}',
        'echo "$UV_PROJECT_ENVIRONMENT/bin" >> "$GITHUB_PATH"',
    ]


def _build_pip_commands(root: Path, pyproject: dict[str, Any]) -> list[str]:
    """Return the commands that install the dependencies of the project in `root` with pip."""
    commands = [f"{_PIP_INSTALL} -r {name}" for name in _REQUIREMENTS_FILE_NAMES if (root / name).is_file()]
    if "build-system" in pyproject or (root / "setup.py").is_file():
        commands.append(f"{_PIP_INSTALL} -e .")
    elif pyproject.get("project", {}).get("dependencies"):  # An application, which cannot be installed.
        script = (
            "import tomllib; "
            "print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\\n')"
        )
        commands += [
            f'python -c "{script}" > {_REQUIREMENTS_PATH}',
            f"{_PIP_INSTALL} -r {_REQUIREMENTS_PATH}",
        ]
    # After the project, which a group may require by name.
    if group_options := [f"--group={name}" for name in pyproject.get("dependency-groups", {})]:
        commands.append(f"{_PIP_INSTALL} {shlex.join(group_options)}")
    return commands or ["if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi"]
