"""Follows one run for clients/tests/test_replicas.py, and reports what it saw."""

import asyncio
import json
import sys

from handoff import AsyncClient, Client, v1

HELPER = v1.AgentBlueprint(name="helper", llm=v1.LlmNode(instruction="Help."))
calls = []


def order_status(number: int) -> str:
    """Says where an order is."""
    calls.append(number)
    return "shipped"


def ride(message):
    with Client(silence_timeout=2) as client:
        run = client.run(message, blueprint=HELPER, tools=[order_status])
        return [event.sequence for event in run], run.result()


async def ride_async(message):
    async with AsyncClient(silence_timeout=2) as client:
        run = client.run(message, blueprint=HELPER, tools=[order_status])
        return [event.sequence async for event in run], await run.result()


if __name__ == "__main__":
    style, message = sys.argv[1:]
    sequences, finished = asyncio.run(ride_async(message)) if style == "asyncio" else ride(message)
    print(json.dumps({"sequences": sequences, "calls": len(calls), "output": finished.output}))
