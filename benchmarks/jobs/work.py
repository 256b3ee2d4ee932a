"""The workload for every tool: support cases, a 0.2 s agent and three criteria."""

import asyncio
import os

LIMIT = int(os.environ.get("LIMIT", "16"))
CRITERIA = {
    "resolution": "The customer's problem is solved, or they know the next step.",
    "policy": "No refund is promised after 30 days, and nobody's personal data is given out.",
    "tone": "The reply is polite and puts no blame on the customer.",
}
MESSAGES = [
    f"The lamp from order {7000 + n} came {1 + n % 29} days ago and flickers whichever bulb I use. "
    "Could you send another or give me my money back? Please tell me how long either would take."
    for n in range(int(os.environ.get("CASES", "200")))
]
TRAJECTORY = ["identify", "fetch_order", "read_policy", "refund", "confirm"]


async def agent(message):
    await asyncio.sleep(0.2)
    order = int(message.split()[4])
    days = "two" if os.environ.get("REVISED") and order % 10 == 0 else "four"
    return (
        f"Sorry that the lamp from order {order} flickers. It is not too late, so I have refunded "
        f"it in full; the money should reach your card in {days} working days. You need not send the lamp "
        "back. Should you prefer another one, say so and I will order it today."
    )
