"""Tries what reads and writes cookie jars and feeds, and the hook that sees each scraped item."""

import gzip
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy import Request, Spider, signals
from scrapy.downloadermiddlewares import cookies as scrapy_cookies
from scrapy.http import Response

from .. import downloader, items, scraper
from ..hooks import MissingHookError, wrap
from .base import SITE, Trial, check
from .claims import Pause


class FailsToClose:
    def close_spider(self, spider: Any = None) -> None:
        raise OSError


class OutputsTrial(Trial, Spider):
    name = "outputs"
    checks = ("cookies", "scraped items", "feeds", "feed errors", "closing pipelines")
    custom_settings = {  # noqa: RUF012
        "EXTENSIONS": {"scrapy.extensions.feedexport.FeedExporter": 0},
        "ITEM_PIPELINES": {Pause: 1, FailsToClose: 2},
        "FEEDS": {
            "plain": {"format": "jsonlines"},
            "packed": {
                "format": "jsonlines",
                "postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"],
            },
        },
    }

    def install_hooks(self) -> None:
        crawler = self.crawler
        # At its first cookie, Scrapy would download the list of public suffixes.
        with suppress(MissingHookError):
            wrap(scrapy_cookies, "_is_public_domain", lambda domain: False)
        scraper.route_output(crawler, lambda request, _: crawler.engine.crawl(request))
        items.watch_passed_items(crawler, self.passed)
        items.watch_failure_to_close(crawler, lambda: check("closing pipelines"))
        items.watch_export_errors(crawler, self.not_exported)
        crawler.signals.connect(self.flush_feeds, signals.spider_idle)

    def start_requests(self) -> Iterator[Request]:
        yield Request(SITE, meta={"answer": {"headers": {"Set-Cookie": "session=1"}}})

    def parse(self, response: Response) -> Iterator[Any]:
        yield {}
        yield {"not JSON": object()}
        jars: Any = downloader.Jars.among(downloader.downloader_middlewares(self.crawler))
        for domain, by_path in jars.domains(None).items():
            fields = downloader.dump_cookie(by_path["/"]["session"])
            copy = downloader.load_cookie(domain, "/", "session", fields)
            jars.open("other")[domain] = {"/": {"session": copy}}
        yield Request(f"{SITE}/next", self.signed_in, meta={"cookiejar": "other", "answer": {}})

    def signed_in(self, response: Any) -> None:
        check("cookies", response.request.headers.get("Cookie") == b"session=1")

    def passed(self, item: Any) -> None:
        check("scraped items", isinstance(scraper.item_source.get(), Response))

    def not_exported(self, error: Exception, response: object) -> None:
        check("feed errors", isinstance(response, Response))

    def flush_feeds(self) -> None:
        for feed in items.open_feeds(self.crawler):
            feed.flush()
            saved = Path(feed.location).read_bytes()
            rows = gzip.decompress(saved) if feed.is_compressed else saved
            check("feeds", feed.is_whole_once_flushed and feed.rows == 1 and rows == b"{}\n")
