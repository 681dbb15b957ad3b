"""Hooks on the way from a response to its items and new requests.

Scrapy has no public way to tell which request an item or a redirect came from, or when it has
finished with a request. It also drops requests and responses without a signal. So these wrap
methods of the running engine, its scraper and their components.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import scrapy
from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.spiders import SitemapSpider
from scrapy.spiders.sitemap import Sitemap  # type: ignore[attr-defined]
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure
from w3lib.url import safe_url_string

from ...store.crawl.failures import DropCause
from . import shortcuts
from .components import extends
from .hooks import wrap

# What produced the item that is in the pipelines: a response, a failure or the claim on start().
item_source: ContextVar[object] = ContextVar("item_source", default=None)
# A page with very many links lets the reactor run after each batch of this many.
_OUTPUTS_PER_BATCH = 200
_LINK_FILTER = "get_processed_request" if scrapy.version_info >= (2, 13) else "_filter"
# Since 2.20 it takes the exception, and not a Failure.
_ERROR_HANDLER = "_handle_spider_error" if scrapy.version_info >= (2, 20) else "handle_spider_error"
# By class name. Each method returns a false value to drop.
_FILTERS: dict[str, tuple[DropCause, str]] = {
    "OffsiteMiddleware": ("offsite", "should_follow"),
    "DepthMiddleware": ("depth", _LINK_FILTER),
    "UrlLengthMiddleware": ("url_length", _LINK_FILTER),
}
# Scrapy's own middlewares raise a plain IgnoreRequest for these, so only its text tells them apart.
_IGNORED_FAILURES = {
    "max redirections": "too many redirects",
    "during decompression": "larger than DOWNLOAD_MAXSIZE",
    "COMPRESSION_MAX_ENCODINGS": "more than COMPRESSION_MAX_ENCODINGS",
}


def wrap_download_end(crawler: Any, stages: Sequence[Callable[[Any, Request, Any], Any]]) -> None:
    """When a download ends, call the first `stage(result, request, proceed)`.

    `proceed()` calls the next, and last Scrapy, whose Deferred fires once the callback and the
    pipelines have finished.
    """

    def wrapped(result: Any, request: Request) -> Any:
        proceed = partial(handle, result, request)
        for stage in reversed(stages):
            proceed = partial(stage, result, request, proceed)
        return proceed()

    handle = wrap(crawler.engine, "_handle_downloader_output", wrapped)


def watch_errbacks(crawler: Any, notify: Callable[[Request, Failure], None]) -> None:
    """Call `notify` for each download error and HTTP error, whether or not it has an errback."""
    scraper = crawler.engine.scraper
    name = "call_spider_async" if scrapy.version_info >= (2, 13) else "call_spider"

    def wrapped(result: Any, request: Request, *spider: Any) -> Any:
        if isinstance(result, Failure):
            notify(request, result)
        return call_spider(result, request, *spider)

    call_spider = wrap(scraper, name, wrapped)


def route_output(crawler: Any, schedule: Callable[[Request, object], None]) -> None:
    """Pass each yielded request to `schedule` with its source, and set `item_source` for items."""
    scraper = crawler.engine.scraper
    # Not by the method's name: newer releases keep the old one, but no longer call it.
    is_async = scrapy.version_info >= (2, 14)
    name = "_process_spidermw_output_async" if is_async else "_process_spidermw_output"

    async def route_async(output: Any, response: object) -> None:
        if isinstance(output, Request):
            schedule(output, response)
        else:
            item_source.set(response)
            await process(output, response)

    def route(output: Any, *context: Any) -> Any:
        source = next((part for part in context if isinstance(part, Response | Failure)), None)
        if isinstance(output, Request):
            return schedule(output, source)
        variables = copy_context()
        variables.run(item_source.set, source)
        return variables.run(process, output, *context)

    process = wrap(scraper, name, route_async if is_async else route)
    asyncio_support = sys.modules.get("scrapy.utils.asyncio")
    has_tasks = is_async and asyncio_support and asyncio_support.is_asyncio_available()
    if has_tasks and shortcuts.are_wanted(crawler.settings):
        wrap(scraper, "handle_spider_output_async", partial(_handle_output, scraper, route_async))


async def _handle_output(scraper: Any, route: Any, outputs: Any, request: Any, source: Any) -> None:
    """Like Scrapy's, but faster: one task for each item, not CONCURRENT_ITEMS for each page."""
    items: set[asyncio.Future[None]] = set()
    count = 0
    try:
        async for output in as_async_generator(outputs):
            if isinstance(output, Request):
                await route(output, source)
            elif output is not None:
                items.add(asyncio.ensure_future(route(output, source)))
            if len(items) >= max(1, scraper.concurrent_items):
                _, items = await asyncio.wait(items, return_when=asyncio.FIRST_COMPLETED)
            if (count := count + 1) % _OUTPUTS_PER_BATCH == 0:
                await asyncio.sleep(0)
    except Exception as error:
        # In a variable of this frame, the error would keep its response alive, and Scrapy waiting.
        handle = getattr(scraper, _ERROR_HANDLER)
        handle(error if scrapy.version_info >= (2, 20) else Failure(), request, source)  # type: ignore[no-untyped-call]
    await asyncio.gather(*items)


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
        for name, (cause, method) in _FILTERS.items():
            if extends(each.__class__, name):
                watch(each, cause, method)


def failure_behind(ignored: BaseException) -> str | None:
    """The reason, if this IgnoreRequest is for a page that was wanted and could not be had."""
    return next((why for text, why in _IGNORED_FAILURES.items() if text in str(ignored)), None)


def drop_cause(ignored: BaseException) -> DropCause:
    return "robots_txt" if "robots.txt" in str(ignored) else "middleware"


def watch_close_spider(crawler: Any, notify: Callable[[str, object], None]) -> None:
    """Call `notify(reason, source)` when a callback or errback raises CloseSpider."""

    def wrapped(raised: object, request: Request, source: object, *spider: Any) -> Any:
        error = raised.value if isinstance(raised, Failure) else raised
        if isinstance(error, CloseSpider):
            notify(error.reason or "cancelled", source)
        return handle(raised, request, source, *spider)

    handle = wrap(crawler.engine.scraper, _ERROR_HANDLER, wrapped)


def reason_to_close(result: object) -> str | None:
    """If a download has ended in a middleware's CloseSpider, which Scrapy obeys since 2.20."""
    error = result.value if isinstance(result, Failure) else None
    is_obeyed = scrapy.version_info >= (2, 20)
    return error.reason or "cancelled" if is_obeyed and isinstance(error, CloseSpider) else None


def watch_sitemaps(spider: Any, notify: Callable[[Response], None]) -> None:
    """Call `notify` for each response that a SitemapSpider can't unpack or read."""

    def wrapped(response: Response) -> Any:
        if not (body := read(response)):
            notify(response)
        return body

    if isinstance(spider, SitemapSpider):
        read = wrap(spider, "_get_sitemap_body", wrapped)


def ask_for_robots_sitemaps(spider: Any) -> None:
    """Since 2.20 a SitemapSpider may wait for its own process to fetch a robots.txt that lists
    sitemaps. With a shared queue, it may be only another that does."""
    if isinstance(spider, SitemapSpider) and scrapy.version_info >= (2, 20):
        wrap(spider, "_obey_robotstxt", False)


def sitemap_entries(xml: bytes) -> Iterator[tuple[str, str]]:
    """Each page's URL as a request would have it, and its `lastmod`, read as SitemapSpider does."""
    for entry in Sitemap(xml):
        yield safe_url_string(entry["loc"]), entry.get("lastmod", "")
