"""Spiders that use much of Scrapy, to be run with and without fleet's runtime."""

import asyncio
import sys

from scrapy import Request
from scrapy.exceptions import DropItem
from scrapy.settings import default_settings
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.reactor import is_asyncio_reactor_installed
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.queue import FifoQueue
from scrapy_redis.scheduler import Scheduler
from scrapy_redis.spiders import RedisSpider
from twisted.internet.task import deferLater

from lab.spiders.tree import Follows


def later(value=None):
    return deferLater(sys.modules["twisted.internet.reactor"], 0.02, lambda: value)


async def nap():
    await (asyncio.sleep(0.02) if is_asyncio_reactor_installed() else later())


class SlowFilter:
    async def process_item(self, item, spider):
        await nap()
        if item.get("drop") == "early":
            raise DropItem("unwanted")
        return item


class SlowStamp:
    def process_item(self, item, spider):
        return later(item | {"stamped": True})


class Archive(RedisPipeline):
    async def process_item(self, item, spider):
        await nap()
        return await maybe_deferred_to_future(super().process_item(item, spider))

    def item_key(self, item, spider):
        return "archive:items"


class Gate:
    async def process_item(self, item, spider):
        while item.get("gated") and not spider.server.exists("gate:open"):
            spider.server.incr("gate:waits")
            await nap()
        if item.get("drop") == "late":
            raise DropItem("already stored")
        item["changed_too_late"] = True
        return item


class Zoo(RedisSpider):
    name = "zoo"
    custom_settings = {
        "ITEM_PIPELINES": {SlowFilter: 1, SlowStamp: 2, RedisPipeline: 3, Archive: 4, Gate: 5},
        "DOWNLOADER_MIDDLEWARES_BASE": default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    }

    def parse(self, response):
        def ask(path, callback=self.note, **options):
            return Request(response.urljoin(path), callback, **options)

        if response.url.endswith("/gated"):
            yield ask("/after-gate", dont_filter=True)
            yield {"gated": True}
            return
        yield {"asyncio": is_asyncio_reactor_installed()}
        yield {"drop": "early"}
        yield {"drop": "late"}
        yield None
        yield ask("/moved", cb_kwargs={"tag": "moved"})
        yield ask("/moved-to-seen")
        yield ask("/flaky", meta={"kept": {"a": [1]}}, headers={"X-Tag": "/flaky"})
        yield ask("/missing", errback=self.recover)
        yield ask("/hangs-up", errback=self.recover_slowly, headers={"X-Tag": "/hangs-up"})
        yield ask("/allowed", meta={"handle_httpstatus_list": [404]})
        yield ask("/generator", self.generator)
        yield ask("/coroutine", self.coroutine)
        for body in ("a=1", "a=2", "a=1"):
            yield ask("/post", method="POST", body=body, headers={"X-Tag": "posted"})
        for path in ("/seen?a=1&b=2", "/seen?a=1&b=2", "/seen?b=2&a=1", "/seen?a=1&b=2#top"):
            yield ask(path)
        for tag in ("first", "second"):
            yield ask("/again", dont_filter=True, cb_kwargs={"tag": tag})

    def note(self, response, tag=None):
        meta = response.meta
        item = {"path": response.url.rpartition("/")[2], "text": response.text, "tag": tag}
        item |= {name: meta.get(name) for name in ("kept", "retry_times", "redirect_times")}
        return {name: value for name, value in item.items() if value} | {"depth": meta["depth"]}

    def recover(self, failure):
        yield {"status": failure.value.response.status}
        yield failure.value.response.follow("/fallback", self.note)

    async def recover_slowly(self, failure):
        await nap()
        url = failure.request.url.replace("hangs-up", "mirror")
        retries = failure.request.meta["retry_times"]
        return [{"gave_up_after": retries}, Request(url, self.mirror, dont_filter=True)]

    def mirror(self, response):
        return [{"twin": True}, {"twin": True}]

    async def generator(self, response):
        for step in range(2):
            await nap()
            yield {"step": step}
        yield response.follow("/from-generator", self.note)

    async def coroutine(self, response):
        await nap()
        return {"coroutine": True}


class Ranked(RedisSpider):
    name = "ranked"
    custom_settings = {"CONCURRENT_REQUESTS": 1}

    def parse(self, response):
        if response.url.endswith("/0"):
            self.crawler.engine.pause()  # So that all are queued before any is taken.
            for priority in (2, 4, 1, 5, 3):
                yield response.follow(f"/{priority}", priority=priority)
            self.crawler.engine.unpause()


class OwnDupefilter(RFPDupeFilter):
    def request_seen(self, request):
        return request.url.endswith("/5") or super().request_seen(request)


class OwnQueue(FifoQueue):
    def push(self, request):
        if not request.url.endswith("/5"):
            super().push(request)


class OwnScheduler(Scheduler):
    def enqueue_request(self, request):
        return not request.url.endswith("/5") and super().enqueue_request(request)


class WithOwnDupefilter(Follows, RedisSpider):
    name = "own_dupefilter"
    custom_settings = {"DUPEFILTER_CLASS": f"{__name__}.OwnDupefilter"}


class WithOwnQueue(Follows, RedisSpider):
    name = "own_queue"
    custom_settings = {"SCHEDULER_QUEUE_CLASS": f"{__name__}.OwnQueue"}


class WithOwnScheduler(Follows, RedisSpider):
    name = "own_scheduler"
    custom_settings = {"SCHEDULER": f"{__name__}.OwnScheduler"}
