"""The crawler and its engine: how a crawl begins, starts its spider, runs and closes."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

import scrapy
import scrapy.crawler
from scrapy import Request, Spider
from scrapy.core import engine as engine_module
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils import project
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from .components import overrides
from .hooks import MissingHookError, wrap

SKIP_ONCE = "skip_dupefilter_once"
_HAS_SKIP_ONCE = scrapy.version_info >= (2, 20)
_stop_signals: list[int] = []


def wrap_crawl(
    prepare: Callable[[Crawler, dict[str, Any]], dict[str, Any]],
    on_error: Callable[[BaseException], None],
) -> None:
    """Call `prepare` before the spider is built. It takes and returns the spider's arguments.

    An add-on would run too late: a Scrapy-Redis spider connects to Redis as it is built.
    """

    def report(failure: Failure) -> Failure:
        on_error(failure.value or failure.type())  # type: ignore[misc]
        return failure

    def wrapped(crawler: Crawler, /, *args: Any, **kwargs: Any) -> Any:
        return crawl(crawler, *args, **prepare(crawler, kwargs)).addErrback(report)

    async def wrapped_async(crawler: Crawler, /, *args: Any, **kwargs: Any) -> None:
        try:
            await crawl_async(crawler, *args, **prepare(crawler, kwargs))
        except Exception as error:
            on_error(error)
            raise

    crawl = wrap(Crawler, "crawl", wrapped)
    if hasattr(Crawler, "crawl_async"):
        crawl_async = wrap(Crawler, "crawl_async", wrapped_async)
    _note_stop_signals()


def _note_stop_signals() -> None:
    def install_noting(handler: Any, *args: Any, **kwargs: Any) -> None:
        def note(number: int, frame: Any) -> None:
            _stop_signals.append(number)
            handler(number, frame)

        install(note if callable(handler) else handler, *args, **kwargs)

    install = wrap(scrapy.crawler, "install_shutdown_handlers", install_noting)


def got_stop_signal() -> bool:
    """Whether Scrapy is closing for a signal, so that a second one would kill the crawl."""
    return bool(_stop_signals)


def default_data_dir(folder: Path) -> None:
    """Use this folder, unless the host's own Scrapy configuration gives one."""

    def project_data_dir(*args: Any, **kwargs: Any) -> str:
        try:
            return str(original(*args, **kwargs))
        except NotConfigured:
            folder.mkdir(mode=0o700, exist_ok=True)  # A cache holds cookies.
            return str(folder)

    with suppress(MissingHookError):  # `start` then names what switched itself off.
        original = wrap(project, "project_data_dir", project_data_dir)


class Engine:
    """Build it once the spider is open. `wake` has the engine ask the scheduler for requests."""

    def __init__(self, crawler: Any) -> None:
        self._spider = crawler.spider
        self._engine = crawler.engine
        self._slot = slot_of(crawler.engine)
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
    def is_running(self) -> bool:
        return self._engine.running and not self.is_closing

    @property
    def takes_requests(self) -> bool:
        is_halted = self._engine.paused or not self.is_running
        return not is_halted and not self._has_too_many_responses

    @property
    def _has_too_many_responses(self) -> bool:
        scraping = self._engine.scraper.slot
        if scrapy.version_info < (2, 20):
            return bool(scraping.needs_backout())
        # Those that the project keeps count too. Scrapy then goes on only if it has a request.
        return self._engine.downloader._exceeds_max_active_size() and not scraping.is_idle()

    @property
    def is_dropping_downloads(self) -> bool:
        """As it does at a second signal since 2.20. They then reach no errback."""
        return scrapy.version_info >= (2, 20) and self._engine._stop_mode == "fast"

    def when_done(self, call: Future[Any], then: Callable[[Future[Any]], None]) -> None:
        """Hand another thread's call to `then` on Scrapy's thread, unless it is cancelled."""
        context = copy_context()  # Without it, a middleware could not await a request.

        def done(call: Future[Any]) -> None:
            if not call.cancelled():
                self.call_from_thread(partial(context.run, then, call))

        call.add_done_callback(done)

    def close(self, reason: str, *, is_error: bool = False) -> None:
        if is_error:  # Only a CloseSpider of 2.20 or later can say so.
            deferred_from_coro(self._engine.close_spider_async(reason=reason, error=True))
        elif hasattr(self._engine, "close_spider_async"):
            deferred_from_coro(self._engine.close_spider_async(reason=reason))
        else:
            self._engine.close_spider(self._spider, reason)


