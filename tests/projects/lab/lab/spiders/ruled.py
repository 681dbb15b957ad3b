"""A CrawlSpider with code of its own wherever Scrapy allows it."""

import urllib.parse

from scrapy import Request
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.spiders import Rule
from scrapy_redis.spiders import RedisCrawlSpider


class CountsLinks:
    async def process_spider_output(self, response, result, spider=None):
        count = 0
        async for output in result:
            count += isinstance(output, Request)
            yield output
        yield {"url": response.url.partition("#")[0], "requests": count}


def without_session(url):
    return url.replace(";session=1", "")


class Ruled(RedisCrawlSpider):
    name = "ruled"
    rules = (
        Rule(
            LinkExtractor(restrict_css="nav", process_value=without_session),
            "parse_section",
            follow=True,
            process_request="mark",
        ),
        Rule(LinkExtractor(allow="/page-"), "parse_page", follow=True, process_links="wanted"),
    )

    def mark(self, request, response):
        request.meta["marked"] = True
        return request

    def wanted(self, links):
        return [link for link in links if not link.nofollow]

    def parse_section(self, response):
        return self.item_of(response, "section")

    def parse_page(self, response):
        return self.item_of(response, "page")

    def item_of(self, response, callback):
        self.logger.info("Stand-ins: %s", lxmlhtml.urljoin is not urllib.parse.urljoin)
        return {
            "url": response.url.partition("#")[0],
            "callback": callback,
            "meta": [response.meta.get(key) for key in ("depth", "rule", "link_text", "marked")],
            "links": [link.url for link in LinkExtractor().extract_links(response)],
        }
