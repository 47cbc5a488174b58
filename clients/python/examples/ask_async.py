import asyncio

from handoff import AsyncClient


async def main() -> None:
    async with AsyncClient() as client:
        async for text in client.run("Why is the sky blue?").text():
            print(text, end="", flush=True)


asyncio.run(main())
