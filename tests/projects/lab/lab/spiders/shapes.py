"""Spiders that name their keys and take their arguments in all the ways that people do."""

import json
import sys
from pathlib import Path

from scrapy import Request, Spider
from scrapy_redis.spiders import RedisSpider
from twisted.internet.task import deferLater

from lab import settings as settings_module
from lab.spiders.tree import Follows


class SetInCustomSettings(Follows, RedisSpider):
    name = "as_set"
    custom_settings = {
        "REDIS_URL": "redis://127.0.0.1:1/5",
        "REDIS_START_URLS_KEY": "custom:%(name)s",
        "REDIS_START_URLS_AS_SET": True,
        "SCHEDULER_QUEUE_KEY": "custom:queue",
        "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.FifoQueue",
        "SCHEDULER_FLUSH_ON_START": True,
        "REDIS_ITEMS_KEY": "custom:items",
    }


class SortedSetInConstructor(Follows, RedisSpider):
    name = "as_zset"
    custom_settings = {"REDIS_START_URLS_AS_ZSET": True}

    def __init__(self, shard="0"):
        super().__init__()
        self.redis_key = f"shard:{int(shard)}"

    def make_request_from_data(self, data):
        return Request(data.decode())


class Echo(RedisSpider):
    name = "echo"
    custom_settings = {"CUSTOM": "spider"}

    def parse(self, response):
        names = ("LAYER", "CUSTOM", "A", "B", "C", "D", "API_TOKEN", "REDIS_PARAMS", "REDIS_DB")
        self.logger.info("Connected to %s", self.settings["REDIS_URL"])
        yield {
            "url": response.url,
            "settings": {name: self.settings[name] for name in names},
            "args": {name: getattr(self, name, None) for name in ("project", "priority", "login")},
            "imported_port": settings_module.REDIS_PORT,
            "motto": (Path(__file__).parents[1] / "data" / "motto.txt").read_text().strip(),
        }


class OldStyle(Follows, Spider):
    name = "old_style"

    def start_requests(self):
        yield Request(self.seed, dont_filter=True)


class UnopenablePipeline:
    def open_spider(self, spider):
        raise ConnectionError("the warehouse is closed")

    def process_item(self, item, spider):
        return item


class Unopenable(RedisSpider):
    name = "unopenable"
    custom_settings = {"ITEM_PIPELINES": {UnopenablePipeline: 1}}

    def closed(self, reason):
        """So the close is reported, and an error logged, well before the real error is."""
        self.logger.error("Nothing to clean up")
        return deferLater(sys.modules["twisted.internet.reactor"], 0.5, lambda: None)


class JsonThroughHelper(SortedSetInConstructor):
    name = "json_only"

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)

    def make_request_from_data(self, data):
        return Request(read_seed(data))


def read_seed(data):
    return json.loads(data)["url"]


class NoLogin(Spider):
    name = "no_login"

    def start_requests(self):
        raise PermissionError("no login")
        yield
