"""Read access to another commit, without modifying the working tree or the index."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
lazy import subprocess

from ..model.errors import InputError


def _run_git(directory: Path, *arguments: str, **environment: str) -> str:
    """Run git in `directory` and return its stripped stdout. Raise `InputError` if it fails."""
    try:
        process = subprocess.run(
            ["git", *arguments],
            cwd=directory,
            env={**os.environ, **environment},
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}. Install it.") from None
    if process.returncode:
        raise InputError(f"git {arguments[0]}: {os.fsdecode(process.stderr).strip()}")
    return os.fsdecode(process.stdout).strip()


def find_merge_base(reference: str, directory: Path) -> str:
    """Return the merge base of HEAD and `reference`, or the referenced commit in a too shallow clone."""
    try:
        commit = _run_git(directory, "rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}")
    except InputError as error:
        raise InputError(
            f"--agenteval-against: {reference!r} cannot be found ({error}). Fetch it; in GitHub Actions, "
            "check out with `fetch-depth: 0`."
        ) from None
    with contextlib.suppress(InputError):
        return _run_git(directory, "merge-base", commit, "HEAD")
    return commit


def find_head_commit(directory: Path) -> str | None:
    """Return the commit that is checked out in `directory`, or None outside a git repository."""
    with contextlib.suppress(InputError):
        return _run_git(directory, "rev-parse", "HEAD")
    return None


def find_repository_root(directory: Path) -> Path:
    return Path(_run_git(directory, "rev-parse", "--show-toplevel")).resolve()


@contextlib.contextmanager
def export_commit(commit: str, repository_root: Path) -> Iterator[Path]:
    """Yield a temporary directory that contains the files of `commit`."""
    with tempfile.TemporaryDirectory(prefix="agenteval-", ignore_cleanup_errors=True) as temporary_directory:
        index_file = f"{temporary_directory}/index"
        tree = Path(temporary_directory, "tree").resolve()
        tree.mkdir()
        _run_git(repository_root, "read-tree", commit, GIT_INDEX_FILE=index_file)
        _run_git(repository_root, "checkout-index", "--all", f"--prefix={tree}/", GIT_INDEX_FILE=index_file)
        yield tree
