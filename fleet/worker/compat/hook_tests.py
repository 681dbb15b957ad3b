"""Small crawls that install every hook and see each one fire. self_test.py runs this module, with
the reactor to use. It prints what is broken in each group of hooks, as JSON.

They load nothing of the project, and can reach no server: a middleware answers their requests,
HTTP has no download handler, and their Redis address is not a socket. A crawl uses the hooks of its
own group, and at most those of "requests", so that one group's failure leaves the others standing.
"""

import gc
import gzip
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest.mock import patch

import scrapy.crawler
from redis import Redis
from scrapy import Request, Spider, signals
from scrapy.core.scheduler import Scheduler
from scrapy.exceptions import CloseSpider, DontCloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.spiders import SitemapSpider
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy_redis.connection import get_redis_from_settings
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.queue import PriorityQueue
from scrapy_redis.spiders import RedisSpider
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from . import downloader, engine, items, media, redis_components, scraper
from .hooks import MissingHookError, wrap
from .self_test import Group

SITE, PAGE = "http://fleet-self-test.invalid", "data:,page"
NO_REDIS = f"unix://{os.devnull}"
CLIENT = Redis.from_url(NO_REDIS)
# Never waited out, and long enough to outlast any stall of a busy host.
DELAY = 30
_OK = {"answer": {"headers": {"Set-Cookie": "session=1"}}}
_UNPACKED_BYTES = 10_000

results: dict[str, bool] = {}
errors: dict[Group, list[str]] = {}
ended: set[type] = set()


def check(name: str, holds: object = True) -> Any:
    """A check that is reached more than once must hold each time."""
    results[name] = results.get(name, True) and bool(holds)
    return holds


class Site:
    """A request's `meta["answer"]` has the fields of its response."""

    asked: ClassVar[list[Request]] = []

    def process_request(self, request: Request, spider: Any = None) -> Response | None:
        if not request.url.startswith("http"):
            return None
        self.asked.append(request)
        return Response(request.url, **request.meta.get("answer", {"status": 404}))


class InstallingScheduler(Scheduler):
    def open(self, spider: Any) -> Any:
        try:
            spider.install_hooks()  # At the same moment as the runtime does.
        except Exception as error:
            errors.setdefault(spider.group, []).append(str(error))
            end(type(spider))
            raise
        return super().open(spider)


class Pause:
    """An item must keep its source through a pipeline that waits."""

    async def process_item(self, item: Any, spider: Any) -> Any:
        later: Deferred[Any] = Deferred()
        engine.Engine(spider.crawler).call_later(0, lambda: later.callback(item))
        return await maybe_deferred_to_future(later)


class FailsToClose:
    def close_spider(self, spider: Any = None) -> None:
        raise OSError


class HookTest(Spider):
    """It starts at the URL `first`, and must reach each of its `checks`."""

    name = "self-test"
    group: ClassVar[Group]
    checks: ClassVar[tuple[str, ...]]
    options: ClassVar[dict[str, Any]] = {}
    first = SITE

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        check("building the spider", arguments.get("is_prepared"))
        engine.support_start_requests(self)

    @classmethod
    def update_settings(cls, settings: Any) -> None:
        settings.setdict(cls.options, "spider")

    def install_hooks(self) -> None:
        pass

    def start_requests(self) -> Iterator[Request]:
        yield Request(self.first, meta=_OK)

    def parse(self, response: Response) -> Any:
        return None

    def follow_items(self, passed: Any = lambda item: None) -> None:
        scraper.route_output(self.crawler, lambda request, _: self.crawler.engine.crawl(request))
        items.watch_passed_items(self.crawler, passed)


