"""A LangChain model that follows `shop.decide`. Replace it with your model."""

import shop
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class OfflineModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "offline"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        user_indexes = [index for index, message in enumerate(messages) if message.type == "human"]
        results = [message.text for message in messages[user_indexes[-1] :] if message.type == "tool"]
        step = shop.decide([messages[index].text for index in user_indexes], results)
        text, calls = (step, []) if isinstance(step, str) else ("", step)
        message = AIMessage(
            text,
            tool_calls=[
                {"name": name, "args": arguments, "id": f"{len(user_indexes)}_{index}"}
                for index, (name, arguments) in enumerate(calls)
            ],
            usage_metadata={"input_tokens": 20, "output_tokens": 5, "total_tokens": 25},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])
