"""A spider that fails in whichever way a page tells it to."""

from scrapy import Request
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.spiders import RedisSpider


class Picky:
    def process_item(self, item, spider):
        if item.get("text") == "break the pipeline":
            raise KeyError("price")
        return item


class Fragile(RedisSpider):
    name = "fragile"
    custom_settings = {"ITEM_PIPELINES": {Picky: 1, RedisPipeline: 2}, "REDIRECT_MAX_TIMES": 2}

    def parse(self, response):
        for href in response.css("a::attr(href)").getall():
            callback = (lambda response: None) if href == "/lambda" else self.page
            yield Request(response.urljoin(href), callback)

    def page(self, response):
        yield {"url": response.url, "part": 1}
        if response.text.startswith("raise"):
            yield response.follow("/child", self.page, dont_filter=True)
            raise ValueError(response.text)
        if response.text == "mended":
            yield response.follow("/child", self.page, dont_filter=True)
        yield {"url": response.url, "part": 2, "text": response.text}
