"""Every use of Scrapy's private parts: the one module to check against a new Scrapy.

Scrapy has no public way to tell which request an item or a redirect came from, or when a request
is finished with. So a few methods of the engine and the scraper are wrapped, on their instances.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Container, Generator
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from scrapy import Request, Spider
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.http import Response
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, inlineCallbacks
from twisted.python.failure import Failure

from .introspection import overrides

# What led to the item that is in the pipelines: a response, a failure or the claim on start().
item_source: ContextVar[object] = ContextVar("item_source", default=None)
# A page with very many links must let the reactor run in between.
_OUTPUTS_PER_TURN = 200

BeforeSending = Callable[[Request], "Deferred[None] | None"]
AfterSending = Callable[[Request, "Response | None"], None]


def requests_in_progress(crawler: Any) -> int:
    attributes = vars(crawler)  # Reading `crawler.engine` too early raises.
    slot = _slot_of(attributes.get("_engine") or attributes.get("engine"))
    return len(slot.inprogress) if slot else 0


def wrap_all_sending(before: BeforeSending, after: AfterSending) -> None:
    """As `Engine.wrap_sending`, but from before there is an engine, and nearer to the wire."""
    _wrap_sending(DownloadHandlers, before, after)


def before_stock_handler(before: Callable[[Request], None]) -> None:
    """For a request that a project's own download handler passes on to Scrapy's."""
    from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

    stock: Any = HTTP11DownloadHandler
    download = stock.download_request

    def wrapped(handler: Any, request: Request, *spider: Spider) -> Any:
        before(request)
        return download(handler, request, *spider)

    async def wrapped_async(*args: Any) -> Any:
        return await wrapped(*args)

    is_async = inspect.iscoroutinefunction(download)  # Scrapy asks the same, to know how to call.
    stock.download_request = wrapped_async if is_async else wrapped


def _wrap_sending(handlers: Any, before: BeforeSending, after: AfterSending) -> None:
    is_async = hasattr(handlers, "download_request_async")  # Since 2.14.
    name = "download_request_async" if is_async else "download_request"
    send, place = getattr(handlers, name), int(isinstance(handlers, type))

    async def send_async(*args: Any) -> Any:
        response = None
        if (wait := before(args[place])) is not None:
            await maybe_deferred_to_future(wait)
        try:
            response = await send(*args)
            return response
        finally:
            after(args[place], response)

    @inlineCallbacks
    def send_deferred(*args: Any) -> Generator[Any, Any, Any]:
        response = None
        yield before(args[place])
        try:
            response = yield send(*args)
            return response
        finally:
            after(args[place], response)

    setattr(handlers, name, send_async if is_async else send_deferred)


def _slot_of(engine: Any) -> Any:
    return getattr(engine, "_slot", None) or getattr(engine, "slot", None)


class Engine:
    """Scrapy's engine with its spider open, the same in every supported release."""

    def __init__(self, crawler: Any) -> None:
        self._spider = crawler.spider
        self._engine = crawler.engine
        self._scraper = crawler.engine.scraper
        self._slot = _slot_of(crawler.engine)
        self.crawl: Callable[[Request], None] = crawler.engine.crawl
        self.wake: Callable[[], None] = self._slot.nextcall.schedule
        reactor: Any = sys.modules.get("twisted.internet.reactor")
        self.call_from_thread: Callable[[Callable[[], None]], Any] = (
            reactor.callFromThread if reactor else asyncio.get_running_loop().call_soon_threadsafe
        )
        self.call_later: Callable[[float, Callable[[], None]], Any] = (
            reactor.callLater if reactor else asyncio.get_running_loop().call_later
        )

    @property
    def is_closing(self) -> bool:
        return self._slot.closing is not None

    @property
    def takes_requests(self) -> bool:
        engine = self._engine
        held_up = engine.paused or self.is_closing or not engine.running
        return not held_up and not self._scraper.slot.needs_backout()

    @property
    def downloads(self) -> int:
        return len(self._engine.downloader.active)

    def close(self, reason: str) -> None:
        if hasattr(self._engine, "close_spider_async"):
            deferred_from_coro(self._engine.close_spider_async(reason=reason))
        else:
            self._engine.close_spider(self._spider, reason)

    def take_unsent(self, requests: Container[Request]) -> list[tuple[Request, Deferred[Any]]]:
        """Those that still wait for their turn in the downloader, each with its way to fail."""
        taken = []
        for slot in self._engine.downloader.slots.values():
            for entry in [entry for entry in slot.queue if entry[0] in requests]:
                slot.queue.remove(entry)
                taken.append(entry)
        return taken

    def queued_for_a_slot(self) -> list[Request]:
        """Those behind a download delay or the concurrency for a domain."""
        return [entry[0] for slot in self._engine.downloader.slots.values() for entry in slot.queue]

    def count_downloads_in(self, active: set[Request]) -> None:
        for request in self._engine.downloader.active:
            active.add(request)
        self._engine.downloader.active = active

    def wrap_sending(self, before: BeforeSending, after: AfterSending) -> None:
        """Past every middleware and delay. A request waits for what `before` returns."""
        _wrap_sending(self._engine.downloader.handlers, before, after)

    @property
    def starts_lazily(self) -> bool:
        """Before 2.13, Scrapy reads start requests only when it has nothing else to do."""
        return not hasattr(self._scraper.spidermw, "process_start")

    def drop_start(self) -> None:
        """Keep the engine from running the spider's start requests."""
        self._engine._start = self._slot.start_requests = None

    async def start_outputs(self) -> Any:
        """The spider's start requests and items, through its middlewares, as an async iterator."""
        spider, middlewares = self._spider, self._scraper.spidermw
        if not self.starts_lazily:
            if hasattr(self._engine, "close_spider_async"):  # Since 2.14.
                return await middlewares.process_start()
            return await maybe_deferred_to_future(
                deferred_from_coro(middlewares.process_start(spider))
            )
        # Before 2.13, `start` may be anything, such as an argument.
        has_start = inspect.isasyncgenfunction(getattr(spider, "start", None))
        if has_start and not overrides(spider, "start_requests"):
            return spider.start()
        requests = middlewares.process_start_requests(iter(spider.start_requests()), spider)
        return _each(await maybe_deferred_to_future(requests))

    async def process_start_item(self, item: Any) -> None:
        scraper = self._scraper
        if hasattr(scraper, "start_itemproc_async"):
            await scraper.start_itemproc_async(item, response=None)
        elif hasattr(scraper, "start_itemproc"):
            await maybe_deferred_to_future(scraper.start_itemproc(item, response=None))
        else:
            process = type(scraper)._process_spidermw_output
            await maybe_deferred_to_future(process(scraper, item, None, None, self._spider))

    def wrap_download_end(self, around: Callable[[Any, Request, Callable[[], Any]], Any]) -> None:
        """`around(result, request, proceed)`. What `proceed` returns fires once all is done."""
        handle = self._engine._handle_downloader_output

        def wrapped(result: Any, request: Request) -> Any:
            return around(result, request, lambda: handle(result, request))

        self._engine._handle_downloader_output = wrapped

    def watch_errbacks(self, notify: Callable[[Request, Failure], None]) -> None:
        """Tell of each download error and HTTP error, whether or not an errback will take it."""
        name = "call_spider_async" if hasattr(self._scraper, "call_spider_async") else "call_spider"
        call_spider = getattr(self._scraper, name)

        def wrapped(result: Any, request: Request, *spider: Spider) -> Any:
            if isinstance(result, Failure):
                notify(request, result)
            return call_spider(result, request, *spider)

        setattr(self._scraper, name, wrapped)

    def route_output(self, schedule: Callable[[Request, object], None]) -> None:
        """Give each yielded request to `schedule` with its source, and set each item's source."""
        scraper = self._scraper
        process = getattr(scraper, "_process_spidermw_output_async", None)

        async def route_async(output: Any, response: object) -> None:
            if isinstance(output, Request):
                schedule(output, response)
            elif process:
                item_source.set(response)
                await process(output, response)

        def route(output: Any, *context: Any) -> Any:
            source = next(part for part in context if isinstance(part, Response | Failure))
            if isinstance(output, Request):
                return schedule(output, source)
            variables = copy_context()
            variables.run(item_source.set, source)
            return variables.run(process_deferred, output, *context)

        if process:
            scraper._process_spidermw_output_async = route_async
            if _runs_on_asyncio():
                scraper.handle_spider_output_async = partial(_handle_output, scraper, route_async)
        else:
            process_deferred = scraper._process_spidermw_output
            scraper._process_spidermw_output = route
        _keep_context_in_pipelines(scraper.itemproc)


