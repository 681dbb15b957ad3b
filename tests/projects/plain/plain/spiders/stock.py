import time

import scrapy


class StockSpider(scrapy.Spider):
    """Each page is JSON, with the `items` that it has and its `links`."""

    name = "stock"

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url]

    def parse(self, response):
        page = response.json()
        for item in page["items"]:
            yield {**item, "tags": set(item.get("tags", ())), "seen": time.time()}
        yield from response.follow_all(page["links"])
