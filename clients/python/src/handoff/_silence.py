"""Ends a stream that has not even heartbeats: a frozen server, or a proxy that has lost its server, leaves it open."""

import asyncio
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator

import grpc

from handoff import v1


class SilenceError(grpc.RpcError):
    def __str__(self) -> str:
        return "the stream fell silent"

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.UNAVAILABLE

    def details(self) -> str:
        return str(self)


def until_silent(
    events: Iterator[v1.RunHandoffResponse], cancel: Callable[[], object], seconds: float
) -> Iterator[v1.RunHandoffResponse]:
    ended, silent = threading.Event(), threading.Event()
    # None while the caller has the event, since a slow reader is no silence.
    waiting_since: float | None = time.monotonic()

    def watch() -> None:
        while not ended.wait(seconds / 10):
            since = waiting_since
            if since is not None and time.monotonic() - since > seconds:
                silent.set()
                cancel()

    threading.Thread(target=watch, daemon=True).start()
    try:
        for event in events:
            waiting_since = None
            yield event
            waiting_since = time.monotonic()
    except grpc.RpcError:
        if silent.is_set():
            raise SilenceError from None
        raise
    finally:
        ended.set()


async def until_silent_async(
    events: AsyncIterable[v1.RunHandoffResponse], seconds: float
) -> AsyncIterator[v1.RunHandoffResponse]:
    remaining = aiter(events)
    try:
        while (event := await asyncio.wait_for(anext(remaining, None), seconds)) is not None:
            yield event
    except asyncio.TimeoutError:
        raise SilenceError from None
