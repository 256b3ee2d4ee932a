"""A plain function. `@tool` records its calls, and `history` gives it the earlier turns."""

import shop

from pytest_agenteval import tool

TOOLS = {"lookup_order": tool(shop.lookup_order), "issue_refund": tool(shop.issue_refund)}


def agent(message, history):
    user_inputs = [*(entry["content"] for entry in history if entry["role"] == "user"), message]
    results = []
    while isinstance(step := shop.decide(user_inputs, results), list):
        for name, arguments in step:
            try:
                results.append(TOOLS[name](**arguments))
            except LookupError as error:
                results.append(str(error))
    return step
