"""Spiders that reach Scrapy and Scrapy-Redis by its side doors."""

from scrapy import Request, signals
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.spiders import RedisSpider
from twisted.internet.threads import deferToThread

from lab.spiders.tree import Follows


class WritesItself(RedisPipeline):
    def process_item(self, item, spider):
        self.server.rpush("direct", item["url"])
        return item


class Delegates(RedisPipeline):
    def process_item(self, item, spider):
        return self.save(item, spider)

    def save(self, item, spider):
        if item["url"].endswith("/2"):  # A thread does not know which page it works for.
            return deferToThread(self.save_now, item, spider)
        return super().process_item(item, spider)

    def save_now(self, item, spider):
        super().process_item(item, spider)
        return item


class SideDoors(Follows, RedisSpider):
    """Skips Scrapy's constructor, and adds a request and an item when it is first idle."""

    name = "side_doors"
    custom_settings = {"ITEM_PIPELINES": {WritesItself: 1, Delegates: 2}}

    def __init__(self, late):
        self.late = late

    def setup_redis(self, crawler):
        crawler.signals.connect(self.add_late_work, signals.spider_idle)
        super().setup_redis(crawler)

    def add_late_work(self):
        if late := vars(self).pop("late", None):
            self.crawler.engine.crawl(Request(late, dont_filter=True))
            Delegates.from_crawler(self.crawler).process_item({"url": "summary"}, self)


class SeveralKeys(Follows, RedisSpider):
    """Keeps a list of start keys as Scrapy-Redis does after 0.9.1, which is not released."""

    name = "several_keys"
    redis_key = ["%(name)s:urgent", "%(name)s:later", "backlog"]
    custom_settings = {"CONCURRENT_REQUESTS": 1}

    def setup_redis(self, crawler):
        self._redis_keys = [key % {"name": self.name} for key in self.redis_key]
        self.redis_key = self._redis_keys[0]
        super().setup_redis(crawler)
