"""Spiders that put their worker, or the end of the crawl, at risk."""

import os
import signal
import time
from pathlib import Path
from urllib.request import urlopen

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.spiders import RedisSpider
from twisted.internet.defer import Deferred

from lab.spiders.tree import Follows


class Hazardous(Follows, RedisSpider):
    """Dies on the page `poison`, and on `block` holds the reactor until the file `until` exists."""

    name = "hazardous"
    poison = block = None

    def parse(self, response):
        if response.url == self.poison:
            os.kill(os.getpid(), signal.SIGKILL)
        while response.url == self.block and not Path(self.until).exists():
            time.sleep(0.05)
        yield from super().parse(response)


class Idler(Follows, RedisSpider):
    """Logs each `spider_idle`, and adds the page `more` at the first one after a page."""

    name = "idler"
    more = None
    has_crawled = False

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def parse(self, response):
        self.has_crawled = True
        return super().parse(response)

    def idle(self):
        self.server.rpush("idler:idle", time.time())
        if self.more and self.has_crawled:
            time.sleep(1)
            self.crawler.engine.crawl(Request(self.more))
            self.more = None
            raise DontCloseSpider


class RotatesProxies:
    def process_request(self, request, spider=None):
        request.meta["download_slot"] = "proxy"

    def process_exception(self, request, exception, spider=None):
        return request


class ByKind(RedisPipeline):
    def item_key(self, item, spider):
        return None if item["url"].endswith("/3") else "awkward:items"


class Awkward(Follows, RedisSpider):
    """Reads its own seeds slowly, retries in an errback, waits forever on /2 and can't store /3."""

    name = "awkward"
    custom_settings = {"RETRY_ENABLED": False, "ITEM_PIPELINES": {ByKind: 1}}

    def next_requests(self):
        for request in super().next_requests():
            time.sleep(1)
            yield request.replace(errback=self.again)

    def again(self, failure):
        yield failure.request.copy()

    async def parse(self, response):
        if response.url.endswith("/2"):
            await maybe_deferred_to_future(Deferred())
        for output in super().parse(response):
            yield output


class SlowToBuild(Follows, RedisSpider):
    """A worker's constructor waits for the page `gate`."""

    name = "slow_to_build"

    def __init__(self, gate, _job, **kwargs):
        super().__init__(**kwargs)
        if "probe" not in _job:
            urlopen(gate).close()
