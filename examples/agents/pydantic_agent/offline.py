"""A Pydantic AI model that follows `shop.decide`. Replace it with your model."""

import asyncio

import shop
from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel


class OfflineModel(FunctionModel):
    def __init__(self):
        super().__init__(generate_response, model_name="offline")


async def generate_response(messages, info):
    user_inputs = [
        part.content for message in messages for part in message.parts if part.part_kind == "user-prompt"
    ]
    results = [str(part.content) for part in messages[-1].parts if getattr(part, "tool_name", None)]
    step = await asyncio.to_thread(shop.decide, user_inputs, results)
    parts = [TextPart(step)] if isinstance(step, str) else [ToolCallPart(*call) for call in step]
    return ModelResponse(parts, usage=RequestUsage(input_tokens=20, output_tokens=5))
