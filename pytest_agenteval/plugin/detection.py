"""Recognizing evaluation items. This loads on every pytest run, so it imports only pytest."""

import pytest


def is_evaluation(item: pytest.Item) -> bool:
    """Return whether `item` has the `agenteval` marker or fixture."""
    return "agenteval" in getattr(item, "fixturenames", ()) or bool(item.get_closest_marker("agenteval"))
