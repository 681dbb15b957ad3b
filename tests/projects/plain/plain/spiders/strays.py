"""Spiders whose items don't come from a callback, or whose state is on a host's disk."""

import scrapy
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import AlreadyCalledError

from plain.spiders.walk import Walk


def send(crawler, item):
    """Through the engine, as a page's item goes."""
    scraper = crawler.engine.scraper
    if hasattr(scraper, "start_itemproc_async"):
        sent = deferred_from_coro(scraper.start_itemproc_async(item, response=None))
        # Scrapy 2.20 raises this once the item is through, if its scraper has closed.
        return sent.addErrback(lambda failure: failure.trap(AlreadyCalledError))
    if hasattr(scraper, "start_itemproc"):
        return scraper.start_itemproc(item, response=None)
    return scraper._process_spidermw_output(item, None, None, crawler.spider)


class Footer:
    def process_item(self, item, spider):
        return item

    def close_spider(self, spider):
        return send(spider.crawler, {"url": "close_spider()"})


class Closing(Walk):
    name = "closing"
    custom_settings = {"ITEM_PIPELINES": {Footer: 1}}

    def closed(self, reason):
        return send(self.crawler, {"url": "closed()"})


class Resumable(Walk):
    name = "resumable"

    def parse(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        for output in super().parse(response):
            is_item = not isinstance(output, scrapy.Request)
            yield {**output, "number": self.state["pages"]} if is_item else output


class Checker(scrapy.Spider):
    """Its errback does what the URL says."""

    name = "checker"

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        return [scrapy.Request(url, errback=self.broken) for url in self.urls.split()]

    def broken(self, failure):
        url = failure.request.url
        self.logger.warning("%s is broken", url)
        if "row" in url:
            yield {"url": url}
        if "raise" in url:
            raise ValueError("the URL said so")
