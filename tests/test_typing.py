"""The package root's lazy exports, as mypy sees them in a user's project."""

import sys

import pytest_agenteval


def test_mypy_accepts_public_names_and_rejects_unknown_name(project):
    public_names = ", ".join([*pytest_agenteval.__all__, "capture_spans"])
    project.write("valid.py", f"from pytest_agenteval import {public_names}\nreveal_type(Case)\n")
    project.write("invalid.py", "from pytest_agenteval import Nonsense\n")
    run = project.run_command([sys.executable, "-m", "mypy", "--strict", "valid.py", "invalid.py"])
    errors = [line for line in run.output.splitlines() if ": error:" in line]
    assert errors == [
        'invalid.py:1: error: Module "pytest_agenteval" has no attribute "Nonsense"  [attr-defined]'
    ], run
    assert "pytest_agenteval.model.case.Case" in run.output  # The export has its real type, not Any.
