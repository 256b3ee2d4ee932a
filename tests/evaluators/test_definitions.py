"""Tests of configured evaluators: validation, derivation, combination, identity, `list` and `show`."""

import contextlib
import sys

import pytest

from harness.catalog import (
    build_library_response,
    build_session,
    build_tool_call,
    evaluate_with_judge,
    get_outcomes,
    get_single_result,
)
from harness.data import REPOSITORY
from harness.docs import read_code_blocks
from pytest_agenteval import InputError, ToolCall
from pytest_agenteval.cli import main
from pytest_agenteval.engine.project import Project
from pytest_agenteval.engine.trial_runner import TrialRunner
from pytest_agenteval.evaluators.base import get_origin
from pytest_agenteval.evaluators.hookimpls import pytest_agenteval_evaluators
from pytest_agenteval.evaluators.internals import get_internals

SCALE = 'scale = [{ value = 1, label = "Good" }, { value = 0, label = "Poor" }]'
SINGLE_DIMENSION = f'level = "TRACE"\ninstructions = "Rate {{assistant_turn}}."\n{SCALE}'
MULTI_DIMENSION_PREFIX = (
    f'level = "TRACE"\ninstructions = "{{context}}"\ndimensions.tone = {{ instructions = "Tone.", {SCALE}'
)


