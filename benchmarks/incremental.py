"""The second night on a real manual, of whose pages 1% have changed: its bytes, and its time."""

import asyncio
import json
import mimetypes
import random
import re
import threading
import time
import zlib
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from statistics import median
from urllib.parse import quote

from benchmarks.harness import Result, fleet, url_of
from benchmarks.manuals import ADDRESS, DELAY, MANUALS, path_of, read_files
from fleet.local.servers import free_port

CHANGED_SHARE, MOST_BYTES, MOST_TIME = 0.01, 0.05, 0.1
DOWNLOAD_DELAY = 0.25
_FIRST_DAY = date(2020, 1, 1)


class Site:
    """A manual with ETags and a sitemap. `sent` counts its bytes, with those of headers."""

    def __init__(self, manual):
        self.files, self.port, self.sent = read_files(manual.fetch()), free_port(), 0
        self.url = f"http://{ADDRESS}:{self.port}"
        self._edits = {path: 0 for path in sorted(self.files) if path.endswith(".html")}
        self._chance = random.Random(1)
        self._write_sitemap()

    def change(self):
        count = round(len(self._edits) * CHANGED_SHARE)
        for path in self._chance.sample(list(self._edits), count):
            self._edits[path] += 1
            self.files[path] = re.sub(rb"(?i)<title>", rb"\g<0>New: ", self.files[path], count=1)
        self._write_sitemap()

    def _write_sitemap(self):
        urls = "".join(
            f"<url><loc>{self.url}{quote(path)}</loc>"
            f"<lastmod>{_FIRST_DAY + timedelta(edits)}</lastmod></url>"
            for path, edits in self._edits.items()
        )
        self.files["/sitemap.xml"] = f"<urlset>{urls}</urlset>".encode()

    def _answer(self, request):
        path = path_of(request.split(b" ", 2)[1].decode())
        body, status = (
            self.files.get(path, b""),
            "200 OK" if path in self.files else "404 Not Found",
        )
        tag = f'"{zlib.crc32(body):x}"'
        if body and f"If-None-Match: {tag}".encode() in request:
            return f"HTTP/1.1 304 Not Modified\r\nETag: {tag}\r\n\r\n".encode()
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        head = f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nETag: {tag}"
        return f"HTTP/1.1 {status}\r\n{head}\r\n\r\n".encode() + body

    async def _serve(self, reader, writer):
        try:
            while True:
                answer = self._answer(await reader.readuntil(b"\r\n\r\n"))
                self.sent += len(answer)
                await asyncio.sleep(DELAY)
                writer.write(answer)
        except (asyncio.IncompleteReadError, OSError):
            writer.close()

    @contextmanager
    def serving(self):
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, ADDRESS, self.port))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        try:
            yield self
        finally:
            loop.call_soon_threadsafe(server.close)
            loop.call_soon_threadsafe(loop.stop)


class Nights:
    """Runs one spider, incrementally or with nothing set."""

    def __init__(self, bench, site, spider, start):
        servers = bench.servers.redis().port, list(map(url_of, bench.servers.hosts("h0")))
        self.usual = bench.inventory(*servers)
        self.incremental = bench.inventory(*servers, "on", spiders={spider: {"incremental": True}})
        self._site, self._file = site, bench.folder / "items.jsonl"
        record = f"RECORD={bench.folder / 'record.json'}"
        self._command = "run", spider, "-a", f"seed={site.url}{start}", "-s", record
        fleet(self.usual, "deploy")
        self.run(self.incremental)

    def run(self, inventory, *options):
        """Its bytes, its seconds and its items."""
        self._site.sent, began = 0, time.monotonic()
        said = fleet(inventory, *self._command, "-o", self._file, "--json", *options)
        seconds, [run] = time.monotonic() - began, json.loads(said)["runs"]
        assert not run["distrusted"] and not run["unkept_pages"], run
        return self._site.sent, seconds, sorted(self._file.read_text().splitlines())

    def compare(self, repeats, *options):
        """The medians of several nights, and the figures of a full crawl after the last."""
        nights = []
        for _ in range(repeats):
            self._site.change()
            nights.append(self.run(self.incremental, *options))
        (sent, seconds, items), full = zip(*nights, strict=True), self.run(self.usual, *options)
        assert items[-1] == full[2], "The crawls gave different items"
        return (median(sent), median(seconds)), full[:2]


def downloaded(manual, bench):
    with Site(manual).serving() as site:
        nights = Nights(bench, site, "rule_in_memory", "/index.html")
        (ours, _), (full, _) = nights.compare(bench.repeats)
    title = f"{manual.title}, 1% changed: bytes downloaded"
    figures = f"{ours / 1e6:.2f} MB", f"{full / 1e6:.2f} MB", f"{ours / full:.1%}"
    met = ours <= full * MOST_BYTES
    yield Result(title, "a full crawl", *figures, f"at most {MOST_BYTES:.0%}", met)


def with_sitemap(manual, bench):
    with Site(manual).serving() as site:
        nights = Nights(bench, site, "sitemap_in_memory", "/sitemap.xml")
        (_, ours), (_, full) = nights.compare(bench.repeats, "-s", f"{DOWNLOAD_DELAY=}")
    title = f"{manual.title}, 1% changed, with a sitemap and a delay of {DOWNLOAD_DELAY} s: time"
    figures = f"{ours:.1f} s", f"{full:.1f} s", f"{ours / full:.1%}"
    met = ours <= full * MOST_TIME
    yield Result(title, "a full crawl", *figures, f"at most {MOST_TIME:.0%}", met)


CASES = {f"{site}-incremental": partial(downloaded, manual) for site, manual in MANUALS.items()}
CASES |= {f"{site}-sitemap": partial(with_sitemap, manual) for site, manual in MANUALS.items()}
