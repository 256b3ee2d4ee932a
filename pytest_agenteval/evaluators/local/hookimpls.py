"""Registers the evaluators that run locally and need no API key."""

from ..base import Evaluator
from .models import Correctness, Faithfulness
from .pii import PII

_EVALUATORS: list[Evaluator] = [PII(), Correctness(), Faithfulness()]


def pytest_agenteval_evaluators() -> list[Evaluator]:
    return _EVALUATORS
