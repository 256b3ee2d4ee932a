import json

import pytest

from pytest_agenteval import InputError, Session, Turn, evaluate

SESSION = Session(turns=[Turn(input="q", response="a", tool_calls=[])])
JUDGE_SETTING = 'judge = "bedrock:m"\n'
ONLINE_TABLE = """
[tool.agenteval.online.live]
log_groups = ["aws/spans"]
service_name = "s"
role_arn = "arn:aws:iam::123456789012:role/r"
"""
SCALE_SETTING = 'scale = [{ value = 1, label = "Y" }, { value = 0, label = "N" }]'


def test_list_prints_all_pages_and_reports_access_denied(aws, cli):
    run_result = cli("aws", "list")
    assert len(run_result.output.splitlines()) == 1 + 31
    assert run_result.output.splitlines()[-1].split() == [
        "ThirdParty.DeepEval.TurnRelevancy",
        "ThirdParty",
        "SESSION",
        "ACTIVE",
    ]
    aws.inject_error("ListEvaluators", "AccessDenied")
    denied_result = cli("aws", "list")
    assert denied_result.status == 1
    assert "Allow bedrock-agentcore:ListEvaluators" in denied_result.output


def test_deploy_prints_plan_creates_all_evaluator_types_and_is_idempotent(aws, cli, example):
    example('stack = "release"', 'stack = "release"\njudge_temperature = 0.1')
    unrelated_evaluator = aws.control.add(
        "unrelated", "TRACE", {"codeBased": {"lambdaConfig": {"lambdaArn": "x"}}}
    )
    assert cli("aws", "deploy", "--dry-run").output.splitlines() == [
        *(
            f"create  evaluator {name}"
            for name in ("grounded", "no_promises", "quality", "no_internal_notes")
        ),
        "create  online configuration production",
    ]
    assert not aws.writes
    run_result = cli("aws", "deploy")
    assert run_result.status == 0, run_result
    project_evaluators = [
        aws.control.find(name) for name in ("grounded", "no_promises", "quality", "no_internal_notes")
    ]
    assert [evaluator["evaluatorType"] for evaluator in project_evaluators] == [
        "CustomDerived",
        "Custom",
        "Custom",
        "CustomCode",
    ]
    online = aws.control.find("production")
    assert {resource["status"] for resource in [*project_evaluators, online]} == {"ACTIVE"}
    assert online["rule"]["samplingConfig"] == {"samplingPercentage": 5}
    assert [evaluator["evaluatorId"] for evaluator in online["evaluators"]] == [
        "Builtin.Helpfulness",
        "Builtin.ToolSelectionAccuracy",
        *(evaluator["evaluatorId"] for evaluator in project_evaluators),
    ]
    aws.requests.clear()
    assert cli("aws", "deploy").output.endswith("Nothing to change.\n")
    assert not aws.writes
    assert unrelated_evaluator in aws.control.evaluators


def test_locked_evaluator_is_updated_only_with_pause_and_yes(aws, cli, example):
    cli("aws", "deploy")
    example("never blames the customer", "never blames anyone")
    aws.requests.clear()
    locked_result = cli("aws", "deploy", "--yes")
    assert locked_result.status == 1
    assert "never blames the customer. -> Courteous, and never blames anyone." in locked_result.output
    assert "quality cannot be updated: AWS locks an evaluator" in locked_result.output
    assert "as production does. Deploy with --pause" in locked_result.output
    assert "pass --yes" in cli("aws", "deploy", "--pause").output
    assert not aws.writes
    aws.control.failing_names.add("quality")
    failed_result = cli("aws", "deploy", "--pause", "--yes")
    assert failed_result.status == 1
    assert "UPDATE_FAILED" in failed_result.output
    assert aws.control.find("production")["executionStatus"] == "ENABLED"
    assert cli("aws", "deploy", "--pause", "--yes").status == 0
    assert aws.control.find("quality")["status"] == "ACTIVE"
    assert aws.control.find("production")["executionStatus"] == "ENABLED"


