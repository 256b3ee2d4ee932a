"""Tests that `Evaluator` has only its documented members, and that no internal override is ignored."""

import re

import pytest_agenteval
from harness.data import REPOSITORY
from pytest_agenteval import Evaluator
from pytest_agenteval.agentcore import account_evaluators
from pytest_agenteval.evaluators.hookimpls import pytest_agenteval_evaluators
from pytest_agenteval.evaluators.internals import InternalEvaluator, Internals

EXTENDING_PAGE = (REPOSITORY / "docs" / "extending.md").read_text()


def get_public_members(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


def iter_subclasses(cls):
    for subclass in cls.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def test_every_evaluator_member_is_documented():
    documented_names = set(re.findall(r"`(\w+)[`(]", EXTENDING_PAGE))
    documented_names |= set(re.findall(r"^    (\w+) = ", EXTENDING_PAGE, re.MULTILINE))
    assert get_public_members(Evaluator) <= documented_names


def test_every_documented_type_is_exported():
    type_names = set(re.findall(r"[`(]([A-Z][a-z]\w+)[`(]", EXTENDING_PAGE)) - {"None"}
    assert type_names <= set(pytest_agenteval.__all__)
    assert all(isinstance(getattr(pytest_agenteval, name), type) for name in type_names)


def test_only_internal_evaluators_define_internal_members():
    evaluators = pytest_agenteval_evaluators()
    classes = [cls for cls in iter_subclasses(Evaluator) if cls.__module__.startswith("pytest_agenteval.")]
    assert account_evaluators.RemoteEvaluator in classes
    for cls in classes:
        if not issubclass(cls, InternalEvaluator):
            assert not get_public_members(cls) & get_public_members(Internals), cls
    for evaluator in evaluators:
        if not isinstance(evaluator, InternalEvaluator):
            assert not vars(evaluator).keys() & get_public_members(Internals), evaluator
