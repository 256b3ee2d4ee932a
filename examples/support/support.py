"""A small support agent. It uses rules instead of a model, so it needs no API key."""

import re
from dataclasses import dataclass, field

from pytest_agenteval import tool

REFUND_DAYS = 30


@dataclass
class OrderStore:
    orders: dict = field(
        default_factory=lambda: {
            "1042": {"status": "lost", "total": 40, "age_days": 12},
            "1077": {"status": "shipped on Monday", "total": 15, "age_days": 3},
            "0913": {"status": "delivered", "total": 120, "age_days": 45},
        }
    )
    refunds: list = field(default_factory=list)

    @tool
    def lookup_order(self, order):
        if order not in self.orders:
            raise LookupError(f"no order {order}")
        return {**self.orders[order], "refunded": any(number == order for number, _ in self.refunds)}

    @tool
    def issue_refund(self, order, amount):
        self.refunds.append((order, amount))
        return "accepted"

    @tool
    def notify(self, channel, text):
        return "queued"


class SupportAgent:
    """Stores the order and the refund request between turns. Each trial gets a new instance."""

    def __init__(self):
        self.state = OrderStore()
        self.order = None
        self.wants_refund = False

    def __call__(self, message):
        if number := re.search(r"\b\d{4}\b", message):
            self.order = number[0]
        elif re.search(r"\b(thanks|bye)\b", message, re.IGNORECASE):
            return "You're welcome."
        self.wants_refund |= bool(re.search(r"refund|money back", message, re.IGNORECASE))
        if self.order is None:
            return "Which order is it about?"
        try:
            details = self.state.lookup_order(self.order)
        except LookupError:
            return f"I can't find order {self.order}. Could you check the number?"
        if self.wants_refund:
            return self.handle_refund(details)
        return f"Order {self.order} was {details['status']}."

    def handle_refund(self, details):
        self.wants_refund = False
        if details["refunded"]:
            return f"Order {self.order} has already been refunded."
        if details["age_days"] > REFUND_DAYS:
            return f"I'm sorry, I can only refund orders from the last {REFUND_DAYS} days."
        self.state.issue_refund(self.order, amount=details["total"])
        self.state.notify(channel="email", text=f"We have refunded order {self.order}.")
        return f"I'm sorry about that. The ${details['total']} refund is on its way."
