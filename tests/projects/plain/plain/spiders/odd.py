"""Spiders that work under `scrapy crawl`, and that a queue in Redis does not suit."""

import heapq
import os
import threading

import scrapy
from scrapy import signals
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exceptions import CloseSpider, DontCloseSpider

from plain.spiders.walk import Walk


class Closures(Walk):
    """It has lambda callbacks, a lock in its meta, and a count on itself."""

    name = "closures"
    count = 0

    def parse(self, response, parent=None):
        self.count += 1
        yield {"url": response.url, "parent": parent, "number": self.count}
        for href in response.css("a::attr(href)").getall():
            if href != "/0":
                meta = {"lock": threading.Lock()}
                yield response.follow(href, lambda page: self.parse(page, response.url), meta=meta)


class Alphabetical:
    """A scheduler with no base class, and nothing that Scrapy does not require."""

    def __init__(self):
        self.requests = []

    def has_pending_requests(self):
        return bool(self.requests)

    def enqueue_request(self, request):
        heapq.heappush(self.requests, (request.url, id(request), request))
        return True

    def next_request(self):
        return heapq.heappop(self.requests)[2] if self.requests else None


class Ordered(Walk):
    name = "ordered"
    custom_settings = {"SCHEDULER": Alphabetical, "CONCURRENT_REQUESTS": 1}


class IgnoresQueries(RFPDupeFilter):
    def request_fingerprint(self, request):
        return request.url.partition("?")[0]


class Queryless(Walk):
    name = "queryless"
    custom_settings = {"DUPEFILTER_CLASS": IgnoresQueries}


class Touchy(Walk):
    """Its callback does what the page says."""

    name = "touchy"

    def parse(self, response):
        yield from super().parse(response)
        if "raise" in response.text:
            raise ValueError("the page said so")
        if "close" in response.text:
            raise CloseSpider("seen enough")


class Persistent(scrapy.Spider):
    """It repeats requests, yields an item as it starts, and adds a page once it is idle."""

    name = "persistent"
    has_idled = False

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    async def start(self):
        yield {"url": "from start()"}
        for request in self.start_requests():
            yield request

    def start_requests(self):
        return [scrapy.Request(self.url, dont_filter=True) for _ in range(2)]

    def parse(self, response):
        yield {"url": response.url}
        if response.url == self.url and not response.meta.get("is_repeat"):
            response.meta["is_repeat"] = True
            yield response.request

    def idle(self):
        if not self.has_idled:
            self.has_idled = True
            self.crawler.engine.crawl(scrapy.Request(f"{self.url}?idle"))
            raise DontCloseSpider


class LongStart(scrapy.Spider):
    name = "long_start"

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        for number in range(int(self.pages)):
            yield scrapy.Request(f"{self.site}/{number}", dont_filter=True)
        if hasattr(self, "error"):
            raise OSError(self.error)

    def parse(self, response):
        yield {"url": response.url, "pid": os.getpid()}