class RequestsTest(HookTest):
    group = "requests"
    checks = (
        *("building the spider", "the end of a download", "redirects", "links", "items"),
        *("download errors", "HTTP errors", "too many redirects", "larger than DOWNLOAD_MAXSIZE"),
        *("downloads in progress", "download slots", "closing", "the stop signal"),
        *("the Redis client", "serializing requests", "fetching", "yielded items"),
    )
    options: ClassVar = {
        "ITEM_PIPELINES": {Pause: 1},
        "DOWNLOAD_SLOTS": {"slow": {"delay": DELAY}},
        "REDIRECT_MAX_TIMES": 1,
        "DOWNLOAD_MAXSIZE": 1000,
    }
    first = PAGE
    page: Response | None = None

    def install_hooks(self) -> None:
        crawler = self.crawler
        self.engine, self.downloader = engine.Engine(crawler), downloader.Downloader(crawler)
        self.active: set[Request] = set()
        self.sources: list[object] = []
        self.downloader.replace_active_set(self.active)
        downloader.wrap_fetch(crawler, id, lambda begun, result: check("fetching"))
        scraper.wrap_download_end(crawler, [self.download_ended])
        scraper.watch_errbacks(crawler, self.request_failed)
        scraper.route_output(crawler, self.schedule)
        items.watch_passed_items(crawler, lambda _: self.sources.append(scraper.item_source.get()))
        items.watch_yielded_items(crawler, lambda _: check("yielded items"))
        crawler.signals.connect(self.reached_slot, signals.request_reached_downloader)
        crawler.signals.connect(self.idle, signals.spider_idle)

    def parse(self, response: Response) -> Iterator[Any]:
        self.page = response
        yield {}
        yield Request(f"{SITE}/missing")
        yield Request("none://no-such-scheme")
        loop = {"status": 302, "headers": {"Location": "/again"}}
        body = gzip.compress(bytes(_UNPACKED_BYTES))
        for answer in (loop, {"body": body, "headers": {"Content-Encoding": "gzip"}}):
            yield Request(SITE, self.unpacked, dont_filter=True, meta={"answer": answer})

    def unpacked(self, response: Response) -> None:
        """Scrapy 2.11.0 has no limit on unpacking, and so drops nothing."""
        check("larger than DOWNLOAD_MAXSIZE", len(response.body) == _UNPACKED_BYTES)

    def reached_slot(self, request: Request) -> None:
        is_counted = engine.requests_in_progress(self.crawler) > 0
        is_in_slot = self.downloader.slot_for(request).active > 0
        check("downloads in progress", request in self.active and is_counted and is_in_slot)

    def download_ended(self, result: Any, request: Request, proceed: Any) -> Any:
        def finished(_: object) -> None:
            if request.url == PAGE:  # Its callback and its item must be done by now.
                check("the end of a download", result is self.page and self.sources)
                check("items", self.sources == [result])

        if isinstance(result, Request):
            check("redirects")
        return maybeDeferred(proceed).addBoth(finished)

    def request_failed(self, request: Request, failure: Failure) -> None:
        kind = "HTTP errors" if request.url.startswith(SITE) else "download errors"
        check((failure.value and scraper.failure_behind(failure.value)) or kind)

    def schedule(self, request: Request, source: object) -> None:
        check("links", source is self.page)
        self.engine.crawl(request)

    def idle(self) -> None:
        slot = self.downloader.slot_for(Request(PAGE, meta={"download_slot": "slow"}))
        is_as_set = (slot.name, slot.delay) == ("slow", DELAY) and slot.concurrency > 0
        slot.restart_delay()
        was_delayed = slot.is_busy and 0 < slot.least_wait <= DELAY
        slot.drop_delay()
        is_free = not (slot.is_busy or slot.least_wait)
        check("download slots", is_as_set and was_delayed and is_free)

        queue = PriorityQueue(get_redis_from_settings(self.settings), self, "queue")
        check("the Redis client", queue.server is CLIENT)
        payload = redis_components.encode_request(queue, Request(PAGE))
        check("serializing requests", redis_components.decode_request(queue, payload).url == PAGE)
        alike = [Request(PAGE), Request(PAGE)]
        identify = partial(redis_components.without_ids, queue)
        identities = {identify(r) or redis_components.encode_request(queue, r) for r in alike}
        check("serializing requests", len(identities) == 1)

        self.was_open = self.engine.takes_requests and not self.engine.is_dropping_downloads
        self.engine.call_from_thread(lambda: self.engine.close("tried"))
        raise DontCloseSpider

    def closed(self, reason: str) -> None:
        check("closing", reason == "tried" and self.was_open and self.engine.is_closing)


