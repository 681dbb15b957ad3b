"""A spider that fails in whichever way a page tells it to."""

from pathlib import Path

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


class Database:
    """It is down for as long as the file that DOWN_WHILE names exists."""

    def process_item(self, item, spider):
        if Path(spider.settings["DOWN_WHILE"]).exists():
            raise ConnectionRefusedError("the database is down")
        return item


class ChoosesProxies:
    """As scrapy-rotating-proxies does, it tries the next proxy after a refusal."""

    turn = 0

    def process_request(self, request, spider):
        proxies = spider.settings.getlist("PROXIES")
        self.turn += 1
        request.meta["proxy"] = proxies[self.turn % len(proxies)]

    def process_response(self, request, response, spider):
        return response if response.status == 200 else request.replace(dont_filter=True)


class Member(RedisSpider):
    """With `-a renews=1`, its errback signs in again. Otherwise it only records the failure."""

    name = "member"
    renews = False

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a", errback=self.refused)

    def refused(self, failure):
        if not self.renews:
            yield {"url": "refused"}
            return
        sign_in = failure.value.response.urljoin("/sign-in")
        yield Request(sign_in, self.again, dont_filter=True, meta={"page": failure.request.url})

    def again(self, response):
        yield Request(response.meta["page"], errback=self.refused, dont_filter=True)
