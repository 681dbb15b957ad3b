"""An ordinary spider whose RedisPipelines feed a consumer of the project's own."""

import redis
import scrapy
from scrapy_redis.pipelines import RedisPipeline


def as_line(item):
    return item["url"]


class ByParity(RedisPipeline):
    def item_key(self, item, spider):
        return "even" if item["url"][-1] in "02468" else "odd"


class Elsewhere(RedisPipeline):
    @classmethod
    def from_crawler(cls, crawler):
        return cls(redis.Redis.from_url(crawler.spider.elsewhere), "copies")


class Publishing(scrapy.Spider):
    name = "publishing"
    custom_settings = {
        "SCHEDULER": "scrapy.core.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy.dupefilters.RFPDupeFilter",
        "ITEM_PIPELINES": {RedisPipeline: 1, ByParity: 2, Elsewhere: 3},
        "REDIS_ITEMS_SERIALIZER": f"{__name__}.as_line",
    }

    def __init__(self, url, **kwargs):
        super().__init__(start_urls=[url], **kwargs)

    def parse(self, response):
        yield {"url": response.url}
        yield {"url": "on every page"}
        yield from response.follow_all(css="a:not([href='/0'])")
