"""A Strands model that follows `shop.decide`. Replace it with your model."""

import asyncio
import json

import shop
from strands.models import Model


class OfflineModel(Model):
    def update_config(self, **config):
        raise NotImplementedError

    def get_config(self):
        return {"model_id": "offline"}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        user_inputs = [
            block["text"]
            for message in messages
            if message["role"] == "user"
            for block in message["content"]
            if "text" in block
        ]
        results = [
            block["toolResult"]["content"][0]["text"]
            for block in messages[-1]["content"]
            if "toolResult" in block
        ]
        step = await asyncio.to_thread(shop.decide, user_inputs, results)
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(step, str):
            yield {"contentBlockDelta": {"delta": {"text": step}}}
            yield {"contentBlockStop": {}}
        for index, (name, arguments) in enumerate([] if isinstance(step, str) else step):
            yield {
                "contentBlockStart": {
                    "start": {"toolUse": {"name": name, "toolUseId": f"{len(user_inputs)}_{index}"}}
                }
            }
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(step, str) else "tool_use"}}
        usage = {"inputTokens": 20, "outputTokens": 5, "totalTokens": 25}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}
