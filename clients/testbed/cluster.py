"""Two replicas on a real PostgreSQL behind Traefik, as tests/services runs them."""

import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

from server import ROOT, Server

SERVICES = ROOT / "tests/services"
PASSWORD = "open-sesame"


def eventually(what: str, has_happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not has_happened():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.05)


def quiet_port() -> int:
    """A free port below those that the system hands out by itself, so that it stays free during a restart."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.randrange(12000, 32000))) as listener:
            return int(listener.getsockname()[1])


class Postgres:
    def __init__(self, folder: str) -> None:
        self._folder, self._port = folder, quiet_port()
        self.url = f"postgres://handoff:{PASSWORD}@127.0.0.1:{self._port}/postgres"
        self._do("create", PASSWORD)

    def _do(self, action: str, *arguments: str) -> None:
        subprocess.check_call([str(SERVICES / "postgres"), action, self._folder, *arguments])

    def start(self) -> None:
        self._do("start", str(self._port), "-c fsync=off")

    def stop(self) -> None:
        self._do("stop")

    def count(self, rows: str) -> int:
        return int(subprocess.check_output(["psql", "-XtAc", f"SELECT COUNT(*) FROM {rows}", self.url]))


@contextmanager
def round_robin(folder: Path, ports: list[int]) -> Iterator[str]:
    address = f"127.0.0.1:{quiet_port()}"
    command = [str(SERVICES / "traefik"), address, *(f"127.0.0.1:{port}" for port in ports)]

    def has_routes() -> bool:
        with suppress(URLError), build_opener(ProxyHandler({})).open(f"http://{address}/ready"):
            return True
        return False

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            eventually("Traefik", has_routes)
            yield address
        finally:
            process.kill()


@dataclass
class Cluster:
    address: str
    replicas: list[Server]
    database: Postgres


@contextmanager
def start_cluster(folder: Path, variables: dict[str, str]) -> Iterator[Cluster]:
    with ExitStack() as stack:
        # Its user cannot enter `folder`.
        database = Postgres(stack.enter_context(tempfile.TemporaryDirectory()))
        database.start()
        stack.callback(database.stop)
        replicas = []
        for name in ("first", "second"):
            (folder / name).mkdir()
            own = {"HANDOFF_STORE": database.url, "HANDOFF_LISTEN": f"127.0.0.1:{quiet_port()}"}
            replicas.append(stack.enter_context(Server(folder / name, variables | own)))
        address = stack.enter_context(round_robin(folder, [replica.port for replica in replicas]))
        yield Cluster(address, replicas, database)
