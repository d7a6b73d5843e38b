"""A load generator that is light enough to share the processors with the server. Linux only."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple


class Reply(NamedTuple):
    status: int
    body: bytes
    seconds: float


class Server(NamedTuple):
    port: int
    pid: int

    def processor_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024 / 1e6


@contextmanager
def running(*arguments: object, environment: dict[str, str] | None = None) -> Iterator[Server]:
    """A Python program that says where it serves."""
    command, environment = [sys.executable, *map(str, arguments)], os.environ | (environment or {})
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            while not (found := re.search(r"serving at .*:(\d+)", line := process.stderr.readline())):
                if not line:
                    raise SystemExit("the server did not start")
                print(line, end="", file=sys.stderr)
            yield Server(int(found[1]), process.pid)
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


def request(body: dict[str, Any] | bytes, path: str = "/translate") -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    )
    return head.encode() + b"\r\n\r\n" + content


class Connection:
    def __init__(self, server: Server) -> None:
        self._port, self._writer = server.port, None

    async def send(self, content: bytes) -> None:
        if not self._writer:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writer.write(content)

    async def ask(self, content: bytes) -> Reply:
        started = time.perf_counter()
        await self.send(content)
        head = await self._reader.readuntil(b"\r\n\r\n")
        body = await self._reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
        return Reply(int(head[9:12]), body, time.perf_counter() - started)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None


def drive(
    server: Server, clients: int, items: Iterable[Any], act: Callable[[Connection, Any], Awaitable] = Connection.ask
) -> list[Any]:
    """What `act` gives for each item, in order. Each client takes the next item as soon as it is free."""
    numbered, results = enumerate(items), {}

    async def client() -> None:
        connection = Connection(server)
        for number, item in numbered:
            results[number] = await act(connection, item)
        connection.close()

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())
    return [results[number] for number in range(len(results))]
