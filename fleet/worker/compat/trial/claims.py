"""Tries the hooks that follow a claim, from a seed or start() to its links and items."""

import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.queue import PriorityQueue
from scrapy_redis.spiders import RedisSpider
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from .. import downloader, engine, redis_components, scraper
from .base import SITE, Trial, check

PAGE, QUEUED = "data:,page", "data:,queued"
# Never waited out, and long enough to outlast any stall of a busy host.
DELAY = 30


class Pause:
    """An item must keep its source through a pipeline that waits."""

    async def process_item(self, item: Any, spider: Any) -> Any:
        later: Deferred[Any] = Deferred()
        engine.Engine(spider.crawler).call_later(0, lambda: later.callback(item))
        return await maybe_deferred_to_future(later)


class TrialPipeline(RedisPipeline):  # type: ignore[misc]
    pass


class ClaimsTrial(Trial, RedisSpider):  # type: ignore[misc]
    name = "claims"
    checks = (
        *("building the spider", "start requests", "start items", "sending", "the proxy"),
        *("downloads in progress", "queued downloads", "redirects"),
        *("the end of a download", "download errors", "HTTP errors", "links", "items"),
        *("item keys", "reading seeds", "the idle timer", "serializing requests", "closing"),
        "download slots",
        "start keys",
    )
    custom_settings = {  # noqa: RUF012
        "ITEM_PIPELINES": {Pause: 1, TrialPipeline: 2},
        "DOWNLOAD_HANDLERS": {"http": None, "https": None},
        "DOWNLOAD_SLOTS": {"slow": {"delay": DELAY}},
        "MAX_IDLE_TIME_BEFORE_CLOSE": 60,
    }
    page: Response | None = None

    @classmethod
    def from_crawler(cls, crawler: Any, **arguments: Any) -> Any:
        spider = super().from_crawler(crawler, **arguments)
        check("building the spider", arguments.get("is_prepared"))
        spider.stored, spider.active = [], set()
        redis_components.wrap_item_keys(crawler.settings, lambda key, name: "changed")
        redis_components.ItemDiversion(spider.server).store = spider.store
        crawler.signals.connect(spider.run_start, signals.spider_opened)
        crawler.signals.connect(spider.reached_downloader, signals.request_reached_downloader)
        crawler.signals.connect(spider.finish, signals.spider_idle)
        return spider

    def install_hooks(self) -> None:
        crawler = self.crawler
        self.engine, self.downloader = engine.Engine(crawler), downloader.Downloader(crawler)
        self.own_start = engine.StartRequests(crawler)
        self.downloader.replace_active_set(self.active)
        downloader.wrap_sending(lambda request: check("the proxy"), lambda *_: None)
        self.downloader.wrap_sending(self.before_sending, self.after_sending)
        scraper.wrap_download_end(crawler, self.download_ended)
        scraper.watch_errbacks(crawler, self.request_failed)
        scraper.route_output(crawler, self.schedule)
        redis_components.stop_reading_seeds(self)

    def start_requests(self) -> Iterator[Request]:
        yield Request(PAGE, dont_filter=True, meta={"download_slot": "slow"})

    async def run_start(self) -> None:
        async for request in await self.own_start.outputs():
            self.engine.crawl(request)
        scraper.item_source.set("start")
        await self.own_start.process_item({})
        check("start items", self.stored == ["start"])
        scraper.item_source.set(None)

    def parse(self, response: Response) -> Iterator[Any]:
        if response.url == PAGE:
            check("start requests", self.page is None)  # The engine must not run them too.
            self.page = response
            yield {}
            yield Request(QUEUED, meta={"download_slot": "slow"})
            yield Request(SITE, meta={"answer": {"status": 302, "headers": {"Location": SITE}}})
            yield Request(f"{SITE}/missing")
            yield Request("none://no-such-scheme")

    def before_sending(self, request: Request) -> None:
        is_counted = engine.requests_in_progress(self.crawler) > 0
        check("downloads in progress", request in self.active and is_counted)
        request.meta["is_announced"] = True

    def after_sending(self, request: Request, response: Any) -> None:
        if request.url == PAGE:
            check("sending", request.meta["is_announced"] and response.body == b"page")

    def reached_downloader(self, request: Request) -> None:
        def take_back() -> None:
            slot = self.downloader.slot_for(request)
            was_queued = slot.queued == 1 and slot.active >= 1 and slot.is_busy
            slot.restart_delay()
            is_as_set = (slot.name, slot.delay) == ("slow", DELAY) and slot.concurrency > 0
            was_delayed = 0 < slot.least_wait <= DELAY
            slot.drop_delay()
            check("download slots", is_as_set and was_delayed and not slot.least_wait)
            [(_, download)] = self.downloader.take_queued([request])
            check("queued downloads", was_queued and not slot.queued)
            download.errback(IgnoreRequest())

        if request.url == QUEUED:
            self.engine.call_from_thread(take_back)

    def download_ended(self, result: Any, request: Request, proceed: Any) -> Any:
        def finished(_: object) -> None:
            if request.url == PAGE:  # Its callback and its item must be done by now.
                check("the end of a download", result is self.page and len(self.stored) == 2)
                check("items", self.stored[1:] == [result])

        if isinstance(result, Request):
            check("redirects")
        return maybeDeferred(proceed).addBoth(finished)

    def request_failed(self, request: Request, failure: Failure) -> None:
        if request.url != QUEUED:
            check("HTTP errors" if request.url.startswith(SITE) else "download errors")

    def schedule(self, request: Request, source: object) -> None:
        check("links", source is self.page)
        self.engine.crawl(request)

    def store(self, key: str, data: bytes, item: Any) -> None:
        check("item keys", key == "changed")
        self.stored.append(scraper.item_source.get())

    def finish(self) -> None:
        self.engine.call_later(0, lambda: self.engine.close("tried"))
        self.was_open = self.engine.takes_requests
        self.try_scrapy_redis()

    def try_scrapy_redis(self) -> None:
        queue = PriorityQueue(self.server, self, "queue")
        payload = redis_components.encode_request(queue, Request(PAGE))
        check("serializing requests", redis_components.decode_request(queue, payload).url == PAGE)
        redis_components.rename_start_keys(self, str.upper)
        check("start keys", redis_components.start_keys(self) == ["CLAIMS:START_URLS"])
        redis_components.guard_reading_seeds(self, may_read)
        with patch("time.time", return_value=time.time() + 3600):
            redis_components.restart_idle_timer(self)
            try:
                self.spider_idle()  # Another error says that it has tried to reach Redis.
            except DontCloseSpider:
                check("the idle timer")
        redis_components.close_when_idle(self)
        with patch("time.time", return_value=time.time() + 3630):
            try:
                self.spider_idle()
            except DontCloseSpider:
                check("the idle timer", False)

    def closed(self, reason: str) -> None:
        check("closing", reason == "tried" and self.was_open and self.engine.is_closing)


def may_read() -> bool:
    check("reading seeds")
    return True