async def _handle_output(
    scraper: Any,
    route: Callable[[Any, object], Any],
    outputs: Any,
    request: Request,
    source: object,
) -> None:
    """As Scrapy does it, but with a task for each item, and not CONCURRENT_ITEMS for each page."""
    items: set[asyncio.Future[None]] = set()
    count = 0
    try:
        async for output in outputs if isinstance(outputs, AsyncIterator) else _each(outputs):
            if isinstance(output, Request):
                await route(output, source)
            elif output is not None:
                items.add(asyncio.ensure_future(route(output, source)))
            if len(items) >= max(1, scraper.concurrent_items):
                _, items = await asyncio.wait(items, return_when=asyncio.FIRST_COMPLETED)
            if (count := count + 1) % _OUTPUTS_PER_TURN == 0:
                await asyncio.sleep(0)
    except Exception:
        scraper.handle_spider_error(Failure(), request, source)  # type: ignore[no-untyped-call]
    await asyncio.gather(*items)


def _runs_on_asyncio() -> bool:
    scrapys = sys.modules.get("scrapy.utils.asyncio")
    return bool(scrapys and scrapys.is_asyncio_available())


def _keep_context_in_pipelines(manager: Any) -> None:
    """Before 2.14 pipelines are chained by callbacks, which lose context variables at each wait."""

    @inlineCallbacks
    def process_item(item: Any, spider: Spider) -> Generator[Any, Any, Any]:
        for method in manager.methods["process_item"]:
            item = yield method(item, spider)
        return item

    if type(manager) is ItemPipelineManager and not hasattr(manager, "process_item_async"):
        manager.process_item = process_item  # type: ignore[method-assign]


async def _each(outputs: Any) -> AsyncIterator[Any]:
    for output in outputs:
        yield output
