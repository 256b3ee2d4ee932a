"""Saving the trials of a refused recording, so that accepting it does not pay for them again."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..model.base import FrozenModel, compute_digest, to_jsonable
from ..model.run import Run
from ..model.suite import RoundResult, Suite, TrialRequests
from ..runtime.files import write_atomically

_SKIPPED_DIRECTORIES = ("__pycache__", "node_modules")
# The shell, pytest and CI runners change these between two otherwise identical commands.
_VOLATILE_VARIABLE_PREFIXES = ("_", "SHLVL", "OLDPWD", "COLUMNS", "LINES", "PYTEST_CURRENT_TEST", "GITHUB_")


class RefusedTrials(FrozenModel):
    """A cache entry. One that cannot be read, as after an upgrade, only causes the trials to run again."""

    invocation_digest: str
    suite_digest: str
    input_files: dict[str, tuple[int, int]]
    """The size and modification time of each file in the repository that the run did not write."""
    round_result: RoundResult

    def is_valid_for(self, suite: Suite, requests: TrialRequests) -> bool:
        """Return whether these are exactly the trials that `suite` requests."""
        return self.suite_digest == _compute_suite_digest(suite) and self.round_result.requests == dict(
            requests
        )


def compute_invocation_digest(arguments: Sequence[str]) -> str:
    """Return a hash of `arguments` and of the environment, either of which can select the agent."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(_VOLATILE_VARIABLE_PREFIXES)
    }
    return compute_digest([arguments, variables], length=32)


def save_refused_trials(
    path: Path,
    suite: Suite,
    run: Run,
    requests: TrialRequests,
    *,
    root: Path,
    invocation_digest: str,
    start_time_ns: int,
) -> None:
    """Write the trials of `run`, with the state of the files that are older than `start_time_ns`."""
    input_files = {}
    for file, (size, modification_time) in _iter_file_states(root):
        if modification_time < start_time_ns:
            input_files[file] = (size, modification_time)
        elif file.endswith(".py"):
            return  # the code was edited during the run
    cases = [case.replace(trials=[trial.replace(spend=[]) for trial in case.trials]) for case in run.cases]
    entry = RefusedTrials(
        invocation_digest=invocation_digest,
        suite_digest=_compute_suite_digest(suite),
        input_files=input_files,
        round_result=RoundResult(
            case_results=cases,
            rules=run.rules,
            requests=dict(requests),
            notes=["The trials of the refused recording were reused, because nothing has changed since."],
        ),
    )
    with contextlib.suppress(OSError):
        write_atomically(path, json.dumps(entry.model_dump(), default=to_jsonable), durable=False)


def load_refused_trials(path: Path, root: Path, invocation_digest: str) -> RefusedTrials | None:
    """Return the saved trials, unless the command, the environment or a file around `root` has changed."""
    try:
        entry = RefusedTrials.model_validate(json.loads(path.read_bytes()))
    except OSError, ValueError:
        return None
    if entry.invocation_digest != invocation_digest:
        return None
    current_files = {
        file: state
        for file, state in _iter_file_states(root)
        if file in entry.input_files or file.endswith(".py")
    }
    return entry if current_files == entry.input_files else None


def _compute_suite_digest(suite: Suite) -> str:
    return compute_digest([suite.model_dump(include={"cases", "rules"}), suite.options.mode])


def _iter_file_states(root: Path) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the path, size and modification time of each file in the repository that contains `root`."""
    repository = next(
        (directory for directory in (root, *root.parents) if (directory / ".git").exists()), root
    )
    for directory, subdirectories, filenames in os.walk(repository):
        if "pyvenv.cfg" in filenames:
            subdirectories.clear()
            continue
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".") and name not in _SKIPPED_DIRECTORIES
        ]
        for filename in filenames:
            file = os.path.join(directory, filename)
            with contextlib.suppress(OSError):
                status = os.stat(file)
                yield file, (status.st_size, status.st_mtime_ns)
