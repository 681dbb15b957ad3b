"""Many endless sites on loopback addresses, in one process that notes when each request arrives."""

import asyncio
import json
import re
import resource
import sys
import time
from collections import defaultdict

import requests

from fleet.local.process import launch
from fleet.local.servers import free_port

CHILDREN = 8
ANSWER_SECONDS = 0.02


def addresses(count):
    return [f"127.1.{n // 250}.{n % 250 + 1}" for n in range(count)]


class PoliteSites:
    def __init__(self, bench, count):
        self._port = port = free_port()
        command = [sys.executable, __file__, str(port), str(count)]
        bench.servers.adopt(
            launch("sites", port, command, bench.folder / "sites.log", {"PYTHONSAFEPATH": "1"})
        )

    def seeds(self, count):
        return [f"http://{address}:{self._port}/0" for address in addresses(count)]

    def take_arrivals(self):
        """Each site's times of arrival since the last call, by `time.monotonic`."""
        return requests.get(f"http://127.0.0.1:{self._port}/arrivals", timeout=10).json()


class Server(asyncio.Protocol):
    """It closes each connection, so that no crawler needs a thousand open files."""

    arrivals = defaultdict(list)

    def connection_made(self, transport):
        self.transport, self.head = transport, b""

    def data_received(self, data):
        self.head += data
        if not self.head.endswith(b"\r\n\r\n"):
            return
        path = re.match(rb"GET /(\w*)", self.head)[1]
        if path == b"arrivals":
            self.send(json.dumps(self.arrivals))
            self.arrivals.clear()
            return
        self.arrivals[self.transport.get_extra_info("sockname")[0]].append(time.monotonic())
        first = int(path) * CHILDREN + 1
        links = "".join(f'<a href="/{n}">{n}</a>' for n in range(first, first + CHILDREN))
        asyncio.get_running_loop().call_later(ANSWER_SECONDS, self.send, f"<html>{links}</html>")

    def send(self, body):
        head = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close"
        self.transport.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        self.transport.close()


async def serve(port, count):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    loop = asyncio.get_running_loop()
    await loop.create_server(Server, addresses(count), port)
    await (await loop.create_server(Server, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*map(int, sys.argv[1:])))
