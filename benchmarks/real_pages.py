"""A worker's CPU time for each page of a real site, and that it crawls what plain Scrapy does."""

import json
import time
from dataclasses import dataclass
from functools import partial
from statistics import median

import redis
from scrapy.http import HtmlResponse

from benchmarks.crawlers import scrapy_process
from benchmarks.harness import Result, fleet, url_of
from benchmarks.manuals import MANUALS, path_of, read_files

CRAWL_SECONDS = 600
MIDDLEWARE = 'SPIDER_MIDDLEWARES={"bench.manuals.TemplateMiddleware": 543}'
# The downloader adds these to a request's meta, after the scheduler has seen it.
DOWNLOAD_META = ("download_timeout", "download_slot", "download_latency")


@dataclass(frozen=True)
class Work:
    title: str
    spider: str
    settings: tuple[str, ...]
    against_memory: float
    against_scrapy_redis: float


WORKS = {
    "rule": Work("`CrawlSpider`", "rule", (), 2.5, 3),
    "loop": Work("`response.follow`", "loop", (), 2, 3),
    "rule-middleware": Work("`CrawlSpider` and a middleware", "rule", (MIDDLEWARE,), 1.5, 2),
    "loop-middleware": Work("`response.follow` and a middleware", "loop", (MIDDLEWARE,), 1.5, 2),
}


class ManualCrawlers:
    """The three ways to crawl a manual. Each gives the record that its spider wrote."""

    def __init__(self, bench, manual):
        self._seed = manual.serve(bench)
        self._record = bench.folder / "record.json"
        self._port = bench.servers.redis().port
        self.redis = redis.Redis(port=self._port)
        self.hosts = bench.servers.hosts("h0")
        self.inventory = bench.inventory(self._port, map(url_of, self.hosts))
        fleet(self.inventory, "deploy")

    def with_fleet(self, work):
        self._clear(work)
        fleet(self.inventory, "start", work.spider, "--fresh", *self._options(work))
        record = self._crawl_shared(work)
        fleet(self.inventory, "stop")
        return record

    def with_scrapy_redis(self, work):
        self._clear(work)
        self._push_seed(work)
        options = self._options(work, f"REDIS_URL=redis://127.0.0.1:{self._port}/0")
        with scrapy_process(work.spider, *options):
            return self._await_stored(work)

    def in_memory(self, work, *settings):
        self._clear(work)
        options = self._options(work, *settings)
        with scrapy_process(f"{work.spider}_in_memory", "-a", f"seed={self._seed}", *options):
            return self._await_record()

    def as_run(self, work, *options, is_shared):
        """With --replay among the options, it has the start of the run that it replays."""
        self._clear(work)
        spider = work.spider if is_shared else f"{work.spider}_in_memory"
        start = ("--url", self._seed) if is_shared else ("-a", f"seed={self._seed}")
        start = () if "--replay" in options else start
        fleet(self.inventory, "run", spider, *start, *options, *self._options(work))
        return self._await_record()

    def _options(self, work, *more):
        settings = (*work.settings, *more, f"RECORD={self._record}")
        return [word for setting in settings for word in ("-s", setting)]

    def _clear(self, work):
        self._record.unlink(missing_ok=True)
        self.redis.delete(*(f"{work.spider}:{key}" for key in ("items", "requests", "dupefilter")))

    def _push_seed(self, work):
        self.redis.rpush(f"{work.spider}:start_urls", json.dumps({"url": self._seed}))

    def _crawl_shared(self, work):
        self._push_seed(work)
        return self._await_stored(work)

    def _await_stored(self, work):
        record = self._await_record()
        stored = map(json.loads, self.redis.lrange(f"{work.spider}:items", 0, -1))
        yielded = (page["item"] for page in record["pages"])
        assert _in_order(stored) == _in_order(yielded), "Redis lacks some of the spider's items"
        return record

    def _await_record(self):
        deadline = time.monotonic() + CRAWL_SECONDS
        while not self._record.exists():
            assert time.monotonic() < deadline, "The crawl did not end"
            time.sleep(0.1)
        return json.loads(self._record.read_text())


