"""The same model calls through Agno's agents. It keeps no sessions and checks no blueprint."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from agno.agent import Agent
from agno.models.openai.like import OpenAILike
from agno.run.agent import RunContentEvent
from agno.tools.function import Function
from orders import Order, serve

URL, BRIEF = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
MODEL = OpenAILike(id="scripted", base_url=URL, api_key="unused")


async def collect_resources(**_: Any) -> str:
    return str(BRIEF["catalog"])


async def create_agents(**_: Any) -> str:
    return "created"


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def coordinator_tool(spec: dict[str, Any]) -> Function:
    hands_off = spec["name"] == "create_agents"
    entrypoint = create_agents if hands_off else collect_resources
    return Function(**spec, entrypoint=entrypoint, skip_entrypoint_processing=True, stop_after_tool_call=hands_off)


COORDINATOR = Agent(
    model=MODEL,
    system_message=BRIEF["instruction"],
    tools=[coordinator_tool(tool["function"]) for tool in BRIEF["tools"]],
    telemetry=False,
)


async def texts(agent: Agent, message: str) -> list[str]:
    events = agent.arun(message, stream=True)
    return [event.content async for event in events if isinstance(event, RunContentEvent) and event.content]


async def turn(order: Order) -> int:
    message, chunks = order["message"], 0
    await texts(COORDINATOR, message)
    for width in order["stages"]:
        tools = [add] if order["add"] else None
        instruction = BRIEF["leaf_instruction"]
        leaves = [Agent(model=MODEL, system_message=instruction, tools=tools, telemetry=False) for _ in range(width)]
        for reply in await asyncio.gather(*(texts(leaf, message) for leaf in leaves)):
            chunks += len(reply)
            message += "\n" + "".join(reply)
    return chunks


asyncio.run(serve(turn))
