"""Running a spider's `start()` or `start_requests()`, which differs between Scrapy releases."""

import inspect
from typing import Any

from scrapy import Spider
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.misc import arg_to_iter

from .engine import slot_of
from .hooks import wrap
from .introspection import overrides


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


def support_start_requests(spider: Any) -> None:
    """Recent Scrapy never calls `start_requests()`, so a spider with only that crawls nothing."""

    async def start() -> Any:
        for request in arg_to_iter(spider.start_requests()):
            yield request

    is_ignored = not hasattr(Spider, "start_requests")
    if is_ignored and overrides(spider, "start_requests") and not overrides(spider, "start"):
        wrap(spider, "start", start)
