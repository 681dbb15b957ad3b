"""A worker is idle only when the whole crawl is."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

from ..internals import Engine
from .ledger import Ledger


class Idleness:
    """The worker is *busy* until `spider_idle` has come and gone, as a handler may add work."""

    def __init__(self, crawler: Crawler, engine: Engine, ledger: Ledger) -> None:
        self._spider: Any = crawler.spider
        self._engine = engine
        self._ledger = ledger
        self._crawl_has_work = True
        self._confirmed = 0
        self._signalled_at: int | None = None
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    @property
    def has_work(self) -> bool:
        ledger = self._ledger
        return self._crawl_has_work or bool(ledger.held) or ledger.outbox.added > self._confirmed

    @property
    def is_busy(self) -> bool:
        ledger = self._ledger
        return bool(ledger.held) or self._signalled_at != ledger.outbox.added

    def hear(self, *, crawl_has_work: bool, confirmed: int) -> None:
        self._crawl_has_work, self._confirmed = crawl_has_work, confirmed

    def tick(self, *, can_go_idle: bool) -> None:
        if self.has_work:
            # What a RedisSpider measures MAX_IDLE_TIME_BEFORE_CLOSE from.
            self._spider.spider_idle_start_time = int(time.time())
        elif not can_go_idle:
            self._signalled_at = self._confirmed
        elif self.is_busy:
            # Only once: after that, Scrapy's own 5 s tick gives the cadence that extensions count.
            self._engine.wake()

    def be_busy_during(self, method: str, announce: Callable[[], bool]) -> None:
        """For a spider that pops its own seeds: the crawl must not look done while it has them."""
        read_seeds = getattr(self._spider, method)

        def announce_and_read() -> None:
            self._signalled_at = None
            if announce():
                read_seeds()

        setattr(self._spider, method, announce_and_read)

    def _spider_idle(self) -> None:
        confirmed = self._confirmed

        def after_all_handlers() -> None:
            self._signalled_at = confirmed

        self._engine.call_from_thread(after_all_handlers)