class ClosingTest(HookTest):
    group, checks = "requests", ("CloseSpider", "the reason for closing", "closing pipelines")
    options: ClassVar = {"ITEM_PIPELINES": {FailsToClose: 1}}

    def install_hooks(self) -> None:
        crawler = self.crawler
        scraper.watch_close_spider(crawler, lambda why, _: check("CloseSpider", why == "asked"))
        engine.watch_closing(
            crawler, lambda why, _: check("the reason for closing", why == "asked")
        )
        items.watch_failure_to_close(crawler, lambda: check("closing pipelines"))

    def parse(self, response: Response) -> Iterator[Any]:
        raise CloseSpider("asked")


class SendingTest(HookTest):
    group, checks, first = "sending", ("sending",), PAGE

    def install_hooks(self) -> None:
        downloader.wrap_sending(self.crawler, [self], elsewhere=[])

    def before_sending(self, request: Request) -> None:
        request.meta["is_announced"] = True

    def after_sending(self, request: Request, response: Any) -> None:
        check("sending", request.meta["is_announced"] and response.body == b"page")


class ReuseTest(HookTest):
    group, checks, first = "reuse", ("reusing pages",), PAGE

    def install_hooks(self) -> None:
        downloader.replace_download(self.crawler, self.download)

    async def download(self, request: Request, send: Any) -> Any:
        return (await send()).replace(body=b"kept")

    def parse(self, response: Response) -> None:
        check("reusing pages", response.body == b"kept")


class QueuesTest(HookTest):
    group, checks, first = "queues", ("queued downloads",), PAGE
    options: ClassVar = {"DOWNLOAD_DELAY": DELAY}

    def parse(self, response: Response) -> Iterator[Any]:
        self.crawler.signals.connect(self.reached_slot, signals.request_reached_downloader)
        yield Request("data:,queued")

    def reached_slot(self, request: Request) -> None:
        engine.Engine(self.crawler).call_from_thread(partial(self.take_back, request))

    def take_back(self, request: Request) -> None:
        try:
            queues = downloader.Downloader(self.crawler)
            was_queued = (slot := queues.slot_for(request)).queued == 1
            [(_, download)] = queues.take_queued([request])
            download.errback(IgnoreRequest())
            check("queued downloads", was_queued and not slot.queued)
        finally:
            end(type(self))


class StartTest(HookTest):
    group, checks = "start", ("start requests", "start items")
    options: ClassVar = {"ITEM_PIPELINES": {Pause: 1}}

    def install_hooks(self) -> None:
        self.own_start = engine.StartRequests(self.crawler)
        self.follow_items(lambda _: check("start items", scraper.item_source.get() == "start"))
        self.crawler.signals.connect(self.run_start, signals.spider_opened)

    async def run_start(self) -> None:
        async for request in await self.own_start.outputs():
            self.crawler.engine.crawl(request.replace(dont_filter=True, flags=["taken"]))
        scraper.item_source.set("start")
        await self.own_start.process_item({})

    def parse(self, response: Any) -> None:
        check("start requests", response.request.flags)  # The engine must not run them too.