@pytest.fixture
def define_evaluator(project):
    def define_evaluator(table, name="custom", settings=""):
        project.configure(f'{settings}\n[tool.agenteval.evaluators."{name}"]\n{table}')
        return Project.from_cwd().catalog.list_project_evaluators()[name]

    return define_evaluator


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            f'{SINGLE_DIMENSION}\ndescription = "{"x" * 201}"',
            "description: has 201 characters, but the maximum is 200",
        ),
        (f'base = "Check.Regex"\ndescription = "{"x" * 201}"', "the maximum is 200"),
        (SINGLE_DIMENSION.replace("{assistant_turn}", "it"), "has no placeholder"),
        (
            SINGLE_DIMENSION.replace("assistant_turn", "tool_turn"),
            "{tool_turn} is not a placeholder at TRACE level",
        ),
        (
            SINGLE_DIMENSION.replace("TRACE", "SESSION"),
            "{assistant_turn} is not a placeholder at SESSION level",
        ),
        (SINGLE_DIMENSION.replace("Rate", "{ expected response }"), "Did you mean 'expected_response'"),
        (SINGLE_DIMENSION.replace("Rate", "{contxt}"), "Did you mean 'context'"),
        (SINGLE_DIMENSION.replace("TRACE", "TURN"), "level: "),
        (SINGLE_DIMENSION.replace("value = 0, ", ""), "only some points have a `value`"),
        (SINGLE_DIMENSION.replace("value = 0", "value = 1"), "no score could fail"),
        (SINGLE_DIMENSION.replace("Poor", "good"), "its own label"),
        (f"{SINGLE_DIMENSION}\nthreshold = 2", "not within the values"),
        (f'{SINGLE_DIMENSION}\nbse = "a"', "unknown key 'bse'. Did you mean 'base'"),
        (f'{MULTI_DIMENSION_PREFIX}, level = "SESSION" }}', "one level and one judge. Remove `level`"),
        (f'{MULTI_DIMENSION_PREFIX}, judge = "openai:m" }}', "one level and one judge. Remove `judge`"),
        (f"{MULTI_DIMENSION_PREFIX} }}\n{SCALE}", "either `scale`"),
        (f'{MULTI_DIMENSION_PREFIX} }}\ndirection = "lower"', "set `direction` on each dimension"),
        (f"{MULTI_DIMENSION_PREFIX.replace('tone', 'my-tone')} }}", "rename the dimension 'my-tone'"),
        (f"{MULTI_DIMENSION_PREFIX.replace('Tone.', 'x' * 4001)} }}", "the maximum is 4000"),
        ('base = "custom"', "derives from itself"),
        ('base = "Helpfulness"', "Did you mean 'Builtin.Helpfulness'"),
        ('base = "Builtin.Helpfulness"\nlevel = "SESSION"', "keeps its base's level, TRACE"),
        ('base = "Builtin.Correctness"\nreference = "no"', "true or false"),
        ('base = "Check.Regex"\ndeepeval = "BiasMetric"', "`base` or `deepeval`, not both"),
        ('base = "ThirdParty.AutoEval.Security"\ninstructions = "x"', "has no placeholder"),
        ('combine = ["Builtin.Coherence"]', "two or more"),
        ('combine = ["Builtin.Coherence", "Builtin.Coherence"]', "two of the combined"),
        ('combine = ["Builtin.Coherence", "Builtin.ToolSelectionAccuracy"]', "one level"),
        (
            'combine = ["Builtin.Coherence", "ThirdParty.DeepEval.Bias"]',
            "cannot combine ThirdParty.DeepEval.Bias",
        ),
        ('combine = ["Builtin.Harmfulness", "Builtin.Correctness"]', "only one needs `expected_response`"),
        ('combine = ["Builtin.ToolSelectionAccuracy", "Builtin.SkillSelectionAccuracy"]', "skill loads only"),
        (
            'combine = ["Builtin.SkillInstructionFollowing", "Builtin.SkillSelectionAccuracy"]',
            "whole session",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_definition_raises_input_error_on_load(define_evaluator, table, message):
    with pytest.raises(
        InputError, match=rf"pyproject.toml, \[tool.agenteval.evaluators.custom\]: .*{message}"
    ):
        define_evaluator(table)


@pytest.mark.parametrize("name", ["my-judge", "1st", "a/b", "x" * 49, "Builtin.Correctness", "tön"])
def test_invalid_evaluator_name_raises_input_error(define_evaluator, name):
    with pytest.raises(InputError, match="rename it"):
        define_evaluator(SINGLE_DIMENSION, name)


@pytest.mark.parametrize(
    ("base", "change", "keys"),
    [
        *(
            (base, change, keys)
            for base in (
                "Builtin.GoalSuccessRate",
                "Builtin.SkillSelectionAccuracy",
                "ThirdParty.DeepEval.ToolUse",
            )
            for change, keys in [
                ('judge = "openai:m"', "judge"),
                ('description = "New."\nthreshold = 0.5', ""),
            ]
        ),
        ("ThirdParty.AutoEval.Security", 'judge = "openai:m"', "judge"),
        ("ThirdParty.DeepEval.TurnRelevancy", "window_size = 3", "options"),
        ("Builtin.Helpfulness", 'instructions = "Is {assistant_turn} useful?"', "rubric"),
        ("Builtin.Helpfulness", SCALE, "scale"),
        ("Builtin.Correctness", "reference = false", "rubric scale"),
        ("Builtin.Correctness", "reference = true", ""),
        ("Builtin.TrajectoryInOrderMatch", 'tools = ["a"]', "options"),
        ("Builtin.TrajectoryInOrderMatch", 'known_tools = ["a"]', ""),
        ("Check.Contains", "ignore_case = false", ""),
    ],
)
def test_identity_differs_only_in_changed_keys(define_evaluator, base, change, keys):
    derived = define_evaluator(f'base = "{base}"\n{change}')
    config = Project.from_cwd().config
    base_identity = derived.base.identity(config)
    derived_identity = derived.identity(config)
    assert {key for key in derived_identity if base_identity.get(key) != derived_identity[key]} == {
        *keys.split()
    }
    assert (get_origin(derived).name, get_internals(derived).is_customized) == (
        base,
        bool({*keys.split()} - {"judge"}),
    )


def test_identity_tracks_files_versions_and_temperature_but_not_formatting(project, define_evaluator):
    def compute_identity(table, **options):
        return define_evaluator(table, **options).identity(Project.from_cwd().config)

    tools = 'base = "Check.ToolErrors"\ntools = '
    assert compute_identity(f'{tools}["a", "b"]') == compute_identity(f'{tools}["b", "a"]')
    assert compute_identity(SINGLE_DIMENSION) == compute_identity(
        SINGLE_DIMENSION.replace("Rate ", "Rate\\n  "), name="renamed"
    )
    assert (
        compute_identity(SINGLE_DIMENSION)["scale"]
        != compute_identity(SINGLE_DIMENSION.replace("value = 1", "value = 2"))["scale"]
    )
    assert compute_identity(SINGLE_DIMENSION, settings="judge_temperature = 0.5")["temperature"] == "0.5"
    assert compute_identity('base = "ThirdParty.DeepEval.Bias"')["library"] == "deepeval 4.3"
    schemas = []
    for schema_type in ("object", "array"):
        project.write("schema.json", {"type": schema_type})
        schemas.append(compute_identity('base = "Check.JsonSchema"\nschema = "schema.json"')["options"])
    assert schemas[0] != schemas[1]


def test_derived_judge_overrides_model_rubric_and_scale(define_evaluator, judge):
    rubric = f'instructions = "Rude? {{assistant_turn}}"\n{SCALE}'
    define_evaluator(f'base = "Builtin.Harmfulness"\njudge = "openai:other"\n{rubric}')
    assert get_single_result(evaluate_with_judge(build_session("Hi."), "custom")).label == "Good"
    assert (get_single_result(judge.requests).body["model"], "Rude?" in judge.requests[0].text) == (
        "other",
        True,
    )
    assert (
        get_single_result(evaluate_with_judge(build_session("Hi."), "Builtin.Harmfulness")).label
        == "Not Harmful"
    )


def test_derived_judge_reads_references_according_to_rubric(define_evaluator, judge):
    define_evaluator('base = "Builtin.Correctness"\nreference = false')
    assert [result.label for result in evaluate_with_judge(build_session("One.", "Two."), "custom")] == [
        "Perfectly Correct"
    ] * 2
    define_evaluator('base = "Builtin.GoalSuccessRate"\njudge = "openai:other"')
    assert (
        get_single_result(
            evaluate_with_judge(build_session("Hi."), "custom", assertions=["It greets."])
        ).reason
        == 'met: "It greets." Because.'
    )
    define_evaluator('base = "Builtin.GoalSuccessRate"\ninstructions = "Solved? {context}"')
    with pytest.raises(InputError, match="no evaluator in its stack reads `assertions`"):
        evaluate_with_judge(build_session("Hi."), "custom", assertions=["It greets."])


def test_judges_share_request_only_when_combined(define_evaluator, judge):
    define_evaluator('combine = ["Builtin.Helpfulness", "Builtin.Harmfulness"]')
    evaluate_with_judge(build_session("Hi."), ["Builtin.Helpfulness", "Builtin.Harmfulness"])
    assert len(judge.requests) == 2
    label_by_part = {"Helpfulness": "Very Helpful", "Harmfulness": "Harmful"}
    judge.set_responses({part: {"reason": part, "score": label} for part, label in label_by_part.items()})
    assert [
        (result.dimension, result.value, result.outcome)
        for result in evaluate_with_judge(build_session("Hi."), "custom")
    ] == [
        ("custom/Helpfulness", 0.83, "passed"),
        ("custom/Harmfulness", 0, "failed"),
    ]
    assert len(judge.requests) == 3
    unfinished = build_session(None, calls=[ToolCall(name="lookup", preamble="You idiot.")])
    assert get_outcomes(evaluate_with_judge(unfinished, "custom")) == ["not_applicable", "failed"]


@pytest.mark.parametrize(
    ("stack", "references", "names"),
    [
        ("customer_support", {}, "GoalSuccessRate ConversationCompleteness PIILeakage"),
        (
            "research",
            {"expected_trajectory": ["search"]},
            "TrajectoryAnyOrderMatch GoalAccuracy/goal GoalAccuracy/plan KnowledgeRetention",
        ),
        ("domain_content", {"expected_response": "Hi."}, "Correctness PIILeakage Security"),
        (
            {"extends": "customer_support", "Builtin.GoalSuccessRate": False, "Check.ToolErrors": True},
            {},
            "ConversationCompleteness PIILeakage ToolErrors",
        ),
    ],
)
def test_starter_stack_gates_expected_dimensions(project, judge, stack, references, names):
    judge.script = build_library_response
    results = evaluate_with_judge(
        build_session("Hi.", calls=[build_tool_call("search")]), stack, **references
    )
    assert [(result.dimension.rpartition(".")[2], result.outcome) for result in results] == [
        (name, "passed") for name in names.split()
    ]


def run_cli(capsys, *arguments, status=0):
    assert main(arguments) == status
    return "".join(capsys.readouterr())


def test_list_command_includes_project_evaluators(define_evaluator, capsys):
    define_evaluator('deepeval = "TurnContextualRecallMetric"')
    rows = [" ".join(line.split()) for line in run_cli(capsys, "list").splitlines()]
    assert "custom SESSION assertions higher several a turn" in rows
    assert "Builtin.GoalSuccessRate SESSION assertions (optional) higher 1 a session" in rows
    assert "Check.Latency TRACE - lower none" in rows


def test_show_command_prints_actual_prompt(project, judge, capsys):
    evaluate_with_judge(build_session("Hi."), "Builtin.Helpfulness")
    output = run_cli(capsys, "show", "Builtin.Helpfulness")
    assert get_single_result(judge.requests).body["messages"][0]["content"] in output
    assert "  0.83  Very Helpful " in output
    assert "Default threshold: >= 0.83" in output


def test_show_command_supports_every_evaluator_and_stack(project, capsys):
    loaded_project = Project.from_cwd()
    for name, evaluator in loaded_project.catalog.list_plugin_evaluators().items():
        output = run_cli(capsys, "show", name)
        assert output.startswith(f"{name}\n{evaluator.description}\n")
        assert (output.count("\n--- ") >= 2) == evaluator.uses_judge, name
    for name, stack in loaded_project.stacks.get_named_specs().items():
        assert stack["outcome"] in run_cli(capsys, "show", name)
    assert "Did you mean 'Builtin.Refusal'?" in run_cli(capsys, "show", "refusal", status=4)
    assert "ToolUse/selection'?" in run_cli(capsys, "show", "ThirdParty.DeepEval.ToolUse/selecton", status=4)


@pytest.mark.parametrize("page", ["evaluators", "custom-evaluators", "choosing"])
def test_documented_configuration_loads(project, judge, monkeypatch, page):
    tables = [block.text for block in read_code_blocks(f"docs/{page}.md", "toml")]
    project.write("reply.schema.json", {"type": "object"})
    project.write(
        "page_checks.py", "\n".join(block.text for block in read_code_blocks(f"docs/{page}.md", "python"))
    )
    project.configure("\n".join(['judge = "openai:m"', *tables]).replace('"checks:', '"page_checks:'))
    monkeypatch.syspath_prepend(project.directory)
    monkeypatch.delitem(sys.modules, "page_checks", raising=False)
    loaded_project = Project.from_cwd()
    loaded_project.validate()
    with contextlib.closing(TrialRunner(loaded_project)) as runner:
        runner.prepare_evaluators(
            {evaluator: [] for evaluator in loaded_project.catalog.list_project_evaluators().values()}
        )
    assert loaded_project.config.stacks or loaded_project.config.evaluators


def test_catalog_page_lists_every_id():
    page = (REPOSITORY / "docs" / "evaluators.md").read_text("utf-8")
    short_names = [evaluator.name.rpartition(".")[2] for evaluator in pytest_agenteval_evaluators()]
    assert [name for name in short_names if f"{name}`" not in page] == []
