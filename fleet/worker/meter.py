"""Counts this worker's own work. Scrapy's statistics won't do: a project may share them."""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from . import internals

# Long enough to smooth out bursts, and short enough to show a slowdown while one watches.
RATE_WINDOW_SECONDS = 5


class Meter(logging.Handler):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(logging.ERROR)
        self._crawler = crawler
        self._pages = self._items = self._errors = 0
        self._statuses: Counter[int] = Counter()
        self._last_progress = time.monotonic()
        self._samples = deque([(self._last_progress, 0, 0)])
        crawler.signals.connect(self._response_received, signals.response_received)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        logging.root.addHandler(self)

    def figures(self) -> dict[str, Any]:
        """Called from the heartbeat's thread."""
        now, pages, items = time.monotonic(), self._pages, self._items
        self._samples.append((now, pages, items))
        while now - self._samples[1][0] >= RATE_WINDOW_SECONDS:
            self._samples.popleft()
        since, pages_before, items_before = self._samples[0]
        elapsed = max(now - since, 1)
        return {
            "pages": pages,
            "items": items,
            "errors": self._errors,
            "statuses": {str(status): n for status, n in dict(self._statuses).items()},
            "in_flight": internals.requests_in_progress(self._crawler),
            "pages_per_second": round((pages - pages_before) / elapsed, 2),
            "items_per_second": round((items - items_before) / elapsed, 2),
            "quiet_seconds": round(now - self._last_progress, 1),
        }

    def emit(self, record: logging.LogRecord) -> None:
        self._errors += 1

    def _response_received(self, response: Response) -> None:
        if not response.url.endswith("/robots.txt"):
            self._pages += 1
            self._statuses[response.status] += 1
            self._last_progress = time.monotonic()

    def _item_scraped(self) -> None:
        self._items += 1
        self._last_progress = time.monotonic()
