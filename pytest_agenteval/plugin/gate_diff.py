"""`--agenteval-against`: what this branch changed in the gate itself.

pytest collects both commits, each in a subprocess, so that markers, skips and `addopts` count too.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pytest

from ..config import load_config
from ..engine.baseline_file import read_baseline
from ..engine.planning import merge_stacks
from ..engine.project import Project
from ..evaluators.base import Evaluator
from ..evaluators.source_digest import compute_source_digest
from ..model.base import to_jsonable
from ..model.errors import InputError
from ..model.suite import Suite
from ..reports.gate_changes import describe_baseline_changes, describe_suite_changes
from ..runtime import git
from ..runtime.thread_pool import BACKGROUND_POOL
from .selection import list_argument_paths
from .state import ITEM_STATE, PluginState


class SuiteWriter:
    """In the subprocess, writes the collected suite to the file that `--agenteval-suite-output` names."""

    def __init__(self, config: pytest.Config, state: PluginState) -> None:
        self._path = Path(config.option.agenteval_suite_output)
        self._state = state

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._state.suite is None or session.testsfailed:
            return
        evaluators: set[Evaluator] = set()
        for item in self._state.items.values():
            item_state = item.stash[ITEM_STATE]
            evaluators.update(entry.evaluator for entry in merge_stacks(item_state.stacks))
            evaluators.update(item_state.plan.evaluators if item_state.plan else ())
        digests = {evaluator.name: compute_source_digest(evaluator) for evaluator in evaluators}
        suite = self._state.suite.replace(source_digests=digests)
        self._path.write_text(json.dumps(suite.model_dump(), default=to_jsonable), encoding="ascii")


def describe_gate_changes(config: pytest.Config, project: Project, commit: str) -> list[str]:
    """Return sentences on how the suite and the baseline differ from those at `commit`."""
    paths = list_argument_paths(config)
    root = project.config.root.resolve()
    try:
        repository_root = git.find_repository_root(root)
        new_suite_future = BACKGROUND_POOL.submit(
            lambda: _collect_suite(config, config.invocation_params.dir, paths)
        )
        with git.export_commit(commit, repository_root) as old_tree:
            old_root = old_tree / root.relative_to(repository_root)
            old_directory = next(
                directory for directory in (old_root, *old_root.parents) if directory.is_dir()
            )
            old_paths = [old_tree / path.resolve().relative_to(repository_root) for path in paths]
            old_paths = [path for path in old_paths if path.exists()]
            old_suite = _collect_suite(config, old_directory, old_paths) if old_paths else Suite()
            old_baseline = read_baseline(old_root / load_config(old_directory).baseline)
        new_suite = new_suite_future.result()
        rules = [*old_suite.rules.values(), *new_suite.rules.values()]
        return [
            *describe_suite_changes(old_suite, new_suite),
            *describe_baseline_changes(old_baseline, read_baseline(project.baseline_path), rules),
        ]
    except (ValueError, OSError) as error:
        reference = config.option.agenteval_against
        return [f"The gate could not be compared with {reference}, so review its changes by hand: {error}"]


def _collect_suite(config: pytest.Config, directory: Path, paths: Sequence[Path]) -> Suite:
    """Return the suite that pytest collects from `paths`, under the configuration that applies there."""
    options = ["--agenteval", "--collect-only", *(f"-p{name}" for name in config.option.plugins)]
    for name in ("stack", "judge", "backend"):
        if value := getattr(config.option, f"agenteval_{name}"):
            options.append(f"--agenteval-{name}={value}")
    with tempfile.TemporaryDirectory(prefix="agenteval-", ignore_cleanup_errors=True) as scratch_directory:
        output_path = Path(scratch_directory, "suite.json")
        options.append(f"--agenteval-suite-output={output_path}")
        # The subprocess must not touch the files of this run.
        if hasattr(config, "cache"):
            options.append(f"--override-ini=cache_dir={scratch_directory}/cache")
        if hasattr(config.option, "log_file"):
            options.append(f"--log-file={scratch_directory}/log")
        if config.getoption("xmlpath", None):
            options.append(f"--junitxml={scratch_directory}/junit.xml")
        process = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *map(str, paths)],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if output_path.exists():
            return Suite.model_validate(json.loads(output_path.read_bytes()))
    last_lines = (process.stderr.strip() or process.stdout.strip()).splitlines()[-3:]
    raise InputError(f"pytest ended with status {process.returncode}: {' '.join(last_lines)}")