def watch_closing(crawler: Any, notify: Callable[[str, bool], None]) -> None:
    """Call `notify(reason, is_error)`, once, as the engine begins to close the spider."""
    name = "close_spider_async" if scrapy.version_info >= (2, 14) else "close_spider"
    is_first = True

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        if is_first:
            is_first = False
            reason = args[1] if len(args) > 1 else kwargs.get("reason", "cancelled")
            notify(str(reason), bool(kwargs.get("error")))
        return close(*args, **kwargs)

    close = wrap(crawler.engine, name, wrapped)


def is_unfiltered(request: Request) -> bool:
    """Ask before it is queued: since 2.20, a retry skips the dupefilter only that once."""
    return request.dont_filter or bool(_HAS_SKIP_ONCE and request.meta.get(SKIP_ONCE))


def knows_skip_once(scheduler: Any) -> bool:
    """If not, the engine gives such a request `dont_filter`."""
    return _HAS_SKIP_ONCE and engine_module._supports_skip_dupefilter_once(scheduler)


def requests_in_progress(crawler: Any) -> int:
    attributes = vars(crawler)  # Reading `crawler.engine` too early raises.
    slot = slot_of(attributes.get("_engine") or attributes.get("engine"))
    return len(slot.inprogress) if slot else 0


def slot_of(engine: Any) -> Any:
    return getattr(engine, "_slot", None) or getattr(engine, "slot", None)


class StartRequests:
    """Takes the start requests away from the engine, so that the caller can run them instead."""

    def __init__(self, crawler: Any) -> None:
        self._spider, self._engine = crawler.spider, crawler.engine
        # Before 2.13, Scrapy reads start requests only when it has nothing else to do.
        self.are_lazy = not hasattr(self._engine.scraper.spidermw, "process_start")
        if self.are_lazy:
            wrap(slot_of(self._engine), "start_requests", None)
        else:
            wrap(self._engine, "_start", None)

    async def outputs(self) -> Any:
        """An async iterator of the start requests and items, after the spider middlewares."""
        spider, middlewares = self._spider, self._engine.scraper.spidermw
        if scrapy.version_info >= (2, 20):  # So that start() can await a request.
            scrapy.http.request._active_crawler.set(spider.crawler)
        if hasattr(self._engine, "close_spider_async"):  # Since 2.14.
            return await middlewares.process_start()
        if not self.are_lazy:
            return await maybe_deferred_to_future(
                deferred_from_coro(middlewares.process_start(spider))
            )
        # Before 2.13, `start` may be anything, such as a spider argument.
        has_start = inspect.isasyncgenfunction(getattr(spider, "start", None))
        if has_start and not overrides(spider, "start_requests"):
            return spider.start()
        requests = middlewares.process_start_requests(iter(spider.start_requests()), spider)
        return as_async_generator(await maybe_deferred_to_future(requests))

    async def process_item(self, item: Any) -> None:
        scraper = self._engine.scraper
        if hasattr(scraper, "start_itemproc_async"):
            await scraper.start_itemproc_async(item, response=None)
        elif hasattr(scraper, "start_itemproc"):
            await maybe_deferred_to_future(scraper.start_itemproc(item, response=None))
        else:
            process = type(scraper)._process_spidermw_output
            await maybe_deferred_to_future(process(scraper, item, None, None, self._spider))


def start_from(spider: Any, urls: list[str]) -> None:
    """In place of however the spider starts, as if these were its only `start_urls`."""
    is_property = isinstance(getattr(type(spider), "start_urls", None), property)
    wrap(type(spider) if is_property else spider, "start_urls", urls)
    for name in ("start", "start_requests"):
        if overrides(spider, name) and hasattr(Spider, name):
            wrap(spider, name, getattr(Spider, name).__get__(spider))


def start_with(spider: Any, requests: Callable[[], Iterable[Request]]) -> None:
    """In place of however the spider starts."""

    async def start() -> Any:
        for request in start_requests():
            yield request

    def start_requests() -> Any:
        yield from requests()

    for method in (start, start_requests):
        if hasattr(Spider, method.__name__):
            wrap(spider, method.__name__, method)


def support_start_requests(spider: Any) -> None:
    """Recent Scrapy never calls `start_requests()`, so a spider with only that crawls nothing."""

    async def start() -> Any:
        for request in arg_to_iter(spider.start_requests()):
            yield request

    is_ignored = not hasattr(Spider, "start_requests")
    if is_ignored and overrides(spider, "start_requests") and not overrides(spider, "start"):
        wrap(spider, "start", start)
