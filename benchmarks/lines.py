"""Lines for very many sites, in Redis alone: the longest that any call holds it, and how fast a
worker's calls can take and finish requests."""

import pickle
import time
from functools import partial
from itertools import count

import redis

from benchmarks.harness import Result, compare
from fleet.store import Store
from fleet.store.crawl import lease
from fleet.store.crawl.rate_limits import Demand
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys

KEYS = Keys("s:start", "list", "s:queue", "zset", "priority", "s:seen", "set", "s:items")
PER_SITE = 10
TAKEN_PER_CALL = 32
CALLS = 200
LONGEST_CALL_MS = 50
LONGEST_READ_SECONDS = 2


class MeteredRedis(redis.Redis):
    """Notes the most CPU time that Redis spent on one call. Other load hardly adds to that."""

    most_cpu_ms = 0

    def execute_command(self, *args, **options):
        before = self._cpu_seconds()
        reply = super().execute_command(*args, **options)
        self.most_cpu_ms = max(self.most_cpu_ms, (self._cpu_seconds() - before) * 1000)
        return reply

    def _cpu_seconds(self):
        used = super().execute_command("INFO", "cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]


class Worker:
    def __init__(self, script):
        self._lease = lease.Lease(script, "w", 600, takes_seeds=False, has_start=False)
        self._sequence, self._demand = count(1), Demand()

    def sync(self, results=(), slots=0):
        state = lease.WorkerState(slots, demand=self._demand, default_room=1)
        answer = self._lease.sync(lease.Call(next(self._sequence), results, state))
        self._demand = Demand(
            version=answer.rules.version if answer.rules else self._demand.version,
            holds_since=answer.holds.latest if answer.holds else self._demand.holds_since,
        )
        return answer

    def take_and_finish(self, pauses=()):
        """Requests a second. Each call also starts one of the `pauses`, while there are any."""
        began, taken, work, pauses = time.monotonic(), 0, [], iter(pauses)
        for _ in range(CALLS):
            results = [lease.Result.finish(w.claim, "succeeded", site=w.site) for w in work]
            results += filter(None, [next(pauses, None)])
            work = self.sync(results, TAKEN_PER_CALL).work
            taken += len(work)
        return taken / (time.monotonic() - began)


def _fill(client, sites):
    """As plain Scrapy-Redis would have left them: each site's requests together."""
    for first in range(0, len(sites), 100):
        urls = (f"https://{s}/{n}" for s in sites[first : first + 100] for n in range(PER_SITE))
        requests = ({"url": url, "callback": "parse", "body": b"x" * 200} for url in urls)
        client.zadd(KEYS.queue, dict.fromkeys(map(pickle.dumps, requests), 0))


def _lines(bench, site_count):
    port = bench.servers.redis().port
    client, plain = MeteredRedis(port=port), redis.Redis(port=port)
    store, sites = Store(client, "p"), [f"site-{n}.example" for n in range(site_count)]
    records = store.crawl("s", KEYS)
    worker = Worker(CrawlScript(client, store.names.crawl("s"), KEYS))
    size = f"{site_count:,} sites"
    _fill(plain, sites)
    plain.config_set("slowlog-log-slower-than", 1000)
    plain.config_set("slowlog-max-len", 100_000)

    def longest_call(work):
        longest = max((call["duration"] / 1000 for call in plain.slowlog_get(100_000)), default=1)
        shown = f"{longest:.0f} ms, at most {client.most_cpu_ms:.0f} ms of CPU"
        plain.slowlog_reset()
        client.most_cpu_ms = 0
        target = f"under {LONGEST_CALL_MS} ms"
        return Result(f"{size}: {work}", "", shown, "", "", target, longest < LONGEST_CALL_MS)

    while worker.sync().is_sorting:
        pass
    yield longest_call(f"longest call while sorting {site_count * PER_SITE:,} requests")
    all_ready = worker.take_and_finish()

    resting = [lease.Result.pause(site, 600) for n, site in enumerate(sites) if n % 10]
    for first in range(CALLS, len(resting), 200):
        worker.sync(resting[first : first + 200])
    most_resting = worker.take_and_finish(resting[:CALLS])
    work = f"{size}: taking requests with 90% of them resting"
    yield compare(work, "none resting", most_resting, all_ready, "requests/s", 0.5)

    began = time.monotonic()
    records.measure()
    records.lines.held(time.time(), 10)
    for sort in ("queued", "pages", "failed"):
        records.lines.top(sort, 1000, time.time())
    seconds = time.monotonic() - began
    work, target = f"{size}: the counts, and the top 1,000 in each order", LONGEST_READ_SECONDS
    yield Result(work, "", f"{seconds:.2f} s", "", "", f"under {target} s", seconds < target)
    records.rate_limits.throttle("*", 5)
    yield longest_call("longest call while crawling, resting, reading and throttling")

    records.hand_back(["w"])
    assert not records.measure().parked
    yield longest_call("longest call while returning the lines")


CASES = {f"{n}-lines": partial(_lines, site_count=n) for n in (10_000, 100_000)}
