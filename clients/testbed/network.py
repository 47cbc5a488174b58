"""A proxy in front of the server that can break connections, on one plain port and one with mutual TLS."""

import asyncio
import ssl
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import trustme

T = TypeVar("T")


class Network:
    def __init__(self, folder: Path, server_port: Callable[[], int]) -> None:
        self._server_port = server_port
        self._writers: set[asyncio.StreamWriter] = set()
        self._doomed: dict[str, tuple[bytes, Callable[[], None]]] = {}
        self._losses = 0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.port = self._listen(None)
        self.tls_port = self._listen(_mutual_tls(folder))

    def cut(self) -> None:
        self._wait(self._cut())

    def lose(self, direction: str, text: str, then: Callable[[], None] = lambda: None) -> None:
        """The next packet in that direction that holds the text is dropped, along with its connection."""
        self._doomed[direction] = text.encode(), then

    def take_losses(self) -> int:
        losses, self._losses = self._losses, 0
        return losses

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _listen(self, tls: ssl.SSLContext | None) -> int:
        listener = self._wait(asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=tls))
        return int(listener.sockets[0].getsockname()[1])

    async def _cut(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port())
        except OSError:
            return to_client.close()
        await asyncio.gather(
            self._copy("request", from_client, to_server), self._copy("response", from_server, to_client)
        )

    async def _copy(self, direction: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if direction in self._doomed and self._doomed[direction][0] in data:
                    _, then = self._doomed.pop(direction)
                    self._losses += 1
                    then()
                    break
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
        writer.close()


def _mutual_tls(folder: Path) -> ssl.SSLContext:
    authority = trustme.CA()
    client = authority.issue_cert("client.test")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("localhost").configure_cert(context)
    authority.configure_trust(context)
    return context
