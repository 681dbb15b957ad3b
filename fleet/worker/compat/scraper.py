"""Hooks on the way from a response to its items and new requests.

Scrapy has no public way to tell which request an item or a redirect came from, or when it has
finished with a request. So these wrap methods of the running engine and its scraper.
"""

import asyncio
import sys
from collections.abc import Callable, Generator
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import scrapy
from scrapy import Request
from scrapy.http import Response
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.asyncgen import as_async_generator
from twisted.internet.defer import inlineCallbacks
from twisted.python.failure import Failure

from . import shortcuts
from .hooks import wrap

# What produced the item that is in the pipelines: a response, a failure or the claim on start().
item_source: ContextVar[object] = ContextVar("item_source", default=None)
# A page with very many links lets the reactor run after each batch of this many.
_OUTPUTS_PER_BATCH = 200


def wrap_download_end(crawler: Any, around: Callable[[Any, Request, Any], Any]) -> None:
    """Call `around(result, request, proceed)` when a download ends. It must call `proceed()`,
    whose Deferred fires once the callback and the pipelines have finished."""

    def wrapped(result: Any, request: Request) -> Any:
        return around(result, request, lambda: handle(result, request))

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
    _keep_context_in_pipelines(scraper.itemproc)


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
    except Exception:
        scraper.handle_spider_error(Failure(), request, source)  # type: ignore[no-untyped-call]
    await asyncio.gather(*items)


def _keep_context_in_pipelines(manager: Any) -> None:
    """Before Scrapy 2.14, pipelines are chained by callbacks, which lose `item_source`."""

    @inlineCallbacks
    def process_item(item: Any, spider: Any) -> Generator[Any, Any, Any]:
        for method in manager.methods["process_item"]:
            item = yield method(item, spider)
        return item

    if type(manager) is ItemPipelineManager and not hasattr(manager, "process_item_async"):
        wrap(manager, "process_item", process_item)
