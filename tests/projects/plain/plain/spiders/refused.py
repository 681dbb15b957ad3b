"""Spiders for sites that refuse some of their requests."""

import scrapy


class Scroll(scrapy.Spider):
    """Each GET of one URL gives the next records."""

    name = "scroll"

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.start_urls = [f"{url}/scroll"]

    def parse(self, response):
        yield from ({"n": n, "meta": [*filter(is_fleets, response.meta)]} for n in response.json())
        if response.json():
            yield scrapy.Request(response.url, dont_filter=True)


def is_fleets(key):
    return "fleet" in key


class Accounts(scrapy.Spider):
    """The same pages for each account. The first account's have the highest priority."""

    name = "accounts"

    def __init__(self, url, accounts="abcde", pages=30, **kwargs):
        super().__init__(**kwargs)
        self.start_urls, self.accounts, self.pages = [url], accounts, int(pages)

    def parse(self, response):
        for rank, account in enumerate(self.accounts):
            options = {"headers": {"Authorization": account}, "dont_filter": True}
            for n in range(self.pages):
                yield response.follow(f"/page/{n}", self.page, priority=-10 * rank, **options)

    def page(self, response):
        yield {"url": response.url, "account": response.text}
