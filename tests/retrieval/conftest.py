import pytest


@pytest.fixture(autouse=True)
def empty_project(project):
    """Keep `evaluate` from reading this repository's configuration."""
