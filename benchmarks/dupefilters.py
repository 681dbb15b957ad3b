"""A million URLs through the workers' own call, into each kind of dupefilter."""

import hashlib
from dataclasses import dataclass
from itertools import count

import redis

from benchmarks.harness import Result, redis_cpu_seconds
from fleet.inventory import Spider
from fleet.specs import wanted_dupefilter
from fleet.store import Store
from fleet.store.crawl import lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys

URLS = 1_000_000
TRIALS = 200_000
ERROR_RATE = 0.001
BATCH = 2000
KEYS = Keys("s:start", "list", "s:queue", "list", "fifo", "s:seen", "set", "s:items")


@dataclass(frozen=True)
class Filled:
    bytes_per_url: float
    microseconds_per_url: float
    count: int


class Sender:
    def __init__(self, client, **inventory_keys):
        client.flushall()
        self.client, store = client, Store(client, "bench")
        self.crawl = store.crawl("s", KEYS)
        self.crawl.use_dupefilter(wanted_dupefilter(Spider("s", **inventory_keys)))
        script = CrawlScript(client, store.names.crawl("s"), KEYS)
        self._lease = lease.Lease(script, "w", 600, takes_seeds=False, has_start=False)
        self._sequence = count(1)

    def send(self, first):
        """One batch of URLs. Returns how many were queued."""
        urls = (f"https://example.com/page/{n}".encode() for n in range(first, first + BATCH))
        results = [WorkResult.request(hashlib.sha1(u).hexdigest(), 0, "") for u in urls]
        call = lease.Call(next(self._sequence), results)
        self._lease.sync(call)
        queued = self.client.llen(KEYS.queue)
        self.client.delete(KEYS.queue)
        return queued

    def fill(self):
        before = redis_cpu_seconds(self.client)
        for first in range(0, URLS, BATCH):
            self.send(first)
        seconds = redis_cpu_seconds(self.client) - before
        memory = self.client.memory_usage(KEYS.dupefilter, samples=0)
        return Filled(memory / URLS, seconds / URLS * 1e6, self.crawl.measure().dupefilter)

    def false_positive_rate(self):
        """Each batch of new URLs meets the filter as it was when just full."""
        self.client.copy(KEYS.dupefilter, "full")
        queued = 0
        for first in range(URLS, URLS + TRIALS, BATCH):
            queued += self.send(first)
            self.client.copy("full", KEYS.dupefilter, replace=True)
        return 1 - queued / TRIALS


def dupefilters(bench):
    client = redis.Redis(port=bench.servers.redis().port, protocol=2)
    plain = Sender(client).fill()
    expiring = Sender(client, recrawl_after=86_400).fill()
    sender = Sender(
        client, dupefilter="bloom", dupefilter_capacity=URLS, dupefilter_error_rate=ERROR_RATE
    )
    bloom = sender.fill()

    def row(work, filled, figure, unit, under=None):
        ours, theirs = getattr(filled, figure), getattr(plain, figure)
        shown = (f"{value:,.2f} {unit}" for value in (ours, theirs))
        target, met = (f"under {under} {unit}", ours < under) if under else ("none", True)
        return Result(work, "a set", *shown, f"{ours / theirs:.2f}x", target, met)

    def share(work, value, under):
        return Result(work, "a set", f"{value:.3%}", "0%", "", f"under {under:.2%}", value < under)

    yield row("Bloom: memory per URL", bloom, "bytes_per_url", "B", under=3)
    yield row("Bloom: Redis CPU per URL", bloom, "microseconds_per_url", "µs")
    # The target leaves three standard deviations for chance.
    yield share("Bloom: false positives when full", sender.false_positive_rate(), ERROR_RATE * 1.22)
    yield share("Bloom: error of its count", abs(bloom.count - URLS) / URLS, ERROR_RATE)
    yield row("recrawl_after: memory per URL", expiring, "bytes_per_url", "B")
    yield row("recrawl_after: Redis CPU per URL", expiring, "microseconds_per_url", "µs")


CASES = {"dupefilters": dupefilters}
