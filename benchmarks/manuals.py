"""Real sites to crawl: manuals from Debian's packages, served by a process of their own."""

import asyncio
import mimetypes
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from fleet.local.process import launch
from fleet.local.servers import free_port

# The manuals link to the web, and to ports of 127.0.0.1. None names this address, which is the
# spiders' only allowed domain, so nothing but this server is ever asked.
ADDRESS = "127.77.0.1"
DELAY = 0.02
UNPACKED = Path(sys.prefix, "manuals")


@dataclass(frozen=True)
class Manual:
    title: str
    package: str
    root: str

    def fetch(self):
        """Its folder. The package is unpacked into the virtual environment, and not installed."""
        folder = UNPACKED / self.package
        if not folder.exists():
            UNPACKED.mkdir(exist_ok=True)
            with TemporaryDirectory(dir=UNPACKED) as scratch:
                self._download(Path(scratch)).rename(folder)
        return folder

    def _download(self, scratch):
        command = ["apt-get", "download", self.package]
        if not shutil.which("apt-get") or subprocess.call(command, cwd=scratch, stdout=sys.stderr):
            sys.exit(f"Cannot fetch {self.package}. Use Debian 12, and run apt-get update first.")
        subprocess.run(["dpkg-deb", "-x", *scratch.glob("*.deb"), scratch / "files"], check=True)
        return scratch / "files" / self.root

    def serve(self, bench):
        """Returns the URL of its first page."""
        port = free_port()
        command = [sys.executable, __file__, str(port), str(self.fetch())]
        log = bench.folder / "manual.log"
        bench.servers.adopt(launch("manual", port, command, log, {"PYTHONSAFEPATH": "1"}))
        return f"http://{ADDRESS}:{port}/index.html"


MANUALS = {
    "postgresql": Manual("PostgreSQL", "postgresql-doc-15", "usr/share/doc/postgresql-doc-15/html"),
    "sqlite": Manual("SQLite", "sqlite3-doc", "usr/share/doc/sqlite3"),
    "python": Manual("Python", "python3.11-doc", "usr/share/doc/python3.11/html"),
}


def read_files(folder):
    """Each file's content, by the path of its URL."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {f"/{file.relative_to(folder)}": file.read_bytes() for file in files}


def path_of(url):
    return unquote(urlsplit(url).path)


class Server(asyncio.Protocol):
    def __init__(self, files):
        self.files, self.buffer = files, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        *heads, self.buffer = (self.buffer + data).split(b"\r\n\r\n")
        for head in heads:
            path = path_of(head.split(b" ", 2)[1].decode())
            asyncio.get_running_loop().call_later(DELAY, self.send, path)

    def send(self, path):
        status, body = (
            ("200 OK", self.files[path]) if path in self.files else ("404 Not Found", b"")
        )
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.transport.write(head.encode() + body)


async def serve(port, files):
    loop = asyncio.get_running_loop()
    # `launch` waits for the port on 127.0.0.1.
    server = await loop.create_server(lambda: Server(files), [ADDRESS, "127.0.0.1"], port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), read_files(Path(sys.argv[2]))))
