"""Counts pages, items and errors for the heartbeat. Scrapy's stats may be shared by all workers."""

import logging
import time
from collections import Counter, deque
from typing import Any
from weakref import WeakSet

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..compat.engine import requests_in_progress

# Long enough to smooth out bursts, and short enough to show a slowdown while one watches.
RATE_WINDOW_SECONDS = 5
# A signal that the worker is waiting for the rate limiter, and so has not stalled.
waiting_for_permit = object()


class CrawlMetrics(logging.Handler):
    """It is a log handler in order to count the errors that are logged."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(logging.ERROR)
        self._crawler = crawler
        self._pages = self._items = self._errors = self._raised = 0
        self._raised_for: WeakSet[Response] = WeakSet()
        self._statuses: Counter[int] = Counter()
        self._last_active = self._last_idle = time.monotonic()
        self._samples = deque([(self._last_active, 0, 0)])
        crawler.signals.connect(self._response_received, signals.response_received)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._note_activity, signals.request_left_downloader)
        crawler.signals.connect(self._note_activity, waiting_for_permit)
        crawler.signals.connect(self._page_raised, signals.spider_error)
        crawler.signals.connect(self._page_raised, signals.item_error)
        crawler.signals.connect(self._note_idleness, signals.spider_idle)
        logging.root.addHandler(self)

    def read(self) -> dict[str, Any]:
        now, pages, items = time.monotonic(), self._pages, self._items
        self._samples.append((now, pages, items))
        while now - self._samples[1][0] >= RATE_WINDOW_SECONDS:
            self._samples.popleft()
        since, pages_before, items_before = self._samples[0]
        elapsed = max(now - since, 1)
        in_flight = requests_in_progress(self._crawler)
        is_idle = not in_flight and self._last_idle > self._last_active
        return {
            "pages": pages,
            "items": items,
            "errors": self._errors,
            "failed": self._raised,  # The runtime, which knows of every failure, replaces it.
            "statuses": {str(status): n for status, n in dict(self._statuses).items()},
            "in_flight": in_flight,
            "pages_per_second": round((pages - pages_before) / elapsed, 2),
            "items_per_second": round((items - items_before) / elapsed, 2),
            "quiet_seconds": round(now - max(self._last_active, self._last_idle), 1),
            "idle_seconds": round(now - self._last_active, 1) if is_idle else 0,
        }

    def emit(self, record: logging.LogRecord) -> None:
        self._errors += 1

    def _response_received(self, response: Response) -> None:
        if not response.url.endswith("/robots.txt"):
            self._pages += 1
            self._statuses[response.status] += 1

    def _page_raised(self, response: object) -> None:
        if isinstance(response, Response) and response not in self._raised_for:
            self._raised_for.add(response)
            self._raised += 1

    def _item_scraped(self) -> None:
        self._items += 1
        self._note_activity()

    def _note_activity(self) -> None:
        self._last_active = time.monotonic()

    def _note_idleness(self) -> None:
        self._last_idle = time.monotonic()
