import scrapy

from plain.items import PageItem


class Walk(scrapy.Spider):
    name = "walk"

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url]

    def parse(self, response):
        yield PageItem(url=response.url)
        for href in response.css("a::attr(href)").getall():
            # Start URLs bypass the dupefilter, so a link back to one would fetch it again.
            if response.urljoin(href) not in self.start_urls:
                yield response.follow(href)
