"""The places where Scrapy drops a request or a response, and sends no signal."""

from collections.abc import Callable
from typing import Any

import scrapy
from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.spiders import SitemapSpider
from twisted.python.failure import Failure

from ...store.crawl.failures import DropCause
from .hooks import wrap

_LINK_FILTER = "get_processed_request" if scrapy.version_info >= (2, 13) else "_filter"
# By class name, as importing a deprecated one warns. Each method returns a false value to drop.
_FILTERS: dict[str, tuple[DropCause, str]] = {
    "OffsiteMiddleware": ("offsite", "should_follow"),
    "DepthMiddleware": ("depth", _LINK_FILTER),
    "UrlLengthMiddleware": ("url_length", _LINK_FILTER),
}
# Scrapy's own middlewares raise a plain IgnoreRequest for these, so only its text tells them apart.
_IGNORED_FAILURES = {
    "max redirections": "too many redirects",
    "during decompression": "larger than DOWNLOAD_MAXSIZE",
}


def watch_filters(crawler: Any, notify: Callable[[Request, DropCause], None]) -> None:
    """Call `notify` for each page that one of Scrapy's filters, or a subclass of one, drops."""

    def watch(middleware: Any, cause: DropCause, method: str) -> None:
        def wrapped(request: Any, *args: Any, **kwargs: Any) -> Any:
            kept = decide(request, *args, **kwargs)
            if not kept and request.callback is not NO_CALLBACK:
                notify(request, cause)
            return kept

        decide = wrap(middleware, method, wrapped)

    engine = crawler.engine
    for each in (*engine.scraper.spidermw.middlewares, *engine.downloader.middleware.middlewares):
        for cls in type(each).__mro__:
            if cls.__name__ in _FILTERS and cls.__module__.startswith("scrapy."):
                watch(each, *_FILTERS[cls.__name__])


def failure_behind(ignored: BaseException) -> str | None:
    """The reason, if this IgnoreRequest is for a page that was wanted and could not be had."""
    return next((why for text, why in _IGNORED_FAILURES.items() if text in str(ignored)), None)


def drop_cause(ignored: BaseException) -> DropCause:
    return "robots_txt" if "robots.txt" in str(ignored) else "middleware"


def watch_close_spider(crawler: Any, notify: Callable[[str, object], None]) -> None:
    """Call `notify(reason, source)` when a callback or errback raises CloseSpider."""

    def wrapped(failure: Failure, request: Request, source: object, *spider: Any) -> Any:
        if isinstance(failure.value, CloseSpider):
            notify(failure.value.reason or "cancelled", source)
        return handle(failure, request, source, *spider)

    handle = wrap(crawler.engine.scraper, "handle_spider_error", wrapped)


def watch_sitemaps(spider: Any, notify: Callable[[Response], None]) -> None:
    """Call `notify` for each response that a SitemapSpider can't unpack or read."""

    def wrapped(response: Response) -> Any:
        if not (body := read(response)):
            notify(response)
        return body

    if isinstance(spider, SitemapSpider):
        read = wrap(spider, "_get_sitemap_body", wrapped)
