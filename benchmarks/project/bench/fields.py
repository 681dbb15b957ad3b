"""A spider that samples its worker's stack, to see what share of the CPU counts fields."""

import json
import signal
from dataclasses import make_dataclass
from pathlib import Path

import scrapy
from scrapy_redis.spiders import RedisSpider

FIELDS = ("url", "sku", "title", "brand", "price", "stock", "note", "tags", "seller", "offers")
QUERIES = ("@href", "text()", "@title", "name()", "string-length()") * 2
KINDS = {
    "dict": dict,
    "Item": type("Product", (scrapy.Item,), {name: scrapy.Field() for name in FIELDS}),
    "dataclass": make_dataclass("Product", FIELDS),
}
# With a RedisPipeline, all that these do is for the coverage.
COUNTING = {"passed", "with_counts_summed", "identity_of"}


class Fields(RedisSpider):
    name = "fields"
    samples = counting = 0

    def parse(self, response):
        if not self.samples:
            self.samples = 1
            signal.signal(signal.SIGPROF, self.sample)
            signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        links = response.css("a")
        read = getattr(self, self.layout)
        yield from (KINDS[self.kind](**read(link)) for link in links[: int(self.per_page)])
        yield from response.follow_all(links, self.parse)

    def flat(self, link):
        """A selector for each field, as on a listing page."""
        return {name: link.xpath(query).get() for name, query in zip(FIELDS, QUERIES, strict=True)}

    def nested(self, link):
        """Many values for little work, as from a JSON API."""
        url, title = link.xpath("@href").get(), link.xpath("text()").get()
        return {
            **{"url": url, "sku": url[3:], "title": title, "brand": title[:4], "price": 1.5},
            **{"stock": 3, "note": None, "tags": title.split()},
            "seller": {"name": title, "rating": 4.5},
            "offers": [{"price": 1.0, "size": size} for size in "SML"],
        }

    def sample(self, _, frame):
        self.samples += 1
        while frame and frame.f_code.co_name not in COUNTING:
            frame = frame.f_back
        self.counting += frame is not None

    def closed(self, reason):
        signal.setitimer(signal.ITIMER_PROF, 0)
        Path(self.record).write_text(json.dumps([self.counting, self.samples]))
