import shop
from offline import OfflineModel
from pydantic_ai import Agent, ModelRetry

agent = Agent(OfflineModel(), instructions=shop.INSTRUCTIONS, tools=[shop.issue_refund])


@agent.tool_plain
def lookup_order(order: str) -> str:
    """Say where an order is."""
    try:
        return shop.lookup_order(order)
    except LookupError as error:
        raise ModelRetry(str(error)) from error
