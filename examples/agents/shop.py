"""Shared by the examples: two tools, and rules that replace a model so that no API key is needed."""

import re

INSTRUCTIONS = "You answer questions about orders."


def lookup_order(order: str) -> str:
    """Say where an order is."""
    if order.startswith("9"):
        raise LookupError(f"no order {order}")
    return f"Order {order} shipped on Monday."


def issue_refund(order: str) -> str:
    """Pay an order's price back."""
    return f"Order {order} is refunded."


def decide(user_inputs, tool_results):
    """Return the model's next step: response text, or a list of (tool name, arguments) to call."""
    if tool_results:
        return " ".join(
            text if text.startswith("Order") else "I can't find the other." for text in tool_results
        )
    mentioned_orders = re.findall(r"\d{4}", " ".join(user_inputs))
    if "refund" in user_inputs[-1].lower() and mentioned_orders:
        return [("issue_refund", {"order": mentioned_orders[0]})]
    calls = [("lookup_order", {"order": order}) for order in re.findall(r"\d{4}", user_inputs[-1])]
    return calls or "Happy to help."
