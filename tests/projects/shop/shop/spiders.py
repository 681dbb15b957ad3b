from scrapy import Spider
from scrapy_redis.spiders import RedisSpider


class Follows:
    def parse(self, response):
        if response.url.endswith("/2"):
            self.logger.error("No price on %s", response.url)
            yield {"url": response.url}
        else:
            yield {"url": response.url, "price": 5}
        for place, href in enumerate(response.css("a::attr(href)").getall()):
            yield response.follow(href, priority=-place)


class Lasting(Follows, RedisSpider):
    name = "lasting"
    custom_settings = {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "ITEM_PIPELINES": {"scrapy_redis.pipelines.RedisPipeline": 400},
    }


class Finite(Follows, Spider):
    name = "finite"

    def __init__(self, url="data:,", **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url]
