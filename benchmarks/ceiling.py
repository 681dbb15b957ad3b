"""How many pages a second one Redis core can carry. Simulated workers make the real call, and the
figure comes from Redis's own CPU time."""

import hashlib
import json
import pickle
import random
import shutil
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import psutil
import redis
from scrapy import Request

from benchmarks.harness import Result
from fleet.inventory import Spider
from fleet.specs import wanted_dupefilter
from fleet.store import Store
from fleet.store.crawl import lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys

BY_PRIORITY = Keys("s:start", "list", "s:queue", "zset", "priority", "s:seen", "set", "s:items")
FIFO = replace(BY_PRIORITY, queue_type="list", queue_order="fifo")
BLOOM = {"dupefilter": "bloom", "dupefilter_capacity": 100_000_000}
WORKERS = 50
LINKS = 8
CALLS = 600
TARGET = 15_000
REQUEST = Request("https://example.com/").to_dict() | {"callback": "parse", "meta": {"depth": 5}}


@dataclass(frozen=True)
class Crawl:
    """A page has one item and LINKS links, of which the last leads to any site."""

    sites: int = 1
    new_links: int = LINKS
    pages_per_call: int = 32
    keys: Keys = BY_PRIORITY
    dupefilter: dict = field(default_factory=dict)


class Pages:
    def __init__(self, crawl):
        self._crawl, self._noise, self._known = crawl, random.Random(1), []

    def any_site(self):
        return f"www.site-{self._noise.randrange(self._crawl.sites)}.example"

    def links(self, site, referer):
        """Each link's fingerprint, and its request as Scrapy-Redis stores it."""
        for n in range(LINKS):
            if n >= self._crawl.new_links and self._known:
                url = self._noise.choice(self._known)
            else:
                host = self.any_site() if n == LINKS - 1 else site
                url = f"https://{host}/catalogue/{self._noise.getrandbits(48)}.html"
                self._known.append(url)
            request = REQUEST | {"url": url, "headers": {b"Referer": [referer.encode()]}}
            yield hashlib.sha1(url.encode()).hexdigest(), pickle.dumps(request, protocol=-1)

    def seeds(self):
        """Enough for a few calls."""
        for _ in range(4 * self._crawl.pages_per_call):
            yield from self.links(self.any_site(), "")

    def parse(self, payload):
        url = pickle.loads(payload)["url"]
        item = json.dumps({"url": url, "title": "A title " * 15}).encode()
        return item, self.links(url.split("/")[2], url)


class Worker:
    """Each call finishes the pages that the last one claimed."""

    def __init__(self, client, crawl, pages, name):
        script = CrawlScript(client, Store(client, "bench").names.crawl("s"), crawl.keys)
        self._lease = lease.Lease(script, name, 600, takes_seeds=True, has_start=False, host=name)
        self._sequence, self._crawl, self._pages, self._work = count(1), crawl, pages, []

    def call(self, links=()):
        results, slots = _requests(links), self._crawl.pages_per_call
        for work in self._work:
            item, links = self._pages.parse(work.payload)
            results += _requests(links)
            results.append(WorkResult.item(self._crawl.keys.items, item).under(work.claim))
            results.append(WorkResult.finish(work.claim, "succeeded", site=work.site))
        # A real worker reports the room in each download slot that it has used.
        room = {work.site: slots for work in self._work}
        state = lease.WorkerState(slots, room=room, default_room=slots)
        self._work = self._lease.sync(lease.Call(next(self._sequence), results, state)).work


def _requests(links):
    return [WorkResult.request(fingerprint, 0, payload) for fingerprint, payload in links]


class BareWorker:
    """The least that Scrapy-Redis's keys can cost: four commands a call, with no script and no
    lease. It takes every link to be new."""

    def __init__(self, client, crawl, pages, name):
        self._client, self._crawl, self._pages, self._work = client, crawl, pages, []

    def call(self, links=()):
        keys, pipeline = self._crawl.keys, self._client.pipeline(transaction=False)
        parsed = [self._pages.parse(payload) for payload, _ in self._work]
        requests = dict(links) | {f: payload for _, links in parsed for f, payload in links}
        pipeline.sadd(keys.dupefilter, *requests)
        pipeline.zadd(keys.queue, dict.fromkeys(requests.values(), 0))
        if parsed:
            pipeline.rpush(keys.items, *(item for item, _ in parsed))
        self._work = pipeline.zpopmin(keys.queue, self._crawl.pages_per_call).execute()[-1]


