"""Spiders for which a link that was seen before is not always a repeat."""

from scrapy import signals
from scrapy_redis.spiders import RedisSpider


class EveryLink(RedisSpider):
    name = "every_link"

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")


def visit_again_from_deep(request, source_url):
    if request.url.endswith("/1") and source_url.endswith("/3"):
        return request.replace(url=f"{request.url}?again")
    return request


class Rewrites:
    async def process_spider_output(self, response, result, spider=None):
        async for output in result:
            is_request = hasattr(output, "url")
            yield visit_again_from_deep(output, response.url) if is_request else output


class Rewritten(EveryLink):
    name = "rewritten"
    custom_settings = {"SPIDER_MIDDLEWARES": {Rewrites: 500}}


class Signalled(EveryLink):
    name = "signalled"

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.scheduled, signals.request_scheduled)
        return spider

    def scheduled(self, request):
        if request.url.endswith("/1") and request.headers.get("Referer", b"").endswith(b"/3"):
            request.dont_filter = True
