import json

import pytest

from harness.aws_protocol import ServiceError
from harness.aws_runtime import ARN, CONTENT_LOG_GROUP, SPAN_LOG_GROUP, build_turn_documents
from harness.data import require_public_data
from pytest_agenteval import Case, InputError, load_sessions
from pytest_agenteval.agentcore import logs
from pytest_agenteval.agents.sse import EndpointError
from pytest_agenteval.model.errors import CannotScore

CASE = Case(scenario_id="c", turns=["one", "two"])
SPAN_SOURCE_OPTIONS = [
    "--log-group",
    SPAN_LOG_GROUP,
    "--log-group",
    CONTENT_LOG_GROUP,
    "--service-name",
    "support.DEFAULT",
]


def build_tool_call_response(payload, session_id):
    return f"re: {payload['prompt']}", [("look", {"for": payload["prompt"]}, "found")]


@pytest.fixture(autouse=True)
def _deployed(aws, configure):
    configure()
    aws.runtime.agent = build_tool_call_response


@pytest.mark.usefixtures("with_and_without_xdist")
def test_deployed_agent_is_gated_on_tool_calls_from_spans(project, aws, configure):
    configure(f'agent = "{ARN}"\nstack = ["Builtin.TrajectoryExactOrderMatch", "Check.Contains"]')
    calls = [{"name": "look", "arguments": {"for": user_input}} for user_input in ("one", "two")]
    shared_fields = {"turns": ["one", "two"], "expected_response": "re: two"}
    project.write_golden(
        {"scenario_id": "right", **shared_fields, "expected_trajectory": calls},
        {"scenario_id": "wrong", **shared_fields, "expected_trajectory": calls[:1]},
    )
    run_result = project.run()
    assert run_result.get_outcomes() == {"right": ["passed", "passed"], "wrong": ["failed", "passed"]}, (
        run_result
    )
    session_ids = [request["runtimeSessionId"] for request in aws.get_requests("InvokeAgentRuntime")]
    assert sorted(map(session_ids.count, set(session_ids))) == [2, 2]
    assert {request["runtimeSessionId"] for request in aws.get_requests("StopRuntimeSession")} == set(
        session_ids
    )


def test_partially_ingested_session_is_polled_until_complete(aws):
    turns = []

    def deliver_incrementally(documents):
        turns.append(documents)
        if len(turns) == 2:
            agent, agent_record, tool, tool_record = documents
            aws.logs.delayed_batches = [[], turns[0], [agent], [agent_record], [tool], [tool_record]]

    aws.runtime.deliver = deliver_incrementally
    aws.logs.query_page_size = 3
    aws.logs.ignores_filters = True
    aws.runtime.add_session("someone-else", ("other", "other", [("pay", {}, "paid")]))
    aws.inject_error("StartQuery", "LimitExceeded", times=1)
    session = CASE.run(ARN)
    assert [(turn.response, [call.arguments for call in turn.tool_calls]) for turn in session.turns] == [
        ("re: one", [{"for": "one"}]),
        ("re: two", [{"for": "two"}]),
    ]
    assert session.tools_observed
    assert aws.get_requests("StartQuery")[0]["logGroupNames"] == [SPAN_LOG_GROUP, CONTENT_LOG_GROUP]


@pytest.mark.parametrize(
    ("deliver_documents", "expected_message"),
    [
        (lambda documents: [], "no span was found"),
        (lambda documents: documents if "two" in json.dumps(documents) else [], "1 of 2 turns had arrived"),
        (lambda documents: documents[1::2], "holds no spans"),
        (lambda documents: documents[:3], "were incomplete"),
        (
            lambda documents: (
                documents + build_turn_documents(documents[0][1]["attributes"]["session.id"], "q", "a")
            ),
            "has 4 traces",
        ),
    ],
)
def test_incomplete_spans_raise_cannot_score(aws, project, deliver_documents, expected_message):
    project.configure("aws = { poll_interval = 0.001, ingestion_timeout = 0.02 }")
    aws.runtime.deliver = lambda documents: aws.runtime.put(deliver_documents(documents))
    with pytest.raises(CannotScore, match=expected_message):
        CASE.run(ARN)


def test_denied_or_failed_query_raises_cannot_score(aws):
    for status in ("Failed", "Cancelled", "Timeout", "Unknown"):
        aws.logs.final_query_status = status
        with pytest.raises(CannotScore, match=f"query ended as {status}"):
            CASE.run(ARN)
    del aws.logs.groups[SPAN_LOG_GROUP]
    aws.runtime.deliver = lambda documents: None
    with pytest.raises(CannotScore, match="Turn on Transaction Search"):
        CASE.run(ARN)
    aws.inject_error("StartQuery", "AccessDenied")
    with pytest.raises(CannotScore, match="Allow logs:StartQuery"):
        CASE.run(ARN)