def pages_a_second(client, crawl, kind=Worker, calls=CALLS):
    client.flushall()
    records, pages = Store(client, "bench").crawl("s", crawl.keys), Pages(crawl)
    records.use_dupefilter(wanted_dupefilter(Spider("s", **crawl.dupefilter)))
    workers = [kind(client, crawl, pages, f"w{n}") for n in range(WORKERS)]
    for worker in workers:
        worker.call(pages.seeds())
    server = psutil.Process(
        client.info("server")["process_id"]
    )  # Kvrocks's INFO has whole seconds.
    before = sum(server.cpu_times()[:2])
    for n in range(calls):
        workers[n % WORKERS].call()
    seconds = sum(server.cpu_times()[:2]) - before
    assert client.llen(crawl.keys.items) == calls * crawl.pages_per_call
    return calls * crawl.pages_per_call / seconds


CRAWLS = {
    "one site, 8 new links": Crawl(),
    "one site, 8 new links, `FifoQueue`": Crawl(keys=FIFO),
    "1,000 sites, 8 new links": Crawl(1000),
    "one site, 1 new link": Crawl(new_links=1),
    "1,000 sites, 1 new link": Crawl(1000, new_links=1),
    "1,000 sites, 1 new link, Bloom filter": Crawl(1000, new_links=1, dupefilter=BLOOM),
    "1,000 sites, 1 new link, 4 pages a call": Crawl(1000, new_links=1, pages_per_call=4),
}


def _without_persistence(bench):
    return redis.Redis(port=bench.servers.redis(options={"appendonly": "no"}).port)


def _ceiling(bench):
    client = _without_persistence(bench)
    sides = {work: partial(pages_a_second, client, crawl) for work, crawl in CRAWLS.items()}
    rates = bench.alternate(bare=partial(pages_a_second, client, Crawl(), BareWorker), **sides)
    peer, bare = "bare commands, one site, 8 new links", rates.pop("bare")
    for work, rate in rates.items():
        has_target = CRAWLS[work].new_links == LINKS
        figures = (f"{rate:,.0f} pages/s", f"{bare:,.0f} pages/s", f"{rate / bare:.2f}x")
        target = (f"{TARGET:,} pages/s", rate >= TARGET) if has_target else ("none", True)
        yield Result(f"One Redis core: {work}", peer, *figures, *target)


def _on_disk(bench):
    servers = {"Redis with `appendonly`": bench.servers.redis()}
    if program := shutil.which("kvrocks"):  # scripts/servers installs it.
        servers["Kvrocks"] = bench.servers.kvrocks(program=program)
    clients = {name: redis.Redis(port=server.port, protocol=2) for name, server in servers.items()}
    clients["peer"] = _without_persistence(bench)
    for work in ("one site, 8 new links, `FifoQueue`", "1,000 sites, 1 new link"):
        sides = {name: partial(pages_a_second, c, CRAWLS[work]) for name, c in clients.items()}
        rates = bench.alternate(**sides)
        peer = rates.pop("peer")
        for name, rate in rates.items():
            figures = (f"{rate:,.0f} pages/s", f"{peer:,.0f} pages/s", f"{rate / peer:.2f}x")
            yield Result(f"{name}: {work}", "Redis without persistence", *figures, "none", True)


def _memory(bench):
    client = _without_persistence(bench)
    for work in list(CRAWLS)[:3]:
        crawl = CRAWLS[work]
        pages_a_second(client, crawl)
        counts = Store(client, "bench").crawl("s", crawl.keys).measure()
        client.delete(crawl.keys.dupefilter, crawl.keys.items)
        full = client.info("memory")["used_memory"]
        client.flushall()
        size = (full - client.info("memory")["used_memory"]) / counts.queue
        pickled = len(next(Pages(crawl).links("www.site-0.example", "x" * 55))[1])
        shown = (f"{size:.0f} B", f"{pickled} B", f"{size / pickled:.2f}x")
        yield Result(f"Memory per queued request: {work}", "its pickle", *shown, "none", True)


CASES = {"ceiling": _ceiling, "ceiling-on-disk": _on_disk, "queue-memory": _memory}
