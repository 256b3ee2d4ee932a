"""A Google ADK model that follows `shop.decide`. Replace it with your model."""

import asyncio

import shop
from google.adk.models import BaseLlm, LlmResponse
from google.genai.types import Content, GenerateContentResponseUsageMetadata, Part


class OfflineModel(BaseLlm):
    model: str = "offline"

    async def generate_content_async(self, llm_request, stream=False):
        user_contents = [content for content in llm_request.contents if content.role == "user"]
        user_inputs = [part.text for content in user_contents for part in content.parts if part.text]
        responses = [part.function_response for part in llm_request.contents[-1].parts]
        results = [str(entry.response.get("result", entry.response)) for entry in responses if entry]
        step = await asyncio.to_thread(shop.decide, user_inputs, results)
        if isinstance(step, str):
            parts = [Part(text=step)]
        else:
            parts = [Part.from_function_call(name=name, args=arguments) for name, arguments in step]
        usage = GenerateContentResponseUsageMetadata(prompt_token_count=20, candidates_token_count=5)
        yield LlmResponse(content=Content(role="model", parts=parts), usage_metadata=usage)
