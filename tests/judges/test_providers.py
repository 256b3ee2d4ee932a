"""Named judges, provider configurations, error classification and prices."""

import json
import re

import openai
import pytest

from harness.docs import read_code_blocks
from harness.judge import HttpResponse, JudgeRequest, ScriptedJudge
from harness.project import build_messages
from pytest_agenteval import InputError, Usage, evaluate
from pytest_agenteval.config import Config
from pytest_agenteval.evaluators.builtin import Correctness
from pytest_agenteval.judges import rate_limiting
from pytest_agenteval.judges.openai import GeminiClient, OllamaClient
from pytest_agenteval.judges.prices import compute_cost
from pytest_agenteval.judges.protocol import Request
from pytest_agenteval.model.errors import CannotScore

pytestmark = pytest.mark.usefixtures("project")
VERDICT = json.dumps({"reason": "Fine.", "score": "Correct"})


def evaluate_response(spec=None, response="a"):
    (result,) = evaluate(build_messages("q", response), judge=spec, expected_response="a")
    return result


def build_completion(content=VERDICT, **fields):
    return HttpResponse(200, {"choices": [{"message": {"content": content}}], **fields})


def create_client(client_class, model="m"):
    config = Config()
    return client_class(model, config, config.get_judge_settings(model))


def test_documented_named_judge_uses_its_own_connection(project, judge, monkeypatch):
    project.write("pyproject.toml", read_code_blocks("docs/judges.md", "toml")[0].text)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("GATEWAY", judge.url)
    with pytest.raises(InputError, match="GATEWAY_KEY, which is unset"):
        evaluate_response()
    monkeypatch.setenv("GATEWAY_KEY", "gateway-key")
    assert evaluate_response().outcome == "passed"
    (request,) = judge.requests
    assert (request.body["model"], request.body["reasoning_effort"]) == ("llama-3.3-70b", "low")
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer gateway-key", "support")
    assert "openai-organization" not in request.headers


@pytest.mark.parametrize("provider", ["openai", "anthropic", "azure", "gemini", "ollama"])
def test_environment_key_is_not_sent_to_named_base_url(project, judge, monkeypatch, provider):
    for name in ("AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "OLLAMA_API_KEY"):
        monkeypatch.setenv(name, "dummy-key")
    project.configure(f'judges.house = {{ model = "{provider}:m", base_url = "{judge.url}" }}')
    assert evaluate_response("house").outcome == "passed"
    assert "dummy" not in str(judge.requests[0].headers)


def test_named_bedrock_judge_sends_key_headers_and_options(project, judge):
    project.configure(f"""
        [tool.agenteval.judges.house]
        model = "bedrock:m"
        base_url = "{judge.url}/gateway"
        api_key = "bedrock-key"
        headers = {{ X-Team = "support" }}
        options = {{ inferenceConfig = {{ topP = 0.5 }} }}
    """)
    assert evaluate_response("house").outcome == "passed"
    (request,) = judge.requests
    assert request.path == "/gateway/model/m/converse"
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer bedrock-key", "support")
    assert request.body["inferenceConfig"] == {"maxTokens": 4096, "topP": 0.5}


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ('judges.house.model = "gpt-4.1"', "PROVIDER:MODEL"),
        ('judges.none.model = "openai:m"', "rename 'none'"),
        ('judges.house = { model = "openai:m", options = { stream = true } }', "remove `stream`"),
        ('judges.house = { model = "openai:m", headers = { "a b" = "c" } }', "not a valid header name"),
        ('judges.houses.model = "openai:m"', "Did you mean 'houses'"),
    ],
)
def test_invalid_named_judge_raises_input_error(project, settings, expected_message):
    project.configure(settings)
    with pytest.raises(InputError, match=expected_message):
        evaluate_response("house")


def test_identity_depends_on_model_and_options_only():
    def get_identity(**settings):
        config = Config(judge="house", judges={"house": {"model": "openai:m", **settings}})
        return Correctness().identity(config)

    assert get_identity(base_url="http://a") == Correctness().identity(Config(judge="openai:m"))
    assert get_identity() != get_identity(options={"seed": 1})
    assert get_identity() != get_identity(model="openai:other")


