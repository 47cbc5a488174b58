import asyncio

from veadk import Agent, Runner

from handoff.adk import CreateAgentToolset

coordinator = Agent(
    name="coordinator",
    instruction="Answer small talk yourself. Otherwise call collect_resources, then create_agents.",
    tools=[CreateAgentToolset()],
)
print(asyncio.run(Runner(agent=coordinator).run("Why is the sky blue?", session_id="demo")))
