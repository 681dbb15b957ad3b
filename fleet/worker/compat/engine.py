"""The state of Scrapy's engine, and the event loop that it runs on."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from typing import Any

import scrapy
from scrapy import Request
from scrapy.utils.defer import deferred_from_coro

from .hooks import wrap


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
        return not is_halted and not self._engine.scraper.slot.needs_backout()

    def close(self, reason: str) -> None:
        if hasattr(self._engine, "close_spider_async"):
            deferred_from_coro(self._engine.close_spider_async(reason=reason))
        else:
            self._engine.close_spider(self._spider, reason)


def watch_closing(crawler: Any, notify: Callable[[str], None]) -> None:
    """Call `notify` with the reason, once, as the engine begins to close the spider."""
    name = "close_spider_async" if scrapy.version_info >= (2, 14) else "close_spider"
    is_first = True

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        if is_first:
            is_first = False
            notify(str(args[1] if len(args) > 1 else kwargs.get("reason", "cancelled")))
        return close(*args, **kwargs)

    close = wrap(crawler.engine, name, wrapped)


def requests_in_progress(crawler: Any) -> int:
    attributes = vars(crawler)  # Reading `crawler.engine` too early raises.
    slot = slot_of(attributes.get("_engine") or attributes.get("engine"))
    return len(slot.inprogress) if slot else 0


def slot_of(engine: Any) -> Any:
    return getattr(engine, "_slot", None) or getattr(engine, "slot", None)
