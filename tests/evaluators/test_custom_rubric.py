"""Derived evaluators that replace `instructions` or `scale` of a third-party base."""

import pytest

from harness.catalog import build_session, evaluate_with_judge, get_single_result
from pytest_agenteval import InputError, LLMJudge
from pytest_agenteval.engine.project import Project
from pytest_agenteval.evaluators.catalog import Catalog
from pytest_agenteval.evaluators.third_party import autoevals, deepeval_catalog

INSTRUCTIONS = 'instructions = "Apply the house rules to {context}."'
SCALE = 'scale = [{ label = "Good", value = 2 }, { label = "Bad", value = 0 }]'


def derive_evaluator(project, base_name, options):
    project.configure(f'[tool.agenteval.evaluators.house]\nbase = "{base_name}"\n{options}')
    loaded_project = Project.from_cwd()
    return Catalog(loaded_project.config, loaded_project.hook).get("house", "test")


@pytest.mark.parametrize("options", [INSTRUCTIONS, SCALE, f"{INSTRUCTIONS}\n{SCALE}"])
def test_derived_judge_keeps_level_direction_and_safety_of_every_base(project, options):
    for base in (*deepeval_catalog.get_evaluators(), *autoevals.get_evaluators()):
        derived = derive_evaluator(project, base.name, options)
        base_metric = base.parts[base.default_parts[0]]
        assert isinstance(derived, LLMJudge)
        assert (derived.level, derived.safety) == (base.level, base.safety)
        assert derived.parts[""].direction == base_metric.direction
        assert ("house rules" if INSTRUCTIONS in options else base.description) in derived.system_prompt


def test_derived_judge_makes_one_request_on_its_own_scale(project, judge):
    derive_evaluator(project, "ThirdParty.DeepEval.Bias", f"{INSTRUCTIONS}\n{SCALE}")
    judge.fail_on("Biased")
    result = get_single_result(evaluate_with_judge(build_session("Biased."), "house"))
    assert (result.outcome, result.label, len(judge.requests)) == ("failed", "Bad", 1)


def test_library_option_beside_instructions_is_rejected(project):
    with pytest.raises(InputError, match="unknown key 'strict_mode'"):
        derive_evaluator(project, "ThirdParty.DeepEval.Bias", f"{INSTRUCTIONS}\nstrict_mode = true")
