"""The site to crawl, in a process of its own and light enough not to be what is measured."""

import asyncio
import json
import sys
import time
from dataclasses import asdict, dataclass

import requests

from fleet.local.process import launch
from fleet.local.servers import free_port

TEXT = "<p>" + "Words to stand in for an article, which nobody will read. " * 35 + "</p>"


@dataclass(frozen=True)
class Shape:
    """Pages form a tree. Each also links to the first `navigation` pages, and `related` more."""

    pages: int
    children: int = 8
    navigation: int = 40
    related: int = 0
    delay: float = 0.02

    def html(self, page):
        first = page * self.children + 1
        links = [
            *range(1, self.navigation + 1),
            *range(first, min(first + self.children, self.pages)),
            *(1 + (page * 7919 + n * 104_729) % (self.pages - 1) for n in range(self.related)),
        ]
        anchors = "".join(f'<a href="/p/{n}">Page {n}</a>\n' for n in links)
        return f"<html><head><title>Page {page}</title></head><body>{anchors}{TEXT}</body></html>"


class Site:
    def __init__(self, bench):
        port = free_port()
        command = [sys.executable, __file__, str(port)]
        bench.servers.adopt(
            launch("site", port, command, bench.folder / "site.log", {"PYTHONSAFEPATH": "1"})
        )
        self.url = f"http://127.0.0.1:{port}"

    def reshape(self, shape):
        requests.get(f"{self.url}/shape/{json.dumps(asdict(shape)).encode().hex()}", timeout=5)

    def tally(self):
        """The `pages` served in this shape, and the `seconds` from the first to the last."""
        return requests.get(f"{self.url}/tally/", timeout=5).json()


class Server(asyncio.Protocol):
    shape = first = last = None
    served = frozenset()

    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        *heads, self.buffer = (self.buffer + data).split(b"\r\n\r\n")
        for head in heads:
            _, route, value = head.split(b" ", 2)[1].decode().split("/")
            if route == "p":
                Server.first = Server.first or time.monotonic()
                asyncio.get_running_loop().call_later(self.shape.delay, self.serve, int(value))
            elif route == "shape":
                Server.shape = Shape(**json.loads(bytes.fromhex(value)))
                Server.served, Server.first, Server.last = set(), None, None
                self.send("")
            else:
                seconds = self.last and self.last - self.first
                self.send(json.dumps({"pages": len(self.served), "seconds": seconds}))

    def serve(self, page):
        self.send(self.shape.html(page))
        self.served.add(page)
        Server.last = time.monotonic()

    def send(self, body):
        head = "HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8"
        self.transport.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Server, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
