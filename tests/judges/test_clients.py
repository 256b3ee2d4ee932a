"""The judge clients, their retries and the verdict store, against a local mock server."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from packaging.version import Version

from harness.judge import HttpResponse, JudgeRequest, TruncatedResponse
from harness.project import build_messages
from pytest_agenteval import InputError, evaluate
from pytest_agenteval.judges import bedrock, rate_limiting
from pytest_agenteval.judges.protocol import build_http_error

parametrize_providers = pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"])
pytestmark = pytest.mark.usefixtures("project")
BOTO3_HAS_OUTPUT_CONFIG = Version(boto3.__version__) >= Version("1.42.42")


@pytest.fixture
def retry_delays(monkeypatch):
    """Record the delays between attempts, and advance a fake clock instead of sleeping."""
    delays = []
    monkeypatch.setattr(rate_limiting.CircuitBreaker, "_sleep", lambda self, seconds: delays.append(seconds))
    monkeypatch.setattr(rate_limiting, "monotonic", lambda: time.monotonic() + sum(delays))
    return delays


def evaluate_response(provider="openai", response="a"):
    (result,) = evaluate(build_messages("q", response), judge=f"{provider}:test", expected_response="a")
    return result


@parametrize_providers
def test_request_has_schema_and_no_temperature(judge, provider):
    result = evaluate_response(provider)
    (request,) = judge.requests
    assert (result.outcome, result.label, result.reason) == ("passed", "Correct", "Because.")
    assert request.schema["properties"]["score"]["enum"] == ["Correct", "Incorrect"]
    assert "temperature" not in json.dumps(request.body)


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_client_without_schema_support_falls_back_to_tool(judge, provider):
    if provider == "bedrock" and not BOTO3_HAS_OUTPUT_CONFIG:
        pytest.skip("the installed boto3 cannot send a schema")
    judge.set_responses(
        HttpResponse(400, "This model does not support the output format."), JudgeRequest.build_response
    )
    assert evaluate_response(provider).outcome == "passed"
    assert judge.requests[1].tool_schema == judge.requests[0].schema


def test_bedrock_request_uses_output_config_only_if_boto3_has_it(judge):
    assert evaluate_response("bedrock").outcome == "passed"
    (request,) = judge.requests
    assert ("outputConfig" in request.body) == BOTO3_HAS_OUTPUT_CONFIG


def test_bedrock_client_without_output_config_starts_with_forced_tool(judge, monkeypatch):
    monkeypatch.setattr(bedrock, "_supports_output_config", lambda client: False)
    assert evaluate_response("bedrock").outcome == "passed"
    (request,) = judge.requests
    assert "outputConfig" not in request.body
    assert request.tool_schema


@parametrize_providers
def test_client_without_schema_or_tool_support_falls_back_to_validated_text(judge, provider):
    def respond(request):
        if request.schema:
            return HttpResponse(400, "response_format and tool_choice are not supported.")
        assert '"enum": ["Correct", "Incorrect"]' in request.text
        return {"reason": "Fine.", "score": "Correct" if "good" in request.prompt else "Splendid"}

    judge.script = respond
    assert [evaluate_response(provider, response).outcome for response in ("good", "bad")] == [
        "passed",
        "error",
    ]


@parametrize_providers
@pytest.mark.parametrize(
    "invalid_response", ["Looks fine.", "", TruncatedResponse('{"reason": "Fine.", "score": "Correct"}')]
)
def test_invalid_response_gets_one_correction_request(judge, provider, invalid_response):
    judge.set_responses(invalid_response, lambda request: request.build_response(-1))
    assert evaluate_response(provider).outcome == "failed"
    assert "That answer cannot be used" in judge.requests[1].text
    judge.set_responses(invalid_response)
    assert (evaluate_response(provider, "other").outcome, len(judge.requests)) == ("error", 4)


@parametrize_providers
@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_transient_http_error_is_retried(judge, provider, status, retry_delays):
    judge.set_responses(HttpResponse(status), HttpResponse(status), JudgeRequest.build_response)
    assert (evaluate_response(provider).outcome, len(judge.requests)) == ("passed", 3)


@parametrize_providers
@pytest.mark.parametrize("status", [400, 401, 403, 404, 413])
def test_permanent_http_error_is_not_retried(judge, provider, status):
    judge.set_responses(HttpResponse(status))
    result = evaluate_response(provider)
    assert (result.outcome, len(judge.requests)) == ("error", 1)
    assert f"HTTP {status}" in result.reason


@parametrize_providers
def test_retry_after_seconds_sets_retry_delay(judge, provider, retry_delays):
    judge.set_responses(HttpResponse(429, headers={"Retry-After": "7"}), JudgeRequest.build_response)
    assert evaluate_response(provider).outcome == "passed"
    assert 7 <= retry_delays[0] < 8


def test_retry_after_date_is_converted_to_seconds():
    http_date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 60))
    assert 50 < build_http_error(429, "", {"retry-after": http_date}, "").retry_after <= 60


@parametrize_providers
@pytest.mark.parametrize(
    "error_response", [HttpResponse(429), HttpResponse(500), HttpResponse(200, {"unexpected": True})]
)
def test_persistent_failure_results_in_error(judge, provider, error_response, retry_delays):
    judge.set_responses(error_response)
    assert evaluate_response(provider).outcome == "error"
    assert sum(retry_delays) < 130


def test_unresponsive_server_results_in_timeout_error(project, monkeypatch, retry_delays):
    project.configure("judge_timeout = 0.05")
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}")
        assert "raise `judge_timeout`" in evaluate_response().reason


def test_rejected_api_key_is_masked_in_error(judge):
    judge.set_responses(HttpResponse(401, "Incorrect key: dummy-openai-key"))
    assert "dummy-openai-key" not in evaluate_response().reason


@pytest.mark.parametrize(
    ("spec", "unset_variables", "expected_message"),
    [
        ("openai:m", ["OPENAI_BASE_URL"], "set OPENAI_API_KEY"),
        ("anthropic:m", [], "set ANTHROPIC_API_KEY"),
        ("bedrock:m", ["AWS_DEFAULT_REGION"], "Set AWS_REGION"),
        ("bedrock:m", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials"),
        ("gpt-4o", [], "Write bedrock:MODEL_ID"),
        (None, [], "needs a judge"),
    ],
)
def test_misconfigured_judge_raises_input_error(monkeypatch, spec, unset_variables, expected_message):
    for name in unset_variables:
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match=expected_message):
        evaluate(build_messages("q", "a"), judge=spec, expected_response="a")


def list_store_entries(project):
    return sorted((project.directory / "verdicts").glob("*.json"))


def test_store_does_not_cache_errors(project, judge):
    project.configure('verdict_store = "verdicts"')
    judge.set_responses("Prose.", "Prose.", JudgeRequest.build_response)
    assert (evaluate_response().outcome, list_store_entries(project)) == ("error", [])
    assert (evaluate_response().outcome, evaluate_response().outcome, len(judge.requests)) == (
        "passed",
        "passed",
        3,
    )


def test_store_in_refresh_mode_replaces_entry(project, judge):
    evaluate_response()
    judge.fail_on("q")
    project.configure('verdicts = "refresh"')
    assert evaluate_response().outcome == "failed"
    project.configure('verdicts = "replay"')
    assert (evaluate_response().outcome, len(judge.requests)) == ("failed", 2)
    assert "no stored verdict" in evaluate_response(response="new").reason


def test_store_with_concurrent_writers_has_one_valid_entry(project, judge):
    project.configure('verdict_store = "verdicts"\nverdicts = "refresh"')
    with ThreadPoolExecutor(8) as pool:
        assert {result.outcome for result in pool.map(lambda _: evaluate_response(), range(16))} == {"passed"}
    (entry,) = (project.directory / "verdicts").iterdir()
    assert json.loads(entry.read_text())["format"] == 2
