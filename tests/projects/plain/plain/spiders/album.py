from pathlib import Path

import scrapy
from scrapy.pipelines.files import FilesPipeline


class NamedBySite(FilesPipeline):
    def file_path(self, request, response=None, info=None, *, item=None):
        return request.url.partition("?as=")[2] or f"{item['page']}/{Path(request.url).name}"


class Album(scrapy.Spider):
    name = "album"
    custom_settings = {
        "ITEM_PIPELINES": {NamedBySite: 1, "scrapy.pipelines.images.ImagesPipeline": 2},
        "FILES_STORE": "media/papers",
        "IMAGES_STORE": Path(__file__).parents[2] / "pictures",
        "IMAGES_THUMBS": {"small": (8, 8)},
    }

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [url]

    def parse(self, response):
        urls = [response.urljoin(href) for href in response.css("a::attr(href)").getall()]
        yield {
            "page": response.url.rpartition("/")[2],
            "file_urls": [url for url in urls if ".pdf" in url],
            "image_urls": [url for url in urls if url.endswith(".png")],
        }
        yield from response.follow_all(url for url in urls if url.endswith(".html"))
