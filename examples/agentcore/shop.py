"""A small agent. It uses rules instead of a model."""

import re

from pytest_agenteval import tool

ORDERS = {"1042": "being packed", "1077": "shipped"}


@tool
def lookup_order(order):
    return ORDERS.get(order, "unknown")


@tool
def cancel_order(order):
    return "cancelled"


def agent(message):
    if not (number := re.search(r"\b\d{4}\b", message)):
        return "Which order is it about?"
    status = lookup_order(number[0])
    if "cancel" not in message.lower():
        return f"Order {number[0]} is {status}."
    if status != "being packed":
        return f"I'm sorry, order {number[0]} is {status}, so I can't cancel it."
    cancel_order(number[0])
    return f"Order {number[0]} is cancelled."
