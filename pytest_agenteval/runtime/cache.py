"""Directories inside the project's `.pytest_cache`, which git must ignore."""

import contextlib
from pathlib import Path


def get_cache_path(root: Path, name: str) -> Path:
    """Return the path that pytest's `cache.mkdir(name)` has by default, without creating it."""
    return root / ".pytest_cache" / "d" / name


def get_cache_directory(root: Path, name: str) -> Path:
    """Return `get_cache_path(root, name)`, after creating it and making git ignore the whole cache.

    In a read-only checkout the directory does not exist afterwards, so writes to it raise `OSError`.
    """
    directory = get_cache_path(root, name)
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        # pytest writes this file only if it creates the cache itself.
        create_gitignore(directory.parent.parent)
    return directory


def create_gitignore(directory: Path) -> None:
    """Make git ignore everything in `directory`, unless it already has a `.gitignore`."""
    with contextlib.suppress(FileExistsError), (directory / ".gitignore").open("x") as file:
        file.write("*\n")
