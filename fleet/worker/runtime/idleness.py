"""Lets `spider_idle` fire only when the whole crawl is idle, and not just this worker."""

from collections.abc import Callable

from scrapy import signals
from scrapy.crawler import Crawler

from ..compat.engine import Engine
from ..compat.redis_spider import guard_reading_seeds, restart_idle_timer
from .claims import Claims


class Idleness:
    """A `spider_idle` handler may add work, so the worker tells Redis that it is *busy* until the
    handlers have run after its latest result. A crawl is not done while any worker is busy."""

    def __init__(self, crawler: Crawler, engine: Engine, claims: Claims) -> None:
        self._spider, self._engine, self._claims = crawler.spider, engine, claims
        self._crawl_has_work = True
        # How many results Redis has confirmed: by now, and by the last `spider_idle`.
        self._confirmed = 0
        self._confirmed_when_idle: int | None = None
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    @property
    def has_work(self) -> bool:
        claims = self._claims
        return self._crawl_has_work or bool(claims.held) or claims.outbox.added > self._confirmed

    @property
    def is_busy(self) -> bool:
        return bool(self._claims.held) or self._confirmed_when_idle != self._claims.outbox.added

    def update(self, *, crawl_has_work: bool, confirmed: int) -> None:
        self._crawl_has_work, self._confirmed = crawl_has_work, confirmed

    def tick(self, *, can_go_idle: bool) -> None:
        if self.has_work:
            restart_idle_timer(self._spider)
        elif not can_go_idle:
            self._confirmed_when_idle = self._confirmed
        elif self.is_busy:
            # Only once. Extensions count idle signals, and rely on Scrapy's 5 s between them.
            self._engine.wake()

    def stay_busy_while_reading_seeds(self, announce: Callable[[], bool]) -> None:
        """For a spider that pops its own seeds: the crawl must not look done while it has them."""

        def become_busy() -> bool:
            self._confirmed_when_idle = None
            return announce()

        guard_reading_seeds(self._spider, become_busy)

    def _spider_idle(self) -> None:
        confirmed = self._confirmed

        def after_all_handlers() -> None:
            self._confirmed_when_idle = confirmed

        self._engine.call_from_thread(after_all_handlers)
