from collections.abc import Iterator
from typing import Any

from scrapy import Request
from scrapy.http import Response, TextResponse
from scrapy_redis.spiders import RedisSpider

from sample.items import Product
from sample.seeds import seed_request


class CatalogSpider(RedisSpider):  # type: ignore[misc]
    """Reads the demo shop's products. Seed it with the home page or any list page.

    A product is begun on a list page and travels through Redis with the request for its detail
    page, so another worker may be the one to finish it.
    """

    name = "catalog"
    redis_key = "catalog:start_urls"
    custom_settings = {
        "ITEM_PIPELINES": {
            "sample.pipelines.CleanProduct": 100,
            "sample.pipelines.ValidateProduct": 200,
            "scrapy_redis.pipelines.RedisPipeline": 900,
        },
    }

    def make_request_from_data(self, data: bytes) -> Request | None:
        return seed_request(data)

    def parse(self, response: Response, **kwargs: Any) -> Iterator[Request]:
        if not isinstance(response, TextResponse):
            return
        for row in response.css("li.product"):
            if link := row.css("a::attr(href)").get():
                begun = {"name": row.css("a::text").get(), "price": row.css(".price::text").get()}
                yield response.follow(link, self.parse_product, cb_kwargs={"begun": begun})
        yield from response.follow_all(css="a.page")

    def parse_product(self, response: Response, begun: dict[str, str | None]) -> Iterator[Product]:
        yield Product(
            begun,
            url=response.url,
            sku=response.css(".sku::text").get(),
            stock=response.css(".stock::text").get(),
            description=response.css(".description::text").get(),
        )
