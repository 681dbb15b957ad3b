"""Spiders that are run again and again on one shop."""

import time

import scrapy
from scrapy.spiders import SitemapSpider


def item_of(response):
    conditions = [name.decode() for name in response.request.headers if name.startswith(b"If-")]
    return {
        "path": "/" + response.url.split("/", 3)[3],
        "status": response.status,
        "price": response.css("b::text").get(),
        "leaked": conditions + [key for key in response.meta if key.startswith("_fleet")],
        "scraped_at": time.time(),
    }


class Linked(scrapy.Spider):
    name = "linked"

    @property
    def start_urls(self):
        return [f"{self.site}/0"]

    def parse(self, response):
        if response.css("b"):
            yield item_of(response)
        yield from response.follow_all(css="a")


class Mapped(SitemapSpider):
    name = "mapped"

    def __init__(self, site, **more):
        super().__init__(sitemap_urls=[f"{site}/index.xml"], **more)

    def parse(self, response):
        if response.css("b"):
            yield item_of(response)


class Odd(scrapy.Spider):
    """Each request is of a kind that a kept page might answer wrongly."""

    name = "odd"
    custom_settings = {"RETRY_TIMES": 1, "HTTPERROR_ALLOW_ALL": True, "COOKIES_ENABLED": True}

    @property
    def start_urls(self):
        return [f"{self.site}/sets-cookie"]

    def parse(self, response):
        yield self.page(response)
        paths = ("plain", "zipped", "moved", "flaky", "breaks", "rolled-back", "echo", "renews")
        for path in (*paths, "balanced", "counts", "just-changed", "unvalidated"):
            yield response.follow(path, self.page)
        yield response.follow("posted", self.page, method="POST")
        yield response.follow("head", self.page, method="HEAD")
        yield response.follow("own", self.page, headers={"If-None-Match": '"own"'})
        yield response.follow("varied", self.page, headers={"X-Size": response.text})
        yield response.follow("polled", self.polled, dont_filter=True)
        for user in ("ann", "bob"):
            options = {"cookies": {"user": user}, "meta": {"cookiejar": user}, "dont_filter": True}
            yield response.follow("account", self.page, **options)

    def page(self, response):
        item = item_of(response) | {"body": response.body.decode()}
        item["sets"] = (
            b" ".join(response.headers.getlist("Set-Cookie")).decode().partition("id=")[2]
        )
        return item | {"night": response.headers.get("X-Night", b"").decode()}

    def polled(self, response):
        yield self.page(response)
        if response.text != "done":
            yield response.follow("polled", self.polled, dont_filter=True)


class Brochures(Linked):
    """Each product is a file. AutoThrottle begins with a long delay."""

    name = "brochures"
    custom_settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "brochures",
        "FILES_EXPIRES": 0,
        "AUTOTHROTTLE_ENABLED": True,
        "AUTOTHROTTLE_START_DELAY": 1,
        "ROBOTSTXT_OBEY": False,
    }

    def parse(self, response):
        yield {"file_urls": list(map(response.urljoin, response.css("a::attr(href)").getall()))}

    def closed(self, reason):
        [slot] = self.crawler.engine.downloader.slots.values()
        self.crawler.stats.set_value("last_delay", slot.delay)
