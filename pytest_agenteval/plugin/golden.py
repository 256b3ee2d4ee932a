"""Collecting a golden file: one item for each case."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ..formats.loading import load_cases
from . import pytest_internals
from .state import ITEM_STATE, PLUGIN_STATE, ItemState
lazy from ..formats.record import load_writable_cases


def _request_agent_fixture(agenteval_agent: object) -> None:
    """The test function of a live case. Only its signature is used."""


def _request_no_fixture() -> None:
    """The test function of a recorded case, which needs no agent."""


class GoldenFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        state = self.config.stash[PLUGIN_STATE]
        self.add_marker(pytest.mark.agenteval)
        cases = []
        with state.collect_input_errors():
            cases = load_cases(self.path, state.project.hook)
            if self.config.option.agenteval_record:
                load_writable_cases(self.path)
        relative_path = state.project.get_relative_path(self.path)
        # Resolving the fixtures is most of an item's cost, and the result is the same for the whole file.
        fixture_infos: dict[bool, Any] = {}
        for case in cases:
            is_recorded = case.is_recorded
            item = Scenario.from_parent(
                self,
                name=_make_item_name(case.scenario_id),
                callobj=_request_no_fixture if is_recorded else _request_agent_fixture,
                fixtureinfo=fixture_infos.get(is_recorded),
            )
            if "[" in item.name:
                pytest_internals.normalize_node_id(item)
            fixture_infos[is_recorded] = pytest_internals.get_fixture_info(item)
            item.stash[ITEM_STATE] = ItemState(
                "golden", f"{relative_path}::{case.scenario_id}", case.scenario_id, case
            )
            yield item


def _make_item_name(scenario_id: str) -> str:
    """Return `scenario_id` in a form that is valid in a node id and in an environment variable."""
    encoding = sys.getfilesystemencoding()
    name = re.sub(":+", ":", scenario_id).encode(encoding, "backslashreplace").decode(encoding)
    return name if name.isprintable() else ascii(name)[1:-1]


class Scenario(pytest.Function):
    """A function item, so that it gets fixtures."""

    def reportinfo(self) -> tuple[Path, int, str]:
        case = self.stash[ITEM_STATE].case
        line = case.origin.line if case and case.origin else None
        return self.path, (line or 1) - 1, self.name
