"""The secrets and the AWS access that the workflow gives to the configured judges and agent."""

import os
from typing import NamedTuple

from ...agentcore.runtime import parse_runtime
from ...config import VARIABLE_PATTERN, Config, JudgeSettings
from ...model.base import to_text

ROLE_SECRET_NAME = "AWS_ROLE_ARN"
# Only required variables: a secret that is not defined becomes an empty variable, which breaks some SDKs.
_KEY_VARIABLES = frozendict(
    anthropic="ANTHROPIC_API_KEY",
    azure="AZURE_OPENAI_API_KEY",
    gemini="GEMINI_API_KEY",
    openai="OPENAI_API_KEY",
)
_ENDPOINT_VARIABLES = frozendict(azure="AZURE_OPENAI_ENDPOINT", ollama="OLLAMA_HOST")


class Credentials(NamedTuple):
    variable_names: list[str]
    """The environment variables to set from the secrets of the same names."""
    region: str | None
    """None unless the project calls AWS."""
    uses_oidc: bool

    @property
    def secret_names(self) -> list[str]:
        return [*self.variable_names, ROLE_SECRET_NAME] if self.uses_oidc else self.variable_names


def collect_credentials(config: Config) -> Credentials:
    """Return what a run of `config` needs from its environment."""
    judges = [config.get_judge_settings(spec) for spec in config.list_judge_specs()]
    names = {name for judge in judges for name in _list_judge_variables(judge)}
    names.update(VARIABLE_PATTERN.findall(to_text(config.agent)))
    runtime = parse_runtime(config.agent)
    bedrock_judges = [judge for judge in judges if judge.model.startswith("bedrock:")]
    uses_oidc = (
        config.uses_agentcore_backend
        or any(not judge.api_key for judge in bedrock_judges)
        or (runtime is not None and (runtime.spans or not runtime.bearer_token))
    )
    region = None
    if uses_oidc or bedrock_judges:
        default_region = runtime.get_arn_component("region") if runtime else "us-east-1"
        region = config.aws.get("region") or os.environ.get("AWS_REGION") or default_region
        names.discard("AWS_REGION")
    # The runner sets GITHUB_* itself, and GITHUB_TOKEN is the only secret with that prefix.
    secret_names = [name for name in names if name == "GITHUB_TOKEN" or not name.startswith("GITHUB_")]
    return Credentials(sorted(secret_names), region, uses_oidc)


def _list_judge_variables(judge: JudgeSettings) -> list[str]:
    """Return the variables that the table of `judge` references, and those of its provider that apply."""
    provider = judge.model.partition(":")[0]
    names = judge.variable_names
    if not judge.base_url and provider in _ENDPOINT_VARIABLES:
        names.append(_ENDPOINT_VARIABLES[provider])
    if not judge.base_url and not judge.api_key and provider in _KEY_VARIABLES:
        names.append(_KEY_VARIABLES[provider])
    return names
