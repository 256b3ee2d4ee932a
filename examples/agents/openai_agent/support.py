import shop
from agents import Agent, function_tool, set_tracing_disabled
from offline import OfflineModel

set_tracing_disabled(True)  # the SDK would send each run to OpenAI

agent = Agent(
    name="Support",
    model=OfflineModel(),
    instructions=shop.INSTRUCTIONS,
    tools=[function_tool(shop.lookup_order), function_tool(shop.issue_refund)],
)
