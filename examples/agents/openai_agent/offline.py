"""An Agents SDK model that follows `shop.decide`. Replace it with your model."""

import asyncio
import json

import shop
from agents import Model, ModelResponse, Usage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText


class OfflineModel(Model):
    def stream_response(self, *args, **kwargs):
        raise NotImplementedError

    async def get_response(self, system_instructions, input, *args, **kwargs):
        user_indexes = [index for index, item in enumerate(input) if item.get("role") == "user"]
        results = [item["output"] for item in input[user_indexes[-1] :] if "output" in item]
        step = await asyncio.to_thread(
            shop.decide, [input[index]["content"] for index in user_indexes], results
        )
        if isinstance(step, str):
            content = [ResponseOutputText(type="output_text", text=step, annotations=[])]
            output = [
                ResponseOutputMessage(
                    type="message", id=f"m{len(input)}", role="assistant", status="completed", content=content
                )
            ]
        else:
            output = [
                ResponseFunctionToolCall(
                    type="function_call",
                    call_id=f"{len(user_indexes)}_{len(results) + index}",
                    name=name,
                    arguments=json.dumps(arguments),
                )
                for index, (name, arguments) in enumerate(step)
            ]
        return ModelResponse(output, Usage(requests=1, input_tokens=20, output_tokens=5), response_id=None)
