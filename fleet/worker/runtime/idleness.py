"""A worker is idle only when the whole crawl is."""

from __future__ import annotations

import time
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

    def tick(self) -> None:
        if self.has_work:
            # What a RedisSpider measures MAX_IDLE_TIME_BEFORE_CLOSE from.
            self._spider.spider_idle_start_time = int(time.time())
        elif self.is_busy:
            # Only once: after that, Scrapy's own 5 s tick gives the cadence that extensions count.
            self._engine.wake()

    def _spider_idle(self) -> None:
        confirmed = self._confirmed

        def after_all_handlers() -> None:
            self._signalled_at = confirmed

        self._engine.call_from_thread(after_all_handlers)
