"""A queue of gigabytes on Kvrocks, which keeps it on disk, beside the same on Redis."""

import hashlib
import pickle
import random
import shutil
import sys
import time
from dataclasses import dataclass
from itertools import count

import psutil
import redis

from benchmarks.harness import Result, fleet, url_of
from benchmarks.site import Shape, Site
from fleet.store import Store
from fleet.store.crawl import lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from tests.support.waiting import wait_for

REQUESTS = 2_000_000
BATCH = 2000
TAKEN, ROOM = 96_000, 32
CRAWLED = 5000


@dataclass(frozen=True)
class Figures:
    megabytes: float
    queued_a_second: float
    taken_a_second: float
    pages_a_second: float
    status_seconds: float
    queue_seconds: float


def queued_request(url, padding):
    """As Scrapy-Redis stores it. Random padding stands for headers and meta."""
    fields = {"url": url, "callback": "parse", "method": "GET", "meta": {"padding": padding}}
    return pickle.dumps(fields, protocol=-1)


class Caller:
    """Makes a worker's calls, with no Scrapy behind them."""

    def __init__(self, script):
        self._lease = lease.Lease(script, "w", 600, takes_seeds=False, has_start=False)
        self._sequence = count(1)

    def call(self, results, room=0, is_leaving=False):
        call = lease.Call(next(self._sequence), results, lease.WorkerState(room), is_leaving)
        return self._lease.sync(call)

    def queue(self, urls, noise):
        """Returns the seconds that the call took."""
        requests = {
            hashlib.sha1(url.encode()).hexdigest(): queued_request(url, noise.randbytes(1000))
            for url in urls
        }
        return timed(self.call, [WorkResult.request(f, 0, r) for f, r in requests.items()])

    def take(self):
        finished = []
        for _ in range(TAKEN // ROOM):
            work = self.call(finished, ROOM).work
            finished = [WorkResult.finish(each.claim, "passed") for each in work]
        self.call(finished, is_leaving=True)


def measure(bench, server, host, site):
    inventory = bench.inventory(server.port, [url_of(host)])
    fleet(inventory, "deploy")
    fleet(inventory, "start", "shared", "-n", 0)
    client = redis.Redis(port=server.port, protocol=2, socket_timeout=120)
    store, process = Store(client, "bench"), psutil.Process(server.pid)
    keys = store.spiders.infos()["shared"].keys
    caller = Caller(CrawlScript(client, store.names.crawl("shared"), keys))
    noise, memory, queueing = random.Random(1), 0, 0
    for first in range(0, REQUESTS, BATCH):
        queueing += caller.queue([f"{site.url}/p/{n}" for n in range(first, first + BATCH)], noise)
        memory = max(memory, process.memory_info().rss)
    taking = timed(caller.take)

    site.reshape(Shape(REQUESTS, children=0, navigation=0))
    fleet(inventory, "start", "shared", "-n", 1, "--max-pages", CRAWLED)
    wait_for(lambda: client.llen(keys.items) == CRAWLED, 900)
    tally = site.tally()
    assert (tally["pages"], client.zcard(keys.queue)) == (CRAWLED, REQUESTS - TAKEN - CRAWLED)
    status, queue = (timed(fleet, inventory, name, "shared") for name in ("status", "queue"))
    fleet(inventory, "stop")
    memory = max(memory, process.memory_info().rss)
    server.stop(grace=0)
    rates = REQUESTS / queueing, TAKEN / taking, CRAWLED / tally["seconds"]
    return Figures(memory / 1e6, *rates, status, queue)


def timed(call, *args, **options):
    began = time.monotonic()
    call(*args, **options)
    return time.monotonic() - began


def disk_queue(bench):
    if not (program := shutil.which("kvrocks")):
        print("  Skipped: kvrocks is not on PATH. scripts/servers installs it.", file=sys.stderr)
        return
    host, site = bench.servers.host("h0"), Site(bench)
    ours = measure(bench, bench.servers.kvrocks(program=program), host, site)
    theirs = measure(bench, bench.servers.redis(options={"appendonly": "no"}), host, site)
    for work, figure, form in (
        ("the server's largest memory", "megabytes", "{:,.0f} MB"),
        ("queueing them", "queued_a_second", "{:,.0f}/s"),
        ("taking and finishing 32 a call", "taken_a_second", "{:,.0f}/s"),
        ("one worker crawling from them", "pages_a_second", "{:,.0f} pages/s"),
        ("`status`", "status_seconds", "{:.2f} s"),
        ("`queue`", "queue_seconds", "{:.2f} s"),
    ):
        on_disk, in_memory = getattr(ours, figure), getattr(theirs, figure)
        shown = form.format(on_disk), form.format(in_memory), f"{on_disk / in_memory:.2f}x"
        yield Result(f"{REQUESTS:,} requests on Kvrocks: {work}", "Redis", *shown, "none", True)


CASES = {"disk-queue": disk_queue}
