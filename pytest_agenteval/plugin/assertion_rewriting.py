"""Letting pytest rewrite the `assert` statements of `module:name` evaluators, so that they show values."""

import re
import sys
from collections.abc import Mapping

import pytest

_REFERENCE_PATTERN = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w./]*")
# The other settings of an evaluator hold text, such as a judge's `provider:model`.
_NON_REFERENCE_KEYS = ("judge", "options")


def register_evaluator_modules(spec: object) -> None:
    """Register for rewriting each module that a stack specification names and that is not imported yet."""
    match spec:
        case str():
            reference = _REFERENCE_PATTERN.fullmatch(spec)
            if reference and reference[1] not in sys.modules:
                pytest.register_assert_rewrite(reference[1])
        case Mapping():
            register_evaluator_modules([item for item in spec.items() if item[0] not in _NON_REFERENCE_KEYS])
        case list() | tuple():
            for member in spec:
                register_evaluator_modules(member)
