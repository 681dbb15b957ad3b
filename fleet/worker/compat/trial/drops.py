"""Tries the hooks that see Scrapy drop a link, a page or a file."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.spiders import SitemapSpider
from twisted.python.failure import Failure

from .. import downloader, scraper
from ..engine import watch_closing
from .base import SITE, Trial, check

_OK = {"answer": {"status": 200}}
_UNPACKED_BYTES = 10_000


class DropsTrial(Trial, Spider):
    name = "drops"
    allowed_domains = (SITE.removeprefix("http://"),)
    checks = (
        *("offsite links", "depth links", "url_length links", "too many redirects"),
        *("larger than DOWNLOAD_MAXSIZE", "missing files", "unreachable files"),
    )
    custom_settings = {  # noqa: RUF012
        "DEPTH_LIMIT": 1,
        "URLLENGTH_LIMIT": 100,
        "REDIRECT_MAX_TIMES": 1,
        "DOWNLOAD_MAXSIZE": 1000,
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "files",
    }

    def install_hooks(self) -> None:
        scraper.route_output(self.crawler, lambda request, _: self.crawler.engine.crawl(request))
        scraper.watch_filters(self.crawler, lambda request, cause: check(f"{cause} links"))
        scraper.watch_media_failures(self.crawler, self.file_failed)

    def start_requests(self) -> Iterator[Request]:
        yield Request(SITE, meta=_OK)

    def parse(self, response: Response) -> Iterator[Any]:
        yield Request("http://elsewhere.invalid/")
        yield Request(f"{SITE}/{'long' * 30}")
        yield Request(f"{SITE}/deeper", self.go_too_deep, meta=_OK)
        loop = {"status": 302, "headers": {"Location": "/again"}}
        packed = {
            "body": gzip.compress(bytes(_UNPACKED_BYTES)),
            "headers": {"Content-Encoding": "gzip"},
        }
        for answer in (loop, packed):
            meta = {"answer": answer}
            yield Request(SITE, self.unpacked, errback=self.failed, dont_filter=True, meta=meta)
        yield {"file_urls": [f"{SITE}/file", SITE.replace("http", "unknown")]}

    def go_too_deep(self, response: Response) -> Iterator[Request]:
        yield Request(f"{SITE}/too-deep")

    def unpacked(self, response: Response) -> None:
        """Scrapy 2.11.0 has no limit on unpacking, and so drops nothing."""
        check("larger than DOWNLOAD_MAXSIZE", len(response.body) == _UNPACKED_BYTES)

    def failed(self, failure: Failure) -> None:
        check(str(failure.value and scraper.failure_behind(failure.value)))

    def file_failed(self, download: scraper.MediaDownload) -> None:
        name = "missing files" if download.status == 404 else "unreachable files"
        check(name, isinstance(download.source, Response))


class RobotsTrial(Trial, Spider):
    name = "robots"
    checks = ("the HTTP cache", "robots.txt")
    custom_settings = {  # noqa: RUF012
        "ROBOTSTXT_OBEY": True,
        "ROBOTSTXT_PARSER": "scrapy.robotstxt.PythonRobotParser",
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": Path("cache").absolute(),
    }
    times_asked = 0

    def install_hooks(self) -> None:
        downloader.wrap_cache_store(self.crawler, self.storing)

    def start_requests(self) -> Iterator[Request]:
        yield Request(SITE, meta=_OK)

    def parse(self, response: Response) -> Iterator[Request]:
        downloader.forget_robots_txt(self.crawler, SITE.removeprefix("http://"))
        yield Request(f"{SITE}/next", self.asked_again, meta=_OK)

    def storing(self, request: Request, response: Response, store: Any) -> None:
        check("the HTTP cache")
        self.times_asked += downloader.is_for_robots_txt(request)

    def asked_again(self, response: Response) -> None:
        check("robots.txt", self.times_asked == 2)


class SitemapTrial(Trial, SitemapSpider):
    name = "sitemap"
    checks = ("sitemaps", "CloseSpider", "the reason for closing")
    sitemap_urls = ("data:,no-sitemap",)

    def install_hooks(self) -> None:
        scraper.watch_sitemaps(self, self.unreadable)
        scraper.watch_close_spider(
            self.crawler, lambda why, _: check("CloseSpider", why == "asked")
        )
        watch_closing(self.crawler, lambda why: check("the reason for closing", why == "asked"))

    def unreadable(self, response: Response) -> None:
        check("sitemaps")
        raise CloseSpider("asked")
