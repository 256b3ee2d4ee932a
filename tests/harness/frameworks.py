"""Agents of the real frameworks, with models that follow `shop.decide`."""

import agents
import pydantic_ai
import strands
from langchain.agents import create_agent

from harness.live import import_example

shop = import_example("shop")
MODELS = {
    name: import_example(f"{name}_agent/offline").OfflineModel
    for name in ("strands", "langgraph", "openai", "pydantic")
}


def build_strands_agent(*tools, **settings):
    return strands.Agent(MODELS["strands"](), tools=list(tools), callback_handler=None, **settings)


def build_agent(framework, *functions):
    if framework == "strands":
        return build_strands_agent(*map(strands.tool, functions), system_prompt="Be brief.")
    model = MODELS[framework]()
    if framework == "langgraph":
        return create_agent(model, list(functions), system_prompt="Be brief.")
    if framework == "openai":
        tools = list(map(agents.function_tool, functions))
        return agents.Agent("Support", model=model, instructions="Be brief.", tools=tools)
    return pydantic_ai.Agent(model, instructions="Be brief.", tools=functions)


async def invoke_agent(agent, message):
    """Run `agent` through its framework's own API, as an application does, and return the reply."""
    if isinstance(agent, strands.Agent):
        return str(await agent.invoke_async(message))
    if isinstance(agent, agents.Agent):
        return (await agents.Runner.run(agent, message)).final_output
    if isinstance(agent, pydantic_ai.Agent):
        return (await agent.run(message)).output
    return (await agent.ainvoke({"messages": [("user", message)]}))["messages"][-1].text
