"""Lines for very many sites, with a worker's calls but no Scrapy: the longest that any call holds
Redis, how fast requests are taken and finished, and how soon `status` and `sites` answer."""

import json
import pickle
from functools import partial
from itertools import count

import redis

from benchmarks.commands.timing import timed
from benchmarks.harness import Result, compare, fleet, fleet_command, redis_cpu_seconds, url_of
from fleet.store import Store
from fleet.store.crawl import lease
from fleet.store.crawl.politeness import Demand, Refusal
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript

PER_SITE = 10
TAKEN_PER_CALL = 32
CALLS = 200
LONGEST_CALL_MS = 50
LONGEST_COMMAND_SECONDS = 2
COMMANDS = ("status", "sites", "sites --sort pages --limit 1000")
RETRY_AFTER = Refusal("block", "HTTP 429", 600)


class MeteredRedis(redis.Redis):
    """Notes Redis's CPU time for each call. Other load adds less to that than to its duration."""

    def __init__(self, port):
        super().__init__(port=port)
        self.plain, self.cpu_seconds = redis.Redis(port=port), []

    def execute_command(self, *args, **options):
        before = redis_cpu_seconds(self.plain)
        reply = super().execute_command(*args, **options)
        self.cpu_seconds.append(redis_cpu_seconds(self.plain) - before)
        return reply


class Worker:
    def __init__(self, script):
        self._lease = lease.Lease(script, "w", 600, takes_seeds=False, has_start=False)
        self._sequence, self._demand, self._client = count(1), Demand(), script.client

    def sync(self, results=(), slots=0):
        state = lease.WorkerState(slots, demand=self._demand, default_room=1)
        answer = self._lease.sync(lease.Call(next(self._sequence), results, state))
        self._demand = Demand(
            version=answer.rules.version if answer.rules else self._demand.version,
            holds_since=answer.holds.latest if answer.holds else self._demand.holds_since,
        )
        return answer

    def take_and_finish(self, pauses=()):
        """Requests for each second of Redis's CPU. Each call also starts one of the `pauses`."""
        first, taken, work, pauses = len(self._client.cpu_seconds), 0, [], iter(pauses)
        for _ in range(CALLS):
            results = [WorkResult.finish(w.claim, "succeeded", site=w.site) for w in work]
            results += filter(None, [next(pauses, None)])
            work = self.sync(results, TAKEN_PER_CALL).work
            taken += len(work)
        return taken / sum(self._client.cpu_seconds[first:])

    def hear_of_holds(self):
        while self.sync().holds:
            pass


def _fill(client, queue, sites):
    """As plain Scrapy-Redis would have left them: each site's requests together."""
    for first in range(0, len(sites), 100):
        urls = (f"https://{s}/{n}" for s in sites[first : first + 100] for n in range(PER_SITE))
        requests = ({"url": url, "callback": "parse", "body": b"x" * 200} for url in urls)
        client.zadd(queue, dict.fromkeys(map(pickle.dumps, requests), 0))


def _lines(bench, site_count):
    port = bench.servers.redis().port
    inventory = bench.inventory(port, [url_of(bench.servers.host("h0"))])
    fleet(inventory, "deploy")
    fleet(inventory, "start", "shared", "-n", 0)
    client = MeteredRedis(port)
    store, plain = Store(client, "bench"), client.plain
    keys = store.spiders.infos()["shared"].keys
    records = store.crawl("shared", keys)
    worker = Worker(CrawlScript(client, store.names.crawl("shared"), keys))
    size, sites = f"{site_count:,} sites", [f"site-{n}.example" for n in range(site_count)]
    _fill(plain, keys.queue, sites)
    plain.config_set("slowlog-log-slower-than", 1000)
    plain.config_set("slowlog-max-len", 100_000)
    plain.slowlog_reset()

    def longest_call(when):
        longest = max((call["duration"] / 1000 for call in plain.slowlog_get(100_000)), default=1)
        shown = f"{longest:.0f} ms, at most {max(client.cpu_seconds) * 1000:.0f} ms of CPU"
        plain.slowlog_reset()
        client.cpu_seconds.clear()
        work, target = f"{size}: longest call while {when}", f"under {LONGEST_CALL_MS} ms"
        return Result(work, "", shown, "", "", target, longest < LONGEST_CALL_MS)

    def commands(when):
        def run(command):
            return timed(fleet_command(inventory, *command.split(), "shared")).seconds

        for command, seconds in bench.alternate(**{c: partial(run, c) for c in COMMANDS}).items():
            work, most = f"{size}: `{command}` {when}", LONGEST_COMMAND_SECONDS
            yield Result(work, "", f"{seconds:.2f} s", "", "", f"under {most} s", seconds < most)

    yield from commands("before any is sorted")
    while worker.sync().is_sorting:
        pass
    yield longest_call(f"sorting {site_count * PER_SITE:,} requests")
    all_ready = worker.take_and_finish()

    resting = [site for n, site in enumerate(sites) if n % 10]
    rests = Store(plain, "bench").crawl("shared", keys).rests
    for site in resting[CALLS:]:
        rests.report(site, "", RETRY_AFTER, is_confirmed=True)
    worker.hear_of_holds()
    most_resting = worker.take_and_finish(WorkResult.pause(site, 600) for site in resting[:CALLS])
    work = f"{size}: taking requests with 90% of them resting"
    yield compare(work, "none resting", most_resting, all_ready, "requests/s", 0.5)

    [top] = json.loads(fleet(inventory, "sites", "shared", "--limit", 1, "--json"))["sites"]
    assert top["queued"] == PER_SITE, top
    yield from commands("with 90% resting")
    records.rate_limits.throttle("*", 5)
    worker.take_and_finish()
    yield longest_call("crawling, resting, answering and throttling")

    records.hand_back(["w"])
    assert not records.measure().parked
    yield longest_call("returning the lines")


CASES = {f"{n}-lines": partial(_lines, site_count=n) for n in (10_000, 100_000)}
