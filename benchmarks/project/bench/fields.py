"""A spider that samples its worker's stack, to see what share of the CPU counts fields."""

import json
import signal
from dataclasses import make_dataclass
from pathlib import Path

import scrapy
from scrapy_redis.spiders import RedisSpider

FIELDS = ("url", "sku", "title", "brand", "price", "stock", "note", "tags", "seller", "offers")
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
        for n, link in enumerate(links[: int(self.per_page)]):
            title = link.css("::text").get()
            yield KINDS[self.kind](
                url=link.xpath("@href").get(),
                sku=f"{response.url}#{n}",
                title=title,
                brand=title[:4],
                price=n * 1.5,
                stock=n,
                note=None if n % 3 else "new",
                tags=title.split(),
                seller={"name": title, "rating": 4.5},
                offers=[{"price": 1.0, "size": size} for size in "SML"],
            )
        yield from response.follow_all(links, self.parse)

    def sample(self, _, frame):
        self.samples += 1
        while frame and frame.f_code.co_name not in COUNTING:
            frame = frame.f_back
        self.counting += frame is not None

    def closed(self, reason):
        signal.setitimer(signal.ITIMER_PROF, 0)
        Path(self.record).write_text(json.dumps([self.counting, self.samples]))
