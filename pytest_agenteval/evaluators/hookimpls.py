"""Hook implementations that register the built-in evaluators and the starter stacks."""

import tomllib
from pathlib import Path
from typing import Any

from .base import Evaluator
from .builtin import load_builtin_judges
from .checks import CHECKS
from .guardrail import Guardrail
from .retrieval.citations import Citations
from .retrieval.groundedness import Groundedness
from .retrieval.ranking import NDCG, Precision, Recall
from .third_party import autoevals, deepeval_catalog
from .trajectory import MATCHERS

_RETRIEVAL_EVALUATORS = (Recall(), Precision(), NDCG(), Citations(), Groundedness())


def pytest_agenteval_evaluators() -> list[Evaluator]:
    return [
        *MATCHERS,
        *load_builtin_judges(),
        *deepeval_catalog.get_evaluators(),
        *autoevals.get_evaluators(),
        *CHECKS,
        Guardrail(),
        *_RETRIEVAL_EVALUATORS,
    ]


def pytest_agenteval_stacks() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("starters.toml").read_text("utf-8"))
