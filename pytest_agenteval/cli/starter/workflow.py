"""Generation of the GitHub Actions workflow."""

import os
from pathlib import Path
from typing import NamedTuple

from ...config import Config
from ...model.errors import InputError
from . import render_template
from .credentials import ROLE_SECRET_NAME, collect_credentials
from .distribution import VendoredWheel, find_public_requirement, validate_requirement
from .installation import build_install_commands
from .layout import ProjectLayout

PYTHON_VERSION = "3.15"


class Workflow(NamedTuple):
    text: str
    wheel: VendoredWheel | None
    """The wheel to commit with the workflow, if a runner has no other source for pytest-agenteval."""


def build_workflow(layout: ProjectLayout, config: Config, requirement: str | None) -> Workflow:
    """Render a workflow that installs `requirement`, by default from GitHub or from a vendored wheel."""
    if requirement is not None:
        validate_requirement(requirement)
    else:
        requirement = find_public_requirement()
    wheel = None
    if requirement is None:
        wheel = VendoredWheel(layout.repository_root / ".github" / "agenteval")
        requirement = Path(os.path.relpath(wheel.path, layout.root)).as_posix()
    default_branch = layout.detect_default_branch()
    version_file = layout.find_nearest_file(".python-version")
    store_directory = layout.find_uncommitted_store(config)
    store_path = layout.format_repository_path(store_directory) if store_directory else ""
    install_commands = build_install_commands(layout, requirement)
    for value in (requirement, layout.relative_root, default_branch, store_path, *install_commands):
        if "${{" in value or not value.isprintable():
            raise InputError(
                f"{value!r} cannot be used in a workflow. Remove its non-printable characters and '${{{{'."
            )
    text = render_template(
        "workflow.yml",
        name=layout.workflow_name,
        working_directory=layout.relative_root,
        default_branch=default_branch,
        python_version=PYTHON_VERSION,
        python_version_file=version_file and layout.format_repository_path(version_file),
        install_commands=install_commands,
        store_path=store_path,
        credentials=collect_credentials(config),
        role_secret_name=ROLE_SECRET_NAME,
    )
    return Workflow(text, wheel)