class ScrapyRedisTest(HookTest, RedisSpider):  # type: ignore[misc]
    group = "scrapy-redis"
    checks = ("RedisPipeline", "item keys", "start keys", "reading seeds", "the idle timer")
    options: ClassVar = {
        "ITEM_PIPELINES": {Pause: 1, RedisPipeline: 2},
        "MAX_IDLE_TIME_BEFORE_CLOSE": 60,
    }

    @classmethod
    def from_crawler(cls, crawler: Any, *args: Any, **arguments: Any) -> Any:
        spider: Any = super().from_crawler(crawler, **arguments)
        redis_components.wrap_item_keys(crawler.settings, lambda key, name: "changed")
        redis_components.ItemDiversion(spider.server).store = spider.store
        return spider

    def install_hooks(self) -> None:
        self.follow_items()
        redis_components.stop_reading_seeds(self)
        self.crawler.signals.connect(self.idle, signals.spider_idle)

    def parse(self, response: Response) -> Iterator[Any]:
        yield {}

    def store(self, key: str, data: bytes, item: Any) -> None:
        check("RedisPipeline", isinstance(scraper.item_source.get(), Response))
        check("item keys", key == "changed")

    def idle(self) -> None:
        try:
            redis_components.rename_start_keys(self, str.upper)
            check("start keys", redis_components.start_keys(self) == ["SELF-TEST:START_URLS"])
            redis_components.guard_reading_seeds(self, partial(check, "reading seeds"))
            with patch("time.time", return_value=time.time() + 3600):
                redis_components.restart_idle_timer(self)
                stays = self.stays_open()
            redis_components.close_when_idle(self)
            with patch("time.time", return_value=time.time() + 3630):
                check("the idle timer", stays and not self.stays_open())
        finally:
            end(type(self))

    def stays_open(self) -> bool:
        try:
            self.spider_idle()  # Another error says that it has tried to reach Redis.
        except DontCloseSpider:
            return True
        return False


class FiltersTest(HookTest):
    group, checks = "filters", ("offsite links", "depth links", "url_length links")
    options: ClassVar = {"DEPTH_LIMIT": 1, "URLLENGTH_LIMIT": 100}
    allowed_domains = (SITE.removeprefix("http://"),)

    def install_hooks(self) -> None:
        scraper.watch_filters(self.crawler, lambda request, cause: check(f"{cause} links"))

    def parse(self, response: Response) -> Iterator[Any]:
        yield Request("http://elsewhere.invalid/")
        yield Request(f"{SITE}/{'long' * 30}")
        yield Request(f"{response.url}/deeper", meta=_OK)


class MediaTest(HookTest):
    group, checks = "media", ("missing files", "unreachable files", "saved files")
    options: ClassVar = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "files",
    }

    def install_hooks(self) -> None:
        self.follow_items()
        media.watch_media_failures(self.crawler, self.file_failed)
        media.watch_stores(self.crawler, lambda store: lambda path: check("saved files"))

    def parse(self, response: Response) -> Iterator[Any]:
        yield {"file_urls": [f"{SITE}/file", SITE.replace("http", "unknown"), "data:,x"]}

    def file_failed(self, download: media.MediaDownload) -> None:
        name = "missing files" if download.status == 404 else "unreachable files"
        check(name, isinstance(download.source, Response))


class SitemapsTest(HookTest, SitemapSpider):
    group, checks = "sitemaps", ("sitemaps",)
    sitemap_urls = ("data:,no-sitemap",)

    def install_hooks(self) -> None:
        scraper.watch_sitemaps(self, lambda response: check("sitemaps"))
        scraper.ask_for_robots_sitemaps(self)

    def start_requests(self) -> Iterator[Request]:
        return super(HookTest, self).start_requests()  # type: ignore[misc, no-any-return]


class RobotsTest(HookTest):
    group, checks = "robots", ("robots.txt",)
    options: ClassVar = {
        "ROBOTSTXT_OBEY": True,
        "ROBOTSTXT_PARSER": "scrapy.robotstxt.PythonRobotParser",
    }

    def install_hooks(self) -> None:
        downloader.fetch_robots_txt_apart(self.crawler)
        downloader.go_on_if_start_is_forbidden(self.crawler)

    def parse(self, response: Response) -> Iterator[Any]:
        downloader.forget_robots_txt(self.crawler, SITE.removeprefix("http://"))
        yield Request(f"{SITE}/next", self.asked_again, meta=_OK)

    def asked_again(self, response: Response) -> None:
        check("robots.txt", sum(map(downloader.is_for_robots_txt, Site.asked)) == 2)


class CacheTest(HookTest):
    group, checks = "cache", ("the HTTP cache",)
    options: ClassVar = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": Path("cache").absolute()}

    def install_hooks(self) -> None:
        downloader.wrap_cache_store(self.crawler, lambda *_: check("the HTTP cache"))


