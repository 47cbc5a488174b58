"""VeADK's coordinator, with sessions in memory, its built-in tools as the catalog, and logging turned down."""

import asyncio
import json
import os
import sys
import uuid
import warnings
from pathlib import Path

from orders import Order, serve


async def main(url: str, brief: Path) -> None:
    # VeADK reads these when it is imported.
    os.environ["MODEL_AGENT_API_BASE"] = url
    os.environ["MODEL_AGENT_API_KEY"] = "unused"
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LOGGING_LEVEL"] = "ERROR"
    warnings.simplefilter("ignore")
    from google.adk.agents.run_config import RunConfig, StreamingMode
    from google.genai.types import Content, Part
    from veadk import Agent, Runner
    from veadk.memory.short_term_memory import ShortTermMemory
    from veadk.tools.builtin_tools.create_agent import CreateAgentToolset
    from veadk.tools.builtin_tools.create_agent.sources import BuiltinToolResourceSource

    toolset = CreateAgentToolset(resource_sources=[BuiltinToolResourceSource()])
    memory = ShortTermMemory()
    instruction = json.loads(brief.read_text())["instruction"]
    runner = Runner(agent=Agent(name="coordinator", instruction=instruction, tools=[toolset]), short_term_memory=memory)

    async def turn(order: Order) -> int:
        session = uuid.uuid4().hex
        await memory.create_session(app_name=runner.app_name, user_id=session, session_id=session)
        events = runner.run_async(
            user_id=session,
            session_id=session,
            new_message=Content(role="user", parts=[Part(text=order["message"])]),
            run_config=RunConfig(streaming_mode=StreamingMode.SSE),
        )
        chunks = 0
        async for event in events:
            if event.partial and event.content:
                chunks += any(part.text for part in event.content.parts or [])
        return chunks

    await serve(turn)


asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