@pytest.mark.parametrize(
    ("spec", "variables"),
    [
        ("openai:m", {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "project-1"}),
        ("azure:m", {"AZURE_OPENAI_API_KEY": "azure-key"}),
        ("azure:m", {"AZURE_OPENAI_AD_TOKEN": "azure-token"}),
    ],
)
def test_credential_headers_equal_those_of_openai_sdk(judge, monkeypatch, spec, variables):
    for name, value in {**variables, "AZURE_OPENAI_ENDPOINT": judge.url}.items():
        monkeypatch.setenv(name, value)
    assert evaluate_response(spec).outcome == "passed"
    with openai.OpenAI() if spec == "openai:m" else openai.AzureOpenAI(api_version="2024-10-21") as client:
        client.chat.completions.create(**judge.requests[0].body)
    our_request, sdk_request = judge.requests
    for name in ("authorization", "api-key", "openai-organization", "openai-project"):
        assert our_request.headers.get(name) == sdk_request.headers.get(name)
    assert our_request.path == ("" if spec == "openai:m" else "/openai") + "/v1/chat/completions"


def test_base_url_query_follows_path(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{judge.url}/openai/deployments/d?api-version=1")
    evaluate_response("openai:m")
    assert judge.requests[0].path == "/openai/deployments/d/chat/completions?api-version=1"


def test_anthropic_auth_token_is_sent_as_bearer(judge, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    assert evaluate_response("anthropic:m").outcome == "passed"
    assert judge.requests[0].headers["authorization"] == "Bearer token"


@pytest.mark.parametrize(
    ("host", "expected_origin"),
    [
        ("", "http://127.0.0.1:11434"),
        ("localhost", "http://localhost:11434"),
        (":5000", "http://127.0.0.1:5000"),
        ("https://localhost/", "https://localhost"),
    ],
)
def test_ollama_host_determines_endpoint(monkeypatch, host, expected_origin):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert create_client(OllamaClient).endpoint == f"{expected_origin}/v1/chat/completions"


def test_gemini_requires_key(monkeypatch):
    with pytest.raises(InputError, match="set GEMINI_API_KEY"):
        create_client(GeminiClient)
    monkeypatch.setenv("GOOGLE_API_KEY", "key")
    assert create_client(GeminiClient).endpoint.endswith("googleapis.com/v1beta/openai/chat/completions")


def test_proxy_without_scheme_is_used(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("http_proxy", judge.url.removeprefix("http://"))
    monkeypatch.setenv("no_proxy", "")
    assert evaluate_response("openai:m").outcome == "passed"


@pytest.mark.parametrize(
    ("status", "message", "expected_class_name"),
    [
        (429, "Request too large for gpt-4.1 on tokens per min (TPM): Limit 30000", "CannotScore"),
        (429, "Too many tokens, please wait before trying again.", "Throttled"),
        (429, "You exceeded your current quota, please check your plan and billing details.", "Throttled"),
        (429, "insufficient_quota", "StopRun"),
        (403, 'm requires moderation. Your input was flagged for "harassment"', "CannotScore"),
        (400, "The prompt triggered Azure OpenAI's content management policy.", "CannotScore"),
        (400, "Your credit balance is too low to access the Anthropic API.", "StopRun"),
        (400, "API key not valid. Please pass a valid API key.", "StopRun"),
        (400, "`temperature` is deprecated for this model.", "StopRun"),
        (400, "max_tokens is too large: 4096. This model supports at most 2048.", "StopRun"),
        (400, "'max_tokens' is too large. This model's maximum context length is 8192", "CannotScore"),
        (400, "Prompt is longer than this endpoint's 8192 tokens", "Rejected"),
        (503, "No capacity", "Unavailable"),
    ],
)
@pytest.mark.parametrize("is_embedded", [False, True])
def test_error_is_classified_by_message(
    judge, monkeypatch, status, message, expected_class_name, is_embedded
):
    monkeypatch.setenv("OLLAMA_HOST", judge.url)
    body = {"error": {"code": status, "message": message}}
    judge.set_responses(HttpResponse(200 if is_embedded else status, body))
    with pytest.raises(CannotScore, match=re.escape(message[:20])) as caught:
        create_client(OllamaClient).complete(Request("", "q"))
    assert caught.type.__name__ == expected_class_name


def test_overloaded_error_in_200_response_is_retried(judge, monkeypatch):
    monkeypatch.setattr(rate_limiting.CircuitBreaker, "_sleep", lambda self, seconds: None)
    error_response = HttpResponse(200, {"type": "error", "error": {"type": "overloaded_error"}})
    judge.set_responses(error_response, JudgeRequest.build_response)
    assert evaluate_response("anthropic:m").outcome == "passed"


@pytest.mark.parametrize(
    ("spec", "error_responses"),
    [
        ("anthropic:m", [HttpResponse(400, "The compiled grammar is too large. Simplify your schemas.")]),
        (
            "bedrock:m",
            [
                HttpResponse(400, "This model doesn't support the outputConfig field."),
                HttpResponse(424, "Model produced invalid sequence as part of ToolUse."),
            ],
        ),
    ],
)
def test_output_mode_error_selects_next_mode(judge, spec, error_responses):
    judge.set_responses(*error_responses, json.loads(VERDICT))
    assert evaluate_response(spec).outcome == "passed"
    assert [bool(request.tool_schema) for request in judge.requests[:2]] == [False, True]


def test_refusal_shows_stop_details(judge):
    details = {"type": "refusal", "category": "cyber", "explanation": "It concerns malware."}
    judge.set_responses(HttpResponse(200, {"content": [], "stop_reason": "refusal", "stop_details": details}))
    assert "refused (cyber: It concerns malware.)" in evaluate_response("anthropic:m").reason


def test_content_parts_are_joined_without_reasoning(judge):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}]
    judge.set_responses(build_completion([*parts, {"type": "text", "text": VERDICT}]))
    assert evaluate_response("openai:m").outcome == "passed"


def test_token_limit_parameter_follows_server_response(judge, monkeypatch):
    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    judge.script = lambda request: HttpResponse(400, message) if "max_tokens" in request.body else "Text."
    monkeypatch.setenv("OLLAMA_HOST", judge.url)
    client = create_client(OllamaClient)
    assert [client.complete(Request("", "q")).text for _ in range(2)] == ["Text.", "Text."]
    assert [request.body.get("max_completion_tokens") for request in judge.requests] == [None, 4096, 4096]


@pytest.mark.parametrize(("token_count", "expected_outcome"), [(2050, "error"), (4200, "passed")])
def test_silently_truncated_prompt_is_error(judge, token_count, expected_outcome):
    judge.set_responses(build_completion(usage={"prompt_tokens": token_count}))
    result = evaluate_response("openai:m", "The order has shipped and is on its way. " * 380)
    assert result.outcome == expected_outcome
    assert ("truncated the prompt" in result.reason) == (expected_outcome == "error")


def test_correction_request_without_conversation_is_error(judge):
    first_response = build_completion("Prose.", usage={"prompt_tokens": 900})
    judge.set_responses(first_response, build_completion(usage={"prompt_tokens": 300}))
    assert "truncated the prompt" in evaluate_response("openai:m").reason


def test_store_ignores_entry_from_other_endpoint(project, judge, monkeypatch):
    project.configure('verdict_store = "verdicts"')
    assert evaluate_response("openai:m").outcome == "passed"
    other_judge = ScriptedJudge()
    other_judge.fail_on("q")
    monkeypatch.setenv("OPENAI_BASE_URL", other_judge.url.replace("//", "//user:hunter2@") + "?key=hunter2")
    outcome = evaluate_response("openai:m").outcome
    other_judge.close()
    assert outcome == "failed"
    (path,) = (project.directory / "verdicts").iterdir()
    entry = json.loads(path.read_text())
    assert entry.pop("endpoint") == f"{other_judge.url}/chat/completions"
    path.write_text(json.dumps({**entry, "format": 1}))
    monkeypatch.setenv("OPENAI_BASE_URL", judge.url)
    assert (evaluate_response("openai:m").outcome, len(judge.requests)) == ("failed", 1)


@pytest.mark.parametrize(
    ("model", "equivalent_model"),
    [
        ("gemini:gemini-2.5-flash", "gemini-2.5-flash"),
        ("openai:models/gemini-2.5-flash", "gemini-2.5-flash"),
        ("azure:gpt-4.1", "openai:gpt-4.1"),
        ("us.amazon.nova-pro-v1:0", "bedrock:us.amazon.nova-pro-v1:0"),
        ("anthropic.claude-sonnet-4-6", "bedrock:anthropic.claude-sonnet-4-6"),
    ],
)
def test_model_has_price(model, equivalent_model):
    usage = Usage(input_tokens=1000, output_tokens=1000)
    assert compute_cost(usage.replace(model=model)) == compute_cost(usage.replace(model=equivalent_model)) > 0


def test_usage_includes_cache_writes_and_reasoning(judge, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", judge.url)
    token_counts = {"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 120}
    token_counts["prompt_tokens_details"] = {"cache_write_tokens": 80}
    judge.set_responses(build_completion(usage=token_counts, model="m-2026"))
    usage = create_client(OllamaClient).complete(Request("", "q")).usage
    assert usage == Usage(input_tokens=90, output_tokens=30, cache_write_tokens=80, model="m-2026")