def cpu_per_page(manual, work, bench):
    crawlers, files, crawled = ManualCrawlers(bench, manual), read_files(manual.fetch()), []

    def milliseconds(crawl):
        record = crawl(work)
        crawled.append(items_of(record))
        assert crawled[-1] == crawled[0], "The crawls gave different items"
        return record["seconds"] / len(record["pages"]) * 1e3

    ours, memory, plain, parsing = bench.samples(
        fleet=partial(milliseconds, crawlers.with_fleet),
        memory=partial(milliseconds, crawlers.in_memory),
        plain=partial(milliseconds, crawlers.with_scrapy_redis),
        parsing=lambda: _parse_alone([item["url"] for item in crawled[0]], files),
    ).values()
    title = f"{manual.title}, {len(crawled[0]):,} pages, {work.title}"
    for peer, theirs, target in (
        ("Scrapy in memory", memory, work.against_memory),
        ("Scrapy-Redis", plain, work.against_scrapy_redis),
        ("parsing alone", parsing, 0),
    ):
        ratio = median(theirs) / median(ours)
        shown = (f"{ratio:.2f}x", f"{target:g}x" if target else "none")
        yield Result(title, peer, with_range(ours), with_range(theirs), *shown, ratio >= target)


def same_pages(manual, bench):
    """Which link to a page comes first depends on timing, even in two runs of plain Scrapy. So each
    request that fleet fetched must be one that plain Scrapy made on the same referring page."""
    crawlers = ManualCrawlers(bench, manual)
    for work in (WORKS["rule"], WORKS["loop"]):
        ours, theirs = crawlers.with_fleet(work), crawlers.in_memory(work, "RECORD_OFFERS=1")
        offers = set(map(_apart_from_depth, theirs["offers"]))
        depths = {}
        for page in ours["pages"]:  # The first page is fetched twice: as a seed, and as a link.
            depths.setdefault(page["item"]["url"], set()).add(page["meta"].get("depth", 0))
        odd = [
            page
            for page in ours["pages"]
            if page["referer"]
            and not (
                _apart_from_depth(page) in offers
                and page["meta"]["depth"] - 1 in depths.get(page["referer"], set()) | _seed(page)
            )
        ]
        yield Result(
            f"{manual.title}, {work.title}: URLs, callbacks, meta and items",
            "Scrapy in memory",
            *(f"{len(record['pages']):,} pages" for record in (ours, theirs)),
            f"{len(odd)} requests differ",
            "the same",
            not odd and items_of(ours) == items_of(theirs),
        )


def _seed(page):
    """The depth of the seed, if that can be the referrer. A CrawlSpider makes no item of it."""
    return {0} if path_of(page["referer"]) == "/index.html" else set()


def _apart_from_depth(request):
    meta = {key: value for key, value in request["meta"].items() if key not in DOWNLOAD_META}
    parts = (request["url"], request["referer"], request["callback"], meta | {"depth": None})
    return json.dumps(parts, sort_keys=True)


def _parse_alone(urls, files):
    began = time.process_time()
    for url in urls:
        HtmlResponse(url, body=files[path_of(url)]).css("title::text").get()
    return (time.process_time() - began) / len(urls) * 1e3


def items_of(record):
    """Without fragments, as two crawls may differ in which link to a page came first."""
    items = (page["item"] for page in record["pages"])
    return _in_order(item | {"url": item["url"].partition("#")[0]} for item in items)


def _in_order(items):
    return sorted(items, key=lambda item: item["url"])


def with_range(samples):
    return f"{median(samples):.1f} ms ({min(samples):.1f} to {max(samples):.1f})"


CASES = {
    f"{site}-{name}": partial(cpu_per_page, manual, work)
    for site, manual in MANUALS.items()
    for name, work in WORKS.items()
} | {f"{site}-same": partial(same_pages, manual) for site, manual in MANUALS.items()}
