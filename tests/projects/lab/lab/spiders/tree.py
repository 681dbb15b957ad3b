import os

from scrapy import Request
from scrapy_redis.spiders import RedisSpider

print("printed at import")


class Follows:
    def parse(self, response):
        # Seeds bypass the dupefilter, so links back to the seed are left alone.
        yield {"url": response.url, "pid": os.getpid()}
        for href in response.css("a::attr(href)").getall():
            if href != "/0":
                yield Request(response.urljoin(href))


class Tree(Follows, RedisSpider):
    name = "tree"


class Twin(Follows, RedisSpider):
    name = "twin"