class CookiesTest(HookTest):
    group, checks = "cookies", ("cookies",)
    options: ClassVar = {"COOKIES_ENABLED": True}

    def install_hooks(self) -> None:
        # At its first cookie, Scrapy would download the list of public suffixes.
        with suppress(MissingHookError):
            module = import_module("scrapy.downloadermiddlewares.cookies")
            wrap(module, "_is_public_domain", lambda domain: False)

    def parse(self, response: Response) -> Iterator[Any]:
        jars: Any = downloader.Jars.of(self.crawler)
        for domain, by_path in jars.domains(None).items():
            fields = downloader.dump_cookie(by_path["/"]["session"])
            copy = downloader.load_cookie(domain, "/", "session", fields)
            jars.open("other")[domain] = {"/": {"session": copy}}
        yield Request(f"{SITE}/next", self.signed_in, meta=_OK | {"cookiejar": "other"})

    def signed_in(self, response: Any) -> None:
        check("cookies", response.request.headers.get("Cookie") == b"session=1")


class FeedsTest(HookTest):
    group, checks = "feeds", ("feeds", "feed errors")
    packed: ClassVar = {"postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"]}
    options: ClassVar = {
        "EXTENSIONS": {"scrapy.extensions.feedexport.FeedExporter": 0},
        "FEEDS": {"plain": {"format": "jsonlines"}, "packed": {"format": "jsonlines"} | packed},
    }

    def install_hooks(self) -> None:
        items.watch_export_errors(self.crawler, lambda _, response: check("feed errors", response))
        self.crawler.signals.connect(self.flush_feeds, signals.spider_idle)

    def parse(self, response: Response) -> Iterator[Any]:
        yield from ({}, {"not JSON": object()})

    def flush_feeds(self) -> None:
        for feed in items.open_feeds(self.crawler):
            feed.flush()
            saved = Path(feed.location).read_bytes()
            rows = gzip.decompress(saved) if feed.is_compressed else saved
            check("feeds", feed.is_whole_once_flushed and feed.rows == 1 and rows == b"{}\n")


def end(test: type, *_: object) -> None:
    """It has reached all the checks that it will. After the last one, report and exit."""
    ended.add(test)
    if ended < set(tests := HookTest.__subclasses__()):
        return
    was_signalled = engine.got_stop_signal()
    signal.raise_signal(signal.SIGTERM)
    check("the stop signal", engine.got_stop_signal() and not was_signalled)
    for each in tests:
        for name in each.checks:
            if not results.get(name):
                errors.setdefault(each.group, []).append(f"the hook for {name} does not work")
    print(f"\n{json.dumps(errors)}", flush=True)
    os._exit(0)


def main(reactor: str) -> None:
    gc.disable()
    engine.wrap_crawl(lambda crawler, _: {"is_prepared": True}, partial(print, file=sys.stderr))
    redis_components.replace_client_class(SimpleNamespace(from_url=lambda *_, **__: CLIENT))
    process_class: Any = scrapy.crawler.CrawlerProcess
    if not reactor or "asyncio" in reactor:  # As `scrapy crawl` chooses.
        process_class = getattr(scrapy.crawler, "AsyncCrawlerProcess", process_class)
    settings = {
        "LOG_ENABLED": False,
        "EXTENSIONS_BASE": {},
        "SCHEDULER": InstallingScheduler,
        "DOWNLOADER_MIDDLEWARES": {Site: 999},
        "DOWNLOAD_HANDLERS": dict.fromkeys(("http", "https", "ftp", "s3")),
        "COOKIES_ENABLED": False,
        "RETRY_ENABLED": False,
        "REDIS_URL": NO_REDIS,
    }
    choice = {"TWISTED_REACTOR": reactor} if reactor else {"TWISTED_REACTOR_ENABLED": False}
    process = process_class(settings | choice)
    for test in HookTest.__subclasses__():
        crawl = process.crawl(test)
        when_done = crawl.addBoth if isinstance(crawl, Deferred) else crawl.add_done_callback
        when_done(partial(end, test))
    process.start()
    sys.exit("its crawls were cut short")


if __name__ == "__main__":
    main(sys.argv[1])