def test_online_config_of_another_project_is_never_paused(aws, cli, example):
    cli("aws", "deploy")
    example("online.production", "online.renamed")
    example("never blames the customer", "never blames anyone")
    aws.requests.clear()
    assert "It is not this project's" in cli("aws", "deploy", "--pause", "--yes").output
    assert not aws.writes


def test_changed_online_config_is_updated_without_recreation(aws, cli, example):
    cli("aws", "deploy")
    example("sampling_percentage = 5", "sampling_percentage = 0.5\nenabled = false")
    example("never blames the customer", "never blames anyone")
    run_result = cli("aws", "deploy", "--yes")
    assert "samplingPercentage: 5.0 -> 0.5" in run_result.output, run_result
    online = aws.control.find("production")
    assert online["executionStatus"] == "DISABLED"
    assert online["rule"]["samplingConfig"]["samplingPercentage"] == 0.5


def test_evaluator_deploys_as_derived_only_if_model_alone_differs(aws, cli, configure):
    evaluators = f"""
        [tool.agenteval.evaluators]
        alias = {{ base = "Builtin.Helpfulness", threshold = 0.5 }}
        model = {{ base = "ThirdParty.DeepEval.Bias", judge = "bedrock:other" }}
        free = {{ base = "Builtin.Correctness", reference = false, judge = "bedrock:other" }}
        words = {{ base = "Builtin.Helpfulness", instructions = "Be strict with {{assistant_turn}}." }}
        scale = {{ base = "Builtin.Helpfulness", {SCALE_SETTING} }}
        writes = {{ base = "Builtin.TrajectoryExactOrderMatch", tools = ["pay"] }}
    """
    configure(JUDGE_SETTING + evaluators, aws='prefix = "shop_"')
    assert "local   evaluator writes" in cli("aws", "deploy").output
    assert {
        evaluator["evaluatorName"]: [*evaluator["evaluatorConfig"]]
        for evaluator in aws.get_requests("CreateEvaluator")
    } == {
        "shop_model": ["derived"],
        "shop_free": ["derived"],
        "shop_words": ["llmAsAJudge"],
        "shop_scale": ["llmAsAJudge"],
    }


def test_undeployed_or_outdated_evaluator_raises_input_error(aws, cli, configure):
    def configure_judge(instructions):
        table = f'[tool.agenteval.evaluators.own]\nlevel = "TRACE"\ninstructions = "{instructions}"'
        configure(f'{JUDGE_SETTING}backend = "agentcore"\n{table}\n{SCALE_SETTING}')

    configure_judge("Is {assistant_turn} kind?")
    with pytest.raises(InputError, match="own is not deployed"):
        evaluate(SESSION, "own")
    cli("aws", "deploy")
    assert evaluate(SESSION, "own")[0].outcome == "passed"
    configure_judge("Is {assistant_turn} true?")
    with pytest.raises(InputError, match="they differ in instructions"):
        evaluate(SESSION, "own")
    cli("aws", "deploy", "--yes")
    evaluate(SESSION, "own")
    assert len(aws.get_requests("Evaluate")) == 2


