"""Spiders whose requests Scrapy drops without a word."""

from scrapy import Request
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.spiders import SitemapSpider
from scrapy_redis.spiders import RedisSpider


class Meddles:
    def process_response(self, request, response, spider=None):
        if request.url.endswith("/ignored"):
            raise IgnoreRequest
        return request.copy() if request.url.endswith("/resent") else response


class Lossy(RedisSpider):
    name = "lossy"
    allowed_domains = ["127.0.0.1"]

    def parse(self, response):
        if response.text == "banned":
            raise CloseSpider("banned")
        yield {"url": response.url, "file_urls": response.css("img::attr(src)").getall()}
        for href in response.css("a::attr(href)").getall():
            yield Request(response.urljoin(href))


class Mapped(SitemapSpider):
    name = "mapped"

    def __init__(self, sitemap="", **kwargs):
        super().__init__(**kwargs)
        self.sitemap_urls = [sitemap]


class GivesUp(Lossy):
    """Its first run of start() ends halfway."""

    name = "gives_up"

    def start_requests(self):
        yield Request(f"{self.site}/1", dont_filter=True)
        if self.server.incr("gives_up:runs") == 1:
            raise CloseSpider("no token")
        yield Request(f"{self.site}/2", dont_filter=True)
