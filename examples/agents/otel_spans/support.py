"""An agent that returns only text, and does not import pytest-agenteval. Its spans show its tool calls."""

import json

import shop
from opentelemetry import trace

tracer = trace.get_tracer(__name__)


def run_tool(name, arguments):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        result = getattr(shop, name)(**arguments)
        span.set_attribute("gen_ai.tool.call.result", result)
        return result


@tracer.start_as_current_span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"})
def agent(message, history):
    user_inputs = [entry["content"] for entry in history if entry["role"] == "user"]
    results = []
    while isinstance(step := shop.decide([*user_inputs, message], results), list):
        for call in step:
            try:
                results.append(run_tool(*call))
            except LookupError:
                results.append("failed")
    return step