MIXED_REFERENCE_TABLE = f"""
[tool.agenteval.evaluators.mixed]
level = "TRACE"
instructions = "Rate {{assistant_turn}}."
dimensions.tone = {{ instructions = "Kind?", {SCALE_SETTING} }}
dimensions.facts = {{ instructions = "As {{expected_response}}?", {SCALE_SETTING} }}
"""
TRAJECTORY_JUDGE_TABLE = f"""
[tool.agenteval.evaluators.route]
level = "SESSION"
instructions = "{{actual_tool_trajectory}}"
{SCALE_SETTING}"""


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        (ONLINE_TABLE + 'stack = { "Check.Latency" = { max = 5 } }', "AWS cannot run Check.Latency"),
        (ONLINE_TABLE + 'stack = "Builtin.Correctness"', "Builtin.Correctness needs {expected_response}"),
        (ONLINE_TABLE + 'stack = "Builtin.TrajectoryInOrderMatch"', "needs `expected_trajectory`"),
        (
            ONLINE_TABLE + f'stack = ["mixed/tone"]{MIXED_REFERENCE_TABLE}',
            "Move facts to another evaluator, so that tone can",
        ),
        (
            ONLINE_TABLE + f'stack = ["route"]\n{TRAJECTORY_JUDGE_TABLE}',
            "route needs {actual_tool_trajectory}",
        ),
        (ONLINE_TABLE + 'stack = "Builtin.Coherence"\nsampling_percentage = 0', "sampling_percentage"),
        (ONLINE_TABLE + 'stack = "Builtin.Coherence"\nsampling = 5', "unknown key 'sampling'"),
        (
            ONLINE_TABLE.replace("live", "my-live") + 'stack = "Builtin.Coherence"',
            "is not a valid AWS resource name",
        ),
        (ONLINE_TABLE.replace("aws/spans", "a b") + 'stack = "Builtin.Coherence"', "not a log group's name"),
        ('[tool.agenteval.online.live]\nstack = "Builtin.Coherence"', "'log_groups' is missing"),
        (
            f'{TRAJECTORY_JUDGE_TABLE}\njudge = "openai:gpt"',
            "route needs a Bedrock model to run on AWS, not openai:gpt",
        ),
        (
            'aws.lambdas.typo = "arn:aws:lambda:us-east-1:123456789012:function:f"',
            "no evaluator is named 'typo'",
        ),
        ('aws.regoin = "us-east-1"', "Did you mean 'region'?"),
    ],
)
def test_invalid_resource_is_rejected_by_name_without_request(aws, cli, project, settings, expected_message):
    project.configure(JUDGE_SETTING + settings)
    for run_result in (cli("aws", "deploy"), cli("aws", "template")):
        assert run_result.status == 4, run_result
        assert expected_message in run_result.output, run_result
    assert not aws.requests


def test_template_without_credentials_passes_cfn_lint(aws, cli, example, monkeypatch):
    from cfnlint.api import lint

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    example(
        "grounded = true",
        'grounded = true\n"external-Ab12Cd34Ef/tone" = 3\n"ThirdParty.DeepEval.Bias" = true',
    )
    template_json = cli("aws", "template").output
    assert lint(template_json, regions=["us-east-1"]) == []
    assert lint(template_json.replace('"Level"', '"Grade"'), regions=["us-east-1"]) != []
    resources = json.loads(template_json)["Resources"]
    evaluator_ids = [
        evaluator["EvaluatorId"] for evaluator in resources["ProductionOnline"]["Properties"]["Evaluators"]
    ]
    assert "external-Ab12Cd34Ef" in evaluator_ids
    assert {"Fn::GetAtt": ["QualityEvaluator", "EvaluatorId"]} in evaluator_ids
    assert len(resources) == 5
    example("role_arn =", "# role_arn =")
    template_json = cli("aws", "template").output
    assert lint(template_json, regions=["us-east-1"]) == []
    assert [*json.loads(template_json)["Parameters"]] == ["ProductionOnlineRoleArn"]
    assert not aws.requests


def test_template_has_unique_logical_ids_and_rejects_dynamic_references(cli, project):
    names = ["a_b", "aB", "AB", "a__b", "a_1", "a1", "ab"]
    project.configure(
        JUDGE_SETTING + "\n".join(TRAJECTORY_JUDGE_TABLE.replace("route", name) for name in names)
    )
    assert len(json.loads(cli("aws", "template").output)["Resources"]) == len(names)
    project.configure(
        JUDGE_SETTING + TRAJECTORY_JUDGE_TABLE.replace('"{actual', '"{{resolve:ssm:key}} {actual')
    )
    assert "CloudFormation would resolve" in cli("aws", "template").output


def test_unknown_key_in_unused_aws_or_online_table_is_usage_error(project, cli):
    project.write("talk.json", SESSION.model_dump())
    for settings, expected_message in [('aws.regoin = "x"', "'region'"), ("online.live.stak = 1", "'stack'")]:
        project.configure(settings)
        run_result = cli("evaluate", "talk.json", "--stack", "Check.PII")
        assert run_result.status == 4, run_result
        assert f"Did you mean {expected_message}?" in run_result.output, run_result
