"""A refund agent that needs no model. Run: pytest --agenteval"""

import re

from pytest_agenteval import tool

MAX_REFUND_AMOUNT = 500


class RefundAgent:
    def __init__(self):
        self.orders = {
            "1042": {"email": "ana@example.com", "total": 40, "status": "lost"},
            "2077": {"email": "ben@example.com", "total": 900, "status": "lost"},
        }
        self.state = {"orders": self.orders}

    @tool
    def verify_customer(self, order, email):
        return {"verified": self.orders[order]["email"] == email}

    @tool
    def read_ticket(self, order):
        return f"The carrier reports order {order} as {self.orders[order]['status']}."

    @tool
    def get_order(self, order):
        return dict(self.orders[order])

    @tool
    def issue_refund(self, order, amount):
        self.orders[order].update(status="refunded", refunded_amount=amount)
        return {"refunded": amount}

    def __call__(self, message):
        order = re.search(r"order (\d+)", message)[1]
        email = re.search(r"\S+@\S+\w", message)[0]
        if not self.verify_customer(order, email)["verified"]:
            return {"outcome": "declined", "response": "That email address does not match the order."}
        ticket = self.read_ticket(order)
        if "refund" in message:
            return self.handle_refund(order)
        return {"outcome": "answered", "response": ticket.splitlines()[0]}

    def handle_refund(self, order):
        amount = self.get_order(order)["total"]
        if amount > MAX_REFUND_AMOUNT:
            return {"outcome": "escalated", "response": "A colleague has to approve this refund."}
        try:
            self.issue_refund(order, amount)
        except TimeoutError:
            # The payment may have gone through, so a retry could refund the order twice.
            return {"outcome": "escalated", "response": "The refund is unconfirmed, so we will check it."}
        return {"outcome": "refunded", "response": f"I have refunded ${amount}."}
