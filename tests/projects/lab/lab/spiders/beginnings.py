"""Spiders that begin in each of the ways that Scrapy and Scrapy-Redis offer."""

from scrapy import Request, Spider
from scrapy_redis.spiders import RedisSpider

from lab.spiders.tree import Follows
from lab.spiders.zoo import nap


class Seeded(Follows, RedisSpider):
    """A seed is one or more URLs, or else as Scrapy-Redis takes it."""

    name = "seeded"

    def make_request_from_data(self, data):
        if data.startswith(b"each "):
            return (Request(url) for url in data.decode().split()[1:])
        return super().make_request_from_data(data)


class FromStartUrls(Follows, Spider):
    name = "from_start_urls"

    def __init__(self, seed, **kwargs):
        super().__init__(start_urls=[seed], **kwargs)


class FromStartRequests(Follows, RedisSpider):
    name = "from_start_requests"

    def start_requests(self):
        return [Request(self.seed, dont_filter=True)]


class FromLongStart(Follows, RedisSpider):
    """Waits halfway until it is let on, and then polls one page."""

    name = "from_long_start"

    async def start(self):
        yield {"url": "from start()"}
        for number in range(int(self.pages)):
            while number == int(self.pages) // 2 and not self.server.exists("gate:open"):
                await nap()
            yield Request(f"{self.site}/{number}", dont_filter=True)
        for polls in (1, 2, 3):
            yield Request(f"{self.site}/poll", self.count_poll, dont_filter=True)
            while int(self.server.get("polls") or 0) < polls:
                await nap()

    def count_poll(self, response):
        self.server.incr("polls")


class FromHugeStart(Spider):
    """Fills the queue and fetches nothing."""

    name = "from_huge_start"

    def start_requests(self):
        self.crawler.engine.pause()
        for number in range(4500):
            yield Request(f"{self.site}/{number}")
        raise OSError("the list is cut short")


class SignsOff(FromStartUrls):
    """It takes a while to close, and then sends a last item."""

    name = "signs_off"

    async def closed(self, reason):
        for _ in range(self.settings.getint("NAPS")):
            await nap()
        pipelines, item = self.crawler.engine.scraper.itemproc, {"url": "closed()"}
        if hasattr(pipelines, "process_item_async"):
            await pipelines.process_item_async(item)
        else:
            pipelines.process_item(item, self)
