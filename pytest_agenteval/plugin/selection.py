"""Determining which of the project's cases a run covers, and why it omits the others."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from ..engine.project import Project
from ..model.golden_suffixes import GOLDEN_SUFFIXES
from ..model.selection import Selection
from . import pytest_internals
from .state import ITEM_STATE


def list_argument_paths(config: pytest.Config) -> list[Path]:
    """Return the files and directories that pytest collects: its arguments, `testpaths`, or the cwd."""
    return [_resolve_argument(config, argument.partition("::")[0]) for argument in config.args]


def _resolve_argument(config: pytest.Config, path: str) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / path))


def find_config_search_start(config: pytest.Config) -> Path:
    """Return the directory that the selected tests have in common.

    The rootdir is not enough: a pytest.ini may be above several projects, and pytest mistakes an existing
    report file in an option's value for a test path when it chooses the rootdir.
    """
    common_path = Path(os.path.commonpath(list_argument_paths(config) or [config.rootpath]))
    if not common_path.exists() or not common_path.is_relative_to(config.rootpath):
        return config.rootpath
    return common_path if common_path.is_dir() else common_path.parent


class SelectionTracker:
    """Observes collection, to tell what the command line omits from what is missing."""

    def __init__(self, config: pytest.Config, project: Project) -> None:
        self._config = config
        self._project = project
        self.collected_items: list[pytest.Item] = []
        self._collected_files: set[Path] = set()
        self._skipped_prefixes: list[str] = []

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._collected_files.add(collector.path)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            path, separator, names = report.nodeid.partition("::")
            relative_path = self._project.get_relative_path(self._config.rootpath / path)
            self._skipped_prefixes.append(f"{relative_path}{separator}{names}")

    def build_selection(self, selected_items: Sequence[pytest.Item]) -> Selection:
        """Return the selection in which `selected_items` remain of all collected evaluation items."""
        config = self._config
        is_last_failed = pytest_internals.has_last_failed_filter(config)
        resumes_earlier_run = is_last_failed or config.getoption("stepwise", False)
        selected = set(selected_items)
        deselected_ids: list[str] = []
        dropped_ids: list[str] = []
        for item in self.collected_items:
            if item not in selected:
                is_dropped = not resumes_earlier_run and pytest_internals.matches_command_line_filters(item)
                (dropped_ids if is_dropped else deselected_ids).append(item.stash[ITEM_STATE].id)
        ignored_paths = [*(config.option.ignore or ()), *(config.option.ignore_glob or ())]
        selection = Selection(
            scope=[] if is_last_failed else self._list_scope(),
            ignored=[
                self._project.get_relative_path(_resolve_argument(config, path)) for path in ignored_paths
            ],
            deselected=deselected_ids,
            dropped=dropped_ids,
            collected_files=sorted(map(self._project.get_relative_path, self._collected_files)),
            skipped_files=self._skipped_prefixes,
            overrides_stack=self._project.overrides_stack,
        )
        return selection.replace(omits_cases=bool(deselected_ids) or self._omits_evaluation_files(selection))

    def _list_scope(self) -> list[str]:
        # `testpaths` is configuration, so a baseline case outside it is uncollected and not deselected.
        if self._config.args_source == self._config.ArgsSource.TESTPATHS:
            return ["."]
        scope = []
        for argument in self._config.args:
            path, separator, names = argument.partition("::")
            scope.append(
                f"{self._project.get_relative_path(_resolve_argument(self._config, path))}{separator}{names}"
            )
        return scope

    def _omits_evaluation_files(self, selection: Selection) -> bool:
        """Return whether the paths of `selection` exclude all or part of a file that holds evaluations."""
        if "." in selection.scope and not selection.ignored:
            return False
        if not selection.scope:
            return True
        for path in _iter_test_files(self._config, self._project.config.root):
            if not selection.is_in_scope(self._project.get_relative_path(path)) and _has_evaluations(path):
                return True
        return False

    def is_meant_for_other_tests(self, selection: Selection) -> bool:
        """Return whether a run that selects no evaluation was narrowed to ordinary tests on purpose."""
        config = self._config
        if pytest_internals.has_last_failed_filter(config):
            return True
        if "--agenteval" in config.invocation_params.args:
            return False
        # The flag comes from `addopts`, which must not prevent running one unit test.
        has_filter = bool(config.option.keyword or config.option.markexpr)
        has_arguments = config.args_source == config.ArgsSource.ARGS
        names_only_files = has_arguments and all(path.is_file() for path in list_argument_paths(config))
        return has_filter or names_only_files or selection.omits_cases


def _iter_test_files(config: pytest.Config, root: Path) -> Iterator[Path]:
    """Yield the golden files and test modules under `root`, except those of nested projects."""
    skipped_patterns = config.getini("norecursedirs")
    module_patterns = config.getini("python_files")
    for directory, subdirectories, filenames in root.walk():
        subdirectories[:] = [
            name for name in subdirectories if not any(fnmatch(name, pattern) for pattern in skipped_patterns)
        ]
        if "pyvenv.cfg" in filenames or ("pyproject.toml" in filenames and directory != root):
            subdirectories.clear()
            continue
        for name in filenames:
            if name.lower().endswith(GOLDEN_SUFFIXES) or any(
                fnmatch(name, pattern) for pattern in module_patterns
            ):
                yield directory / name


def _has_evaluations(path: Path) -> bool:
    """Return whether `path` is a golden file, or a module that mentions the marker or fixture."""
    return path.suffix != ".py" or (os.access(path, os.R_OK) and b"agenteval" in path.read_bytes())
