"""Evaluators that check the agent's final state."""

from collections import Counter

from pytest_agenteval import evaluator


@evaluator(level="SESSION")
def refunds_add_up(session):
    store = session.state
    paid = Counter()
    for order, amount in store.refunds:
        paid[order] += amount
    for order, amount in paid.items():
        if amount > store.orders[order]["total"]:
            return False, f"paid ${amount} on order {order}, which cost ${store.orders[order]['total']}"
    return True
