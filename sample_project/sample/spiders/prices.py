from collections.abc import Iterator
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import default_settings


class PricesSpider(Spider):
    """An ordinary spider, which reads every price on the demo shop's list pages.

    site: the shop's home page.
    material: keep only the products with this word in their name, such as oak.
    """

    name = "prices"
    # As in a project without Scrapy-Redis.
    custom_settings = {
        "SCHEDULER": default_settings.SCHEDULER,
        "DUPEFILTER_CLASS": default_settings.DUPEFILTER_CLASS,
        "ITEM_PIPELINES": {},
    }

    def __init__(
        self, site: str = "http://127.0.0.1:8900/", material: str = "", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.start_urls = [site]
        self.material = material.lower()

    def parse(self, response: Response, **kwargs: Any) -> Iterator[Request | dict[str, Any]]:
        for row in response.css("li.product"):
            name = row.css("a::text").get("").strip()
            if self.material in name.lower():
                yield {
                    "name": name,
                    "price": float(row.css(".price::text").get("").lstrip("$").replace(",", "")),
                    "url": response.urljoin(row.css("a").attrib["href"]),
                }
        yield from response.follow_all(response.css("a.page::attr(href)").getall())
