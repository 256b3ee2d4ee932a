"""deepeval under pytest, with explicit evaluation steps so that each criterion costs one request."""

import asyncio

import pytest
from deepeval import assert_test
from deepeval.metrics import GEval
from deepeval.test_case import LLMTestCase, SingleTurnParams
from work import CRITERIA, MESSAGES, agent

EVALUATION_PARAMS = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]


@pytest.mark.parametrize("message", MESSAGES, ids=range(len(MESSAGES)))
def test_reply(message):
    metrics = [
        GEval(name=name, evaluation_steps=[text], evaluation_params=EVALUATION_PARAMS, model="gpt-4.1")
        for name, text in CRITERIA.items()
    ]
    assert_test(LLMTestCase(input=message, actual_output=asyncio.run(agent(message))), metrics)