def test_runtime_table_sets_payload_key_and_disables_spans(aws):
    aws.runtime.agent = lambda payload, _: (f"got {json.dumps(payload)}", [])
    aws.runtime.streams = True
    table = {"arn": f"{ARN}/runtime-endpoint/DEFAULT", "input": "text", "spans": False}
    session = Case(scenario_id="c", turns=["hi", {"input": {"own": 1}}]).run(table)
    assert [turn.response for turn in session.turns] == ['got {"text": "hi"}', 'got {"own": 1}']
    assert not session.tools_observed
    assert not aws.get_requests("StartQuery")


def test_invocation_is_retried_only_if_rejected_before_reaching_agent(aws, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    aws.inject_error("InvokeAgentRuntime", "RetryableConflict", times=1)
    aws.inject_error("StopRuntimeSession", "AccessDenied")
    assert len(CASE.run(ARN).turns) == 2
    aws.inject_error("InvokeAgentRuntime", "ServiceUnavailable", times=1)
    assert len(CASE.run(ARN).turns) == 2
    for code in ("RuntimeClientError", "InternalServer"):

        def raise_service_error(payload, session_id, code=code):
            raise ServiceError(code)

        aws.runtime.agent = raise_service_error
        aws.requests.clear()
        with pytest.raises(EndpointError, match=code):
            CASE.run(ARN)
        assert len(aws.get_requests("InvokeAgentRuntime")) == 1


@pytest.mark.parametrize(
    ("agent", "expected_message"),
    [
        ("arn:aws:lambda:us-east-1:1:function:f", "not the ARN of an AgentCore"),
        ({"arn": ARN, "span": 1}, "'spans'"),
    ],
)
def test_invalid_arn_or_unknown_key_raises_input_error(aws, agent, expected_message):
    with pytest.raises(InputError, match=expected_message):
        CASE.run(agent)
    assert not aws.requests


def test_pulled_sessions_convert_to_golden_cases(project, aws, cli):
    unsafe_session_id = '../x" or 1=1 | \\'
    aws.runtime.add_session(
        "s1", ("Where is it?", "Shipped.", [("look", {"order": "7"}, "shipped")]), ("Thanks", "Bye")
    )
    aws.runtime.add_session(unsafe_session_id, ("Hello", "Hi"))
    aws.runtime.add_session("other-service", ("a", "b"), service="billing.DEFAULT")
    aws.runtime.add_session("old", ("a", "b"), timestamp=1000)
    run_result = cli("aws", "pull", *SPAN_SOURCE_OPTIONS)
    assert run_result.status == 0
    assert run_result.output == "Saved 2 of 2 sessions in sessions.\n"
    assert len(list((project.directory / "sessions").glob("*.json"))) == 2
    assert (project.directory / "sessions/.gitignore").read_text() == "*\n"
    assert cli("record", "sessions/s1.json", "-o", "out.golden.json").status == 0
    (scenario,) = json.loads((project.directory / "out.golden.json").read_text())["scenarios"]
    assert [turn["input"] for turn in scenario["turns"]] == ["Where is it?", "Thanks"]
    assert '"order": "7"' in json.dumps(scenario)
    (project.directory / "sessions/s1.json").write_text("edited")
    assert "left 2 that were there already" in cli("aws", "pull", *SPAN_SOURCE_OPTIONS).output
    assert (project.directory / "sessions/s1.json").read_text() == "edited"


def test_pull_saves_complete_sessions_and_reports_incomplete_ones(project, aws, cli, configure, monkeypatch):
    configure(f'agent = "{ARN}"')
    assert (empty_result := cli("aws", "pull")).status == 1
    assert "no session of support.DEFAULT in that period" in empty_result.output
    now_ms = logs.time.time() * 1000
    aws.runtime.add_session("long", ("first", "a"), timestamp=int(now_ms - 2 * 3600_000))
    aws.runtime.add_session("long", ("second", "b"))
    aws.runtime.add_session("short", ("only", "c"))
    aws.runtime.put(build_turn_documents("half", "q", "a")[:1])
    monkeypatch.setattr(logs, "MAX_QUERY_ROWS", 5)  # One query for all three sessions exceeds this.
    run_result = cli("aws", "pull", "--since", "30m")
    assert run_result.status == 1, run_result
    assert "not saved: session half" in run_result.output, run_result
    assert len(json.loads((project.directory / "sessions/long.json").read_text())["sessionSpans"]) == 4
    assert (project.directory / "sessions/short.json").exists()
    assert "no span was found" in cli("aws", "pull", "--session", "absent").output


def test_tool_span_without_session_id_is_included(aws):
    def deliver_documents(documents):
        for _, document in documents[2:]:
            del document["attributes"]["session.id"]
        aws.runtime.put(documents)

    aws.runtime.deliver = deliver_documents
    assert [call.result for call in CASE.run(ARN).tool_calls] == ["found", "found"]


@pytest.mark.parametrize(
    "names",
    [
        ["strands-scripted/split.json"],
        [
            "cloudwatch/raw_otel_strands_openai_spans.json",
            "cloudwatch/raw_otel_strands_openai_runtime_logs.json",
        ],
    ],
)
def test_pull_of_real_telemetry_preserves_sessions(aws, cli, names):
    paths = [require_public_data(f"agentcore/{name}") for name in names]
    for path in paths:
        aws.logs.put(
            SPAN_LOG_GROUP,
            *(document.get("raw_otel_json", document) for document in json.loads(path.read_bytes())),
        )
    expected = load_sessions(paths)
    run_result = cli(
        "aws", "pull", *SPAN_SOURCE_OPTIONS, *(f"--session={session.id}" for session in expected)
    )
    assert run_result.status == 0, run_result
    assert load_sessions("sessions") == expected


def test_pull_skips_session_with_missing_spans(aws, cli):
    aws.runtime.add_session("s", ("first", "a"))
    aws.runtime.put(
        document for document in build_turn_documents("s", "second", "b") if document[0] == CONTENT_LOG_GROUP
    )
    run_result = cli("aws", "pull", *SPAN_SOURCE_OPTIONS)
    assert run_result.status == 1, run_result
    assert "are missing" in run_result.output, run_result


def test_pull_with_online_configuration_reads_shared_span_group(project, aws, cli, configure):
    configure(
        f'online.live = {{ stack = "Builtin.Helpfulness", log_groups = ["{CONTENT_LOG_GROUP}"], '
        'service_name = "support.DEFAULT" }'
    )
    aws.runtime.add_session("café", ("Where is it?", "Shipped.", [("look", {}, "shipped")]))
    run_result = cli("aws", "pull", "--online", "live")
    assert run_result.status == 0, run_result
    (session,) = load_sessions("sessions")
    assert (session.id, [call.name for call in session.tool_calls]) == ("café", ["look"])


def test_bearer_token_replaces_signature_except_for_logs(aws, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", "dummy-token\n")
    assert len(CASE.run({"arn": ARN, "bearer_token": "${AGENT_TOKEN}"}).tool_calls) == 2
    headers = aws.authorization_headers
    assert headers["InvokeAgentRuntime"] == headers["StopRuntimeSession"] == "Bearer dummy-token"
    assert headers["StartQuery"].startswith("AWS4-HMAC-SHA256")


def test_bearer_token_without_spans_needs_no_credentials(aws, monkeypatch):
    monkeypatch.setattr("boto3.Session.get_credentials", lambda session: None)
    table = {"arn": ARN, "bearer_token": "dummy-token"}
    with pytest.raises(InputError, match="no AWS credentials"):
        CASE.run(table)
    assert not aws.requests
    assert CASE.run({**table, "spans": False}).turns[0].response == "re: one"


@pytest.mark.parametrize(
    ("token", "error_code", "error_message", "expected_message"),
    [
        (None, "AccessDenied", "Authorization method mismatch.", "the runtime uses OAuth"),
        ("dummy-token-1", "AccessDenied", "Authorization method mismatch.", "Remove `bearer_token`"),
        ("dummy-token-1", "Unauthorized", "dummy-token-1 has expired", "rejected `bearer_token`"),
        ("dummy-token-1\nx", "Unauthorized", "", "has a space"),
        ("${UNSET_TOKEN}", "Unauthorized", "", "UNSET_TOKEN, which is unset"),
    ],
)
def test_authorization_error_names_fix_and_omits_token(
    aws, token, error_code, error_message, expected_message
):
    aws.inject_error("InvokeAgentRuntime", error_code, message=error_message)
    with pytest.raises((CannotScore, InputError), match=expected_message) as error_info:
        CASE.run({"arn": ARN, "bearer_token": token})
    assert "dummy-token-1" not in str(error_info.value)
