from scrapy import Spider
from scrapy.settings import default_settings
from scrapy_redis.spiders import RedisSpider


class FollowsEveryLink:
    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href, self.parse)


class Shared(FollowsEveryLink, RedisSpider):
    name = "shared"


class InMemory(FollowsEveryLink, Spider):
    name = "in_memory"
    custom_settings = {
        "SCHEDULER": default_settings.SCHEDULER,
        "DUPEFILTER_CLASS": default_settings.DUPEFILTER_CLASS,
        "ITEM_PIPELINES": {},
    }

    def __init__(self, seed, **kwargs):
        super().__init__(start_urls=seed.split(), **kwargs)
