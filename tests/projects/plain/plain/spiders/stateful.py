"""Spiders that would give other data if each of several workers had a part of the crawl."""

import json
from pathlib import Path

import scrapy
from scrapy import signals
from scrapy.exceptions import DontCloseSpider, DropItem

PAGES = 20


class Listing(scrapy.Spider):
    """/0 leads to the other pages."""

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        yield scrapy.Request(f"{self.site}/0")

    def parse(self, response):
        return self.pages()

    def pages(self, **options):
        urls = (f"{self.site}/{number}" for number in range(1, PAGES + 1))
        return (scrapy.Request(url, self.page, **options) for url in urls)

    def page(self, response):
        yield {"id": int(response.url.rpartition("/")[2]) % 5}


class DropsSeenIds:
    def __init__(self):
        self.ids_seen = set()

    def process_item(self, item, spider=None):
        if item["id"] in self.ids_seen:
            raise DropItem("seen")
        self.ids_seen.add(item["id"])
        return item


class Deduplicated(Listing):
    name = "deduplicated"
    custom_settings = {"ITEM_PIPELINES": {DropsSeenIds: 1}}


class WritesAnew:
    def open_spider(self, spider):
        self.file = Path(spider.file).open("w")  # noqa: SIM115

    def process_item(self, item, spider=None):
        self.file.write(json.dumps(item) + "\n")
        return item

    def close_spider(self, spider=None):
        self.file.close()


class Filed(Listing):
    name = "filed"
    custom_settings = {"ITEM_PIPELINES": {WritesAnew: 1}}


class Converting(Listing):
    name = "converting"
    rate = 1

    def parse(self, response):
        self.rate = 3
        return self.pages()

    def page(self, response):
        yield {"price": 10 * self.rate}


class Secretive(Converting):
    """No reading of its source shows what it changes."""

    name = "secretive"

    def parse(self, response):
        vars(self).update(rate=3)
        return self.pages()


class Pager(Listing):
    name = "pager"
    number = 0

    def parse(self, response):
        yield {"url": response.url}
        Pager.number += 1
        if Pager.number < 8:
            yield scrapy.Request(f"{self.site}/{Pager.number}")


class Gathering(Listing):
    name = "gathering"

    def parse(self, response):
        return self.pages(cb_kwargs={"parts": []})

    def page(self, response, parts):
        parts.append(response.url)
        if len(parts) == PAGES:
            yield {"parts": sorted(parts)}


class Widening(Listing):
    name = "widening"
    allowed_domains = ["shop.test"]

    def start_requests(self):
        self.allowed_domains = [*self.allowed_domains, "127.0.0.1"]
        return super().start_requests()


class Summing(Listing):
    name = "summing"

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def idle(self):
        self.crawler.signals.disconnect(self.idle, signals.spider_idle)
        self.crawler.engine.crawl(scrapy.Request("data:,", self.summary, dont_filter=True))
        raise DontCloseSpider

    def summary(self, response):
        yield {"summary": True}


class Methodical(Listing):
    name = "methodical"

    def parse(self, response):
        return self.pages(meta={"then": self.page})


class Verbatim(Listing):
    name = "verbatim"

    def parse(self, response):
        for query in ("a=1&b=2", "b=2&a=1", "a=1&b=2"):
            yield response.follow(f"/1?{query}", self.page, meta={"verbatim_url": True})
        yield response.follow("/1?b=2&a=1", self.page)

    def page(self, response):
        yield {"url": response.url}


class Batches:
    def open_spider(self, spider):
        self.rows, self.path = [], Path(spider.file)

    def process_item(self, item, spider=None):
        self.rows.append(item)
        if len(self.rows) == 100:
            self.close_spider()
        return item

    def close_spider(self, spider=None):
        with self.path.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in self.rows)
        self.rows = []


class Tidies:
    def process_item(self, item, spider=None):
        return item | {"id": str(item["id"]).strip()}


class Harmless(Listing):
    """It counts for its log, gathers rows, and gives each page a list that none of them changes."""

    name = "harmless"
    custom_settings = {"ITEM_PIPELINES": {Tidies: 1, Batches: 2}}
    count = 0

    def parse(self, response):
        for request in self.pages(meta={"tags": ["shared"]}):
            yield request.replace(cb_kwargs={"item": {"tags": request.meta["tags"]}})

    def page(self, response, item):
        self.count += 1
        self.logger.info("%d pages", self.count)
        number = int(response.url.rpartition("/")[2])
        item["id"] = f"{number % 5}{' ' * number}"
        yield item
