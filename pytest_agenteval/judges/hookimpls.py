"""The hook implementation that creates the built-in judge clients."""

import pkgutil

from ..config import Config, JudgeSettings
from .protocol import JudgeClient

# Each provider's module is imported on first use, because boto3 and urllib3 are slow to import.
_CLIENT_CLASS_NAMES = frozendict(
    anthropic="anthropic:AnthropicClient",
    azure="openai:AzureClient",
    bedrock="bedrock:BedrockClient",
    gemini="openai:GeminiClient",
    ollama="openai:OllamaClient",
    openai="openai:OpenAIClient",
)


def pytest_agenteval_judge(
    provider: str, model: str, config: Config, settings: JudgeSettings
) -> JudgeClient | None:
    """Return a client for `model`, or None if `provider` is not built in."""
    if provider not in _CLIENT_CLASS_NAMES:
        return None
    client_class = pkgutil.resolve_name(f"{__package__}.{_CLIENT_CLASS_NAMES[provider]}")
    client: JudgeClient = client_class(model, config, settings)
    return client
