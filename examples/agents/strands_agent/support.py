import shop
from offline import OfflineModel
from strands import Agent, tool

agent = Agent(
    model=OfflineModel(),
    system_prompt=shop.INSTRUCTIONS,
    tools=[tool(shop.lookup_order), tool(shop.issue_refund)],
    callback_handler=None,
)
