"""Public data that is not part of this repository."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("AGENTEVAL_TEST_DATA") or REPOSITORY.parent / "shared" / "data")


def require_public_data(name):
    """Return the path of the data set `name`. Skip the test if it does not exist."""
    if not (DATA / name).exists():
        pytest.skip(f"the public data set {name} is missing; set AGENTEVAL_TEST_DATA to its parent directory")
    return DATA / name
