"""The peers' side of the benchmark: turns come as lines of JSON, and each is answered with a count of its chunks."""

import asyncio
import json
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import TypedDict


class Order(TypedDict):
    message: str
    stages: list[int]
    add: bool


async def serve(turn: Callable[[Order], Awaitable[int]]) -> None:
    async def answer(order: Order) -> None:
        try:
            print(json.dumps({"chunks": await turn(order)}), flush=True)
        except Exception:
            traceback.print_exc()
            os._exit(1)

    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    running: set[asyncio.Task[None]] = set()
    async for line in lines:
        task = asyncio.create_task(answer(json.loads(line)))
        running.add(task)
        task.add_done_callback(running.discard)
