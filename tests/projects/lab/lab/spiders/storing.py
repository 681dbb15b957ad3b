"""Spiders with no RedisPipeline, which store their items themselves."""

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import attrs
from itemadapter import ItemAdapter
from scrapy import Field, Item, Request
from scrapy.exceptions import DropItem, NotConfigured
from scrapy.utils.project import data_path
from scrapy_redis.spiders import RedisSpider

from lab.spiders.tree import Follows

PLUGINS = {"gz": "GzipPlugin", "bz2": "Bz2Plugin", "xz": "LZMAPlugin"}


class PageItem(Item):
    url = Field()


@dataclass
class PageData:
    url: str


@attrs.define
class PageAttrs:
    url: str


class Batches:
    """Writes 50 rows at a time, and like many pipelines, returns no item."""

    def open_spider(self, spider):
        self.rows = []
        self.db = sqlite3.connect(f"{spider.folder}/{os.getpid()}.db", isolation_level=None)
        self.db.execute("CREATE TABLE pages (url)")

    def process_item(self, item, spider):
        if (url := ItemAdapter(item)["url"]) == "unwanted":
            raise DropItem(url)
        self.rows.append([url])
        if len(self.rows) == 50:
            self.close_spider(spider)

    def close_spider(self, spider):
        self.db.executemany("INSERT INTO pages VALUES (?)", self.rows)
        self.rows = []


class Batching(RedisSpider):
    name = "batching"
    custom_settings: ClassVar = {"ITEM_PIPELINES": {Batches: 1}}

    async def start(self):
        yield {"url": "start()", "raw": b"caf\xc3\xa9", "path": Path("x")}
        yield Request(self.seed, dont_filter=True)

    def parse(self, response):
        kind = (dict, PageItem, PageData, PageAttrs)[int(response.url.rpartition("/")[2]) % 4]
        yield kind(url=response.url)
        yield {"url": "unwanted"}
        yield from response.follow_all(css="a:not([href='/0'])")


class Feeding(Follows, RedisSpider):
    name = "feeding"
    custom_settings: ClassVar = {"ITEM_PIPELINES": {}}

    @classmethod
    def update_settings(cls, settings):
        super().update_settings(settings)
        folder, options = Path(settings.get("FOLDER", "")), {"format": "jl", "overwrite": True}
        feeds = {
            folder / "out.jsonl": options,
            f"{folder.absolute().as_uri()}/part%(batch_id)d.jl": options | {"batch_item_count": 7},
        }
        for suffix, plugin in PLUGINS.items():
            plugins = [f"scrapy.extensions.postprocessing.{plugin}"]
            feeds[f"{folder}/out.jsonl.{suffix}"] = options | {"postprocessing": plugins}
        settings.set("FEEDS", feeds, "spider")
        settings.setdict({"FEED_URI": f"{folder}/old.csv", "FEED_FORMAT": "csv"}, "spider")


class FailsToClose:
    def close_spider(self, spider):
        raise sqlite3.OperationalError("database is locked")


class Unwritable(RedisSpider):
    name = "unwritable"
    custom_settings: ClassVar = {"ITEM_PIPELINES": {FailsToClose: 1}}

    def parse(self, response):
        yield {"url": response.url, "raw": b"\xff" if response.url.endswith("/2") else ""}
        yield from response.follow_all(css="a:not([href='/0'])")


class ItemMonitor:
    def __init__(self):
        raise NotConfigured("it needs a webhook")


class Caching(RedisSpider):
    name = "caching"
    custom_settings: ClassVar = {
        "HTTPCACHE_ENABLED": True,
        "EXTENSIONS": {f"{__name__}.ItemMonitor": 1},
        "FEEDS": {"nowhere://out.jsonl": {"format": "jl"}},
        "FILES_STORE": "files",
        "IMAGES_STORE": "s3://bucket/images",
        "CLOSESPIDER_ITEMCOUNT": 1000,
    }

    def parse(self, response):
        yield {"cached": "cached" in response.flags, "folder": data_path("x")}
