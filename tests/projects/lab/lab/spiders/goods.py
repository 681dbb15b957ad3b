"""Each page gives its own item twice, and one that other pages give too."""

from dataclasses import dataclass

from scrapy import Request, Spider
from scrapy.exceptions import DropItem
from scrapy_redis.spiders import RedisSpider


@dataclass
class Seller:
    name: str


class Prices:
    """It comes after the RedisPipeline."""

    def process_item(self, item, spider=None):
        if item.get("is_advert"):
            raise DropItem("an advert")
        return item | {"price": None if item["sold_out"] else 5}


class Sells:
    def parse(self, response):
        number = int(response.url.rpartition("/")[2])
        for sku in (f"own-{number}", f"own-{number}", f"common-{number % 10}", None):
            yield self.item(response, sku)
        for href in response.css("a::attr(href)").getall():
            if href != "/0":
                yield Request(response.urljoin(href))

    def item(self, response, sku):
        sold_out = "sold out" in response.text
        return {"url": response.url, "sku": sku, "sold_out": sold_out, "seller": Seller("")}


class Goods(Sells, RedisSpider):
    name = "goods"
    custom_settings = {"ITEM_PIPELINES": {"scrapy_redis.pipelines.RedisPipeline": 1, Prices: 2}}


class OwnGoods(Sells, Spider):
    name = "own_goods"
    custom_settings = {
        "SCHEDULER": "scrapy.core.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy.dupefilters.RFPDupeFilter",
        "ITEM_PIPELINES": {Prices: 1},
    }

    def __init__(self, url, feed=None):
        super().__init__(start_urls=[url])
        self.feed = feed

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        if spider.feed:
            crawler.settings["FEEDS"][spider.feed] = {"format": "jsonlines"}
        return spider

    async def start(self):
        yield {"is_advert": True}
        yield {"sku": "first", "sold_out": False}
        yield Request(self.start_urls[0])
