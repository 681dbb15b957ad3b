import re
from collections.abc import Iterator
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule
from scrapy_redis.spiders import RedisCrawlSpider

from sample.items import Page
from sample.seeds import seed_request
from sample.sites import site_of


class FbsSpider(RedisCrawlSpider):  # type: ignore[misc]
    """Walks each seed's site, and yields every page's URL, title, size and number of links.

    allow: follow only links that match this regular expression.
    deny: follow no link that matches this one.
    depth: go at most this many links away from the seed; 0 fetches the seeds alone.
    """

    name = "fbs"
    redis_key = "fbs:start_urls"
    custom_settings = {
        # Breadth first, so that a page tends to be reached by its shortest path.
        "DEPTH_PRIORITY": 1,
        "DOWNLOADER_MIDDLEWARES": {
            "scrapy.downloadermiddlewares.redirect.MetaRefreshMiddleware": None,
            "scrapy.downloadermiddlewares.redirect.RedirectMiddleware": None,
            "sample.middlewares.SameSiteMetaRefresh": 580,
            "sample.middlewares.SameSiteRedirect": 600,
        },
    }

    def __init__(self, allow: str = "", deny: str = "", depth: str = "", **kwargs: Any) -> None:
        self.max_depth = _depth(depth)
        links = LinkExtractor(allow=_patterns("allow", allow), deny=_patterns("deny", deny))
        self.rules = [Rule(links, "parse_page", follow=True, process_request="within_bounds")]
        super().__init__(**kwargs)

    def make_request_from_data(self, data: bytes) -> Request | None:
        return seed_request(data)

    def parse_start_url(self, response: Response, **kwargs: Any) -> Iterator[Page]:
        return self.parse_page(response)

    def parse_page(self, response: Response) -> Iterator[Page]:
        page = Page(url=response.url, title=None, size=len(response.body), links=0)
        if isinstance(response, HtmlResponse):
            page["title"] = response.xpath("normalize-space(//title)").get() or None
            page["links"] = len(response.xpath("//a[@href]"))
        yield page

    def within_bounds(self, request: Request, response: Response) -> Request | None:
        # Only seeds carry no site and so may be redirected to another, which they then adopt.
        site = site_of(response.url)
        too_deep = self.max_depth is not None and response.meta.get("depth", 0) >= self.max_depth
        if too_deep or site_of(request.url) != site:
            return None
        request.meta["site"] = site
        return request


def _patterns(argument: str, text: str) -> list[re.Pattern[str]]:
    try:
        return [re.compile(text)] if text else []
    except re.error as error:
        raise ValueError(f"{argument} is not a regular expression: {text!r} ({error})") from None


def _depth(text: str) -> int | None:
    if text == "":
        return None
    if not str(text).isdecimal():
        raise ValueError(f"depth must be a whole number, 0 or more, not {text!r}")
    return int(text)
