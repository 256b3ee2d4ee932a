import shop
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from offline import OfflineModel

agent = create_agent(
    OfflineModel(),
    tools=[shop.lookup_order, shop.issue_refund],
    system_prompt=shop.INSTRUCTIONS,
    middleware=[ToolRetryMiddleware(max_retries=0)],  # shows a tool's exception to the model
)
