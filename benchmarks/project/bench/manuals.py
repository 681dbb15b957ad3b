"""Spiders for the manuals: two ways to follow links, each with a shared queue and in memory."""

import json
import time
from pathlib import Path

from scrapy import Spider, signals
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider
from scrapy_redis.spiders import RedisCrawlSpider, RedisSpider

from .spiders import InMemory

# A page from a cache or a replay never reaches the downloader.
FIRST_SIGNS = (signals.request_reached_downloader, signals.response_received)


class Recorded:
    """Writes its CPU time and its pages to the file RECORD, once it has nothing left to do.

    With RECORD_OFFERS, that also lists every request that reached the scheduler, new or not.
    """

    allowed_domains = ["127.77.0.1"]
    began = None

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.pages, spider.offers = [], []
        for signal in FIRST_SIGNS:
            crawler.signals.connect(spider.begin, signal)
        crawler.signals.connect(spider.write_record, signals.spider_idle)
        if crawler.settings.getbool("RECORD_OFFERS"):
            crawler.signals.connect(spider.offered, signals.request_scheduled)
        return spider

    def begin(self):
        self.began = time.process_time()
        for signal in FIRST_SIGNS:
            self.crawler.signals.disconnect(self.begin, signal)

    def offered(self, request):
        self.offers.append(describe(request))

    def item_of(self, response):
        item = {"url": response.url, "title": response.css("title::text").get()}
        self.pages.append((response.request, item))
        return item

    def write_record(self):
        if self.began is None:
            return
        seconds, self.began = time.process_time() - self.began, None
        pages = [describe(request) | {"item": item} for request, item in self.pages]
        file = Path(self.settings["RECORD"])
        partial = file.with_suffix(".part")
        partial.write_text(json.dumps({"seconds": seconds, "pages": pages, "offers": self.offers}))
        partial.rename(file)


def describe(request):
    return {
        "url": request.url,
        "referer": (request.headers.get("Referer") or b"").decode(),
        "callback": getattr(request.callback, "__name__", None),
        "meta": dict(request.meta),
    }


class ByRule(Recorded):
    rules = [Rule(LinkExtractor(), "parse_page", follow=True)]

    def parse_page(self, response):
        if isinstance(response, HtmlResponse):
            yield self.item_of(response)


class ByLoop(Recorded):
    def parse(self, response):
        if isinstance(response, HtmlResponse):
            yield self.item_of(response)
            for href in response.css("a::attr(href)").getall():
                if ":" not in href or href.startswith("http"):  # `follow` raises for mailto:.
                    yield response.follow(href, self.parse)


class Alone:
    custom_settings = InMemory.custom_settings

    def __init__(self, seed, **kwargs):
        super().__init__(start_urls=[seed], **kwargs)


class SharedRule(ByRule, RedisCrawlSpider):
    name = "rule"


class SharedLoop(ByLoop, RedisSpider):
    name = "loop"


class RuleInMemory(Alone, ByRule, CrawlSpider):
    name = "rule_in_memory"


class LoopInMemory(Alone, ByLoop, Spider):
    name = "loop_in_memory"


class SitemapInMemory(Recorded, SitemapSpider):
    name = "sitemap_in_memory"
    custom_settings = InMemory.custom_settings

    def __init__(self, seed, **kwargs):
        super().__init__(sitemap_urls=[seed], **kwargs)

    def parse(self, response):
        yield self.item_of(response)


class TemplateMiddleware:
    """Does what the one from `scrapy startproject` does, which is to pass everything on.

    Scrapy 2.19 refuses that one until it is given an asynchronous method too.
    """

    def process_spider_input(self, response):
        return None

    def process_spider_output(self, response, result):
        yield from result

    async def process_spider_output_async(self, response, result):
        async for output in result:
            yield output

    def process_spider_exception(self, response, exception):
        return None

    async def process_start(self, start):
        async for output in start:
            yield output
