"""Detection of a project's layout, which determines the paths of the generated files."""

import configparser
import glob
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...config import Config, parse_config
from ...judges.store import STORE_DIRECTORY_NAME
from ...model.errors import InputError

# In pytest's order of precedence.
_PYTEST_CONFIG_FILES = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_GOLDEN_FILE_NAME = "agent.golden.yaml"


@dataclass(frozen=True, slots=True)
class ProjectLayout:
    root: Path
    repository_root: Path
    config: Config | None
    """None if pyproject.toml has no `[tool.agenteval]` table."""

    @property
    def pyproject_path(self) -> Path:
        return self.root / "pyproject.toml"

    @property
    def relative_root(self) -> str:
        """The POSIX path of the project root, relative to the repository root."""
        return self.format_repository_path(self.root)

    @property
    def workflow_name(self) -> str:
        """The name of the workflow, its comment marker and its commit status. It is unique per project."""
        return re.sub(r"\W+", "-", f"agenteval-{self.relative_root}").rstrip("-")

    @property
    def workflow_path(self) -> Path:
        return self.repository_root / ".github" / "workflows" / f"{self.workflow_name}.yml"

    def find_nearest_file(self, name: str) -> Path | None:
        """Return the file `name` in the project root or its nearest ancestor within the repository."""
        directories = [self.root, *self.root.parents]
        paths = [
            directory / name for directory in directories if directory.is_relative_to(self.repository_root)
        ]
        return next(filter(Path.is_file, paths), None)

    def format_repository_path(self, path: Path) -> str:
        """Return the POSIX path of `path`, relative to the repository root."""
        return Path(os.path.relpath(path, self.repository_root)).as_posix()

    def detect_default_branch(self) -> str:
        """Return the default branch of `origin`, else a local main or master, else the current branch."""
        remote_branch = self._run_git("symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        local_branches = self._run_git("branch", "--list", "--format=%(refname:short)", "main", "master")
        current_branch = self._run_git("branch", "--show-current")
        candidates = [remote_branch.removeprefix("origin/"), *local_branches.split(), current_branch, "main"]
        return next(filter(None, candidates))

    def find_uncommitted_store(self, config: Config) -> Path | None:
        """Return the directory of the verdict store, or None if it is one that git tracks."""
        if not config.verdict_store:
            cache_directory = _read_pytest_option(self.root, "cache_dir") or ".pytest_cache"
            return self.root / cache_directory / "d" / STORE_DIRECTORY_NAME
        directory = self.root / config.verdict_store
        return directory if self._run_git("check-ignore", str(directory / "entry.json")) else None

    def _run_git(self, *arguments: str) -> str:
        """Return the output of a git command, which is empty if it fails or git is not installed."""
        if not shutil.which("git"):
            return ""
        result = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)
        return result.stdout.strip()

    def choose_golden_path(self) -> Path:
        """Return a golden file path in pytest's `testpaths`, so that a run without arguments collects it."""
        patterns = _read_testpaths(self.root) or ["tests"]
        for pattern in patterns:
            matches = sorted(glob.glob(pattern, root_dir=self.root, recursive=True))
            is_literal_path = glob.escape(pattern) == pattern
            if not matches and is_literal_path and not pattern.endswith(".py"):
                return self.root / pattern / _GOLDEN_FILE_NAME
            for path in matches:
                if (self.root / path).is_dir():
                    return self.root / path / _GOLDEN_FILE_NAME
        raise InputError(
            f"pytest's `testpaths` ({', '.join(patterns)}) contains no directory for golden files. "
            "Add one, and run this again."
        )


def detect_layout(start_directory: Path) -> ProjectLayout:
    """Return the layout of the nearest directory in the repository that has a pyproject.toml.

    The search goes upward from `start_directory`, which is the project root if it finds none.
    """
    directories = [start_directory, *start_directory.parents]
    repository_root = next((path for path in directories if (path / ".git").exists()), start_directory)
    for directory in directories[: directories.index(repository_root) + 1]:
        pyproject_path = directory / "pyproject.toml"
        if pyproject_path.is_file():
            config = parse_config(pyproject_path.read_bytes(), directory)
            return ProjectLayout(directory, repository_root, config)
    return ProjectLayout(start_directory, repository_root, None)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`, or return an empty dict if there is no such file."""
    return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}


def _read_testpaths(root: Path) -> list[str]:
    testpaths = _read_pytest_option(root, "testpaths") or []
    try:
        return shlex.split(testpaths) if isinstance(testpaths, str) else list(testpaths)
    except ValueError as error:
        raise InputError(f"{root}: pytest's `testpaths` cannot be read: {error}") from None


def _read_pytest_option(root: Path, key: str) -> Any:
    """Return the option `key` from the configuration file that pytest would use in `root`, or None."""
    for name in _PYTEST_CONFIG_FILES:
        path = root / name
        if not path.is_file():
            continue
        try:
            options = _read_pytest_options(path)
            if options is not None:
                return options.get(key)
        except (ValueError, configparser.Error) as error:
            raise InputError(f"{path}: cannot be read: {error}") from None
    return None


def _read_pytest_options(path: Path) -> Any:
    """Return the mapping of pytest options in `path`, or None if pytest would ignore the file."""
    if path.name == "pyproject.toml":
        table = read_toml(path).get("tool", {}).get("pytest")
        return table.get("ini_options", table) if table else None
    if path.suffix == ".toml":
        return read_toml(path).get("pytest", {})
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read(path, "utf-8-sig")
    section = "tool:pytest" if path.name == "setup.cfg" else "pytest"
    if parser.has_section(section):
        return parser[section]
    return {} if "pytest" in path.name else None
