import shop
from google.adk import Agent
from offline import OfflineModel


def report_tool_error(tool, args, tool_context, error):
    """Without this callback, a tool's exception ends the run."""
    return {"error": str(error)}


agent = Agent(
    name="support",
    model=OfflineModel(),
    instruction=shop.INSTRUCTIONS,
    tools=[shop.lookup_order, shop.issue_refund],
    on_tool_error_callback=report_tool_error,
)
